//! System calls on RAM that is only vectors. The numbers are those of Linux's `asm-generic` headers.

use super::{
    features::{Core, id},
    *,
};
use baremeter_kernels::layout::{CHUNK, PAGE};
use baremeter_protocol::process::{File, Protection, STACK, StartUp};
use core::ops::Range;
use proptest::prelude::*;
use std::collections::{BTreeMap, HashSet};
use syscalls::Errno;

const MEMORY: u64 = 24 << 20;
const BREAK: u64 = 0x50_0000;
/// Somewhere in the stack.
const BUFFER: u64 = STACK.start + 0x1000;
const PATH: u64 = STACK.start;
const AT_FDCWD: u64 = -100i64 as u64;
const ANONYMOUS: u64 = 0x22;
const CREATE_READ_WRITE: u64 = 0x42;
const INPUT: &[u8] = b"0123456789";

#[derive(Default)]
struct Vectors {
    chunks: Vec<Vec<u8>>,
    tables: HashSet<u64>,
    pages: BTreeMap<u64, Chunk>,
}

impl Ram for &mut Vectors {
    fn provide(&mut self, chunk: Chunk) -> bool {
        assert_eq!(chunk, self.chunks.len());
        self.chunks.push(vec![0; CHUNK as usize]);
        true
    }

    fn bytes(&mut self, chunk: Chunk) -> &mut [u8] {
        &mut self.chunks[chunk]
    }

    fn make_tables(&mut self, address: u64) -> bool {
        self.tables.insert(address / CHUNK);
        true
    }

    fn map(&mut self, pages: Range<u64>, chunk: Chunk, protection: Protection) {
        assert!(self.tables.contains(&(pages.start / CHUNK)) && pages.end <= STACK.end);
        for page in pages.step_by(PAGE as usize) {
            if protection.is_empty() {
                self.pages.remove(&page)
            } else {
                self.pages.insert(page, chunk)
            };
        }
    }

    fn publish_code(&mut self, _: Chunk, _: Range<usize>) {}
}

type Tested<'a, 'b> = Process<'a, &'b mut Vectors>;

/// Does `work` with a program that has a stack and the file `input`. Returns its standard output.
fn with_process(work: impl FnOnce(&mut Tested)) -> Vec<u8> {
    let manifest = Manifest {
        contents: std::iter::once(0..INPUT.len() as u32).collect(),
        files: vec![File { path: b"/baremeter/work/input", content: 0 }],
        arguments: vec![b"/baremeter/test"],
        start_up: StartUp { program_break: BREAK, ..StartUp::default() },
        memory: MEMORY,
        ..Manifest::default()
    };
    let features = Features::new(|_| 0, Core::default());
    let mut ram = Vectors::default();
    let mut kept = vec![0; 8];
    let output = [Output::new(&mut kept), Output::new(&mut [])];
    let mut process = Process::new(&manifest, INPUT, &features, &mut ram, output);
    process.load(INPUT).unwrap();
    process.space.write(PATH, b"input\0new\0").unwrap();
    work(&mut process);

    // The page tables allow just what the areas do, and no two chunks of addresses share their RAM.
    let pages = process.space.ram().pages.clone();
    let areas = process.space.areas_in(&(0..STACK.end)).iter().filter(|area| !area.protection.is_empty());
    assert!(areas.flat_map(|area| (area.start..area.end).step_by(PAGE as usize)).eq(pages.keys().copied()));
    let owners: HashSet<_> = pages.iter().map(|(page, chunk)| (page / CHUNK, chunk)).collect();
    assert_eq!(owners.len(), pages.values().collect::<HashSet<_>>().len());
    process.space.wipe();
    assert!(ram.chunks.len() as u64 * CHUNK <= MEMORY);
    let zeros = vec![0; CHUNK as usize];
    assert!(ram.chunks.iter().all(|chunk| *chunk == zeros), "the RAM is not left as it was found");
    kept
}

fn try_call(process: &mut Tested, number: u64, arguments: &[u64]) -> Result<u64, End> {
    let mut registers = Registers::default();
    registers.x[..arguments.len()].copy_from_slice(arguments);
    registers.x[8] = number;
    process.system_call(&mut registers).map(|()| registers.x[0])
}

fn call(process: &mut Tested, call: Sysno, arguments: &[u64]) -> Result<u64, Errno> {
    let answer = try_call(process, call.id() as u64, arguments).unwrap();
    Errno::from_ret(answer as usize).map(|value| value as u64)
}

fn bytes_at<const N: usize>(process: &mut Tested, address: u64) -> [u8; N] {
    let mut bytes = [0; N];
    process.space.read(address, &mut bytes).unwrap();
    bytes
}

#[test]
fn a_given_file_can_be_changed_and_a_new_one_read_back() {
    let output = with_process(|process| {
        let given = call(process, Sysno::openat, &[AT_FDCWD, PATH, 2]).unwrap();
        let new = call(process, Sysno::openat, &[AT_FDCWD, PATH + 6, CREATE_READ_WRITE]).unwrap();
        assert_eq!([given, new], [3, 4]);
        assert_eq!(call(process, Sysno::pwrite64, &[given, PATH, 2, 9]), Ok(2));
        assert_eq!(call(process, Sysno::read, &[given, BUFFER, 100]), Ok(11));
        assert_eq!(&bytes_at(process, BUFFER), b"012345678in");
        assert_eq!(call(process, Sysno::pwrite64, &[new, BUFFER, 3, CHUNK - 1]), Ok(3));
        assert_eq!(call(process, Sysno::pread64, &[new, BUFFER, 100, CHUNK - 2]), Ok(4));
        assert_eq!(&bytes_at(process, BUFFER), b"\x00012");
        assert_eq!(call(process, Sysno::write, &[1, BUFFER + 1, 10]), Ok(10));
        assert_eq!(process.written(), [10, 0]);
    });
    assert_eq!(output, b"01245678");
}

