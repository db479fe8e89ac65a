//! The console: one polled driver for every `UartKind`.
//! It keeps the boot loader's baud rate, takes no lock, and never waits for ever.

use super::{memory::Memory, model};
use baremeter_firmware::platform::board::{
    Flag, Layout, Uart, UartKind,
    interrupt::{self, Changes},
};
use core::fmt;
use spin::Once;

/// Polls of a flag before we give up on it: far longer than a FIFO takes to drain.
const PATIENCE: u32 = 5_000_000;

struct Port {
    base: u64,
    kind: UartKind,
    layout: Layout,
}

static PORT: Once<Port> = Once::new();

impl Port {
    fn read(&self, register: usize) -> u32 {
        let address = self.base as usize + register;
        // SAFETY: `open` mapped the UART as Device memory, and its layout has this register.
        unsafe {
            if self.layout.wide {
                (address as *const u32).read_volatile()
            } else {
                (address as *const u8).read_volatile().into()
            }
        }
    }

    fn write(&self, register: usize, value: u32) {
        let address = self.base as usize + register;
        // SAFETY: as for `read`.
        unsafe {
            if self.layout.wide {
                (address as *mut u32).write_volatile(value);
            } else {
                (address as *mut u8).write_volatile(value as u8);
            }
        }
    }

    /// A register whose every bit is cleared may be write-only, and is not read.
    fn change(&self, changes: Changes) {
        for &(register, clear, set) in changes {
            self.write(register, if clear == !0 { set } else { self.read(register) & !clear | set });
        }
    }

    fn holds(&self, flag: Flag) -> bool {
        self.read(flag.register) & flag.mask == flag.value
    }

    fn wait_for(&self, flag: Flag) {
        (0..PATIENCE).find(|_| self.holds(flag));
    }
}

/// Until this is called, output goes nowhere.
pub fn open(uart: Uart, memory: &mut Memory) {
    let port = PORT.call_once(|| Port {
        base: memory.map_device(uart.base, 0x100),
        kind: uart.kind,
        layout: UartKind::layout(uart.kind),
    });
    if !port.holds(port.layout.is_on) {
        port.change(port.layout.switch_on);
    }
}

/// Has each received byte raise the UART's interrupt.
pub fn interrupt_on_receiving() {
    PORT.get().inspect(|port| port.change(interrupt::on_receiving(port.kind)));
}

/// Lets that interrupt fall, once no byte is left to receive.
pub(super) fn lower_interrupt() {
    let Some(port) = PORT.get() else { return };
    port.change(interrupt::after_receiving(port.kind));
    if let Some((is_raised, status)) = interrupt::busy_detection(port.kind)
        && port.holds(is_raised)
    {
        port.read(status);
    }
}

pub fn send(bytes: &[u8]) {
    let Some(port) = PORT.get().filter(|_| !model::print(bytes)) else { return };
    for &byte in bytes {
        port.wait_for(port.layout.can_transmit);
        port.write(port.layout.transmit, byte.into());
    }
}

pub fn receive() -> Option<u8> {
    let port = PORT.get()?;
    port.holds(port.layout.has_received).then(|| port.read(port.layout.receive) as u8)
}

/// Switches a PL011's FIFOs on, if the boot loader has not. It may drop what has just arrived.
pub fn use_fifo() {
    const UARTLCR_H: usize = 0x2c;
    const FEN: u32 = 1 << 4;
    if let Some(port) =
        PORT.get().filter(|port| port.kind == UartKind::Pl011 && port.read(UARTLCR_H) & FEN == 0)
    {
        drain(); // The line's settings must not change in the middle of a character.
        port.write(UARTLCR_H, port.read(UARTLCR_H) | FEN);
    }
}

/// Waits until the last byte has left, so that powering off does not cut it short.
pub fn drain() {
    if let Some(port) = PORT.get() {
        port.wait_for(port.layout.is_drained);
    }
}

/// Formats a line, and gives `write` its bytes.
pub fn line(text: fmt::Arguments, write: impl FnMut(&[u8])) {
    struct Bytes<F>(F);

    impl<F: FnMut(&[u8])> fmt::Write for Bytes<F> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0(text.as_bytes());
            Ok(())
        }
    }

    fmt::write(&mut Bytes(write), format_args!("{text}\r\n")).ok();
}
