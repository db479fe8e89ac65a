//! The commands and their help. Each command's options are beside its code.

use crate::{commands::*, files, process, program, targets};
use anyhow::Result;
use baremeter_protocol::input::BadInput;
use clap::{CommandFactory, Parser, Subcommand};
use std::process::ExitCode;

#[derive(Parser)]
#[command(
    name = "baremeter",
    version,
    about,
    after_help = "\
Examples:
  baremeter run ./app                        Count a Linux program on the model
  baremeter annotate ./app                   Find its hot lines
  baremeter run my.c:sum -e cache-misses     Count one function of a file
  baremeter run --asm 'ldr x1, [x0]'         Count a few instructions
  baremeter sweep chase -p size=4K..4M       Find the caches' sizes
  baremeter check uart.log --expect ci.toml  Gate a merge on a saved log
  baremeter run ./app --port /dev/ttyUSB0    Count on a board

Exit status:
  0  Measured, and as expected
  1  An expectation failed, or the logs differ
  2  Bad input
  3  Could not measure"
)]
pub struct CommandLine<Commands: Subcommand> {
    #[command(subcommand)]
    command: Commands,
    /// Print each command that is run: compilers, the linker and QEMU
    #[arg(short, long, global = true)]
    verbose: bool,
}

/// Bad input exits 2, and anything else that keeps us from measuring exits 3.
fn status_of(error: &anyhow::Error) -> u8 {
    let is_refusal = matches!(error.downcast_ref(), Some(targets::Error::Refused(_)));
    if error.is::<BadInput>() || is_refusal { 2 } else { 3 }
}

impl<Commands: Subcommand> CommandLine<Commands> {
    /// Has `obey` carry the command out, and cleans up after it however it ends.
    pub fn run(self, obey: impl FnOnce(Commands) -> Result<Conclusion>) -> ExitCode {
        if self.verbose {
            baremeter_setup::commands::be_verbose();
        }
        let result = process::clean_up_on_signals().and_then(|()| obey(self.command));
        process::clean_up();
        let status = match result {
            Ok(Conclusion::Passed) => 0,
            Ok(Conclusion::Failed) => 1,
            Ok(Conclusion::Refused) => 2,
            Err(error) => {
                tell!("error: {error:#}");
                status_of(&error)
            }
        };
        ExitCode::from(if process::was_signalled() { process::SIGNALLED } else { status })
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Measure kernels or Linux programs, or with none Arm's L1D suite
    #[command(after_help = "\
Examples:
  baremeter run ./app
  baremeter run stores -p lines=47 -e l1d_cache_refill,instructions
  baremeter run examples/matrix.c:by_columns --cpu cortex-a72 --format json
  baremeter run --asm 'ldr x1, [x0]; add x2, x2, #1'
  baremeter run build/gzip:deflate -- -c notes.txt
  baremeter run . --bench sorting
  baremeter run --suite baremeter.toml --log branch.log")]
    Run(run::Options),
    /// Measure a kernel at each value of a parameter, and find the step
    #[command(after_help = "\
Examples:
  baremeter sweep chase -p size=4K..4M --plot chase.svg
  baremeter sweep conflict -p ways=1..12 --l1d 48K:6
  baremeter sweep pages -p pages=32,44,45,64")]
    Sweep(sweep::Options),
    /// Say which functions, lines or instructions cause the events
    #[command(after_help = "\
Examples:
  baremeter annotate ./app --by function --html profile.html
  baremeter annotate examples/matrix.c:by_columns -e l1d_cache_refill
  baremeter annotate examples/fill.S -p x1=64K -e cycles --by instruction
  baremeter annotate my-crate -e @l1d --callgrind callgrind.out
  baremeter annotate ./app --port /dev/ttyUSB0")]
    Annotate(annotate::Options),
    /// Verify a saved UART log, print its results and assert on them
    #[command(after_help = "\
Examples:
  baremeter check uart.log --write-expect ci.toml
  baremeter check uart.log --expect ci.toml --junit report.xml")]
    Check(check::Options),
    /// Compare two saved logs
    #[command(after_help = "\
Examples:
  baremeter diff before.log after.log --within 2%
  baremeter diff base.log branch.log --fail-on 'instructions>+1%'
  baremeter diff base.log branch.log --suite baremeter.toml")]
    Diff(diff::Options),
    /// The pmc(3) prompt: each core's counters as files
    #[command(after_help = "Example:\n  echo 'cat /dev/ctrdesc' | baremeter console")]
    Console(console::Options),
    /// The built-in kernels and their parameters
    List(list::ListOptions),
    /// What the core can count
    #[command(after_help = "Example:\n  baremeter events l1d --cpu cortex-a53")]
    Events(list::EventsOptions),
    /// Measure a core's caches, its L1 TLB and the speed of its instructions
    #[command(after_help = "\
Examples:
  baremeter probe --port /dev/ttyUSB0 --write my-core.toml
  baremeter run --cpu my-core.toml")]
    Probe(probe::Options),
    /// What is missing on the host, and why counters do not count on the target
    Doctor(doctor::Options),
    /// Write the firmware Image, or the files that a board boots from
    #[command(after_help = "Example:\n  baremeter image --board rpi4 -o out")]
    Image(flash::ImageOptions),
    /// Put the firmware on a mounted boot partition, or through U-Boot over serial
    #[command(after_help = "\
Examples:
  baremeter flash --board rpi4 --to /media/me/bootfs
  baremeter flash --board rpi4 --to /media/me/bootfs --undo
  baremeter flash --board uefi --to /media/me/stick
  baremeter flash --board uboot --port /dev/ttyUSB0 --baud 1500000")]
    Flash(flash::Options),
    /// Boot someone else's EL1 image on QEMU virt with the modelled PMU
    #[command(
        after_help = "Example:\n  baremeter emulate Image --append console=ttyAMA0 -- -initrd initrd.gz"
    )]
    Emulate(emulate::Options),
    /// Print the C header with which a Linux program marks the regions to count
    #[command(after_help = "Example:\n  baremeter header > baremeter.h")]
    Header,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Time baremeter against a bare QEMU, QEMU's cache plugin and cachegrind
    Bench(bench::Options),
    /// Boot many cores again and again, and check that no run hangs or differs
    Soak(soak::Options),
}

impl Command {
    pub fn run(self) -> Result<Conclusion> {
        let passed = |()| Conclusion::Passed;
        match self {
            Command::Run(options) => run::run(options),
            Command::Sweep(options) => sweep::run(&options),
            Command::Annotate(options) => annotate::run(options),
            Command::Check(options) => check::run(&options),
            Command::Diff(options) => diff::run(&options),
            Command::Console(options) => console::run(&options),
            Command::List(options) => list::kernels(&options).map(passed),
            Command::Events(options) => list::events(&options).map(passed),
            Command::Probe(options) => probe::run(&options).map(passed),
            Command::Doctor(options) => doctor::run(&options),
            Command::Image(options) => flash::image(&options).map(passed),
            Command::Flash(options) => flash::run(&options),
            Command::Emulate(options) => emulate::run(options).map(passed),
            Command::Header => files::print(program::HEADER).map(passed),
            Command::Bench(options) => bench::run(&options).map(passed),
            Command::Soak(options) => soak::run(&options).map(passed),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut CommandLine::<Self>::command(), "baremeter", &mut script);
                files::print(script).map(passed)
            }
        }
    }
}
