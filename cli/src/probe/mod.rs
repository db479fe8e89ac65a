//! Finds a core's caches and its L1 TLB from counts alone, and the speed of its [`instructions`]. It reads
//! no ID register, and does not know whether the counts come from silicon or from the model.
//!
//! Nearly every experiment asks whether a ring of pointers *fits*: whether its refills die away after
//! some laps. A ring that does not fit must miss once a lap for each line too many, whatever the
//! replacement policy, so the threshold lies far above a stray refill.

mod caches;
pub mod instructions;
pub mod loops;
mod policy;
#[cfg(test)]
mod tests;

use anyhow::Result;
use baremeter_kernels::{
    layout::{LINE, PAGE},
    ring::{Ring, UNROLL},
};
use baremeter_model::profile::Replacement;
use baremeter_pmu::event::{Event, L1D_TLB_REFILL};

/// A sample has at least so many loads, which makes a few stray events small.
const LEAST_STEPS: u64 = 1 << 15;
/// A ring fits if it misses less than this share of what it would have to, were it too large.
const MARGIN: f64 = 0.4;
const MOST_TLB_ENTRIES: u64 = 512;

/// Whatever runs rings and counts.
pub trait Meter {
    /// Each event's median count for one load, after `warmups` uncounted calls. `None` if it is not counted.
    fn rates(&mut self, ring: &Ring, warmups: u16, events: &[Event]) -> Result<Vec<Option<f64>>>;

    /// Says what the next rings are for.
    fn announce(&mut self, _what: &str) {}
}

/// What was found of one cache. `None` is "could not tell".
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Level {
    pub size: Option<u64>,
    pub ways: Option<u64>,
    pub replacement: Option<Replacement>,
    /// In cycles, from a load to the use of its value.
    pub latency: Option<f64>,
}

#[derive(Debug, Default)]
pub struct Probed {
    pub line: Option<u64>,
    /// From L1D outwards.
    pub levels: [Level; 3],
    pub has_l3: Option<bool>,
    pub memory_latency: Option<f64>,
    pub tlb_entries: Option<u64>,
    /// Why something could not be told.
    pub notes: Vec<String>,
}

/// The ring, with enough laps for one sample.
fn with_laps(ring: Ring) -> Ring {
    let laps = LEAST_STEPS.div_ceil(ring.length());
    let laps =
        (laps..).find(|laps| (laps * ring.length()).is_multiple_of(UNROLL)).expect("UNROLL laps will do");
    Ring { laps, ..ring }
}

struct Prober<'a> {
    meter: &'a mut dyn Meter,
    found: Probed,
}

impl Prober<'_> {
    /// The rates of `events` once the first has fallen below `limit`; `None` if it does not. Random
    /// replacement takes many laps to drop what was there before, so it goes on while the rate is falling.
    fn settled(&mut self, ring: Ring, events: &[Event], limit: f64) -> Result<Option<Vec<Option<f64>>>> {
        let ring = with_laps(ring);
        let mut before = 1.0;
        for warmups in [2, 8, 32, 128] {
            let rates = self.meter.rates(&ring, warmups, events)?;
            match rates[0] {
                Some(rate) if rate < limit => return Ok(Some(rates)),
                Some(rate) if rate < 0.85 * before => before = rate,
                _ => break,
            }
        }
        Ok(None)
    }

    /// Whether the ring fits. If it did not, `excess` of its loads would have to count `refill`.
    fn fits(&mut self, ring: Ring, refill: Event, excess: f64) -> Result<bool> {
        Ok(self.settled(ring, &[refill], MARGIN * excess)?.is_some())
    }

    fn counts(&mut self, event: Event) -> Result<bool> {
        Ok(self.meter.rates(&with_laps(Ring { slots: 1, stride: LINE, ..Ring::default() }), 1, &[event])?[0]
            .is_some())
    }

    /// The largest of the ascending `candidates` that fits, unless that is the last or there is none.
    /// It goes up by doubling, since large rings take long.
    fn largest(
        &mut self,
        candidates: &[u64],
        fits: impl Fn(&mut Self, u64) -> Result<bool>,
    ) -> Result<Option<u64>> {
        let mut good = None::<usize>;
        let mut bad = None;
        loop {
            let next = match (good, bad) {
                (None, None) if !candidates.is_empty() => 0,
                (Some(good), None) if good + 1 < candidates.len() => {
                    (candidates.partition_point(|&size| size <= 2 * candidates[good]) - 1).max(good + 1)
                }
                (Some(good), Some(bad)) if good + 1 < bad => usize::midpoint(good, bad),
                _ => return Ok(good.zip(bad).map(|(good, _)| candidates[good])),
            };
            *(if fits(self, candidates[next])? { &mut good } else { &mut bad }) = Some(next);
        }
    }

    fn cannot_tell(&mut self, what: &str, why: &str) {
        self.found.notes.push(format!("could not tell {what}: {why}"));
    }

    fn find_tlb(&mut self) -> Result<()> {
        self.meter.announce("L1 TLB");
        // Some cores put up to eight neighbouring pages in one entry. The line spreads them over the sets.
        let pages = |slots| Ring { slots, stride: 9 * PAGE + LINE, in_pages: true, ..Ring::default() };
        let fits = |this: &mut Self, slots| this.fits(pages(slots), L1D_TLB_REFILL, 1.0 / slots as f64);
        self.found.tlb_entries = self.largest(&(1..=MOST_TLB_ENTRIES).collect::<Vec<_>>(), fits)?;
        if self.found.tlb_entries.is_none() {
            self.cannot_tell("the L1 TLB's entries", "L1D_TLB_REFILL is not counted, or has no step");
        }
        Ok(())
    }
}

pub fn probe(meter: &mut dyn Meter) -> Result<Probed> {
    let mut prober = Prober { meter, found: Probed::default() };
    prober.find_caches()?;
    prober.find_line()?;
    prober.find_policy()?;
    prober.find_tlb()?;
    Ok(prober.found)
}
