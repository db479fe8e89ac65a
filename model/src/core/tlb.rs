//! The TLBs, both with LRU replacement. An entry covers a whole page or block.

use super::walk::{GLOBAL, Page, UNTAGGED};
use std::sync::{
    Mutex,
    atomic::{AtomicBool, Ordering},
};

/// The most entries of an L1 TLB.
pub const MAX_L1_TLB: usize = 128;
const SLOTS: usize = MAX_L1_TLB;
const HINTS: usize = 1024;

/// What a TLBI instruction invalidates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invalidation {
    All,
    Asid(u32),
    /// An address, in one address space or in all.
    Address(u64, Option<u32>),
}

impl Invalidation {
    fn covers(self, page: &Page) -> bool {
        match self {
            Self::All => true,
            Self::Asid(asid) => page.asid == asid && asid != GLOBAL,
            Self::Address(address, asid) => page.holds(address, asid.unwrap_or(page.asid)),
        }
    }
}

/// The invalidations that other cores have broadcast, until one core carries them out.
#[derive(Default)]
#[repr(align(64))]
pub struct PendingInvalidations {
    /// Spares the core the lock, as it looks before each run of instructions.
    is_any: AtomicBool,
    what: Mutex<Option<Invalidation>>,
}

impl PendingInvalidations {
    /// Two different ones become one of everything.
    pub fn add(&self, new: Invalidation) {
        let mut what = self.what.lock().expect("no panic is survived");
        *what = Some(if what.is_none_or(|old| old == new) { new } else { Invalidation::All });
        self.is_any.store(true, Ordering::Release);
    }

    /// Has the core leave its fast path once, though it will find nothing.
    pub fn ask_to_look(&self) {
        self.is_any.store(true, Ordering::Release);
    }

    #[inline(always)]
    pub fn is_any(&self) -> bool {
        self.is_any.load(Ordering::Relaxed)
    }

    pub fn take(&self) -> Option<Invalidation> {
        if !self.is_any() || !self.is_any.swap(false, Ordering::Acquire) {
            return None;
        }
        self.what.lock().expect("no panic is survived").take()
    }
}

fn least_recent(used: &[u64]) -> usize {
    (0..used.len()).min_by_key(|&slot| used[slot]).unwrap_or(0)
}

/// The position of each bit that is set, from the lowest.
#[inline(always)]
fn set_bits(bits: u128) -> impl Iterator<Item = usize> {
    let rests = std::iter::successors(Some(bits), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|&rest| rest != 0).map(|rest| rest.trailing_zeros() as usize)
}

/// A small, fully associative TLB.
pub struct Level1 {
    pages: [Page; SLOTS],
    order: Recency,
    entries: usize,
    /// The slot where an address was last found, and how many entries of the smallest size have each hint.
    /// With none of those and no larger entry, a miss needs no search.
    hints: [u8; HINTS],
    small_entries: [u8; HINTS],
    /// The slots of the larger entries.
    large: u128,
    last: Page,
}

/// The slots in a ring, in the order of their use.
struct Recency {
    newer: [u8; SLOTS],
    older: [u8; SLOTS],
    /// The one before it is the newest.
    oldest: usize,
}

impl Recency {
    fn new(slots: usize) -> Self {
        let [newer, older] =
            [1, slots - 1].map(|step| std::array::from_fn(|slot| ((slot + step) % slots) as u8));
        Self { newer, older, oldest: 0 }
    }

    #[inline(always)]
    fn link(&mut self, older: u8, newer: u8) {
        self.newer[usize::from(older) % SLOTS] = newer;
        self.older[usize::from(newer) % SLOTS] = older;
    }

    #[inline(always)]
    fn make_newest(&mut self, slot: usize) {
        if slot == self.oldest {
            self.oldest = self.newer[slot].into();
        } else {
            self.link(self.older[slot], self.newer[slot]);
            self.link(self.older[self.oldest % SLOTS], slot as u8);
            self.link(slot as u8, self.oldest as u8);
        }
    }

