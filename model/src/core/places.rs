//! Counts for each instruction that has run, under each call that has led to it. Their size follows the code
//! and its distinct stacks, not the length of the run.

use super::{
    Retired,
    data::DataCounts,
    raw_counts::Item,
    tally::Tally,
    timing::{Side, Time},
};
use crate::{
    attribution::{Attribution, Causes, Delays, MAX_STACK_SITES, Site, StackSite},
    memory::LINE,
    profile::Profile,
};
use baremeter_pmu::event::{CPU_CYCLES, Event};
use foldhash::HashMap;
use std::collections::{BTreeMap, VecDeque};

/// Instructions in a row.
#[derive(Clone, Copy, Default)]
pub struct Code {
    pub start: u64,
    pub opcodes: &'static [u32],
}

#[derive(Clone, Default)]
struct Place {
    /// How often its [`Code`] has retired up to here and no further. That spares an entry for each instruction.
    runs_ended: u64,
    tally: Tally,
}

/// A piece of code under one call.
#[derive(Clone, Copy, Default)]
struct Visit {
    code: Code,
    call: u32,
    /// Where its places start in `all`, and where its code's start in `delays`.
    first: usize,
    first_delays: usize,
}

#[derive(Default)]
pub struct Places {
    all: Vec<Place>,
    /// One for each instruction, whatever has called it.
    delays: Vec<Delays>,
    /// By the number of the code, and the call.
    visits: HashMap<(usize, u32), Visit>,
    /// The last of those for each number, which mostly spares the search.
    latest: Vec<Option<Visit>>,
    /// There was no room to keep some code apart by its calls.
    lacks_stacks: bool,
    calls_made: Vec<u64>,
    pub data: DataCounts,
    /// The code that is running, and the place in it that now gets the blame.
    running: Visit,
    current: usize,
    /// The cycle in which an instruction finishes and its place, for each that finishes after all before it.
    unfinished: VecDeque<(u64, usize)>,
    /// What has happened before any code has started, such as a write-back for another core. The first
    /// instruction gets it.
    early: Vec<Item>,
    /// The delays of that time, which no instruction has.
    early_delays: Delays,
}

impl Places {
    /// The core starts on `code`, under this call. Equal numbers mean equal code.
    #[inline(always)]
    pub fn enter(&mut self, number: usize, code: Code, call: u32) {
        let latest = self.latest.get(number).copied().flatten();
        self.running =
            latest.filter(|visit| visit.call == call).unwrap_or_else(|| self.find(number, code, call));
        self.current = self.running.first;
    }

    #[inline(never)]
    fn find(&mut self, number: usize, code: Code, call: u32) -> Visit {
        self.latest.resize(self.latest.len().max(number + 1), None);
        let visit = match (self.visits.get(&(number, call)), self.latest[number]) {
            (Some(&known), _) => known,
            (None, Some(latest)) if self.all.len() >= MAX_STACK_SITES => {
                self.lacks_stacks = true;
                latest
            }
            (None, _) => self.make_room(number, code, call),
        };
        *self.latest[number].insert(visit)
    }

    #[cold]
    fn make_room(&mut self, number: usize, code: Code, call: u32) -> Visit {
        let first = self.all.len();
        self.all.resize(first + code.opcodes.len(), Place::default());
        let first_delays = self.latest[number].map_or(self.delays.len(), |latest| latest.first_delays);
        self.delays.resize(self.delays.len().max(first_delays + code.opcodes.len()), Delays::default());
        self.current = first;
        for item in std::mem::take(&mut self.early) {
            self.add(item);
        }
        let visit = Visit { code, call, first, first_delays };
        self.visits.insert((number, call), visit);
        visit
    }

    pub fn count_call(&mut self, call: u32) {
        self.calls_made.resize(self.calls_made.len().max(call as usize + 1), 0);
        self.calls_made[call as usize] += 1;
    }

