//! Brings two interrupts from a GICv2 or GICv3 to the core that asks for them: the console's, and its own PMU's.
//!
//! Both are level-sensitive and never acknowledged: each stops being pending once its cause has been seen to.
//! Secure firmware has given them to the Non-secure side, as it does for Linux. Where it has not, they do not
//! arrive, which is tried before either is relied on.

mod redistributors;

use super::{cpu, memory::Memory};
use aarch64_cpu::{asm::barrier, registers::*};
use alloc::vec::Vec;
use baremeter_firmware::platform::board::{
    Cpu,
    interrupt::{CpuInterface, Interrupts, SPIS},
};
use core::arch::asm;
use spin::{Once, mutex::SpinMutex};

/// The distributor's registers. A redistributor has those from IGROUPR to ICFGR too, for its core's own interrupts.
const GICD_CTLR: u64 = 0;
const GICD_TYPER: u64 = 0x4;
const GICD_IGROUPR: u64 = 0x80;
const GICD_ISENABLER: u64 = 0x100;
const GICD_ICENABLER: u64 = 0x180;
const GICD_ISPENDR: u64 = 0x200;
const GICD_ICPENDR: u64 = 0x280;
const GICD_ICACTIVER: u64 = 0x380;
const GICD_IPRIORITYR: u64 = 0x400;
const GICD_ITARGETSR: u64 = 0x800;
const GICD_ICFGR: u64 = 0xc00;
const GICD_IROUTER: u64 = 0x6000;
const DISTRIBUTOR_SIZE: u64 = 0x8000;
/// A GICv2's CPU interface.
const GICC_CTLR: u64 = 0;
const GICC_PMR: u64 = 0x4;
const CPU_INTERFACE_SIZE: u64 = 8;

/// In a GICv2's two control registers.
const ENABLE: u32 = 1 << 0;
/// In a GICv3's GICD_CTLR: group 1, affinity routing, and a write that is still taking effect.
const ENABLE_GROUP_1: u32 = 1 << 1;
const ARE: u32 = 1 << 4;
const RWP: u32 = 1 << 31;
const PRIORITY: u32 = 0xa0;
const ANY_PRIORITY: u32 = 0xff;
/// Polls for something that a working GIC does at once.
const PATIENCE: u32 = 20_000;

/// All addresses are virtual.
struct Gic {
    distributor: u64,
    /// A GICv2's. A GICv3 has system registers.
    cpu_interface: Option<u64>,
    console: Option<Line>,
    cores: Vec<CoreLines>,
}

/// What the GIC has for one core.
struct CoreLines {
    affinity: u64,
    /// The registers of its own interrupts. A GICv2's distributor shows each core its own.
    private: Option<u64>,
    overflow: Option<u32>,
}

/// One interrupt: the registers that control it, and its INTID.
#[derive(Clone, Copy)]
struct Line {
    registers: u64,
    number: u32,
}

static GIC: Once<Gic> = Once::new();
/// Neighbouring interrupts share a register, and cores may set theirs up at the same time.
static FIELDS: SpinMutex<()> = SpinMutex::new(());

/// Clears and sets bits of a register that `open` has mapped. Clearing all of them reads nothing.
fn change(address: u64, clear: u32, set: u32) {
    let kept = if clear == !0 { 0 } else { read(address) & !clear };
    // SAFETY: as for `read`.
    unsafe { (address as *mut u32).write_volatile(kept | set) };
}

fn read(address: u64) -> u32 {
    // SAFETY: every address in this module is a GIC's register, which `open` mapped as Device memory.
    unsafe { (address as *const u32).read_volatile() }
}

impl Line {
    /// Its word and shift, in an array of fields of this many bits.
    fn place(self, array: u64, bits: u32) -> (u64, u32) {
        (self.registers + array + u64::from(self.number * bits / 32 * 4), self.number * bits % 32)
    }

    fn set_field(self, array: u64, bits: u32, value: u32) {
        let (word, shift) = self.place(array, bits);
        let _alone = FIELDS.lock();
        change(word, ((1 << bits) - 1) << shift, value << shift);
    }
}

