//! When a core's events are put down to its instructions: during the samples that our firmware labels,
//! or all the time for a guest that knows nothing of this.

use super::Trace;
use crate::{attribution::Attribution, config::Attribute, core::Places};
use baremeter_protocol::hypercall::Label;

/// A labelled sample that is being taken.
pub struct Sample<'a> {
    label: Label,
    /// Its places wait here while the PMU is stopped.
    paused: Option<Box<Places<'a>>>,
}

impl Trace<'_> {
    /// The guest is about to take a sample with this label, or has taken one.
    pub(super) fn label_sample(&mut self, label: Option<Label>) {
        if self.machine.config.attribute != Attribute::Samples {
            return;
        }
        let next = label.map(|label| Sample { label, paused: Some(Box::default()) });
        let Some(Sample { label, paused }) = std::mem::replace(&mut self.sample, next) else { return };
        let places = self.core.exchange_places(None).or(paused);
        let events = self.core.pmu.enabled_events();
        let sites =
            places.map(|places| places.sites(&events, &self.machine.config.profile)).unwrap_or_default();
        self.machine.emulator.keep(Attribution { core: self.core.number, label: Some(label), events, sites });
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
        self.machine.emulator.keep(Attribution { core: self.core.number, label: None, events, sites });
    }
}
