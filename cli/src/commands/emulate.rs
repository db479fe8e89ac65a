//! `emulate`: anyone's EL1 image on the modelled PMU, with its UART on our standard streams.

use crate::{
    files,
    parts::Parts,
    places::{By, guest::GuestProfile},
    process,
    report::{
        html::Page,
        profile::{self, ProfileFiles},
        source_line,
    },
    targets::{ModelOptions, QemuOptions, Timeout, qemu::Launch},
};
use anyhow::{Result, bail};
use baremeter_model::config::{Config, Guest, MAX_RAM};
use baremeter_protocol::{
    bad,
    input::{BadInput, Size, size},
    reading::Source,
};
use object::{Endianness, Object, elf::ProgramHeader64, read::elf::ProgramHeader};
use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

const MIN_RAM: u64 = 16 << 20;
const POLL: Duration = Duration::from_millis(10);
const TIME_TO_WRITE_PLACES: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Options {
    /// An arm64 Image, a raw binary or an ELF file, as QEMU's -kernel takes
    image: PathBuf,
    /// The guest's boot arguments
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    append: Option<OsString>,
    /// The guest's RAM, in whole 2M
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = ram)]
    ram: u64,
    /// Give up after this long [default: never]
    #[arg(long, value_name = "SECONDS", value_parser = Timeout::parse)]
    timeout: Option<Duration>,
    #[command(flatten)]
    files: ProfileFiles,
    /// When an ELF guest ends or is stopped, write its profile as one web page
    #[arg(long, value_name = "FILE", help_heading = "Places")]
    html: Option<PathBuf>,
    /// One more view for that page, as for annotate
    #[arg(long, value_enum, ignore_case = true, requires = "html", help_heading = "Places")]
    by: Option<By>,
    /// The events of a profile, as for run [default: instructions, L1D accesses, and refills of L1D, L2, L1I and the L1 data TLB]
    #[arg(short, long, value_name = "LIST", help_heading = "Places")]
    events: Vec<String>,
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    qemu: QemuOptions,
    /// More arguments for QEMU
    #[arg(last = true, value_name = "QEMU ARGS")]
    rest: Vec<OsString>,
}

impl Options {
    /// `None` unless the user has named a file for it.
    fn ask_for_profile<'a>(&self, image: &'a [u8], config: &mut Config) -> Result<Option<GuestProfile<'a>>> {
        let outputs: Vec<&Path> = self.files.paths().chain(self.html.as_deref()).collect();
        if outputs.is_empty() && !self.events.is_empty() {
            return Err(bad!("--events needs --callgrind, --flamegraph or --html").into());
        }
        if outputs.is_empty() {
            return Ok(None);
        }
        let mut inputs = self.qemu.inputs();
        inputs.push(self.image.clone());
        inputs.extend(self.model.file().map(Path::to_owned));
        files::keep_apart(&outputs, &inputs)?;
        let data = self.by.and_then(By::data_detail);
        GuestProfile::ask_for(image, &self.events, data, &self.qemu, config).map(Some)
    }

    fn write_profile(&self, profile: &GuestProfile, config: &Config) -> Result<()> {
        let annotations = profile.read(&self.image)?;
        for note in annotations.iter().flat_map(|own| &own.notes) {
            tell!("note: {note}");
        }
        let about = [source_line(Source::Model), format!("core: {}", config.profile.name)];
        if let Some(path) = &self.html {
            let mut page = Page::new(true);
            profile::add_to_page(&mut page, &annotations, self.by.unwrap_or_default(), None);
            files::write(path, page.finish(&self.image.display().to_string(), &about))?;
        }
        self.files.write(&annotations, &about)
    }
}

fn ram(text: &str) -> Result<u64, BadInput> {
    let bytes = size(text)?;
    match bytes.clamp(MIN_RAM, MAX_RAM).next_multiple_of(2 << 20) {
        nearest if nearest == bytes => Ok(bytes),
        nearest => Err(bad!("the nearest size that a guest can have is {}", Size(nearest))),
    }
}

/// Where QEMU would start an ELF file: its entry, as a physical address. `None` for other images.
fn elf_entry(path: &Path, bytes: &[u8]) -> Result<Option<u64>, BadInput> {
    match object::File::parse(bytes) {
        Ok(object::File::Elf64(elf)) if elf.architecture() == object::Architecture::Aarch64 => {
            let entry = elf.entry();
            let endian = elf.endian();
            let offset_in = |segment: &ProgramHeader64<Endianness>| {
                entry.checked_sub(segment.p_vaddr(endian)).filter(|&offset| offset < segment.p_filesz(endian))
            };
            Ok(elf
                .elf_program_headers()
                .iter()
                .find_map(|segment| segment.p_paddr(endian).checked_add(offset_in(segment)?))
                .or(Some(entry)))
        }
        _ if bytes.is_empty() || bytes.starts_with(&object::elf::ELFMAG) => {
            Err(bad!("{} is not an AArch64 image", path.display()))
        }
        _ => Ok(None),
    }
}

pub fn run(mut options: Options) -> Result<()> {
    let image = files::read(&options.image, options.ram)?;
    let entry = elf_entry(&options.image, &image)?;
    let mut config = Config { ram: options.ram, entry, guest: Guest::Other, ..options.model.config()? };
    options.qemu.qemu_arg.append(&mut options.rest);
    let profile = options.ask_for_profile(&image, &mut config)?;
    let mut launch = Launch::new(&options.qemu)?;
    let interrupts = launch.lend_interrupts(&mut config)?;
    launch.modelled(&config, &Parts::get()?)?;
    launch.command.args(["-serial", "stdio", "-kernel"]).arg(&options.image);
    launch.command.args(options.append.iter().flat_map(|text| ["-append".as_ref(), text.as_os_str()]));
    launch.finish(&options.qemu, 1)?;
    tell!("Modelling {}; --cpu chooses another core.", config.profile.name);
    let qemu = launch.spawn()?;
    let limit = options.timeout.unwrap_or(Duration::MAX);
    let started = Instant::now();
    thread::spawn(|| interrupts.serve());
    // Much firmware never powers off, so a time-out or Ctrl-C must leave a profile too.
    let status = process::while_a_kernel_runs(|| -> Result<_> {
        while qemu.wait(POLL).is_none() && started.elapsed() < limit && !process::was_signalled() {}
        let status = qemu.status();
        qemu.end(if profile.is_some() { TIME_TO_WRITE_PLACES } else { process::TIME_TO_END });
        if let Some(profile) = &profile {
            options.write_profile(profile, &config)?;
        }
        Ok(status)
    })?;
    match status {
        Some(status) if !status.success() => bail!("QEMU failed ({status})"),
        None if !process::was_signalled() => bail!("timed out: the guest did not power off in {limit:?}"),
        _ => Ok(()),
    }
}
