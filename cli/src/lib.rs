//! The host program. It is a client of the firmware's prompt, and reads a live run and a saved log with the same code.
//!
//! It is a library only so that `cargo xtask` can add its chores to the same commands.

#[macro_use]
extern crate baremeter_setup;

mod arguments;
mod boards;
mod command_line;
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
mod targets;

pub use command_line::{Command, CommandLine};
pub use commands::Outcome;
pub use compile::c_compiler;
pub use parts::Parts;

/// The target triple of this program.
pub const HOST: &str = env!("HOST");
