//! All that the firmware asks of the model, besides using its PMU's registers.
//!
//! Each call is an `HVC #0`. The low half of `x0` is the function's number, which by Arm's calling convention is
//! that of a 64-bit call to a vendor's hypervisor. Its high half has up to four byte operands, and `x5` to `x7`
//! have wider ones. So a call with only bytes leaves a kernel's arguments in place. The answer comes in `x0`.
//!
//! Only a machine that announces a [`ModelInfo`](crate::model::ModelInfo) may be called.

use crate::process::Regions;
use baremeter_kernels::layout::{MAX_RANKS, PAGE, Span};
use core::ops::Range;
use serde::{Deserialize, Serialize};

/// The harness's code from this address up never runs in a sample that is kept, so the model need not follow it.
pub const UNCOUNTED_CODE: u64 = 0xffff_0000_0000_4000;

/// The answer of a shortcut that the model has taken. After any other, the firmware does as it does on silicon.
pub const DONE: u64 = 0;
/// The answer of a shortcut that it has not.
pub const REFUSED: u64 = u64::MAX;

/// How the cores go on from a barrier, until the next one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Pace {
    /// Each as fast as it can.
    #[default]
    Free,
    /// The first goes all the way, then the second, and so on.
    OneByOne,
    /// They take turns by modelled time.
    InStep,
}

/// The first sample of the kernel, or of its baseline, in a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    /// From 1.
    pub pass: u8,
    pub is_baseline: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hypercall {
    /// Answers with the [`Caveats`](crate::caveat::Caveats) that this core has met since it last asked.
    TakeCaveats,
    /// Says which sample comes next, or that one has ended, so that `annotate` can say where its events came from.
    LabelSample(Option<Label>),
    /// Says which regions of a Linux program are open from now on, so that each gets its own places.
    OpenRegions(Regions),
    /// Forgets the last group of cores.
    BeginGroup,
    /// Waits for all of the group's `ranks`. On silicon they wait at a counter in memory, but the model must know
    /// from which moment they are to take turns. It answers 0, or 1 if the group has been aborted.
    Barrier { rank: u8, ranks: u8, pace: Pace },
    /// Releases every core that waits at a barrier, until the next `BeginGroup`.
    AbortGroup,
    /// A shortcut for `DC CIVAC` of each address, since under QEMU each of those traps.
    CleanSpan(Span),
    /// A shortcut that empties all of this core's caches and TLBs, and the L3.
    EmptyCaches,
    /// A shortcut to where the console's UART leads, since under QEMU each byte is a system call.
    Print { address: u64, length: u64 },
    /// A shortcut for the rehearsal: the model starts to note which pages this core uses, or stops.
    TrackPages(bool),
    /// Answers with one run of those pages, as [`encode_pages`] does, and forgets it. The answer is [`DONE`] if
    /// there are no more, and [`REFUSED`] if a rehearsal is needed after all.
    TakePages,
}

/// A call as the `HVC` finds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallRegisters {
    pub x0: u64,
    pub x5_to_x7: [u64; 3],
}

const TAKE_CAVEATS: u32 = 0xc600_b001;
const LABEL_SAMPLE: u32 = 0xc600_b002;
const BEGIN_GROUP: u32 = 0xc600_b003;
const BARRIER: u32 = 0xc600_b004;
const ABORT_GROUP: u32 = 0xc600_b005;
const CLEAN_SPAN: u32 = 0xc600_b006;
const EMPTY_CACHES: u32 = 0xc600_b007;
const PRINT: u32 = 0xc600_b008;
const TRACK_PAGES: u32 = 0xc600_b009;
const OPEN_REGIONS: u32 = 0xc600_b00a;
const TAKE_PAGES: u32 = 0xc600_b00b;

/// The most pages in one answer of [`Hypercall::TakePages`].
pub const MOST_PAGES: u64 = PAGE - 1;

/// The address of the first page, with the number of pages in its low bits.
pub fn encode_pages(pages: Range<u64>) -> u64 {
    pages.start | ((pages.end - pages.start) / PAGE)
}

pub fn decode_pages(answer: u64) -> Range<u64> {
    let start = answer / PAGE * PAGE;
    start..start + answer % PAGE * PAGE
}

const fn registers(function: u32, bytes: [u8; 4], x5_to_x7: [u64; 3]) -> CallRegisters {
    CallRegisters { x0: (u32::from_le_bytes(bytes) as u64) << 32 | function as u64, x5_to_x7 }
}

