//! Gives each result the places that its samples fell on. An event's count is shared out among its samples, so the
//! places add up to what was measured, and each of them is an estimate.

use super::{
    Annotation, Breakdown, Instruction, Place,
    annotation::Share,
    samples::{HARNESS, cores_of, outline, own_chains, with_chains},
};
use crate::{
    compile::Job,
    log::{Log, Measurement},
};
use anyhow::Result;
use baremeter_model::attribution::{Attribution, Call, Site, StackSite};
use baremeter_protocol::{
    process::Report,
    sampling::{Sampled, Stack},
};
use std::collections::{BTreeMap, HashMap};

/// The place of an event that was counted, and gave no sample.
const UNSAMPLED: &str = "[no samples]";
const SKID_NOTE: &str = "an interrupt comes late, so a sample may land some instructions after its cause";

/// Shares a count out among samples, in whole numbers that add up to it.
#[derive(Clone, Default)]
struct Portions {
    count: u64,
    samples: u64,
    samples_served: u64,
}

impl Portions {
    fn take(&mut self, samples: u32) -> u64 {
        let up_to =
            |served: u64| (u128::from(self.count) * u128::from(served) / u128::from(self.samples)) as u64;
        let before = up_to(self.samples_served);
        let after = up_to(self.samples_served + u64::from(samples));
        self.samples_served += u64::from(samples);
        after - before
    }
}

/// The samples in the form that the model gives its exact counts.
#[derive(Default)]
struct Tree {
    calls: Vec<Call>,
    numbers: HashMap<(u32, u64, u64, bool), u32>,
    counts: BTreeMap<(Instruction, u32), Vec<u64>>,
}

impl Tree {
    /// The number of the stack's innermost call. A sample does not show where a function starts, but any address
    /// in it names it as well.
    fn call_of(&mut self, stack: &Stack) -> u32 {
        // Like a jump, the link register's call is left out where it lies in the very function that it would call.
        let from = stack.callers.iter().map(|&from| (from, false)).chain(stack.link.map(|from| (from, true)));
        let to = from.clone().map(|call| call.0).skip(1).chain([stack.address]);
        let mut parent = 0;
        for ((from, is_jump), to) in from.zip(to) {
            parent = *self.numbers.entry((parent, from, to, is_jump)).or_insert_with(|| {
                self.calls.push(Call { parent, from, to, is_jump });
                self.calls.len() as u32
            });
        }
        parent
    }

    fn into_attribution(self) -> Attribution {
        let mut attribution =
            Attribution { calls: [vec![Call::default()], self.calls].concat(), ..Attribution::default() };
        for ((Instruction { address, opcode }, call), counts) in self.counts {
            attribution.sites.push(Site { address, opcode, counts: counts.clone(), ..Site::default() });
            attribution.stack_sites.push(StackSite { call, address, opcode, counts });
        }
        attribution
    }
}

fn notes(events: &[String], portions: &[Portions]) -> Vec<String> {
    let each = || events.iter().zip(portions);
    let taken: Vec<String> = each()
        .filter(|own| own.1.samples > 0)
        .map(|(event, own)| format!("{} of {event}", own.samples))
        .collect();
    let mut notes = Vec::new();
    if !taken.is_empty() {
        notes.extend([
            format!("the places are estimated from samples: {}", taken.join(", ")),
            SKID_NOTE.into(),
        ]);
    }
    for (event, _) in each().filter(|own| own.1.count > 0 && own.1.samples == 0) {
        notes.push(format!(
            "{event} gave no sample: the period is too long for it, or the code masks interrupts"
        ));
    }
    notes
}

