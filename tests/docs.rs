//! The docs' commands. Those in `console` blocks are run, and must print the lines that are shown,
//! in order; those in `sh` blocks need a board or install things, so only their options are checked.

use crate::harness::*;
use std::{fs, os::unix::fs::symlink, process::Command};

/// The text of each fenced block of one language.
fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(checkout(page)).unwrap();
    text.split(&format!("```{language}\n"))
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap().into())
        .collect()
}

/// Whether a line is a command that only `cargo xtask` has. Those are what runs these tests.
fn is_chore(line: &str) -> bool {
    ["test", "lint", "dist"].iter().any(|chore| line.starts_with(&format!("cargo xtask {chore}")))
}

fn follow(page: &str) {
    let folder = Folder::new();
    for shared in ["examples", "tests"] {
        symlink(checkout(shared), folder.path(shared)).unwrap();
    }
    let shell = |line: &str| {
        let script = format!(
            "baremeter() {{ '{PROGRAM}' \"$@\" $EXTRA; }}\n{}",
            line.replace("cargo xtask", "baremeter")
        );
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec 2>&1\n{script}")]).current_dir(folder.path(""));
        shell
    };
    // A file's block starts with its name in a comment.
    for text in [blocks(page, "toml"), blocks(page, "c")].concat() {
        folder.write(text.lines().next().unwrap().trim_start_matches(['#', '/', ' ']), &text);
    }
    let sessions = blocks(page, "console").concat();
    for step in format!("\n{sessions}").split("\n$ ").skip(1) {
        let end = step.find("\nEOF").map(|at| at + 4).or(step.find('\n')).unwrap_or(step.len());
        let (command, shown) = step.split_at(end);
        let ran = Ran::from(shell(command).output().unwrap());
        assert!(
            ran.status == Some(0) || shown.contains("error: ") || shown.contains(" fail"),
            "{page}: {command}\n{}",
            ran.out
        );
        let mut printed = ran.out.lines();
        for line in shown.lines().filter(|line| !matches!(line.trim(), "" | "...")) {
            assert!(
                printed.any(|printed| printed == line),
                "{page}: `{command}` does not print {line:?}:\n{}",
                ran.out
            );
        }
    }
    let unrun = blocks(page, "sh").concat();
    let ours: Vec<&str> = unrun
        .lines()
        .filter(|line| line.starts_with("baremeter ") || line.starts_with("cargo xtask "))
        .collect();
    for line in ours.iter().filter(|line| !is_chore(line)) {
        Ran::from(shell(line.split(" -- ").next().unwrap()).env("EXTRA", "--help").output().unwrap())
            .ok()
            .prints("Usage:");
    }
    assert!(!sessions.is_empty() || !ours.is_empty(), "{page} shows no command");
}

macro_rules! pages {
    ($($(#[$attribute:meta])* $name:ident: $page:literal,)+) => {
        $(#[test] $(#[$attribute])* fn $name() { follow($page); })+

        #[test]
        fn every_page_is_followed() {
            for page in fs::read_dir(checkout("docs")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()) {
                assert!(!page.ends_with(".md") || [$($page),+].contains(&&*format!("docs/{page}")), "{page}");
            }
        }
    };
}

pages! {
    the_readme_is_todays: "README.md",
    #[ignore = "needs Debian's g++-aarch64-linux-gnu"]
    the_guide_is_todays_with_gnu_libraries: "docs/guide.md",
    the_commands_page_is_todays: "docs/commands.md",
    the_kernels_page_is_todays: "docs/kernels.md",
    #[ignore = "needs a C compiler"]
    the_page_on_your_code_is_todays_with_c: "docs/your-code.md",
    #[ignore = "needs a C compiler"]
    the_page_on_several_cores_is_todays_with_c: "docs/several-cores.md",
    #[ignore = "needs a C compiler"]
    the_page_on_annotate_is_todays_with_c: "docs/annotate.md",
    #[ignore = "needs Debian's g++-aarch64-linux-gnu"]
    the_page_on_programs_is_todays_with_gnu_libraries: "docs/programs.md",
    the_page_on_suites_is_todays: "docs/suites.md",
    #[ignore = "needs a C compiler"]
    the_page_on_profiles_is_todays_with_c: "docs/profiles.md",
    the_l1d_page_is_todays: "docs/l1d.md",
    the_console_page_is_todays: "docs/console.md",
    the_ci_page_is_todays: "docs/ci.md",
    the_boards_page_is_todays: "docs/boards.md",
    the_cores_page_is_todays: "docs/cores.md",
    the_model_page_is_todays: "docs/model.md",
    the_architecture_page_is_todays: "docs/architecture.md",
    the_contributing_page_is_todays: "docs/contributing.md",
    the_library_page_is_todays: "docs/library.md",
    the_link_page_is_todays: "docs/link.md",
}
