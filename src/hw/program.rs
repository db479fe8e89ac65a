//! Runs a Linux program at EL0, in an address space of its own, and hands each of its exceptions to the caller.

use super::{
    cpu,
    kernel_space::{self, ProgramTables},
    keys::CancelWatch,
    registers,
};
use aarch64_cpu::{asm::barrier, registers::*};
use baremeter_firmware::{
    linux::{Registers, features::id},
    measure::unwind::Interrupted,
};
use baremeter_protocol::fault::{self, Fault};
use core::{
    arch::{asm, global_asm},
    mem::offset_of,
    ops::ControlFlow,
};

/// In CNTKCTL_EL1: EL0 may read the physical counter, and the virtual one.
const READS_COUNTERS: u64 = 0b11;

/// What is done at a program's exceptions.
pub trait Handler {
    /// It may change the registers, with which the program goes on unless it breaks. Ctrl-C comes as a fault too.
    fn on_fault(&mut self, registers: &mut Registers, fault: Fault) -> ControlFlow<()>;

    /// Whether the PMU's interrupt is in use.
    fn is_sampling(&self) -> bool {
        false
    }

    /// Returns whether a counter had overflowed.
    fn on_interrupt(&mut self, _: Interrupted) -> bool {
        false
    }
}

impl<F: FnMut(&mut Registers, Fault) -> ControlFlow<()>> Handler for F {
    fn on_fault(&mut self, registers: &mut Registers, fault: Fault) -> ControlFlow<()> {
        self(registers, fault)
    }
}

/// `program.s` reads and writes the registers.
#[repr(C)]
struct Frame<'a> {
    registers: Registers,
    keys: &'a mut CancelWatch,
    handler: &'a mut dyn Handler,
}

const _: () = assert!(offset_of!(Registers, sp) == 31 * 8 && offset_of!(Registers, pstate) == 33 * 8);

global_asm!(
    include_str!("program.s"),
    IRQ = const fault::IRQ,
    FIQ = const fault::FIQ,
    answer = sym answer,
);

unsafe extern "C" {
    /// The argument is a `Frame`.
    fn run_program(frame: *mut ());
}

/// The PSTATE that the program goes on with: at EL0, with its own flags, and with interrupts only where they are used.
fn at_el0(pstate: u64, takes_interrupts: bool) -> u64 {
    const LEVEL_AND_MASKS: u64 = 0x3df;
    let masks = SPSR_EL1::D::Masked + SPSR_EL1::F::Masked + SPSR_EL1::I.val((!takes_interrupts).into());
    pstate & !LEVEL_AND_MASKS | masks.value
}

/// Returns whether the program goes on.
extern "C" fn answer(frame: &mut Frame, esr: u64) -> bool {
    let Frame { registers, keys, handler } = frame;
    let mut takes_interrupts = !SPSR_EL1::I.is_set(registers.pstate);
    let interrupted = Interrupted { pc: registers.pc, frame: registers.x[29], link: registers.x[30] };
    if esr == fault::IRQ && handler.on_interrupt(interrupted) {
        return true;
    }
    if esr == fault::IRQ {
        takes_interrupts = keys.answer_interrupt(handler.is_sampling());
    } else if !takes_interrupts || handler.is_sampling() {
        // Without the console's interrupt, a system call is the only chance to see Ctrl-C.
        takes_interrupts = keys.poll() || handler.is_sampling();
    }
    let fault = Fault {
        esr: if keys.is_cancelled { fault::IRQ } else { esr },
        elr: registers.pc,
        far: FAR_EL1.get(),
    };
    let was_only_a_key = esr == fault::IRQ && !keys.is_cancelled;
    let goes_on = was_only_a_key || handler.on_fault(registers, fault).is_continue();
    registers.pstate = at_el0(registers.pstate, takes_interrupts);
    goes_on
}

pub fn run(
    tables: ProgramTables,
    mut registers: Registers,
    keys: &mut CancelWatch,
    handler: &mut dyn Handler,
) {
    registers.pstate = at_el0(cpu::store_bypass(), keys.poll() || handler.is_sampling());
    let mut frame = Frame { registers, keys, handler };
    registers::reset_for_sample(0);
    registers::clear_vector_state();
    let controls = cpu::Controls::save();
    // Its reads of the system counter trap, so that they can be the same in every run.
    CNTKCTL_EL1.set(CNTKCTL_EL1.get() & !READS_COUNTERS);
    VBAR_EL1.set(symbol!("program_vectors"));
    TTBR0_EL1.set(tables.root_address());
    barrier::isb(barrier::SY); // Or the TLB could refill from the old tables after the flush.
    cpu::flush_local_tlb();
    // SAFETY: `at_el0` keeps the program at EL0, where it reaches only the RAM that `ProgramRam` has mapped.
    // Rust looks at that RAM only in the handler, while the program is stopped.
    unsafe { run_program((&raw mut frame).cast()) };
    controls.restore();
    kernel_space::enter();
}

/// The ID register with a number of [`id`], or 0 for any other.
pub fn id_register(number: u8) -> u64 {
    macro_rules! read {
        ($name:literal) => {{
            let value;
            // SAFETY: EL1 may read all of the ID space, and what a core lacks there reads as 0.
            unsafe { asm!(concat!("mrs {}, ", $name), out(reg) value, options(nomem, nostack)) };
            value
        }};
    }
    match number {
        id::MIDR => MIDR_EL1.get(),
        id::PFR0 => ID_AA64PFR0_EL1.get(),
        id::PFR1 => ID_AA64PFR1_EL1.get(),
        id::ZFR0 => read!("s3_0_c0_c4_4"),
        id::ISAR0 => ID_AA64ISAR0_EL1.get(),
        id::ISAR1 => ID_AA64ISAR1_EL1.get(),
        id::ISAR2 => read!("s3_0_c0_c6_2"),
        id::MMFR2 => ID_AA64MMFR2_EL1.get(),
        _ => 0,
    }
}

/// The bytes of an SVE vector, or 0 on a core without SVE.
pub fn vector_length() -> u64 {
    let mut bytes = 0;
    if cpu::has_sve() {
        cpu::restore_controls();
        barrier::isb(barrier::SY); // A new length takes effect only here.
        // SAFETY: the core has SVE, and this is RDVL X0, #1.
        unsafe { asm!(".inst 0x04bf5020", out("x0") bytes, options(nomem, nostack)) };
    }
    bytes
}
