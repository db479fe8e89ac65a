//! The rounds that have been timed, each as a path of *facts*: which instructions ran, what their branches did, and
//! what memory answered. A path leads from one [snapshot](super::snapshot) to the next, and forks where a later round differed.

use super::{Accessed, Pipeline, accesses_of, batch::Round, memory::is_split, questions::Question};
use crate::{core::Purpose, profile::Profile};
use foldhash::HashMap;
use std::sync::Arc;

/// About what the tables take for each snapshot and each fork, beside its own words.
const BYTES_OF_ENTRY: usize = 64;
/// In cycles, so that a note has room for them.
const LONGEST_ROUND: u64 = 1 << 31;
/// No round has this fact.
const NO_FACT: u64 = u64::MAX;

#[derive(Clone, Copy)]
struct Step {
    fact: u64,
    /// What is known once the fact holds:
    /// - for an access's kind, the `start` and `data_ready` of its [`Question`], from the start of the round;
    /// - for a round's end, its cycles, and the place of the next path;
    /// - in the step before a path, the number of its snapshot.
    notes: [u32; 2],
}

/// Where the pipeline is between two rounds.
#[derive(Clone, Copy)]
pub struct Position {
    /// The first step of the paths that start from its snapshot.
    path: u32,
    pub cycle: u64,
}

/// Goes through a round, and has `step` take each fact that its timing depends on. `ask` gets an access and
/// the notes of its kind, and returns memory's answer, which is a fact too. Returns the notes of the end.
#[inline(always)]
fn walk<Walker>(
    round: Round,
    core: &Profile,
    walker: &mut Walker,
    step: impl Fn(&mut Walker, u64) -> Option<[u32; 2]>,
    ask: impl Fn(&mut Walker, &[Accessed], [u32; 2]) -> u64,
) -> Option<[u32; 2]> {
    for (stretch, mut rest) in round.stretches() {
        // Operations are never freed, so their address stands for them. It also sets this fact above the other two kinds.
        let code = (stretch.operations.as_ptr().addr() as u64) << 16 | (stretch.operations.len() as u64) << 3;
        let branch = u64::from(stretch.branch.is_taken) << 2 | u64::from(stretch.branch.is_predicted) << 1;
        step(walker, code | branch | u64::from(stretch.fetch_delay.is_some()))?;
        if let Some(cycles) = stretch.fetch_delay {
            step(walker, cycles.into())?;
        }
        let mut to_come = 0..stretch.operations.len() as u64;
        while let Some(first) = rest.first() {
            let index = u64::from(first.pc.wrapping_sub(stretch.start as u32)) / 4;
            if !to_come.contains(&index) {
                break;
            }
            to_come.start = index + 1;
            let accesses = accesses_of(first.pc.into(), &mut rest);
            let kind = u64::from(first.purpose == Purpose::Store) << 1 | u64::from(is_split(accesses, core));
            let notes = step(walker, (index + 1) << 2 | kind)?;
            let answer = ask(walker, accesses, notes);
            step(walker, answer)?;
        }
    }
    step(walker, round.is_near.into())
}

#[derive(Default)]
pub struct Paths {
    /// A path's steps follow one another.
    steps: Vec<Step>,
    /// Where a path goes on if it comes to a step with another fact than that step's.
    forks: HashMap<(u32, u64), u32>,
    snapshots: Vec<Arc<[u16]>>,
    /// The first step of the paths from each.
    starts: HashMap<Arc<[u16]>, u32>,
    /// About how much memory all of this takes.
    pub bytes: usize,
}

impl Paths {
    /// The step that has this fact, at the place `at`.
    #[inline(always)]
    fn find(&self, at: u32, fact: u64) -> Option<u32> {
        if self.steps[at as usize].fact == fact { Some(at) } else { self.forks.get(&(at, fact)).copied() }
    }

