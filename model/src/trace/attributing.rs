//! When a core's events are put down to its instructions: during the samples that our firmware labels,
//! or all the time for a guest that knows nothing of this.

use super::{
    Segment, Trace,
    call_stack::{CallStack, Step},
};
use crate::{attribution::Attribution, config::Attribute, core::Places, hints::EntryKey};
use baremeter_pmu::event::Event;
use baremeter_protocol::{hypercall::Label, process::Regions};
use std::collections::BTreeMap;

/// A labelled sample that is being taken.
pub struct Sample {
    label: Label,
    /// Its places wait here while the PMU is stopped.
    paused: Option<Box<Places>>,
    /// The regions of a Linux program that are open, and the places for each other set of them that has been.
    regions: Regions,
    of_other_regions: BTreeMap<Regions, Box<Places>>,
}

/// What is kept while a core's calls are followed. That goes on while the PMU is stopped, so that a counted
/// function has its callers.
pub struct Following {
    pub stack: CallStack,
    /// How the running segment was entered.
    pub step: Step,
    /// By the number of each segment: whether a function may start with it.
    is_entry: Vec<Option<bool>>,
    pub has_seen_registers: bool,
}

impl Trace {
    /// Starts to follow calls afresh, or stops. Blocks may be allocated at any time, so with data it never stops.
    fn set_following(&mut self, is_wanted: bool) {
        let is_on = is_wanted || self.machine.config.hints.data.is_some();
        self.following = is_on.then(|| {
            Box::new(Following {
                stack: CallStack::default(),
                step: Step::Within,
                is_entry: Vec::new(),
                has_seen_registers: false,
            })
        });
        self.core.set_followed(is_on);
        self.core.set_explaining_misses(is_wanted);
    }

    pub(super) fn attribute_from_reset(&mut self) {
        let is_everything = matches!(self.machine.config.attribute, Attribute::Everything(_));
        self.set_following(is_everything);
        self.core.exchange_places(is_everything.then(Box::default));
    }

    /// The core starts on a segment.
    #[inline(always)]
    pub(super) fn follow_into(&mut self, segment: &'static Segment) {
        let Some(following) = &mut self.following else { return };
        let number = segment.number();
        if number >= following.is_entry.len() {
            following.is_entry.resize(number + 1, None);
        }
        let is_entry = *following.is_entry[number].get_or_insert_with(|| {
            self.machine.config.hints.entries.contains(&EntryKey::new(segment.start, segment.opcodes[0]))
        });
        following.step = following.stack.enter(segment.start, is_entry);
        if let Some(places) = &mut self.core.ledger.places {
            let call = following.stack.node();
            if matches!(following.step, Step::Call | Step::Jump | Step::Resumed) {
                places.count_call(call);
            }
            places.enter(number, segment.code(), call);
        }
    }

    fn keep(&self, places: Places, events: &[Event], label: Option<Label>, regions: Regions) {
        let Some(following) = &self.following else { return };
        let profile = &self.machine.config.profile;
        let mut attribution = Attribution {
            core: self.core.number,
            label,
            regions,
            pipes: profile.table.pipes().into_iter().map(String::from).collect(),
            calls: following.stack.tree.calls.clone(),
            origins: self.blocks().origins.clone(),
            has_seen_registers: following.has_seen_registers,
            ..places.attribution(events, profile)
        };
        if following.stack.tree.is_full {
            attribution.stack_sites.clear();
        }
        self.machine.emulator.keep(attribution);
    }

    /// The guest is about to take a sample with this label, or has taken one.
    pub(super) fn label_sample(&mut self, label: Option<Label>) {
        if self.machine.config.attribute != Attribute::Samples {
            return;
        }
        let next = label.map(|label| Sample {
            label,
            paused: Some(Box::default()),
            regions: 0,
            of_other_regions: BTreeMap::new(),
        });
        if let Some(ended) = std::mem::replace(&mut self.sample, next) {
            let mut all = ended.of_other_regions;
            all.insert(ended.regions, self.core.exchange_places(None).or(ended.paused).unwrap_or_default());
            for (regions, places) in all {
                self.keep(*places, &self.core.pmu.enabled_events(), Some(ended.label), regions);
            }
        }
        self.set_following(label.is_some());
    }

    pub(super) fn open_regions(&mut self, regions: Regions) {
        let Some((sample, following)) = self.sample.as_mut().zip(self.following.as_mut()) else { return };
        following.stack.open_regions();
        let places = self.core.exchange_places(None).or(sample.paused.take()).unwrap_or_default();
        sample.of_other_regions.insert(sample.regions, places);
        sample.regions = regions;
        sample.paused = Some(sample.of_other_regions.remove(&regions).unwrap_or_default());
    }

    /// A sample's places get just what its counters get.
    pub(super) fn attribute_while_counting(&mut self) {
        if let Some(Sample { paused, .. }) = &mut self.sample
            && self.core.pmu.is_running() == paused.is_some()
        {
            *paused = self.core.exchange_places(paused.take());
        }
    }

    /// The machine has stopped for good.
    pub fn end(&mut self) {
        let Attribute::Everything(events) = &self.machine.config.attribute else { return };
        self.retire_up_to(self.segment.end, None);
        self.core.take_raw_counts();
        let places = self.core.exchange_places(None).unwrap_or_default();
        self.keep(*places, events, None, 0);
    }
}
