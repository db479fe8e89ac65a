//! When the front end has each instruction. It fetches so many in a cycle, and a taken branch ends that cycle's.

use super::snapshot::{Reader, Writer};
use crate::{attribution::Wait, isa::Branch, profile::FetchDesign};
use std::hint::select_unpredictable;

/// The front end goes on fetching while the back end is busy, by up to this many cycles. That is assumed.
const RUNS_AHEAD: u64 = 4;

pub struct FrontEnd {
    design: FetchDesign,
    /// The cycle of the current fetch, and the instructions that it has yet to give.
    cycle: u64,
    left: u64,
    /// Why that fetch is no sooner.
    pub delayed_by: Wait,
    /// The taken branches whose targets are at hand, each in the place that its address gives it.
    targets: Vec<u64>,
}

impl FrontEnd {
    pub fn new(design: FetchDesign) -> Self {
        let targets = vec![0; (design.targets as usize).next_power_of_two()];
        Self { design, cycle: 0, left: design.width, delayed_by: Wait::Fetch, targets }
    }

    /// When it has the next instruction.
    #[inline(always)]
    pub fn next<const STALLS: bool>(&mut self) -> u64 {
        let is_used_up = self.left == 0;
        if STALLS && is_used_up {
            self.delayed_by = Wait::Width;
        }
        self.cycle += u64::from(is_used_up);
        self.left = select_unpredictable(is_used_up, self.design.width, self.left) - 1;
        self.cycle
    }

    #[inline(always)]
    pub fn restart_at(&mut self, cycle: u64, why: Wait) {
        self.cycle = cycle;
        self.delayed_by = why;
        self.left = self.design.width;
    }

    /// Whether the target of the taken branch at `pc` is at hand. From now on it is.
    #[inline(always)]
    pub fn look_up_target(&mut self, branch: Branch, pc: u64) -> bool {
        let place = (pc / 4) as usize & (self.targets.len() - 1);
        // The return stack has its targets at hand too.
        branch == Branch::Return || std::mem::replace(&mut self.targets[place], pc) == pc
    }

    /// Follows a taken branch, which has entered the core at `now`. `is_near` says that its target was at hand.
    #[inline(always)]
    pub fn follow(&mut self, is_near: bool, now: u64) {
        let cycles = if is_near { self.design.near } else { self.design.far };
        self.restart_at(self.cycle.max(now.saturating_sub(RUNS_AHEAD)) + cycles, Wait::Fetch);
    }

    /// The next instructions take this much longer to arrive.
    pub fn delay(&mut self, now: u64, cycles: u64) {
        self.restart_at(self.cycle.max(now) + cycles, Wait::Fetch);
    }

    /// After a taken branch, it is no further behind the clock than it can run ahead.
    pub fn save(&self, writer: &mut Writer) {
        writer.number((self.cycle + RUNS_AHEAD).wrapping_sub(writer.now));
        writer.number(self.left);
    }

    pub fn restore(&mut self, reader: &mut Reader) {
        self.cycle = reader.now + reader.number() - RUNS_AHEAD;
        self.left = reader.number();
    }
}
