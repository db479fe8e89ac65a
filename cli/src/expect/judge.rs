//! Holds a log against expectations. What is absent or was not counted fails.

use super::{Expectation, Expectations, Formula, Rule, selector::properties};
use crate::log::Measurement;
use baremeter_protocol::reading::Source;
use baremeter_protocol::{geometry::Cache, input::BadInput};
use std::collections::HashMap;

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

/// A name that may have been meant is looked for among so many results.
const MOST_SUGGESTED: usize = 300;

impl Expectations {
    /// An expectation applies to every result that its section selects, by its kernel or else by its benchmark.
    /// With `needs_all`, a section that selects none fails.
    pub fn judge(&self, actual_source: Source, results: &[&Measurement], needs_all: bool) -> Vec<Finding> {
        let place = |line: usize| format!("{}:{line}", self.path.display());
        let mut findings = Vec::new();
        if let Some((line, source)) = self.source {
            let failure = (source != actual_source)
                .then(|| format!("expected {source}, but the log is from {actual_source}"));
            findings.push(Finding {
                place: place(line),
                group: "log".into(),
                name: "source".into(),
                failure,
            });
        }
        let mut by_name: HashMap<String, Vec<(&Measurement, &str)>> = HashMap::new();
        for &result in results {
            let kernel = result.heading.kernel.as_str();
            for name in [kernel].into_iter().chain(result.bench.as_deref().filter(|&bench| bench != kernel)) {
                by_name.entry(name.to_lowercase()).or_default().push((result, name));
            }
        }
        for (selector, items) in &self.sections {
            let alike = by_name.get(&selector.kernel.to_lowercase()).map_or(&[][..], Vec::as_slice);
            // Functions may differ in letter case alone, so an exact name comes first.
            let is_exact = alike.iter().any(|(_, name)| *name == selector.kernel);
            let mut named: Vec<&Measurement> = alike
                .iter()
                .filter(|(_, name)| !is_exact || *name == selector.kernel)
                .map(|found| found.0)
                .collect();
            let is_of_kernel =
                |result: &&Measurement| result.heading.kernel.eq_ignore_ascii_case(&selector.kernel);
            if named.iter().any(is_of_kernel) {
                named.retain(is_of_kernel);
            }
            let absence = || {
                if !named.is_empty() {
                    return "the log has no such result".into();
                }
                let known = results.iter().take(MOST_SUGGESTED).map(|result| result.heading.kernel.as_str());
                format!("the log has {}", BadInput::unknown("kernel", &selector.kernel, known))
            };
            let results: Vec<&Measurement> =
                named.iter().copied().filter(|result| selector.admits(&properties(result))).collect();
            for item in items {
                let finding = |group, failure| Finding {
                    place: place(item.line),
                    group,
                    name: item.subject.to_string(),
                    failure,
                };
                if results.is_empty() && needs_all {
                    findings.push(finding(selector.text.clone(), Some(absence())));
                }
                let judged = |result: &&Measurement| {
                    finding(result.title(), item.hold(result, &result.core.caches).err())
                };
                findings.extend(results.iter().map(judged));
            }
        }
        findings
    }
}
