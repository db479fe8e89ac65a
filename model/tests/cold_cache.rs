//! The firmware's recipe for a cold cache, with the instructions that silicon runs, against the model's caches.

use crate::guest::*;
use baremeter_firmware::measure::cleaning::{Cleaning, Footprint};
use baremeter_kernels::layout::Span;
use baremeter_model::profile::built_in_names;
use baremeter_pmu::{Count, event::*};
use baremeter_protocol::geometry::Cache;

const CODE: u64 = 0x4000_0004;
const KERNELS_LINES: Span = Span { start: 0x8000_0000, count: 64, stride: 64 };
/// As much as the largest L1D holds, so that it is full of dirty lines.
const OTHER_LINES: Span = Span { start: 0x9000_0000, count: 1024, stride: 64 };

const CLIDR_EL1: [u8; 5] = [3, 1, 0, 0, 1];
const CSSELR_EL1: [u8; 5] = [3, 2, 0, 0, 0];
const CCSIDR_EL1: [u8; 5] = [3, 1, 0, 0, 0];
const DC_CIVAC: [u8; 5] = [1, 3, 7, 14, 1];
const DC_CISW: [u8; 5] = [1, 0, 7, 14, 2];

fn caches(guest: &Guest) -> Vec<Cache> {
    let types = guest.system(CLIDR_EL1, None).value;
    let describe = |level: u64| {
        guest.system(CSSELR_EL1, Some(level << 1));
        Cache::from_ccsidr(guest.system(CCSIDR_EL1, None).value, false)
    };
    (0..7).take_while(|level| types >> (3 * level) & 7 >= 2).map(describe).collect()
}

fn access_each(guest: &Guest, instruction: u32, span: Span) {
    for address in span.addresses() {
        guest.run(CODE, &[instruction, BR], &[address]);
    }
}

/// The refills and the write-backs of reading the kernel's lines, after `prepare`. Before that the
/// caches are full of dirty lines, the kernel's among them.
fn refills_and_write_backs(core: &str, prepare: impl FnOnce(&Guest, &Cleaning, &[Cache])) -> [Count; 3] {
    let guest = Guest::new(core);
    let caches = caches(&guest);
    let cleaning = Cleaning::new(Footprint::Known(&[KERNELS_LINES]), &[], |_| [].into_iter(), &caches, false);
    access_each(&guest, STR, OTHER_LINES);
    access_each(&guest, STR, KERNELS_LINES);
    prepare(&guest, &cleaning, &caches);
    let events = [L1D_CACHE_REFILL, L2D_CACHE_REFILL, L1D_CACHE_WB];
    guest.pmu().measure(events, || access_each(&guest, LDR, KERNELS_LINES)).unwrap()
}

fn clean_by_address(guest: &Guest, cleaning: &Cleaning, _: &[Cache]) {
    for address in cleaning.spans.iter().flat_map(|span| span.addresses()) {
        guest.system(DC_CIVAC, Some(address));
    }
}

fn whole_recipe(guest: &Guest, cleaning: &Cleaning, caches: &[Cache]) {
    clean_by_address(guest, cleaning, caches);
    for (level, cache) in (0..).zip(&caches[..cleaning.levels_each_sample]) {
        for way in 0..cache.ways {
            for set in 0..cache.sets() {
                guest.system(DC_CISW, Some((way << cache.way_shift()) | (set * cache.line) | (level << 1)));
            }
        }
    }
}

#[test]
fn after_the_recipe_every_line_comes_from_memory_and_evicts_nothing() {
    for core in built_in_names() {
        assert_eq!(refills_and_write_backs(core, whole_recipe), [64, 64, 0].map(Count::Counted), "{core}");
    }
}

#[test]
fn without_the_recipe_the_lines_are_still_in_l1d() {
    assert_eq!(refills_and_write_backs("neoverse-n2", |_, _, _| {}), [0, 0, 0].map(Count::Counted));
}
