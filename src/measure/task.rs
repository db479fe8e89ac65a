//! One core's share of a measurement: its kernel, its passes and its number of samples.

use super::{
    outcome::{Outcome, Samples},
    pace::HARDWARE_REPEAT,
    schedule::{Pass, counters_within, schedule},
    support::Support,
};
use alloc::vec::Vec;
use baremeter_pmu::{driver::Counter, event::Event};
use baremeter_protocol::{
    event::{EventKey, TopDown},
    input::BadInput,
    placement::check_together,
    plan::Plan,
    reading::Source,
};

/// The share of the heap that one pass's samples may take.
const SAMPLE_BYTES: usize = 128 << 10;
const ALONE_NOTE: &str = "it ran on one core by itself, so no line was shared; use --core 0,1 --together";

pub struct Task {
    /// The number of the core that takes it.
    pub core: usize,
    pub plan: Plan,
    pub passes: Vec<Pass>,
    /// The sets of events that share a pass.
    pub together: Vec<Vec<Event>>,
    /// Unless the plan has given this number, a long kernel gets fewer.
    pub repeat: u16,
}

impl Task {
    /// For one of the `cores` that a plan runs on, on a machine whose counts come from `source`.
    pub fn new(
        plan: &Plan,
        rank: usize,
        cores: &[usize],
        support: &Support,
        source: Source,
    ) -> Result<Self, BadInput> {
        let ranks = cores.len();
        let repeat = plan.repeat.unwrap_or(if source == Source::Hardware { HARDWARE_REPEAT } else { 1 });
        let at_once = if plan.is_together { ranks } else { 1 };
        check_together(plan.members().count(), at_once, repeat)?;
        let plan = plan.for_rank(rank, ranks)?;
        let counters = counters_within(SAMPLE_BYTES / at_once, repeat, support.event_counters().len() as u8);
        let together = sets(&plan, support, counters);
        let passes = schedule(&countable(&plan.events, support), &together, counters)?;
        let passes = passes.into_iter().map(|pass| on_usable_counters(pass, support)).collect();
        Ok(Self { core: cores[rank], plan, passes, together, repeat })
    }

    /// What the samples mean that a core has taken for it.
    pub fn outcome(&self, samples: Samples, support: &Support) -> Outcome {
        let needs_company = self.plan.kernel.program.built_in().is_some_and(|kernel| kernel.needs_company);
        let lacks_company = needs_company && !samples.has_company;
        let mut outcome = Outcome::new(&self.plan.events_on(support.midr), samples, support);
        if lacks_company {
            outcome.notes.push(ALONE_NOTE.into());
        }
        outcome
    }
}

/// The numbers of those events that this core can count.
fn countable(keys: &[EventKey], support: &Support) -> Vec<Event> {
    let mut events = Vec::new();
    let numbers = keys.iter().flat_map(|key| key.expand(support.midr)).filter_map(|key| key.on(support.midr));
    for event in numbers.filter(|&event| support.has_value(event)) {
        // It may have been asked for both by name and by number.
        if !events.contains(&event) {
            events.push(event);
        }
    }
    events
}

/// The sets of events that share a pass, where a pass has so many event counters.
fn sets(plan: &Plan, support: &Support, counters: u8) -> Vec<Vec<Event>> {
    let mut together: Vec<_> = plan.sets.iter().map(|set| countable(set, support)).collect();
    // Top-down's shares add up only if its events come from one call, so they share a pass where they can.
    let top_down = countable(&[EventKey::Name(TopDown::GROUP)], support);
    let is_asked = plan.events.contains(&EventKey::Name(TopDown::GROUP));
    if is_asked
        && top_down.len() <= usize::from(counters) + 1
        && !together.concat().iter().any(|event| top_down.contains(event))
    {
        together.insert(0, top_down);
    }
    together
}

/// The scheduler numbers its counters from 0. This moves each event to the usable counter of that number.
fn on_usable_counters(mut pass: Pass, support: &Support) -> Pass {
    let usable = support.event_counters();
    for (counter, _) in pass.iter_mut().filter(|slot| slot.0 != Counter::CYCLES) {
        *counter = usable[usize::from(counter.index())];
    }
    pass
}
