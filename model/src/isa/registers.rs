//! Which registers an instruction reads and writes. The decoder names its operands in order, and the
//! manual's conventions say which of them are results.

use super::{Branch, Decoded, Form, InstructionEvent, Operation};
use disarm64::InsnOperand;
use disarm64_defn::{InsnBitField, InsnClass as Class, InsnOperandClass, InsnOperandKind as Kind};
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

    fn new(bank: char, number: u32) -> Self {
        BANKS
            .iter()
            .find(|known| known.0 == bank)
            .map_or(Self::NONE, |known| Self(known.1 + (number % 32) as u8))
    }

    /// Its number in its bank, as an instruction has it. `None` for the flags.
    pub fn number(self) -> Option<u32> {
        (self.0 < Self::FLAGS.0).then_some(u32::from(self.0 % 32))
    }

    /// `x`, `v` or `p`.
    pub fn bank(self) -> Option<char> {
        BANKS.get(usize::from(self.0 / 32)).map(|bank| bank.0)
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

pub(super) fn has_vector_address(decoded: &Decoded) -> bool {
    in_operands(decoded, true).iter().any(|register| register.bank() == Some('v'))
}

/// A general register, in a place where number 31 is the zero register.
fn general(number: u32) -> Register {
    if number == 31 { Register::NONE } else { Register::new('x', number) }
}

/// The registers of an operand that only SVE has. The decoder knows their fields.
fn in_sve_operand(decoded: &Decoded, operand: &InsnOperand) -> Vec<Register> {
    let mut registers = Vec::new();
    for (index, field) in operand.bit_fields.iter().enumerate() {
        let bank = match (operand.class, field.bitfield) {
            (InsnOperandClass::ADDRESS, InsnBitField::Rn | InsnBitField::Rm) => 'x',
            (InsnOperandClass::ADDRESS, InsnBitField::SVE_Zn | InsnBitField::SVE_Zm_16) => 'v',
            _ if index > 0 => continue,
            (InsnOperandClass::INT_REG, _) => 'x',
            (InsnOperandClass::PRED_REG, _) => 'p',
            (class, _) if is_vector(class) => 'v',
            _ => continue,
        };
        // The index of a lane takes the top of its register's field.
        let width = match operand.kind {
            Kind::SVE_Zm3_INDEX
            | Kind::SVE_Zm3_11_INDEX
            | Kind::SVE_Zm3_19_INDEX
            | Kind::SVE_Zm3_22_INDEX => 3,
            Kind::SVE_Zm4_INDEX | Kind::SVE_Zm4_11_INDEX => 4,
            _ => field.width.into(),
        };
        let number = decoded.field(field.lsb.into(), width);
        let is_general = operand.class == InsnOperandClass::INT_REG && operand.kind != Kind::SVE_Rn_SP;
        registers.push(if is_general { general(number) } else { Register::new(bank, number) });
    }
    registers
}

fn in_operand(decoded: &Decoded, operand: &InsnOperand) -> Vec<Register> {
    use Kind::*;
    let at = |lsb| decoded.field(lsb, 5);
    let list = |lsb| (0..decoded.list_length()).map(|index| Register::new('v', at(lsb) + index)).collect();
    let base = Register::new('x', at(5));
    vec![match operand.kind {
        Rd | Rt | Rt_SYS if decoded.has(PAIRREG) => return vec![general(at(0)), general(at(0) + 1)],
        Rs if decoded.has(PAIRREG) => return vec![general(at(16)), general(at(16) + 1)],
        Rd | Rt | Rt_SYS => general(at(0)),
        Rn => general(at(5)),
        Rt2 | Ra => general(at(10)),
        Rm | Rm_EXT | Rm_SFT | Rs => general(at(16)),
        Rd_SP | Rt_SP => Register::new('x', at(0)),
        Rn_SP => base,
        Rm_SP => Register::new('x', at(16)),
        Fd | Ft | Sd | Vd | Ed | VdD1 => Register::new('v', at(0)),
        Fn | Sn | Vn | En | VnD1 => Register::new('v', at(5)),
        Fa | Va | Ft2 => Register::new('v', at(10)),
        // With lanes of 16 bits, the index takes the top of the field.
        Em16 if !decoded.bit(23) || decoded.starts(&["f", "bf"]) => Register::new('v', at(16) % 16),
        Fm | Sm | Vm | Em | Em16 => Register::new('v', at(16)),
        LVt | LVt_AL | LEt | SVE_ZtxN => return list(0),
        LVn => return list(5),
        ADDR_REGOFF | SIMD_ADDR_POST => return vec![base, general(at(16))],
        ADDR_ADRP | ADDR_PCREL9 | ADDR_PCREL14 | ADDR_PCREL19 | ADDR_PCREL21 | ADDR_PCREL26 => {
            return Vec::new();
        }
        _ if decoded.is_sve() => return in_sve_operand(decoded, operand),
        _ if operand.class == InsnOperandClass::ADDRESS => base,
        _ => return Vec::new(),
    }]
}

/// The registers of the address, or else those of the other operands.
fn in_operands(decoded: &Decoded, of_address: bool) -> Vec<Register> {
    let is_wanted = |operand: &&InsnOperand| (operand.class == InsnOperandClass::ADDRESS) == of_address;
    decoded
        .definition
        .operands
        .iter()
        .filter(is_wanted)
        .flat_map(|operand| in_operand(decoded, operand))
        .collect()
}

fn updates_base(decoded: &Decoded) -> bool {
    match decoded.definition.class {
        Class::LDST_IMM9 => decoded.bit(10),
        Class::LDST_IMM10 => decoded.bit(11),
        class => matches!(class, Class::LDSTPAIR_INDEXED | Class::ASISDLSEP | Class::ASISDLSOP),
    }
}

/// A list, without the zero register, filled up to its length.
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
        "movk", "bfm", "bit", "bif", "bsl", "tbx", "sli", "sri", "aese", "aesd", "sm3p", "sm3t", "suqadd",
        "usqadd", "pac", "aut", "xpac", "sqdml", "sqrdml",
    ];
    let sve_merges = ["inc", "dec", "insr", "mad", "msb", "fmad", "fmsb", "fnmad", "fnmsb"];
    let is_hash_step =
        decoded.starts(&["sha1", "sha256", "sha512"]) && decoded.name != "sha1h" || decoded.name == "sm4e";
    let has_only_a_mask =
        decoded.definition.class == Class::ASIMDIMM && matches!(decoded.name, "orr" | "bic");
    decoded.starts(&merges) && decoded.name != "pacga"
        || decoded.is_sve() && decoded.starts(&sve_merges)
        || narrows_into_top
        || is_hash_step
        || has_only_a_mask
}

