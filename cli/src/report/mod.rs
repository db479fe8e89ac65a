//! Shows results: as text, tables, JSON, CSV, JUnit and plots. Each says where its counts came from.

mod bencher;
pub mod curve;
mod data;
pub mod flame_graph;
pub mod html;
mod joined;
pub mod junit;
mod listing;
pub mod places;
pub mod plot;
pub mod profile;
mod profile_page;
mod progress;
mod side_by_side;
pub mod table;
mod text;
mod view;

use crate::{
    compile::IntegerType,
    log::{Log, Measurement},
    terminal::Screen,
};
use anyhow::Result;
use baremeter_protocol::{event::EventKey, input::BadInput, reading::Source};
use clap::{
    ValueEnum,
    builder::{PossibleValuesParser, TypedValueParser},
};
pub use data::{json, json_text};
pub use progress::{hide_progress_of_this_thread, measuring_progress, progress, shows_progress};
pub use side_by_side::notes;
pub use text::{describe_core, head};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Table,
    Markdown,
    Json,
    Csv,
    /// Only results have this one.
    #[value(skip)]
    Bencher,
}

impl Format {
    /// What results in this format are written to. Only text and tables are for a terminal's reader.
    pub fn screen(self) -> Screen {
        if matches!(self, Self::Text | Self::Table) { Screen::stdout() } else { Screen::PLAIN }
    }
}

/// Stands under a table in which a value has the mark.
pub const MEANING_OF_MARK: &str = "~ marks an estimate.";
const BENCHER: &str = "bencher";

/// Reads any format, also that of [`Format::Bencher`].
fn format_of_results() -> impl TypedValueParser<Value = Format> {
    let words = Format::value_variants().iter().filter_map(Format::to_possible_value).chain([BENCHER.into()]);
    PossibleValuesParser::new(words).map(|word| Format::from_str(&word, true).unwrap_or(Format::Bencher))
}

/// How results are shown.
#[derive(clap::Args, Clone, Default)]
pub struct Style {
    #[arg(long, value_parser = format_of_results(), default_value = "text", ignore_case = true)]
    pub format: Format,
    /// Also show each value divided by this parameter
    #[arg(long, value_name = "NAME", value_parser = |name: &str| Ok::<_, BadInput>(name.to_lowercase()))]
    pub per: Option<String>,
    /// Show what each kernel left in x0, even if it is not known to return an integer
    #[arg(long)]
    pub show_x0: bool,
}

impl Style {
    /// Refuses a `--per` that is none of these parameters.
    pub fn check_divisor<'a>(
        &self,
        parameters: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<(), BadInput> {
        match self.per.as_deref().filter(|&wanted| !parameters.clone().any(|name| name == wanted)) {
            Some(wanted) => Err(BadInput::unknown("given parameter for --per", wanted, parameters)),
            None => Ok(()),
        }
    }

    /// The event's value divided by `--per`, where both exist.
    pub fn divided(&self, result: &Measurement, event: EventKey) -> Option<f64> {
        let divisor = result.parameter(self.per.as_ref()?)?.as_f64();
        Some(result.count(event).ok()? / divisor).filter(|quotient| quotient.is_finite())
    }

    /// `returned 7 in x0`, if that is an answer or the user has asked for it.
    fn answer(&self, result: &Measurement) -> Option<String> {
        // A Linux program has its exit status there.
        let x0 = result.heading.returned.filter(|_| !result.heading.is_linux)?;
        let return_type = result.return_type.or(self.show_x0.then_some(IntegerType::WHOLE_REGISTER))?;
        Some(format!("returned {} in x0", return_type.show(x0)))
    }

    pub fn results(&self, log: &Log) -> Result<String> {
        let given = log.results.iter().flat_map(|result| &result.heading.parameters);
        self.check_divisor(given.map(|(name, _)| name.as_str()))?;
        match self.format {
            Format::Text | Format::Table | Format::Markdown if log.is_joined => {
                Ok(joined::results(log, self))
            }
            Format::Bencher => Ok(bencher::results(log)),
            Format::Text => Ok(text::results(log, self)),
            Format::Table | Format::Markdown => Ok(side_by_side::results(log, self)),
            Format::Json => Ok(json_text(&json(log, self))),
            Format::Csv => {
                side_by_side::tell_notes(log);
                data::table(log, self).csv()
            }
        }
    }
}

/// A ratio to four significant digits, or whole if it has more before its point.
pub fn ratio(value: f64) -> String {
    let places = if value == 0.0 { 0.0 } else { (3.0 - value.abs().log10().floor()).clamp(0.0, 12.0) };
    format!("{value:.*}", places as usize)
}

/// `source: …`, with what that means.
pub fn source_line(source: Source) -> String {
    let meaning = match source {
        Source::Hardware => "the core's own PMU",
        Source::Model => "a modelled PMU under QEMU, not measured on silicon",
        Source::Qemu => "an emulator's PMU, which has no caches",
    };
    format!("source: {source} ({meaning})")
}
