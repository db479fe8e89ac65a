//! What one place has caused, in little room.

use super::{
    raw_counts::{Item, RawCounts},
    timing::Time,
};
use crate::{attribution::Causes, profile::Profile};
use baremeter_pmu::event::Event;

#[derive(Clone, Default)]
pub struct Tally {
    /// A place causes few kinds of thing, so a search is quick.
    items: Vec<(Item, u64)>,
    pub time: Time,
    /// Few places ever miss.
    causes: Option<Box<Causes>>,
}

impl Tally {
    #[inline(always)]
    pub fn add(&mut self, item: Item) {
        match self.items.iter_mut().find(|own| own.0 == item) {
            Some((_, count)) => *count += 1,
            None => self.items.push((item, 1)),
        }
    }

    pub fn add_causes(&mut self, more: Causes) {
        for (sum, count) in self.causes.get_or_insert_default().iter_mut().zip(more) {
            *sum += count;
        }
    }

    pub fn causes(&self) -> Causes {
        self.causes.as_deref().copied().unwrap_or_default()
    }

    /// Its count of each event, if it has these items besides its own.
    pub fn counts(&self, more: &[(Item, u64)], events: &[Event], core: &Profile) -> Vec<u64> {
        let mut raw_counts = RawCounts::default();
        for &(item, count) in self.items.iter().chain(more) {
            raw_counts[item] += count;
        }
        raw_counts.time = self.time;
        events.iter().map(|&event| raw_counts.count(event, core).unwrap_or(0)).collect()
    }
}
