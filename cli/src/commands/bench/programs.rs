//! The commands that are timed: ours, QEMU by itself or with its cache plugin, and Valgrind.

use crate::{
    compile::{BuildOptions, Builder, c_compiler},
    files,
    process::{self, Child, write_scratch},
    targets::{
        QemuOptions,
        qemu::{Launch, escape},
    },
};
use anyhow::{Result, ensure};
use baremeter_model::{profile::Profile, trace::qemu::executor};
use baremeter_setup::{output, rust::CROSS_GCC};
use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

/// PSCI's SYSTEM_OFF: `mov x0, #8; movk x0, #0x8400, lsl #16; hvc #0`.
const POWER_OFF: [u32; 3] = [0xd280_0100, 0xf2b0_8000, 0xd400_0002];
const HELLO: &str = "#include <stdio.h>\nint main(void) { puts(\"hello\"); }\n";
const SOURCES: [(&str, &str); 2] =
    [("heapsort", include_str!("heapsort.c")), ("missing", include_str!("missing.c"))];

/// The time of a whole command, from its start to its end.
pub fn seconds(command: &mut Command) -> Result<f64> {
    let started = Instant::now();
    output(command.stdin(Stdio::null()))?;
    Ok(started.elapsed().as_secs_f64())
}

/// A running process's peak resident memory in KiB, where the host has Linux's `/proc`.
fn peak_memory(process: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok())
}

/// The time of one of our commands, and the peak memory of the largest process that it starts, which is QEMU.
pub fn seconds_and_memory(command: &mut Command) -> Result<(f64, Option<u64>)> {
    const POLL: Duration = Duration::from_millis(10);
    let started = Instant::now();
    let child = Child::spawn(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()))?;
    let mut peak = None;
    loop {
        if let Some(status) = child.wait(POLL) {
            ensure!(status.success(), "a command that was to be timed has failed ({status})");
            return Ok((started.elapsed().as_secs_f64(), peak));
        }
        let children =
            fs::read_to_string(format!("/proc/{0}/task/{0}/children", child.id())).unwrap_or_default();
        peak = peak.max(children.split_whitespace().filter_map(peak_memory).max());
    }
}

/// A folder with the files that the commands need.
pub struct Programs<'a> {
    folder: PathBuf,
    qemu: &'a QemuOptions,
    /// The kernels can be compiled.
    pub has_c: bool,
    /// Valgrind is there, and they have been built for the host too.
    pub has_valgrind: bool,
    pub has_hello: bool,
}

impl<'a> Programs<'a> {
    /// The guests make so many `loads`.
    pub fn new(qemu: &'a QemuOptions, loads: u64) -> Result<Self> {
        let folder = process::scratch()?;
        let has_c = c_compiler().is_ok();
        let builds = |compiler: &str, flag: &str, name: &str| {
            let mut command = Command::new(compiler);
            output(command.args(["-O2", flag, "-o", name, &format!("{name}.c")]).current_dir(&folder)).is_ok()
        };
        let mut has_valgrind = has_c && which::which("valgrind").is_ok();
        for (name, text) in SOURCES {
            write_scratch(&folder, &format!("{name}.c"), text)?;
            has_valgrind &= builds("cc", "-DNATIVE", name);
        }
        write_scratch(&folder, "hello.c", HELLO)?;
        let has_hello = builds(CROSS_GCC, "-static", "hello");
        write_scratch(&folder, "off", POWER_OFF.map(u32::to_le_bytes).concat())?;
        // Under the model, EL2 is taken, so PSCI is behind SMC.
        for conduit in ["hvc", "smc"] {
            let text =
                include_str!("guest.s").replace("LOADS", &loads.to_string()).replace("POWER_OFF", conduit);
            let unit = Builder::new(&BuildOptions::default()).assembly("guest.s", &text)?.unit;
            write_scratch(&folder, conduit, &unit.bytes[unit.function("guest")? as usize..])?;
        }
        Ok(Self { folder, qemu, has_c, has_valgrind, has_hello })
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        write_scratch(&self.folder, name, text).map(drop)
    }

    /// This program with these words, in the folder.
    pub fn baremeter(&self, words: &str) -> Result<Command> {
        let mut command = Command::new(env::current_exe()?);
        command.env("BAREMETER_QEMU", std::path::absolute(self.qemu.program()?)?);
        command.args(words.split(' ')).current_dir(&self.folder);
        Ok(command)
    }

    fn stock_qemu(&self, guest: &str) -> Result<Command> {
        let mut command = Launch::new(self.qemu)?.command;
        command.args(["-machine", "virt", "-m", "256M", "-cpu", &executor(&Profile::usual()), "-kernel"]);
        command.arg(self.folder.join(guest));
        Ok(command)
    }

    pub fn boot_and_power_off(&self) -> Result<Command> {
        self.stock_qemu("off")
    }

    /// The guest of missing loads under the model.
    pub fn emulate(&self) -> Result<Command> {
        self.baremeter("emulate smc --ram 256M")
    }

    /// The same under QEMU's cache plugin, with the usual core's L1D and L2.
    pub fn cache_plugin(&self, plugin: &Path) -> Result<Command> {
        let plugin = fs::canonicalize(plugin).map_err(files::cannot_read(plugin))?;
        let Profile { l1d, l2, .. } = Profile::usual();
        let mut command = self.stock_qemu("hvc")?;
        command.arg("-plugin").arg(format!(
            "file={},dcachesize={},dassoc={},l2=on,l2cachesize={},l2assoc={}",
            escape(plugin),
            l1d.size,
            l1d.ways,
            l2.size,
            l2.ways
        ));
        Ok(command)
    }

    /// The host's build of a kernel under a tool of Valgrind's, with the usual core's caches.
    pub fn valgrind(&self, tool: &str, flags: &[&str], program: &str, work: u64) -> Command {
        let Profile { l1i, l1d, l2, .. } = Profile::usual();
        let caches = [("I1", l1i), ("D1", l1d), ("LL", l2)]
            .map(|(name, level)| format!("--{name}={},{},64", level.size, level.ways));
        let mut command = Command::new("valgrind");
        command.args([
            format!("--tool={tool}"),
            format!("--{tool}-out-file={tool}.out"),
            "--cache-sim=yes".into(),
        ]);
        command.args(caches).args(flags).arg(self.folder.join(program)).arg(work.to_string());
        command.current_dir(&self.folder);
        command
    }
}
