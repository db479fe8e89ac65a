//! Expectation files: what they say ([`Expectations`]), and whether a log meets it.

mod formula;
mod judge;
mod parse;
mod returns;
mod selector;
mod starter;

use crate::{log::Measurement, metrics};
use baremeter_protocol::{
    event::EventKey,
    input::BadInput,
    metric::{METRICS, Metric},
    reading::Source,
};
use formula::Formula;
pub use judge::Finding;
pub use returns::Returns;
use selector::Selector;
pub use starter::starter;
use std::{fmt, path::PathBuf};

pub struct Expectations {
    path: PathBuf,
    /// The one source that is accepted, and the line that says so.
    source: Option<(usize, Source)>,
    sections: Vec<(Selector, Vec<Expectation>)>,
}

struct Expectation {
    line: usize,
    subject: Subject,
    rule: Rule,
}

/// What is expected, or limited.
#[derive(Clone, Copy)]
pub enum Subject {
    Event(EventKey),
    Metric(&'static Metric),
}

enum Rule {
    Equals(Formula),
    Range { min: Option<Formula>, max: Option<Formula> },
    About { centre: Formula, within: Formula, is_percent: bool },
}

impl Expectations {
    /// What has to be counted for the sections of this kernel, as words for `-e`.
    pub fn events_of(&self, kernel: &str) -> Vec<String> {
        self.events_where(|name| name.eq_ignore_ascii_case(kernel))
    }

    /// The same for every section.
    pub fn all_events(&self) -> Vec<String> {
        self.events_where(|_| true)
    }

    fn events_where(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let own = self.sections.iter().filter(|(selector, _)| is_wanted(&selector.kernel));
        let mut words = Vec::new();
        for Expectation { subject, rule, .. } in own.flat_map(|(_, items)| items) {
            words.extend(subject.events());
            words
                .extend(rule.formulas().into_iter().flat_map(Formula::events).map(|event| event.to_string()));
        }
        words
    }
}

impl Rule {
    fn formulas(&self) -> Vec<&Formula> {
        match self {
            Self::Equals(formula) => vec![formula],
            Self::Range { min, max } => min.iter().chain(max).collect(),
            Self::About { centre, within, .. } => vec![centre, within],
        }
    }
}

impl Subject {
    /// The events that it takes to have a value.
    pub fn events(self) -> Vec<String> {
        match self {
            Self::Event(event) => vec![event.to_string()],
            Self::Metric(metric) => metrics::events(metric),
        }
    }

    pub fn named(name: &str) -> Result<Self, BadInput> {
        let metric = METRICS.iter().find(|metric| metric.key.eq_ignore_ascii_case(name));
        metric.map_or_else(|| name.parse().map(Self::Event), |metric| Ok(Self::Metric(metric)))
    }

    /// Its value in a result, or why it has none.
    pub fn value(self, result: &Measurement) -> Result<f64, String> {
        match self {
            Self::Event(event) => result.count(event),
            Self::Metric(metric) => metrics::value(metric, result).map(|found| found.value),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Event(event) => event.fmt(f),
            Self::Metric(metric) => f.write_str(metric.key),
        }
    }
}
