//! Results with the places that their events came from, heaviest first.

use super::{
    Format, Style, data,
    listing::{KINDS, Shown},
    side_by_side,
    table::Table,
    text,
    view::{View, describe, per_copy},
};
use crate::{
    log::{Log, Measurement},
    places::{Annotation, By, Place, Sources},
};
use anyhow::Result;
use baremeter_protocol::{bad, input::BadInput, reading::Status};
use serde_json::{Value as Json, json};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(next_help_heading = "Places")]
pub struct PlaceStyle {
    /// What makes a place
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub by: By,
    /// List the functions that call this one, with what those calls have caused
    #[arg(long, value_name = "FUNCTION", conflicts_with = "listing")]
    pub callers: Option<String>,
    /// Show the hot code in program order, with what each instruction waited for, and the bottleneck
    #[arg(long)]
    pub listing: bool,
    /// The places that a table shows; JSON and CSV have all. For a listing, its stretches of code
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
}

/// `file:line`. Of a file outside the working folder, such as a dependency's, the end of the path will do.
pub fn short_location(place: &Place) -> Option<String> {
    const PARTS: usize = 4;
    let file = place.file.as_ref()?;
    let line = place.line.map(|line| format!(":{line}")).unwrap_or_default();
    Some(match file.iter().count().saturating_sub(PARTS) {
        hidden @ 2.. if file.is_absolute() => {
            format!(".../{}{line}", file.iter().skip(hidden).collect::<PathBuf>().display())
        }
        _ => format!("{}{line}", file.display()),
    })
}

/// The columns of CSV that say which result a row is of.
const ROW_START: [&str; 4] = ["source", "kernel", "params", "core"];

fn row_start(log: &Log, result: &Measurement) -> [Json; 4] {
    [
        json!(log.source.into_str()),
        json!(result.heading.kernel),
        json!(result.parameters()),
        json!(result.heading.core),
    ]
}

impl PlaceStyle {
    fn view<'a>(&self, own: &'a Annotation) -> View<'a> {
        match &self.callers {
            Some(wanted) => View::of_callers(own, wanted),
            None => View::new(own, self.by),
        }
    }

    /// Refuses a `--callers` that no result has called.
    pub fn check(&self, annotations: &[Annotation]) -> Result<(), BadInput> {
        let Some(wanted) = &self.callers else { return Ok(()) };
        if annotations.iter().any(|own| own.stacks.is_none() || !self.view(own).rows.is_empty()) {
            return Ok(());
        }
        Err(bad!("--callers: no function named {wanted} has run; --by function lists those that have"))
    }

    fn table(&self, result: &Measurement, own: &Annotation, sources: &mut Sources, format: Format) -> String {
        if self.listing {
            return Shown::new(result, &own.listing, self.top).page(format);
        }
        let view = self.view(own);
        let mut table = view.table(self.top, 1, sources);
        // A function's name says nearly as much as its file.
        let spare: &[&str] = match self.by {
            By::Line | By::Instruction if self.callers.is_none() => &["share", "why", "code"],
            _ => &["share", "why", "place"],
        };
        let left_out = table.cut_to_fit(spare, format);
        let below: Vec<String> = view.remarks(self.top).into_iter().chain(left_out).collect();
        let title = (format == Format::Markdown || format == Format::Table).then(|| result.title());
        format!("\n{}", table.page(title.as_slice(), &below, format))
    }

    fn add_to_json(
        &self,
        document: &mut Json,
        result: &Measurement,
        own: &Annotation,
        sources: &mut Sources,
    ) {
        let view = self.view(own);
        document["places"] = view.rows.iter().map(|row| view.json(row, sources)).collect();
        document["empty_kernel"] = view.by_event(&own.empty_kernel);
        if let Some(samples) = &own.samples {
            let each = own.breakdown.events.iter().cloned().zip(samples.iter().copied());
            document["sampling"] =
                json!({"status": Status::Estimated.into_str(), "samples": each.collect::<Json>()});
        }
        if let why @ Json::Object(_) = view.causes_json(&own.causes.totals()) {
            document["why"] = why;
        }
        if self.listing {
            Shown::new(result, &own.listing, self.top).add_to_json(document, |line| {
                describe(&line.place, sources).into_iter().filter(|field| !field.1.is_null()).collect()
            });
        }
    }

    /// A row for each instruction of each listing.
    fn listing_csv(&self, log: &Log, annotations: &[Annotation], sources: &mut Sources) -> Result<String> {
        let place_keys = describe(&Place::default(), sources).map(|field| field.0);
        let waits = KINDS.map(|kind| kind.0);
        let mut table =
            Table::new(&[&ROW_START[..], &place_keys, &["runs", "pipes", "status"], &waits].concat());
        for (result, own) in log.results.iter().zip(annotations) {
            let shown = Shown::new(result, &own.listing, self.top);
            for line in shown.hot.lines() {
                let place = describe(&line.place, sources).map(|field| field.1);
                let own = [
                    per_copy(line.runs, own.copies),
                    json!(shown.pipes_of(line).join(" ")),
                    json!("estimated"),
                ];
                table.push(
                    row_start(log, result).into_iter().chain(place).chain(own).chain(shown.waits(line)),
                );
            }
        }
        side_by_side::tell_notes(log);
        table.csv()
    }

    /// A row for each event of each place.
    fn csv(&self, log: &Log, annotations: &[Annotation], sources: &mut Sources) -> Result<String> {
        let place_keys = describe(&Place::default(), sources).map(|field| field.0);
        let more = View::more_csv_columns(self.by, self.callers.is_some());
        let mut table =
            Table::new(&[&ROW_START[..], &place_keys, &["event", "status", "value"], more].concat());
        for (result, own) in log.results.iter().zip(annotations) {
            let start = row_start(log, result);
            let view = self.view(own);
            for row in &view.rows {
                for (index, (&event, &count)) in own.events.iter().zip(&row.counts).enumerate() {
                    let (place, more) = view.csv_cells(row, index, sources);
                    let status = if own.is_estimated[index] { Status::Estimated } else { Status::Counted };
                    let value =
                        [json!(event.to_string()), json!(status.into_str()), per_copy(count, own.copies)];
                    table.push(start.iter().cloned().chain(place).chain(value).chain(more));
                }
            }
        }
        side_by_side::tell_notes(log);
        table.csv()
    }

    /// `annotations` has one for each result.
    pub fn show(&self, log: &Log, annotations: &[Annotation], style: &Style) -> Result<String> {
        let sources = &mut Sources::default();
        let pairs = log.results.iter().zip(annotations);
        let mut table = |result, own: &Annotation| match own.breakdown.places().next() {
            Some(_) => self.table(result, own, sources, style.format),
            None => String::new(),
        };
        Ok(match style.format {
            Format::Text => {
                let each = pairs.map(|(result, own)| text::one(log, result, style) + &table(result, own));
                text::head_lines(log) + &each.collect::<String>()
            }
            Format::Table | Format::Markdown => {
                side_by_side::results(log, style)
                    + &pairs.map(|(result, own)| table(result, own)).collect::<String>()
            }
            Format::Json => {
                let mut document = data::json(log, style);
                for (index, (result, own)) in pairs.enumerate() {
                    self.add_to_json(&mut document["results"][index], result, own, sources);
                }
                data::json_text(&document)
            }
            Format::Csv if self.listing => self.listing_csv(log, annotations, sources)?,
            Format::Csv => self.csv(log, annotations, sources)?,
            Format::Bencher => style.results(log)?,
        })
    }
}
