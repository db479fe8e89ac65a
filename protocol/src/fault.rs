//! Puts an exception's syndrome into words.

use crate::{input::Size, process};
use baremeter_kernels::layout::{self, MAX_RANKS, STACK, STACK_GUARD};
use core::{fmt, ops::Range};

/// Fields of a data abort's syndrome: DFSC, WnR and CM.
const STATUS: u64 = 0x3f;
const WRITE_NOT_READ: u64 = 1 << 6;
const CACHE_MAINTENANCE: u64 = 1 << 8;

/// What the vectors put in ESR_EL1 for an interrupt, which has no syndrome of its own.
pub const IRQ: u64 = 0x3e << 26;
pub const FIQ: u64 = 0x3f << 26;

/// The registers that describe an exception taken to EL1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub esr: u64,
    pub elr: u64,
    /// The address that it touched; meaningful for aborts only.
    pub far: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// A trapped MRS, MSR or SYS instruction (exception class 0x18).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemAccess {
    /// op0, op1, CRn, CRm and op2.
    pub encoding: [u8; 5],
    /// The general-purpose register; 31 is XZR.
    pub register: usize,
    pub is_read: bool,
}

impl SystemAccess {
    pub fn from_esr(esr: u64) -> Option<Self> {
        let field = |shift: u32, bits: u32| ((esr >> shift) & ((1 << bits) - 1)) as u8;
        (field(26, 6) == 0x18).then(|| Self {
            encoding: [field(20, 2), field(14, 3), field(10, 4), field(1, 4), field(17, 3)],
            register: field(5, 5).into(),
            is_read: field(0, 1) == 1,
        })
    }
}

/// The syndrome of a trapped MRS or MSR of a PMU register, if `instruction` is one. KVM reports such a
/// trap from EL0 as an undefined instruction.
pub fn pmu_access_syndrome(instruction: u32) -> Option<u64> {
    const OP0_AND_OP1_ARE_3: u32 = 0xd51b_0000;
    const IS_READ: u32 = 1 << 21;
    const TRAPPED_32_BIT_ACCESS: u64 = 0x18 << 26 | 1 << 25;
    let field = |shift: u32, bits: u32| u64::from(instruction >> shift & ((1 << bits) - 1));
    let [crn, crm, op2, rt] = [field(12, 4), field(8, 4), field(5, 3), field(0, 5)];
    let is_of_pmu = matches!((crn, crm), (9, 12..=14) | (14, 8..));
    (instruction & 0xffff_0000 & !IS_READ == OP0_AND_OP1_ARE_3 && is_of_pmu).then(|| {
        TRAPPED_32_BIT_ACCESS | 3 << 20 | op2 << 17 | 3 << 14 | crn << 10 | rt << 5 | crm << 1 | field(21, 1)
    })
}

impl Fault {
    pub fn is_undefined_instruction(&self) -> bool {
        self.class() == 0
    }

    /// The instruction that caused it. After an SVC, ELR points at the next one.
    pub fn pc(&self) -> u64 {
        self.elr.wrapping_sub(if self.class() == 0x15 { 4 } else { 0 })
    }

    /// The immediate of the `SVC` that caused it, if one did.
    pub fn supervisor_call(&self) -> Option<u16> {
        (self.class() == 0x15).then_some(self.esr as u16)
    }

    /// Some cores, and KVM, report a system register that EL0 may not read as an undefined instruction.
    pub fn may_be_register_access(&self) -> bool {
        matches!(self.class(), 0 | 0x18)
    }

    /// The same words as `Display` has, but for a Linux program, whose stack lies elsewhere than a kernel's.
    pub fn in_program(self) -> impl fmt::Display {
        let gap = process::MMAP_END..process::STACK.start;
        fmt::from_fn(move |f| self.describe(f, gap.contains(&self.far).then_some(process::STACK)))
    }

    /// `overflowed` is the stack below which its address lies, if there is one.
    fn describe(&self, f: &mut fmt::Formatter, overflowed: Option<Range<u64>>) -> fmt::Result {
        // Only Ctrl-C makes a kernel's interrupt end it.
        if self.esr == IRQ {
            return write!(f, "stopped at PC {:#x}", self.elr);
        }
        self.cause(f, overflowed)?;
        write!(f, " (ESR {:#x}, ELR {:#x}, FAR {:#x})", self.esr, self.elr, self.far)
    }

