//! Does to the executing core what a trapped instruction would have done.

use aarch64_cpu::{
    asm::{barrier, sev, wfe},
    registers::*,
};
use baremeter_monitor::class;
use core::{
    arch::asm,
    sync::atomic::{AtomicBool, Ordering},
};

/// SPSR: EL1h with everything masked.
pub const GUEST_EL1: u64 = 0x3c5;
const PSTATE_PAN: u64 = 1 << 22;
const PSCI_CPU_ON: u64 = 0x8400_0003;
const SMC64: u64 = 1 << 30;

/// The bits of CPTR_EL2 and SCTLR_EL1 that are RES1 here.
const CPTR_RES1: u64 = 0x32ff;
const SCTLR_RES1: u64 = 0x30d0_0800;

tock_registers::register_bitfields! {u64,
    pub SYSTEM_ISS [
        Op0 OFFSET(20) NUMBITS(2) [],
        Op2 OFFSET(17) NUMBITS(3) [],
        CRn OFFSET(10) NUMBITS(4) [],
        Rt OFFSET(5) NUMBITS(5) [],
        CRm OFFSET(1) NUMBITS(4) [],
    ],
    ABORT_ISS [IL OFFSET(25) NUMBITS(1) [], CM OFFSET(8) NUMBITS(1) [], WnR OFFSET(6) NUMBITS(1) []],
    // Fields that `aarch64-cpu` lacks.
    PFR0 [GIC OFFSET(24) NUMBITS(4) []],
    CPTR [TZ OFFSET(8) NUMBITS(1) []],
    SCTLR [SPAN OFFSET(23) NUMBITS(1) []],
    PAR [FST OFFSET(1) NUMBITS(6) []],
}

/// A trapped instruction as ESR_EL2 shows it, without its register and direction.
const fn encoding(op0: u64, op1: u64, crn: u64, crm: u64, op2: u64) -> u64 {
    class::SYSTEM << class::SHIFT | op0 << 20 | op2 << 17 | op1 << 14 | crn << 10 | crm << 1
}

const ENCODING: u64 = encoding(3, 7, 15, 15, 7) | 0x3f << class::SHIFT;
const DC_ZVA: u64 = encoding(1, 3, 7, 4, 1);
const DC_GZVA: u64 = encoding(1, 3, 7, 4, 4);

macro_rules! msr {
    ($register:literal, $value:expr) => {
        // SAFETY: the register belongs to the guest or to its PMU, and the monitor uses neither.
        unsafe { asm!(concat!("msr ", $register, ", {}"), in(reg) { let value: u64 = $value; value }, options(nostack)) }
    };
}

unsafe extern "C" {
    safe fn other_core_entry();
    fn read_id_register(index: u64) -> u64;
}

pub fn prepare_core(midr: u64) {
    let has_sve = ID_AA64PFR0_EL1.read(ID_AA64PFR0_EL1::SVE) != 0;
    msr!("vpidr_el2", midr);
    msr!("vmpidr_el2", MPIDR_EL1.get());
    CNTHCTL_EL2.write(CNTHCTL_EL2::EL1PCEN::SET + CNTHCTL_EL2::EL1PCTEN::SET);
    CNTVOFF_EL2.set(0);
    CPTR_EL2.set(CPTR::TZ.val((!has_sve).into()).modify(CPTR_RES1));
    barrier::isb(barrier::SY); // ZCR_EL2 traps until then.
    if has_sve {
        msr!("s3_4_c1_c2_0", 0xf); // ZCR_EL2: SVE at its full length
    }
    if PFR0::GIC.read(ID_AA64PFR0_EL1.get()) != 0 {
        ICC_SRE_EL2.set(0xf);
    }
    SCTLR_EL1.set(SCTLR_RES1);
    // The real PMU only drives the interrupt line, through counter 0's overflow flag.
    msr!("pmcr_el0", 1);
    msr!("pmintenset_el1", 1);
    // With EN every access from EL0 comes to us; docs/architecture.md says why ER would not do.
    msr!("pmuserenr_el0", 1);
}

pub fn set_interrupt(level: bool) {
    if level { msr!("pmovsset_el0", 1) } else { msr!("pmovsclr_el0", 1) }
}

/// The real value of the feature ID register that is being read, if one is.
pub fn id_register(esr: u64) -> Option<u64> {
    let crm = SYSTEM_ISS::CRm.read(esr);
    let op2 = SYSTEM_ISS::Op2.read(esr);
    let is_id = esr & ENCODING == encoding(3, 0, 0, crm, op2) && (1..8).contains(&crm);
    // SAFETY: the index is within the table.
    is_id.then(|| unsafe { read_id_register(crm * 8 + op2) })
}

fn from_el0() -> bool {
    SPSR_EL2.get() & 0xc == 0
}

/// The physical address of a guest's access, or the status code of its fault.
fn translate(address: u64, is_write: bool) -> Result<u64, u64> {
    let saved = PAR_EL1.get();
    // SAFETY: AT writes only PAR_EL1, which is put back.
    unsafe {
        match (from_el0(), is_write) {
            (true, true) => asm!("at s1e0w, {}", "isb", in(reg) address),
            (true, false) => asm!("at s1e0r, {}", "isb", in(reg) address),
            (false, true) => asm!("at s1e1w, {}", "isb", in(reg) address),
            (false, false) => asm!("at s1e1r, {}", "isb", in(reg) address),
        }
    }
    let par = PAR_EL1.extract();
    msr!("par_el1", saved);
    if par.is_set(PAR_EL1::F) {
        Err(PAR::FST.read(par.get()))
    } else {
        Ok(par.read(PAR_EL1::PA) << 12 | address & 0xfff)
    }
}

