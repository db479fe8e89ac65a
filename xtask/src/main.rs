//! `cargo xtask`: the chores that need a checkout. Every other command is baremeter's own.

#[macro_use]
extern crate baremeter_setup;

mod dist;
mod licences;
mod lint;
mod test;

use baremeter::{CommandLine, Conclusion};
use clap::{Parser, Subcommand};
use std::{path::Path, process::ExitCode};

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Baremeter(Box<baremeter::Command>),
    /// Run the lints and every test
    Test(test::Options),
    /// rustfmt, clippy for the host and bare metal, and the dependencies' licences
    Lint,
    /// Write the program, the Image and the licences to target/dist
    Dist,
}

/// The checkout that this program was built from.
fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the checkout")
}

fn main() -> ExitCode {
    CommandLine::parse().run(|command| match command {
        Command::Baremeter(command) => command.run(),
        Command::Test(options) => test::run(&options),
        Command::Lint => lint::run(),
        Command::Dist => dist::run().map(|()| Conclusion::Passed),
    })
}
