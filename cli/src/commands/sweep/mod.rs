//! `sweep`: every kernel at every combination of the parameters, their curves, and where they step.

mod values;

use super::{
    Conclusion,
    measure::{MeasureOptions, ensure_taken, set_parameter},
};
use crate::{
    arguments::{Argument, Type},
    compile::Job,
    expect::Expectations,
    files,
    log::Log,
    report::{
        self, Format, Style,
        curve::{Axis, Curve, curves},
        html::Page,
        plot::{self, MAX_CURVES, MAX_EVENTS, Plot},
    },
    terminal::Screen,
};
use anyhow::Result;
use baremeter_kernels::Kernel;
use baremeter_protocol::{
    bad,
    input::{BadInput, assignment},
    placement::Given,
    plan::CacheState,
    program::Program,
};
use serde_json::{Value as Json, json};
use std::path::PathBuf;
use values::{MAX_POINTS, Step, floating_values, is_swept, values};

#[derive(clap::Args)]
pub struct Options {
    /// As for `run`. Sweep with -p NAME=a,b,c or -p NAME=FROM..TO, which may end in a step: :x2 or :+8
    #[arg(value_name = "KERNEL", required_unless_present = "asm")]
    kernels: Vec<String>,
    /// Write the curves as SVG
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    measure: MeasureOptions,
}

/// A parameter with several values.
struct Swept {
    name: String,
    /// Bad values are reported once the name is known to be right: the default step depends on it.
    values: Result<Vec<u64>, BadInput>,
}

