//! A stride prefetcher: it watches L1D's misses, and names the lines to fetch ahead of them.
//!
//! It works on physical addresses, so a stream ends with its 4 KiB page. It never reads the clock, so
//! the caches hold the same lines whether or not time is being modelled.

use super::Line;
use crate::profile::PrefetcherDesign;

pub const MAX_STREAMS: usize = 16;
const LINES_PER_PAGE: u32 = 64;

#[derive(Clone, Copy, Default)]
struct Stream {
    last: Line,
    /// In lines, up or down.
    stride: i32,
    /// Its accesses in this page.
    length: u32,
    /// Its first line that has not been asked for.
    unfetched: Line,
}

#[derive(Clone, Default)]
pub struct Prefetcher {
    /// The line that would continue each stream. They lie together so that they are compared at once.
    next: [Line; MAX_STREAMS],
    streams: [Stream; MAX_STREAMS],
    /// The stream that was continued last, and the one to replace next.
    recent: usize,
    oldest: usize,
    training: u32,
    distance: u32,
    longest_stride: u32,
    stream_count: usize,
}

/// Up to two lines, so that a new stream gains on its accesses until it is far enough ahead.
pub type Wanted = [Option<Line>; 2];

fn share_a_page(one: Line, other: Line) -> bool {
    one ^ other < LINES_PER_PAGE
}

impl Prefetcher {
    pub fn new(design: &PrefetcherDesign) -> Self {
        let [training, distance, longest_stride] =
            [design.training, design.distance, design.stride].map(|figure| figure as u32);
        Self { training, distance, longest_stride, stream_count: design.streams as usize, ..Self::default() }
    }

    pub fn forget(&mut self) {
        self.next = Default::default();
        self.streams = Default::default();
        self.recent = 0;
        self.oldest = 0;
    }

    #[inline(always)]
    pub fn miss(&mut self, line: Line) -> Wanted {
        if self.next[self.recent % MAX_STREAMS] != line {
            self.recent = self.find_or_start(line);
        }
        self.advance(line)
    }

    /// A stream that fetches into L1D no longer misses, so its hits carry it on.
    #[inline(always)]
    pub fn hit(&mut self, line: Line) -> Wanted {
        let Some(stream) = self.find(line).filter(|&stream| self.streams[stream].length >= self.training)
        else {
            return [None; 2];
        };
        self.recent = stream;
        self.advance(line)
    }

    #[inline(always)]
    fn find(&self, line: Line) -> Option<usize> {
        let matches =
            (0..MAX_STREAMS).fold(0u32, |bits, stream| bits | u32::from(self.next[stream] == line) << stream);
        (matches != 0).then(|| matches.trailing_zeros() as usize)
    }

    /// If another stream has just missed nearby, the step from there is a new one's first stride.
    #[inline(never)]
    fn find_or_start(&mut self, line: Line) -> usize {
        if let Some(stream) = self.find(line) {
            return stream;
        }
        let nearby = self.streams.iter().filter(|other| share_a_page(other.last, line) && other.last != line);
        let stride = nearby
            .map(|other| line.wrapping_sub(other.last) as i32)
            .min_by_key(|stride| stride.unsigned_abs());
        let stride = stride.filter(|stride| stride.unsigned_abs() <= self.longest_stride);
        self.oldest = if self.oldest + 1 >= self.stream_count { 0 } else { self.oldest + 1 };
        self.streams[self.oldest] = Stream {
            last: line,
            stride: stride.unwrap_or(1),
            length: stride.is_some().into(),
            unfetched: line,
        };
        self.oldest
    }

    #[inline(always)]
    fn advance(&mut self, line: Line) -> Wanted {
        let stream = &mut self.streams[self.recent % MAX_STREAMS];
        let step = |from: Line| from.wrapping_add_signed(stream.stride);
        self.next[self.recent % MAX_STREAMS] = step(line);
        stream.last = line;
        stream.length = if share_a_page(step(line), line) { stream.length + 1 } else { 0 };
        if stream.length <= self.training {
            stream.unfetched = step(line);
        }
        let first = stream.unfetched;
        if stream.length < self.training || !share_a_page(first, line) {
            return [None; 2];
        }
        // Each access with two lines puts it one stride further ahead.
        if stream.length - self.training + 1 >= self.distance {
            stream.unfetched = step(first);
            return [Some(first), None];
        }
        stream.unfetched = step(step(first));
        [Some(first), Some(step(first)).filter(|&second| share_a_page(second, line))]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fetched(misses: impl IntoIterator<Item = Line>) -> Vec<Line> {
        let design =
            PrefetcherDesign { training: 4, distance: 6, stride: 8, streams: 4, ..Default::default() };
        let mut prefetcher = Prefetcher::new(&design);
        let mut fetched: Vec<Line> =
            misses.into_iter().flat_map(|line| prefetcher.miss(line)).flatten().collect();
        fetched.sort_unstable();
        fetched
    }

    #[test]
    fn interleaved_streams_are_each_fetched_once_up_to_their_pages_end() {
        assert_eq!(
            fetched((0..64).flat_map(|i| [640 + i, 6400 + i])),
            (644..704).chain(6404..6464).collect::<Vec<_>>()
        );
    }

    #[test]
    fn a_stride_is_followed_downwards_too_unless_it_is_too_long() {
        assert_eq!(fetched((640..704).rev().step_by(7)), [640, 647, 654, 661, 668, 675]);
        assert!(fetched((640..704).step_by(9)).is_empty());
    }

    #[test]
    fn a_stream_keeps_its_distance() {
        assert_eq!(fetched(640..660).last(), Some(&665));
    }
}
