//! What a program is told of its core: AT_HWCAP, and the ID registers that Linux lets it read.
//! Libraries choose their routines by these.
//!
//! Features that need an operating system's help are left out: pointer authentication, branch targets, memory
//! tags and SME. So is RNDR, which would make two runs differ.

use super::NANOSECONDS;

/// The ID registers with op0 = 3, op1 = 0 and CRn = 0 that matter here, each as 8 * CRm + op2.
pub mod id {
    pub const MIDR: u8 = 0;
    pub const MPIDR: u8 = 5;
    pub const PFR0: u8 = 32;
    pub const PFR1: u8 = 33;
    pub const ZFR0: u8 = 36;
    pub const ISAR0: u8 = 48;
    pub const ISAR1: u8 = 49;
    pub const ISAR2: u8 = 50;
    pub const MMFR2: u8 = 58;
}
use id::*;

const SVE_FIELD: u8 = 32;

/// A bit of AT_HWCAP, or from 64 on of AT_HWCAP2. Then a register, the position of a field in it, and the least
/// value of that field with which the bit is set.
const CAPABILITIES: &[(u8, u8, u8, u8)] = &[
    (3, ISAR0, 4, 1),         // AES
    (4, ISAR0, 4, 2),         // PMULL
    (5, ISAR0, 8, 1),         // SHA1
    (6, ISAR0, 12, 1),        // SHA2
    (7, ISAR0, 16, 1),        // CRC32
    (8, ISAR0, 20, 2),        // ATOMICS
    (9, PFR0, 16, 1),         // FPHP
    (10, PFR0, 20, 1),        // ASIMDHP
    (12, ISAR0, 28, 1),       // ASIMDRDM
    (13, ISAR1, 12, 1),       // JSCVT
    (14, ISAR1, 16, 1),       // FCMA
    (15, ISAR1, 20, 1),       // LRCPC
    (16, ISAR1, 0, 1),        // DCPOP
    (17, ISAR0, 32, 1),       // SHA3
    (18, ISAR0, 36, 1),       // SM3
    (19, ISAR0, 40, 1),       // SM4
    (20, ISAR0, 44, 1),       // ASIMDDP
    (21, ISAR0, 12, 2),       // SHA512
    (22, PFR0, SVE_FIELD, 1), // SVE
    (23, ISAR0, 48, 1),       // ASIMDFHM
    (24, PFR0, 48, 1),        // DIT
    (25, MMFR2, 32, 1),       // USCAT
    (26, ISAR1, 20, 2),       // ILRCPC
    (27, ISAR0, 52, 1),       // FLAGM
    (28, PFR1, 4, 2),         // SSBS
    (29, ISAR1, 36, 1),       // SB
    (64, ISAR1, 0, 2),        // DCPODP
    (65, ZFR0, 0, 1),         // SVE2
    (66, ZFR0, 4, 1),         // SVEAES
    (67, ZFR0, 4, 2),         // SVEPMULL
    (68, ZFR0, 16, 1),        // SVEBITPERM
    (69, ZFR0, 32, 1),        // SVESHA3
    (70, ZFR0, 40, 1),        // SVESM4
    (71, ISAR0, 52, 2),       // FLAGM2
    (72, ISAR1, 32, 1),       // FRINT
    (73, ZFR0, 44, 1),        // SVEI8MM
    (74, ZFR0, 52, 1),        // SVEF32MM
    (75, ZFR0, 56, 1),        // SVEF64MM
    (76, ZFR0, 20, 1),        // SVEBF16
    (77, ISAR1, 52, 1),       // I8MM
    (78, ISAR1, 44, 1),       // BF16
    (79, ISAR1, 48, 1),       // DGH
    (98, ISAR2, 52, 1),       // CSSC
    (100, ZFR0, 0, 2),        // SVE2P1
    (107, ISAR2, 16, 1),      // MOPS
    (108, ISAR2, 20, 1),      // HBC
];
/// FP, ASIMD, EVTSTRM, and CPUID, which says that the ID registers can be read.
const ALWAYS: u128 = 0b111 | 1 << 11;

