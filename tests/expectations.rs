//! Expectation files, and the JUnit report.

use crate::{
    harness::*,
    logs::{SUITE, resealed},
};

fn judge(log: &str, expectations: impl AsRef<[u8]>) -> Ran {
    Folder::new().write("e.toml", expectations).pipe(log, "check - --expect e.toml")
}

#[test]
fn what_is_wrong_absent_or_uncounted_exits_1_with_its_line() {
    let uncounted = resealed(|record| {
        if record.starts_with("L1D_CACHE_WB is") {
            "L1D_CACHE_WB is unsupported (no)".into()
        } else {
            record.into()
        }
    });
    for (expectations, message) in [
        (
            "[stores]\n\nL1D_CACHE = 53",
            "e.toml:3: stores lines=10 (core 0, EL1, cold): L1D_CACHE: expected 53, counted 52",
        ),
        ("[stores]\nL1D_CACHE = 'lines * 5'", "expected 50 (lines * 5), counted 52"),
        ("[stores]\nL1D_CACHE = { min = 53 }", "expected at least 53, counted 52"),
        ("[stores]\nL1D_CACHE = { about = 50, within = '3%' }", "expected 50 within 3%, counted 52"),
        ("[stores]\nL1D_CACHE = { about = 50, within = 1 }", "expected 50 within 1, counted 52"),
        (
            "[store]\nL1D_CACHE = 52",
            "e.toml:2: store: L1D_CACHE: the log has no kernel named store; did you mean stores?",
        ),
        ("[stores]\nL1I_CACHE = { min = 0 }", "but L1I_CACHE was not measured"),
        ("[stores]\nL1D_CACHE_WB = 0", "but L1D_CACHE_WB is unsupported (no)"),
        ("[stores]\nL1D_CACHE = { min = 'L1D_CACHE_WB' }", "cannot be judged: L1D_CACHE_WB is unsupported"),
        ("[stores]\nL1D_CACHE = { max = '1 / L1D_CACHE_REFILL_RD' }", "divides by zero"),
        ("[stores]\nL1D_CACHE = 'ways'", "the kernel has no parameter ways"),
        (
            "source = 'hardware'\n[stores]\nL1D_CACHE = 52",
            "e.toml:1: log: source: expected hardware, but the log is from model",
        ),
    ] {
        judge(&uncounted, expectations).exits(1, message);
    }
}

#[test]
fn a_malformed_file_exits_2_with_its_line() {
    let deep = format!("[a]\nb = {}", "[".repeat(5000));
    let long = format!("[a]\nr3 = '{}1'", "(".repeat(5000));
    for (expectations, message) in [
        ("", "e.toml:1: the file has no expectation"),
        ("# only\nsource = 'model'", "e.toml:1: the file has no expectation"),
        ("[stores]\nL1D_CACHE = 52\n[loads]", "e.toml:3: [loads] expects nothing"),
        ("[stores]\nL1D_CACHE = 52\nMEM_ACCESS 52", "e.toml:3: "),
        (
            "[stores]\nL1D_CACHE_WB_VICTM = 0",
            "e.toml:2: no event named L1D_CACHE_WB_VICTM; did you mean L1D_CACHE_WB_VICTIM?",
        ),
        ("[stores]\nL1D_CACHE = 'l1d_way'", "did you mean l1d_ways?"),
        ("[stores]\nL1D_CACHE = '1 +'", "e.toml:2: `1 +` is not a formula"),
        ("[stores]\nL1D_CACHE = { mni = 1 }", "did you mean min?"),
        ("[stores]\nL1D_CACHE = { about = 1 }", "do not go together"),
        ("[stores]\nL1D_CACHE = {}", "do not go together"),
        ("[stores]\nL1D_CACHE = nan", "no value to expect"),
        ("[stores]\nL1D_CACHE = 1\nl1d_cache = 2", "e.toml:3: L1D_CACHE is expected twice"),
        ("L1D_CACHE = 52", "must be under a [kernel] heading"),
        (
            "source = 'board'\n[stores]\nL1D_CACHE = 52",
            "e.toml:1: expected one of hardware, model, qemu, not `board`",
        ),
        (&deep, "e.toml:2: "),
        (&long, "longer than 256"),
    ] {
        judge(SUITE, expectations).exits(2, message);
    }
}

