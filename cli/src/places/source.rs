//! The function, the file and the line that an instruction came from, by an ELF file's debug information.

use super::{Instruction, Place, functions::Functions};
use crate::compile::symbols::demangle;
use addr2line::{
    Context, Frame,
    gimli::{DwarfSections, EndianSlice, LittleEndian, SectionId},
};
use anyhow::Result;
use object::{Object, ObjectSection, read::elf::ProgramHeader};
use std::{
    borrow::Cow,
    collections::HashMap,
    ops::Range,
    path::{Path, PathBuf},
};

type Reader<'a> = EndianSlice<'a, LittleEndian>;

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
        let contents = |id: SectionId| {
            file.section_by_name(id.name()).map_or(Ok(Cow::default()), |section| section.uncompressed_data())
        };
        let sections = DwarfSections::load(contents)?;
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

    /// Inlined code belongs to the line that it came from. That of a standard library belongs to the
    /// line that used it, since nobody can mend `Vec::index`.
    pub fn place(&mut self, instruction: Instruction) -> Place {
        let address = self.as_linked(instruction.address);
        let mut frames = self.lines.find_frames(address).skip_all_loads().ok();
        let innermost_first: Vec<Frame<Reader>> =
            std::iter::from_fn(|| frames.as_mut()?.next().ok()?).collect();
        let is_own = |frame: &Frame<Reader>| {
            frame.location.as_ref().and_then(|at| at.file).is_some_and(|file| !is_in_a_library(file))
        };
        let outermost = innermost_first.len().saturating_sub(1);
        let depth = innermost_first.iter().position(is_own).unwrap_or(outermost);
        let frame = innermost_first.get(depth);
        let by_frame = frame.and_then(|frame| frame.function.as_ref()?.raw_name().ok());
        let by_symbol = self.functions.at(address).filter(|_| depth == outermost).map(Cow::from);
        let location = frame.and_then(|frame| frame.location.as_ref());
        let file = location
            .and_then(|at| at.file)
            .map(|file| self.paths.entry(file.into()).or_insert_with(|| shortest_path(file)).clone());
        Place {
            function: by_symbol.or(by_frame).map_or(Self::UNKNOWN.into(), |name| demangle(&name)),
            file,
            line: location.and_then(|at| at.line),
            instruction: Some(instruction),
        }
    }
}
