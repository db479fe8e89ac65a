//! `stores()` on Arm's page. For n lines: 9n + 9 instructions, 3n + 1 loads and 2n + 1 stores.

use super::{Kernel, Parameter};
use baremeter_pmu::event::*;

pub const KERNEL: Kernel = Kernel {
    name: "stores",
    about: "one store to each line: stores() on Arm's page",
    parameters: &[Parameter::lines(10)],
    in_suite: true,
    published: &[(L1D_CACHE_REFILL, 11), (L1D_CACHE, 65), (INST_RETIRED, 100)],
    ..Kernel::DEFAULT
};

volatile_loop! {
    setup: ["mov w10, #0xbeef", "movk w10, #0xdead, lsl #16"],
    body: ["ldr w9, [sp, #12]", "lsl w9, w9, #6", "str w10, [x0, x9]"],
}
