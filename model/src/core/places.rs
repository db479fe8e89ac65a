//! Counts for each instruction that has run. Their size follows the code, not the length of the run.

use super::{
    Retired,
    raw_counts::{Item, RawCounts},
    timing::{Side, Time},
};
use crate::{
    attribution::{Delays, Site},
    memory::LINE,
    profile::Profile,
};
use baremeter_pmu::event::{CPU_CYCLES, Event};
use std::collections::{BTreeMap, VecDeque};

/// Instructions in a row.
#[derive(Clone, Copy, Default)]
pub struct Code<'a> {
    pub start: u64,
    pub opcodes: &'a [u32],
}

#[derive(Clone, Default)]
struct Place {
    /// How often its [`Code`] has retired up to here and no further. That spares an entry for each instruction.
    runs_ended: u64,
    /// An instruction causes few kinds of thing, so a search is quick.
    items: Vec<(Item, u64)>,
    time: Time,
    delays: Delays,
}

#[derive(Default)]
pub struct Places<'a> {
    all: Vec<Place>,
    /// By the number of each piece of code: the code, and where its places start in `all`.
    known: Vec<Option<(Code<'a>, usize)>>,
    /// The same for the code that is running, and the place in it that now gets the blame.
    running: (Code<'a>, usize),
    current: usize,
    /// The cycle in which an instruction finishes and its place, for each that finishes after all before it.
    unfinished: VecDeque<(u64, usize)>,
    /// What has happened before any code has started, such as a write-back for another core. The first
    /// instruction gets it.
    early: Vec<Item>,
    /// The delays of that time, which no instruction has.
    early_delays: Delays,
}

impl<'a> Places<'a> {
    /// The core starts on `code`. Equal numbers mean equal code.
    #[inline(always)]
    pub fn enter(&mut self, number: usize, code: Code<'a>) {
        self.running =
            self.known.get(number).copied().flatten().unwrap_or_else(|| self.make_room(number, code));
        self.current = self.running.1;
    }

    #[cold]
    fn make_room(&mut self, number: usize, code: Code<'a>) -> (Code<'a>, usize) {
        let first = self.all.len();
        self.all.resize(first + code.opcodes.len(), Place::default());
        self.known.resize(self.known.len().max(number + 1), None);
        self.current = first;
        for item in std::mem::take(&mut self.early) {
            self.add(item);
        }
        *self.known[number].insert((code, first))
    }

    /// Blames the instruction whose address ends in `pc`, if it is in the running code.
    #[inline(always)]
    pub fn go_to(&mut self, pc: u32) {
        let (code, first) = self.running;
        let index = pc.wrapping_sub(code.start as u32) as usize / 4;
        if index < code.opcodes.len() {
            self.current = first + index;
        }
    }

    #[inline(never)]
    pub fn add(&mut self, item: Item) {
        let Some(Place { items, .. }) = self.all.get_mut(self.current) else { return self.early.push(item) };
        match items.iter_mut().find(|own| own.0 == item) {
            Some((_, count)) => *count += 1,
            None => items.push((item, 1)),
        }
    }

    /// So much of the running code has retired.
    #[inline(always)]
    pub fn retire(&mut self, Retired { instructions, lines_entered }: Retired) {
        let (code, first) = self.running;
        let last = instructions.saturating_sub(1);
        // The later lines follow from the instructions, but the first may have been entered before.
        if lines_entered > (code.start % LINE + 4 * last) / LINE {
            self.current = first;
            self.add(Item::LINE_ENTERED);
        }
        if instructions > 0 {
            self.current = first + last as usize;
            self.all[self.current].runs_ended += 1;
        }
    }

    /// The clock has gone on from cycle `from`, by `spent`, while the current instruction waited to enter.
    ///
    /// The front end's stalls are that instruction's. The rest belongs to the oldest instruction that had
    /// not finished in each of those cycles, since that is the one which the core was waiting for.
    pub fn spend(&mut self, mut from: u64, mut spent: Time) {
        let Some(current) = self.all.get_mut(self.current) else { return };
        current.time.add(spent.take_stalls(Side::Front));
        while let Some(&(end, place)) = self.unfinished.front().filter(|_| spent.cycles > 0) {
            let cycles = end.saturating_sub(from).min(spent.cycles);
            self.all[place].time.add(spent.take_cycles(cycles));
            from += cycles;
            self.unfinished.pop_front_if(|oldest| oldest.0 <= from);
        }
        self.all[self.current].time.add(spent);
    }

    /// The current instruction and all before it have finished in this cycle.
    #[inline(always)]
    pub fn finish_at(&mut self, cycle: u64) {
        if self.unfinished.back().is_none_or(|newest| newest.0 < cycle) && !self.all.is_empty() {
            self.unfinished.push_back((cycle, self.current));
        }
    }

    /// Those of the current instruction.
    pub fn delays(&mut self) -> &mut Delays {
        self.all.get_mut(self.current).map_or(&mut self.early_delays, |place| &mut place.delays)
    }

    /// Every instruction has finished. The clock may start again after this.
    pub fn drain(&mut self) {
        self.unfinished.clear();
    }

    /// Each instruction that has caused any of the events or has been timed, in the order of their addresses.
    pub fn sites(&self, events: &[Event], core: &Profile) -> Vec<Site> {
        let mut sums = BTreeMap::new();
        let is_timed = events.contains(&CPU_CYCLES);
        for &(code, first) in self.known.iter().flatten() {
            let mut retired = 0;
            for (index, &opcode) in code.opcodes.iter().enumerate().rev() {
                let place = &self.all[first + index];
                let address = code.start.wrapping_add(4 * index as u64);
                retired += place.runs_ended;
                let mut raw_counts = RawCounts::default();
                for &(item, count) in &place.items {
                    raw_counts[item] = count;
                }
                raw_counts.time = place.time;
                raw_counts[Item::INSTRUCTION] += retired;
                raw_counts[Item::LINE_ENTERED] +=
                    if index > 0 && address.is_multiple_of(LINE) { retired } else { 0 };
                // Pieces of code overlap where a branch leads into the middle of one.
                let site = sums.entry((address, opcode)).or_insert_with(|| Site {
                    address,
                    opcode,
                    counts: vec![0; events.len()],
                    delays: Delays::default(),
                });
                for (count, &event) in site.counts.iter_mut().zip(events) {
                    *count += raw_counts.count(event, core).unwrap_or(0);
                }
                if is_timed {
                    site.delays.add(&place.delays);
                    site.delays.runs += retired;
                }
            }
        }
        sums.into_values()
            .filter(|site| site.delays.runs > 0 || site.counts.iter().any(|&count| count > 0))
            .collect()
    }
}
