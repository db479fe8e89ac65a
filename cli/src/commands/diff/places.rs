//! Where two results differ, by the places that `annotate` has stored in their logs.

use super::pairs::Pair;
use crate::{
    log::Measurement,
    places::{
        Place, Sources,
        stored::{Line, Stored, crc_of},
    },
    report::{
        flame_graph::{Against, Graph},
        html::{MOST_GRAPHS, MOST_ROWS},
        places::short_location,
        table::Table,
    },
};
use anyhow::{Context, Result};
use baremeter_protocol::event::EventKey;
use maud::{Markup, html};
use serde_json::{Value as Json, json};
use std::{collections::BTreeMap, ffi::OsStr, path::Path};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum By {
    Function,
    Line,
}

/// What tells a line from the others of its function, wherever it has moved to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LineKey {
    None,
    /// The CRC of its text, and how many earlier lines have the same.
    Text(u32, usize),
    /// Where the source was not at hand: how far it is from the function's first line that has counts.
    Distance(u32),
}

/// A function, the name of a file, and a line of it.
type Key<'a> = (&'a str, Option<&'a OsStr>, LineKey);

/// A place whose counts differ.
pub struct Change<'a> {
    /// From the later log, if that has it.
    line: &'a Line,
    /// For each event, before and after.
    counts: Vec<[f64; 2]>,
}

/// A result that has places on both sides.
pub struct Profiles<'a> {
    pub title: &'a str,
    results: [&'a Measurement; 2],
    stored: [Stored; 2],
    /// Those that both have, each with its index on each side.
    events: Vec<(String, [usize; 2])>,
}

/// Two releases lie in different folders, so only a file's name counts.
fn keys(stored: &Stored, by: By, has_text: bool) -> Vec<(Key<'_>, &Line)> {
    let mut lines: Vec<&Line> = stored.lines.iter().collect();
    lines.sort_by_key(|line| line.line);
    let mut first_lines = BTreeMap::new();
    let mut alike = BTreeMap::new();
    let mut keyed = Vec::new();
    for line in lines {
        let function = line.function.as_str();
        let file = line.file.as_deref().and_then(Path::file_name).filter(|_| by == By::Line);
        let key = match (line.line.filter(|_| by == By::Line), line.crc.filter(|_| has_text)) {
            (None, _) => LineKey::None,
            (Some(_), Some(crc)) => LineKey::Text(
                crc,
                *alike.entry((function, file, crc)).and_modify(|count| *count += 1).or_insert(0),
            ),
            (Some(number), None) => {
                LineKey::Distance(number - *first_lines.entry((function, file)).or_insert(number))
            }
        };
        keyed.push(((function, file, key), line));
    }
    keyed
}

impl<'a> Profiles<'a> {
    /// `None` unless both sides have places.
    pub fn of(pair: &'a Pair) -> Result<Option<Self>> {
        let has_places = |result: &&Measurement| !result.places.is_empty();
        let (Some(before), Some(after)) = (pair.before.filter(has_places), pair.after.filter(has_places))
        else {
            return Ok(None);
        };
        let read = |result: &Measurement| {
            Stored::read(&result.places)
                .with_context(|| format!("the places of {} make no sense", pair.title))
        };
        let stored = [read(before)?, read(after)?];
        let mut events = Vec::new();
        for (later, event) in stored[1].events.iter().enumerate() {
            let earlier = stored[0].events.iter().position(|own| own == event);
            events.extend(earlier.map(|earlier| (event.clone(), [earlier, later])));
        }
        Ok((!events.is_empty()).then_some(Self {
            title: &pair.title,
            results: [before, after],
            stored,
            events,
        }))
    }

    /// Makes it the event by which places are sorted, if both sides have it.
    pub fn put_first(&mut self, event: &str) {
        self.events.sort_by_key(|own| own.0 != event);
    }

