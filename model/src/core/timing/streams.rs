//! Which pages a real prefetcher would have reached ahead of time.
//!
//! The caches' prefetcher starts afresh in each page and never runs far ahead, since it may not read the clock. A real
//! one keeps a long stream so far ahead that only bandwidth limits it. So once a stream has covered most of one page,
//! the lines of the next are timed as if they had been asked for long before.

use crate::memory::LINE;
use baremeter_kernels::layout::PAGE;

const REMEMBERED: usize = 61;
/// So many prefetches in a page make a long stream.
const DENSE: u64 = PAGE / LINE / 2;

#[derive(Clone, Copy, Default)]
struct Page {
    /// Of its virtual address.
    number: u64,
    prefetches: u64,
    /// When the last line was asked for.
    last: u64,
    is_ahead: bool,
}

pub struct Streams {
    pages: [Page; REMEMBERED],
    /// A stream that rests for so many cycles has ended.
    patience: u64,
}

impl Streams {
    pub fn new(memory_latency: u64) -> Self {
        Self { pages: [Page::default(); REMEMBERED], patience: 4 * memory_latency }
    }

    fn live(&self, number: u64, now: u64) -> Option<Page> {
        Some(self.pages[number as usize % REMEMBERED])
            .filter(|page| page.number == number && now <= page.last + self.patience)
    }

    /// An access has missed L1D, or has caused `prefetches`. Returns whether a long stream covers it.
    pub fn follow(&mut self, address: u64, prefetches: u64, now: u64) -> bool {
        let number = address / PAGE;
        let mut page = self.live(number, now).unwrap_or_else(|| {
            // A stream comes in by one of the page's edges.
            let neighbours = [address.wrapping_sub(2 * LINE), address.wrapping_add(2 * LINE)];
            let leads_here =
                |near: u64| self.live(near / PAGE, now).is_some_and(|page| page.prefetches >= DENSE);
            Page { number, is_ahead: neighbours.into_iter().any(leads_here), ..Page::default() }
        });
        page.prefetches += prefetches;
        page.last = page.last.max(now);
        if page.is_ahead || page.prefetches > 0 {
            self.pages[number as usize % REMEMBERED] = page;
        }
        page.is_ahead
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_dense_and_recent_stream_carries_on_into_the_edge_of_the_next_page() {
        let goes_on = |prefetches, address, now| {
            let mut streams = Streams::new(100);
            assert!(!streams.follow(5 * PAGE, prefetches, 1000));
            streams.follow(address, 0, now)
        };
        assert!(goes_on(60, 6 * PAGE, 1100) && goes_on(60, 5 * PAGE - 8, 1100));
        assert!(
            !goes_on(9, 6 * PAGE, 1100)
                && !goes_on(60, 6 * PAGE + 2048, 1100)
                && !goes_on(60, 6 * PAGE, 9000)
        );
    }
}
