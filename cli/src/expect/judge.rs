//! Holds a log against expectations. What is absent or was not counted fails.

use super::{Expectation, Expectations, Formula, Rule, selector::properties};
use crate::log::{Log, Measurement};
use baremeter_protocol::{geometry::Cache, input::BadInput};

/// Half the smallest step between two values, which covers rounding in a formula.
const ROUNDING: f64 = 5e-7;

/// The outcome of one expectation on one result.
pub struct Finding {
    /// `FILE:LINE`.
    pub place: String,
    /// The result that it is about, and what of it.
    pub group: String,
    pub name: String,
    pub failure: Option<String>,
}

fn rounded(value: f64) -> f64 {
    (value * 1e6).round() / 1e6
}

impl Rule {
    /// The lowest and highest value allowed, and the rule in words.
    fn bounds(&self, result: &Measurement, caches: &[Cache]) -> Result<(f64, f64, String), String> {
        let evaluate = |formula: &Formula| {
            let value = formula.evaluate(result, caches)?;
            let shown = rounded(value).to_string();
            Ok::<_, String>((
                value,
                if shown == formula.text { shown } else { format!("{shown} ({})", formula.text) },
            ))
        };
        Ok(match self {
            Self::Equals(formula) => evaluate(formula).map(|(value, words)| (value, value, words))?,
            Self::Range { min, max } => {
                let min = min.as_ref().map(evaluate).transpose()?;
                let max = max.as_ref().map(evaluate).transpose()?;
                let words = [("at least", &min), ("at most", &max)]
                    .map(|(side, bound)| bound.as_ref().map(|bound| format!("{side} {}", bound.1)));
                let words: Vec<String> = words.into_iter().flatten().collect();
                (min.map_or(f64::MIN, |min| min.0), max.map_or(f64::MAX, |max| max.0), words.join(" and "))
            }
            Self::About { centre, within, is_percent } => {
                let (centre, centre_words) = evaluate(centre)?;
                let (within, within_words) = evaluate(within)?;
                let (reach, unit) =
                    if *is_percent { (centre.abs() * within / 100.0, "%") } else { (within, "") };
                (centre - reach, centre + reach, format!("{centre_words} within {within_words}{unit}"))
            }
        })
    }
}

impl Expectation {
    fn hold(&self, result: &Measurement, caches: &[Cache]) -> Result<(), String> {
        let (low, high, words) =
            self.rule.bounds(result, caches).map_err(|why| format!("cannot be judged: {why}"))?;
        match self.subject.value(result) {
            Ok(value) if (low - ROUNDING..=high + ROUNDING).contains(&value) => Ok(()),
            Ok(value) => Err(format!("expected {words}, counted {}", rounded(value))),
            Err(why) => Err(format!("expected {words}, but {why}")),
        }
    }
}

impl Expectations {
    /// An expectation applies to every result that its section selects.
    pub fn judge(&self, log: &Log) -> Vec<Finding> {
        let place = |line: usize| format!("{}:{line}", self.path.display());
        let mut findings = Vec::new();
        if let Some((line, source)) = self.source {
            let failure = (source != log.source)
                .then(|| format!("expected {source}, but the log is from {}", log.source));
            findings.push(Finding {
                place: place(line),
                group: "log".into(),
                name: "source".into(),
                failure,
            });
        }
        let all: Vec<_> = log.results.iter().map(|result| (result, properties(result))).collect();
        for (selector, items) in &self.sections {
            // Functions may differ in letter case alone, so an exact name comes first.
            let is_exact = log.results.iter().any(|result| result.heading.kernel == selector.kernel);
            let is_named = |kernel: &str| {
                if is_exact {
                    kernel == selector.kernel
                } else {
                    kernel.eq_ignore_ascii_case(&selector.kernel)
                }
            };
            let mut named = all.iter().filter(|(result, _)| is_named(&result.heading.kernel)).peekable();
            let absence = match named.peek() {
                Some(_) => "the log has no such result".into(),
                None => format!(
                    "the log has {}",
                    BadInput::unknown(
                        "kernel",
                        &selector.kernel,
                        all.iter().map(|(result, _)| result.heading.kernel.as_str())
                    )
                ),
            };
            let results: Vec<_> =
                named.filter(|(_, properties)| selector.admits(properties)).map(|found| found.0).collect();
            for item in items {
                let finding = |group, failure| Finding {
                    place: place(item.line),
                    group,
                    name: item.subject.to_string(),
                    failure,
                };
                if results.is_empty() {
                    findings.push(finding(selector.text.clone(), Some(absence.clone())));
                }
                let judged = |result: &&Measurement| {
                    finding(result.title(), item.hold(result, &log.core(result.heading.core).caches).err())
                };
                findings.extend(results.iter().map(judged));
            }
        }
        findings
    }
}
