//! Writes the machine code that times one instruction, so that no assembler is needed.
//!
//! A loop has copies of the instruction with other registers: so that each waits for the one before, or so that
//! none does. Its baseline has half as many copies, and the difference leaves out all else.

use baremeter_model::isa::{Form, InstructionEvent, Operation, Register};

/// The copies that a loop has beyond its baseline's, and how often each goes round.
const COPIES: usize = 48;
const ROUNDS: u32 = 16;
/// What a loop's cycles are divided by.
pub const INSTRUCTIONS: u32 = COPIES as u32 * ROUNDS;

/// Where an instruction has its registers, by the manual's names.
const RD: u32 = 0;
const RN: u32 = 5;
const RA: u32 = 10;
const RM: u32 = 16;

/// The accesses take turns on so many base registers, a line apart. Some cores are slow on one address.
const FIRST_BASE: u32 = 20;
const BASES: u32 = 8;
/// The examples have this as a second operand that no copy changes.
const CONSTANT: u32 = 28;
const COUNTER: u32 = 29;
/// For a chain through a late source.
const ACCUMULATOR: u32 = 7;

fn with(opcode: u32, field: u32, register: u32) -> u32 {
    opcode & !(31 << field) | register << field
}

fn real(registers: &[Register]) -> impl Iterator<Item = Register> {
    registers.iter().copied().filter(|&register| register != Register::NONE)
}

/// Whether the next copy would need its result through one of these.
fn feeds(operation: &Operation, sources: &[Register]) -> bool {
    real(&operation.results).any(|result| result.number().is_some() && sources.contains(&result))
}

pub struct Instruction {
    opcode: u32,
    operation: Operation,
}

/// The instructions that a loop repeats.
pub struct Body {
    opcodes: Vec<u32>,
    /// `x0` must point to memory that points to itself.
    follows_pointers: bool,
}

impl Body {
    fn of(opcodes: Vec<u32>) -> Self {
        Self { opcodes, follows_pointers: false }
    }
}

