//! Finds the console, and says where each kind of UART keeps its data and status.

use super::{Error, device::Device};
use alloc::{format, string::String};
use baremeter_protocol::{
    fdt::{Fdt, Node},
    input::{BadInput, number, unknown_word},
};
use core::str::FromStr;
use strum::{Display, EnumString, IntoStaticStr, VariantNames};

/// A family of UARTs, by its name in `baremeter.console=`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString, IntoStaticStr, VariantNames,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive, const_into_str)]
#[strum(parse_err_ty = BadInput, parse_err_fn = unknown_word::<Self>)]
pub enum UartKind {
    Pl011,
    /// The generic UART of Arm's base system architecture: a PL011 without its control registers.
    Sbsa,
    /// A 16550 with byte registers.
    #[strum(serialize = "16550")]
    Ns16550,
    /// A 16550 with 32-bit registers: DesignWare, and the Raspberry Pi's mini UART.
    #[strum(serialize = "16550-32")]
    Ns16550Wide,
    Cadence,
    Imx,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Uart {
    pub kind: UartKind,
    /// Its physical address.
    pub base: u64,
}

/// A condition that holds when `register & mask == value`.
#[derive(Clone, Copy)]
pub struct Flag {
    pub register: usize,
    pub mask: u32,
    pub value: u32,
}

/// The offsets of a UART's registers.
pub struct Layout {
    /// Registers take 32-bit accesses, not bytes.
    pub wide: bool,
    pub transmit: usize,
    pub receive: usize,
    pub can_transmit: Flag,
    pub has_received: Flag,
    pub is_drained: Flag,
    /// For a UART that no boot loader has set up: unless `is_on` holds, each `(register, bits to
    /// clear, bits to set)` is applied. The baud rate is never touched.
    pub is_on: Flag,
    pub switch_on: &'static [(usize, u32, u32)],
}

const fn set(register: usize, mask: u32) -> Flag {
    Flag { register, mask, value: mask }
}

const fn clear(register: usize, mask: u32) -> Flag {
    Flag { register, mask, value: 0 }
}

impl UartKind {
    pub fn layout(self) -> Layout {
        match self {
            Self::Pl011 => Layout {
                wide: true,
                transmit: 0,
                receive: 0,
                can_transmit: clear(0x18, 1 << 5), // FR.TXFF
                has_received: clear(0x18, 1 << 4), // FR.RXFE
                is_drained: clear(0x18, 1 << 3),   // FR.BUSY
                is_on: set(0x30, 0x301),           // CR.UARTEN, TXE, RXE
                switch_on: &[(0x30, 0, 0x301)],
            },
            // It is always on, so this condition on FR always holds.
            Self::Sbsa => Layout { is_on: set(0x18, 0), switch_on: &[], ..Self::Pl011.layout() },
            Self::Ns16550 | Self::Ns16550Wide => {
                let wide = self == Self::Ns16550Wide;
                let lsr = if wide { 5 << 2 } else { 5 };
                Layout {
                    wide,
                    transmit: 0,
                    receive: 0,
                    can_transmit: set(lsr, 1 << 5), // THRE
                    has_received: set(lsr, 1 << 0), // DR
                    is_drained: set(lsr, 1 << 6),   // TEMT
                    is_on: set(lsr, 0),
                    switch_on: &[],
                }
            }
            Self::Cadence => Layout {
                wide: true,
                transmit: 0x30,
                receive: 0x30,
                can_transmit: clear(0x2c, 1 << 4), // SR.TXFULL
                has_received: clear(0x2c, 1 << 1), // SR.RXEMPTY
                is_drained: Flag { register: 0x2c, mask: 1 << 3 | 1 << 11, value: 1 << 3 }, // TXEMPTY, not TXACTIVE
                is_on: Flag { register: 0, mask: 0x3c, value: 0x14 }, // CR.RXEN and TXEN, not RXDIS or TXDIS
                switch_on: &[(0, 0x28, 0x14)],
            },
            Self::Imx => Layout {
                wide: true,
                transmit: 0x40,
                receive: 0,
                can_transmit: clear(0xb4, 1 << 4), // UTS.TXFULL
                has_received: clear(0xb4, 1 << 5), // UTS.RXEMPTY
                is_drained: set(0x98, 1 << 3),     // USR2.TXDC
                is_on: set(0x84, 0b110),           // UCR2.TXEN, RXEN
                switch_on: &[(0x80, 0, 1), (0x84, 0, 0b111)],
            },
        }
    }

