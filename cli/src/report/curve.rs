//! A sweep as curves, and where each one steps.

use super::Style;
use crate::{
    arguments::{Argument, Type},
    log::{Log, Measurement},
};
use baremeter_kernels::{Kernel, Reveals};
use baremeter_protocol::{event::EventKey, input::Size, program::Parameters, reading::Source, wire::Core};
use std::cmp::Ordering;

/// A curve has stepped once its rate stays above this share of its last. Below it lie the few misses
/// that page tables cause in a cache that is just full; above it, random replacement one way over.
const STEP: f64 = 0.15;
/// The events that a count on hardware may have for no reason of the kernel's, such as a table walk.
const STRAY_EVENTS: f64 = 1.0;

/// The parameter that runs along the curves.
pub struct Axis {
    pub name: String,
    /// The built-in kernel, if it is the only one that takes the parameter.
    pub kernel: Option<&'static Kernel>,
    /// The other parameters that were swept. Each of their settings has curves of its own.
    pub others: Vec<String>,
}

pub struct Curve {
    pub event: EventKey,
    pub core: usize,
    pub kernel: String,
    /// Its values of [`Axis::others`].
    pub parameters: Parameters,
    /// The event, and what else tells it from the other curves: nothing, a core, or a kernel.
    pub event_label: String,
    pub series_label: String,
    /// In order of the parameter, whose values are bits as in a plan.
    pub points: Vec<(u64, f64)>,
    /// The last value before the step, and the first after it.
    pub step: Option<(u64, u64)>,
    /// The step in words, beside what the core says of itself.
    pub remark: Option<String>,
}

impl Curve {
    pub fn label(&self) -> String {
        if self.series_label.is_empty() {
            self.event_label.clone()
        } else {
            format!("{} {}", self.event_label, self.series_label)
        }
    }
}

impl Axis {
    pub fn is_size(&self) -> bool {
        self.kernel.is_some_and(|kernel| kernel.main_parameter().is_size())
    }

    /// Kernels that are made for sweeping do one load for each unit of their parameter.
    pub fn is_per_load(&self) -> bool {
        self.kernel.is_some_and(|kernel| !kernel.steps.is_empty())
    }

    pub fn show(&self, value: u64) -> String {
        if self.is_size() { Size(value).to_string() } else { self.argument(value).to_string() }
    }

    pub fn argument(&self, bits: u64) -> Argument {
        Argument::of(&self.name, bits)
    }

    pub fn is_floating(&self) -> bool {
        Type::of(&self.name) != Type::Integer
    }

    /// A result's place along it. An infinity or a NaN has none.
    fn place(&self, result: &Measurement) -> Option<u64> {
        result.parameter(&self.name).filter(|value| value.as_f64().is_finite()).map(|value| value.bits)
    }

    pub fn order(&self, left: u64, right: u64) -> Ordering {
        self.argument(left).as_f64().total_cmp(&self.argument(right).as_f64()).then(left.cmp(&right))
    }

    fn remark(&self, event: EventKey, step: Option<(u64, u64)>, core: &Core) -> Option<String> {
        let reveals = self
            .kernel
            .and_then(|kernel| kernel.steps.iter().find(|step| event == step.0.into()))
            .map(|step| step.1);
        let claim = reveals.map(|reveals| match (reveals, core.caches.first()) {
            (Reveals::CacheSize(level), _) if let Some(cache) = core.caches.get(level - 1) => {
                format!("the cache ID registers claim an L{level} of {}", Size(cache.size))
            }
            (Reveals::L1Ways, Some(l1)) => format!("the cache ID registers claim {} ways", l1.ways),
            (Reveals::TlbEntries(level), _) => format!("no ID register gives the size of the L{level} TLB"),
            _ => "the cache ID registers claim no such cache".into(),
        });
        let name = &self.name;
        let found = step.map(|(last, first)| {
            format!("steps between {name}={} and {}", self.show(last), self.show(first))
        });
        match (found, claim) {
            (found, Some(claim)) => {
                Some(format!("{}; {claim}", found.unwrap_or("has no step in this range".into())))
            }
            (found, None) => found,
        }
    }
}

/// `rates` are events for each `unit` of the parameter, of which `stray` in each count may be noise.
fn step(rates: &[(u64, f64)], unit: u64, stray: f64) -> Option<(u64, u64)> {
    let sure = |&(x, rate): &(u64, f64)| rate - stray / (x / unit) as f64;
    // A few events in a long run are no step, however they compare with none.
    let threshold = Some(STEP * sure(rates.last()?)).filter(|&threshold| threshold > 0.01)?;
    let last_low = rates.iter().rposition(|rate| sure(rate) < threshold)?;
    Some((rates[last_low].0, rates[last_low + 1].0))
}

