//! Every way in which users spell one event: Arm's, perf's, Plan 9's, and by number.

use super::*;
use crate::input::{BadInput, number, strip_prefix};
use alloc::format;
use baremeter_pmu::cpu::Midr;
use core::str::FromStr;

/// Linux perf's generic names.
const PERF_NAMES: &[(&str, Event)] = &[
    ("instructions", INST_RETIRED),
    ("cycles", CPU_CYCLES),
    ("cpu-cycles", CPU_CYCLES),
    ("cache-references", L1D_CACHE),
    ("cache-misses", L1D_CACHE_REFILL),
    ("branches", BR_RETIRED),
    ("branch-instructions", BR_RETIRED),
    ("branch-misses", BR_MIS_PRED),
    ("bus-cycles", BUS_CYCLES),
    ("stalled-cycles-frontend", STALL_FRONTEND),
    ("stalled-cycles-backend", STALL_BACKEND),
    ("idle-cycles-frontend", STALL_FRONTEND),
    ("idle-cycles-backend", STALL_BACKEND),
    // The cache names, as Linux's arm64 driver maps them. It tries the common events first, so
    // `loads` counts stores too.
    ("L1-dcache-loads", L1D_CACHE),
    ("L1-dcache-load-misses", L1D_CACHE_REFILL),
    ("L1-dcache-stores", L1D_CACHE_WR),
    ("L1-dcache-store-misses", L1D_CACHE_REFILL_WR),
    ("L1-icache-loads", L1I_CACHE),
    ("L1-icache-load-misses", L1I_CACHE_REFILL),
    ("LLC-loads", LL_CACHE_RD),
    ("LLC-load-misses", LL_CACHE_MISS_RD),
    ("dTLB-loads", L1D_TLB),
    ("dTLB-load-misses", L1D_TLB_REFILL),
    ("dTLB-stores", L1D_TLB_WR),
    ("dTLB-store-misses", L1D_TLB_REFILL_WR),
    ("iTLB-loads", L1I_TLB),
    ("iTLB-load-misses", L1I_TLB_REFILL),
    ("branch-loads", BR_PRED),
    ("branch-load-misses", BR_MIS_PRED),
    ("node-loads", BUS_ACCESS_RD),
    ("node-stores", BUS_ACCESS_WR),
];

/// The caches in perf's names, and what may follow them.
const PERF_CACHES: [&str; 7] = ["L1-dcache-", "L1-icache-", "LLC-", "dTLB-", "iTLB-", "branch-", "node-"];
const PERF_ACCESSES: [&str; 6] =
    ["loads", "load-misses", "stores", "store-misses", "prefetches", "prefetch-misses"];

/// What stands between the slashes of perf's `PMU/…/`. A core has one PMU, so its name is not needed.
fn from_terms(terms: &str) -> Result<EventKey, BadInput> {
    let mut event = None;
    for term in terms.split(',').map(str::trim_ascii) {
        let named = match term.split_once('=').unwrap_or((term, "")) {
            // Counts are always 64 bits wide, or `overflowed`.
            ("long", _) => continue,
            ("event" | "config", value) => Event(number(value)?).into(),
            (name, "") if !name.contains('/') => name.parse()?,
            _ => return Err(bad!("`{term}` is not supported: write PMU/event=N/ or PMU/NAME/")),
        };
        if event.replace(named).is_some() {
            return Err(bad!("`{terms}` names more than one event"));
        }
    }
    event.ok_or_else(|| bad!("`{terms}` names no event"))
}

impl EventKey {
    /// Its number, for a caller who has no core in mind.
    pub(super) fn anywhere(self) -> Result<Event, BadInput> {
        let common = self.on(Midr(0));
        common.ok_or_else(|| bad!("{self} has another number on each core; give the number"))
    }
}

/// Reads an event that has the same number on every core.
pub fn number_of(text: &str) -> Result<Event, BadInput> {
    text.parse::<EventKey>()?.anywhere()
}

impl FromStr for EventKey {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        if let Some((_pmu, terms)) = text.strip_suffix('/').and_then(|rest| rest.split_once('/')) {
            return from_terms(terms);
        }
        let name = strip_prefix(text, "PMU_EVENT_").unwrap_or(text);
        if let Some(raw) = strip_prefix(name, "r").and_then(|hex| u16::from_str_radix(hex, 16).ok()) {
            return Ok(Event(raw).into());
        }
        let arm = TABLE.iter().filter(|info| info.shown == Shown::ByName).map(|info| (info.name, info.event));
        let names = arm.chain(PERF_NAMES.iter().chain(PMC_NAMES).copied());
        if let Some((_, event)) = names.clone().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            return Ok(event.into());
        }
        if let Some(key) = Self::named(name) {
            return Ok(key);
        }
        match PERF_CACHES.iter().find_map(|cache| Some((cache, strip_prefix(name, cache)?))) {
            // perf takes a load for granted.
            Some((cache, access)) if access.eq_ignore_ascii_case("misses") => {
                format!("{cache}load-misses").parse()
            }
            Some((_, access)) if PERF_ACCESSES.iter().any(|known| known.eq_ignore_ascii_case(access)) => {
                Err(bad!("Linux maps {name} to no event that Arm's cores share"))
            }
            _ if name.is_empty() => Err(bad!("an event name is empty")),
            _ if name.starts_with(|c: char| c.is_ascii_digit()) => number(name).map(|raw| Event(raw).into()),
            _ => Err(BadInput::unknown("event", name, names.map(|(known, _)| known).chain(Self::names()))),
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
            "L1-dcache-load-misses",
            "l1-dcache-misses",
            "armv8_pmuv3_0/event=0x3/",
            "cpu/l1d_cache_refill/",
            "cpu/config=3,long/",
            "cpu/r3/",
        ] {
            assert_eq!(number_of(text), Ok(Event(3)), "{text}");
        }
    }

    #[test]
    fn the_typos_on_arms_page_get_their_correction() {
        for (typo, meant) in [
            ("L1D_CAHE_REFILL_OUTER", "L1D_CACHE_REFILL_OUTER"),
            ("L1D_CACHE_WB_VICTM", "L1D_CACHE_WB_VICTIM"),
        ] {
            assert_eq!(number_of(typo), Err(bad!("no event named {typo}; did you mean {meant}?")));
        }
    }

    #[test]
    fn a_perf_name_with_no_arm_meaning_gets_no_substitute() {
        for text in ["LLC-stores", "LLC-store-misses", "L1-dcache-prefetches", "iTLB-stores"] {
            assert!(number_of(text).is_err_and(|error| error.0.contains("no event that Arm")), "{text}");
        }
        assert_eq!(number_of("page-faults"), Err(bad!("no event named page-faults")));
        assert!(number_of("cpu/event=3,umask=1/").is_err_and(|error| error.0.contains("umask")));
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_shown_event_reads_back(raw in prop_oneof![0..0xc0u16, any::<u16>()]) {
            prop_assert_eq!(number_of(&Event(raw).to_string()), Ok(Event(raw)));
        }
    }
}
