//! The three slow things that a core does only on demand: modelling the pipeline, putting
//! events down to instructions, and looking out for an overflow.

use super::{
    CoreModel, Needs, Places, Retired,
    events::{is_of_time, needs_kinds, needs_pipeline},
    raw_counts::Item,
};
use crate::{
    config::Attribute,
    memory::{AccessResult, History, Served, line_of},
};
use baremeter_pmu::event::CPU_CYCLES;
use baremeter_protocol::plan::El;

/// No instruction causes more of any event, even of cycles.
const MOST_EVENTS_PER_INSTRUCTION: u64 = 1 << 18;

/// Parts of the core that are left out for the time being, because nobody will read what they would count.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Bypass {
    /// A counter's event is no reason to model the pipeline.
    pub pipeline: bool,
    /// This core's misses and write-backs go straight to memory, so they cannot evict another core's lines.
    pub shared_caches: bool,
}

impl CoreModel {
    pub(super) fn choose_what_to_watch(&mut self) {
        let mut events = if self.bypass.pipeline { Vec::new() } else { self.pmu.enabled_events() };
        if let Attribute::Everything(of_places) = &self.config.attribute {
            events.extend(of_places);
        }
        // The PMU need not be running, so that the calls before a warm sample train the predictor.
        self.models_pipeline = self.is_in_step || events.iter().any(|&event| needs_pipeline(event));
        self.needs = Needs {
            kinds: events.iter().any(|&event| needs_kinds(event)),
            stalls: events.iter().any(|&event| is_of_time(event) && event != CPU_CYCLES),
        };
        self.may_interrupt = self.config.interrupt_socket.is_some() && self.pmu.may_interrupt();
        self.is_watched = self.models_pipeline || self.may_interrupt || self.is_followed;
        self.may_lag = self.models_pipeline && !self.is_in_step && !self.may_interrupt && !self.is_followed;
        if self.models_pipeline {
            self.pipeline_model();
        }
    }

    pub fn set_bypass(&mut self, bypass: Bypass) {
        if bypass != self.bypass {
            self.bypass = bypass;
            self.caches.bypass_shared_caches(bypass.shared_caches);
            self.choose_what_to_watch();
        }
    }

    /// From now on events are put down to these places. Returns the places that they were put down to before.
    pub fn exchange_places(&mut self, places: Option<Box<Places>>) -> Option<Box<Places>> {
        let old = std::mem::replace(&mut self.ledger.places, places);
        self.ledger.places_need_delays = self.ledger.places.is_some() && self.config.hints.needs_delays;
        self.choose_what_to_watch();
        old
    }

    /// Whether every segment and every access takes the slow way, on which it can be put down to its place.
    pub fn set_followed(&mut self, is_followed: bool) {
        self.is_followed = is_followed;
        self.choose_what_to_watch();
    }

    /// Starts a new history of the lines that are used, or ends it.
    pub fn set_explaining_misses(&mut self, is_on: bool) {
        self.caches.history = is_on.then(|| Box::new(History::new(self.profile.l1d.size)));
    }

    /// Whether an access needs [`Self::access_in_full`].
    #[inline(always)]
    pub fn needs_full_access(&self) -> bool {
        self.models_pipeline || self.caches.history.is_some()
    }

    #[inline(never)]
    pub(super) fn access_with_history<const IS_STORE: bool>(
        &mut self,
        physical: u64,
        size: u64,
    ) -> AccessResult {
        let line = line_of(physical);
        let expected = self.caches.history.as_mut().map(|history| history.before_access(line));
        let result = self.caches.access::<IS_STORE>(physical, size);
        let was_plain_hit = result == Served::L1.into();
        if let Some((history, expected)) =
            self.caches.history.as_mut().zip(expected).filter(|_| !was_plain_hit)
        {
            history.after_access(expected, result.served);
            self.book_causes();
        }
        result
    }

    /// Gives the current place the causes that the history has found.
    pub(super) fn book_causes(&mut self) {
        let Some(history) = &mut self.caches.history else { return };
        let causes = std::mem::take(&mut history.causes);
        if let Some(places) = self.ledger.places.as_mut().filter(|_| causes.iter().any(|&count| count > 0)) {
            places.add_causes(causes);
        }
    }

    /// Whether the interrupt is due once the raw counts and `running` are counted, at `level` or else at either.
    #[inline(always)]
    pub fn will_interrupt(&mut self, running: Retired, level: Option<El>) -> bool {
        self.ledger.raw_counts[Item::INSTRUCTION] + running.instructions >= self.next_look_for_overflow
            && self.look_ahead(running, level)
    }

    #[inline(never)]
    fn look_ahead(&mut self, running: Retired, level: Option<El>) -> bool {
        let retired = self.ledger.raw_counts[Item::INSTRUCTION];
        let raw_counts = &mut self.ledger.raw_counts;
        raw_counts[Item::INSTRUCTION] += running.instructions;
        let events_left = self.pmu.events_until_interrupt(raw_counts, level);
        raw_counts[Item::INSTRUCTION] = retired;
        self.next_look_for_overflow = retired + events_left / MOST_EVENTS_PER_INSTRUCTION;
        events_left == 0
    }
}
