//! Lets the timing model fall behind, and run on a thread of its own.
//!
//! It only reads what the caches and the predictor did, and nobody needs its clock until a counter is read. So
//! retired instructions are noted in batches, and timed later in the same order, with the same result.

use super::{Accessed, Costs, Pipeline, Time, accesses_of};
use crate::{isa::Operation, profile::Profile, worker::Worker};
use std::sync::Arc;

/// A batch is large enough that waking a thread for it costs little, and small enough for the host's caches.
const MOST_STRETCHES: usize = 4096;
const MOST_ACCESSES: usize = 4 * MOST_STRETCHES;

/// What a branch did.
#[derive(Clone, Copy, Default)]
pub struct Resolved {
    pub is_taken: bool,
    pub is_predicted: bool,
}

/// Instructions in a row that have retired. Only the last may be a branch.
pub struct Stretch {
    pub operations: &'static [Operation],
    pub start: u64,
    /// What the first has waited for its line.
    pub fetch_delay: Option<u32>,
    /// How many of the accesses that no stretch has had yet are its own.
    pub accesses: u32,
    pub branch: Resolved,
}

#[derive(Default)]
struct Batch {
    stretches: Vec<Stretch>,
    accesses: Vec<Accessed>,
    needs_stalls: bool,
}

/// The pipeline, and the time that it has added since that was last taken.
struct Timed {
    costs: Arc<Costs>,
    pipeline: Pipeline,
    time: Time,
}

pub struct Backlog {
    /// One of the two is there.
    timed: Option<Box<Timed>>,
    worker: Option<Worker<Box<Timed>, Batch>>,
    batch: Batch,
    /// So many of the batch's accesses belong to its stretches. The rest are of instructions that have not retired.
    retired_accesses: usize,
}

impl Timed {
    #[inline(never)]
    fn run_stretches<const STALLS: bool>(&mut self, batch: &Batch) {
        let Self { costs, pipeline, time } = self;
        let costs = &**costs;
        let first_cycle = pipeline.cycle;
        let mut later = &batch.accesses[..];
        for stretch in &batch.stretches {
            let mut rest;
            (rest, later) = later.split_at(stretch.accesses as usize);
            if let Some(cycles) = stretch.fetch_delay {
                pipeline.delay_fetch(cycles.into());
            }
            let mut pc = stretch.start;
            for operation in stretch.operations {
                pipeline.run::<STALLS>(costs, operation, accesses_of(pc, &mut rest), time);
                pc = pc.wrapping_add(4);
            }
            if let Some(branch) = stretch.operations.last().and_then(|last| last.branch) {
                pipeline.after_branch(branch, pc.wrapping_sub(4), stretch.branch);
            }
        }
        if !STALLS {
            time.cycles += pipeline.cycle - first_cycle;
        }
    }

    fn run(&mut self, batch: &Batch) {
        self.pipeline.set_explaining(false);
        if batch.needs_stalls {
            self.run_stretches::<true>(batch);
        } else {
            self.run_stretches::<false>(batch);
        }
    }
}

impl Backlog {
    pub fn new(core: &'static Profile, costs: Arc<Costs>) -> Self {
        let timed = Timed { pipeline: Pipeline::new(core, &costs), costs, time: Time::default() };
        Self { timed: Some(Box::new(timed)), worker: None, batch: Batch::default(), retired_accesses: 0 }
    }

    #[inline(always)]
    pub fn add_access(&mut self, access: Accessed) {
        self.batch.accesses.push(access);
    }

    /// Those of the instructions that have not retired yet.
    #[inline(always)]
    pub fn new_accesses(&mut self) -> &mut [Accessed] {
        &mut self.batch.accesses[self.retired_accesses..]
    }

    #[inline(always)]
    pub fn add(&mut self, stretch: Stretch) {
        self.retired_accesses += stretch.accesses as usize;
        self.batch.stretches.push(stretch);
    }

    /// No more instructions retire of those that have begun, so any other accesses are forgotten. `needs_stalls` says
    /// that more than the cycles will be read. It may change only after [`Self::catch_up`].
    #[inline(always)]
    pub fn end_segment(&mut self, needs_stalls: bool) {
        self.batch.accesses.truncate(self.retired_accesses);
        self.batch.needs_stalls = needs_stalls;
        if self.batch.stretches.len() >= MOST_STRETCHES || self.retired_accesses >= MOST_ACCESSES {
            self.send_batch();
        }
    }

    #[inline(never)]
    fn send_batch(&mut self) {
        if let Some(timed) = self.timed.take() {
            self.worker = Some(Worker::start(timed, |timed, batch| {
                timed.run(batch);
                batch.stretches.clear();
                batch.accesses.clear();
            }));
        }
        self.worker.as_ref().expect("it has the pipeline").send(&mut self.batch);
        self.retired_accesses = 0;
    }

    #[inline(never)]
    fn work_off(&mut self) {
        if let Some(worker) = self.worker.take() {
            self.timed = Some(worker.finish());
        }
        self.timed.as_mut().expect("it has come back").run(&self.batch);
        self.batch.stretches.clear();
        self.batch.accesses.drain(..std::mem::take(&mut self.retired_accesses));
    }

    /// Times all that has retired.
    #[inline(always)]
    pub fn catch_up(&mut self) -> CaughtUp<'_> {
        if self.worker.is_some() || !self.batch.stretches.is_empty() {
            self.work_off();
        }
        let Timed { costs, pipeline, time } = &mut **self.timed.as_mut().expect("no worker has it");
        CaughtUp { pipeline, costs, time, new_accesses: &mut self.batch.accesses }
    }
}

pub struct CaughtUp<'a> {
    pub pipeline: &'a mut Pipeline,
    pub costs: &'a Costs,
    /// What the backlog has added, until somebody takes it.
    pub time: &'a mut Time,
    pub new_accesses: &'a mut Vec<Accessed>,
}
