//! The model against figures that others have measured on real cores. `docs/model.md` has the table.

use crate::harness::*;
use serde_json::Value;

const ROUNDS: f64 = 200_000.0;

fn workload(function: &str, options: &str) -> Value {
    let file = checkout("tests/fixtures/published.S");
    measure(&format!("run '{}:{function}' -p x1={ROUNDS} --cache warm {options}", file.display()))
}

fn per_round(results: &Value, event: &str) -> f64 {
    values(results, event)[0] / ROUNDS
}

fn metric(results: &Value, key: &str) -> f64 {
    results["results"][0]["metrics"][key].as_f64().unwrap_or_else(|| panic!("no {key} in {results:#}"))
}

#[track_caller]
fn within_percent(percent: f64, published: f64, modelled: f64) {
    println!("published {published}, modelled {modelled}");
    assert!((modelled - published).abs() <= published * percent / 100.0, "{modelled}, not {published}");
}

#[test]
fn slots_a_page_apart_miss_l1d_and_the_tlb_as_on_a_cortex_a72() {
    let misses = |slots, apart, event| {
        per_round(
            &workload("slots", &format!("--cpu cortex-a72 -p x2={slots} -p x3={apart} -e {event}")),
            event,
        )
    };
    assert!(misses(32, 64, "L1D_CACHE_REFILL") < 0.001 && misses(16, 4096, "L1D_TLB_REFILL") < 0.001);
    within_percent(2.0, 0.985, misses(32, 4096, "L1D_CACHE_REFILL"));
    within_percent(6.0, 0.947, misses(8192, 4096, "L1D_TLB_REFILL"));
}

#[test]
fn a_strided_walk_misses_and_waits_as_on_a_cortex_a76() {
    let events = "l1d_cache_refill,l2d_cache_refill,l1d_tlb_refill,dtlb_walk,@topdown";
    let results = workload("strided", &format!("--cpu cortex-a76 -e {events}"));
    for (key, published, percent) in [
        ("l1d_cache_mpki", 83.5, 22.0),
        ("l2_cache_mpki", 42.9, 60.0),
        ("l1d_tlb_mpki", 21.9, 1.0),
        ("dtlb_mpki", 19.5, 9.0),
    ] {
        within_percent(percent, published, metric(&results, key));
    }
    within_percent(40.0, 22.6, per_round(&results, "CPU_CYCLES"));
    within_percent(4.0, 84.0, metric(&results, "backend_stalled_cycles"));
}

#[test]
#[ignore = "needs QEMU 10 and 11.1"]
fn prfm_makes_that_walk_faster_with_qemu_10_with_qemu_11() {
    let ratios = ["BAREMETER_QEMU_10", "BAREMETER_QEMU_11"].map(|qemu| {
        let options = format!("--cpu cortex-a76 -e cycles --qemu {}", needed(qemu));
        let [with, without] = ["strided_with_prfm", "strided"].map(|function| workload(function, &options));
        assert_eq!(with["results"][0]["notes"], serde_json::json!([]));
        per_round(&with, "CPU_CYCLES") / per_round(&without, "CPU_CYCLES")
    });
    within_percent(24.0, 0.49, ratios[0]);
    assert!(ratios[0] == ratios[1], "{ratios:?}");
}

#[test]
#[ignore = "needs a C compiler"]
fn a_matrix_product_misses_as_on_a_cortex_a72_with_c() {
    // Every row is like the others, so two of the thousand stand for them all.
    let options = "-p x1=2 --cflags=-O0 --cpu cortex-a72 -e l1d_cache_refill_rd,l2d_cache_refill_rd";
    let results = measure(&format!("run '{}' {options}", checkout("tests/fixtures/matrices.c").display()));
    let millions = |kernel: &str, event: &str| {
        let result =
            results["results"].as_array().unwrap().iter().find(|result| result["kernel"] == kernel).unwrap();
        result["events"][event]["value"].as_f64().unwrap() * 500.0 / 1e6
    };
    within_percent(3.0, 1096.0, millions("textbook", "L1D_CACHE_REFILL_RD"));
    within_percent(1.0, 125.0, millions("textbook", "L2D_CACHE_REFILL_RD"));
    within_percent(34.0, 9.6, millions("interchanged", "L1D_CACHE_REFILL_RD"));
    within_percent(1.0, 125.5, millions("interchanged", "L2D_CACHE_REFILL_RD"));
}

#[test]
fn a_random_branch_is_wrong_half_the_time_as_on_a_cortex_a72() {
    let [steady, random] = [0, 88].map(|seed| {
        per_round(
            &workload("coin", &format!("--cpu cortex-a72 -p x2={seed} -e branch-misses")),
            "BR_MIS_PRED",
        )
    });
    assert!(steady < 0.001, "{steady}");
    within_percent(1.0, 0.5, random);
}

