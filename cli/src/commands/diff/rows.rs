//! Holds each pair of results against the tolerance and the limits.

use super::{Limit, Tolerance, pairs::Pair};
use crate::{
    expect::Subject,
    log::{FailedPart, Measurement},
    metrics,
    report::{self, table::Table},
};
use baremeter_protocol::{bad, input::BadInput, reading::Reading};
use std::collections::{HashMap, HashSet};

/// What a reading has behind a value that is an estimate.
const ESTIMATED: &str = " (estimated)";

/// One difference.
#[derive(Default)]
pub struct Row {
    pub result: String,
    /// Empty for a whole result.
    pub event: String,
    before: String,
    after: String,
    /// In percent. From 0 to anything else is infinite.
    change: Option<f64>,
    /// Why it fails the gate, if it does.
    pub failure: String,
}

impl Row {
    pub fn of_whole(result: &str, before: &str, after: &str, failure: &str) -> Self {
        Self {
            result: result.into(),
            before: before.into(),
            after: after.into(),
            failure: failure.into(),
            ..Self::default()
        }
    }

    pub fn has_estimate(&self) -> bool {
        self.before.ends_with(ESTIMATED) || self.after.ends_with(ESTIMATED)
    }

    fn cells(&self, has_marks: bool) -> [String; 6] {
        let value = |text: &String| match text.strip_suffix(ESTIMATED) {
            Some(number) if has_marks => format!("~{number}"),
            _ => text.clone(),
        };
        let change = self.change.filter(|change| change.is_finite()).map(|change| format!("{change:+.1}%"));
        [
            self.result.clone(),
            self.event.clone(),
            value(&self.before),
            value(&self.after),
            change.unwrap_or_default(),
            self.failure.clone(),
        ]
    }

    /// Greater for a worse one. What fails the gate comes first, by how far it has moved, and then the rest by
    /// how much it has grown.
    pub fn badness(&self) -> (bool, f64) {
        if self.failure.is_empty() {
            (false, self.change.unwrap_or(0.0))
        } else {
            (true, self.change.map_or(f64::INFINITY, f64::abs))
        }
    }
}

/// `has_reasons` adds the column of failures. With `has_marks`, a `~` stands for the word "estimated", to save room.
pub fn table(rows: &[Row], has_reasons: bool, has_marks: bool) -> Table {
    let columns =
        &["result", "event", "before", "after", "change", "failure"][..if has_reasons { 6 } else { 5 }];
    let mut table = Table::new(columns).with_counts(2..5).grouped_by("result");
    for row in rows {
        let cells = row.cells(has_marks).into_iter().take(columns.len());
        table.push(cells.map(|cell| Some(cell).filter(|cell| !cell.is_empty()).into()));
        if !row.failure.is_empty() {
            table.mark_as_failure();
        }
    }
    table
}

pub struct Judge<'a> {
    pub within: Tolerance,
    /// Those of the command line, which hold for every result.
    pub limits: &'a [Limit],
    /// Those of a suite, by benchmark.
    pub suite: Option<HashMap<String, Vec<Limit>>>,
}

#[derive(Default)]
pub struct Judgement {
    pub rows: Vec<Row>,
    /// The titles of the results that have no row.
    pub unchanged: Vec<String>,
    pub remarks: Vec<String>,
}

fn shown(subject: Subject, result: Option<&Measurement>) -> String {
    let text = result.and_then(|result| match subject {
        Subject::Event(event) => result.reading(event).map(|reading| {
            if reading.value().is_some() { reading.to_string() } else { reading.status().to_string() }
        }),
        Subject::Metric(metric) => {
            metrics::value(metric, result).ok().map(|found| report::ratio(found.value))
        }
    });
    text.unwrap_or("absent".into())
}

