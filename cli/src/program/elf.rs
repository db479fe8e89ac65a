//! Reads a Linux executable or a shared library, as far as loading it needs. Any file gives one or a reason.

use crate::files;
use baremeter_kernels::layout::PAGE;
use baremeter_protocol::{
    bad,
    input::BadInput,
    process::{FilePlace, Protection, Segment},
};
use object::{
    LittleEndian as LE, Object, ObjectSection, elf,
    read::elf::{Dyn, FileHeader, ProgramHeader},
};
use std::path::{Path, PathBuf};

/// Debug information can make a file much larger than what is loaded of it.
const MAX_FILE: u64 = 2 << 30;
/// No segment may reach further, which leaves room to move a position-independent file.
const MAX_ADDRESS: u64 = 1 << 44;
const MAX_SEGMENTS: usize = 64;

type Header = elf::FileHeader64<LE>;

pub struct Elf {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub is_position_independent: bool,
    pub entry: u64,
    /// At the addresses that it was linked for, and with a content that is yet to be given.
    pub segments: Vec<Segment>,
    /// Where the program headers are in the file, and how many there are.
    pub program_headers: u64,
    pub program_header_count: u16,
    /// The path of its dynamic loader.
    pub loader: Option<String>,
    pub own_name: Option<String>,
    pub needed: Vec<String>,
    /// The folders that it names for its libraries.
    pub run_path: Vec<String>,
}

fn machine_name(machine: elf::Machine) -> String {
    match machine {
        elf::EM_X86_64 => "x86-64".into(),
        elf::EM_386 => "32-bit x86".into(),
        elf::EM_ARM => "32-bit Arm".into(),
        elf::EM_RISCV => "RISC-V".into(),
        elf::EM_AARCH64 => "big-endian or ILP32 AArch64".into(),
        other => format!("ELF's machine {}", other.0),
    }
}

/// The errors here continue a sentence that starts with the file's name.
fn check_machine(bytes: &[u8]) -> Result<(), BadInput> {
    let cure = "build it for AArch64 Linux, as with aarch64-linux-gnu-gcc";
    match *bytes {
        [0x7f, b'E', b'L', b'F', class, order, ref rest @ ..] => {
            let machine = *rest
                .get(12..)
                .and_then(<[u8]>::first_chunk)
                .ok_or_else(|| damaged("its header is cut short"))?;
            let is_little = order == elf::ELFDATA2LSB.0;
            let machine = elf::Machine(if is_little {
                u16::from_le_bytes(machine)
            } else {
                u16::from_be_bytes(machine)
            });
            if machine == elf::EM_AARCH64 && class == elf::ELFCLASS64.0 && is_little {
                return Ok(());
            }
            Err(bad!("is for {}; {cure}", machine_name(machine)))
        }
        [b'#', b'!', ..] => Err(bad!("is a script; run its interpreter, with the script after --")),
        _ => Err(bad!("is not an ELF file; {cure}")),
    }
}

fn damaged(why: impl std::fmt::Display) -> BadInput {
    bad!("is a damaged ELF file: {why}")
}

fn read_segment(header: &elf::ProgramHeader64<LE>, file_length: usize) -> Result<Segment, BadInput> {
    let offset = header.p_offset(LE);
    let address = header.p_vaddr(LE);
    let file_size = header.p_filesz(LE);
    let memory_size = header.p_memsz(LE);
    if offset.saturating_add(file_size) > file_length as u64 {
        return Err(damaged("it ends in the middle of a segment"));
    }
    if file_size > memory_size
        || offset % PAGE != address % PAGE
        || address.saturating_add(memory_size) > MAX_ADDRESS
    {
        return Err(damaged("a segment has an impossible address or size"));
    }
    let mut protection = Protection::empty();
    for (flag, own) in
        [(elf::PF_R, Protection::READ), (elf::PF_W, Protection::WRITE), (elf::PF_X, Protection::EXECUTE)]
    {
        protection.set(own, header.p_flags(LE).contains(flag));
    }
    let from = FilePlace { content: 0, offset };
    Ok(Segment { from, address, file_size, memory_size, protection: protection.bits() })
}

impl Elf {
    pub fn read(path: &Path) -> Result<Self, BadInput> {
        Self::parse(path, files::read(path, MAX_FILE)?).map_err(|why| bad!("{} {why}", path.display()))
    }

    fn parse(path: &Path, bytes: Vec<u8>) -> Result<Self, BadInput> {
        check_machine(&bytes)?;
        let data = &bytes[..];
        let header = Header::parse(data).map_err(damaged)?;
        let kind = header.e_type(LE);
        if kind != elf::ET_EXEC && kind != elf::ET_DYN {
            return Err(bad!("is not linked; an object's name ends in .o"));
        }
        let headers = header.program_headers(LE, data).map_err(damaged)?;
        let is_loaded =
            |header: &&elf::ProgramHeader64<LE>| header.p_type(LE) == elf::PT_LOAD && header.p_memsz(LE) > 0;
        let segments = headers.iter().filter(is_loaded).map(|header| read_segment(header, bytes.len()));
        let mut file = Self {
            path: path.into(),
            bytes: Vec::new(),
            is_position_independent: kind == elf::ET_DYN,
            entry: header.e_entry(LE),
            segments: segments.collect::<Result<_, _>>()?,
            program_headers: header.e_phoff(LE),
            program_header_count: header.e_phnum(LE),
            loader: None,
            own_name: None,
            needed: Vec::new(),
            run_path: Vec::new(),
        };
        if !(1..=MAX_SEGMENTS).contains(&file.segments.len()) {
            return Err(damaged(format_args!("it has {} segments to load", file.segments.len())));
        }
        for header in headers {
            if let Some(loader) = header.interpreter(LE, data).map_err(damaged)? {
                file.loader = Some(String::from_utf8_lossy(loader).into());
            }
            if let Some(entries) = header.dynamic(LE, data).map_err(damaged)? {
                file.read_dynamic(entries, data)
                    .ok_or_else(|| damaged("its list of libraries cannot be read"))?;
            }
        }
        Ok(Self { bytes, ..file })
    }

