//! The Serial Port Console Redirection table, which names the UART that UEFI has set up.

use super::{Fields, Problem};
use baremeter_firmware::platform::board::{Uart, UartKind};

/// The types of interface, from Microsoft's Debug Port Table 2.
const FULL_16550: u8 = 0x00;
const SUBSET_16550: u8 = 0x01;
const PL011: u8 = 0x03;
const NVIDIA_16550: u8 = 0x05;
const SBSA_32_BIT: u8 = 0x0d;
const SBSA: u8 = 0x0e;
const DESCRIBED_16550: u8 = 0x12;

const SYSTEM_MEMORY: u8 = 0;
/// In the interrupt's type.
const IS_WIRED_TO_A_GIC: u8 = 1 << 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Console {
    pub uart: Uart,
    /// Its INTID.
    pub interrupt: Option<u32>,
}

/// Which of the two kinds a 16550 is, by the width of its registers and the size of an access.
fn kind_of_16550(interface: u8, register_bits: u8, access_size: u8) -> Result<UartKind, Problem> {
    let bits_apart = match access_size {
        // Only this type promises that the registers' width is also their spacing.
        _ if interface == DESCRIBED_16550 && register_bits != 0 => register_bits,
        1..=4 => 4 << access_size,
        _ => register_bits,
    };
    match bits_apart {
        0 | 8 => Ok(UartKind::Ns16550),
        32 => Ok(UartKind::Ns16550Wide),
        _ => Err(Problem::UartRegisters),
    }
}

pub(super) fn read(table: Fields) -> Result<Console, Problem> {
    let interface = table.u8(36)?;
    let [address_space, register_bits, _bit_offset, access_size] = table.array(40)?;
    let base = table.u64(44)?;
    if base == 0 {
        return Err(Problem::ConsoleOff);
    }
    let kind = match interface {
        PL011 => UartKind::Pl011,
        SBSA | SBSA_32_BIT => UartKind::Sbsa,
        FULL_16550 | SUBSET_16550 | NVIDIA_16550 | DESCRIBED_16550 => {
            kind_of_16550(interface, register_bits, access_size)?
        }
        other => return Err(Problem::UartType(other)),
    };
    if address_space != SYSTEM_MEMORY || (kind.layout().wide && base % 4 != 0) {
        return Err(Problem::UartRegisters);
    }
    let has_interrupt = table.u8(52)? & IS_WIRED_TO_A_GIC != 0;
    Ok(Console { uart: Uart { kind, base }, interrupt: has_interrupt.then_some(table.u32(54)?) })
}
