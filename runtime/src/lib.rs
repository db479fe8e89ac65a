//! What compiled kernels expect of a C library. It is built once, into one object that every kernel is
//! linked with, so a call costs the same from C, C++, Rust and assembly.
//!
//! The linker drops what a kernel does not reach, and the host lets the user's own definitions win.

#![no_std]
#![cfg(target_os = "none")]
#![allow(unsafe_code, reason = "it is all FFI")]
#![allow(clippy::missing_safety_doc, reason = "each function has the contract of its namesake in C or C++")]

mod heap;
mod language;
mod lock;
mod strings;

core::arch::global_asm!(include_str!("bytes.s"), options(raw));

/// A kernel has nowhere to exit to and cannot unwind, so each way to give up is a trap. The firmware
/// reports it with the function's name.
#[inline(always)]
fn trap() -> ! {
    // SAFETY: BRK raises an exception, and the firmware does not come back from it.
    unsafe { core::arch::asm!("brk #1", options(noreturn)) }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    trap()
}
