//! L1I, L1D and L2, and what moves between them. It sees physical lines only.

use crate::{
    cache::{Cache, Departure, Line},
    config::Config,
    prefetch::Prefetcher,
    profile::{Inclusion, Profile},
    tally::{READ, Side, Tally, WRITE},
};

pub const LINE: u64 = 64;

pub fn line_of(address: u64) -> Line {
    (address / LINE) as Line
}

/// What a data cache maintenance instruction does. Invalidating also cleans, as on Neoverse N1.
#[derive(Clone, Copy)]
pub struct Maintenance {
    pub invalidate: bool,
    /// To the point of coherency; otherwise only as far as L2.
    pub to_memory: bool,
}

/// Stores that each began where the last one ended.
#[derive(Default)]
struct Run {
    first_whole_line: u64,
    end: u64,
}

pub struct Hierarchy {
    pub tally: Tally,
    l1i: Cache,
    l1d: Cache,
    l2: Cache,
    profile: Profile,
    prefetcher: Option<Prefetcher>,
    run: Run,
}

impl Hierarchy {
    pub fn new(config: &Config) -> Self {
        let profile = config.profile;
        let [l1i, l1d, l2] = [profile.l1i, profile.l1d, profile.l2].map(Cache::new);
        let prefetcher = config.prefetch.then(Prefetcher::default);
        Self { tally: Tally::default(), l1i, l1d, l2, profile, prefetcher, run: Run::default() }
    }

    #[inline(always)]
    pub fn fetch(&mut self, line: Line) {
        if !self.l1i.hit(line, false) {
            self.tally.l1i_refills += 1;
            self.read_through_l2(line, Side::Instruction);
            self.l1i.fill(line, false, |_| false);
        }
    }

    #[inline(always)]
    pub fn load(&mut self, line: Line) {
        self.tally.cached[READ] += 1;
        if !self.l1d.hit(line, false) {
            self.refill(line, READ);
        }
    }

    /// A store of `size` bytes within one line.
    #[inline(always)]
    pub fn store(&mut self, address: u64, size: u64) {
        self.tally.cached[WRITE] += 1;
        if self.l1d.hit(line_of(address), true) {
            // Stores that hit elsewhere, such as to a loop counter, do not break a run.
            self.continue_store(address, size);
        } else {
            self.store_miss(address, size);
        }
    }

    /// More bytes of a store that has been counted.
    #[inline(always)]
    pub fn continue_store(&mut self, address: u64, size: u64) {
        if address == self.run.end {
            self.run.end += size;
        }
    }

    #[inline(never)]
    fn store_miss(&mut self, address: u64, size: u64) {
        if address != self.run.end {
            self.run.first_whole_line = address.div_ceil(LINE);
        }
        self.run.end = address + size;
        if address / LINE >= self.run.first_whole_line + self.profile.streaming_lines {
            // The stores to one line merge into one write, which fetches nothing.
            if address.is_multiple_of(LINE) {
                self.write_l2(line_of(address));
            }
        } else if size == LINE {
            self.allocate(line_of(address));
        } else {
            self.refill(line_of(address), WRITE);
        }
    }

    #[inline(never)]
    fn refill(&mut self, line: Line, direction: usize) {
        self.tally.refills[direction % 2] += 1;
        self.tally.l2_reads[Side::Data as usize] += 1;
        if !self.l2.hit(line, false) {
            self.tally.outer_refills += 1;
            self.tally.l2_refills[Side::Data as usize] += 1;
            if self.profile.inclusion == Inclusion::Inclusive {
                self.fill_l2(line, false);
            }
        }
        self.fill_l1d(line, direction == WRITE);
        for ahead in self.prefetcher.as_mut().map_or(0..0, |prefetcher| prefetcher.miss(line)) {
            if !self.l2.contains(ahead) {
                self.tally.prefetches += 1;
                self.fill_l2(ahead, false);
            }
        }
    }

    /// Claims a line in L1D for a store of all of it, without fetching it.
    fn allocate(&mut self, line: Line) {
        if self.profile.inclusion == Inclusion::Inclusive && !self.l2.hit(line, false) {
            self.tally.l2_allocations += 1;
            self.fill_l2(line, false);
        }
        self.fill_l1d(line, true);
    }

    #[inline(always)]
    fn fill_l1d(&mut self, line: Line, dirty: bool) {
        match self.l1d.fill(line, dirty, |_| false) {
            Some(Departure { line, dirty: true }) => {
                self.tally.l1d.victims += 1;
                self.write_l2(line);
            }
            Some(Departure { line, .. })
                if self.profile.inclusion == Inclusion::Victim && !self.l2.hit(line, false) =>
            {
                self.fill_l2(line, false);
            }
            _ => {}
        }
    }

    /// A fetch or a table walk, which L1D never sees.
    #[inline(never)]
    pub fn read_through_l2(&mut self, line: Line, side: Side) {
        self.tally.l2_reads[side as usize] += 1;
        if !self.l2.hit(line, false) {
            self.tally.l2_refills[side as usize] += 1;
            self.fill_l2(line, false);
        }
    }

    #[inline(never)]
    fn write_l2(&mut self, line: Line) {
        self.tally.l2_writes += 1;
        if !self.l2.hit(line, true) {
            self.tally.l2_allocations += 1;
            self.fill_l2(line, true);
        }
    }

