//! The caches: their geometry, and maintenance outside the window.

use super::model;
use aarch64_cpu::{asm::barrier, registers::*};
use baremeter_kernels::layout::Span;
use baremeter_protocol::geometry::{Cache, Geometry};
use core::arch::asm;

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
