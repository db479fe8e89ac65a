//! A core's counters as a measurement uses them: set to a pass, and read as 64-bit counts.

use alloc::{collections::VecDeque, vec::Vec};
use baremeter_firmware::measure::{
    long_counts::{extension_of, instructions_by_cycles, on_pairs, pairs, splits_a_set, without_chains},
    schedule::Pass,
    support::Support,
    task::Task,
};
use baremeter_pmu::{
    driver::{Counter, Levels, Pmu, SystemRegisters},
    event::{CHAIN, CPU_CYCLES, Event, INST_RETIRED},
};
use baremeter_protocol::plan::El;

const SPLIT_NOTE: &str =
    "counts this long take two counters each, so some events that should share a pass are in different ones";

pub struct Counters<'a> {
    pub pmu: &'a mut Pmu<SystemRegisters>,
    /// The event counters that can count at once.
    pub usable: Vec<Counter>,
    pub is_stock_qemu: bool,
    has_cycles_for_instructions: bool,
}

/// The passes that are still to be taken, in order.
pub struct Passes<'a> {
    waiting: VecDeque<Pass>,
    together: &'a [Vec<Event>],
    /// That of the last one to be handed out. The first is 1.
    pub number: u8,
    pub note: Option<&'static str>,
}

impl<'a> Counters<'a> {
    /// There is no `support` while the core is being probed.
    pub fn new(pmu: &'a mut Pmu<SystemRegisters>, support: Option<&Support>) -> Self {
        Self {
            pmu,
            usable: support.map(Support::event_counters).unwrap_or_default(),
            is_stock_qemu: support.is_some_and(Support::is_stock_qemu),
            has_cycles_for_instructions: support.is_some_and(Support::has_cycles_for_instructions),
        }
    }

    /// Has the counters of the pass count its events at this level, and disables the others.
    pub fn select(&mut self, pass: &Pass, el: El) {
        let levels = if el == El::User { Levels::USER } else { Levels::OS };
        let cycles = self.has_cycles_for_instructions.then_some((Counter::CYCLES, CPU_CYCLES));
        for counter in self.pmu.info().all_counters() {
            match pass.iter().chain(&cycles).find(|slot| slot.0 == counter) {
                Some(&(_, event)) => {
                    // An overflow may come late, at another level than its event.
                    self.pmu.select(counter, event, if event == CHAIN { Levels::BOTH } else { levels });
                    self.pmu.enable(counter);
                }
                None => self.pmu.disable(counter),
            }
        }
    }

    /// The count of each event of the pass; `None` where it has wrapped.
    pub fn read(&mut self, pass: &Pass) -> Vec<Option<u64>> {
        let count = |&(counter, event): &(Counter, Event)| match extension_of(counter, pass) {
            Some(high) => self.pmu.chained_count(counter, high),
            // Stock QEMU looks for a wrap only now and then, so its flag is not asked first.
            None => self.by_cycles(counter, event).or_else(|| self.pmu.count(counter)),
        };
        without_chains(pass).iter().map(count).collect()
    }

    fn by_cycles(&mut self, counter: Counter, event: Event) -> Option<u64> {
        if event != INST_RETIRED || !self.has_cycles_for_instructions {
            return None;
        }
        instructions_by_cycles(self.pmu.raw_count(counter), self.pmu.count(Counter::CYCLES)?)
    }

    /// The pairs on which a pass that has wrapped can be taken again. It may reprogram the counters.
    pub fn pairs_for(&mut self, pass: &Pass) -> Vec<[Counter; 2]> {
        let found = pairs(&self.usable);
        let is_narrow =
            without_chains(pass).len() == pass.len() && !self.pmu.info().version.has_long_counters();
        let can_chain = is_narrow && found.first().is_some_and(|&[low, high]| self.pmu.can_chain(low, high));
        if can_chain { found } else { Vec::new() }
    }
}

impl<'a> Passes<'a> {
    pub fn of(task: &'a Task) -> Self {
        Self {
            waiting: task.passes.iter().cloned().collect(),
            together: &task.together,
            number: 0,
            note: None,
        }
    }

    pub fn left(&self) -> usize {
        self.waiting.len()
    }

    /// Once none is left it is empty, for a core that goes on running with the rest of its group.
    pub fn take(&mut self) -> Pass {
        self.number = self.number.saturating_add(1);
        self.waiting.pop_front().unwrap_or_default()
    }

    /// Has the events of the last pass come next, on these pairs. With none, it comes again as it was.
    pub fn retake(&mut self, pass: Pass, pairs: &[[Counter; 2]]) {
        if pairs.is_empty() {
            return self.waiting.push_front(pass);
        }
        let wide = on_pairs(&pass, self.together, pairs);
        if splits_a_set(self.together, &pass, &wide) {
            self.note = Some(SPLIT_NOTE);
        }
        for pass in wide.into_iter().rev() {
            self.waiting.push_front(pass);
        }
    }
}
