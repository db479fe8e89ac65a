//! The part of baremeter's firmware that needs no hardware, and so is tested on the host.
//!
//! It needs `alloc`. To count events in your own firmware, use the smaller `baremeter-pmu`, and add
//! [`pmc`] if you want 64-bit counts or the rdpmc policy. The other modules serve the firmware, and may change.

#![cfg_attr(not(test), no_std)]

extern crate alloc;
#[macro_use]
extern crate baremeter_protocol;

pub mod linux;
pub mod measure;
pub mod platform;
pub mod pmc;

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
