//! The branch predictor: a TAGE for conditional branches, tables of targets for indirect ones, and a
//! return stack. As on Arm's cores, only taken branches enter the history.
//!
//! A TAGE has several tables, each looked up by the branch and a longer history than the one before.
//! The longest that knows the branch in that history predicts it, and a wrong guess moves it up a table.

use crate::{isa::Branch, profile::PredictorSize};

pub const MAX_TABLES: usize = 8;
pub const MAX_HISTORY: usize = 511;
const SHORTEST_HISTORY: f64 = 2.0;
/// The histories by which an indirect branch is looked up, as far as the core's own goes.
const TARGET_HISTORIES: [usize; 6] = [0, 2, 4, 8, 16, 32];
/// Any large odd number spreads the hashes.
const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Copy, Default)]
struct TageEntry {
    /// Never 0 once it is in use.
    tag: u16,
    /// From -4 to 3. From 0 up it says "taken".
    counter: i8,
    /// It has been right where a shorter history was wrong, so it is not replaced at once.
    is_useful: bool,
    /// It has not been used since a wrong guess made it. That may have been a rare case, such as a loop's exit.
    is_new: bool,
}

/// What is known of a branch by its address alone.
#[derive(Clone, Copy, Default)]
struct Base {
    /// `None` until it has been seen.
    counter: Option<i8>,
    /// Until then it is in no table, so none need be searched.
    was_ever_wrong: bool,
}

#[derive(Clone, Copy, Default)]
struct Target {
    /// Of an indirect branch and its history.
    hash: u64,
    address: u64,
}

pub struct Predictor {
    /// For each table: how many branches it looks back, and `SCATTER` to that power.
    lengths: Vec<(usize, u64)>,
    /// The tables, one after the other.
    entries: Vec<TageEntry>,
    base: Vec<Base>,
    /// A hash of all taken branches, as it was after each of the last ones. The difference of two is
    /// a hash of the branches between them.
    history: Box<[u64; MAX_HISTORY + 1]>,
    taken: usize,
    /// As `lengths` and `entries`, for indirect branches.
    target_lengths: Vec<(usize, u64)>,
    targets: Vec<Target>,
    returns: Vec<u64>,
    depth: usize,
    index_mask: usize,
    /// From 0 up, new entries have lately been right more often than the shorter history.
    trust_in_new: i8,
}

fn step(counter: i8, is_taken: bool) -> i8 {
    (counter + if is_taken { 1 } else { -1 }).clamp(-4, 3)
}

impl Predictor {
    pub fn new(size: &PredictorSize) -> Self {
        let tables = size.tables as usize;
        let entries = (size.entries as usize).next_power_of_two();
        // A geometric series that ends with the whole history.
        let length = |table: usize| {
            let longest = size.history as f64;
            let rest = (tables - 1 - table) as f64 / (tables - 1).max(1) as f64;
            let length = (longest * (SHORTEST_HISTORY / longest).min(1.0).powf(rest)).round() as usize;
            (length, SCATTER.wrapping_pow(length as u32))
        };
        let target_lengths: Vec<_> = TARGET_HISTORIES
            .into_iter()
            .filter(|&length| length <= size.history as usize)
            .map(|length| (length, SCATTER.wrapping_pow(length as u32)))
            .collect();
        Self {
            lengths: (0..tables).map(length).collect(),
            entries: vec![TageEntry::default(); tables * entries],
            base: vec![Base::default(); 4 * entries],
            history: Box::new([0; MAX_HISTORY + 1]),
            taken: 0,
            targets: vec![Target::default(); target_lengths.len() * entries],
            target_lengths,
            returns: vec![0; size.returns as usize],
            depth: 0,
            index_mask: entries - 1,
            trust_in_new: -1,
        }
    }

    /// A hash of the branch at `pc`, and of the history of a table.
    #[inline(always)]
    fn hash(&self, pc: u64, (length, power): (usize, u64)) -> u64 {
        let at = |back: usize| self.history[self.taken.wrapping_sub(back) % (MAX_HISTORY + 1)];
        let recent = at(0).wrapping_sub(at(length).wrapping_mul(power));
        (recent ^ recent >> 29 ^ pc).wrapping_mul(SCATTER)
    }

