//! The function that holds an address, by an ELF file's symbols alone.

use super::stubs;
use crate::compile::symbols;
use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};
use std::{collections::HashSet, ops::Range};

/// Sorted by where they start.
pub struct Functions(Vec<(Range<u64>, String)>);

/// The target of every BL.
fn called_addresses(file: &object::File) -> HashSet<u64> {
    let code = file.sections().filter(|section| section.kind() == SectionKind::Text);
    let instructions = code.flat_map(|section| {
        let words =
            section.data().unwrap_or_default().as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes));
        (0..)
            .zip(words)
            .map(move |(index, opcode): (u64, u32)| (section.address().wrapping_add(4 * index), opcode))
    });
    let calls = instructions.filter(|(_, opcode)| opcode >> 26 == 0b10_0101);
    calls.map(|(address, opcode)| address.wrapping_add_signed(i64::from((opcode << 6) as i32 >> 4))).collect()
}

impl Functions {
    /// Assembly seldom says which labels are functions, so those that are global or called count too.
    pub fn of(file: &object::File) -> Self {
        let called = called_addresses(file);
        let functions = symbols::in_code(file).filter(|(symbol, _)| {
            symbol.kind() == SymbolKind::Text || symbol.is_global() || called.contains(&symbol.address())
        });
        let extent = |symbol: &object::Symbol| {
            let section = file.section_by_index(symbol.section_index()?).ok()?;
            let (start, size) = if symbol.size() > 0 {
                (symbol.address(), symbol.size())
            } else {
                (section.address(), section.size())
            };
            Some(symbol.address()..start.checked_add(size)?)
        };
        let mut functions: Vec<_> = functions
            .filter_map(|(symbol, name)| {
                Some((extent(&symbol)?, symbol.size() > 0, symbol.is_global(), name))
            })
            .collect();
        // Of several names for one address, the last is used.
        functions.sort_by_key(|&(ref extent, has_size, is_global, _)| (extent.start, has_size, is_global));
        let mut all: Vec<_> = functions.into_iter().map(|(extent, .., name)| (extent, name.into())).collect();
        for (extent, name) in stubs::of(file) {
            all.push((extent, symbols::demangle(name) + stubs::SUFFIX));
        }
        all.sort_by_key(|function| function.0.start);
        Self(all)
    }

    /// Where each starts, and its symbol.
    pub fn starts(&self) -> impl Iterator<Item = (u64, &str)> {
        self.0.iter().map(|(extent, name)| (extent.start, name.as_str()))
    }

    /// Its symbol.
    pub fn at(&self, address: u64) -> Option<&str> {
        let (extent, name) =
            self.0[..self.0.partition_point(|function| function.0.start <= address)].last()?;
        extent.contains(&address).then_some(name)
    }
}
