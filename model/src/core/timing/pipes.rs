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

pub struct Pipes {
    sets: Vec<Set>,
    /// As a ring: the low bits of a cycle's number, and the pipes that are taken in it.
    cycles: Box<[u32; HORIZON]>,
    taken: Box<[PipeSet; HORIZON]>,
    /// While it is `Some`, it gets the number of each pipe that is taken.
    pub log: Option<Vec<u8>>,
}

impl Pipes {
    pub fn new(sets: &[PipeSet]) -> Self {
        Self {
            sets: sets.iter().map(|&pipes| Set { pipes, full: 0..0 }).collect(),
            cycles: Box::new([0; HORIZON]),
            taken: Box::new([0; HORIZON]),
            log: None,
        }
    }

    /// The first cycle from `from` on in which a pipe of the set is free.
    #[inline(always)]
    pub fn first_free(&mut self, set: u16, from: u64) -> u64 {
        let set = &mut self.sets[usize::from(set)];
        if !(set.full.start..=set.full.end).contains(&from) {
            set.full = from..from;
        }
        loop {
            let cycle = set.full.end;
            let place = cycle as usize % HORIZON;
            if std::mem::replace(&mut self.cycles[place], cycle as u32) != cycle as u32 {
                self.taken[place] = 0;
            }
            if set.pipes & !self.taken[place] != 0 {
                return cycle;
            }
            set.full.end += 1;
        }
    }

    /// Takes a pipe of the set in the first cycle that has one free, and returns that cycle.
    #[inline(always)]
    pub fn take(&mut self, set: u16, from: u64) -> u64 {
        let cycle = self.first_free(set, from);
        let taken = &mut self.taken[cycle as usize % HORIZON];
        let free = self.sets[usize::from(set)].pipes & !*taken;
        *taken |= free & free.wrapping_neg();
        if let Some(log) = &mut self.log {
            log.push(free.trailing_zeros() as u8);
        }
        cycle
    }

    /// Books an instruction's operations. Returns the cycle in which all have begun, and the last that they take.
    #[inline(always)]
    pub fn book(&mut self, demands: &[Demand], ready: u64) -> Booking {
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
