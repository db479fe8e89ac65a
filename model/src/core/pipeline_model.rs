//! Follows each instruction by itself: its class, its branch, and its time. That is slow, so it is
//! done only while a counter is set to an event that needs it, or while cores take turns by their clocks.

use super::{
    CoreModel, Purpose,
    predictor::Predictor,
    timing::{Accessed, Pipeline, Transfers},
};
use crate::{
    isa::{Branch, Fact, Operation, Work},
    memory::{Effect, Effects, Outcome, Served, line_of},
    profile::Profile,
};
use std::collections::VecDeque;

pub struct Detail<'a> {
    predictor: Predictor,
    pipeline: Pipeline<'a>,
    /// Those of the instructions that have not retired yet.
    accesses: Vec<Accessed>,
    /// Their lines that have missed L1I or its TLB, in order, with the cycles that this takes.
    pub slow_lines: VecDeque<(u64, u64)>,
}

impl<'a> Detail<'a> {
    pub fn new(profile: &'a Profile) -> Box<Self> {
        Box::new(Self {
            predictor: Predictor::new(&profile.predictor),
            pipeline: Pipeline::new(profile),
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

impl<'a> CoreModel<'a> {
    /// As [`Self::access`], and keeps the outcome for the instruction whose address ends in `pc`.
    pub fn access_in_detail<const IS_STORE: bool>(
        &mut self,
        pc: u32,
        address: u64,
        size: u64,
    ) -> Option<u64> {
        self.obey_snoops();
        self.translation_cycles = 0;
        let purpose = Purpose::of_data(IS_STORE);
        let physical = self.translate(address, purpose);
        self.caches.prefetched = [None; 2];
        let outcome = physical
            .map_or(Served::Uncached.into(), |physical| self.caches.access::<IS_STORE>(physical, size));
        self.ledger.add_access(purpose, outcome);
        self.keep(pc, purpose, (address, size), physical, outcome);
        physical
    }

    /// More bytes, in the same line, of the access that has just been made.
    pub fn widen_last_access(&mut self, pc: u32, address: u64, size: u64) {
        let last = self.detail.as_mut().and_then(|detail| detail.accesses.last_mut());
        last.filter(|last| last.pc == pc && last.address.wrapping_add(last.size) == address)
            .into_iter()
            .for_each(|last| last.size += size);
    }

    /// The access that has just been made has had these effects too.
    pub(super) fn wait_for_claim(&mut self, effects: Effects) {
        let last = self.detail.as_mut().and_then(|detail| detail.accesses.last_mut());
        last.into_iter().for_each(|last| last.is_claim |= effects.has(Effect::Claim));
    }

    #[inline(always)]
    pub(super) fn keep(
        &mut self,
        pc: u32,
        purpose: Purpose,
        (address, size): (u64, u64),
        physical: Option<u64>,
        Outcome { served, effects }: Outcome,
    ) {
        let (line, translation, prefetched) =
            (line_of(physical.unwrap_or(address)), self.translation_cycles, self.caches.prefetched);
        self.detail().accesses.push(Accessed {
            pc,
            purpose,
            address,
            size,
            line,
            served,
            is_claim: effects.has(Effect::Claim),
            translation,
            prefetched,
        });
    }

    #[inline(always)]
    pub(super) fn detail(&mut self) -> &mut Detail<'a> {
        self.detail.get_or_insert_with(|| Detail::new(self.profile))
    }

    /// These instructions, from `start` on, have retired.
    pub fn retire_in_detail(&mut self, operations: &[Operation], start: u64, exit: Exit) {
        let Detail { predictor, pipeline, accesses, slow_lines } =
            &mut **self.detail.get_or_insert_with(|| Detail::new(self.profile));
        let (ledger, mut rest, mut pc) = (&mut self.ledger, &accesses[..], start);
        for operation in operations {
            if let Some((_, cycles)) = slow_lines.pop_front_if(|slow| slow.0 <= pc) {
                pipeline.delay_fetch(cycles);
            }
            let own;
            (own, rest) = rest.split_at(rest.iter().take_while(|access| access.pc == pc as u32).count());
            ledger.blame(pc as u32);
            let end = ledger.time(pipeline, |pipeline, time| pipeline.run(operation, own, time));
            ledger.add_facts(operation.facts);
            if let Some(first) = own.first().filter(|first| first.purpose != Purpose::Prefetch) {
                ledger.add_fact_if(operation.facts.has(Fact::StoreExclusive), Fact::ExclusivePassed);
                if first.address & (u64::from(operation.alignment) - 1) != 0 {
                    ledger.add_fact_if(true, Fact::Unaligned);
                    ledger.add_fact_if(operation.facts.has(Fact::Load), Fact::UnalignedLoad);
                    ledger.add_fact_if(operation.facts.has(Fact::Store), Fact::UnalignedStore);
                }
            }
            if let Some(branch) = operation.branch {
                let is_taken =
                    branch != Branch::Conditional || exit.next.is_some_and(|next| next != pc.wrapping_add(4));
                let is_predicted =
                    exit.next.is_none_or(|next| predictor.resolve(branch, pc, next, exit.is_backward));
                ledger.add_fact_if(is_taken, Fact::Taken);
                ledger.add_fact_if(!is_predicted, Fact::Mispredicted);
                pipeline.after_branch(end, is_taken, is_predicted);
            }
            pc = pc.wrapping_add(4);
        }
        accesses.clear();
    }

    /// The instructions that have been fetched and have not retired never will.
    pub fn forget_fetched(&mut self) {
        self.detail().slow_lines.clear();
    }

    /// Starts the clock from 0, as the other cores of a group do. The first time, the predictor is
    /// emptied too, since what it has seen so far depends on which events are counted.
    pub fn start_in_step(&mut self, transfers: &'a Transfers) {
        let (profile, number) = (self.profile, self.number);
        if !std::mem::replace(&mut self.is_in_step, true) {
            self.detail = None;
        }
        let pipeline = &mut self.detail().pipeline;
        *pipeline = Pipeline::new(profile);
        pipeline.memory.in_step = Some((transfers, number));
        (self.is_detailed, self.is_watched) = (true, true);
    }

    pub fn leave_step(&mut self) {
        self.detail.iter_mut().for_each(|detail| detail.pipeline.memory.in_step = None);
        self.is_in_step = false;
        self.choose_what_to_watch();
    }

    /// The cycle in which all that has retired has finished.
    pub fn clock(&mut self) -> u64 {
        self.detail().pipeline.finished
    }

    /// When the first line has come from another core, since [`Self::forget_first_transfer`].
    pub fn first_transfer(&mut self) -> Option<u64> {
        self.detail().pipeline.memory.first_transfer
    }

    pub fn forget_first_transfer(&mut self) {
        self.detail().pipeline.memory.first_transfer = None;
    }

    /// Accounts for all time so far, after one more instruction if `work` is given.
    pub(super) fn drain(&mut self, work: Option<Work>) {
        if let Some(detail) = self.detail.as_mut().filter(|_| self.is_detailed) {
            self.ledger.time(&mut detail.pipeline, |pipeline, time| {
                work.map(|work| pipeline.run(&Operation { work, ..Operation::NOTHING }, &[], time));
                pipeline.drain(time);
            });
            self.ledger.places.iter_mut().for_each(|places| places.drain());
        }
    }

    /// The core takes an exception, of this kind if it has an event of its own.
    pub fn take_exception(&mut self, kind: Option<Fact>) {
        kind.into_iter().chain([Fact::Exception]).for_each(|fact| self.ledger.add_fact_if(true, fact));
        self.drain(None);
        if self.is_detailed {
            let penalty = self.profile.timing.mispredict;
            self.detail().pipeline.delay_fetch(penalty);
        }
    }
}