    fn make_oldest(&mut self, slot: usize) {
        self.make_newest(slot);
        self.oldest = slot;
    }
}

impl Level1 {
    pub fn new(entries: usize) -> Self {
        Self {
            pages: [Page::NONE; SLOTS],
            order: Recency::new(entries),
            entries,
            hints: [0; HINTS],
            small_entries: [0; HINTS],
            large: 0,
            last: Page::NONE,
        }
    }

    #[inline(always)]
    fn hint(address: u64) -> usize {
        // The higher bits keep streams that are a multiple of 1 GiB apart from sharing a hint.
        (address >> 12 ^ address >> 26) as usize % HINTS
    }

    #[inline(always)]
    fn hinted_slot(&self, address: u64, asid: u32) -> Option<usize> {
        let slot = usize::from(self.hints[Self::hint(address)]) % SLOTS;
        self.pages[slot].holds(address, asid).then_some(slot)
    }

    /// Does what [`Self::find`] would, if that needs no search and the page is cacheable. Returns the
    /// physical address then.
    #[inline(always)]
    pub fn hit(&mut self, address: u64, asid: u32) -> Option<u64> {
        if address & self.last.mask != self.last.start {
            let slot = self.hinted_slot(address, asid).filter(|&slot| self.pages[slot].cacheable)?;
            self.order.make_newest(slot);
            self.last = self.pages[slot];
        }
        Some(self.last.physical(address))
    }

    /// The entry for `address`; on a miss, the one that `refill` gives.
    #[inline(always)]
    pub fn find(&mut self, address: u64, asid: u32, refill: impl FnOnce() -> Option<Page>) -> Option<&Page> {
        let slot = self.hinted_slot(address, asid).or_else(|| self.search(address, asid, refill))? % SLOTS;
        self.order.make_newest(slot);
        self.last = if self.pages[slot].cacheable { self.pages[slot] } else { Page::NONE };
        Some(&self.pages[slot])
    }

    fn search(&mut self, address: u64, asid: u32, refill: impl FnOnce() -> Option<Page>) -> Option<usize> {
        let may_hold = |slot: &usize| self.pages[*slot].holds(address, asid);
        let found = match self.small_entries[Self::hint(address)] {
            0 => set_bits(self.large).find(may_hold),
            _ => (0..self.entries).find(may_hold),
        };
        let slot = match found {
            Some(slot) => slot,
            None => self.replace(self.order.oldest, refill()?),
        };
        self.hints[Self::hint(address)] = slot as u8;
        Some(slot)
    }

    /// Returns the slot.
    fn replace(&mut self, slot: usize, new: Page) -> usize {
        let old = std::mem::replace(&mut self.pages[slot], new);
        self.small_entries[Self::hint(old.start)] -= u8::from(old.is_smallest());
        self.small_entries[Self::hint(new.start)] += u8::from(new.is_smallest());
        self.large = self.large & !(1 << slot) | u128::from(!new.is_smallest() && new != Page::NONE) << slot;
        slot
    }

    /// The page that was used last may not belong to the next address space.
    pub fn switch_space(&mut self) {
        self.last = Page::NONE;
    }

    pub fn invalidate(&mut self, what: Invalidation) {
        self.switch_space();
        for slot in 0..self.entries {
            if what.covers(&self.pages[slot]) {
                self.replace(slot, Page::NONE);
                self.order.make_oldest(slot);
            }
        }
    }
}

/// A large, set-associative TLB for both sides.
pub struct Level2 {
    pages: Box<[Page]>,
    used: Box<[u64]>,
    clock: u64,
    ways: usize,
    /// A bit for each page size that has been seen; each size indexes the sets in its own way.
    sizes: u64,
}