#[test]
fn letter_case_a_bom_and_crlf_make_no_difference() {
    judge(SUITE, "\u{feff}source = 'Model'\r\n[Stores]\r\nl1d_cache = 'Mem_Access + LINES - 10'\r\n")
        .exits(0, "2 of 2");
}

#[test]
fn one_file_serves_cores_with_other_caches() {
    let folder = Folder::new();
    folder.write("e.toml", "[write_eviction]\nL1D_CACHE_WB = 'lines * (8 - l1d_ways)'");
    for options in ["--cpu cortex-a72", "--cpu neoverse-n1 -p lines=12", "--l1d 96K:6"] {
        folder
            .run(&format!("run write_eviction -e l1d_cache_wb --expect e.toml {options}"))
            .exits(0, "1 of 1");
    }
}

#[test]
fn a_written_file_holds_for_its_log_catches_a_change_and_overwrites_nothing() {
    let folder = Folder::new();
    folder.write("log", SUITE).run("check log --write-expect e.toml").ok();
    folder.run("check log --expect e.toml").exits(0, "71 of 71");
    folder
        .pipe(resealed(|record| record.replace("is 241", "is 242")), "check - --expect e.toml")
        .exits(1, "expected 241, counted 242");
    folder.run("check log --write-expect e.toml").exits(2, "exists");
    folder.run("check log --junit ./log").exits(2, "would be overwritten");
    folder.run("run --expect e.toml --log e.toml").exits(2, "would be overwritten");
    folder
        .pipe(resealed(|record| record.replace("=model", "=hardware")), "check - --write-expect noisy.toml")
        .ok();
    assert!(folder.read("noisy.toml").contains("L1D_CACHE_REFILL = { min = 228, max = 254 }"));
}

#[test]
fn the_junit_report_is_valid_whatever_the_names_hold() {
    let folder = Folder::new();
    folder.write(
        "<&\">.toml",
        "[stores]\nL1D_CACHE = 52\n[\"a<b>&\\\"']]>\\u0000\\u001b\\uffffé\"]\nL1D_CACHE = 1",
    );
    folder.pipe(SUITE, "check - --expect '<&\">.toml' --junit junit.xml").exits(1, "1 of 2");
    let text = folder.read("junit.xml");
    let report = roxmltree::Document::parse(&text).unwrap();
    let cases: Vec<_> = report.descendants().filter(|node| node.has_tag_name("testcase")).collect();
    assert_eq!(
        cases.iter().map(|case| case.first_element_child().is_some()).collect::<Vec<_>>(),
        [false, true]
    );
    assert!(cases[1].attribute("classname").unwrap().starts_with("a<b>&\"']]>"));
    assert!(
        cases[1].first_element_child().unwrap().attribute("message").unwrap().starts_with("<&\">.toml:4: ")
    );
}

#[test]
fn a_formula_nests_and_fails_wherever_a_part_is_undefined() {
    judge(SUITE, "[stores]\nr3 = 'max(1, min(11, 20))'").exits(0, "1 of 1");
    for formula in ["max(L1D_CACHE_WB / L1D_CACHE_WB, 50)", "min(1/0, 50)"] {
        judge(SUITE, format!("[stores]\nr3 = {{ max = '{formula}' }}")).exits(1, "divides by zero");
    }
}

#[test]
fn a_written_file_passes_for_any_log_and_holds_each_point_of_a_sweep() {
    let folder = Folder::new();
    folder.write("k.S", ".global source\nsource: nop; ret");
    for (number, (line, expectations)) in [
        ("run stores -e cycles", 2),
        ("run k.S -e instructions", 2),
        ("run stores stores --core all --smp 2 -e instructions", 5),
        ("sweep stores -p lines=1..3 -e l1d_cache", 4),
    ]
    .into_iter()
    .enumerate()
    {
        folder.run(&format!("{line} --log log")).ok();
        folder.run(&format!("check log --write-expect {number}.toml")).ok();
        folder
            .run(&format!("check log --expect {number}.toml"))
            .exits(0, &format!("{expectations} of {expectations}"));
    }
    assert!(folder.read("3.toml").contains("[\"stores lines=2\"]\nL1D_CACHE = 12\n"));
    folder
        .run("sweep stores -p lines=1,2 -e l1d_cache --expect 3.toml")
        .exits(1, "stores lines=3: L1D_CACHE: the log has no such result");
}
