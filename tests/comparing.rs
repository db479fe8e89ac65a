//! Tables of several kernels and points, and `diff` as a gate.

use crate::{
    harness::*,
    logs::{SUITE, resealed},
};

/// `slow` retires 3 × x1 instructions more than the empty kernel, and `_fast_` 2 × x1.
const LOOPS: &str = ".global slow, _fast_\nslow: nop; subs x1, x1, #1; b.ne slow; ret\n_fast_: subs x1, x1, #1; b.ne _fast_; ret";

#[test]
fn a_sweep_of_kernels_and_parameters_is_one_table_and_one_plot() {
    let folder = Folder::new();
    let line = "sweep k.S -p x0=dst,src+3 -p x1=1..256:x16 -e instructions --plot p.svg --log log";
    let out = folder.write("k.S", LOOPS).run(line).ok().prints("source: model").out;
    let rows: Vec<Vec<&str>> = out.lines().skip(4).map(|row| row.split_whitespace().collect()).collect();
    assert_eq!((rows.len(), &rows[0][..]), (1 + 6, &["event", "x0", "x1", "slow", "_fast_"][..]));
    assert_eq!(rows[6], ["INST_RETIRED", "src+3", "256", "768", "512"]);
    let labels = svg_labels(&folder.read("p.svg"));
    // Each curve's name, and ticks that only logarithmic axes have.
    for label in
        ["slow x0=dst", "slow x0=src+3", "_fast_ x0=dst", "_fast_ x0=src+3", "16", "64", "10", "1000"]
    {
        assert!(labels.contains(&label.into()), "{label}: {labels:?}");
    }
    folder
        .run("check log --format markdown --per x1")
        .ok()
        .prints("| \\_fast\\_ | per x1 |\n")
        .prints("|  3.000 |");
    let last = &folder.measure("check log --per x1")["results"][11];
    assert_eq!(
        (last["params"]["x0"].as_u64(), last["events"]["INST_RETIRED"]["per"].as_f64()),
        (Some(0x3_c200_0003), Some(2.0))
    );
}

#[test]
fn a_table_sets_kernels_side_by_side_and_shows_no_zero_for_what_was_not_counted() {
    let out = run("run stores loads -e instructions,cycles,inst_spec --format table --no-model").ok().out;
    let row = |start: &str| {
        out.lines().find(|row| row.starts_with(start)).unwrap().split_whitespace().skip(1).collect::<Vec<_>>()
    };
    assert_eq!(row("event"), ["stores", "lines=10", "loads", "lines=30"]);
    assert_eq!(
        [row("INST_RETIRED"), row("CPU_CYCLES"), row("INST_SPEC")],
        [["98", "276"], ["~98", "~276"], ["unsupported"; 2]]
    );
}

#[test]
fn a_gate_fails_on_a_regression_and_passes_a_gain() {
    let folder = Folder::new();
    for (log, nops) in [("base", 100), ("worse", 103), ("better", 80)] {
        folder
            .write("k.S", format!(".global k\nk: .rept {nops}; nop; .endr; ret"))
            .run(&format!("run k.S -e instructions,l1d_cache --log {log}"))
            .ok();
    }
    let gate = |after: &str, limit: &str| {
        folder.run(&format!(
            "diff base {after} --fail-on '{limit}' --fail-on 'l1d_cache>+0%' --format markdown"
        ))
    };
    gate("worse", "instructions>+1%")
        .exits(1, "")
        .prints("| 100    | 103   | +3.0%  | crosses \\>+1% |")
        .prints("source: model");
    gate("better", "instructions>+1%").ok().prints("-20.0%");
    gate("better", "instructions<-2%").exits(1, "");
    gate("base", "instructions>99").exits(1, "");
    gate("worse", "instructions>+3").ok();
    gate("worse", "cycles>+1%").exits(2, "no result has a value of CPU_CYCLES");
    gate("worse", "instructions>1%").exits(2, "needs a sign");
}

#[test]
fn a_gate_fails_on_what_is_gone_and_not_on_what_is_new() {
    let folder = Folder::new();
    let without = |gone: &'static str| {
        resealed(move |record| {
            if record.starts_with(gone) { "INST_RETIRED is overflowed (x)".into() } else { record.into() }
        })
    };
    folder.write("all", SUITE).write("uncounted", without("INST_RETIRED is 98"));
    folder.run("run stores -e instructions --log one").ok();
    for (logs, status) in [("all one", 1), ("one all", 0), ("all uncounted", 1), ("uncounted all", 0)] {
        folder.run(&format!("diff {logs} --fail-on 'instructions>+1%'")).exits(status, "");
    }
}

