//! Arm's L1D suite. Expected counts are the kernels' arithmetic, or Arm's figures in `arm-l1d.toml`.

use crate::harness::*;
use serde_json::json;

/// stores, read_access, loads, write_access, write_eviction.
pub const INSTRUCTIONS: [i64; 5] = [9 * 10 + 8, 7 * 30 + 6, 9 * 30 + 6, 9 * 30 + 8, 30 * 30 + 16];

#[test]
fn the_suite_meets_arms_page() {
    let results = measure(&format!("run --expect '{}'", checkout("tests/arm-l1d.toml").display()));
    assert_eq!(results["source"], "model");
    assert_eq!(counts(&results, "L1D_CACHE_REFILL"), [10 + 1, 1, 30 + 1, 30 + 1, 8 * 30 + 1]);
    assert_eq!(counts(&results, "L1D_CACHE"), [52, 122, 152, 152, 572]);
    assert_eq!(counts(&results, "MEM_ACCESS"), [52, 122, 152, 152, 572]);
    assert_eq!(counts(&results, "INST_RETIRED"), INSTRUCTIONS);
    assert_eq!(counts(&results, "L1D_CACHE_WB"), [0, 0, 0, 0, 30 * (8 - 4)]);
}

#[test]
fn counts_follow_their_causes() {
    let refills =
        |options| counts(&measure(&format!("run stores -e l1d_cache_refill {options}")), "L1D_CACHE_REFILL");
    assert_eq!(refills("-p lines=47"), [48]);
    assert_eq!(refills("-p lines=64K"), [65537]);
    assert_eq!(refills("--cache warm"), [0]);
    assert_eq!(refills("--cache warm --el 0"), [0]);
    assert_eq!(refills("--el 0 --core all"), [11; 4]);
    let uncached = measure("run stores --memory noncacheable");
    assert_eq!(first(&uncached, ["L1D_CACHE_REFILL", "L1D_CACHE", "MEM_ACCESS"]), [1, 52 - 10, 52]);
    assert_eq!(counts(&measure("run write_eviction --cpu cortex-a72"), "L1D_CACHE_WB"), [30 * (8 - 2)]);
}

#[test]
fn every_sample_starts_from_the_same_state_on_every_core() {
    for cpu in ["neoverse-n2", "neoverse-n1", "neoverse-v1", "cortex-a76", "cortex-a72", "cortex-a53"] {
        let results = measure(&format!(
            "run write_eviction chase write_eviction -p size=128K --cpu {cpu} --repeat 3 -e @l2,@tlb,@l1i,l1d_cache_wb,cycles"
        ));
        let results = results["results"].as_array().unwrap();
        assert_eq!(results[0]["cpu"], cpu);
        assert_eq!(results[0]["events"], results[2]["events"], "{cpu}");
        for event in results.iter().flat_map(|result| result["events"].as_object().unwrap()) {
            assert_eq!(event.1["min"], event.1["max"], "{cpu} {event:?}");
        }
    }
}

#[test]
#[ignore = "needs BAREMETER_QEMU_10 and BAREMETER_QEMU_11, and QEMU 7.2 on PATH"]
fn every_event_is_the_same_run_after_run_with_qemu_10_with_qemu_11() {
    let folder = Folder::new();
    let run = |line: &str| folder.run(line);
    folder.write("fill.S", include_str!("../examples/fill.S"));
    let listed = run("events --format json").ok().json();
    let counted =
        listed["events"].as_array().unwrap().iter().filter(|event| event["status"] != "unsupported");
    let events: Vec<&str> = counted.map(|event| event["event"].as_str().unwrap()).collect();
    assert!(events.len() > 50);
    for options in ["", "--el 0 --core 1", "--cpu cortex-a53 --cache warm"] {
        let line = format!(
            "run stores write_eviction chase pages fill.S -p x1=8K -e {} {options}",
            events.join(",")
        );
        let [old, middle, new] =
            ["qemu-system-aarch64".into(), needed("BAREMETER_QEMU_10"), needed("BAREMETER_QEMU_11")]
                .map(|qemu| format!("{line} --qemu '{qemu}'"));
        let expected = run(&old).ok().out;
        for line in [&middle, &new, &old] {
            assert_eq!(run(line).ok().out, expected);
        }
    }
}

#[test]
fn stock_qemu_counts_the_same_instructions_and_no_cache_event() {
    let results = measure("run --no-model --cpu neoverse-n1 -e @l1d,@cycles");
    assert_eq!(results["source"], "qemu");
    assert_eq!(counts(&results, "INST_RETIRED"), INSTRUCTIONS);
    for (event, reading) in results["results"][0]["events"].as_object().unwrap() {
        let status = match event.as_str() {
            "INST_RETIRED" => "counted",
            "CPU_CYCLES" => "estimated",
            _ => "unsupported",
        };
        assert_eq!(
            (&reading["status"], reading["value"].is_null()),
            (&json!(status), status == "unsupported"),
            "{event}"
        );
    }
}