/// The results that lie on one curve: those of one core, kernel and setting of the other parameters.
fn series<'a>(log: &'a Log, axis: &Axis) -> Vec<(Parameters, Vec<&'a Measurement>)> {
    let mut series: Vec<(Parameters, Vec<&Measurement>)> = Vec::new();
    for result in log.results.iter().filter(|result| axis.place(result).is_some()) {
        let others: Parameters = result
            .heading
            .parameters
            .iter()
            .filter(|given| axis.others.contains(&given.0))
            .cloned()
            .collect();
        let place = |result: &'a Measurement| (result.heading.core, &result.heading.kernel);
        match series
            .iter_mut()
            .find(|(known, results)| *known == others && place(results[0]) == place(result))
        {
            Some((_, results)) => results.push(result),
            None => series.push((others, vec![result])),
        }
    }
    for (_, results) in &mut series {
        let place = |result: &Measurement| axis.place(result).unwrap_or_default();
        results.sort_by(|left, right| axis.order(place(left), place(right)));
    }
    series
}

/// A curve for each event that was counted, in each series.
pub fn curves(log: &Log, axis: &Axis, style: &Style) -> Vec<Curve> {
    let unit = axis.kernel.map_or(1, |kernel| kernel.main_parameter().unit);
    let differ_in = |property: fn(&Measurement) -> String| {
        log.results.iter().any(|result| property(result) != property(&log.results[0]))
    };
    let several_cores = differ_in(|result| result.heading.core.to_string());
    let several_kernels = differ_in(|result| result.heading.kernel.clone());
    let mut curves = Vec::new();
    for (parameters, results) in series(log, axis) {
        let kernel = &results[0].heading.kernel;
        let core = results[0].heading.core;
        let settings =
            parameters.iter().map(|(name, value)| format!("{name}={}", Argument::of(name, *value)));
        let label = several_kernels
            .then(|| kernel.clone())
            .into_iter()
            .chain(settings)
            .chain(several_cores.then(|| format!("on core {core}")));
        let series_label = label.collect::<Vec<_>>().join(" ");
        for &(event, _) in &results[0].readings {
            let along = |value: &dyn Fn(&Measurement) -> Option<f64>| -> Vec<(u64, f64)> {
                results.iter().filter_map(|result| axis.place(result).zip(value(result))).collect()
            };
            let counts = along(&|result| result.count(event).ok());
            let rates: Vec<_> = counts
                .iter()
                .filter(|count| count.0 >= unit && !axis.is_floating())
                .map(|&(x, count)| (x, count / (x / unit) as f64))
                .collect();
            let step = step(&rates, unit, if log.source == Source::Hardware { STRAY_EVENTS } else { 0.0 });
            let points = match style.per {
                Some(_) => along(&|result| style.divided(result, event)),
                None if axis.is_per_load() => rates,
                None => counts,
            };
            let is_estimate = results.iter().any(|result| result.is_estimated(event));
            curves.extend((!points.is_empty()).then(|| Curve {
                event,
                core,
                kernel: kernel.clone(),
                parameters: parameters.clone(),
                event_label: if is_estimate { format!("{event} (estimated)") } else { event.to_string() },
                series_label: series_label.clone(),
                points,
                step,
                remark: axis.remark(event, step, log.core(core)),
            }));
        }
    }
    curves
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_step_needs_a_low_side_and_a_high_one() {
        let step = |rates| step(rates, 1, 0.0);
        assert_eq!(step(&[(1, 0.0), (2, 0.02), (4, 0.4), (8, 1.0)]), Some((2, 4)));
        assert_eq!(step(&[(1, 1.0), (2, 1.0)]), None);
        assert_eq!(step(&[(1, 0.0), (2, 0.02)]), None);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn stray_refills_do_not_move_the_step(ways in 2..=8u64, mut noise in prop::array::uniform12(-1..=1i8), burst in 0..6i8) {
            noise[0] = burst;
            let count = |x: u64| if x > ways { x as f64 } else { 0.0 } + f64::from(noise[x as usize - 1]);
            let rates: Vec<_> = (1..=12).map(|x| (x, count(x) / x as f64)).collect();
            prop_assert_eq!(step(&rates, 1, STRAY_EVENTS), Some((ways, ways + 1)));
        }
    }
}
