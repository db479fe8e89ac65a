//! Makes the UEFI application: the loader, its boot arguments and the Image in one PE file.
//!
//! The loader is an ELF file that `uefi/loader.ld` has laid out for this. The format is that of Microsoft's
//! PE specification, and each number in it is little-endian.

use anyhow::{Context, Result, ensure};
use baremeter_protocol::bad;
use baremeter_setup::{flatten, sections};
use object::{Object, ObjectSection, ObjectSymbol};
use std::{fs::File, io::Read, path::Path};

/// Sections start on a page, in the file and in memory, so that UEFI can protect each as it asks.
const PAGE: usize = 4096;
/// The DOS header ends with the offset of the PE header. Between the two lies our mark, and then one byte: how many
/// folders `flash` has made for this file. Undoing so needs nothing but the partition.
const DOS_HEADER_SIZE: usize = 0x40;
const MARK: &[u8] = b"baremeter's UEFI loader\0";
const PE_HEADER: usize = 0x80;

/// A section's characteristics.
const CODE: u32 = 0x20;
const DATA: u32 = 0x40;
const DISCARDABLE: u32 = 0x0200_0000;
const EXECUTABLE: u32 = 0x2000_0000;
const READABLE: u32 = 0x4000_0000;
const WRITABLE: u32 = 0x8000_0000;

struct Section {
    name: &'static [u8; 8],
    /// Its offset from the start of the loaded application.
    address: usize,
    /// Its size when loaded. What `bytes` lacks of that is zeros.
    size: usize,
    bytes: Vec<u8>,
    characteristics: u32,
}

impl Section {
    fn size_in_file(&self) -> usize {
        self.bytes.len().next_multiple_of(PAGE)
    }

    fn next_address(&self) -> usize {
        (self.address + self.size).next_multiple_of(PAGE)
    }
}

/// A file that grows field by field.
struct Output(Vec<u8>);

impl Output {
    fn u16(&mut self, value: usize) {
        self.0.extend((value as u16).to_le_bytes());
    }

    fn u32(&mut self, value: usize) {
        self.0.extend((value as u32).to_le_bytes());
    }

    fn zeros(&mut self, count: usize) {
        self.0.resize(self.0.len() + count, 0);
    }
}

/// The places in the loader that hold an address, in the form in which UEFI adds the load address to each.
fn base_relocations(loader: &object::File) -> Result<Vec<u8>> {
    const R_AARCH64_RELATIVE: u64 = 1027;
    const IMAGE_REL_BASED_DIR64: usize = 10;
    let table = loader.section_by_name(".rela.dyn").context("the UEFI loader has no relocations")?.data()?;
    let mut places = Vec::new();
    for [place, kind, _addend] in table.as_chunks::<8>().0.as_chunks().0 {
        ensure!(u64::from_le_bytes(*kind) == R_AARCH64_RELATIVE, "the UEFI loader needs a dynamic linker");
        places.push(u64::from_le_bytes(*place) as usize);
    }
    places.sort_unstable();
    let mut blocks = Output(Vec::new());
    for in_page in places.chunk_by(|one, other| one / PAGE == other / PAGE) {
        // An entry of 0 does nothing, and keeps the next block aligned.
        let entries = in_page.len().next_multiple_of(2);
        blocks.u32(in_page[0] / PAGE * PAGE);
        blocks.u32(8 + 2 * entries);
        for place in in_page {
            blocks.u16((IMAGE_REL_BASED_DIR64 << 12) | (place % PAGE));
        }
        blocks.zeros(2 * (entries - in_page.len()));
    }
    Ok(blocks.0)
}

/// The code, the data, the arguments with the Image, and the relocations.
fn lay_out(loader: &object::File, image: &[u8], arguments: &str) -> Result<[Section; 4]> {
    let address_of = |name: &str| {
        let symbol = loader.symbol_by_name(name).with_context(|| format!("the UEFI loader has no {name}"));
        symbol.map(|symbol| symbol.address() as usize)
    };
    let payload_address = address_of("__arguments")?;
    let room = address_of("__image")? - payload_address;
    if arguments.len() >= room {
        return Err(bad!("the boot arguments are longer than the limit of {} characters", room - 1).into());
    }
    let mut payload = arguments.as_bytes().to_vec();
    payload.resize(room, 0);
    payload.extend(image);
    let image_size = image.get(16..).and_then(<[u8]>::first_chunk).context("the Image has no header")?;
    let payload = Section {
        name: b".image\0\0",
        address: payload_address,
        size: room + (u64::from_le_bytes(*image_size) as usize).next_multiple_of(PAGE),
        bytes: payload,
        characteristics: DATA | READABLE,
    };

    let all = sections(loader)?;
    let code = flatten(all.iter().filter(|section| section.executable), PAGE as u64);
    let code = Section {
        name: b".text\0\0\0",
        address: PAGE,
        size: code.len().next_multiple_of(PAGE),
        bytes: code,
        characteristics: CODE | READABLE | EXECUTABLE,
    };
    let data = Section {
        name: b".data\0\0\0",
        address: code.next_address(),
        size: payload.address - code.next_address(),
        bytes: flatten(all.iter().filter(|section| !section.executable), code.next_address() as u64),
        characteristics: DATA | READABLE | WRITABLE,
    };
    let relocations = base_relocations(loader)?;
    let relocations = Section {
        name: b".reloc\0\0",
        address: payload.next_address(),
        size: relocations.len(),
        bytes: relocations,
        characteristics: DATA | READABLE | DISCARDABLE,
    };
    Ok([code, data, payload, relocations])
}

