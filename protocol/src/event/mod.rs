//! Events as users write them: names, groups and lists.

mod key;
mod kinds;
mod list;
mod spelling;
mod topdown;

use baremeter_kernels::L1D_EVENTS;
use baremeter_pmu::event::*;
pub use key::EventKey;
pub use kinds::{ignores_memory, is_of_l3, is_speculative};
pub use list::{EventList, numbers_in};
pub use spelling::number_of;
pub use topdown::TopDown;

/// The most events that one measurement takes.
pub const MAX_EVENTS: usize = 128;

/// The names in pmc(3) for which an Arm event means the same.
pub const PMC_NAMES: &[(&str, Event)] = &[
    ("data access", L1D_CACHE),
    ("data miss", L1D_CACHE_REFILL),
    ("L1 DTLB miss", L1D_TLB_REFILL),
    ("L2 DTLB miss", DTLB_WALK),
    ("L2 miss", L2D_CACHE_REFILL),
    ("instr miss", L1I_CACHE_REFILL),
    ("L1 ITLB miss", L1I_TLB_REFILL),
    ("L2 ITLB miss", ITLB_WALK),
    ("L3 miss", L3D_CACHE_REFILL),
];

/// Named sets of events. `@l1d` is every event on Arm's L1D page.
#[rustfmt::skip]
pub const GROUPS: &[(&str, &[Event])] = &[
    ("@l1d", L1D_EVENTS),
    ("@l1i", &[L1I_CACHE_REFILL, L1I_CACHE, L1I_TLB_REFILL, L1I_TLB, ITLB_WALK]),
    ("@l2", &[L2D_CACHE_REFILL, L2D_CACHE, L2D_CACHE_RD, L2D_CACHE_WR, L2D_CACHE_WB]),
    ("@tlb", &[L1D_TLB_REFILL, L1D_TLB, L2D_TLB_REFILL, L2D_TLB, DTLB_WALK]),
    ("@cycles", &[CPU_CYCLES, INST_RETIRED, STALL_FRONTEND, STALL_BACKEND]),
    ("@ll", &[LL_CACHE_RD, LL_CACHE_MISS_RD, L3D_CACHE, L3D_CACHE_REFILL]),
    ("@branch", &[BR_RETIRED, BR_MIS_PRED_RETIRED, INST_RETIRED, BR_PRED, BR_MIS_PRED]),
    ("@mix", &[
        INST_SPEC, LD_SPEC, ST_SPEC, DP_SPEC, VFP_SPEC, ASE_SPEC, CRYPTO_SPEC, BR_IMMED_SPEC, BR_INDIRECT_SPEC,
        PC_WRITE_SPEC, DSB_SPEC,
    ]),
    // In a measurement it has each core's own events.
    (TopDown::GROUP, &[CPU_CYCLES, STALL_FRONTEND, STALL_BACKEND, INST_RETIRED]),
];
