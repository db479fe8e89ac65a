//! Finds the form of an instruction, from its name and the fields of its encoding.

use super::{Decoded, Form, registers::is_vector};
use disarm64_defn::{InsnClass as Class, InsnOperandClass, InsnOperandKind as Kind};

pub(super) fn system(decoded: &Decoded) -> Form {
    match decoded.name {
        "isb" => Form::Restart,
        "dsb" if decoded.is_speculation_barrier() => Form::Hint,
        "dsb" | "dmb" => Form::Barrier,
        "mrs" | "msr" => Form::Integer,
        _ if decoded.starts(&["eret"]) => Form::Restart,
        _ if decoded.is_authentication() => Form::Authenticate,
        _ => Form::Hint,
    }
}

pub(super) fn integer(decoded: &Decoded) -> Form {
    let is_wide = decoded.bit(31);
    let sets_flags = decoded.starts(&["adds", "subs", "ands", "bics", "adcs", "sbcs", "ccm"]);
    let shift = decoded.field(10, 6);
    let has_addend = decoded.field(10, 5) != 31;
    match (decoded.name, decoded.definition.class) {
        ("umulh" | "smulh", _) => Form::MultiplyHigh,
        ("madd" | "msub", _) if is_wide && has_addend => Form::MultiplyAdd64,
        ("madd" | "msub", _) if is_wide => Form::Multiply64,
        (_, Class::DP_3SRC) if has_addend => Form::MultiplyAdd32,
        (_, Class::DP_3SRC) => Form::Multiply32,
        ("udiv" | "sdiv", _) if is_wide => Form::Divide64,
        ("udiv" | "sdiv", _) => Form::Divide32,
        _ if decoded.starts(&["crc32"]) => Form::Crc,
        _ if decoded.is_authentication() => Form::Authenticate,
        ("bfm", _) => Form::BitInsert,
        ("extr", _) if decoded.field(5, 5) != decoded.field(16, 5) => Form::Extract,
        (_, Class::BITFIELD | Class::EXTRACT) => Form::Shift,
        _ if decoded.starts(&["rev", "rbit"]) => Form::Shift,
        ("lslv" | "lsrv" | "asrv" | "rorv", _) => Form::ShiftVariable,
        (_, Class::ADDSUB_SHIFT) if shift > 4 || (shift > 0 && decoded.field(22, 2) != 0) => Form::AddShifted,
        (_, Class::ADDSUB_SHIFT) if shift > 0 => Form::AddScaled,
        (_, Class::ADDSUB_EXT) => {
            // The option that extends nothing is how an addition names the stack pointer.
            let is_extended = decoded.field(13, 2) != 2 + u32::from(is_wide);
            match (is_extended, decoded.field(10, 3) > 0) {
                (true, true) => Form::AddShifted,
                (false, false) => Form::Integer,
                _ => Form::AddScaled,
            }
        }
        (_, Class::LOG_SHIFT) if shift > 0 && sets_flags => Form::TestShifted,
        (_, Class::LOG_SHIFT) if shift > 0 => Form::LogicShifted,
        ("orr", Class::LOG_SHIFT) if decoded.field(5, 5) == 31 && decoded.field(16, 5) == 31 => Form::Zero,
        ("orr", Class::LOG_SHIFT) if decoded.field(5, 5) == 31 => Form::Move,
        ("movz", _) if decoded.field(5, 16) == 0 => Form::Zero,
        (_, Class::CONDSEL) => Form::Select,
        _ if sets_flags => Form::Flags,
        _ => Form::Integer,
    }
}

/// The form of a load and that of a store, for vector registers that are moved whole, with so many bytes in all.
fn whole_registers(bytes: u32, is_interleaved: bool) -> [Form; 2] {
    match (bytes, is_interleaved) {
        (..=8, _) => [Form::LoadVector, Form::StoreVector],
        (..=16, false) => [Form::LoadVector16, Form::StoreVector16],
        (..=32, false) => [Form::LoadVector32, Form::StoreVector32],
        (..=48, false) => [Form::LoadVector48, Form::StoreVector48],
        (_, false) => [Form::LoadVector64, Form::StoreVector64],
        (..=16, true) => [Form::LoadLanes2, Form::StoreLanes4],
        (..=32, true) => [Form::LoadInterleaved32, Form::StoreInterleaved32],
        (..=48, true) => [Form::LoadInterleaved48, Form::StoreInterleaved48],
        (_, true) => [Form::LoadInterleaved64, Form::StoreInterleaved64],
    }
}

