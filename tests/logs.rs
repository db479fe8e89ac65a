//! `check` and `diff` on logs as labs save them, and as serial lines damage them.

use crate::harness::*;
use baremeter_protocol::wire::{Chain, seal};
use std::{io::Write, process::Stdio};

pub const SUITE: &str = include_str!("fixtures/v1/suite.log");
const MIXED: &str = include_str!("fixtures/v1/mixed.log");

fn check(log: impl AsRef<[u8]>) -> Ran {
    Folder::new().pipe(log, "check -")
}

fn each_line(edit: impl Fn(&str) -> String) -> Vec<u8> {
    SUITE.lines().map(edit).collect::<String>().into()
}

/// The number of the first line of the suite's log that starts with `start`.
fn line_of(start: &str) -> usize {
    SUITE.lines().position(|line| line.starts_with(start)).unwrap() + 1
}

/// A log that is whole, with the suite's records after `edit`.
pub fn resealed(edit: impl Fn(&str) -> String) -> String {
    let mut chain = Chain::default();
    SUITE
        .lines()
        .filter_map(|line| line.rsplit_once(" |"))
        .map(|(record, _)| seal(&mut chain, edit(record)) + "\n")
        .collect()
}

#[test]
fn version_1_logs_and_expectations_are_still_read_whole() {
    let folder = Folder::new();
    folder.write("suite.toml", include_str!("fixtures/v1/suite.toml"));
    let suite = folder
        .pipe(SUITE, "check - --expect suite.toml --format json")
        .exits(0, "9 of 9 expectations hold")
        .json();
    assert_eq!(counts(&suite, "L1D_CACHE_REFILL"), [11, 1, 31, 31, 241]);
    let mixed = folder.pipe(MIXED, "check - --format json").ok().json();
    assert_eq!(values(&mixed, "L1I_CACHE"), [0.125, 0.125]);
    let result = &mixed["results"][1];
    assert_eq!(
        (result["core"].as_i64(), result["el"].as_i64(), result["params"]["x1"].as_i64()),
        (Some(1), Some(0), Some(7))
    );
    assert_eq!(
        [&result["events"]["CPU_CYCLES"]["status"], &result["events"]["L1D_CACHE_RD"]["status"]],
        ["estimated", "unsupported"]
    );
}

#[test]
fn a_live_run_and_its_saved_log_give_the_same_report() {
    let folder = Folder::new();
    let live = folder.run("run stores chase --core all --log out/uart.log").ok();
    assert_eq!(folder.run("check out/uart.log").ok().out, live.out);
    assert!(folder.read("out/uart.log").contains("\r\nL1D_CACHE_REFILL is 11 "));
}

