//! One core's own registers: identity, translation controls and waiting.

use aarch64_cpu::{
    asm::{self, barrier},
    registers::*,
};
use baremeter_firmware::platform::{board::AFFINITY, paging::MAIR};
use baremeter_kernels::layout::Span;
use baremeter_pmu::cpu::Midr;
use core::{
    arch::asm,
    sync::atomic::{
        AtomicBool,
        Ordering::{Relaxed, SeqCst},
    },
    time::Duration,
};

/// The bits of SCTLR_EL1 that are RES1 in Armv8.0, and whose later meanings we want set too.
pub(super) const SCTLR_RES1: u64 = 0x30d0_0800;
/// The MMU and the caches are on, and the stack's alignment is checked. EL0 may use DC ZVA,
/// CTR_EL0, WFI, WFE and cache maintenance.
pub(super) const SCTLR: u64 = {
    use SCTLR_EL1::*;
    let on = M::SET.value | C::SET.value | I::SET.value | SA::SET.value | SA0::SET.value;
    SCTLR_RES1 | on | DZE::SET.value | UCT::SET.value | NTWI::SET.value | NTWE::SET.value | UCI::SET.value
};

pub(super) fn has_sve() -> bool {
    // Kept in a register by `init`, since a read of an ID register may trap to a hypervisor.
    CPACR_EL1.matches_all(CPACR_EL1::ZEN::TrapNothing)
}

pub(super) fn init() {
    let has_sve = ID_AA64PFR0_EL1.read(ID_AA64PFR0_EL1::SVE) != 0;
    // Kernels may use FP and SVE; the harness itself is soft-float.
    CPACR_EL1.write(
        CPACR_EL1::FPEN::TrapNothing
            + if has_sve { CPACR_EL1::ZEN::TrapNothing } else { CPACR_EL1::ZEN::CLEAR },
    );
    MDSCR_EL1.set(0);
    barrier::isb(barrier::SY); // The vector registers trap until CPACR_EL1 has taken effect.
}

/// From now on an SError is reported where it happens. The boot loader may have left one pending,
/// so the console must work first.
pub fn unmask_serror() {
    // SAFETY: the vectors are installed. The ISB has a pending one taken here.
    unsafe { asm!("msr daifclr, #4", "isb", options(nomem, nostack)) };
}

pub fn midr() -> Midr {
    Midr(MIDR_EL1.get() as u32)
}

pub fn affinity() -> u64 {
    MPIDR_EL1.get() & AFFINITY
}

/// Whether PSTATE has the bit that lets a load pass earlier stores: FEAT_SSBS.
fn has_ssbs() -> bool {
    const SSBS_FIELD: u64 = 0xf << 4;
    ID_AA64PFR1_EL1.get() & SSBS_FIELD != 0
}

/// PSTATE.SSBS as SPSR_EL1 has it, if the core has that. Linux sets it for programs.
pub(super) fn store_bypass() -> u64 {
    if has_ssbs() { 1 << 12 } else { 0 }
}

/// Whether a hypervisor can have memory cached whatever its guest's tables say: FEAT_S2FWB.
pub fn has_forced_write_back() -> bool {
    ID_AA64MMFR2_EL1.read(ID_AA64MMFR2_EL1::FWB) != 0
}

fn system_control() -> u64 {
    /// PSTATE.SSBS stays set in an exception.
    const DSSBS: u64 = 1 << 44;
    if has_ssbs() { SCTLR | DSSBS } else { SCTLR }
}

/// Undoes what a kernel at EL1 may have done to memory types.
pub fn restore_translation() {
    MAIR_EL1.set(MAIR);
    SCTLR_EL1.set(system_control());
    CONTEXTIDR_EL1.set(0);
    CSSELR_EL1.set(0);
    barrier::isb(barrier::SY); // The TLB may hold the old attributes, and must refill with the new.
    flush_local_tlb();
}

/// Undoes what it may have done to the length of vectors, and to controls such as alignment checks.
pub(super) fn restore_controls() {
    if has_sve() {
        // SAFETY: the core has SVE, and ZCR_EL1 only sets the length of registers that we never use.
        unsafe { asm!("msr s3_0_c1_c2_0, {}", in(reg) 0xfu64, options(nomem, nostack)) };
    }
    if SCTLR_EL1.get() != system_control() {
        restore_translation();
    }
}

pub(super) fn flush_local_tlb() {
    // SAFETY: dropping TLB entries changes no mapping.
    unsafe { asm!("tlbi vmalle1", "dsb nsh", "isb", options(nostack)) };
}

pub(super) fn flush_local_page(address: u64) {
    // SAFETY: as above.
    unsafe { asm!("tlbi vaae1, {}", "dsb nsh", "isb", in(reg) address >> 12, options(nostack)) };
}

/// The lines of the stack that the harness is using, or has just used.
pub(super) fn live_stack() -> Span {
    let sp: u64;
    // SAFETY: it only reads the stack pointer.
    unsafe { asm!("mov {}, sp", out(reg) sp, options(nomem, nostack)) };
    Span::covering(sp - 2048..TPIDR_EL1.get())
}

/// The registers that a kernel at EL1 may change unharmed, and that the harness depends on later.
pub(super) struct Controls([u64; 5]);