    /// Blames the instruction whose address ends in `pc`, if it is in the running code.
    #[inline(always)]
    pub fn go_to(&mut self, pc: u32) {
        let Visit { code, first, .. } = self.running;
        let index = pc.wrapping_sub(code.start as u32) as usize / 4;
        if index < code.opcodes.len() {
            self.current = first + index;
        }
    }

    #[inline(never)]
    pub fn add(&mut self, item: Item) {
        let Some(place) = self.all.get_mut(self.current) else { return self.early.push(item) };
        place.tally.add(item);
        if let Some(datum) = self.data.current() {
            datum.add(item);
        }
    }

    pub fn add_causes(&mut self, causes: Causes) {
        let place = self.all.get_mut(self.current).map(|place| &mut place.tally);
        for tally in place.into_iter().chain(self.data.current()) {
            tally.add_causes(causes);
        }
    }

    /// So much of the running code has retired.
    #[inline(always)]
    pub fn retire(&mut self, Retired { instructions, lines_entered }: Retired) {
        let Visit { code, first, .. } = self.running;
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
        current.tally.time.add(spent.take_stalls(Side::Front));
        while let Some(&(end, place)) = self.unfinished.front().filter(|_| spent.cycles > 0) {
            let cycles = end.saturating_sub(from).min(spent.cycles);
            self.all[place].tally.time.add(spent.take_cycles(cycles));
            from += cycles;
            self.unfinished.pop_front_if(|oldest| oldest.0 <= from);
        }
        self.all[self.current].tally.time.add(spent);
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
        let index = self.running.first_delays + (self.current - self.running.first);
        self.delays.get_mut(index).unwrap_or(&mut self.early_delays)
    }

    /// Every instruction has finished. The clock may start again after this.
    pub fn drain(&mut self) {
        self.unfinished.clear();
    }

    /// All that the places know. Its sites are the instructions that have caused any of the events or have been
    /// timed, in the order of their addresses.
    pub fn attribution(mut self, events: &[Event], core: &Profile) -> Attribution {
        let mut sums = BTreeMap::new();
        let mut stack_sites = Vec::new();
        let is_timed = events.contains(&CPU_CYCLES);
        let mut visits: Vec<Visit> = self.visits.into_values().collect();
        visits.sort_by_key(|visit| visit.first);
        for Visit { code, call, first, first_delays } in visits {
            let mut retired = 0;
            for (index, &opcode) in code.opcodes.iter().enumerate().rev() {
                let Place { runs_ended, tally } = &self.all[first + index];
                let address = code.start.wrapping_add(4 * index as u64);
                retired += runs_ended;
                let lines_entered = if index > 0 && address.is_multiple_of(LINE) { retired } else { 0 };
                let implied = [(Item::INSTRUCTION, retired), (Item::LINE_ENTERED, lines_entered)];
                let counts = tally.counts(&implied, events, core);
                // Pieces of code overlap where a branch leads into the middle of one.
                let site = sums.entry((address, opcode)).or_insert_with(|| Site {
                    address,
                    opcode,
                    counts: vec![0; events.len()],
                    ..Site::default()
                });
                add_to(&mut site.counts, &counts);
                add_to(&mut site.causes, &tally.causes());
                if is_timed {
                    site.delays.add(&std::mem::take(&mut self.delays[first_delays + index]));
                    site.delays.runs += retired;
                }
                if !self.lacks_stacks && counts.iter().any(|&count| count > 0) {
                    stack_sites.push(StackSite { call, address, opcode, counts });
                }
            }
        }
        let has_any = |site: &Site| site.delays.runs > 0 || site.counts.iter().any(|&count| count > 0);
        Attribution {
            events: events.into(),
            sites: sums.into_values().filter(has_any).collect(),
            calls_made: self.calls_made,
            stack_sites,
            data: self.data.all(events, core),
            lacks_data: self.data.is_full,
            ..Attribution::default()
        }
    }
}

fn add_to(sums: &mut [u64], counts: &[u64]) {
    for (sum, count) in sums.iter_mut().zip(counts) {
        *sum += count;
    }
}