    /// Where in a table the branch would be, and its tag.
    #[inline(always)]
    fn place(&self, pc: u64, table: usize) -> (usize, u16) {
        let hash = self.hash(pc, self.lengths[table]);
        (table * (self.index_mask + 1) + ((hash >> 48) as usize & self.index_mask), (hash >> 32) as u16 | 1)
    }

    fn direction(&mut self, pc: u64, is_backward: bool, is_taken: bool) -> bool {
        let index = (pc / 4) as usize & (self.base.len() - 1);
        // A new branch is taken to close a loop if it goes backwards.
        let base = self.base[index].counter.unwrap_or(if is_backward { 0 } else { -1 });
        let knows = |&table: &usize| {
            let (at, tag) = self.place(pc, table);
            self.entries[at].tag == tag
        };
        let to_search = if self.base[index].was_ever_wrong { self.lengths.len() } else { 0 };
        let provider = (0..to_search).rev().find(knows);
        let mut is_right = (base >= 0) == is_taken;
        match provider.map(|table| (table, self.place(pc, table).0)) {
            Some((table, at)) => {
                let TageEntry { counter, is_new, .. } = self.entries[at];
                let shorter = (0..if is_new { table } else { 0 }).rev().find(knows);
                let other = shorter.map_or(base, |table| self.entries[self.place(pc, table).0].counter);
                let other_is_right = (other >= 0) == is_taken;
                let own_is_right = (counter >= 0) == is_taken;
                is_right = if is_new && self.trust_in_new < 0 { other_is_right } else { own_is_right };
                let entry = &mut self.entries[at];
                if own_is_right != other_is_right {
                    entry.is_useful = own_is_right;
                    if is_new {
                        self.trust_in_new = step(self.trust_in_new, own_is_right);
                    }
                }
                entry.counter = step(counter, is_taken);
                entry.is_new = false;
                // It has learnt the branch already, so no longer history is needed.
                if own_is_right {
                    return is_right;
                }
            }
            None => self.base[index].counter = Some(step(base, is_taken).clamp(-2, 1)),
        }
        if is_right {
            return true;
        }
        self.base[index].was_ever_wrong = true;
        for table in provider.map_or(0, |table| table + 1)..self.lengths.len() {
            let (at, tag) = self.place(pc, table);
            if !std::mem::take(&mut self.entries[at].is_useful) {
                self.entries[at] =
                    TageEntry { tag, counter: if is_taken { 0 } else { -1 }, is_useful: false, is_new: true };
                break;
            }
        }
        false
    }

    /// Where it went last time, in the longest history that knows it. A wrong guess moves it up a table.
    fn target(&mut self, pc: u64, address: u64) -> bool {
        let mut longer = None;
        for table in (0..self.target_lengths.len()).rev() {
            let hash = self.hash(pc, self.target_lengths[table]);
            let place = table * (self.index_mask + 1) + ((hash >> 48) as usize & self.index_mask);
            let known = &mut self.targets[place];
            if known.hash == hash {
                if std::mem::replace(&mut known.address, address) == address {
                    return true;
                }
                break;
            }
            longer = Some((place, hash));
        }
        if let Some((place, hash)) = longer {
            self.targets[place] = Target { hash, address };
        }
        false
    }

