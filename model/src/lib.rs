//! A model of an Arm core's caches, TLBs and PMU, fed one stretch of instructions and one memory
//! access at a time. It knows nothing of QEMU, and never recognises what it is running.
//!
//! [`Core`] is the whole of one core. It follows execution ([`decode`]), sends accesses through
//! the `mmu` and the `hierarchy` into a `tally`, and moves the tally into the `pmu`'s counters
//! whenever it learns at which exception level they happened.

#![forbid(unsafe_code)]

pub mod announce;
mod cache;
pub mod config;
mod core;
pub mod decode;
mod hierarchy;
mod mmu;
mod pmu;
mod prefetch;
pub mod profile;
mod tally;
mod tlb;
mod traps;
mod walk;

pub use crate::core::{Core, Finding, Machine};
pub use walk::Ram;
