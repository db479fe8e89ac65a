//! What `read_access()` sets out to do. For n lines: 9n + 7 instructions, 4n + 1 loads and
//! n + 1 stores.

use super::Kernel;

pub const KERNEL: Kernel = Kernel {
    name: "loads",
    about: "the loop of read_access with a real load from each line",
    in_suite: true,
    ..Kernel::DEFAULT
};

volatile_loop! {
    setup: [],
    body: ["ldr w9, [sp, #12]", "lsl w9, w9, #6", "ldrb w10, [x0, x9]"],
}
