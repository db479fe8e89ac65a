//! A calendar of the pipes: which are taken in each of the cycles ahead.

use super::costs::{Demand, PipeSet};
use std::ops::Range;

/// How many cycles ahead pipes can be booked. A booking further away than that is forgotten.
const HORIZON: usize = 512;

struct Set {
    pipes: PipeSet,
    /// Cycles in which all of its pipes are known to be taken, so that a search can pass over them.
    full: Range<u64>,
}

#[derive(Clone, Copy, Default)]
struct Cycle {
    number: u64,
    taken: PipeSet,
}

pub struct Pipes {
    sets: Vec<Set>,
    /// As a ring.
    cycles: Box<[Cycle; HORIZON]>,
    /// While it is `Some`, it gets the number of each pipe that is taken.
    pub log: Option<Vec<u8>>,
}

impl Pipes {
    pub fn new(sets: &[PipeSet]) -> Self {
        Self {
            sets: sets.iter().map(|&pipes| Set { pipes, full: 0..0 }).collect(),
            cycles: Box::new([Cycle::default(); HORIZON]),
            log: None,
        }
    }

    /// The first cycle from `from` on in which any pipes of the set are free, and those pipes.
    #[inline(always)]
    fn search(&mut self, set: u16, from: u64) -> (u64, PipeSet) {
        let set = &mut self.sets[usize::from(set)];
        let is_known = (set.full.start..=set.full.end).contains(&from);
        let mut number = if is_known { set.full.end } else { from };
        set.full.start = if is_known { set.full.start } else { from };
        loop {
            let cycle = &mut self.cycles[number as usize % HORIZON];
            // Whether a place is left from an earlier lap is hard to predict, so it is cleared with no branch.
            cycle.taken &= PipeSet::from(cycle.number == number).wrapping_neg();
            cycle.number = number;
            let free = set.pipes & !cycle.taken;
            if free != 0 {
                set.full.end = number;
                return (number, free);
            }
            number += 1;
        }
    }

    #[inline(always)]
    pub fn first_free(&mut self, set: u16, from: u64) -> u64 {
        self.search(set, from).0
    }

    /// Takes a pipe of the set in the first cycle that has one free, and returns that cycle.
    #[inline(always)]
    pub fn take(&mut self, set: u16, from: u64) -> u64 {
        let (cycle, free) = self.search(set, from);
        self.cycles[cycle as usize % HORIZON].taken |= free & free.wrapping_neg();
        if let Some(log) = &mut self.log {
            log.push(free.trailing_zeros() as u8);
        }
        cycle
    }

    /// Books an instruction's operations. Returns the cycle in which all have begun, and the last that they take.
    #[inline(always)]
    pub fn book(&mut self, demands: &[Demand], ready: u64) -> Booking {
        // Nearly every instruction is like this.
        if let [Demand { set, cycles: 1 }] = *demands {
            let start = self.take(set, ready);
            return Booking { start, last: start };
        }
        self.book_several(demands, ready)
    }

    #[inline(never)]
    fn book_several(&mut self, demands: &[Demand], ready: u64) -> Booking {
        let mut booking = Booking { start: ready, last: ready };
        for demand in demands {
            let mut cycle = self.take(demand.set, ready);
            booking.start = booking.start.max(cycle);
            for _ in 1..demand.cycles {
                cycle = self.take(demand.set, cycle);
            }
            booking.last = booking.last.max(cycle);
        }
        booking
    }
}

pub struct Booking {
    pub start: u64,
    pub last: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANY: Demand = Demand { set: 0, cycles: 1 };
    const SECOND_THRICE: Demand = Demand { set: 1, cycles: 3 };

    #[test]
    fn sets_that_overlap_share_their_pipes() {
        let mut pipes = Pipes::new(&[0b11, 0b10]);
        let starts =
            [SECOND_THRICE, ANY, ANY, SECOND_THRICE, ANY].map(|demand| pipes.book(&[demand], 10).start);
        assert_eq!(starts, [10, 10, 11, 13, 12]);
    }

    #[test]
    fn a_later_instruction_takes_a_cycle_that_an_earlier_one_was_not_ready_for() {
        let mut pipes = Pipes::new(&[0b1]);
        assert_eq!([20, 5, 5, 20].map(|ready| pipes.book(&[ANY], ready).start), [20, 5, 6, 21]);
    }
}
