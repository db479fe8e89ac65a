//! Reuses the timing of a round: the instructions up to a taken branch.
//!
//! A round that starts from the same [snapshot](super::snapshot) with the same outcomes takes the same time, and ends in the
//! same snapshot. So while rounds follow known [paths](super::paths), only memory and the clock move, and the pipeline
//! catches up when one does not. The counts are the same either way.

use super::{
    Costs, Pipeline, Time,
    batch::{Batch, Rest, Round},
    paths::{Paths, Position},
};
use foldhash::fast::FixedState;
use std::hash::BuildHasher;

/// When the paths take more bytes than this, all are forgotten.
const MOST_BYTES: usize = 32 << 20;
/// Most snapshots never come again. So one is kept only if it comes twice among about so many new ones.
const RECENT_SNAPSHOTS: usize = 1 << 14;
/// A batch with fewer stretches is timed plainly, since reuse starts and ends with a snapshot.
const LEAST_STRETCHES: usize = 256;

// Some code hardly repeats itself, and must not become slower. So learning is paid for from a credit, whose unit is the
// work of timing one instruction. Reuse earns credit. Without any, batches are timed plainly, which earns a little
// for another try.
const COST_OF_LEARNING: i64 = 32;
const MOST_CREDIT: i64 = 2 << 20;
const PLAIN_INSTRUCTIONS_PER_CREDIT: i64 = 32;

pub struct KnownRounds {
    paths: Paths,
    /// A part of the hash of each recent snapshot, in a place that another part gives.
    recent: Vec<u16>,
    credit: i64,
    /// Room for one.
    snapshot: Vec<u16>,
}

impl KnownRounds {
    pub fn new() -> Self {
        Self {
            paths: Paths::default(),
            recent: vec![0; RECENT_SNAPSHOTS],
            credit: MOST_CREDIT,
            snapshot: Vec::new(),
        }
    }

    /// Times a round that is not known, and returns where it has led, if that is kept.
    #[inline(never)]
    fn learn(
        &mut self,
        round: Round,
        from: Option<Position>,
        pipeline: &mut Pipeline,
        costs: &Costs,
    ) -> Option<Position> {
        pipeline.questions.next = Some(0);
        pipeline.questions.has_barrier = false;
        round.time::<false>(pipeline, costs, &mut Time::default());
        pipeline.questions.next = None;
        self.credit -= COST_OF_LEARNING;
        if self.paths.bytes > MOST_BYTES {
            self.paths = Paths::default();
            return None;
        }
        if !pipeline.save(costs, &mut self.snapshot) {
            return None;
        }
        self.paths.add(round, from, pipeline, &self.snapshot, || {
            let hash = FixedState::default().hash_one(&self.snapshot);
            let tag = (hash >> 48) as u16;
            std::mem::replace(&mut self.recent[hash as usize % RECENT_SNAPSHOTS], tag) == tag
        })
    }

    fn time_with_reuse(&mut self, mut rest: Rest, pipeline: &mut Pipeline, costs: &Costs) {
        let mut position = None;
        // Where known rounds have led, while the pipeline has not caught up.
        let mut ahead = None;
        while let Some(round) = rest.next_round(pipeline) {
            pipeline.questions.asked.clear();
            if let Some(next) = position.and_then(|from| self.paths.follow(round, from, pipeline)) {
                self.credit += round.instructions as i64;
                position = Some(next);
                ahead = position;
                continue;
            }
            if let Some(ahead) = ahead.take() {
                pipeline.restore(costs, self.paths.snapshot(ahead), ahead.cycle);
            }
            position = self.learn(round, position, pipeline, costs);
        }
        if let Some(ahead) = ahead {
            pipeline.restore(costs, self.paths.snapshot(ahead), ahead.cycle);
        }
    }

    /// Takes a batch through the pipeline, whose clock is all that will be read.
    pub fn time(&mut self, batch: &Batch, pipeline: &mut Pipeline, costs: &Costs) {
        if self.credit >= 0 && batch.stretches.len() >= LEAST_STRETCHES {
            self.time_with_reuse(Rest::of(batch), pipeline, costs);
        } else {
            let instructions = batch.time::<false>(pipeline, costs, &mut Time::default());
            self.credit += instructions as i64 / PLAIN_INSTRUCTIONS_PER_CREDIT;
        }
        self.credit = self.credit.min(MOST_CREDIT);
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::{Accessed, Resolved, Stretch},
        *,
    };
    use crate::{
        core::Purpose,
        isa::{Form, Operation},
        memory::{CacheEvents, Served, line_of},
        profile::{Profile, built_in_names},
    };
    use proptest::prelude::*;

