//! Loads from lines one L1D way apart, which all fall in one set.
//! For n ways: 4n + 1 instructions and n loads.

use super::{Kernel, Parameter, Reveals};
use crate::layout::{REGION, Span};
use baremeter_pmu::event::*;

pub const KERNEL: Kernel = Kernel {
    name: "conflict",
    about: "one load from each of that many lines of one L1 set",
    parameters: &[Parameter::count("ways", 8, 256)],
    steps: &[(L1D_CACHE_REFILL, Reveals::L1Ways)],
    footprint: |ways, way_size| alloc::vec![Span { start: REGION, count: ways, stride: way_size }],
    ..Kernel::DEFAULT
};

code!("2: ldr x9, [x0]", "add x0, x0, x2", "subs x1, x1, #1", "b.ne 2b", "ret");
