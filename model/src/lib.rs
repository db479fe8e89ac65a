//! A model of an Arm core's caches, TLBs, branch predictor, timing and PMU. It never recognises what it is running.
//!
//! It has three layers, and each knows only the next:
//!
//! - [`trace`] watches an emulator, and works out what really happened: these instructions retired,
//!   that address was accessed, an exception was taken.
//! - `core` is one core. It translates each access, passes it on, and counts what happened. When
//!   asked, it also follows each instruction, which `isa` decodes.
//! - `memory` is the caches. An access returns where it was served and what it evicted.

#![forbid(unsafe_code)]

pub mod announce;
pub mod attribution;
pub mod config;
mod core;
pub mod hints;
pub mod isa;
mod memory;
pub mod profile;
pub mod trace;
mod worker;

pub use crate::core::{is_of_time, model_info};
pub use memory::{OneSet, Ram};

/// Goes up whenever a change to the model or to the firmware changes a count. Version 0.1.0 was 1.
pub const REVISION: u32 = 8;

/// The set-up of every property test: the same cases on each run, and no files left behind.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(0x5eed),
        failure_persistence: None,
        ..Default::default()
    }
}
