//! Cores that run at once: coherence, the same counts on every run, and ending a run for all.

use crate::harness::*;
use serde_json::{Value, json};

const CONTENTION: &str = "-e cycles,instructions,l1d_cache,l1d_cache_refill,l1d_cache_wb,l1d_cache_inval,strex_fail_spec,strex_pass_spec";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("k.S", include_str!("fixtures/together.S"));
    folder
}

fn spin_lock(folder: &Folder, cores: u32, options: &str) -> Value {
    let line = format!("run k.S:locked --together --core 0-{} -p x1=200 -p x2=ranks {options}", cores - 1);
    let results = folder.measure(&line);
    assert_eq!(returned(&results), vec![200 * cores; cores as usize]);
    results["results"].clone()
}

#[test]
#[ignore = "is long"]
fn a_spin_lock_loses_no_count_and_gives_the_same_events_in_ten_runs_at_length() {
    let folder = folder();
    for cores in [2, 4, 8] {
        let results = spin_lock(&folder, cores, CONTENTION);
        assert_eq!(results[0]["events"]["L1D_CACHE_REFILL"]["status"], "counted");
        assert_eq!(results[0]["together"], json!((0..cores).collect::<Vec<_>>()));
        // Each core takes the lock 200 times, and arrives once.
        assert_eq!(counts(&json!({"results": results}), "STREX_PASS_SPEC"), vec![201; cores as usize]);
        for _ in 1..10 {
            assert_eq!(spin_lock(&folder, cores, CONTENTION), results);
        }
    }
}

#[test]
#[ignore = "needs BAREMETER_QEMU_10 and BAREMETER_QEMU_11, and QEMU 7.2 on PATH"]
fn a_spin_lock_gives_the_same_events_on_every_qemu_with_qemu_10_with_qemu_11() {
    let folder = folder();
    for cores in [2, 4, 8] {
        let on = |qemu: &str| spin_lock(&folder, cores, &format!("{CONTENTION} --qemu '{qemu}'"));
        let oldest = on("qemu-system-aarch64");
        for name in ["BAREMETER_QEMU_10", "BAREMETER_QEMU_11"] {
            assert_eq!(on(&needed(name)), oldest, "{cores} cores, {name}");
        }
    }
}

#[test]
fn a_contended_count_depends_on_no_other_event_and_on_no_earlier_sample() {
    let folder = folder();
    for cache in ["cold", "warm"] {
        let refills = |options: &str| {
            let line = format!(
                "run k.S:locked --together --core 0-2 -p x1=200 -p x2=ranks --cache {cache} {options}"
            );
            let results = folder.measure(&line);
            [0, 1, 2].map(|core| results["results"][core]["events"]["L1D_CACHE_REFILL"].clone())
        };
        assert_eq!(refills("-e r3"), refills("-e @branch,@l2,cycles,r3 --repeat 3"));
    }
}

/// What 50 more lines add to an event, on each of two cores.
fn added_by_50_lines(kernels: [&str; 2], event: &str) -> Vec<i64> {
    let [first, second] = kernels;
    let results = folder()
        .measure(&format!("sweep k.S:{first} k.S:{second} --together --cache cold -p x1=10,60 -e {event}"));
    let counts = counts(&results, event);
    vec![counts[2] - counts[0], counts[3] - counts[1]]
}

#[test]
fn a_dirty_line_that_another_core_reads_is_written_back_and_a_store_invalidates() {
    let added = |event| added_by_50_lines(["writer", "reader"], event);
    assert_eq!([added("L1D_CACHE_WB"), added("L1D_CACHE_WB_CLEAN")], [[50, 0]; 2]);
    assert_eq!([added("L1D_CACHE_WB_VICTIM"), added("L1D_CACHE_INVAL")], [[0, 0]; 2]);
}

