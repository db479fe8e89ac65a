//! The console's interrupt, through which Ctrl-C reaches a core that is inside a kernel.

use super::{Flag, Uart, UartKind, device::Device};
use baremeter_protocol::fdt::{self, Fdt};

/// The first shared interrupt, and the first number that is none.
const FIRST_SPI: u64 = 32;
const SPECIAL: u64 = 1020;

/// How a core reaches its side of the interrupt controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CpuInterface {
    /// A GICv2's, at this physical address.
    Memory(u64),
    /// A GICv3's or a GICv4's.
    SystemRegisters,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConsoleInterrupt {
    /// The physical address of the GIC's distributor.
    pub distributor: u64,
    pub cpu_interface: CpuInterface,
    /// Its INTID.
    pub number: u32,
}

impl ConsoleInterrupt {
    /// `None` unless the tree has this UART, and wires it straight to a GIC.
    pub fn find(fdt: Fdt, console: Uart) -> Option<Self> {
        let uarts = Device::all(fdt, |node| UartKind::of(node).is_some());
        let uart =
            uarts.iter().find(|device| Uart::of(device).is_ok_and(|uart| uart.base == console.base))?;
        let (phandle, cells) = uart.interrupt()?;
        let gic = Device::all(fdt, |node| node.property("phandle") == Some(phandle)).pop()?;
        let cpu_interface = gic.node().texts("compatible").find_map(|compatible| match compatible {
            "arm,gic-v3" => Some(CpuInterface::SystemRegisters),
            "arm,gic-400" | "arm,cortex-a15-gic" | "arm,cortex-a9-gic" | "arm,cortex-a7-gic" => {
                gic.address(1).ok().map(CpuInterface::Memory)
            }
            _ => None,
        })?;
        // The first cell is 0 for a shared interrupt, and the second counts those.
        let number = FIRST_SPI + u64::from(fdt::word(cells, 4)?);
        (fdt::word(cells, 0)? == 0 && number < SPECIAL).then_some(Self {
            distributor: gic.address(0).ok()?,
            cpu_interface,
            number: number as u32,
        })
    }
}

/// Changes to a UART's registers, each `(register, bits to clear, bits to set)`.
pub type Changes = &'static [(usize, u32, u32)];

/// What has a UART raise its interrupt for a received byte, and for nothing else.
pub fn on_receiving(kind: UartKind) -> Changes {
    match kind {
        // IMSC: RXIM, and RTIM for a FIFO that is below its level.
        UartKind::Pl011 => &[(0x38, 0x7ff, 1 << 4 | 1 << 6)],
        // IER: received data and line status. MCR: OUT2, which gates the interrupt on some.
        UartKind::Ns16550 => &[(1, 0xf, 0b101), (4, 0, 1 << 3)],
        UartKind::Ns16550Wide => &[(1 << 2, 0xf, 0b101), (4 << 2, 0, 1 << 3)],
        // IDR: all. RXWM: one byte. IER: RTRIG.
        UartKind::Cadence => &[(0x0c, !0, 0x1fff), (0x20, !0, 1), (0x08, !0, 1)],
        // UCR4.DREN.
        UartKind::Imx => &[(0x8c, 0, 1)],
    }
}

/// What lowers it again, besides reading every byte.
pub fn after_receiving(kind: UartKind) -> Changes {
    // ISR.RTRIG stays set until a 1 is written to it.
    if kind == UartKind::Cadence { &[(0x14, !0, 1)] } else { &[] }
}

/// A DesignWare UART also raises it when its line settings were written while it was busy, which a boot loader may
/// have done. This is how IIR shows that, and the offset of USR, a read of which lowers it. No other 16550 has
/// that value in IIR.
pub fn busy_detection(kind: UartKind) -> Option<(Flag, usize)> {
    let shift = match kind {
        UartKind::Ns16550 => 0,
        UartKind::Ns16550Wide => 2,
        UartKind::Pl011 | UartKind::Cadence | UartKind::Imx => return None,
    };
    Some((Flag { register: 2 << shift, mask: 0xf, value: 0b0111 }, 31 << shift))
}
