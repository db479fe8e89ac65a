//! From a log to output and an exit status. Live runs and saved logs both end here.

use super::Conclusion;
use crate::{
    expect::{Expectations, Finding},
    files,
    log::{Log, Measurement},
    report::{Style, html::Page, junit},
    terminal::{BAD, Screen},
};
use anyhow::Result;
use clap::Args;
use std::{
    cell::OnceCell,
    path::{Path, PathBuf},
};

#[derive(Args)]
#[command(next_help_heading = "Results")]
pub struct ResultOptions {
    #[command(flatten)]
    pub style: Style,
    /// Assert on the results with this expectation file
    #[arg(long, value_name = "FILE")]
    pub expect: Option<PathBuf>,
    /// Write a JUnit report
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Write the results as one web page, which needs no network
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}

/// The files that a command names.
#[derive(Default)]
pub struct Files<'a> {
    pub inputs: Vec<PathBuf>,
    pub outputs: Vec<&'a Path>,
}

impl ResultOptions {
    /// Gets a log from `obtain`, shows it and judges it. `files` are the command's others.
    pub fn conclude(&self, files: Files, obtain: impl FnOnce() -> Result<Log>) -> Result<Conclusion> {
        self.conclude_with(files, |_| obtain(), |log, _| self.style.results(log), |_| Vec::new())
    }

    /// `more_findings` are judged together with the expectation file's.
    pub fn conclude_with(
        &self,
        mut files: Files,
        obtain: impl FnOnce(Option<&Expectations>) -> Result<Log>,
        show: impl FnOnce(&Log, &mut Page) -> Result<String>,
        more_findings: impl FnOnce(&[&Measurement]) -> Vec<Finding>,
    ) -> Result<Conclusion> {
        files.inputs.extend(self.expect.clone());
        let expectations = OnceCell::new();
        let obtain = || {
            // First, so that a mistake in the file costs no run.
            let read = self.expect.as_deref().map(Expectations::read).transpose()?;
            obtain(expectations.get_or_init(|| read).as_ref())
        };
        let judge = |log: &Log| {
            let results: Vec<&Measurement> = log.results.iter().collect();
            let mut findings = more_findings(&results);
            if let Some(Some(expectations)) = expectations.get() {
                findings.extend(expectations.judge(log.source, &results, true));
            }
            findings
        };
        self.conclude_by(files, obtain, show, judge)
    }

    /// The same for a caller that judges the log itself.
    pub fn conclude_by(
        &self,
        Files { inputs, mut outputs }: Files,
        obtain: impl FnOnce() -> Result<Log>,
        show: impl FnOnce(&Log, &mut Page) -> Result<String>,
        find: impl FnOnce(&Log) -> Vec<Finding>,
    ) -> Result<Conclusion> {
        outputs.extend(self.junit.iter().chain(&self.html).map(PathBuf::as_path));
        files::keep_apart(&outputs, &inputs)?;
        // However we are ended, a pipeline must not find an earlier run's report, or half of one.
        if let Some(path) = self.junit.as_ref().filter(|path| path.is_file() || !path.exists()) {
            files::write(path, junit::not_measured("the run was ended by a signal before it had a result")?)?;
        }
        let judge = || -> Result<(Log, Vec<Finding>)> {
            let log = obtain()?;
            if !log.results.is_empty() {
                let mut page = Page::new(self.html.is_some());
                files::print(show(&log, &mut page)?)?;
                if let Some(path) = &self.html {
                    files::write(path, page.of_log(&log, &self.style))?;
                }
            }
            // The other parts of a suite are judged, and reported, although some have failed.
            if log.failed_parts.is_empty() {
                log.ensure_measured()?;
            }
            let findings = find(&log);
            Ok((log, findings))
        };
        let judged = judge();
        if let Some(path) = &self.junit {
            let report = judged.as_ref().map_or_else(
                |error| junit::not_measured(&format!("{error:#}")),
                |(log, findings)| junit::measured(log, findings),
            );
            files::write(path, report?)?;
        }
        let (log, findings) = judged?;
        let conclusion = report_findings(&findings);
        log.ensure_measured()?;
        Ok(conclusion)
    }
}

fn report_findings(findings: &[Finding]) -> Conclusion {
    let failures: Vec<_> =
        findings.iter().filter_map(|finding| Some((finding, finding.failure.as_ref()?))).collect();
    let screen = Screen::stderr();
    for (Finding { place, group, name, .. }, why) in &failures {
        let line = format!("{place}: {group}: {}: {}", screen.paint(BAD, name), screen.counts(why));
        tell!("{}", screen.sentence(&line));
    }
    match (failures.len(), findings.len()) {
        (0, 0) => {}
        (0, all) => tell!("{}", screen.verdict(true, &format!("{all} of {all} expectations hold."))),
        (failed, all) => {
            tell!("{}", screen.verdict(false, &format!("{failed} of {all} expectations failed.")));
        }
    }
    if failures.is_empty() { Conclusion::Passed } else { Conclusion::Failed }
}
