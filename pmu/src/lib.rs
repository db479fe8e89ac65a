//! Counts Arm PMU events in your own AArch64 firmware, at EL1. It needs no allocator.
//!
//! ```
//! use baremeter_pmu::event::{INST_RETIRED, L1D_CACHE_REFILL};
//! use baremeter_pmu::{Count, Error, Pmu, Registers};
//!
//! /// Firmware calls it as `misses(SystemRegisters, || …)`.
//! fn misses(registers: impl Registers, work: impl FnOnce()) -> Result<[Count; 2], Error> {
//!     Pmu::new(registers)?.measure([L1D_CACHE_REFILL, INST_RETIRED], work)
//! }
//! ```
//!
//! A counter that is given an event which the core lacks simply stays at 0. [`Pmu::measure`] finds
//! that out first, and gives [`Count::Unsupported`]. The rest of [`driver`] programs single counters,
//! and leaves that check to you. [`Log`] writes counts for `baremeter check`. `example/` in this crate's folder is a whole firmware.

#![cfg_attr(not(test), no_std)]

pub mod chain;
mod count;
pub mod cpu;
pub mod driver;
pub mod event;
pub mod fields;
pub mod log;
mod origin;

pub use count::Count;
#[cfg(all(target_arch = "aarch64", target_os = "none"))]
pub use driver::SystemRegisters;
pub use driver::{Error, Pmu, Registers};
pub use log::Log;
pub use origin::{MODEL_IDCODE, Origin};