impl Controls {
    pub fn save() -> Self {
        Self([VBAR_EL1.get(), TPIDR_EL1.get(), CPACR_EL1.get(), CNTKCTL_EL1.get(), MDSCR_EL1.get()])
    }

    pub fn restore(self) {
        let [vectors, stack_top, coprocessors, timer, debug] = self.0;
        if Self::save().0 != self.0 {
            VBAR_EL1.set(vectors);
            TPIDR_EL1.set(stack_top);
            CPACR_EL1.set(coprocessors);
            CNTKCTL_EL1.set(timer);
            MDSCR_EL1.set(debug);
            barrier::isb(barrier::SY); // Or the next exception might use the kernel's.
        }
    }
}

/// The memory type that the MMU really gives `address`, as MAIR writes it; `None` if it is not
/// mapped, or the MMU or the data cache is off.
pub fn memory_attribute(address: u64) -> Option<u8> {
    // SAFETY: AT writes only PAR_EL1; the ISB makes that visible.
    unsafe { asm!("at s1e1r, {}", "isb", in(reg) address, options(nostack)) };
    let par = PAR_EL1.get();
    let on = SCTLR_EL1.is_set(SCTLR_EL1::M) && SCTLR_EL1.is_set(SCTLR_EL1::C);
    (on && par & 1 == 0).then_some((par >> 56) as u8)
}

/// Set while one core wants to know whether any other runs, and cleared by one that does.
static NO_OTHER_CORE_RAN: AtomicBool = AtomicBool::new(false);

fn note_that_this_core_ran() {
    if NO_OTHER_CORE_RAN.load(Relaxed) {
        NO_OTHER_CORE_RAN.store(false, Relaxed);
    }
}

/// Does `work`, and says whether every other core stayed in its [`Clock::nap`] meanwhile.
/// That can only be so under an emulator that runs one core at a time.
pub fn watch_other_cores<T>(work: impl FnOnce() -> T) -> (T, bool) {
    NO_OTHER_CORE_RAN.store(true, SeqCst);
    (work(), NO_OTHER_CORE_RAN.swap(false, SeqCst))
}

/// How a core waits without an interrupt controller: in WFE, which the timer's event stream ends.
#[derive(Clone, Copy)]
pub struct Clock {
    /// Firmware at EL3 may have left the system counter stopped, and with it the event stream.
    runs: bool,
}

impl Clock {
    /// Has the event stream wake this core about `hertz` times a second, or as seldom as it can.
    pub fn start(hertz: u64) -> Self {
        let bit = (Self::frequency() / hertz).max(2).ilog2().min(16) - 1;
        // EVNTI, EVNTEN, and both counters readable at EL0 for kernels that time themselves.
        CNTKCTL_EL1.set(u64::from(bit) << 4 | 1 << 2 | 0b11);
        let first = Self::now();
        Self { runs: (0..100_000).any(|_| Self::now() != first) }
    }

    /// CNTFRQ_EL0 is only a label, which nobody may have written.
    fn frequency() -> u64 {
        Some(CNTFRQ_EL0.get())
            .filter(|hertz| (1_000_000..=1_000_000_000).contains(hertz))
            .unwrap_or(100_000_000)
    }

    fn now() -> u64 {
        barrier::isb(barrier::SY); // Or the counter may be read early.
        CNTVCT_EL0.get()
    }

    /// The time by the system counter. It stands still if that does.
    pub fn time() -> Duration {
        let ticks = Self::now();
        let hertz = Self::frequency();
        Duration::new(ticks / hertz, (ticks % hertz * 1_000_000_000 / hertz) as u32)
    }

    /// How far `counter` advances in a microsecond, if the system counter runs.
    pub fn per_microsecond(mut counter: impl FnMut() -> u64) -> Option<u64> {
        let start = Self::now();
        let before = counter();
        let mut elapsed = (0..1_000_000).map(|_| Self::now().wrapping_sub(start));
        let ticks = elapsed.find(|&ticks| ticks >= Self::frequency() / 10_000)?;
        let per_second = counter().wrapping_sub(before).checked_mul(Self::frequency())? / ticks;
        Some((per_second + 500_000) / 1_000_000)
    }

    /// Waits for another core's SEV, or a tick.
    pub fn nap(self) {
        // On both sides, since an emulator may resume this core at either.
        note_that_this_core_ran();
        if self.runs {
            asm::wfe();
        }
        note_that_this_core_ran();
    }

    /// Whether `done` came true within about this many milliseconds. It is asked without a pause.
    pub fn poll_for(self, milliseconds: u64, mut done: impl FnMut() -> bool) -> bool {
        // The usual case needs no clock.
        if (0..100).any(|_| done()) {
            return true;
        }
        let start = Self::now();
        let mut polls = 0;
        while !done() {
            polls += 1;
            let elapsed = if self.runs { Self::now().wrapping_sub(start) } else { polls };
            if elapsed > milliseconds * Self::frequency() / 1000 {
                return false;
            }
        }
        true
    }
}

/// The bits of Linux's AT_HWCAP that compilers' own libraries ask for.
pub fn hwcap() -> u64 {
    const FP_AND_ASIMD: u64 = 0b11;
    const ATOMICS: u64 = 1 << 8;
    let has_lse = ID_AA64ISAR0_EL1.get() >> 20 & 0xf >= 2;
    if has_lse { FP_AND_ASIMD | ATOMICS } else { FP_AND_ASIMD }
}
