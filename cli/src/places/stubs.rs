//! Names the stubs of the procedure linkage table (PLT), through which a program calls its libraries.

use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, SymbolIndex};
use std::{cmp::Reverse, collections::HashMap, ops::Range};

/// A stub has the name of its function, and then this.
pub const SUFFIX: &str = "@plt";
const STUB_SIZE: u64 = 16;

/// The function whose address the loader writes to each slot.
fn functions_by_slot<'a>(file: &object::File<'a>) -> HashMap<u64, &'a str> {
    let globals = file.symbols().filter(ObjectSymbol::is_global);
    let mut names: Vec<(u64, &str)> =
        globals.filter_map(|own| Some((own.address(), own.name().ok()?))).collect();
    // Of several names for one address the last stays, and the shortest is the one that people know.
    names.sort_by_key(|own| Reverse(own.1.len()));
    let by_address: HashMap<u64, &str> = names.into_iter().collect();
    let dynamic_symbols = file.dynamic_symbol_table();
    let mut functions = HashMap::new();
    for section in
        [".rela.plt", ".rela.iplt", ".rela.dyn"].iter().filter_map(|name| file.section_by_name(name))
    {
        let (words, _) = section.data().unwrap_or_default().as_chunks();
        for relocation in words.as_chunks::<3>().0 {
            let [slot, info, addend] = relocation.map(u64::from_le_bytes);
            let name = match (info >> 32) as usize {
                // An ifunc of the file's own has no symbol here, but the address of its resolver.
                0 => by_address.get(&addend).copied(),
                index => dynamic_symbols
                    .as_ref()
                    .and_then(|table| table.symbol_by_index(SymbolIndex(index)).ok()?.name().ok()),
            };
            functions.extend(name.map(|name| (slot, name)));
        }
    }
    functions
}

/// The slot that `adrp x16, …; ldr x17, [x16, …]` at this address reads.
fn slot_read_by(address: u64, adrp: u32, ldr: u32) -> Option<u64> {
    let pages = ((adrp >> 5 << 2 | adrp >> 29 & 3) << 11) as i32 >> 11;
    let slot =
        (address & !0xfff).wrapping_add_signed(i64::from(pages) << 12) | u64::from(ldr >> 10 & 0x1ff) << 3;
    (adrp & 0x9f00_001f == 0x9000_0010 && ldr & 0xffc0_03ff == 0xf940_0211).then_some(slot)
}

/// Each stub's addresses, and the symbol of the function that it leads to.
pub fn of<'a>(file: &object::File<'a>) -> Vec<(Range<u64>, &'a str)> {
    let functions = functions_by_slot(file);
    let mut stubs = Vec::new();
    for section in [".plt", ".iplt"].iter().filter_map(|name| file.section_by_name(name)) {
        let (words, _) = section.data().unwrap_or_default().as_chunks();
        for (index, pair) in (0u64..).zip(words.windows(2)) {
            let address = section.address().wrapping_add(4 * index);
            let slot = slot_read_by(address, u32::from_le_bytes(pair[0]), u32::from_le_bytes(pair[1]));
            if let Some(&name) = slot.and_then(|slot| functions.get(&slot)) {
                stubs.push((address..address.saturating_add(STUB_SIZE), name));
            }
        }
    }
    stubs
}
