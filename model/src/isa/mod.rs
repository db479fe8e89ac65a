//! What an A64 instruction is, as far as counting and timing care. The `disarm64` crate decodes it.

mod classes;
mod registers;

use disarm64::InsnOpcode;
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

/// The work that an instruction gives the core, which decides its pipe and its latency.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Integer,
    /// Integer work on an operand that must first be shifted or extended.
    Shifted,
    Multiply32,
    Multiply64,
    Divide32,
    Divide64,
    FloatAdd,
    FloatMultiply,
    /// A floating-point multiply and add.
    Fused,
    FloatDivide32,
    FloatDivide64,
    Vector,
    VectorMultiply,
    Crypto,
    /// Between an integer register and a vector register.
    Transfer,
    Load,
    VectorLoad,
    Store,
    Branch,
    /// It waits for all earlier accesses, and nothing passes it.
    Barrier,
    /// It empties the pipeline.
    Restart,
    /// A hint, which takes a slot and no pipe.
    Nothing,
}

impl Work {
    pub const COUNT: usize = Self::Nothing as usize + 1;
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
    pub work: Work,
    pub branch: Option<Branch>,
    /// What it needs before it can start.
    pub sources: [Register; 4],
    /// What it needs only at its end: the data of a store, or what a product is added to.
    pub late_sources: [Register; 2],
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
        self.bits >> 25 & 0xf == 0b0010
    }
}

impl Operation {
    pub const NOTHING: Self = Self {
        events: InstructionEvents(0),
        work: Work::Nothing,
        branch: None,
        sources: [Register::NONE; 4],
        late_sources: [Register::NONE; 2],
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
        format!("{:?}{results} <-{sources} /{late} !{base}", op.work)
    }

    #[test]
    fn registers_flow_as_the_manual_says() {
        for (bits, source, expected) in [
            (0xaa01_03e0, "mov x0, x1", "Integer x0 <- x1 / !"),
            (0x7100_045f, "cmp w2, #1", "Integer flags <- x2 / !"),
            (0xf280_0020, "movk x0, #1", "Integer x0 <- x0 / !"),
            (0x9a82_0020, "csel x0, x1, x2, eq", "Integer x0 <- x1 x2 flags / !"),
            (0x8b42_0c20, "add x0, x1, x2, lsr #3", "Shifted x0 <- x1 x2 / !"),
            (0x9b02_0c20, "madd x0, x1, x2, x3", "Multiply64 x0 <- x1 x2 / x3 !"),
            (0x1ac2_0820, "udiv w0, w1, w2", "Divide32 x0 <- x1 x2 / !"),
            (0xd63f_0060, "blr x3", "Branch x30 <- x3 / !"),
            (0x5400_0001, "b.ne #0", "Branch <- flags / !"),
            (0xa8c1_07e0, "ldp x0, x1, [sp], #16", "Load x0 x1 <- x31 / ! x31"),
            (0x3ca2_6820, "str q0, [x1, x2]", "Store <- x1 x2 / v0 !"),
            (0x0d40_9000, "ld1 {v0.s}[1], [x0]", "VectorLoad v0 <- x0 / v0 !"),
            (0x4cc2_881f, "ld2 {v31.4s, v0.4s}, [x0], x2", "VectorLoad v31 v0 <- x0 x2 / ! x0"),
            (0xc801_7c02, "stxr w1, x2, [x0]", "Store x1 <- x0 / x2 !"),
            (0xc8a0_7c41, "cas x0, x1, [x2]", "Load x0 <- x2 x0 x1 / !"),
            (0xf820_0041, "ldadd x0, x1, [x2]", "Load x1 <- x2 x0 x1 / !"),
            (0xf8a1_6800, "prfm pldl1keep, [x0, x1]", "Load <- x0 x1 / !"),
            (0x4fa2_1020, "fmla v0.4s, v1.4s, v2.s[1]", "Fused v0 <- v1 v2 / v0 !"),
            (0x1e61_2000, "fcmp d0, d1", "FloatAdd flags <- v0 v1 / !"),
            (0x6ee1_f820, "fsqrt v0.2d, v1.2d", "FloatDivide64 v0 <- v1 / !"),
            (0x0e0c_3c20, "umov w0, v1.s[1]", "Transfer x0 <- v1 / !"),
            (0x4e28_4820, "aese v0.16b, v1.16b", "Crypto v0 <- v1 v0 / !"),
            (0x65a2_0420, "fmla z0.s, p1/m, z1.s, z2.s", "Fused v0 <- p1 v1 v2 / v0 !"),
            (0xa541_4803, "ld1w {z3.s}, p2/z, [x0, x1, lsl #2]", "VectorLoad v3 <- x0 x1 p2 / !"),
            (0x25a2_1c20, "whilelo p0.s, x1, x2", "Shifted p0 flags <- x1 x2 / !"),
        ] {
            assert_eq!(flow(bits), expected, "{source}");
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
