//! When a core's events are put down to its instructions: during the samples that our firmware labels,
//! or all the time for a guest that knows nothing of this.

use super::Trace;
use crate::{attribution::Attribution, config::Attribute, core::Places};
use baremeter_protocol::{hypercall::Label, process::Regions};
use std::collections::BTreeMap;

/// A labelled sample that is being taken.
pub struct Sample<'a> {
    label: Label,
    /// Its places wait here while the PMU is stopped.
    paused: Option<Box<Places<'a>>>,
    /// The regions of a Linux program that are open, and the places for each other set of them that has been.
    regions: Regions,
    of_other_regions: BTreeMap<Regions, Box<Places<'a>>>,
}

impl Trace<'_> {
    fn pipes(&self) -> Vec<String> {
        self.machine.config.profile.table.pipes().into_iter().map(String::from).collect()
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
        let Some(ended) = std::mem::replace(&mut self.sample, next) else { return };
        let mut all = ended.of_other_regions;
        all.insert(ended.regions, self.core.exchange_places(None).or(ended.paused).unwrap_or_default());
        for (regions, places) in all {
            let events = self.core.pmu.enabled_events();
            let sites = places.sites(&events, &self.machine.config.profile);
            let label = Some(ended.label);
            self.machine.emulator.keep(Attribution {
                core: self.core.number,
                label,
                regions,
                events,
                pipes: self.pipes(),
                sites,
            });
        }
    }

    pub(super) fn open_regions(&mut self, regions: Regions) {
        let Some(sample) = &mut self.sample else { return };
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
        let sites = places.sites(events, &self.machine.config.profile);
        let events = events.clone();
        self.machine.emulator.keep(Attribution {
            core: self.core.number,
            label: None,
            regions: 0,
            events,
            pipes: self.pipes(),
            sites,
        });
    }
}
