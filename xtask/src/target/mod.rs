//! Where the firmware runs, and the conversation with it.

mod link;
mod options;
pub mod qemu;
mod session;

pub use link::Link;
pub use options::{ModelOptions, PortOptions, QemuOptions, TargetOptions, Timeout};
pub use session::Session;
