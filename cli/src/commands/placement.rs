//! The options that say on which cores a command works, and whether they run at once.

use crate::{compile::Job, log::Log};
use baremeter_kernels::layout::MAX_RANKS;
use baremeter_protocol::{
    input::BadInput,
    placement::{Cores, check_together},
};

/// What QEMU gets for `--core all`, or for a core below this.
const USUAL_CORES: usize = 4;

#[derive(clap::Args)]
pub struct CoreOption {
    /// The cores: a number, a list such as 0,2 or 0-3, or all [default: 0]
    #[arg(long = "core", value_name = "LIST")]
    pub chosen: Option<Cores>,
}

/// The cores that QEMU gets unless `--smp` says otherwise.
pub fn cores_for(chosen: &Cores) -> u8 {
    match chosen {
        Cores::These(cores) if cores.len() > 1 => {
            cores.iter().max().map_or(1, |highest| highest + 1).min(MAX_RANKS) as u8
        }
        _ => USUAL_CORES as u8,
    }
}

impl CoreOption {
    pub fn cores_for_qemu(&self) -> Option<u8> {
        self.chosen.as_ref().map(cores_for)
    }

    /// The chosen cores. `head` gets a log of the target, which is needed only for `all`.
    pub fn numbers<E>(&self, head: impl FnOnce() -> Result<Log, E>) -> Result<Vec<usize>, E> {
        Ok(match &self.chosen {
            None => vec![0],
            Some(Cores::These(cores)) => cores.clone(),
            Some(Cores::All) => head()?.cores.iter().map(|core| core.number).collect(),
        })
    }
}

/// One job in which the kernels run at once: one on every core, or one on each. They share a unit.
pub fn at_once(jobs: Vec<Job>, chosen: Option<&Cores>) -> Result<Job, BadInput> {
    let mut first = jobs[0].clone();
    let kernels = jobs.len();
    if let Some(uploaded) = jobs.iter().find(|job| job.unit.is_some()) {
        first.unit = uploaded.unit.clone();
        first.plan.has_clock = uploaded.plan.has_clock;
        first.plan.setup = uploaded.plan.setup.clone();
        first.plan.constructors = uploaded.plan.constructors;
    }
    for Job { plan, .. } in jobs.into_iter().skip(1) {
        // The cores count the same events, which without -e are those of every kernel.
        let events = &mut first.plan.events;
        let more: Vec<_> = plan.events.iter().filter(|event| !events.contains(event)).copied().collect();
        events.extend(more);
        first.plan.partners.push(plan.kernel);
    }
    let usual = if kernels > 1 { Cores::These((0..kernels).collect()) } else { Cores::All };
    let cores = chosen.cloned().unwrap_or(usual);
    if let Cores::These(cores) = &cores {
        check_together(kernels, cores.len(), first.plan.repeat.unwrap_or(1))?;
    }
    first.plan.cores = cores;
    first.plan.is_together = true;
    Ok(first)
}
