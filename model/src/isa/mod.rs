//! What an A64 instruction is, as far as counting and timing care. The `disarm64` crate decodes it.

mod classes;
mod form;
mod fusion;
mod registers;
mod sorting;

use disarm64::InsnOpcode;
use disarm64_defn::{InsnClass as Class, InsnOperandKind};
pub use form::{Example, Form};
pub use fusion::Fusion;
pub use registers::Register;

/// Something that the PMU counts once each time that it happens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstructionEvent {
    // These follow from the instruction alone.
    Integer,
    Simd,
    Float,
    Crypto,
    Sve,
    Load,
    Store,
    /// An atomic is a load and a store, and only one of these.
    LoadOrStore,
    Acquire,
    Release,
    LoadExclusive,
    StoreExclusive,
    DirectBranch,
    /// Returns too.
    IndirectBranch,
    Return,
    Isb,
    Dsb,
    Dmb,
    ExceptionReturn,
    // These show only when it runs.
    Taken,
    Mispredicted,
    ExclusivePassed,
    UnalignedLoad,
    UnalignedStore,
    Unaligned,
    ContextIdWrite,
    TableBaseWrite,
    Exception,
    SupervisorCall,
    DataAbort,
    Irq,
    Fiq,
}

impl InstructionEvent {
    pub const COUNT: usize = Self::Fiq as usize + 1;
}

/// A set of the events that follow from an instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InstructionEvents(u32);

impl InstructionEvents {
    pub fn of(events: impl IntoIterator<Item = InstructionEvent>) -> Self {
        Self(events.into_iter().fold(0, |bits, event| bits | 1 << event as u32))
    }

    #[inline(always)]
    pub fn has(self, event: InstructionEvent) -> bool {
        self.0 >> event as u32 & 1 == 1
    }

    /// The index of each event in the set.
    #[inline(always)]
    pub fn indices(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || {
            if self.0 == 0 {
                return None;
            }
            let index = self.0.trailing_zeros() as usize;
            self.0 &= self.0 - 1;
            Some(index)
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Branch {
    Conditional,
    Direct { is_call: bool },
    Indirect { is_call: bool },
    Return,
}

/// One instruction. Places that hold no register hold [`Register::NONE`].
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub events: InstructionEvents,
    pub form: Form,
    /// How a core could run it as one with the instruction before it.
    pub fusion: Option<Fusion>,
    pub branch: Option<Branch>,
    /// What it needs before it can start.
    pub sources: [Register; 6],
    /// What it needs only at its end: the data of a store, what a product is added to, or the operand that
    /// is not shifted.
    pub late_sources: [Register; 4],
    pub results: [Register; 4],
    /// The base of an address that it writes back, which does not wait for the access.
    pub updated_base: Register,
    /// The size of one element of its access, which an aligned address is a multiple of.
    pub alignment: u8,
}

/// An instruction as the disassembler writes it, without aliases: `madd x0, x1, x2, xzr`.
struct Decoded<'a> {
    bits: u32,
    definition: &'static disarm64::Insn,
    name: &'a str,
    operands: &'a str,
}

impl Decoded<'_> {
    fn starts(&self, prefixes: &[&str]) -> bool {
        prefixes.iter().any(|prefix| self.name.starts_with(prefix))
    }

    fn is_sve(&self) -> bool {
        self.field(25, 4) == 0b0010
    }

    fn field(&self, lsb: u32, width: u32) -> u32 {
        self.bits >> lsb & ((1 << width) - 1)
    }

    fn bit(&self, number: u32) -> bool {
        self.field(number, 1) == 1
    }

    fn has(&self, kind: InsnOperandKind) -> bool {
        self.definition.operands.iter().any(|operand| operand.kind == kind)
    }

    fn is_by_lane(&self) -> bool {
        self.has(InsnOperandKind::Em) || self.has(InsnOperandKind::Em16)
    }

    fn is_atomic(&self) -> bool {
        matches!(self.definition.class, Class::LSE_ATOMIC | Class::LSE128_ATOMIC) || self.starts(&["cpy"])
    }

    fn is_authentication(&self) -> bool {
        self.starts(&["pac", "aut", "xpac"])
    }

