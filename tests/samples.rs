//! Every sample starts from the same memory, and a kernel that still does not repeat itself says so.

use crate::harness::*;
use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};
use serde_json::Value;

/// Sets each of 4096 bytes that is still 0, and returns how many that were.
const MARK: &str = ".global mark
mark: mov x1, #4096; mov x3, #0; mov w4, #1
1: ldrb w2, [x0]; cbnz w2, 2f; strb w4, [x0]; add x3, x3, #1
2: add x0, x0, #1; subs x1, x1, #1; b.ne 1b; mov x0, x3; ret
.global clear
clear: mov x1, #4096
1: strb wzr, [x0], #1; subs x1, x1, #1; b.ne 1b; ret\n";

fn notes(results: &Value) -> String {
    results["results"][0]["notes"].to_string()
}

fn status<'a>(results: &'a Value, event: &str) -> &'a Value {
    &results["results"][0]["events"][event]["status"]
}

/// One step of a kernel, whose work depends on what earlier steps and samples have left in memory.
fn step() -> impl Strategy<Value = String> {
    let base = prop::sample::select(
        &[
            "mov x1, x0",
            "mov x1, #0x80000000",
            "sub x1, sp, #0x20, lsl 12",
            "adrp x1, zeros",
            "adrp x1, ones",
        ][..],
    );
    let work = prop::sample::select(
        &[
            "ldr x2, [x1]; cbnz x2, 1f; str x1, [x1]; stp x1, x1, [x1, #56]; 1:",
            "ldr x2, [x1]; add x2, x2, #1; str x2, [x1]; tbz x2, #0, 1f; ldr x2, [x1, #128]; 1:",
            "ldr x2, [x1]; and x2, x2, #0xff; add x3, x1, x2, lsl 6; ldr x4, [x3]; add x2, x2, #77; str x2, [x1]",
            "1: ldxr x2, [x1]; add x2, x2, #3; stxr w3, x2, [x1]; cbnz w3, 1b",
            "mov x2, #1; ldadd x2, x3, [x1]; tbnz x3, #0, 1f; str q0, [x1, #64]; 1:",
            "ldr x2, [x1]; cbz x2, 1f; dc zva, x1; 1:",
        ][..],
    );
    (base, 0..24u32, 0..64u32, work).prop_map(|(base, page, line, work)| {
        format!("{base}; add x1, x1, #{page}, lsl 12; add x1, x1, #{}; {work}\n", 64 * line)
    })
}

#[test]
fn random_kernels_that_change_their_memory_add_up_across_passes_and_repeats() {
    let mut runner = TestRunner::deterministic();
    let mut kernel = |(number, steps)| {
        let steps = prop::collection::vec(step(), steps).new_tree(&mut runner).unwrap().current();
        format!(".global k{number}\nk{number}:\n{}ret\n", steps.concat())
    };
    let code: String = [1, 2, 3, 10, 60, 400].into_iter().enumerate().map(&mut kernel).collect();
    let folder = Folder::new();
    folder.write(
        "k.S",
        code + ".data\n.balign 4096\nones: .fill 0x20000, 1, 1\n.bss\n.balign 4096\nzeros: .skip 0x20000",
    );
    // Each sum has its terms in different passes.
    let passes = [
        "{l1d_cache,mem_access_rd,l1d_cache_refill,l2d_cache_rd,l1d_tlb_refill,l1d_cache_wb}",
        "{l1d_cache_rd,mem_access_wr,l1d_cache_refill_rd,l2d_cache_wr,l1d_tlb_refill_rd,cycles}",
        "{l1d_cache_wr,mem_access,l1d_cache_refill_wr,l2d_cache,l1d_tlb_refill_wr,l2d_cache_refill}",
    ];
    for options in ["", "--el 0 --core 1 --l1d 4K:2"] {
        let results = folder.measure(&format!("run k.S --repeat 3 -e {} {options}", passes.join(",")));
        for result in results["results"].as_array().unwrap() {
            let events = result["events"].as_object().unwrap();
            let value = |event: &str| result["events"][event]["value"].as_i64().unwrap();
            assert!(
                events.values().all(|reading| reading["min"] == reading["max"])
                    && result["notes"][0].is_null(),
                "{result:#}"
            );
            for whole in ["L1D_CACHE", "MEM_ACCESS", "L1D_CACHE_REFILL", "L2D_CACHE", "L1D_TLB_REFILL"] {
                assert_eq!(
                    value(&format!("{whole}_RD")) + value(&format!("{whole}_WR")),
                    value(whole),
                    "{whole}: {result:#}"
                );
            }
            assert!(value("MEM_ACCESS") == value("L1D_CACHE") && value("MEM_ACCESS") > 0, "{result:#}");
        }
    }
}

