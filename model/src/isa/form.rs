//! The forms: groups of instructions that cost the same on every core that we know. A core file has a row for each.
//!
//! A form that ends in `Q` is the one before it on 128 bits, unless it says otherwise. An SVE instruction with
//! no form of its own has that of the same work in NEON.

use strum::{EnumCount, IntoStaticStr, VariantArray};

/// One instruction of a form. Where it can, it reads the register that it writes.
#[derive(Clone, Copy)]
pub struct Example {
    pub opcode: u32,
    pub text: &'static str,
}

macro_rules! forms {
    ($($(#[$doc:meta])* $name:ident $opcode:literal $text:literal)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumCount, IntoStaticStr, VariantArray)]
        #[strum(serialize_all = "snake_case")]
        pub enum Form {
            $($(#[$doc])* $name,)+
        }

        const EXAMPLES: [Example; Form::COUNT] = [$(Example { opcode: $opcode, text: $text }),+];
    };
}

forms! {
    /// NOP, and the other hints.
    Hint 0xd503_201f "nop"
    /// DMB and DSB, which wait for all earlier accesses.
    Barrier 0xd503_3bbf "dmb ish"
    /// ISB and ERET, which empty the pipeline.
    Restart 0xd503_3fdf "isb"
    /// Any branch.
    Branch 0xb500_003f "cbnz xzr, .+4"
    /// MOV of zero.
    Zero 0xd280_0000 "mov x0, #0"
    /// MOV between registers.
    Move 0xaa00_03e0 "mov x0, x0"
    /// Arithmetic and logic that is in no other form.
    Integer 0x8b00_0000 "add x0, x0, x0"
    /// The same, if it sets the flags.
    Flags 0xab00_0000 "adds x0, x0, x0"
    /// CSEL, CSINC, CSINV and CSNEG.
    Select 0x9a80_0000 "csel x0, x0, x0, eq"
    /// Shifts by a constant, extensions, bit fields and reversals.
    Shift 0xd36f_b800 "lsl x0, x0, #17"
    /// Shifts by a register.
    ShiftVariable 0x9ac0_2000 "lsl x0, x0, x0"
    /// EXTR of two different registers.
    Extract 0x93dc_4400 "extr x0, x0, x28, #17"
    /// ADD and SUB of an operand that is extended, or shifted left by up to 4.
    AddScaled 0x8b00_0800 "add x0, x0, x0, lsl #2"
    /// The same with any other shift, or with both.
    AddShifted 0x8b40_4400 "add x0, x0, x0, lsr #17"
    /// Logic on a shifted operand.
    LogicShifted 0xca40_4400 "eor x0, x0, x0, lsr #17"
    /// The same, if it sets the flags.
    TestShifted 0xea40_4400 "ands x0, x0, x0, lsr #17"
    /// BFI and BFXIL.
    BitInsert 0xb36f_0400 "bfi x0, x0, #17, #2"
    /// MUL, SMULL and UMULL of 32-bit operands.
    Multiply32 0x1b00_7c00 "mul w0, w0, w0"
    /// MADD, SMADDL and the like, of 32-bit operands.
    MultiplyAdd32 0x1b00_0000 "madd w0, w0, w0, w0"
    /// MUL of 64-bit operands.
    Multiply64 0x9b00_7c00 "mul x0, x0, x0"
    /// MADD and MSUB of 64-bit operands.
    MultiplyAdd64 0x9b00_0000 "madd x0, x0, x0, x0"
    /// SMULH and UMULH.
    MultiplyHigh 0x9bc0_7c00 "umulh x0, x0, x0"
    /// SDIV and UDIV of 32-bit operands.
    Divide32 0x1adc_0800 "udiv w0, w0, w28"
    /// The same of 64-bit operands.
    Divide64 0x9adc_0800 "udiv x0, x0, x28"
    /// CRC32.
    Crc 0x9ac0_4c00 "crc32x w0, w0, x0"
    /// Pointer authentication.
    Authenticate 0xdac1_0380 "pacia x0, x28"
    /// What a load or a store adds if it updates its base register.
    Writeback 0 ""
    /// A load of one general register, and PRFM.
    Load 0xf940_0000 "ldr x0, [x0]"
    /// The same with a register as its offset.
    LoadIndexed 0xf860_6b80 "ldr x0, [x28, x0]"
    /// LDP of two X registers.
    LoadPair 0xa940_0400 "ldp x0, x1, [x0]"
    /// CAS, SWP, LDADD and the like.
    Atomic 0xf8e0_0380 "ldaddal x0, x0, [x28]"
    /// LDR, LDP and LD1 of up to 8 bytes in all.
    LoadVector 0xfd40_0380 "ldr d0, [x28]"
    /// The same of 16 bytes.
    LoadVector16 0x3dc0_0380 "ldr q0, [x28]"
    /// Of 24 or 32 bytes.
    LoadVector32 0xad40_0780 "ldp q0, q1, [x28]"
    /// Of 48 bytes.
    LoadVector48 0x4c40_6380 "ld1 {v0.16b-v2.16b}, [x28]"
    /// Of 64 bytes.
    LoadVector64 0x4c40_2380 "ld1 {v0.16b-v3.16b}, [x28]"
    /// LD1 of one lane, and LD1R.
    LoadLane 0x4d40_cb80 "ld1r {v0.4s}, [x28]"
    /// The same of LD2, and LD2 of 16 bytes.
    LoadLanes2 0x4d60_cb80 "ld2r {v0.4s, v1.4s}, [x28]"
    /// LD3 and LD4 of one lane, LD3R and LD4R.
    LoadLanes4 0x4d60_eb80 "ld4r {v0.4s-v3.4s}, [x28]"
    /// LD2, LD3 and LD4 of 24 or 32 bytes.
    LoadInterleaved32 0x4c40_8380 "ld2 {v0.16b, v1.16b}, [x28]"
    /// LD3 of 48 bytes.
    LoadInterleaved48 0x4c40_4380 "ld3 {v0.16b-v2.16b}, [x28]"
    /// LD4 of 64 bytes.
    LoadInterleaved64 0x4c40_0380 "ld4 {v0.16b-v3.16b}, [x28]"
    /// A store of up to 8 bytes from general registers.
    Store 0xf900_0380 "str x0, [x28]"
    /// STP of two X registers.
    StorePair 0xa900_0780 "stp x0, x1, [x28]"
    /// STR, STP and ST1 of up to 8 bytes in all.
    StoreVector 0xfd00_0380 "str d0, [x28]"
    /// The same of 16 bytes.
    StoreVector16 0x3d80_0380 "str q0, [x28]"
    /// Of 24 or 32 bytes.
    StoreVector32 0xad00_0780 "stp q0, q1, [x28]"
    /// Of 48 bytes.
    StoreVector48 0x4c00_6380 "st1 {v0.16b-v2.16b}, [x28]"
    /// Of 64 bytes.
    StoreVector64 0x4c00_2380 "st1 {v0.16b-v3.16b}, [x28]"
    /// ST1 and ST2 of one lane.
    StoreLane 0x0d00_9380 "st1 {v0.s}[1], [x28]"
    /// ST3 and ST4 of one lane, and ST2 of 16 bytes.
    StoreLanes4 0x0d20_b380 "st4 {v0.s-v3.s}[1], [x28]"
    /// ST2, ST3 and ST4 of 24 or 32 bytes.
    StoreInterleaved32 0x4c00_8380 "st2 {v0.16b, v1.16b}, [x28]"
    /// ST3 of 48 bytes.
    StoreInterleaved48 0x4c00_4380 "st3 {v0.16b-v2.16b}, [x28]"
    /// ST4 of 64 bytes.
    StoreInterleaved64 0x4c00_0380 "st4 {v0.16b-v3.16b}, [x28]"
    /// FMOV and DUP from a general register.
    ToVector 0x9e67_0000 "fmov d0, x0"
    /// INS from a general register.
    ToLane 0x4e0c_1c00 "mov v0.s[1], w0"
    /// FMOV, UMOV and SMOV to a general register.
    FromVector 0x9e66_0000 "fmov x0, d0"
    /// SCVTF and UCVTF from a general register.
    ConvertToVector 0x9e62_0000 "scvtf d0, x0"
    /// FCVTZS and the like to a general register.
    ConvertFromVector 0x9e78_0000 "fcvtzs x0, d0"
    /// MOVI of zero.
    VectorZero 0x4f00_e400 "movi v0.16b, #0"
    /// AND, ORR, EOR, NOT, MOV and MOVI.
    VectorLogic 0x2e20_1c00 "eor v0.8b, v0.8b, v0.8b"
    VectorLogicQ 0x6e20_1c00 "eor v0.16b, v0.16b, v0.16b"
    /// Sums, comparisons, permutations, and what is in no other form.
    Vector 0x0ea0_8400 "add v0.2s, v0.2s, v0.2s"
    VectorQ 0x4ea0_8400 "add v0.4s, v0.4s, v0.4s"
    /// Sums that saturate, widen or are of pairs, and CMTST.
    VectorSum 0x0ea0_0c00 "sqadd v0.2s, v0.2s, v0.2s"
    VectorSumQ 0x4ea0_0c00 "sqadd v0.4s, v0.4s, v0.4s"
    /// ADDHN and SUBHN.
    VectorNarrow 0x0ea0_4000 "addhn v0.2s, v0.2d, v0.2d"
    /// RADDHN and RSUBHN.
    VectorNarrowRound 0x2ea0_4000 "raddhn v0.2s, v0.2d, v0.2d"
    /// ABS, UABD, UABDL, UADDLP, CLS and the like, of 128 bits.
    VectorAbsoluteQ 0x6ea0_7400 "uabd v0.4s, v0.4s, v0.4s"
    /// BSL, BIT, BIF, CLZ and CNT of 128 bits.
    VectorSelectQ 0x6e60_1c00 "bsl v0.16b, v0.16b, v0.16b"
    /// UABAL, UADALP, URSRA and the like, and UABA of 64 bits.
    VectorAccumulate 0x2ea0_5000 "uabal v0.2d, v0.2s, v0.2s"
    /// SABA and UABA of 128 bits.
    VectorAccumulateQ 0x6ea0_7c00 "uaba v0.4s, v0.4s, v0.4s"
    /// Plain shifts.
    VectorShift 0x0f22_5400 "shl v0.2s, v0.2s, #2"
    VectorShiftQ 0x4f22_5400 "shl v0.4s, v0.4s, #2"
    /// SSHL, USHL, SLI and SRI of 128 bits.
    VectorShiftVariableQ 0x6ea0_4400 "ushl v0.4s, v0.4s, v0.4s"
    /// Shifts that round or accumulate.
    VectorShiftRound 0x2f3e_2400 "urshr v0.2s, v0.2s, #2"
    VectorShiftRoundQ 0x6f3e_1400 "usra v0.4s, v0.4s, #2"
    /// Shifts and narrowings that saturate.
    VectorSaturate 0x0f3e_9400 "sqshrn v0.2s, v0.2d, #2"
    VectorSaturateQ 0x4f22_7400 "sqshl v0.4s, v0.4s, #2"
    /// Shifts by a register that saturate or round, of 128 bits.
    VectorSaturateVariableQ 0x4ea0_4c00 "sqshl v0.4s, v0.4s, v0.4s"
    /// ADDV, UMAXV and the like, across 4 lanes.
    VectorReduce4 0x6eb0_a800 "umaxv s0, v0.4s"
    /// Across 8 lanes.
    VectorReduce8 0x6e70_a800 "umaxv h0, v0.8h"
    /// Across 16 lanes.
    VectorReduce16 0x6e30_a800 "umaxv b0, v0.16b"
    /// TBL in one register.
    Table1 0x4e00_0380 "tbl v0.16b, {v28.16b}, v0.16b"
    /// TBL in two, and TBX in one.
    Table2 0x4e00_2380 "tbl v0.16b, {v28.16b, v29.16b}, v0.16b"
    /// TBL in three, and TBX in two.
    Table3 0x4e00_4380 "tbl v0.16b, {v28.16b-v30.16b}, v0.16b"
    /// TBL in four, and TBX in three or four.
    Table4 0x4e00_6380 "tbl v0.16b, {v28.16b-v31.16b}, v0.16b"
    /// MUL, MLA, SQDMULH and the like.
    VectorMultiply 0x0ea0_9400 "mla v0.2s, v0.2s, v0.2s"
    VectorMultiplyQ 0x4ea0_9400 "mla v0.4s, v0.4s, v0.4s"
    /// The same by one lane.
    VectorMultiplyLaneQ 0x6f80_0000 "mla v0.4s, v0.4s, v0.s[0]"
    /// UMULL, UMLAL, SQDMULL and the like.
    VectorMultiplyLong 0x2ea0_8000 "umlal v0.2d, v0.2s, v0.2s"
    /// Dot products and matrix products of integers.
    Dot 0x6e80_9400 "udot v0.4s, v0.16b, v0.16b"
    /// PMUL and PMULL of bytes.
    Polynomial 0x0e20_e000 "pmull v0.8h, v0.8b, v0.8b"
    /// PMULL of 64 bits.
    Polynomial64 0x0ee0_e000 "pmull v0.1q, v0.1d, v0.1d"
    /// AESE, AESD, AESMC and AESIMC.
    Aes 0x4e28_4800 "aese v0.16b, v0.16b"
    /// SHA1C, SHA1M, SHA1P, SHA256H and SHA256H2.
    ShaHash 0x5e00_4000 "sha256h q0, q0, v0.4s"
    /// The rest of SHA-1 and SHA-256.
    ShaSchedule 0x5e28_2800 "sha256su0 v0.4s, v0.4s"
    /// SHA-512.
    Sha512 0xce60_8000 "sha512h q0, q0, v0.2d"
    /// EOR3, BCAX, RAX1 and XAR.
    Sha3 0xce00_0000 "eor3 v0.16b, v0.16b, v0.16b, v0.16b"
    /// SM3.
    Sm3 0xce60_c000 "sm3partw1 v0.4s, v0.4s, v0.4s"
    /// SM4.
    Sm4 0xcec0_8400 "sm4e v0.4s, v0.4s"
    /// FABS, FNEG, FMOV, FMAX, FMIN and the like.
    Float 0x1e60_4800 "fmax d0, d0, d0"
    FloatQ 0x4e60_f400 "fmax v0.2d, v0.2d, v0.2d"
    /// FADD, FSUB and FABD.
    FloatAdd 0x1e60_2800 "fadd d0, d0, d0"
    FloatAddQ 0x4e60_d400 "fadd v0.2d, v0.2d, v0.2d"
    /// Comparisons that give a mask.
    FloatCompare 0x5e60_e400 "fcmeq d0, d0, d0"
    FloatCompareQ 0x4e60_e400 "fcmeq v0.2d, v0.2d, v0.2d"
    /// FADDP, FMAXP and the like, and FCADD.
    FloatPairs 0x7e70_d800 "faddp d0, v0.2d"
    FloatPairsQ 0x6e60_f400 "fmaxp v0.2d, v0.2d, v0.2d"
    /// FMAXV and the like.
    FloatReduce 0x6e30_f800 "fmaxv s0, v0.4s"
    /// FCMP and FCCMP.
    FloatFlags 0x1e60_2000 "fcmp d0, d0"
    /// FCSEL.
    FloatSelect 0x1e60_0c00 "fcsel d0, d0, d0, eq"
    /// FMUL, FMULX and FNMUL.
    FloatMultiply 0x1e60_0800 "fmul d0, d0, d0"
    FloatMultiplyQ 0x6e60_dc00 "fmul v0.2d, v0.2d, v0.2d"
    /// FMADD, FMLA, FRECPS and the like.
    Fused 0x1f40_0000 "fmadd d0, d0, d0, d0"
    FusedQ 0x4e60_cc00 "fmla v0.2d, v0.2d, v0.2d"
    /// The same by one lane; and FMLAL, FCMLA and the products of BFloat16.
    FusedLaneQ 0x4fc0_1000 "fmla v0.2d, v0.2d, v0.d[0]"
    /// Conversions, roundings and estimates of a scalar or of 64 bits.
    Convert 0x1e64_4000 "frintn d0, d0"
    /// The same of 2 lanes in 128 bits.
    Convert2 0x4e61_8800 "frintn v0.2d, v0.2d"
    /// Of 4 lanes.
    Convert4 0x4e21_8800 "frintn v0.4s, v0.4s"
    /// Of 8 lanes.
    Convert8 0x4e79_8800 "frintn v0.8h, v0.8h"
    /// FDIV in single or half precision.
    FloatDivide32 0x1e3c_1800 "fdiv s0, s0, s28"
    FloatDivide32Q 0x6e3c_fc00 "fdiv v0.4s, v0.4s, v28.4s"
    /// FDIV in double precision.
    FloatDivide64 0x1e7c_1800 "fdiv d0, d0, d28"
    FloatDivide64Q 0x6e7c_fc00 "fdiv v0.2d, v0.2d, v28.2d"
    /// FSQRT in single or half precision.
    Root32 0x1e21_c000 "fsqrt s0, s0"
    Root32Q 0x6ea1_f800 "fsqrt v0.4s, v0.4s"
    /// FSQRT in double precision.
    Root64 0x1e61_c000 "fsqrt d0, d0"
    Root64Q 0x6ee1_f800 "fsqrt v0.2d, v0.2d"
    /// CNTW, INCW, ADDVL and the like.
    SveCount 0x04b0_e3e0 "incw x0"
    /// Work on predicates alone.
    SvePredicate 0x2501_4021 "and p1.b, p0/z, p1.b, p1.b"
    /// WHILELO and the like.
    SveWhile 0x25bc_1c01 "whilelo p1.s, x0, x28"
    /// Comparisons that give a predicate.
    SveCompare 0x2480_a001 "cmpeq p1.s, p0/z, z0.s, z0.s"
    /// UADDV, FADDV and the like.
    SveReduce 0x0481_2000 "uaddv d0, p0, z0.s"
    /// FADDA.
    SveOrderedSum 0x6598_2380 "fadda s0, p0, s0, z28.s"
    /// SDIV and UDIV.
    SveDivide 0x0495_0380 "udiv z0.s, p0/m, z0.s, z28.s"
    /// A load of one register from one address.
    SveLoad 0xa540_a380 "ld1w {z0.s}, p0/z, [x28]"
    /// A load from a vector of addresses.
    SveGather 0x851f_4380 "ld1w {z0.s}, p0/z, [x28, z31.s, uxtw]"
    /// A store of one register to one address.
    SveStore 0xe540_e380 "st1w {z0.s}, p0, [x28]"
    /// A store to a vector of addresses.
    SveScatter 0xe55f_8380 "st1w {z0.s}, p0, [x28, z31.s, uxtw]"
}

impl Form {
    pub const ALL: &[Self] = Self::VARIANTS;

    /// As a core file writes it.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// `None` for what is only a part of an instruction.
    pub fn example(self) -> Option<Example> {
        Some(EXAMPLES[self as usize]).filter(|example| example.opcode != 0)
    }

    /// Whether its latency comes on top of that of a cache.
    pub fn is_load(self) -> bool {
        (Self::Load..=Self::LoadInterleaved64).contains(&self)
            || matches!(self, Self::SveLoad | Self::SveGather)
    }

    pub fn is_store(self) -> bool {
        (Self::Store..=Self::StoreInterleaved64).contains(&self)
            || matches!(self, Self::SveStore | Self::SveScatter)
    }

    /// Whether only SVE instructions have it.
    pub fn is_sve(self) -> bool {
        self >= Self::SveCount
    }
}
