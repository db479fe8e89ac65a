//! The caches: their geometry, and maintenance outside the window.

use super::model;
use aarch64_cpu::{asm::barrier, registers::*};
use baremeter_kernels::layout::Span;
use baremeter_protocol::geometry::{Cache, Geometry};
use core::{arch::asm, ops::Range};

/// This core's data and unified caches.
pub fn geometry() -> Geometry {
    let wide = ID_AA64MMFR2_EL1.read(ID_AA64MMFR2_EL1::CCIDX) != 0;
    let holds_data = |level: &u64| (CLIDR_EL1.get() >> (3 * level)) & 7 >= 2;
    let cache = |level: u64| {
        CSSELR_EL1.set(level << 1);
        barrier::isb(barrier::SY); // Or CCSIDR_EL1 may still describe the level selected before.
        Cache::from_ccsidr(CCSIDR_EL1.get(), wide)
    };
    (0..7).take_while(holds_data).map(cache).collect()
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
