//! Starts each core, and takes each trap to the model and back.

use crate::effects::{self, Launch, Start};
use aarch64_cpu::registers::*;
use baremeter_monitor::{Action, MARKER, Mailbox, Question, class, mailbox_offset};
use core::arch::{asm, global_asm};

/// The event counters that the guest sees.
const COUNTERS: u64 = 6;

global_asm!(
    include_str!("entry.s"),
    FIRST_MAILBOX = const mailbox_offset(0),
    MAILBOX_STRIDE = const mailbox_offset(1) - mailbox_offset(0),
    start = sym start,
    trap = sym trap,
    crash = sym crash,
);

/// A copy of this core's mailbox. No reference to the mailbox itself is ever made, since the plugin writes it.
fn last_answer() -> Mailbox {
    // SAFETY: `entry.s` points TPIDR_EL2 at this core's own mailbox. That starts as zeros, which are a valid
    // `Mailbox`, and the plugin writes only valid ones.
    unsafe { (TPIDR_EL2.get() as *const Mailbox).read_volatile() }
}

/// Sends `mailbox` to the plugin with this question, and returns the answer.
fn ask(question: Question, mailbox: Mailbox) -> Mailbox {
    // SAFETY: TPIDR_EL2 is as above. The marker is a NOP, during which the plugin writes its answer.
    unsafe {
        (TPIDR_EL2.get() as *mut Mailbox).write(Mailbox { question, ..mailbox });
        asm!(".inst {}", const MARKER, options(nostack));
    }
    last_answer()
}

/// Sets the core up to enter the guest, and returns the guest's `x0`.
extern "C" fn start(launch: Option<&Launch>) -> u64 {
    let start = match launch {
        Some(launch) => launch.take(),
        None => {
            let answer = ask(Question::Boot, Mailbox::default());
            Start { entry: answer.pc, x0: answer.value }
        }
    };
    effects::prepare_core(ask(Question::Start, Mailbox::default()).value);
    {
        use HCR_EL2::*;
        let maintenance = TSW::SET + TPCP::SET + TPU::SET + TTLB::SET + TDZ::SET;
        let identity_and_control = TID2::SET + TID3::SET + TVM::SET + TWI::SET + TSC::SET;
        // API and APK allow pointer authentication; the rest are traps.
        HCR_EL2.write(RW::EL1IsAarch64 + API::SET + APK::SET + maintenance + identity_and_control);
    }
    MDCR_EL2.write(MDCR_EL2::TPM::SET + MDCR_EL2::HPMN.val(COUNTERS));
    SPSR_EL2.set(effects::GUEST_EL1);
    ELR_EL2.set(start.entry);
    start.x0
}

extern "C" fn trap(registers: &mut [u64; 32]) {
    let esr = ESR_EL2.get();
    let class = class::of(esr);
    let register = effects::SYSTEM_ISS::Rt.read(esr) as usize;
    // HVC has already been stepped over; everything else has not.
    let pc = ELR_EL2.get() - if class == class::HVC { 4 } else { 0 };
    let operand = registers[register];
    let was_interrupting = last_answer().interrupt;
    let trapped = Mailbox {
        esr,
        pc,
        spsr: SPSR_EL2.get(),
        vbar: VBAR_EL1.get(),
        value: effects::id_register(esr).unwrap_or(operand),
        arguments: [registers[5], registers[6], registers[7]],
        interrupt: was_interrupting,
        ..Mailbox::default()
    };
    let mailbox = match effects::maintenance_fault(esr, operand) {
        Some(abort) => ask(Question::Fault, Mailbox { esr: abort, ..trapped }),
        None => ask(Question::Trap, trapped),
    };
    if mailbox.interrupt != was_interrupting {
        effects::set_interrupt(mailbox.interrupt);
    }
    ELR_EL2.set(if mailbox.action == Action::Retry { pc } else { pc + 4 });
    match (mailbox.action, class) {
        (Action::Raise, _) => effects::raise(mailbox.esr, pc, operand),
        (Action::Return, _) => registers[register] = mailbox.value,
        (Action::Perform, class::SYSTEM) => effects::perform(esr, operand),
        // Guests written for plain `virt` reach PSCI through HVC, whatever the tree says.
        (Action::Perform, class::HVC | class::SMC) => effects::psci(registers),
        (Action::Perform, class::WAIT) => aarch64_cpu::asm::wfi(),
        _ => {}
    }
}

extern "C" fn crash() -> ! {
    loop {
        ask(Question::Crash, Mailbox { esr: ESR_EL2.get(), pc: ELR_EL2.get(), ..Mailbox::default() });
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    crash()
}
