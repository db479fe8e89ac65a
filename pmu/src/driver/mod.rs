//! A typed driver for one core's PMUv3, at EL1.
//!
//! It reaches the hardware through [`Registers`]. On bare metal that is `SystemRegisters`.
//!
//! [`Pmu::measure`] is the easy way. To program a counter yourself, ask first whether it will count:
//!
//! ```
//! use baremeter_pmu::driver::{Error, Levels, Pmu, Registers};
//! use baremeter_pmu::event::L1D_CACHE_REFILL;
//!
//! /// The lines that `work` brings into L1D; `None` if they cannot be counted, or the counter wrapped.
//! fn refills(registers: impl Registers, work: impl FnOnce()) -> Result<Option<u64>, Error> {
//!     let mut pmu = Pmu::new(registers)?;
//!     if !pmu.supports(L1D_CACHE_REFILL) || pmu.can_count_events() != Some(true) {
//!         return Ok(None);
//!     }
//!     let counter = pmu.counter(0)?;
//!     pmu.select(counter, L1D_CACHE_REFILL, Levels::OS);
//!     pmu.set_count(counter, 0);
//!     pmu.enable(counter);
//!     pmu.start();
//!     work();
//!     pmu.stop();
//!     Ok(pmu.count(counter))
//! }
//! ```

#[cfg(all(target_arch = "aarch64", target_os = "none"))]
mod system;
mod types;

use crate::{
    event::{CHAIN, Event, SW_INCR},
    fields::{ID_AA64DFR0_EL1, PMCR_EL0, PMUSERENR_EL0},
};
use core::fmt;
#[cfg(all(target_arch = "aarch64", target_os = "none"))]
pub use system::SystemRegisters;
pub use types::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    Absent(u8),
    NoSuchCounter {
        index: u8,
        available: u8,
    },
    /// A result of a [`Log`](crate::Log) cannot have that name.
    Name,
    /// A log's writer has failed.
    Write,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Absent(version) => write!(f, "the core has no PMU: ID_AA64DFR0_EL1.PMUVer is {version}"),
            Self::Name => {
                f.write_str("a name has up to 64 letters, digits and _.:-/, and starts with neither - nor /")
            }
            Self::Write => f.write_str("the log could not be written"),
            Self::NoSuchCounter { index, available } => {
                write!(f, "no counter {index}: PMCR_EL0.N is {available}")
            }
        }
    }
}

impl core::error::Error for Error {}

/// The PMU of the core that calls it.
pub struct Pmu<R> {
    pub(crate) registers: R,
    info: Info,
    /// The [`Counter::bit`] of each counter whose register holds one more than its count.
    offset_by_one: u64,
}

/// Which counters are enabled and what each counts, as read from the hardware.
#[derive(Debug, PartialEq, Eq)]
pub struct Configuration {
    enabled: u64,
    types: [u64; 32],
}

impl<R: Registers> Pmu<R> {
    /// Takes the PMU over: stopped, every counter disabled and 0, no interrupts, no EL0 access.
    pub fn new(mut registers: R) -> Result<Self, Error> {
        // First, since the other registers may answer on a core that has no PMU.
        let version = ID_AA64DFR0_EL1::PMUVer.read(registers.read(Register::DebugFeatures)) as u8;
        if matches!(version, 0 | 0xf) {
            return Err(Error::Absent(version));
        }
        let info = Info {
            version: Version(version),
            counters: PMCR_EL0::N.read(registers.read(Register::Control)) as u8,
            common_events: [Register::CommonEvents0, Register::CommonEvents1].map(|id| registers.read(id)),
        };
        let mut pmu = Self { registers, info, offset_by_one: 0 };
        pmu.clear();
        pmu.allow_user_reads(false);
        Ok(pmu)
    }

    /// Stops, disables and zeroes every counter. All of this is UNKNOWN after a reset.
    pub fn clear(&mut self) {
        self.stop();
        for register in [Register::EnableClear, Register::InterruptClear, Register::OverflowClear] {
            self.registers.write(register, u32::MAX.into());
        }
        for counter in self.info.all_counters() {
            self.select(counter, Event(0), Levels::NONE);
            self.write_count(counter, 0);
        }
    }

    /// Stops and zeroes every counter, and leaves it set to count what it did.
    pub fn rewind(&mut self) {
        let zero = PMCR_EL0::E::CLEAR + PMCR_EL0::P::SET + PMCR_EL0::C::SET;
        self.registers.write(Register::Control, zero.modify(self.running_control()));
        self.registers.write(Register::OverflowClear, u32::MAX.into());
        self.offset_by_one = 0;
        for counter in self.info.all_counters() {
            if self.info.width(counter) == 32 {
                self.write_count(counter, 0);
            }
        }
    }

    pub fn info(&self) -> &Info {
        &self.info
    }