/// The syndrome of the data abort that this instruction takes, if it is a DC or an IC that takes one.
pub fn maintenance_fault(esr: u64, address: u64) -> Option<u64> {
    /// Values of CRm. These two need leave to write; cleaning needs only leave to read.
    const ZERO: u64 = 4;
    const INVALIDATE: u64 = 6;
    let [op0, crn, crm, op2] =
        [SYSTEM_ISS::Op0, SYSTEM_ISS::CRn, SYSTEM_ISS::CRm, SYSTEM_ISS::Op2].map(|field| field.read(esr));
    let has_address = (class::of(esr), op0, crn) == (class::SYSTEM, 1, 7) && (crm == ZERO || op2 % 2 == 1);
    if !has_address {
        return None;
    }
    let status = translate(address, matches!(crm, ZERO | INVALIDATE)).err()?;
    let class = if from_el0() { class::DATA_ABORT_FROM_EL0 } else { class::DATA_ABORT_FROM_EL1 };
    let flags = ABORT_ISS::IL::SET + ABORT_ISS::WnR::SET + ABORT_ISS::CM.val((crm != ZERO).into());
    Some(class << class::SHIFT | flags.value | status)
}

/// Carries out a write or a SYS instruction. There are no real caches, so their maintenance needs nothing.
pub fn perform(esr: u64, value: u64) {
    macro_rules! writes {
        ($($register:literal = $($field:literal)+;)+) => {
            $(if esr & ENCODING == const { encoding($($field),+) } { return msr!($register, value); })+
        };
    }
    match (SYSTEM_ISS::Op0.read(esr), SYSTEM_ISS::CRn.read(esr), SYSTEM_ISS::CRm.read(esr)) {
        // Any TLBI becomes a flush of everything, which is always allowed.
        // SAFETY: it changes no mapping.
        (1, 8 | 9, 6 | 7) => unsafe { asm!("tlbi vmalle1") },
        // SAFETY: as above.
        (1, 8 | 9, _) => unsafe { asm!("tlbi vmalle1is") },
        (1, ..) if matches!(esr & ENCODING, DC_ZVA | DC_GZVA) => {
            for word in
                translate(value & !63, true).into_iter().flat_map(|block| (block..block + 64).step_by(8))
            {
                // SAFETY: the guest may write there, and our MMU is off.
                unsafe { (word as *mut u64).write_volatile(0) };
            }
        }
        (1, ..) => {}
        _ => {
            writes! {
                "sctlr_el1" = 3 0 1 0 0;
                "ttbr0_el1" = 3 0 2 0 0;
                "ttbr1_el1" = 3 0 2 0 1;
                "tcr_el1" = 3 0 2 0 2;
                "afsr0_el1" = 3 0 5 1 0;
                "afsr1_el1" = 3 0 5 1 1;
                "esr_el1" = 3 0 5 2 0;
                "far_el1" = 3 0 6 0 0;
                "mair_el1" = 3 0 10 2 0;
                "amair_el1" = 3 0 10 3 0;
                "contextidr_el1" = 3 0 13 0 1;
            }
        }
    }
}

/// Takes a synchronous exception to the guest's EL1.
pub fn raise(esr: u64, pc: u64, address: u64) {
    let pstate = SPSR_EL2.get();
    let vector = if from_el0() { 0x400 } else { (pstate & 1) * 0x200 };
    let pan = if !SCTLR::SPAN.is_set(SCTLR_EL1.get()) { PSTATE_PAN } else { pstate & PSTATE_PAN };
    if matches!(class::of(esr), class::DATA_ABORT_FROM_EL0 | class::DATA_ABORT_FROM_EL1) {
        FAR_EL1.set(address);
    }
    ESR_EL1.set(esr);
    ELR_EL1.set(pc);
    SPSR_EL1.set(pstate);
    SPSR_EL2.set(GUEST_EL1 | pan);
    ELR_EL2.set(VBAR_EL1.get() + vector);
}

/// How the guest starts on a core.
#[derive(Clone, Copy)]
pub struct Start {
    pub entry: u64,
    pub x0: u64,
}

/// A [`Start`] on its way to another core. It lives on the stack of the core that asked.
pub struct Launch {
    start: Start,
    taken: AtomicBool,
}

impl Launch {
    pub fn take(&self) -> Start {
        let wanted = self.start;
        self.taken.store(true, Ordering::Release);
        barrier::dsb(barrier::SY); // The core that asked waits in WFE, and must see the store when it wakes.
        sev();
        wanted
    }
}

/// Passes a PSCI call on to the machine. A core that it starts comes through the monitor first.
pub fn psci(registers: &mut [u64; 32]) {
    let [mut x0, x1, mut x2, mut x3, ..] = *registers;
    let launch = Launch { start: Start { entry: x2, x0: x3 }, taken: AtomicBool::new(false) };
    let starts_core = x0 & !SMC64 == PSCI_CPU_ON;
    if starts_core {
        x0 = PSCI_CPU_ON | SMC64;
        x2 = other_core_entry as *const () as u64;
        x3 = &raw const launch as u64;
    }
    // SAFETY: PSCI answers in x0, and touches none of our memory.
    unsafe { asm!("smc #0", inout("x0") x0, in("x1") x1, in("x2") x2, in("x3") x3) };
    while starts_core && x0 == 0 && !launch.taken.load(Ordering::Acquire) {
        wfe();
    }
    registers[0] = x0;
}