impl Level2 {
    pub fn new(entries: usize, ways: usize) -> Self {
        assert!((entries / ways).is_power_of_two());
        Self {
            pages: vec![Page::NONE; entries].into(),
            used: vec![0; entries].into(),
            clock: 0,
            ways,
            sizes: 0,
        }
    }

    fn set(&self, address: u64, size_bits: u32) -> std::ops::Range<usize> {
        let first =
            (((address & UNTAGGED) >> size_bits) as usize & (self.pages.len() / self.ways - 1)) * self.ways;
        first..first + self.ways
    }

    /// The entry for `address`; on a miss, the one that `walk` gives.
    pub fn find(&mut self, address: u64, asid: u32, walk: impl FnOnce() -> Option<Page>) -> Option<Page> {
        let mut candidates =
            set_bits(self.sizes.into()).flat_map(|size_bits| self.set(address, size_bits as u32));
        let slot = match candidates.find(|&slot| self.pages[slot].holds(address, asid)) {
            Some(slot) => slot,
            None => {
                let page = walk()?;
                let set = self.set(address, page.mask.trailing_zeros());
                let slot = set.start + least_recent(&self.used[set]);
                self.sizes |= 1 << page.mask.trailing_zeros();
                self.pages[slot] = page;
                slot
            }
        };
        self.clock += 1;
        self.used[slot] = self.clock;
        Some(self.pages[slot])
    }

    pub fn invalidate(&mut self, what: Invalidation) {
        for (page, used) in self.pages.iter_mut().zip(&mut self.used) {
            if *used != 0 && what.covers(page) {
                *page = Page::NONE;
                *used = 0;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn page(number: u64, asid: u32) -> Page {
        Page { start: number << 12, mask: UNTAGGED & !0xfff, physical: 0, asid, cacheable: true }
    }

    #[test]
    fn an_invalidation_takes_only_what_it_names() {
        let pages = [page(1, GLOBAL), page(1, 7), page(2, 7), page(2, 8)];
        let taken = |what: Invalidation| pages.map(|page| u8::from(what.covers(&page)));
        assert_eq!(taken(Invalidation::Asid(7)), [0, 1, 1, 0]);
        assert_eq!(taken(Invalidation::Address(0x1000, Some(8))), [1, 0, 0, 0]);
        assert_eq!(taken(Invalidation::Address(0x2000, None)), [0, 0, 1, 1]);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        /// Every fourth page is a block, and pages 1 and 1025 share a hint.
        #[test]
        fn the_l1_tlb_misses_as_a_plain_list_does(entries in 1..6usize, steps in prop::collection::vec((0..12usize, 0..8), 0..200)) {
            let mut tlb = Level1::new(entries);
            let mut list = Vec::new();
            for (index, action) in steps {
                let own = match index % 4 {
                    0 => Page { mask: UNTAGGED & !0x1f_ffff, ..page((index as u64 + 8) << 9, GLOBAL) },
                    _ => page([1, 1025, 2, 3, 5, 6, 7, 9, 10][index - index / 4 - 1], GLOBAL),
                };
                let mut has_missed = false;
                let was_there = list.extract_if(.., |old| *old == index).count() > 0;
                if action == 0 {
                    tlb.invalidate(Invalidation::Address(own.start, None));
                    continue;
                }
                if action % 2 == 0 || tlb.hit(own.start + 8, 0).is_none() {
                    tlb.find(own.start + 8, 0, || { has_missed = true; Some(own) });
                }
                prop_assert_eq!(has_missed, !was_there);
                list.insert(0, index);
                list.truncate(entries);
            }
        }
    }

    #[test]
    fn another_address_space_misses() {
        let mut tlb = Level1::new(4);
        tlb.find(0x1000, 7, || Some(page(1, 7)));
        assert!(tlb.find(0x1234, 7, || None).is_some());
        assert!(tlb.find(0x1234, 8, || None).is_none());
        tlb.switch_space();
        assert_eq!([8, 7].map(|asid| tlb.hit(0x1234, asid)), [None, Some(0x234)]);
    }
}
