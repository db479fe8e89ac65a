//! How one A64 instruction uses memory, and whether QEMU shows us that.
//!
//! QEMU's memory callbacks are not accesses: a pair may be one or two, a structure load sixteen, and
//! a store-exclusive a read and a write. So the direction comes from the instruction. An encoding
//! that we do not know is never guessed at.

use baremeter_protocol::caveat::{Caveats, reads_clock};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Load,
    Store,
    /// An atomic, which is one access of each.
    Both,
}

/// Instructions whose accesses QEMU does not report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hidden {
    /// Before plugin API 2.
    Sve,
    /// With a callback on one, QEMU 10.0 loads too few elements and 11.1 crashes.
    FirstFault,
    /// CPY, SET and STZGM, which QEMU does with the host's `memmove` and `memset`.
    BlockOperation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryUse {
    None,
    /// One callback of `size` bytes.
    Plain {
        direction: Direction,
        size: u8,
    },
    /// Any number of callbacks. `is_exclusive` if it needs the exclusive monitor or an atomic unit.
    Pieces {
        direction: Direction,
        is_exclusive: bool,
    },
    /// A PRFM whose address we can read from the registers.
    Prefetch,
    /// An SVE gather load, whose addresses we read from the registers too.
    Gather,
    /// The counts are still worth having.
    LeftOut(Caveats),
    /// They are not.
    Hidden(Hidden),
}

const fn pieces(direction: Direction) -> MemoryUse {
    MemoryUse::Pieces { direction, is_exclusive: false }
}

const ATOMIC: MemoryUse = MemoryUse::Pieces { direction: Direction::Both, is_exclusive: true };
const PREFETCH: MemoryUse = MemoryUse::LeftOut(Caveats::PREFETCH);
const UNKNOWN: MemoryUse = MemoryUse::LeftOut(Caveats::HIDDEN_ACCESSES);

/// `has_api_2` says that this QEMU shows the registers, and the accesses of SVE instructions.
pub fn memory_use(op: u32, has_api_2: bool) -> MemoryUse {
    let is = |mask: u32, value: u32| op & mask == value;
    match op {
        _ if is(0x0a00_0000, 0x0800_0000) => match load_or_store(op) {
            PREFETCH if has_api_2 && super::prefetch::is_modelled(op) => MemoryUse::Prefetch,
            other => other,
        },
        _ if is(0x9e00_0000, 0x8400_0000) => sve(op, has_api_2),
        // SME's loads and stores, which no modelled core has.
        _ if is(0xfe80_0000, 0xa000_0000) || is(0xfe00_0000, 0xe000_0000) => UNKNOWN,
        _ if is(0xfff8_fe00, 0xd508_7800) => MemoryUse::LeftOut(Caveats::ADDRESS_TRANSLATION),
        _ if reads_clock(op) => MemoryUse::LeftOut(Caveats::CLOCK),
        // DC GVA.
        _ if is(0xffff_ffe0, 0xd50b_7460) => MemoryUse::LeftOut(Caveats::MEMORY_TAGS),
        _ => MemoryUse::None,
    }
}

