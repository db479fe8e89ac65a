//! Fits the object that the `runtime` crate is built into to one link.

use crate::parts::Parts;
use anyhow::Result;
use object::{
    build::elf::{Builder, SectionData},
    elf,
};
use std::collections::HashSet;

/// The object, less the functions that the user defines too. Its own calls of those then reach the
/// user's, so `strdup` takes its memory from the `malloc` whose `free` will get it.
pub fn without(defined_by_user: &HashSet<&str>) -> Result<Vec<u8>> {
    let bytes = Parts::get()?.runtime;
    let mut object = Builder::read(&*bytes)?;
    for symbol in object.symbols.iter_mut().filter(|symbol| symbol.st_bind() == elf::STB_GLOBAL) {
        if defined_by_user.contains(&*symbol.name.to_string()) {
            symbol.section = None;
            symbol.st_value = 0;
            symbol.st_size = 0;
            symbol.set_st_info(elf::STB_GLOBAL, elf::STT_NOTYPE);
        } else if symbol.section.is_some() {
            // A member of the compiler's libraries may have it beside something that the kernel needs.
            symbol.set_st_info(elf::STB_WEAK, symbol.st_type());
        }
    }
    // Its lines are in files that the user does not have.
    for section in object.sections.iter_mut() {
        section.delete = section.name.starts_with(b".debug");
    }
    object.delete_orphans();
    // LLVM keeps the names of sections among those of symbols, and the writer wants them apart.
    let names = object.sections.add();
    names.name = ".shstrtab".into();
    names.sh_type = elf::SHT_STRTAB;
    names.data = SectionData::SectionString;
    let mut fitted = Vec::new();
    object.write(&mut fitted)?;
    Ok(fitted)
}
