//! Results with the places that their events came from, heaviest first.

use super::{
    Format, Style, data,
    listing::{KINDS, Shown},
    side_by_side,
    table::Table,
    text,
};
use crate::{
    files,
    log::{Log, Measurement},
    places::{By, Instruction, Place, samples::Annotation},
};
use anyhow::Result;
use serde_json::{Map, Value as Json, json};
use std::{collections::HashMap, path::PathBuf};

const MAX_SOURCE: u64 = 64 << 20;
/// The characters of a source line that a table has room for.
const SOURCE_WIDTH: usize = 80;

#[derive(clap::Args)]
#[command(next_help_heading = "Places")]
pub struct PlaceStyle {
    /// What makes a place
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    by: By,
    /// Show the hot code in program order, with what each instruction waited for, and the bottleneck
    #[arg(long)]
    pub listing: bool,
    /// The places that a table shows; JSON and CSV have all. For a listing, its stretches of code
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
}

/// The lines of each source file that has been looked for.
#[derive(Default)]
struct Sources(HashMap<PathBuf, Vec<String>>);

impl Sources {
    fn line(&mut self, place: &Place) -> Option<&str> {
        let file = place.file.as_ref().filter(|file| file.is_file())?;
        let line = place.line?.checked_sub(1)?;
        let read = || {
            files::read_text(file, MAX_SOURCE)
                .unwrap_or_default()
                .lines()
                .map(|line| line.trim().into())
                .collect()
        };
        self.0.entry(file.clone()).or_insert_with(read).get(line as usize).map(String::as_str)
    }
}

/// `file:line`. Of a file outside the working folder, such as a dependency's, the end of the path will do.
pub(super) fn short_location(place: &Place) -> Option<String> {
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

/// A count of all the copies, as a value for one.
pub(super) fn per_copy(count: i64, result: &Measurement) -> Json {
    let copies = i64::from(result.heading.copies);
    if count % copies == 0 { (count / copies).into() } else { (count as f64 / copies as f64).into() }
}

/// The keys that say which place it is. Those that are not known are null.
fn describe(place: &Place, sources: &mut Sources) -> [(&'static str, Json); 6] {
    [
        ("function", json!(place.function)),
        ("file", json!(place.file.as_ref().map(|file| file.to_string_lossy()))),
        ("line", json!(place.line)),
        ("address", json!(place.instruction.map(|at| at.address))),
        ("instruction", json!(place.instruction.map(Instruction::disassembly))),
        ("text", json!(sources.line(place))),
    ]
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
    /// A snippet's lines are its instructions.
    fn places(&self, result: &Measurement, own: &Annotation) -> Vec<(Place, Vec<i64>)> {
        own.breakdown.heaviest_first(if self.by == By::Line && result.heading.copies > 1 {
            By::Instruction
        } else {
            self.by
        })
    }

    fn table(&self, result: &Measurement, own: &Annotation, sources: &mut Sources, format: Format) -> String {
        if self.listing {
            return Shown::new(result, &own.listing, self.top).page(format);
        }
        let places = self.places(result, own);
        let totals = own.breakdown.totals();
        let (shown, rest) = places.split_at(self.top.min(places.len()));
        let numbers = |counts: &[i64]| {
            let cells = own.events.iter().zip(counts).zip(&totals).flat_map(|((&event, &count), &total)| {
                let mark = result.mark(event);
                let share = (total > 0).then(|| format!("{:.1}%", 100.0 * count as f64 / total as f64));
                [json!(format!("{mark}{}", per_copy(count, result))), json!(share)]
            });
            cells.collect::<Vec<_>>()
        };
        let heads = own.breakdown.events.iter().flat_map(|event| [event.clone(), "share".into()]);
        let mut table =
            Table::of_numbers(Vec::new(), heads.collect()).followed_by(&["function", "place", "code"]);
        for (place, counts) in shown {
            let file = short_location(place);
            let code = match place.instruction {
                Some(at) => Some(format!("{:#x}: {}", at.address, at.disassembly())),
                None => sources
                    .line(place)
                    .map(|line| line.replace(char::is_control, " ").chars().take(SOURCE_WIDTH).collect()),
            };
            table.push(numbers(counts).into_iter().chain([json!(place.function), json!(file), json!(code)]));
        }
        if !rest.is_empty() {
            let sums: Vec<i64> =
                (0..totals.len()).map(|event| rest.iter().map(|place| place.1[event]).sum()).collect();
            table.push(numbers(&sums).into_iter().chain([
                json!(format!("{} more; see --top", rest.len())),
                Json::Null,
                Json::Null,
            ]));
        }
        let title = (format == Format::Markdown || format == Format::Table).then(|| result.title());
        format!("\n{}", table.page(title.as_slice(), &[], format))
    }

    fn add_to_json(
        &self,
        document: &mut Json,
        result: &Measurement,
        own: &Annotation,
        sources: &mut Sources,
    ) {
        let by_event = |counts: &[i64]| -> Json {
            own.breakdown
                .events
                .iter()
                .cloned()
                .zip(counts.iter().map(|&count| per_copy(count, result)))
                .collect()
        };
        let place = |(place, counts): &(Place, Vec<i64>)| {
            let known = describe(place, sources).into_iter().filter(|field| !field.1.is_null());
            Json::Object(
                known
                    .chain([("events", by_event(counts))])
                    .map(|(key, value)| (key.into(), value))
                    .collect::<Map<_, _>>(),
            )
        };
        document["places"] = self.places(result, own).iter().map(place).collect();
        document["empty_kernel"] = by_event(&own.empty_kernel);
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
                let own =
                    [per_copy(line.runs, result), json!(shown.pipes_of(line).join(" ")), json!("estimated")];
                table.push(
                    row_start(log, result).into_iter().chain(place).chain(own).chain(shown.waits(line)),
                );
            }
        }
        for note in side_by_side::notes(log).iter() {
            tell!("{note}");
        }
        table.csv()
    }

    /// A row for each event of each place.
    fn csv(&self, log: &Log, annotations: &[Annotation], sources: &mut Sources) -> Result<String> {
        let place_keys = describe(&Place::default(), sources).map(|field| field.0);
        let mut table = Table::new(&[&ROW_START[..], &place_keys, &["event", "status", "value"]].concat());
        for (result, own) in log.results.iter().zip(annotations) {
            let start = row_start(log, result);
            for (place, counts) in self.places(result, own) {
                let place = describe(&place, sources).map(|field| field.1);
                for (&event, count) in own.events.iter().zip(counts) {
                    let status = result.reading(event).map(|reading| reading.status().into_str());
                    let end = [json!(event.to_string()), json!(status), per_copy(count, result)];
                    table.push(start.iter().chain(&place).chain(&end).cloned());
                }
            }
        }
        for note in side_by_side::notes(log).iter() {
            tell!("{note}");
        }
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
                format!("{}\n{}", text::head(log).join("\n"), each.collect::<String>())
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