fn load_or_store(op: u32) -> MemoryUse {
    use Direction::*;
    let is = |mask: u32, value: u32| op & mask == value;
    let bit = |n: u32| op >> n & 1 == 1;
    // The manual's names for the fields.
    let size = op >> 30;
    let is_vector = bit(26);
    let opc = op >> 22 & 3;
    let by_l = if bit(22) { Load } else { Store };
    let by_opc = if opc == 0 { Store } else { Load };
    match op {
        // Structures, and pairs.
        _ if is(0xbe00_0000, 0x0c00_0000) || is(0x3800_0000, 0x2800_0000) => pieces(by_l),
        // Exclusive, ordered, and compare-and-swap; then their unprivileged forms.
        _ if is(0x3e00_0000, 0x0800_0000) => match (bit(24), bit(23), bit(21)) {
            (false, true, false) => pieces(by_l),
            (_, true, _) => ATOMIC,
            (_, false, true) if size < 2 => ATOMIC,
            _ => MemoryUse::Pieces { direction: by_l, is_exclusive: true },
        },
        // From a literal.
        _ if is(0x3b00_0000, 0x1800_0000) => {
            if size == 3 {
                PREFETCH
            } else {
                pieces(Load)
            }
        }
        _ if is(0x3f20_0c00, 0x1900_0000) => pieces(by_opc), // LDAPUR, STLUR
        _ if is(0x3b20_0c00, 0x1900_0800) => pieces(by_l),   // The same for vectors, LDIAPP, STILP
        _ if is(0x3b20_0c00, 0x1900_0400) || is(0x3fff_0c00, 0x1ddf_0000) => {
            MemoryUse::Hidden(Hidden::BlockOperation)
        }
        _ if is(0xff20_0000, 0xd920_0000) => match (opc, op >> 10 & 3) {
            (0, 0) => MemoryUse::Hidden(Hidden::BlockOperation), // STZGM
            (1 | 3, 1..) => pieces(Store),                       // STZG and STZ2G, which zero the data too
            _ => MemoryUse::LeftOut(Caveats::MEMORY_TAGS),
        },
        _ if is(0xbf20_0000, 0x1920_0000) => ATOMIC, // Of 128 bits, read-check-write, or unprivileged
        _ if !is(0x3800_0000, 0x3800_0000) => UNKNOWN,
        // These three lie among the atomics.
        _ if is(0x3f20_fc00, 0x3820_c000) || is(0xffe0_fc00, 0xf820_d000) => pieces(Load), // LDAPR, LD64B
        _ if is(0xffe0_cc00, 0xf820_8000) && op >> 12 & 3 != 0 => pieces(Store),           // ST64B
        _ if is(0x3b20_0c00, 0x3820_0000) => ATOMIC,
        _ if is(0x3f20_0400, 0x3820_0400) => pieces(Load), // LDRAA, LDRAB
        _ if is_vector && bit(23) => pieces(by_l),         // Of a Q register
        _ if is_vector => MemoryUse::Plain { direction: by_l, size: 1 << size },
        _ if size == 3 && opc == 2 => PREFETCH,
        _ => MemoryUse::Plain { direction: by_opc, size: 1 << size },
    }
}

