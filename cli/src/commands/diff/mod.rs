//! `diff`: what is not the same in two logs. A result or an event that only one has is a difference.

mod limit;
mod setup;
mod side;

use super::Conclusion;
use crate::{
    expect::Subject,
    files,
    log::{Log, Measurement},
    metrics,
    report::{self, Format, table::Table},
};
use anyhow::Result;
use baremeter_protocol::{bad, input::BadInput, reading::Reading};
use limit::Limit;
use side::Side;
use std::{
    collections::{HashMap, HashSet, VecDeque},
    path::PathBuf,
};

#[derive(clap::Args)]
pub struct Options {
    before: PathBuf,
    after: PathBuf,
    /// Allow values to differ by this share of the first, such as 2%, or by this many counts
    #[arg(long, value_name = "N%|N", default_value = "0", value_parser = Tolerance::parse)]
    within: Tolerance,
    /// Fail only where this is so, or a result is gone: 'instructions>+1%', 'cycles<-2%', 'r3>+100' or 'r3>5000'
    #[arg(long, value_name = "LIMIT")]
    fail_on: Vec<Limit>,
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy)]
enum Tolerance {
    Counts(f64),
    Percent(f64),
}

impl Tolerance {
    fn parse(text: &str) -> Result<Self, BadInput> {
        let amount = text
            .strip_suffix('%')
            .unwrap_or(text)
            .trim()
            .parse()
            .ok()
            .filter(|amount: &f64| amount.is_finite() && *amount >= 0.0);
        let amount = amount.ok_or_else(|| bad!("expected a share such as 2%, or a number of counts"))?;
        Ok(if text.ends_with('%') { Self::Percent(amount) } else { Self::Counts(amount) })
    }

    fn allows(self, before: f64, after: f64) -> bool {
        match self {
            Self::Counts(counts) => (after - before).abs() <= counts,
            Self::Percent(percent) => (after - before).abs() * 100.0 <= before.abs() * percent,
        }
    }
}

/// A result as each side has it.
struct Pair<'a> {
    title: String,
    before: Option<&'a Measurement>,
    after: Option<&'a Measurement>,
}

/// Results with the same title, in order where there are several. `targets` are all that the files hold, if
/// either holds several.
fn pair_results<'a>(logs: [Option<&'a Log>; 2], targets: &[&Log]) -> Vec<Pair<'a>> {
    let [before, after] = logs.map(|log| log.map_or(&[][..], |log| &log.results));
    let title = |log: Option<&Log>, result: &Measurement| match log.filter(|_| !targets.is_empty()) {
        Some(log) => format!("{} on {}", result.title(), setup::describe_target(log, result, targets)),
        None => result.title(),
    };
    let mut waiting: HashMap<String, VecDeque<usize>> = HashMap::new();
    let mut pairs = Vec::new();
    for (index, result) in before.iter().enumerate() {
        waiting.entry(result.title()).or_default().push_back(index);
        pairs.push(Pair { title: title(logs[0], result), before: Some(result), after: None });
    }
    for result in after {
        match waiting.get_mut(&result.title()).and_then(VecDeque::pop_front) {
            Some(index) => pairs[index].after = Some(result),
            None => pairs.push(Pair { title: title(logs[1], result), before: None, after: Some(result) }),
        }
    }
    pairs
}

/// The result, the event, its two values, the change, and why it fails the gate.
type Row = [String; 6];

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

