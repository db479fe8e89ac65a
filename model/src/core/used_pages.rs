//! The pages of the lower half that a core has used. Each takes a table walk after the TLBs have been emptied,
//! so noting them adds nothing to the accesses that hit.

use super::walk::UNTAGGED;
use baremeter_kernels::layout::PAGE;
use foldhash::HashSet;
use std::ops::Range;

/// Twice as many as a kernel can have. Only prefetches of addresses that are not mapped could bring more.
const MOST_NOTED: usize = 2 << 20;
const UPPER_HALF: u64 = 1 << 55;

#[derive(Default)]
pub struct UsedPages {
    noted: HashSet<u64>,
    /// Those that are being handed out, from the last.
    sorted: Vec<u64>,
    /// Some may be missing.
    pub is_incomplete: bool,
}

impl UsedPages {
    pub fn note(&mut self, address: u64) {
        self.is_incomplete |= self.noted.len() == MOST_NOTED;
        if address & UPPER_HALF == 0 && !self.is_incomplete {
            self.noted.insert((address & UNTAGGED) / PAGE * PAGE);
        }
    }

    /// Forgets up to so many pages that lie in a row, and returns their addresses.
    pub fn take_run(&mut self, most: u64) -> Option<Range<u64>> {
        if self.sorted.is_empty() {
            self.sorted = std::mem::take(&mut self.noted).into_iter().collect();
            self.sorted.sort_unstable();
        }
        let mut run = self.sorted.pop().map(|last| last..last + PAGE)?;
        while let Some(page) =
            self.sorted.pop_if(|page| *page + PAGE == run.start && run.end - *page <= most * PAGE)
        {
            run.start = page;
        }
        Some(run)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_come_back_in_runs_without_their_tags_or_the_upper_half() {
        let mut used = UsedPages::default();
        for address in [0x1008, 0x2000, 0x5a00_0000_0000_3fff, 0x1010, 0x9000, u64::MAX] {
            used.note(address);
        }
        let runs: Vec<_> = std::iter::from_fn(|| used.take_run(2)).collect();
        assert_eq!(runs, [0x9000..0xa000, 0x2000..0x4000, 0x1000..0x2000]);
    }
}