    fn class(&self) -> u64 {
        (self.esr >> 26) & 0x3f
    }

    /// If it is a data abort that another permission of its page would cure, what the page must allow.
    pub fn denied_access(&self) -> Option<Access> {
        const LEVEL_2_TRANSLATION: u64 = 0x06;
        const LEVEL_3_TRANSLATION: u64 = 0x07;
        const LEVEL_3_PERMISSION: u64 = 0x0f;
        let is_write = self.esr & WRITE_NOT_READ != 0;
        match (self.class(), self.esr & STATUS) {
            // Maintenance always claims to write, and only some of it needs to.
            (0x24 | 0x25, LEVEL_2_TRANSLATION | LEVEL_3_TRANSLATION)
                if !is_write || self.esr & CACHE_MAINTENANCE != 0 =>
            {
                Some(Access::Read)
            }
            (0x24 | 0x25, LEVEL_2_TRANSLATION | LEVEL_3_TRANSLATION | LEVEL_3_PERMISSION) if is_write => {
                Some(Access::Write)
            }
            _ => None,
        }
    }

    fn is_below_a_stack(&self) -> bool {
        let mut bottoms = (0..MAX_RANKS).map(|rank| layout::stack_of(rank).start);
        bottoms.any(|bottom| (bottom - STACK_GUARD..bottom).contains(&self.far))
    }

    fn abort_kind(&self) -> &'static str {
        match self.esr & STATUS {
            0x00..=0x07 => "nothing is mapped",
            0x08..=0x0b => "the access flag is clear",
            0x0c..=0x0f => "permission denied",
            0x10..=0x17 => "the bus refused it",
            0x21 => "misaligned",
            0x35 => "an exclusive or atomic is not supported there",
            _ => "see the status code in ESR",
        }
    }

    fn cause(&self, f: &mut fmt::Formatter, overflowed: Option<Range<u64>>) -> fmt::Result {
        let direction = match (self.esr & CACHE_MAINTENANCE, self.esr & WRITE_NOT_READ) {
            (0, 0) => "read",
            (0, _) => "write",
            _ => "cache maintenance instruction",
        };
        let far = self.far;
        let kind = self.abort_kind();
        f.write_str(match self.class() {
            0x20 | 0x21 => return write!(f, "instruction abort at {far:#x}: {kind}"),
            0x24 | 0x25 if let Some(stack) = overflowed => {
                let size = Size(stack.end - stack.start);
                return write!(
                    f,
                    "data abort on a {direction} at {far:#x}: that is below the stack, which has {size}"
                );
            }
            0x24 | 0x25 => return write!(f, "data abort on a {direction} at {far:#x}: {kind}"),
            0x00 => "undefined instruction",
            0x01 => "WFI or WFE denied",
            0x07 | 0x19 | 0x1d => "floating-point, SVE or SME instruction denied",
            0x15 => "SVC instruction",
            0x18 => "system register access denied",
            0x22 => "misaligned PC",
            0x26 => "misaligned stack pointer",
            0x2f => "SError",
            0x3c => "BRK instruction (a trap or a Rust panic)",
            _ => "unexpected exception",
        })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.describe(f, self.is_below_a_stack().then_some(STACK))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_to_an_unmapped_page_is_named() {
        let fault = Fault { esr: 0x9600_0046, elr: 0x1000_0040, far: 8 };
        let text =
            "data abort on a write at 0x8: nothing is mapped (ESR 0x96000046, ELR 0x10000040, FAR 0x8)";
        assert_eq!(fault.to_string(), text);
    }

    #[test]
    fn a_trapped_read_of_pmccntr_decodes() {
        let access = SystemAccess { encoding: [3, 3, 9, 13, 0], register: 2, is_read: true };
        assert_eq!(SystemAccess::from_esr(0x6230_e45b), Some(access));
        assert_eq!(SystemAccess::from_esr(0x9600_0046), None);
        // mrs x2, pmccntr_el0; mrs x2, cntvct_el0
        assert_eq!([0xd53b_9d02, 0xd53b_e042].map(pmu_access_syndrome), [Some(0x6230_e45b), None]);
    }
}
