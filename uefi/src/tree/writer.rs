//! Lays out a flattened device tree, as chapter 5 of the Devicetree Specification has it.
//!
//! It takes any name. `vm-fdt` keeps to the specification's rules for names, which vendors' trees break.

use alloc::{collections::BTreeMap, string::String, vec::Vec};
use baremeter_protocol::fdt::{BEGIN_NODE, END_NODE, MAGIC, PROPERTY};
use core::ops::Range;

const HEADER_SIZE: usize = 40;
const VERSION: u32 = 17;
const OLDEST_COMPATIBLE_VERSION: u32 = 16;
/// The token after the root node.
const END: u32 = 9;

#[derive(Default)]
pub struct Writer {
    structure: Vec<u8>,
    strings: Vec<u8>,
    /// Where each name is in `strings`.
    names: BTreeMap<String, u32>,
}

impl Writer {
    /// A whole tree, whose root node `fill` fills.
    pub fn tree(reservations: impl Iterator<Item = Range<u64>>, fill: impl FnOnce(&mut Self)) -> Vec<u8> {
        let mut writer = Self::default();
        writer.node("", fill);
        writer.word(END);

        let entries = reservations.flat_map(|range| [range.start, range.end - range.start]);
        let reservations: Vec<u8> = entries.chain([0, 0]).flat_map(u64::to_be_bytes).collect();
        let structure_offset = HEADER_SIZE + reservations.len();
        let strings_offset = structure_offset + writer.structure.len();
        let boot_core = 0;
        let header = [
            MAGIC,
            (strings_offset + writer.strings.len()) as u32,
            structure_offset as u32,
            strings_offset as u32,
            HEADER_SIZE as u32,
            VERSION,
            OLDEST_COMPATIBLE_VERSION,
            boot_core,
            writer.strings.len() as u32,
            writer.structure.len() as u32,
        ];
        [header.map(u32::to_be_bytes).as_flattened(), &reservations, &writer.structure, &writer.strings]
            .concat()
    }

    fn word(&mut self, word: u32) {
        self.structure.extend(word.to_be_bytes());
    }

    fn padded(&mut self, bytes: &[u8]) {
        self.structure.extend(bytes);
        self.structure.resize(self.structure.len().next_multiple_of(4), 0);
    }

    /// A node, to which `fill` adds first its properties and then its children.
    pub fn node(&mut self, name: &str, fill: impl FnOnce(&mut Self)) {
        self.word(BEGIN_NODE);
        self.padded(&terminated(name));
        fill(self);
        self.word(END_NODE);
    }

    pub fn property(&mut self, name: &str, value: &[u8]) {
        let end = self.strings.len() as u32;
        let offset = *self.names.entry(name.into()).or_insert(end);
        if offset == end {
            self.strings.extend(terminated(name));
        }
        self.word(PROPERTY);
        self.word(value.len() as u32);
        self.word(offset);
        self.padded(value);
    }

    pub fn text(&mut self, name: &str, text: &str) {
        self.property(name, &terminated(text));
    }

    pub fn cells(&mut self, name: &str, cells: &[u32]) {
        self.property(name, &cells.iter().flat_map(|cell| cell.to_be_bytes()).collect::<Vec<_>>());
    }

    /// Numbers of two cells each.
    pub fn wide_cells(&mut self, name: &str, numbers: &[u64]) {
        self.property(name, &numbers.iter().flat_map(|number| number.to_be_bytes()).collect::<Vec<_>>());
    }
}

fn terminated(text: &str) -> Vec<u8> {
    [text.as_bytes(), &[0]].concat()
}
