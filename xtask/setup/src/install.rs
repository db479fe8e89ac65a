//! Installs what is missing, with leave: it asks on a terminal, goes ahead as root or in CI, and
//! otherwise prints the command.

use anyhow::{Context, Result, bail};
use nix::unistd::geteuid;
use std::{
    env,
    io::{self, IsTerminal},
    path::PathBuf,
    process::{Command, Stdio},
};

pub const QEMU: &str = "qemu-system-aarch64";

/// For each package manager, the commands that install QEMU.
const QEMU_PACKAGES: &[(&str, &[&str])] = &[
    ("apt-get", &["update", "install -y --no-install-recommends qemu-system-arm"]),
    ("dnf", &["install -y qemu-system-aarch64-core"]),
    ("pacman", &["-S --needed --noconfirm qemu-system-aarch64"]),
    ("zypper", &["install -y qemu-arm"]),
    ("apk", &["add qemu-system-aarch64"]),
    ("brew", &["install qemu"]),
];

/// Runs `script`, which is ours and never a user's text, to install `what`.
pub fn with_leave(what: &str, script: &str) -> Result<()> {
    let allowed = if io::stdin().is_terminal() && io::stderr().is_terminal() {
        eprint!("{what} is missing. Run `{script}`? [Y/n] ");
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)? > 0
            && matches!(answer.trim().to_lowercase().as_str(), "" | "y" | "yes")
    } else {
        geteuid().is_root() || env::var("CI").is_ok_and(|value| !matches!(value.as_str(), "" | "0" | "false"))
    };
    if !allowed {
        bail!("{what} is missing; install it with: {script}");
    }
    eprintln!("Installing {what}: {script}");
    // Standard input may be a log or console commands, which an installer must not eat.
    crate::run(Command::new("/bin/sh").args(["-c", script]).stdin(Stdio::null()))
        .with_context(|| format!("could not install {what} with `{script}`"))
}

/// The command that installs QEMU on this host.
pub fn qemu_command() -> Option<String> {
    let (manager, steps) = QEMU_PACKAGES.iter().find(|(manager, _)| which::which(manager).is_ok())?;
    let sudo = if geteuid().is_root() || *manager == "brew" { "" } else { "sudo " };
    Some(steps.iter().map(|step| format!("{sudo}{manager} {step}")).collect::<Vec<_>>().join(" && "))
}

/// The QEMU on PATH, installed first if need be.
pub fn qemu() -> Result<PathBuf> {
    if which::which(QEMU).is_err() {
        let script = qemu_command().with_context(|| {
            format!("{QEMU} is missing; install QEMU 7.2 or later, or name one with --qemu")
        })?;
        with_leave("QEMU", &script)?;
    }
    which::which(QEMU).with_context(|| format!("{QEMU} is not on PATH; name it with --qemu"))
}
