//! All that two of baremeter's programs must agree on. The host, the firmware and the model each compile it.
//!
//! It touches no hardware and no file, and needs only `alloc`.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

#[macro_use]
mod bad_input;

pub mod again;
pub mod caveat;
pub mod command;
pub mod editor;
pub mod event;
pub mod failure;
pub mod fault;
pub mod fdt;
pub mod geometry;
pub mod hypercall;
pub mod input;
pub mod link;
pub mod metric;
pub mod model;
pub mod name;
pub mod placement;
pub mod plan;
pub mod process;
pub mod program;
pub mod reading;
pub mod sampling;
pub mod transfer;
pub mod wire;
mod words;

/// Property tests draw the same cases on every run and write no files.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(0x5eed),
        failure_persistence: None,
        ..Default::default()
    }
}
