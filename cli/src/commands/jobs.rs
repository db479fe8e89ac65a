//! Has the firmware carry jobs out, and says where in the user's code a failure was.

use crate::{
    compile::{Job, Unit},
    log::Log,
    program::{Outputs, Received},
    report::measuring_progress,
    targets::{Cause, Error, Session},
};
use anyhow::{Context, Result};
use baremeter_protocol::{
    command::Command,
    failure::Failure,
    plan::Plan,
    process::Report,
    sampling::{Sampled, read_lines},
};
use std::sync::Arc;

/// What the firmware has said of where the events came from.
#[derive(Default)]
pub struct Traces {
    /// One for each job of a Linux program. Those jobs come first.
    pub reports: Vec<Report>,
    /// For each job, where its samples fell, if it had a period.
    pub sampled: Vec<Vec<Sampled>>,
}

/// What has come of some jobs.
pub struct Measured {
    pub log: Result<Log>,
    pub traces: Traces,
    /// What came back from the first job of each Linux program.
    programs: Vec<Received>,
}

impl Measured {
    /// Passes on what the programs have written, if that is wanted.
    pub fn finish(self, outputs: Option<Outputs>) -> Result<Log> {
        let Some(mut outputs) = outputs else { return self.log };
        for received in &self.programs {
            outputs.add(received);
        }
        // The output may say why the run has failed, so it is saved either way.
        let saved = outputs.finish();
        let log = self.log?;
        if log.failure.is_none() {
            saved?;
        }
        Ok(log)
    }
}

/// `report` is that of the unit's last run, if it is a Linux program.
fn relocate(failure: &mut Failure, unit: &Unit, report: Option<&Report>) {
    let place = match unit.executable.as_ref().zip(report) {
        Some((executable, report)) => {
            let program = failure.text.split(": ").next().unwrap_or_default();
            executable.place_of_failure(report).map(|place| format!("{program}: in {place}"))
        }
        None => failure.fault.and_then(|fault| unit.place(fault.pc())),
    };
    if let Some(place) = place {
        failure.relocate(&place);
    }
}

/// Runs the jobs up to the first that fails, as one log.
pub fn run_jobs(session: &mut Session, jobs: &[Job]) -> Measured {
    let mut traces = Traces::default();
    let mut programs = Vec::new();
    let mut uploaded: Option<&Arc<Unit>> = None;
    let mut recipe = "";
    let mut last_report = None;
    session.progress = measuring_progress(jobs.len());
    let shows_progress = !session.progress.is_hidden() && session.runs_in_real_time();
    let mut recorded = session.record(|session| {
        for job in jobs {
            let new_unit =
                job.unit.as_ref().filter(|unit| !uploaded.is_some_and(|last| Arc::ptr_eq(last, unit)));
            if let Some(unit) = new_unit {
                session.upload(unit)?;
                uploaded = Some(unit);
            }
            let own_recipe = job.unit.as_ref().map_or("", |unit| &unit.recipe);
            if own_recipe != recipe {
                recipe = own_recipe;
                session.send_command(Command::Built(recipe.into()))?;
            }
            let ran =
                session.send_command(Command::Run(Box::new(Plan { shows_progress, ..job.plan.clone() })));
            session.progress.set_message("");
            session.progress.inc(1);
            let is_at_prompt =
                matches!(ran, Ok(_) | Err(Error::KernelStopped { cause: Cause::TimedOut(_), .. }));
            last_report = None;
            if let Some(executable) =
                job.unit.as_ref().and_then(|unit| unit.executable.as_ref()).filter(|_| is_at_prompt)
            {
                let received = Received::fetch(session, executable)?;
                traces.reports.push(received.report.clone());
                last_report = Some(received.report.clone());
                if new_unit.is_some() {
                    programs.push(received);
                }
            }
            traces.sampled.push(read_lines(&ran?).context("the firmware's samples are damaged")?);
            if session.has_failed() {
                break;
            }
        }
        Ok(())
    });
    session.progress.finish_and_clear();
    let failure = match recorded.as_mut().map_err(|error| error.downcast_mut()) {
        Ok(log) => log.failure.as_mut(),
        Err(Some(Error::KernelStopped { failure, .. })) => Some(failure),
        Err(_) => None,
    };
    if let Some((failure, unit)) = failure.zip(uploaded) {
        relocate(failure, unit, last_report.as_ref());
    }
    Measured { log: recorded, traces, programs }
}
