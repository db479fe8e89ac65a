//! Installs what is missing, with leave: it asks on a terminal, goes ahead as root or in CI, and
//! otherwise prints the command. It never removes a package.

use crate::{tell, tell_partly, unpack};
use anyhow::{Context, Result, bail};
use nix::unistd::geteuid;
use std::{
    env,
    io::{self, IsTerminal},
    path::PathBuf,
    process::{Command, Stdio},
};

pub const QEMU: &str = "qemu-system-aarch64";
const APT_INSTALL: &str = "install -y --no-install-recommends qemu-system-arm";

/// For each package manager, the commands that install QEMU.
const QEMU_PACKAGES: &[(&str, &[&str])] = &[
    ("apt-get", &["update", APT_INSTALL]),
    ("dnf", &["install -y qemu-system-aarch64-core"]),
    ("pacman", &["-S --needed --noconfirm qemu-system-aarch64"]),
    ("zypper", &["install -y qemu-arm"]),
    ("apk", &["add qemu-system-aarch64"]),
    ("brew", &["install qemu"]),
];

fn get_leave(what: &str, script: &str) -> Result<()> {
    let allowed = if io::stdin().is_terminal() && io::stderr().is_terminal() {
        tell_partly(format_args!("{what} is missing. Run `{script}`? [Y/n] "));
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)? > 0
            && matches!(answer.trim().to_lowercase().as_str(), "" | "y" | "yes")
    } else {
        geteuid().is_root() || env::var("CI").is_ok_and(|value| !matches!(value.as_str(), "" | "0" | "false"))
    };
    if !allowed {
        bail!("{what} is missing; install it with: {script}");
    }
    tell!("Installing {what}: {script}");
    Ok(())
}

fn run_script(what: &str, script: &str) -> Result<()> {
    // Standard input may be a log or console commands, which an installer must not eat.
    crate::run(Command::new("/bin/sh").args(["-c", script]).stdin(Stdio::null()))
        .with_context(|| format!("could not install {what} with `{script}`"))
}

/// Runs `script`, which is ours, with any other text in it quoted, to install `what`.
pub fn with_leave(what: &str, script: &str) -> Result<()> {
    get_leave(what, script)?;
    run_script(what, script)
}

/// What apt would do to install QEMU.
struct AptPlan {
    added: Vec<String>,
    removed: Vec<String>,
}

impl AptPlan {
    fn simulate() -> Self {
        let plan = crate::output(Command::new("apt-get").args(APT_INSTALL.split(' ')).arg("--simulate"));
        let plan = plan.unwrap_or_default();
        let packages = |action: &str| {
            let lines = plan.lines().filter_map(|line| line.strip_prefix(action));
            lines.filter_map(|line| line.split_whitespace().next()).map(String::from).collect()
        };
        Self { added: packages("Inst "), removed: packages("Remv ") }
    }
}

/// The commands that install QEMU on this host.
fn qemu_steps() -> Option<Vec<String>> {
    let (manager, steps) = QEMU_PACKAGES.iter().find(|(manager, _)| which::which(manager).is_ok())?;
    let sudo = if geteuid().is_root() || *manager == "brew" { "" } else { "sudo " };
    Some(steps.iter().map(|step| format!("{sudo}{manager} {step}")).collect())
}

/// The same, as one line for a shell.
pub fn qemu_command() -> Option<String> {
    qemu_steps().map(|steps| steps.join(" && "))
}

fn install_qemu() -> Result<()> {
    let steps = qemu_steps()
        .with_context(|| format!("{QEMU} is missing; install QEMU 7.2 or later, or name one with --qemu"))?;
    for (index, step) in steps.iter().enumerate() {
        // Asked before each step, since apt may have no plan until its lists are updated. The other
        // package managers stop where they would have to remove something.
        let plan = AptPlan::simulate();
        if !plan.removed.is_empty() && index > 0 {
            return unpack_beside(&plan);
        }
        if !plan.removed.is_empty() && unpack_beside(&plan).is_ok() {
            return Ok(()); // Otherwise apt's lists may be out of date.
        }
        if index == 0 {
            get_leave("QEMU", &steps.join(" && "))?;
        }
        // Another run may have installed it while we asked.
        if find_qemu().is_none() {
            run_script("QEMU", step)?;
        }
    }
    Ok(())
}

fn unpack_beside(plan: &AptPlan) -> Result<()> {
    tell!(
        "Installing QEMU would remove {}, so it goes into your cache folder instead.",
        plan.removed.join(", ")
    );
    unpack::qemu(&plan.added).context("could not unpack QEMU; name one with --qemu")
}

/// The QEMU on PATH, or else the one that has been unpacked.
pub fn find_qemu() -> Option<PathBuf> {
    which::which(QEMU).ok().or_else(|| unpack::launcher().ok().filter(|launcher| launcher.exists()))
}

/// The same, installed first if need be.
pub fn qemu() -> Result<PathBuf> {
    if find_qemu().is_none() {
        install_qemu()?;
    }
    find_qemu().with_context(|| format!("{QEMU} is not on PATH; name it with --qemu"))
}