#[test]
fn json_csv_and_text_hold_just_the_events_asked_for() {
    let line = "run stores -e PMU_EVENT_l1d_cache_refill,r04 -e bus_cycles";
    let results = measure(line);
    let reason = "the model does not count it";
    let result = &results["results"][0];
    assert_eq!(
        [&results["schema"], &result["params"], &result["core"], &result["el"]],
        [&json!(1), &json!({"lines": 10}), &json!(0), &json!(1)]
    );
    let counted = |value| json!({"status": "counted", "value": value, "min": value, "max": value});
    let events = json!({"L1D_CACHE_REFILL": counted(11), "L1D_CACHE": counted(52), "BUS_CYCLES": {"status": "unsupported", "reason": reason}});
    assert_eq!(
        (&result["events"], &result["metrics"]),
        (&events, &json!({"l1d_cache_miss_ratio": 11.0 / 52.0}))
    );
    let start = "model,stores,lines=10,0,neoverse-n2,1,cold,cacheable";
    let csv = run(&format!("{line} --format csv")).ok().prints(&format!(
        "\n{start},L1D_CACHE,counted,52,52,52,\n{start},BUS_CYCLES,unsupported,,,,{reason}\n"
    ));
    assert_eq!(csv.out.lines().count(), 4);
    run(line)
        .ok()
        .prints("not measured on silicon")
        .prints("\nL1D_CACHE is 52 ")
        .prints("Arm's N2: 65\n")
        .prints("L1D miss ratio 0.2115");
    assert!(!run("run stores -p lines=11").ok().out.contains("Arm"), "Arm's figure is for 10 lines");
}

#[test]
fn bad_input_exits_2_with_the_nearest_valid_choice() {
    for (line, message) in [
        ("run -e L1D_CAHE_REFILL_OUTER", "did you mean L1D_CACHE_REFILL_OUTER?"),
        ("run -e @l1", "did you mean @l1d?"),
        ("run store", "did you mean stores?"),
        ("run stores -p line=3", "did you mean lines?"),
        ("run -p lines=40000", "would leave the test region; the nearest valid value is 32768"),
        ("run chase -p size=65M", "the nearest valid value is 64M"),
        ("run chase -p size=100", "the nearest valid value is 128"),
        ("run stores -p lines=ten", "`ten` is not a decimal or 0x number"),
        ("run --cpu cortex-a73", "did you mean cortex-a7"),
        ("run --no-model --cpu cortex-a999", "unable to find CPU model"),
        ("run --l1d 40K:4", "32K:4"),
        ("run --repeat 0", "from 1 to 1001"),
        ("run --core 4", "no core 4: the last is core 3"),
        ("run --no-model --l2 1M:8", "cannot be used with"),
        ("run --machine raspi3b", "needs --dtb"),
        ("run --entry-el 3 --smp 2", "has one core"),
        ("run --qemu /no/such/qemu", "is not a program"),
        ("events l1d_cahe", "did you mean L1D_CACHE?"),
    ] {
        assert_eq!(run(line).exits(2, message).out, "");
    }
}

#[test]
fn perfs_spellings_choose_events_passes_and_the_level() {
    let folder = Folder::new();
    let list = "L1-dcache-load-misses,armv8_pmuv3_0/event=0x4/,cpu/inst_retired/,r1,r2,r5,{L1-dcache-stores,dTLB-loads,r13,cycles}:u";
    let results = folder.measure(&format!("run stores -e {list} --log log"));
    assert_eq!(
        first(&results, ["L1D_CACHE_REFILL", "L1D_CACHE", "INST_RETIRED", "L1D_CACHE_WR"]),
        [11, 52, 98, 21]
    );
    assert_eq!(results["results"][0]["el"], 0);
    let log = folder.read("log");
    let pass = |event| {
        log.lines().find(|line| line.starts_with(&format!("{event} is")))?.split_once("pass=")?.1.get(..1)
    };
    // The six before the braces fill the first pass.
    assert_eq!(["L1D_CACHE_WR", "L1D_TLB", "MEM_ACCESS", "CPU_CYCLES"].map(pass), [Some("2"); 4]);
    run("run -e cycles:u --el 1").exits(2, "EL0");
    run("run -e {r1,r2,r3,r4,r5,r8,r13}").exits(2, "7 events in braces");
    assert_eq!(run("run -e context-switches").exits(2, "").err, "error: no event named context-switches\n");
}
