//! A set of pages, small enough for the firmware's heap however they are scattered.

use alloc::vec::Vec;
use baremeter_kernels::layout::{CHUNK, PAGE};
use core::ops::Range;

const PAGES_IN_A_CHUNK: u64 = CHUNK / PAGE;

struct Chunk {
    address: u64,
    /// A bit for each of its pages.
    bits: [u64; PAGES_IN_A_CHUNK as usize / 64],
}

impl Chunk {
    fn has(&self, page: u64) -> bool {
        self.bits[page as usize / 64] >> (page % 64) & 1 == 1
    }

    /// The first page from `start` on that is in the set, or that is not; past the last if there is none.
    fn find(&self, start: u64, is_in_set: bool) -> u64 {
        let mut page = start;
        while page < PAGES_IN_A_CHUNK {
            let word = self.bits[page as usize / 64];
            let wanted = if is_in_set { word } else { !word } >> (page % 64);
            if wanted != 0 {
                return page + u64::from(wanted.trailing_zeros());
            }
            page = (page + 1).next_multiple_of(64);
        }
        PAGES_IN_A_CHUNK
    }

    fn runs(&self) -> impl Iterator<Item = Range<u64>> {
        let mut end = 0;
        core::iter::from_fn(move || {
            let start = self.find(end, true);
            end = self.find(start, false);
            (start < end).then(|| self.address + start * PAGE..self.address + end * PAGE)
        })
    }
}

/// The chunks that have a page in the set, in order of address.
#[derive(Default)]
pub struct PageSet(Vec<Chunk>);

impl PageSet {
    fn position(&self, address: u64) -> Result<usize, usize> {
        self.0.binary_search_by_key(&(address / CHUNK * CHUNK), |chunk| chunk.address)
    }

    /// Adds the page that holds `address`.
    pub fn insert(&mut self, address: u64) {
        let index = self.position(address).unwrap_or_else(|index| {
            self.0.insert(index, Chunk { address: address / CHUNK * CHUNK, bits: Default::default() });
            index
        });
        let page = address % CHUNK / PAGE;
        self.0[index].bits[page as usize / 64] |= 1 << (page % 64);
    }

    pub fn contains(&self, address: u64) -> bool {
        self.position(address).is_ok_and(|index| self.0[index].has(address % CHUNK / PAGE))
    }

    /// The addresses of its pages, in order. Neighbours in one chunk are joined.
    pub fn runs(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().flat_map(Chunk::runs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::BTreeSet;

    #[test]
    fn neighbours_are_joined_up_to_the_end_of_their_chunk() {
        let mut set = PageSet::default();
        for page in (60..600).chain([3]) {
            set.insert(page * PAGE + 7);
        }
        let runs: Vec<_> = set.runs().map(|run| (run.start / PAGE, run.end / PAGE)).collect();
        assert_eq!(runs, [(3, 4), (60, 512), (512, 600)]);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn the_runs_hold_each_page_once(addresses in prop::collection::vec(0..3 * CHUNK, 0..900), other in 0..3 * CHUNK) {
            let mut set = PageSet::default();
            for &address in &addresses {
                set.insert(address);
            }
            let pages: BTreeSet<u64> = addresses.iter().map(|address| address / PAGE * PAGE).collect();
            prop_assert_eq!(set.contains(other), pages.contains(&(other / PAGE * PAGE)));
            prop_assert!(set.runs().flat_map(|run| run.step_by(PAGE as usize)).eq(pages));
        }
    }
}