impl Options {
    /// The built-in kernels among ours whose first parameter this is.
    fn built_ins(&self, name: &str) -> impl Iterator<Item = &'static Kernel> {
        self.kernels
            .iter()
            .filter_map(|word| Kernel::find(word))
            .filter(move |kernel| kernel.main_parameter().name == name)
    }

    fn swept(&self) -> Result<Vec<Swept>, BadInput> {
        let mut swept: Vec<Swept> = Vec::new();
        for setting in self.measure.parameters.iter().filter(|setting| is_swept(setting)) {
            let (name, text) = assignment(setting).map(|(name, text)| (name.to_lowercase(), text))?;
            if swept.iter().any(|earlier| earlier.name == name) {
                return Err(bad!("{name} is swept twice; join its values with a comma"));
            }
            let is_size = self.built_ins(&name).any(|kernel| kernel.main_parameter().is_size());
            let values = match Type::of(&name) {
                Type::Integer => values(text, if is_size { Step::Times(2) } else { Step::Plus(1) }),
                floating => floating_values(text, floating),
            };
            swept.push(Swept { name, values });
        }
        if swept.is_empty() {
            return Err(bad!(
                "a sweep takes at least one parameter with several values: -p NAME=FROM..TO or -p NAME=a,b,c"
            ));
        }
        Ok(swept)
    }

    /// The curves run along the parameter with the most values.
    fn axis(&self, swept: &[Swept]) -> Axis {
        let name = swept
            .iter()
            .rev()
            .max_by_key(|swept| swept.values.as_ref().map_or(0, Vec::len))
            .map(|swept| swept.name.clone())
            .unwrap_or_default();
        let kernels: Vec<_> = self.built_ins(&name).collect();
        let others = swept.iter().map(|swept| swept.name.clone()).filter(|other| *other != name).collect();
        Axis { kernel: if let [only] = kernels[..] { Some(only) } else { None }, others, name }
    }

    fn jobs(&self, swept: &[Swept], expectations: Option<&Expectations>) -> Result<Vec<Job>> {
        let mut jobs = self.measure.jobs(&self.kernels, CacheState::Warm)?;
        for Job { plan, .. } in &mut jobs {
            if self.measure.events.is_empty()
                && let Program::BuiltIn(Kernel { steps: steps @ [_, ..], .. }) = plan.kernel.program
            {
                plan.events = steps.iter().map(|step| step.0.into()).collect();
            }
        }
        self.measure.add_expected_events(&mut jobs, expectations)?;
        let fixed = self.measure.parameters.iter().filter(|setting| !is_swept(setting));
        for setting in fixed {
            set_parameter(&mut jobs, setting)?;
        }
        for Swept { name, values } in swept {
            ensure_taken(&jobs, name)?;
            let values = values.clone()?;
            let takes = |job: &Job| job.plan.takes(name);
            let count: usize = jobs.iter().map(|job| if takes(job) { values.len() } else { 1 }).sum();
            if count > MAX_POINTS {
                return Err(
                    bad!("the kernels and parameters have more than {MAX_POINTS} combinations").into()
                );
            }
            let at = |job: &Job, value| {
                let mut job = job.clone();
                job.plan.set_parameter(name, Given::Number(value)).map(|()| job)
            };
            let spread = |job: &Job| {
                if takes(job) {
                    values.iter().map(|&value| at(job, value)).collect()
                } else {
                    vec![Ok(job.clone())]
                }
            };
            jobs = jobs.iter().flat_map(spread).collect::<Result<_, _>>()?;
        }
        Ok(jobs)
    }

    /// One chart of the events, or to compare kernels or settings, a chart for each event.
    fn plots<'a>(&self, axis: &'a Axis, curves: &'a [Curve], is_comparison: bool) -> Vec<Plot<'a>> {
        let per = self.measure.results.style.per.as_deref().or(axis.is_per_load().then_some("load"));
        let quantity = |what: &str| per.map_or(what.into(), |per| format!("{what} per {per}"));
        if !is_comparison {
            return Plot::new(
                axis,
                quantity("events"),
                curves.iter().take(MAX_EVENTS).map(|curve| (curve.label(), curve)),
            )
            .into_iter()
            .collect();
        }
        let firsts = curves
            .iter()
            .enumerate()
            .filter(|&(index, curve)| curves[..index].iter().all(|earlier| earlier.event != curve.event));
        let chart = |(_, first): (usize, &Curve)| {
            let own = curves.iter().filter(|curve| curve.event == first.event);
            // The longer label says that some of the values are estimates.
            let name = own.clone().map(|curve| &curve.event_label).max_by_key(|label| label.len())?;
            Plot::new(axis, quantity(name), own.map(|curve| (curve.series_label.clone(), curve)))
        };
        firsts.take(MAX_EVENTS).filter_map(chart).collect()
    }

    fn show(&self, log: &Log, axis: &Axis, page: &mut Page) -> Result<String> {
        let style = &self.measure.results.style;
        let first = &log.results[0].heading;
        let several_kernels = log.results.iter().any(|result| result.heading.kernel != first.kernel);
        let is_comparison = several_kernels || !axis.others.is_empty();
        let curves = curves(log, axis, style);
        // A comparison of the user's kernels would have a step for nearly every curve.
        let remarked = curves.iter().filter(|_| !is_comparison || axis.is_per_load());
        let remarks: Vec<String> = remarked
            .filter_map(|curve| Some(format!("{} {}", curve.label(), curve.remark.as_ref()?)))
            .collect();
        let plots = self.plots(axis, &curves, is_comparison);
        if !plots.is_empty() && (self.plot.is_some() || page.is_wanted()) {
            let series = curves.iter().filter(|curve| curve.event == curves[0].event).count();
            let cut = (is_comparison && series > MAX_CURVES)
                .then(|| format!("The first {MAX_CURVES} of {series} curves"));
            let subject = if several_kernels { "Kernels" } else { &first.kernel };
            let title = format!("{subject} on {}, {}", log.core(first.core).cpu, first.cache_word());
            let notes: Vec<String> = [report::source_line(log.source)]
                .into_iter()
                .chain(cut)
                .chain(remarks.iter().cloned())
                .collect();
            let svg = plot::svg(&plots, &title, &notes)?;
            page.add_plot(&svg);
            if let Some(path) = &self.plot {
                files::write(path, svg)?;
            }
        }
        if style.format == Format::Text && !is_comparison {
            let screen = style.format.screen();
            let plot = plots.first().map(|plot| plot.as_text(screen)).unwrap_or_default();
            let remarks: Vec<String> = remarks.iter().map(|remark| screen.sentence(remark)).collect();
            let picture = format!("\n{plot}\n{}", remarks.join("\n"));
            return Ok(style.results(log)? + picture.trim_end() + "\n");
        }
        for remark in &remarks {
            tell!("{}", Screen::stderr().sentence(remark));
        }
        match style.format {
            Format::Text => Style { format: Format::Table, ..style.clone() }.results(log),
            Format::Json => {
                let mut document = report::json(log, style);
                document["steps"] = curves.iter().filter_map(|curve| step(curve, axis)).collect();
                Ok(report::json_text(&document))
            }
            _ => style.results(log),
        }
    }
}

fn step(curve: &Curve, axis: &Axis) -> Option<Json> {
    let (after, by) = curve.step?;
    let others: Json =
        curve.parameters.iter().map(|(name, bits)| (name, Argument::of(name, *bits).json())).collect();
    Some(json!({
        "event": curve.event.to_string(), "core": curve.core, "param": axis.name, "after": after, "by": by,
        "kernel": curve.kernel, "params": others,
    }))
}

pub fn run(options: &Options) -> Result<Conclusion> {
    let measure = &options.measure;
    let swept = options.swept()?;
    let mut files = measure.files(&options.kernels);
    files.outputs.extend(options.plot.as_deref());
    let obtain = |expectations: Option<&_>| measure.measure(&options.jobs(&swept, expectations)?);
    measure.results.conclude_with(
        files,
        obtain,
        |log, page| options.show(log, &options.axis(&swept), page),
        |log| measure.judge(log),
    )
}
