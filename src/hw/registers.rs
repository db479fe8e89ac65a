//! Gives every sample the same registers, whatever an earlier kernel has left in them.

use super::cpu;
use aarch64_cpu::{asm::barrier, registers::*};
use core::arch::global_asm;

// The only code of the harness that touches vector registers, so it has a section of its own.
global_asm!(
    ".section .vector_state, \"ax\"",
    ".arch armv8-a+simd+sve",
    ".global clear_vectors, clear_predicates",
    // A write to a V register also clears the rest of its Z register.
    "clear_vectors:",
    ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
    "movi v\\n\\().2d, #0",
    ".endr",
    "msr fpcr, xzr",
    "msr fpsr, xzr",
    "ret",
    "clear_predicates:",
    ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
    "pfalse p\\n\\().b",
    ".endr",
    "wrffr p0.b",
    "ret",
);

unsafe extern "C" {
    /// The harness is soft-float, so it has nothing in these registers.
    safe fn clear_vectors();
    /// The same, for a core that has SVE.
    fn clear_predicates();
}

/// Before each call, as the general registers are cleared too.
pub(super) fn clear_vector_state() {
    clear_vectors();
    if cpu::has_sve() {
        // SAFETY: the core has SVE.
        unsafe { clear_predicates() };
    }
}

/// Where a kernel's thread-local variables are.
pub fn thread_pointer() -> u64 {
    TPIDR_EL0.get()
}

/// Before each sample. Its constructors and its set-up may then change these for the kernel.
pub fn reset_for_sample(thread_pointer: u64) {
    TPIDR_EL0.set(thread_pointer);
    TPIDRRO_EL0.set(0);
    CNTV_CTL_EL0.set(0);
    cpu::restore_controls();
    barrier::isb(barrier::SY); // A new length of vectors takes effect only here.
}
