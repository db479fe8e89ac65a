//! Reads `baremeter.toml`. Its keys are the long options of `run`, so this only says which of them each
//! benchmark has, and on which line. `benchmark` finds out whether their values are right.

use crate::files;
use baremeter_protocol::{bad, input::BadInput, name::checked_name};
use std::path::{Path, PathBuf};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

const MAX_FILE: u64 = 16 << 20;
const MAX_BENCHMARKS: usize = 100_000;

/// The keys that are no option of `run`.
pub const KERNEL: &str = "kernel";
pub const ARGUMENTS: &str = "args";
pub const FAIL_ON: &str = "fail-on";
/// The options that have a treatment of their own.
pub const PARAMETER: &str = "param";
pub const CPU: &str = "cpu";

/// The options that hold for a whole suite, since it has one report.
pub const OF_THE_REPORT: [&str; 7] = ["format", "per", "show-x0", "log", "junit", "html", "jobs"];
/// The same, since all of its counts have one source.
const OF_THE_SOURCE: [&str; 9] =
    ["port", "baud", "reset-cmd", "kvm", "host-cpu", "no-model", "machine", "dtb", "entry-el"];

/// An option with its values, of which a switch has `true` or `false`.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub key: String,
    /// For a parameter, its name.
    pub name: Option<String>,
    pub values: Vec<String>,
    /// `None` for an option of the command line.
    pub line: Option<usize>,
}

impl Setting {
    fn replaces(&self, other: &Self) -> bool {
        (&self.key, &self.name) == (&other.key, &other.name)
    }
}

/// `settings`, and those of the `defaults` that they do not replace.
pub fn over(settings: &[Setting], defaults: &[Setting]) -> Vec<Setting> {
    let kept = defaults.iter().filter(|default| !settings.iter().any(|own| own.replaces(default)));
    kept.chain(settings).cloned().collect()
}

#[derive(Debug, PartialEq)]
pub struct Section {
    pub name: String,
    pub line: usize,
    pub settings: Vec<Setting>,
}

#[derive(Debug, Default, PartialEq)]
pub struct SuiteFile {
    pub path: PathBuf,
    pub defaults: Vec<Setting>,
    pub sections: Vec<Section>,
}

struct Reader<'a> {
    path: &'a Path,
    /// The offset of each line end.
    line_ends: Vec<usize>,
    options: &'a [String],
}

impl Reader<'_> {
    fn line(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset) + 1
    }

    fn at(&self, offset: usize, why: impl std::fmt::Display) -> BadInput {
        bad!("{}:{}: {why}", self.path.display(), self.line(offset))
    }

    fn text(&self, value: &Spanned<DeValue>) -> Result<String, BadInput> {
        Ok(match value.get_ref() {
            DeValue::String(text) => text.to_string(),
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
                .map_err(|error| self.at(value.span().start, error))?
                .to_string(),
            DeValue::Float(number) => number.to_string(),
            DeValue::Boolean(truth) => truth.to_string(),
            other => {
                return Err(self.at(
                    value.span().start,
                    format_args!("expected text or a number, not a TOML {}", other.type_str()),
                ));
            }
        })
    }

    fn texts(&self, value: &Spanned<DeValue>) -> Result<Vec<String>, BadInput> {
        match value.get_ref() {
            DeValue::Array(items) => items.iter().map(|item| self.text(item)).collect(),
            _ => Ok(vec![self.text(value)?]),
        }
    }

    /// A setting for each parameter: of a table such as `{ x1 = [1, 2] }`, or of words such as `"x1=1"`.
    fn parameters(&self, value: &Spanned<DeValue>) -> Result<Vec<Setting>, BadInput> {
        let setting = |name: &str, values, offset| Setting {
            key: PARAMETER.into(),
            name: Some(name.trim().to_lowercase()),
            values,
            line: Some(self.line(offset)),
        };
        let mut settings = Vec::new();
        if let DeValue::Table(table) = value.get_ref() {
            for (name, values) in table {
                let values = Some(self.texts(values)?).filter(|values| !values.is_empty());
                let values = values.ok_or_else(|| self.at(name.span().start, "a parameter needs a value"))?;
                settings.push(setting(name.get_ref(), values, name.span().start));
            }
            return Ok(settings);
        }
        for word in self.texts(value)? {
            let (name, text) = word
                .split_once('=')
                .ok_or_else(|| self.at(value.span().start, "expected param = { NAME = VALUE }"))?;
            settings.push(setting(name, vec![text.into()], value.span().start));
        }
        Ok(settings)
    }

    fn add(
        &self,
        settings: &mut Vec<Setting>,
        key: &Spanned<std::borrow::Cow<str>>,
        value: &Spanned<DeValue>,
    ) -> Result<(), BadInput> {
        let offset = key.span().start;
        let key = key.get_ref().to_lowercase();
        let known = || self.options.iter().map(String::as_str).chain([KERNEL, ARGUMENTS, FAIL_ON]);
        if !known().any(|known| known == key) {
            return Err(self.at(offset, BadInput::unknown("key", &key, known())));
        }
        let new = match key.as_str() {
            PARAMETER => self.parameters(value)?,
            _ => vec![Setting { key, name: None, values: self.texts(value)?, line: Some(self.line(offset)) }],
        };
        for setting in new {
            if settings.iter().any(|old| old.replaces(&setting)) {
                return Err(
                    self.at(offset, format_args!("{} is given twice", setting.name.unwrap_or(setting.key)))
                );
            }
            settings.push(setting);
        }
        Ok(())
    }

    fn section(
        &self,
        name: &Spanned<std::borrow::Cow<str>>,
        value: &Spanned<DeValue>,
    ) -> Result<Section, BadInput> {
        let offset = name.span().start;
        let DeValue::Table(table) = value.get_ref() else {
            return Err(self.at(offset, "expected a section such as [bench.sort]"));
        };
        let name = checked_name(name.get_ref()).map_err(|why| self.at(offset, why))?;
        let mut settings = Vec::new();
        for (key, value) in table {
            if OF_THE_REPORT.iter().chain(&OF_THE_SOURCE).any(|own| own.eq_ignore_ascii_case(key.get_ref())) {
                let why = format!(
                    "{} holds for the whole suite, so it belongs above the first section",
                    key.get_ref()
                );
                return Err(self.at(key.span().start, why));
            }
            self.add(&mut settings, key, value)?;
        }
        Ok(Section { name, line: self.line(offset), settings })
    }
}

