//! The linker's script for one unit. It gives a kernel the same address whatever else its file holds.

use super::{symbols::Function, unit::Layout};
use baremeter_kernels::layout::{CODE, HEAP};

/// The largest way of any L1 cache. Code that moves by a multiple of it stays in the same sets.
const L1_WAY: u64 = 16 << 10;

/// A kernel, and the name by which the linker knows its file.
pub struct PlacedSection<'a> {
    pub file: &'a str,
    pub function: &'a Function,
}

impl PlacedSection<'_> {
    /// What selects its section. `None` if a script cannot hold the names.
    fn pattern(&self) -> Option<String> {
        let section = &self.function.section;
        let file = match &section.member {
            Some(member) => format!("{}:{member}", self.file),
            None => self.file.into(),
        };
        (is_plain(&file) && is_plain(&section.name)).then(|| format!("\"{file}\"(\"{}\")", section.name))
    }

    fn placement(&self, pattern: &str) -> String {
        let Function { symbol, section, offset, .. } = self.function;
        if section.name.ends_with(&format!(".{symbol}")) {
            return format!("{pattern}\n");
        }
        // The section may hold other functions too, before the kernel and behind it.
        let before = offset - offset % section.alignment.max(1);
        format!(". = ALIGN(. + {before}, {L1_WAY}) - {before};\n{pattern}\n. = ALIGN({L1_WAY});\n")
    }
}

/// Whether a script can hold the name as it is.
pub fn is_plain(name: &str) -> bool {
    !name.contains(['"', '*', '?', '[', '\\', '\n'])
}

fn place_kernels(entries: &[PlacedSection]) -> String {
    let mut placed = Vec::new();
    let mut text = String::new();
    for entry in entries {
        if let Some(pattern) = entry.pattern().filter(|pattern| !placed.contains(pattern)) {
            text += &entry.placement(&pattern);
            placed.push(pattern);
        }
    }
    text
}

fn place_sections(names: &[String]) -> String {
    names.iter().map(|name| format!("\"{name}\" : {{ *(\"{name}\") }}\n")).collect()
}

pub fn write(entries: &[PlacedSection], layout: &Layout, heap: u64) -> String {
    let sections = include_str!("support/kernel.ld")
        .replace("/* THE KERNELS' SECTIONS */", &place_kernels(entries))
        .replace("/* OTHER READ-ONLY SECTIONS */", &place_sections(&layout.read_only))
        .replace("/* OTHER WRITABLE SECTIONS */", &place_sections(&layout.writable));
    let constants = [
        ("CODE", CODE),
        ("DATA", layout.least_data_address),
        ("THREAD_ROOM", layout.thread_room),
        ("HEAP", HEAP),
        ("HEAP_SIZE", heap),
    ];
    constants.map(|(name, value)| format!("{name} = {value:#x};\n")).concat() + &sections
}
