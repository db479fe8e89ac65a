//! Reads a core file. Only the host does: the plugin is given the finished figures.

use super::{FormTable, Profile, classes};
use baremeter_protocol::{bad, input::BadInput, wire::CRC32};
use std::sync::OnceLock;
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
        let is_within = |known: &&str| known.strip_prefix(&key).is_some_and(|rest| rest.starts_with('.'));
        let is_table =
            matches!(&*key, "sets" | "forms") || Profile::KEYS.iter().chain(&classes::KEYS).any(is_within);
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

fn figures_in(text: &str) -> Result<Vec<Figure>, Mistake> {
    let ends: Vec<usize> = text.match_indices('\n').map(|found| found.0).collect();
    let line = |offset: usize| 1 + ends.partition_point(|&end| end < offset);
    let table = DeTable::parse(text)
        .map_err(|error| (line(error.span().map_or(0, |span| span.start)), bad!("{}", error.message())))?;
    flatten(table.get_ref(), "", &line)
}

fn find<'f>(figures: &'f [Figure], key: &str) -> Option<&'f Figure> {
    figures.iter().find(|figure| figure.key == key)
}

/// The figures that a built-in core's own file gives. Each file is parsed once, however many build on it.
fn built_in(name: &str) -> Result<&'static [Figure], BadInput> {
    static PARSED: [OnceLock<Vec<Figure>>; BUILT_IN.len()] = [const { OnceLock::new() }; BUILT_IN.len()];
    let index = built_in_names().position(|known| known.eq_ignore_ascii_case(name));
    let index = index.ok_or_else(|| BadInput::unknown("modelled core", name, built_in_names()))?;
    Ok(PARSED[index].get_or_init(|| figures_in(BUILT_IN[index].1).expect("the built-in cores are valid")))
}

/// A file's table of forms: the one that it borrows, or else its base's, with its own figures on top.
fn table_of(figures: &[Figure]) -> Result<FormTable, Mistake> {
    let mut table = match find(figures, "borrows").or(find(figures, "base")) {
        Some(lender) if lender.key == "borrows" && lender.text == "nothing" => FormTable::default(),
        Some(lender) => table_of(built_in(&lender.text).map_err(|why| (lender.line, why))?)?,
        None => table_of(built_in(BUILT_IN[0].0).expect("it is in the list"))?,
    };
    for figure in classes::KEYS.iter().filter_map(|key| find(figures, key)) {
        classes::set(&mut table, &figure.key, &figure.text).map_err(|why| (figure.line, why))?;
    }
    for figure in figures.iter().filter(|figure| FormTable::has_key(&figure.key)) {
        table.set(&figure.key, &figure.text).map_err(|why| (figure.line, why))?;
    }
    Ok(table)
}

/// All of a file's core but its table of forms.
fn without_table(figures: &[Figure]) -> Result<Profile, Mistake> {
    let usual = built_in(BUILT_IN[0].0).expect("it is in the list");
    let mut profile = match find(figures, "base") {
        Some(base) => without_table(built_in(&base.text).map_err(|why| (base.line, why))?)?,
        None if std::ptr::eq(figures, usual) => Profile::default(),
        None => without_table(usual)?,
    };
    for Figure { key, text, line } in figures {
        match (&**key, &**text) {
            ("base" | "borrows", _) | ("line", "64") => Ok(()),
            ("line", _) => Err(bad!("line: a modelled cache has 64-byte lines, not {text}")),
            _ if FormTable::has_key(key) || classes::KEYS.contains(&&**key) => Ok(()),
            _ if Profile::KEYS.contains(&&**key) => profile.set(key, text),
            _ => Err(BadInput::unknown("key", key, Profile::KEYS.iter().chain(&classes::KEYS).copied())),
        }
        .map_err(|why| (*line, why))?;
    }
    Ok(profile)
}

fn read(figures: &[Figure]) -> Result<Profile, Mistake> {
    let mut profile = without_table(figures)?;
    profile.table = table_of(figures)?;
    let last_line = |keys: &[String]| {
        figures.iter().filter(|figure| keys.contains(&figure.key)).map(|figure| figure.line).max()
    };
    profile.check().map_err(|(keys, why)| (last_line(&keys).unwrap_or(1), why))?;
    Ok(profile)
}

/// Of the file's own figures, so that a release which adds a key leaves it as it is.
fn checksum(base: &str, profile: &Profile, figures: &[Figure]) -> u32 {
    let mut text = base.to_owned();
    for (key, value) in profile.figures() {
        if key != "name" && find(figures, key).is_some() {
            text += &format!(" {key}={value}");
        }
    }
    for Figure { key, text: value, .. } in classes::KEYS.iter().filter_map(|key| find(figures, key)) {
        let value = classes::set(&mut profile.table.clone(), key, value).expect("the file has been read");
        text += &format!(" {key}={value}");
    }
    let mut rest: Vec<&Figure> =
        figures.iter().filter(|figure| figure.key == "borrows" || FormTable::has_key(&figure.key)).collect();
    rest.sort_by_key(|figure| &figure.key);
    for Figure { key, text: value, .. } in rest {
        text += &format!(" {key}={value}");
    }
    CRC32.checksum(text.as_bytes())
}

impl Profile {
    /// The core that is modelled unless the user says.
    pub fn usual() -> Self {
        Self::named(BUILT_IN[0].0).expect("it is in the list")
    }

    /// A built-in core.
    pub fn named(name: &str) -> Result<Self, BadInput> {
        Ok(read(built_in(name)?).expect("the built-in cores are valid"))
    }

