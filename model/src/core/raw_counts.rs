//! What has happened since the counters were last brought up to date. `events` adds it up.

use super::{Purpose, mmu::Found, timing::Time};
use crate::{
    isa::Fact,
    memory::{Effect, Served},
};
use std::ops::{Index, IndexMut};

/// A kind of thing that is tallied.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Item(u8);

/// Where each family of items starts.
const ACCESSES: usize = 2;
const DESCRIPTORS: usize = ACCESSES + Purpose::COUNT * Served::COUNT;
const TRANSLATIONS: usize = DESCRIPTORS + Purpose::COUNT * Served::COUNT;
const EFFECTS: usize = TRANSLATIONS + Purpose::COUNT * Found::COUNT;
const FACTS: usize = EFFECTS + Effect::COUNT;
/// A power of two, so that an index is kept in bounds by a mask.
const ITEMS: usize = (FACTS + Fact::COUNT).next_power_of_two();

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

    /// Only those that missed the L1 TLB are all tallied.
    #[inline(always)]
    pub fn translation(purpose: Purpose, found: Found) -> Self {
        Self((TRANSLATIONS + purpose as usize * Found::COUNT + found as usize) as u8)
    }

    /// The [`Effect`] with this index.
    #[inline(always)]
    pub fn effect(index: usize) -> Self {
        Self((EFFECTS + index) as u8)
    }

    /// The [`Fact`] with this index.
    #[inline(always)]
    pub fn fact(index: usize) -> Self {
        Self((FACTS + index) as u8)
    }
}

#[derive(Clone)]
pub struct Tally {
    items: [u64; ITEMS],
    pub(super) time: Time,
}

impl Default for Tally {
    fn default() -> Self {
        Self { items: [0; ITEMS], time: Time::default() }
    }
}

impl Index<Item> for Tally {
    type Output = u64;

    #[inline(always)]
    fn index(&self, item: Item) -> &u64 {
        &self.items[usize::from(item.0) % ITEMS]
    }
}

impl IndexMut<Item> for Tally {
    #[inline(always)]
    fn index_mut(&mut self, item: Item) -> &mut u64 {
        &mut self.items[usize::from(item.0) % ITEMS]
    }
}

impl Tally {
    fn numbers(&mut self) -> impl Iterator<Item = &mut u64> {
        self.items.iter_mut().chain(self.time.numbers())
    }

    pub fn add(&mut self, mut more: Self) {
        self.numbers().zip(more.numbers()).for_each(|(own, more)| *own += *more);
    }

    pub fn subtract(&mut self, mut part: Self) {
        self.numbers().zip(part.numbers()).for_each(|(own, part)| *own = own.saturating_sub(*part));
    }
}
