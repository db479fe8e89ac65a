//! The UART log, which `docs/ci.md` specifies: the firmware writes it and the host reads it.
//!
//! [`Record`] is what a line says. [`Chain`] and [`Frame`] are the trailer that proves that no
//! line was changed, lost, repeated or moved.

mod fields;
mod frame;
mod part;
mod record;

pub use baremeter_pmu::chain::{CRC32, Chain, MAGIC, MAX_RECORD, VERSION};
pub(crate) use fields::Fields;
pub use frame::*;
pub use part::Part;
pub use record::*;

/// The first line of each boot, so that a boot that dies early is not taken for the one before.
pub const BANNER: &str = "baremeter is starting";
/// Starts the firmware's last words. They have no trailer, since nothing can be trusted by then.
pub const FATAL: &str = "baremeter stopped: ";