    /// Predicts a branch, and learns what it did. Returns whether the prediction was right. It went on
    /// at `next`; `is_backward` is of a conditional branch's target.
    #[inline(always)]
    pub fn resolve(&mut self, branch: Branch, pc: u64, next: u64, is_backward: bool) -> bool {
        let is_taken = branch != Branch::Conditional || next != pc.wrapping_add(4);
        let stack = self.returns.len();
        let is_right = match branch {
            Branch::Conditional => self.direction(pc, is_backward, is_taken),
            Branch::Direct { .. } => true,
            Branch::Indirect { .. } => self.target(pc, next),
            Branch::Return => {
                self.depth = (self.depth + stack - 1) % stack;
                self.returns[self.depth] == next
            }
        };
        if let Branch::Direct { is_call: true } | Branch::Indirect { is_call: true } = branch {
            self.returns[self.depth] = pc.wrapping_add(4);
            self.depth = (self.depth + 1) % stack;
        }
        if is_taken {
            let before = self.history[self.taken % (MAX_HISTORY + 1)];
            self.taken += 1;
            self.history[self.taken % (MAX_HISTORY + 1)] =
                before.wrapping_mul(SCATTER).wrapping_add(pc ^ next << 17);
        }
        is_right
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: PredictorSize = PredictorSize { history: 64, tables: 8, entries: 1024, returns: 4 };

    /// The wrong guesses in the last of 50 runs of a loop that goes round this many times.
    fn wrong_exits(rounds: usize) -> usize {
        let mut predictor = Predictor::new(&SIZE);
        let mut run = |_| {
            predictor.resolve(Branch::Direct { is_call: false }, 0x2000, 0x1000, true);
            let next = |round| if round < rounds { 0x1000 } else { 0x1014 };
            (1..=rounds)
                .filter(|&round| !predictor.resolve(Branch::Conditional, 0x1010, next(round), true))
                .count()
        };
        (0..50).map(&mut run).collect::<Vec<_>>()[49]
    }

    #[test]
    fn a_loops_exit_is_learnt_only_if_the_history_reaches_back_to_its_start() {
        assert_eq!([3, 60, 100].map(wrong_exits), [0, 0, 1]);
    }

    #[test]
    fn a_long_loops_exit_costs_no_second_mispredict_in_its_next_run() {
        let mut predictor = Predictor::new(&SIZE);
        let mut run = |_| {
            let next = |round| if round < 500 { 0x1000 } else { 0x1014 };
            (1..=500)
                .filter(|&round| !predictor.resolve(Branch::Conditional, 0x1010, next(round), true))
                .count()
        };
        assert_eq!([0; 4].map(&mut run), [1; 4]);
    }

    #[test]
    fn returns_are_right_as_far_down_as_the_stack_goes() {
        let mut predictor = Predictor::new(&SIZE);
        let sites = || (1..=6).map(|site| site * 0x100);
        for pc in sites() {
            assert!(predictor.resolve(Branch::Direct { is_call: true }, pc, 0x9000, false));
        }
        let right: Vec<bool> =
            sites().rev().map(|pc| predictor.resolve(Branch::Return, 0x9000, pc + 4, false)).collect();
        assert_eq!(right, [true, true, true, true, false, false]);
    }

    #[test]
    fn a_jump_on_the_low_bits_of_a_shift_register_is_wrong_half_the_time() {
        let mut predictor = Predictor::new(&SIZE);
        let mut random = 88u64;
        let mut index = 0;
        let mut wrong = 0;
        for _ in 0..20_000 {
            random ^= random << 13;
            random ^= random >> 7;
            random ^= random << 17;
            // The last target settles all of the next but for one bit.
            index = (index << 1 | random & 1) % 32;
            let case = 0x2000 + 64 * index;
            wrong += u32::from(!predictor.resolve(Branch::Indirect { is_call: false }, 0x1000, case, false));
            predictor.resolve(Branch::Direct { is_call: false }, case, 0xff0, true);
        }
        assert!((9_700..10_600).contains(&wrong), "{wrong}");
    }

    #[test]
    fn an_indirect_branch_that_takes_turns_is_learnt() {
        let mut predictor = Predictor::new(&SIZE);
        let mut jump = |turn: u64| {
            predictor.resolve(Branch::Indirect { is_call: false }, 0x1000, 0x2000 + turn % 3 * 64, false)
        };
        let right: Vec<bool> = (0..100).map(&mut jump).collect();
        assert!(!right[0] && right[50..].iter().all(|&is_right| is_right), "{right:?}");
    }
}
