//! SVE's gather loads. QEMU 11.1 crashes if one has a memory callback, so their addresses are worked out
//! from the registers just before they run.

use super::{Access, GuestRegisters, Trace, prefetch::SP_OR_ZERO};

/// How each element's address is formed.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Addressing {
    /// Xn plus the element of Zm: its low 32 bits extended, or all 64.
    ScalarPlusVector { has_64_bit_offsets: bool },
    /// The element of Zn plus a multiple of the access's size.
    VectorPlusImmediate,
    /// The element of Zn plus Xm. These are SVE2's non-temporal gathers.
    VectorPlusScalar,
}

fn field(op: u32, shift: u32, bits: u32) -> u32 {
    op >> shift & ((1 << bits) - 1)
}

fn has_64_bit_elements(op: u32) -> bool {
    field(op, 30, 1) == 1
}

/// `None` unless `op`, which is an SVE load and no prefetch, is a gather.
fn addressing(op: u32) -> Option<Addressing> {
    const OF_32_BITS: u32 = 0b100_0010;
    const OF_64_BITS: u32 = 0b110_0010;
    const DOUBLEWORDS: u32 = 3;
    match (op >> 25, field(op, 15, 1), field(op, 21, 2)) {
        // LDR has this place, since no doubleword fits a 32-bit element.
        (OF_32_BITS, ..) if field(op, 23, 2) == DOUBLEWORDS => None,
        (OF_32_BITS | OF_64_BITS, 0, _) => Some(Addressing::ScalarPlusVector { has_64_bit_offsets: false }),
        (OF_32_BITS | OF_64_BITS, _, 0b00) => Some(Addressing::VectorPlusScalar),
        (OF_32_BITS | OF_64_BITS, _, 0b01) => Some(Addressing::VectorPlusImmediate),
        (OF_64_BITS, ..) => Some(Addressing::ScalarPlusVector { has_64_bit_offsets: true }),
        _ => None,
    }
}

pub(super) fn is_gather(op: u32) -> bool {
    addressing(op).is_some()
}

/// Log2 of the bytes that each element loads: the manual's `msz`.
fn size_shift(op: u32) -> u32 {
    field(op, 23, 2)
}

/// The address of each active element, in order.
fn addresses(op: u32, registers: &dyn GuestRegisters) -> Vec<u64> {
    let Some(addressing) = addressing(op) else { return Vec::new() };
    let rn = field(op, 5, 5);
    let rm = field(op, 16, 5);
    let (vector, scalar) = match addressing {
        Addressing::ScalarPlusVector { .. } => (rm, registers.general(rn)),
        Addressing::VectorPlusImmediate => (rn, u64::from(rm) << size_shift(op)),
        Addressing::VectorPlusScalar if rm == SP_OR_ZERO => (rn, 0),
        Addressing::VectorPlusScalar => (rn, registers.general(rm)),
    };
    let element_size = if has_64_bit_elements(op) { 8 } else { 4 };
    // A predicate has a bit for each byte of a vector, and none is set beyond the vector's length.
    let predicate = registers.predicate(field(op, 10, 3));
    let is_active = |byte: usize| predicate.get(byte / 8).is_some_and(|bits| bits >> (byte % 8) & 1 == 1);
    let mut addresses = Vec::new();
    for (index, bytes) in registers.vector(vector).chunks_exact(element_size).enumerate() {
        let mut element = bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
        if let Addressing::ScalarPlusVector { has_64_bit_offsets } = addressing {
            let is_signed = field(op, 22, 1) == 1;
            if !has_64_bit_offsets {
                element = if is_signed { element as i32 as u64 } else { u64::from(element as u32) };
            }
            let is_scaled = field(op, 21, 1) == 1;
            if is_scaled {
                element <<= size_shift(op);
            }
        }
        if is_active(index * element_size) {
            addresses.push(scalar.wrapping_add(element));
        }
    }
    addresses
}

impl Trace {
    /// The gather `op` is about to run, at the address that ends in `pc`.
    pub(super) fn gather(&mut self, op: u32, pc: u32, registers: &dyn GuestRegisters) {
        let access = Access::of_gather(pc);
        let addresses = addresses(op, registers);
        // One that faults loads nothing, and runs again if the guest cures the fault.
        if addresses.iter().all(|&address| self.core.locate(address).is_some()) {
            self.before_access(access);
            for address in addresses {
                self.access(access, address, 1 << size_shift(op));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// x2 is 0x1000 and x3 is 7. Each vector has the words 1, 0, -2 and 0, and p1 leaves out the last word.
    struct Fixed;

    impl crate::trace::GeneralRegisters for Fixed {
        fn general(&self, number: u32) -> u64 {
            [0, 0, 0x1000, 7][number as usize]
        }
    }

    impl GuestRegisters for Fixed {
        fn vector(&self, _: u32) -> Vec<u8> {
            [1i32, 0, -2, 0].into_iter().flat_map(i32::to_le_bytes).collect()
        }

        fn predicate(&self, _: u32) -> Vec<u8> {
            vec![0x11, 0x01]
        }
    }

    #[test]
    fn each_form_has_the_addresses_that_the_manual_gives() {
        for (op, source, expected) in [
            (0x8504_4440, "ld1w z0.s, p1/z, [x2, z4.s, uxtw]", &[0x1001, 0x1000, 0x1_0000_0ffe][..]),
            (0x8564_4440, "ld1w z0.s, p1/z, [x2, z4.s, sxtw #2]", &[0x1004, 0x1000, 0xff8]),
            (0xc4e4_4440, "ld1h z0.d, p1/z, [x2, z4.d, sxtw #1]", &[0x1002, 0xffc]),
            (0xc5e4_c440, "ld1d z0.d, p1/z, [x2, z4.d, lsl #3]", &[0x1008, 0x8_0000_0ff0]),
            (0x8522_c480, "ld1w z0.s, p1/z, [z4.s, #8]", &[9, 8, 0x1_0000_0006]),
            (0xc583_c480, "ldnt1d z0.d, p1/z, [z4.d, x3]", &[8, 0x1_0000_0005]),
            (0x8540_c440, "ld1rw z0.s, p1/z, [x2]", &[]),
            (0x8580_4040, "ldr z0, [x2]", &[]),
        ] {
            assert_eq!(addresses(op, &Fixed), expected, "{source}");
        }
    }
}
