//! What DC and IC instructions do to the caches. Those that work by address reach every core.

use super::PrivateCaches;
use crate::memory::{Effect, Effects, Line, tags::Departure};

/// What a data cache maintenance instruction does. Invalidating also cleans, as on Neoverse N1.
#[derive(Clone, Copy)]
pub struct Maintenance {
    pub invalidate: bool,
    /// To the point of coherency; otherwise only as far as L2.
    pub to_memory: bool,
}

impl PrivateCaches<'_> {
    fn cleaned_from_l1d(&mut self, found: Departure) -> Effects {
        let is_new_to_l2 = found.dirty && !self.l2.hit(self.design.l2, found.line, true);
        let in_l2 = if is_new_to_l2 { self.fill_l2(self.design, found.line, true) } else { Effects::NONE };
        in_l2 + Effects::when(found.dirty, Effect::L1dCleaned)
    }

    pub fn maintain_line(
        &mut self,
        line: Line,
        Maintenance { invalidate, to_memory }: Maintenance,
    ) -> Effects {
        let mut effects = Effects::NONE;
        if let Some(found) = self.l1d.flush(line, invalidate) {
            effects = self.cleaned_from_l1d(found) + Effects::when(invalidate, Effect::L1dInvalidated);
        }
        let (directory, is_coherent) = (&self.shared.directory, self.design.is_coherent);
        if !to_memory {
            let others = is_coherent.then(|| directory.clean_in_others(self.number, line));
            return effects + self.write_back_for(others.unwrap_or_default(), line);
        }
        if is_coherent {
            directory.clean(self.number, line, invalidate);
        }
        if let Some(found) = self.l2.flush(line, invalidate) {
            effects = effects
                + Effects::when(invalidate, Effect::L2Invalidated)
                + self.leave_l2(found, false, Effect::L2Cleaned);
        }
        effects + self.shared.flush(line, invalidate)
    }

    /// A set/way instruction with this operand. Arm's INVAL events leave these out.
    pub fn maintain_way(&mut self, operand: u64, invalidate: bool) -> Effects {
        match operand >> 1 & 7 {
            0 => self.l1d.flush_operand(operand, invalidate).map(|found| {
                let effects = self.cleaned_from_l1d(found);
                self.after_departure(self.design, found.line);
                effects
            }),
            1 => self.l2.flush_operand(operand, invalidate).map(|found| {
                let dirty_above = invalidate && self.design.inclusive && self.recall(found.line);
                self.after_departure(self.design, found.line);
                self.leave_l2(found, dirty_above, Effect::L2Cleaned)
            }),
            2 => Some(self.shared.flush_way(operand, invalidate)),
            _ => None,
        }
        .unwrap_or_default()
    }

    /// Drops every line of this core's, and of the L3.
    pub fn empty(&mut self) {
        for cache in [&mut self.l1i, &mut self.l1d, &mut self.l2] {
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
