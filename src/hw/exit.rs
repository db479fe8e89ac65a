//! The end: last words, and leaving QEMU when we were told that we may.

use super::uart;
use aarch64_cpu::asm::wfe;
use baremeter_protocol::wire::FATAL;
use core::{
    fmt,
    panic::PanicInfo,
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
};
use qemu_exit::{AArch64, QEMUExit};

/// The exit status for "could not measure".
const FAILED: u32 = 3;

static SEMIHOSTING: AtomicBool = AtomicBool::new(false);
static DEATHS: AtomicU32 = AtomicU32::new(0);

/// Without a debugger the semihosting call is an undefined instruction, so it is off by default.
pub fn allow_semihosting(allow: bool) {
    SEMIHOSTING.store(allow, Relaxed);
}

/// Ends QEMU with this status if semihosting is allowed, and otherwise returns.
pub fn leave_emulator(status: u32) {
    uart::drain();
    if SEMIHOSTING.load(Relaxed) {
        AArch64::new().exit(status);
    }
}

/// Reports why the firmware cannot go on, and stops. If that faults too, it gives up a step at a time.
pub fn fatal(why: fmt::Arguments) -> ! {
    // Not a read-modify-write: a kernel may have left memory a type on which exclusives fault.
    let deaths = DEATHS.load(Relaxed);
    DEATHS.store(deaths.saturating_add(1), Relaxed);
    if deaths < 2 {
        uart::line(format_args!("\r\n{FATAL}{why}"), uart::send);
    }
    if deaths < 3 {
        leave_emulator(FAILED);
    }
    loop {
        wfe();
    }
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    match info.location() {
        Some(place) => fatal(format_args!("panic at {place}: {}", info.message())),
        None => fatal(format_args!("panic: {}", info.message())),
    }
}
