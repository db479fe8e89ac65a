//! Says why L1D has missed, by what the core has used before.

use super::{LINE, Line, Served};
use crate::attribution::{Cause, Causes};
use foldhash::HashSet;
use lru::LruCache;
use std::num::NonZeroUsize;

pub struct History {
    /// What L1D would hold if any line could go anywhere in it. With each line, whether it is known to be in `used`.
    without_sets: LruCache<Line, bool>,
    used: HashSet<Line>,
    /// Those that another core has taken since this one last used them.
    taken: HashSet<Line>,
    /// What has been found since somebody last took it.
    pub causes: Causes,
}

impl History {
    /// For an L1D of `size` bytes.
    pub fn new(size: u64) -> Self {
        let lines = NonZeroUsize::new((size / LINE) as usize).expect("a cache has a line");
        Self {
            without_sets: LruCache::new(lines),
            used: HashSet::default(),
            taken: HashSet::default(),
            causes: Causes::default(),
        }
    }

    /// The core is about to access a line. Returns the cause that a refill would have, as far as this core knows.
    #[inline(always)]
    pub fn before_access(&mut self, line: Line) -> Cause {
        let was_there = match self.without_sets.get_mut(&line) {
            Some(true) => return Cause::Conflict,
            Some(false) => true,
            None => false,
        };
        self.without_sets.put(line, true);
        let is_first = self.used.insert(line);
        let was_taken = !self.taken.is_empty() && self.taken.remove(&line);
        match (was_taken, is_first, was_there) {
            (true, ..) => Cause::OtherCore,
            (_, true, _) => Cause::FirstTouch,
            (.., true) => Cause::Conflict,
            _ => Cause::Capacity,
        }
    }

    #[inline(always)]
    pub fn after_access(&mut self, expected: Cause, served: Served) {
        let cause = match served {
            Served::L1 | Served::NotFetched | Served::Uncached => return,
            Served::OtherCore => Cause::OtherCore,
            Served::L2 | Served::L3 | Served::Memory => expected,
        };
        self.causes[cause as usize] += 1;
    }

    /// L1D has taken a line, perhaps for a prefetcher, and has written a dirty one back for it.
    #[cold]
    pub fn fill(&mut self, line: Line, written_back: Option<Line>) {
        self.without_sets.get_or_insert(line, || false);
        if let Some(victim) = written_back {
            let would_stay = self.without_sets.contains(&victim);
            let cause = if would_stay { Cause::WriteBackForConflict } else { Cause::WriteBackForCapacity };
            self.causes[cause as usize] += 1;
        }
    }

    pub fn lose_to_other_core(&mut self, line: Line) {
        self.without_sets.pop(&line);
        self.taken.insert(line);
    }

    /// Software has flushed the line, so its next use is a first one.
    pub fn forget(&mut self, line: Line) {
        self.without_sets.pop(&line);
        self.used.remove(&line);
        self.taken.remove(&line);
    }

    pub fn forget_all(&mut self) {
        self.without_sets.clear();
        self.used.clear();
        self.taken.clear();
    }
}