    /// It knows the names that Linux's early console knows for these kinds, on arm64.
    pub(super) fn of(node: Node) -> Option<Self> {
        let kind = node.texts("compatible").find_map(|compatible| match compatible {
            "arm,pl011" | "arm,pl011-axi" => Some(Self::Pl011),
            "arm,sbsa-uart" => Some(Self::Sbsa),
            // Their registers are 4 bytes apart, whether or not their nodes have a reg-shift.
            "brcm,bcm2835-aux-uart" | "brcm,bcm7271-uart" | "mediatek,mt6577-uart" => Some(Self::Ns16550Wide),
            "mrvl,mmp-uart" | "mrvl,pxa-uart" | "socionext,uniphier-uart" => Some(Self::Ns16550Wide),
            "ti,am654-uart" | "ti,omap2-uart" | "ti,omap3-uart" | "ti,omap4-uart" => Some(Self::Ns16550Wide),
            "ns16550" | "ns16550a" | "nvidia,tegra20-uart" | "snps,dw-apb-uart" => {
                match node.number("reg-shift").unwrap_or(0) {
                    0 => Some(Self::Ns16550),
                    2 => Some(Self::Ns16550Wide),
                    _ => None,
                }
            }
            "cdns,uart-r1p12" | "cdns,uart-r1p8" | "xlnx,xuartps" | "xlnx,zynqmp-uart" => Some(Self::Cadence),
            "fsl,imx6q-uart" | "fsl,imx21-uart" => Some(Self::Imx),
            _ => None,
        });
        kind.filter(|&kind| kind == Self::Ns16550 || node.property("big-endian").is_none())
    }
}

fn device_named<'a>(fdt: Fdt<'a>, name: &str) -> Result<Device<'a>, &'static str> {
    let aliases = fdt.root().child("aliases");
    let path = if name.starts_with('/') { Some(name) } else { aliases.and_then(|all| all.text(name)) };
    path.ok_or("is not an alias").and_then(|path| Device::at(fdt, path).ok_or("does not exist"))
}

/// The alias of the UART that a tree of Rockchip's lends to their debugger. That UART is the boot loader's console,
/// and is marked as disabled only to keep Linux's own driver off it.
fn lent_to_debugger(fdt: Fdt) -> Option<String> {
    let is_debugger = |node: Node| node.texts("compatible").any(|name| name == "rockchip,fiq-debugger");
    let number = Device::all(fdt, is_debugger).first()?.node().number("rockchip,serial-id")?;
    Some(format!("serial{number}"))
}

/// The tree's console and its name. That is the first there is of: the node that `/chosen/stdout-path` names, the
/// UART of Rockchip's debugger, the alias `serial0`, and a tree's only UART.
fn stdout_device(fdt: Fdt<'_>) -> (String, Result<Device<'_>, &'static str>) {
    let chosen = fdt.root().child("chosen");
    let named = chosen.and_then(|chosen| chosen.text("stdout-path").or(chosen.text("linux,stdout-path")));
    let named = named.map(|text| text.split_once(':').map_or(text, |(name, _options)| name));
    if let Some(name) = named.map(String::from).or_else(|| lent_to_debugger(fdt)) {
        let device = device_named(fdt, &name);
        return (name, device);
    }
    let only_uart = || {
        let mut all = Device::all(fdt, |node| UartKind::of(node).is_some());
        all.pop().filter(|_| all.is_empty()).ok_or("is not an alias, and the tree has no stdout-path")
    };
    ("serial0".into(), device_named(fdt, "serial0").or_else(|_| only_uart()))
}

/// The tree's console even if it is disabled, for a message that offers it to the user.
pub fn intended_console(fdt: Fdt) -> Option<Uart> {
    Uart::of(&stdout_device(fdt).1.ok()?).ok()
}

/// What the tree's console is compatible with, if we have no driver for it. No boot loader can mend that.
pub fn unknown_console(fdt: Fdt) -> Option<String> {
    let node = stdout_device(fdt).1.ok()?.node();
    node.text("compatible").filter(|_| UartKind::of(node).is_none()).map(String::from)
}

impl Uart {
    pub(super) fn of(device: &Device) -> Result<Self, &'static str> {
        let node = device.node();
        let kind = UartKind::of(node).ok_or("is not a PL011, 16550, Cadence or i.MX UART")?;
        Ok(Self { kind, base: device.address(0)?.wrapping_add(node.number("reg-offset").unwrap_or(0)) })
    }

    pub(super) fn from_stdout_path(fdt: Fdt) -> Result<Self, Error> {
        let (name, device) = stdout_device(fdt);
        let lent = || Self::of(&device_named(fdt, &lent_to_debugger(fdt)?).ok()?).ok();
        let usable = |device: Device| match Self::of(&device) {
            uart if device.node().is_enabled() || uart.is_ok_and(|uart| lent() == Some(uart)) => uart,
            // It may have no clock, and then the first access would hang the board.
            _ => Err("is disabled"),
        };
        device.and_then(usable).map_err(|problem| Error::Console { path: name, problem })
    }
}

/// `KIND,ADDRESS`, as in `pl011,0x1c00030000`.
impl FromStr for Uart {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let (kind, base) = text.split_once(',').ok_or_else(|| bad!("expected KIND,ADDRESS, not `{text}`"))?;
        Ok(Self { kind: kind.parse()?, base: number(base)? })
    }
}
