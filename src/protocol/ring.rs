//! A ring of pointers in the big region, which the firmware links and then follows. `probe` builds
//! all of its experiments from rings, and each load needs the one before it, so none overlaps another.

use super::{
    input::{BadInput, assignment, number, size},
    request::Parameters,
};
use crate::platform::layout::{CHUNK, LINE, REGION, REGION_SIZE};
use alloc::{string::String, vec::Vec};

/// The loads in one round of the kernel's loop. Slots times laps must be a multiple of it.
pub const UNROLL: u64 = 16;
/// A slot's line has a word for each visit.
pub const MAX_VISITS: usize = (LINE / WORD) as usize;
const WORD: u64 = 8;
const MAX_STEPS: u64 = 1 << 28;
/// `order` has a digit for each visit.
const RADIX: u32 = 36;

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
    /// Takes its own `NAME=VALUE` words, and returns the others.
    pub fn parse(words: &str) -> Result<(Self, String), BadInput> {
        let (mut ring, mut others) = (Self { stride: LINE, laps: UNROLL, ..Self::default() }, String::new());
        for word in words.split_ascii_whitespace() {
            let (name, value) = assignment(word)?;
            // A plan takes its parameters in any letter case, and must not be left one of these.
            match (name.to_ascii_lowercase().as_str(), value) {
                ("slots", value) => ring.slots = size(value)?,
                ("stride", value) => ring.stride = size(value)?,
                ("gap_at", value) => ring.gap_at = size(value)?,
                ("gap", value) => ring.gap = size(value)?,
                ("laps", value) => ring.laps = size(value)?,
                ("in_pages", value) => ring.in_pages = number::<u8>(value)? != 0,
                ("order", digits) => {
                    let order: Option<_> = digits.chars().map(|c| Some(c.to_digit(RADIX)? as u8)).collect();
                    ring.order = order.ok_or_else(|| bad!("order has a digit or a letter for each visit"))?;
                }
                _ => others.extend([word, " "]),
            }
        }
        ring.check().map(|()| (ring, others))
    }

    pub fn check(&self) -> Result<(), BadInput> {
        let Self { slots, stride, gap, laps, ref order, .. } = *self;
        let unit = if order.is_empty() { WORD } else { LINE };
        let visits = |slot: &u8| order.iter().filter(|other| *other == slot).count();
        if slots == 0 || stride == 0 || !(stride | gap).is_multiple_of(unit) {
            Err(bad!("a ring needs slots, and its stride and gap must be multiples of {unit}"))
        } else if slots.saturating_mul(stride).saturating_add(gap) > REGION_SIZE {
            Err(bad!("the ring would leave the test region"))
        } else if order.iter().any(|slot| u64::from(*slot) >= slots || visits(slot) > MAX_VISITS) {
            Err(bad!("order may name each of the slots up to {MAX_VISITS} times"))
        } else if !(1..=MAX_STEPS).contains(&laps)
            || self.steps() > MAX_STEPS
            || !self.steps().is_multiple_of(UNROLL)
        {
            Err(bad!("the loads of all laps must be a multiple of {UNROLL}, up to {MAX_STEPS}"))
        } else {
            Ok(())
        }
    }

    /// All but `order`, for a command and for a result's heading.
    pub fn parameters(&self) -> Parameters {
        let Self { slots, stride, gap_at, gap, laps, in_pages, .. } = *self;
        [
            ("slots", slots),
            ("stride", stride),
            ("gap_at", gap_at),
            ("gap", gap),
            ("laps", laps),
            ("in_pages", in_pages.into()),
        ]
        .map(|(name, value)| (name.into(), value))
        .into()
    }

    pub fn order_digits(&self) -> String {
        self.order.iter().filter_map(|&slot| char::from_digit(slot.into(), RADIX)).collect()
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
            return (0..self.order.len())
                .for_each(|at| region[word(at)] = address(word((at + 1) % self.order.len())));
        }
        // Each slot goes in behind a random earlier one of its chunk, so the ring stays in a chunk until it
        // has been all through it, and a small TLB is enough. The seed is fixed so that runs repeat.
        let (per_chunk, mut random) = ((CHUNK / self.stride).max(1), 1u64);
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
    use proptest::prelude::*;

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
        let (ring, others) = Ring::parse("slots=3 core=1 stride=1K order=2021").unwrap();
        assert_eq!((lap(&ring), &*others), (vec![2048, 0, 2056, 1024], "core=1 "));
    }

    #[test]
    fn a_ring_runs_the_laps_that_its_heading_gives_however_they_are_spelt() {
        let plan: crate::protocol::plan::Plan = "ring slots=16 LAPS=1000".parse().unwrap();
        assert_eq!(plan.ring.unwrap().steps(), 16_000);
        assert!(plan.request.parameters.contains(&("laps".into(), 1000)));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_ring_that_passes_its_check_visits_each_of_its_places_once(
            words in "((slots|gap_at|laps)=(0|1|7|48|99999999999) |(stride|gap)=(0|4|8|64|1M|99999M) |order=[0-7]{0,9} ){1,6}"
        ) {
            if let Ok((ring, _)) = Ring::parse(&words) {
                let places: std::collections::BTreeSet<u64> = lap(&ring).into_iter().collect();
                prop_assert_eq!(places.len() as u64, ring.length());
                prop_assert!(places.iter().all(|&offset| offset < REGION_SIZE));
            }
        }
    }
}
