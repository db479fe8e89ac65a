//! `test`: sets everything up, then runs the lints and the tests.
//!
//! A test that needs more than Rust and QEMU is `#[ignore]`d and has the need in its name. It runs
//! here when the need is met, and is named as not run when it is not.

use crate::lint;
use anyhow::{Result, ensure};
use baremeter::Conclusion;
use baremeter_setup::{
    install,
    rust::{HARD_FLOAT, Toolchain, cargo},
};
use std::{env, path::Path};

#[derive(clap::Args)]
pub struct Options {
    /// Only the tests whose name holds one of these, and no lints
    filters: Vec<String>,
    /// Fail if any test cannot run, as CI does
    #[arg(long)]
    all: bool,
}

/// Each mark in a test's name, whether it is met, and what would meet it.
fn needs() -> [(&'static str, bool, &'static str); 19] {
    let is_set = |name| env::var_os(name).is_some();
    let u_boot = env::var_os("BAREMETER_U_BOOT").unwrap_or("/usr/lib/u-boot/qemu_arm64/u-boot.bin".into());
    let edk2 = env::var_os("BAREMETER_EDK2").unwrap_or("/usr/share/qemu-efi-aarch64/QEMU_EFI.fd".into());
    [
        ("_with_c", baremeter::c_compiler().is_ok(), "clang or an AArch64 gcc on PATH"),
        (
            "_with_u_boot",
            Path::new(&u_boot).exists(),
            "Debian's u-boot-qemu, or BAREMETER_U_BOOT naming its u-boot.bin",
        ),
        (
            "_with_edk2",
            Path::new(&edk2).exists(),
            "Debian's qemu-efi-aarch64, or BAREMETER_EDK2 naming its QEMU_EFI.fd",
        ),
        ("_with_ser2net", Path::new("/usr/sbin/ser2net").exists(), "Debian's ser2net"),
        (
            "_with_disk_tools",
            ["/usr/sbin/mke2fs", "/usr/bin/mkimage"].iter().all(|tool| Path::new(tool).exists()),
            "Debian's e2fsprogs and u-boot-tools",
        ),
        ("_with_llvm_mca", which::which("llvm-mca-19").is_ok(), "Debian's llvm-19"),
        ("_with_chromium", which::which("chromium").is_ok(), "Debian's chromium"),
        ("_with_valgrind", which::which("callgrind_annotate").is_ok(), "Debian's valgrind"),
        (
            "_with_linux",
            is_set("BAREMETER_LINUX"),
            "BAREMETER_LINUX naming a script that packs an arm64 Linux guest",
        ),
        ("_with_qemu_10", is_set("BAREMETER_QEMU_10"), "BAREMETER_QEMU_10 naming a QEMU 10"),
        ("_with_qemu_11", is_set("BAREMETER_QEMU_11"), "BAREMETER_QEMU_11 naming a QEMU 11.1"),
        (
            "_with_gnu_libraries",
            which::which("aarch64-linux-gnu-g++").is_ok(),
            "Debian's g++-aarch64-linux-gnu",
        ),
        ("_with_qemu_user", which::which("qemu-aarch64").is_ok(), "Debian's qemu-user"),
        (
            "_with_debian_programs",
            is_set("BAREMETER_DEBIAN"),
            "BAREMETER_DEBIAN naming a folder that .ci/debian-programs has made",
        ),
        (
            "_with_rust_for_linux",
            Toolchain::find().and_then(|rust| rust.linux_target()).is_ok(),
            "Rust's target aarch64-unknown-linux-musl",
        ),
        ("_with_actionlint", which::which("actionlint").is_ok(), "conda-forge's actionlint on PATH"),
        ("_at_length", is_set("BAREMETER_LONG"), "BAREMETER_LONG=1, since together they take many minutes"),
        ("_with_crates", is_set("BAREMETER_FETCH"), "BAREMETER_FETCH=1, which lets them download crates"),
        (
            "_with_data",
            is_set("BAREMETER_DATA"),
            "BAREMETER_DATA naming a folder with arm-pmu-data/ and dtb/",
        ),
    ]
}

pub fn run(options: &Options) -> Result<Conclusion> {
    let checkout = crate::checkout();
    let unmet = needs().into_iter().filter(|need| !need.1).collect::<Vec<_>>();
    let not_run: Vec<String> = unmet
        .iter()
        .map(|(mark, _, need)| format!("NOT RUN: the tests named *{mark}*, which need {need}"))
        .collect();
    ensure!(!options.all || unmet.is_empty(), "{}", not_run.join("\n"));
    if env::var_os("BAREMETER_QEMU").is_none() {
        install::qemu()?;
    }
    Toolchain::find()?.target(HARD_FLOAT)?;
    baremeter::Parts::get()?;
    baremeter::Parts::uefi_loader()?;
    if options.filters.is_empty() && lint::run()? == Conclusion::Failed {
        return Ok(Conclusion::Failed);
    }
    let mut tests = cargo();
    // With the features of `cargo xtask`, so that no test needs an embedded build.
    tests.current_dir(checkout).args([
        "test",
        "--locked",
        "--no-default-features",
        "--no-fail-fast",
        "--",
        "--include-ignored",
    ]);
    let passed = tests
        .args(&options.filters)
        .args(unmet.iter().flat_map(|need| ["--skip", need.0]))
        .status()?
        .success();
    for line in not_run.iter() {
        tell!("{line}");
    }
    Ok(if passed { Conclusion::Passed } else { Conclusion::Failed })
}
