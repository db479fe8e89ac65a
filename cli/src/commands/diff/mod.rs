//! `diff`: what is not the same in two logs. A result or an event that only one has is a difference.

mod limit;
mod pairs;
mod places;
mod rows;
mod setup;
mod side;

use super::Conclusion;
use crate::{
    distinct::distinct,
    files,
    log::{self, Log},
    places::Sources,
    report::{
        self, Format,
        html::{self, Page},
        table::escape_markdown,
    },
    suite,
};
use anyhow::Result;
use baremeter_protocol::{bad, input::BadInput};
pub use limit::Limit;
use maud::Markup;
use pairs::{Pair, pair_results};
use places::{By, Profiles};
use rows::{Judge, Judgement, Row};
use side::Side;
use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

#[derive(clap::Args)]
pub struct Options {
    /// The earlier log, or a folder of logs
    before: PathBuf,
    /// The later one
    after: PathBuf,
    /// Allow values to differ by this share of the first, such as 2%, or by this many counts
    #[arg(long, value_name = "N%|N", default_value = "0", value_parser = Tolerance::parse)]
    within: Tolerance,
    /// Fail only where this is so, or a result is gone: 'instructions>+1%', 'cycles<-2%', 'r3>+100' or 'r3>5000'
    #[arg(long, value_name = "LIMIT")]
    fail_on: Vec<Limit>,
    /// Hold each benchmark to its limits in this suite
    #[arg(long, value_name = "FILE")]
    suite: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    /// Also say where the counts have changed, for logs that `annotate --log` wrote
    #[arg(long, value_enum, ignore_case = true)]
    by: Option<By>,
    /// The places that a table shows; JSON and CSV have all
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    /// Write the comparison as one web page, with flame graphs if the logs have places
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

/// The places that a gate shows for a result that fails it.
const PLACES_OF_A_FAILURE: usize = 5;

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

/// The titles, under a line that a reader must open to see them.
fn folded(summary: &str, titles: &[String]) -> String {
    let items: String = titles.iter().map(|title| format!("- {}\n", escape_markdown(title))).collect();
    format!("\n<details><summary>{summary}</summary>\n\n{items}\n</details>\n")
}

/// The results that have places on both sides. Each has first the event by which it fails the gate, if it does.
fn profiles<'a>(pairs: &'a [Pair], rows: &[Row]) -> Result<Vec<(Profiles<'a>, bool)>> {
    let failures = rows.iter().rev().filter(|row| !row.failure.is_empty());
    let worst: HashMap<&str, &str> = failures.map(|row| (row.result.as_str(), row.event.as_str())).collect();
    let mut all = Vec::new();
    for pair in pairs {
        if let Some(mut own) = Profiles::of(pair)? {
            let event = worst.get(own.title);
            own.put_first(event.unwrap_or(&""));
            all.push((own, event.is_some()));
        }
    }
    Ok(all)
}

impl Options {
    /// A table for each result that has changed, or without `--by` for each that fails the gate.
    fn tables_of_places(&self, profiles: &[(Profiles, bool)]) -> String {
        let sources = &mut Sources::default();
        let top = if self.by.is_some() { self.top } else { self.top.min(PLACES_OF_A_FAILURE) };
        let mut text = String::new();
        for (own, _) in profiles.iter().filter(|(_, fails)| *fails || self.by.is_some()) {
            let mut table = own.table(self.by.unwrap_or(By::Function), top, sources);
            let left_out = table.cut_to_fit(&["after", "code"], self.format);
            if !table.is_empty() {
                text += "\n";
                text += &table.page(
                    &[format!("Where {} has changed most:", own.title)],
                    left_out.as_slice(),
                    self.format,
                );
            }
        }
        text
    }

    fn write_page(
        &self,
        path: &Path,
        about: &[String],
        results: &Markup,
        profiles: &[(Profiles, bool)],
    ) -> Result<()> {
        let inputs =
            [log::files_in(&self.before)?, log::files_in(&self.after)?, self.suite.iter().cloned().collect()];
        files::keep_apart(&[path], &inputs.concat())?;
        let mut page = Page::new(true);
        page.add("Results", results);
        let sources = &mut Sources::default();
        for (own, _) in profiles {
            page.add(own.title, &own.html(sources));
        }
        let title = format!("{} against {}", self.after.display(), self.before.display());
        Ok(files::write(path, page.finish(&title, about))?)
    }
}