    /// SSBB and PSSBB are written as DSBs.
    fn is_speculation_barrier(&self) -> bool {
        matches!(self.operands, "#0x0" | "#0x4")
    }

    /// How many registers are in its list, or 1 if it has none.
    fn list_length(&self) -> u32 {
        match self.definition.class {
            Class::ASISDLSE | Class::ASISDLSEP => match self.field(12, 4) {
                0b0000 | 0b0010 => 4,
                0b0100 | 0b0110 => 3,
                0b1000 | 0b1010 => 2,
                _ => 1,
            },
            Class::ASISDLSO | Class::ASISDLSOP => 1 + 2 * self.field(13, 1) + self.field(21, 1),
            Class::ASIMDTBL => 1 + self.field(13, 2),
            _ if self.has(InsnOperandKind::SVE_ZtxN) => {
                self.name.get(2..3).and_then(|digit| digit.parse().ok()).unwrap_or(1)
            }
            _ => 1,
        }
    }
}

impl Operation {
    pub const NOTHING: Self = Self {
        events: InstructionEvents(0),
        form: Form::Hint,
        fusion: None,
        branch: None,
        sources: [Register::NONE; 6],
        late_sources: [Register::NONE; 4],
        results: [Register::NONE; 4],
        updated_base: Register::NONE,
        alignment: 1,
    };

    /// An undefined instruction is [`Self::NOTHING`]: it never retires.
    pub fn decode(bits: u32) -> Self {
        let Some(opcode) = disarm64::decoder::decode(bits) else { return Self::NOTHING };
        let text = opcode.to_string();
        let (name, operands) = text.split_once(char::is_whitespace).unwrap_or((&text, ""));
        let decoded = Decoded { bits, definition: opcode.definition(), name, operands: operands.trim() };
        registers::add(classes::classify(&decoded), &decoded)
    }