#[test]
fn every_pass_repeat_and_later_kernel_finds_zeros() {
    let folder = Folder::new();
    let results = folder.write("k.S", MARK).measure("run k.S:mark k.S:mark --repeat 3 -e @l1d");
    for event in ["L1D_CACHE_WR", "MEM_ACCESS_WR"] {
        assert_eq!((counts(&results, event), status(&results, event)), (vec![4096, 4096], &"counted".into()));
    }
    for options in ["--no-model", "--memory noncacheable", "--el 0"] {
        assert_eq!(
            returned(&folder.measure(&format!("run k.S:mark -e instructions --repeat 2 {options}"))),
            [4096]
        );
    }
}

#[test]
fn cold_is_cold_in_every_sample_by_address_alone() {
    // Few enough pages that the firmware sweeps no L2 between samples.
    let line = "run --asm 'ldr x1, [x0], #64' --cache cold --prefetch off --l2 1M:16 --repeat 5 -e l2d_cache_refill,l1d_cache_refill_outer";
    let results = measure(line);
    let outer = &results["results"][0]["events"]["L1D_CACHE_REFILL_OUTER"];
    assert_eq!([&outer["min"], &outer["max"]], [1, 1]);
}

#[test]
fn a_warm_kernel_that_uses_its_input_up_is_estimated_until_a_set_up_renews_it() {
    let folder = Folder::new();
    folder.write("k.S", MARK);
    // The last has no counter to spare for instructions.
    for options in ["-e instructions", "-e instructions --no-model", "-e r3,r4,r13,r15,r16,r17"] {
        let results = folder.measure(&format!("run k.S:mark --cache warm {options}"));
        assert!(notes(&results).contains("8192 instructions more"), "{results:#}");
        assert!(
            results["results"][0]["events"]
                .as_object()
                .unwrap()
                .values()
                .all(|event| event["status"] == "estimated")
        );
    }
    for options in ["--cache warm", "--warmup 3 --el 0", "--warmup 0"] {
        let results =
            folder.measure(&format!("run k.S --setup clear -e l1d_cache_wr,l1d_cache_refill {options}"));
        assert_eq!(
            (first(&results, ["L1D_CACHE_WR", "L1D_CACHE_REFILL"]), notes(&results)),
            ([4096, 0], "[]".into()),
            "{options}"
        );
    }
    let cold = folder.measure("run k.S --setup clear -e l1d_cache_refill");
    assert_eq!(counts(&cold, "L1D_CACHE_REFILL"), [64], "the set-up is no kernel, and is cleaned up after");
}

#[test]
fn the_set_up_runs_before_each_call_and_the_warm_up_as_often_as_asked() {
    let folder = Folder::new();
    let add = |name, n| {
        format!(".global {name}\n{name}: ldr x2, [x0]; add x2, x2, #{n}; str x2, [x0]; mov x0, x2; ret\n")
    };
    folder.write("k.S", add("kernel", 1) + &add("setup", 100));
    for el in [0, 1] {
        for (options, calls) in [("", 1), ("--cache warm", 2), ("--warmup 7", 8)] {
            let line = format!("run k.S --setup setup -e instructions -p x0=src+8 --el {el} {options}");
            assert_eq!(returned(&folder.measure(&line)), [101 * calls], "{line}");
        }
    }
    folder.run("run k.S --setup stup").exits(2, "did you mean setup?");
    folder.run("run k.S --warmup 2 --cache cold").exits(2, "for a warm sample");
    folder.run("run stores --setup setup").exits(2, "your own kernels");
}

#[test]
fn a_kernel_with_state_outside_its_memory_is_estimated() {
    let folder = Folder::new();
    // The timer's compare value, which the firmware has no use for.
    let count_calls = "mrs x1, cntv_cval_el0; add x1, x1, #1; msr cntv_cval_el0, x1";
    folder.write("loop.S", format!(".global k\nk: {count_calls}\n1: subs x1, x1, #1; b.ne 1b; ret"));
    folder.write("roam.S", format!(".global k\nk: {count_calls}; add x0, x0, x1, lsl 12; str x1, [x0]; ret"));
    for (line, note) in [
        ("loop.S -e @l1d", "different work"),
        ("loop.S -e instructions --repeat 2", "different work"),
        ("roam.S -e @l1d", "other pages each time"),
        ("roam.S -e instructions --repeat 2", "other pages each time"),
        ("roam.S -e instructions --no-model", "other pages each time"),
    ] {
        let results = folder.measure(&format!("run {line}"));
        assert!(
            notes(&results).contains(note) && status(&results, "INST_RETIRED") == "estimated",
            "{results:#}"
        );
    }
}

