//! Sorts an instruction into Arm's event classes, and by the work that it gives the core.

use super::{Branch, Decoded, InstructionEvent, InstructionEvents, Operation, Work};
use disarm64_defn::{InsnClass as Class, InsnOperandClass};

pub(super) fn classify(decoded: &Decoded) -> Operation {
    let bits = decoded.bits;
    let class = decoded.definition.class;
    let mut events = Vec::from_iter(decoded.is_sve().then_some(InstructionEvent::Sve));
    let mut operation = Operation::NOTHING;
    // By the manual's top-level groups of encodings.
    operation.work = match bits >> 25 & 0xf {
        0b1010 | 0b1011
            if matches!(class, Class::IC_SYSTEM | Class::EXCEPTION) || decoded.starts(&["eret"]) =>
        {
            system(decoded, &mut events)
        }
        0b1010 | 0b1011 => {
            operation.branch = Some(branch(decoded, &mut events));
            Work::Branch
        }
        group if group & 0b0101 == 0b0100 || (decoded.is_sve() && decoded.starts(&["ld", "st", "prf"])) => {
            operation.alignment = element_size(decoded);
            access(decoded, &mut events)
        }
        0b0111 | 0b1111 | 0b0010 | 0b0000 => vector(decoded, &mut events),
        _ => {
            events.push(InstructionEvent::Integer);
            integer(decoded)
        }
    };
    Operation { events: InstructionEvents::of(events), ..operation }
}

fn system(decoded: &Decoded, events: &mut Vec<InstructionEvent>) -> Work {
    let (event, work) = match decoded.name {
        "isb" => (Some(InstructionEvent::Isb), Work::Restart),
        // SSBB and PSSBB are written as these.
        "dsb" if matches!(decoded.operands, "#0x0" | "#0x4") => (None, Work::Nothing),
        "dsb" => (Some(InstructionEvent::Dsb), Work::Barrier),
        "dmb" => (Some(InstructionEvent::Dmb), Work::Barrier),
        "mrs" | "msr" => (None, Work::Integer),
        _ if decoded.starts(&["eret"]) => (Some(InstructionEvent::ExceptionReturn), Work::Restart),
        _ => (None, Work::Nothing),
    };
    events.extend(event);
    work
}

fn branch(decoded: &Decoded, events: &mut Vec<InstructionEvent>) -> Branch {
    let is_call = decoded.starts(&["bl"]);
    let branch = match decoded.definition.class {
        Class::BRANCH_IMM => Branch::Direct { is_call },
        _ if decoded.starts(&["ret"]) => Branch::Return,
        Class::BRANCH_REG => Branch::Indirect { is_call },
        _ => Branch::Conditional,
    };
    events.extend_from_slice(match branch {
        Branch::Return => &[InstructionEvent::IndirectBranch, InstructionEvent::Return],
        Branch::Indirect { .. } => &[InstructionEvent::IndirectBranch],
        _ => &[InstructionEvent::DirectBranch],
    });
    branch
}

fn integer(decoded: &Decoded) -> Work {
    let by_width = |narrow, wide| if decoded.bits >> 31 == 0 { narrow } else { wide };
    let last = decoded.operands.rsplit(", ").next().unwrap_or_default();
    // Adders have a short left shift built in.
    let is_free_shift = !last.contains('#') || ["lsl #1", "lsl #2", "lsl #3", "lsl #4"].contains(&last);
    match (decoded.name, decoded.definition.class) {
        ("madd" | "msub" | "umulh" | "smulh", _) => by_width(Work::Multiply32, Work::Multiply64),
        (_, Class::DP_3SRC) => Work::Multiply32,
        ("udiv" | "sdiv", _) => by_width(Work::Divide32, Work::Divide64),
        _ if decoded.starts(&["crc32"]) => Work::Multiply32,
        ("bfm", _) => Work::Shifted,
        (_, Class::ADDSUB_SHIFT | Class::ADDSUB_EXT) if !is_free_shift => Work::Shifted,
        _ => Work::Integer,
    }
}