    /// Where the round leads, if it is known. Either way, `pipeline` keeps the questions that memory has been asked.
    #[inline(always)]
    pub fn follow(&self, round: Round, from: Position, pipeline: &mut Pipeline) -> Option<Position> {
        let core = pipeline.core;
        let [cycles, path] = walk(
            round,
            core,
            &mut (from.path, pipeline),
            |(at, _), fact| {
                let found = self.find(*at, fact)?;
                *at = found + 1;
                Some(self.steps[found as usize].notes)
            },
            |(_, pipeline), accesses, notes| {
                let [start, data_ready] = notes.map(|distance| from.cycle + u64::from(distance));
                let end = pipeline.memory.wait_for(accesses, start, data_ready);
                pipeline.questions.asked.push(Question { start, data_ready, end });
                end.saturating_sub(from.cycle)
            },
        )?;
        Some(Position { path, cycle: from.cycle + u64::from(cycles) })
    }

    /// Adds a step at the place `at`, unless it is there. Returns its place.
    fn add_step(&mut self, at: u32, fact: u64) -> u32 {
        let last = self.steps.len() as u32;
        if at < last {
            if let Some(found) = self.find(at, fact) {
                return found;
            }
            if at + 1 == last && self.steps[at as usize].fact == NO_FACT {
                self.steps[at as usize].fact = fact;
                return at;
            }
            self.forks.insert((at, fact), last);
            self.bytes += BYTES_OF_ENTRY;
        }
        self.steps.push(Step { fact, notes: [0; 2] });
        self.bytes += size_of::<Step>();
        last
    }

    /// Adds the path of a round that has just been timed. Returns the place of its last step, which has no notes yet.
    fn add_path(&mut self, round: Round, from: Position, pipeline: &Pipeline) -> usize {
        let mut walker = (self, from.path, pipeline.questions.asked.iter());
        walk(
            round,
            pipeline.core,
            &mut walker,
            |(paths, at, _), fact| {
                *at = paths.add_step(*at, fact) + 1;
                Some([0; 2])
            },
            |(paths, at, asked), _, _| {
                let question = asked.next().expect("each access has been asked about");
                let notes = [question.start, question.data_ready].map(|cycle| (cycle - from.cycle) as u32);
                paths.steps[*at as usize - 1].notes = notes;
                question.end.saturating_sub(from.cycle)
            },
        );
        walker.1 as usize - 1
    }

    /// Returns the first step of the paths from it, which has no fact yet.
    fn add_snapshot(&mut self, words: &[u16]) -> u32 {
        let snapshot: Arc<[u16]> = words.into();
        self.bytes += size_of_val(words) + BYTES_OF_ENTRY;
        self.steps.push(Step { fact: NO_FACT, notes: [self.snapshots.len() as u32, 0] });
        let path = self.steps.len() as u32;
        self.steps.push(Step { fact: NO_FACT, notes: [0; 2] });
        self.snapshots.push(snapshot.clone());
        self.starts.insert(snapshot, path);
        path
    }

    /// The pipeline has just timed a round, which may have started `from` a known position, and has come to the
    /// `snapshot`. Keeps both, if that snapshot is known already or `is_worth_keeping`.
    pub fn add(
        &mut self,
        round: Round,
        from: Option<Position>,
        pipeline: &Pipeline,
        snapshot: &[u16],
        is_worth_keeping: impl FnOnce() -> bool,
    ) -> Option<Position> {
        let known = self.starts.get(snapshot).copied();
        if known.is_none() && !is_worth_keeping() {
            return None;
        }
        // No question lies beyond the cycle in which all has finished, so this bounds every note.
        let last = pipeline.finished.max(pipeline.cycle);
        let from = from.filter(|from| last - from.cycle < LONGEST_ROUND && !pipeline.questions.has_barrier);
        let end = from.map(|from| (self.add_path(round, from, pipeline), pipeline.cycle - from.cycle));
        let path = known.unwrap_or_else(|| self.add_snapshot(snapshot));
        if let Some((end, cycles)) = end {
            self.steps[end].notes = [cycles as u32, path];
        }
        Some(Position { path, cycle: pipeline.cycle })
    }

    pub fn snapshot(&self, position: Position) -> &[u16] {
        let [number, _] = self.steps[position.path as usize - 1].notes;
        &self.snapshots[number as usize]
    }
}
