//! Reads a core file. Only the host does: the plugin is given the finished figures.

use super::Profile;
use baremeter_protocol::{bad, input::BadInput, wire::CRC32};
use toml::de::{DeTable, DeValue};

macro_rules! built_in {
    ($($name:literal)+) => { &[$(($name, include_str!(concat!("../../cores/", $name, ".toml")))),+] };
}

/// The first is the default, and gives every key.
const BUILT_IN: &[(&str, &str)] = built_in! {
    "neoverse-n2" "neoverse-n1" "neoverse-v1" "neoverse-v2" "cortex-a78" "cortex-a76" "cortex-a72" "cortex-a55" "cortex-a53"
};

pub fn built_in_names() -> impl Iterator<Item = &'static str> + Clone {
    BUILT_IN.iter().map(|core| core.0)
}

/// One value of a file, under a key such as `l1d.size`.
struct Figure {
    key: String,
    text: String,
    line: usize,
}

/// A mistake, and its line.
type Mistake = (usize, BadInput);

fn text_of(value: &DeValue) -> String {
    match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map_or(number.to_string(), |number| number.to_string()),
        DeValue::Float(number) => number.to_string(),
        DeValue::Boolean(truth) => truth.to_string(),
        DeValue::Array(items) => {
            items.iter().map(|item| text_of(item.get_ref())).collect::<Vec<_>>().join(":")
        }
        other => format!("a TOML {}", other.type_str()),
    }
}

fn flatten(table: &DeTable, prefix: &str, line: &dyn Fn(usize) -> usize) -> Result<Vec<Figure>, Mistake> {
    let mut figures = Vec::new();
    for (name, value) in table {
        let key = format!("{prefix}{}", name.get_ref().to_lowercase());
        let line_number = line(name.span().start);
        let is_table = Profile::KEYS.iter().any(|known| known.starts_with(&format!("{key}.")));
        let text = match value.get_ref() {
            DeValue::Table(inner) if is_table || !inner.is_empty() => {
                figures.extend(flatten(inner, &format!("{key}."), line)?);
                continue;
            }
            DeValue::Boolean(false) if key == "l3" => {
                figures.push(Figure { key: "l3.size".into(), text: "0".into(), line: line_number });
                continue;
            }
            _ if is_table => return Err((line_number, bad!("{key} is a table, as in l1d = {{ ways = 4 }}"))),
            other => text_of(other),
        };
        figures.push(Figure { key, text, line: line_number });
    }
    Ok(figures)
}

/// `first` is what a file with no `base` starts from.
fn read(text: &str, first: impl FnOnce() -> Profile) -> Result<(Profile, Vec<Figure>), Mistake> {
    let line = |offset: usize| 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    let table = DeTable::parse(text)
        .map_err(|error| (line(error.span().map_or(0, |span| span.start)), bad!("{}", error.message())))?;
    let figures = flatten(table.get_ref(), "", &line)?;
    let mut profile = match figures.iter().find(|figure| figure.key == "base") {
        Some(base) => Profile::named(&base.text).map_err(|why| (base.line, why))?,
        None => first(),
    };
    for Figure { key, text, line } in &figures {
        match (&**key, &**text) {
            ("base", _) | ("line", "64") => Ok(()),
            ("line", _) => Err(bad!("line: a modelled cache has 64-byte lines, not {text}")),
            _ => profile.set(key, text),
        }
        .map_err(|why| (*line, why))?;
    }
    let last_line = |keys: &[String]| {
        figures.iter().filter(|figure| keys.contains(&figure.key)).map(|figure| figure.line).max()
    };
    profile.check().map_err(|(keys, why)| (last_line(&keys).unwrap_or(1), why))?;
    Ok((profile, figures))
}

impl Profile {
    /// The core that is modelled unless the user says.
    pub fn usual() -> Self {
        read(BUILT_IN[0].1, Self::default).expect("the built-in cores are valid").0
    }

    /// A built-in core.
    pub fn named(name: &str) -> Result<Self, BadInput> {
        let found = BUILT_IN.iter().find(|core| core.0.eq_ignore_ascii_case(name));
        let (_, text) = found.ok_or_else(|| BadInput::unknown("modelled core", name, built_in_names()))?;
        Ok(read(text, Self::usual).expect("the built-in cores are valid").0)
    }

