//! Where counts come from, as far as a PMU's own registers can tell.

use crate::{
    driver::{Pmu, Register, Registers},
    event::*,
    fields::PMCR_EL0,
};

/// PMCR_EL0.IDCODE of baremeter's modelled PMU. No core of Arm's has it, and Arm has stopped assigning these.
pub const MODEL_IDCODE: u64 = 0xba;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    Hardware,
    /// baremeter's modelled PMU.
    Model,
    /// A PMU with no caches behind it, such as stock QEMU's.
    Emulator,
}

impl Origin {
    /// Whether a real core would count otherwise. Nothing but a real core speculates or takes time.
    pub fn only_estimates(self, event: Event) -> bool {
        const OF_TIME_OR_SPECULATION: [&str; 4] = ["CYCLES", "STALL", "_SPEC", "_PRED"];
        let is_named_so = event
            .info()
            .is_some_and(|info| OF_TIME_OR_SPECULATION.iter().any(|part| info.name.contains(part)));
        self != Self::Hardware && (is_named_so || matches!(event, OP_RETIRED | EXC_DABORT))
    }
}

impl<R: Registers> Pmu<R> {
    pub fn origin(&mut self) -> Origin {
        if PMCR_EL0::IDCODE.read(self.registers.read(Register::Control)) == MODEL_IDCODE {
            Origin::Model
        } else if self.info().advertises(L1D_CACHE_REFILL) == Some(true) {
            // The architecture requires this event of every core that has a cache.
            Origin::Hardware
        } else {
            Origin::Emulator
        }
    }
}
