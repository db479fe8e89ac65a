//! Writes the code that sets a kernel's registers before each call. Loading them would disturb a warm cache.
//!
//! The window always calls `layout::GENERATED`. Cores that run together find a branch there, which sends
//! each to a copy of its own.

use alloc::vec::Vec;
use baremeter_firmware::platform::board::AFFINITY;
use baremeter_kernels::layout::{GENERATED, MAX_RANKS, PAGE};
use core::ops::Range;

const RET: u32 = 0xd65f_03c0;
const MOVZ: u32 = 0xd280_0000;
const MOVK: u32 = 0xf280_0000;
const MRS_X17_MPIDR: u32 = 0xd538_00b1;
const AND_X17_X16: u32 = 0x8a10_0231;
const CMP_X16_X17: u32 = 0xeb11_021f;
const CLEAR_FLAGS: u32 = 0xd51b_421f; // MSR NZCV, XZR
const FMOV_D0_X0: u32 = 0x9e67_0000;
const XZR: u32 = 31;
const B_EQ: u32 = 0x5400_0000;

/// Where a kernel of one instruction is put, behind the code that sets the registers.
pub const INLINE_ENTRY: u64 = GENERATED + COPY_SIZE - 8;

const FIRST_COPY: u64 = GENERATED + 0x100;
const COPY_SIZE: u64 = 0x1e0;
const _: () = assert!(copy_for(MAX_RANKS - 1).end <= GENERATED + PAGE);

/// Where the code of one of the cores that run together is.
pub const fn copy_for(rank: usize) -> Range<u64> {
    FIRST_COPY + rank as u64 * COPY_SIZE..FIRST_COPY + (rank as u64 + 1) * COPY_SIZE
}

/// MOVZ and three MOVKs.
fn load(register: u32, value: u64) -> impl Iterator<Item = u32> {
    (0..4).map(move |part| {
        let opcode = if part == 0 { MOVZ } else { MOVK };
        opcode | part << 21 | u32::from((value >> (16 * part)) as u16) << 5 | register
    })
}

/// Sets `d0` to `d7` and these general registers, and returns. The flags and the other registers up to x29
/// are zeroed, so that a kernel never meets a pointer of the harness's, or what an earlier call left.
pub fn setting(
    floats: [u64; 8],
    registers: impl Iterator<Item = (u32, u64)>,
    inline: Option<u32>,
) -> Vec<u32> {
    const WORDS: usize = (INLINE_ENTRY - GENERATED) as usize / 4;
    let mut code = Vec::with_capacity(WORDS + 2);
    code.push(CLEAR_FLAGS);
    for (register, bits) in (0..).zip(floats) {
        if bits == 0 {
            code.push(FMOV_D0_X0 | XZR << 5 | register);
        } else {
            code.extend(load(0, bits));
            code.push(FMOV_D0_X0 | register);
        }
    }
    let mut used = 0u32;
    for (register, value) in registers {
        code.extend(load(register, value));
        used |= 1 << register;
    }
    code.extend((0..30).filter(|register| used >> register & 1 == 0).map(|register| MOVZ | register));
    assert!(code.len() < WORDS, "the registers leave room for a RET");
    code.resize(WORDS, RET);
    code.extend(inline.into_iter().chain([RET]));
    code
}

/// Sends each of the cores with these affinities to the copy for its rank.
pub fn branch_by_core(affinities: impl Iterator<Item = u64>) -> Vec<u32> {
    let mut code: Vec<u32> = load(16, AFFINITY).chain([MRS_X17_MPIDR, AND_X17_X16]).collect();
    for (rank, affinity) in affinities.enumerate() {
        code.extend(load(16, affinity).chain([CMP_X16_X17]));
        let distance = (copy_for(rank).start - GENERATED) as u32 / 4 - code.len() as u32;
        code.push(B_EQ | distance << 5);
    }
    code
}
