//! Everything in baremeter's firmware that can be decided without hardware.
//!
//! The firmware image, the modelled PMU and the host program all compile this library, so each
//! shared fact (events, cores, kernels, the log format) has one home. Other firmware can use
//! [`pmu`], the counter driver, and [`pmc`], the 64-bit counters and access policy built on it.
//! It needs `alloc`. Its only `unsafe` is `pmu::SystemRegisters` and the kernels' assembly.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

#[macro_use]
pub mod input;

pub mod board;
pub mod command;
pub mod cpu;
pub mod editor;
pub mod event;
pub mod fault;
pub mod geometry;
#[path = "../kernels/mod.rs"]
pub mod kernels;
pub mod layout;
pub mod metric;
pub mod paging;
pub mod pmc;
pub mod pmu;
pub mod reading;
pub mod request;
pub mod schedule;
pub mod support;
pub mod upload;
pub mod wire;

/// Property tests draw the same cases on every run and write no files.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(0x5eed),
        failure_persistence: None,
        ..Default::default()
    }
}
