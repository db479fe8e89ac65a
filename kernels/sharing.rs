//! Each core stores to a word of its own, waits for the store, and loads it again. The words are `gap`
//! bytes apart, so below a line's size the cores fight over a line although they share no data.
//! For n rounds: 5n + 2 instructions, n stores and n loads.

use super::{Kernel, Parameter};
use crate::layout::{MAX_RANKS, REGION, Span};
use baremeter_pmu::event::*;

pub const KERNEL: Kernel = Kernel {
    name: "sharing",
    about: "with --together: each core stores to its own word, `gap` bytes from the next",
    parameters: &[Parameter::ROUNDS, Parameter { min: 0, unit: 4, ..Parameter::count("gap", 8, 1 << 20) }],
    needs_company: true,
    events: &[L1D_CACHE_REFILL, L1D_CACHE, L1D_CACHE_WB_CLEAN, L1D_CACHE_INVAL, CPU_CYCLES],
    footprint: |_, gap| {
        (0..MAX_RANKS as u64)
            .map(|rank| Span { start: REGION + rank * gap, count: 1, stride: 1 << 12 })
            .collect()
    },
    ..Kernel::DEFAULT
};

code!(
    "madd x0, x2, x3, x0",
    "2: str w1, [x0]",
    "dmb sy",
    "ldr w9, [x0]",
    "subs x1, x1, #1",
    "b.ne 2b",
    "ret"
);
