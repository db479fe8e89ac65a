//! One core's side of coherence: getting lines from the other cores, and giving lines up to them.
//!
//! The core that asks for a dirty line is the one that writes it to the L3. So obeying a snoop changes
//! nothing that is shared, and it does not matter how soon a core gets round to it.
//!
//! Where the cores share their L2, all of this happens one level higher: the directory knows only their L1Ds, and
//! a dirty line is written to the L2.

use super::{Design, PrivateCaches};
use crate::memory::{
    AccessResult, CacheEvent, CacheEvents, Line, Served,
    directory::{Sharers, Snoop},
};

impl PrivateCaches<'_> {
    /// Finds a line that has missed L2.
    #[inline(always)]
    pub(super) fn read_shared(&mut self, design: Design, line: Line) -> AccessResult {
        if design.is_coherent { self.read_among_cores(line) } else { self.shared.read(line) }
    }

    /// Finds a line that has missed L1D, where the cores share their L2.
    #[inline(never)]
    pub(super) fn read_for_l1d_from_shared_l2(&mut self, line: Line) -> AccessResult {
        let sharers = self.shared.directory.share(self.number, line);
        if !sharers.owned_it() && self.l2.hit(self.design.l2, line, false) {
            Served::L2.into()
        } else if sharers.held_it() && (sharers.owned_it() || !self.design.inclusive) {
            AccessResult { served: Served::OtherCore, events: self.write_back_for(sharers, line) }
        } else if self.design.inclusive {
            self.refill_l2(self.design, line)
        } else {
            self.read_among_cores(line)
        }
    }

    #[inline(never)]
    fn read_among_cores(&mut self, line: Line) -> AccessResult {
        let sharers = if self.design.l2.is_shared {
            Sharers::default()
        } else {
            self.shared.directory.share(self.number, line)
        };
        match sharers {
            sharers if sharers.supply_it() => {
                AccessResult { served: Served::OtherCore, events: self.write_back_for(sharers, line) }
            }
            _ if self.bypasses_l3 => Served::Memory.into(),
            _ => self.shared.read(line),
        }
    }

    /// Writes a line back to what lies behind L2.
    #[inline(always)]
    pub(super) fn write_shared(&self, line: Line) -> CacheEvents {
        if self.shared.has_l3() && !self.bypasses_l3 { self.shared.write(line) } else { CacheEvents::NONE }
    }

    pub(super) fn write_back_for(&mut self, sharers: Sharers, line: Line) -> CacheEvents {
        match (sharers.owned_it(), self.design.l2.is_shared) {
            (false, _) => CacheEvents::NONE,
            (true, false) => self.write_shared(line),
            (true, true) => self.fill_l2(self.design, line, true),
        }
    }

    /// Takes every other core's copy of a line that this core has just accessed, so that it may write it.
    #[inline(always)]
    pub fn upgrade(&mut self, line: Line) -> CacheEvents {
        if !self.design.is_coherent {
            return CacheEvents::NONE;
        }
        let sharers = self.shared.directory.upgrade(self.number, line);
        if self.design.l2.is_shared {
            // A store that streams past L1D leaves this core no copy.
            self.after_eviction(self.design, line);
        }
        self.write_back_for(sharers, line) + CacheEvents::when(sharers.held_it(), CacheEvent::Upgrade)
    }

    /// Tells the directory if a line that has left one level was in no other.
    #[inline(always)]
    pub(super) fn after_eviction(&self, design: Design, line: Line) {
        let is_in_own_l2 = || !design.l2.is_shared && self.l2.contains(design.l2, line);
        if design.is_coherent && !self.l1d.contains(design.l1d, line) && !is_in_own_l2() {
            self.shared.directory.release(self.number, line);
        }
    }

    #[inline(always)]
    pub fn has_snoops(&self) -> bool {
        self.inbox.is_any()
    }

    /// Obeys what other cores have asked, and calls `each` with what each request did.
    pub fn obey_snoops(&mut self, mut each: impl FnMut(CacheEvents)) {
        for snoop in self.inbox.take() {
            match snoop {
                Snoop::Data { line, invalidate } => each(self.give_up(line, invalidate)),
                Snoop::Code(line) => self.invalidate_instructions(line),
            }
        }
    }

    /// The write-back belongs to the level that has the newest data.
    fn give_up(&mut self, line: Line, invalidate: bool) -> CacheEvents {
        let [in_l1d, in_l2] = [&mut self.l1d, &mut self.l2.own].map(|cache| cache.flush(line, invalidate));
        if let Some(history) = self.history.as_mut().filter(|_| invalidate && in_l1d.is_some()) {
            history.lose_to_other_core(line);
        }
        let [dirty_in_l1d, dirty_in_l2] = [in_l1d, in_l2].map(|found| found.is_some_and(|found| found.dirty));
        CacheEvents::when(dirty_in_l1d, CacheEvent::L1dCleaned)
            + CacheEvents::when(dirty_in_l2 && !dirty_in_l1d, CacheEvent::L2Cleaned)
            + CacheEvents::when(invalidate && in_l1d.is_some(), CacheEvent::L1dInvalidated)
            + CacheEvents::when(invalidate && in_l2.is_some(), CacheEvent::L2Invalidated)
    }
}
