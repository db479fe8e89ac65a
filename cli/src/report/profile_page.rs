//! A result's section of an HTML page: its flame graphs, its tables, and its source with the counts.

use super::{
    flame_graph::{Against, Graph},
    html::{MOST_GRAPHS, MOST_ROWS, remarks},
    view::{View, per_copy},
};
use crate::places::{Annotation, By, Sources, add_to};
use maud::{Markup, html};
use std::{cmp::Reverse, collections::BTreeMap, path::PathBuf};

/// The source files that a section shows.
const MOST_FILES: usize = 20;
/// The lines that are shown on each side of one that has counts.
const CONTEXT: u32 = 3;

type LineCounts = BTreeMap<u32, Vec<i64>>;

fn listing(own: &Annotation, counts: &LineCounts, text: &[String]) -> Markup {
    let heaviest = counts.values().map(|own| own[0]).max().unwrap_or(0).max(1);
    let is_shown = |line: u32| counts.range(line.saturating_sub(CONTEXT)..=line + CONTEXT).next().is_some();
    let share = |line: u32| Some(format!("--share: {:.2}", counts.get(&line)?[0] as f64 / heaviest as f64));
    html! {
        div.scrolls { table.source {
            thead { tr {
                @for event in &own.breakdown.events { th.number { (event) } }
                th.number { "line" }
                th {}
            } }
            tbody {
                @for (line, text) in (1..).zip(text).filter(|own| is_shown(own.0)) {
                    tr style=[share(line)] {
                        @for event in 0..own.events.len() {
                            td.number {
                                @if let Some(counts) = counts.get(&line) {
                                    (own.mark(event)) (per_copy(counts[event], own.copies).to_string())
                                }
                            }
                        }
                        td.number.line { (line) }
                        td { (text) }
                    }
                    @if !is_shown(line + 1) { tr { td.line colspan=(own.events.len() + 2) { "…" } } }
                }
            }
        } }
    }
}

fn source(own: &Annotation, sources: &mut Sources) -> Markup {
    let mut files: BTreeMap<PathBuf, LineCounts> = BTreeMap::new();
    for (place, counts) in own.breakdown.heaviest_first(By::Line) {
        if let Some((file, line)) = place.file.zip(place.line) {
            add_to(
                files.entry(file).or_default().entry(line).or_insert_with(|| vec![0; counts.len()]),
                &counts,
            );
        }
    }
    let mut files: Vec<_> = files.into_iter().collect();
    files.sort_by_key(|(_, lines)| Reverse(lines.values().map(|counts| counts[0]).sum::<i64>()));
    let files: Vec<_> =
        files.iter().filter(|file| !sources.lines(&file.0).is_empty()).take(MOST_FILES).collect();
    html! {
        @if !files.is_empty() { h3 { "Source" } }
        @for (index, (file, counts)) in files.into_iter().enumerate() {
            details open[index == 0] {
                summary { (file.display().to_string()) }
                (listing(own, counts, sources.lines(file)))
            }
        }
    }
}

/// `chosen` is a view that the user has asked for, with its title.
pub fn section(own: &Annotation, chosen: Option<(&str, View)>, sources: &mut Sources) -> Markup {
    let flame = own.flame();
    let events =
        own.breakdown.events.iter().enumerate().take(if own.stacks.is_some() { MOST_GRAPHS } else { 0 });
    let views = chosen.into_iter().chain([("Functions", View::new(own, By::Function))]);
    html! {
        (remarks(&own.notes))
        @for (event, name) in events {
            details open[event == 0] {
                summary { "Flame graph of " (name) ". Click a frame to zoom." }
                (Graph { flame: &flame, event, name, mark: own.mark(event), copies: own.copies }.html(Against::Nothing))
            }
        }
        @for (title, view) in views {
            h3 { (title) }
            (view.table(MOST_ROWS, own.events.len(), sources).html())
            (remarks(&view.remarks(MOST_ROWS)))
        }
        (source(own, sources))
    }
}
