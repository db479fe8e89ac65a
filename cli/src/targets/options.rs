//! The options that choose a target.

use super::kvm::CpuList;
use crate::files;
use baremeter_model::{
    config::Config,
    profile::{Profile, cache_shape},
};
use baremeter_protocol::{bad, geometry::Cache, input::BadInput};
use clap::{Args, builder::BoolishValueParser};
use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

const MAX_CORE_FILE: u64 = 64 << 10;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Target")]
pub struct ModelOptions {
    /// The modelled core: neoverse-n2 (default), -n1, -v1, -v2, cortex-a78, -a76, -a72, -a55, -a53, or a core
    /// file. With --no-model, one of QEMU's own (default cortex-a72). For run, also a list
    #[arg(long, value_name = "NAME|FILE")]
    pub cpu: Option<String>,
    /// The modelled stream prefetcher [default: on]
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub prefetch: Option<bool>,
    /// The modelled L1 data cache, such as 32K:4
    #[arg(long, value_name = "SIZE:WAYS", value_parser = cache_shape)]
    pub l1d: Option<Cache>,
    /// The modelled L2 cache, such as 512K:8
    #[arg(long, value_name = "SIZE:WAYS", value_parser = cache_shape)]
    pub l2: Option<Cache>,
    /// The modelled L3 cache, such as 4M:16
    #[arg(long, value_name = "SIZE:WAYS", value_parser = cache_shape)]
    pub l3: Option<Cache>,
}

impl ModelOptions {
    /// The cache, if the model can have one of its size and ways.
    pub fn shape_like(cache: Cache) -> Option<Cache> {
        cache_shape(&format!("{}:{}", cache.size, cache.ways)).ok()
    }

    /// The core file, if `--cpu` names one.
    pub fn file(&self) -> Option<&Path> {
        let is_file = |cpu: &&str| {
            cpu.contains(['.', '/']) || (Path::new(cpu).is_file() && Profile::named(cpu).is_err())
        };
        self.cpu.as_deref().filter(is_file).map(Path::new)
    }

