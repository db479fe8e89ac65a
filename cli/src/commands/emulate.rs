//! `emulate`: anyone's EL1 image on the modelled PMU, with its UART on our standard streams.

use crate::{
    files,
    parts::Parts,
    places::guest::GuestProfile,
    process,
    targets::{ModelOptions, QemuOptions, Timeout, qemu::Launch},
};
use anyhow::{Result, bail};
use baremeter_model::config::{Config, Guest, MAX_RAM};
use baremeter_protocol::{
    bad,
    input::{BadInput, Size, size},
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
    /// When an ELF guest ends or is stopped, write where its events came from, for KCachegrind and callgrind_annotate
    #[arg(long, value_name = "FILE")]
    callgrind: Option<PathBuf>,
    /// The events for --callgrind, as for run [default: instructions, L1D accesses, and refills of L1D, L2, L1I and the L1 data TLB]
    #[arg(short, long, value_name = "LIST", requires = "callgrind")]
    events: Vec<String>,
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    qemu: QemuOptions,
    /// More arguments for QEMU
    #[arg(last = true, value_name = "QEMU ARGS")]
    rest: Vec<OsString>,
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
    let profile = options.callgrind.as_deref().map(|output| {
        let mut inputs = options.qemu.inputs();
        inputs.push(options.image.clone());
        inputs.extend(options.model.file().map(Path::to_owned));
        files::keep_apart(&[output], &inputs)?;
        GuestProfile::ask_for(output, &options.events, &options.qemu, &mut config)
    });
    let profile = profile.transpose()?;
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
        profile.map(|profile| profile.write(&options.image, &image)).transpose()?;
        Ok(status)
    })?;
    match status {
        Some(status) if !status.success() => bail!("QEMU failed ({status})"),
        None if !process::was_signalled() => bail!("timed out: the guest did not power off in {limit:?}"),
        _ => Ok(()),
    }
}
