//! Each figure of a [`Profile`] by its key, with the values that the model can take.
//!
//! A core file goes through [`Profile::set`] and [`Profile::check`], so the model never sees a figure
//! that these have not passed.

use super::{Profile, table::words};
use crate::{
    core::{MAX_HISTORY, MAX_L1_TLB, MAX_TABLES},
    isa::Fusion,
    memory::{LINE, MAX_STREAMS, MAX_WAYS},
};
use baremeter_protocol::{
    bad,
    geometry::Cache,
    input::{BadInput, Size, number, size},
};
use std::{fmt::Display, ops::RangeInclusive, str::FromStr};
use strum::VariantNames;

const MAX_CACHE: u64 = 16 << 20;
const MAX_NAME: usize = 32;

/// How one kind of figure is read from text, and written again.
pub(super) trait Kind<T> {
    fn read(self, text: &str) -> Result<T, BadInput>;
    fn show(self, value: &T) -> String;
}

impl Kind<u64> for RangeInclusive<u64> {
    fn read(self, text: &str) -> Result<u64, BadInput> {
        let value = number(text).ok().filter(|value| self.contains(value));
        value.ok_or_else(|| {
            bad!("expected a whole number from {} to {}, not {text}", self.start(), self.end())
        })
    }

    fn show(self, value: &u64) -> String {
        value.to_string()
    }
}

/// One of the variants of an enum, by its word.
struct Word;

impl<T: FromStr + Display + VariantNames> Kind<T> for Word {
    fn read(self, text: &str) -> Result<T, BadInput> {
        text.parse().map_err(|_| bad!("expected one of {}, not {text}", T::VARIANTS.join(", ")))
    }

    fn show(self, value: &T) -> String {
        value.to_string()
    }
}

/// A kind that has its own way of reading.
struct Read<T>(fn(&str) -> Result<T, BadInput>);

impl<T: ToString> Kind<T> for Read<T> {
    fn read(self, text: &str) -> Result<T, BadInput> {
        self.0(text)
    }

    fn show(self, value: &T) -> String {
        value.to_string()
    }
}

struct Fusions;

impl Kind<Vec<Fusion>> for Fusions {
    fn read(self, text: &str) -> Result<Vec<Fusion>, BadInput> {
        words(text).map(|word| Word.read(word)).collect()
    }

    fn show(self, fusions: &Vec<Fusion>) -> String {
        fusions.iter().map(Fusion::to_string).collect::<Vec<_>>().join(":")
    }
}

/// It goes into logs and into command lines as it is.
fn name(text: &str) -> Result<String, BadInput> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+".contains(c));
    if is_plain && (1..=MAX_NAME).contains(&text.len()) {
        Ok(text.into())
    } else {
        Err(bad!("expected up to {MAX_NAME} letters, digits, `-`, `_`, `.` and `+`, not {text:?}"))
    }
}

pub(super) fn truth(text: &str) -> Result<bool, BadInput> {
    text.to_lowercase().parse().map_err(|_| bad!("expected one of true, false, not {text}"))
}

fn span(text: &str) -> Result<u64, BadInput> {
    let bytes = number(text).ok().filter(|bytes| [8, 16, 32, 64].contains(bytes));
    bytes.ok_or_else(|| bad!("expected one of 8, 16, 32, 64, not {text}"))
}

const WIDTH: RangeInclusive<u64> = 1..=16;
const INTERVAL: RangeInclusive<u64> = 0..=1000;
const WAYS: RangeInclusive<u64> = 1..=MAX_WAYS as u64;
const CYCLES: RangeInclusive<u64> = 1..=10_000;
const L1_TLB: RangeInclusive<u64> = 1..=MAX_L1_TLB as u64;

macro_rules! keys {
    ($($key:literal $($field:ident).+: $kind:expr,)+) => {
        impl Profile {
            pub const KEYS: &[&str] = &[$($key),+];

            /// Sets one figure, which may not yet fit the others.
            pub fn set(&mut self, key: &str, text: &str) -> Result<(), BadInput> {
                match key {
                    $($key => self.$($field).+ = $kind.read(text).map_err(|why| bad!("{key}: {why}"))?,)+
                    _ => return Err(BadInput::unknown("key", key, Self::KEYS.iter().copied())),
                }
                Ok(())
            }

            /// Every key, with the text that [`Self::set`] would take for its value.
            pub fn figures(&self) -> Vec<(&'static str, String)> {
                vec![$(($key, $kind.show(&self.$($field).+))),+]
            }
        }
    };
}

