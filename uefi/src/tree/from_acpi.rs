//! Says what ACPI's tables say, in the bindings that Linux documents for device trees.

use super::writer::Writer;
use crate::acpi::{Console, Core, Description, Gic, GicInterface, Interrupt};
use alloc::{format, vec, vec::Vec};
use baremeter_firmware::platform::board::{
    Conduit, UartKind,
    interrupt::{PPIS, SPIS},
};
use core::iter;

const GIC_PHANDLE: u32 = 1;
/// The cores' phandles follow it.
const FIRST_CORE_PHANDLE: u32 = 2;

/// The three cells that describe an interrupt to a GIC: its kind, its number among that kind, and its trigger.
fn specifier(interrupt: Interrupt) -> Option<[u32; 3]> {
    const RISING_EDGE: u32 = 1;
    const HIGH_LEVEL: u32 = 4;
    let trigger = if interrupt.is_edge { RISING_EDGE } else { HIGH_LEVEL };
    match interrupt.number {
        number if SPIS.contains(&number) => Some([0, number - SPIS.start, trigger]),
        number if PPIS.contains(&number) => Some([1, number - PPIS.start, trigger]),
        _ => None,
    }
}

fn add_cores(tree: &mut Writer, machine: &Description) {
    tree.node("cpus", |tree| {
        tree.cells("#address-cells", &[2]);
        tree.cells("#size-cells", &[0]);
        for (core, phandle) in machine.cores.iter().zip(FIRST_CORE_PHANDLE..) {
            tree.node(&format!("cpu@{:x}", core.mpidr), |tree| {
                tree.text("device_type", "cpu");
                tree.text("compatible", "arm,armv8");
                tree.wide_cells("reg", &[core.mpidr]);
                tree.cells("phandle", &[phandle]);
                if machine.psci.is_some() {
                    tree.text("enable-method", "psci");
                }
            });
        }
    });
    if let Some(conduit) = machine.psci {
        tree.node("psci", |tree| {
            tree.text("compatible", "arm,psci-0.2");
            tree.text("method", if conduit == Conduit::Hvc { "hvc" } else { "smc" });
        });
    }
}

fn add_gic(tree: &mut Writer, gic: &Gic) {
    tree.node(&format!("interrupt-controller@{:x}", gic.distributor), |tree| {
        tree.property("interrupt-controller", &[]);
        tree.cells("#interrupt-cells", &[3]);
        tree.cells("#address-cells", &[0]);
        tree.cells("phandle", &[GIC_PHANDLE]);
        // ACPI gives no size for a distributor or a CPU interface. These are the architecture's.
        match &gic.interface {
            GicInterface::CpuInterface(base) => {
                tree.text("compatible", "arm,gic-400");
                tree.wide_cells("reg", &[gic.distributor, 0x1000, *base, 0x2000]);
            }
            GicInterface::Redistributors(ranges) => {
                tree.text("compatible", "arm,gic-v3");
                tree.cells("#redistributor-regions", &[ranges.len() as u32]);
                let mut reg = vec![gic.distributor, 0x1_0000];
                reg.extend(ranges.iter().flat_map(|range| [range.start, range.end - range.start]));
                tree.wide_cells("reg", &reg);
            }
        }
    });
}

/// A tree can give all the PMUs one PPI, or each its own SPI. With anything else there is no node.
fn add_pmu(tree: &mut Writer, cores: &[Core]) {
    let Some(first) = cores.first() else { return };
    let is_one_ppi =
        PPIS.contains(&first.overflow.number) && cores.iter().all(|core| core.overflow == first.overflow);
    let are_spis = cores.iter().all(|core| SPIS.contains(&core.overflow.number));
    if !is_one_ppi && !are_spis {
        return;
    }
    let described = if is_one_ppi { &cores[..1] } else { cores };
    let interrupts: Vec<u32> =
        described.iter().filter_map(|core| specifier(core.overflow)).flatten().collect();
    tree.node("pmu", |tree| {
        tree.text("compatible", "arm,armv8-pmuv3");
        tree.cells("interrupts", &interrupts);
        if are_spis {
            tree.cells("interrupt-affinity", &(FIRST_CORE_PHANDLE..).take(cores.len()).collect::<Vec<_>>());
        }
    });
}

fn add_console(tree: &mut Writer, console: Console, has_gic: bool) {
    let Console { uart, interrupt } = console;
    let name = format!("serial@{:x}", uart.base);
    tree.node("chosen", |tree| tree.text("stdout-path", &format!("/{name}")));
    tree.node(&name, |tree| {
        let compatible = match uart.kind {
            UartKind::Pl011 => "arm,pl011",
            UartKind::Sbsa => "arm,sbsa-uart",
            UartKind::Ns16550 | UartKind::Ns16550Wide => "ns16550a",
            UartKind::Cadence => "cdns,uart-r1p12",
            UartKind::Imx => "fsl,imx21-uart",
        };
        tree.text("compatible", compatible);
        tree.wide_cells("reg", &[uart.base, 0x100]);
        if uart.kind == UartKind::Ns16550Wide {
            tree.cells("reg-shift", &[2]);
            tree.cells("reg-io-width", &[4]);
        }
        if has_gic
            && let Some(cells) = interrupt.and_then(|number| specifier(Interrupt { number, is_edge: false }))
        {
            tree.cells("interrupts", &cells);
        }
    });
}

/// A tree of all but the RAM and the boot arguments, which [`super::completed`] adds.
pub fn from_acpi(machine: &Description) -> Vec<u8> {
    Writer::tree(iter::empty(), |tree| {
        // The firmware does not call a simulator's counts `hardware`.
        tree.text("compatible", if machine.is_simulator { "arm,fvp-base" } else { "baremeter,acpi" });
        tree.cells("#address-cells", &[2]);
        tree.cells("#size-cells", &[2]);
        if let Some(gic) = &machine.gic {
            tree.cells("interrupt-parent", &[GIC_PHANDLE]);
            add_gic(tree, gic);
            add_pmu(tree, &machine.cores);
        }
        add_cores(tree, machine);
        if let Ok(console) = machine.console {
            add_console(tree, console, machine.gic.is_some());
        }
    })
}
