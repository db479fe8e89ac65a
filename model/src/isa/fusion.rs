//! Pairs of neighbouring instructions that some cores run as one.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Fusion {
    /// AESE and AESMC, or AESD and AESIMC, on one register.
    Aes,
    /// CMP, CMN or TST, and a conditional branch.
    Branch,
    /// ADRP and ADD, or MOVZ and MOVK, on one register.
    Constant,
}

const AESE: u32 = 0x4e28_4800;
const AESD: u32 = 0x4e28_5800;
/// What turns each of those into its step that mixes the columns.
const MIX: u32 = 0x2000;

/// Whether it only sets the flags, from an immediate or from a register that is not shifted.
fn is_plain_comparison(opcode: u32) -> bool {
    let has_immediate = opcode & 0x3f80_0000 == 0x3100_0000 || opcode & 0x7f80_0000 == 0x7200_0000;
    let has_register = opcode & 0x3f20_fc00 == 0x2b00_0000 || opcode & 0x7f00_fc00 == 0x6a00_0000;
    opcode & 31 == 31 && (has_immediate || has_register)
}

impl Fusion {
    pub(super) fn between(first: u32, second: u32) -> Option<Self> {
        let register = first & 31;
        let has_same_result = second & 31 == register;
        let works_in_place = has_same_result && second >> 5 & 31 == register;
        let round = first & !0x3ff;
        let is_address = first & 0x9f00_0000 == 0x9000_0000 && second & 0xffc0_0000 == 0x9100_0000;
        let is_literal = first & 0x7f80_0000 == 0x5280_0000 && second & 0x7f80_0000 == 0x7280_0000;
        if matches!(round, AESE | AESD) && second & !0x3ff == round | MIX && works_in_place {
            Some(Self::Aes)
        } else if is_plain_comparison(first) && second >> 24 == 0x54 {
            Some(Self::Branch)
        } else if is_address && works_in_place || is_literal && has_same_result {
            Some(Self::Constant)
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_manuals_pairs_fuse() {
        for (first, second, source, expected) in [
            (0x4e28_4820, 0x4e28_6800, "aese v0, v1; aesmc v0, v0", Some(Fusion::Aes)),
            (0x4e28_5820, 0x4e28_7800, "aesd v0, v1; aesimc v0, v0", Some(Fusion::Aes)),
            (0x4e28_4820, 0x4e28_6802, "aese v0, v1; aesmc v2, v0", None),
            (0x4e28_4820, 0x4e28_7800, "aese v0, v1; aesimc v0, v0", None),
            (0x7100_045f, 0x5400_0001, "cmp w2, #1; b.ne", Some(Fusion::Branch)),
            (0xeb01_001f, 0x5400_0001, "cmp x0, x1; b.ne", Some(Fusion::Branch)),
            (0xeb01_081f, 0x5400_0001, "cmp x0, x1, lsl #2; b.ne", None),
            (0xf100_0421, 0x5400_0001, "subs x1, x1, #1; b.ne", None),
            (0x9000_0003, 0x9100_4063, "adrp x3; add x3, x3, #16", Some(Fusion::Constant)),
            (0xd280_0020, 0xf2a0_0020, "mov x0, #1; movk x0, #1, lsl #16", Some(Fusion::Constant)),
        ] {
            assert_eq!(Fusion::between(first, second), expected, "{source}");
        }
    }
}
