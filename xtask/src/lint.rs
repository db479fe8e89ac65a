//! `lint`: rustfmt, clippy with warnings denied for the host and for bare metal, and licences.

use crate::licences;
use anyhow::Result;
use baremeter::Conclusion;
use baremeter_setup::{
    install, output,
    rust::{SOFT_FLOAT, Toolchain, cargo},
};
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

/// Rust files that `cargo fmt` does not find: macros declare them, or they are built on demand.
const LOOSE_FILES: [&str; 3] = ["kernels", "examples", "cli/src/compile/support"];

/// With what they depend on, these are all the code that runs on bare metal.
const FOR_BARE_METAL: [&str; 6] = [
    "baremeter-firmware",
    "baremeter-monitor",
    "baremeter-pmu",
    "baremeter-pmu-example",
    "baremeter-runtime",
    "baremeter-uefi",
];
const STRICTLY: [&str; 5] = ["--quiet", "--locked", "--", "-D", "warnings"];

fn loose_files(checkout: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for folder in LOOSE_FILES {
        for entry in fs::read_dir(checkout.join(folder))? {
            files.push(entry?.path());
        }
    }
    files.retain(|path| path.extension().is_some_and(|kind| kind == "rs"));
    Ok(files)
}

pub fn run() -> Result<Conclusion> {
    let checkout = crate::checkout();
    // rustup's minimal profile has neither.
    if ["fmt", "clippy"].iter().any(|tool| output(cargo().args([tool, "--version"])).is_err()) {
        install::with_leave("rustfmt or clippy", "rustup component add rustfmt clippy")?;
    }
    let target = Toolchain::find()?.target(SOFT_FLOAT)?;
    let mut format = cargo();
    format.args(["fmt", "--all", "--check"]);
    let mut format_loose = Command::new("rustfmt");
    format_loose.args(["--check", "--edition", "2024"]).args(loose_files(checkout)?);
    let mut host = cargo();
    host.args(["clippy", "--workspace", "--all-targets"]).args(STRICTLY);
    let mut bare_metal = target.cargo("clippy", &[]);
    for package in FOR_BARE_METAL {
        bare_metal.args(["--package", package]);
    }
    bare_metal.args(STRICTLY);

    let mut is_clean = true;
    for mut step in [format, format_loose, host, bare_metal] {
        is_clean &= step.current_dir(checkout).status()?.success();
    }
    for problem in licences::problems(checkout)? {
        tell!("{problem}");
        is_clean = false;
    }
    tell!("Format, clippy and licences: {}.", if is_clean { "clean" } else { "FAILED" });
    Ok(if is_clean { Conclusion::Passed } else { Conclusion::Failed })
}
