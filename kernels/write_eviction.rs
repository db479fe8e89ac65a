//! The second `write_access()` on Arm's page: eight streams that share their L1 sets.
//! For n lines: 30n + 17 instructions, 10n + 1 loads and 9n + 1 stores.

use super::{Kernel, Parameter};
use crate::layout::{CHUNK, LINE, Span};
use baremeter_pmu::event::*;

/// The streams' addresses in GiB, in the order of the stores below.
const STREAMS: [u64; 8] = [15, 6, 8, 11, 7, 4, 1, 14];

pub const KERNEL: Kernel = Kernel {
    name: "write_eviction",
    about: "stores to eight regions that share L1 sets: Arm's second write_access()",
    parameters: &[Parameter { max: CHUNK / LINE, ..Parameter::lines(30) }],
    in_suite: true,
    published: &[
        (L1D_CACHE_REFILL, 235),
        (L1D_CACHE_REFILL_WR, 234),
        (L1D_CACHE_REFILL_OUTER, 41),
        (L1D_CACHE_WB, 118),
        (L1D_CACHE_WB_VICTIM, 118),
    ],
    footprint: |lines, _| STREAMS.map(|gib| Span::lines(gib << 30, lines)).into(),
    ..Kernel::DEFAULT
};

volatile_loop! {
    setup: [
        "mov w10, #0xbeef",
        "movk w10, #0xdead, lsl #16",
        "mov x2, #0x180000000",
        "mov x3, #0x200000000",
        "add x4, x3, x3, lsr #1",
        "mov x5, #0x1c0000000",
        "mov x6, #0x100000000",
        "mov x7, #0x40000000",
        "mov x8, #0x380000000",
        "sub x4, x4, x7", // 0x2c0000000
    ],
    body: [
        ".irp base, x0, x2, x3, x4, x5, x6, x7, x8",
        "ldr w9, [sp, #12]",
        "lsl w9, w9, #6",
        "str w10, [\\base, x9]",
        ".endr",
    ],
}
