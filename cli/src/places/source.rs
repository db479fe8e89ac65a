//! The function, the file and the line that an instruction came from, by an ELF file's debug information.

use super::{Instruction, Place, functions::Functions};
use crate::compile::symbols::demangle;
use addr2line::{
    Context, Frame,
    gimli::{DwarfSections, EndianSlice, LittleEndian, SectionId},
};
use anyhow::Result;
use object::{
    Object, ObjectKind, ObjectSection, ObjectSymbol, RelocationKind, RelocationTarget,
    read::elf::ProgramHeader,
};
use std::{
    borrow::Cow,
    collections::HashMap,
    ops::Range,
    path::{Path, PathBuf},
};

pub(super) type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// In an object that is not linked yet, each offset into another section is still in a relocation.
fn relocated<'a>(
    file: &object::File<'a>,
    section: &object::Section<'a, '_>,
) -> object::Result<Cow<'a, [u8]>> {
    let mut bytes = section.uncompressed_data()?;
    if file.kind() != ObjectKind::Relocatable {
        return Ok(bytes);
    }
    for (offset, relocation) in section.relocations().filter(|own| own.1.kind() == RelocationKind::Absolute) {
        let RelocationTarget::Symbol(symbol) = relocation.target() else { continue };
        let value = file.symbol_by_index(symbol)?.address().wrapping_add_signed(relocation.addend());
        let field = bytes.to_mut().iter_mut().skip(offset as usize).take(usize::from(relocation.size() / 8));
        for (byte, new) in field.zip(value.to_le_bytes()) {
            *byte = new;
        }
    }
    Ok(bytes)
}

/// Those that the file lacks are empty.
pub(super) fn dwarf_sections<'a>(file: &object::File<'a>) -> object::Result<DwarfSections<Cow<'a, [u8]>>> {
    DwarfSections::load(|id: SectionId| {
        file.section_by_name(id.name()).map_or(Ok(Cow::default()), |section| relocated(file, &section))
    })
}

/// The standard libraries of Rust, C and C++.
pub(super) fn is_in_a_library(file: &str) -> bool {
    file.starts_with("/rustc/")
        || file.contains("/rustlib/src/")
        || (file.starts_with("/usr/") && file.contains("/include/"))
}

/// From the working folder if it is in there, so that results can be compared between machines.
fn shortest_path(file: &str) -> PathBuf {
    let named: PathBuf = Path::new(file).components().collect();
    let real = named.canonicalize().unwrap_or_else(|_| named.clone());
    let here = Path::new(".").canonicalize().ok();
    // The name may lead through a link in the working folder to somewhere else.
    let inside = [&real, &named].into_iter().find_map(|path| path.strip_prefix(here.as_ref()?).ok());
    inside.unwrap_or(&real).into()
}

pub struct DebugInfo<'a> {
    lines: Context<Reader<'a>>,
    functions: Functions,
    /// The physical addresses of each segment, and the address that it was linked for.
    segments: Vec<(Range<u64>, u64)>,
    paths: HashMap<String, PathBuf>,
}

impl DebugInfo<'_> {
    pub const UNKNOWN: &'static str = "[unknown]";

    /// Does `work` with that of an ELF file, which need have none.
    pub fn with<T>(elf: &[u8], work: impl FnOnce(&mut DebugInfo) -> T) -> Result<T> {
        let file = object::File::parse(elf)?;
        let sections = dwarf_sections(&file)?;
        let lines = Context::from_dwarf(sections.borrow(|bytes| Reader::new(bytes, LittleEndian)))?;
        let mut segments = Vec::new();
        if let object::File::Elf64(elf) = &file {
            let endian = elf.endian();
            segments.extend(elf.elf_program_headers().iter().map(|segment| {
                let start = segment.p_paddr(endian);
                (start..start.saturating_add(segment.p_filesz(endian)), segment.p_vaddr(endian))
            }));
        }
        Ok(work(&mut DebugInfo { lines, functions: Functions::of(&file), segments, paths: HashMap::new() }))
    }

    /// Code that runs before the MMU is on may not be at the address that it was linked for.
    fn as_linked(&self, address: u64) -> u64 {
        let segment = self.segments.iter().find(|segment| segment.0.contains(&address));
        let moved = segment.filter(|_| self.functions.at(address).is_none());
        moved.map_or(address, |(physical, linked)| linked.wrapping_add(address - physical.start))
    }

    /// The function that holds an instruction, and then those that are inlined there, each with its line. The
    /// last is the instruction's own place.
    ///
    /// Inlined code of a standard library belongs to the line that used it, since nobody can mend `Vec::index`.
    pub fn chain(&mut self, instruction: Instruction) -> Vec<Place> {
        let address = self.as_linked(instruction.address);
        let mut frames = self.lines.find_frames(address).skip_all_loads().ok();
        let innermost_first: Vec<Frame<Reader>> =
            std::iter::from_fn(|| frames.as_mut()?.next().ok()?).collect();
        let symbol = self.functions.at(address);
        let mut chain = Vec::new();
        for (depth, frame) in innermost_first.iter().rev().enumerate() {
            let file = frame.location.as_ref().and_then(|at| at.file);
            if depth > 0 && file.is_none_or(is_in_a_library) {
                continue;
            }
            let by_frame = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            let name = symbol.filter(|_| depth == 0).or(by_frame.as_deref());
            chain.push(Place {
                function: name.map_or(Self::UNKNOWN.into(), demangle),
                file: file
                    .map(|file| self.paths.entry(file.into()).or_insert_with(|| shortest_path(file)).clone()),
                line: frame.location.as_ref().and_then(|at| at.line),
                instruction: Some(instruction),
            });
        }
        if chain.is_empty() {
            let function = symbol.map_or(Self::UNKNOWN.into(), demangle);
            chain.push(Place { function, instruction: Some(instruction), ..Place::default() });
        }
        chain
    }

    pub fn place(&mut self, instruction: Instruction) -> Place {
        self.chain(instruction).pop().expect("a chain is never empty")
    }
}
