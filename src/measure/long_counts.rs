//! 64-bit counts on 32-bit counters.
//!
//! An odd counter that is set to CHAIN counts the overflows of the even one below it. A chained pair adds nothing
//! to a count, as an overflow interrupt would, and needs no interrupt controller. It halves the counters, so
//! only a pass that has wrapped is taken on pairs.

use super::schedule::{Pass, pack};
use alloc::vec::Vec;
use baremeter_pmu::{
    driver::Counter,
    event::{CHAIN, Event},
};

/// Each even counter among these whose odd neighbour is among them too.
pub fn pairs(counters: &[Counter]) -> Vec<[Counter; 2]> {
    let is_pair = |[low, high]: &[Counter; 2]| low.index() % 2 == 0 && high.index() == low.index() + 1;
    counters.array_windows().copied().filter(is_pair).collect()
}

/// The events of a pass, in passes that give each a pair. Each set of `together` shares a pass if it fits one.
pub fn on_pairs(pass: &Pass, together: &[Vec<Event>], pairs: &[[Counter; 2]]) -> Vec<Pass> {
    let events: Vec<Event> = pass.iter().map(|slot| slot.1).collect();
    let widen = |packed: Pass| {
        let mut wide = Pass::new();
        let mut chains = Pass::new();
        for (counter, event) in packed {
            if counter == Counter::CYCLES {
                wide.push((counter, event));
                continue;
            }
            let [low, high] = pairs[usize::from(counter.index())];
            wide.push((low, event));
            chains.push((high, CHAIN));
        }
        [wide, chains].concat()
    };
    pack(&events, together, pairs.len() as u8).into_iter().map(widen).collect()
}

/// The part of a pass that counts events. The counters that only extend others come after it.
pub fn without_chains(pass: &Pass) -> &[(Counter, Event)] {
    &pass[..pass.partition_point(|slot| slot.1 != CHAIN)]
}

/// The counter that extends this one in the pass.
pub fn extension_of(counter: Counter, pass: &Pass) -> Option<Counter> {
    let found = pass.iter().find(|slot| slot.1 == CHAIN && slot.0.index() == counter.index() + 1);
    found.map(|slot| slot.0)
}

/// Whether a set had its events in `pass`, and has them in more than one of the `wide` passes that replace it.
pub fn splits_a_set(together: &[Vec<Event>], pass: &Pass, wide: &[Pass]) -> bool {
    let holds = |pass: &Pass, set: &[Event]| set.iter().all(|event| pass.iter().any(|slot| slot.1 == *event));
    together.iter().any(|set| holds(pass, set) && !wide.iter().any(|pass| holds(pass, set)))
}

/// Stock QEMU has no CHAIN, but its cycles are its instructions, and the cycle counter has 64 bits. That gives
/// the whole count of a wrapped INST_RETIRED whose register has `low`, provided that the two agree.
pub fn instructions_by_cycles(low: u64, cycles: u64) -> Option<u64> {
    (low as u32 == cycles as u32).then_some(cycles)
}

#[cfg(test)]
mod tests {
    use super::*;
    use baremeter_pmu::event::CPU_CYCLES;

    fn counters<const N: usize>(indices: [u8; N]) -> [Counter; N] {
        indices.map(|index| Counter::event(index).unwrap())
    }

    #[test]
    fn a_pair_starts_at_an_even_counter_and_needs_both() {
        assert_eq!(pairs(&counters([1, 2, 4, 5, 6])), [counters([4, 5])]);
    }

    #[test]
    fn six_events_and_cycles_take_two_passes_on_three_pairs() {
        let all = counters([0, 1, 2, 3, 4, 5]);
        let events = all.into_iter().zip((0x40..).map(Event));
        let pass: Pass = events.chain([(Counter::CYCLES, CPU_CYCLES)]).collect();
        let set = [Event(0x40), Event(0x45)].to_vec();
        let wide = on_pairs(&pass, core::slice::from_ref(&set), &pairs(&all));
        assert_eq!(wide.iter().map(|pass| without_chains(pass).len()).collect::<Vec<_>>(), [4, 3]);
        for pass in &wide {
            for &(counter, event) in without_chains(pass) {
                assert_eq!(extension_of(counter, pass).is_some(), event != CPU_CYCLES);
            }
        }
        assert!(!splits_a_set(&[set], &pass, &wide));
        assert!(splits_a_set(&[(0x40..0x44).map(Event).collect()], &pass, &wide));
    }

    #[test]
    fn cycles_stand_for_instructions_only_if_their_low_halves_agree() {
        assert_eq!(instructions_by_cycles(705_032_704, 5_000_000_000), Some(5_000_000_000));
        assert_eq!(instructions_by_cycles(705_032_704, 10_000_000_000), None);
    }
}
