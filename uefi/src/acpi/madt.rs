//! The Multiple APIC Description Table, which on Arm lists the cores and the parts of the GIC.

use super::{Fields, Problem};
use alloc::{collections::BTreeSet, vec::Vec};
use baremeter_firmware::platform::board::AFFINITY;
use core::ops::Range;

const FIRST_ENTRY: usize = 44;
/// The types of entry: a core with its CPU interface, the distributor, and a range of redistributors.
const GICC: u8 = 0xb;
const GICD: u8 = 0xc;
const GICR: u8 = 0xe;
/// A GICC's flags. A core that is only "online capable" waits for an operating system that runs ACPI's methods.
const ENABLED: u32 = 1 << 0;
const PERFORMANCE_IS_EDGE: u32 = 1 << 1;
/// A redistributor has two frames of this size, and four in a GICv4.
const FRAME: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interrupt {
    /// Its GSIV, which is the GIC's INTID.
    pub number: u32,
    pub is_edge: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Core {
    pub mpidr: u64,
    /// The PMU's overflow interrupt. Its number is 0 if there is none.
    pub overflow: Interrupt,
    /// The addresses of its GICv2 CPU interface and of its redistributor, or 0.
    cpu_interface: u64,
    redistributor: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GicInterface {
    /// A GICv2's, at the same address for every core.
    CpuInterface(u64),
    /// A GICv3's or a GICv4's. Each range holds one or more.
    Redistributors(Vec<Range<u64>>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gic {
    pub distributor: u64,
    pub interface: GicInterface,
}

#[derive(Clone, Copy)]
struct Distributor {
    base: u64,
    /// 0 leaves it to the operating system to find out.
    version: u8,
}

#[derive(Default)]
pub(super) struct Madt {
    pub cores: Vec<Core>,
    distributor: Option<Distributor>,
    redistributors: Vec<Range<u64>>,
}

impl Madt {
    fn add(&mut self, entry: Fields) -> Result<(), Problem> {
        match entry.u8(0)? {
            GICC if entry.u32(12)? & ENABLED != 0 => self.cores.push(Core {
                mpidr: entry.u64(68)? & AFFINITY,
                overflow: Interrupt {
                    number: entry.u32(20)?,
                    is_edge: entry.u32(12)? & PERFORMANCE_IS_EDGE != 0,
                },
                cpu_interface: frame_address(entry, 32)?,
                redistributor: frame_address(entry, 60)?,
            }),
            GICD => {
                self.distributor =
                    Some(Distributor { base: frame_address(entry, 8)?, version: entry.u8(20)? });
            }
            GICR => {
                let base = frame_address(entry, 4)?;
                self.redistributors.push(base..base + u64::from(entry.u32(12)?));
            }
            _ => {}
        }
        Ok(())
    }

    /// A machine lists its redistributors either in ranges or, if they may be powered down, core by core.
    fn redistributors(&self, frames: u64) -> Option<GicInterface> {
        if !self.redistributors.is_empty() {
            return Some(GicInterface::Redistributors(self.redistributors.clone()));
        }
        if self.cores.iter().any(|core| core.redistributor == 0) {
            return None;
        }
        let each = self.cores.iter().map(|core| core.redistributor..core.redistributor + frames * FRAME);
        Some(GicInterface::Redistributors(each.collect()))
    }

    fn cpu_interface(&self) -> Option<GicInterface> {
        let base = self.cores.first()?.cpu_interface;
        let is_shared = base != 0 && self.cores.iter().all(|core| core.cpu_interface == base);
        is_shared.then_some(GicInterface::CpuInterface(base))
    }

    pub fn gic(&self) -> Option<Gic> {
        let distributor = self.distributor.filter(|distributor| distributor.base != 0)?;
        let interface = match distributor.version {
            0 => self.redistributors(2).or_else(|| self.cpu_interface()),
            1 | 2 => self.cpu_interface(),
            3 => self.redistributors(2),
            4 => self.redistributors(4),
            _ => None,
        };
        Some(Gic { distributor: distributor.base, interface: interface? })
    }
}

/// The address of some of the GIC's registers, which start a page and lie within Arm's 52 bits.
fn frame_address(entry: Fields, offset: usize) -> Result<u64, Problem> {
    let address = entry.u64(offset)?;
    if address % 4096 != 0 || address >= 1 << 52 {
        return Err(Problem::Entry(offset));
    }
    Ok(address)
}

pub(super) fn read(table: Fields) -> Result<Madt, Problem> {
    let mut madt = Madt::default();
    let mut offset = FIRST_ENTRY;
    while offset < table.0.len() {
        let damaged = Problem::Entry(offset);
        let length = usize::from(table.u8(offset + 1).or(Err(damaged))?);
        let entry = table.0.get(offset..offset + length).filter(|_| length >= 2).ok_or(damaged)?;
        madt.add(Fields(entry)).or(Err(damaged))?;
        offset += length;
    }
    if madt.cores.is_empty() {
        return Err(Problem::NoCore);
    }
    let mut seen = BTreeSet::new();
    for core in &madt.cores {
        if !seen.insert(core.mpidr) {
            return Err(Problem::CoreTwice(core.mpidr));
        }
    }
    Ok(madt)
}
