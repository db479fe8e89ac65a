//! A calendar of the pipes: which are taken in each of the cycles ahead.

use super::costs::{Cost, Demand, PipeSet};
use std::{hint::select_unpredictable, ops::Range};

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
    fn search(&mut self, set: u16, from: u64) -> (Cycle, PipeSet) {
        let set = &mut self.sets[usize::from(set)];
        let mut number = from;
        if (set.full.start..=set.full.end).contains(&from) {
            number = set.full.end;
        } else {
            set.full.start = from;
        }
        loop {
            let place = &self.cycles[number as usize % HORIZON];
            // The place may be left from an earlier lap.
            let taken = select_unpredictable(place.number == number, place.taken, 0);
            let free = set.pipes & !taken;
            if free != 0 {
                set.full.end = number;
                return (Cycle { number, taken }, free);
            }
            number += 1;
        }
    }

    #[inline(always)]
    fn put(&mut self, cycle: Cycle) -> u64 {
        self.cycles[cycle.number as usize % HORIZON] = cycle;
        cycle.number
    }

    #[inline(always)]
    pub fn first_free(&mut self, set: u16, from: u64) -> u64 {
        let (cycle, _) = self.search(set, from);
        self.put(cycle)
    }

    /// Takes a pipe of the set in the first cycle that has one free, and returns that cycle.
    #[inline(always)]
    fn take<const MAY_LOG: bool>(&mut self, set: u16, from: u64) -> u64 {
        let (mut cycle, free) = self.search(set, from);
        cycle.taken |= free & free.wrapping_neg();
        if MAY_LOG && let Some(log) = &mut self.log {
            log.push(free.trailing_zeros() as u8);
        }
        self.put(cycle)
    }

    #[inline(never)]
    pub fn take_once_more(&mut self, set: u16, from: u64) {
        self.take::<true>(set, from);
    }

    /// Books an instruction's operations. Returns the cycle in which all have begun, and the last that they take.
    #[inline(always)]
    pub fn book<const MAY_LOG: bool>(&mut self, cost: &Cost, ready: u64) -> Booking {
        let Some(set) = cost.only_set else { return self.book_several(cost.demands(), ready) };
        let start = self.take::<MAY_LOG>(set, ready);
        Booking { start, last: start }
    }

    #[inline(never)]
    fn book_several(&mut self, demands: &[Demand], ready: u64) -> Booking {
        let mut booking = Booking { start: ready, last: ready };
        for demand in demands {
            let mut cycle = self.take::<true>(demand.set, ready);
            booking.start = booking.start.max(cycle);
            for _ in 1..demand.cycles {
                cycle = self.take::<true>(demand.set, cycle);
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
        let starts = [SECOND_THRICE, ANY, ANY, SECOND_THRICE, ANY]
            .map(|demand| pipes.book_several(&[demand], 10).start);
        assert_eq!(starts, [10, 10, 11, 13, 12]);
    }

    #[test]
    fn a_later_instruction_takes_a_cycle_that_an_earlier_one_was_not_ready_for() {
        let mut pipes = Pipes::new(&[0b1]);
        assert_eq!([20, 5, 5, 20].map(|ready| pipes.book_several(&[ANY], ready).start), [20, 5, 6, 21]);
    }
}
