//! The exception vectors. Kernels run on SP_EL0 at both levels and the harness on SP_EL1, so the
//! vector alone says whose exception it is: a kernel's ends its window, the harness's is fatal.

use super::exit;
use aarch64_cpu::registers::*;
use baremeter_protocol::fault::{self, Fault};
use core::arch::global_asm;

global_asm!(
    // An interrupt leaves ESR_EL1 as it was, so give it a class that nothing else has.
    ".macro interrupt class, handler",
    ".balign 0x80",
    "msr tpidrro_el0, x30", "mov x30, #\\class", "msr esr_el1, x30", "mrs x30, tpidrro_el0",
    "b \\handler",
    ".endm",

    ".macro vector_group sync, irq, other",
    ".balign 0x80", "b \\sync",
    "interrupt {IRQ}, \\irq",
    "interrupt {FIQ}, \\other",
    ".balign 0x80", "b \\other",
    ".endm",

    ".section .text.vectors, \"ax\"",
    ".balign 0x800",
    ".global vectors",
    "vectors:",
    "vector_group window_trap, window_interrupt, window_fault",      // EL1 on SP_EL0
    "vector_group 1f, 1f, 1f",                                       // EL1 on SP_EL1
    "vector_group window_user_trap, window_interrupt, window_fault", // EL0
    "vector_group window_fault, window_fault, window_fault",         // AArch32
    "1: mrs x0, tpidr_el1", // The stack may be what overflowed.
    "mov sp, x0",
    "b {harness_fault}",
    IRQ = const fault::IRQ,
    FIQ = const fault::FIQ,
    harness_fault = sym harness_fault,
);

/// The last exception that this core took.
pub(super) fn last_fault() -> Fault {
    Fault { esr: ESR_EL1.get(), elr: ELR_EL1.get(), far: FAR_EL1.get() }
}

extern "C" fn harness_fault() -> ! {
    exit::fatal(format_args!("{}", last_fault()))
}
