//! The PMU's overflow interrupt, and what its handler can see of the code that it has interrupted.

use super::gic;
use aarch64_cpu::registers::*;
use baremeter_firmware::measure::unwind::Interrupted;
use baremeter_pmu::driver::{Counter, Levels, Pmu, SystemRegisters};
use baremeter_pmu::event::CPU_CYCLES;
use core::arch::asm;

/// It is called with the counters stopped or at a level that they do not count, and returns whether one of them
/// had overflowed.
pub type OverflowHandler<'a> = dyn FnMut(Interrupted) -> bool + 'a;

/// Has an overflow of this counter raise the interrupt, until [`Pmu::clear`].
pub fn interrupt_for(counter: Counter) {
    // SAFETY: the harness runs with interrupts masked, and a kernel's go to a handler.
    unsafe { asm!("msr pmintenset_el1, {}", "isb", in(reg) counter.bit(), options(nomem, nostack)) };
}

/// Brings the interrupt to this core and tries it, or says why it cannot be had. It clears the PMU.
pub fn connect(pmu: &mut Pmu<SystemRegisters>) -> Result<(), &'static str> {
    pmu.clear();
    gic::enable_overflow()?;
    pmu.select(Counter::CYCLES, CPU_CYCLES, Levels::NONE);
    pmu.enable(Counter::CYCLES);
    interrupt_for(Counter::CYCLES);
    pmu.start();
    // SAFETY: it sets an overflow flag, which the next lines clear.
    unsafe { asm!("msr pmovsset_el0, {}", "isb", in(reg) Counter::CYCLES.bit(), options(nomem, nostack)) };
    let has_arrived = gic::interrupt_arrives();
    pmu.clear();
    if has_arrived {
        return Ok(());
    }
    Err(
        "the interrupt that the device tree gives this core's PMU does not arrive; Secure firmware may keep it",
    )
}

/// The word at an address that EL0 may read. It must be called where no other core can unmap that.
pub fn peek(address: u64) -> Option<u32> {
    const FAILED: u64 = 1;
    if !address.is_multiple_of(4) {
        return None;
    }
    // SAFETY: AT writes only PAR_EL1; the ISB makes that visible.
    unsafe { asm!("at s1e0r, {}", "isb", in(reg) address, options(nostack)) };
    if PAR_EL1.get() & FAILED != 0 {
        return None;
    }
    let word;
    // SAFETY: EL0 may read it, and so it is RAM. LDTR has EL0's rights, whatever a kernel has done to PSTATE.PAN.
    unsafe { asm!("ldtr {:w}, [{}]", out(reg) word, in(reg) address, options(readonly, nostack)) };
    Some(word)
}
