//! The example workflow's script, run as GitHub would run it.

use crate::harness::*;
use std::{env, path::Path, process::Command};

const WORKFLOW: &str = include_str!("../examples/github-workflow.yml");

/// Commits the folder as it is, and runs the step that compares it with the commit before.
fn commit_and_compare(folder: &Folder) -> (Ran, String) {
    folder.tool("git add --all");
    folder.tool("git -c user.name=test -c user.email=test@example.com commit --allow-empty --message change");
    let step = WORKFLOW.split_once("Measure and compare\n        run: |\n").unwrap().1;
    let script: Vec<&str> = step.lines().take_while(|line| line.starts_with("          ")).collect();
    let temporary = Folder::new();
    let path = format!("{}:{}", Path::new(PROGRAM).parent().unwrap().display(), env::var("PATH").unwrap());
    let mut bash = Command::new("bash");
    bash.args(["-eo", "pipefail", "-c", &script.join("\n")]).current_dir(folder.path("")).env("PATH", path);
    bash.env("KERNELS", "k.S")
        .env("RUNNER_TEMP", temporary.path(""))
        .env("GITHUB_STEP_SUMMARY", temporary.path("summary"));
    (bash.output().unwrap().into(), temporary.read("summary"))
}

#[test]
fn it_passes_the_pull_request_that_adds_it_and_fails_a_regression() {
    let folder = Folder::new();
    folder.tool("git init");
    folder.tool("git -c user.name=test -c user.email=test@example.com commit --allow-empty --message first");
    for (nops, status, remark) in
        [(100, 0, "nothing to compare"), (100, 0, "Every limit holds"), (103, 1, "+3.0%")]
    {
        let (ran, summary) =
            commit_and_compare(folder.write("k.S", format!(".global k\nk: .rept {nops}; nop; .endr; ret")));
        ran.exits(status, "");
        assert!(summary.contains(remark), "{summary}");
    }
}
