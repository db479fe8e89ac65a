//! Takes each instruction through the branch predictor and the pipeline. That is slow, so it is done only
//! while a counter is set to an event that needs it, or while cores take turns by their clocks.

use super::{
    CoreModel, Purpose,
    ledger::Ledger,
    predictor::Predictor,
    timing::{Accessed, Costs, Pipeline, Transfers},
};
use crate::{
    isa::{Branch, Form, InstructionEvent, Operation},
    memory::{AccessResult, CacheEvent, CacheEvents, Served, line_of},
    profile::Profile,
};
use std::collections::VecDeque;

pub struct PipelineModel {
    predictor: Predictor,
    costs: Costs,
    pipeline: Pipeline,
    /// The accesses of the instructions that have not retired yet.
    accesses: Vec<Accessed>,
    /// The fetched lines that have missed L1I or its TLB, in order, each with the cycles that the miss takes.
    pub slow_lines: VecDeque<(u64, u64)>,
}

impl PipelineModel {
    pub fn new(profile: &'static Profile) -> Box<Self> {
        let costs = Costs::new(profile);
        Box::new(Self {
            predictor: Predictor::new(&profile.predictor),
            pipeline: Pipeline::new(profile, &costs),
            costs,
            accesses: Vec::new(),
            slow_lines: VecDeque::new(),
        })
    }
}

/// Where execution went after some instructions.
#[derive(Clone, Copy)]
pub struct Exit {
    /// `None` if an exception came first.
    pub next: Option<u64>,
    /// The last instruction is a direct branch to an earlier one.
    pub is_backward: bool,
}

/// Counts what shows only once an instruction has accessed memory, from `address` on.
#[inline(always)]
fn count_kind_of_access(ledger: &mut Ledger, operation: &Operation, address: u64) {
    if operation.events.has(InstructionEvent::StoreExclusive) {
        ledger.add_instruction_event(InstructionEvent::ExclusivePassed);
    }
    if address & (u64::from(operation.alignment) - 1) == 0 {
        return;
    }
    ledger.add_instruction_event(InstructionEvent::Unaligned);
    if operation.events.has(InstructionEvent::Load) {
        ledger.add_instruction_event(InstructionEvent::UnalignedLoad);
    }
    if operation.events.has(InstructionEvent::Store) {
        ledger.add_instruction_event(InstructionEvent::UnalignedStore);
    }
}

impl CoreModel {
    /// As [`Self::access`], by the instruction whose address ends in `pc`. It keeps the result for the pipeline,
    /// and finds the cause of a miss, if those are wanted.
    pub fn access_in_full<const IS_STORE: bool>(&mut self, pc: u32, address: u64, size: u64) -> Option<u64> {
        self.obey_snoops();
        self.translation_cycles = 0;
        let purpose = Purpose::of_data(IS_STORE);
        let physical = self.translate(address, purpose);
        self.caches.prefetched = [None; 2];
        let result = match physical {
            None => Served::Uncached.into(),
            Some(physical) if self.caches.history.is_some() => {
                self.access_with_history::<IS_STORE>(physical, size)
            }
            Some(physical) => self.caches.access::<IS_STORE>(physical, size),
        };
        self.ledger.add_access(purpose, result);
        if self.models_pipeline {
            self.keep(pc, purpose, address, size, physical, result);
        }
        physical
    }

    /// More bytes, in the same line, of the access that has just been made.
    pub fn widen_last_access(&mut self, pc: u32, address: u64, size: u64) {
        let last = self.pipeline_model.as_mut().and_then(|pipeline_model| pipeline_model.accesses.last_mut());
        if let Some(last) = last
            && last.pc == pc
            && last.address.wrapping_add(last.size) == address
        {
            last.size += size;
        }
    }

    /// Makes the last access wait for the other cores, if `events` says that they had to drop its line.
    pub(super) fn wait_for_upgrade(&mut self, events: CacheEvents) {
        let last = self.pipeline_model.as_mut().and_then(|pipeline_model| pipeline_model.accesses.last_mut());
        if let Some(last) = last {
            last.events =
                last.events + CacheEvents::when(events.has(CacheEvent::Upgrade), CacheEvent::Upgrade);
        }
    }

    #[inline(always)]
    pub(super) fn keep(
        &mut self,
        pc: u32,
        purpose: Purpose,
        address: u64,
        size: u64,
        physical: Option<u64>,
        AccessResult { served, events }: AccessResult,
    ) {
        let line = line_of(physical.unwrap_or(address));
        let translation = self.translation_cycles;
        let prefetched = self.caches.prefetched;
        self.pipeline_model().accesses.push(Accessed {
            pc,
            purpose,
            address,
            size,
            line,
            served,
            events,
            translation,
            prefetched,
        });
    }

