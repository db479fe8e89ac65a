//! Says why L1D has missed, by what the core has used before.

use super::{LINE, Line, Served};
use crate::attribution::{Cause, Causes};
use foldhash::HashSet;
use lru::LruCache;
use std::num::NonZeroUsize;

pub struct History {
    /// What L1D would hold if any line could go anywhere in it.
    without_sets: LruCache<Line, ()>,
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

    /// The core is about to access a line. Returns whether a cache without sets would have it.
    pub fn before_access(&mut self, line: Line) -> bool {
        self.without_sets.put(line, ()).is_some()
    }

    pub fn after_access(&mut self, line: Line, would_hit: bool, served: Served) {
        let is_first = self.used.insert(line);
        let was_taken = !self.taken.is_empty() && self.taken.remove(&line);
        let cause = match served {
            Served::L1 | Served::NotFetched | Served::Uncached => return,
            Served::OtherCore => Cause::OtherCore,
            _ if was_taken => Cause::OtherCore,
            _ if is_first => Cause::FirstTouch,
            _ if would_hit => Cause::Conflict,
            _ => Cause::Capacity,
        };
        self.causes[cause as usize] += 1;
    }

    /// L1D has taken a line, perhaps for a prefetcher, and has written a dirty one back for it.
    #[cold]
    pub fn fill(&mut self, line: Line, written_back: Option<Line>) {
        self.without_sets.put(line, ());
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
