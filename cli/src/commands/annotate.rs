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
    places::{Annotation, By, Sources, hints, sampled, samples::annotate_all, stored::Stored},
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
use baremeter_protocol::{bad, input::BadInput, plan::CacheState, sampling::Period};
use std::{cell::OnceCell, fs, path::Path};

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
    /// Off the model, the mean number of events from one sample to the next [default: auto, for 5000 samples]
    #[arg(long, value_name = "N", help_heading = "Places")]
    period: Option<Period>,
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
    fn check(&self) -> Result<(), BadInput> {
        let Self { style, measure, period, .. } = self;
        let is_modelled = measure.target.is_modelled();
        if is_modelled && period.is_some() {
            return Err(bad!(
                "--period is for sampling, with --port, --kvm or --no-model; the model sees every event"
            ));
        }
        if !is_modelled && (style.listing || style.by.data_detail().is_some()) {
            return Err(bad!(
                "--listing, --by data and --by cacheline need the model, since a sample has only an instruction and its callers; `probe --write` describes a board's core for --cpu"
            ));
        }
        if style.by == By::Cacheline && !measure.together {
            return Err(bad!(
                "--by cacheline shows what cores contend for, so it needs --together and --core"
            ));
        }
        Ok(())
    }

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
            if !measure.target.is_modelled() {
                job.plan.period = Some(self.period.unwrap_or(Period::Auto));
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

    fn follow_on_model(&self, jobs: &[Job], transcript: Option<&Path>) -> Result<(Log, Vec<Annotation>)> {
        let data = self.style.by.data_detail();
        let hints = Hints { needs_delays: self.style.listing, ..hints::for_jobs(jobs, data) };
        let file = AttributionFile::new(&hints)?;
        let (mut log, traces) = self.measure.measure_into(jobs, Some(file.clone()), transcript)?;
        note_differing_samples(&mut log);
        let annotations = annotate_all(&log, jobs, &traces.reports, file.read()?, data.is_some())?;
        Ok((log, annotations))
    }

    fn sample(&self, jobs: &[Job], transcript: Option<&Path>) -> Result<(Log, Vec<Annotation>)> {
        let (log, traces) = self.measure.measure_into(jobs, None, transcript)?;
        let annotations = sampled::annotate_all(&log, jobs, &traces.reports, &traces.sampled)?;
        Ok((log, annotations))
    }

    fn measure(&self, jobs: &[Job], transcript: Option<&Path>) -> Result<(Log, Vec<Annotation>)> {
        let (mut log, annotations) = if self.measure.target.is_modelled() {
            self.follow_on_model(jobs, transcript)?
        } else {
            self.sample(jobs, transcript)?
        };
        for (result, own) in log.results.iter_mut().zip(&annotations) {
            result.notes.extend(own.notes.iter().cloned());
        }
        Ok((log, annotations))
    }

    /// Writes a log that has each result's places. If the run fails, the log has the firmware's own words instead.
    fn measure_and_save(&self, jobs: &[Job], path: &Path) -> Result<(Log, Vec<Annotation>)> {
        let transcript = process::scratch()?.join("uart.log");
        let (mut log, annotations) = match self.measure(jobs, Some(&transcript)) {
            Ok(measured) => measured,
            Err(error) => {
                if let Ok(words) = fs::read(transcript) {
                    files::write(path, words)?;
                }
                return Err(error);
            }
        };
        let sources = &mut Sources::default();
        for (result, own) in log.results.iter_mut().zip(&annotations) {
            result.places = Stored::of(own, sources).text();
        }
        files::write(path, log.text())?;
        Ok((log, annotations))
    }
}

pub fn run(mut options: Options) -> Result<Conclusion> {
    options.measure.build.needs_types = options.style.by.data_detail().is_some();
    let Options { kernels, style, files: profile_files, measure, .. } = &options;
    let annotations = OnceCell::new();
    let obtain = |expectations: Option<&_>| {
        options.check()?;
        let jobs = options.jobs(expectations)?;
        let (log, found) = match &measure.log {
            Some(path) => options.measure_and_save(&jobs, path)?,
            None => options.measure(&jobs, None)?,
        };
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
    named.outputs.extend(profile_files.paths());
    measure.results.conclude_with(named, obtain, show, |log| measure.judge(log))
}
