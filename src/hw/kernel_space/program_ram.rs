//! Lends a Linux program the spare RAM behind its bundle, and page tables from the kernels' pool.
//!
//! The first chunks keep the program's output until the next upload. The rest is its memory, which holds zeros
//! again when it is given back.

use super::KernelSpace;
use crate::hw::{
    cache, cpu,
    memory::{KERNEL_TABLES, SPARE, publish_descriptors},
    watchdog,
};
use alloc::vec::Vec;
use baremeter_firmware::{
    linux::{Chunk, Ram},
    platform::paging::{Mapping, Root},
};
use baremeter_kernels::layout::{CHUNK, PAGE, Span};
use baremeter_protocol::process::{MAX_OUTPUT, Protection};
use core::ops::Range;

/// Beyond so many pages, the whole TLB is flushed. Linux draws such a line too.
const MOST_PAGES_FLUSHED: u64 = 32;

/// The page tables of a [`ProgramRam`], which map nothing but its RAM.
#[derive(Clone, Copy)]
pub struct ProgramTables(u64);

impl ProgramTables {
    pub(in crate::hw) fn root_address(self) -> u64 {
        self.0
    }
}

pub struct ProgramRam<'a> {
    space: &'a mut KernelSpace,
    root: Root,
    /// Where in [`SPARE`] its first chunk is.
    offset: u64,
    /// The physical address of each chunk.
    chunks: Vec<u64>,
}

/// What one run of a program has.
pub struct Loan<'a> {
    pub bundle: &'a [u8],
    /// For standard output and standard error.
    pub output: [&'a mut [u8]; 2],
    pub ram: ProgramRam<'a>,
}

impl KernelSpace {
    /// The upload, if it is a program's.
    pub fn bundle(&mut self) -> &[u8] {
        self.upload_buffers().1
    }

    /// Keeps so many bytes of each stream. `None` if there is no room for that.
    pub fn lend_to_program(&mut self, output_limits: [u32; 2]) -> Option<Loan<'_>> {
        self.forget_output();
        let start = SPARE.start + Self::heap_offset(self.upload?);
        let [first, second] = output_limits.map(|limit| u64::from(limit.min(MAX_OUTPUT)));
        if !self.map_spare(start + first + second - SPARE.start) {
            return None;
        }
        self.output = [start..start + first, start + first..start + first + second];
        // SAFETY: `map_spare` has mapped them. They lie apart from each other and from the program's chunks,
        // and `self` stays borrowed.
        let output = self.output.clone().map(|bytes| unsafe { Self::view(bytes) });
        // SAFETY: the same.
        let bundle = unsafe { Self::view(self.sent()) };
        Some(Loan { bundle, output, ram: self.lend_ram() })
    }

    /// The RAM behind the upload and the output that is kept.
    pub fn lend_ram(&mut self) -> ProgramRam<'_> {
        let after_upload = self.upload.map_or(0, Self::heap_offset);
        let offset = after_upload.max(self.output[1].end - SPARE.start).next_multiple_of(CHUNK);
        ProgramRam { root: self.tables.add_root(), space: self, offset, chunks: Vec::new() }
    }

    /// Says how many bytes the program has written to each stream.
    pub fn note_output(&mut self, written: [u64; 2]) {
        for (kept, written) in self.output.iter_mut().zip(written) {
            kept.end = kept.end.min(kept.start.saturating_add(written));
        }
    }

    /// What has been kept of the last program's standard output and standard error.
    pub fn output(&mut self) -> [&[u8]; 2] {
        // SAFETY: `lend_to_program` has mapped them, unless they are empty, and `self` stays borrowed.
        self.output.clone().map(|bytes| &*unsafe { Self::view::<u8>(bytes) })
    }

    pub(super) fn forget_output(&mut self) {
        for kept in core::mem::replace(&mut self.output, NO_OUTPUT) {
            self.fill_with_zeros(kept);
        }
    }
}

pub(super) const NO_OUTPUT: [Range<u64>; 2] = [SPARE.start..SPARE.start, SPARE.start..SPARE.start];

impl ProgramRam<'_> {
    pub fn tables(&self) -> ProgramTables {
        ProgramTables(self.space.tables.address_of(self.root.0))
    }

    /// Where the harness sees a chunk.
    fn addresses(&self, chunk: Chunk) -> Range<u64> {
        assert!(chunk < self.chunks.len());
        let start = SPARE.start + self.offset + chunk as u64 * CHUNK;
        start..start + CHUNK
    }

    /// Takes its RAM and its page tables out of every cache.
    pub fn clean(&mut self) {
        for chunk in 0..self.chunks.len() {
            watchdog::feed();
            cache::clean(Span::covering(self.addresses(chunk)));
        }
        let table = |index: usize| KERNEL_TABLES + super::FIRST_TABLE + index as u64 * PAGE;
        cache::clean(Span::covering(table(self.root.0)..table(self.space.tables.used())));
    }
}

impl Drop for ProgramRam<'_> {
    /// The next run must not find in a cache what this one has used.
    fn drop(&mut self) {
        self.clean();
        self.space.tables.remove_root(self.root);
    }
}

impl Ram for ProgramRam<'_> {
    fn provide(&mut self, chunk: Chunk) -> bool {
        let offset = self.offset + chunk as u64 * CHUNK;
        let is_new = offset >= self.space.spare_mapped;
        let physical = self.space.free.spare().nth((offset / CHUNK) as usize);
        let Some(physical) = physical.filter(|_| self.space.map_spare(offset + CHUNK)) else { return false };
        self.chunks.push(physical);
        // It may just have been filled with zeros, and must be as cold as it will be in later runs.
        if is_new && !self.space.free.starts_as_zeros(physical) {
            cache::clean(Span::covering(self.addresses(chunk)));
        }
        true
    }

    fn bytes(&mut self, chunk: Chunk) -> &mut [u8] {
        watchdog::feed();
        // SAFETY: `provide` has mapped it, `self` stays borrowed, and the program is stopped while Rust runs.
        unsafe { KernelSpace::view(self.addresses(chunk)) }
    }

    fn make_tables(&mut self, address: u64) -> bool {
        self.space.tables.make_path(self.root, address)
    }

    fn map(&mut self, pages: Range<u64>, chunk: Chunk, protection: Protection) {
        let size = pages.end - pages.start;
        let tables = &mut self.space.tables;
        let was_mapped = pages.clone().step_by(PAGE as usize).any(|page| tables.is_mapped(self.root, page));
        // A page keeps its RAM and its type, so no break is needed before the new descriptor is made.
        tables.map(
            self.root,
            pages.start,
            self.chunks[chunk] + pages.start % CHUNK,
            size,
            Mapping::of_program(protection),
        );
        publish_descriptors();
        if was_mapped && size > MOST_PAGES_FLUSHED * PAGE {
            cpu::flush_local_tlb();
        } else if was_mapped {
            for page in pages.step_by(PAGE as usize) {
                cpu::flush_local_page(page);
            }
        }
    }

    fn publish_code(&mut self, chunk: Chunk, offsets: Range<usize>) {
        let start = self.addresses(chunk).start;
        cache::publish_code(start + offsets.start as u64..start + offsets.end as u64);
    }
}
