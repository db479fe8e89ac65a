//! The GitHub Action: its script as GitHub would run it, and its files under `actionlint`.

use crate::harness::*;
use std::{env, fs, path::Path, process::Command};

const COMMIT: &str =
    "git -c user.name=test -c user.email=test@example.com commit --allow-empty --message change";

/// Commits the folder as it is, and runs the action's last step in a shallow clone of it.
fn commit_and_compare(origin: &Folder) -> (Ran, String) {
    origin.tool("git add --all");
    origin.tool(COMMIT);
    let runner = Folder::new();
    runner.tool(&format!("git clone --depth=1 'file://{}' clone", origin.path("").display()));
    let action = fs::read_to_string(checkout("action.yml")).unwrap();
    let path = format!("{}:{}", Path::new(PROGRAM).parent().unwrap().display(), env::var("PATH").unwrap());
    let mut bash = Command::new("bash");
    bash.args(["-eo", "pipefail", "-c", action.rsplit_once("run: |\n").unwrap().1])
        .current_dir(runner.path("clone"));
    bash.env("PATH", path).env("GITHUB_ACTION_PATH", checkout("")).env("RUNNER_TEMP", runner.path(""));
    bash.env("GITHUB_STEP_SUMMARY", runner.path("summary"));
    bash.envs([("SUITE", "ci/baremeter.toml"), ("BASE", "HEAD^1"), ("BUILD", "cp source k.S")]);
    (bash.output().unwrap().into(), runner.read("summary"))
}

#[test]
fn the_action_passes_the_change_that_adds_it_and_a_cure_and_fails_a_regression_and_a_crash() {
    let origin = Folder::new();
    origin.tool("git init");
    origin.tool(COMMIT);
    origin.write("ci/baremeter.toml", "fail-on = 'instructions>+1%'\n[bench.nops]\nkernel = '../k.S'\n");
    for (body, status, remark) in [
        (".rept 100; nop; .endr", 0, "nothing to compare"),
        (".rept 100; nop; .endr", 0, "Every limit holds"),
        (".rept 103; nop; .endr", 1, "+3.0%"),
        ("udf #0", 1, "undefined instruction"),
        ("nop", 0, "is new"),
    ] {
        let (ran, summary) = commit_and_compare(origin.write("source", format!(".global k\nk: {body}; ret")));
        ran.exits(status, "");
        assert!(summary.contains(remark), "{summary}");
    }
}

#[test]
#[ignore = "needs actionlint"]
fn the_action_and_the_example_workflow_are_valid_with_actionlint() {
    let read = |path: &str| fs::read_to_string(checkout(path)).unwrap();
    let example = read("examples/github-workflow.yml");
    let action = read("action.yml");
    // actionlint checks an action's description where a workflow uses it, but steps only in a workflow.
    let (head, steps) = action.split_once("runs:\n  using: composite\n").unwrap();
    let inputs =
        head.split_once("inputs:\n").unwrap().1.replace("    default:", "    type: string\n    default:");
    let indented =
        |text: &str, by: &str| text.lines().map(|line| format!("{by}{line}\n")).collect::<String>();
    let as_workflow = format!(
        "on:\n  workflow_call:\n    inputs:\n{}jobs:\n  steps_of_the_action:\n    runs-on: ubuntu-24.04\n{}",
        indented(&inputs, "    "),
        indented(steps, "  ")
    );
    let folder = Folder::new();
    folder.tool("git init");
    folder.write("action.yml", &action).write(".github/workflows/steps.yml", as_workflow);
    folder.write(".github/workflows/example.yml", &example);
    folder.write(".github/workflows/local.yml", example.replace("OWNER/baremeter@main", "./"));
    folder.tool("actionlint");
}
