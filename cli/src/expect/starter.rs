//! Writes a first expectation file, which the log that it came from meets.

use super::selector::{Selector, properties};
use crate::log::{Log, Measurement};
use baremeter_protocol::{
    event::EventKey,
    reading::{Reading, Source, Summary},
};
use std::collections::{HashMap, HashSet};

/// The room left for noise on hardware, and round an estimate: this share of the value, and at least
/// this many counts.
const ROOM: (f64, f64) = (0.05, 2.0);

/// The line for an event, if every one of the results has a value for it.
fn expectation(results: &[&Measurement], event: EventKey, source: Source) -> Option<(bool, String)> {
    let readings: Vec<&Reading> =
        results.iter().map(|result| result.reading(event)).collect::<Option<_>>()?;
    let summaries: Vec<&Summary> =
        readings.iter().map(|reading| reading.summary().ok()).collect::<Option<_>>()?;
    let is_estimate = readings.iter().any(|reading| matches!(reading, Reading::Estimated(_)));
    let min = summaries.iter().map(|s| s.min).min()?;
    let max = summaries.iter().map(|s| s.max).max()?;
    let room = |value: f64| (value.abs() * ROOM.0).max(ROOM.1);
    let rule = match (min.as_f64(), max.as_f64()) {
        (low, high) if is_estimate || source == Source::Hardware => {
            format!("{{ min = {}, max = {} }}", (low - room(low)).floor(), (high + room(high)).ceil())
        }
        _ if min == max => min.to_string(),
        _ => format!("{{ min = {min}, max = {max} }}"),
    };
    Some((is_estimate, format!("{event} = {rule}\n")))
}

/// Estimates are not worth gating on, unless there is nothing else.
fn section(results: &[&Measurement], source: Source) -> String {
    let lines: Vec<_> =
        results[0].readings.iter().filter_map(|(event, _)| expectation(results, *event, source)).collect();
    let only_estimates = lines.iter().all(|line| line.0);
    lines.into_iter().filter(|line| line.0 == only_estimates).map(|line| line.1).collect()
}

/// The kernel's name, and each property in which it differs from another result of that kernel.
fn heading(result: &Measurement, varying: &HashSet<(&str, &str)>) -> String {
    let kernel = result.heading.kernel.as_str();
    // The bare word `source` is taken, by the file's first line.
    let is_needed = |name| varying.contains(&(kernel, name)) || (kernel, name) == ("source", "core");
    let conditions = properties(result).into_iter().filter(|property| is_needed(property.0));
    let text = conditions.fold(kernel.to_owned(), |text, (name, value)| format!("{text} {name}={value}"));
    if text.contains(['.', ':', ' ', '/']) { format!("\"{text}\"") } else { text }
}

pub fn starter(log: &Log) -> String {
    let mut first_values = HashMap::new();
    let mut varying = HashSet::new();
    for result in &log.results {
        for (name, value) in properties(result) {
            let key = (result.heading.kernel.as_str(), name);
            if *first_values.entry(key).or_insert_with(|| value.clone()) != value {
                varying.insert(key);
            }
        }
    }
    let mut text = format!(
        "# Written by `baremeter check`. Keep what matters to you, and loosen what may vary.\nsource = \"{}\"\n",
        log.source
    );
    let all: Vec<_> = log.results.iter().map(|result| (result, properties(result))).collect();
    let mut written = HashSet::new();
    for heading in log
        .results
        .iter()
        .map(|result| heading(result, &varying))
        .filter(|heading| written.insert(heading.clone()))
    {
        // It must hold for all that it selects, which may be more than the result that it came from.
        let Ok(selector) = Selector::new(heading.trim_matches('"')) else { continue };
        let selected = all
            .iter()
            .filter(|(result, own)| result.heading.kernel == selector.kernel && selector.admits(own));
        let lines = section(&selected.map(|found| found.0).collect::<Vec<_>>(), log.source);
        if !lines.is_empty() {
            text += &format!("\n[{heading}]\n{lines}");
        }
    }
    text
}
