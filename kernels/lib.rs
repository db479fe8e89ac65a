//! The built-in kernels, and the addresses that any kernel sees. To add a kernel, write its file and give it a
//! line in the catalogue.
//!
//! A kernel is an AAPCS64 function in assembly. It gets the big test region in `x0`, its
//! parameter in `x1`, and in `x2` its second parameter or else the size of one L1D way. `x3` is its
//! rank among the cores that run together, and `x4` their number.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

pub mod layout;
mod parameter;

use alloc::vec::Vec;
use baremeter_pmu::event::*;
use layout::Span;
pub use parameter::{InvalidValue, Parameter};

/// Every event on Arm's L1D page.
pub const L1D_EVENTS: &[Event] = &[
    L1D_CACHE_REFILL,
    L1D_CACHE,
    INST_RETIRED,
    L1D_CACHE_RD,
    L1D_CACHE_WR,
    L1D_CACHE_REFILL_RD,
    L1D_CACHE_REFILL_WR,
    L1D_CACHE_REFILL_OUTER,
    L1D_CACHE_WB,
    L1D_CACHE_WB_VICTIM,
    MEM_ACCESS,
    MEM_ACCESS_RD,
    MEM_ACCESS_WR,
    L2D_CACHE_RD,
];

/// Defines `code`, the kernel's entry point. Only the firmware assembles it. It is `unsafe` to call,
/// since it takes arguments that its type does not show, unless the assembly starts with `[]`.
macro_rules! code {
    ([$($safety:ident)?] $($assembly:tt)*) => {
        /// # Safety
        /// It takes the arguments that its `KERNEL` describes, in the kernels' address space.
        #[cfg(target_os = "none")]
        #[allow(unsafe_code, reason = "only the window calls it, through the kernels' own mapping")]
        #[unsafe(naked)]
        #[unsafe(link_section = ".kernels")]
        pub $($safety)? extern "C" fn code() {
            // Each kernel starts a line, so that its fetches do not depend on its neighbours.
            core::arch::naked_asm!($($assembly)*, ".balign 64")
        }
    };
    ($($assembly:tt)*) => { code!([unsafe] $($assembly)*); };
}

/// The loop of Arm's page around `$body`, as an optimising compiler builds it: the counter is
/// `volatile`, so every use of it is an access to `[sp, #12]`. For `x1` = n it retires
/// 6n + 7 instructions, with 2n + 1 loads and n + 1 stores.
macro_rules! volatile_loop {
    (setup: [$($setup:expr),* $(,)?], body: [$($body:expr),* $(,)?] $(,)?) => {
        code!(
            "sub sp, sp, #16",
            "str wzr, [sp, #12]",
            "ldr w9, [sp, #12]",
            "cmp w9, w1",
            "b.hs 3f",
            $($setup,)*
            "2:",
            $($body,)*
            "ldr w9, [sp, #12]",
            "add w9, w9, #1",
            "str w9, [sp, #12]",
            "ldr w9, [sp, #12]",
            "cmp w9, w1",
            "b.lo 2b",
            "3: add sp, sp, #16",
            "ret"
        );
    };
}

macro_rules! catalogue {
    ($($name:ident)+) => {
        $(pub mod $name;)+

        /// Every built-in kernel.
        pub static CATALOGUE: &[&Kernel] = &[$(&$name::KERNEL),+];

        /// Their entry points, in the same order.
        #[cfg(target_os = "none")]
        static ENTRIES: &[unsafe extern "C" fn()] = &[$($name::code),+];
    };
}

catalogue! {
    stores
    read_access
    loads
    write_access
    write_eviction
    chase
    conflict
    pages
    sharing
    pingpong
    ring
}

/// The kernel that every value is net of.
pub mod empty {
    code!([] "ret");
}

pub struct Kernel {
    pub name: &'static str,
    pub about: &'static str,
    /// At least one.
    pub parameters: &'static [Parameter],
    /// What is measured unless the user says.
    pub events: &'static [Event],
    /// It shows nothing on one core by itself.
    pub needs_company: bool,
    pub is_always_warm: bool,
    /// Whether `run` with no kernel runs it.
    pub in_suite: bool,
    /// The counts that Arm's page gives for the default parameter.
    pub published: &'static [(Event, u32)],
    /// What a sweep measures unless the user says, and what each event's step reveals.
    pub steps: &'static [(Event, Reveals)],
    /// The lines that it touches, its stack apart, given `x1` and `x2`.
    pub footprint: fn(u64, u64) -> Vec<Span>,
    /// Fills the big region, given `x1`.
    pub prepare: Option<fn(u64, &mut [u64])>,
}

/// The property of the core at which an event starts to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reveals {
    /// The size of the cache at this level, from 1.
    CacheSize(usize),
    L1Ways,
    /// The entries of the TLB at this level, which no ID register gives.
    TlbEntries(usize),
}

impl Kernel {
    /// What a kernel's file need not repeat: by default it walks `x1` lines of the big region.
    const DEFAULT: Self = Self {
        name: "",
        about: "",
        parameters: &[Parameter::lines(30)],
        events: L1D_EVENTS,
        needs_company: false,
        is_always_warm: false,
        in_suite: false,
        published: &[],
        steps: &[],
        footprint: |lines, _| alloc::vec![Span::lines(crate::layout::REGION, lines)],
        prepare: None,
    };

    /// The kernel with this name, in any letter case.
    pub fn find(name: &str) -> Option<&'static Self> {
        CATALOGUE.iter().copied().find(|kernel| kernel.name.eq_ignore_ascii_case(name))
    }

    /// The one that it gets in `x1`.
    pub fn main_parameter(&self) -> &Parameter {
        &self.parameters[0]
    }

    /// Arm's L1D suite.
    pub fn suite() -> impl Iterator<Item = &'static Self> {
        CATALOGUE.iter().copied().filter(|kernel| kernel.in_suite)
    }

    /// The address that the code of the built-in kernel with this name is linked at.
    #[cfg(target_os = "none")]
    pub fn address(&self) -> usize {
        ENTRIES[CATALOGUE.iter().take_while(|kernel| kernel.name != self.name).count()] as usize
    }
}

/// Property tests draw the same cases on every run and write no files.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(0x5eed),
        failure_persistence: None,
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kernel_stays_in_its_regions_at_its_largest() {
        for kernel in CATALOGUE {
            let spans = (kernel.footprint)(kernel.main_parameter().max, 16 << 10);
            assert!(spans.iter().all(|span| span.is_in_a_region()), "{}", kernel.name);
            for parameter in kernel.parameters {
                assert_eq!(parameter.check(parameter.default), Ok(()));
            }
        }
    }
}
