//! A core's L2: its own, or the one that all cores share.

use crate::{
    memory::{
        Line,
        tags::{Organisation, TagArray, Victim},
    },
    profile::Level,
};
use std::sync::{Mutex, MutexGuard};

/// How the fast methods find the cache. A caller who knows this at compile time gets code with no choices left in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct L2Design {
    pub organisation: Organisation,
    pub is_shared: bool,
}

pub struct L2<'a> {
    /// It has a single set if the L2 is shared.
    pub own: TagArray,
    shared: Option<&'a Mutex<TagArray>>,
    /// The core's accesses go past a shared L2, so they cannot evict another core's lines.
    pub is_bypassed: bool,
}

impl<'a> L2<'a> {
    pub fn new(level: Level, shared: Option<&'a Mutex<TagArray>>) -> Self {
        let size = if shared.is_some() { level.ways * crate::memory::LINE } else { level.size };
        Self { own: TagArray::new(Level { size, ..level }), shared, is_bypassed: false }
    }

    pub fn design(&self) -> L2Design {
        L2Design { organisation: self.own.organisation, is_shared: self.shared.is_some() }
    }

    fn lock(&self) -> Option<MutexGuard<'a, TagArray>> {
        self.shared.map(|shared| shared.lock().expect("no panic is survived"))
    }

    fn lock_for_access(&self) -> Option<MutexGuard<'a, TagArray>> {
        if self.is_bypassed { None } else { self.lock() }
    }

    #[inline(always)]
    pub fn contains(&self, design: L2Design, line: Line) -> bool {
        if design.is_shared {
            return self.lock_for_access().is_some_and(|l2| l2.contains(design.organisation, line));
        }
        self.own.contains(design.organisation, line)
    }

    #[inline(always)]
    pub fn hit(&mut self, design: L2Design, line: Line, write: bool) -> bool {
        if design.is_shared {
            return self.lock_for_access().is_some_and(|mut l2| l2.hit(design.organisation, line, write));
        }
        self.own.hit(design.organisation, line, write)
    }

    #[inline(always)]
    pub fn fill(
        &mut self,
        design: L2Design,
        line: Line,
        dirty: bool,
        keep: impl Fn(Line) -> bool,
    ) -> Option<Victim> {
        if !design.is_shared {
            return self.own.fill(design.organisation, line, dirty, keep);
        }
        let mut l2 = self.lock_for_access()?;
        // Another core may have brought the line since this one missed it.
        if l2.hit(design.organisation, line, dirty) {
            None
        } else {
            l2.fill(design.organisation, line, dirty, keep)
        }
    }

    /// For maintenance, which no core bypasses.
    pub fn maintain<T>(&mut self, work: impl FnOnce(&mut TagArray) -> T) -> T {
        work(self.lock().as_deref_mut().unwrap_or(&mut self.own))
    }
}
