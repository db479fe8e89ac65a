//! Reads each block of instructions once, when QEMU translates it, so that running it costs little.

use super::instruction::{Direction, Hidden, MemoryUse, memory_use};
use crate::{
    config::{Config, Guest},
    core::Code,
    isa::Operation,
    memory::LINE,
};
use baremeter_protocol::caveat::Caveats;
use std::{
    hash::{Hash, Hasher},
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

/// The distance between two exception vectors.
pub(super) const VECTOR_SIZE: u64 = 0x80;

/// How a [`Segment`]'s last instruction leaves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ending {
    /// Nothing special. If an exception follows, it was this instruction's.
    Plain,
    /// A branch to this address, or on to the next instruction.
    Branch(u64),
    Indirect,
    /// SVC, which retires although it takes an exception.
    Call,
    Eret,
    /// A write to VBAR_EL1, which does not trap.
    SetsVectors,
}

/// Instructions that run to their end unless a memory access faults: only the last can trap.
#[derive(Debug)]
pub struct Segment {
    pub start: u64,
    pub end: u64,
    pub ending: Ending,
    /// The lines that it runs into after its first.
    pub(super) later_lines: u64,
    /// It starts where an exception vector might, or has something that the model leaves out.
    pub(super) needs_checks: bool,
    pub(super) caveats: Caveats,
    pub(super) hidden: Option<Hidden>,
    /// It branches to itself within one line, so going round again changes nothing but the counts.
    pub(super) is_tight_loop: bool,
    /// The index of each instruction whose accesses we are told of.
    pub(super) accesses: Vec<u16>,
    pub(super) opcodes: Vec<u32>,
    /// Decoded when they are first needed, which for most code is never.
    operations: OnceLock<Box<[Operation]>>,
    number: OnceLock<usize>,
}

/// All else follows from where it starts and from its instructions.
impl PartialEq for Segment {
    fn eq(&self, other: &Self) -> bool {
        (self.start, &self.opcodes) == (other.start, &other.opcodes)
    }
}

impl Eq for Segment {}

impl Hash for Segment {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.start, &self.opcodes).hash(hasher);
    }
}

impl Segment {
    /// Stands for the last segment once it has been dealt with.
    pub(super) const fn nothing() -> Self {
        Self {
            start: 0,
            end: 0,
            ending: Ending::Indirect,
            later_lines: 0,
            needs_checks: false,
            caveats: Caveats::empty(),
            hidden: None,
            is_tight_loop: false,
            accesses: Vec::new(),
            opcodes: Vec::new(),
            operations: OnceLock::new(),
            number: OnceLock::new(),
        }
    }

    fn new(start: u64, ops: &[u32], uses: &[MemoryUse], ending: Ending) -> Self {
        let end = start.wrapping_add(4 * uses.len() as u64);
        let hidden =
            uses.iter().find_map(|used| if let MemoryUse::Hidden(kind) = used { Some(*kind) } else { None });
        let left_out = uses
            .iter()
            .filter_map(|used| if let MemoryUse::LeftOut(caveat) = used { Some(*caveat) } else { None });
        let caveats = left_out.chain(hidden.map(|_| Caveats::HIDDEN_ACCESSES)).collect::<Caveats>();
        let later_lines = end.wrapping_sub(4) / LINE - start / LINE;
        Self {
            start,
            end,
            ending,
            later_lines,
            needs_checks: !caveats.is_empty() || start.is_multiple_of(VECTOR_SIZE),
            caveats,
            hidden,
            is_tight_loop: ending == Ending::Branch(start) && later_lines == 0,
            accesses: (0..)
                .zip(uses)
                .filter(|(_, used)| **used == MemoryUse::Gather || Access::new(0, **used, false).is_some())
                .map(|(index, _)| index)
                .collect(),
            opcodes: ops.into(),
            operations: OnceLock::new(),
            number: OnceLock::new(),
        }
    }

    #[inline(always)]
    pub(super) fn operations(&self) -> &[Operation] {
        self.operations.get_or_init(|| Operation::decode_all(&self.opcodes))
    }

    /// Segments are numbered from 0, in the order in which they are first asked.
    #[inline(always)]
    pub(super) fn number(&self) -> usize {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        *self.number.get_or_init(|| NEXT.fetch_add(1, Relaxed))
    }

    #[inline(always)]
    pub(super) fn code(&'static self) -> Code {
        Code { start: self.start, opcodes: &self.opcodes }
    }

    #[inline(always)]
    pub(super) fn length(&self) -> u64 {
        self.end.wrapping_sub(self.start) / 4
    }
}

/// An instruction that has memory callbacks, packed to fit a callback's argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access(pub u64);

impl Access {
    const SIZE_SHIFT: u32 = 32;
    const DIRECTION_SHIFT: u32 = 40;
    const EXCLUSIVE: u64 = 1 << 42;
    const WHOLE_BLOCK: u64 = 1 << 43;

    fn new(pc: u64, used: MemoryUse, is_whole_block: bool) -> Option<Self> {
        let (direction, size, is_exclusive) = match used {
            MemoryUse::Plain { direction, size } => (direction, size, false),
            MemoryUse::Pieces { direction, is_exclusive } => (direction, 0, is_exclusive),
            _ => return None,
        };
        let flags =
            (u64::from(is_exclusive) * Self::EXCLUSIVE) | (u64::from(is_whole_block) * Self::WHOLE_BLOCK);
        Some(Self(
            u64::from(pc as u32)
                | u64::from(size) << Self::SIZE_SHIFT
                | (direction as u64) << Self::DIRECTION_SHIFT
                | flags,
        ))
    }

