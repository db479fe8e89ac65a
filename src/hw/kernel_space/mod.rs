//! The kernels' half of the address space, and the RAM behind it: the test regions, the stack, and
//! an upload's code and data.
//!
//! That memory has one *first state*: zeros, but for an upload's code and the first values of its
//! variables. Whoever lets a kernel write says where, so that the state can be brought back.

mod free_ram;
mod program_ram;
mod upload;

use super::{
    cache, cpu,
    memory::{self, KERNEL_TABLES, Memory, STACK_SIZE, STACKS, STACKS_END, publish_descriptors},
    watchdog,
};
use aarch64_cpu::{asm::barrier, registers::*};
use alloc::vec::Vec;
use baremeter_firmware::platform::{
    board::Board,
    page_set::PageSet,
    paging::{Mapping, Permission, Root, Table, Tables},
};
use baremeter_kernels::{
    layout::{self, CHUNK, MAX_RANKS, PAGE, STACK, Span},
    ring::Ring,
};
use baremeter_protocol::{
    plan::MemoryType,
    transfer::{UploadHeader, frame},
};
use core::{
    arch::asm,
    ops::Range,
    slice,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};
use free_ram::FreeRam;
pub use program_ram::{Loan, ProgramRam, ProgramTables};
use upload::whole_chunks;

const ROOT: Root = Root(0);
static ROOT_ADDRESS: AtomicU64 = AtomicU64::new(0);

/// The rest of the chunk of stacks: the harness's view of `layout::GENERATED`, room for a frame
/// of an upload, and at the very end the kernels' stack.
const GENERATED: u64 = STACKS_END + PAGE;
const FRAME: Range<u64> = GENERATED + PAGE..GENERATED + PAGE + (frame::MAX_PAYLOAD + frame::OVERHEAD) as u64;
const _: () = assert!(FRAME.end.next_multiple_of(PAGE) <= STACKS + CHUNK - (STACK.end - STACK.start));

/// Where in their chunk the tables start. From 0, the root would lie in an L2 set that the eight
/// streams of `write_eviction` fill exactly; from here, no table that the suite walks does.
const FIRST_TABLE: u64 = 6 * PAGE;

/// The chunks of the smallest upload.
const UPLOAD_CHUNKS: usize = 2;
const _: () = assert!(MAX_RANKS as u64 * (STACK.end - STACK.start) <= CHUNK);

#[derive(Debug, thiserror::Error)]
#[error("{what} need {needed} MiB of RAM in aligned 2 MiB pieces, and only {free} MiB are free")]
pub struct TooLittleRam {
    what: &'static str,
    needed: u64,
    free: u64,
}

/// Gives this core the kernels' half in place of the boot stub's identity map.
pub fn enter() {
    TTBR0_EL1.set(ROOT_ADDRESS.load(Relaxed));
    barrier::isb(barrier::SY); // Or the TLB could refill from the old tables after the flush.
    cpu::flush_local_tlb();
}

fn flush_every_tlb() {
    barrier::dsb(barrier::ISHST); // Or a TLB could refill from the old descriptors.
    // SAFETY: dropping TLB entries changes no mapping.
    unsafe { asm!("tlbi vmalle1is", "dsb ish", "isb", options(nostack)) };
}

pub(super) fn built_in_code() -> Range<u64> {
    layout::BUILT_IN..symbol!("__kernels_end") - symbol!("__kernels_start") + layout::BUILT_IN
}

/// Some of the pages that kernels may write.
pub enum Pages {
    These(PageSet),
    All,
}

impl Default for Pages {
    fn default() -> Self {
        Self::These(PageSet::default())
    }
}

impl Pages {
    pub fn insert(&mut self, address: u64) {
        if let Self::These(set) = self {
            set.insert(address);
        }
    }

    pub fn contains(&self, address: u64) -> bool {
        match self {
            Self::These(set) => set.contains(address),
            Self::All => true,
        }
    }
}

