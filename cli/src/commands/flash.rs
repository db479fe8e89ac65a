//! `image` and `flash`: the firmware as files, on a card or an EFI partition, or through U-Boot.

use super::{
    Conclusion,
    conclude::{Files, ResultOptions},
};
use crate::{
    boards::{
        Board, Loader, Machine,
        application::Application,
        card::{self, efi, standard_boot},
        uboot,
    },
    files,
    parts::Parts,
    targets::{Link, PortOptions, Session, Timeout, Transcript},
};
use anyhow::Result;
use baremeter_firmware::platform::board::{self, options::NO_AUTORUN};
use baremeter_protocol::{bad, command::Command, input::BadInput};
use std::{
    fs,
    path::{Path, PathBuf},
};

#[derive(clap::Args)]
pub struct ImageOptions {
    /// rpi3, rpi4, rpi5, uboot, uefi, or a board's own FILE.toml
    #[arg(long, value_name = "NAME", value_parser = Machine::named)]
    board: Option<Machine>,
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("way").args(["to", "port"]).required(true))]
pub struct Options {
    /// rpi3, rpi4, rpi5, uboot, uefi, or a board's own FILE.toml
    #[arg(long, value_name = "NAME", value_parser = Machine::named, required_unless_present = "undo")]
    board: Option<Machine>,
    /// The mounted boot partition
    #[arg(long, value_name = "DIR", conflicts_with_all = ["stop_key", "log", "expect", "junit"])]
    to: Option<PathBuf>,
    /// Take the firmware off the partition again
    #[arg(long, requires = "to", conflicts_with_all = ["port", "append"])]
    undo: bool,
    /// For U-Boot and UEFI: boot arguments, such as baremeter.console=pl011,0x9000000
    #[arg(long, value_name = "TEXT", value_parser = boot_arguments)]
    append: Option<String>,
    /// With --port: what stops U-Boot's countdown [default: each of the usual keys]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    stop_key: Option<String>,
    /// With --port: save the UART log
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    #[command(flatten)]
    port: PortOptions,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    results: ResultOptions,
}

/// They may be typed at U-Boot's shell, which has no reliable quoting.
fn boot_arguments(text: &str) -> Result<String, BadInput> {
    match text.chars().find(|&c| !c.is_ascii_alphanumeric() && !" ._,=:/+-".contains(c)) {
        Some(special) => Err(bad!(
            "boot arguments cannot hold {special:?}, which a boot loader's shell would not take as text"
        )),
        None => Ok(text.into()),
    }
}

fn uefi_application(arguments: &str) -> Result<Application> {
    // The loader would refuse them too, but only once the machine has been restarted.
    if let Some(error) = board::Options::parse(arguments).errors.pop() {
        return Err(error.into());
    }
    let image = Parts::get()?.image;
    Application::new(&Parts::uefi_loader()?, &image, arguments)
}

pub fn image(ImageOptions { board, output }: &ImageOptions) -> Result<()> {
    if let Some(Machine::Uefi) = board {
        let path = efi::write_image(output, &uefi_application("")?)?;
        return files::print(format!("{}\n", path.display()));
    }
    let board = board.as_ref().and_then(Machine::board);
    let image = output.join(board.map_or(Path::new("Image"), |board| &board.image));
    let mut contents = vec![(card::is_ours_or_absent(&image), image, Parts::get()?.image.into_owned())];
    if let Some(board) = board {
        let config = output.join(&board.config);
        let lines = board.lines(&board.image);
        contents.push((
            fs::read(&config).map_or(true, |old| is_our_config(&old, &lines)),
            config,
            lines.into_bytes(),
        ));
        if board.loader() == Loader::UBoot {
            let script = output.join(standard_boot::SCRIPT);
            if !script.exists() || standard_boot::is_our_script(&script) {
                contents.push((true, script, standard_boot::script(&board.image, "")));
            }
        }
    }
    if let Some((_, path, _)) = contents.iter().find(|(may_write, ..)| !may_write) {
        let path = path.display();
        return Err(
            bad!("{path} exists and is not ours; use an empty folder, or `flash --to` for a card").into()
        );
    }
    for (_, path, bytes) in contents {
        files::write(&path, bytes)?;
        files::print(format!("{}\n", path.display()))?;
    }
    Ok(())
}

/// Whether a file holds these `lines`, or what version 0.1.0 wrote in their place.
fn is_our_config(file: &[u8], lines: &str) -> bool {
    let without_changes = |text: &str| text.replace("initial_turbo=0\n", "").replace("enable_uart=1\n", "");
    str::from_utf8(file).is_ok_and(|file| without_changes(file) == without_changes(lines))
}

pub fn run(options: &Options) -> Result<Conclusion> {
    match (&options.board, &options.to, &options.port.port) {
        (board, Some(root), _) if options.undo => {
            card::undo(board.as_ref().and_then(Machine::board), root)?;
            tell!("{} boots what it did before.", root.display());
        }
        (Some(Machine::Uefi), Some(root), _) => to_efi_partition(root, options.append.as_deref())?,
        (Some(Machine::Uefi), None, _) => {
            return Err(bad!(
                "UEFI takes no upload over --port; give a USB stick or an EFI partition with --to"
            )
            .into());
        }
        (Some(Machine::Board(board)), Some(root), _) => {
            card::install(board, root, &Parts::get()?.image, options.append.as_deref())?;
            tell!(
                "Installed on {}. Unmount it and boot the board, then: baremeter run --port DEV",
                root.display()
            );
        }
        (Some(Machine::Board(board)), None, Some(port)) => return through_u_boot(options, board, port),
        _ => unreachable!("the argument rules leave no other case"),
    }
    Ok(Conclusion::Passed)
}

fn to_efi_partition(root: &Path, arguments: Option<&str>) -> Result<()> {
    let application = uefi_application(arguments.unwrap_or_default())?;
    let name = root.display();
    match efi::install(root, &application)? {
        efi::Installed::AsDefault => {
            tell!("Installed on {name}. Unmount it, and choose that disk in UEFI's boot menu.");
        }
        efi::Installed::BesideOthers(path) => {
            tell!("Installed on {name}, beside its own boot loader, which still starts by default.");
            tell!(
                "To start ours, choose {path} under \"Boot From File\" in UEFI's setup, or run it in UEFI's shell."
            );
        }
    }
    tell!("Secure Boot must be off. Once it has booted: baremeter run --port DEV");
    Ok(())
}

/// The firmware runs the suite as it starts, so that is the result.
fn through_u_boot(options: &Options, board: &Board, port: &str) -> Result<Conclusion> {
    let files = Files { outputs: options.log.as_deref().into_iter().collect(), ..Files::default() };
    options.results.conclude(files, || {
        let parts = Parts::get()?;
        let timeout = options.timeout.for_answer();
        let mut link = Link::to_board(port, &options.port, timeout, Transcript::new(options.log.as_deref()))?;
        let arguments = options.append.as_deref();
        let stop_key = options.stop_key.as_deref();
        let booted = uboot::boot(&mut link, board, &parts.image, arguments, stop_key, timeout);
        link.transcript.keep().and(booted)?;
        let mut session = Session::after_boot(link, timeout)?;
        // That holds even if the suite has counted nothing, which ends this command with an error.
        tell!("The firmware has booted, and answers until the board is reset: baremeter run --port {port}");
        if options.append.as_ref().is_some_and(|arguments| arguments.contains(NO_AUTORUN)) {
            session.send_command(Command::Suite(String::new()))?;
        }
        session.log()
    })
}