/// An `MRS` into `x0`.
const READS_ID_REGISTER: u32 = 0xd538_0000;
const READS_DCZID: u32 = 0xd53b_00e0;
const READS_CNTFRQ: u32 = 0xd53b_e000;
/// CNTPCT_EL0, CNTVCT_EL0, CNTPCTSS_EL0 and CNTVCTSS_EL0.
const READS_COUNTER: [u32; 4] = [0xd53b_e020, 0xd53b_e040, 0xd53b_e0a0, 0xd53b_e0c0];
const REGISTER: u32 = 31;

pub enum SystemRead {
    Value(u64),
    /// The system counter, which runs at 1 GHz.
    Counter,
}

pub struct Features {
    /// By their numbers in [`id`].
    registers: [u64; 64],
    /// The core has SVE, and the program is not told.
    pub hides_sve: bool,
    /// The model traps `DC ZVA` to see it, and that makes DCZID_EL0 say that it is forbidden.
    pub(super) hides_dc_zva: bool,
    /// The bytes of an SVE vector, if the program may use those.
    pub(super) vector_length: Option<u64>,
}

/// What the firmware knows of the core besides its ID registers.
#[derive(Clone, Copy, Default)]
pub struct Core {
    pub is_modelled: bool,
    /// The model is not shown the accesses of SVE instructions.
    pub must_avoid_sve: bool,
    pub vector_length: u64,
}

impl Features {
    /// `read` gives the ID register with a number of [`id`].
    pub fn new(read: impl Fn(u8) -> u64, core: Core) -> Self {
        let mut registers = [0; 64];
        for number in [PFR0, PFR1, ZFR0, ISAR0, ISAR1, ISAR2, MMFR2] {
            let fields = CAPABILITIES.iter().filter(|row| row.1 == number);
            registers[usize::from(number)] = read(number) & fields.fold(0, |mask, row| mask | 0xf << row.2);
        }
        registers[usize::from(MIDR)] = read(MIDR);
        // As Linux has them: core 0, and AArch64 alone at EL0 and EL1.
        registers[usize::from(MPIDR)] = 1 << 31;
        registers[usize::from(PFR0)] |= 0x11;
        let has_sve = registers[usize::from(PFR0)] >> SVE_FIELD & 0xf != 0;
        let shows_sve = has_sve && !core.must_avoid_sve;
        if !shows_sve {
            registers[usize::from(PFR0)] &= !(0xf << SVE_FIELD);
            registers[usize::from(ZFR0)] = 0;
        }
        Self {
            registers,
            hides_sve: has_sve && !shows_sve,
            hides_dc_zva: core.is_modelled,
            vector_length: shows_sve.then_some(core.vector_length),
        }
    }

    /// AT_HWCAP and AT_HWCAP2.
    pub(super) fn hwcaps(&self) -> [u64; 2] {
        let mut bits = ALWAYS;
        for &(bit, register, position, least) in CAPABILITIES {
            if self.registers[usize::from(register)] >> position & 0xf >= least.into() {
                bits |= 1 << bit;
            }
        }
        [bits as u64, (bits >> 64) as u64]
    }

    /// What the instruction reads, if it is one that traps and is then carried out for the program.
    pub(super) fn read_by(&self, instruction: u32) -> Option<SystemRead> {
        let without_register = instruction & !REGISTER;
        if without_register & !(63 << 5) == READS_ID_REGISTER {
            return Some(SystemRead::Value(self.registers[instruction as usize >> 5 & 63]));
        }
        if without_register == READS_CNTFRQ {
            return Some(SystemRead::Value(NANOSECONDS));
        }
        READS_COUNTER.contains(&without_register).then_some(SystemRead::Counter)
    }

    /// A read of DCZID_EL0 cannot be trapped. So on the model it is replaced, as code is mapped, by one
    /// instruction that gives the modelled core's value: `DC ZVA` is allowed, and zeroes 64 bytes.
    pub(super) fn in_place_of(&self, instruction: u32) -> Option<u32> {
        const MOV_X0_4: u32 = 0xd280_0080;
        (instruction & !REGISTER == READS_DCZID).then_some(MOV_X0_4 | instruction & REGISTER)
    }
}