/// The one owner of the memory that kernels use. Rust looks at that memory only while no kernel can write it.
pub struct KernelSpace {
    pub memory: Memory,
    tables: Tables<'static>,
    free: FreeRam,
    /// How many bytes of [`memory::SPARE`] are mapped. It starts with the upload as it was sent, and the
    /// upload's variables and heap follow.
    spare_mapped: u64,
    upload: Option<UploadHeader>,
    /// Where the bytes are that the last Linux program wrote to standard output and to standard error.
    output: [Range<u64>; 2],
    region_mapping: Mapping,
    /// The regions are mapped in whole chunks, not in pages.
    in_blocks: bool,
    /// Where memory may differ from its first state.
    written: Pages,
    /// A cache may hold any line of the regions, which matters only if their type changes.
    may_be_cached: bool,
    has_other_cores: bool,
}

impl KernelSpace {
    /// Takes free RAM, and maps everything of `layout` but an upload. `is_zeroed` promises that the
    /// RAM above the image holds zeros.
    pub fn new(mut memory: Memory, board: &Board, is_zeroed: bool) -> Result<Self, TooLittleRam> {
        let occupied = memory.occupied();
        let free = FreeRam {
            banks: board.ram.clone(),
            image: occupied[0].start,
            reserved: [&board.reserved[..], &occupied].concat(),
            is_zeroed,
        };
        let needed = free.fixed() + UPLOAD_CHUNKS;
        let chunks: Vec<u64> = free.chunks().take(needed).collect();
        let after_regions = chunks.get(layout::region_chunks().count()..needed);
        let Some(&[tables, stacks, _further_stacks, further_tables, ..]) = after_regions else {
            return Err(TooLittleRam {
                what: "the test regions",
                needed: 2 * needed as u64,
                free: 2 * chunks.len() as u64,
            });
        };
        for bottom in (0..board.cpus.len()).map(|core| Memory::stack_top(core) - STACK_SIZE) {
            memory.map(bottom, bottom - STACKS + stacks, STACK_SIZE, Mapping::DATA);
        }
        memory.map(GENERATED, GENERATED - STACKS + stacks, FRAME.end - GENERATED, Mapping::DATA);
        memory.map_chunk(KERNEL_TABLES, tables, Mapping::DATA);
        memory.map_chunk(KERNEL_TABLES + CHUNK, further_tables, Mapping::DATA);
        // SAFETY: the chunks have just been mapped, and there is one `Memory` and so one `KernelSpace`.
        let pool = unsafe {
            slice::from_raw_parts_mut(
                (KERNEL_TABLES + FIRST_TABLE) as *mut Table,
                ((2 * CHUNK - FIRST_TABLE) / PAGE) as usize,
            )
        };
        ROOT_ADDRESS.store(tables + FIRST_TABLE, Relaxed);
        let in_first_chunk = ((CHUNK - FIRST_TABLE) / PAGE) as usize;
        let tables = Tables::new(pool, tables + FIRST_TABLE, 0).extended(in_first_chunk, further_tables);
        let is_all_zeros = chunks.iter().all(|&chunk| free.starts_as_zeros(chunk));
        let mut space = Self {
            memory,
            tables,
            free,
            spare_mapped: 0,
            upload: None,
            output: program_ram::NO_OUTPUT,
            region_mapping: Mapping::KERNEL_DATA,
            in_blocks: false,
            written: if is_all_zeros { Pages::default() } else { Pages::All },
            may_be_cached: false,
            has_other_cores: board.cpus.len() > 1,
        };
        space.map_all();
        Ok(space)
    }

