//! Sorts an instruction into Arm's event classes.

use super::{Branch, Decoded, Form, InstructionEvent, InstructionEvents, Operation, sorting};
use disarm64_defn::{InsnClass as Class, InsnOperandClass};

pub(super) fn classify(decoded: &Decoded) -> Operation {
    let bits = decoded.bits;
    let class = decoded.definition.class;
    let mut events = Vec::from_iter(decoded.is_sve().then_some(InstructionEvent::Sve));
    let mut operation = Operation::NOTHING;
    // By the manual's top-level groups of encodings.
    operation.form = match bits >> 25 & 0xf {
        0b1010 | 0b1011
            if matches!(class, Class::IC_SYSTEM | Class::EXCEPTION) || decoded.starts(&["eret"]) =>
        {
            events.extend(system(decoded));
            sorting::system(decoded)
        }
        0b1010 | 0b1011 => {
            operation.branch = Some(branch(decoded, &mut events));
            Form::Branch
        }
        group if group & 0b0101 == 0b0100 || (decoded.is_sve() && decoded.starts(&["ld", "st", "prf"])) => {
            operation.alignment = element_size(decoded);
            access(decoded, &mut events);
            sorting::access(decoded)
        }
        0b0111 | 0b1111 | 0b0010 | 0b0000 => {
            events.extend(vector(decoded));
            sorting::vector(decoded)
        }
        _ => {
            events.push(InstructionEvent::Integer);
            sorting::integer(decoded)
        }
    };
    Operation { events: InstructionEvents::of(events), ..operation }
}

fn system(decoded: &Decoded) -> Option<InstructionEvent> {
    match decoded.name {
        "isb" => Some(InstructionEvent::Isb),
        "dsb" if !decoded.is_speculation_barrier() => Some(InstructionEvent::Dsb),
        "dmb" => Some(InstructionEvent::Dmb),
        _ => decoded.starts(&["eret"]).then_some(InstructionEvent::ExceptionReturn),
    }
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

fn vector(decoded: &Decoded) -> Option<InstructionEvent> {
    let has_integer =
        decoded.definition.operands.iter().any(|operand| operand.class == InsnOperandClass::INT_REG);
    let is_crypto =
        decoded.starts(&["aes", "sha1", "sha256", "sha512", "sm3", "sm4", "eor3", "rax1", "xar", "bcax"]);
    let is_move = has_integer && matches!(decoded.name, "fmov" | "umov" | "smov" | "ins" | "dup");
    // Scalar floating point has a group of encodings to itself.
    let is_scalar = decoded.bits & 0x5e00_0000 == 0x1e00_0000;
    match () {
        _ if is_crypto => Some(InstructionEvent::Crypto),
        _ if decoded.is_sve() => None,
        _ if is_move => Some(InstructionEvent::Integer),
        _ => Some(if is_scalar { InstructionEvent::Float } else { InstructionEvent::Simd }),
    }
}

fn access(decoded: &Decoded, events: &mut Vec<InstructionEvent>) {
    let name = decoded.name;
    if name.contains("prf") {
        return;
    }
    let is_atomic = decoded.is_atomic();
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
