//! Puts each cycle down to what one instruction waited for.
//!
//! An in-order core stops for the instruction that is next, so its stalls are the answer. An out-of-order core has
//! many instructions waiting at once. Only a wait that keeps the oldest from finishing costs time, so only that counts.

use crate::attribution::Wait;

/// The cycles of one instruction's way through the core, in order.
#[derive(Clone, Copy, Default)]
pub struct Passage {
    pub entered: u64,
    /// When it had its operands, and when its pipes.
    pub ready: u64,
    pub start: u64,
    /// When it would have finished, had memory been quick.
    pub soonest_end: u64,
}

#[derive(Default)]
pub struct Waits {
    /// What has been put down to the current instruction.
    pub cycles: [u64; Wait::COUNT],
    /// Why no instruction has entered sooner than the last one.
    pub entry: Wait,
    /// What the last cycle was put down to. A full reorder buffer is a result of that.
    pub last: Wait,
}

impl Waits {
    fn add(&mut self, wait: Wait, cycles: u64) {
        self.cycles[wait as usize] += cycles;
    }

    /// The clock has gone `from` one cycle `to` another. `operand` is what a wait for its operands counts as.
    pub fn in_order(&mut self, passage: Passage, from: u64, to: u64, operand: Wait) {
        self.add(self.entry, passage.entered - from);
        self.add(operand, passage.ready - passage.entered);
        self.add(Wait::Pipe, to - passage.ready);
        // Only a miss keeps an instruction in such a core for long.
        self.last = Wait::Memory;
    }

    /// All instructions had finished at `from`, and with this one they have at `to`.
    pub fn out_of_order(&mut self, passage: Passage, from: u64, to: u64, operand: Wait) {
        let late_entry = passage.entered.clamp(from, to) - from;
        self.add(self.entry, late_entry);
        // The rest goes to what held it up last, as far as that explains it.
        let first = if passage.ready > passage.entered { operand } else { self.entry };
        let mut left = to - from - late_entry;
        let mut most = 0;
        for (wait, cycles) in [
            (Wait::Memory, to.saturating_sub(passage.soonest_end)),
            (Wait::Pipe, passage.start - passage.ready),
            (first, u64::MAX),
        ] {
            let share = cycles.min(left);
            self.add(wait, share);
            left -= share;
            if share > most {
                most = share;
                self.last = wait;
            }
        }
    }
}
