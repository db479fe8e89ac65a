//! Writes the UART log: its opening records, and those that describe cores.

use super::{core_state::Identity, program_sampler::Part, system::System};
use alloc::vec::Vec;
use baremeter_firmware::measure::{
    outcome::Outcome,
    support::{Check, Offer, Support},
    task::Task,
};
use baremeter_protocol::{
    plan::CacheState,
    wire::{Chain, Heading, Record, seal},
};

pub struct Log(Chain);

impl Log {
    pub fn begin(system: &System) -> Self {
        let mut log = Self(Chain::default());
        let model = system.model().map(|model| model.setup.clone());
        log.write(Record::Begin {
            source: system.source(),
            firmware: env!("CARGO_PKG_VERSION").into(),
            model,
        });
        for (core, identity) in system.cores.iter().enumerate() {
            log.write(match identity {
                Ok(identity) => Record::Core(identity.record.clone()),
                Err(reason) => Record::Offline { core, reason: reason.clone() },
            });
        }
        log
    }

    pub fn write(&mut self, record: Record) {
        say!("{}", seal(&mut self.0, record));
    }

    pub fn end(mut self) {
        self.write(Record::End);
    }

    /// `together` are the cores that ran at once.
    pub fn write_result(&mut self, task: &Task, together: &[usize], outcome: Outcome) {
        self.write_under(Heading { together: together.into(), ..Self::heading(task, &outcome) }, outcome);
    }

    pub fn write_part_of_program(&mut self, task: &Task, part: Part, support: &Support) {
        let outcome = task.outcome(part.samples, support);
        self.write_under(
            Heading { kernel: part.name, calls: part.calls, ..Self::heading(task, &outcome) },
            outcome,
        );
    }

    fn heading(task: &Task, outcome: &Outcome) -> Heading {
        let plan = &task.plan;
        Heading {
            kernel: plan.kernel.program.name().into(),
            parameters: plan.kernel.parameters.clone(),
            core: task.core,
            el: plan.el,
            cache: Some(plan.cache),
            memory: plan.memory,
            repeat: outcome.repeat.unwrap_or(task.repeat),
            copies: outcome.copies,
            setup: plan.setup.as_ref().map(|setup| setup.name.clone()),
            warmup: Some(plan.warmup).filter(|&calls| calls != 1 && plan.cache == CacheState::Warm),
            returned: outcome.returned,
            calls: None,
            is_linux: plan.kernel.program.is_linux(),
            together: Vec::new(),
        }
    }

    fn write_under(&mut self, heading: Heading, outcome: Outcome) {
        self.write(Record::Kernel(heading));
        for (event, reading) in outcome.readings {
            self.write(Record::Reading(event, reading));
        }
        for note in outcome.notes {
            self.write(Record::Note(note));
        }
    }

    pub fn write_offers(&mut self, identity: &Identity) {
        for event in identity.support.events() {
            let Offer { status, reason } = identity.support.offer(event);
            self.write(Record::Offer { core: identity.record.number, event, status, reason });
        }
    }

    pub fn write_checks(&mut self, identity: &Identity) {
        for Check { name, verdict, detail } in identity.support.checks(identity.address.interrupt.is_some()) {
            self.write(Record::Check { core: identity.record.number, name: name.into(), verdict, detail });
        }
    }
}
