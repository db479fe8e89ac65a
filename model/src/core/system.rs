//! The system instructions that the model carries out: the PMU, ID registers, maintenance and the MMU.

use super::{CoreModel, raw_counts::Item, tlb::Invalidation};
use crate::{
    isa::{Form, InstructionEvent, InstructionEvents},
    memory::{LINE, Maintenance, line_of},
    profile::InstructionSet,
};
use baremeter_kernels::layout::{PAGE, Span};
use baremeter_pmu::fields::ID_AA64DFR0_EL1;
use baremeter_protocol::{fault::SystemAccess, plan::El};

/// CTR_EL0: 64-byte lines, a PIPT L1I, and maintenance needed for new code.
const CTR: u64 = 0x8444_c004;
/// CLIDR_EL1: separate L1s, a unified L2, unification at 1 and coherency at 2.
const CLIDR: u64 = 0x0a20_0023;
/// The same with a unified L3, and coherency at 3.
const CLIDR_WITH_L3: u64 = 0x0b20_0123;

tock_registers::register_bitfields!(u64, ID_AA64MMFR2_EL1 [CCIDX OFFSET(20) NUMBITS(4) []]);

/// Encodings, as op0, op1, CRn, CRm and op2.
mod named {
    pub const CTR_EL0: [u8; 5] = [3, 3, 0, 0, 1];
    pub const CCSIDR_EL1: [u8; 5] = [3, 1, 0, 0, 0];
    pub const CLIDR_EL1: [u8; 5] = [3, 1, 0, 0, 1];
    pub const CSSELR_EL1: [u8; 5] = [3, 2, 0, 0, 0];
    pub const ID_AA64DFR0_EL1: [u8; 5] = [3, 0, 0, 5, 0];
    pub const ID_AA64ZFR0_EL1: [u8; 5] = [3, 0, 0, 4, 4];
    pub const ID_AA64ISAR0_EL1: [u8; 5] = [3, 0, 0, 6, 0];
    pub const ID_AA64ISAR1_EL1: [u8; 5] = [3, 0, 0, 6, 1];
    pub const ID_AA64ISAR2_EL1: [u8; 5] = [3, 0, 0, 6, 2];
    pub const ID_AA64MMFR2_EL1: [u8; 5] = [3, 0, 0, 7, 2];
    pub const ID_AA64MMFR3_EL1: [u8; 5] = [3, 0, 0, 7, 3];
    pub const SCTLR_EL1: [u8; 5] = [3, 0, 1, 0, 0];
    pub const TTBR0_EL1: [u8; 5] = [3, 0, 2, 0, 0];
    pub const TTBR1_EL1: [u8; 5] = [3, 0, 2, 0, 1];
    pub const TCR_EL1: [u8; 5] = [3, 0, 2, 0, 2];
    pub const MAIR_EL1: [u8; 5] = [3, 0, 10, 2, 0];
    pub const CONTEXTIDR_EL1: [u8; 5] = [3, 0, 13, 0, 1];
    pub const DC_ZVA: [u8; 5] = [1, 3, 7, 4, 1];
    pub const DC_GVA: [u8; 5] = [1, 3, 7, 4, 3];
    pub const DC_GZVA: [u8; 5] = [1, 3, 7, 4, 4];

    /// CRm of the DC and IC instructions, which all have CRn 7.
    pub const IC_SHARED: u8 = 1;
    pub const IC: u8 = 5;
    pub const INVALIDATE: u8 = 6;
    pub const CLEAN: u8 = 10;
    pub const CLEAN_TO_UNIFICATION: u8 = 11;
    pub const CLEAN_AND_INVALIDATE: u8 = 14;
}

/// The ID registers that list a core's instructions.
struct Features {
    isar0: u64,
    isar1: u64,
    zfr0: u64,
}

/// The fields of ID_AA64ISAR1_EL1 that name the algorithm of pointer authentication, which is the emulator's.
const POINTER_AUTHENTICATION: u64 = 0xff00_0ff0;

/// For the cores that the emulator's `max` executes, which has more instructions than they have. The values are those
/// in the manuals of Neoverse N2 and V1, with their optional cryptography.
fn features_of(instructions: InstructionSet) -> Option<Features> {
    match instructions {
        InstructionSet::Sve128 => Some(Features {
            isar0: 0x1221_1111_1021_2120,
            isar1: 0x0011_1111_0121_1052,
            zfr0: 0x0000_1101_0011_0021,
        }),
        InstructionSet::Sve256 => Some(Features {
            isar0: 0x1011_1111_1021_2120,
            isar1: 0x0011_1000_0121_1032,
            zfr0: 0x0000_1000_0010_0000,
        }),
        _ => None,
    }
}

