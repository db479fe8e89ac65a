//! The machine: boot, memory, vectors, UART, cores and the measured window.

/// The address of a symbol of `linker.ld`, relative to the PC: physical before the MMU is on.
macro_rules! symbol {
    ($name:literal) => {{
        let address: u64;
        // SAFETY: it only computes an address.
        unsafe {
            core::arch::asm!(
                concat!("adrp {0}, ", $name),
                concat!("add {0}, {0}, :lo12:", $name),
                out(reg) address,
                options(pure, nomem, nostack),
            )
        };
        address
    }};
}

mod boot;
pub mod cache;
pub mod callee;
pub mod cores;
pub mod cpu;
pub mod exit;
mod generated;
pub mod gic;
pub mod group;
mod heap;
pub mod kernel_space;
pub mod keys;
pub mod memory;
pub mod model;
pub mod overflow;
pub mod program;
pub mod registers;
pub mod snapshot;
pub mod uart;
mod vectors;
pub mod watchdog;
pub mod window;
