//! Level 1 of Arm's top-down method: which cores have it, and from which events.

use baremeter_pmu::{cpu::Midr, event::*};

/// How a core's slots are shared out. The names are of the cores that Arm gives each formula for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopDown {
    /// Up to r0p2, it counts one stalled slot too many in each cycle.
    EarlyN2,
    N2AndV2 {
        slots: u8,
    },
    V1,
    N3AndV3 {
        slots: u8,
    },
}

impl TopDown {
    /// The group that stands for [`Self::events`].
    pub const GROUP: &str = "@topdown";

    /// `None` for a core of which Arm publishes only the stalled cycles.
    pub fn of(core: Midr) -> Option<Self> {
        const VARIANT_AND_REVISION: u32 = 0x00f0_000f;
        Some(match core.known()?.name {
            "neoverse-n2" if core.0 & VARIANT_AND_REVISION < 3 => Self::EarlyN2,
            "neoverse-n2" => Self::N2AndV2 { slots: 5 },
            "neoverse-v2" => Self::N2AndV2 { slots: 8 },
            "neoverse-v1" => Self::V1,
            "neoverse-n3" => Self::N3AndV3 { slots: 5 },
            "neoverse-v3" => Self::N3AndV3 { slots: 10 },
            _ => return None,
        })
    }

    /// What the method needs on this core. It fits one pass.
    pub fn events(core: Midr) -> &'static [Event] {
        match Self::of(core) {
            None => &[CPU_CYCLES, STALL_FRONTEND, STALL_BACKEND, INST_RETIRED],
            Some(Self::N3AndV3 { .. }) => &[
                CPU_CYCLES,
                STALL_SLOT_FRONTEND,
                STALL_SLOT_BACKEND,
                STALL_SLOT,
                OP_RETIRED,
                OP_SPEC,
                STALL_FRONTEND_FLUSH,
            ],
            Some(_) => &[
                CPU_CYCLES,
                STALL_SLOT_FRONTEND,
                STALL_SLOT_BACKEND,
                STALL_SLOT,
                OP_RETIRED,
                OP_SPEC,
                BR_MIS_PRED,
            ],
        }
    }
}