#[test]
fn maintenance_by_address_reaches_the_other_core() {
    assert_eq!(added_by_50_lines(["rereader", "reader"], "L1D_CACHE_REFILL_RD"), [50, 50]);
    assert_eq!(added_by_50_lines(["rereader", "cleaner"], "L1D_CACHE_REFILL_RD"), [100, 0]);
}

#[test]
fn each_hand_over_is_a_refill_and_a_write_back_under_emulate() {
    let folder = Folder::new();
    folder.assemble("guest", include_str!("guests/token.s"), 0x4008_0000, &["--oformat=binary"]);
    let out = folder.run("emulate guest --smp 2 --timeout 100").ok().out;
    let counts: Vec<u32> =
        out.as_bytes().chunks(2).map(|pair| u32::from(pair[0]) + 128 * u32::from(pair[1])).collect();
    // The token comes 100 times. The cores run freely, so the model may see their accesses in another
    // order than memory did, which merges two hand-overs or splits one.
    assert!(counts.len() == 2 && counts.iter().all(|count| (50..=210).contains(count)), "{counts:?}");
}

#[test]
#[ignore = "is long"]
fn a_fault_on_one_core_ends_the_run_for_all_at_length() {
    for target in ["", "--no-model"] {
        folder()
            .run(&format!("run k.S:spin k.S:asleep k.S:fault k.S:reader --together {target}"))
            .exits(3, "core 2: fault+0x0: undefined instruction");
    }
}

#[test]
#[ignore = "is long"]
fn an_endless_kernel_on_one_core_is_named_at_the_time_out_at_length() {
    folder().run("run stores k.S:spin --together --timeout 5").exits(3, "core 1: spin+0x0: stopped");
}

#[test]
fn cores_that_cannot_take_turns_give_estimates_and_say_why() {
    let results = folder().measure("run k.S:broadcast sharing --together -e r3");
    for result in results["results"].as_array().unwrap() {
        assert_eq!(result["events"]["L1D_CACHE_REFILL"]["status"], "estimated");
        assert!(result["notes"][0].as_str().unwrap().contains("may vary from run to run"));
    }
}

#[test]
fn the_barrier_in_memory_works_too_and_stock_qemu_gives_no_latency() {
    spin_lock(&folder(), 2, "--no-model -e instructions --el 0");
    let results = measure("run pingpong --together --core 3,1 --no-model");
    assert_eq!((&results["results"][0]["core"], results["results"][0].get("hand_over")), (&json!(3), None));
}

#[test]
fn without_together_a_list_of_cores_runs_one_by_one_with_a_note() {
    let results = measure("run sharing --core 2,0");
    assert_eq!(counts(&results, "L1D_CACHE_REFILL"), [1, 1]);
    assert!(results["results"][1]["notes"][0].as_str().unwrap().contains("--together"));
}

#[test]
fn a_placement_that_cannot_be_is_refused() {
    for (options, message) in [
        ("stores loads --together --core 0-2", "2 kernels for 3"),
        ("stores --together --core 0-8", "up to 8 cores"),
        ("stores --together --core 0,1,0", "core 0 is named twice"),
        ("stores --together --core 0,3 --smp 2", "no core 3"),
        ("stores --together --core 0-3 --repeat 1000", "up to 512 times"),
        ("sharing --together -p gap=6", "whole number of words"),
    ] {
        run(&format!("run {options}")).exits(2, message);
    }
}

#[test]
fn probe_gives_each_pairs_latency_and_writes_it() {
    let folder = Folder::new();
    folder.write("far.toml", "coherence.latency = 300");
    let pairs = folder.measure("probe --cpu far.toml --smp 3 --write found.toml")["pairs"].clone();
    let cores: Vec<_> = pairs.as_array().unwrap().iter().map(|pair| pair["cores"].clone()).collect();
    assert_eq!(cores, [json!([0, 1]), json!([0, 2]), json!([1, 2])]);
    assert!(pairs.as_array().unwrap().iter().all(|pair| pair["latency"] == 300), "{pairs}");
    assert!(folder.read("found.toml").contains("coherence.latency = 300\n"));
}

