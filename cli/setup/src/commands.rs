//! Runs other programs, and shows their commands to a user who asks.

use crate::tell;
use anyhow::{Context, Result, ensure};
use std::{
    ffi::OsStr,
    io,
    process::{Command, ExitStatus},
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// Starts a command and waits for it.
pub type Runner = fn(&mut Command) -> io::Result<ExitStatus>;

static IS_VERBOSE: AtomicBool = AtomicBool::new(false);
static BUILD_RUNNER: OnceLock<Runner> = OnceLock::new();

/// From now on [`show`] prints.
pub fn be_verbose() {
    IS_VERBOSE.store(true, Relaxed);
}

/// Prints the command as a shell would take it, if the user has asked for that.
pub fn show(command: &Command) {
    if !IS_VERBOSE.load(Relaxed) {
        return;
    }
    let quoted = |text: &OsStr| shlex::try_quote(&text.to_string_lossy()).unwrap_or_default().into_owned();
    let mut words = Vec::new();
    if let Some(folder) = command.get_current_dir() {
        words.push(format!("cd {} &&", quoted(folder.as_os_str())));
    }
    for (name, value) in command.get_envs() {
        words.extend(value.map(|value| format!("{}={}", name.display(), quoted(value))));
    }
    words.push(quoted(command.get_program()));
    words.extend(command.get_args().map(quoted));
    tell!("+ {}", words.join(" "));
}

fn show_and_wait(command: &mut Command) -> io::Result<ExitStatus> {
    show(command);
    command.status()
}

fn run_with(runner: Runner, command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let status = runner(command.stdout(io::stderr())).with_context(|| format!("cannot start {name}"))?;
    ensure!(status.success(), "{name} failed ({status})");
    Ok(())
}

/// Runs a command to its end. Its output goes to standard error, since ours is for results.
pub fn run(command: &mut Command) -> Result<()> {
    run_with(show_and_wait, command)
}

/// Has `runner` start each [`build`], so that the caller can end it at a signal.
pub fn run_builds_with(runner: Runner) {
    BUILD_RUNNER.get_or_init(|| runner);
}

/// As [`run`], for a command that may be ended half-way, which an installer may not.
pub fn build(command: &mut Command) -> Result<()> {
    run_with(BUILD_RUNNER.get().copied().unwrap_or(show_and_wait), command)
}

/// Runs a command and returns what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    show(command);
    let name = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot start {name}"))?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}
