//! Which registers an instruction reads and writes. The decoder names its operands in order, and the
//! manual's conventions say which of them are results.

use super::{Branch, Decoded, InstructionEvent, Operation, Work};
use disarm64::InsnOperand;
use disarm64_defn::{InsnBitField, InsnClass as Class, InsnOperandClass};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register(pub u8);

/// Where each bank's numbers start. `x31` is the stack pointer.
const BANKS: [(char, u8); 3] = [('x', 0), ('v', 32), ('p', 64)];

impl Register {
    const LINK: Self = Self(30);
    const FLAGS: Self = Self(96);
    /// Also the zero register, which nothing waits for.
    pub const NONE: Self = Self(97);

    fn new(bank: char, number: u8) -> Self {
        BANKS.iter().find(|known| known.0 == bank).map_or(Self::NONE, |known| Self(known.1 + number % 32))
    }

    fn named(word: &str) -> Option<Self> {
        let name = word.split('.').next()?;
        match (name, name.get(..1)?) {
            ("xzr" | "wzr", _) => Some(Self::NONE),
            ("sp" | "wsp", _) => Some(Self::new('x', 31)),
            (_, "x" | "w") => Some(Self::new('x', name[1..].parse().ok()?)),
            (_, "v" | "q" | "d" | "s" | "h" | "b") => Some(Self::new('v', name[1..].parse().ok()?)),
            _ => None,
        }
    }
}

impl fmt::Display for Register {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match BANKS.get(usize::from(self.0 / 32)) {
            Some((bank, first)) => write!(f, "{bank}{}", self.0 - first),
            None => f.write_str("flags"),
        }
    }
}

pub(super) fn is_vector(class: InsnOperandClass) -> bool {
    use InsnOperandClass::*;
    matches!(class, FP_REG | SIMD_ELEMENT | SIMD_REG | SIMD_REGLIST | SISD_REG | SVE_REG | SVE_REGLIST)
}

/// The registers before an address, and those in it.
fn in_text(operands: &str) -> [Vec<Register>; 2] {
    let (data, address) = operands.split_once(", [").unwrap_or((operands, ""));
    [data, address].map(|text| text.split([' ', ',', '[', ']', '!']).filter_map(Register::named).collect())
}

/// The same for SVE, whose operands the decoder has as fields and does not write out.
fn in_fields(decoded: &Decoded) -> [Vec<Register>; 2] {
    let of = |operand: &InsnOperand| -> Vec<Register> {
        let fields = operand.bit_fields.iter().enumerate();
        let register = |(index, field): (usize, &disarm64_defn::BitfieldSpec)| {
            let bank = match (operand.class, field.bitfield) {
                (InsnOperandClass::ADDRESS, InsnBitField::Rn | InsnBitField::Rm) => 'x',
                (InsnOperandClass::ADDRESS, InsnBitField::SVE_Zn | InsnBitField::SVE_Zm_16) => 'v',
                _ if index > 0 => return None,
                (InsnOperandClass::INT_REG, _) => 'x',
                (InsnOperandClass::PRED_REG, _) => 'p',
                (class, _) => is_vector(class).then_some('v')?,
            };
            let number = (decoded.bits >> field.lsb) as u8 & ((1u32 << field.width) - 1) as u8;
            let is_zero = bank == 'x' && number == 31 && operand.class != InsnOperandClass::ADDRESS;
            Some(if is_zero { Register::NONE } else { Register::new(bank, number) })
        };
        fields.filter_map(register).collect()
    };
    let operands = || decoded.definition.operands.iter();
    [false, true].map(|wanted| {
        operands()
            .filter(|operand| (operand.class == InsnOperandClass::ADDRESS) == wanted)
            .flat_map(of)
            .collect()
    })
}

/// The first registers of a list. One with more than fit loses some of its dependences.
fn first<const N: usize>(registers: impl IntoIterator<Item = Register>) -> [Register; N] {
    let mut real = registers.into_iter().filter(|&register| register != Register::NONE);
    std::array::from_fn(|_| real.next().unwrap_or(Register::NONE))
}