impl SuiteFile {
    /// `options` are the long options that a key may be.
    pub fn read(path: &Path, options: &[String]) -> Result<Self, BadInput> {
        Self::parse(path, &files::read_text(path, MAX_FILE)?, options)
    }

    fn parse(path: &Path, text: &str, options: &[String]) -> Result<Self, BadInput> {
        let reader =
            Reader { path, line_ends: memchr::memchr_iter(b'\n', text.as_bytes()).collect(), options };
        let table = DeTable::parse(text)
            .map_err(|error| reader.at(error.span().map_or(0, |span| span.start), error.message()))?;
        let mut suite = Self { path: path.into(), ..Self::default() };
        for (key, value) in table.get_ref() {
            match value.get_ref() {
                DeValue::Table(sections) if key.get_ref().eq_ignore_ascii_case("bench") => {
                    for (name, section) in sections {
                        suite.sections.push(reader.section(name, section)?);
                    }
                }
                _ => reader.add(&mut suite.defaults, key, value)?,
            }
        }
        if !(1..=MAX_BENCHMARKS).contains(&suite.sections.len()) {
            return Err(reader.at(
                0,
                format_args!("a suite has from 1 to {MAX_BENCHMARKS} sections such as [bench.sort]"),
            ));
        }
        suite.sections.sort_by_key(|section| section.line);
        // `[Bench.a]` and `[bench.a]` are two tables to TOML.
        let mut names = std::collections::HashSet::new();
        match suite.sections.iter().find(|section| !names.insert(section.name.clone())) {
            Some(section) => {
                Err(suite.at(Some(section.line), format_args!("{} is given twice", section.name)))
            }
            None => Ok(suite),
        }
    }

    /// A mistake on a line of the file, or else on the command line.
    pub fn at(&self, line: Option<usize>, why: impl std::fmt::Display) -> BadInput {
        match line {
            Some(line) => bad!("{}:{line}: {why}", self.path.display()),
            None => bad!("{why}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, sample::Index};

    const TEXT: &str = "cpu = ['a', 'b']\nparam = 'x2=7'\n\n[bench.sort]\nKernel = 'k.c'\nparam = { X1 = [1, 0x10] }\ncpu = 'c'\n";

    fn parse(text: &str) -> Result<SuiteFile, BadInput> {
        SuiteFile::parse(Path::new("s"), text, &["cpu", "param", "log"].map(String::from))
    }

    #[test]
    fn a_benchmark_has_its_own_settings_over_the_defaults() {
        let suite = parse(TEXT).unwrap();
        let settings = over(&suite.sections[0].settings, &suite.defaults);
        let shown =
            |own: &Setting| format!("{} {}", own.name.as_ref().unwrap_or(&own.key), own.values.join(","));
        assert_eq!(
            settings.iter().map(shown).collect::<Vec<_>>(),
            ["x2 7", "kernel k.c", "x1 1,16", "cpu c"]
        );
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        for (more, message) in [
            ("kernal = 1", "s:8: no key named kernal; did you mean kernel?"),
            ("log = 'a'", "s:8: log holds for the whole suite"),
            ("CPU = 'a'", "s:8: cpu is given twice"),
            ("args = [[1]]", "s:8: expected text or a number"),
            ("[bench.'a b']", "s:8: `a b` is not a name"),
            ("[Bench.sort]", "s:8: sort is given twice"),
            ("args = ", "s:8: "),
        ] {
            let error = parse(&format!("{TEXT}{more}\n")).unwrap_err().0;
            assert!(error.starts_with(message), "{error}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(3000))]

        #[test]
        fn any_edit_gives_a_suite_or_a_line(at: Index, new in "[ -~\né]{0,3}") {
            let at = at.index(TEXT.len());
            if let Err(error) = parse(&format!("{}{new}{}", &TEXT[..at], &TEXT[at + 1..])) {
                prop_assert!(error.0.strip_prefix("s:").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit())), "{}", error);
            }
        }
    }
}
