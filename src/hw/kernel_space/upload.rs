//! Where an upload lies: as it was sent, then its variables, then its heap, all in [`SPARE`].

use super::{FRAME, KernelSpace, TooLittleRam};
use crate::hw::{cache, memory::SPARE};
use alloc::vec::Vec;
use baremeter_firmware::platform::paging::Mapping;
use baremeter_kernels::layout::{self, CHUNK, Span};
use baremeter_protocol::transfer::UploadHeader;
use core::ops::Range;

pub(super) fn whole_chunks(bytes: u64) -> u64 {
    bytes.next_multiple_of(CHUNK).max(CHUNK)
}

impl KernelSpace {
    pub(super) fn variables_and_heap(header: UploadHeader) -> impl Iterator<Item = Range<u64>> {
        let variables = header.data_address..header.data_address + whole_chunks(header.variables());
        [variables, layout::HEAP..layout::HEAP + header.heap.next_multiple_of(CHUNK)].into_iter()
    }

    /// Maps the first `bytes` of [`SPARE`] to zeros, if there is that much RAM.
    pub(super) fn map_spare(&mut self, bytes: u64) -> bool {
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
    pub(super) fn heap_offset(header: UploadHeader) -> u64 {
        whole_chunks(header.sent()) + whole_chunks(header.variables())
    }

    /// Whether the upload's allocator has had to refuse since the heap had its first state.
    pub fn has_failed_to_allocate(&self) -> bool {
        let Some(header) = self.upload.filter(|header| header.heap > 0) else { return false };
        // Through the harness's own mapping, since a rehearsal forbids the kernel's.
        let flag = (SPARE.start + Self::heap_offset(header)) as *const u64;
        // SAFETY: `reserve` maps it. The read is volatile since another core may still run the kernel.
        unsafe { flag.read_volatile() != 0 }
    }

    /// Makes room for an upload, in place of the last one. Panics unless `header` passes its check.
    pub fn reserve(&mut self, header: UploadHeader) -> Result<(), TooLittleRam> {
        let header = header.check().expect("the caller has checked the header");
        let needed = Self::heap_offset(header) + header.heap.next_multiple_of(CHUNK);
        if !self.map_spare(needed) {
            let what = "the kernel's code, data and heap";
            return Err(TooLittleRam { what, needed: needed >> 20, free: self.spare_mapped >> 20 });
        }
        self.reset();
        self.forget_output();
        if let Some(old) = self.upload {
            self.fill_with_zeros(self.sent());
            self.fill_with_zeros(old.data_address..old.data_address + old.data);
        }
        self.upload = Some(header);
        self.map_all();
        Ok(())
    }

    pub(super) fn sent(&self) -> Range<u64> {
        SPARE.start..SPARE.start + self.upload.map_or(0, |header| header.sent())
    }

    /// Room for one frame of an upload, and for the bytes that [`Self::reserve`] was told of.
    pub fn upload_buffers(&mut self) -> (&mut [u8], &mut [u8]) {
        // SAFETY: `new` maps the first and `reserve` the second, they are apart, and `self` stays borrowed.
        unsafe { (Self::view(FRAME), Self::view(self.sent())) }
    }

    /// Where kernels see the upload's code.
    pub(in crate::hw) fn code(&self) -> Range<u64> {
        layout::CODE..layout::CODE + self.upload.map_or(0, |header| header.code)
    }

    /// Makes an upload that has arrived whole ready to run. Its code is cleaned to where fetches read, and
    /// the window invalidates the instruction cache of the core that runs it.
    pub fn publish_upload(&mut self) {
        self.reset();
        self.install_data(0..u64::MAX);
        cache::clean(Span::covering(self.code()));
    }

    /// Gives those of the upload's variables that lie `within` these addresses their first values.
    pub(super) fn install_data(&mut self, within: Range<u64>) {
        let Some(header) = self.upload else { return };
        let start = within.start.max(header.data_address);
        let end = within.end.min(header.data_address + header.data);
        if start < end {
            // SAFETY: `reserve` maps both, to different RAM, and `self` is borrowed.
            let [sent, data] = [self.sent(), start..end].map(|bytes| unsafe { Self::view::<u8>(bytes) });
            data.copy_from_slice(&sent[(header.code + start - header.data_address) as usize..][..data.len()]);
        }
    }
}
