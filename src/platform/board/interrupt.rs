//! The GIC, and the two interrupts that the firmware takes: the console's, through which Ctrl-C reaches a core that
//! is inside a kernel, and each PMU's overflow interrupt, for sampling.

use super::{AFFINITY, Cpu, Flag, Uart, UartKind, device::Device};
use alloc::vec::Vec;
use baremeter_protocol::fdt::{self, Fdt, Node};
use core::ops::Range;

/// The INTIDs that each core has for itself, and those that all share.
pub const PPIS: Range<u32> = 16..32;
pub const SPIS: Range<u32> = 32..1020;

const GIC_V3: &str = "arm,gic-v3";
const GIC_V2: [&str; 4] = ["arm,gic-400", "arm,cortex-a15-gic", "arm,cortex-a9-gic", "arm,cortex-a7-gic"];

/// How a core reaches its side of the interrupt controller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CpuInterface {
    /// A GICv2's, at this physical address.
    Memory(u64),
    /// A GICv3's or a GICv4's. Each core also has a redistributor, somewhere in these regions.
    SystemRegisters { redistributors: Vec<Range<u64>>, stride: Option<u64> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interrupts {
    /// The physical address of the GIC's distributor.
    pub distributor: u64,
    pub cpu_interface: CpuInterface,
    /// The console's INTID, if the tree has its UART and wires that straight to the GIC.
    pub console: Option<u32>,
    /// The INTID of each core's PMU, in the order of the cores.
    pub overflow: Vec<Option<u32>>,
}

/// The first cell is 0 for a shared interrupt and 1 for a core's own, and the second counts those.
fn intid(cells: &[u8]) -> Option<u32> {
    let kind = [SPIS, PPIS].into_iter().nth(fdt::word(cells, 0)? as usize)?;
    kind.start.checked_add(fdt::word(cells, 4)?).filter(|number| kind.contains(number))
}

/// Other PMUs, such as a cluster's, have registers in memory or a list of `cpus`.
fn is_pmu_of_cores(node: Node) -> bool {
    let is_pmu = node.texts("compatible").any(|name| name.ends_with("-pmu") || name.ends_with("-pmuv3"));
    is_pmu && node.property("reg").is_none() && node.property("cpus").is_none()
}

/// A core's place in a property that lists the phandles of cores.
fn place_in(list: &[u8], fdt: Fdt, mpidr: u64) -> Option<usize> {
    let cpus = fdt.root().child("cpus")?;
    let is_own = |cpu: &Node| cpu.reg(cpus).next().is_some_and(|reg| reg.start & AFFINITY == mpidr);
    let phandle = cpus.children().find(is_own)?.property("phandle")?;
    list.chunks(4).position(|listed| listed == phandle)
}

/// The interrupt that a PMU's node gives the core with this number. A PPI is every core's.
fn overflow_of(pmu: &Device, gic: Node, fdt: Fdt, number: usize, cpu: &Cpu) -> Option<u32> {
    let all = pmu.interrupts(gic);
    let first = intid(all.first()?)?;
    if PPIS.contains(&first) {
        return Some(first);
    }
    let place = match pmu.node().property("interrupt-affinity") {
        Some(list) => place_in(list, fdt, cpu.mpidr)?,
        None => number,
    };
    intid(all.get(place)?)
}

impl Interrupts {
    /// `None` unless the tree has a GIC.
    pub fn find(fdt: Fdt, console: Uart, cpus: &[Cpu]) -> Option<Self> {
        let is_gic =
            |node: Node| node.texts("compatible").any(|name| name == GIC_V3 || GIC_V2.contains(&name));
        let gic = Device::all(fdt, is_gic).into_iter().next()?;
        let node = gic.node();
        let cpu_interface = if node.texts("compatible").any(|name| name == GIC_V3) {
            let regions = node.number("#redistributor-regions").unwrap_or(1) as usize;
            CpuInterface::SystemRegisters {
                redistributors: (1..=regions).map_while(|index| gic.addresses(index).ok()).collect(),
                stride: node.number("redistributor-stride").filter(|&stride| stride > 0),
            }
        } else {
            CpuInterface::Memory(gic.address(1).ok()?)
        };
        let uarts = Device::all(fdt, |node| UartKind::of(node).is_some());
        let uart = uarts.iter().find(|device| Uart::of(device).is_ok_and(|uart| uart.base == console.base));
        let console = uart.and_then(|uart| intid(uart.interrupts(node).first()?));
        let pmus = Device::all(fdt, is_pmu_of_cores);
        let overflow = |(number, cpu)| pmus.iter().find_map(|pmu| overflow_of(pmu, node, fdt, number, cpu));
        Some(Self {
            distributor: gic.address(0).ok()?,
            cpu_interface,
            console: console.filter(|number| SPIS.contains(number)),
            overflow: cpus.iter().enumerate().map(overflow).collect(),
        })
    }
}

/// Changes to a UART's registers, each `(register, bits to clear, bits to set)`.
pub type Changes = &'static [(usize, u32, u32)];

/// What has a UART raise its interrupt for a received byte, and for nothing else.
pub fn on_receiving(kind: UartKind) -> Changes {
    match kind {
        // IMSC: RXIM, and RTIM for a FIFO that is below its level.
        UartKind::Pl011 | UartKind::Sbsa => &[(0x38, 0x7ff, 1 << 4 | 1 << 6)],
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
        UartKind::Pl011 | UartKind::Sbsa | UartKind::Cadence | UartKind::Imx => return None,
    };
    Some((Flag { register: 2 << shift, mask: 0xf, value: 0b0111 }, 31 << shift))
}