fn vector(decoded: &Decoded, events: &mut Vec<InstructionEvent>) -> Work {
    let operands = decoded.definition.operands;
    let integer_operands =
        operands.iter().filter(|operand| operand.class == InsnOperandClass::INT_REG).count();
    let has_vector = operands.iter().any(|operand| super::registers::is_vector(operand.class));
    let is_crypto =
        decoded.starts(&["aes", "sha1", "sha256", "sha512", "sm3", "sm4", "eor3", "rax1", "xar", "bcax"]);
    let is_float = decoded.starts(&["f", "bfc", "bfd", "bfm", "scvtf", "ucvtf"]);
    let is_move = integer_operands > 0 && matches!(decoded.name, "fmov" | "umov" | "smov" | "ins" | "dup");
    // Scalar floating point has a group of encodings to itself.
    let is_scalar = decoded.bits & 0x5e00_0000 == 0x1e00_0000;
    events.extend(match () {
        _ if is_crypto => Some(InstructionEvent::Crypto),
        _ if decoded.is_sve() => None,
        _ if is_move => Some(InstructionEvent::Integer),
        _ => Some(if is_scalar { InstructionEvent::Float } else { InstructionEvent::Simd }),
    });
    let is_double = decoded.operands.starts_with('d')
        || decoded.operands.contains(".2d")
        || (decoded.is_sve() && decoded.bits >> 22 & 3 == 3);
    match () {
        // SVE's counts of elements, and its predicates.
        _ if !has_vector => Work::Shifted,
        _ if integer_operands > 0 => Work::Transfer,
        _ if is_crypto || decoded.starts(&["pmul"]) => Work::Crypto,
        _ if decoded.starts(&["fdiv", "fsqrt"]) && is_double => Work::FloatDivide64,
        _ if decoded.starts(&["fdiv", "fsqrt"]) => Work::FloatDivide32,
        _ if decoded.starts(&[
            "fmad", "fms", "fml", "fnma", "fnms", "fnml", "fcmla", "frecps", "frsqrts", "bfd", "bfm",
        ]) =>
        {
            Work::Fused
        }
        _ if decoded.starts(&["fmul", "fnmul", "fcvt", "frint", "frecp", "frsqrt", "scvtf", "ucvtf"]) => {
            Work::FloatMultiply
        }
        _ if is_float => Work::FloatAdd,
        _ if ["mul", "mla", "mls", "dot"].iter().any(|part| decoded.name.contains(part)) => {
            Work::VectorMultiply
        }
        _ => Work::Vector,
    }
}

fn access(decoded: &Decoded, events: &mut Vec<InstructionEvent>) -> Work {
    let name = decoded.name;
    if name.contains("prf") {
        return Work::Load;
    }
    let is_atomic = matches!(decoded.definition.class, Class::LSE_ATOMIC | Class::LSE128_ATOMIC)
        || decoded.starts(&["cpy"]);
    let loads = decoded.starts(&["ld"]);
    let is_exclusive = decoded.definition.class == Class::LDSTEXCL && name.contains('x');
    // An atomic's name ends in its ordering, and then its size.
    let ordering = name.trim_end_matches(['b', 'h']);
    let all = [
        (true, InstructionEvent::LoadOrStore),
        (loads || is_atomic, InstructionEvent::Load),
        (!loads || is_atomic, InstructionEvent::Store),
        (is_exclusive && loads, InstructionEvent::LoadExclusive),
        (is_exclusive && !loads, InstructionEvent::StoreExclusive),
        (
            if is_atomic {
                ordering.ends_with("al") || ordering.ends_with('a')
            } else {
                decoded.starts(&["lda", "ldla"])
            },
            InstructionEvent::Acquire,
        ),
        (
            if is_atomic { ordering.ends_with('l') } else { decoded.starts(&["stl"]) },
            InstructionEvent::Release,
        ),
    ];
    events.extend(all.into_iter().filter_map(|(holds, event)| holds.then_some(event)));
    match decoded.definition.operands.first() {
        _ if !loads && !is_atomic => Work::Store,
        Some(first) if super::registers::is_vector(first.class) => Work::VectorLoad,
        _ => Work::Load,
    }
}

fn element_size(decoded: &Decoded) -> u8 {
    let by_letter = |letter| {
        ["b", "h", "sw", "dx", "q"].iter().position(|letters| letters.contains(letter)).map(|log| 1 << log)
    };
    let by_name = decoded
        .name
        .chars()
        .last()
        .filter(|last| "bhw".contains(*last) || (decoded.is_sve() && *last == 'd'));
    let data =
        decoded.operands.split(", [").next().unwrap_or_default().rsplit(", ").next().unwrap_or_default();
    let by_register = match data.split_once('.') {
        Some((_, arrangement)) => arrangement.chars().find(char::is_ascii_alphabetic),
        None => data.chars().next(),
    };
    by_name.or(by_register).and_then(by_letter).unwrap_or(1)
}
