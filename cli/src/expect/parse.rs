//! Reads an expectation file. Every mistake is reported with its line.

use super::{Expectation, Expectations, Formula, Rule, Selector, Subject};
use crate::files;
use baremeter_protocol::{bad, input::BadInput};
use std::{collections::HashSet, ops::Range, path::Path};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

const MAX_FILE: u64 = 16 << 20;
const FORMS: &str = "write a number, a \"formula\", { min = A, max = B } or { about = A, within = B }";

/// A mistake, and where in the text it is.
type Mistake = (Range<usize>, BadInput);

fn formula(value: &DeValue) -> Result<Formula, BadInput> {
    let number = match value {
        DeValue::String(text) => return Formula::new(text),
        DeValue::Integer(n) => i128::from_str_radix(n.as_str(), n.radix()).ok().map(|n| n.to_string()),
        DeValue::Float(x) => x.as_str().parse::<f64>().ok().filter(|x| x.is_finite()).map(|x| x.to_string()),
        _ => None,
    };
    Formula::new(&number.ok_or_else(|| bad!("that is no value to expect; {FORMS}"))?)
}

fn rule(value: &DeValue) -> Result<Rule, BadInput> {
    let DeValue::Table(table) = value else { return formula(value).map(Rule::Equals) };
    const KEYS: [&str; 4] = ["min", "max", "about", "within"];
    if let Some(key) = table.keys().find(|key| !KEYS.contains(&key.get_ref().as_ref())) {
        return Err(BadInput::unknown("key", key.get_ref(), KEYS));
    }
    match KEYS.map(|key| table.get(key).map(Spanned::get_ref)) {
        [None, None, Some(centre), Some(within)] => {
            let percent = within.as_str().and_then(|text| text.trim_end().strip_suffix('%'));
            Ok(Rule::About {
                centre: formula(centre)?,
                within: percent.map_or_else(|| formula(within), Formula::new)?,
                is_percent: percent.is_some(),
            })
        }
        [min, max, None, None] if min.or(max).is_some() => {
            Ok(Rule::Range { min: min.map(formula).transpose()?, max: max.map(formula).transpose()? })
        }
        _ => Err(bad!("those keys do not go together; {FORMS}")),
    }
}

impl Expectations {
    pub fn read(path: &Path) -> Result<Self, BadInput> {
        Self::parse(path, &files::read_text(path, MAX_FILE)?)
    }

    pub fn parse(path: &Path, text: &str) -> Result<Self, BadInput> {
        let ends: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
        let line = |span: Range<usize>| 1 + ends.partition_point(|&end| end < span.start);
        let mut expectations = Self { path: path.into(), source: None, sections: Vec::new() };
        expectations
            .fill(text, line)
            .map_err(|(span, error)| bad!("{}:{}: {error}", path.display(), line(span)))?;
        Ok(expectations)
    }

    fn fill(&mut self, text: &str, line: impl Fn(Range<usize>) -> usize) -> Result<(), Mistake> {
        let top = DeTable::parse(text)
            .map_err(|error| (error.span().unwrap_or(0..0), bad!("{}", error.message())))?;
        for (name, value) in top.get_ref() {
            match (name.get_ref().as_ref(), value.get_ref()) {
                (kernel, DeValue::Table(table)) => {
                    let mut seen = HashSet::new();
                    let mut items = Vec::new();
                    for (key, value) in table {
                        let here = |error| (key.span(), error);
                        let subject = Subject::named(key.get_ref()).map_err(here)?;
                        let rule = rule(value.get_ref()).map_err(here)?;
                        if !seen.insert(subject.to_string()) {
                            return Err(here(bad!("{subject} is expected twice of {kernel}")));
                        }
                        items.push(Expectation { line: line(key.span()), subject, rule });
                    }
                    if seen.is_empty() {
                        return Err((name.span(), bad!("[{kernel}] expects nothing")));
                    }
                    self.sections.push((Selector::new(kernel).map_err(|error| (name.span(), error))?, items));
                }
                ("source", DeValue::String(source)) => {
                    self.source =
                        Some((line(name.span()), source.parse().map_err(|error| (name.span(), error))?));
                }
                (other, _) => {
                    return Err((
                        name.span(),
                        bad!(
                            "`{other}` must be under a [kernel] heading; only source = \"…\" stands above them"
                        ),
                    ));
                }
            }
        }
        if self.sections.is_empty() {
            return Err((
                0..0,
                bad!("the file has no expectation; `check LOG --write-expect FILE` writes some"),
            ));
        }
        self.sections.sort_by_key(|(_, items)| items[0].line);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, sample::Index};

    const SAVED: &str = include_str!("../../../tests/fixtures/v1/suite.toml");

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn an_edited_file_has_expectations_or_an_error_on_one_of_its_lines(at: Index, lost in 0..4usize, new in "[ -~\n]{0,3}") {
            let at = at.index(SAVED.len() - lost);
            let text = format!("{}{new}{}", &SAVED[..at], &SAVED[at + lost..]);
            match Expectations::parse(Path::new("f"), &text) {
                Ok(expectations) => prop_assert!(!expectations.sections.is_empty()),
                Err(error) => prop_assert!((1..=text.lines().count() + 1).any(|line| error.0.starts_with(&format!("f:{line}: "))), "{}", error),
            }
        }
    }
}
