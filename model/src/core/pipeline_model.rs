//! Takes each instruction through the branch predictor and the pipeline. That is slow, so it is done only
//! while a counter is set to an event that needs it, or while cores take turns by their clocks.

use super::{
    CoreModel, Purpose,
    ledger::Ledger,
    predictor::Predictor,
    raw_counts::Item,
    timing::{Accessed, Backlog, CaughtUp, Costs, Pipeline, Resolved, Stretch, Transfers, accesses_of},
};
use crate::{
    isa::{Branch, Form, InstructionEvent, Operation},
    memory::{AccessResult, CacheEvent, CacheEvents, Served, line_of},
};
use std::{collections::VecDeque, sync::Arc};

pub struct PipelineModel {
    predictor: Predictor,
    backlog: Backlog,
    /// The fetched lines that have missed L1I or its TLB, in order, each with the cycles that the miss takes.
    pub slow_lines: VecDeque<(u64, u64)>,
}

/// What the counters or the places want of the pipeline, besides cycles and what branches did.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    /// What kind each instruction is.
    pub kinds: bool,
    /// What the slots that went unused have waited for.
    pub stalls: bool,
}

/// Where execution went after some instructions.
#[derive(Clone, Copy)]
pub struct Exit {
    /// `None` if an exception came first.
    pub next: Option<u64>,
    /// The last instruction is a direct branch to an earlier one.
    pub is_backward: bool,
}