#[test]
fn every_way_of_saving_a_log_gives_the_clean_result() {
    let noise = b"\xff\xfe\x00\x9b\x1b[U-Boot 2024.01\r\nHit any key: 2\x08\x08 0 |\r\n\x80";
    let clean = check(SUITE).ok().out;
    for (how, log) in [
        ("LF", each_line(|line| format!("{line}\n"))),
        ("CR", each_line(|line| format!("{line}\r"))),
        ("doubled CR", each_line(|line| format!("{line}\r\r\n"))),
        ("minicom", each_line(|line| format!("[2026-03-01 12:00:01.123] {line}\r\n"))),
        ("grabserial", each_line(|line| format!("[1.204311 0.000210] {line}\n"))),
        ("GitHub Actions", each_line(|line| format!("job\tstep\t2026-03-01T12:00:01.1234567Z {line}  \n"))),
        ("colour", each_line(|line| format!("\x1b[32m{}\x1b[0m\r\n", line.replace(" is ", " is \x1b[1m")))),
        ("BOM", format!("\u{feff}{SUITE}").into()),
        ("UTF-16", format!("\u{feff}{SUITE}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("noise", [noise, SUITE.as_bytes(), noise].concat()),
        ("no last newline", SUITE[..SUITE.find("\r\nCounts come").unwrap()].into()),
        ("other boots first", [MIXED, &SUITE[..900], SUITE].concat().into()),
    ] {
        assert_eq!(check(log).ok().out, clean, "{how}");
    }
}

#[test]
fn damage_exits_3_and_names_the_line_even_where_an_expectation_would_fail() {
    let folder = Folder::new();
    let line = line_of("L1D_CACHE is 122");
    folder.write("e.toml", "[read_access]\nL1D_CACHE = 5");
    let record = SUITE.lines().nth(line - 1).unwrap();
    let earlier_boot = resealed(|record| record.replace("is 52", "is 53"));
    for log in [
        SUITE.replacen("is 122", "is 12", 1),
        SUITE.replacen("is 122", "is 172", 1),
        SUITE.replacen("is 122", "is 1[  3.2] usb 1-1: new device\r\n22", 1),
        SUITE.replacen(&format!("{record}\r\n"), "", 1),
        SUITE.replacen(
            record,
            earlier_boot.lines().find(|line| line.starts_with("L1D_CACHE is 122")).unwrap(),
            1,
        ),
        SUITE[..SUITE.find(record).unwrap() + 20].into(),
    ] {
        let ran = folder.pipe(log, "check - --expect e.toml --junit junit.xml").exits(3, "line ");
        assert!(
            [line, line + 1].iter().any(|line| ran.err.contains(&format!("line {line}:")))
                && ran.out.is_empty(),
            "{ran:?}"
        );
        assert!(folder.read("junit.xml").contains("errors=\"1\""));
    }
}

#[test]
fn only_the_last_boot_is_judged() {
    check([SUITE, &SUITE[..SUITE.find("baremeter-log").unwrap()]].concat()).exits(3, "no run follows");
    check([SUITE, "baremeter stopped: panic at x.rs:1\r\n"].concat()).exits(3, "panic at x.rs:1");
    check("U-Boot 2024.01\n=> ").exits(3, "no baremeter record");
    check("").exits(3, "no baremeter record");
    check(resealed(|record| record.replace("baremeter-log 1", "baremeter-log 2")))
        .exits(3, "format version 2");
    run("check missing.log").exits(2, "cannot read missing.log");
}

#[test]
#[ignore = "is long, and needs /proc"]
fn half_a_gigabyte_with_an_endless_line_is_checked_in_under_50_mib_at_length() {
    let mut child = Folder::new()
        .command("check -")
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = child.stdin.take().unwrap();
    let endless = [b'x'; 1 << 20];
    let boots = SUITE.repeat((1 << 20) / SUITE.len());
    for _ in 0..400 {
        input.write_all(&endless).unwrap();
    }
    for _ in 0..100 {
        input.write_all(boots.as_bytes()).unwrap();
    }
    assert!(peak_memory_mib(child.id()) < 50);
    drop(input);
    Ran::from(child.wait_with_output().unwrap()).ok().prints("L1D_CACHE_REFILL is 241");
}

#[test]
fn diff_finds_changed_values_sources_and_missing_results() {
    let folder = Folder::new();
    folder.write("a", SUITE).write("b", resealed(|record| record.replace("REFILL is 241", "REFILL is 244")));
    folder.write("hardware", resealed(|record| record.replace("=model", "=hardware")));
    folder
        .write("renamed", resealed(|record| record.replace("kernel loads", "kernel other")))
        .write("cut", &SUITE[..2000]);
    folder.run("diff a a").ok().prints("No difference in 5 results");
    let found = folder.run("diff a b --format json").exits(1, "").json();
    assert_eq!(
        [&found["differences"][0]["event"], &found["differences"][0]["change"]],
        ["L1D_CACHE_REFILL", "+1.2%"]
    );
    for (within, status) in [("2%", 0), ("1%", 1), ("3", 0), ("2", 1), ("two", 2)] {
        folder.run(&format!("diff a b --within {within}")).exits(status, "");
    }
    folder.run("diff a hardware").exits(1, "").prints("hardware");
    folder.run("diff a renamed --within 50%").exits(1, "").prints("absent");
    folder.run("diff a cut").exits(3, "cut, line");
}

#[test]
fn text_from_a_log_stays_text_in_csv() {
    let log = resealed(|record| record.replace("cpu=neoverse-n2", "cpu==cmd,x"));
    Folder::new().pipe(log, "check - --format csv").ok().prints(",\"'=cmd,x\",");
}

#[test]
fn a_record_of_a_later_release_is_passed_over_unless_it_forbids_that() {
    let with = |kind: &str| {
        resealed(
            |record| if record.starts_with("L2D_CACHE_RD") { format!("{kind} 1 2") } else { record.into() },
        )
    };
    check(with("place")).ok().prints("L1D_CACHE_REFILL is 241");
    check(with("!scale")).exits(3, "only a later baremeter reads");
}
