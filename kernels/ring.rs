//! A ring of pointers in the big region, which the firmware links and then follows. `probe` builds
//! all of its experiments from rings, and each load needs the one before it, so none overlaps another.
//! For n loads: n + n/8 + 1 instructions.

use super::{Kernel, Parameter};
use crate::layout::{CHUNK, LINE, REGION, REGION_SIZE};
use alloc::vec::Vec;
use baremeter_pmu::event::*;

/// The loads in one round of the kernel's loop. Slots times laps must be a multiple of it.
pub const UNROLL: u64 = 16;
/// A slot's line has a word for each visit.
pub const MAX_VISITS: usize = (LINE / WORD) as usize;
const WORD: u64 = 8;
const MAX_STEPS: u64 = 1 << 28;

pub const KERNEL: Kernel = Kernel {
    name: "ring",
    about: "for probe: laps of a ring of pointers, always warm",
    parameters: &[
        Parameter::count("slots", UNROLL, REGION_SIZE / WORD),
        Parameter::count("stride", LINE, REGION_SIZE),
        Parameter { min: 0, ..Parameter::count("gap_at", 0, REGION_SIZE / WORD) },
        Parameter { min: 0, ..Parameter::count("gap", 0, REGION_SIZE) },
        Parameter::number("laps", UNROLL, MAX_STEPS),
        Parameter { min: 0, ..Parameter::number("in_pages", 0, 1) },
    ],
    events: &[L1D_CACHE_REFILL, L2D_CACHE_REFILL, L1D_TLB_REFILL, CPU_CYCLES],
    is_always_warm: true,
    footprint: |_, _| Vec::new(),
    ..Kernel::DEFAULT
};

// It gets the first pointer in x0 and the number of loads in x1, and not its parameters.
const _: () = assert!(UNROLL == 16);
code!("2: .rept 16", "ldr x0, [x0]", ".endr", "subs x1, x1, #16", "b.ne 2b", "ret");

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("a ring needs slots, and its stride and gap must be multiples of {0}")]
    Alignment(u64),
    #[error("the ring would leave the test region")]
    TooLarge,
    #[error("order may name each of the slots up to {MAX_VISITS} times")]
    Order,
    #[error("the loads of all laps must be a multiple of {UNROLL}, up to {MAX_STEPS}")]
    Steps,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ring {
    pub slots: u64,
    /// The bytes from one slot to the next.
    pub stride: u64,
    /// The slots from number `gap_at` on lie `gap` bytes further.
    pub gap_at: u64,
    pub gap: u64,
    /// The slots to visit in one lap. If it is empty, each is visited once, in shuffled order.
    pub order: Vec<u8>,
    /// In one call of the kernel.
    pub laps: u64,
    /// The region stays mapped in 4 KiB pages. Otherwise it has 2 MiB blocks, so that no TLB misses.
    pub in_pages: bool,
}

impl Ring {
    /// `value` gives each of the kernel's parameters by its name.
    pub fn new(value: impl Fn(&str) -> u64, order: Vec<u8>) -> Self {
        Self {
            slots: value("slots"),
            stride: value("stride"),
            gap_at: value("gap_at"),
            gap: value("gap"),
            laps: value("laps"),
            in_pages: value("in_pages") != 0,
            order,
        }
    }