fn add_pe_headers(file: &mut Output, sections: &[Section; 4], entry: usize) {
    const ARM64: usize = 0xaa64;
    const EXECUTABLE_WITH_LARGE_ADDRESSES: usize = 0x22;
    const PE32_PLUS: usize = 0x20b;
    const EFI_APPLICATION: usize = 10;
    const NX_COMPATIBLE: usize = 0x100;
    /// The last of these is that of the relocations.
    const DIRECTORIES: usize = 6;
    let [code, data @ ..] = sections;
    let [.., relocations] = sections;

    file.0.extend(b"PE\0\0");
    file.u16(ARM64);
    file.u16(sections.len());
    file.zeros(12); // The time, and the symbol table.
    file.u16(112 + 8 * DIRECTORIES); // The size of the optional header, which follows.
    file.u16(EXECUTABLE_WITH_LARGE_ADDRESSES);

    file.u16(PE32_PLUS);
    file.zeros(2); // The linker's version.
    file.u32(code.size_in_file());
    file.u32(data.iter().map(Section::size_in_file).sum());
    file.zeros(4); // The size of sections that hold only zeros.
    file.u32(entry);
    file.u32(code.address);
    file.zeros(8); // The address that it is linked for.
    file.u32(PAGE); // The sections' alignment in memory,
    file.u32(PAGE); // and in the file.
    file.zeros(16); // Versions.
    file.u32(relocations.next_address()); // Its size when loaded.
    file.u32(PAGE); // The size of all headers.
    file.zeros(4); // A checksum, which UEFI ignores.
    file.u16(EFI_APPLICATION);
    file.u16(NX_COMPATIBLE);
    file.zeros(36); // The sizes of a stack and a heap, and flags.
    file.u32(DIRECTORIES);
    file.zeros(8 * (DIRECTORIES - 1));
    file.u32(relocations.address);
    file.u32(relocations.size);

    let mut offset = PAGE;
    for section in sections {
        file.0.extend(section.name);
        for field in [section.size, section.address, section.size_in_file(), offset] {
            file.u32(field);
        }
        file.zeros(12); // What only object files have.
        file.u32(section.characteristics as usize);
        offset += section.size_in_file();
    }
}

/// A UEFI application that boots our Image.
pub struct Application(Vec<u8>);

impl Application {
    pub fn new(loader: &[u8], image: &[u8], arguments: &str) -> Result<Self> {
        let loader = object::File::parse(loader)?;
        let sections = lay_out(&loader, image, arguments)?;
        let mut file = Output(b"MZ".into());
        file.0.resize(DOS_HEADER_SIZE - 4, 0);
        file.u32(PE_HEADER);
        file.0.extend(MARK);
        file.0.resize(PE_HEADER, 0);
        add_pe_headers(&mut file, &sections, loader.entry() as usize);
        file.0.resize(PAGE, 0);
        for section in &sections {
            file.0.extend(&section.bytes);
            file.zeros(section.size_in_file() - section.bytes.len());
        }
        Ok(Self(file.0))
    }

    /// The file, with a note of how many folders have been made for it.
    pub fn file(&self, folders_made: u8) -> Vec<u8> {
        let mut file = self.0.clone();
        file[DOS_HEADER_SIZE + MARK.len()] = folders_made;
        file
    }

    /// That note, if the file at `path` is an application of ours.
    pub fn folders_made_for(path: &Path) -> Option<u8> {
        let mut start = [0; PE_HEADER];
        if !path.is_file() {
            return None;
        }
        File::open(path).and_then(|mut file| file.read_exact(&mut start)).ok()?;
        start[DOS_HEADER_SIZE..].strip_prefix(MARK)?.first().copied()
    }
}
