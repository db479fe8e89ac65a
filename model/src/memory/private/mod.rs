//! One core's L1I, L1D and L2, and what moves between them. On some cores the L2 is [shared](l2).

mod coherence;
mod l2;
mod maintenance;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;

use super::{
    AccessResult, CacheEvent, CacheEvents, History, LINE, Line, Served, SharedSide,
    directory::Inbox,
    line_of,
    prefetch::{Prefetcher, Wanted},
    tags::{Organisation, TagArray, Victim},
};
use crate::{
    config::Config,
    profile::{Fills, Inclusion, Replacement},
};
use l2::{L2, L2Design};
pub use maintenance::Maintenance;

/// Stores that each began where the last one ended.
#[derive(Default)]
struct StoreRun {
    first_whole_line: u64,
    end: u64,
}

/// Everything that the code of the data side branches on.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Design {
    l1d: Organisation,
    l2: L2Design,
    inclusive: bool,
    /// What the prefetcher fills for loads, and for stores.
    prefetch: [Fills; 2],
    /// The machine has other cores.
    is_coherent: bool,
}

impl Design {
    /// That of most cores. The paths that every access takes are compiled once more for it.
    const COMMON: Self = Self {
        l1d: Organisation::new(4, Replacement::PseudoLru),
        l2: L2Design { organisation: Organisation::new(8, Replacement::Lru), is_shared: false },
        inclusive: true,
        prefetch: [Fills::L2; 2],
        is_coherent: false,
    };
}

/// Methods with a `COMMON` parameter may be given `true` only if [`Self::has_common_design`].
pub struct PrivateCaches<'a> {
    pub has_common_design: bool,
    /// See [`Self::bypass_shared_caches`].
    bypasses_l3: bool,
    shared: &'a SharedSide<'a>,
    /// The core's number, and what the others have asked of it.
    number: usize,
    inbox: &'a Inbox,
    l1i: TagArray,
    l1d: TagArray,
    l2: L2<'a>,
    streaming_lines: u64,
    design: Design,
    prefetcher: Prefetcher,
    /// What the last [`Self::access`] has had it fetch, and from where.
    pub prefetched: [Option<(Line, Served)>; 2],
    run: StoreRun,
    /// Only while events are put down to their causes.
    pub history: Option<Box<History>>,
}

impl<'a> PrivateCaches<'a> {
    pub fn new(config: &Config, shared: &'a SharedSide<'a>, number: usize) -> Self {
        let profile = &config.profile;
        let [l1i, l1d] = [profile.l1i, profile.l1d].map(TagArray::new);
        let l2 = L2::new(profile.l2, shared.l2.as_ref());
        let design = Design {
            l1d: l1d.organisation,
            l2: l2.design(),
            inclusive: profile.inclusion == Inclusion::Inclusive,
            prefetch: [profile.prefetcher.loads, profile.prefetcher.stores]
                .map(|fills| if config.prefetch { fills } else { Fills::Nothing }),
            is_coherent: config.cores > 1,
        };
        let prefetcher = Prefetcher::new(&profile.prefetcher);
        let run = StoreRun::default();
        Self {
            has_common_design: design == Design::COMMON,
            bypasses_l3: false,
            shared,
            number,
            inbox: &shared.directory.inboxes[number],
            l1i,
            l1d,
            l2,
            streaming_lines: profile.streaming_lines,
            design,
            prefetcher,
            prefetched: [None; 2],
            run,
            history: None,
        }
    }

    /// While it is on, this core's misses and write-backs go straight to memory, so they cannot evict another core's lines.
    pub fn bypass_shared_caches(&mut self, is_on: bool) {
        self.bypasses_l3 = is_on;
        self.l2.is_bypassed = is_on;
    }

    #[inline(always)]
    fn design<const COMMON: bool>(&self) -> Design {
        if COMMON { Design::COMMON } else { self.design }
    }

    #[inline(always)]
    pub fn fetch(&mut self, line: Line) -> AccessResult {
        if self.l1i.hit(self.l1i.organisation, line, false) {
            return Served::L1.into();
        }
        self.l1i.fill(self.l1i.organisation, line, false, |_| false);
        self.read_through_l2(line)
    }

    /// Does a load or a store that hits L1D, and returns `false` for one that needs [`Self::miss`].
    /// The two are apart so that a hit needs no stack frame.
    #[inline(always)]
    pub fn hit<const COMMON: bool, const IS_STORE: bool>(&mut self, address: u64, size: u64) -> bool {
        let is_hit = self.l1d.hit(self.design::<COMMON>().l1d, line_of(address), IS_STORE);
        if IS_STORE && is_hit {
            // Stores that hit elsewhere, such as to a loop counter, do not break a run.
            self.continue_store(address, size);
        }
        is_hit
    }