impl Instruction {
    /// The error says why no loop can have it.
    pub fn new(opcode: u32) -> Result<Self, &'static str> {
        let operation = Operation::decode(opcode);
        let is_example = operation.form.example().is_some_and(|example| example.opcode == opcode);
        // Branches, exceptions and system instructions are one group of encodings.
        let is_control = opcode >> 26 & 7 == 0b101;
        match operation.form {
            Form::Barrier | Form::Restart => Err("it stops the pipeline"),
            _ if is_control && !is_example => Err("it is a branch or a system instruction"),
            Form::Hint if !is_example => Err("it is no instruction that baremeter knows"),
            _ => Ok(Self { opcode, operation }),
        }
    }

    pub fn form(&self) -> Form {
        self.operation.form
    }

    fn is_access(&self) -> bool {
        self.operation.events.has(InstructionEvent::LoadOrStore) || self.form().is_load()
    }

    /// Its result, if that is in the usual field.
    fn result(&self) -> Option<Register> {
        let result = self.operation.results[0];
        let mask = if result.bank() == Some('p') { 15 } else { 31 };
        (result.number() == Some(self.opcode & mask)).then_some(result)
    }

    fn with_result(&self, opcode: u32, number: u32) -> u32 {
        match self.result() {
            None => opcode,
            Some(result) if result.bank() == Some('p') => opcode & !15 | number,
            // A pair names its second register apart.
            Some(_) if self.is_access() && opcode >> 27 & 7 == 0b101 => {
                with(with(opcode, RD, number), RA, number + 1)
            }
            Some(_) => with(opcode, RD, number),
        }
    }

    /// With the base register that has this turn, if it has one.
    fn with_base(&self, turn: u32) -> u32 {
        let base = self.operation.sources[0];
        let has_base =
            self.is_access() && base.bank() == Some('x') && base.number() == Some(self.opcode >> RN & 31);
        if has_base { with(self.opcode, RN, FIRST_BASE + turn % BASES) } else { self.opcode }
    }

    /// Copies that do not wait for each other.
    pub fn independent(&self) -> Body {
        let bank = self.result().and_then(Register::bank);
        let step = real(&self.operation.results).filter(|result| result.bank() == bank).count().max(1) as u32;
        let last = match bank {
            Some('v') => 24,
            Some('x') => 16,
            _ => 12,
        };
        let is_read = |number: u32| {
            let sources = real(&self.operation.sources).chain(real(&self.operation.late_sources));
            sources
                .filter(|source| source.bank() == bank)
                .any(|source| (number..number + step).contains(&source.number().unwrap_or(0)))
        };
        let results = (step..=last).step_by(step as usize).filter(|&number| !is_read(number));
        let copies =
            (0..).zip(results.cycle()).map(|(turn, result)| self.with_result(self.with_base(turn), result));
        Body::of(copies.take(COPIES).collect())
    }

    /// Copies that each wait for the one before. `None` if its result cannot be one of its sources.
    pub fn chain(&self) -> Option<Body> {
        let result = self.result()?;
        match self.form() {
            Form::Load | Form::LoadPair => {
                let loads_a_pointer =
                    self.opcode >> 30 == if self.form() == Form::Load { 0b11 } else { 0b10 };
                // Two registers take turns, since an access may not load the base that it updates.
                let opcodes = [[0, 2], [2, 0]]
                    .map(|[base, result]| self.with_result(with(self.opcode, RN, base), result));
                let has_base = self.operation.sources[0] != Register::NONE;
                (loads_a_pointer && has_base)
                    .then(|| Body { opcodes: opcodes.into(), follows_pointers: true })
            }
            // These read zeros.
            Form::LoadIndexed | Form::Atomic => {
                Some(Body::of(vec![with(with(self.with_base(0), RD, 0), RM, 0)]))
            }
            _ if self.is_access() => None,
            _ if feeds(&self.operation, &self.operation.sources) => Some(Body::of(vec![self.opcode])),
            _ => {
                let source = real(&self.operation.sources).find(|source| source.bank() == result.bank())?;
                Some(Body::of(vec![self.with_result(self.opcode, source.number()?)]))
            }
        }
    }

    /// The same through a late source alone, such as what a product is added to.
    pub fn late_chain(&self) -> Option<Body> {
        self.result()?;
        let moved = self.with_result(self.with_base(0), ACCUMULATOR);
        let is_late_alone = |&opcode: &u32| {
            let changed = Operation::decode(opcode);
            changed.form == self.form()
                && feeds(&changed, &changed.late_sources)
                && !feeds(&changed, &changed.sources)
        };
        let choices = [moved, with(moved, RN, ACCUMULATOR), with(moved, RA, ACCUMULATOR)];
        choices.into_iter().find(is_late_alone).map(|opcode| Body::of(vec![opcode]))
    }

    /// Gives the registers values that no instruction has a short cut for, and that a chain keeps.
    fn set_up(&self, body: &Body) -> Vec<u32> {
        let is_double =
            matches!(self.form(), Form::FloatDivide64 | Form::FloatDivide64Q | Form::Root64 | Form::Root64Q);
        // The largest number below 1 is its own root.
        let mut code = constant(1, if is_double { 0x3fef_ffff_ffff_ffff } else { 0x3f7f_ffff_3f7f_ffff });
        code.extend((0..31).map(|vector| 0x4e08_0c20 | vector)); // dup v.2d, x1
        code.push(0x6f00_e41f); // movi v31.2d, #0
        if self.operation.events.has(InstructionEvent::Sve) {
            code.push(0x2518_e3e0); // ptrue p0.b
        }
        for turn in 0..BASES {
            code.push(0x9100_0000 | (1024 + 64 * turn) << 10 | (FIRST_BASE + turn)); // add base, x0, #offset
        }
        code.push(0xf900_001f | FIRST_BASE << RN); // str xzr, [base]
        if body.follows_pointers {
            code.extend((0..16).map(|word| 0xf900_0000 | word << 10)); // str x0, [x0, #8 * word]
        } else {
            code.extend(constant(0, if self.is_access() { 0 } else { 0x5555_5555_5555_5555 }));
            code.extend((1..FIRST_BASE).map(|general| 0xaa00_03e0 | general)); // mov x, x0
        }
        code.extend(constant(CONSTANT, u64::from(!self.is_access())));
        code.extend(constant(COUNTER, ROUNDS.into()));
        code.push(0xd503_3f9f); // dsb sy
        code
    }

    /// A function that takes the test region. It has `halves` times [`COPIES`] in its loop.
    pub fn function(&self, body: &Body, halves: usize) -> Vec<u32> {
        let mut code = self.set_up(body);
        let copies = halves * COPIES;
        code.extend(body.opcodes.iter().cycle().take(copies));
        code.push(0xd100_0400 | COUNTER << RN | COUNTER); // sub counter, counter, #1
        let back = (copies as u32 + 1).wrapping_neg() & 0x7_ffff;
        code.push(0xb500_0000 | back << 5 | COUNTER); // cbnz counter, the first copy
        code.push(0xd65f_03c0); // ret
        code
    }
}

/// A MOVZ and three MOVKs.
fn constant(register: u32, value: u64) -> Vec<u32> {
    let part = |index: u32| {
        let opcode = if index == 0 { 0xd280_0000 } else { 0xf280_0000 };
        opcode | index << 21 | u32::from((value >> (16 * index)) as u16) << 5 | register
    };
    (0..4).map(part).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn examples() -> impl Iterator<Item = Instruction> {
        Form::ALL.iter().filter_map(|form| Instruction::new(form.example()?.opcode).ok())
    }

    #[test]
    fn every_copy_has_the_form_of_its_example() {
        for example in examples() {
            let bodies = [Some(example.independent()), example.chain(), example.late_chain()];
            for opcode in bodies.into_iter().flatten().flat_map(|body| body.opcodes) {
                assert_eq!(Operation::decode(opcode).form, example.form(), "{opcode:#x}");
            }
        }
    }

    #[test]
    fn no_independent_copy_reads_what_one_of_the_last_three_wrote() {
        for example in examples() {
            let copies = Operation::decode_all(&example.independent().opcodes);
            for [earlier @ .., last] in copies.array_windows::<4>() {
                let needs = |one| feeds(one, &last.sources) || feeds(one, &last.late_sources);
                assert!(!earlier.iter().any(needs), "{:?}", example.form());
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(20_000))]

        #[test]
        fn any_word_is_refused_or_gives_whole_loops(opcode: u32) {
            if let Ok(instruction) = Instruction::new(opcode) {
                let bodies = [Some(instruction.independent()), instruction.chain(), instruction.late_chain()];
                for body in bodies.into_iter().flatten() {
                    let [baseline, kernel] = [1, 2].map(|halves| instruction.function(&body, halves).len());
                    prop_assert_eq!(kernel - baseline, COPIES);
                }
            }
        }
    }
}