fn sve_access(decoded: &Decoded) -> [Form; 2] {
    match decoded.list_length() {
        _ if super::registers::has_vector_address(decoded) => [Form::SveGather, Form::SveScatter],
        1 => [Form::SveLoad, Form::SveStore],
        registers => whole_registers(16 * registers, true),
    }
}

pub(super) fn access(decoded: &Decoded) -> Form {
    let is_pair = decoded.has(Kind::Rt2) || decoded.has(Kind::Ft2);
    let is_of_vectors = decoded.bit(26);
    let [load, store] = match decoded.definition.class {
        _ if decoded.name.contains("prf") => return Form::Load,
        _ if decoded.is_atomic() => return Form::Atomic,
        _ if decoded.is_sve() => sve_access(decoded),
        Class::ASISDLSE | Class::ASISDLSEP => {
            // LD1 and ST1 of several registers have this bit of the opcode set.
            whole_registers(decoded.list_length() * if decoded.bit(30) { 16 } else { 8 }, !decoded.bit(13))
        }
        Class::ASISDLSO | Class::ASISDLSOP => match decoded.list_length() {
            1 => [Form::LoadLane, Form::StoreLane],
            2 => [Form::LoadLanes2, Form::StoreLane],
            _ => [Form::LoadLanes4, Form::StoreLanes4],
        },
        _ if is_of_vectors && is_pair => whole_registers(8 << decoded.field(30, 2), false),
        Class::LOADLIT if is_of_vectors => whole_registers(4 << decoded.field(30, 2), false),
        _ if is_of_vectors => whole_registers(if decoded.bit(23) { 16 } else { 8 }, false),
        _ if is_pair && decoded.field(30, 2) != 0 => [Form::LoadPair, Form::StorePair],
        Class::LDST_REGOFF => [Form::LoadIndexed, Form::Store],
        _ => [Form::Load, Form::Store],
    };
    if decoded.starts(&["ld"]) { load } else { store }
}

fn crypto(decoded: &Decoded) -> Option<Form> {
    Some(match decoded.name {
        "sha1c" | "sha1m" | "sha1p" | "sha256h" | "sha256h2" => Form::ShaHash,
        "eor3" | "bcax" | "rax1" | "xar" => Form::Sha3,
        _ if decoded.starts(&["aes"]) => Form::Aes,
        _ if decoded.starts(&["sha1", "sha256"]) => Form::ShaSchedule,
        _ if decoded.starts(&["sha512"]) => Form::Sha512,
        _ if decoded.starts(&["sm3"]) => Form::Sm3,
        _ if decoded.starts(&["sm4"]) => Form::Sm4,
        _ if decoded.starts(&["pmull"]) && decoded.field(22, 2) == 3 => Form::Polynomial64,
        _ if decoded.starts(&["pmul"]) => Form::Polynomial,
        _ => return None,
    })
}

/// Work between a general register and a vector register.
fn transfer(decoded: &Decoded) -> Form {
    let is_outward = decoded.definition.operands[0].class == InsnOperandClass::INT_REG;
    match (is_outward, decoded.name.contains("cvt")) {
        (true, true) => Form::ConvertFromVector,
        (true, false) => Form::FromVector,
        (false, true) => Form::ConvertToVector,
        (false, false)
            if decoded.has(Kind::Ed)
                || decoded.has(Kind::VdD1)
                || decoded.is_sve() && decoded.name != "dup" =>
        {
            Form::ToLane
        }
        (false, false) => Form::ToVector,
    }
}

/// The bytes of a lane, for an instruction on floating-point numbers.
fn float_size(decoded: &Decoded) -> u32 {
    match decoded.definition.class {
        _ if decoded.is_sve() => 1 << decoded.field(22, 2),
        Class::FLOATDP1 | Class::FLOATDP2 => [4, 8, 4, 2][decoded.field(22, 2) as usize],
        Class::ASIMDSHF => 1 << decoded.field(19, 4).max(1).ilog2(),
        Class::ASIMDMISC if decoded.field(17, 6) == 0b11_1100 => 2,
        Class::ASIMDSAME if !decoded.bit(21) => 2,
        _ => 4 << decoded.field(22, 1),
    }
}

