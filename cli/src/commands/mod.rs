//! A module for each command, and what the measuring ones share.

pub mod annotate;
pub mod bench;
pub mod check;
pub mod conclude;
pub mod console;
pub mod diff;
pub mod doctor;
pub mod emulate;
pub mod flash;
pub mod jobs;
pub mod list;
pub mod measure;
mod placement;
pub mod probe;
pub mod run;
pub mod soak;
pub mod sweep;

/// How a command that could do its work ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Conclusion {
    Passed,
    /// An expectation failed, or there is a difference.
    Failed,
    /// Some of its input was refused, and it has said so.
    Refused,
}
