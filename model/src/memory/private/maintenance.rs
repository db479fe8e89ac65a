//! What DC and IC instructions do to the caches. Those that work by address reach every core.

use super::PrivateCaches;
use crate::memory::{CacheEvent, CacheEvents, Line, tags::Victim};

/// What a data cache maintenance instruction does. Invalidating also cleans, as on Neoverse N1.
#[derive(Clone, Copy)]
pub struct Maintenance {
    pub invalidate: bool,
    /// To the point of coherency; otherwise only as far as L2.
    pub to_memory: bool,
}

impl PrivateCaches<'_> {
    fn cleaned_from_l1d(&mut self, found: Victim) -> CacheEvents {
        let is_new_to_l2 = found.dirty && !self.l2.hit(self.design.l2, found.line, true);
        let in_l2 =
            if is_new_to_l2 { self.fill_l2(self.design, found.line, true) } else { CacheEvents::NONE };
        in_l2 + CacheEvents::when(found.dirty, CacheEvent::L1dCleaned)
    }

    pub fn maintain_line(
        &mut self,
        line: Line,
        Maintenance { invalidate, to_memory }: Maintenance,
    ) -> CacheEvents {
        if let Some(history) = self.history.as_mut().filter(|_| invalidate) {
            history.forget(line);
        }
        let mut events = CacheEvents::NONE;
        if let Some(found) = self.l1d.flush(line, invalidate) {
            events = self.cleaned_from_l1d(found) + CacheEvents::when(invalidate, CacheEvent::L1dInvalidated);
        }
        let directory = &self.shared.directory;
        let is_coherent = self.design.is_coherent;
        if !to_memory {
            if is_coherent {
                let sharers = directory.clean_in_others(self.number, line);
                events = events + self.write_back_for(sharers, line);
            }
            return events;
        }
        if is_coherent {
            directory.clean(self.number, line, invalidate);
        }
        if let Some(found) = self.l2.maintain(|l2| l2.flush(line, invalidate)) {
            events = events
                + CacheEvents::when(invalidate, CacheEvent::L2Invalidated)
                + self.leave_l2(found, false, CacheEvent::L2Cleaned);
        }
        events + self.shared.flush(line, invalidate)
    }

    /// A set/way instruction with this operand. Arm's INVAL events leave these out.
    pub fn maintain_way(&mut self, operand: u64, invalidate: bool) -> CacheEvents {
        match operand >> 1 & 7 {
            0 => {
                let Some(found) = self.l1d.flush_operand(operand, invalidate) else {
                    return CacheEvents::NONE;
                };
                if let Some(history) = self.history.as_mut().filter(|_| invalidate) {
                    history.forget(found.line);
                }
                let events = self.cleaned_from_l1d(found);
                self.after_eviction(self.design, found.line);
                events
            }
            1 => {
                let Some(found) = self.l2.maintain(|l2| l2.flush_operand(operand, invalidate)) else {
                    return CacheEvents::NONE;
                };
                let dirty_above = invalidate && self.design.inclusive && self.back_invalidate(found.line);
                self.after_eviction(self.design, found.line);
                self.leave_l2(found, dirty_above, CacheEvent::L2Cleaned)
            }
            2 => self.shared.flush_way(operand, invalidate),
            _ => CacheEvents::NONE,
        }
    }

    /// Drops every line of this core's, and of the caches that it shares.
    pub fn empty(&mut self) {
        if let Some(history) = &mut self.history {
            history.forget_all();
        }
        for cache in [&mut self.l1i, &mut self.l1d, &mut self.l2.own] {
            if self.design.is_coherent {
                for line in cache.lines() {
                    self.shared.directory.release(self.number, line);
                }
            }
            cache.clear();
        }
        self.shared.empty();
    }

    /// Invalidates one line of L1I, or all of it.
    pub fn invalidate_instructions(&mut self, line: Option<Line>) {
        match line {
            Some(line) => drop(self.l1i.flush(line, true)),
            None => self.l1i.clear(),
        }
    }

    /// The same in every core.
    pub fn invalidate_instructions_everywhere(&mut self, line: Option<Line>) {
        self.invalidate_instructions(line);
        self.shared.directory.invalidate_code(self.number, line);
    }
}
