//! The part of the UEFI loader that calls no firmware, and so is tested on the host.
//!
//! The Image learns a machine from a device tree. This makes that tree: from the one that UEFI offers or from
//! ACPI's tables, and in both cases with the RAM of UEFI's memory map.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod acpi;
pub mod arguments;
pub mod machine;
pub mod memory;
pub mod tree;

/// Property tests draw the same cases on every run and write no files.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(0x5eed), failure_persistence: None, ..Config::default() }
}