#[test]
fn a_loop_of_divides_has_the_mix_and_the_time_of_a_neoverse_n1() {
    let results = workload("divide", "--cpu neoverse-n1 -e @mix,@topdown");
    for (class, published) in
        [("load", 16.7), ("store", 16.6), ("integer_dp", 33.6), ("scalar_fp", 16.5), ("branch", 16.7)]
    {
        within_percent(2.0, published, metric(&results, &format!("{class}_percentage")));
    }
    within_percent(7.0, 16.9, per_round(&results, "CPU_CYCLES"));
    within_percent(2.0, 88.0, metric(&results, "backend_stalled_cycles"));
}

#[test]
fn chains_take_as_long_as_on_a_cortex_a72() {
    for (link, published) in [("add x1, x1, x1", 1.0), ("mul x1, x1, x1", 5.0), ("ldr x0, [x0]", 4.0)] {
        let results =
            measure(&format!("run --cpu cortex-a72 --init 'str x0, [x0]' --asm '{link}' -e cycles"));
        within_percent(1.0, published, values(&results, "CPU_CYCLES")[0]);
    }
}

#[test]
fn write_eviction_takes_as_long_as_in_arms_simulation() {
    within_percent(
        6.0,
        8622.0,
        values(&measure("run write_eviction -p lines=150 -e cycles"), "CPU_CYCLES")[0],
    );
}

#[test]
fn a_chase_shows_each_cores_latencies() {
    // The larger ring stays in L2, and on some cores shows a little of the L2 TLB too.
    for (cpu, l2_kib, published) in [
        ("cortex-a53", 128, [3.0, 25.0]),
        ("cortex-a72", 128, [4.0, 21.0]),
        ("cortex-a76", 192, [4.0, 12.0]),
        ("cortex-a78", 192, [4.0, 12.0]),
        ("neoverse-n1", 192, [4.0, 13.5]),
        ("neoverse-v2", 192, [4.0, 11.0]),
    ] {
        let cycles = values(
            &measure(&format!("sweep chase -p size=16K,{l2_kib}K --cpu {cpu} -e cycles")),
            "CPU_CYCLES",
        );
        for ((cycles, kib), published) in cycles.into_iter().zip([16, l2_kib]).zip(published) {
            within_percent(15.0, published, cycles / f64::from(kib * 16));
        }
    }
}

#[test]
fn false_sharing_misses_as_on_a_cortex_a72() {
    // A fiftieth of the published rounds.
    let misses = |gap| {
        let line =
            format!("run sharing --together --core 0,1 --cpu cortex-a72 -p rounds=100000 -p gap={gap} -e r3");
        50.0 * values(&measure(&line), "L1D_CACHE_REFILL").iter().sum::<f64>()
    };
    let adjacent = misses(4);
    let padded = misses(64);
    within_percent(2.0, 4_955_727.0, adjacent);
    assert!(padded < adjacent / 100.0, "{padded}");
}

#[test]
fn a_line_passes_between_cores_as_on_graviton() {
    for (cpu, published) in [("neoverse-n1", 118.0), ("neoverse-v1", 120.0)] {
        let results = measure(&format!("run pingpong --together --core 0,1 --cpu {cpu}"));
        within_percent(1.0, published, results["results"][0]["hand_over"].as_f64().unwrap());
    }
}

#[test]
#[ignore = "is long"]
fn copy_and_fill_take_as_long_as_on_each_board_at_length() {
    const LINES: f64 = 524_288.0;
    for (cpu, published) in [
        ("cortex-a53", [51.7, 11.5]),
        ("cortex-a55", [38.9, 15.2]),
        ("cortex-a72", [35.0, 15.4]),
        ("cortex-a76", [29.2, 13.3]),
        ("cortex-a78", [13.5, 4.7]),
        ("neoverse-n1", [9.9, 4.0]),
    ] {
        let file = checkout("tests/fixtures/published.S");
        let results = measure(&format!(
            "run '{0}:copy' '{0}:fill' -p x1={LINES} --cpu {cpu} -e cycles",
            file.display()
        ));
        let cycles = values(&results, "CPU_CYCLES");
        within_percent(15.0, published[0], cycles[0] / LINES);
        within_percent(7.0, published[1], cycles[1] / LINES);
    }
}

#[test]
fn a_jump_with_one_new_bit_is_wrong_half_the_time() {
    for cpu in ["cortex-a53", "cortex-a72", "neoverse-n2"] {
        let results = workload("dispatch", &format!("--cpu {cpu} -e branch-misses"));
        within_percent(1.0, 0.5, per_round(&results, "BR_MIS_PRED"));
    }
}