#[test]
fn a_kernel_that_writes_all_of_the_big_region_needs_no_more_ram() {
    let folder = Folder::new();
    folder.write(
        "k.S",
        ".global k\nk: mov x1, #32\n1: str x1, [x0]; add x0, x0, #512, lsl 12; subs x1, x1, #1; b.ne 1b; ret",
    );
    let results = folder.measure("run k.S -e instructions --no-model --qemu-arg=-m --qemu-arg=128M");
    assert_eq!((&*notes(&results), status(&results, "INST_RETIRED")), ("[]", &"counted".into()));
}

#[test]
fn a_prefetch_is_noted_everywhere_and_makes_estimates_of_what_it_could_change() {
    let folder = Folder::new();
    let note = "note: executed PRFM";
    let line = "run --asm 'prfm plil1keep, [x0]; ldr x1, [x0]' -e l1d_cache,l1d_cache_refill --log log";
    folder.run(line).ok().prints("L1D_CACHE is 1\nL1D_CACHE_REFILL is 0 (estimated)\n").prints(note);
    assert!(notes(&folder.measure("check log")).contains("PRFM"));
    folder.run("check log --format csv").exits(0, "PRFM");
    folder.run("check log --format markdown").ok().prints("PRFM");
}

#[test]
#[ignore = "needs QEMU 10 and 11.1"]
fn prfm_fills_the_cache_that_it_names_in_every_sample_with_qemu_10_with_qemu_11() {
    // The last line is in a page that the kernel never reads, and the address before it is not mapped.
    let kernel = ".global f\nf: prfm pldl1keep, [x0]; prfm pstl2keep, [x0, #64]; prfm pldl1keep, [x1]; prfm pldl2keep, [x0, #8192]
        ldr x2, [x0]; ldr x2, [x0, #64]; ldr x2, [x0, #128]; ret";
    let events = ["L1D_CACHE", "L1D_CACHE_REFILL", "L1D_CACHE_REFILL_OUTER"];
    for qemu in ["BAREMETER_QEMU_10", "BAREMETER_QEMU_11"].map(needed) {
        let line = format!("run f.S --repeat 3 --qemu {qemu} -e {},l2d_cache_refill", events.join(","));
        let results = Folder::new().write("f.S", kernel).measure(&line);
        assert_eq!((first(&results, events), &*notes(&results)), ([3, 2, 1], "[]"));
    }
}

/// With one core the model says which pages a kernel has used, and with two a rehearsal finds them.
#[test]
fn a_sample_counts_the_same_with_and_without_a_rehearsal() {
    let folder = Folder::new();
    // Loads and stores all over 4 MiB, and a branch that goes either way.
    let kernel = ".global k\nk: mov x1, #3000; mov x2, #1
        1: eor x2, x2, x2, lsl 13; eor x2, x2, x2, lsr 7; eor x2, x2, x2, lsl 17; and x3, x2, #(4 << 20) - 8
        ldr x4, [x0, x3]; tbz x2, #40, 2f; str x2, [x0, x3]
        2: subs x1, x1, #1; b.ne 1b; ret";
    folder.write("k.S", kernel);
    for options in ["", "--cpu cortex-a55 --el 0"] {
        let line = format!("run k.S -e @l1d,@l2,@tlb,br_mis_pred,cycles {options}");
        let results = folder.measure(&line);
        assert!(counts(&results, "L1D_CACHE_REFILL").iter().all(|&refills| refills > 2500), "{results:#}");
        assert_eq!(results["results"], folder.measure(&format!("{line} --smp 2"))["results"], "{line}");
    }
}

#[test]
fn a_kernel_may_wait_for_a_counter() {
    let kernel = ".global k\nk: mrs x1, pmevcntr0_el0; add x1, x1, #100
        1: ldr x2, [x0]; mrs x2, pmevcntr0_el0; cmp x2, x1; b.lo 1b; ret";
    let results =
        Folder::new().write("k.S", kernel).measure("run k.S -e l1d_cache --cache cold --timeout 20");
    assert_eq!(first(&results, ["L1D_CACHE"]), [100]);
}

#[test]
fn a_second_thread_changes_no_count() {
    let folder = Folder::new();
    let kernel = ".global k\nk: mov x1, #0x30000; mov x2, #1
        1: eor x2, x2, x2, lsl 13; eor x2, x2, x2, lsr 7; eor x2, x2, x2, lsl 17; and x3, x2, #(4 << 20) - 16
        add x3, x3, x0; ldp x4, x5, [x3]; tbz x2, #40, 2f; str x2, [x3]
        2: subs x1, x1, #1; b.ne 1b; ret";
    folder.write("k.S", kernel);
    // `annotate` has all of the model keep up with QEMU, since each event needs its instruction.
    for events in ["@l1d,@tlb,instructions", "cycles,br_mis_pred,l1d_cache_refill", "@topdown,@mix"] {
        let [lagging, keeping_up] =
            ["run", "annotate"].map(|command| folder.measure(&format!("{command} k.S -e {events}")));
        assert_eq!(readings(&lagging), readings(&keeping_up), "{events}");
    }
}
