//! Keeps events whose exception level cannot be known yet.
//!
//! QEMU does not say when the guest takes an exception; we see it arrive at a vector. But a write to
//! VBAR_EL1 does not trap, so until the next trap we do not know where the vectors are. An indirect
//! branch to a well-aligned address may then be a plain call, or a fault at EL0. For each table that
//! such an address would belong to, this keeps what would have happened at EL0.

use crate::core::RawCounts;

#[derive(Default)]
pub struct Undecided {
    /// Since the last ERET, and before it.
    current: RawCounts,
    earlier: RawCounts,
    guesses: Vec<Guess>,
}

/// A possible value of VBAR_EL1.
struct Guess {
    base: u64,
    /// What happened at EL0, if the guess is right.
    at_el0: RawCounts,
    /// Execution has reached one of this table's vectors since the last ERET.
    is_reached: bool,
}

impl Undecided {
    /// Execution, which did `raw_counts` since we last heard, has reached what may be a vector for
    /// exceptions from EL0 in the table at `base`.
    pub fn may_have_left_el0(&mut self, base: u64, raw_counts: RawCounts) {
        self.current.add(raw_counts);
        match self.guesses.iter_mut().find(|guess| guess.base == base) {
            Some(guess) if guess.is_reached => {}
            Some(guess) => {
                guess.is_reached = true;
                guess.at_el0.add(self.current.clone());
            }
            None => self.guesses.push(Guess { base, at_el0: self.current.clone(), is_reached: true }),
        }
    }

    pub fn executed_eret(&mut self, raw_counts: RawCounts) {
        self.earlier.add(std::mem::take(&mut self.current));
        self.earlier.add(raw_counts);
        for guess in &mut self.guesses {
            guess.is_reached = false;
        }
    }

    /// What happened at EL0 and at EL1, now that the vectors are known to be at `base`. `is_at_el0`
    /// says where execution has been since it last might have left EL0.
    pub fn decide(mut self, base: Option<u64>, is_at_el0: bool) -> [RawCounts; 2] {
        let right = self.guesses.into_iter().find(|guess| Some(guess.base) == base);
        let mut at_el0 = right.map(|guess| guess.at_el0).unwrap_or_default();
        if is_at_el0 {
            at_el0.add(self.current.clone());
        }
        self.earlier.add(self.current);
        self.earlier.subtract(at_el0.clone());
        [at_el0, self.earlier]
    }
}
