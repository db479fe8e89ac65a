//! Measures on several cores at once. Each takes its own samples, and they meet before every call.

use super::{
    failure::Failure,
    local::{Identity, Task},
    system::System,
};
use crate::hw::group::Group;
use alloc::{boxed::Box, vec::Vec};
use baremeter_firmware::{
    measure::outcome::{Outcome, share_doubts},
    platform::fault::{self, Fault},
};

/// Where the harness is, and no kernel.
const UPPER_HALF: u64 = 1 << 63;

/// The outcome for each of these cores, in order.
pub fn measure(system: &mut System, cores: &[usize], tasks: &mut [Task]) -> Result<Vec<Outcome>, Failure> {
    // A core that has counted all of its events goes on running with the others.
    let most_passes = tasks.iter().map(|task| task.passes.len()).max().unwrap_or(0);
    tasks.iter_mut().for_each(|task| task.passes.resize(most_passes, Vec::new()));
    let identity =
        |rank: usize| -> &Identity { system.cores[cores[rank]].as_ref().expect("it has been selected") };
    let stage = system.resources.stage(tasks.iter().map(|task| &task.plan));
    let group =
        Group::new((0..cores.len()).map(|rank| identity(rank).address), stage.model, system.dispatcher.clock);
    let mut results = system.dispatcher.on_each(cores, &|rank, local| {
        local.measure(&tasks[rank], &stage, &identity(rank).support, Some(group.seat(rank)))
    });
    let Some(first) = group.stopped_by() else {
        let mut all: Vec<_> = results.into_iter().collect::<Result<_, _>>()?;
        share_doubts(cores, &mut all);
        let outcome = |(rank, samples): (usize, _)| tasks[rank].outcome(samples, &identity(rank).support);
        return Ok(all.into_iter().enumerate().map(outcome).collect());
    };
    let fault_of = |rank: usize| results[rank].as_ref().err()?.fault();
    // Ctrl-C reaches the first core, which may only have been waiting for the one that is endless.
    let is_cancelled = fault_of(first).is_some_and(|fault| fault.esr == fault::IRQ);
    let is_in_kernel = |&rank: &usize| fault_of(rank).is_some_and(|fault| fault.elr < UPPER_HALF);
    let rank = (0..cores.len()).find(is_in_kernel).filter(|_| is_cancelled).unwrap_or(first);
    let failure = match results.swap_remove(rank).err().expect("it has failed") {
        Failure::Fault { fault, place, cause } if is_cancelled => {
            Failure::Fault { fault: Fault { esr: fault::IRQ, ..fault }, place, cause }
        }
        failure => failure,
    };
    Err(Failure::OnCore(cores[rank], Box::new(failure)))
}
