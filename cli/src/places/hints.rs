//! Reads the model's hints from the guest's ELF files.

use super::{functions::Functions, variables::Variables};
use crate::compile::{Job, Unit, symbols};
use baremeter_model::hints::{Allocator, DataDetail, EntryKey, Hints, Signature, Stretch};
use object::{Object, ObjectSection, ObjectSymbol, SectionKind};
use std::collections::{BTreeMap, BTreeSet};

/// So many of an allocator's instructions tell it from any other function.
const KNOWN_INSTRUCTIONS: usize = 16;

/// Every other allocator of C, C++ and Rust calls one of these, unless a program brings its own.
const ALLOCATORS: [(&str, Signature); 6] = [
    ("malloc", Signature::SizeFirst),
    ("calloc", Signature::Product),
    ("realloc", Signature::SizeSecond),
    ("aligned_alloc", Signature::SizeSecond),
    ("memalign", Signature::SizeSecond),
    ("posix_memalign", Signature::ThroughPointer),
];

fn add_code(hints: &mut Hints, elf: &[u8]) {
    let Ok(file) = object::File::parse(elf) else { return };
    let code: Vec<(u64, &[u8])> = (file.sections().filter(|section| section.kind() == SectionKind::Text))
        .filter_map(|section| Some((section.address(), section.data().ok()?)))
        .collect();
    let opcodes_from = |address: u64| {
        let own = |&(start, bytes): &(u64, &'_ [u8])| {
            let words = bytes.get(address.checked_sub(start)? as usize..)?.as_chunks().0;
            let opcodes: Vec<u32> =
                words.iter().take(KNOWN_INSTRUCTIONS).copied().map(u32::from_le_bytes).collect();
            Some((EntryKey::new(address, *opcodes.first()?), opcodes))
        };
        code.iter().find_map(own)
    };
    // The rarely used part of a function is entered by a branch, and left by one.
    for (address, _) in Functions::of(&file).starts().filter(|function| !function.1.contains(".cold")) {
        hints.entries.extend(opcodes_from(address).map(|found| found.0));
    }
    for (symbol, name) in symbols::in_code(&file).filter(|_| hints.data.is_some()) {
        if let Some(&(_, signature)) = ALLOCATORS.iter().find(|allocator| allocator.0 == name)
            && let Some((key, opcodes)) = opcodes_from(symbol.address())
        {
            hints.allocators.push(Allocator { key, opcodes, signature });
        }
    }
}

/// A period that is a multiple of both. 0 stands for no variable.
fn common_period(one: u64, other: u64) -> u64 {
    if one.min(other) == 0 || one == other { one.max(other) } else { one.saturating_mul(other) }
}

/// Several kernels have their variables at the same addresses, so the stretches must be fine enough for each.
/// `periods` has the [`Variables::periods`] of each.
fn stretches(periods: Vec<BTreeMap<u64, u64>>) -> Vec<Stretch> {
    let starts: BTreeSet<u64> = periods.iter().flat_map(BTreeMap::keys).copied().collect();
    let stretch = |start: u64| {
        let each = periods.iter().filter_map(|own| own.range(..=start).next_back());
        Stretch { start, period: each.map(|(_, &period)| period).fold(0, common_period) }
    };
    starts.into_iter().map(stretch).collect()
}

pub fn for_jobs(jobs: &[Job], data: Option<DataDetail>) -> Hints {
    let mut units: Vec<&Unit> = jobs.iter().filter_map(|job| job.unit.as_deref()).collect();
    units.dedup_by(|one, other| std::ptr::eq(*one, *other));
    let mut hints = Hints { data, ..Hints::default() };
    for unit in &units {
        add_code(&mut hints, unit.main_file().0);
    }
    for library in units.iter().flat_map(|unit| &unit.executable).flat_map(|program| &program.files[1..]) {
        add_code(&mut hints, &library.bytes);
    }
    if data.is_some() {
        hints.stretches = stretches(units.iter().map(|unit| unit.variables().periods()).collect());
    }
    hints
}

pub fn for_guest(elf: &[u8], variables: &Variables, data: Option<DataDetail>) -> Hints {
    let mut hints = Hints { data, stretches: stretches(vec![variables.periods()]), ..Hints::default() };
    add_code(&mut hints, elf);
    hints
}