keys! {
    "name" name: Read(name),
    "midr" midr: Read(number),
    "pmu" pmu: Word,
    "instructions" instructions: Word,
    "l1i.size" l1i.size: Read(size),
    "l1i.ways" l1i.ways: WAYS,
    "l1i.replacement" l1i.replacement: Word,
    "l1d.size" l1d.size: Read(size),
    "l1d.ways" l1d.ways: WAYS,
    "l1d.replacement" l1d.replacement: Word,
    "l1d.latency" l1d.latency: CYCLES,
    "l1d.streaming_lines" streaming_lines: 1..=1 << 20,
    "l2.size" l2.size: Read(size),
    "l2.ways" l2.ways: WAYS,
    "l2.replacement" l2.replacement: Word,
    "l2.latency" l2.latency: CYCLES,
    "l2.inclusion" inclusion: Word,
    "l2.shared" has_shared_l2: Read(truth),
    "l3.size" l3.size: Read(size),
    "l3.ways" l3.ways: WAYS,
    "l3.replacement" l3.replacement: Word,
    "l3.latency" l3.latency: CYCLES,
    "memory.latency" memory_latency: CYCLES,
    "l2.interval" bandwidth.l2: INTERVAL,
    "l3.interval" bandwidth.l3: INTERVAL,
    "memory.interval" bandwidth.read: INTERVAL,
    "memory.write_interval" bandwidth.write: INTERVAL,
    "memory.turn" bandwidth.turn: INTERVAL,
    "coherence.latency" coherence.latency: CYCLES,
    "coherence.hold" coherence.hold: CYCLES,
    "itlb.entries" itlb.entries: L1_TLB,
    "dtlb.entries" dtlb.entries: L1_TLB,
    "l2_tlb.entries" l2_tlb.entries: 1..=1 << 14,
    "l2_tlb.ways" l2_tlb.ways: WAYS,
    "l2_tlb.latency" l2_tlb.latency: CYCLES,
    "prefetcher.loads" prefetcher.loads: Word,
    "prefetcher.stores" prefetcher.stores: Word,
    "prefetcher.training" prefetcher.training: 2..=16,
    "prefetcher.stride" prefetcher.stride: 1..=32,
    "prefetcher.distance" prefetcher.distance: 1..=63,
    "prefetcher.streams" prefetcher.streams: 1..=MAX_STREAMS as u64,
    "prefetcher.counted" prefetcher.is_counted: Read(truth),
    "predictor.history" predictor.history: 1..=MAX_HISTORY as u64,
    "predictor.tables" predictor.tables: 1..=MAX_TABLES as u64,
    "predictor.entries" predictor.entries: 1..=1 << 16,
    "predictor.returns" predictor.returns: 1..=256,
    "timing.order" timing.order: Word,
    "timing.width" timing.width: WIDTH,
    "timing.window" timing.reorder_buffer: 1..=1024,
    "timing.mispredict" timing.mispredict: 1..=100,
    "timing.misses" timing.misses: 1..=256,
    "timing.requests" timing.requests: 1..=256,
    "timing.queue" timing.issue_queue: 1..=1024,
    "timing.fuses" timing.fusions: Fusions,
    "timing.forward" timing.forward: 1..=100,
    "timing.forward_part" timing.forward_part: 1..=100,
    "timing.span" timing.span: Read(span),
    "timing.unaligned" timing.unaligned: 0..=100,
    "fetch.width" fetch.width: 1..=64,
    "fetch.targets" fetch.targets: 1..=1 << 14,
    "fetch.near" fetch.near: 1..=100,
    "fetch.far" fetch.far: 1..=100,
}

fn check_shape(cache: Cache) -> Result<Cache, BadInput> {
    let ways = cache.ways.clamp(1, MAX_WAYS as u64);
    // CCSIDR_EL1 has 15 bits for the sets.
    let sizes = (0..=15).map(|bits| (ways * LINE) << bits).filter(|&size| size <= MAX_CACHE);
    let size = sizes.min_by_key(|size| size.abs_diff(cache.size)).expect("one set always fits");
    if cache == (Cache { size, ways, line: LINE }) {
        return Ok(cache);
    }
    Err(bad!(
        "a modelled cache has 64-byte lines, up to {MAX_WAYS} ways, a power of two of sets up to 32768, and up to {}; the nearest to {}:{} is {}:{ways}",
        Size(MAX_CACHE),
        Size(cache.size),
        cache.ways,
        Size(size),
    ))
}

/// Reads `SIZE:WAYS`, and checks that the model can be such a cache.
pub fn cache_shape(text: &str) -> Result<Cache, BadInput> {
    check_shape(text.parse()?)
}

/// Figures that do not fit each other, by their keys, and why.
pub type Misfit = (Vec<String>, BadInput);

impl Profile {
    pub fn check(&self) -> Result<(), Misfit> {
        let keys = |tables: &[&str], fields: &[&str]| {
            tables
                .iter()
                .flat_map(|table| fields.iter().map(move |field| format!("{table}.{field}")))
                .collect()
        };
        let mut levels = vec![("l1d", self.l1d), ("l2", self.l2)];
        levels.extend(self.l3().map(|l3| ("l3", l3)));
        for &(name, level) in levels.iter().chain(&[("l1i", self.l1i)]) {
            check_shape(level.shape())
                .map_err(|why| (keys(&[name], &["size", "ways"]), bad!("{name}: {why}")))?;
        }
        if self.l2.size < self.l1d.size {
            return Err((
                keys(&["l1d", "l2"], &["size"]),
                bad!("the L2 must be at least as large as the L1D"),
            ));
        }
        let latencies = levels
            .iter()
            .map(|(name, level)| (*name, level.latency))
            .chain([("memory", self.memory_latency)]);
        for ((near, sooner), (far, later)) in latencies.clone().zip(latencies.skip(1)) {
            if later < sooner {
                let why = bad!("{far}.latency is {later}, which is less than the {sooner} of {near}.latency");
                return Err((keys(&[near, far], &["latency"]), why));
            }
        }
        let entries = self.l2_tlb.entries;
        let ways = self.l2_tlb.ways;
        if !entries.is_multiple_of(ways) || !entries.checked_div(ways).is_some_and(u64::is_power_of_two) {
            let why = bad!("l2_tlb: {entries} entries in {ways} ways are not a power of two of sets");
            return Err((keys(&["l2_tlb"], &["entries", "ways"]), why));
        }
        self.table.check()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_impossible_cache_gets_the_nearest_possible_one() {
        for (asked, nearest) in
            [("40K:4", "32K:4"), ("64K:32", "64K:16"), ("1024M:8", "16M:8"), ("1:1", "64:1")]
        {
            assert!(cache_shape(asked).is_err_and(|error| error.0.ends_with(nearest)), "{asked}");
        }
    }
}
