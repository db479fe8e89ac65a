//! The kernels' half of the address space, and the RAM behind it: the test regions, the stack, and
//! an upload's code and data.
//!
//! That memory has one *first state*: zeros, but for an upload's code and the first values of its
//! variables. Whoever lets a kernel write says where, so that the state can be brought back.

use super::{
    cache, cpu,
    memory::{self, KERNEL_TABLES, Memory, SPARE, STACK_SIZE, STACKS, STACKS_END, publish_descriptors},
    watchdog,
};
use aarch64_cpu::{asm::barrier, registers::*};
use alloc::vec::Vec;
use baremeter_firmware::platform::{
    board::Board,
    page_set::PageSet,
    paging::{Mapping, Permission, Root, Table, Tables},
    ram::free_chunks,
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

/// The chunks of RAM that nothing else has, always in the same order.
struct FreeRam {
    banks: Vec<Range<u64>>,
    reserved: Vec<Range<u64>>,
    image: u64,
    /// Its chunks above the image have held zeros since boot, unless we have written them.
    is_zeroed: bool,
}

impl FreeRam {
    fn chunks(&self) -> impl Iterator<Item = u64> {
        free_chunks(&self.banks, &self.reserved, self.image)
    }

    fn starts_as_zeros(&self, chunk: u64) -> bool {
        self.is_zeroed && chunk > self.image
    }

    /// How many are always in use: the regions', two of page tables, and two of stacks.
    fn fixed(&self) -> usize {
        layout::region_chunks().count() + 4
    }

    /// Those that are left for uploads.
    fn spare(&self) -> impl Iterator<Item = u64> {
        self.chunks().skip(self.fixed()).take(((SPARE.end - SPARE.start) / CHUNK) as usize)
    }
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
    /// How many bytes of [`SPARE`] are mapped. It starts with the upload as it was sent, and the
    /// upload's variables and heap follow.
    spare_mapped: u64,
    upload: Option<UploadHeader>,
    region_mapping: Mapping,
    /// The regions are mapped in whole chunks, not in pages.
    in_blocks: bool,
    /// Where memory may differ from its first state.
    written: Pages,
    /// A cache may hold any line of the regions, which matters only if their type changes.
    may_be_cached: bool,
    has_other_cores: bool,
}

fn whole_chunks(bytes: u64) -> u64 {
    bytes.next_multiple_of(CHUNK).max(CHUNK)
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
            match self.in_blocks {
                true => self.tables.map_chunk(ROOT, address, physical, self.region_mapping),
                false => self.tables.map(ROOT, address, physical, CHUNK, self.region_mapping),
            }
        }
        let stacks = chunks.nth(1).expect("`new` has counted the chunks");
        let further_stacks = chunks.next().expect("as above");
        let (built_in, stack_size) = (built_in_code(), STACK.end - STACK.start);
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
        if let Some(shape) = self.upload {
            let mut spare = self.free.spare();
            for (offset, physical) in (0..whole_chunks(shape.sent())).step_by(CHUNK as usize).zip(&mut spare)
            {
                if offset < shape.code {
                    self.tables.map(ROOT, layout::CODE + offset, physical, CHUNK, Mapping::KERNEL_CODE);
                }
            }
            let writable = Self::variables_and_heap(shape).flat_map(|range| range.step_by(CHUNK as usize));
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

    fn variables_and_heap(shape: UploadHeader) -> impl Iterator<Item = Range<u64>> {
        let variables = shape.data_address..shape.data_address + whole_chunks(shape.variables());
        [variables, layout::HEAP..layout::HEAP + shape.heap.next_multiple_of(CHUNK)].into_iter()
    }

    /// Maps the first `bytes` of [`SPARE`] to zeros, if there is that much RAM.
    fn map_spare(&mut self, bytes: u64) -> bool {
        let wanted = (self.spare_mapped..bytes).step_by(CHUNK as usize);
        let chunks: Vec<_> =
            wanted.zip(self.free.spare().skip((self.spare_mapped / CHUNK) as usize)).collect();
        for (offset, physical) in chunks {
            self.memory.map_chunk(SPARE.start + offset, physical, Mapping::DATA);
            if !self.free.starts_as_zeros(physical) {
                self.fill_with_zeros(SPARE.start + offset..SPARE.start + offset + CHUNK);
            }
            self.spare_mapped += CHUNK;
        }
        self.spare_mapped >= bytes
    }

    /// Where in [`SPARE`] the upload's heap starts.
    fn heap_offset(shape: UploadHeader) -> u64 {
        whole_chunks(shape.sent()) + whole_chunks(shape.variables())
    }

    /// Whether the upload's allocator has had to refuse since the heap had its first state.
    pub fn has_failed_to_allocate(&self) -> bool {
        let Some(shape) = self.upload.filter(|shape| shape.heap > 0) else { return false };
        // Through the harness's own mapping, since a rehearsal forbids the kernel's.
        let flag = (SPARE.start + Self::heap_offset(shape)) as *const u64;
        // SAFETY: `reserve` maps it. The read is volatile since another core may still run the kernel.
        unsafe { flag.read_volatile() != 0 }
    }

    /// Makes room for an upload, in place of the last one. Panics unless `shape` passes its check.
    pub fn reserve(&mut self, shape: UploadHeader) -> Result<(), TooLittleRam> {
        let shape = shape.check().expect("the caller has checked the shape");
        let needed = Self::heap_offset(shape) + shape.heap.next_multiple_of(CHUNK);
        if !self.map_spare(needed) {
            let what = "the kernel's code, data and heap";
            return Err(TooLittleRam { what, needed: needed >> 20, free: self.spare_mapped >> 20 });
        }
        self.reset();
        if let Some(old) = self.upload {
            self.fill_with_zeros(self.sent());
            self.fill_with_zeros(old.data_address..old.data_address + old.data);
        }
        self.upload = Some(shape);
        self.map_all();
        Ok(())
    }

    /// `bytes` are writable, and are of [`SPARE`] or of [`Self::writable`].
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
            Pages::These(set) => set.runs().map(Span::covering).for_each(cache::clean),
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
            layout::regions().map(Span::covering).for_each(cache::clean);
        }
        if (mapping, in_blocks) != (self.region_mapping, self.in_blocks) {
            (self.region_mapping, self.in_blocks) = (mapping, in_blocks);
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

    fn sent(&self) -> Range<u64> {
        SPARE.start..SPARE.start + self.upload.map_or(0, |shape| shape.sent())
    }

    /// Room for one frame of an upload, and for the bytes that [`Self::reserve`] was told of.
    pub fn upload_buffers(&mut self) -> (&mut [u8], &mut [u8]) {
        // SAFETY: `new` maps the first and `reserve` the second, they are apart, and `self` stays borrowed.
        unsafe { (Self::view(FRAME), Self::view(self.sent())) }
    }

    /// Where kernels see the upload's code.
    pub(super) fn code(&self) -> Range<u64> {
        layout::CODE..layout::CODE + self.upload.map_or(0, |shape| shape.code)
    }

    /// Makes an upload that has arrived whole ready to run. Its code is cleaned to where fetches read, and
    /// the window invalidates the instruction cache of the core that runs it.
    pub fn publish_upload(&mut self) {
        self.reset();
        self.install_data(0..u64::MAX);
        cache::clean(Span::covering(self.code()));
    }

    /// Writes the few instructions that load a kernel's arguments, and cleans them likewise.
    pub(super) fn write_generated(&mut self, address: u64, code: &[u32]) {
        let offset = address - layout::GENERATED;
        // SAFETY: `new` maps it, and `self` is borrowed.
        let page: &mut [u32] = unsafe { Self::view(GENERATED..GENERATED + PAGE) };
        page[offset as usize / 4..][..code.len()].copy_from_slice(code);
        cache::clean(Span::covering(GENERATED + offset..GENERATED + offset + size_of_val(code) as u64));
    }

    /// Gives those of the upload's variables that lie `within` these addresses their first values.
    fn install_data(&mut self, within: Range<u64>) {
        let Some(shape) = self.upload else { return };
        let start = within.start.max(shape.data_address);
        let end = within.end.min(shape.data_address + shape.data);
        if start < end {
            // SAFETY: `reserve` maps both, to different RAM, and `self` is borrowed.
            let [sent, data] = [self.sent(), start..end].map(|bytes| unsafe { Self::view::<u8>(bytes) });
            data.copy_from_slice(&sent[(shape.code + start - shape.data_address) as usize..][..data.len()]);
        }
    }
}