    /// Writes the page tables afresh. No other core uses them while the boot core is here.
    fn map_all(&mut self) {
        // Break before make: no core may ever hold two types, or two pages, for one address.
        self.tables.clear();
        flush_every_tlb();
        let mut chunks = self.free.chunks();
        for (address, physical) in layout::region_chunks().zip(&mut chunks) {
            if self.in_blocks {
                self.tables.map_chunk(ROOT, address, physical, self.region_mapping);
            } else {
                self.tables.map(ROOT, address, physical, CHUNK, self.region_mapping);
            }
        }
        let stacks = chunks.nth(1).expect("`new` has counted the chunks");
        let further_stacks = chunks.next().expect("as above");
        let built_in = built_in_code();
        let stack_size = STACK.end - STACK.start;
        for (address, physical, size, mapping) in [
            (
                built_in.start,
                memory::physical(symbol!("__kernels_start")),
                built_in.end - built_in.start,
                Mapping::KERNEL_CODE,
            ),
            (layout::GENERATED, GENERATED - STACKS + stacks, PAGE, Mapping::KERNEL_CODE),
            (STACK.start, stacks + CHUNK - stack_size, stack_size, Mapping::KERNEL_DATA),
        ] {
            self.tables.map(ROOT, address, physical, size, mapping);
        }
        // On every machine and before the upload, so that each table's address, and so its place in the
        // caches, depends neither on the number of cores nor on the last upload.
        for rank in 1..MAX_RANKS {
            let physical = further_stacks + rank as u64 * stack_size;
            self.tables.map(ROOT, layout::stack_of(rank).start, physical, stack_size, Mapping::KERNEL_DATA);
        }
        if let Some(header) = self.upload {
            let mut spare = self.free.spare();
            for (offset, physical) in (0..whole_chunks(header.sent())).step_by(CHUNK as usize).zip(&mut spare)
            {
                if offset < header.code {
                    self.tables.map(ROOT, layout::CODE + offset, physical, CHUNK, Mapping::KERNEL_CODE);
                }
            }
            let writable = Self::variables_and_heap(header).flat_map(|range| range.step_by(CHUNK as usize));
            for (address, physical) in writable.zip(spare) {
                self.tables.map(ROOT, address, physical, CHUNK, Mapping::KERNEL_DATA);
            }
        }
        publish_descriptors();
        enter();
        if self.has_other_cores {
            // Or another core's walks would find the tables in this core's caches, which no sweep of its own empties.
            let start = KERNEL_TABLES + FIRST_TABLE;
            cache::clean(Span::covering(start..start + self.tables.used() as u64 * PAGE));
        }
    }

    /// `bytes` are writable, and are of [`memory::SPARE`] or of [`Self::writable`].
    fn fill_with_zeros(&mut self, bytes: Range<u64>) {
        // SAFETY: all callers pass RAM that `self` owns and has mapped, and `self` is borrowed.
        unsafe { Self::view::<u8>(bytes) }.fill(0);
    }

