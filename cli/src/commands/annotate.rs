//! `annotate`: measures kernels as `run` does, and says which of their code caused the events.

use super::{
    Conclusion,
    measure::{MeasureOptions, set_parameter},
};
use crate::{
    compile::Builder,
    files,
    log::Log,
    places::{
        Breakdown, callgrind,
        samples::{Annotation, annotate_all},
    },
    report::{self, places::PlaceStyle},
    targets::AttributionFile,
};
use anyhow::Result;
use baremeter_pmu::event::{CPU_CYCLES, Event, INST_RETIRED, L1D_CACHE_REFILL};
use baremeter_protocol::{bad, plan::CacheState, reading::Status};
use std::{cell::OnceCell, path::PathBuf};

/// Few enough that a table of places fits a terminal.
const DEFAULT_EVENTS: [Event; 3] = [CPU_CYCLES, INST_RETIRED, L1D_CACHE_REFILL];

#[derive(clap::Args)]
pub struct Options {
    /// A built-in's name; a C, C++, assembly or Rust file, an object, an archive, a Cargo package or a Linux executable; or FILE:function
    #[arg(value_name = "KERNEL", required_unless_present = "asm")]
    kernels: Vec<String>,
    #[command(flatten)]
    style: PlaceStyle,
    /// Write the places of all results to a file for KCachegrind and callgrind_annotate
    #[arg(long, value_name = "FILE", help_heading = "Places")]
    callgrind: Option<PathBuf>,
    #[command(flatten)]
    measure: MeasureOptions,
}

fn callgrind_text(log: &Log, annotations: &[Annotation]) -> String {
    // An event that one result lacks would look like 0 there.
    let mut events = annotations[0].breakdown.events.clone();
    events.retain(|event| annotations.iter().all(|own| own.breakdown.events.contains(event)));
    let mut all = Breakdown::new(events);
    for own in annotations.iter() {
        all.merge(&own.breakdown);
    }
    let readings = || log.results.iter().flat_map(|result| &result.readings);
    let is_estimated = |event: &&String| {
        readings().any(|own| own.0.to_string() == **event && own.1.status() == Status::Estimated)
    };
    let estimated = all.events.iter().filter(is_estimated).map(|event| format!("estimated: {event}"));
    let remarks: Vec<_> = report::head(log).into_iter().chain(estimated).chain(report::notes(log)).collect();
    let titles: Vec<_> = log.results.iter().map(|result| result.title()).collect();
    callgrind::text(&all, &titles.join("; "), &remarks)
}

/// Samples that differ have a median that may not be the first one's count.
fn note_differing_samples(log: &mut Log) {
    for result in &mut log.results {
        if result
            .readings
            .iter()
            .any(|(_, reading)| reading.summary().is_ok_and(|summary| summary.min != summary.max))
        {
            result.notes.push("the samples differ, and the places are those of the first".into());
        }
    }
}

pub fn run(Options { kernels, style, callgrind, measure }: &Options) -> Result<Conclusion> {
    let annotations = OnceCell::new();
    let obtain = |expectations: Option<&_>| {
        if !measure.target.is_modelled() {
            return Err(bad!(
                "annotate needs the model, which sees every access; leave out --port, --kvm, --no-model, --machine and --entry-el. `probe --write` describes a board's core for --cpu"
            )
            .into());
        }
        let mut jobs = measure.jobs_from(
            Builder::new(&measure.build).keeping_debug_information(),
            kernels,
            CacheState::Cold,
        )?;
        if measure.events.is_empty() {
            for job in &mut jobs {
                job.plan.events = DEFAULT_EVENTS.map(Into::into).into();
            }
        }
        for job in jobs.iter_mut().filter(|_| style.listing) {
            if !job.plan.events.contains(&CPU_CYCLES.into()) {
                job.plan.events.push(CPU_CYCLES.into());
            }
        }
        measure.add_expected_events(&mut jobs, expectations)?;
        for setting in &measure.parameters {
            set_parameter(&mut jobs, setting)?;
        }
        let file = AttributionFile::new()?;
        let (mut log, reports) = measure.measure_into(&jobs, Some(file.clone()))?;
        note_differing_samples(&mut log);
        let found = annotate_all(&log, &jobs, &reports, file.read()?)?;
        if let Some(path) = callgrind.as_ref().filter(|_| log.ensure_measured().is_ok()) {
            files::write(path, callgrind_text(&log, &found))?;
        }
        annotations.get_or_init(|| found);
        Ok(log)
    };
    let show =
        |log: &_| style.show(log, annotations.get().map_or(&[], Vec::as_slice), &measure.results.style);
    let mut named = measure.files(kernels);
    named.outputs.extend(callgrind.as_deref());
    measure.results.conclude_with(named, obtain, show, |log| measure.judge(log))
}
