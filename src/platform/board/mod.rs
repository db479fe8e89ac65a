//! What the device tree says of the board: RAM, reservations, cores and the console.
//! Touches no hardware, and gives an error, never a panic, for any tree.

mod device;
pub mod interrupt;
pub mod options;
mod uart;

use alloc::{string::String, vec::Vec};
use baremeter_protocol::{
    fdt::{Fdt, Node},
    model::ModelInfo,
    placement::MAX_CORES,
};
use core::ops::Range;
use device::Device;
pub use options::Options;
pub use uart::*;

/// The affinity fields of MPIDR_EL1. Together they name a core; Aff0 alone does not.
pub const AFFINITY: u64 = 0xff_00ff_ffff;

/// RAM that is secure or missing although trees do not always say so, by the start of a name in the
/// root's `compatible`. Touching it hangs the board. From U-Boot's and Trusted Firmware's sources.
const UNLISTED_CARVE_OUTS: [(&str, Range<u64>); 9] = [
    // Trusted Firmware, and OP-TEE.
    ("rockchip,", 0..0x20_0000),
    ("rockchip,", 0x840_0000..0xa40_0000),
    ("fsl,imx8mp", 0x5600_0000..0x5800_0000),
    ("fsl,imx8mm", 0xbe00_0000..0xc000_0000),
    ("fsl,imx8mq", 0xfe00_0000..0x1_0000_0000),
    ("xlnx,zynqmp", 0..0x8_0000),
    ("arm,fvp", 0xfc00_0000..0x1_0000_0000),
    // Holes.
    ("rockchip,rk3588", 0x3_fc00_0000..0x3_fc50_0000),
    ("rockchip,rk3588", 0x3_fff0_0000..0x4_0000_0000),
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the console {path} {problem}; name one with the boot argument baremeter.console=KIND,ADDRESS")]
    Console { path: String, problem: &'static str },
    #[error("the device tree lists no core")]
    NoCore,
}

/// The instruction that reaches PSCI firmware.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conduit {
    Hvc,
    Smc,
}

/// How a core is started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Psci,
    /// It waits for an entry point to be written to this physical address.
    SpinTable(u64),
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    pub mpidr: u64,
    pub start: Start,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Board {
    pub ram: Vec<Range<u64>>,
    /// `/memreserve/`, `/reserved-memory`, the initrd, and what such a chip is known to keep.
    pub reserved: Vec<Range<u64>>,
    /// In the tree's order, which gives each core its number.
    pub cpus: Vec<Cpu>,
    pub psci: Option<Conduit>,
    pub model: Option<ModelInfo>,
    /// It is one of Arm's simulators, which can count cache events without being silicon.
    pub simulator: bool,
}

/// The console that the boot arguments name, or else the tree.
pub fn console(fdt: Fdt, options: &Options) -> Result<Uart, Error> {
    options.console.map_or_else(|| Uart::from_stdout_path(fdt), Ok)
}

/// Where the boot loader has put an initrd.
pub fn initrd(fdt: Fdt) -> Option<Range<u64>> {
    let chosen = fdt.root().child("chosen")?;
    Some(chosen.number("linux,initrd-start")?..chosen.number("linux,initrd-end")?)
}

/// The addresses of the i.MX watchdogs, one of which U-Boot may have started.
pub fn watchdogs(fdt: Fdt) -> Vec<u64> {
    let found = Device::all(fdt, |node| node.texts("compatible").any(|name| name == "fsl,imx21-wdt"));
    found.iter().filter_map(|device| device.address(0).ok()).collect()
}

impl Board {
    pub fn new(fdt: Fdt) -> Result<Self, Error> {
        let root = fdt.root();
        let memory = root.children().filter(|node| node.text("device_type") == Some("memory"));
        let carve_outs =
            root.child("reserved-memory").into_iter().flat_map(|parent| ranges(parent.children(), parent));
        let is_a = |family: &str| root.texts("compatible").any(|name| name.starts_with(family));
        let unlisted = UNLISTED_CARVE_OUTS.into_iter().filter(|known| is_a(known.0)).map(|known| known.1);

        let cpus = root.child("cpus").map(cpus).unwrap_or_default();
        if cpus.is_empty() {
            return Err(Error::NoCore);
        }
        let psci = root.child("psci").or_else(|| root.child("firmware")?.child("psci"));
        Ok(Self {
            ram: ranges(memory, root).collect(),
            reserved: fdt.reservations().chain(carve_outs).chain(initrd(fdt)).chain(unlisted).collect(),
            cpus,
            psci: match psci.filter(|node| node.is_enabled()).and_then(|node| node.text("method")) {
                Some("hvc") => Some(Conduit::Hvc),
                Some("smc") => Some(Conduit::Smc),
                _ => None,
            },
            model: ModelInfo::read(fdt),
            simulator: ["arm,fvp", "arm,foundation", "arm,rtsm"].into_iter().any(is_a),
        })
    }

    /// Keeps the first cores, as many as the firmware has stacks for. The one that has booted, by its affinity, takes
    /// the last place if it is not among them.
    pub fn keep_first_cores(&mut self, boot_core: u64) {
        if let Some(index @ MAX_CORES..) = self.cpus.iter().position(|cpu| cpu.mpidr == boot_core) {
            self.cpus.swap(MAX_CORES - 1, index);
        }
        self.cpus.truncate(MAX_CORES);
    }
}

/// The `reg` entries of the enabled `nodes`, less the empty ones that boot loaders fill in.
fn ranges<'a>(nodes: impl Iterator<Item = Node<'a>>, parent: Node<'a>) -> impl Iterator<Item = Range<u64>> {
    nodes
        .filter(|node| node.is_enabled())
        .flat_map(move |node| node.reg(parent))
        .filter(|range| !range.is_empty())
}

fn cpus(parent: Node) -> Vec<Cpu> {
    // For a CPU, "disabled" only means that it is not running yet.
    let usable = |node: &Node| node.text("device_type") == Some("cpu") && node.text("status") != Some("fail");
    let cpu = |node: Node| {
        let start = match (node.text("enable-method"), node.number("cpu-release-addr")) {
            (Some("psci"), _) => Start::Psci,
            (Some("spin-table"), Some(release)) if release % 8 == 0 => Start::SpinTable(release),
            _ => Start::Unknown,
        };
        Some(Cpu { mpidr: node.reg(parent).next()?.start & AFFINITY, start })
    };
    parent.children().filter(usable).filter_map(cpu).collect()
}