/// The lesser of each field of two ID registers.
fn at_most(one: u64, other: u64) -> u64 {
    (0..16).map(|field| 0xf << (4 * field)).map(|mask: u64| (one & mask).min(other & mask)).sum()
}

/// Why an instruction takes an exception instead of retiring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Undefined,
    /// PMUSERENR_EL0 does not let EL0 do this.
    Denied,
}

pub fn is_broadcast_tlbi(encoding: [u8; 5]) -> bool {
    matches!(encoding, [1, _, 8 | 9, ..6, _])
}

/// Whether it is `IC IALLU` or `IC IALLUIS`.
pub fn invalidates_all_code(encoding: [u8; 5]) -> bool {
    matches!(encoding, [1, _, 7, named::IC_SHARED | named::IC, op2] if op2 % 2 == 0)
}

impl CoreModel {
    /// Retires an instruction that has no other effect on the model, and counts everything at `el`.
    pub fn retire_one(&mut self, el: El) {
        self.ledger.add(Item::INSTRUCTION);
        self.drain(Some(Form::Hint));
        self.count_at(el);
    }

    /// Carries out and retires an MRS, MSR or SYS instruction, and returns what it reads. `value` is
    /// its register; for a read of an ID register, the value that the executing core has.
    pub fn execute(&mut self, access: SystemAccess, mut value: u64, el: El) -> Result<u64, Refusal> {
        let SystemAccess { encoding, is_read, .. } = access;
        let register = self.pmu.decode(encoding);
        match register {
            Some(register) if el == El::User && !self.pmu.permits_user(register, is_read) => {
                return Err(Refusal::Denied);
            }
            // A write retires under the old settings, so the one that stops counting is counted.
            Some(register) if !is_read => {
                self.retire_one(el);
                let was_running = self.pmu.is_running();
                self.pmu.write(register, value, el);
                if self.pmu.is_running() && !was_running {
                    self.restart_links();
                }
                self.choose_what_to_watch();
                return Ok(value);
            }
            Some(register) => value = self.pmu.read(register),
            None if is_read => value = self.identify(encoding, value).ok_or(Refusal::Undefined)?,
            None if matches!(encoding, [1, _, 7, ..]) => self.maintain_caches(encoding, value),
            None if encoding[0] == 1 => self.invalidate_translations(encoding, value),
            None => self.configure(encoding, value),
        }
        self.retire_one(el);
        Ok(value)
    }

    /// An ID register of the modelled core; `real` is the executing core's.
    fn identify(&self, encoding: [u8; 5], real: u64) -> Option<u64> {
        let profile = self.profile;
        // CSSELR_EL1 has the level above a bit that selects the instruction side.
        let levels = [Some(profile.l1d), Some(profile.l1i), Some(profile.l2), None, profile.l3()];
        let selected = levels.get(self.selected_cache as usize).copied().flatten().map(|level| level.shape());
        Some(match encoding {
            named::CTR_EL0 => CTR,
            named::CCSIDR_EL1 => selected.map_or(0, |shape| shape.ccsidr()),
            named::CLIDR_EL1 => profile.l3().map_or(CLIDR, |_| CLIDR_WITH_L3),
            named::CSSELR_EL1 => self.selected_cache,
            named::ID_AA64DFR0_EL1 => ID_AA64DFR0_EL1::PMUVer.val(profile.pmu().0.into()).modify(real),
            named::ID_AA64ISAR0_EL1 if let Some(own) = features_of(profile.instructions) => {
                at_most(real, own.isar0)
            }
            named::ID_AA64ISAR1_EL1 if let Some(own) = features_of(profile.instructions) => {
                at_most(real, own.isar1 | POINTER_AUTHENTICATION)
            }
            named::ID_AA64ZFR0_EL1 if let Some(own) = features_of(profile.instructions) => {
                at_most(real, own.zfr0)
            }
            // No modelled core has any of their features.
            named::ID_AA64ISAR2_EL1 | named::ID_AA64MMFR3_EL1 => 0,
            // CCSIDR_EL1 above has the narrow layout.
            named::ID_AA64MMFR2_EL1 => ID_AA64MMFR2_EL1::CCIDX::CLEAR.modify(real),
            [3, 0, 0, ..] => real,
            _ => return None,
        })
    }