fn conversion(decoded: &Decoded, is_q: bool) -> Form {
    let is_scalar = decoded.bit(28) && !decoded.is_sve();
    let changes_width = decoded.starts(&["fcvtl", "fcvtxn"]) || matches!(decoded.name, "fcvtn" | "fcvtn2");
    match (float_size(decoded), is_q || changes_width) {
        _ if is_scalar => Form::Convert,
        (8, _) => Form::Convert2,
        (4, false) => Form::Convert,
        (4, true) | (_, false) => Form::Convert4,
        (_, true) => Form::Convert8,
    }
}

fn float(decoded: &Decoded, is_q: bool) -> Form {
    let is_double = float_size(decoded) == 8;
    let is_across = decoded.definition.class == Class::ASIMDALL;
    let [narrow, wide] = match decoded.name {
        "fcmp" | "fcmpe" | "fccmp" | "fccmpe" => return Form::FloatFlags,
        "fcsel" => return Form::FloatSelect,
        _ if is_across => return Form::FloatReduce,
        name if name.contains("cvt") || decoded.starts(&["frint", "frecpe", "frecpx", "frsqrte"]) => {
            return conversion(decoded, is_q);
        }
        "fdiv" | "fdivr" if is_double => [Form::FloatDivide64, Form::FloatDivide64Q],
        "fdiv" | "fdivr" => [Form::FloatDivide32, Form::FloatDivide32Q],
        "fsqrt" if is_double => [Form::Root64, Form::Root64Q],
        "fsqrt" => [Form::Root32, Form::Root32Q],
        "fmla" | "fmls" if decoded.is_by_lane() => [Form::Fused, Form::FusedLaneQ],
        _ if decoded.starts(&["fmlal", "fmlsl", "fcmla", "bfd", "bfm"]) => [Form::Fused, Form::FusedLaneQ],
        _ if decoded.starts(&["fmad", "fms", "fml", "fnma", "fnms", "fnml", "frecps", "frsqrts"]) => {
            [Form::Fused, Form::FusedQ]
        }
        _ if decoded.starts(&["fmul", "fnmul"]) => [Form::FloatMultiply, Form::FloatMultiplyQ],
        name if name.ends_with('p') && name != "fdup" || name == "fcadd" => {
            [Form::FloatPairs, Form::FloatPairsQ]
        }
        _ if decoded.starts(&["fadd", "fsub", "fabd"]) => [Form::FloatAdd, Form::FloatAddQ],
        _ if decoded.starts(&["fcm", "fac"]) => [Form::FloatCompare, Form::FloatCompareQ],
        _ => [Form::Float, Form::FloatQ],
    };
    if is_q { wide } else { narrow }
}

