//! What each instruction waited for, which of them are the hot code, and what limits that.

use super::{Instruction, Place};
use baremeter_model::attribution::{Delays, Wait};
use std::{cmp::Reverse, collections::BTreeMap};

/// The hot code has at least this share of the cycles.
const HOT_SHARE: f64 = 0.9;
/// A stretch of code ends where the next instruction runs so many times more or less often.
const STEP: i64 = 8;

/// One instruction's [`Delays`], net of the baseline's.
#[derive(Clone, Default)]
pub struct Line {
    pub place: Place,
    pub runs: i64,
    waits: [i64; Wait::COUNT],
    /// The cycles for which it held each, by their numbers.
    pub pipes: BTreeMap<u8, i64>,
}

impl Line {
    pub fn waited(&self, wait: Wait) -> i64 {
        self.waits[wait as usize].max(0)
    }

    pub fn cycles(&self) -> i64 {
        Wait::ALL.iter().map(|&wait| self.waited(wait)).sum()
    }

    fn address(&self) -> u64 {
        self.place.instruction.map_or(0, |instruction| instruction.address)
    }
}

#[derive(Default)]
pub struct Listing {
    /// The names of the core's pipes.
    pub pipes: Vec<String>,
    lines: BTreeMap<Instruction, Line>,
}

impl Listing {
    /// Adds an instruction's delays, or with a `sign` of -1 takes them off.
    pub fn add(&mut self, instruction: Instruction, delays: &Delays, sign: i64) {
        let line = self.lines.entry(instruction).or_default();
        line.place.instruction = Some(instruction);
        line.runs += sign * delays.runs as i64;
        for (sum, cycles) in line.waits.iter_mut().zip(delays.waits) {
            *sum += sign * cycles as i64;
        }
        for &(pipe, cycles) in &delays.pipes {
            *line.pipes.entry(pipe).or_default() += sign * cycles as i64;
        }
    }

    /// Gives each instruction its function and its source.
    pub fn locate(&mut self, mut place_of: impl FnMut(Instruction) -> Place) {
        for (&instruction, line) in &mut self.lines {
            line.place = Place { instruction: Some(instruction), ..place_of(instruction) };
        }
    }

    /// The heaviest stretches of code, in program order, and no more than `most` of them.
    pub fn hot(&self, most: usize) -> Hot<'_> {
        let lines: Vec<&Line> = self.lines.values().filter(|line| line.runs > 0).collect();
        let belong_together = |one: &&Line, next: &&Line| {
            one.address() + 4 == next.address() && one.runs.max(next.runs) < STEP * one.runs.min(next.runs)
        };
        let cycles = |lines: &[&Line]| lines.iter().map(|line| line.cycles()).sum::<i64>();
        let mut stretches: Vec<&[&Line]> = lines.chunk_by(belong_together).collect();
        stretches.sort_by_cached_key(|stretch| Reverse(cycles(stretch)));
        let mut hot = Hot { stretches: Vec::new(), cycles: 0, all_cycles: cycles(&lines) };
        for stretch in stretches.into_iter().take(most) {
            if (hot.cycles as f64) < HOT_SHARE * hot.all_cycles as f64 {
                hot.cycles += cycles(stretch);
                hot.stretches.push(stretch.into());
            }
        }
        hot.stretches.sort_by_key(|stretch| stretch[0].address());
        hot
    }
}

pub struct Hot<'a> {
    pub stretches: Vec<Vec<&'a Line>>,
    /// Its own, and those of all the code.
    pub cycles: i64,
    pub all_cycles: i64,
}

impl Hot<'_> {
    pub fn lines(&self) -> impl Iterator<Item = &Line> {
        self.stretches.iter().flatten().copied()
    }

    pub fn waited(&self, wait: Wait) -> i64 {
        self.lines().map(|line| line.waited(wait)).sum()
    }

    /// The share of its cycles in which a pipe was held.
    pub fn use_of(&self, pipe: u8) -> f64 {
        let held: i64 = self.lines().filter_map(|line| line.pipes.get(&pipe)).sum();
        (held as f64 / self.cycles as f64).clamp(0.0, 1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hot_code_is_whole_loops_in_program_order() {
        let mut listing = Listing::default();
        // A prologue, a loop with one slow instruction, a step between, and a heavier loop.
        for (index, (runs, cycles)) in (0..).zip([(1, 9), (100, 0), (100, 300), (1, 1), (50, 600), (50, 0)]) {
            let delays = Delays { runs, waits: [cycles, 0, 0, 0, 0, 0], pipes: Vec::new() };
            listing.add(Instruction { address: 4 * index, opcode: 0 }, &delays, 1);
        }
        let addresses = |most| listing.hot(most).lines().map(Line::address).collect::<Vec<_>>();
        assert_eq!([addresses(20), addresses(1)], [vec![4, 8, 16, 20], vec![16, 20]]);
    }
}