    /// The user's core. `file` is for messages.
    pub fn from_file(file: &str, text: &str) -> Result<Self, BadInput> {
        Self::from_text(text).map_err(|(line, why)| bad!("{file}:{line}: {why}"))
    }

    /// The same, with a mistake's line apart.
    pub fn from_text(text: &str) -> Result<Self, Mistake> {
        let (mut profile, figures) = read(text, Self::usual)?;
        if figures.is_empty() {
            return Err((1, bad!("the file gives no key")));
        }
        let given = |key: &str| figures.iter().find(|figure| figure.key == key);
        if let Some(figure) = figures.iter().find(|figure| figure.key.starts_with("l3."))
            && profile.l3().is_none()
            && given("l3.size").is_none()
        {
            return Err((figure.line, bad!("{} has no L3, so l3 needs a size", profile.name)));
        }
        let base = given("base").map_or(BUILT_IN[0].0.into(), |base| base.text.to_lowercase());
        // Of the file's own figures, so that a release which adds a key leaves it as it is.
        let own =
            profile.figures().into_iter().filter(|figure| figure.0 != "name" && given(figure.0).is_some());
        let own: String = own.map(|(key, text)| format!(" {key}={text}")).collect();
        profile.checksum = Some(CRC32.checksum(format!("{base}{own}").as_bytes()));
        if given("name").is_none() {
            profile.name = format!("custom-{base}");
        }
        Ok(profile)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{Level, Replacement};

    #[test]
    fn the_first_core_gives_every_key_and_each_figure_of_each_core_has_its_source() {
        let (_, figures) = read(BUILT_IN[0].1, Profile::default).unwrap();
        assert!(Profile::KEYS.iter().all(|key| figures.iter().any(|figure| figure.key == *key)));
        for (name, text) in BUILT_IN {
            let profile = Profile::named(name).unwrap();
            assert_eq!([profile.name.clone(), profile.midr().to_string()], [*name, *name]);
            let is_figure = |line: &&str| {
                line.contains(" = ") && !["name", "base", "#"].iter().any(|start| line.starts_with(start))
            };
            assert_eq!(text.lines().filter(is_figure).find(|line| !line.contains(" # ")), None, "{name}");
        }
    }

    #[test]
    fn what_a_file_leaves_out_comes_from_its_base() {
        let text = "base = 'Cortex-A76'\nl1d = { size = '32K', ways = 8, replacement = 'FIFO' }\nl3 = false";
        let own = Profile::from_file("a", text).unwrap();
        let base = Profile::named("cortex-a76").unwrap();
        assert_eq!(own.l1d, Level { size: 32 << 10, ways: 8, replacement: Replacement::Fifo, ..base.l1d });
        assert_eq!((own.l2, own.l3(), &*own.name), (base.l2, None, "custom-cortex-a76"));
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        for (text, message) in [
            ("\nl1d = { sise = 1 }", "a:2: no key named l1d.sise; did you mean l1d.size?"),
            ("[l2]\nways = 8\n\nsize = '300K'", "a:4: l2: a modelled cache has"),
            ("\n\nl2.size = '32K'", "a:3: the L2 must be at least as large"),
            ("l1d.latency = 50", "a:1: l2.latency is 13, which is less than the 50 of l1d.latency"),
            ("dtlb.entries = -1", "a:1: dtlb.entries: expected a whole number from 1 to 128, not -1"),
            ("l1d.latency = 3.5", "a:1: l1d.latency: expected a whole number"),
            ("l2_tlb.entries = 1000", "a:1: l2_tlb: 1000 entries in 5 ways"),
            ("\nl3 = true", "a:2: l3 is a table"),
            ("l3.ways = 8", "a:1: neoverse-n2 has no L3, so l3 needs a size"),
            ("name = 'a,b'", "a:1: name: expected up to 32 letters"),
            ("\nbase = 'cortex-a54'", "a:2: no modelled core named cortex-a54"),
            ("line = 128", "a:1: line: a modelled cache has 64-byte lines"),
            ("\n[extra]", "a:2: no key named extra"),
            ("\nname = ", "a:2: "),
            ("", "a:1: the file gives no key"),
        ] {
            let error = Profile::from_file("a", text).unwrap_err().0;
            assert!(error.starts_with(message), "{text}: {error}");
        }
    }
}