fn sve(op: u32, shows_sve: bool) -> MemoryUse {
    /// The mask and the value of each form of PRFB, PRFH, PRFW and PRFD.
    const PREFETCHES: [(u32, u32); 5] = [
        (0xbfa0_8010, 0x8420_0000),
        (0xffe0_8010, 0xc460_8000),
        (0xffc0_8010, 0x85c0_0000),
        (0xfe60_c010, 0x8400_c000),
        (0xfe60_e010, 0xc400_e000),
    ];
    let is = |mask: u32, value: u32| op & mask == value;
    let is_first_fault = match op >> 29 {
        0b100 => !is(0xffc0_0000, 0x8580_0000) && (is(0xa000, 0x2000) || is(0x60_a000, 0x20_a000)),
        0b101 => is(0xe000, 0x6000) || is(0x10_e000, 0x10_a000),
        0b110 => is(0xa000, 0x2000) || (is(0xa000, 0xa000) && !is(0x60_0000, 0)),
        _ => false,
    };
    match op >> 29 {
        _ if PREFETCHES.iter().any(|&(mask, value)| is(mask, value)) => PREFETCH,
        _ if is_first_fault => MemoryUse::Hidden(Hidden::FirstFault),
        _ if !shows_sve => MemoryUse::Hidden(Hidden::Sve),
        _ if super::gather::is_gather(op) => MemoryUse::Gather,
        0b111 => pieces(Direction::Store),
        _ => pieces(Direction::Load),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use disarm64::InsnOpcode;
    use std::collections::BTreeMap;

    /// What the manual's naming of an instruction says of it.
    fn by_name(name: &str) -> MemoryUse {
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let operations = ["add", "clr", "eor", "set", "smax", "smin", "umax", "umin", "fadd", "fm", "bf"];
        let operation = name
            .get(2..)
            .filter(|_| starts(&["ld", "st"]))
            .map(|rest| rest.strip_prefix('t').unwrap_or(rest));
        let direction = if starts(&["ld"]) { Direction::Load } else { Direction::Store };
        match name {
            _ if starts(&["prf", "rprf"]) => PREFETCH,
            _ if starts(&["ldff", "ldnf"]) => MemoryUse::Hidden(Hidden::FirstFault),
            _ if starts(&["cpy", "set", "stzgm"]) => MemoryUse::Hidden(Hidden::BlockOperation),
            "stg" | "st2g" | "stgm" | "ldg" | "ldgm" => MemoryUse::LeftOut(Caveats::MEMORY_TAGS),
            _ if starts(&["gcs"]) => UNKNOWN,
            _ if starts(&["cas", "swp", "rcw"]) => ATOMIC,
            _ if operation.is_some_and(|rest| operations.iter().any(|known| rest.starts_with(known))) => {
                ATOMIC
            }
            _ if starts(&["ld", "st"]) => MemoryUse::Pieces { direction, is_exclusive: name.contains('x') },
            _ => panic!("{name} is among the loads and stores"),
        }
    }

    /// The bytes that a plain load or store moves, by its name and its register.
    fn size_by_text(text: &str) -> u8 {
        let mut words = text.split_whitespace();
        let name = words.next().unwrap();
        let register = words.next().unwrap();
        let by_letter = |letter| "bhsd".find(letter).map(|log| 1 << log);
        let by_name =
            name.chars().last().and_then(|last| if last == 'w' { Some(4) } else { by_letter(last) });
        by_name.or(register.chars().next().and_then(by_letter)).unwrap_or(if register.starts_with('w') {
            4
        } else {
            8
        })
    }

    #[test]
    fn every_load_and_store_encoding_agrees_with_a_disassembler() {
        let mut checked = 0;
        let mut wrong = BTreeMap::new();
        // The low ten bits name registers, of which only "the last" and "a high one" ever matter.
        for op in (0..1 << 22).flat_map(|high: u32| [0x022, 0x032, 0x3ff].map(|low| high << 10 | low)) {
            let Some(decoded) = disarm64::decoder::decode(op) else { continue };
            let name = decoded.definition().mnemonic;
            let ours = memory_use(op, true);
            let is_sme = op & 0x9e00_0000 == 0x8000_0000;
            let accesses =
                ["ld", "st", "prf"].iter().any(|prefix| name.starts_with(prefix)) && name != "stmopa";
            let has_vector_address =
                || ["SVE_ADDR_RZ", "SVE_ADDR_Z"].iter().any(|operand| decoded.to_string().contains(operand));
            let agrees = match ours {
                MemoryUse::None => !accesses && op & 0x0a00_0000 != 0x0800_0000,
                MemoryUse::Prefetch => name.starts_with("prf") || decoded.to_string().contains("<undefined>"),
                MemoryUse::Gather => by_name(name) == pieces(Direction::Load) && has_vector_address(),
                MemoryUse::Pieces { direction: Direction::Load, .. } if has_vector_address() => false,
                _ if is_sme => ours == UNKNOWN && accesses,
                _ if op >> 24 == 0xd5 => matches!(ours, MemoryUse::LeftOut(_)),
                MemoryUse::Plain { direction, size } => {
                    by_name(name) == pieces(direction) && size == size_by_text(&decoded.to_string())
                }
                _ => ours == by_name(name) || decoded.to_string().contains("<undefined>"),
            };
            checked += usize::from(ours != MemoryUse::None);
            if !agrees {
                wrong.entry(name).or_insert_with(|| format!("{op:#010x} {decoded}: {ours:?}"));
            }
        }
        assert!(wrong.is_empty() && checked > 1_000_000, "{checked} checked: {:#?}", wrong.values());
    }
}
