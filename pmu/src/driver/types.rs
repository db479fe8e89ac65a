//! The PMU's vocabulary: counters, filters, versions and registers.

use crate::{cpu::Midr, event::Event, fields::PMEVTYPER_EL0};
use core::fmt;

/// A counter's index: 0 to 30 for event counters, 31 for the cycle counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter(u8);

impl Counter {
    pub const CYCLES: Self = Self(31);

    pub fn event(index: u8) -> Option<Self> {
        (index < 31).then_some(Self(index))
    }

    /// The counter that PMEVCNTR\<n\>_EL0 or PMCCNTR_EL0 stands for, given op0, op1, CRn, CRm, op2.
    pub fn from_encoding(encoding: [u8; 5]) -> Option<Self> {
        match encoding {
            [3, 3, 9, 13, 0] => Some(Self::CYCLES),
            [3, 3, 14, crm @ 8..=11, op2] => Self::event((crm - 8) * 8 + op2),
            _ => None,
        }
    }

    /// The instruction `mrs x0, <this counter>`.
    pub fn read_instruction(self) -> u32 {
        match self {
            Self::CYCLES => 0xd53b_9d00,
            Self(index) => 0xd53b_e800 | u32::from(index) << 5,
        }
    }

    pub fn index(self) -> u8 {
        self.0
    }

    /// Its bit in PMCNTENSET_EL0 and the like.
    pub fn bit(self) -> u64 {
        1 << self.0
    }
}

/// The exception levels at which a counter counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Levels {
    /// EL0.
    pub user: bool,
    /// EL1.
    pub os: bool,
}

impl Levels {
    pub const NONE: Self = Self { user: false, os: false };
    pub const USER: Self = Self { user: true, os: false };
    pub const OS: Self = Self { user: false, os: true };
    pub const BOTH: Self = Self { user: true, os: true };

    /// PMEVTYPER's P and U, which exclude. With NSK and NSU clear, Non-secure state
    /// follows them; with NSH clear, EL2 is never counted.
    pub fn filter(self) -> u64 {
        (PMEVTYPER_EL0::P.val((!self.os).into()) + PMEVTYPER_EL0::U.val((!self.user).into())).value
    }
}

/// ID_AA64DFR0_EL1.PMUVer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u8);

impl Version {
    pub const V3: Self = Self(1);
    pub const V3P1: Self = Self(4);
    pub const V3P4: Self = Self(5);
    pub const V3P5: Self = Self(6);

    /// Whether the event counters have 64 bits.
    pub fn has_long_counters(self) -> bool {
        self >= Self::V3P5
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            ..4 => f.write_str("v3"),
            4 => f.write_str("v3p1"),
            5 | 6 => write!(f, "v3p{}", self.0 - 1),
            later => write!(f, "v3p{later}"),
        }
    }
}

/// What a PMU says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Info {
    pub version: Version,
    /// Event counters that EL1 may use.
    pub counters: u8,
    /// PMCEID0_EL0 and PMCEID1_EL0.
    pub common_events: [u64; 2],
}

impl Info {
    /// The event counters, then the cycle counter.
    pub fn all_counters(&self) -> impl Iterator<Item = Counter> + use<> {
        (0..self.counters).map(Counter).chain([Counter::CYCLES])
    }

    /// The counter's width in bits.
    pub fn width(&self, counter: Counter) -> u32 {
        if counter == Counter::CYCLES || self.version.has_long_counters() { 64 } else { 32 }
    }

    /// Whether PMCEID lists `event`; `None` for numbers that it does not describe.
    pub fn advertises(&self, event: Event) -> Option<bool> {
        pmceid_bit(event).map(|(register, bit)| self.common_events[register] & bit != 0)
    }
}

/// Which PMCEID register describes `event`, and with which bit.
pub fn pmceid_bit(event: Event) -> Option<(usize, u64)> {
    let half = match event.0 {
        0..0x40 => 0,
        0x4000..0x4040 => 32,
        _ => return None,
    };
    Some((usize::from(event.0 >> 5 & 1), 1 << (half + event.0 % 32)))
}

/// A register that the driver uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Register {
    /// ID_AA64DFR0_EL1
    DebugFeatures,
    /// PMCEID0_EL0
    CommonEvents0,
    /// PMCEID1_EL0
    CommonEvents1,
    /// PMCR_EL0
    Control,
    /// PMCNTENSET_EL0
    EnableSet,
    /// PMCNTENCLR_EL0
    EnableClear,
    /// PMINTENCLR_EL1
    InterruptClear,
    /// PMOVSCLR_EL0
    OverflowClear,
    /// PMSWINC_EL0
    SoftwareIncrement,
    /// PMUSERENR_EL0
    UserEnable,
    /// PMEVTYPER\<n\>_EL0 or PMCCFILTR_EL0
    Type(Counter),
    /// PMEVCNTR\<n\>_EL0 or PMCCNTR_EL0
    Count(Counter),
}

/// Access to one core's PMU registers. A write has taken effect when it returns.
pub trait Registers {
    fn read(&mut self, register: Register) -> u64;
    fn write(&mut self, register: Register, value: u64);

    /// Which core this is. Without it, only the events that PMCEID lists are known to count.
    fn midr(&mut self) -> Option<Midr> {
        None
    }

    /// The affinity fields of MPIDR_EL1, for a log.
    fn affinity(&mut self) -> u64 {
        0
    }

    /// The data or unified cache at this level, from 1, for a log.
    fn cache(&mut self, _level: u8) -> Option<CacheShape> {
        None
    }
}

/// A cache as its ID registers describe it, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheShape {
    pub size: u64,
    pub ways: u64,
    pub line: u64,
}

impl CacheShape {
    /// Decodes CCSIDR_EL1; `wide` says that the core has FEAT_CCIDX's layout.
    pub fn from_ccsidr(ccsidr: u64, wide: bool) -> Self {
        let (ways, sets) = if wide {
            ((ccsidr >> 3) & 0x1f_ffff, (ccsidr >> 32) & 0xff_ffff)
        } else {
            ((ccsidr >> 3) & 0x3ff, (ccsidr >> 13) & 0x7fff)
        };
        let line = 16 << (ccsidr & 7);
        Self { size: (sets + 1) * (ways + 1) * line, ways: ways + 1, line }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pmceid_describes_two_ranges_and_no_more() {
        let info = Info { version: Version::V3P1, counters: 6, common_events: [1 << 3 | 1 << 38, 1 << 4] };
        let listed = [0x03, 0x04, 0x24, 0x4006, 0x4024, 0x40].map(|n| info.advertises(Event(n)));
        assert_eq!(listed, [Some(true), Some(false), Some(true), Some(true), Some(false), None]);
    }
}
