//! The log of a suite, or of several modelled cores, has a run for each part. This writes those runs, checks that
//! none is missing, and joins them.

use super::{FailedPart, Log};
use anyhow::{Result, bail};
use baremeter_protocol::wire::{Chain, Part, Record, seal};
use std::collections::HashMap;

/// It leaves room in a record for the record's own words.
const PIECE_OF_PLACES: usize = 1000;

impl Log {
    /// Makes it a part.
    pub fn become_part(&mut self, part: Part) {
        for result in &mut self.results {
            result.bench = part.bench.as_deref().map(Into::into);
        }
        self.part = Some(part);
    }

    /// A run of measurements as its records, which read back as the same.
    pub fn text(&self) -> String {
        let mut records = vec![Record::Begin {
            source: self.source,
            firmware: self.firmware.clone(),
            model: self.model.clone(),
        }];
        records.extend(self.part.clone().map(Record::Part));
        records.extend(self.cores.iter().cloned().map(Record::Core));
        records.extend(
            self.offline.iter().map(|(core, reason)| Record::Offline { core: *core, reason: reason.clone() }),
        );
        let mut recipe = None;
        for result in &self.results {
            if result.built != recipe {
                recipe = result.built.clone();
                records.push(Record::Built(recipe.as_deref().unwrap_or_default().into()));
            }
            records.push(Record::Kernel(result.heading.clone()));
            records.extend(
                result.readings.iter().map(|(event, reading)| Record::Reading(*event, reading.clone())),
            );
            records.extend(result.notes.iter().cloned().map(Record::Note));
            let pieces = result.places.as_bytes().chunks(PIECE_OF_PLACES);
            records.extend(pieces.map(|piece| Record::Places(String::from_utf8_lossy(piece).into())));
        }
        records.extend(self.failure.clone().map(Record::Failure));
        records.push(Record::End);
        let mut chain = Chain::default();
        records.iter().map(|record| seal(&mut chain, record) + "\n").collect()
    }
}

/// Refuses runs among which a command's part is missing. Each part is whole by its own checksums.
pub fn ensure_complete<'a>(runs: impl Iterator<Item = &'a Log>) -> Result<()> {
    let mut last: Option<&Part> = None;
    for part in runs.filter_map(|run| run.part.as_ref()) {
        let unfinished = last.filter(|last| last.step < last.steps);
        let (step, steps) = unfinished.map_or((1, part.steps), |last| (last.step + 1, last.steps));
        if (part.step, part.steps) != (step, steps) {
            bail!("part {step} of {steps} is damaged or lost");
        }
        last = Some(part);
    }
    match last.filter(|last| last.step < last.steps) {
        Some(last) => bail!("the log stops after part {} of {}", last.step, last.steps),
        None => Ok(()),
    }
}

/// Of each part, the last run, in the order of the suite. So shards may come in any order.
pub fn latest_in_order(parts: Vec<Log>) -> Vec<Log> {
    let mut latest = HashMap::new();
    for (position, run) in parts.into_iter().enumerate() {
        let Some(part) = &run.part else { continue };
        latest.insert((part.bench.clone(), part.target.clone()), (part.order, position, run));
    }
    let mut runs: Vec<_> = latest.into_values().collect();
    runs.sort_by_key(|&(order, position, _)| (order, position));
    runs.into_iter().map(|(.., run)| run).collect()
}

/// All of these parts, of which there is at least one, as one log.
pub fn join(parts: Vec<Log>) -> Result<Log> {
    let parts = latest_in_order(parts);
    let measured = || parts.iter().filter(|run| !run.results.is_empty());
    let first = measured().next().unwrap_or(&parts[0]);
    if let Some(other) = measured().find(|run| run.source != first.source) {
        bail!(
            "it has results from two sources, {} and {}; judge them one at a time",
            first.source,
            other.source
        );
    }
    let target = |run: &Log| run.part.as_ref().map(|part| part.target.clone());
    let has_several_targets = parts.iter().any(|run| target(run) != target(first));
    let model = first.model.clone().filter(|_| measured().all(|run| run.model == first.model));
    let mut joined = Log { is_joined: true, ..Log::empty(first.source, model) };
    for run in parts {
        let part = run.part.expect("only parts are left");
        for core in run.cores {
            if !joined.cores.contains(&core) {
                joined.cores.push(core);
            }
        }
        for offline in run.offline {
            if !joined.offline.contains(&offline) {
                joined.offline.push(offline);
            }
        }
        for mut result in run.results {
            result.target = has_several_targets.then(|| part.target.as_str().into());
            joined.results.push(result);
        }
        if let Some(failure) = run.failure {
            joined.failed_parts.push(FailedPart::new(&part, failure, has_several_targets));
        }
    }
    Ok(joined)
}
