//! The least that runs Rust with caches on QEMU's `virt`, from EL1. Your firmware has its own.

use core::{
    arch::{asm, global_asm},
    fmt,
};

const UART_DATA: *mut u32 = 0x0900_0000 as _;
const PSCI_SYSTEM_OFF: u64 = 0x8400_0008;

/// Attribute 0 is Device memory, and attribute 1 is write-back RAM.
const MAIR: u64 = 0xff00;
/// T0SZ for 39 bits, and EPD1 for no upper half.
const TCR: u64 = (64 - 39) | 1 << 23;
/// M, C and I: the MMU and the caches.
const SCTLR_ON: u64 = 1 << 0 | 1 << 2 | 1 << 12;

#[repr(align(4096))]
struct Table(#[allow(dead_code, reason = "the MMU reads it")] [u64; 512]);

/// Two blocks of 1 GiB at their own addresses: the devices, and RAM.
static TABLE: Table = {
    const ACCESSED_BLOCK: u64 = 1 << 10 | 1;
    const NEVER_EXECUTE: u64 = 3 << 53;
    const ATTRIBUTE_1: u64 = 1 << 2;
    let mut table = [0; 512];
    table[0] = ACCESSED_BLOCK | NEVER_EXECUTE;
    table[1] = 1 << 30 | ACCESSED_BLOCK | ATTRIBUTE_1;
    Table(table)
};

global_asm!(
    ".global _start",
    "_start:",
    "ldr x0, ={MAIR}", "msr mair_el1, x0",
    "ldr x0, ={TCR}", "msr tcr_el1, x0",
    "ldr x0, ={table}", "msr ttbr0_el1, x0",
    "tlbi vmalle1", "dsb nsh", "isb",
    "mrs x0, sctlr_el1", "ldr x1, ={SCTLR_ON}", "orr x0, x0, x1", "msr sctlr_el1, x0", "isb",
    "ldr x0, =1f", "mov sp, x0",
    "b {start}",
    ".pushsection .bss", ".balign 16", ".skip 16384", "1:", ".popsection",
    MAIR = const MAIR,
    TCR = const TCR,
    SCTLR_ON = const SCTLR_ON,
    table = sym TABLE,
    start = sym start,
);

struct Uart;

impl fmt::Write for Uart {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            // SAFETY: `virt` has a PL011 there, which is never full.
            unsafe { UART_DATA.write_volatile(byte.into()) };
        }
        Ok(())
    }
}

extern "C" fn start() -> ! {
    if let Err(error) = crate::main(&mut Uart) {
        fmt::Write::write_fmt(&mut Uart, format_args!("{error}\n")).ok();
    }
    power_off()
}

fn power_off() -> ! {
    // SAFETY: the call does not return.
    unsafe { asm!("hvc #0", in("x0") PSCI_SYSTEM_OFF, options(noreturn)) }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    power_off()
}
