//! One side of a comparison: every complete run of a file, joined into a log for each kind of target.

use super::setup;
use crate::log::{self, Damage, FailedPart, Log, parts};
use anyhow::{Context, Result, anyhow};
use std::{collections::HashSet, path::Path};

/// A file may hold any number of damaged runs, and each gets a line.
const MOST_REMARKS: usize = 10;

pub struct Side {
    /// In the order in which the file first has them.
    pub targets: Vec<Log>,
    /// About the runs that are left out.
    pub remarks: Vec<String>,
    pub failed: Vec<FailedPart>,
}

/// The runs of one target as one. Of a result that recurs, the last run's stands.
fn join(mut runs: Vec<Log>) -> Log {
    let mut later_titles = HashSet::new();
    for run in runs.iter_mut().rev() {
        run.results.retain(|result| !later_titles.contains(&result.title()));
        later_titles.extend(run.results.iter().map(|result| result.title()));
    }
    let last = runs.last().expect("a target has a run");
    let mut joined = Log::empty(last.source, last.model.clone());
    for run in runs {
        joined.results.extend(run.results);
        joined.cores.retain(|old| run.cores.iter().all(|new| new.number != old.number));
        joined.cores.extend(run.cores);
    }
    joined
}

/// The runs of a file whose last one can be trusted.
fn read_file(path: &Path) -> Result<Vec<Result<Log, Damage>>> {
    let runs = Log::read_all(path)?;
    let has_results = runs.iter().flatten().any(|run| run.ensure_measured().is_ok());
    // After the results there may be a run that measures nothing, such as `doctor`'s.
    if let Some(Ok(last)) = runs.last()
        && last.part.is_none()
        && (last.failure.is_some() || !last.results.is_empty() || !has_results)
    {
        last.ensure_measured().with_context(|| path.display().to_string())?;
    }
    Ok(runs)
}

impl Side {
    /// `path` is a file, or a folder of them.
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let mut runs = Vec::new();
        let mut of_suites = Vec::new();
        for file in log::files_in(path)? {
            for run in read_file(&file)? {
                match run {
                    Ok(run) if run.part.is_some() => of_suites.push(run),
                    other => runs.push(other),
                }
            }
        }
        let mut failed = Vec::new();
        for run in parts::latest_in_order(of_suites) {
            match run.part.as_ref().zip(run.failure.clone()) {
                Some((part, failure)) => failed.push(FailedPart::new(part, failure, true)),
                None => runs.push(Ok(run)),
            }
        }
        let mut remarks = Vec::new();
        let mut targets: Vec<Vec<Log>> = Vec::new();
        for run in runs {
            let complete = run.map_err(|damage| anyhow!("{damage}")).and_then(|run| match &run.failure {
                Some(failure) => Err(anyhow!("{failure}")),
                None => Ok(run),
            });
            match complete {
                Err(why) => remarks.push(format!("A run of {name} is left out: {why}.")),
                Ok(run) if run.results.is_empty() => {}
                Ok(run) => match targets.iter_mut().find(|runs| setup::is_one_target([&runs[0], &run])) {
                    Some(runs) => runs.push(run),
                    None => targets.push(vec![run]),
                },
            }
        }
        if remarks.len() > MOST_REMARKS {
            let more = remarks.split_off(MOST_REMARKS).len();
            remarks.push(format!("So are {more} more."));
        }
        Ok(Self { targets: targets.into_iter().map(join).collect(), remarks, failed })
    }
}

/// The same target on each side. Two sides with one target each are compared whatever those are.
pub fn pair_targets<'a>(before: &'a Side, after: &'a Side) -> Vec<[Option<&'a Log>; 2]> {
    if let ([before], [after]) = (&before.targets[..], &after.targets[..]) {
        return vec![[Some(before), Some(after)]];
    }
    let mut pairs: Vec<_> = before.targets.iter().map(|log| [Some(log), None]).collect();
    for log in &after.targets {
        let is_match = |pair: &&mut [Option<&Log>; 2]| matches!(pair, [Some(old), None] if setup::is_one_target([old, log]));
        match pairs.iter_mut().find(is_match) {
            Some(pair) => pair[1] = Some(log),
            None => pairs.push([None, Some(log)]),
        }
    }
    pairs
}