/// A core, as the distributor names it.
#[derive(Clone, Copy)]
pub struct Target(u64);

impl Gic {
    fn is_version_3(&self) -> bool {
        self.cpu_interface.is_none()
    }

    fn set(&self, address: u64, value: u32) {
        change(address, !0, value);
        (0..PATIENCE).find(|_| read(self.distributor + GICD_CTLR) & RWP == 0);
    }

    /// Writes the line's bit alone, in an array where a 1 does something and a 0 nothing.
    fn trigger(&self, line: Line, array: u64) {
        let (word, shift) = line.place(array, 1);
        self.set(word, 1 << shift);
    }

    /// The line must be disabled.
    fn configure(&self, line: Line) {
        self.trigger(line, GICD_ICACTIVER);
        line.set_field(GICD_ICFGR, 2, 0); // Level-sensitive.
        line.set_field(GICD_IPRIORITYR, 8, PRIORITY);
        if self.is_version_3() {
            line.set_field(GICD_IGROUPR, 1, 1);
        }
    }

    fn own_lines(&self) -> Option<&CoreLines> {
        self.cores.iter().find(|core| core.affinity == cpu::affinity())
    }

    fn this_core(&self) -> Target {
        // In a GICv2, each core reads its own bit in the first field.
        Target(if self.is_version_3() {
            cpu::affinity()
        } else {
            u64::from(read(self.distributor + GICD_ITARGETSR) & 0xff)
        })
    }

    /// Sends a shared interrupt to that core. It is taken only where PSTATE unmasks it.
    fn route(&self, line: Line, Target(core): Target) {
        self.trigger(line, GICD_ICENABLER); // It must not move while it may be on its way.
        if self.is_version_3() {
            let router = self.distributor + GICD_IROUTER + 8 * u64::from(line.number);
            self.set(router, core as u32);
            self.set(router + 4, (core >> 32) as u32);
        } else {
            line.set_field(GICD_ITARGETSR, 8, core as u32);
        }
        self.trigger(line, GICD_ISENABLER);
        barrier::dsb(barrier::SY); // No write to the GIC may still be on its way when counting starts.
    }

    fn while_pending<T>(&self, line: Line, work: impl FnOnce() -> T) -> T {
        self.trigger(line, GICD_ISPENDR);
        let result = work();
        self.trigger(line, GICD_ICPENDR);
        result
    }
}

/// Turns every shared interrupt off, and sets the console's up.
pub fn open(interrupts: &Interrupts, cpus: &[Cpu], memory: &mut Memory) {
    const GIC_FIELD: u64 = 0xf << 24;
    let cpu_interface = match interrupts.cpu_interface {
        CpuInterface::Memory(base) => Some(memory.map_device(base, CPU_INTERFACE_SIZE)),
        CpuInterface::SystemRegisters { .. } if ID_AA64PFR0_EL1.get() & GIC_FIELD == 0 => return,
        CpuInterface::SystemRegisters { .. } => None,
    };
    let distributor = memory.map_device(interrupts.distributor, DISTRIBUTOR_SIZE);
    let private = match &interrupts.cpu_interface {
        CpuInterface::Memory(_) => alloc::vec![Some(distributor); cpus.len()],
        CpuInterface::SystemRegisters { redistributors, stride } => {
            redistributors::find(redistributors, *stride, cpus, memory)
        }
    };
    let each = cpus.iter().zip(private).zip(&interrupts.overflow);
    let cores = each.map(|((cpu, private), &overflow)| CoreLines { affinity: cpu.mpidr, private, overflow });
    let console = interrupts.console.map(|number| Line { registers: distributor, number });
    let gic = GIC.call_once(|| Gic { distributor, cpu_interface, console, cores: cores.collect() });
    // Affinity routing may be switched on only while the groups are off, and never off again.
    let routing = if gic.is_version_3() { ARE } else { 0 };
    let control = distributor + GICD_CTLR;
    gic.set(control, read(control) & routing);
    gic.set(control, routing);
    let words_of_shared = u64::from(read(distributor + GICD_TYPER) & 0x1f);
    for word in 1..=words_of_shared {
        gic.set(distributor + GICD_ICENABLER + 4 * word, !0);
    }
    if let Some(console) = gic.console {
        gic.configure(console);
    }
    gic.set(control, if gic.is_version_3() { ARE | ENABLE_GROUP_1 } else { ENABLE });
}