    /// The user's core. `file` is for messages.
    pub fn from_file(file: &str, text: &str) -> Result<Self, BadInput> {
        Self::from_text(text).map_err(|(line, why)| bad!("{file}:{line}: {why}"))
    }

    /// The same, with a mistake's line apart.
    pub fn from_text(text: &str) -> Result<Self, Mistake> {
        let figures = figures_in(text)?;
        let mut profile = read(&figures)?;
        if figures.is_empty() {
            return Err((1, bad!("the file gives no key")));
        }
        let given = |key: &str| find(&figures, key);
        if let Some(figure) = figures.iter().find(|figure| figure.key.starts_with("l3."))
            && profile.l3().is_none()
            && given("l3.size").is_none()
        {
            return Err((figure.line, bad!("{} has no L3, so l3 needs a size", profile.name)));
        }
        let base = given("base").map_or(BUILT_IN[0].0.into(), |base| base.text.to_lowercase());
        profile.checksum = Some(checksum(&base, &profile, &figures));
        if given("name").is_none() {
            profile.name = format!("custom-{base}");
        }
        Ok(profile)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        isa::Form,
        profile::{Level, Replacement},
    };
    use proptest::prelude::*;

    #[test]
    fn the_first_core_gives_every_key_and_each_figure_of_each_core_has_its_source() {
        let figures = built_in(BUILT_IN[0].0).unwrap();
        assert!(Profile::KEYS.iter().all(|key| figures.iter().any(|figure| figure.key == *key)));
        for (name, text) in BUILT_IN {
            let profile = Profile::named(name).unwrap();
            assert_eq!([profile.name.clone(), profile.midr().to_string()], [*name, *name]);
            let is_figure = |line: &&str| {
                line.contains(" = ")
                    && !["name", "base", "borrows = \"nothing", "#"]
                        .iter()
                        .any(|start| line.starts_with(start))
            };
            assert_eq!(text.lines().filter(is_figure).find(|line| !line.contains(" # ")), None, "{name}");
        }
    }

    #[test]
    fn a_core_that_borrows_nothing_has_a_row_for_every_form() {
        for name in built_in_names() {
            let figures = built_in(name).unwrap();
            if find(figures, "borrows").is_some_and(|lender| lender.text == "nothing") {
                for form in Form::ALL {
                    assert!(
                        find(figures, &format!("forms.{}.latency", form.name())).is_some(),
                        "{name}: {form:?}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_file_with_classes_keeps_the_checksum_that_its_logs_have() {
        let text = "base = 'cortex-a76'\ncycles = { vector_load = 2, divide64 = [9, 9], integer = 1 }\npipes.load = 1\nl1d.latency = 3";
        // zlib's CRC-32 of `cortex-a76 l1d.latency=3 pipes.load=1 cycles.integer=1:1 cycles.divide64=9:9 cycles.vector_load=2`.
        assert_eq!(Profile::from_file("a", text).unwrap().checksum, Some(0x2023_2040));
    }

    #[test]
    fn borrowed_rows_run_on_the_borrowers_own_pipes() {
        let own = Profile::from_file("a", "borrows = 'neoverse-n1'\nsets.mul = ['a', 'b']").unwrap();
        // On N1, a 64-bit MUL holds the one multiplier for three cycles.
        assert_eq!((own.table.row(Form::Multiply64).latency, own.table.interval(Form::Multiply64)), (4, 1.5));
        assert_eq!(own.timing, Profile::usual().timing);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn any_row_is_taken_or_refused_with_its_line(
            key in "(sets\\.(alu|x|)|forms(\\.(integer|aes|x))?(\\.(latency|pipes|late|slots|first|x))?)",
            value in "([0-9]{1,3}|true|\\[\\]|\\{\\}|'((alu|vec|x|)(\\*[0-9]{0,3})? ?){0,6}')",
        ) {
            match Profile::from_text(&format!("\n{key} = {value}")) {
                Ok(profile) => prop_assert!(Form::ALL.iter().all(|&form| profile.table.interval(form).is_finite())),
                Err((line, why)) => prop_assert!(line == 2 || why.0.contains("no key"), "{why}"),
            }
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
            ("forms.multiply46.latency = 3", "a:1: no form named multiply46; did you mean multiply64?"),
            ("forms.aes = 3", "a:1: forms.aes is a table"),
            ("forms.aes.latncy = 3", "a:1: forms.aes.latncy: no field named latncy; did you mean latency?"),
            ("\nforms.aes.pipes = 'vex'", "a:2: forms.aes.pipes: no set named vex"),
            ("forms.aes.pipes = 'vec*0'", "a:1: forms.aes.pipes: expected a whole number from 1 to 500"),
            ("sets.alu = []", "a:1: sets.alu: expected the names of its pipes"),
            ("borrows = 'cortex-a54'", "a:1: no modelled core named cortex-a54"),
            ("timing.fuses = ['aes', 'all']", "a:1: timing.fuses: expected one of aes, branch, constant"),
            ("cycles.fuzed = 3", "a:1: no key named cycles.fuzed; did you mean cycles.fused?"),
            ("pipes.load = 17", "a:1: pipes.load: expected a whole number from 1 to 16"),
            ("\nname = ", "a:2: "),
            ("", "a:1: the file gives no key"),
        ] {
            let error = Profile::from_file("a", text).unwrap_err().0;
            assert!(error.starts_with(message), "{text}: {error}");
        }
    }
}
