//! ACPI tables for tests, written field by field in the specification's order.

use crate::memory::Memory;

/// Where the root pointer is. The XSDT and then each other table follow it, a page apart.
pub const RSDP: u64 = 0x8000_0000;
pub const PAGE: usize = 4096;
pub const DISTRIBUTOR: u64 = 0x3000_0000;
pub const REDISTRIBUTORS: u64 = 0x3010_0000;
pub const UART: u64 = 0x1000_0260_0000;

pub struct Ram(pub Vec<u8>);

impl Memory for Ram {
    fn bytes(&self, address: u64, length: usize) -> Option<&[u8]> {
        self.0.get(address.checked_sub(RSDP)? as usize..)?.get(..length)
    }
}

/// Little-endian fields, each a value and its size in bytes.
fn pack(fields: &[(u64, usize)]) -> Vec<u8> {
    fields.iter().flat_map(|&(value, size)| value.to_le_bytes().into_iter().take(size)).collect()
}

/// Sets the byte at `checksum` so that all add up to zero.
pub fn balance(bytes: &mut [u8], checksum: usize) {
    bytes[checksum] = 0;
    bytes[checksum] = (bytes.iter().map(|&byte| u32::from(byte)).sum::<u32>() as u8).wrapping_neg();
}

pub fn table(signature: &[u8; 4], body: &[u8]) -> Vec<u8> {
    let length_and_revision = pack(&[(36 + body.len() as u64, 4), (6, 1), (0, 1)]);
    let mut table = [signature, &length_and_revision[..], b"VENDOR", b"PLATFORM", &[0; 12], body].concat();
    balance(&mut table, 9);
    table
}

#[derive(Clone, Copy)]
pub struct Gicc {
    pub flags: u64,
    pub performance_interrupt: u64,
    pub cpu_interface: u64,
    pub redistributor: u64,
    pub mpidr: u64,
}

impl Gicc {
    /// An enabled core whose PMU raises PPI 7.
    pub fn new(mpidr: u64) -> Self {
        Self { flags: 1, performance_interrupt: 23, cpu_interface: 0, redistributor: 0, mpidr }
    }

    pub fn entry(self) -> Vec<u8> {
        let identity = pack(&[(0xb, 1), (80, 1), (0, 2), (0, 4), (0, 4), (self.flags, 4)]);
        let parking = pack(&[(0, 4), (self.performance_interrupt, 4), (0, 8)]);
        let interfaces = pack(&[(self.cpu_interface, 8), (0, 8), (0, 8), (25, 4), (self.redistributor, 8)]);
        [identity, parking, interfaces, pack(&[(self.mpidr, 8), (0, 4)])].concat()
    }
}

pub fn gicd(version: u64) -> Vec<u8> {
    pack(&[(0xc, 1), (24, 1), (0, 2), (0, 4), (DISTRIBUTOR, 8), (0, 4), (version, 1), (0, 3)])
}

pub fn gicr(base: u64, size: u64) -> Vec<u8> {
    pack(&[(0xe, 1), (16, 1), (0, 2), (base, 8), (size, 4)])
}

pub fn madt(entries: &[Vec<u8>]) -> Vec<u8> {
    table(b"APIC", &[vec![0; 8], entries.concat()].concat())
}

pub fn fadt(arm_boot_flags: u8) -> Vec<u8> {
    let mut body = [0; 276 - 36];
    body[129 - 36] = arm_boot_flags;
    table(b"FACP", &body)
}

/// A UART at [`UART`] with INTID 98.
pub fn spcr(interface: u64, register_bits: u64, access_size: u64) -> Vec<u8> {
    let address = pack(&[(0, 1), (register_bits, 1), (0, 1), (access_size, 1), (UART, 8)]);
    let interrupt = pack(&[(8, 1), (0, 1), (98, 4)]);
    table(b"SPCR", &[pack(&[(interface, 1), (0, 3)]), address, interrupt, vec![0; 22]].concat())
}

/// The MADT, FADT and SPCR of a machine with two cores, a GICv3, PSCI by SMC, and a PL011.
pub fn server() -> [Vec<u8>; 3] {
    let cores = [0, 0x1_0001_0000].map(|mpidr| Gicc::new(mpidr).entry());
    [madt(&[&cores[..], &[gicd(3), gicr(REDISTRIBUTORS, 0x4_0000)]].concat()), fadt(1), spcr(3, 32, 3)]
}

/// Memory with these tables in it, and an XSDT and a root pointer that lead to them.
pub fn ram_with(tables: &[Vec<u8>]) -> Ram {
    let address = |page: usize| RSDP + (page * PAGE) as u64;
    let entries: Vec<_> = (0..tables.len()).map(|index| (address(2 + index), 8)).collect();
    let pointers = pack(&[(2, 1), (0, 4), (36, 4), (address(1), 8), (0, 4)]);
    let mut rsdp = [b"RSD PTR \0VENDOR", &pointers[..]].concat();
    balance(&mut rsdp[..20], 8);
    balance(&mut rsdp, 32);
    let mut bytes = Vec::new();
    for part in [rsdp, table(b"XSDT", &pack(&entries))].iter().chain(tables) {
        bytes.extend(part);
        bytes.resize(bytes.len().next_multiple_of(PAGE), 0);
    }
    Ram(bytes)
}