    /// An inclusive L2 does not see L1D's hits, so it spares L1D's lines where it can.
    #[inline(always)]
    fn fill_l2(&mut self, line: Line, dirty: bool) {
        let inclusive = self.profile.inclusion == Inclusion::Inclusive;
        let (l1d, mut in_l1d) = (&self.l1d, false);
        let keep = |old| {
            in_l1d = inclusive && l1d.contains(old);
            in_l1d
        };
        if let Some(gone) = self.l2.fill(line, dirty, keep) {
            let dirty_above = in_l1d && self.recall(gone.line);
            self.tally.l2.victims += u64::from(gone.dirty || dirty_above);
        }
    }

    /// Takes a line that is leaving an inclusive L2 out of L1D too. Returns whether it was dirty.
    #[cold]
    fn recall(&mut self, line: Line) -> bool {
        let dirty = self.l1d.flush(line, true).is_some_and(|found| found.dirty);
        self.tally.l1d.cleaned += u64::from(dirty);
        dirty
    }

    fn cleaned_from_l1d(&mut self, found: Departure) {
        if found.dirty {
            self.tally.l1d.cleaned += 1;
            if !self.l2.hit(found.line, true) {
                self.fill_l2(found.line, true);
            }
        }
    }

    pub fn maintain_line(&mut self, line: Line, Maintenance { invalidate, to_memory }: Maintenance) {
        if let Some(found) = self.l1d.flush(line, invalidate) {
            self.tally.l1d.invalidated += u64::from(invalidate);
            self.cleaned_from_l1d(found);
        }
        if to_memory && let Some(found) = self.l2.flush(line, invalidate) {
            self.tally.l2.invalidated += u64::from(invalidate);
            self.tally.l2.cleaned += u64::from(found.dirty);
        }
    }

    /// A set/way instruction with this operand. Arm's INVAL events leave these out.
    pub fn maintain_way(&mut self, operand: u64, invalidate: bool) {
        let level = operand >> 1 & 7;
        let Some(shape) = [self.profile.l1d.shape, self.profile.l2.shape].get(level as usize).copied() else {
            return;
        };
        let (index, way) = (
            (operand / LINE % shape.sets()) as usize,
            ((operand & 0xffff_ffff) >> shape.way_shift()) as usize,
        );
        let cache = if level == 0 { &mut self.l1d } else { &mut self.l2 };
        match cache.flush_way(index, way, invalidate) {
            Some(found) if level == 0 => self.cleaned_from_l1d(found),
            Some(found) => {
                let dirty_above =
                    invalidate && self.profile.inclusion == Inclusion::Inclusive && self.recall(found.line);
                self.tally.l2.cleaned += u64::from(found.dirty || dirty_above);
            }
            None => {}
        }
    }

    /// Invalidates one line of L1I, or all of it.
    pub fn invalidate_instructions(&mut self, line: Option<Line>) {
        match line {
            Some(line) => drop(self.l1i.flush(line, true)),
            None => self.l1i.clear(),
        }
    }

    /// Ends every stream, as a change of address space does.
    pub fn forget_streams(&mut self) {
        self.prefetcher = self.prefetcher.as_ref().map(|_| Prefetcher::default());
        self.run = Run::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::cache_shape;
    use baremeter_firmware::event::*;

    fn caches(cpu: &str) -> Hierarchy {
        Hierarchy::new(&Config {
            profile: Profile::named(cpu).unwrap(),
            prefetch: false,
            ..Config::default()
        })
    }

    fn counts<const N: usize>(caches: &Hierarchy, events: [Event; N]) -> [u64; N] {
        events.map(|event| caches.tally.count(event).unwrap())
    }

    #[test]
    fn whole_lines_start_streaming_and_single_words_never_do() {
        let (mut whole, mut sparse) = (caches("cortex-a53"), caches("cortex-a53"));
        (0x10000..0x10000 + 10 * LINE).step_by(8).for_each(|address| whole.store(address, 8));
        (0x10000..0x10000 + 10 * LINE).step_by(64).for_each(|address| sparse.store(address, 8));
        assert_eq!(counts(&whole, [L1D_CACHE_WR, L1D_CACHE_REFILL, L2D_CACHE_WR]), [80, 4, 6]);
        assert_eq!(counts(&sparse, [L1D_CACHE_WR, L1D_CACHE_REFILL, L2D_CACHE_WR]), [10, 10, 0]);
    }

    #[test]
    fn an_inclusive_l2_that_must_evict_takes_the_line_from_l1d_too() {
        let mut config = Config { prefetch: false, ..Config::default() };
        config.profile.l2.shape = cache_shape("128:2").unwrap();
        let mut caches = Hierarchy::new(&config);
        (1..=3).for_each(|line| caches.store(line * LINE, 8));
        assert_eq!(
            counts(&caches, [L1D_CACHE_WB_CLEAN, L1D_CACHE_WB_VICTIM, L2D_CACHE_WB_VICTIM]),
            [1, 0, 1]
        );
    }

    #[test]
    fn a_victim_l2_gets_a_line_only_when_l1d_drops_it() {
        let mut caches = caches("cortex-a53");
        caches.load(5);
        assert!(!caches.l2.contains(5));
        (1..64).for_each(|way| caches.load(5 + 128 * way));
        assert!(caches.l2.contains(5) && !caches.l1d.contains(5));
    }
}
