//! Writes the UART log: its opening records, and those that describe cores.

use super::{
    local::{Identity, Task},
    system::System,
};
use alloc::format;
use baremeter_firmware::measure::{outcome::Outcome, support::INTERRUPT_CHECK};
use baremeter_firmware::protocol::{
    request::{CacheState, Request},
    wire::{
        Chain, Heading, Record, Verdict,
        entry::{Calls, Entry},
    },
};

pub struct Log(Chain);

impl Log {
    pub fn begin(system: &System) -> Self {
        let mut log = Self(Chain::default());
        let (firmware, model) = (env!("CARGO_PKG_VERSION").into(), system.resources.model.clone());
        log.write(Entry::Opening { source: system.source(), firmware, model });
        for (core, identity) in system.cores.iter().enumerate() {
            log.write(match identity {
                Ok(identity) => Record::Core(identity.record.clone()),
                Err(reason) => Record::Offline { core, reason: reason.clone() },
            });
        }
        log
    }

    pub fn write(&mut self, entry: impl Into<Entry>) {
        say!("{}", self.0.seal(&format!("{}", entry.into())));
    }

    pub fn end(mut self) {
        self.write(Record::End);
    }

    /// `together` are the cores that ran at once.
    pub fn write_result(&mut self, task: &Task, core: usize, together: &[usize], outcome: Outcome) {
        let (plan, repeat) = (&task.plan, task.repeat);
        let Request { program, parameters, el, cache, memory, .. } = plan.request.clone();
        let (kernel, copies) = (program.name().into(), outcome.copies);
        let calls = Calls {
            setup: plan.setup.as_ref().map(|setup| setup.0.clone()),
            warmup: Some(plan.warmup).filter(|&calls| calls != 1 && cache == CacheState::Warm),
            returned: outcome.returned,
            together: together.into(),
        };
        self.write(Entry::Result(
            Heading { kernel, parameters, core, el, cache, memory, repeat, copies },
            calls,
        ));
        outcome.readings.into_iter().for_each(|(event, reading)| self.write(Entry::Reading(event, reading)));
        outcome.notes.into_iter().for_each(|note| self.write(Entry::Note(note)));
    }

    pub fn write_offers(&mut self, identity: &Identity) {
        for event in identity.support.events() {
            let (status, reason) = identity.support.offer(event);
            self.write(Record::Offer { core: identity.record.number, event, status, reason });
        }
    }

    pub fn write_checks(&mut self, identity: &Identity) {
        let (outcome, detail) = match identity.address.interrupt.is_some() {
            true => (Some(true), "the console's interrupt arrives, so Ctrl-C stops an endless kernel"),
            false => (None, "no GIC brings the console's interrupt, so an endless kernel needs a reset"),
        };
        let interrupt = (INTERRUPT_CHECK, outcome, detail.into());
        for (name, passed, detail) in identity.support.checks().into_iter().chain([interrupt]) {
            let verdict = passed
                .map_or(Verdict::Skipped, |passed| if passed { Verdict::Passed } else { Verdict::Failed });
            self.write(Record::Check { core: identity.record.number, name: name.into(), verdict, detail });
        }
    }
}
