//! The built-in kernels. To add one, write its file and give it a line in the catalogue.
//!
//! A kernel is an AAPCS64 function in assembly. It gets the big test region in `x0`, its
//! parameter in `x1`, and in `x2` its second parameter or else the size of one L1D way. `x3` is its
//! rank among the cores that run together, and `x4` their number.

use crate::{
    platform::layout::Span,
    protocol::input::{BadInput, Size},
};
use alloc::vec::Vec;
use baremeter_pmu::event::Event;

/// Defines `code`, the kernel's entry point. Only the firmware assembles it. It is `unsafe` to call,
/// since it takes arguments that its type does not show, unless the assembly starts with `[]`.
macro_rules! code {
    ([$($safety:ident)?] $($assembly:tt)*) => {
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
        $(mod $name;)+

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
}

#[doc(hidden)]
pub mod ring;

/// The kernel that gives the latency between cores.
#[doc(hidden)]
pub const PINGPONG: &Kernel = &pingpong::KERNEL;

/// The kernel that every value is net of.
pub mod empty {
    code!([] "ret");
}

pub struct Kernel {
    pub name: &'static str,
    pub about: &'static str,
    pub parameter: Parameter,
    /// What is measured unless the user says, as for `-e`.
    pub events: &'static str,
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

pub struct Parameter {
    pub name: &'static str,
    pub default: u64,
    pub min: u64,
    pub max: u64,
    /// Values are multiples of this. A parameter with a unit above 1 is a size in bytes.
    pub unit: u64,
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
        parameter: Parameter::lines(30),
        events: "@l1d",
        in_suite: false,
        published: &[],
        steps: &[],
        footprint: |lines, _| alloc::vec![Span::lines(crate::platform::layout::REGION, lines)],
        prepare: None,
    };

    pub fn named(name: &str) -> Result<&'static Self, BadInput> {
        let names = CATALOGUE.iter().map(|kernel| kernel.name);
        Self::find(name).ok_or_else(|| BadInput::unknown("kernel", name, names))
    }

    /// The same, without the search for a name that may have been meant.
    #[doc(hidden)]
    pub fn find(name: &str) -> Option<&'static Self> {
        CATALOGUE.iter().copied().find(|kernel| kernel.name.eq_ignore_ascii_case(name))
    }

    /// Its parameter, and its second if it has one.
    #[doc(hidden)]
    pub fn parameters(&self) -> impl Iterator<Item = &Parameter> + Clone {
        [&self.parameter].into_iter().chain((self.name == sharing::KERNEL.name).then_some(&sharing::GAP))
    }

    pub(crate) fn parameter_names(&self) -> &[&'static str] {
        const OF_SHARING: &[&str] = &[sharing::KERNEL.parameter.name, sharing::GAP.name];
        if self.name == sharing::KERNEL.name {
            OF_SHARING
        } else {
            core::slice::from_ref(&self.parameter.name)
        }
    }

    /// Whether it shows nothing on one core by itself.
    #[doc(hidden)]
    pub fn needs_company(&self) -> bool {
        [sharing::KERNEL.name, pingpong::KERNEL.name].contains(&self.name)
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

    /// The same as a function, which must not be called: it would use whatever is in `x0` as an address.
    #[cfg(target_os = "none")]
    #[deprecated = "calling the function is unsound; use `address`"]
    #[allow(unsafe_code, reason = "it keeps a released signature")]
    pub fn entry(&self) -> extern "C" fn() {
        // SAFETY: the address is that of a function with the C calling convention.
        unsafe { core::mem::transmute::<usize, extern "C" fn()>(self.address()) }
    }
}

impl Parameter {
    const ROUNDS: Self = Self::count("rounds", 1000, 1 << 32);

    const fn count(name: &'static str, default: u64, max: u64) -> Self {
        Self { name, default, min: 1, max, unit: 1 }
    }

    const fn lines(default: u64) -> Self {
        Self {
            min: 0,
            ..Self::count(
                "lines",
                default,
                crate::platform::layout::REGION_SIZE / crate::platform::layout::LINE,
            )
        }
    }

    pub fn is_size(&self) -> bool {
        self.unit > 1
    }

    pub fn check(&self, value: u64) -> Result<u64, BadInput> {
        let Self { name, min, max, unit, .. } = *self;
        let nearest = (value.clamp(min, max) + unit / 2) / unit * unit;
        let problem = match value {
            _ if value == nearest => return Ok(value),
            _ if value > max && name == Self::ROUNDS.name => "is too large",
            _ if value > max => "would leave the test region",
            _ if value < min => "is too small",
            _ if unit == crate::platform::layout::LINE => "is not a whole number of lines",
            _ => "is not a whole number of words",
        };
        let shown: &dyn core::fmt::Display = if self.is_size() { &Size(nearest) } else { &nearest };
        Err(bad!("{name}={value} {problem}; the nearest valid value is {shown}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kernel_stays_in_its_regions_at_its_largest() {
        for kernel in CATALOGUE {
            let spans = (kernel.footprint)(kernel.parameter.max, 16 << 10);
            assert!(spans.iter().all(|span| span.is_in_a_region()), "{}", kernel.name);
            assert_eq!(kernel.parameter.check(kernel.parameter.default), Ok(kernel.parameter.default));
            assert!(Event::parse_list(kernel.events).is_ok());
        }
    }
}