    pub(super) fn of_gather(pc: u32) -> Self {
        Self(u64::from(pc) | (Direction::Load as u64) << Self::DIRECTION_SHIFT)
    }

    /// The low half of its address, which is enough to find it in its segment.
    pub fn pc(self) -> u32 {
        self.0 as u32
    }

    /// The bytes of a plain load or store, which gives one callback; 0 for any other.
    pub fn size(self) -> u64 {
        self.0 >> Self::SIZE_SHIFT & 0xff
    }

    pub fn direction(self) -> Direction {
        [Direction::Load, Direction::Store, Direction::Both, Direction::Both]
            [(self.0 >> Self::DIRECTION_SHIFT) as usize & 3]
    }

    /// It needs the exclusive monitor or an atomic unit.
    pub fn is_exclusive(self) -> bool {
        self.0 & Self::EXCLUSIVE != 0
    }

    pub fn is_store_exclusive(self) -> bool {
        self.is_exclusive() && self.direction() == Direction::Store
    }

    /// Whether it needs [`super::Trace::before_access`] on this machine.
    pub fn needs_look_before(self, config: &Config) -> bool {
        config.cores > 1 && (config.guest == Guest::Harness || self.is_store_exclusive())
    }

    /// It is the only instruction of its block.
    pub fn is_whole_block(self) -> bool {
        self.0 & Self::WHOLE_BLOCK != 0
    }
}

/// Hints that a host should act on, or an idle core would spin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    WaitForEvent,
    SendEvent,
    SendEventLocally,
}

pub fn signal(op: u32) -> Option<Signal> {
    match op {
        0xd503_205f => Some(Signal::WaitForEvent),
        0xd503_209f => Some(Signal::SendEvent),
        0xd503_20bf => Some(Signal::SendEventLocally),
        _ => None,
    }
}

/// `Some` for an instruction that branches or may trap, and so ends a segment.
fn ending(pc: u64, op: u32) -> Option<Ending> {
    let offset = |shift: u32, bits: u32| {
        pc.wrapping_add_signed(i64::from((op << (32 - shift - bits)) as i32 >> (32 - bits)) * 4)
    };
    Some(match op {
        _ if op & 0x7c00_0000 == 0x1400_0000 => Ending::Branch(offset(0, 26)),
        _ if op & 0x7e00_0000 == 0x3400_0000 || op >> 24 == 0x54 => Ending::Branch(offset(5, 19)),
        _ if op & 0x7e00_0000 == 0x3600_0000 => Ending::Branch(offset(5, 14)),
        _ if op & 0xffff_f000 == 0xd69f_0000 => Ending::Eret,
        _ if op & 0xfe00_0000 == 0xd600_0000 => Ending::Indirect,
        _ if op & 0xffe0_001f == 0xd400_0001 => Ending::Call,
        _ if op & !0x1f == 0xd518_c000 => Ending::SetsVectors,
        // Other exceptions; MRS, MSR and SYS; WFI.
        _ if op >> 24 == 0xd4 || (op >> 22 == 0x354 && op >> 19 & 3 != 0) || op == 0xd503_207f => {
            Ending::Plain
        }
        _ => return None,
    })
}

/// What to tell the model when an instruction runs.
#[derive(Debug, Default)]
pub struct Hooks {
    /// The segment that it starts.
    pub segment: Option<Segment>,
    pub access: Option<Access>,
    /// It needs [`super::Trace::access_by_registers`].
    pub needs_registers: bool,
}

/// Decodes the instructions of a block that starts at `start`. `has_api_2` says that this
/// QEMU shows the registers, and the accesses of SVE instructions.
pub fn decode_block(start: u64, ops: &[u32], has_api_2: bool) -> Vec<Hooks> {
    let pc = |index: usize| start.wrapping_add(4 * index as u64);
    let uses: Vec<MemoryUse> = ops.iter().map(|&op| memory_use(op, has_api_2)).collect();
    let hook = |(index, &used)| Hooks {
        segment: None,
        access: Access::new(pc(index), used, ops.len() == 1),
        needs_registers: matches!(used, MemoryUse::Prefetch | MemoryUse::Gather),
    };
    let mut hooks: Vec<Hooks> = uses.iter().enumerate().map(hook).collect();
    let mut first = 0;
    for (last, &op) in ops.iter().enumerate() {
        let Some(ending) = ending(pc(last), op).or((last + 1 == ops.len()).then_some(Ending::Plain)) else {
            continue;
        };
        hooks[first].segment = Some(Segment::new(pc(first), &ops[first..=last], &uses[first..=last], ending));
        first = last + 1;
    }
    hooks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_cut_after_each_instruction_that_may_trap() {
        // nop; mrs x0, pmccntr_el0; isb; b.ne -12
        let hooks = decode_block(0x1000, &[0xd503_201f, 0xd53b_9d00, 0xd503_3fdf, 0x54ff_ffa1], true);
        let segments: Vec<_> =
            hooks.iter().flat_map(|hook| &hook.segment).map(|s| (s.start, s.end, s.ending)).collect();
        assert_eq!(segments, [(0x1000, 0x1008, Ending::Plain), (0x1008, 0x1010, Ending::Branch(0x1000))]);
    }
}