    /// Instructions in a row, each with its [`Fusion`].
    pub fn decode_all(opcodes: &[u32]) -> Box<[Self]> {
        let mut operations: Box<[Self]> = opcodes.iter().map(|&opcode| Self::decode(opcode)).collect();
        for (operation, pair) in operations.iter_mut().skip(1).zip(opcodes.windows(2)) {
            operation.fusion = Fusion::between(pair[0], pair[1]);
        }
        operations
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// `results <- sources / late sources`, with an updated base after `!`.
    fn flow(bits: u32) -> String {
        let op = Operation::decode(bits);
        let names = |registers: &[Register]| {
            registers
                .iter()
                .filter(|&&one| one != Register::NONE)
                .map(|one| format!(" {one}"))
                .collect::<String>()
        };
        let [results, sources, late, base] =
            [&op.results[..], &op.sources, &op.late_sources, &[op.updated_base]].map(names);
        format!("{:?}{results} <-{sources} /{late} !{base}", op.form)
    }

    #[test]
    fn registers_flow_as_the_manual_says() {
        for (bits, source, expected) in [
            (0xaa01_03e0, "mov x0, x1", "Move x0 <- x1 / !"),
            (0x7100_045f, "cmp w2, #1", "Flags flags <- x2 / !"),
            (0xf280_0020, "movk x0, #1", "Integer x0 <- x0 / !"),
            (0x9a82_0020, "csel x0, x1, x2, eq", "Select x0 <- x1 x2 flags / !"),
            (0x8b42_0c20, "add x0, x1, x2, lsr #3", "AddShifted x0 <- x2 / x1 !"),
            (0x9b02_0c20, "madd x0, x1, x2, x3", "MultiplyAdd64 x0 <- x1 x2 / x3 !"),
            (0x1ac2_0820, "udiv w0, w1, w2", "Divide32 x0 <- x1 x2 / !"),
            (0xd63f_0060, "blr x3", "Branch x30 <- x3 / !"),
            (0x5400_0001, "b.ne #0", "Branch <- flags / !"),
            (0xa8c1_07e0, "ldp x0, x1, [sp], #16", "LoadPair x0 x1 <- x31 / ! x31"),
            (0x3ca2_6820, "str q0, [x1, x2]", "StoreVector16 <- x1 x2 / v0 !"),
            (0x0d40_9000, "ld1 {v0.s}[1], [x0]", "LoadLane v0 <- x0 / v0 !"),
            (0x4cc2_881f, "ld2 {v31.4s, v0.4s}, [x0], x2", "LoadInterleaved32 v31 v0 <- x0 x2 / ! x0"),
            (0xc801_7c02, "stxr w1, x2, [x0]", "Store x1 <- x0 / x2 !"),
            (0xc8a0_7c41, "cas x0, x1, [x2]", "Atomic x0 <- x2 x0 x1 / !"),
            (0xf820_0041, "ldadd x0, x1, [x2]", "Atomic x1 <- x2 x0 / !"),
            (0xf8a1_6800, "prfm pldl1keep, [x0, x1]", "Load <- x0 x1 / !"),
            (0x4fa2_1020, "fmla v0.4s, v1.4s, v2.s[1]", "FusedLaneQ v0 <- v1 v2 / v0 !"),
            (0x1e61_2000, "fcmp d0, d1", "FloatFlags flags <- v0 v1 / !"),
            (0x6ee1_f820, "fsqrt v0.2d, v1.2d", "Root64Q v0 <- v1 / !"),
            (0x0e0c_3c20, "umov w0, v1.s[1]", "FromVector x0 <- v1 / !"),
            (0x4e28_4820, "aese v0.16b, v1.16b", "Aes v0 <- v1 v0 / !"),
            (0x65a2_0420, "fmla z0.s, p1/m, z1.s, z2.s", "FusedQ v0 <- p1 v1 v2 / v0 !"),
            (0xa541_4803, "ld1w {z3.s}, p2/z, [x0, x1, lsl #2]", "SveLoad v3 <- x0 x1 p2 / !"),
            (0x25a2_1c20, "whilelo p0.s, x1, x2", "SveWhile p0 flags <- x1 x2 / !"),
            (0x4c9f_0000, "st4 {v0.16b-v3.16b}, [x0], #64", "StoreInterleaved64 <- x0 / v0 v1 v2 v3 ! x0"),
            (0x4cc3_6000, "ld1 {v0.16b-v2.16b}, [x0], x3", "LoadVector48 v0 v1 v2 <- x0 x3 / ! x0"),
            (0x4e05_6020, "tbl v0.16b, {v1.16b-v4.16b}, v5.16b", "Table4 v0 <- v1 v2 v3 v4 v5 / !"),
            (0x4f72_8020, "mul v0.8h, v1.8h, v2.h[3]", "VectorMultiplyLaneQ v0 <- v1 v2 / !"),
            (0x4e0c_1c20, "ins v0.s[1], w1", "ToLane v0 <- x1 / v0 !"),
            (0x8b22_63e0, "add x0, sp, x2", "Integer x0 <- x31 x2 / !"),
            (0xd503_233f, "paciasp", "Authenticate x30 <- x30 / !"),
            (0x4860_fc82, "caspal x0, x1, x2, x3, [x4]", "Atomic x0 x1 <- x4 x0 x1 x2 x3 / !"),
            (0xa520_e803, "ld2w {z3.s, z4.s}, p2/z, [x0]", "LoadInterleaved32 v3 v4 <- x0 p2 / !"),
            (0x8521_4803, "ld1w {z3.s}, p2/z, [x0, z1.s, uxtw #2]", "SveGather v3 <- x0 v1 p2 / !"),
        ] {
            assert_eq!(flow(bits), expected, "{source}");
        }
    }

    #[test]
    fn each_example_has_its_own_form() {
        for &form in Form::ALL {
            if let Some(Example { opcode, text }) = form.example() {
                assert_eq!(Operation::decode(opcode).form, form, "{text}");
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(100_000))]

        #[test]
        fn any_instruction_is_in_at_most_one_class(bits: u32) {
            use InstructionEvent::*;
            let op = Operation::decode(bits);
            let classes = [Integer, Simd, Float, Crypto, LoadOrStore, DirectBranch, IndirectBranch];
            prop_assert!(classes.into_iter().filter(|&class| op.events.has(class)).count() <= 1);
            prop_assert!(op.alignment.is_power_of_two());
        }
    }
}
