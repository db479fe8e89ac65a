//! Loads from consecutive pages, each one line further into its page so that the lines do not
//! crowd into a few L1 sets. For n pages: 6n + 2 instructions and n loads.

use super::{Kernel, Parameter, Reveals};
use crate::layout::{LINE, PAGE, REGION, REGION_SIZE, Span};
use alloc::vec::Vec;
use baremeter_pmu::event::*;

pub const KERNEL: Kernel = Kernel {
    name: "pages",
    about: "one load from each of that many 4 KiB pages",
    parameters: &[Parameter::count("pages", 64, REGION_SIZE / PAGE)],
    events: &[
        L1D_TLB_REFILL,
        L1D_TLB,
        L2D_TLB_REFILL,
        L2D_TLB,
        DTLB_WALK,
        L1D_CACHE_REFILL,
        L1D_CACHE,
        INST_RETIRED,
    ],
    steps: &[(L1D_TLB_REFILL, Reveals::TlbEntries(1)), (L2D_TLB_REFILL, Reveals::TlbEntries(2))],
    footprint,
    ..Kernel::DEFAULT
};

/// The offset into the page starts again after every 64 pages.
fn footprint(pages: u64, _: u64) -> Vec<Span> {
    const LAP: u64 = PAGE / LINE;
    let lap = |first: u64| Span {
        start: REGION + first * PAGE,
        count: LAP.min(pages - first),
        stride: PAGE + LINE,
    };
    (0..pages).step_by(LAP as usize).map(lap).collect()
}

code!(
    "mov x10, #0",
    "2: ubfiz x11, x10, #6, #6",
    "ldr x9, [x0, x11]",
    "add x0, x0, #4096",
    "add x10, x10, #1",
    "cmp x10, x1",
    "b.lo 2b",
    "ret"
);
