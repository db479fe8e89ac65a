//! Decides whether a snippet's later copies cost what its first ones do.
//!
//! A snippet's value is the difference between 2N copies and N. Cold, that is just the cost of the second N.
//! Warm, each has had a warm-up of its own, and N copies may fit a cache that 2N overflow. The difference
//! then holds the misses of all 2N.

use baremeter_pmu::event::*;
use baremeter_protocol::event::ignores_memory;

/// The events that grow when something has become too small.
pub const CAPACITY_EVENTS: [Event; 6] =
    [L1D_CACHE_REFILL, L1I_CACHE_REFILL, L2D_CACHE_REFILL, L1D_TLB_REFILL, L1I_TLB_REFILL, BR_MIS_PRED];

/// Whether the event's count may be another once that has happened.
pub fn depends_on_capacity(event: Event) -> bool {
    !ignores_memory(event) || matches!(event, BR_MIS_PRED | BR_MIS_PRED_RETIRED)
}

/// One event's counts for no copy, for N and for 2N.
#[derive(Clone, Copy)]
pub struct Growth {
    pub none: u64,
    pub once: u64,
    pub twice: u64,
}

impl Growth {
    /// Whether the second N copies have clearly more events than the first.
    pub fn is_uneven(self, is_noisy: bool) -> bool {
        let first = self.once.saturating_sub(self.none);
        let second = self.twice.saturating_sub(self.once);
        // The copies may end within a line or a page, which is one event. The rest is assumed.
        let allowed = if is_noisy { 4 + first / 8 } else { 1 + first / 64 };
        second > first + allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_second_half_that_is_clearly_dearer_is_uneven() {
        let is_uneven = |once, twice, is_noisy| Growth { none: 3, once, twice }.is_uneven(is_noisy);
        assert!(is_uneven(3, 203, false) && is_uneven(3, 203, true));
        // 37.5 lines in each half; and a cost that only the first copy has.
        assert!(!is_uneven(40, 78, false) && !is_uneven(9, 9, false));
        assert!(is_uneven(3, 6, false) && !is_uneven(3, 6, true));
    }
}
