//! Where a core writes down what happens: in its raw counts and, while attribution is on, under the
//! instruction that caused it. Both get every item, so the places always add up to the counters.

use super::{
    Purpose, Retired,
    places::Places,
    raw_counts::{Item, RawCounts},
    timing::{Pipeline, Time},
};
use crate::{
    isa::{InstructionEvent, InstructionEvents},
    memory::{AccessResult, CacheEvents},
};

#[derive(Default)]
pub struct Ledger {
    pub raw_counts: RawCounts,
    pub places: Option<Box<Places>>,
    /// What an instruction has waited for costs time to find, so the places get it only if somebody will read it.
    pub places_need_delays: bool,
}

impl Ledger {
    /// What follows is caused by the instruction whose address ends in `pc`.
    #[inline(always)]
    pub fn blame(&mut self, pc: u32) {
        if let Some(places) = &mut self.places {
            places.go_to(pc);
        }
    }

    #[inline(always)]
    pub fn add(&mut self, item: Item) {
        self.raw_counts[item] += 1;
        if let Some(places) = &mut self.places {
            places.add(item);
        }
    }

    /// Leaves the places out, since [`Places::retire`] tells them more cheaply.
    #[inline(always)]
    pub fn add_retired(&mut self, retired: Retired) {
        self.raw_counts[Item::INSTRUCTION] += retired.instructions;
        self.raw_counts[Item::LINE_ENTERED] += retired.lines_entered;
    }

    /// Has the pipeline take a `step`, and books the time that the step adds.
    #[inline(always)]
    pub fn time(&mut self, pipeline: &mut Pipeline, step: impl FnOnce(&mut Pipeline, &mut Time)) {
        let from = pipeline.cycle;
        pipeline.set_explaining(self.places_need_delays);
        let mut spent = Time::default();
        step(pipeline, if self.places.is_some() { &mut spent } else { &mut self.raw_counts.time });
        if let Some(places) = &mut self.places {
            if spent.cycles > 0 {
                self.raw_counts.time.add(spent);
                places.spend(from, spent);
            }
            places.finish_at(pipeline.finished);
            if self.places_need_delays {
                pipeline.take_delays(places.delays());
            }
        }
    }

    #[inline(always)]
    pub fn add_access(&mut self, purpose: Purpose, result: AccessResult) {
        self.add(Item::access(purpose, result.served));
        self.add_cache_events(result.events);
    }

    pub fn add_descriptor(&mut self, purpose: Purpose, result: AccessResult) {
        self.add(Item::descriptor(purpose, result.served));
        self.add_cache_events(result.events);
    }

    #[inline(always)]
    pub fn add_cache_events(&mut self, events: CacheEvents) {
        for index in events.indices() {
            self.add(Item::cache_event(index));
        }
    }

    #[inline(always)]
    pub fn add_instruction_events(&mut self, events: InstructionEvents) {
        for index in events.indices() {
            self.add(Item::instruction_event(index));
        }
    }

    #[inline(always)]
    pub fn add_instruction_event(&mut self, event: InstructionEvent) {
        self.add(Item::instruction_event(event as usize));
    }
}