    /// By the segments alone, as the loader does, since a file need have no sections.
    fn read_dynamic(&mut self, entries: &[elf::Dyn64<LE>], data: &[u8]) -> Option<()> {
        let entries = || entries.iter().take_while(|entry| entry.d_tag(LE) != elf::DT_NULL);
        let table = entries().find(|entry| entry.d_tag(LE) == elf::DT_STRTAB);
        let table = table.and_then(|entry| self.offset_of(entry.d_val(LE)));
        for entry in entries() {
            let text = || {
                let bytes = data.get(table?.checked_add(entry.d_val(LE))? as usize..)?;
                Some(std::ffi::CStr::from_bytes_until_nul(bytes).ok()?.to_string_lossy().into_owned())
            };
            match entry.d_tag(LE) {
                elf::DT_NEEDED => self.needed.push(text()?),
                elf::DT_SONAME => self.own_name = Some(text()?),
                elf::DT_RPATH | elf::DT_RUNPATH => self.run_path.extend(text()?.split(':').map(String::from)),
                _ => {}
            }
        }
        Some(())
    }

    /// Where in the file the byte is that was linked for this address.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let within = address.checked_sub(segment.address).filter(|&within| within < segment.file_size)?;
            Some(segment.from.offset + within)
        })
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let within =
                offset.checked_sub(segment.from.offset).filter(|&within| within < segment.file_size)?;
            Some(segment.address + within)
        })
    }

    /// The address behind its last segment.
    pub fn end(&self) -> u64 {
        self.segments.iter().map(|segment| segment.address + segment.memory_size).max().unwrap_or(0)
    }

    /// The file without its symbols and debug information, which lie behind all that is loaded.
    pub fn loaded_bytes(&self) -> &[u8] {
        let ends = self.segments.iter().map(|segment| segment.from.offset + segment.file_size);
        &self.bytes[..ends.max().unwrap_or(0) as usize]
    }

    pub fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// The compilers that have left their names in it.
    pub fn compilers(&self) -> Vec<String> {
        let file = object::File::parse(&*self.bytes).ok();
        let comment = file.as_ref().and_then(|file| file.section_by_name(".comment")?.data().ok());
        let names = comment.unwrap_or_default().split(|&byte| byte == 0).map(String::from_utf8_lossy);
        // A linker's line may have the path that it was built in.
        names.filter(|name| !name.is_empty() && !name.starts_with("Linker:")).map(String::from).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, sample::Index};

    /// A header, and program headers for a segment, a loader and a dynamic section that names one library.
    fn small_file() -> Vec<u8> {
        let ident = [u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\x00"), 0];
        let header = [3 | 183 << 16 | 1 << 32, 0x100, 64, 0, 64 << 32 | 56 << 48, 3];
        let load = [1 | 5 << 32, 0, 0, 0, 304, 0x2000, 0x1000];
        let loader = [3 | 4 << 32, 280, 280, 280, 8, 8, 1];
        let dynamic = [2 | 4 << 32, 232, 232, 232, 48, 48, 8];
        let entries = [5, 288, 1, 1, 0, 0];
        let words = [&ident[..], &header, &load, &loader, &dynamic, &entries].concat();
        words.iter().flat_map(|word| word.to_le_bytes()).chain(*b"/lib/ld\0\0libc.so.6\0\0\0\0\0\0").collect()
    }

    #[test]
    fn the_loader_and_the_libraries_are_found_with_no_sections() {
        let file = Elf::parse(Path::new("a"), small_file()).unwrap();
        assert_eq!((file.loader.as_deref(), &file.needed[..]), (Some("/lib/ld"), &["libc.so.6".into()][..]));
        assert_eq!(file.end(), 0x2000);
    }

    proptest! {
        #![proptest_config(crate::seeded(5000))]

        #[test]
        fn a_damaged_file_gives_segments_that_lie_in_it_or_a_reason(edits in prop::collection::vec(any::<(Index, u8)>(), 1..5), length: Option<Index>) {
            let mut bytes = small_file();
            for (at, byte) in edits {
                *at.get_mut(&mut bytes) = byte;
            }
            bytes.truncate(length.map_or(usize::MAX, |length| length.index(bytes.len())));
            if let Ok(file) = Elf::parse(Path::new("a"), bytes) {
                prop_assert!(file.loaded_bytes().len() <= file.bytes.len() && file.end() <= MAX_ADDRESS);
                file.compilers();
            }
        }
    }
}