    /// A whole load or store, on any design.
    #[inline(always)]
    pub fn access<const IS_STORE: bool>(&mut self, address: u64, size: u64) -> AccessResult {
        let AccessResult { served, events } = self.hit_or_miss::<IS_STORE>(address, size);
        AccessResult {
            served,
            events: if IS_STORE { events + self.upgrade(line_of(address)) } else { events },
        }
    }

    #[inline(always)]
    fn hit_or_miss<const IS_STORE: bool>(&mut self, address: u64, size: u64) -> AccessResult {
        if !self.hit::<false, IS_STORE>(address, size) {
            return self.miss_on_any_design::<IS_STORE>(address, size);
        }
        let fills = self.design.prefetch[usize::from(IS_STORE)];
        let wanted = if fills == Fills::L1 { self.prefetcher.hit(line_of(address)) } else { [None; 2] };
        AccessResult { served: Served::L1, events: self.prefetch::<false>(wanted, fills) }
    }

    #[inline(never)]
    fn miss_on_any_design<const IS_STORE: bool>(&mut self, address: u64, size: u64) -> AccessResult {
        self.miss::<false, IS_STORE>(address, size)
    }

    /// More bytes of a store that has had its outcome.
    #[inline(always)]
    pub fn continue_store(&mut self, address: u64, size: u64) {
        if address == self.run.end {
            self.run.end += size;
        }
    }

    /// A load or a store of `size` bytes within one line, which is not in L1D.
    #[inline(always)]
    pub fn miss<const COMMON: bool, const IS_STORE: bool>(
        &mut self,
        address: u64,
        size: u64,
    ) -> AccessResult {
        let design = self.design::<COMMON>();
        let line = line_of(address);
        if IS_STORE {
            if address != self.run.end {
                self.run.first_whole_line = address.div_ceil(LINE);
            }
            self.run.end = address + size;
            if address / LINE >= self.run.first_whole_line + self.streaming_lines {
                // The stores to one line merge into one write, which fetches nothing.
                let events =
                    if address.is_multiple_of(LINE) { self.write_l2(line) } else { CacheEvents::NONE };
                return AccessResult { served: Served::NotFetched, events };
            }
            if size == LINE {
                return AccessResult { served: Served::NotFetched, events: self.allocate(line) };
            }
        }
        let AccessResult { served, events } = self.refill_l1d(design, line, IS_STORE);
        let fills = design.prefetch[usize::from(IS_STORE)];
        let wanted = if fills == Fills::Nothing { [None; 2] } else { self.prefetcher.miss(line) };
        AccessResult { served, events: events + self.prefetch::<COMMON>(wanted, fills) }
    }

    #[inline(always)]
    fn refill_l1d(&mut self, design: Design, line: Line, dirty: bool) -> AccessResult {
        let AccessResult { served, events } = if design.l2.is_shared {
            self.read_for_l1d_from_shared_l2(line)
        } else if self.l2.hit(design.l2, line, false) {
            Served::L2.into()
        } else if design.inclusive {
            self.refill_l2(design, line)
        } else {
            self.read_shared(design, line)
        };
        AccessResult { served, events: events + self.fill_l1d(design, line, dirty) }
    }

    /// Brings a line as far as L1D or L2, unless it is there.
    #[inline(always)]
    fn bring(&mut self, design: Design, line: Line, fills: Fills) -> Option<AccessResult> {
        match fills {
            Fills::L1 if !self.l1d.contains(design.l1d, line) => Some(self.refill_l1d(design, line, false)),
            Fills::L2 if !self.l2.contains(design.l2, line) => Some(self.refill_l2(design, line)),
            _ => None,
        }
    }

    #[inline(always)]
    fn prefetch<const COMMON: bool>(&mut self, wanted: Wanted, fills: Fills) -> CacheEvents {
        let Some(first) = wanted[0] else { return CacheEvents::NONE };
        let events = self.prefetch_line::<COMMON>(first, fills, 0);
        wanted[1].map_or(events, |second| events + self.prefetch_second_line::<COMMON>(second, fills))
    }

    #[inline(never)]
    fn prefetch_second_line<const COMMON: bool>(&mut self, line: Line, fills: Fills) -> CacheEvents {
        self.prefetch_line::<COMMON>(line, fills, 1)
    }

    #[inline(always)]
    fn prefetch_line<const COMMON: bool>(&mut self, line: Line, fills: Fills, index: usize) -> CacheEvents {
        let Some(AccessResult { served, events }) = self.bring(self.design::<COMMON>(), line, fills) else {
            return CacheEvents::NONE;
        };
        if !COMMON {
            self.prefetched[index] = Some((line, served));
        }
        events
            + match served {
                Served::L2 => CacheEvent::PrefetchFromL2,
                Served::OtherCore if self.design::<COMMON>().l2.is_shared => CacheEvent::PrefetchFromL2,
                Served::Memory => CacheEvent::PrefetchFromMemory,
                _ => CacheEvent::PrefetchFromNearby,
            }
    }

