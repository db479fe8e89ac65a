//! The files that hold a whole profile, for `annotate` and for `emulate`.

use super::{flame_graph::Graph, html::Page, profile_page, view::View};
use crate::{
    files,
    places::{Annotation, By, Sources, callgrind, flame::Flame},
};
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(next_help_heading = "Places")]
pub struct ProfileFiles {
    /// Write the places and calls of all results to a file for KCachegrind and callgrind_annotate
    #[arg(long, value_name = "FILE")]
    callgrind: Option<PathBuf>,
    /// Write the stacks of all results as a flame graph of the first event
    #[arg(long, value_name = "FILE.svg")]
    flamegraph: Option<PathBuf>,
}

/// `remarks` say where the counts came from.
fn flame_graph(annotations: &[Annotation], remarks: &[String]) -> Result<String> {
    let mut events = Annotation::common_events(annotations);
    events.truncate(1);
    let name = events.first().context("no flame graph can be drawn: the results have no event in common")?;
    let each = annotations.iter().map(|own| Some((own.stacks.as_ref()?, own.columns_of(&events))));
    let all: Vec<_> =
        each.collect::<Option<_>>().context("no flame graph can be drawn: there are too many stacks")?;
    let is_estimated = annotations.iter().any(|own| own.estimates(name));
    let titles: Vec<&str> = annotations.iter().map(|own| own.title.as_str()).collect();
    let title = format!("{name}{} of {}", if is_estimated { " (estimated)" } else { "" }, titles.join("; "));
    let mark = if is_estimated { "~" } else { "" };
    let graph = Graph { flame: &Flame::of(all), event: 0, name, mark, copies: annotations[0].copies };
    Ok(graph.svg(&[&[title], remarks].concat()))
}

impl ProfileFiles {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.callgrind.iter().chain(&self.flamegraph).map(PathBuf::as_path)
    }

    /// Each of the `remarks` starts with a word and a colon.
    pub fn write(&self, annotations: &[Annotation], remarks: &[String]) -> Result<()> {
        if let Some(path) = &self.callgrind {
            files::write(path, callgrind::text(annotations, remarks))?;
        }
        if let Some(path) = &self.flamegraph {
            files::write(path, flame_graph(annotations, remarks)?)?;
        }
        Ok(())
    }
}

/// Gives each annotation a section. That always has the functions and the lines, and `by` or `callers` may add a view.
pub fn add_to_page(page: &mut Page, annotations: &[Annotation], by: By, callers: Option<&str>) {
    let sources = &mut Sources::default();
    for own in annotations.iter().filter(|own| own.breakdown.places().next().is_some()) {
        let chosen = match (callers, by) {
            (Some(wanted), _) => Some(("Callers", View::of_callers(own, wanted))),
            (_, By::Function) => None,
            (_, By::Line) if own.breakdown.places().any(|(place, _)| place.line.is_some()) => None,
            (_, By::Line | By::Instruction) => Some(("Instructions", View::new(own, By::Instruction))),
            (_, By::Stack) => Some(("Stacks", View::new(own, by))),
            (_, By::Data) => Some(("Data", View::new(own, by))),
            (_, By::Cacheline) => Some(("Contended lines", View::new(own, by))),
        };
        page.add(&own.title, &profile_page::section(own, chosen, sources));
    }
}