#[test]
fn memory_keeps_its_bytes_when_it_moves_and_is_zeros_when_it_comes_back() {
    with_process(|process| {
        let first = call(process, Sysno::mmap, &[0, PAGE, 3, ANONYMOUS]).unwrap();
        process.space.write(first, b"kept").unwrap();
        let moved = call(process, Sysno::mremap, &[first, PAGE, 3 * CHUNK, 1]).unwrap();
        assert_eq!(&bytes_at(process, moved), b"kept");
        assert_eq!(call(process, Sysno::mmap, &[0, PAGE, 3, ANONYMOUS]), Ok(first));
        assert_eq!(bytes_at(process, first), [0; 4]);
    });
}

#[test]
fn only_memory_that_may_be_accessed_counts_towards_the_limit() {
    with_process(|process| {
        let reserved = call(process, Sysno::mmap, &[0, 1 << 40, 0, ANONYMOUS]).unwrap();
        assert_eq!(call(process, Sysno::mprotect, &[reserved, CHUNK, 3]), Ok(0));
        assert!(process.refusals.notes().is_empty());
        assert_eq!(call(process, Sysno::mprotect, &[reserved, MEMORY, 3]), Err(Errno::ENOMEM));
        assert_eq!(call(process, Sysno::brk, &[BREAK + MEMORY]), Ok(BREAK));
        assert!(process.refusals.notes()[0].contains("refused memory"));
    });
}

#[test]
fn a_bad_pointer_or_descriptor_gives_its_errno() {
    with_process(|process| {
        assert_eq!(call(process, Sysno::write, &[1, 0, 1]), Err(Errno::EFAULT));
        assert_eq!(call(process, Sysno::write, &[1, STACK.end - 1, 2]), Err(Errno::EFAULT));
        assert_eq!(call(process, Sysno::write, &[1, BUFFER, u64::MAX]), Err(Errno::EFAULT));
        assert_eq!(call(process, Sysno::write, &[9, BUFFER, 1]), Err(Errno::EBADF));
        assert_eq!(call(process, Sysno::openat, &[AT_FDCWD, PATH + 6, 0]), Err(Errno::ENOENT));
        assert_eq!(call(process, Sysno::socket, &[]), Err(Errno::ENOSYS));
        let notes = process.refusals.notes();
        assert!(
            notes[0].ends_with("ENOSYS: socket") && notes[1].starts_with("it looked for new,"),
            "{notes:?}"
        );
    });
}

#[test]
fn the_features_of_a_neoverse_n1_are_those_that_linux_reports_on_it() {
    let read = |number| match number {
        id::PFR0 => 0x1100_0000_1011_1112,
        id::PFR1 => 0x20,
        id::ISAR0 => 0x0000_1000_1021_1120,
        id::ISAR1 => 0x0010_0001,
        _ => 0,
    };
    // fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp ssbs
    assert_eq!(Features::new(read, Core::default()).hwcaps(), [0x1011_9fff, 0]);
}

/// Values at and around the edges that the calls check.
fn argument() -> impl Strategy<Value = u64> {
    let edges =
        [0, PAGE, CHUNK, BREAK, PATH, PATH + 6, BUFFER, STACK.end, 1 << 30, 1 << 63, AT_FDCWD, ANONYMOUS];
    let mapped = (1..4u64).prop_map(|pages| baremeter_protocol::process::MMAP_END - pages * PAGE);
    prop_oneof![
        6 => 0..6u64,
        8 => prop::sample::select(edges.to_vec()),
        2 => (prop::sample::select(edges.to_vec()), -2..3i64).prop_map(|(edge, by)| edge.wrapping_add_signed(by)),
        2 => mapped,
        1 => Just(CREATE_READ_WRITE),
        1 => any::<u64>(),
    ]
}

fn number() -> impl Strategy<Value = u64> {
    use Sysno::*;
    let stateful =
        [mmap, munmap, mremap, mprotect, madvise, brk, openat, write, pwrite64, read, ftruncate, unlinkat];
    prop_oneof![0..300u64, prop::sample::select(stateful.to_vec()).prop_map(|call| call.id() as u64)]
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn no_call_panics_or_leaves_the_tables_wrong(calls in prop::collection::vec((number(), [argument(), argument(), argument(), argument(), argument(), argument()]), 400)) {
        with_process(|process| {
            call(process, Sysno::openat, &[AT_FDCWD, PATH, 2]).unwrap();
            call(process, Sysno::openat, &[AT_FDCWD, PATH + 6, CREATE_READ_WRITE]).unwrap();
            call(process, Sysno::mmap, &[0, 3 * PAGE, 3, ANONYMOUS]).unwrap();
            for (number, arguments) in calls {
                // A call that ends the program changes nothing, so the rest can follow.
                try_call(process, number, &arguments).ok();
            }
        });
    }
}
