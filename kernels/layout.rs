//! The addresses that kernels see.
//!
//! Kernels own the lower half of the address space, so a stray access is a clean fault. Their
//! regions are virtual: Arm's page stores to addresses that are devices, or nothing, on boards.

use alloc::vec::Vec;
use core::ops::Range;

pub const PAGE: u64 = 4096;
/// The line size that kernels step by, as on Arm's page.
pub const LINE: u64 = 64;
/// RAM is taken in aligned chunks of this size, so regions collide in every cache whose ways are
/// no larger, as they would at their virtual addresses.
pub const CHUNK: u64 = 2 << 20;

/// The big test region, which a kernel gets in `x0`.
pub const REGION: u64 = 0x3_c000_0000;
pub const REGION_SIZE: u64 = 64 << 20;

/// The built-in kernels.
pub const BUILT_IN: u64 = 0x0800_0000;
/// A page for the code that the firmware writes to load a kernel's arguments.
pub const GENERATED: u64 = 0x0810_0000;
/// An uploaded kernel's code and constants, behind the empty kernel that it is compared with.
pub const CODE: u64 = 0x1000_0000;
/// Its variables.
pub const DATA: u64 = 0x1020_0000;
/// Its heap, whose first word is not 0 once an allocation has failed.
pub const HEAP: u64 = 0x8_0000_0000;

/// The kernels' stack ends at the end of a chunk, so its top line is in the last set of any
/// cache, away from sets 0 to 63 where the suite's stores land.
pub const STACK: Range<u64> = 0x2000_0000 - (256 << 10)..0x2000_0000;

/// Nothing that can be written lies within this distance below a stack, so a frame that is too large is a fault.
pub const STACK_GUARD: u64 = 128 << 20;

/// The most cores that can run together.
pub const MAX_RANKS: usize = 8;

/// The stack of a core that runs together with others, by its rank. Each has a GiB of its own, and the
/// first level of the walks for all of them reads one line.
pub const fn stack_of(rank: usize) -> Range<u64> {
    let end = if rank == 0 { STACK.end } else { ((rank as u64 + 1) << 30) - CHUNK };
    end - (STACK.end - STACK.start)..end
}

/// Every test region: 2 MiB at each multiple of 1 GiB, and the big one last.
pub fn regions() -> impl Iterator<Item = Range<u64>> {
    let small = (1..REGION >> 30).map(|gib| gib << 30..(gib << 30) + CHUNK);
    small.chain(core::iter::once(REGION..REGION + REGION_SIZE))
}

/// The address of each chunk of the test regions.
pub fn region_chunks() -> impl Iterator<Item = u64> {
    regions().flat_map(|region| region.step_by(CHUNK as usize))
}

/// The addresses of `range`, cut at the end of each chunk.
pub fn in_chunks(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let chunks = (range.start / CHUNK * CHUNK..range.end).step_by(CHUNK as usize);
    chunks.map(move |chunk| chunk.max(range.start)..(chunk + CHUNK).min(range.end))
}

/// `count` addresses, `stride` apart. The window's assembly reads this layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Span {
    pub start: u64,
    pub count: u64,
    pub stride: u64,
}

impl Span {
    /// Every line that `range` touches.
    pub fn covering(range: Range<u64>) -> Self {
        let start = range.start / LINE * LINE;
        Self { start, count: (range.end - start).div_ceil(LINE), stride: LINE }
    }

    /// Consecutive lines and the rest of the last page, into which a prefetcher may run.
    pub fn lines(start: u64, count: u64) -> Self {
        Self::covering(start..(start + count * LINE).next_multiple_of(PAGE))
    }

    pub fn addresses(self) -> impl Iterator<Item = u64> {
        (0..self.count).map(move |i| self.start + i * self.stride)
    }

    /// An address in each page that it touches. A span of lines must start with a page, or lie within one.
    pub fn pages(self) -> impl Iterator<Item = u64> {
        let step = (PAGE / self.stride).max(1);
        (0..self.count.div_ceil(step)).map(move |i| self.start + i * step * self.stride)
    }

    pub fn is_in_a_region(self) -> bool {
        let last = self.start + self.count.saturating_sub(1) * self.stride;
        regions().any(|region| region.contains(&self.start) && region.contains(&last))
    }
}

/// Adds the line at `address` to `spans`, unless one of them has it.
pub fn add_line(spans: &mut Vec<Span>, address: u64) {
    let line = address / LINE * LINE;
    let touches = |span: &&mut Span| (span.start..=span.start + span.count * LINE).contains(&line);
    match spans.iter_mut().rev().find(touches) {
        Some(span) => span.count = span.count.max((line - span.start) / LINE + 1),
        None => spans.push(Span::covering(line..line + LINE)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn the_regions_need_92_mib() {
        assert_eq!(region_chunks().count() as u64 * CHUNK, (14 * 2 + 64) * MIB);
    }

    #[test]
    fn neighbouring_lines_join_one_span() {
        let mut spans = Vec::new();
        for address in [8, 4096, 16, 64, 4100] {
            add_line(&mut spans, address);
        }
        assert_eq!(spans, [Span::covering(0..128), Span::covering(4096..4160)]);
    }
}
