//! Instructions that have retired, with what the caches and the predictor made of them.

use super::{Accessed, Costs, Pipeline, Time, accesses_of};
use crate::isa::{Branch, Operation};

/// What a branch did.
#[derive(Clone, Copy, Default)]
pub struct Resolved {
    pub is_taken: bool,
    pub is_predicted: bool,
}

/// Instructions in a row that have retired. Only the last may be a branch.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub operations: &'static [Operation],
    pub start: u64,
    /// What the first has waited for its line.
    pub fetch_delay: Option<u32>,
    /// How many of the accesses that no stretch has had yet are its own.
    pub accesses: u32,
    pub branch: Resolved,
}

impl Stretch {
    /// Its branch and the address of that, if it was taken.
    #[inline(always)]
    fn taken_branch(&self) -> Option<(Branch, u64)> {
        let branch = self.operations.last().filter(|_| self.branch.is_taken)?.branch?;
        Some((branch, self.start.wrapping_add(4 * self.operations.len() as u64).wrapping_sub(4)))
    }
}

#[derive(Default)]
pub struct Batch {
    pub stretches: Vec<Stretch>,
    pub accesses: Vec<Accessed>,
    pub needs_stalls: bool,
}

impl Batch {
    /// Takes each instruction through the pipeline, and returns how many there were.
    pub fn time<const STALLS: bool>(&self, pipeline: &mut Pipeline, costs: &Costs, time: &mut Time) -> usize {
        let mut rest = Rest::of(self);
        let mut instructions = 0;
        while let Some(round) = rest.next_round(pipeline) {
            round.time::<STALLS>(pipeline, costs, time);
            instructions += round.instructions;
        }
        instructions
    }
}

/// The stretches up to a taken branch, or to the end of their batch.
#[derive(Clone, Copy)]
pub struct Round<'a> {
    stretches: &'a [Stretch],
    accesses: &'a [Accessed],
    pub instructions: usize,
    /// The front end had the target of that branch at hand.
    pub is_near: bool,
}

/// Splits a batch into rounds.
pub struct Rest<'a> {
    stretches: &'a [Stretch],
    accesses: &'a [Accessed],
}

impl<'a> Rest<'a> {
    pub fn of(batch: &'a Batch) -> Self {
        Self { stretches: &batch.stretches, accesses: &batch.accesses }
    }

    /// The round must then be timed, since the front end has learnt of its branch.
    #[inline(always)]
    pub fn next_round(&mut self, pipeline: &mut Pipeline) -> Option<Round<'a>> {
        let mut stretches = 0;
        let mut accesses = 0;
        let mut instructions = 0;
        let mut is_near = false;
        for stretch in self.stretches {
            stretches += 1;
            accesses += stretch.accesses as usize;
            instructions += stretch.operations.len();
            if let Some((branch, pc)) = stretch.taken_branch() {
                is_near = pipeline.front_end.look_up_target(branch, pc);
                break;
            }
        }
        let stretches = self.stretches.split_off(..stretches).filter(|stretches| !stretches.is_empty())?;
        Some(Round { stretches, accesses: self.accesses.split_off(..accesses)?, instructions, is_near })
    }
}

impl<'a> Round<'a> {
    /// Each stretch, with its accesses.
    #[inline(always)]
    pub fn stretches(mut self) -> impl Iterator<Item = (&'a Stretch, &'a [Accessed])> {
        self.stretches.iter().map(move |stretch| {
            (stretch, self.accesses.split_off(..stretch.accesses as usize).unwrap_or_default())
        })
    }

    /// Takes each instruction through the pipeline.
    #[inline(never)]
    pub fn time<const STALLS: bool>(self, pipeline: &mut Pipeline, costs: &Costs, time: &mut Time) {
        for (stretch, mut accesses) in self.stretches() {
            if let Some(cycles) = stretch.fetch_delay {
                pipeline.delay_fetch(cycles.into());
            }
            let mut pc = stretch.start;
            for operation in stretch.operations {
                pipeline.run::<STALLS>(costs, operation, accesses_of(pc, &mut accesses), time);
                pc = pc.wrapping_add(4);
            }
            if stretch.operations.last().is_some_and(|last| last.branch.is_some()) {
                pipeline.redirect(stretch.branch, self.is_near);
            }
        }
    }
}
