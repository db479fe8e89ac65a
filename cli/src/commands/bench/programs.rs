//! Times whole programs: this one, a QEMU that only powers off, and cachegrind.

use super::best_of_two;
use crate::{
    process::{self, write_scratch},
    targets::{QemuOptions, qemu::Launch},
};
use anyhow::Result;
use baremeter_model::{profile::Profile, trace::qemu::executor};
use baremeter_setup::{output, rust::CROSS_GCC};
use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Instant,
};

/// PSCI's SYSTEM_OFF: `mov x0, #8; movk x0, #0x8400, lsl #16; hvc #0`.
const POWER_OFF: [u32; 3] = [0xd280_0100, 0xf2b0_8000, 0xd400_0002];

fn seconds(command: &mut Command) -> Result<f64> {
    best_of_two(|| {
        let started = Instant::now();
        output(command.stdin(Stdio::null())).map(|_| started.elapsed().as_secs_f64())
    })
}

pub fn boot_and_power_off(qemu: &QemuOptions) -> Result<f64> {
    let guest = write_scratch(&process::scratch()?, "off", POWER_OFF.map(u32::to_le_bytes).concat())?;
    let mut command = Launch::new(qemu)?.command;
    command
        .args(["-machine", "virt", "-m", "256M", "-cpu", &executor(&Profile::usual()), "-kernel"])
        .arg(guest);
    seconds(&mut command)
}

/// This program, with these words and then the `kernel`.
pub fn baremeter(words: &str, kernel: Option<&OsStr>, qemu: &QemuOptions) -> Result<f64> {
    let mut command = Command::new(env::current_exe()?);
    command.envs(qemu.qemu.iter().map(|path| ("BAREMETER_QEMU", path)));
    seconds(command.args(words.split(' ')).args(kernel))
}

/// A static Linux program that prints a line. `None` without the cross compiler.
pub fn static_hello(folder: &Path) -> Result<Option<PathBuf>> {
    let source =
        write_scratch(folder, "hello.c", "#include <stdio.h>\nint main(void) { puts(\"hello\"); }\n")?;
    let program = source.with_extension("");
    let built = output(Command::new(CROSS_GCC).args(["-O2", "-static", "-o"]).arg(&program).arg(source));
    Ok(built.ok().map(|_| program))
}

/// A C program, built for the host.
pub struct Cachegrind(PathBuf);

impl Cachegrind {
    /// `None` without Valgrind or a C compiler for the host.
    pub fn build(source: &Path) -> Option<Self> {
        let program = source.with_extension("");
        which::which("valgrind").ok()?;
        output(Command::new("cc").args(["-O2", "-DNATIVE", "-o"]).arg(&program).arg(source))
            .ok()
            .map(|_| Self(program))
    }

    /// With the caches of the usual core, and less the time for hardly any `work`.
    pub fn seconds(&self, work: u64) -> Result<f64> {
        let Profile { l1i, l1d, l2, .. } = Profile::usual();
        let caches = [("I1", l1i), ("D1", l1d), ("LL", l2)]
            .map(|(name, level)| format!("--{name}={},{},64", level.size, level.ways));
        let time = |work: u64| {
            let mut command = Command::new("valgrind");
            command.args(["--tool=cachegrind", "--cache-sim=yes", "--cachegrind-out-file=/dev/null"]);
            seconds(command.args(&caches).arg(&self.0).arg(work.to_string()))
        };
        Ok(time(work + 1)? - time(1)?)
    }
}