/// Counts what kind of instruction it is, and what shows only in its accesses.
#[inline(always)]
fn count_kind(ledger: &mut Ledger, operation: &Operation, accesses: &[Accessed]) {
    ledger.add_instruction_events(operation.events);
    let Some(first) = accesses.first().filter(|first| first.purpose != Purpose::Prefetch) else { return };
    if operation.events.has(InstructionEvent::StoreExclusive) {
        ledger.add_instruction_event(InstructionEvent::ExclusivePassed);
    }
    if first.address & (u64::from(operation.alignment) - 1) == 0 {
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

/// Has the predictor guess the branch at `pc`, and counts what that did.
#[inline(always)]
fn resolve(predictor: &mut Predictor, ledger: &mut Ledger, branch: Branch, pc: u64, exit: Exit) -> Resolved {
    let is_taken = branch != Branch::Conditional || exit.next.is_some_and(|next| next != pc.wrapping_add(4));
    let is_predicted = exit.next.is_none_or(|next| predictor.resolve(branch, pc, next, exit.is_backward));
    if is_taken {
        ledger.add_instruction_event(InstructionEvent::Taken);
    }
    if !is_predicted {
        ledger.add_instruction_event(InstructionEvent::Mispredicted);
    }
    Resolved { is_taken, is_predicted }
}

/// For instructions of which some have waited for their lines.
#[inline(never)]
fn add_one_by_one(
    backlog: &mut Backlog,
    all: &'static [Operation],
    first: u64,
    branch: Resolved,
    slow_lines: &mut VecDeque<(u64, u64)>,
) {
    for (index, operations) in (0..).zip(all.chunks(1)) {
        let start = first.wrapping_add(4 * index);
        let fetch_delay = slow_lines.pop_front_if(|slow| slow.0 <= start).map(|slow| slow.1 as u32);
        let accesses = accesses_of(start, &mut &*backlog.new_accesses()).len() as u32;
        backlog.add(Stretch { operations, start, fetch_delay, accesses, branch });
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

    /// Does the same for an access that hits the L1 TLB and L1D, on a core whose timing [`Self::may_lag`].
    /// Otherwise it returns `false`, and has changed nothing that the access itself would not.
    #[inline(always)]
    pub fn hit_with_timing<const IS_STORE: bool>(&mut self, pc: u32, address: u64, size: u64) -> bool {
        let purpose = Purpose::of_data(IS_STORE);
        let Some(physical) = self.mmu.hit(address, purpose) else { return false };
        if !self.caches.has_common_design || !self.caches.hit::<true, IS_STORE>(physical, size) {
            return false;
        }
        self.ledger.raw_counts[Item::access(purpose, Served::L1)] += 1;
        let mut access = Accessed {
            pc,
            purpose,
            address,
            size,
            line: line_of(physical),
            served: Served::L1,
            events: CacheEvents::NONE,
            translation: 0,
            prefetched: [None; 2],
            is_plain: false,
        };
        access.is_plain = access.is_within_a_word();
        self.pipeline_model().backlog.add_access(access);
        true
    }

    fn last_access(&mut self) -> Option<&mut Accessed> {
        self.pipeline_model.as_mut()?.backlog.new_accesses().last_mut()
    }

    /// More bytes, in the same line, of the access that has just been made.
    pub fn widen_last_access(&mut self, pc: u32, address: u64, size: u64) {
        if let Some(last) = self.last_access()
            && last.pc == pc
            && last.address.wrapping_add(last.size) == address
        {
            last.size += size;
            last.is_plain &= last.is_within_a_word();
        }
    }

    /// Makes the last access wait for the other cores, if `events` says that they had to drop its line.
    pub(super) fn wait_for_upgrade(&mut self, events: CacheEvents) {
        if let Some(last) = self.last_access().filter(|_| events.has(CacheEvent::Upgrade)) {
            last.events = last.events + CacheEvent::Upgrade;
            last.is_plain = false;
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
        let is_plain = purpose != Purpose::Prefetch
            && (served, events, translation, prefetched) == (Served::L1, CacheEvents::NONE, 0, [None; 2]);
        let mut access =
            Accessed { pc, purpose, address, size, line, served, events, translation, prefetched, is_plain };
        access.is_plain &= access.is_within_a_word();
        self.pipeline_model().backlog.add_access(access);
    }

    #[cold]
    fn new_pipeline_model(&mut self) {
        let costs = self.costs.get_or_init(|| Arc::new(Costs::new(self.profile)));
        self.pipeline_model = Some(Box::new(PipelineModel {
            predictor: Predictor::new(&self.profile.predictor),
            backlog: Backlog::new(self.profile, costs.clone()),
            slow_lines: VecDeque::new(),
        }));
    }

    #[inline(always)]
    fn pipeline_model_and_ledger(&mut self) -> (&mut PipelineModel, &mut Ledger) {
        if self.pipeline_model.is_none() {
            self.new_pipeline_model();
        }
        (self.pipeline_model.as_mut().expect("it has been made"), &mut self.ledger)
    }

    #[inline(always)]
    pub(super) fn pipeline_model(&mut self) -> &mut PipelineModel {
        self.pipeline_model_and_ledger().0
    }

    fn pipeline(&mut self) -> &mut Pipeline {
        self.pipeline_model().backlog.catch_up().pipeline
    }

    /// These instructions, from `start` on, have retired.
    #[inline(always)]
    pub fn retire_through_pipeline(&mut self, operations: &'static [Operation], start: u64, exit: Exit) {
        if self.may_lag {
            self.retire_into_backlog(operations, start, exit);
        } else {
            self.retire_and_time(operations, start, exit);
        }
    }

    #[inline(always)]
    pub fn retire_into_backlog(&mut self, operations: &'static [Operation], start: u64, exit: Exit) {
        let Needs { kinds, stalls } = self.needs;
        let (PipelineModel { predictor, backlog, slow_lines }, ledger) = self.pipeline_model_and_ledger();
        let last = start.wrapping_add(4 * operations.len() as u64).wrapping_sub(4);
        let branch = operations.last().and_then(|last| last.branch);
        let branch = branch.map(|branch| resolve(predictor, ledger, branch, last, exit)).unwrap_or_default();
        if kinds {
            let mut rest = &*backlog.new_accesses();
            for (index, operation) in (0..).zip(operations) {
                count_kind(ledger, operation, accesses_of(start.wrapping_add(4 * index), &mut rest));
            }
        }
        if slow_lines.is_empty() {
            let accesses = backlog.new_accesses().len() as u32;
            backlog.add(Stretch { operations, start, fetch_delay: None, accesses, branch });
        } else {
            add_one_by_one(backlog, operations, start, branch, slow_lines);
        }
        backlog.end_segment(stalls);
    }

    /// Each instruction's time is booked before the next is looked at.
    #[inline(never)]
    fn retire_and_time(&mut self, operations: &[Operation], start: u64, exit: Exit) {
        let needs_kinds = self.needs.kinds;
        let (PipelineModel { predictor, backlog, slow_lines }, ledger) = self.pipeline_model_and_ledger();
        let CaughtUp { pipeline, costs, new_accesses, .. } = backlog.catch_up();
        let mut rest = &new_accesses[..];
        let mut pc = start;
        for operation in operations {
            if let Some((_, cycles)) = slow_lines.pop_front_if(|slow| slow.0 <= pc) {
                pipeline.delay_fetch(cycles);
            }
            let own = accesses_of(pc, &mut rest);
            ledger.blame(pc as u32);
            ledger.time(pipeline, |pipeline, time| pipeline.run::<true>(costs, operation, own, time));
            if needs_kinds {
                count_kind(ledger, operation, own);
            }
            if let Some(branch) = operation.branch {
                pipeline.after_branch(branch, pc, resolve(predictor, ledger, branch, pc, exit));
            }
            pc = pc.wrapping_add(4);
        }
        new_accesses.clear();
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
        let CaughtUp { pipeline, costs, .. } = self.pipeline_model().backlog.catch_up();
        *pipeline = Pipeline::new(profile, costs);
        pipeline.memory.in_step = Some((transfers, number));
        self.choose_what_to_watch();
    }

    pub(super) fn restart_links(&mut self) {
        if let Some(pipeline_model) = &mut self.pipeline_model {
            let pipeline = pipeline_model.backlog.catch_up().pipeline;
            pipeline.memory.restart_links(pipeline.cycle);
        }
    }

    pub fn leave_step(&mut self) {
        if let Some(pipeline_model) = &mut self.pipeline_model {
            pipeline_model.backlog.catch_up().pipeline.memory.in_step = None;
        }
        self.is_in_step = false;
        self.choose_what_to_watch();
    }

    /// The cycle in which all that has retired has finished.
    pub fn clock(&mut self) -> u64 {
        self.pipeline().finished
    }

    /// When the first line has come from another core, since [`Self::forget_first_transfer`].
    pub fn first_transfer(&mut self) -> Option<u64> {
        self.pipeline().memory.first_transfer
    }

    pub fn forget_first_transfer(&mut self) {
        self.pipeline().memory.first_transfer = None;
    }

    /// Accounts for all time so far, after one more instruction if its `form` is given.
    pub(super) fn drain(&mut self, form: Option<Form>) {
        if let Some(pipeline_model) = self.pipeline_model.as_mut().filter(|_| self.models_pipeline) {
            let CaughtUp { pipeline, costs, time, .. } = pipeline_model.backlog.catch_up();
            self.ledger.raw_counts.time.add(std::mem::take(time));
            self.ledger.time(pipeline, |pipeline, time| {
                if let Some(form) = form {
                    pipeline.run::<true>(costs, &Operation { form, ..Operation::NOTHING }, &[], time);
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
            self.pipeline().delay_fetch(penalty);
        }
    }
}
