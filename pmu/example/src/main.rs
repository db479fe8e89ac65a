//! Counts one loop with `baremeter-pmu`, and has no allocator. `docs/library.md` says how to run it.

#![cfg_attr(target_os = "none", no_std, no_main)]

#[cfg(target_os = "none")]
mod board;

#[cfg(target_os = "none")]
fn main(console: &mut impl core::fmt::Write) -> Result<(), baremeter_pmu::Error> {
    use baremeter_pmu::{Log, Pmu, SystemRegisters, event::*};

    /// A thousand cache lines that nothing has touched yet.
    static LINES: [[u8; 64]; 1000] = [[1; 64]; 1000];
    let read_each_line = || {
        for line in core::hint::black_box(&LINES) {
            core::hint::black_box(line[0]);
        }
    };
    let events = [L1D_CACHE_REFILL, L1D_CACHE_RD, BUS_CYCLES, INST_RETIRED, CPU_CYCLES];
    let mut log = Log::begin(console, Pmu::new(SystemRegisters)?)?;
    log.measure("read_each_line", events, read_each_line)?;
    log.end()
}

#[cfg(not(target_os = "none"))]
fn main() {
    println!("This is bare-metal firmware; build it for aarch64-unknown-none-softfloat.");
}