    #[inline(always)]
    pub(super) fn pipeline_model(&mut self) -> &mut PipelineModel {
        self.pipeline_model.get_or_insert_with(|| PipelineModel::new(self.profile))
    }

    /// These instructions, from `start` on, have retired.
    pub fn retire_through_pipeline(&mut self, operations: &[Operation], start: u64, exit: Exit) {
        let PipelineModel { predictor, costs, pipeline, accesses, slow_lines } =
            &mut **self.pipeline_model.get_or_insert_with(|| PipelineModel::new(self.profile));
        let ledger = &mut self.ledger;
        let mut rest = &accesses[..];
        let mut pc = start;
        for operation in operations {
            if let Some((_, cycles)) = slow_lines.pop_front_if(|slow| slow.0 <= pc) {
                pipeline.delay_fetch(cycles);
            }
            let own;
            (own, rest) = rest.split_at(rest.iter().take_while(|access| access.pc == pc as u32).count());
            ledger.blame(pc as u32);
            ledger.time(pipeline, |pipeline, time| pipeline.run::<true>(costs, operation, own, time));
            ledger.add_instruction_events(operation.events);
            if let Some(first) = own.first().filter(|first| first.purpose != Purpose::Prefetch) {
                count_kind_of_access(ledger, operation, first.address);
            }
            if let Some(branch) = operation.branch {
                let is_taken =
                    branch != Branch::Conditional || exit.next.is_some_and(|next| next != pc.wrapping_add(4));
                let is_predicted =
                    exit.next.is_none_or(|next| predictor.resolve(branch, pc, next, exit.is_backward));
                if is_taken {
                    ledger.add_instruction_event(InstructionEvent::Taken);
                }
                if !is_predicted {
                    ledger.add_instruction_event(InstructionEvent::Mispredicted);
                }
                pipeline.after_branch(branch, pc, is_taken, is_predicted);
            }
            pc = pc.wrapping_add(4);
        }
        accesses.clear();
    }

    /// The instructions that have been fetched and have not retired never will.
    pub fn forget_fetched(&mut self) {
        self.pipeline_model().slow_lines.clear();
    }

    /// Starts the clock from 0, as the other cores of a group do. The first time, the predictor is
    /// emptied too, since what it has seen so far depends on which events are counted.
    pub fn start_in_step(&mut self, transfers: &'static Transfers) {
        let profile = self.profile;
        let number = self.number;
        if !std::mem::replace(&mut self.is_in_step, true) {
            self.pipeline_model = None;
        }
        let PipelineModel { costs, pipeline, .. } = self.pipeline_model();
        *pipeline = Pipeline::new(profile, costs);
        pipeline.memory.in_step = Some((transfers, number));
        self.models_pipeline = true;
        self.is_watched = true;
    }

    pub(super) fn restart_links(&mut self) {
        if let Some(pipeline_model) = &mut self.pipeline_model {
            let pipeline = &mut pipeline_model.pipeline;
            pipeline.memory.restart_links(pipeline.cycle);
        }
    }

    pub fn leave_step(&mut self) {
        if let Some(pipeline_model) = &mut self.pipeline_model {
            pipeline_model.pipeline.memory.in_step = None;
        }
        self.is_in_step = false;
        self.choose_what_to_watch();
    }

    /// The cycle in which all that has retired has finished.
    pub fn clock(&mut self) -> u64 {
        self.pipeline_model().pipeline.finished
    }

    /// When the first line has come from another core, since [`Self::forget_first_transfer`].
    pub fn first_transfer(&mut self) -> Option<u64> {
        self.pipeline_model().pipeline.memory.first_transfer
    }

    pub fn forget_first_transfer(&mut self) {
        self.pipeline_model().pipeline.memory.first_transfer = None;
    }

    /// Accounts for all time so far, after one more instruction if its `form` is given.
    pub(super) fn drain(&mut self, form: Option<Form>) {
        if let Some(pipeline_model) = self.pipeline_model.as_mut().filter(|_| self.models_pipeline) {
            self.ledger.time(&mut pipeline_model.pipeline, |pipeline, time| {
                if let Some(form) = form {
                    pipeline.run::<true>(
                        &pipeline_model.costs,
                        &Operation { form, ..Operation::NOTHING },
                        &[],
                        time,
                    );
                }
                pipeline.drain(time);
            });
            if let Some(places) = &mut self.ledger.places {
                places.drain();
            }
        }
    }

    /// The core takes an exception, of this kind if it has an event of its own.
    pub fn take_exception(&mut self, kind: Option<InstructionEvent>) {
        if let Some(kind) = kind {
            self.ledger.add_instruction_event(kind);
        }
        self.ledger.add_instruction_event(InstructionEvent::Exception);
        self.drain(None);
        if self.models_pipeline {
            let penalty = self.profile.timing.mispredict;
            self.pipeline_model().pipeline.delay_fetch(penalty);
        }
    }
}