fn sets_flags(decoded: &Decoded) -> bool {
    decoded
        .starts(&["adds", "subs", "ands", "bics", "adcs", "sbcs", "ccm", "fcmp", "fccmp", "while", "ptest"])
        || (decoded.is_sve() && (decoded.starts(&["cmp", "match", "nmatch", "ptrues"])))
        || (decoded.name == "msr" && decoded.operands.starts_with("nzcv"))
}

fn reads_flags(decoded: &Decoded) -> bool {
    use Class::*;
    matches!(
        decoded.definition.class,
        CONDBRANCH | CONDSEL | CONDCMP_IMM | CONDCMP_REG | ADDSUB_CARRY | FLOATSEL | FLOATCCMP
    ) || (decoded.name == "mrs" && decoded.operands.ends_with("nzcv"))
}

/// Whether it keeps a part of its first operand, or combines the result with it.
fn reads_its_result(decoded: &Decoded) -> bool {
    let narrows_into_top = decoded.name.ends_with("n2") && !decoded.starts(&["trn"]);
    let merges = [
        "movk", "bfm", "ins", "bit", "bif", "bsl", "tbx", "sli", "sri", "aese", "aesd", "sm3", "sm4e", "inc",
        "dec",
    ];
    let is_hash_step = decoded.starts(&["sha1", "sha256", "sha512"]) && decoded.name != "sha1h";
    let has_only_a_mask =
        decoded.definition.class == Class::ASIMDIMM && matches!(decoded.name, "orr" | "bic");
    decoded.starts(&merges) || narrows_into_top || is_hash_step || has_only_a_mask
}

/// Whether it adds a product, or the like, to its first operand.
fn accumulates(decoded: &Decoded) -> bool {
    ["mla", "mls", "dot", "sra", "aba", "adalp"].iter().any(|part| decoded.name.contains(part))
        && decoded.definition.operands.first().is_some_and(|first| is_vector(first.class))
}

pub(super) fn add(mut operation: Operation, decoded: &Decoded) -> Operation {
    let [mut named, mut sources] =
        if decoded.is_sve() { in_fields(decoded) } else { in_text(decoded.operands) };
    let events = operation.events;
    let mut late = Vec::new();
    if decoded.operands.ends_with('!')
        || decoded.operands.split_once(", [").is_some_and(|(_, address)| address.contains("], "))
    {
        operation.updated_base = sources.first().copied().unwrap_or(Register::NONE);
    }
    let mut results: Vec<Register> =
        match (events.has(InstructionEvent::Load), events.has(InstructionEvent::Store)) {
            // Compare-and-swap returns the old value in what it compared with, and other atomics in their second.
            (true, true) => {
                sources.extend(&named);
                let (compared, others) = named.split_at(named.len() / 2);
                if decoded.starts(&["cas"]) { compared.into() } else { others.into() }
            }
            (true, false) => {
                sources.extend(named.extract_if(.., |register| {
                    register.0 >= BANKS[2].1 && decoded.is_sve() && decoded.name != "ldr"
                }));
                // A load of one lane keeps the others.
                late.extend(named.iter().filter(|_| decoded.operands.contains("}[")));
                named
            }
            (false, true) => {
                let status =
                    named.drain(..usize::from(events.has(InstructionEvent::StoreExclusive))).collect();
                late = named;
                status
            }
            (false, false) => {
                let has_no_result = operation.work == Work::Branch
                    || decoded.starts(&["ccm", "fcmp", "fccmp", "ptest", "msr", "sys", "prf"]);
                let results: Vec<_> = named.drain(..usize::from(!has_no_result).min(named.len())).collect();
                if matches!(decoded.definition.class, Class::DP_3SRC | Class::FLOATDP3) && named.len() == 3 {
                    late.extend(named.pop());
                }
                late.extend(results.iter().filter(|_| accumulates(decoded)));
                sources.extend(
                    named.into_iter().chain(results.iter().copied().filter(|_| reads_its_result(decoded))),
                );
                results
            }
        };
    let is_call = matches!(
        operation.branch,
        Some(Branch::Direct { is_call: true } | Branch::Indirect { is_call: true })
    );
    results.extend(
        is_call.then_some(Register::LINK).into_iter().chain(sets_flags(decoded).then_some(Register::FLAGS)),
    );
    sources.extend(reads_flags(decoded).then_some(Register::FLAGS));
    Operation { sources: first(sources), late_sources: first(late), results: first(results), ..operation }
}
