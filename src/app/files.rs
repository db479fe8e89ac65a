//! What reading and writing each file of the pmc tree does.

use super::system::System;
use alloc::{format, vec::Vec};
use baremeter_firmware::measure::support::Offer;
use baremeter_firmware::pmc::{
    Control, Rdpmc,
    tree::{CoreEntry, File, Tree},
};
use baremeter_pmu::{
    driver::Counter,
    event::{CPU_CYCLES, Event},
};
use baremeter_protocol::{
    bad,
    event::{EventKey, PMC_NAMES},
    input::{BadInput, number},
    reading::Status,
};

pub struct Files {
    pub tree: Tree,
    policy: Rdpmc,
}

/// Why the core cannot count `event`, if it cannot.
fn countable(system: &System, core: usize, event: Event) -> Result<(), BadInput> {
    match system.identity(core)?.support.offer(event) {
        Offer { status: Status::Counted | Status::Estimated, .. } => Ok(()),
        Offer { status, reason } => Err(bad!("{event} is {status} ({reason})")),
    }
}

fn print_count(count: Option<u64>) -> Result<(), BadInput> {
    let count = count.ok_or_else(|| {
        bad!("overflowed: the 32-bit counter wrapped within one kernel; write it to start again")
    })?;
    say!("{count:#018x}");
    Ok(())
}

impl Files {
    pub fn new(system: &System) -> Self {
        let cores = system.online().map(|core| CoreEntry {
            number: core.record.number,
            cpu: core.record.cpu.clone(),
            counters: core.support.pmu.all_counters().collect(),
        });
        Self { tree: Tree::new(cores.collect()), policy: Rdpmc::InWindow }
    }

    pub fn read(&self, system: &mut System, path: &str) -> Result<(), BadInput> {
        match self.tree.file(path)? {
            File::Description(core) => {
                let support = &system.identity(core)?.support;
                for event in
                    support.events().into_iter().filter(|&event| countable(system, core, event).is_ok())
                {
                    say!("{}", EventKey::naming(event, support.midr));
                }
                let others = PMC_NAMES.iter().filter(|(_, event)| countable(system, core, *event).is_ok());
                for (name, _) in others {
                    say!("{name}");
                }
            }
            File::Count(core, counter) => {
                print_count(system.dispatcher.on(core, |state| state.bank.count(counter)))?;
            }
            File::Control(core, counter) => {
                let settings = system.dispatcher.on(core, |state| state.bank.settings(counter));
                for command in settings.commands() {
                    say!("{command}");
                }
            }
            File::Rdpmc => say!("{}", self.policy),
        }
        Ok(())
    }

    pub fn write(&mut self, system: &mut System, path: &str, text: &str) -> Result<(), BadInput> {
        match self.tree.file(path)? {
            File::Description(_) => return Err(bad!("{path} is read-only")),
            File::Count(core, counter) => {
                let count = number(text)?;
                system.dispatcher.on(core, |state| state.bank.set_count(counter, count));
            }
            File::Control(core, counter) => {
                let control = Control::parse(text, system.identity(core)?.support.midr)?;
                match (control, counter) {
                    (Control::Set(CPU_CYCLES) | Control::Enable(true), Counter::CYCLES) => {
                        countable(system, core, CPU_CYCLES)?;
                    }
                    (Control::Set(_), Counter::CYCLES) => return Err(bad!("ctr31 counts only CPU_CYCLES")),
                    (Control::Set(event), _)
                        if let Some(why) = system.identity(core)?.support.reason_to_try(event) =>
                    {
                        countable(system, core, event)?;
                        say!("note: a count of 0 may mean that this core lacks {event}: {why}");
                    }
                    (Control::Set(event), _) => countable(system, core, event)?,
                    _ => {}
                }
                system.dispatcher.on(core, |state| state.bank.control(counter, control));
            }
            File::Rdpmc => {
                let policy = text.parse()?;
                for core in system.online().map(|core| core.record.number).collect::<Vec<_>>() {
                    system.dispatcher.on(core, |state| state.bank.set_policy(policy));
                }
                self.policy = policy;
            }
        }
        Ok(())
    }

    fn counter(&self, path: &str) -> Result<(usize, Counter), BadInput> {
        match self.tree.file(path)? {
            File::Count(core, counter) => Ok((core, counter)),
            _ => Err(bad!("{path} is not a counter; name a file such as /dev/core0000/ctr00")),
        }
    }

    pub fn set_window(&self, system: &mut System, path: &str, open: bool) -> Result<(), BadInput> {
        let (core, counter) = self.counter(path)?;
        system.dispatcher.on(core, |state| state.bank.set_window(counter, open));
        Ok(())
    }

    pub fn user_read(&self, system: &mut System, path: &str) -> Result<(), BadInput> {
        let (core, counter) = self.counter(path)?;
        let read = system.dispatcher.on(core, |local| {
            let register = local
                .user_read(counter, &mut system.resources.space)
                .map_err(|failure| BadInput(format!("{failure}")))?;
            Ok(register.map(|register| local.bank.widen(counter, register)))
        });
        match read? {
            Some(count) => print_count(count)?,
            None => say!("denied"),
        }
        Ok(())
    }
}