fn vector_integer(decoded: &Decoded, is_q: bool) -> Form {
    let class = decoded.definition.class;
    let name = decoded.name.trim_end_matches('2');
    // The signed and the unsigned instruction cost the same.
    let stem = name.strip_prefix(['s', 'u']).unwrap_or(name);
    let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    let is_by_register = class == Class::ASIMDSAME;
    let [narrow, wide] = match stem {
        "movi" if decoded.field(5, 5) == 0 && decoded.field(16, 3) == 0 => return Form::VectorZero,
        "tbl" | "tbx" => {
            let registers = decoded.list_length() as usize + usize::from(stem == "tbx");
            return [Form::Table1, Form::Table2, Form::Table3, Form::Table4][registers.min(4) - 1];
        }
        _ if class == Class::ASIMDALL => {
            return match (8 << u32::from(is_q)) >> decoded.field(22, 2) {
                16 => Form::VectorReduce16,
                8 => Form::VectorReduce8,
                _ => Form::VectorReduce4,
            };
        }
        "recpe" | "rsqrte" => return conversion(decoded, is_q),
        _ if has(&["dot", "mmla"]) => return Form::Dot,
        _ if has(&["mull", "mlal", "mlsl"]) => return Form::VectorMultiplyLong,
        _ if has(&["raddhn", "rsubhn"]) => return Form::VectorNarrowRound,
        _ if has(&["addhn", "subhn"]) => return Form::VectorNarrow,
        _ if has(&["abal", "adalp"]) || stem == "rsra" => return Form::VectorAccumulate,
        _ if has(&["qxt", "qshr", "qrshr"]) => return Form::VectorSaturate,
        _ if has(&["rshrn"]) => return Form::VectorShiftRound,
        _ if has(&["shrn"]) => return Form::VectorShift,
        "xtn" => return Form::Vector,
        // These give 128 bits, whichever half they read.
        _ if has(&["shll"]) => return Form::VectorShiftQ,
        "abdl" => return Form::VectorAbsoluteQ,
        _ if class == Class::ASIMDDIFF => return Form::VectorSumQ,
        _ if has(&["mul", "mla", "mls", "mad", "msb"]) && decoded.is_by_lane() => {
            [Form::VectorMultiply, Form::VectorMultiplyLaneQ]
        }
        _ if has(&["mul", "mla", "mls", "mad", "msb"]) => [Form::VectorMultiply, Form::VectorMultiplyQ],
        "aba" => [Form::VectorAccumulate, Form::VectorAccumulateQ],
        "abs" | "abd" | "addlp" | "cls" => [Form::VectorSum, Form::VectorAbsoluteQ],
        "bsl" | "bit" | "bif" | "clz" | "cnt" => [Form::Vector, Form::VectorSelectQ],
        "qshl" | "qrshl" | "rshl" if is_by_register => [Form::VectorSaturate, Form::VectorSaturateVariableQ],
        "qshl" | "qshlu" | "qrshl" | "rshl" => [Form::VectorSaturate, Form::VectorSaturateQ],
        "rshr" | "sra" => [Form::VectorShiftRound, Form::VectorShiftRoundQ],
        _ if matches!(name, "sshl" | "ushl" | "sli" | "sri") => {
            [Form::VectorShift, Form::VectorShiftVariableQ]
        }
        _ if has(&["shl", "shr", "lsl", "lsr", "asr"]) && !has(&["add"]) => {
            [Form::VectorShift, Form::VectorShiftQ]
        }
        _ if has(&["qadd", "qsub", "qneg", "qabs", "addp", "cmtst"]) => [Form::VectorSum, Form::VectorSumQ],
        "and" | "orr" | "orn" | "eor" | "not" | "bic" | "movi" | "mvni" | "movprfx" => {
            [Form::VectorLogic, Form::VectorLogicQ]
        }
        // The bit that stands for 128 bits elsewhere is always set in a move of one lane.
        "ins" => return Form::Vector,
        _ => [Form::Vector, Form::VectorQ],
    };
    if is_q { wide } else { narrow }
}

/// The forms that SVE has and NEON lacks.
fn sve_only(decoded: &Decoded) -> Option<Form> {
    let operands = decoded.definition.operands;
    let gives_predicate = operands.first().is_some_and(|first| first.class == InsnOperandClass::PRED_REG);
    let has_vector = operands.iter().any(|operand| is_vector(operand.class));
    Some(match decoded.name {
        _ if decoded.starts(&["while"]) => Form::SveWhile,
        _ if gives_predicate && has_vector => Form::SveCompare,
        _ if gives_predicate => Form::SvePredicate,
        _ if !has_vector => Form::SveCount,
        "fadda" => Form::SveOrderedSum,
        "sdiv" | "udiv" | "sdivr" | "udivr" => Form::SveDivide,
        name if name.ends_with('v') && decoded.has(Kind::SVE_Vd) => Form::SveReduce,
        _ => return None,
    })
}

pub(super) fn vector(decoded: &Decoded) -> Form {
    if let Some(form) = crypto(decoded).or_else(|| sve_only(decoded).filter(|_| decoded.is_sve())) {
        return form;
    }
    let is_q = decoded.is_sve() || (decoded.bit(30) && !decoded.bit(28));
    if decoded.definition.operands.iter().any(|operand| operand.class == InsnOperandClass::INT_REG) {
        transfer(decoded)
    } else if decoded.starts(&["f", "bfc", "bfd", "bfm", "scvtf", "ucvtf"]) {
        float(decoded, is_q)
    } else {
        vector_integer(decoded, is_q)
    }
}
