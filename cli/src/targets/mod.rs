//! Where the firmware runs, and the conversation with it.

mod answer;
mod attribution;
mod holders;
pub mod kvm;
mod link;
mod meter;
mod options;
pub mod qemu;
mod qmp;
mod server;
mod session;
mod transcript;
mod upload;

pub use attribution::AttributionFile;
pub use link::Link;
pub use options::{ModelOptions, PortOptions, QemuOptions, TargetOptions, Timeout};
pub use qemu::MachineSpec;
pub use session::{Cause, Error, Session};
pub use transcript::Transcript;
