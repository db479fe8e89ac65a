//! What has happened since the counters were last brought up to date. `events` adds it up.

use super::{Purpose, mmu::Found, timing::Time};
use crate::{
    isa::InstructionEvent,
    memory::{CacheEvent, Served},
};
use std::ops::{Index, IndexMut};

/// One of the things that the raw counts count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Item(u8);

/// Where each family of items starts.
const ACCESSES: usize = 2;
const DESCRIPTORS: usize = ACCESSES + Purpose::COUNT * Served::COUNT;
const TRANSLATIONS: usize = DESCRIPTORS + Purpose::COUNT * Served::COUNT;
const CACHE_EVENTS: usize = TRANSLATIONS + Purpose::COUNT * Found::COUNT;
const INSTRUCTION_EVENTS: usize = CACHE_EVENTS + CacheEvent::COUNT;
/// A power of two, so that an index is kept in bounds by a mask.
const ITEMS: usize = (INSTRUCTION_EVENTS + InstructionEvent::COUNT).next_power_of_two();

impl Item {
    pub const INSTRUCTION: Self = Self(0);
    /// Execution has entered a line of code, by running into it or by a branch.
    pub const LINE_ENTERED: Self = Self(1);

    #[inline(always)]
    pub fn access(purpose: Purpose, served: Served) -> Self {
        Self((ACCESSES + purpose as usize * Served::COUNT + served as usize) as u8)
    }

    /// The read of a descriptor, by what its walk was for.
    #[inline(always)]
    pub fn descriptor(purpose: Purpose, served: Served) -> Self {
        Self((DESCRIPTORS + purpose as usize * Served::COUNT + served as usize) as u8)
    }

    /// A look in the TLBs. Hits of the L1 TLB mostly take the fast path, which does not count them.
    #[inline(always)]
    pub fn translation(purpose: Purpose, found: Found) -> Self {
        Self((TRANSLATIONS + purpose as usize * Found::COUNT + found as usize) as u8)
    }

    /// The [`CacheEvent`] with this index.
    #[inline(always)]
    pub fn cache_event(index: usize) -> Self {
        Self((CACHE_EVENTS + index) as u8)
    }

    /// The [`InstructionEvent`] with this index.
    #[inline(always)]
    pub fn instruction_event(index: usize) -> Self {
        Self((INSTRUCTION_EVENTS + index) as u8)
    }
}

#[derive(Clone)]
pub struct RawCounts {
    items: [u64; ITEMS],
    pub(super) time: Time,
}

impl Default for RawCounts {
    fn default() -> Self {
        Self { items: [0; ITEMS], time: Time::default() }
    }
}

impl Index<Item> for RawCounts {
    type Output = u64;

    #[inline(always)]
    fn index(&self, item: Item) -> &u64 {
        &self.items[usize::from(item.0) % ITEMS]
    }
}

impl IndexMut<Item> for RawCounts {
    #[inline(always)]
    fn index_mut(&mut self, item: Item) -> &mut u64 {
        &mut self.items[usize::from(item.0) % ITEMS]
    }
}

impl RawCounts {
    fn numbers(&mut self) -> impl Iterator<Item = &mut u64> {
        self.items.iter_mut().chain(self.time.numbers())
    }

    pub fn add(&mut self, mut more: Self) {
        for (own, more) in self.numbers().zip(more.numbers()) {
            *own += *more;
        }
    }

    pub fn subtract(&mut self, mut part: Self) {
        for (own, part) in self.numbers().zip(part.numbers()) {
            *own = own.saturating_sub(*part);
        }
    }
}
