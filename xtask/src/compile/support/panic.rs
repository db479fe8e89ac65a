//! Linked with a user's Rust kernel, to turn its panics into faults that the firmware reports.

#![no_std]

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: BRK raises an exception, and the firmware does not come back from it.
    unsafe { core::arch::asm!("brk #1", options(noreturn)) }
}
