//! Finds a function by its name, in a program or else in its libraries.

use super::elf::Elf;
use crate::{
    compile::symbols::{Function, demangle, in_code},
    distinct::distinct,
};
use baremeter_protocol::{bad, input::BadInput, process::FilePlace};
use object::{ObjectSymbol, SymbolFlags, elf::STT_GNU_IFUNC};
use std::collections::BTreeMap;

/// The firmware sets a breakpoint at each.
const MAX_ENTRIES: usize = 256;
const SETJMP: [&str; 5] = ["setjmp", "_setjmp", "__setjmp", "sigsetjmp", "__sigsetjmp"];
const SET_LANDING_PAD: [&str; 1] = ["_Unwind_SetIP"];

struct Symbol<'a> {
    name: &'a str,
    place: FilePlace,
    /// It only chooses the code that is run under its name.
    is_indirect: bool,
}

/// The symbols in the code of each file, whose index is its content's.
pub struct Symbols<'a>(Vec<Vec<Symbol<'a>>>);

/// The symbol that a compiler has made this one of, by cloning it, as `sort.constprop.0` of `sort`. `None` for the
/// cold part of a function, which is entered from the middle of it.
fn original_of(symbol: &str) -> Option<&str> {
    let suffixes = [".constprop", ".isra", ".part", ".lto_priv", ".llvm.", ".specialized", ".__uniq."];
    let end = suffixes.iter().filter_map(|suffix| symbol.find(suffix)).min().unwrap_or(symbol.len());
    (!symbol.contains(".cold")).then(|| &symbol[..end])
}

/// Whether `wanted` is the name, with or without its first modules and its generic arguments.
fn ends_with_name(name: &str, wanted: &str) -> bool {
    let plain = name
        .find('<')
        .filter(|&at| at > 0 && name.ends_with('>'))
        .map_or(name, |at| name[..at].trim_end_matches("::"));
    [name, plain]
        .iter()
        .any(|name| name.strip_suffix(wanted).is_some_and(|rest| rest.is_empty() || rest.ends_with("::")))
}

impl<'a> Symbols<'a> {
    pub fn of(files: &'a [Elf]) -> Self {
        let of_one = |(content, elf): (u16, &'a Elf)| {
            // A program runs without its sections, so they may be missing or damaged.
            let Ok(file) = object::File::parse(&*elf.bytes) else { return Vec::new() };
            let read = |symbol: object::Symbol<'a, '_>| {
                let is_indirect = matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info.st_type() == STT_GNU_IFUNC);
                let place = FilePlace { content, offset: elf.offset_of(symbol.address())? };
                Some(Symbol { name: symbol.name().ok()?, place, is_indirect })
            };
            in_code(&file).filter_map(|(symbol, _)| read(symbol)).collect()
        };
        Self((0..).zip(files).map(of_one).collect())
    }

    fn places_of(&self, names: &[&str]) -> Vec<FilePlace> {
        let named = self.0.iter().flatten().filter(|symbol| names.contains(&symbol.name));
        distinct(named.map(|symbol| symbol.place))
    }

    pub fn setjmp(&self) -> Vec<FilePlace> {
        self.places_of(&SETJMP)
    }

    pub fn set_landing_pad(&self) -> Vec<FilePlace> {
        self.places_of(&SET_LANDING_PAD)
    }

    /// The functions of one file that `wanted` could mean, by their whole names. All instances of a generic
    /// function of Rust have the same one.
    fn matches<'s>(symbols: &'s [Symbol<'a>], wanted: &str) -> BTreeMap<String, Vec<&'s Symbol<'a>>> {
        // Demangling is slow, and any mangled name has the last word of the plain one.
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let plain = wanted.split(['.', '<']).find(|part| !part.is_empty()).unwrap_or(wanted);
        let word = plain.rsplit(|c| !is_word(c)).find(|word| !word.is_empty()).unwrap_or_default();
        let mut found = BTreeMap::<_, Vec<_>>::new();
        for symbol in symbols.iter().filter(|symbol| symbol.name.contains(word) || word == "operator") {
            let Some(original) =
                original_of(symbol.name).or(Some(symbol.name).filter(|name| *name == wanted))
            else {
                continue;
            };
            let function = Function {
                symbol: original.into(),
                name: demangle(original),
                is_overloaded: true,
                ..Function::default()
            };
            if symbol.name == wanted || function.is_called(wanted) || ends_with_name(&function.name, wanted) {
                let is_rusts_instance = function.name.ends_with('>') && original.starts_with("_R");
                let name = if is_rusts_instance {
                    function.name.split("::<").next().unwrap_or_default().into()
                } else {
                    function.label()
                };
                found.entry(name).or_default().push(symbol);
            }
        }
        if found.contains_key(wanted) {
            found.retain(|name, _| name == wanted);
        }
        found
    }

    /// The entry points of the function. `program` stands for the files in messages.
    pub fn find(&self, wanted: &str, program: &str) -> Result<Vec<FilePlace>, BadInput> {
        let Some(found) =
            self.0.iter().map(|symbols| Self::matches(symbols, wanted)).find(|found| !found.is_empty())
        else {
            let all = self.0[0].iter().map(|symbol| demangle(symbol.name));
            let own: Vec<String> =
                all.filter(|name| name.len().abs_diff(wanted.len()) < 4).take(2000).collect();
            let unknown =
                BadInput::unknown(&format!("function in {program}"), wanted, own.iter().map(String::as_str));
            let cause = if self.0[0].is_empty() {
                "it has been stripped"
            } else {
                "an inlined function has no symbol"
            };
            return Err(bad!("{unknown} ({cause})"));
        };
        if found.len() > 1 {
            let names: Vec<&str> = found.keys().take(10).map(String::as_str).collect();
            return Err(bad!("{program}:{wanted} could be any of {}", names.join(", ")));
        }
        let symbols: Vec<&Symbol> = found.into_values().flatten().collect();
        if symbols.iter().any(|symbol| symbol.is_indirect) {
            return Err(bad!(
                "{wanted} chooses its code at run time (an ifunc); name one of its choices, which annotate shows, or mark a region"
            ));
        }
        let places = distinct(symbols.iter().map(|symbol| symbol.place));
        if places.len() > MAX_ENTRIES {
            return Err(bad!("{program} has more than {MAX_ENTRIES} instances of {wanted}; mark a region"));
        }
        Ok(places)
    }
}