    fn configure(&mut self, encoding: [u8; 5], value: u64) {
        let mut regime = self.mmu.regime();
        if matches!(encoding, named::TTBR0_EL1 | named::TTBR1_EL1) {
            self.ledger.add_instruction_event(InstructionEvent::TableBaseWrite);
        }
        match encoding {
            named::CSSELR_EL1 => self.selected_cache = value & 0xf,
            named::SCTLR_EL1 => regime.sctlr = value,
            named::TTBR0_EL1 => regime.ttbr[0] = value,
            named::TTBR1_EL1 => regime.ttbr[1] = value,
            named::TCR_EL1 => regime.tcr = value,
            named::MAIR_EL1 => regime.mair = value,
            named::CONTEXTIDR_EL1 => self.ledger.add_instruction_event(InstructionEvent::ContextIdWrite),
            _ => {}
        }
        self.mmu.set_regime(regime);
        self.fetched.forget();
    }

    /// A DC or IC instruction. Those with an odd op2 work by address.
    fn maintain_caches(&mut self, encoding: [u8; 5], operand: u64) {
        let [.., crm, op2] = encoding;
        let line = || self.mmu.locate(operand).map(line_of);
        match (encoding, crm, op2 % 2 == 1) {
            (named::DC_ZVA | named::DC_GZVA, ..) => {
                self.access::<true>(operand & !(LINE - 1), LINE);
                self.ledger.add_instruction_events(InstructionEvents::of([
                    InstructionEvent::Store,
                    InstructionEvent::LoadOrStore,
                ]));
            }
            (named::DC_GVA, ..) => {}
            (_, named::IC_SHARED | named::IC, by_address) => {
                let target = if by_address { line().map(Some) } else { Some(None) };
                match target {
                    Some(None) if crm == named::IC => self.caches.invalidate_instructions(None),
                    Some(line) => self.caches.invalidate_instructions_everywhere(line),
                    None => {}
                }
                if !by_address && !self.is_in_step {
                    // Arm lets a core keep its predictor here. The model's goes with the code that it was trained on.
                    self.pipeline_model = None;
                    self.choose_what_to_watch();
                }
                self.fetched.forget();
            }
            (_, _, false) => {
                self.ledger.add_cache_events(self.caches.maintain_way(operand, crm != named::CLEAN));
            }
            (_, _, true) => {
                let invalidate = matches!(crm, named::INVALIDATE | named::CLEAN_AND_INVALIDATE);
                let maintenance = Maintenance { invalidate, to_memory: crm != named::CLEAN_TO_UNIFICATION };
                if let Some(line) = line() {
                    self.ledger.add_cache_events(self.caches.maintain_line(line, maintenance));
                }
            }
        }
    }

    /// `DC CIVAC` on each line of the span that is mapped.
    pub fn clean_span(&mut self, span: Span) {
        let mut page = None;
        let mut frame = None;
        for address in span.addresses() {
            if page.replace(address / PAGE) != Some(address / PAGE) {
                frame = self.mmu.locate(address - address % PAGE);
            }
            let Some(line) = frame.map(|frame| line_of(frame + address % PAGE)) else { continue };
            self.ledger.add_cache_events(
                self.caches.maintain_line(line, Maintenance { invalidate: true, to_memory: true }),
            );
        }
    }

    /// Leaves the caches and the TLBs as they are after a reset. No write-back is counted.
    pub fn empty_caches(&mut self) {
        self.obey_snoops();
        self.caches.empty();
        self.invalidate_tlbs(Invalidation::All);
    }

    /// A TLBI instruction.
    fn invalidate_translations(&mut self, encoding: [u8; 5], operand: u64) {
        let [.., crm, op2] = encoding;
        let address = operand << 12;
        let asid = (operand >> 48) as u32;
        let is_range = matches!(crm, 2 | 5 | 6);
        let is_broadcast = is_broadcast_tlbi(encoding);
        let what = match op2 {
            // A range takes everything, as the architecture allows.
            _ if is_range => Invalidation::All,
            0 => Invalidation::All,                              // VMALLE1
            2 => Invalidation::Asid(asid),                       // ASIDE1
            1 | 5 => Invalidation::Address(address, Some(asid)), // VAE1, VALE1
            _ => Invalidation::Address(address, None),           // VAAE1, VAALE1
        };
        self.invalidate_tlbs(what);
        if !is_broadcast {
            return;
        }
        for (core, pending) in self.all_pending.iter().enumerate() {
            if core != self.number {
                pending.add(what);
            }
        }
    }
}
