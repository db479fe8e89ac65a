//! The driver and the console's counters, on the modelled PMU.

use crate::guest::*;
use baremeter_firmware::pmc::{Bank, Control, Rdpmc};
use baremeter_model::profile::{Profile, built_in_names};
use baremeter_monitor::Action;
use baremeter_pmu::{
    Count, Error,
    driver::{Counter, Levels},
    event::*,
};

fn loads(guest: &Guest, count: u64) {
    for line in 0..count {
        guest.run(0x4000_0004, &[LDR, BR], &[0x8000_0000 + 64 * line]);
    }
}

fn bank_of_loads(guest: &Guest) -> (Bank<Guest>, Counter) {
    let mut bank = Bank::new(guest.pmu());
    let counter = Counter::event(2).unwrap();
    for word in [Control::Os(true), Control::Set(MEM_ACCESS), Control::Enable(true)] {
        bank.control(counter, word);
    }
    (bank, counter)
}

#[test]
fn the_easy_way_gives_unsupported_for_what_the_core_or_the_model_lacks() {
    let guest = Guest::new("cortex-a53");
    let counts =
        guest.pmu().measure([L1D_CACHE_REFILL, L1D_CACHE_RD, BUS_CYCLES, Event(0xc2), L1D_CACHE_WB], || {
            loads(&guest, 7);
        });
    assert_eq!(
        counts,
        Ok([
            Count::Counted(7),
            Count::Unsupported,
            Count::Unsupported,
            Count::Unsupported,
            Count::Counted(0)
        ])
    );
}

#[test]
fn the_driver_supports_no_event_that_the_model_does_not_count() {
    for profile in built_in_names().map(|name| Profile::named(name).unwrap()) {
        let mut pmu = Guest::new(&profile.name).pmu();
        let origin = pmu.origin();
        assert_eq!(origin, baremeter_pmu::Origin::Model);
        let modelled = baremeter_model::model_info(&baremeter_model::config::Config::new(profile.clone()));
        for event in (0..=u16::MAX).map(Event).filter(|&event| event != CHAIN) {
            let is_modelled = modelled.counted.contains(&event) || modelled.estimated.contains(&event);
            if is_modelled {
                assert_eq!(origin.only_estimates(event), modelled.estimated.contains(&event), "{event}");
            }
            // For SVE's events, the ID registers have nothing that it could go by.
            assert_eq!(pmu.supports(event), is_modelled && event.0 < 0x8000, "{event} on {}", profile.name);
        }
    }
}

#[test]
fn too_many_events_are_refused_before_the_work_runs() {
    let mut pmu = Guest::new("neoverse-n2").pmu();
    assert_eq!(
        pmu.measure([L1D_CACHE; 7], || panic!("it ran")),
        Err(Error::NoSuchCounter { index: 6, available: 6 })
    );
}

#[test]
fn a_narrow_counter_wraps_to_no_value_and_a_wide_one_counts_on() {
    for (cpu, expected) in [("cortex-a72", None), ("neoverse-n2", Some(0x1_0000_0003))] {
        let guest = Guest::new(cpu);
        let mut pmu = guest.pmu();
        let counter = pmu.counter(5).unwrap();
        pmu.select(counter, MEM_ACCESS, Levels::OS);
        pmu.set_count(counter, 0xffff_fffe);
        pmu.enable(counter);
        pmu.start();
        loads(&guest, 5);
        assert_eq!(pmu.count(counter), expected, "{cpu}");
    }
}

#[test]
fn a_bank_has_64_bits_on_32_bit_counters_and_keeps_them_when_it_lends_the_pmu() {
    let guest = Guest::new("cortex-a72");
    let (mut bank, counter) = bank_of_loads(&guest);
    bank.set_count(counter, 0x5_ffff_fffd);
    loads(&guest, 10);
    bank.carry();
    assert_eq!(
        bank.lend(|pmu| pmu.measure([MEM_ACCESS; 6], || loads(&guest, 100))),
        Ok([Count::Counted(100); 6])
    );
    bank.paused(|_| loads(&guest, 100));
    loads(&guest, 1);
    assert_eq!(bank.count(counter), Some(0x5_ffff_fffd + 11));
}

#[test]
fn el0_reads_natively_only_when_the_policy_lets_it_read_every_counter() {
    const PMEVCNTR2_EL0: [u8; 5] = [3, 3, 14, 8, 2];
    let guest = Guest::new("neoverse-n2");
    let (mut bank, _) = bank_of_loads(&guest);
    for (policy, read) in
        [(Rdpmc::InWindow, Action::Return), (Rdpmc::Never, Action::Raise), (Rdpmc::Always, Action::Return)]
    {
        bank.set_policy(policy);
        guest.set_level(0);
        assert_eq!(
            [None, Some(0)].map(|written| guest.system(PMEVCNTR2_EL0, written).action),
            [read, Action::Raise]
        );
        guest.set_level(1);
    }
}