    pub fn config(&self) -> Result<Config, BadInput> {
        let mut profile = match (self.file(), &self.cpu) {
            (Some(file), Some(name)) => Profile::from_file(name, &files::read_text(file, MAX_CORE_FILE)?)?,
            (_, Some(name)) => Profile::named(name)?,
            (_, None) => Profile::usual(),
        };
        for (level, shape) in
            [(&mut profile.l1d, self.l1d), (&mut profile.l2, self.l2), (&mut profile.l3, self.l3)]
        {
            if let Some(shape) = shape {
                level.size = shape.size;
                level.ways = shape.ways;
            }
        }
        profile.check().map_err(|(_, why)| bad!("{why}; see --l1d, --l2 and --l3"))?;
        Ok(Config { prefetch: self.prefetch.unwrap_or(true), ..Config::new(profile) })
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Target")]
pub struct QemuOptions {
    /// Cores [default: 1, or enough for console, probe and --core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=baremeter_monitor::MAX_CORES as i64))]
    pub smp: Option<u8>,
    /// The QEMU to use [default: qemu-system-aarch64 on PATH]
    #[arg(long, value_name = "PATH", env = "BAREMETER_QEMU", hide_env_values = true)]
    pub qemu: Option<PathBuf>,
    /// One more argument for QEMU
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    pub qemu_arg: Vec<OsString>,
}

/// Whether the model runs on QEMU's machine with this setting of `-machine`.
fn suits_model(setting: &str) -> bool {
    let is_on = |value| matches!(value, "on" | "yes" | "true" | "y");
    match setting.split_once('=') {
        Some(("type", name)) => name == "virt",
        Some(("secure", value)) => !is_on(value),
        Some(("virtualization", value)) => is_on(value),
        Some(("accel" | "memory-backend" | "firmware", _)) => false,
        Some(_) => true,
        None => setting == "virt",
    }
}

impl QemuOptions {
    pub fn program(&self) -> anyhow::Result<PathBuf> {
        match &self.qemu {
            Some(path) => {
                Ok(which::which(path).map_err(|_| bad!("--qemu: {} is not a program", path.display()))?)
            }
            None => baremeter_setup::install::qemu(),
        }
    }

    /// Refuses arguments with which QEMU would run another machine or core than the one that is modelled.
    pub fn check_for_model(&self) -> Result<(), BadInput> {
        let words: Vec<_> = self.qemu_arg.iter().map(|word| word.to_string_lossy()).collect();
        for (index, word) in words.iter().enumerate() {
            // QEMU takes one dash or two.
            let Some(option) = word.strip_prefix("--").or(word.strip_prefix('-')) else { continue };
            let value = words.get(index + 1).map_or("", |value| value);
            let why = match option {
                "m" | "numa" => "the modelled PMU lays out the RAM itself",
                "cpu" => "--cpu chooses the core, and the model with it",
                "accel" | "enable-kvm" | "icount" => {
                    "the modelled PMU needs QEMU's emulator, with a thread for each core"
                }
                "bios" | "pflash" => "the modelled PMU must be the first code that runs",
                "M" | "machine" if !value.split(',').all(suits_model) => {
                    "the modelled PMU needs the machine virt, with EL2 and without EL3"
                }
                _ => continue,
            };
            return Err(bad!("QEMU cannot be given {}: {why}", format!("{word} {value}").trim_end()));
        }
        Ok(())
    }

    /// QEMU itself, and each file that its arguments name: as a word, or as a value in `-drive file=NAME,…`.
    pub fn inputs(&self) -> Vec<PathBuf> {
        let mut names: Vec<PathBuf> = self.qemu_arg.iter().map(PathBuf::from).collect();
        for argument in &self.qemu_arg {
            // Two commas stand for one in a value, and no argument holds a NUL.
            for part in argument.to_string_lossy().replace(",,", "\0").split(',') {
                let value = part.split_once('=').map_or(part, |(_, value)| value);
                names.push(value.replace('\0', ",").into());
            }
        }
        names.retain(|name| name.is_file());
        names.extend(self.qemu.clone());
        names
    }
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Target")]
pub struct PortOptions {
    /// A board on this serial port, or behind a server: tcp:HOST:PORT, telnet:HOST:PORT or rfc2217:HOST:PORT
    #[arg(long, value_name = "DEV")]
    pub port: Option<String>,
    /// The port's baud rate [default: 115200, or a server's own]
    #[arg(long, value_name = "N", requires = "port", value_parser = clap::value_parser!(u32).range(1..))]
    pub baud: Option<u32>,
    /// A shell command that resets the board when it does not answer
    #[arg(long, value_name = "CMD", requires = "port")]
    pub reset_cmd: Option<String>,
}

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Target")]
pub struct Timeout {
    /// The longest wait for one sample, or for any other answer [default: 60, but 600 for a sample under an emulator]
    #[arg(long = "timeout", value_name = "SECONDS", value_parser = Timeout::parse)]
    given: Option<Duration>,
}

impl Timeout {
    pub fn for_answer(self) -> Duration {
        self.given.unwrap_or(Duration::from_secs(60))
    }

    /// The model takes about a hundred times as long as a real core.
    pub fn for_emulated_sample(self) -> Duration {
        self.given.unwrap_or(Duration::from_secs(600))
    }

    pub fn parse(text: &str) -> Result<Duration, BadInput> {
        let seconds = text.parse().ok().filter(|seconds| (0.001..=1e7).contains(seconds));
        seconds.map(Duration::from_secs_f64).ok_or_else(|| bad!("expected from 0.001 to 10000000 seconds"))
    }
}

/// What only the model takes.
const MODEL: [&str; 4] = ["prefetch", "l1d", "l2", "l3"];
/// What only QEMU takes.
const BOARD_CONFLICTS: [&str; 11] =
    ["kvm", "cpu", "prefetch", "l1d", "l2", "l3", "no_model", "machine", "entry_el", "smp", "qemu_arg"];

#[derive(Args, Clone)]
#[command(next_help_heading = "Target", group = clap::ArgGroup::new("board").arg("port").conflicts_with_all(BOARD_CONFLICTS))]
pub struct TargetOptions {
    #[command(flatten)]
    pub model: ModelOptions,
    /// Stock QEMU: exact instruction counts, and no cache events
    #[arg(long, conflicts_with_all = MODEL)]
    pub no_model: bool,
    /// Another QEMU machine than virt, such as raspi3b; implies --no-model
    #[arg(long, value_name = "NAME", conflicts_with_all = MODEL)]
    pub machine: Option<String>,
    /// That machine's device tree
    #[arg(long, value_name = "FILE", requires = "machine")]
    pub dtb: Option<PathBuf>,
    /// Enter the firmware at this level on virt; implies --no-model
    #[arg(long, value_name = "1|2|3", value_parser = clap::value_parser!(u8).range(1..=3), conflicts_with = "machine", conflicts_with_all = MODEL)]
    pub entry_el: Option<u8>,
    /// A KVM guest on this Arm Linux machine, with its PMU
    #[arg(long, conflicts_with_all = MODEL, conflicts_with_all = ["cpu", "no_model", "machine", "entry_el"])]
    pub kvm: bool,
    /// The host's CPUs for the guest's cores, such as 4-7 [default: the last of its fastest kind]
    #[arg(long, value_name = "LIST", requires = "kvm")]
    pub host_cpu: Option<CpuList>,
    #[command(flatten)]
    pub qemu: QemuOptions,
    #[command(flatten)]
    pub port: PortOptions,
    #[command(flatten)]
    pub timeout: Timeout,
    /// How many other QEMUs run beside this one.
    #[arg(skip)]
    pub neighbours: usize,
}

impl TargetOptions {
    /// The files that they name.
    pub fn inputs(&self) -> Vec<PathBuf> {
        let mut inputs = self.qemu.inputs();
        inputs.extend(self.dtb.clone());
        inputs.extend(self.model.file().map(Path::to_owned));
        inputs
    }

    /// Whether each QEMU can have two of the host's cores.
    pub fn has_spare_core(&self) -> bool {
        thread::available_parallelism().is_ok_and(|cores| cores.get() >= 2 * (self.neighbours + 1))
    }

    pub fn is_modelled(&self) -> bool {
        let is_stock_qemu = self.no_model || self.machine.is_some() || self.entry_el.is_some();
        !is_stock_qemu && !self.kvm && self.port.port.is_none()
    }

    /// This `model`, with the same QEMU and time-out.
    pub fn on_model(&self, model: ModelOptions) -> Self {
        Self {
            model,
            no_model: false,
            machine: None,
            dtb: None,
            entry_el: None,
            kvm: false,
            host_cpu: None,
            qemu: QemuOptions { smp: None, qemu: self.qemu.qemu.clone(), qemu_arg: Vec::new() },
            port: PortOptions::default(),
            timeout: self.timeout,
            neighbours: self.neighbours,
        }
    }
}
