//! What a person sees on a terminal of 80 columns, and that pipes and files get none of it.

use crate::{harness::*, serial::terminal};
use std::{io::Read, process::Command};

const WIDTH: u16 = 80;
const ESCAPE: char = '\x1b';
const RED: &str = "\x1b[31m";
const GREEN: &str = "\x1b[32m";

/// What the command writes to a terminal. That is its standard output or, with `is_stderr`, its standard error.
fn through_terminal(mut command: Command, is_stderr: bool) -> String {
    let (name, mut ours, theirs) = terminal();
    Folder::new().tool(&format!("stty -F {name} rows 24 cols {WIDTH}"));
    let others = tempfile::tempfile().unwrap();
    if is_stderr {
        command.stderr(theirs).stdout(others);
    } else {
        command.stdout(theirs).stderr(others);
    }
    let _running = Running(command.spawn().unwrap());
    // It holds our copy of the other end. Once the last is closed, Linux ends the reading with an error.
    drop(command);
    let mut bytes = Vec::new();
    ours.read_to_end(&mut bytes).ok();
    String::from_utf8(bytes).unwrap().replace("\r\n", "\n")
}

fn in_colour(folder: &Folder, line: &str) -> Command {
    let mut command = folder.command(line);
    command.env("TERM", "xterm").env_remove("NO_COLOR").env_remove("CLICOLOR");
    command
}

/// Standard output without colour, of which no line is too long.
#[track_caller]
fn shown(folder: &Folder, line: &str) -> String {
    let text = strip_ansi_escapes::strip_str(through_terminal(in_colour(folder, line), false));
    assert!(
        !text.is_empty() && text.lines().all(|line| line.chars().count() <= WIDTH.into()),
        "{line}:\n{text}"
    );
    text
}

/// `small.log` and `large.log`, in which a loop of two instructions goes round 1000 and 600,000 times.
fn with_logs() -> Folder {
    let folder = Folder::new();
    for (name, rounds) in [("small", 1000), ("large", 600_000)] {
        let source = format!(
            ".global a_loop_with_a_long_name\na_loop_with_a_long_name: ldr x1, ={rounds}\n1: subs x1, x1, #1\nb.ne 1b\nret"
        );
        folder.write("k.S", source).run(&format!("run k.S --log {name}.log")).ok();
    }
    folder
}

#[test]
fn counts_have_separators_and_lose_nothing_to_the_width() {
    let folder = with_logs();
    for line in ["check large.log", "check large.log --format table", "run k.S --cpu cortex-a53,cortex-a72"] {
        assert!(shown(&folder, line).contains("1,200,001"), "{line}");
    }
    assert!(shown(&folder, "annotate k.S -e instructions").contains("600,000  50.0%"));
    let gate = shown(&folder, "diff small.log large.log --fail-on 'instructions>+1%'");
    let row = gate.lines().find(|line| line.starts_with("  INST_RETIRED")).unwrap();
    assert!(
        row.split_whitespace().take(4).eq(["INST_RETIRED", "2,001", "1,200,001", "+59,870.1%"]),
        "{gate}"
    );
    assert!(gate.contains("~ marks an estimate.") && !gate.contains("(estimated)"), "{gate}");
    assert!(gate.contains("\na_loop_with_a_long_name (core 0, EL1, cold)\n"), "{gate}");

    let wide = "sweep chase -p size=64K,128K -e @l1d,@l2 --format table";
    let table = shown(&folder, wide);
    assert!(
        table.contains("\n131072") && table.contains("2,048"),
        "a parameter stays as it is typed:\n{table}"
    );
    for event in folder.run(wide).out.split_whitespace().filter(|word| word.starts_with('L')) {
        assert!(table.split_whitespace().any(|word| word == event), "{event} is lost:\n{table}");
    }
}

#[test]
fn every_kind_of_page_fits() {
    let folder = Folder::new();
    for line in [
        "list",
        "events",
        "doctor",
        "run chase -e @topdown,@mix,@l1d,bus_cycles",
        "sweep chase -p size=32K..128K -e @l1d",
        "annotate chase --listing",
        "probe --opcode 9b020c20",
    ] {
        shown(&folder, line);
    }
}

#[test]
fn pipes_files_and_formats_for_programs_are_as_without_a_terminal() {
    let folder = with_logs();
    for command in ["check large.log", "diff small.log large.log --fail-on 'instructions>+1%'"] {
        for format in ["json", "csv", "markdown"] {
            let line = format!("{command} --format {format}");
            assert_eq!(through_terminal(in_colour(&folder, &line), false), folder.run(&line).out, "{line}");
        }
    }
    let piped = Ran::from(in_colour(&folder, "check large.log").env("CLICOLOR_FORCE", "1").output().unwrap());
    assert!(!piped.prints("\nINST_RETIRED is 1200001\n").out.contains(ESCAPE));

    folder.write("e.toml", "[a_loop_with_a_long_name]\nINST_RETIRED = 5000");
    shown(&folder, "check large.log --expect e.toml --html page.html --junit junit.xml");
    for file in ["page.html", "junit.xml"].map(|name| folder.read(name)) {
        assert!(file.contains("1200001") && !file.contains("1,200") && !file.contains(ESCAPE), "{file}");
    }
}

#[test]
fn verdicts_and_errors_have_colour_unless_that_is_turned_off() {
    let folder = with_logs();
    folder.write("e.toml", "[a_loop_with_a_long_name]\nINST_RETIRED = 2001");
    for (line, is_stderr, wanted) in [
        ("check small.log --expect e.toml", true, format!("{GREEN}1 of 1 expectations hold.")),
        ("check large.log --expect e.toml", true, format!("{RED}1 of 1 expectations failed.")),
        ("check absent.log", true, format!("{RED}error:")),
        ("diff small.log large.log --fail-on 'instructions>+1%'", false, format!("{RED}INST_RETIRED")),
        (
            "diff large.log small.log --fail-on 'instructions>+1%'",
            false,
            format!("{GREEN}Every limit holds."),
        ),
    ] {
        let coloured = through_terminal(in_colour(&folder, line), is_stderr);
        assert!(coloured.contains(&wanted), "{line}: {coloured:?}");
        for (name, value) in [("NO_COLOR", "1"), ("CLICOLOR", "0"), ("TERM", "dumb")] {
            let mut command = in_colour(&folder, line);
            // Some libraries take `CI` to mean that any terminal can show colour.
            command.env(name, value).env("CI", "true");
            assert_eq!(
                through_terminal(command, is_stderr),
                strip_ansi_escapes::strip_str(&coloured),
                "{name}"
            );
        }
    }
}
