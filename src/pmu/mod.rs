//! A typed driver for one core's PMUv3, at EL1.
//!
//! It reaches the hardware through [`Registers`]. On bare metal that is `SystemRegisters`.
//!
//! ```
//! use baremeter_firmware::event::L1D_CACHE_REFILL;
//! use baremeter_firmware::pmu::{Error, Levels, Pmu, Registers};
//!
//! /// The lines that `work` brings into L1D, or `None` if the counter wrapped.
//! /// Firmware calls it as `refills(SystemRegisters, || …)`.
//! fn refills(registers: impl Registers, work: impl FnOnce()) -> Result<Option<u64>, Error> {
//!     let mut pmu = Pmu::new(registers)?;
//!     let counter = pmu.counter(0)?;
//!     pmu.select(counter, L1D_CACHE_REFILL, Levels::OS);
//!     pmu.enable(counter);
//!     pmu.start();
//!     work();
//!     pmu.stop();
//!     Ok(pmu.count(counter))
//! }
//! ```

#[cfg(target_os = "none")]
mod system;
mod types;

use crate::event::Event;
#[cfg(target_os = "none")]
pub use system::SystemRegisters;
pub use types::*;

/// PMCR_EL0.E, the switch for all counters.
const PMCR_ENABLE: u64 = 1 << 0;
/// PMCR_EL0.LC: the cycle counter overflows at 64 bits.
const PMCR_LONG_CYCLES: u64 = 1 << 6;
/// PMCR_EL0.LP: so do the event counters (from PMUv3p5).
const PMCR_LONG_EVENTS: u64 = 1 << 7;
/// PMUSERENR_EL0.CR and ER. EN would also let EL0 write, so it is never set.
const PMUSERENR_READ: u64 = 1 << 2 | 1 << 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the core has no PMU: ID_AA64DFR0_EL1.PMUVer is {0}")]
    Absent(u8),
    #[error("no counter {index}: PMCR_EL0.N is {available}")]
    NoSuchCounter { index: u8, available: u8 },
}

/// The PMU of the core that calls it.
pub struct Pmu<R> {
    registers: R,
    info: Info,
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
        let version = (registers.read(Register::DebugFeatures) >> 8) as u8 & 0xf;
        if matches!(version, 0 | 0xf) {
            return Err(Error::Absent(version));
        }
        let info = Info {
            version: Version(version),
            counters: (registers.read(Register::Control) >> 11) as u8 & 0x1f,
            common_events: [Register::CommonEvents0, Register::CommonEvents1].map(|id| registers.read(id)),
        };
        let mut pmu = Self { registers, info };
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
            self.registers.write(Register::Count(counter), 0);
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
        let long_events = if self.info.version.has_long_counters() { PMCR_LONG_EVENTS } else { 0 };
        PMCR_ENABLE | PMCR_LONG_CYCLES | long_events
    }

    /// Lets the enabled counters count.
    pub fn start(&mut self) {
        self.registers.write(Register::Control, self.running_control());
    }

    pub fn stop(&mut self) {
        self.registers.write(Register::Control, self.running_control() & !PMCR_ENABLE);
    }

    /// The counter's register, whether or not it has wrapped.
    pub fn raw_count(&mut self, counter: Counter) -> u64 {
        self.registers.read(Register::Count(counter))
    }

    /// The count, or `None` if the counter has wrapped since it was last set.
    pub fn count(&mut self, counter: Counter) -> Option<u64> {
        let count = self.raw_count(counter);
        (self.registers.read(Register::OverflowClear) & counter.bit() == 0).then_some(count)
    }

    /// Sets the count, which must fit [`Info::width`], and forgets any overflow.
    pub fn set_count(&mut self, counter: Counter, count: u64) {
        self.registers.write(Register::Count(counter), count);
        self.registers.write(Register::OverflowClear, counter.bit());
    }

    /// Adds one to `counter` if it is counting SW_INCR.
    pub fn increment(&mut self, counter: Counter) {
        self.registers.write(Register::SoftwareIncrement, counter.bit());
    }

    /// Lets EL0 read every counter with no trap, or none.
    pub fn allow_user_reads(&mut self, allow: bool) {
        self.registers.write(Register::UserEnable, if allow { PMUSERENR_READ } else { 0 });
    }

    pub fn configuration(&mut self) -> Configuration {
        let mut types = [0; 32];
        for counter in self.info.all_counters() {
            types[usize::from(counter.index())] = self.registers.read(Register::Type(counter));
        }
        Configuration { enabled: self.registers.read(Register::EnableSet), types }
    }
}
