//! The cores pass a token round: each waits until a word holds its rank, and exchanges that for the next
//! core's. So a round has a hand-over for each core, and its time gives the latency between them.

use super::{Kernel, Parameter};
use crate::layout::{REGION, Span};
use baremeter_pmu::event::*;

pub const KERNEL: Kernel = Kernel {
    name: "pingpong",
    about: "with --together: the cores pass one line round, which gives their latency",
    parameters: &[Parameter::ROUNDS],
    needs_company: true,
    events: &[CPU_CYCLES, L1D_CACHE_REFILL],
    footprint: |_, _| alloc::vec![Span::lines(REGION, 1)],
    // After whole rounds it is back with the first core.
    prepare: Some(|_, region| region[0] = 0),
    ..Kernel::DEFAULT
};

// Exclusives, since not every core has CAS. YIELD lets an emulator turn to the next core.
code!(
    "add w10, w3, #1",
    "cmp w10, w4",
    "csel w10, w10, wzr, lo",
    "2: yield",
    "ldaxr w9, [x0]",
    "cmp w9, w3",
    "b.ne 2b",
    "stlxr w9, w10, [x0]",
    "cbnz w9, 2b",
    "subs x1, x1, #1",
    "b.ne 2b",
    "ret"
);
