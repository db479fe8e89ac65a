//! `image` and `flash`: the firmware as files, on a card, or through U-Boot.

use super::{
    Conclusion,
    conclude::{Files, ResultOptions},
};
use crate::{
    boards::{
        Board, Loader,
        card::{self, standard_boot},
        uboot,
    },
    files,
    parts::Parts,
    targets::{Link, PortOptions, Session, Timeout, Transcript},
};
use anyhow::Result;
use baremeter_firmware::platform::board::options::NO_AUTORUN;
use baremeter_protocol::{bad, command::Command, input::BadInput};
use std::{
    fs,
    path::{Path, PathBuf},
};

#[derive(clap::Args)]
pub struct ImageOptions {
    /// rpi3, rpi4, rpi5, uboot, or a board's own FILE.toml
    #[arg(long, value_name = "NAME", value_parser = Board::named)]
    board: Option<Board>,
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("way").args(["to", "port"]).required(true))]
pub struct Options {
    /// rpi3, rpi4, rpi5, uboot, or a board's own FILE.toml
    #[arg(long, value_name = "NAME", value_parser = Board::named, required_unless_present = "undo")]
    board: Option<Board>,
    /// The mounted boot partition
    #[arg(long, value_name = "DIR", conflicts_with_all = ["stop_key", "log", "expect", "junit"])]
    to: Option<PathBuf>,
    /// Take the firmware off the partition again
    #[arg(long, requires = "to", conflicts_with_all = ["port", "append"])]
    undo: bool,
    /// For U-Boot: boot arguments, such as baremeter.console=pl011,0x9000000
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

/// They are typed at U-Boot's shell, which has no reliable quoting.
fn boot_arguments(text: &str) -> Result<String, BadInput> {
    match text.chars().find(|&c| !c.is_ascii_alphanumeric() && !" ._,=:/+-".contains(c)) {
        Some(special) => Err(bad!("U-Boot's shell would not take {special:?} as text")),
        None => Ok(text.into()),
    }
}

pub fn image(ImageOptions { board, output }: &ImageOptions) -> Result<()> {
    let image = output.join(board.as_ref().map_or(Path::new("Image"), |board| &board.image));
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
            card::undo(board.as_ref(), root)?;
            tell!("{} boots what it did before.", root.display());
        }
        (Some(board), Some(root), _) => {
            card::install(board, root, &Parts::get()?.image, options.append.as_deref())?;
            tell!(
                "Installed on {}. Unmount it and boot the board, then: baremeter run --port DEV",
                root.display()
            );
        }
        (Some(board), None, Some(port)) => return through_u_boot(options, board, port),
        _ => unreachable!("the argument rules leave no other case"),
    }
    Ok(Conclusion::Passed)
}

/// The firmware runs the suite as it starts, so that is the result.
fn through_u_boot(options: &Options, board: &Board, port: &str) -> Result<Conclusion> {
    let files = Files { outputs: options.log.as_deref().into_iter().collect(), ..Files::default() };
    options.results.conclude(files, || {
        let parts = Parts::get()?;
        let timeout = options.timeout.limit;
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