/// Whether it needs its first operand only at its end: to add a product or the like, or to put one lane in.
fn accumulates(decoded: &Decoded) -> bool {
    let adds = ["mla", "mls", "dot", "sra", "aba", "adalp"].iter().any(|part| decoded.name.contains(part));
    // A sum that saturates has no short path.
    adds && !decoded.starts(&["sq"]) || decoded.has(Kind::Ed) || decoded.has(Kind::VdD1)
}

/// What an instruction reads and writes, before the lists are cut to the sizes of an [`Operation`].
#[derive(Default)]
struct Flow {
    sources: Vec<Register>,
    late_sources: Vec<Register>,
    results: Vec<Register>,
}

fn of_access(operation: &Operation, decoded: &Decoded) -> Flow {
    let mut data = in_operands(decoded, false);
    let mut flow = Flow { sources: in_operands(decoded, true), ..Flow::default() };
    if decoded.is_sve() && !matches!(decoded.name, "ldr" | "str") {
        flow.sources.extend(data.extract_if(.., |register| register.bank() == Some('p')));
    }
    if operation.form == Form::Atomic {
        // Compare-and-swap returns the old value in what it compared with, and other atomics in their second.
        let (first, second) = data.split_at(data.len() / 2);
        let is_compare = decoded.starts(&["cas"]);
        flow.results = if is_compare { first.into() } else { second.into() };
        flow.sources.extend(if is_compare { &data } else { first });
    } else if operation.events.has(InstructionEvent::Load) {
        // A load of one lane keeps the others.
        if decoded.has(Kind::LEt) {
            flow.late_sources = data.clone();
        }
        flow.results = data;
    } else {
        if operation.events.has(InstructionEvent::StoreExclusive) && !data.is_empty() {
            flow.results.push(data.remove(0));
        }
        flow.late_sources = data;
    }
    flow
}

fn of_computation(operation: &Operation, decoded: &Decoded) -> Flow {
    let mut flow = Flow { sources: in_operands(decoded, false), ..Flow::default() };
    // The hints for pointer authentication name no register, and mostly work on the return address.
    if flow.sources.is_empty()
        && (operation.form == Form::Authenticate || operation.branch == Some(Branch::Return))
    {
        flow.sources.push(Register::LINK);
    }
    let has_no_result =
        operation.branch.is_some() || decoded.starts(&["ccm", "fcmp", "fccmp", "ptest", "msr", "sys"]);
    if !has_no_result && !flow.sources.is_empty() {
        flow.results.push(flow.sources.remove(0));
    }
    let is_shifted = (Form::AddScaled..=Form::TestShifted).contains(&operation.form);
    if matches!(decoded.definition.class, Class::DP_3SRC | Class::FLOATDP3) && flow.sources.len() == 3 {
        flow.late_sources.extend(flow.sources.pop());
    } else if is_shifted && flow.sources.len() == 2 {
        flow.late_sources.push(flow.sources.remove(0));
    } else if accumulates(decoded) {
        flow.late_sources.extend(&flow.results);
    } else if reads_its_result(decoded) {
        flow.sources.extend(&flow.results);
    }
    flow.sources.extend(in_operands(decoded, true));
    flow
}

pub(super) fn add(mut operation: Operation, decoded: &Decoded) -> Operation {
    let is_access = operation.events.has(InstructionEvent::LoadOrStore) || operation.form.is_load();
    let mut flow =
        if is_access { of_access(&operation, decoded) } else { of_computation(&operation, decoded) };
    if updates_base(decoded) {
        operation.updated_base = Register::new('x', decoded.field(5, 5));
    }
    if let Some(Branch::Direct { is_call: true } | Branch::Indirect { is_call: true }) = operation.branch {
        flow.results.push(Register::LINK);
    }
    if sets_flags(decoded) {
        flow.results.push(Register::FLAGS);
    }
    if reads_flags(decoded) {
        flow.sources.push(Register::FLAGS);
    }
    Operation {
        sources: first(flow.sources),
        late_sources: first(flow.late_sources),
        results: first(flow.results),
        ..operation
    }
}