    /// The addresses of these pages, in runs that each lie within one chunk.
    pub(super) fn runs<'a>(&self, pages: &'a Pages) -> impl Iterator<Item = Range<u64>> + use<'a> {
        let (some, all) = match pages {
            Pages::These(set) => (Some(set.runs()), None),
            Pages::All => (None, Some(self.writable().flat_map(layout::in_chunks))),
        };
        some.into_iter().flatten().chain(all.into_iter().flatten())
    }

    /// Gives these pages, which must be writable, their first state.
    pub(super) fn restore(&mut self, pages: &Pages) {
        for run in self.runs(pages) {
            watchdog::feed();
            self.fill_with_zeros(run.clone());
            self.install_data(run);
        }
    }

    /// Says where a kernel has written or may write, for the next [`Self::reset`].
    pub fn note_written(&mut self, pages: Pages) {
        self.written = match core::mem::take(&mut self.written) {
            Pages::These(earlier) => {
                let mut pages = pages;
                for page in earlier.runs().flat_map(|run| run.step_by(PAGE as usize)) {
                    pages.insert(page);
                }
                pages
            }
            Pages::All => Pages::All,
        };
    }

    /// Gives all memory its first state.
    pub fn reset(&mut self) {
        let written = core::mem::take(&mut self.written);
        cpu::flush_local_tlb(); // It may hold a page as read-only, from another core's measurement.
        self.restore(&written);
        match written {
            Pages::These(set) => {
                for run in set.runs() {
                    cache::clean(Span::covering(run));
                }
            }
            // Cleaning so much takes long, and is seldom needed.
            Pages::All => self.may_be_cached = true,
        }
    }

    /// Gives the test regions this type and returns it as MAIR writes it.
    pub fn set_region_type(&mut self, memory: MemoryType, in_blocks: bool) -> u8 {
        let mapping = match memory {
            MemoryType::Cacheable => Mapping::KERNEL_DATA,
            MemoryType::NonCacheable => Mapping::KERNEL_UNCACHED,
        };
        if mapping != self.region_mapping && core::mem::take(&mut self.may_be_cached) {
            for region in layout::regions() {
                cache::clean(Span::covering(region));
            }
        }
        if (mapping, in_blocks) != (self.region_mapping, self.in_blocks) {
            self.region_mapping = mapping;
            self.in_blocks = in_blocks;
            self.map_all();
        }
        mapping.attribute()
    }

    pub fn link(&mut self, ring: &Ring) {
        self.written = Pages::All;
        self.may_be_cached = true;
        ring.link(self.big_region());
    }

    /// Everything that a kernel may write.
    pub(super) fn writable(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let of_upload = self.upload.into_iter().flat_map(Self::variables_and_heap);
        layout::regions().chain((0..MAX_RANKS).map(layout::stack_of)).chain(of_upload)
    }

    /// Changes what may be done with some of [`Self::writable`]. The caller flushes the TLB.
    pub(super) fn permit(&mut self, pages: Range<u64>, permission: Permission) {
        self.tables.permit(ROOT, pages, permission);
        publish_descriptors();
    }

    /// Unmaps all kernels' code on every core, until [`Self::restore_code`].
    pub(super) fn withdraw_code(&mut self) {
        self.permit_code(Permission::Nothing);
        flush_every_tlb();
    }

    pub(super) fn restore_code(&mut self) {
        self.permit_code(Permission::Read);
    }

    fn permit_code(&mut self, permission: Permission) {
        for code in [built_in_code(), self.code()] {
            self.permit(code.start..code.end.next_multiple_of(PAGE), permission);
        }
    }

    /// The addresses of the descriptors that translate a kernel's address.
    pub fn descriptors(&self, address: u64) -> [u64; 4] {
        self.tables.path(ROOT, address).map(|descriptor| &raw const *descriptor as u64)
    }

    /// # Safety
    /// The bytes are mapped to RAM that `self` owns, and no other view of them is in use.
    unsafe fn view<'a, T: From<u8>>(bytes: Range<u64>) -> &'a mut [T] {
        // SAFETY: the caller's promise; any bytes are a valid integer.
        unsafe {
            slice::from_raw_parts_mut(
                bytes.start as *mut T,
                (bytes.end - bytes.start) as usize / size_of::<T>(),
            )
        }
    }

    pub fn big_region(&mut self) -> &mut [u64] {
        // SAFETY: `map_all` maps it, and `self` stays borrowed.
        unsafe { Self::view(layout::REGION..layout::REGION + layout::REGION_SIZE) }
    }

    /// Writes the few instructions that load a kernel's arguments, and cleans them likewise.
    pub(super) fn write_generated(&mut self, address: u64, code: &[u32]) {
        let offset = address - layout::GENERATED;
        // SAFETY: `new` maps it, and `self` is borrowed.
        let page: &mut [u32] = unsafe { Self::view(GENERATED..GENERATED + PAGE) };
        page[offset as usize / 4..][..code.len()].copy_from_slice(code);
        cache::clean(Span::covering(GENERATED + offset..GENERATED + offset + size_of_val(code) as u64));
    }
}
