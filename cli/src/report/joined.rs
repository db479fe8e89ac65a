//! The results of a suite, or of several cores, in one table.

use super::{
    Style,
    side_by_side::{cells, headings, remarks_below},
    table::Table,
    text,
};
use crate::{
    distinct::distinct,
    log::{Log, Measurement},
};
use baremeter_protocol::event::EventKey;
use std::collections::HashMap;

/// With one core, a row for each result and a column for each event.
fn by_event(log: &Log, style: &Style, name: &dyn Fn(&Measurement) -> String) -> Table {
    let events = distinct(log.results.iter().flat_map(|result| &result.readings).map(|reading| reading.0));
    let mut table =
        Table::of_numbers(vec!["result".into()], headings(style, events.iter().map(EventKey::to_string)));
    for result in &log.results {
        let values = events.iter().flat_map(|&event| cells(style, Some(result), event));
        table.push([name(result)].into_iter().chain(values).map(Into::into));
    }
    table
}

/// With several, a row for each event of each result, and a column for each core.
fn by_target(log: &Log, style: &Style, name: &dyn Fn(&Measurement) -> String) -> Table {
    let targets = distinct(log.results.iter().map(|result| result.target.as_deref().unwrap_or_default()));
    let mut rows: Vec<(String, Vec<Option<&Measurement>>)> = Vec::new();
    // A kernel that is named twice has two rows.
    let mut seen = HashMap::new();
    let mut row_of = HashMap::new();
    for result in &log.results {
        let column =
            targets.iter().position(|&target| Some(target) == result.target.as_deref()).unwrap_or_default();
        let repeats: &mut usize = seen.entry((name(result), column)).or_default();
        *repeats += 1;
        let row = *row_of.entry((name(result), *repeats)).or_insert(rows.len());
        if row == rows.len() {
            rows.push((name(result), vec![None; targets.len()]));
        }
        rows[row].1[column] = Some(result);
    }
    let mut table = Table::of_numbers(
        vec!["result".into(), "event".into()],
        headings(style, targets.iter().map(|&target| target.into())),
    )
    .grouped_by("result");
    for (name, results) in rows {
        for event in
            distinct(results.iter().flatten().flat_map(|result| &result.readings).map(|reading| reading.0))
        {
            let values = results.iter().flat_map(|&result| cells(style, result, event));
            table.push([name.clone(), event.to_string()].into_iter().chain(values).map(Into::into));
        }
    }
    table
}

pub fn results(log: &Log, style: &Style) -> String {
    let conditions = distinct(log.results.iter().map(Measurement::conditions));
    let name = |result: &Measurement| match conditions[..] {
        [_] => result.name(),
        _ => format!("{} ({})", result.name(), result.conditions()),
    };
    let has_targets = log.results.iter().any(|result| result.target.is_some());
    let table = if has_targets { by_target(log, style, &name) } else { by_event(log, style, &name) };
    let mut above = text::head(log);
    if let [shared] = &conditions[..] {
        above.push(format!("each on {shared}"));
    }
    table.page(&above, &remarks_below(log, style), style.format)
}
