//! `lint`: rustfmt, clippy with warnings denied for the host and for bare metal, and licences.

use crate::licences;
use anyhow::Result;
use baremeter::Outcome;
use baremeter_setup::{
    install, output,
    rust::{SOFT_FLOAT, Toolchain, cargo},
};
use std::{fs, process::Command};

/// Rust files that `cargo fmt` does not find: macros declare them, or they are built on demand.
const LOOSE_FILES: [&str; 3] = ["kernels", "examples", "cli/src/compile/support"];

pub fn run() -> Result<Outcome> {
    let checkout = crate::checkout();
    // rustup's minimal profile has neither.
    if ["fmt", "clippy"].iter().any(|tool| output(cargo().args([tool, "--version"])).is_err()) {
        install::with_leave("rustfmt or clippy", "rustup component add rustfmt clippy")?;
    }
    let target = Toolchain::find()?.target(SOFT_FLOAT)?;
    let mut steps =
        [cargo(), Command::new("rustfmt"), cargo(), target.cargo("clippy", &[]), target.cargo("clippy", &[])];
    let [format, loose, host, bare_metal, example] = &mut steps;
    format.args(["fmt", "--all", "--check"]);
    let files = LOOSE_FILES
        .iter()
        .flat_map(|folder| fs::read_dir(checkout.join(folder)))
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    loose
        .args(["--check", "--edition", "2024"])
        .args(files.filter(|path| path.extension().is_some_and(|kind| kind == "rs")));
    host.args(["clippy", "--workspace", "--all-targets"]);
    bare_metal.args(["-p", "baremeter-firmware", "-p", "baremeter-monitor", "-p", "baremeter-runtime"]);
    // By itself, since beside the firmware it would get `baremeter-pmu` with `alloc`.
    example.args(["-p", "baremeter-pmu", "-p", "baremeter-pmu-example"]);
    for clippy in [host, bare_metal, example] {
        clippy.args(["--quiet", "--locked", "--", "-D", "warnings"]);
    }
    let mut is_clean = true;
    for step in &mut steps {
        is_clean &= step.current_dir(checkout).status()?.success();
    }
    for problem in licences::problems(checkout)? {
        tell!("{problem}");
        is_clean = false;
    }
    tell!("Format, clippy and licences: {}.", if is_clean { "clean" } else { "FAILED" });
    Ok(if is_clean { Outcome::Passed } else { Outcome::Failed })
}
