//! The host program: `cargo xtask` in a checkout, `baremeter` once installed.
//! It is a client of the firmware's prompt, and reads a live run and a saved log with the same code.

#[macro_use]
extern crate baremeter_setup;

mod arguments;
mod boards;
mod cli;
mod commands;
mod compile;
mod expect;
mod expression;
mod files;
mod log;
mod metrics;
mod parts;
mod places;
mod probe;
mod process;
mod report;
mod target;

use baremeter_firmware::protocol::input::BadInput;
use clap::Parser;
use commands::Outcome;
use std::process::ExitCode;

fn main() -> ExitCode {
    let cli::Cli { command, verbose } = cli::Cli::parse();
    if verbose {
        baremeter_setup::commands::be_verbose();
    }
    let result = process::clean_up_on_signals().and_then(|()| cli::dispatch(command));
    process::clean_up();
    let status = match result {
        Ok(Outcome::Passed) => 0,
        Ok(Outcome::Failed) => 1,
        Ok(Outcome::Refused) => 2,
        Err(error) => {
            tell!("error: {error:#}");
            if error.is::<BadInput>() || matches!(error.downcast_ref(), Some(target::Error::Refused(_))) {
                2
            } else {
                3
            }
        }
    };
    ExitCode::from(if process::was_signalled() { process::SIGNALLED } else { status })
}