    fn mark(&self, event: &str) -> &'static str {
        let is_its = |key: &EventKey| key.to_string() == event;
        let is_estimated = |result: &&Measurement| {
            result.readings.iter().any(|(key, _)| is_its(key) && result.is_estimated(*key))
        };
        let is_sampled = self.stored.iter().any(|stored| stored.is_sampled);
        if is_sampled || self.results.iter().any(is_estimated) { "~" } else { "" }
    }

    /// The largest change of the first event comes first.
    pub fn changes(&self, by: By) -> Vec<Change<'_>> {
        let has_text = self.stored.iter().all(|own| own.lines.iter().any(|line| line.crc.is_some()));
        let mut sums = BTreeMap::new();
        for (side, stored) in self.stored.iter().enumerate() {
            for (key, line) in keys(stored, by, has_text) {
                let sum = sums.entry(key).or_insert_with(|| (line, vec![[0; 2]; self.events.len()]));
                sum.0 = line;
                for (counts, (_, columns)) in sum.1.iter_mut().zip(&self.events) {
                    counts[side] += line.counts[columns[side]];
                }
            }
        }
        let per_copy = |counts: [i64; 2]| {
            [0, 1].map(|side| counts[side] as f64 / f64::from(self.results[side].heading.copies))
        };
        let mut changes: Vec<Change> = (sums.into_values())
            .map(|(line, counts)| Change { line, counts: counts.into_iter().map(per_copy).collect() })
            .filter(|change| change.counts.iter().any(|[before, after]| before != after))
            .collect();
        let sizes =
            |change: &Change| change.counts.iter().map(|[was, is]| (is - was).abs()).collect::<Vec<_>>();
        changes.sort_by(|one, other| sizes(other).partial_cmp(&sizes(one)).expect("no count is NaN"));
        changes
    }

    /// The first event on both sides, and the change of each.
    pub fn table(&self, by: By, top: usize, sources: &mut Sources) -> Table {
        let mut heads = vec![format!("{} before", self.events[0].0), "change".into(), "after".into()];
        heads.extend(self.events[1..].iter().map(|event| format!("{} change", event.0)));
        let labels = &["function", "place", "code"][..if by == By::Line { 3 } else { 2 }];
        let mut table = Table::of_numbers(Vec::new(), heads).followed_by(labels);
        let marks: Vec<&str> = self.events.iter().map(|event| self.mark(&event.0)).collect();
        for change in self.changes(by).iter().take(top) {
            let mut cells: Vec<String> = (change.counts.iter().zip(&marks))
                .map(|([before, after], mark)| format!("{mark}{:+}", after - before))
                .collect();
            let [before, after] = change.counts[0].map(|count| format!("{}{count}", marks[0]));
            cells.insert(0, before);
            cells.insert(2, after);
            let place = change.place(by);
            // The file may have changed since the log was written.
            let code = sources.line(&place).filter(|text| Some(crc_of(text)) == change.line.crc);
            let texts = [json!(place.function), json!(short_location(&place)), json!(code)];
            table.push(cells.into_iter().map(Json::from).chain(texts.into_iter().take(labels.len())));
        }
        table
    }

    /// An object for each place.
    pub fn json(&self, by: By) -> Vec<Json> {
        let object = |change: &Change| {
            let Place { function, file, line, .. } = change.place(by);
            let events = self.events.iter().zip(&change.counts).map(|((event, _), &[before, after])| {
                let status = if self.mark(event).is_empty() { "counted" } else { "estimated" };
                let [before, after, change] = [before, after, after - before].map(number);
                (event.clone(), json!({"before": before, "after": after, "change": change, "status": status}))
            });
            let keys = [
                ("result", json!(self.title)),
                ("function", json!(function)),
                ("file", json!(file)),
                ("line", json!(line)),
                ("events", events.collect()),
            ];
            keys.into_iter().filter(|key| !key.1.is_null()).collect()
        };
        self.changes(by).iter().map(object).collect()
    }

    /// A row for each event of each place.
    pub fn csv_table(all: impl Iterator<Item = &'a Self>, by: By) -> Table {
        let place_keys = ["result", "function", "file", "line"];
        let value_keys = ["status", "before", "after", "change"];
        let mut table = Table::new(&[&place_keys[..], &["event"], &value_keys].concat());
        for place in all.flat_map(|own| own.json(by)) {
            for (event, values) in place["events"].as_object().into_iter().flatten() {
                let start = place_keys.map(|key| place[key].clone()).into_iter().chain([json!(event)]);
                table.push(start.chain(value_keys.map(|key| values[key].clone())));
            }
        }
        table
    }

    fn graphs(&self, index: usize) -> Option<[Graph<'_>; 2]> {
        let (name, columns) = &self.events[index];
        let graph = |side: usize| {
            let flame = self.stored[side].stacks.as_ref()?;
            let copies = self.results[side].heading.copies;
            Some(Graph { flame, event: columns[side], name, mark: self.mark(name), copies })
        };
        Some([graph(0)?, graph(1)?])
    }

    pub fn html(&self, sources: &mut Sources) -> Markup {
        html! {
            @for index in 0..self.events.len().min(MOST_GRAPHS) {
                @if let Some([before, after]) = self.graphs(index) {
                    details open[index == 0] {
                        summary { "Flame graphs of " (after.name) ". Red has grown, and blue has shrunk." }
                        h3 { "Before" }
                        (before.html(Against::Later(after)))
                        h3 { "After" }
                        (after.html(Against::Earlier(before)))
                    }
                }
            }
            @for (title, by) in [("Functions", By::Function), ("Lines", By::Line)] {
                h3 { (title) " that have changed" }
                (self.table(by, MOST_ROWS, sources).html())
            }
        }
    }
}

fn number(value: f64) -> Json {
    if value.fract() == 0.0 { (value as i64).into() } else { value.into() }
}

impl Change<'_> {
    fn place(&self, by: By) -> Place {
        let Line { function, file, line, .. } = self.line;
        Place { file: file.clone(), line: line.filter(|_| by == By::Line), ..Place::named(function) }
    }
}
