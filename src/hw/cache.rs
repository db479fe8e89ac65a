//! The caches: their geometry, and maintenance outside the window.

use super::model;
use aarch64_cpu::asm::barrier;
use baremeter_kernels::layout::Span;
use baremeter_pmu::{Registers, SystemRegisters};
use baremeter_protocol::geometry::{Cache, Geometry};
use core::{arch::asm, ops::Range};

/// This core's data and unified caches.
pub fn geometry() -> Geometry {
    (1..).map_while(|level| SystemRegisters.cache(level)).map(Cache::from).collect()
}

/// Writes the lines back to memory, and drops them from every cache.
pub(super) fn clean(span: Span) {
    if model::clean(span) {
        return;
    }
    for address in span.addresses() {
        // SAFETY: cleaning loses no data, and a bad address would only fault.
        unsafe { asm!("dc civac, {}", in(reg) address, options(nostack)) };
    }
    barrier::dsb(barrier::SY); // Maintenance is not complete until a DSB.
}

/// Lets this core fetch the instructions that have been written at these addresses, or at an alias of them
/// in the same chunk.
pub(super) fn publish_code(addresses: Range<u64>) {
    /// For more than this, emptying all of L1I is quicker.
    const MOST_BYTES: u64 = 4096;
    /// The least line of any AArch64 core.
    const STEP: u64 = 32;
    // The model's caches hold no bytes that could be stale, and a breakpoint would only cost it a refill.
    if model::is_present() {
        return;
    }
    let lines = || (addresses.start / STEP * STEP..addresses.end).step_by(STEP as usize);
    for line in lines() {
        // SAFETY: cleaning loses no data.
        unsafe { asm!("dc cvau, {}", in(reg) line, options(nostack)) };
    }
    barrier::dsb(barrier::ISH); // Or L1I could refill with the old bytes.
    if addresses.end - addresses.start > MOST_BYTES {
        // SAFETY: L1I holds nothing that memory does not.
        unsafe { asm!("ic iallu", options(nostack)) };
    } else {
        for line in lines() {
            // SAFETY: as above.
            unsafe { asm!("ic ivau, {}", in(reg) line, options(nostack)) };
        }
    }
    barrier::dsb(barrier::ISH); // The ERET that follows then fetches afresh.
}
