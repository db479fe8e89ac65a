//! Fits the object that the `runtime` crate is built into to one link.

use crate::parts::Parts;
use anyhow::Result;
use object::{
    build::elf::{Builder, SectionData},
    elf,
};
use std::collections::HashSet;

/// Rust's archives have weak definitions of these, and ours must win over those.
const ALSO_IN_RUST: [&str; 6] = ["memcpy", "memmove", "memset", "memcmp", "bcmp", "strlen"];

/// The object with weak definitions, so that the user's win over them. Its own calls then reach the
/// user's too, so `strdup` takes its memory from the `malloc` whose `free` will get it.
pub fn yielding_to(defined_by_user: &HashSet<&str>) -> Result<Vec<u8>> {
    let bytes = Parts::get()?.runtime;
    let mut object = Builder::read(&*bytes)?;
    for symbol in &mut object.symbols {
        let name = symbol.name.to_string();
        let must_win = ALSO_IN_RUST.contains(&&*name) && !defined_by_user.contains(&*name);
        if symbol.st_bind() == elf::STB_GLOBAL && symbol.section.is_some() && !must_win {
            symbol.set_st_info(elf::STB_WEAK, symbol.st_type());
        }
    }
    // Its lines are in files that the user does not have.
    for section in object.sections.iter_mut() {
        section.delete = section.name.starts_with(b".debug") || section.name.starts_with(b".rela.debug");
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
