//! The commands and their help. Each command's options are beside its code.

use crate::{commands::*, files};
use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

#[derive(Parser)]
#[command(
    name = "baremeter",
    version,
    about,
    after_help = "\
Examples:
  baremeter run                             Arm's L1D suite on a modelled Neoverse N2
  baremeter run --asm 'ldr x1, [x0]'        Your own instructions
  baremeter annotate my.c -e l1d_cache_refill
                                            The lines of your code that miss
  baremeter sweep chase -p size=4K..4M      Find the caches' sizes
  baremeter check uart.log --expect ci.toml Gate a merge on a saved log
  baremeter run --port /dev/ttyUSB0         The same on a board

Exit status: 0 measured and as expected, 1 an expectation failed or logs differ, 2 bad input,
3 could not measure."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print each command that is run: compilers, the linker and QEMU
    #[arg(short, long, global = true)]
    pub verbose: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Measure kernels, or with none Arm's L1D suite
    #[command(after_help = "\
Examples:
  baremeter run stores -p lines=47 -e l1d_cache_refill,instructions
  baremeter run examples/matrix.c:by_columns --cpu cortex-a72 --format json
  baremeter run --asm 'ldr x1, [x0]; add x2, x2, #1'")]
    Run(run::Options),
    /// Measure a kernel at each value of a parameter, and find the step
    #[command(after_help = "\
Examples:
  baremeter sweep chase -p size=4K..4M --plot chase.svg
  baremeter sweep conflict -p ways=1..12 --l1d 48K:6
  baremeter sweep pages -p pages=32,44,45,64")]
    Sweep(sweep::Options),
    /// Say which functions, lines or instructions cause the events, on the model
    #[command(after_help = "\
Examples:
  baremeter annotate examples/matrix.c:by_columns -e l1d_cache_refill
  baremeter annotate examples/fill.S -p x1=64K -e cycles --by instruction
  baremeter annotate my-crate -e @l1d --callgrind callgrind.out")]
    Annotate(annotate::Options),
    /// Verify a saved UART log, print its results and assert on them
    #[command(after_help = "\
Examples:
  baremeter check uart.log --write-expect ci.toml
  baremeter check uart.log --expect ci.toml --junit report.xml")]
    Check(check::Options),
    /// Compare two saved logs
    #[command(after_help = "Example:\n  baremeter diff before.log after.log --within 2%")]
    Diff(diff::Options),
    /// The pmc(3) prompt: each core's counters as files
    #[command(after_help = "Example:\n  echo 'cat /dev/ctrdesc' | baremeter console")]
    Console(console::Options),
    /// The built-in kernels and their parameters
    List(list::ListOptions),
    /// What the core can count
    #[command(after_help = "Example:\n  baremeter events l1d --cpu cortex-a53")]
    Events(list::EventsOptions),
    /// Find a core's caches and its L1 TLB by measuring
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
  baremeter flash --board uboot --port /dev/ttyUSB0 --baud 1500000")]
    Flash(flash::Options),
    /// Boot someone else's EL1 image on QEMU virt with the modelled PMU
    #[command(
        after_help = "Example:\n  baremeter emulate Image --append console=ttyAMA0 -- -initrd initrd.gz"
    )]
    Emulate(emulate::Options),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Time baremeter against a bare QEMU, QEMU's cache plugin and cachegrind
    Bench(bench::Options),
    /// Boot many cores again and again, and check that no run hangs or differs
    Soak(soak::Options),
    /// In a checkout: run the lints and every test
    Test(test::Options),
    /// In a checkout: rustfmt, clippy for the host and bare metal, and the dependencies' licences
    Lint,
    /// In a checkout: write the program, the Image and the licences to target/dist
    Dist,
}

pub fn dispatch(command: Command) -> Result<Outcome> {
    let passed = |()| Outcome::Passed;
    match command {
        Command::Run(options) => run::run(&options),
        Command::Sweep(options) => sweep::run(&options),
        Command::Annotate(options) => annotate::run(&options),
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
        Command::Bench(options) => bench::run(&options).map(passed),
        Command::Soak(options) => soak::run(&options).map(passed),
        Command::Test(options) => test::run(&options),
        Command::Lint => lint::run(),
        Command::Dist => dist::run().map(passed),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "baremeter", &mut script);
            files::print(script).map(passed)
        }
    }
}