/// `chains_of` gives an empty chain for an instruction that is not the user's.
fn annotate(
    result: &Measurement,
    sampled: &[&Sampled],
    mut chains_of: impl FnMut(&[Instruction]) -> Vec<Vec<Place>>,
) -> Annotation {
    let mut annotation = outline(result);
    let events = annotation.events.clone();
    let mut portions = vec![Portions::default(); events.len()];
    let mut tree = Tree::default();
    for (index, (event, own)) in events.iter().zip(&mut portions).enumerate() {
        let number = event.on(result.midr).map(|event| event.0);
        let of_event = || sampled.iter().filter(|sampled| Some(sampled.stack.event) == number);
        own.count = (result.count(*event).unwrap_or(0.0) * f64::from(annotation.copies)).round() as u64;
        own.samples = of_event().map(|sampled| u64::from(sampled.samples)).sum();
        for Sampled { stack, samples, .. } in of_event() {
            let key = (Instruction { address: stack.address, opcode: stack.opcode }, tree.call_of(stack));
            tree.counts.entry(key).or_insert_with(|| vec![0; events.len()])[index] += own.take(*samples);
        }
    }
    let sample = tree.into_attribution();
    let share = Share {
        sample: &sample,
        columns: (0..events.len()).map(|event| (event, event)).collect(),
        sign: 1,
        left_out: None,
    };
    let mut breakdown = Breakdown::new(events.iter().map(ToString::to_string).collect());
    let instructions: Vec<_> =
        sample.sites.iter().map(|site| Instruction { address: site.address, opcode: site.opcode }).collect();
    for (site, mut chain) in sample.sites.iter().zip(chains_of(&instructions)) {
        breakdown.add(chain.pop().unwrap_or_else(|| Place::named(HARNESS)), share.counts(&site.counts));
    }
    let unsampled = portions.iter().map(|own| if own.samples == 0 { own.count as i64 } else { 0 });
    breakdown.add(Place::named(UNSAMPLED), unsampled.enumerate());
    annotation.notes = notes(&breakdown.events, &portions);
    annotation.breakdown = breakdown;
    annotation.explain(&[share], chains_of, None);
    Annotation {
        is_estimated: vec![true; events.len()],
        samples: Some(portions.iter().map(|own| own.samples).collect()),
        causes: Breakdown::default(),
        empty_kernel: vec![0; events.len()],
        ..annotation
    }
}

fn annotate_one(
    result: &Measurement,
    job: &Job,
    report: Option<&Report>,
    sampled: &[Sampled],
) -> Result<Annotation> {
    let region =
        report.and_then(|report| report.regions.iter().position(|name| *name == result.heading.kernel));
    let is_own = |sampled: &&Sampled| {
        sampled.core == result.heading.core
            && region.is_none_or(|region| sampled.stack.regions >> region & 1 == 1)
    };
    let sampled: Vec<&Sampled> = sampled.iter().filter(is_own).collect();
    let unit = job.unit.as_deref();
    if let Some((executable, report)) = unit.and_then(|unit| unit.executable.as_ref()).zip(report) {
        return Ok(annotate(result, &sampled, |all| executable.chains(report, all)));
    }
    with_chains(&result.heading.kernel, unit, |chain_of| {
        annotate(result, &sampled, |all| own_chains(all, result, unit, chain_of))
    })
}

/// One for each result of the log. `sampled` has an entry for each job, and `reports` for each of a Linux program.
pub fn annotate_all(
    log: &Log,
    jobs: &[Job],
    reports: &[Report],
    sampled: &[Vec<Sampled>],
) -> Result<Vec<Annotation>> {
    let mut results = log.results.iter();
    let mut annotations = Vec::new();
    for (index, (job, sampled)) in jobs.iter().zip(sampled).enumerate() {
        let report = reports.get(index);
        let on_each_core = report.map_or(1, |report| report.regions.len().max(1));
        for result in results.by_ref().take(cores_of(job, log) * on_each_core) {
            annotations.push(annotate_one(result, job, report, sampled)?);
        }
    }
    Ok(annotations)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_portions_of_a_count_add_up_to_it() {
        let mut portions = Portions { count: 100, samples: 7, samples_served: 0 };
        assert_eq!([1, 1, 5].map(|samples| portions.take(samples)), [14, 14, 72]);
    }
}
