//! Answers the monitor when the guest traps. A trap also settles what the trace could only infer:
//! how far the segment has run, at which level, and where the vectors are.

use super::{Finding, Trace};
use crate::core::{Refusal, is_broadcast_tlbi};
use baremeter_monitor::{Action, Mailbox, Question, class};
use baremeter_protocol::{
    fault::SystemAccess,
    hypercall::{CallRegisters, Hypercall},
    plan::El,
};

/// The syndrome of an undefined instruction.
const UNDEFINED: u64 = 1 << 25;

tock_registers::register_bitfields!(u64, SPSR_EL2 [EL OFFSET(2) NUMBITS(2) [], nRW OFFSET(4) NUMBITS(1) []]);

impl Trace {
    /// Answers a `Question::Trap` or a `Question::Fault`.
    pub fn trap(&mut self, mailbox: &mut Mailbox) {
        let el = if SPSR_EL2::EL.read(mailbox.spsr) == 0 { El::User } else { El::Os };
        if SPSR_EL2::nRW.is_set(mailbox.spsr) {
            self.machine.emulator.report(Finding::AArch32);
        }
        self.retire_up_to(mailbox.pc, None);
        self.core.ledger.blame(mailbox.pc as u32);
        self.learn_level(Some(mailbox.vbar), el);
        let answer = match mailbox.question {
            // The overflow came before this instruction, so its interrupt should too.
            _ if self.core.pmu.interrupt() && !mailbox.interrupt => Ok(Action::Retry),
            Question::Fault => Err(mailbox.esr),
            _ => {
                let answer = self.execute(mailbox, el);
                if answer.is_ok() {
                    self.next_pc = mailbox.pc.wrapping_add(4);
                }
                answer
            }
        };
        match answer {
            Ok(action) => mailbox.action = action,
            Err(esr) => {
                mailbox.action = Action::Raise;
                mailbox.esr = esr;
            }
        }
        mailbox.interrupt = self.leave_interrupt_to_monitor(el);
        self.attribute_while_counting();
    }

    /// The error is the syndrome of the exception that the instruction takes.
    fn execute(&mut self, mailbox: &mut Mailbox, el: El) -> Result<Action, u64> {
        let action = match (SystemAccess::from_esr(mailbox.esr), class::of(mailbox.esr)) {
            (Some(access), _) => {
                if is_broadcast_tlbi(access.encoding) {
                    self.wake_other_cores();
                }
                let refused = |why| if why == Refusal::Denied { mailbox.esr } else { UNDEFINED };
                self.before_system_instruction(access, mailbox.pc, mailbox.value);
                mailbox.value = self.core.execute(access, mailbox.value, el).map_err(refused)?;
                self.after_system_instruction(access);
                return Ok(if access.is_read { Action::Return } else { Action::Perform });
            }
            (None, class::HVC) if let Some(call) = hypercall_in(mailbox) => {
                let Some(answer) = self.answer(call) else { return Ok(Action::Retry) };
                mailbox.value = answer;
                Action::Return
            }
            (None, class::WAIT | class::HVC | class::SMC) => Action::Perform,
            _ => return Err(UNDEFINED),
        };
        self.core.retire_one(el);
        Ok(action)
    }
}

fn hypercall_in(mailbox: &Mailbox) -> Option<Hypercall> {
    Hypercall::decode(CallRegisters { x0: mailbox.value, x5_to_x7: mailbox.arguments })
}