    /// A prefetch instruction for this level. A line that is near enough counts as found in L1.
    pub fn preload(&mut self, line: Line, level: u32) -> AccessResult {
        let found = match level {
            1 => self.bring(self.design, line, Fills::L1),
            _ if self.l1d.contains(self.design.l1d, line) || self.l2.contains(self.design.l2, line) => None,
            3 if self.shared.has_l3() => Some(self.shared.read(line)),
            _ => self.bring(self.design, line, Fills::L2),
        };
        found.unwrap_or(Served::L1.into())
    }

    /// Allocates a line in L1D for a store of all of it, without fetching it.
    fn allocate(&mut self, line: Line) -> CacheEvents {
        let in_l2 = if self.design.inclusive && !self.l2.hit(self.design.l2, line, false) {
            self.fill_l2(self.design, line, false) + CacheEvent::L2Allocation
        } else {
            CacheEvents::NONE
        };
        in_l2 + self.fill_l1d(self.design, line, true)
    }

    #[inline(always)]
    fn fill_l1d(&mut self, design: Design, line: Line, dirty: bool) -> CacheEvents {
        let victim = self.l1d.fill(design.l1d, line, dirty, |_| false);
        if let Some(history) = &mut self.history {
            history.fill(line, victim.filter(|victim| victim.dirty).map(|victim| victim.line));
        }
        if let Some(victim) = victim.filter(|_| design.l2.is_shared) {
            self.after_eviction(design, victim.line);
        }
        match victim {
            Some(Victim { line, dirty: true, .. }) => self.write_l2(line) + CacheEvent::L1dVictim,
            Some(Victim { line, .. }) if !design.inclusive && !self.l2.hit(design.l2, line, false) => {
                self.fill_l2(design, line, false)
            }
            _ => CacheEvents::NONE,
        }
    }

    /// A fetch or a table walk, which L1D never sees.
    #[inline(never)]
    pub fn read_through_l2(&mut self, line: Line) -> AccessResult {
        if self.l2.hit(self.design.l2, line, false) {
            Served::L2.into()
        } else {
            self.refill_l2(self.design, line)
        }
    }

    #[inline(always)]
    fn refill_l2(&mut self, design: Design, line: Line) -> AccessResult {
        let AccessResult { served, events } = self.read_shared(design, line);
        AccessResult { served, events: events + self.fill_l2(design, line, false) }
    }

    #[inline(never)]
    fn write_l2(&mut self, line: Line) -> CacheEvents {
        if self.l2.hit(self.design.l2, line, true) {
            CacheEvent::L2Write.into()
        } else {
            self.fill_l2(self.design, line, true) + CacheEvent::L2Write + CacheEvent::L2Allocation
        }
    }

    /// An inclusive L2 does not see L1D's hits, so it spares L1D's lines where it can.
    #[inline(always)]
    fn fill_l2(&mut self, design: Design, line: Line, dirty: bool) -> CacheEvents {
        let l1d = &self.l1d;
        let directory = &self.shared.directory;
        let number = self.number;
        let is_above = move |old| {
            l1d.contains(design.l1d, old) || design.l2.is_shared && directory.is_in_others(number, old)
        };
        let keep = move |old| design.inclusive && is_above(old);
        let Some(gone) = self.l2.fill(design.l2, line, dirty, keep) else { return CacheEvents::NONE };
        let dirty_above = gone.was_to_be_kept && self.back_invalidate(gone.line);
        self.after_eviction(design, gone.line);
        self.leave_l2(gone, dirty_above, CacheEvent::L2Victim)
    }

    /// Writes a line back from L2 if either copy was dirty. `cause` is the event that this counts as.
    #[inline(always)]
    fn leave_l2(&self, gone: Victim, dirty_above: bool, cause: CacheEvent) -> CacheEvents {
        if gone.dirty || dirty_above {
            self.write_shared(gone.line) + cause + CacheEvents::when(dirty_above, CacheEvent::L1dCleaned)
        } else {
            CacheEvents::NONE
        }
    }

    /// Takes a line that is leaving an inclusive L2 out of each L1D above it. Returns whether it was dirty.
    #[cold]
    fn back_invalidate(&mut self, line: Line) -> bool {
        let is_dirty_elsewhere =
            self.design.l2.is_shared && self.shared.directory.clean(self.number, line, true).owned_it();
        self.l1d.flush(line, true).is_some_and(|found| found.dirty) || is_dirty_elsewhere
    }

    /// Ends every stream, as a change of address space does.
    pub fn forget_streams(&mut self) {
        self.prefetcher.forget();
        self.run = StoreRun::default();
    }
}
