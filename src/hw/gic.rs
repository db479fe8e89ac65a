//! Brings one interrupt, the console's, from a GICv2 or GICv3 to the core that asks for it.
//!
//! It is level-sensitive and never acknowledged: it stops being pending once the UART has been read.
//! Secure firmware has given it to the Non-secure side and woken the redistributors, as it does for
//! Linux. Where it has not, [`reaches_this_core`] says so.

use super::{cpu, memory::Memory};
use aarch64_cpu::{asm::barrier, registers::*};
use baremeter_firmware::platform::board::interrupt::{ConsoleInterrupt, CpuInterface};
use core::arch::asm;
use spin::Once;

/// The distributor's registers.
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

/// The interrupt, with the virtual addresses of its GIC.
struct Gic(ConsoleInterrupt);

static GIC: Once<Gic> = Once::new();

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

impl Gic {
    fn is_version_3(&self) -> bool {
        self.0.cpu_interface == CpuInterface::SystemRegisters
    }

    fn set(&self, register: u64, value: u32) {
        change(self.0.distributor + register, !0, value);
        (0..PATIENCE).find(|_| read(self.0.distributor + GICD_CTLR) & RWP == 0);
    }

    /// Our interrupt's word and shift, in an array of fields of this many bits.
    fn place(&self, array: u64, bits: u32) -> (u64, u32) {
        (array + u64::from(self.0.number * bits / 32 * 4), self.0.number * bits % 32)
    }

    fn set_field(&self, array: u64, bits: u32, value: u32) {
        let (word, shift) = self.place(array, bits);
        change(self.0.distributor + word, ((1 << bits) - 1) << shift, value << shift);
    }

    /// Writes our bit alone, in an array where a 1 does something and a 0 nothing.
    fn trigger(&self, array: u64) {
        let (word, shift) = self.place(array, 1);
        self.set(word, 1 << shift);
    }
}

/// Turns every other shared interrupt off, and sets this one up.
pub fn open(mut interrupt: ConsoleInterrupt, memory: &mut Memory) {
    const GIC_FIELD: u64 = 0xf << 24;
    match &mut interrupt.cpu_interface {
        CpuInterface::Memory(base) => *base = memory.map_device(*base, CPU_INTERFACE_SIZE),
        CpuInterface::SystemRegisters if ID_AA64PFR0_EL1.get() & GIC_FIELD == 0 => return,
        CpuInterface::SystemRegisters => {}
    }
    interrupt.distributor = memory.map_device(interrupt.distributor, DISTRIBUTOR_SIZE);
    let gic = GIC.call_once(|| Gic(interrupt));
    // Affinity routing may be switched on only while the groups are off, and never off again.
    let routing = if gic.is_version_3() { ARE } else { 0 };
    gic.set(GICD_CTLR, read(interrupt.distributor + GICD_CTLR) & routing);
    gic.set(GICD_CTLR, routing);
    let words_of_shared = u64::from(read(interrupt.distributor + GICD_TYPER) & 0x1f);
    for word in 1..=words_of_shared {
        gic.set(GICD_ICENABLER + 4 * word, !0);
    }
    gic.trigger(GICD_ICACTIVER);
    gic.set_field(GICD_ICFGR, 2, 0); // Level-sensitive.
    gic.set_field(GICD_IPRIORITYR, 8, PRIORITY);
    if gic.is_version_3() {
        gic.set_field(GICD_IGROUPR, 1, 1);
    }
    gic.set(GICD_CTLR, if gic.is_version_3() { ARE | ENABLE_GROUP_1 } else { ENABLE });
}

/// A core, as the distributor names it.
#[derive(Clone, Copy)]
pub struct Target(u64);

impl Gic {
    fn this_core(&self) -> Target {
        // In a GICv2, each core reads its own bit in the first field.
        Target(if self.is_version_3() {
            cpu::affinity()
        } else {
            u64::from(read(self.0.distributor + GICD_ITARGETSR) & 0xff)
        })
    }

    /// Leaves the interrupt disabled: it must not move while it may be on its way.
    fn route(&self, Target(core): Target) {
        self.trigger(GICD_ICENABLER);
        if self.is_version_3() {
            let router = GICD_IROUTER + 8 * u64::from(self.0.number);
            self.set(router, core as u32);
            self.set(router + 4, (core >> 32) as u32);
        } else {
            self.set_field(GICD_ITARGETSR, 8, core as u32);
        }
    }

    fn while_pending<T>(&self, work: impl FnOnce() -> T) -> T {
        self.trigger(GICD_ISPENDR);
        let result = work();
        self.trigger(GICD_ICPENDR);
        result
    }
}

/// Does `work` with the interrupt pending for that core, which ends a WFI there even if it is masked.
pub(super) fn while_pending_for<T>(core: Target, work: impl FnOnce() -> T) -> T {
    let gic = GIC.get().expect("only a GIC gives a target");
    gic.route(core);
    gic.trigger(GICD_ISENABLER);
    gic.while_pending(work)
}

/// Sends the interrupt to this core from now on. It is taken only where PSTATE unmasks it.
pub(super) fn route_to_this_core() {
    let Some(gic) = GIC.get() else { return };
    gic.route(gic.this_core());
    match gic.0.cpu_interface {
        CpuInterface::Memory(base) => {
            change(base + GICC_PMR, !0, ANY_PRIORITY);
            change(base + GICC_CTLR, 0, ENABLE);
        }
        CpuInterface::SystemRegisters => {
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
    }
    gic.trigger(GICD_ISENABLER);
    barrier::dsb(barrier::SY); // No write to the GIC may still be on its way when counting starts.
}

/// This core, if the interrupt arrives here when we make it pending by hand.
pub fn reaches_this_core() -> Option<Target> {
    const IRQ_PENDING: u64 = 1 << 7;
    let is_pending = |_| {
        let status: u64;
        // SAFETY: it only reads ISR_EL1, which the ISB brings up to date.
        unsafe { asm!("isb", "mrs {}, isr_el1", out(reg) status, options(nomem, nostack)) };
        status & IRQ_PENDING != 0
    };
    let gic = GIC.get()?;
    route_to_this_core();
    gic.while_pending(|| (0..PATIENCE).any(is_pending)).then(|| gic.this_core())
}
