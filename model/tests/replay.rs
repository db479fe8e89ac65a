//! Hand-made traces. The expected counts follow from the instructions and the architecture.

use crate::guest::*;
use baremeter_model::{
    config::Config,
    profile::Profile,
    trace::{Finding, Hidden},
};
use baremeter_monitor::{Action, class};
use baremeter_pmu::{Count, driver::Levels, event::*};
use baremeter_protocol::{caveat::Caveats, hypercall::Hypercall};

const CODE: u64 = 0x4000_0004;
const DATA: u64 = 0x8000_0000;
const MSR_VBAR_EL1: u32 = 0xd518_c000;

/// The counts of `work`. INST_RETIRED includes the write that stops counting.
fn counts<const N: usize>(guest: &Guest, events: [Event; N], work: impl FnOnce()) -> [u64; N] {
    guest.pmu().measure(events, work).unwrap().map(|count| {
        if let Count::Counted(count) | Count::Estimated(count) = count { count } else { panic!("{count}") }
    })
}

/// The instructions of `work` at EL0 and at EL1, less the write that stops counting.
fn by_level(guest: &Guest, work: impl FnOnce()) -> [u64; 2] {
    let mut pmu = guest.pmu();
    let [user, os] = [(0, Levels::USER), (1, Levels::OS)].map(|(index, levels)| {
        let counter = pmu.counter(index).unwrap();
        pmu.select(counter, INST_RETIRED, levels);
        pmu.enable(counter);
        counter
    });
    pmu.start();
    work();
    pmu.stop();
    [pmu.raw_count(user), pmu.raw_count(os) - 1]
}

#[test]
fn a_line_misses_once_and_an_access_across_two_counts_twice() {
    let guest = Guest::new("neoverse-n2");
    let work = || guest.run(CODE, &[LDR, STR, LDR, LDR, BR], &[DATA, DATA + 8, DATA + 60, 0x900_0000]);
    assert_eq!(
        counts(&guest, [L1D_CACHE_RD, L1D_CACHE_WR, L1D_CACHE_REFILL, MEM_ACCESS], work),
        [3, 1, 2, 5]
    );
}

#[test]
fn a_fault_retires_only_what_came_before_it() {
    let guest = Guest::new("neoverse-n2");
    let work = || {
        guest.run(CODE, &[NOP, LDR, NOP, STR, NOP, BR], &[DATA]);
        guest.run(VECTORS + 0x200, &[NOP, BR], &[]);
    };
    assert_eq!(counts(&guest, [INST_RETIRED, MEM_ACCESS], work), [3 + 2 + 1, 1]);
}

#[test]
fn an_interrupt_comes_between_blocks_and_takes_nothing_away() {
    let guest = Guest::new("neoverse-n2");
    let levels = by_level(&guest, || {
        guest.run(CODE, &[NOP, ERET], &[]);
        guest.run(CODE + 0x100, &[NOP, NOP, NOP], &[]);
        guest.run(VECTORS + 0x480, &[NOP, BR], &[]);
    });
    assert_eq!(levels, [3, 2 + 2]);
}

#[test]
fn el0_is_told_from_el1_before_the_vectors_are_known() {
    let guest = Guest::new("neoverse-n2");
    let levels = by_level(&guest, || {
        guest.run(CODE, &[MSR_VBAR_EL1, NOP], &[]);
        for _ in 0..3 {
            guest.run(CODE + 0x10, &[ERET], &[]);
            // A call of a function that is aligned like a vector, and then a branch to nowhere.
            guest.run(CODE + 0x100, &[NOP, BR], &[]);
            guest.run(0x4000_1400, &[NOP, NOP, NOP, BR], &[]);
            guest.run(VECTORS + 0x400, &[NOP, BR], &[]);
        }
    });
    assert_eq!(levels, [3 * (2 + 4), 2 + 3 * (1 + 2)]);
    assert_eq!(*guest.requests.findings.lock().unwrap(), []);
}

#[test]
fn a_jump_from_el1_into_the_vectors_is_no_exception_from_el0() {
    let guest = Guest::new("neoverse-n2");
    let levels = by_level(&guest, || {
        guest.run(CODE, &[NOP, BR], &[]);
        guest.run(VECTORS + 0x400, &[NOP, BR], &[]);
    });
    assert_eq!(levels, [0, 4]);
}