    /// The other way round.
    pub fn parameters(&self) -> [(&'static str, u64); 6] {
        [
            ("slots", self.slots),
            ("stride", self.stride),
            ("gap_at", self.gap_at),
            ("gap", self.gap),
            ("laps", self.laps),
            ("in_pages", self.in_pages.into()),
        ]
    }

    pub fn check(&self) -> Result<(), Error> {
        let Self { slots, stride, gap, laps, ref order, .. } = *self;
        let unit = if order.is_empty() { WORD } else { LINE };
        let visits = |slot: &u8| order.iter().filter(|other| *other == slot).count();
        if slots == 0 || stride == 0 || !(stride | gap).is_multiple_of(unit) {
            Err(Error::Alignment(unit))
        } else if slots.saturating_mul(stride).saturating_add(gap) > REGION_SIZE {
            Err(Error::TooLarge)
        } else if order.iter().any(|slot| u64::from(*slot) >= slots || visits(slot) > MAX_VISITS) {
            Err(Error::Order)
        } else if !(1..=MAX_STEPS).contains(&laps)
            || self.steps() > MAX_STEPS
            || !self.steps().is_multiple_of(UNROLL)
        {
            Err(Error::Steps)
        } else {
            Ok(())
        }
    }

    /// The loads in one lap.
    pub fn length(&self) -> u64 {
        if self.order.is_empty() { self.slots } else { self.order.len() as u64 }
    }

    pub fn steps(&self) -> u64 {
        self.length() * self.laps
    }

    /// Where in the region a slot is.
    fn offset(&self, slot: u64) -> u64 {
        slot * self.stride + if slot >= self.gap_at { self.gap } else { 0 }
    }

    /// The bytes of the region that it spans.
    pub fn extent(&self) -> u64 {
        self.offset(self.slots - 1) + self.stride
    }

    /// The address of the first load.
    pub fn start(&self) -> u64 {
        REGION + self.offset(self.order.first().map_or(0, |&slot| slot.into()))
    }

    /// Writes the pointers. It must have passed its check.
    pub fn link(&self, region: &mut [u64]) {
        let index = |slot| (self.offset(slot) / WORD) as usize;
        let address = |index: usize| REGION + index as u64 * WORD;
        if !self.order.is_empty() {
            let earlier_visits =
                |at: usize| self.order[..at].iter().filter(|&&slot| slot == self.order[at]).count();
            let word = |at: usize| index(self.order[at].into()) + earlier_visits(at);
            for at in 0..self.order.len() {
                region[word(at)] = address(word((at + 1) % self.order.len()));
            }
            return;
        }
        // Each slot goes in behind a random earlier one of its chunk, so the ring stays in a chunk until it
        // has been all through it, and a small TLB is enough. The seed is fixed so that runs repeat.
        let per_chunk = (CHUNK / self.stride).max(1);
        let mut random = 1u64;
        region[index(0)] = address(index(0));
        for slot in 1..self.slots {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let earlier = slot - 1 - (random >> 33) % (slot % per_chunk).max(1);
            region[index(slot)] = core::mem::replace(&mut region[index(earlier)], address(index(slot)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, sample::select};

    /// The offsets of one lap's loads. It must end where it began.
    fn lap(ring: &Ring) -> Vec<u64> {
        let mut region = vec![0; (ring.extent() / WORD) as usize];
        ring.link(&mut region);
        let next = |at: &u64| Some(region[((at - REGION) / WORD) as usize]);
        let mut visited: Vec<u64> =
            std::iter::successors(Some(ring.start()), next).take(ring.length() as usize + 1).collect();
        assert_eq!(visited.pop(), Some(ring.start()));
        visited.iter().map(|address| address - REGION).collect()
    }

    #[test]
    fn an_order_is_followed_through_a_new_word_for_each_visit() {
        let ring = Ring { slots: 3, stride: 1024, laps: 4, order: vec![2, 0, 2, 1], ..Ring::default() };
        assert_eq!(ring.check(), Ok(()));
        assert_eq!(lap(&ring), [2048, 0, 2056, 1024]);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_ring_that_passes_its_check_visits_each_of_its_places_once(
            [slots, gap_at] in prop::array::uniform2(select(&[0, 1, 7, 48, 99_999_999_999][..])),
            [stride, gap] in prop::array::uniform2(select(&[0, 4, 8, 64, 1 << 20, 1 << 40][..])),
            order in prop::collection::vec(0..8u8, 0..9),
        ) {
            let ring = Ring { slots, stride, gap_at, gap, order, laps: UNROLL, in_pages: false };
            if ring.check().is_ok() {
                let places: std::collections::BTreeSet<u64> = lap(&ring).into_iter().collect();
                prop_assert_eq!(places.len() as u64, ring.length());
                prop_assert!(places.iter().all(|&offset| offset < REGION_SIZE));
            }
        }
    }
}
