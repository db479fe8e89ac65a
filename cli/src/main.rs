//! The installed program.

use baremeter::{Command, CommandLine};
use clap::Parser;
use std::process::ExitCode;

fn main() -> ExitCode {
    CommandLine::parse().run(Command::run)
}