    /// `b.ne .`
    const BRANCH: u32 = 0x5400_0001;
    const ROUNDS_OF_BATCH: usize = 2 * LEAST_STRETCHES;

    /// An instruction of any form, with one of a few registers for its result or its data.
    fn instruction() -> impl Strategy<Value = u32> {
        let examples: Vec<u32> = Form::ALL.iter().filter_map(|form| Some(form.example()?.opcode)).collect();
        let usual = [Form::Load, Form::Store].map(|form| form.example().unwrap().opcode).to_vec();
        let opcode = prop_oneof![prop::sample::select(examples), prop::sample::select(usual)];
        (opcode, 0..4u32).prop_map(|(opcode, register)| opcode ^ register)
    }

    fn block() -> impl Strategy<Value = &'static [Operation]> {
        prop::collection::vec(instruction(), 0..8).prop_map(|mut opcodes| {
            opcodes.retain(|&opcode| Operation::decode(opcode).branch.is_none());
            opcodes.push(BRANCH);
            &*Box::leak(Operation::decode_all(&opcodes))
        })
    }

    /// Runs the blocks in turn. About one outcome in `rarity` is unusual.
    fn batch(blocks: &[&'static [Operation]], rarity: u64, random: &mut u64) -> Batch {
        let mut batch = Batch::default();
        let mut is_unusual = || {
            *random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (*random >> 32).is_multiple_of(rarity)
        };
        for (block, &operations) in blocks.iter().enumerate().cycle().take(ROUNDS_OF_BATCH) {
            // Elsewhere, the front end does not have the branch's target at hand.
            let start = 0x40 * block as u64 + if is_unusual() { 1 << 20 } else { 0 };
            let before = batch.accesses.len();
            for (index, operation) in (0..).zip(operations) {
                let is_access = operation.form.is_load() || operation.form.is_store();
                if !is_access || is_unusual() {
                    continue;
                }
                let address = if is_unusual() { 0x803e } else { 0x8000 + 8 * (index % 2) };
                let served = match (is_unusual(), is_unusual()) {
                    (true, _) => Served::Memory,
                    (_, true) => Served::L2,
                    _ => Served::L1,
                };
                batch.accesses.push(Accessed {
                    pc: (start + 4 * index) as u32,
                    purpose: Purpose::of_data(operation.form.is_store()),
                    address,
                    size: 8,
                    line: line_of(address),
                    served,
                    events: CacheEvents::NONE,
                    translation: if is_unusual() { 700 } else { 0 },
                    prefetched: [None; 2],
                    is_plain: false,
                });
            }
            batch.stretches.push(Stretch {
                operations,
                start,
                fetch_delay: is_unusual().then_some(12),
                accesses: (batch.accesses.len() - before) as u32,
                branch: Resolved { is_taken: !is_unusual(), is_predicted: !is_unusual() },
            });
        }
        batch
    }

    fn core(name: &str) -> &'static Profile {
        Box::leak(Box::new(Profile::named(name).unwrap()))
    }

    #[test]
    fn a_steady_loop_is_learnt_and_then_reused() {
        let core = core("neoverse-n2");
        let costs = Costs::new(core);
        let load = Form::Load.example().unwrap().opcode;
        let batch = batch(&[Box::leak(Operation::decode_all(&[load, BRANCH]))], u64::MAX, &mut 1);
        let mut known = KnownRounds::new();
        let mut pipeline = Pipeline::new(core, &costs);
        for _ in 0..4 {
            known.credit = 0;
            known.time(&batch, &mut pipeline, &costs);
        }
        // Only the batch's first round is timed, to find where it leads.
        assert_eq!(known.credit, 2 * (ROUNDS_OF_BATCH as i64 - 1) - COST_OF_LEARNING);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn reuse_changes_no_cycle(
            name in prop::sample::select(built_in_names().collect::<Vec<_>>()),
            blocks in prop::collection::vec(block(), 1..4),
            rarity in 20..2000u64,
            mut random in any::<u64>(),
        ) {
            let core = core(name);
            let costs = Costs::new(core);
            let mut known = KnownRounds::new();
            let mut reusing = Pipeline::new(core, &costs);
            let mut plain = Pipeline::new(core, &costs);
            let state = |pipeline: &mut Pipeline| {
                let mut snapshot = Vec::new();
                pipeline.save(&costs, &mut snapshot);
                (pipeline.cycle, pipeline.memory.stores_done, snapshot)
            };
            for _ in 0..8 {
                let batch = batch(&blocks, rarity, &mut random);
                known.time(&batch, &mut reusing, &costs);
                batch.time::<true>(&mut plain, &costs, &mut Time::default());
                prop_assert_eq!(state(&mut reusing), state(&mut plain));
            }
        }
    }
}
