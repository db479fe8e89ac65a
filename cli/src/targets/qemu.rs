//! QEMU's command line, and the running emulator.

use super::{AttributionFile, QemuOptions, TargetOptions, kvm, meter::InstructionMeter, qmp::Qmp};
use crate::{
    boards::tree::{Handling, Tree},
    compile::Unit,
    parts::Parts,
    process::{self, Child},
    report::shows_progress,
};
use anyhow::{Result, anyhow};
use baremeter_firmware::platform::board::options;
use baremeter_kernels::layout::CHUNK;
use baremeter_model::{
    config::{Attribute, Config, MESSAGE, USUAL_RAM},
    trace::qemu::{NEWEST_API, PROGRAM, executor},
};
use baremeter_monitor::RAM_START;
use baremeter_protocol::hypercall::UNCOUNTED_CODE;
use baremeter_protocol::{
    bad,
    transfer::{parcel, parcel_size},
};
use std::{
    fs,
    io::{Read, Write},
    os::{
        fd::{AsRawFd, RawFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
    time::Duration,
};

/// The serial ports that are watched on a machine whose console we do not know.
const SERIAL_PORTS: usize = 4;

/// Text as one value of a QEMU option, where a comma would start the next.
pub fn escape(text: impl AsRef<Path>) -> String {
    text.as_ref().to_string_lossy().replace(',', ",,")
}

/// What a run needs of an emulated machine.
#[derive(Clone)]
pub struct MachineSpec {
    /// Unless the options say otherwise.
    pub cores: u8,
    /// The code that it will upload. It goes in the initrd, since QEMU's UART is slow.
    pub units: Vec<Arc<Unit>>,
    /// Where the model is to say what caused each sample's events.
    pub attribution: Option<AttributionFile>,
    /// Counters may run while the harness does, as the console's can. Otherwise the model ignores the harness,
    /// and prints for it.
    pub counts_harness: bool,
}

impl MachineSpec {
    pub fn cores(cores: u8) -> Self {
        Self { cores, units: Vec::new(), attribution: None, counts_harness: false }
    }

    fn parcels(&self) -> impl Iterator<Item = Vec<u8>> {
        self.units.iter().map(|unit| parcel(&unit.header, &unit.bytes))
    }

    /// Where in the initrd this unit is.
    pub fn offset_of(&self, unit: &Unit) -> Option<u64> {
        let index = self.units.iter().position(|known| std::ptr::eq(&**known, unit))?;
        Some(self.units[..index].iter().map(|unit| parcel_size(&unit.header)).sum())
    }

    /// Enough for the test regions and the largest unit, and for the initrd.
    fn ram(&self) -> u64 {
        let largest = self.units.iter().map(|unit| unit.ram()).max().unwrap_or(0);
        (USUAL_RAM + largest + self.units.iter().map(|unit| unit.header.sent()).sum::<u64>())
            .next_multiple_of(CHUNK)
    }
}

/// A command line that is being put together.
pub struct Launch {
    pub command: Command,
    folder: PathBuf,
    /// Our end and QEMU's of each serial port.
    ports: Vec<(UnixStream, UnixStream)>,
    is_modelled: bool,
    /// Under KVM, the host's CPU for each core.
    host_cpus: Vec<usize>,
    /// With the end that QEMU gets.
    meter: Option<(InstructionMeter, UnixStream)>,
}

impl Launch {
    pub fn new(options: &QemuOptions) -> Result<Self> {
        let mut command = Command::new(options.program()?);
        command.args(["-monitor", "none", "-display", "none", "-nic", "none", "-no-reboot"]);
        Ok(Self {
            command,
            folder: process::scratch()?,
            ports: Vec::new(),
            is_modelled: false,
            host_cpus: Vec::new(),
            meter: None,
        })
    }

    fn file(&self, name: &str, bytes: &[u8]) -> Result<PathBuf> {
        process::write_scratch(&self.folder, name, bytes)
    }

    fn load_and_enter(&mut self, file: &Path, address: u64) {
        self.command
            .arg("-device")
            .arg(format!("loader,file={},addr={address:#x},cpu-num=0,force-raw=on", escape(file)));
    }

    /// `virt` with the monitor at EL2 and the plugin behind it.
    pub fn modelled(&mut self, config: &Config, parts: &Parts) -> Result<()> {
        self.is_modelled = true;
        let program = self.command.get_program().to_owned();
        self.command.env(PROGRAM, program);
        let plugin = format!(
            "file={},{}",
            escape(self.file("plugin.so", &parts.plugin)?),
            escape(config.to_argument())
        );
        // With one thread for all cores, QEMU 10 gives callbacks the wrong core's number.
        self.command.args([
            "-machine",
            "virt,virtualization=on",
            "-accel",
            "tcg,thread=multi",
            "-plugin",
            &plugin,
        ]);
        self.command.args([
            "-cpu",
            &executor(&config.profile),
            "-m",
            &format!("{}M", config.total_ram() >> 20),
        ]);
        self.load_and_enter(&self.file("monitor.bin", &parts.monitor)?, config.monitor());
        Ok(())
    }

    /// Boots the firmware as a boot loader would, and has it wait for us. `promises` are more boot arguments.
    pub fn firmware(&mut self, parts: &Parts, promises: &[&str]) -> Result<()> {
        let image = self.file("Image", &parts.image)?;
        self.command
            .arg("-kernel")
            .arg(image)
            .arg("-append")
            .arg([&[options::NO_AUTORUN], promises].concat().join(" "));
        Ok(())
    }

    /// The firmware in a KVM guest, paused until its cores are pinned.
    fn for_kvm(target: &TargetOptions, spec: &MachineSpec) -> Result<Self> {
        let host_cpus = kvm::choose(&kvm::kinds()?, target.host_cpu.as_ref(), target.qemu.smp, spec.cores)?;
        let cores = host_cpus.len();
        let mut launch = Self { host_cpus, ..Self::new(&target.qemu)? };
        // Each page of RAM must be one of its own. Otherwise all that a kernel only reads is the host's one
        // page of zeros, which never misses.
        launch.command.args([
            "-mem-prealloc",
            "-machine",
            "virt,gic-version=host,mem-merge=off",
            "-accel",
            "kvm",
            "-cpu",
            "host,pmu=on",
            "-S",
        ]);
        launch.command.args(["-m", &format!("{}M", spec.ram() >> 20)]);
        launch.firmware(&Parts::get()?, &[options::KVM])?;
        launch.initrd(spec)?;
        launch.finish(&target.qemu, cores)?;
        Ok(launch)
    }

    fn initrd(&mut self, spec: &MachineSpec) -> Result<()> {
        if !spec.units.is_empty() {
            let initrd = self.file("initrd", &spec.parcels().collect::<Vec<_>>().concat())?;
            self.command.arg("-initrd").arg(initrd);
        }
        Ok(())
    }

    /// The firmware on the target that the options describe.
    pub fn for_target(target: &TargetOptions, spec: &MachineSpec) -> Result<Self> {
        if target.kvm {
            return Self::for_kvm(target, spec);
        }
        let config = target.is_modelled().then(|| target.model.config()).transpose()?;
        let mut config = config.map(|config| Config {
            ram: spec.ram(),
            has_spare_core: target.has_spare_core(),
            ..config
        });
        if let Some((file, config)) = spec.attribution.as_ref().zip(config.as_mut()) {
            file.ask_for(Attribute::Samples, config);
        }
        if target.entry_el == Some(3) && target.qemu.smp.is_some_and(|cores| cores > 1) {
            return Err(bad!(
                "--entry-el 3 has one core: with no firmware above it, nothing can start others"
            )
            .into());
        }
        // Only the machines with no real counterpart make their own device tree.
        if let Some(machine) =
            target.machine.as_ref().filter(|name| !name.contains("virt") && target.dtb.is_none())
        {
            return Err(bad!("--machine {machine} needs --dtb with the board's device tree").into());
        }
        let cores = if target.entry_el == Some(3) { 1 } else { spec.cores };
        let tree = target.dtb.as_deref().map(Tree::read).transpose()?;
        let arguments = target.qemu.qemu_arg.join(" ".as_ref());
        if let Some(tree) = &tree {
            tree.check_console(&arguments.to_string_lossy(), Handling::MayChange)?;
        }
        let parts = Parts::get()?;
        let mut launch = Self::new(&target.qemu)?;
        let cpu = target.model.cpu.as_deref();
        if config.is_none() && target.model.file().is_some_and(Path::is_file) {
            return Err(
                bad!("a core file is for the model; without it, --cpu takes one of QEMU's cores").into()
            );
        }
        match (&mut config, target.machine.as_deref()) {
            (Some(config), _) => {
                if !spec.counts_harness {
                    config.ignore_from = Some(UNCOUNTED_CODE);
                    config.console_socket = Some(launch.add_serial_port()?);
                }
                if shows_progress() {
                    let (_, theirs) = launch.meter.insert(InstructionMeter::new()?);
                    process::pass_on(&mut launch.command, theirs);
                    config.progress_socket = Some(theirs.as_raw_fd());
                }
                launch.modelled(config, &parts)?;
            }
            (None, Some(machine)) if !machine.starts_with("virt") => {
                for _ in 0..SERIAL_PORTS {
                    launch.add_serial_port()?;
                }
                launch
                    .command
                    .args(["-machine", machine])
                    .args(cpu.into_iter().flat_map(|cpu| ["-cpu", cpu]));
            }
            (None, machine) => {
                let virt = ["virt", "virt,virtualization=on", "virt,virtualization=on,secure=on"]
                    [usize::from(target.entry_el.unwrap_or(1)) - 1];
                launch.command.args([
                    "-machine",
                    machine.unwrap_or(virt),
                    "-m",
                    &format!("{}M", spec.ram() >> 20),
                    "-cpu",
                    cpu.unwrap_or("cortex-a72"),
                ]);
            }
        }
        if config.is_none() {
            launch.command.args(["-icount", "shift=0"]);
        }
        match target.entry_el {
            // `-kernel` never enters at EL3.
            Some(3) => launch.load_and_enter(&launch.file("Image", &parts.image)?, RAM_START + (2 << 20)),
            _ => {
                // The user's own arguments, or another machine's boot code, may put something in RAM.
                let is_untouched = target.qemu.qemu_arg.is_empty() && target.machine.is_none();
                launch.firmware(&parts, if is_untouched { &[options::ZEROED_RAM] } else { &[] })?;
                launch.initrd(spec)?;
            }
        }
        if let Some(tree) = &target.dtb {
            launch.command.arg("-dtb").arg(tree);
        }
        launch.finish(&target.qemu, tree.map_or(cores.into(), |tree| tree.cores))?;
        Ok(launch)
    }

    /// Adds the cores, and last the user's own arguments.
    pub fn finish(&mut self, options: &QemuOptions, cores: usize) -> Result<()> {
        if self.is_modelled {
            options.check_for_model()?;
        }
        self.command
            .arg("-smp")
            .arg(options.smp.map_or(cores, usize::from).to_string())
            .args(&options.qemu_arg);
        Ok(())
    }

    /// Gives QEMU a character device. Returns our end of it, and QEMU's, to be closed once it has started.
    fn socket(&mut self, id: &str) -> Result<(UnixStream, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        process::pass_on(&mut self.command, &theirs);
        self.command.args(["-chardev", &format!("socket,id={id},fd={}", theirs.as_raw_fd())]);
        Ok((ours, theirs))
    }

    /// Returns the descriptor that QEMU has for it.
    fn add_serial_port(&mut self) -> Result<RawFd> {
        let id = format!("uart{}", self.ports.len());
        let (ours, theirs) = self.socket(&id)?;
        self.command.args(["-serial", &format!("chardev:{id}")]);
        let descriptor = theirs.as_raw_fd();
        self.ports.push((ours, theirs));
        Ok(descriptor)
    }

    fn qmp_socket(&mut self) -> Result<(UnixStream, UnixStream)> {
        let ends = self.socket("qmp")?;
        self.command.args(["-qmp", "chardev:qmp"]);
        Ok(ends)
    }

    /// Lets the plugin raise interrupts through QEMU's test protocol, on a socket that `config` then names.
    pub fn lend_interrupts(&mut self, config: &mut Config) -> Result<InterruptLine> {
        let (for_plugin, for_qemu) = self.socket("qtest")?;
        self.command.args(["-object", "qtest,id=qtest,chardev=qtest,log=none"]);
        process::pass_on(&mut self.command, &for_plugin);
        config.interrupt_socket = Some(for_plugin.as_raw_fd());
        let questions = UnixStream::pair()?;
        process::pass_on(&mut self.command, &questions.1);
        config.gic_socket = Some(questions.1.as_raw_fd());
        let qmp = self.qmp_socket()?;
        let inherited = [for_plugin, for_qemu, questions.1, qmp.1];
        Ok(InterruptLine { inherited, questions: questions.0, qmp: qmp.0 })
    }

    /// Starts QEMU, and returns it with our end of each of its serial ports.
    pub fn start(mut self) -> Result<(Qemu, Vec<UnixStream>)> {
        if self.ports.is_empty() {
            self.add_serial_port()?;
        }
        let ports = std::mem::take(&mut self.ports);
        let messages = fs_err::File::create(self.folder.join("messages"))?.into_file();
        // In a group of its own, a terminal's Ctrl-C reaches only us, and we can ask where the kernel is.
        self.command.process_group(0);
        self.command.stdin(Stdio::null()).stdout(messages.try_clone()?).stderr(messages);
        let qemu = if self.host_cpus.is_empty() {
            Qemu { child: self.spawn()?, folder: self.folder, meter: self.meter.map(|ends| ends.0) }
        } else {
            self.start_pinned()?
        };
        Ok((qemu, ports.into_iter().map(|(ours, _)| ours).collect()))
    }

    fn start_pinned(mut self) -> Result<Qemu> {
        let (qmp, theirs) = self.qmp_socket()?;
        let cpus = self.host_cpus.clone();
        let qemu = Qemu { child: kvm::start_on(&cpus, || self.spawn())?, folder: self.folder, meter: None };
        drop(theirs);
        match Qmp::open(qmp).and_then(|qmp| kvm::pin_and_run(qmp, &cpus)) {
            Ok(()) => Ok(qemu),
            Err(_) if qemu.child.wait(Duration::from_secs(2)).is_some() => Err(qemu.why_it_ended()),
            Err(error) => Err(error),
        }
    }

    pub fn spawn(&mut self) -> Result<Child> {
        Child::spawn(&mut self.command)
            .map_err(|error| anyhow!("cannot start {}: {error}", self.command.get_program().display()))
    }
}

/// The sockets of [`Launch::lend_interrupts`].
pub struct InterruptLine {
    /// They stay open here until QEMU has them.
    inherited: [UnixStream; 4],
    /// The plugin sends a byte here when it needs to know where the GIC is.
    questions: UnixStream,
    qmp: UnixStream,
}

impl InterruptLine {
    /// Once QEMU has started, waits for the plugin's question and answers it. The plugin complains of an
    /// empty answer.
    ///
    /// QEMU is asked only then, while the guest waits: QEMU 7.2 never ends if the guest powers off in
    /// the middle of a QMP command.
    pub fn serve(mut self) {
        drop(self.inherited);
        if self.questions.read_exact(&mut [0]).is_ok() {
            let gic = Qmp::open(self.qmp).and_then(|mut qmp| qmp.find_gic());
            writeln!(self.questions, "{}", gic.unwrap_or_default()).ok();
        }
    }
}

pub struct Qemu {
    pub child: Child,
    pub(super) meter: Option<InstructionMeter>,
    folder: PathBuf,
}

impl Qemu {
    /// Why QEMU has closed its serial port.
    pub fn why_it_ended(&self) -> anyhow::Error {
        self.child.wait(Duration::from_secs(2));
        let messages = fs::read_to_string(self.folder.join("messages")).unwrap_or_default();
        let mentions = |phrases: &[&str]| {
            messages.lines().rev().find(|line| phrases.iter().any(|phrase| line.contains(phrase)))
        };
        if let Some(line) = mentions(&["Could not load plugin", "-plugin", "plugin interface"]) {
            let cause = mentions(&[MESSAGE]).unwrap_or(line);
            return anyhow!(
                "this QEMU cannot run the modelled PMU ({cause}); use QEMU 7.2 to 11.1 (plugin API 1 to {NEWEST_API}), or --no-model"
            );
        }
        if mentions(&["'pmu' feature not supported", "host-arm-cpu.pmu"]).is_some() {
            return anyhow!(kvm::NO_PMU);
        }
        if let Some(line) = mentions(&[
            "unsupported machine type",
            "unable to find CPU model",
            "Invalid CPU",
            "invalid option",
            "Invalid SMP",
        ]) {
            return bad!("{line}").into();
        }
        match (mentions(&[MESSAGE]), self.child.status()) {
            (Some(line), _) => anyhow!("{line}"),
            (None, status) => {
                anyhow!("QEMU ended early ({})\n{}", status.unwrap_or_default(), messages.trim())
            }
        }
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.folder).ok();
    }
}
