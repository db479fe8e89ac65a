//! Packs requested events into passes that fit the counters.
//! Reads no registers: the caller says how many counters exist.

use alloc::{vec, vec::Vec};
use baremeter_pmu::{
    driver::Counter,
    event::{CPU_CYCLES, Event},
};
use baremeter_protocol::{input::BadInput, metric::METRICS};

/// The events that are counted together, each on its counter.
pub type Pass = Vec<(Counter, Event)>;

/// Gives each event one counter in one pass, with each set of `together` in the same pass. Cycles go to the
/// cycle counter; with no event counters, they are all that gets a place.
pub fn schedule(events: &[Event], together: &[Vec<Event>], counters: u8) -> Result<Vec<Pass>, BadInput> {
    match together.iter().map(|set| needing_counters(set, events).len()).max() {
        Some(most) if most > counters.into() => {
            Err(bad!("{most} events in braces cannot share a pass, which has {counters} counters here"))
        }
        _ => Ok(pack(events, together, counters)),
    }
}

/// How many counters a pass may use, so that `repeat` samples of each, and as many of the baseline,
/// take no more than `bytes`.
pub fn counters_within(bytes: usize, repeat: u16, counters: u8) -> u8 {
    let columns = bytes / (2 * size_of::<u64>() * usize::from(repeat));
    // Two are for the cycle counter and for a count of instructions that nobody asked for.
    columns.saturating_sub(2).min(counters.into()) as u8
}

/// The members of `set` that are among `events` and take an event counter.
fn needing_counters(set: &[Event], events: &[Event]) -> Vec<Event> {
    set.iter().copied().filter(|event| *event != CPU_CYCLES && events.contains(event)).collect()
}

/// The same, with a set that is too large for one pass spread over several.
pub(super) fn pack(events: &[Event], together: &[Vec<Event>], counters: u8) -> Vec<Pass> {
    let room = usize::from(counters);
    let mut passes: Vec<Vec<Event>> = Vec::new();
    if room > 0 {
        for group in groups(events, together, room).iter().flat_map(|group| group.chunks(room)) {
            match passes.iter_mut().find(|pass| pass.len() + group.len() <= room) {
                Some(pass) => pass.extend(group),
                None => passes.push(group.to_vec()),
            }
        }
    }
    let with_cycles = together.iter().find(|set| set.contains(&CPU_CYCLES));
    let cycles_pass = passes
        .iter()
        .position(|pass| with_cycles.is_some_and(|set| pass.iter().any(|event| set.contains(event))));
    let number = |pass: Vec<Event>| (0..counters).filter_map(Counter::event).zip(pass).collect();
    let mut passes: Vec<Pass> = passes.into_iter().map(number).collect();
    if events.contains(&CPU_CYCLES) {
        passes.resize(passes.len().max(1), Pass::new());
        passes[cycles_pass.unwrap_or(0)].push((Counter::CYCLES, CPU_CYCLES));
    }
    passes
}

/// The user's sets, then the two events of each metric where they fit, then every other event on its own.
fn groups(events: &[Event], together: &[Vec<Event>], room: usize) -> Vec<Vec<Event>> {
    let mut groups: Vec<Vec<Event>> = together.iter().map(|set| needing_counters(set, events)).collect();
    for pair in METRICS.iter().filter_map(|metric| metric.in_one_pass) {
        if pair.iter().all(|event| events.contains(event)) {
            let [first, second] = pair.map(|event| group_of(&mut groups, event));
            if first != second && groups[first].len() + groups[second].len() <= room {
                let moved = core::mem::take(&mut groups[second]);
                groups[first].extend(moved);
            }
        }
    }
    for event in needing_counters(events, events) {
        group_of(&mut groups, event);
    }
    groups
}

/// The index of the group that holds `event`, which gets one of its own if none does.
fn group_of(groups: &mut Vec<Vec<Event>>, event: Event) -> usize {
    groups.iter().position(|group| group.contains(&event)).unwrap_or_else(|| {
        groups.push(vec![event]);
        groups.len() - 1
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use baremeter_pmu::event::TABLE;
    use baremeter_protocol::event::numbers_in;
    use proptest::prelude::*;

    #[test]
    fn fourteen_events_take_three_passes_on_six_counters_and_seven_on_two() {
        let events = numbers_in("@l1d").unwrap();
        assert_eq!([6, 2].map(|counters| schedule(&events, &[], counters).unwrap().len()), [3, 7]);
    }

    #[test]
    fn without_event_counters_only_cycles_are_placed() {
        let events = numbers_in("instructions,cycles").unwrap();
        assert_eq!(schedule(&events, &[], 0).unwrap(), [[(Counter::CYCLES, CPU_CYCLES)]]);
    }

    #[test]
    fn events_in_braces_share_a_pass_with_the_cycles_too() {
        let events = numbers_in("@l1d,cycles,r44").unwrap();
        let together =
            ["l1d_cache_wb,l2d_cache_rd,cycles", "r40,r41,r42,r43,r45"].map(|set| numbers_in(set).unwrap());
        let passes = schedule(&events, &together, 5).unwrap();
        for set in &together {
            assert!(
                passes.iter().any(|pass| set.iter().all(|event| pass.iter().any(|slot| slot.1 == *event)))
            );
        }
        assert_eq!(passes.concat().len(), events.len());
        assert!(schedule(&events, &together, 4).is_err_and(|error| error.0.starts_with("5 events")));
    }

    #[test]
    fn many_samples_leave_a_pass_fewer_counters() {
        assert_eq!([11, 1001].map(|repeat| counters_within(128 << 10, repeat, 31)), [31, 6]);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn every_event_is_placed_once_and_metrics_stay_whole(
            events in prop::sample::subsequence(TABLE.iter().map(|i| i.event).collect::<Vec<_>>(), 0..90).prop_shuffle(),
            counters in 3..8u8,
        ) {
            let passes = schedule(&events, &[], counters).unwrap();
            let pass_of = |event| passes.iter().position(|pass| pass.iter().any(|slot| slot.1 == event));
            prop_assert_eq!(passes.concat().len(), events.len());
            prop_assert!(events.iter().all(|&event| pass_of(event).is_some()));
            prop_assert!(passes.concat().iter().all(|(c, _)| *c == Counter::CYCLES || c.index() < counters));
            for [numerator, denominator] in METRICS.iter().filter_map(|metric| metric.in_one_pass) {
                if let (Some(a), Some(b)) = (pass_of(numerator), pass_of(denominator)) {
                    prop_assert_eq!(a, b);
                }
            }
        }
    }
}
