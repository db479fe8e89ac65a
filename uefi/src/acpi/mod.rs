//! Reads the three ACPI tables that the firmware needs: the MADT for cores and the GIC, the FADT for PSCI,
//! and the SPCR for the console. It gives an error, never a panic, for any bytes.
//!
//! Offsets are those of ACPI 6.5, section 5.2.

#[cfg(test)]
pub(crate) mod example;
mod madt;
mod spcr;
#[cfg(test)]
mod tests;

use crate::memory::Memory;
use alloc::vec::Vec;
use baremeter_firmware::platform::board::Conduit;
pub use madt::{Core, Gic, GicInterface, Interrupt};
pub use spcr::Console;

/// The header that every table starts with.
const HEADER_SIZE: usize = 36;
/// Enough for a MADT of ten thousand cores.
const MAX_TABLE_SIZE: usize = 1 << 20;
/// How the tables of Arm's simulators name the platform, in their OEM table ID.
const SIMULATORS: [&str; 3] = ["FVP", "RTSM", "ARMSGI"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("is missing")]
    Missing,
    #[error("cannot be read: {0:#x} is outside the memory that holds tables")]
    Outside(u64),
    #[error("is damaged: its signature is wrong")]
    Signature,
    #[error("is damaged: its checksum is wrong")]
    Checksum,
    #[error("is damaged: it gives its length as {0} bytes")]
    Length(usize),
    #[error("is damaged: its entry at offset {0:#x} is not valid")]
    Entry(usize),
    #[error("is older than ACPI 5.1, the first to describe Arm machines")]
    TooOld,
    #[error("lists no enabled core")]
    NoCore,
    #[error("lists the core with MPIDR {0:#x} twice")]
    CoreTwice(u64),
    #[error("says that the serial console is switched off")]
    ConsoleOff,
    #[error("names a UART of type {0:#x}, which is not a PL011, an SBSA UART or a 16550")]
    UartType(u8),
    #[error("names a UART whose registers are not in memory, aligned, and 1 or 4 bytes apart")]
    UartRegisters,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("ACPI's {table} {problem}")]
pub struct Error {
    pub table: &'static str,
    pub problem: Problem,
}

/// What the tables say of a machine.
#[derive(Debug, PartialEq, Eq)]
pub struct Description {
    /// The enabled ones, in the MADT's order.
    pub cores: Vec<Core>,
    /// `None` if it is not a GICv2, GICv3 or GICv4. The firmware then does without interrupts.
    pub gic: Option<Gic>,
    pub psci: Option<Conduit>,
    /// An error here stops nothing if the boot arguments name a console.
    pub console: Result<Console, Error>,
    pub is_simulator: bool,
}

/// A table, or an entry of one. Its fields are little-endian, and need not be aligned.
#[derive(Clone, Copy)]
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn array<const N: usize>(self, offset: usize) -> Result<[u8; N], Problem> {
        self.0.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or(Problem::Length(self.0.len()))
    }

    fn u8(self, offset: usize) -> Result<u8, Problem> {
        self.array(offset).map(u8::from_le_bytes)
    }

    fn u32(self, offset: usize) -> Result<u32, Problem> {
        self.array(offset).map(u32::from_le_bytes)
    }

    fn u64(self, offset: usize) -> Result<u64, Problem> {
        self.array(offset).map(u64::from_le_bytes)
    }
}

fn fields_at(memory: &dyn Memory, address: u64, length: usize) -> Result<Fields<'_>, Problem> {
    memory.bytes(address, length).map(Fields).ok_or(Problem::Outside(address))
}

fn check_sum(bytes: &[u8]) -> Result<(), Problem> {
    match bytes.iter().fold(0u8, |sum, &byte| sum.wrapping_add(byte)) {
        0 => Ok(()),
        _ => Err(Problem::Checksum),
    }
}

/// The XSDT's address, from the root pointer.
fn read_rsdp(memory: &dyn Memory, address: u64) -> Result<u64, Problem> {
    /// Its size in ACPI 1.0, which the first checksum covers, and since then.
    const FIRST_SIZE: usize = 20;
    const SIZE: usize = 36;
    let first = fields_at(memory, address, FIRST_SIZE)?;
    if &first.array(0)? != b"RSD PTR " {
        return Err(Problem::Signature);
    }
    check_sum(first.0)?;
    if first.u8(15)? < 2 {
        return Err(Problem::TooOld);
    }
    let whole = fields_at(memory, address, SIZE)?;
    check_sum(whole.0)?;
    whole.u64(24)
}

/// A whole table, once its signature, its length and its checksum have been checked.
fn table_at<'a>(memory: &'a dyn Memory, address: u64, signature: &[u8; 4]) -> Result<Fields<'a>, Problem> {
    let header = fields_at(memory, address, HEADER_SIZE)?;
    if &header.array(0)? != signature {
        return Err(Problem::Signature);
    }
    let length = header.u32(4)? as usize;
    if !(HEADER_SIZE..=MAX_TABLE_SIZE).contains(&length) {
        return Err(Problem::Length(length));
    }
    let table = memory.bytes(address, length).ok_or(Problem::Length(length))?;
    check_sum(table)?;
    Ok(Fields(table))
}

/// The first table with this signature that the XSDT lists. Damage to any other does not matter.
fn find<'a>(memory: &'a dyn Memory, xsdt: Fields, signature: &[u8; 4]) -> Result<Fields<'a>, Problem> {
    let addresses = xsdt.0[HEADER_SIZE..].as_chunks().0.iter().map(|entry| u64::from_le_bytes(*entry));
    let mut why_not = Problem::Missing;
    for address in addresses.filter(|&address| address != 0) {
        match table_at(memory, address, signature) {
            Err(Problem::Signature) => {}
            // That entry may have been the table's.
            Err(outside @ Problem::Outside(_)) => why_not = outside,
            found => return found,
        }
    }
    Err(why_not)
}

fn read_psci(fadt: Fields) -> Result<Option<Conduit>, Problem> {
    const ARM_BOOT_ARCH: usize = 129;
    const PSCI_COMPLIANT: u8 = 1 << 0;
    const PSCI_USE_HVC: u8 = 1 << 1;
    let flags = fadt.u8(ARM_BOOT_ARCH)?;
    if flags & PSCI_COMPLIANT == 0 {
        return Ok(None);
    }
    Ok(Some(if flags & PSCI_USE_HVC == 0 { Conduit::Smc } else { Conduit::Hvc }))
}

fn is_of_a_simulator(table: Fields) -> bool {
    let oem_table_id = str::from_utf8(&table.0[16..24]).unwrap_or_default();
    SIMULATORS.iter().any(|name| oem_table_id.contains(name))
}

/// Reads the tables that the root pointer at `rsdp` leads to.
pub fn read(memory: &dyn Memory, rsdp: u64) -> Result<Description, Error> {
    let of = |table| move |problem| Error { table, problem };
    let xsdt = read_rsdp(memory, rsdp).map_err(of("RSDP"))?;
    let xsdt = table_at(memory, xsdt, b"XSDT").map_err(of("XSDT"))?;
    let madt = find(memory, xsdt, b"APIC").and_then(madt::read).map_err(of("MADT"))?;
    let fadt = find(memory, xsdt, b"FACP").map_err(of("FADT"))?;
    Ok(Description {
        gic: madt.gic(),
        cores: madt.cores,
        psci: read_psci(fadt).map_err(of("FADT"))?,
        console: find(memory, xsdt, b"SPCR").and_then(spcr::read).map_err(of("SPCR")),
        is_simulator: is_of_a_simulator(fadt),
    })
}
