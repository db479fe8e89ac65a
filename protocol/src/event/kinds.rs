//! What kind of thing an event counts, which decides how far the model's count of it can be trusted.

use baremeter_pmu::event::*;

/// Whether the model's count of the event is the same whatever the caches do, and whatever they are shown.
pub fn ignores_memory(event: Event) -> bool {
    let is_by_class = matches!(event.0, 0x06..=0x0e | 0x70..=0x91)
        || matches!(event, LDREX_SPEC | STREX_SPEC | SVE_INST_SPEC);
    let of_branches = [BR_MIS_PRED, BR_PRED, BR_RETIRED, BR_MIS_PRED_RETIRED];
    is_by_class
        || of_branches.contains(&event)
        || matches!(event, SW_INCR | CHAIN | INST_SPEC | OP_RETIRED | OP_SPEC | TTBR_WRITE_RETIRED)
}

/// Whether it counts operations, or work that a real core starts and may throw away.
pub fn is_speculative(event: Event) -> bool {
    matches!(event, BR_PRED | BR_MIS_PRED | OP_RETIRED)
        || event.info().is_some_and(|info| info.name.ends_with("_SPEC"))
}

pub fn is_of_l3(event: Event) -> bool {
    event.info().is_some_and(|info| info.name.starts_with("L3D_"))
}