impl Options {
    /// The rows of a result that the later log has, and what of it a limit applied to.
    fn compare(&self, title: &str, old: Option<&Measurement>, new: &Measurement) -> (Vec<Row>, Vec<String>) {
        let events = old
            .into_iter()
            .chain([new])
            .flat_map(|result| &result.readings)
            .map(|reading| Subject::Event(reading.0));
        let mut rows = Vec::new();
        let mut judged = Vec::new();
        let mut seen = HashSet::new();
        for subject in events
            .chain(self.fail_on.iter().map(|limit| limit.subject))
            .filter(|subject| seen.insert(subject.to_string()))
        {
            let name = subject.to_string();
            let limits = self.fail_on.iter().filter(|limit| limit.subject.to_string() == name);
            let verdicts: Vec<_> = limits.filter_map(|limit| limit.judge(old, new)).collect();
            judged.extend((!verdicts.is_empty()).then(|| name.clone()));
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
                let change = values
                    .filter(|(was, _)| *was != 0.0)
                    .map(|(was, is)| format!("{:+.1}%", 100.0 * (is - was) / was.abs()));
                rows.push([
                    title.into(),
                    name,
                    shown(subject, old),
                    shown(subject, Some(new)),
                    change.unwrap_or_default(),
                    failures.join(", "),
                ]);
            }
        }
        (rows, judged)
    }

    fn rows(&self, targets: &[[Option<&Log>; 2]], pairs: &[Pair]) -> Result<Vec<Row>, BadInput> {
        let whole = |what: &str, was: &str, is: &str, failure: &str| {
            [what, "", was, is, "", failure].map(String::from)
        };
        let mut rows = Vec::new();
        let mut judged = HashSet::new();
        if let [[Some(before), Some(after)]] = targets
            && before.source != after.source
        {
            rows.push(whole("source", before.source.into_str(), after.source.into_str(), ""));
        }
        for Pair { title, before, after } in pairs {
            let Some(after) = after else {
                rows.push(whole(title, "measured", "absent", "is gone"));
                continue;
            };
            if before.is_none() {
                rows.push(whole(title, "absent", "measured", ""));
            }
            let (own, subjects) = self.compare(title, *before, after);
            rows.extend(own);
            judged.extend(subjects);
        }
        // Unless the gate fails anyway, a limit that applied to nothing would let anything pass.
        match self.fail_on.iter().find(|limit| !judged.contains(&limit.subject.to_string())) {
            Some(limit) if rows.iter().all(|row| row[5].is_empty()) => Err(bad!(
                "--fail-on: no result has a value of {} to hold against the limit; measure it with -e",
                limit.subject
            )),
            _ => Ok(rows),
        }
    }
}

/// Each once, in order.
fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut found = Vec::new();
    for item in items {
        if !found.contains(&item) {
            found.push(item);
        }
    }
    found
}

pub fn run(options: &Options) -> Result<Conclusion> {
    let before = Side::read(&options.before)?;
    let after = Side::read(&options.after)?;
    let is_gate = !options.fail_on.is_empty();
    let targets = side::pair_targets(&before, &after);
    let logs: Vec<&Log> = targets.iter().flatten().flatten().copied().collect();
    let to_tell_apart = if targets.len() > 1 { &logs[..] } else { &[] };
    let pairs: Vec<Pair> = targets.iter().flat_map(|&logs| pair_results(logs, to_tell_apart)).collect();

    let on_both_sides = targets.iter().filter_map(|&[before, after]| Some([before?, after?]));
    let mut setup = distinct(on_both_sides.flat_map(setup::differences));
    setup
        .extend(setup::result_differences(pairs.iter().filter_map(|pair| Some([pair.before?, pair.after?]))));
    let left_out = [&before.remarks[..], &after.remarks].concat();
    let mut remarks: Vec<String> = setup.iter().map(ToString::to_string).chain(left_out.clone()).collect();
    if is_gate && setup.iter().any(|difference| difference.is_decisive) {
        return Err(bad!("--fail-on needs logs from one kind of target.\n{}", remarks.join("\n")).into());
    }
    let sources = distinct(logs.iter().map(|log| log.source));
    let rows = options.rows(&targets, &pairs)?;
    let failures = rows.iter().filter(|row| !row[5].is_empty()).count();
    let columns = &["result", "event", "before", "after", "change", "failure"][..if is_gate { 6 } else { 5 }];
    let mut table = Table::new(columns);
    for row in &rows {
        table.push(
            row[..columns.len()]
                .iter()
                .map(|cell| Some(cell.as_str()).filter(|cell| !cell.is_empty()).into()),
        );
    }
    let same = rows.is_empty().then(|| {
        let sources: Vec<&str> = sources.iter().map(|source| source.into_str()).collect();
        format!("No difference in {} results (source: {}).", pairs.len(), sources.join(", "))
    });
    let verdict = is_gate.then(|| {
        if failures == 0 {
            "Every limit holds.".into()
        } else {
            format!("The gate fails on {failures} of these rows.")
        }
    });
    files::print(match options.format {
        Format::Text | Format::Table | Format::Markdown => {
            let has_source_row = targets.len() == 1 && sources.len() > 1;
            if options.format != Format::Text && same.is_none() && !has_source_row {
                remarks.splice(0..0, sources.iter().copied().map(report::source_line));
            }
            let notes = distinct(after.targets.iter().filter(|_| same.is_none()).flat_map(report::notes));
            table.page(
                &remarks,
                &same.into_iter().chain(notes).chain(verdict).collect::<Vec<_>>(),
                options.format,
            )
        }
        Format::Json | Format::Bencher => {
            let setup = setup.iter().map(|difference| difference.json()).collect();
            table.json("differences", [("setup", setup), ("left_out", left_out.into())])
        }
        Format::Csv => {
            for remark in remarks.iter() {
                tell!("{remark}");
            }
            table.csv()?
        }
    })?;
    Ok(if failures == 0 && (is_gate || rows.is_empty()) { Conclusion::Passed } else { Conclusion::Failed })
}