impl Hypercall {
    pub const fn encode(self) -> CallRegisters {
        match self {
            Self::TakeCaveats => registers(TAKE_CAVEATS, [0; 4], [0; 3]),
            Self::LabelSample(None) => registers(LABEL_SAMPLE, [0; 4], [0; 3]),
            Self::LabelSample(Some(Label { pass, is_baseline })) => {
                registers(LABEL_SAMPLE, [1, pass, is_baseline as u8, 0], [0; 3])
            }
            Self::OpenRegions(open) => registers(OPEN_REGIONS, [0; 4], [open as u64, (open >> 64) as u64, 0]),
            Self::BeginGroup => registers(BEGIN_GROUP, [0; 4], [0; 3]),
            Self::Barrier { rank, ranks, pace } => registers(BARRIER, [rank, ranks, pace as u8, 0], [0; 3]),
            Self::AbortGroup => registers(ABORT_GROUP, [0; 4], [0; 3]),
            Self::CleanSpan(Span { start, count, stride }) => {
                registers(CLEAN_SPAN, [0; 4], [start, count, stride])
            }
            Self::EmptyCaches => registers(EMPTY_CACHES, [0; 4], [0; 3]),
            Self::Print { address, length } => registers(PRINT, [0; 4], [address, length, 0]),
            Self::TrackPages(is_on) => registers(TRACK_PAGES, [is_on as u8, 0, 0, 0], [0; 3]),
            Self::TakePages => registers(TAKE_PAGES, [0; 4], [0; 3]),
        }
    }

    /// `None` for any other `HVC`, such as one of PSCI.
    pub fn decode(CallRegisters { x0, x5_to_x7: [x5, x6, x7] }: CallRegisters) -> Option<Self> {
        Some(match (x0 as u32, ((x0 >> 32) as u32).to_le_bytes()) {
            (TAKE_CAVEATS, _) => Self::TakeCaveats,
            (LABEL_SAMPLE, [0, ..]) => Self::LabelSample(None),
            (LABEL_SAMPLE, [_, pass, is_baseline, _]) => {
                Self::LabelSample(Some(Label { pass, is_baseline: is_baseline != 0 }))
            }
            (OPEN_REGIONS, _) => Self::OpenRegions(Regions::from(x6) << 64 | Regions::from(x5)),
            (BEGIN_GROUP, _) => Self::BeginGroup,
            (BARRIER, [rank, ranks, pace, _]) if rank < ranks && usize::from(ranks) <= MAX_RANKS => {
                Self::Barrier { rank, ranks, pace: Pace::from_repr(pace)? }
            }
            (ABORT_GROUP, _) => Self::AbortGroup,
            (CLEAN_SPAN, _) => Self::CleanSpan(Span { start: x5, count: x6, stride: x7 }),
            (EMPTY_CACHES, _) => Self::EmptyCaches,
            (PRINT, _) => Self::Print { address: x5, length: x6 },
            (TRACK_PAGES, [is_on, ..]) => Self::TrackPages(is_on != 0),
            (TAKE_PAGES, _) => Self::TakePages,
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn barrier(rank: u8, ranks: u8) -> Hypercall {
        Hypercall::Barrier { rank, ranks, pace: Pace::InStep }
    }

    #[test]
    fn every_call_reads_back() {
        for call in [
            Hypercall::TakeCaveats,
            Hypercall::LabelSample(None),
            Hypercall::LabelSample(Some(Label { pass: 0, is_baseline: true })),
            Hypercall::OpenRegions(1 << 127 | 1),
            Hypercall::BeginGroup,
            barrier(7, 8),
            Hypercall::AbortGroup,
            Hypercall::CleanSpan(Span { start: u64::MAX, count: 2, stride: 3 }),
            Hypercall::EmptyCaches,
            Hypercall::Print { address: 1, length: 2 },
            Hypercall::TrackPages(true),
            Hypercall::TakePages,
        ] {
            assert_eq!(Hypercall::decode(call.encode()), Some(call));
        }
    }

    #[test]
    fn an_impossible_rank_and_a_call_of_psci_are_not_ours() {
        const CPU_ON: CallRegisters = CallRegisters { x0: 0xc400_0003, x5_to_x7: [0; 3] };
        assert_eq!(
            [barrier(2, 2).encode(), barrier(0, 9).encode(), CPU_ON].map(Hypercall::decode),
            [None; 3]
        );
    }
}
