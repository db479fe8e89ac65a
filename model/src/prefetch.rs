//! A stream prefetcher: it watches L1D misses, and names lines for L2 to fetch ahead of them.

use crate::cache::Line;
use std::ops::Range;

/// Misses to consecutive lines before a stream is trusted. Fitted: it puts L1D_CACHE_REFILL_OUTER
/// near the figures on Arm's page.
const TRAINING: u32 = 4;
/// How far ahead it runs, and how many streams it follows. Assumed.
const DISTANCE: u32 = 4;
const STREAMS: usize = 16;
/// It works on physical addresses, so it stops at the end of a 4 KiB page.
const LINES_PER_PAGE: u32 = 64;

#[derive(Default)]
pub struct Prefetcher {
    /// The line that would continue each stream.
    next: [Line; STREAMS],
    length: [u32; STREAMS],
    /// The stream that was continued last, and the one to replace next.
    recent: usize,
    oldest: usize,
}

impl Prefetcher {
    #[inline(always)]
    pub fn miss(&mut self, line: Line) -> Range<Line> {
        if self.next[self.recent % STREAMS] != line {
            self.recent = self.next.iter().position(|&next| next == line).unwrap_or_else(|| {
                self.oldest = (self.oldest + 1) % STREAMS;
                self.length[self.oldest] = 0;
                self.oldest
            });
        }
        let stream = self.recent % STREAMS;
        let length = if line.is_multiple_of(LINES_PER_PAGE) { 1 } else { self.length[stream] + 1 };
        (self.next[stream], self.length[stream]) = (line + 1, length);
        let first = match length {
            ..TRAINING => return 0..0,
            TRAINING => line + 1,
            _ => line + DISTANCE,
        };
        first..(line + DISTANCE + 1).min((line | (LINES_PER_PAGE - 1)) + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interleaved_streams_are_each_fetched_once_up_to_their_pages_end() {
        let mut prefetcher = Prefetcher::default();
        let mut fetched: Vec<Line> =
            (0..64).flat_map(|i| [640 + i, 6400 + i]).flat_map(|line| prefetcher.miss(line)).collect();
        fetched.sort_unstable();
        assert_eq!(fetched, (644..704).chain(6404..6464).collect::<Vec<_>>());
    }
}
