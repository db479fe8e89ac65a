//! The timing model. It works out when each retired instruction would have entered the core, started
//! and finished. It only reads what the caches did, so no other count depends on whether it runs.
//! Cores that run together take turns by its clock, so for them it always runs.
//!
//! An instruction enters when the front end has it, a slot of that cycle is free, and the reorder buffer
//! has room. It starts when its operands and a pipe are ready. The clock is the cycle in which the last one
//! entered, and every slot that went unused is put down to the front end or to the back end.

mod memory;
mod pipes;
mod time;
mod transfers;

use crate::{
    isa::{Operation, Register, Work},
    profile::{Order, Profile},
};
use memory::MemoryWaits;
pub use memory::{Accessed, latency_of};
use pipes::Pipes;
pub use time::{Side, Time};
pub use transfers::Transfers;

/// Arm's top-down formulas take it that a mispredict stalls the back end for this many cycles.
const RECOVERY: u64 = 3;

pub struct Pipeline<'a> {
    core: &'a Profile,
    pub cycle: u64,
    /// The slots of this cycle that have been used.
    slots: u64,
    /// When the front end has the next instruction, and until when the back end takes none.
    fetched: u64,
    blocked: u64,
    /// When each register has its value.
    ready: [u64; 256],
    /// When each of the last instructions retired, as a ring. The next waits for the `oldest`.
    reorder_buffer: Vec<u64>,
    oldest: usize,
    /// When all so far have finished.
    pub finished: u64,
    pipes: Pipes,
    pub memory: MemoryWaits<'a>,
}

/// The places of a list that hold a register.
#[inline(always)]
fn named(registers: &[Register]) -> impl Iterator<Item = &Register> {
    registers.iter().take_while(|&&register| register != Register::NONE)
}

impl<'a> Pipeline<'a> {
    pub fn new(core: &'a Profile) -> Self {
        Self {
            core,
            cycle: 0,
            slots: 0,
            fetched: 0,
            blocked: 0,
            ready: [0; 256],
            reorder_buffer: vec![0; core.timing.reorder_buffer as usize],
            oldest: 0,
            finished: 0,
            pipes: Pipes::new(core),
            memory: MemoryWaits::new(core),
        }
    }

    #[inline(always)]
    fn stall(&mut self, until: u64, side: Side, time: &mut Time) {
        if until > self.cycle {
            let cycles = until - self.cycle;
            let whole = cycles - u64::from(self.slots > 0);
            time.cycles += cycles;
            time.stalled_slots[side as usize] += cycles * self.core.timing.width - self.slots;
            time.stalled_cycles[side as usize] += whole;
            if side == Side::Back {
                time.memory_cycles += whole.min(self.memory.busy_until.saturating_sub(until - whole));
            }
            self.cycle = until;
            self.slots = 0;
        }
    }

    #[inline(always)]
    fn latest(&self, registers: &[Register]) -> u64 {
        named(registers).fold(0, |latest, register| latest.max(self.ready[usize::from(register.0)]))
    }

    /// Takes the next instruction, with the accesses that it made. Returns when it finishes.
    #[inline(always)]
    pub fn run(&mut self, operation: &Operation, accesses: &[Accessed], time: &mut Time) -> u64 {
        if self.slots == self.core.timing.width {
            self.cycle += 1;
            self.slots = 0;
            time.cycles += 1;
        }
        self.stall(self.reorder_buffer[self.oldest].max(self.blocked), Side::Back, time);
        self.stall(self.fetched, Side::Front, time);
        let (start, cost) = self.pipes.book(operation.work, self.cycle, self.latest(&operation.sources));
        if self.core.timing.order == Order::In {
            self.stall(start, Side::Back, time);
        }
        self.slots += 1;
        let late = self.latest(&operation.late_sources);
        let mut end = (start + cost.latency).max(late + cost.after_late_source);
        if !accesses.is_empty() {
            let extra = if operation.work == Work::VectorLoad { self.core.costs.vector_load } else { 0 };
            end = end.max(self.memory.wait_for(accesses, start, late) + extra);
        }
        if matches!(operation.work, Work::Barrier | Work::Restart) {
            end = self.hold_back(operation.work, end);
        }
        if operation.updated_base != Register::NONE {
            self.ready[usize::from(operation.updated_base.0)] = start + 1;
        }
        for result in named(&operation.results) {
            self.ready[usize::from(result.0)] = end;
        }
        self.finished = self.finished.max(end);
        self.reorder_buffer[self.oldest] = self.finished;
        self.oldest = if self.oldest + 1 == self.reorder_buffer.len() { 0 } else { self.oldest + 1 };
        end
    }

    #[cold]
    fn hold_back(&mut self, work: Work, end: u64) -> u64 {
        self.blocked = end.max(self.finished);
        match work {
            Work::Barrier => self.blocked = self.blocked.max(self.memory.stores_done),
            _ => self.fetched = self.blocked + self.core.timing.mispredict,
        }
        self.blocked
    }

    /// The last instruction was a branch, which finished at `end`.
    #[inline(always)]
    pub fn after_branch(&mut self, end: u64, is_taken: bool, is_predicted: bool) {
        if !is_predicted {
            self.blocked = end.max(self.cycle + 1 + RECOVERY);
            self.fetched = end - 1 + self.core.timing.mispredict;
        } else if is_taken {
            // The front end follows one taken branch in a cycle, and runs ahead while the back end is busy.
            self.fetched = self.cycle.max(self.fetched + 1);
        }
    }

    /// The next instructions take this much longer to arrive.
    pub fn delay_fetch(&mut self, cycles: u64) {
        self.fetched = self.fetched.max(self.cycle) + cycles;
    }

    /// Lets everything finish, so that the time so far is all accounted for.
    pub fn drain(&mut self, time: &mut Time) {
        self.stall(self.finished.max(self.cycle + u64::from(self.slots > 0)), Side::Back, time);
    }
}
