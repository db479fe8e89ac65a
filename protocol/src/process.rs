//! A Linux program on its way to the firmware, and what comes back from it besides the log.
//!
//! The host reads the ELF files and finds the libraries. What it uploads is a *bundle*: a [`Manifest`] that
//! says how to start the program, and then the contents of its files.

use alloc::{string::String, vec::Vec};
use core::ops::Range;
use serde::{Deserialize, Serialize};

/// Where Linux puts these on AArch64 when it does not randomise addresses.
pub const STACK: Range<u64> = (1 << 48) - (8 << 20)..1 << 48;
pub const PIE_ADDRESS: u64 = 0xaaaa_aaaa_0000;
/// `mmap` works downwards from here. The gap up to the stack makes a stack overflow a fault.
pub const MMAP_END: u64 = STACK.end - (128 << 20);
/// Nothing can be mapped below this, so that a null pointer faults.
pub const LOWEST_ADDRESS: u64 = 0x1_0000;

/// It is the same for every program, so that no count depends on where a checkout lies.
pub const WORKING_FOLDER: &[u8] = b"/baremeter/work";

/// The firmware keeps its tables for all of these in a heap of 1 MiB.
pub const MAX_FILES: usize = 1024;
pub const MAX_PATH: usize = 1024;
pub const MAX_ARGUMENTS: usize = 4096;
/// One for each bit of [`Regions`].
pub const MAX_REGIONS: usize = 128;
/// Of standard output and standard error each.
pub const MAX_OUTPUT: u32 = 64 << 20;

/// The most bytes in one reply to `report`.
pub const REPORT_PIECE: usize = 16 << 10;

/// A bit for each region, numbered in the order in which they first start. A counted function is region 0.
pub type Regions = u128;

/// The immediates of the `SVC` instructions that mean something to the firmware. Linux ignores an immediate,
/// and a mark makes the harmless call `getppid` there.
pub mod svc {
    /// `x0` points to the region's name, and `x1` is its length.
    pub const START: u16 = 0xb001;
    pub const STOP: u16 = 0xb002;
    pub const BREAKPOINT: u16 = 0xb003;

    pub const fn instruction(immediate: u16) -> u32 {
        0xd400_0001 | (immediate as u32) << 5
    }

    /// `MOV X8, #173`, which stands before the `SVC` of each mark.
    pub const BEFORE_MARK: u32 = 0xd280_15a8;
}

bitflags::bitflags! {
    /// As `mmap` takes it.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Protection: u8 {
        const READ = 1;
        const WRITE = 2;
        const EXECUTE = 4;
    }
}

/// A byte of a file, which is known by its index in [`Manifest::contents`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FilePlace {
    pub content: u16,
    pub offset: u64,
}

/// Several paths may share a content, as hard links do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct File<'a> {
    /// As [`absolute_path`] gives it.
    pub path: &'a [u8],
    pub content: u16,
}

/// A loadable segment of the program or of its loader, at its final address.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Segment {
    pub from: FilePlace,
    pub address: u64,
    pub file_size: u64,
    pub memory_size: u64,
    /// The bits of a [`Protection`].
    pub protection: u8,
}

/// The addresses with which a program starts.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct StartUp {
    /// The loader's entry point if there is a loader, and otherwise the same as `entry`.
    pub first_instruction: u64,
    pub entry: u64,
    /// 0 for a static program.
    pub loader: u64,
    pub program_headers: u64,
    pub program_header_count: u16,
    /// Where the heap of `brk` starts.
    pub program_break: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest<'a> {
    /// Where each lies in the bytes that follow the manifest.
    pub contents: Vec<Range<u32>>,
    #[serde(borrow)]
    pub files: Vec<File<'a>>,
    pub standard_input: Option<u16>,
    pub segments: Vec<Segment>,
    pub start_up: StartUp,
    /// The first is the program's own path.
    pub arguments: Vec<&'a [u8]>,
    pub environment: Vec<&'a [u8]>,
    /// The entry points of each function that a plan may count. Clones and instances have one each.
    pub functions: Vec<Vec<FilePlace>>,
    /// Where `setjmp` and its kin start, and `_Unwind_SetIP`. They show where a function may be left for.
    pub setjmp: Vec<FilePlace>,
    pub set_landing_pad: Vec<FilePlace>,
    /// The most RAM that it may use, with its stack and the files that it writes.
    pub memory: u64,
    /// How many bytes are kept of standard output, and of standard error.
    pub output_limits: [u32; 2],
    /// An exit status besides 0 that is no failure.
    pub accepted_status: u8,
    /// The names of its regions start with its own, since other programs are measured beside it.
    pub qualifies_regions: bool,
}

impl<'a> Manifest<'a> {
    /// The first bytes of a bundle.
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, MAGIC.to_vec()).expect("a vector has room for anything")
    }

    /// The manifest of a bundle, and the bytes that follow it.
    pub fn decode(bundle: &'a [u8]) -> Option<(Self, &'a [u8])> {
        postcard::take_from_bytes(bundle.strip_prefix(MAGIC)?).ok()
    }
}

/// Starts a bundle, so that a kernel's code is never taken for one.
const MAGIC: &[u8] = b"baremeter bundle";

/// Code that was mapped from a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MappedCode {
    pub addresses: Range<u64>,
    pub from: FilePlace,
}

/// What the host needs to know of a program's run, besides its counts. The firmware sends it, and then the
/// bytes that were kept of standard output and of standard error.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// The name of each region's result. Empty if the whole run was counted.
    pub regions: Vec<String>,
    pub code: Vec<MappedCode>,
    /// If it failed: the instruction that it was at, and then the calls that led there, as far as they are known.
    pub backtrace: Vec<u64>,
    /// How many bytes it wrote to standard output and to standard error, kept or not.
    pub written: [u64; 2],
}

impl Report {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("a vector has room for anything")
    }

    /// Also returns the bytes that follow it.
    pub fn decode(bytes: &[u8]) -> Option<(Self, &[u8])> {
        postcard::take_from_bytes(bytes).ok()
    }

    /// Where in its file the code at `address` is.
    pub fn file_place(&self, address: u64) -> Option<FilePlace> {
        let code = self.code.iter().find(|code| code.addresses.contains(&address))?;
        Some(FilePlace { offset: code.from.offset + (address - code.addresses.start), ..code.from })
    }
}

/// `path` from the root, with no `.`, `..` or repeated `/` in it. The root itself is empty. A program sees
/// no symbolic links, so the text alone decides.
pub fn absolute_path(folder: &[u8], path: &[u8]) -> Vec<u8> {
    let mut whole = if path.starts_with(b"/") { Vec::new() } else { folder.to_vec() };
    for name in path.split(|&byte| byte == b'/') {
        match name {
            b"" | b"." => {}
            b".." => whole.truncate(whole.iter().rposition(|&byte| byte == b'/').unwrap_or(0)),
            _ => {
                whole.push(b'/');
                whole.extend(name);
            }
        }
    }
    whole
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_resolved_by_its_text() {
        for (path, whole) in [("x", "/a/b/x"), ("./x//y/", "/a/b/x/y"), ("../../../x", "/x"), ("/x/..", "")] {
            assert_eq!(absolute_path(b"/a/b", path.as_bytes()), whole.as_bytes(), "{path}");
        }
    }
}
