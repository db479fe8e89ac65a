//! Counts one loop with `baremeter-pmu`, and has no allocator. `docs/library.md` says how to run it.

#![cfg_attr(target_os = "none", no_std, no_main)]

#[cfg(target_os = "none")]
mod board;

#[cfg(target_os = "none")]
fn main(console: &mut impl core::fmt::Write) -> core::fmt::Result {
    use baremeter_pmu::{Pmu, SystemRegisters, event::*};

    /// A thousand cache lines that nothing has touched yet.
    static LINES: [[u8; 64]; 1000] = [[1; 64]; 1000];
    let read_each_line = || {
        for line in core::hint::black_box(&LINES) {
            core::hint::black_box(line[0]);
        }
    };
    let events = [L1D_CACHE_REFILL, L1D_CACHE_RD, BUS_CYCLES, INST_RETIRED];
    match Pmu::new(SystemRegisters).and_then(|mut pmu| pmu.measure(events, read_each_line)) {
        Ok(counts) => {
            for (event, count) in events.iter().zip(counts) {
                writeln!(console, "{event} is {count}")?;
            }
            Ok(())
        }
        Err(error) => writeln!(console, "{error}"),
    }
}

#[cfg(not(target_os = "none"))]
fn main() {
    println!("This is bare-metal firmware; build it for aarch64-unknown-none-softfloat.");
}
