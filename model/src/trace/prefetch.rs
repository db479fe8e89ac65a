//! PRFM, which QEMU runs as a NOP. Its address has to be worked out from the registers.

use super::{GuestRegisters, Trace};

/// The register number that is the stack pointer as a base, and zero as an index.
pub(super) const SP_OR_ZERO: u32 = 31;

/// Whether this PRFM or PRFUM is for data, and for a level that the model has.
pub(super) fn is_modelled(op: u32) -> bool {
    const FOR_LOAD: u32 = 0b00;
    const FOR_STORE: u32 = 0b10;
    matches!(op >> 3 & 3, FOR_LOAD | FOR_STORE) && level(op) <= 3
}

fn level(op: u32) -> u32 {
    1 + (op >> 1 & 3)
}

fn address(op: u32, pc: u64, mut read: impl FnMut(u32) -> u64) -> u64 {
    let signed = |shift: u32, bits: u32| i64::from((op << (32 - shift - bits)) as i32 >> (32 - bits));
    if op >> 24 == 0xd8 {
        return pc.wrapping_add_signed(4 * signed(5, 19));
    }
    let offset = match (op >> 24 & 1, op >> 21 & 1) {
        (1, _) => 8 * i64::from(op >> 10 & 0xfff),
        (_, 0) => signed(12, 9),
        _ => {
            let index = Some(op >> 16 & 31).filter(|&register| register != SP_OR_ZERO).map_or(0, &mut read);
            let extended = match op >> 13 & 7 {
                0b010 => i64::from(index as u32), // UXTW
                0b110 => i64::from(index as i32), // SXTW
                _ => index as i64,
            };
            extended << (3 * (op >> 12 & 1))
        }
    };
    read(op >> 5 & 31).wrapping_add_signed(offset)
}

impl Trace {
    /// The instruction `op` is about to run, at the address that ends in `pc`.
    pub(super) fn prefetch(&mut self, op: u32, pc: u32, registers: &dyn GuestRegisters) {
        let read = |number| registers.general(number);
        let address = address(op, self.segment.start & !0xffff_ffff | u64::from(pc), read);
        self.core.prefetch(pc, address, level(op));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_has_the_address_that_the_manual_gives() {
        let read =
            |register| if register == 1 { 0xffff_ffff_ffff_fffe } else { 0x1_0000 * u64::from(register) };
        for (op, source, expected) in [
            (0xf980_2040, "prfm pldl1keep, [x2, #64]", 0x2_0040),
            (0xf89f_f3f3, "prfum pstl2strm, [sp, #-1]", 0x1e_ffff),
            (0xf8a1_7840, "prfm pldl1keep, [x2, x1, lsl #3]", 0x1_fff0),
            (0xf8a1_4840, "prfm pldl1keep, [x2, w1, uxtw]", 0x1_0001_fffe),
            (0xf8bf_6840, "prfm pldl1keep, [x2, xzr]", 0x2_0000),
            (0xd8ff_ffc0, "prfm pldl1keep, #-8", 0x7ff8),
        ] {
            assert_eq!(address(op, 0x8000, read), expected, "{source}");
        }
    }
}
