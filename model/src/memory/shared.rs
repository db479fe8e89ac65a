//! What the cores have in common: the directory, their L2 if they share it, an L3 if there is one, and RAM.
//!
//! The L3 takes every line that it is asked for, and every write-back. It never takes a line away
//! from a core, so it is neither inclusive nor exclusive.

use super::{
    AccessResult, CacheEvent, CacheEvents, Line, Served,
    directory::Directory,
    tags::{TagArray, Victim},
};
use crate::config::Config;
use std::sync::{Mutex, MutexGuard};

/// The guest's RAM.
pub trait Ram: Sync {
    /// The aligned 64-bit word at a physical address, if that is RAM.
    fn word(&self, address: u64) -> Option<u64>;
}

pub struct SharedSide<'a> {
    pub(crate) ram: &'a dyn Ram,
    pub(super) directory: Directory,
    pub(super) l2: Option<Mutex<TagArray>>,
    l3: Option<Mutex<TagArray>>,
}

fn written_back(line: Option<Victim>) -> CacheEvents {
    CacheEvents::when(line.is_some_and(|line| line.dirty), CacheEvent::L3WriteBack)
}

impl<'a> SharedSide<'a> {
    pub fn new(config: &Config, ram: &'a dyn Ram) -> Self {
        let l3 = config.profile.l3().map(|level| Mutex::new(TagArray::new(level)));
        let shares_l2 = config.profile.has_shared_l2 && config.cores > 1;
        let l2 = shares_l2.then(|| Mutex::new(TagArray::new(config.profile.l2)));
        Self { ram, directory: Directory::new(config.cores, config.monitor()), l2, l3 }
    }

    #[inline(always)]
    pub(super) fn has_l3(&self) -> bool {
        self.l3.is_some()
    }

    fn l3(&self) -> Option<MutexGuard<'_, TagArray>> {
        self.l3.as_ref().map(|l3| l3.lock().expect("no panic is survived"))
    }

    /// Uses a line of the L3. Returns `None` if it was there, and otherwise what making room did.
    #[inline(never)]
    fn use_line(&self, line: Line, is_write: bool) -> Option<CacheEvents> {
        let mut l3 = self.l3()?;
        let organisation = l3.organisation;
        if l3.hit(organisation, line, is_write) {
            return None;
        }
        Some(written_back(l3.fill(organisation, line, is_write, |_| false)))
    }

    /// Finds a line that has missed a core's L2.
    #[inline(always)]
    pub(super) fn read(&self, line: Line) -> AccessResult {
        if !self.has_l3() {
            return Served::Memory.into();
        }
        self.use_line(line, false)
            .map_or(Served::L3.into(), |events| AccessResult { served: Served::Memory, events })
    }

    /// Takes a dirty line from a core's L2 into the L3.
    pub(super) fn write(&self, line: Line) -> CacheEvents {
        self.use_line(line, true).map_or(CacheEvents::NONE, |events| events + CacheEvent::L3Allocation)
            + CacheEvent::L3Write
    }

    pub(super) fn flush(&self, line: Line, invalidate: bool) -> CacheEvents {
        written_back(self.l3().and_then(|mut l3| l3.flush(line, invalidate)))
    }

    pub(super) fn empty(&self) {
        for cache in self.l2.iter().chain(&self.l3) {
            cache.lock().expect("no panic is survived").clear();
        }
    }

    pub(super) fn flush_way(&self, operand: u64, invalidate: bool) -> CacheEvents {
        written_back(self.l3().and_then(|mut l3| l3.flush_operand(operand, invalidate)))
    }
}