#[test]
fn a_walk_reads_each_level_and_a_broadcast_tlbi_reaches_another_core() {
    const TLBI_VAAE1: [u8; 5] = [1, 0, 8, 7, 3];
    const TLBI_VAAE1IS: [u8; 5] = [1, 0, 8, 3, 3];
    let guest = Guest::new("neoverse-n2");
    let in_a_small_block = 3 << 30;
    let other = guest.other_core(1);
    let load = || guest.run(CODE, &[LDR, BR], &[in_a_small_block]);
    let after = |tlbi| {
        counts(&guest, [DTLB_WALK, L2D_CACHE_RD], || {
            other.system(tlbi, Some(in_a_small_block >> 12));
            load();
        })
    };
    load();
    assert_eq!([after(TLBI_VAAE1), after(TLBI_VAAE1IS)], [[0, 0], [1, 2]]);
}

#[test]
fn an_overflow_interrupts_before_the_next_trapped_instruction() {
    const PMINTENSET_EL1: [u8; 5] = [3, 0, 9, 14, 1];
    let guest = Guest::new("cortex-a72");
    let mut pmu = guest.pmu();
    let counter = pmu.counter(0).unwrap();
    pmu.select(counter, MEM_ACCESS, Levels::OS);
    pmu.set_count(counter, u32::MAX.into());
    pmu.enable(counter);
    guest.system(PMINTENSET_EL1, Some(1));
    pmu.start();
    guest.run(CODE, &[LDR, LDR, BR], &[DATA; 2]);
    let answers =
        [(); 2].map(|()| guest.system(PMCR_EL0, None)).map(|answer| (answer.action, answer.interrupt));
    assert_eq!(answers, [(Action::Retry, true), (Action::Return, true)]);
    assert_eq!((pmu.raw_count(counter), pmu.count(counter)), (1, None));
}

#[test]
fn what_the_model_leaves_out_is_said_and_can_be_asked_for_once() {
    /// For code.
    const PRFM: u32 = 0xf980_0008;
    const LDFF1B: u32 = 0xa401_6800;
    let guest = Guest::new("neoverse-n2");
    counts(&guest, [INST_RETIRED], || guest.run(CODE, &[PRFM, BR], &[]));
    assert_eq!(*guest.requests.findings.lock().unwrap(), [], "instructions are still right");
    let ask = || guest.trap(class::HVC << class::SHIFT, Hypercall::TakeCaveats.encode().x0).value;
    assert_eq!([ask(), ask()], [Caveats::PREFETCH.bits(), 0]);
    counts(&guest, [L1D_CACHE], || guest.run(CODE, &[LDFF1B, BR], &[]));
    assert_eq!(
        *guest.requests.findings.lock().unwrap(),
        [Finding::HiddenAccesses { pc: CODE, kind: Hidden::FirstFault }]
    );
}

#[test]
fn nothing_outside_the_trace_and_the_plugin_mentions_the_emulator() {
    fn check(path: &std::path::Path) -> usize {
        if path.is_dir() {
            let entries = std::fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
            return entries.filter(|entry| !entry.ends_with("trace")).map(|entry| check(&entry)).sum();
        }
        assert!(
            !std::fs::read_to_string(path).unwrap().to_lowercase().contains("qemu"),
            "{}",
            path.display()
        );
        1
    }
    assert!(["src", "monitor"].iter().all(|folder| check(folder.as_ref()) > 0));
}

#[test]
fn an_interrupt_that_was_raised_for_the_wrong_level_is_taken_back_once() {
    const PMINTENSET_EL1: [u8; 5] = [3, 0, 9, 14, 1];
    let guest = Guest::with(Config { interrupt_socket: Some(0), ..Config::new(Profile::usual()) });
    let mut pmu = guest.pmu();
    let counter = pmu.counter(0).unwrap();
    pmu.select(counter, MEM_ACCESS, Levels::USER);
    pmu.set_count(counter, u64::MAX);
    pmu.enable(counter);
    guest.system(PMINTENSET_EL1, Some(1));
    pmu.start();
    let load_after_eret = || {
        guest.run(CODE, &[ERET], &[]);
        guest.run(CODE + 0x100, &[LDR, NOP], &[DATA]);
        std::mem::take(&mut *guest.requests.interrupts.lock().unwrap())
    };
    assert_eq!(load_after_eret(), [true]);
    guest.run(VECTORS + 0x280, &[NOP, BR], &[]); // So that was EL1.
    assert_eq!(load_after_eret(), [false]);
    guest.run(VECTORS + 0x280, &[NOP, BR], &[]);
    assert_eq!(load_after_eret(), [true]);
    guest.run(VECTORS + 0x480, &[NOP, BR], &[]);
    assert!(guest.system(PMCR_EL0, None).interrupt && guest.requests.interrupts.lock().unwrap().is_empty());
}
