//! A number that could be wrong is `estimated`, with a note that gives the cause.

use crate::harness::*;
use serde_json::Value;

/// Each result's status of an event, and its notes.
fn verdicts(results: &Value, event: &str) -> Vec<(String, String)> {
    let verdict = |result: &Value| {
        (result["events"][event]["status"].as_str().unwrap().to_owned(), result["notes"].to_string())
    };
    results["results"].as_array().unwrap().iter().map(verdict).collect()
}

#[track_caller]
fn assert_all_in_doubt(results: &Value, event: &str, cause: &str) {
    for (status, notes) in verdicts(results, event) {
        assert!(status == "estimated" && notes.contains(cause), "{results:#}");
    }
}

#[track_caller]
fn assert_all_counted(results: &Value, event: &str) {
    for (status, notes) in verdicts(results, event) {
        assert!(status == "counted" && notes == "[]", "{results:#}");
    }
}

#[test]
fn a_snippet_whose_copies_outgrow_a_cache_has_their_mean_and_says_so() {
    // Loads 512 bytes apart use 32 sets of four ways, so 128 of them fit and 200 all miss.
    let snippet = "--asm 'ldr x1, [x0]; add x0, x0, #512' -e l1d_cache_refill,instructions";
    for command in ["run", "annotate"] {
        let outgrown = measure(&format!("{command} {snippet}"));
        assert_eq!(first(&outgrown, ["L1D_CACHE_REFILL", "INST_RETIRED"]), [1, 2]);
        assert_all_in_doubt(&outgrown, "L1D_CACHE_REFILL", "100 copies fit where 200 do not");
        assert_eq!(verdicts(&outgrown, "INST_RETIRED")[0].0, "counted");
    }
    for (options, refills) in [("--unroll 60", 0), ("--unroll 400", 1), ("--cache cold", 1)] {
        let even = measure(&format!("run {snippet} {options}"));
        assert_eq!(counts(&even, "L1D_CACHE_REFILL"), [refills], "{options}");
        assert_all_counted(&even, "L1D_CACHE_REFILL");
    }
    // The same for code: 48 KiB fit L1I and 96 do not, and a line holds 16 instructions.
    let code = measure("run --asm nop --unroll 12288 -e l1i_cache_refill");
    assert_all_in_doubt(&code, "L1I_CACHE_REFILL", "by L1I_CACHE_REFILL");
    assert!((values(&code, "L1I_CACHE_REFILL")[0] - 1.0 / 16.0).abs() < 0.001, "{code:#}");
    // It does not depend on which events are asked for.
    let cycles = |events| {
        values(
            &measure(&format!("run --asm 'ldr x1, [x0], #128; add x0, x0, #384' -e {events}")),
            "CPU_CYCLES",
        )
    };
    assert_eq!(cycles("cycles"), cycles("cycles,l1d_cache_refill"));
}

/// `drain` takes jobs from a shared count until x1 have been taken. `refill` puts them back.
const JOBS: &str = ".global drain, refill
    drain: ldxr x2, [x0]; add x2, x2, #1; stxr w3, x2, [x0]; cbnz w3, drain; cmp x2, x1; b.lo drain; ret
    refill: str xzr, [x0]; ret";

#[test]
fn cores_whose_warm_up_has_done_their_work_are_in_doubt_as_one_core_is() {
    let folder = Folder::new();
    folder.write("k.S", JOBS);
    for cores in ["", "--together --core 0,1"] {
        let line = format!("sweep k.S:drain -p x1=100,200 -e instructions {cores}");
        assert_all_in_doubt(&folder.measure(&line), "INST_RETIRED", "the kernel changes its own work");
        assert_all_counted(&folder.measure(&format!("{line} --setup refill")), "INST_RETIRED");
    }
    // These wait for each other, and so retire less when they are warm, but their work is the same.
    let turns = ".global turns\nturns: 1: ldaxr w2, [x0]; cbnz w2, 1b; stxr w2, w1, [x0]; cbnz w2, 1b
        str x1, [x0, #4096]; stlr wzr, [x0]; subs x1, x1, #1; b.ne 1b; ret";
    let line = "run turns.S --together --core 0,1 -p x1=20 --cache warm -e instructions";
    assert_all_counted(&folder.write("turns.S", turns).measure(line), "INST_RETIRED");
}

#[test]
fn what_the_model_leaves_out_on_one_core_puts_the_whole_group_in_doubt() {
    let source = ".global sender, receiver
        sender: prfm plil1keep, [x0]; mov w1, #1; stlr w1, [x0]; ret
        receiver: ldar w1, [x0]; cbz w1, receiver; ret";
    let folder = Folder::new();
    let results =
        folder.write("k.S", source).measure("run k.S:sender k.S:receiver --together -e instructions");
    assert_all_in_doubt(&results, "INST_RETIRED", "executed PRFM");
    assert!(verdicts(&results, "INST_RETIRED")[1].1.contains("core 0: executed PRFM"), "{results:#}");
}

#[test]
fn a_kernel_or_a_set_up_that_reads_the_timer_or_a_random_number_is_in_doubt() {
    let folder = Folder::new();
    let source = ".global timer, random, plain, seed
        timer: mrs x1, cntvct_el0; and x1, x1, #0xffc0; ldr x1, [x0, x1]; ret
        random: mrs x1, rndr; ret
        plain: ldr x1, [x0]; ret
        seed: mrs x1, cntpct_el0; str x1, [x0]; ret";
    folder.write("k.S", source);
    for kernel in ["timer", "timer --el 0", "timer --no-model", "random", "plain --setup seed"] {
        let results = folder.measure(&format!("run k.S:{kernel} -e instructions"));
        assert_all_in_doubt(&results, "INST_RETIRED", "read the timer or a random number");
    }
    assert_all_counted(&folder.measure("run k.S:plain -e instructions"), "INST_RETIRED");
}

#[test]
fn a_frame_that_is_too_large_for_its_stack_reaches_no_other_memory() {
    let folder = Folder::new();
    folder.write("k.S", ".global idle, frame\nidle: ret\nframe: sub x2, sp, x1; str x2, [x2]; ret");
    for size in ["300K", "600K", "4M", "64M"] {
        for kernels in ["k.S:frame", "k.S:idle k.S:frame --together"] {
            folder.run(&format!("run {kernels} -p x1={size}")).exits(3, "below the stack, which has 256K");
        }
    }
}
