//! The RAM that the kernels' half is made of.

use crate::hw::memory::SPARE;
use alloc::vec::Vec;
use baremeter_firmware::platform::ram::free_chunks;
use baremeter_kernels::layout::{self, CHUNK};
use core::ops::Range;

/// The chunks of RAM that nothing else has, always in the same order.
pub struct FreeRam {
    pub banks: Vec<Range<u64>>,
    pub reserved: Vec<Range<u64>>,
    pub image: u64,
    /// The chunks above the image have held zeros since boot, unless we have written them.
    pub is_zeroed: bool,
}

impl FreeRam {
    pub fn chunks(&self) -> impl Iterator<Item = u64> {
        free_chunks(&self.banks, &self.reserved, self.image)
    }

    pub fn starts_as_zeros(&self, chunk: u64) -> bool {
        self.is_zeroed && chunk > self.image
    }

    /// How many chunks are always in use: the regions', two of page tables, and two of stacks.
    pub fn fixed(&self) -> usize {
        layout::region_chunks().count() + 4
    }

    /// The chunks that are left for uploads.
    pub fn spare(&self) -> impl Iterator<Item = u64> {
        self.chunks().skip(self.fixed()).take(((SPARE.end - SPARE.start) / CHUNK) as usize)
    }
}
