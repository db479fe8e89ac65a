//! Lets the timing model fall behind, and run on a thread of its own.
//!
//! It only reads what the caches and the predictor did, and nobody needs its clock until a counter is read. So
//! retired instructions are noted in batches, and timed later in the same order, with the same result.

use super::{Accessed, Costs, Pipeline, Stretch, Time, batch::Batch, rounds::KnownRounds};
use crate::{profile::Profile, worker::Worker};
use std::sync::Arc;

/// A batch is large enough that waking a thread for it costs little, and small enough for the host's caches.
const MOST_STRETCHES: usize = 4096;
const MOST_ACCESSES: usize = 4 * MOST_STRETCHES;

/// The pipeline, and the time that it has added since that was last taken.
struct Timed {
    costs: Arc<Costs>,
    pipeline: Pipeline,
    time: Time,
    known_rounds: KnownRounds,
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
    fn run(&mut self, batch: &Batch) {
        let Self { costs, pipeline, time, known_rounds } = self;
        pipeline.set_explaining(false);
        if batch.needs_stalls {
            batch.time::<true>(pipeline, costs, time);
        } else {
            let first_cycle = pipeline.cycle;
            known_rounds.time(batch, pipeline, costs);
            time.cycles += pipeline.cycle - first_cycle;
        }
    }
}

impl Backlog {
    pub fn new(core: &'static Profile, costs: Arc<Costs>) -> Self {
        let timed = Timed {
            pipeline: Pipeline::new(core, &costs),
            costs,
            time: Time::default(),
            known_rounds: KnownRounds::new(),
        };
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
        let Timed { costs, pipeline, time, .. } = &mut **self.timed.as_mut().expect("no worker has it");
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