pub fn run(options: &Options) -> Result<Conclusion> {
    let suite = options.suite.as_deref().map(suite::read_limits).transpose()?;
    let judge = Judge { within: options.within, limits: &options.fail_on, suite };
    let before = Side::read(&options.before)?;
    let after = Side::read(&options.after)?;
    let is_gate = judge.is_gate();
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
    let Judgement { mut rows, unchanged, remarks: of_results } = judge.judge(&pairs, &after.failed)?;
    remarks.extend(before.failed.iter().map(|part| format!("{} had failed: {}.", part.title, part.failure)));
    remarks.extend(of_results);
    if let [[Some(before), Some(after)]] = targets[..]
        && before.source != after.source
    {
        rows.insert(0, Row::of_whole("source", before.source.into_str(), after.source.into_str(), ""));
    }
    if is_gate {
        rows.sort_by(|one, other| other.badness().partial_cmp(&one.badness()).expect("no change is NaN"));
    }
    let failures = rows.iter().filter(|row| !row.failure.is_empty()).count();
    let has_reasons = is_gate || !after.failed.is_empty();
    let table = rows::table(&rows, has_reasons, false);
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
    let profiles = profiles(&pairs, &rows)?;
    if options.by.is_some() && profiles.is_empty() {
        return Err(
            bad!("--by needs a result that has places in both logs; `annotate --log` writes those").into()
        );
    }
    if let Some(path) = &options.html {
        let about: Vec<String> =
            sources.iter().copied().map(report::source_line).chain(remarks.clone()).collect();
        let below: Vec<String> = same.iter().chain(&verdict).cloned().collect();
        let results = maud::html! { @if !table.is_empty() { (table.html()) } (html::remarks(&below)) };
        options.write_page(path, &about, &results, &profiles)?;
    }
    files::print(match options.format {
        Format::Text | Format::Table | Format::Markdown => {
            let has_source_row = targets.len() == 1 && sources.len() > 1;
            if options.format != Format::Text && same.is_none() && !has_source_row {
                remarks.splice(0..0, sources.iter().copied().map(report::source_line));
            }
            let notes: Vec<String> =
                after.targets.iter().filter(|_| same.is_none()).flat_map(report::notes).collect();
            let notes = distinct(notes);
            let is_folded = is_gate && same.is_none() && !unchanged.is_empty();
            let summary = match unchanged.len() {
                1 => "1 result is unchanged".into(),
                count => format!("{count} results are unchanged"),
            };
            let in_text = (is_folded && options.format != Format::Markdown).then(|| format!("{summary}."));
            let verdict = verdict.map(|text| options.format.screen().verdict(failures == 0, &text));
            let mut below: Vec<String> =
                same.into_iter().chain(notes).chain(in_text).chain(verdict).collect();
            let has_marks = options.format.screen().width().is_some();
            if has_marks && rows.iter().any(Row::has_estimate) {
                below.insert(0, report::MEANING_OF_MARK.into());
            }
            let mut page = rows::table(&rows, has_reasons, has_marks).page(&remarks, &below, options.format);
            page += &options.tables_of_places(&profiles);
            if is_folded && options.format == Format::Markdown {
                page += &folded(&summary, &unchanged);
            }
            page
        }
        Format::Json | Format::Bencher => {
            let setup = setup.iter().map(|difference| difference.json()).collect();
            let by = options.by.or(profiles.iter().any(|own| own.1).then_some(By::Function));
            let places = by.map(|by| ("places", profiles.iter().flat_map(|own| own.0.json(by)).collect()));
            let always = [("setup", setup), ("left_out", left_out.into()), ("remarks", remarks.into())];
            table.json("differences", always.into_iter().chain(places))
        }
        Format::Csv => {
            for remark in remarks.iter() {
                tell!("{remark}");
            }
            match options.by {
                Some(by) => Profiles::csv_table(profiles.iter().map(|own| &own.0), by).csv()?,
                None => table.csv()?,
            }
        }
    })?;
    Ok(if failures == 0 && (is_gate || rows.is_empty()) { Conclusion::Passed } else { Conclusion::Failed })
}