#[test]
fn diff_names_what_differs_between_the_targets_and_a_gate_refuses_them() {
    let folder = Folder::new();
    let log = |name: &str, options: &str| {
        drop(folder.run(&format!("run stores -e instructions --log {name} {options}")).ok());
    };
    log("a", "");
    for (options, status, remark) in [
        ("--cpu neoverse-n1", 0, "core 0: neoverse-n2, then neoverse-n1"),
        ("--l1d 32K:4", 0, "geometry of core 0: L1 64K:4:64 L2 1M:8:64, then L1 32K:4:64"),
        ("--prefetch off", 0, "setting prefetch: on, then off"),
        ("--no-model", 1, "source: model, then qemu"),
    ] {
        log("b", options);
        folder.run("diff a b").exits(status, "").prints(remark);
        folder.run("diff a b --fail-on 'instructions>+1%'").exits(2, remark);
    }
    assert_eq!(folder.run("diff a b --format json").json()["setup"][0]["what"], "source");
    folder.write("old", SUITE).run("run --log new").ok();
    folder
        .run("diff old new --fail-on 'r3>+0'")
        .ok()
        .prints("revision: not recorded, then")
        .prints("No difference in 5 results");
}

/// Logs `NAME.log` with a kernel of so many instructions.
fn log_nops(folder: &Folder, log: &str, kernel: &str, nops: u32, options: &str) -> String {
    folder.write("k.S", format!(".global {kernel}\n{kernel}: .rept {nops}; nop; .endr; ret"));
    folder.run(&format!("run k.S -e instructions --log {log} {options}")).ok();
    folder.read(log)
}

#[test]
fn diff_compares_every_complete_run_and_the_last_of_a_result_that_recurs() {
    let folder = Folder::new();
    let [one, slower, two] = [("one", 10), ("one", 70), ("two", 5)]
        .map(|(kernel, nops)| log_nops(&folder, "log", kernel, nops, ""));
    let gate = |before: &[&str], after: &[&str]| {
        folder.write("a", before.concat()).write("b", after.concat());
        folder.run("diff a b --fail-on 'instructions>+1%'")
    };
    gate(&[&one, &two], &[&slower, &two]).exits(1, "").prints("+600.0%");
    gate(&[&one, &two], &[&slower, &two, &one]).ok().prints("No difference in 2 results");
    let cut = &slower[..slower.rfind("end |").unwrap()];
    gate(&[&one, &two], &[cut, &two]).exits(1, "").prints("is gone").prints("A run of b is left out: line ");
    gate(&[&one, &two], &[&two, cut]).exits(3, "no end mark");

    // The same kernel on another core is another result.
    let [little, little_slower] =
        [10, 70].map(|nops| log_nops(&folder, "log", "one", nops, "--cpu cortex-a55"));
    gate(&[&little, &one], &[&little_slower, &one]).exits(1, "").prints("cold) on cortex-a55 ");
    gate(&[&little, &one], &[&one, &little]).ok().prints("No difference in 2 results");
}

#[test]
#[ignore = "needs a C compiler"]
fn diff_remarks_on_other_copies_flags_and_answers_with_c() {
    let folder = Folder::new();
    folder.write("k.c", "int k(void) { return N; }");
    for (before, after, remark) in [
        ("--asm nop", "--asm nop --unroll 50", "the copies of asm: 100, then 50"),
        ("k.c --cflags -DN=1", "k.c --cflags '-DN=1 -O3'", "-O2 -DN=1 -O3."),
        ("k.c --cflags -DN=1", "k.c --cflags -DN=2", "what k (core 0, EL1, cold) returned: 1, then 2"),
    ] {
        folder.run(&format!("run {before} -e instructions --log a")).ok();
        folder.run(&format!("run {after} -e instructions --log b")).ok();
        folder.run("diff a b --fail-on 'instructions>+1%'").ok().prints(remark);
    }
}

#[test]
#[ignore = "is long"]
fn the_largest_sweep_with_every_group_of_events_has_its_results_at_length() {
    let folder = Folder::new();
    let events = "@l1d,@l1i,@l2,@ll,@tlb,@cycles,@branch,@mix,@topdown";
    let results =
        folder.write("k.S", LOOPS).measure(&format!("sweep k.S:slow -p x1=1..4096 -e {events} --log log"));
    assert_eq!(counts(&results, "INST_RETIRED"), (1..=4096).map(|rounds| 3 * rounds).collect::<Vec<_>>());
    assert!(folder.read("log").len() > 8 << 20);
    folder.run("diff log log").ok();
}
