//! The host program. It is a client of the firmware's prompt, and reads a live run and a saved log with the same code.
//!
//! It is a library only so that `cargo xtask` can add its chores to the same commands.

/// Writes a line to standard error, as [`terminal::tell`] does.
macro_rules! tell {
    ($($text:tt)*) => { $crate::terminal::tell(&format!($($text)*)) };
}

mod arguments;
mod boards;
mod command_line;
mod commands;
mod compile;
mod distinct;
mod expect;
mod expression;
mod files;
mod log;
mod metrics;
mod parts;
mod places;
mod probe;
mod process;
mod program;
mod report;
mod suite;
mod targets;
mod terminal;

pub use command_line::{Command, CommandLine};
pub use commands::Conclusion;
pub use compile::c_compiler;
pub use parts::Parts;

/// The target triple of this program.
pub const HOST: &str = env!("HOST");

/// The set-up of every property test: the same cases on each run, and no files left behind.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(0x5eed),
        failure_persistence: None,
        ..Default::default()
    }
}
