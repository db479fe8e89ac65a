//! Gets a machine from "has Rust" to "can run baremeter".
//!
//! It is a crate of its own because the host program calls it when it runs from a checkout, and
//! its build script calls it when it is installed.

pub mod commands;
pub mod install;
pub mod parts;
pub mod rust;
mod unpack;

use anyhow::{Context, Result};
pub use commands::{output, run};
use object::{Object, ObjectSection, SectionFlags, elf};
use std::{
    fmt,
    io::{self, Write},
    path::PathBuf,
};

/// Writes to standard error. If that is closed or full, the work goes on and keeps its exit status.
pub fn tell_partly(text: fmt::Arguments) {
    io::stderr().write_fmt(text).ok();
}

/// Writes a line to standard error, as [`tell_partly`] does. `eprintln!` would panic.
#[macro_export]
macro_rules! tell {
    ($($text:tt)*) => { $crate::tell_partly(format_args!("{}\n", format_args!($($text)*))) };
}

/// Where we keep what takes long to build or to download.
pub fn cache_folder() -> Result<PathBuf> {
    Ok(dirs::cache_dir().context("there is no home folder to keep a cache in")?.join("baremeter"))
}

/// A section of an ELF file that takes memory.
pub struct Section<'a> {
    pub name: &'a str,
    pub address: u64,
    pub size: u64,
    pub alignment: u64,
    pub writable: bool,
    pub executable: bool,
    /// Empty if it starts as zeros.
    pub bytes: &'a [u8],
}

pub fn sections<'a>(file: &object::File<'a>) -> Result<Vec<Section<'a>>> {
    let mut sections = Vec::new();
    for section in file.sections() {
        if let SectionFlags::Elf { sh_flags, .. } = section.flags()
            && sh_flags.contains(elf::SHF_ALLOC)
        {
            sections.push(Section {
                address: section.address(),
                size: section.size(),
                name: section.name()?,
                alignment: section.align(),
                writable: sh_flags.contains(elf::SHF_WRITE),
                executable: sh_flags.contains(elf::SHF_EXECINSTR),
                bytes: section.data()?,
            });
        }
    }
    Ok(sections)
}

/// The sections' bytes as they lie in memory from `base` on.
pub fn flatten<'a>(sections: impl IntoIterator<Item = &'a Section<'a>>, base: u64) -> Vec<u8> {
    let mut image = Vec::new();
    for section in sections.into_iter().filter(|section| !section.bytes.is_empty()) {
        let start = (section.address - base) as usize;
        image.resize(image.len().max(start + section.bytes.len()), 0);
        image[start..][..section.bytes.len()].copy_from_slice(section.bytes);
    }
    image
}
