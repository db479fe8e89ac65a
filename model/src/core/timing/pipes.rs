//! A calendar of the pipes: which are taken in each of the cycles ahead.

use super::{
    costs::{Cost, Demand, PipeSet},
    snapshot::{Reader, Writer},
};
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
    /// A bit for each place of the ring that may hold a booking, so that a snapshot need not look at all.
    in_use: [u64; HORIZON / 64],
    /// How many words of a snapshot hold a set of these pipes.
    words: usize,
    /// While it is `Some`, it gets the number of each pipe that is taken.
    pub log: Option<Vec<u8>>,
}

impl Pipes {
    pub fn new(sets: &[PipeSet]) -> Self {
        Self {
            sets: sets.iter().map(|&pipes| Set { pipes, full: 0..0 }).collect(),
            cycles: Box::new([Cycle::default(); HORIZON]),
            in_use: [0; HORIZON / 64],
            words: sets
                .iter()
                .max()
                .map_or(0, |last| PipeSet::BITS - last.leading_zeros())
                .div_ceil(u16::BITS) as usize,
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
        let place = cycle.number as usize % HORIZON;
        self.cycles[place] = cycle;
        self.in_use[place / 64] |= 1 << (place % 64);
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

    /// Has `keep` look at each place that is in use, once round the ring from `now`. The others are then free.
    #[inline(always)]
    fn retain(&mut self, now: u64, mut keep: impl FnMut(Cycle) -> bool) {
        let first = now as usize % HORIZON;
        let words = self.in_use.len();
        let from_first = u64::MAX << (first % 64);
        for turn in 0..=words {
            let word = (first / 64 + turn) % words;
            let mut bits = self.in_use[word];
            if turn == 0 {
                bits &= from_first;
            } else if turn == words {
                bits &= !from_first;
            }
            while bits != 0 {
                let bit = bits.trailing_zeros();
                bits &= bits - 1;
                let cycle = &mut self.cycles[word * 64 + bit as usize];
                if !keep(*cycle) {
                    cycle.taken = 0;
                    self.in_use[word] &= !(1 << bit);
                }
            }
        }
    }

    pub fn save(&mut self, writer: &mut Writer) {
        let now = writer.now;
        for set in &self.sets {
            writer.number(set.full.start.saturating_sub(now));
            writer.number(set.full.end.saturating_sub(now));
        }
        let words = self.words as u32;
        writer.list(|writer| {
            self.retain(now, |Cycle { number, taken }| {
                if number < now || taken == 0 {
                    return false;
                }
                writer.number(number - now);
                for word in 0..words {
                    writer.number(((taken >> (word * u16::BITS)) as u16).into());
                }
                true
            });
        });
    }

    pub fn restore(&mut self, reader: &mut Reader) {
        let now = reader.now;
        for set in &mut self.sets {
            set.full = now + reader.number()..now + reader.number();
        }
        self.retain(now, |_| false);
        for words in reader.list().chunks_exact(1 + self.words) {
            let taken = words[1..].iter().rfold(0, |taken, &word| taken << u16::BITS | PipeSet::from(word));
            self.put(Cycle { number: now + u64::from(words[0]), taken });
        }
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