#[test]
#[ignore = "needs Debian's g++-aarch64-linux-gnu"]
fn cores_share_the_heap_and_statics_but_not_thread_locals_with_gnu_libraries() {
    let folder = Folder::new();
    folder.write("k.cc", include_str!("guests/threads.cc"));
    for compiler in compilers() {
        let line = "run k.cc:work --setup start --together --core 0-2 -p x1=rank -p x2=ranks -e instructions";
        assert_eq!(returned(&measure_with(&folder, compiler, line)), [1107, 1207, 1307]);
    }
}

#[test]
fn rusts_heap_serves_several_cores() {
    let source = "extern crate alloc;
        #[no_mangle] pub extern \"C\" fn sum(_: usize, rank: u64) -> u64 {
            let boxes: alloc::vec::Vec<_> = (0..200).map(|_| core::hint::black_box(alloc::boxed::Box::new(rank + 1))).collect();
            core::hint::black_box(&boxes).iter().map(|one| **one).sum()
        }";
    let results =
        Folder::new().write("k.rs", source).measure("run k.rs --together -p x1=rank -e instructions");
    assert_eq!(returned(&results), [200, 400, 600, 800]);
}

#[test]
fn cores_that_share_their_l2_compete_for_it_and_use_each_others_lines() {
    let folder = Folder::new();
    // Reads x2 lines four times, from x1 times 8 MiB on, in an order that no prefetcher follows.
    let walk = "
        .global walk
    walk:
        add x0, x0, x1, lsl #23; mov x3, #0; lsl x4, x2, #2; mov x7, #1031
    1:  madd x5, x3, x7, xzr; udiv x6, x5, x2; msub x5, x6, x2, x5; lsl x5, x5, #6; ldr x5, [x0, x5]
        add x3, x3, #1; cmp x3, x4; b.ne 1b; ret";
    folder.write("walk.S", walk);
    for (cpu, l2_lines) in [("cortex-a53", 8192), ("cortex-a72", 16384)] {
        let lines = l2_lines * 3 / 4;
        let refills = |options: &str| {
            let results = folder.measure(&format!(
                "run walk.S -p x2={lines} --cpu {cpu} --prefetch off -e l2d_cache_refill {options}"
            ));
            assert!(
                readings(&results).iter().all(|events| events["L2D_CACHE_REFILL"]["status"] == "counted"),
                "{results:#}"
            );
            values(&results, "L2D_CACHE_REFILL")
                .iter()
                .map(|refills| refills / f64::from(lines))
                .collect::<Vec<_>>()
        };
        let alone = refills("");
        assert!(
            (alone[0] - 1.0).abs() < 0.01 && refills("--core 0,1") == [alone[0]; 2],
            "{alone:?} on {cpu}"
        );
        // Twice that no longer fits, so most laps miss.
        let apart = refills("--together --core 0,1 -p x1=rank");
        assert!(apart.iter().all(|&laps| laps > 3.0), "{apart:?} on {cpu}");
        let same = refills("--together --core 0,1");
        assert!((same[0] + same[1] - 1.0).abs() < 0.01, "{same:?} on {cpu}");
    }
}

#[test]
fn a_line_that_passes_between_cores_that_share_their_l2_refills_only_l1d() {
    for (cpu, leaves_l2) in [("cortex-a53", false), ("cortex-a72", false), ("cortex-a76", true)] {
        let results = measure(&format!(
            "run sharing --together --core 0,1 -p rounds=1000 --cpu {cpu} -e l1d_cache_refill,l2d_cache_refill"
        ));
        let [l1d, l2] = first(&results, ["L1D_CACHE_REFILL", "L2D_CACHE_REFILL"]);
        assert!(l1d > 200 && (l2 > 200) == leaves_l2 && (l2 < 10) != leaves_l2, "{l1d} and {l2} on {cpu}");
    }
}