impl Judge<'_> {
    pub fn is_gate(&self) -> bool {
        !self.limits.is_empty() || self.suite.is_some()
    }

    fn own_limits(&self, result: &Measurement) -> &[Limit] {
        let own =
            self.suite.as_ref().zip(result.bench.as_deref()).and_then(|(suite, bench)| suite.get(bench));
        own.map_or(&[], Vec::as_slice)
    }

    /// The rows of a result that the later log has. `judged` gets what a limit has applied to.
    fn compare(
        &self,
        title: &str,
        old: Option<&Measurement>,
        new: &Measurement,
        judged: &mut HashSet<String>,
    ) -> Vec<Row> {
        let limits = || self.limits.iter().chain(self.own_limits(new));
        let events = old
            .into_iter()
            .chain([new])
            .flat_map(|result| &result.readings)
            .map(|reading| Subject::Event(reading.0));
        let mut rows = Vec::new();
        let mut seen = HashSet::new();
        for subject in events.chain(limits().map(|limit| limit.subject)) {
            let name = subject.to_string();
            if !seen.insert(name.clone()) {
                continue;
            }
            let own = limits().filter(|limit| limit.subject.to_string() == name);
            let verdicts: Vec<_> = own.filter_map(|limit| limit.judge(old, new)).collect();
            if !verdicts.is_empty() {
                judged.insert(name.clone());
            }
            let failures: Vec<String> = verdicts.into_iter().filter_map(Result::err).collect();
            let values = old.and_then(|old| subject.value(old).ok()).zip(subject.value(new).ok());
            let has_other_status = match (subject, old) {
                (Subject::Event(event), Some(old)) => {
                    old.reading(event).map(Reading::status) != new.reading(event).map(Reading::status)
                }
                _ => false,
            };
            if has_other_status
                || values.is_some_and(|(was, is)| !self.within.allows(was, is))
                || !failures.is_empty()
            {
                rows.push(Row {
                    result: title.into(),
                    event: name,
                    before: shown(subject, old),
                    after: shown(subject, Some(new)),
                    change: values
                        .map(|(was, is)| 100.0 * (is - was) / was.abs())
                        .filter(|change| !change.is_nan()),
                    failure: failures.join(", "),
                });
            }
        }
        rows
    }

    /// `failed` are the parts of the later log that have failed.
    pub fn judge(&self, pairs: &[Pair], failed: &[FailedPart]) -> Result<Judgement, BadInput> {
        let mut found = Judgement::default();
        for part in failed {
            found.rows.push(Row::of_whole(&part.title, "", "failed", &part.failure.to_string()));
        }
        let has_failed: HashSet<&str> = failed.iter().filter_map(|part| part.bench.as_deref()).collect();
        let mut judged = HashSet::new();
        // A limit that applies to nothing would let anything pass.
        let mut idle_limit = None;
        for Pair { title, before, after } in pairs {
            let Some(after) = after else {
                if !before
                    .and_then(|result| result.bench.as_deref())
                    .is_some_and(|bench| has_failed.contains(bench))
                {
                    found.rows.push(Row::of_whole(title, "measured", "absent", "is gone"));
                }
                continue;
            };
            let rows = self.compare(title, *before, after, &mut judged);
            match before {
                None if self.is_gate() && after.bench.is_some() => {
                    found.remarks.push(format!("{title} is new."));
                }
                None => found.rows.push(Row::of_whole(title, "absent", "measured", "")),
                Some(_) if rows.is_empty() => found.unchanged.push(title.clone()),
                Some(_) => {}
            }
            found.rows.extend(rows);
            if let Some(limit) =
                self.own_limits(after).iter().find(|limit| limit.subject.value(after).is_err())
            {
                idle_limit.get_or_insert(bad!(
                    "fail-on: {title} has no value of {} to hold against its limit",
                    limit.subject
                ));
            }
        }
        if let Some(limit) = self.limits.iter().find(|limit| !judged.contains(&limit.subject.to_string())) {
            idle_limit = Some(bad!(
                "--fail-on: no result has a value of {} to hold against the limit; measure it with -e",
                limit.subject
            ));
        }
        let is_of_suite = |pair: &Pair| pair.after.is_some_and(|result| !self.own_limits(result).is_empty());
        if self.suite.is_some() && self.limits.is_empty() && !pairs.iter().any(is_of_suite) {
            idle_limit = Some(bad!("--suite: none of the results is of a benchmark that has a fail-on"));
        }
        match idle_limit {
            Some(error) if found.rows.iter().all(|row| row.failure.is_empty()) => Err(error),
            _ => Ok(found),
        }
    }
}
