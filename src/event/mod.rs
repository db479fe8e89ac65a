//! Event numbers and every way that users spell them.
//! Says nothing about which core counts what: that is [`crate::support`].

mod table;

use crate::input::{BadInput, number, strip_prefix};
use alloc::vec::Vec;
use core::{fmt, str::FromStr};
pub use table::*;

/// An event number, as written to PMEVTYPER.evtCount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event(pub u16);

/// The most events that one measurement takes.
pub const MAX_EVENTS: usize = 96;

/// Linux perf's generic names.
const PERF_NAMES: &[(&str, Event)] = &[
    ("instructions", INST_RETIRED),
    ("cycles", CPU_CYCLES),
    ("cpu-cycles", CPU_CYCLES),
    ("cache-references", L1D_CACHE),
    ("cache-misses", L1D_CACHE_REFILL),
    ("branches", BR_RETIRED),
    ("branch-misses", BR_MIS_PRED),
    ("bus-cycles", BUS_CYCLES),
    ("stalled-cycles-frontend", STALL_FRONTEND),
    ("stalled-cycles-backend", STALL_BACKEND),
];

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
    ("@l1d", &[
        L1D_CACHE_REFILL, L1D_CACHE, INST_RETIRED, L1D_CACHE_RD, L1D_CACHE_WR, L1D_CACHE_REFILL_RD,
        L1D_CACHE_REFILL_WR, L1D_CACHE_REFILL_OUTER, L1D_CACHE_WB, L1D_CACHE_WB_VICTIM, MEM_ACCESS,
        MEM_ACCESS_RD, MEM_ACCESS_WR, L2D_CACHE_RD,
    ]),
    ("@l1i", &[L1I_CACHE_REFILL, L1I_CACHE, L1I_TLB_REFILL, L1I_TLB, ITLB_WALK]),
    ("@l2", &[L2D_CACHE_REFILL, L2D_CACHE, L2D_CACHE_RD, L2D_CACHE_WR, L2D_CACHE_WB]),
    ("@tlb", &[L1D_TLB_REFILL, L1D_TLB, L2D_TLB_REFILL, L2D_TLB, DTLB_WALK]),
    ("@cycles", &[CPU_CYCLES, INST_RETIRED, STALL_FRONTEND, STALL_BACKEND]),
];

impl Event {
    /// Arm's name and a short description, for the events in [`TABLE`].
    pub fn info(self) -> Option<&'static EventInfo> {
        TABLE.binary_search_by_key(&self, |info| info.event).ok().map(|index| &TABLE[index])
    }

    /// Reads a comma-separated list of events and groups, dropping repeats.
    pub fn parse_list(list: &str) -> Result<Vec<Event>, BadInput> {
        let mut events = Vec::new();
        for item in list.split(',').map(str::trim_ascii) {
            let named = if item.starts_with('@') { group(item)? } else { &[item.parse()?] };
            for event in named {
                if !events.contains(event) {
                    events.push(*event);
                }
            }
        }
        if events.len() > MAX_EVENTS {
            return Err(bad!("{} events are too many; the limit is {MAX_EVENTS}", events.len()));
        }
        Ok(events)
    }
}

fn group(name: &str) -> Result<&'static [Event], BadInput> {
    let found = GROUPS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    found.map(|group| group.1).ok_or_else(|| BadInput::unknown("group", name, GROUPS.iter().map(|g| g.0)))
}

impl FromStr for Event {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let name = strip_prefix(text, "PMU_EVENT_").unwrap_or(text);
        let arm = TABLE.iter().map(|info| (info.name, info.event));
        let names = arm.chain(PERF_NAMES.iter().chain(PMC_NAMES).copied());
        if let Some((_, event)) = names.clone().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            return Ok(event);
        }
        if let Some(raw) = strip_prefix(name, "r").and_then(|hex| u16::from_str_radix(hex, 16).ok()) {
            return Ok(Event(raw));
        }
        match name.bytes().next() {
            None => Err(bad!("an event name is empty")),
            Some(b'0'..=b'9') => number(name).map(Event),
            Some(_) => Err(BadInput::unknown("event", name, names.map(|(known, _)| known))),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.info() {
            Some(info) => f.write_str(info.name),
            None => write!(f, "{:#04x}", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn every_spelling_names_the_same_event() {
        for text in [
            "L1D_CACHE_REFILL",
            "pmu_event_l1d_cache_refill",
            "0x03",
            "r03",
            "3",
            "cache-misses",
            "data miss",
        ] {
            assert_eq!(text.parse(), Ok(Event(3)), "{text}");
        }
    }

    #[test]
    fn the_typos_on_arms_page_get_their_correction() {
        for (typo, meant) in [
            ("L1D_CAHE_REFILL_OUTER", "L1D_CACHE_REFILL_OUTER"),
            ("L1D_CACHE_WB_VICTM", "L1D_CACHE_WB_VICTIM"),
        ] {
            assert_eq!(typo.parse::<Event>(), Err(bad!("no event named {typo}; did you mean {meant}?")));
        }
    }

    #[test]
    fn a_list_keeps_its_order_and_drops_repeats() {
        let events = Event::parse_list("cycles, instructions,@cycles");
        assert_eq!(events, Ok([0x11, 0x08, 0x23, 0x24].map(Event).to_vec()));
    }

    #[test]
    fn the_table_is_sorted_for_binary_search() {
        assert!(TABLE.windows(2).all(|pair| pair[0].event < pair[1].event));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_shown_event_reads_back(raw in prop_oneof![0..0xc0u16, any::<u16>()]) {
            prop_assert_eq!(Event(raw).to_string().parse(), Ok(Event(raw)));
        }
    }
}
