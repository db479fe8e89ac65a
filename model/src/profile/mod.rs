//! The figures of a modelled core. They come from a TOML file; `model/cores` has the built-in ones.

#[cfg(feature = "files")]
mod classes;
#[cfg(feature = "files")]
mod file;
mod keys;
mod table;

use crate::isa::Fusion;
use baremeter_pmu::{cpu::Midr, driver::Version};
use baremeter_protocol::geometry::Cache;
#[cfg(feature = "files")]
pub use file::built_in_names;
pub use keys::cache_shape;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};
pub use table::{FormTable, MAX_OPERATIONS, PipeUse, Row};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Replacement {
    #[default]
    Lru,
    /// A binary tree of bits; LRU where the ways are not a power of two.
    #[strum(serialize = "plru")]
    PseudoLru,
    /// The line that came first goes first, however it has been used since.
    Fifo,
    /// Pseudo-random, and repeatable: a set starts its sequence again when it is emptied.
    Random,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Inclusion {
    /// L2 holds every line of L1D.
    #[default]
    Inclusive,
    /// L2 gets a data line when L1D evicts it.
    Victim,
}

/// Which instructions a core has.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum InstructionSet {
    /// Just those of one core.
    #[default]
    #[strum(serialize = "cortex-a53")]
    CortexA53,
    #[strum(serialize = "cortex-a72")]
    CortexA72,
    #[strum(serialize = "cortex-a76")]
    CortexA76,
    #[strum(serialize = "neoverse-n1")]
    NeoverseN1,
    /// SVE with vectors of that many bits, and everything else but SME.
    Sve128,
    Sve256,
}

/// The version of the PMU architecture.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum PmuVersion {
    #[default]
    V3,
    V3p1,
    V3p4,
    V3p5,
}

/// One cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Level {
    /// 0 for an L3 that the core does not have.
    pub size: u64,
    pub ways: u64,
    pub replacement: Replacement,
    /// Cycles from a load that it serves to the use of the value.
    pub latency: u64,
}

impl Level {
    pub fn shape(self) -> Cache {
        Cache { size: self.size, ways: self.ways, line: crate::memory::LINE }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tlb {
    pub entries: u64,
    /// These two are for the L2 TLB. The L1 TLBs are fully associative, and cost no time.
    pub ways: u64,
    pub latency: u64,
}

/// The cycles for which one line holds the link to each level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bandwidth {
    pub l2: u64,
    pub l3: u64,
    /// These are of memory. A write that follows a read takes `turn` more.
    pub read: u64,
    pub write: u64,
    pub turn: u64,
}

/// What it takes to pass a line between two cores, in cycles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coherence {
    pub latency: u64,
    /// How long a core has a line to itself, once it has arrived.
    pub hold: u64,
}

/// Which cache a prefetcher fills.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Fills {
    #[default]
    #[strum(serialize = "none")]
    Nothing,
    L1,
    L2,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PrefetcherDesign {
    pub loads: Fills,
    pub stores: Fills,
    /// Misses at one stride before a stream is trusted.
    pub training: u64,
    /// The longest stride, in lines.
    pub stride: u64,
    /// How many strides it fetches ahead.
    pub distance: u64,
    pub streams: u64,
    /// Its requests count as L2's reads and refills. No core counts them as L1D's.
    pub is_counted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PredictorSize {
    /// In taken branches.
    pub history: u64,
    pub tables: u64,
    /// Of each table.
    pub entries: u64,
    pub returns: u64,
}

/// The order in which a core starts its instructions.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Order {
    #[default]
    In,
    Out,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    pub order: Order,
    /// Instructions that enter in one cycle.
    pub width: u64,
    /// Instructions that may be in the core at once.
    pub reorder_buffer: u64,
    /// Instructions that may wait for each pipe, on an out-of-order core.
    pub issue_queue: u64,
    pub fusions: Vec<Fusion>,
    /// The cycles that a wrong prediction costs.
    pub mispredict: u64,
    /// How many may be under way at once: misses of L1D, and requests beyond L2.
    pub misses: u64,
    pub requests: u64,
    /// Cycles from a store's data to the value of a load that it has all the bytes for, or only some.
    pub forward: u64,
    pub forward_part: u64,
    /// An unaligned load that crosses a multiple of so many bytes takes its pipe twice, and `unaligned` more cycles.
    pub span: u64,
    pub unaligned: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FetchDesign {
    /// Instructions that it fetches in one cycle.
    pub width: u64,
    /// How many taken branches it has the targets of at hand.
    pub targets: u64,
    /// Cycles from the fetch of a taken branch to that of its target: if that is at hand, and if not.
    pub near: u64,
    pub far: u64,
}

/// The default is no core at all, which only a file can fill in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub name: String,
    /// For a core from the user's file, a checksum of what that says.
    pub checksum: Option<u32>,
    pub midr: u32,
    pub pmu: PmuVersion,
    pub instructions: InstructionSet,
    pub l1i: Level,
    pub l1d: Level,
    pub l2: Level,
    pub inclusion: Inclusion,
    /// All cores have one L2.
    pub has_shared_l2: bool,
    pub l3: Level,
    pub memory_latency: u64,
    pub bandwidth: Bandwidth,
    pub coherence: Coherence,
    pub itlb: Tlb,
    pub dtlb: Tlb,
    pub l2_tlb: Tlb,
    /// Whole lines written in a row, after which store misses bypass L1D.
    pub streaming_lines: u64,
    pub prefetcher: PrefetcherDesign,
    pub predictor: PredictorSize,
    pub timing: Timing,
    pub fetch: FetchDesign,
    pub table: FormTable,
}

impl Profile {
    pub fn midr(&self) -> Midr {
        Midr(self.midr)
    }

    pub fn pmu(&self) -> Version {
        match self.pmu {
            PmuVersion::V3 => Version::V3,
            PmuVersion::V3p1 => Version::V3P1,
            PmuVersion::V3p4 => Version::V3P4,
            PmuVersion::V3p5 => Version::V3P5,
        }
    }

    pub fn l3(&self) -> Option<Level> {
        Some(self.l3).filter(|l3| l3.size > 0)
    }
}