/// Turns off this core's own interrupts, such as a boot loader's timer, and lets any other through to it.
fn open_cpu_interface(gic: &Gic) {
    if let Some(private) = gic.own_lines().and_then(|own| own.private) {
        gic.set(private + GICD_ICENABLER, !0);
    }
    if let Some(base) = gic.cpu_interface {
        change(base + GICC_PMR, !0, ANY_PRIORITY);
        change(base + GICC_CTLR, 0, ENABLE);
        return;
    }
    // SAFETY: `open` has seen that the core has these registers, and they touch no memory.
    unsafe {
        asm!(
            "mrs {enable}, icc_sre_el1",
            "orr {enable}, {enable}, #1",
            "msr icc_sre_el1, {enable}",
            "isb", // The others are undefined until SRE has taken effect,
            "mrs {enable}, icc_sre_el1",
            "tbz {enable}, #0, 2f", // and firmware above us may hold it at 0.
            "msr icc_pmr_el1, {priority}",
            "msr icc_igrpen1_el1, {one}",
            "2: isb",
            enable = out(reg) _,
            priority = in(reg) u64::from(ANY_PRIORITY),
            one = in(reg) 1u64,
            options(nomem, nostack),
        );
    }
}

fn console() -> Option<(&'static Gic, Line)> {
    let gic = GIC.get()?;
    Some((gic, gic.console?))
}

/// Does `work` with the console's interrupt pending for that core, which ends a WFI there even if it is masked.
pub(super) fn while_pending_for<T>(core: Target, work: impl FnOnce() -> T) -> T {
    let (gic, line) = console().expect("only the console's interrupt gives a target");
    gic.route(line, core);
    gic.while_pending(line, work)
}

/// Sends the console's interrupt to this core from now on.
pub(super) fn route_to_this_core() {
    if let Some((gic, line)) = console() {
        open_cpu_interface(gic);
        gic.route(line, gic.this_core());
    }
}

/// Sends the console's interrupt nowhere, until it is routed again.
pub(super) fn silence_console() {
    if let Some((gic, line)) = console() {
        gic.trigger(line, GICD_ICENABLER);
    }
}

/// Whether an interrupt is waiting at this core, or comes at once.
pub(super) fn interrupt_arrives() -> bool {
    const IRQ_PENDING: u64 = 1 << 7;
    (0..PATIENCE).any(|_| {
        let status: u64;
        // SAFETY: it only reads ISR_EL1, which the ISB brings up to date.
        unsafe { asm!("isb", "mrs {}, isr_el1", out(reg) status, options(nomem, nostack)) };
        status & IRQ_PENDING != 0
    })
}

/// This core, if the console's interrupt arrives here when we make it pending by hand.
pub fn reaches_this_core() -> Option<Target> {
    let (gic, line) = console()?;
    route_to_this_core();
    gic.while_pending(line, interrupt_arrives).then(|| gic.this_core())
}

/// Enables the interrupt of this core's PMU, or says why that cannot be done.
pub(super) fn enable_overflow() -> Result<(), &'static str> {
    let gic = GIC.get().ok_or("the device tree has no GICv2 or GICv3 that this core can use")?;
    let unlisted =
        "the device tree gives this core's PMU no interrupt; it needs a node such as arm,armv8-pmuv3";
    let own = gic.own_lines().ok_or(unlisted)?;
    let number = own.overflow.ok_or(unlisted)?;
    open_cpu_interface(gic);
    if SPIS.contains(&number) {
        let line = Line { registers: gic.distributor, number };
        gic.trigger(line, GICD_ICENABLER);
        gic.configure(line);
        gic.route(line, gic.this_core());
    } else {
        let line =
            Line { registers: own.private.ok_or("the GIC has no redistributor for this core")?, number };
        gic.configure(line);
        gic.trigger(line, GICD_ISENABLER);
    }
    Ok(())
}
