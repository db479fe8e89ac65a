//! Measures on several cores at once. Each takes its own samples, and they wait for each other before every call.

use super::{core_state::Identity, system::System};
use crate::hw::group::Group;
use alloc::vec::Vec;
use baremeter_firmware::measure::{
    failure::{Blame, blame},
    outcome::{Outcome, share_doubts},
    task::Task,
};
use baremeter_protocol::failure::Failure;

/// The outcome for each of these cores, in order.
pub fn measure(system: &mut System, cores: &[usize], tasks: &mut [Task]) -> Result<Vec<Outcome>, Failure> {
    // A core that has no event to count still runs with the others.
    if tasks.iter().any(|task| !task.passes.is_empty()) {
        for task in tasks.iter_mut().filter(|task| task.passes.is_empty()) {
            task.passes.push(Vec::new());
        }
    }
    let identity =
        |rank: usize| -> &Identity { system.cores[cores[rank]].as_ref().expect("it has been selected") };
    let shared = system.resources.share(tasks.iter().map(|task| &task.plan));
    let group = Group::new((0..cores.len()).map(|rank| identity(rank).address), system.dispatcher.clock);
    let results = system.dispatcher.on_each(cores, &|rank, core| {
        core.measure(&tasks[rank], &shared, &identity(rank).support, Some(group.member(rank)))
    });
    if let Some(first) = group.stopped_by() {
        let Blame { rank, failure } = blame(first, results.into_iter().map(Result::err).collect());
        return Err(failure.record(Some(cores[rank])));
    }
    let mut all: Vec<_> =
        results.into_iter().collect::<Result<_, _>>().map_err(|failure| failure.record(None))?;
    share_doubts(cores, &mut all);
    let outcome = |(rank, samples): (usize, _)| tasks[rank].outcome(samples, &identity(rank).support);
    Ok(all.into_iter().enumerate().map(outcome).collect())
}
