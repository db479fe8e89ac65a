//! The variable and the field at an address, by an ELF file's debug information or else by its symbols.

use super::shapes::{Entry, Shape, Types};
use crate::compile::symbols::demangle;
use addr2line::gimli::{self, Operation};
use object::{Object, ObjectSymbol, SymbolKind};
use std::{collections::BTreeMap, sync::Arc};

/// A variable, or a piece of one that the optimiser has split.
struct Variable {
    size: u64,
    name: String,
    shape: Arc<Shape>,
    /// Where the piece is in its variable.
    offset: u64,
}

/// By the addresses at which they are loaded.
#[derive(Default)]
pub struct Variables(BTreeMap<u64, Variable>);

/// The address, the size and the offset of each piece of a variable that has a fixed address.
fn pieces<'a>(types: &Types<'a>, unit: usize, entry: &Entry<'a>) -> Option<Vec<(u64, Option<u64>, u64)>> {
    let unit = &types.units[unit];
    let mut operations =
        entry.attr_value(gimli::DW_AT_location)?.exprloc_value()?.operations(unit.encoding());
    let mut pieces = Vec::new();
    let mut address = None;
    let mut offset = 0u64;
    while let Some(operation) = operations.next().ok()? {
        match operation {
            Operation::Address { address: given } => address = Some(given),
            Operation::AddressIndex { index } => address = Some(types.dwarf.address(unit, index).ok()?),
            Operation::PlusConstant { value } => address = address?.checked_add(value),
            Operation::Piece { size_in_bits, .. } => {
                pieces.extend(address.take().map(|address| (address, Some(size_in_bits / 8), offset)));
                offset = offset.checked_add(size_in_bits / 8)?;
            }
            _ => return None,
        }
    }
    pieces.extend(address.map(|address| (address, None, 0)));
    // The linker leaves these addresses for what it has dropped.
    pieces.retain(|piece| (0x100..u64::MAX - 1).contains(&piece.0));
    Some(pieces)
}

impl Variables {
    /// Those of a file that is loaded `bias` above its linked addresses. What is damaged is left out.
    pub fn of(elf: &[u8], bias: u64) -> Self {
        let mut all = Self::default();
        let Ok(file) = object::File::parse(elf) else { return all };
        Types::visit(&file, gimli::DW_TAG_variable, |types, unit, entry| {
            all.add(types, unit, entry, bias);
        });
        for symbol in file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Data && symbol.size() > 0) {
            let start = symbol.address().wrapping_add(bias);
            let name = demangle(symbol.name().unwrap_or_default());
            // A compiler's own labels may span several variables.
            if all.at(start).is_none() && !name.starts_with(".L") {
                let size = symbol.size();
                all.0.insert(start, Variable { size, name, shape: Shape::plain(size), offset: 0 });
            }
        }
        all
    }

    fn add<'a>(&mut self, types: &mut Types<'a>, unit: usize, entry: &Entry<'a>, bias: u64) -> Option<()> {
        let pieces = pieces(types, unit, entry).filter(|pieces| !pieces.is_empty())?;
        // A definition may leave its name and its type to a declaration.
        let declared = [gimli::DW_AT_specification, gimli::DW_AT_abstract_origin]
            .into_iter()
            .find_map(|name| types.follow(unit, entry, name))
            .and_then(|reference| Some((reference.0, types.entry(reference)?)));
        let both = || [(unit, entry)].into_iter().chain(declared.iter().map(|(unit, entry)| (*unit, entry)));
        let name = both().find_map(|(unit, entry)| types.name(unit, entry))?;
        let shape = both().find_map(|(unit, entry)| types.shape_of(unit, entry, 0))?;
        for (address, size, offset) in pieces {
            let size = size.unwrap_or(shape.size);
            if size > 0 {
                let variable = Variable { size, name: name.clone(), shape: shape.clone(), offset };
                self.0.insert(address.wrapping_add(bias), variable);
            }
        }
        Some(())
    }

    fn at(&self, address: u64) -> Option<(u64, &Variable)> {
        let (&start, variable) = self.0.range(..=address).next_back()?;
        (address - start < variable.size).then_some((start, variable))
    }

    /// Such as `queue.head`.
    pub fn name_at(&self, address: u64, has_indices: bool) -> Option<String> {
        let (start, variable) = self.at(address)?;
        let offset = (address - start).wrapping_add(variable.offset);
        Some(variable.name.clone() + &variable.shape.path(offset, has_indices))
    }

    /// From each address on, the distance at which the same field recurs; 0 where there is no variable.
    pub fn periods(&self) -> BTreeMap<u64, u64> {
        let mut periods = BTreeMap::new();
        for (&start, variable) in &self.0 {
            let end = start.saturating_add(variable.size);
            let mut stretches = vec![(start, 1)];
            variable.shape.add_stretches(start.wrapping_sub(variable.offset), &mut stretches);
            periods.extend(stretches.into_iter().filter(|stretch| (start..end).contains(&stretch.0)));
            periods.insert(end, 0);
        }
        periods
    }
}