    /// The counter with this index; 31 is the cycle counter.
    pub fn counter(&self, index: u8) -> Result<Counter, Error> {
        let found = self.info.all_counters().find(|counter| counter.index() == index);
        found.ok_or(Error::NoSuchCounter { index, available: self.info.counters })
    }

    /// Says what `counter` counts, and where. The cycle counter takes only the levels.
    pub fn select(&mut self, counter: Counter, event: Event, levels: Levels) {
        let event = if counter == Counter::CYCLES { 0 } else { event.0 };
        self.registers.write(Register::Type(counter), levels.filter() | u64::from(event));
    }

    pub fn enable(&mut self, counter: Counter) {
        self.registers.write(Register::EnableSet, counter.bit());
    }

    pub fn disable(&mut self, counter: Counter) {
        self.registers.write(Register::EnableClear, counter.bit());
    }

    /// PMCR_EL0 while counting. Written whole, so that the divider (D) and DP stay clear.
    pub fn running_control(&self) -> u64 {
        let long_events = PMCR_EL0::LP.val(self.info.version.has_long_counters().into());
        (PMCR_EL0::E::SET + PMCR_EL0::LC::SET + long_events).value
    }

    /// Lets the enabled counters count.
    pub fn start(&mut self) {
        self.registers.write(Register::Control, self.running_control());
    }

    pub fn stop(&mut self) {
        self.registers.write(Register::Control, PMCR_EL0::E::CLEAR.modify(self.running_control()));
    }

    /// The count, as far as the counter has kept it if it has wrapped.
    pub fn raw_count(&mut self, counter: Counter) -> u64 {
        let register = self.registers.read(Register::Count(counter));
        self.count_in(counter, register)
    }

    /// The same for a value that someone else has read from the counter's register.
    pub fn count_in(&self, counter: Counter, register: u64) -> u64 {
        register.saturating_sub((self.offset_by_one & counter.bit() != 0).into())
    }

    /// The count, or `None` if the counter has wrapped since it was last set.
    pub fn count(&mut self, counter: Counter) -> Option<u64> {
        let count = self.raw_count(counter);
        (self.registers.read(Register::OverflowClear) & counter.bit() == 0).then_some(count)
    }

    /// The count of an even counter, together with the overflows that the next one has counted as CHAIN.
    /// `None` if that one has wrapped too. Neither may be moving.
    pub fn chained_count(&mut self, low: Counter, high: Counter) -> Option<u64> {
        let registers = self.count(high)? << 32 | self.registers.read(Register::Count(low));
        Some(self.count_in(low, registers))
    }

    /// Whether `high` counts the overflows of `low`, as CHAIN does on silicon. It stops and reprograms the PMU.
    pub fn can_chain(&mut self, low: Counter, high: Counter) -> bool {
        self.clear();
        for (counter, event) in [(low, SW_INCR), (high, CHAIN)] {
            self.select(counter, event, Levels::OS);
            self.enable(counter);
        }
        self.set_count(low, u32::MAX.into());
        self.start();
        self.increment(low);
        self.stop();
        let has_carried = self.count(high) == Some(1);
        self.clear();
        has_carried
    }

    /// A 32-bit register never starts at 0, but at 1. KVM asks its host for an interrupt after 2³² events
    /// less the register's value, in 32 bits, and so would never learn of a wrap from 0.
    fn write_count(&mut self, counter: Counter, count: u64) {
        let needs_offset = count == 0 && self.info.width(counter) == 32;
        self.offset_by_one &= !counter.bit();
        if needs_offset {
            self.offset_by_one |= counter.bit();
        }
        self.registers.write(Register::Count(counter), count + u64::from(needs_offset));
    }

    /// Sets the count, which must fit [`Info::width`], and forgets any overflow.
    pub fn set_count(&mut self, counter: Counter, count: u64) {
        self.write_count(counter, count);
        self.registers.write(Register::OverflowClear, counter.bit());
    }

    /// Adds one to `counter` if it is counting SW_INCR.
    pub fn increment(&mut self, counter: Counter) {
        self.registers.write(Register::SoftwareIncrement, counter.bit());
    }

    /// Lets EL0 read every counter with no trap, or none.
    pub fn allow_user_reads(&mut self, allow: bool) {
        // EN would also let EL0 write, so it is never set.
        let reads = PMUSERENR_EL0::CR.val(allow.into()) + PMUSERENR_EL0::ER.val(allow.into());
        self.registers.write(Register::UserEnable, reads.value);
    }

    pub fn configuration(&mut self) -> Configuration {
        let mut types = [0; 32];
        for counter in self.info.all_counters() {
            types[usize::from(counter.index())] = self.registers.read(Register::Type(counter));
        }
        Configuration { enabled: self.registers.read(Register::EnableSet), types }
    }
}
