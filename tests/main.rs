//! End-to-end tests, which drive the real command line.
//!
//! A test that needs more than Rust and QEMU is ignored by plain `cargo test`, and ends its name
//! with the need, such as `_with_c`; `docs/contributing.md` lists them. `cargo xtask test` runs
//! those that it can and names the rest.

mod harness;

mod annotate;
mod answers;
mod boot;
mod builds;
mod calls;
mod cards;
mod cargo_benches;
mod changes;
mod comparing;
mod console;
mod cores;
mod data;
mod defaults;
mod docs;
mod doctor;
mod doubts;
mod efi_partitions;
mod emulate;
mod event_data;
mod expectations;
mod fuzz;
mod golden;
mod instructions;
mod lab;
mod layouts;
mod library;
mod lifecycle;
mod listing;
mod logs;
mod long_counts;
mod model;
mod outputs;
mod overflow;
mod own_kernels;
mod pages;
mod pipeline;
mod programs;
mod published;
mod rdpmc;
mod real_code;
mod runtime;
#[cfg(target_os = "linux")] // For the board of `serial`.
mod same_state;
mod samples;
mod sampling;
#[cfg(target_os = "linux")] // For its pseudo-terminals.
mod serial;
mod silicon;
mod stored;
mod suite;
mod suite_files;
mod sweeps;
#[cfg(target_os = "linux")] // For its pseudo-terminals.
mod terminal;
mod together;
mod trees;
mod trust;
mod u_boot;
mod uefi;
mod workflow;

/// The set-up of every property test: the same cases on each run, and no files left behind.
fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(0x5eed),
        failure_persistence: None,
        ..Default::default()
    }
}
