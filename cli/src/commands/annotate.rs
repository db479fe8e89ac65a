//! `annotate`: measures kernels as `run` does, and says which of their code caused the events.

use super::{
    Conclusion,
    measure::{MeasureOptions, set_parameter},
};
use crate::{
    compile::{Builder, Job},
    expect::Expectations,
    files,
    log::Log,
    places::{Annotation, By, Sources, hints, samples::annotate_all, stored::Stored},
    process,
    report::{
        self,
        html::Page,
        places::PlaceStyle,
        profile::{self, ProfileFiles},
    },
    targets::AttributionFile,
};
use anyhow::Result;
use baremeter_model::hints::Hints;
use baremeter_pmu::event::{CPU_CYCLES, Event, INST_RETIRED, L1D_CACHE, L1D_CACHE_REFILL, L2D_CACHE_REFILL};
use baremeter_protocol::{bad, plan::CacheState};
use std::{cell::OnceCell, path::Path};

/// Few enough that a table of places fits a terminal.
const DEFAULT_EVENTS: [Event; 3] = [CPU_CYCLES, INST_RETIRED, L1D_CACHE_REFILL];
/// Data has no cycles or instructions of its own.
const DEFAULT_EVENTS_OF_DATA: [Event; 3] = [L1D_CACHE_REFILL, L1D_CACHE, L2D_CACHE_REFILL];

#[derive(clap::Args)]
pub struct Options {
    /// A built-in's name; a C, C++, assembly or Rust file, an object, an archive, a Cargo package or a Linux executable; or FILE:function
    #[arg(value_name = "KERNEL", required_unless_present = "asm")]
    kernels: Vec<String>,
    #[command(flatten)]
    style: PlaceStyle,
    #[command(flatten)]
    files: ProfileFiles,
    #[command(flatten)]
    measure: MeasureOptions,
}

/// Samples that differ have a median that may not be the first one's count.
fn note_differing_samples(log: &mut Log) {
    for result in &mut log.results {
        if result.summaries().iter().any(|(_, summary)| summary.min != summary.max) {
            result.notes.push("the samples differ, and the places are those of the first".into());
        }
    }
}

impl Options {
    fn jobs(&self, expectations: Option<&Expectations>) -> Result<Vec<Job>> {
        let Self { kernels, style, measure, .. } = self;
        let builder = Builder::new(&measure.build).keeping_debug_information();
        let mut jobs = measure.jobs_from(builder, kernels, CacheState::Cold)?;
        for job in &mut jobs {
            if measure.events.is_empty() {
                let events =
                    if style.by.data_detail().is_some() { DEFAULT_EVENTS_OF_DATA } else { DEFAULT_EVENTS };
                job.plan.events = events.map(Into::into).into();
            }
            if style.listing && !job.plan.events.contains(&CPU_CYCLES.into()) {
                job.plan.events.push(CPU_CYCLES.into());
            }
        }
        measure.add_expected_events(&mut jobs, expectations)?;
        for setting in &measure.parameters {
            set_parameter(&mut jobs, setting)?;
        }
        Ok(jobs)
    }

    fn measure(&self, jobs: &[Job]) -> Result<(Log, Vec<Annotation>)> {
        let data = self.style.by.data_detail();
        let hints = Hints { needs_delays: self.style.listing, ..hints::for_jobs(jobs, data) };
        let file = AttributionFile::new(&hints)?;
        let (mut log, reports) = self.measure.measure_into(jobs, Some(file.clone()))?;
        note_differing_samples(&mut log);
        let annotations = annotate_all(&log, jobs, &reports, file.read()?, data.is_some())?;
        for (result, own) in log.results.iter_mut().zip(&annotations) {
            result.notes.extend(own.notes.iter().cloned());
        }
        Ok((log, annotations))
    }
}

/// Writes the log with each result's places in it.
fn save(path: &Path, log: &mut Log, annotations: &[Annotation]) -> Result<()> {
    let sources = &mut Sources::default();
    for (result, own) in log.results.iter_mut().zip(annotations) {
        result.places = Stored::of(own, sources).text();
    }
    Ok(files::write(path, log.text())?)
}

pub fn run(mut options: Options) -> Result<Conclusion> {
    options.measure.build.needs_types = options.style.by.data_detail().is_some();
    // The firmware's own words go to a scratch file, and are what the user gets if the run fails.
    let log_path = options.measure.log.take();
    if log_path.is_some() {
        options.measure.log = Some(process::scratch()?.join("uart.log"));
    }
    let Options { kernels, style, files: profile_files, measure } = &options;
    let annotations = OnceCell::new();
    let obtain = |expectations: Option<&_>| {
        if !measure.target.is_modelled() {
            return Err(bad!(
                "annotate needs the model, which sees every access; leave out --port, --kvm, --no-model, --machine and --entry-el. `probe --write` describes a board's core for --cpu"
            )
            .into());
        }
        if style.by == By::Cacheline && !measure.together {
            return Err(bad!(
                "--by cacheline shows what cores contend for, so it needs --together and --core"
            )
            .into());
        }
        let mut measured = options.measure(&options.jobs(expectations)?);
        match (log_path.as_deref(), &mut measured) {
            (Some(path), Ok((log, found))) => save(path, log, found)?,
            (Some(path), Err(_)) => {
                if let Some(transcript) = measure.log.as_ref().and_then(|file| std::fs::read(file).ok()) {
                    files::write(path, transcript)?;
                }
            }
            (None, _) => {}
        }
        let (log, found) = measured?;
        if log.ensure_measured().is_ok() {
            profile_files.write(&found, &[report::head(&log), report::notes(&log)].concat())?;
            style.check(&found)?;
        }
        annotations.get_or_init(|| found);
        Ok(log)
    };
    let show = |log: &_, page: &mut Page| {
        let annotations = annotations.get().map_or(&[][..], Vec::as_slice);
        if page.is_wanted() {
            profile::add_to_page(page, annotations, style.by, style.callers.as_deref());
        }
        style.show(log, annotations, &measure.results.style)
    };
    let mut named = measure.files(kernels);
    named.outputs.extend(profile_files.paths().chain(log_path.as_deref()));
    measure.results.conclude_with(named, obtain, show, |log| measure.judge(log))
}
