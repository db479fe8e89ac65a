//! The UART log, which `docs/ci.md` specifies: the firmware writes it and the host reads it.
//!
//! [`Record`] is what a line says. [`Chain`] and [`Frame`] are the trailer that proves that no
//! line was changed, lost, repeated or moved.

mod fields;
mod frame;
mod record;

pub(crate) use fields::Fields;
pub use frame::*;
pub use record::*;

/// The version in each log's first record.
pub const VERSION: u32 = 1;
/// The first word of that record.
pub const MAGIC: &str = "baremeter-log";
/// The first line of each boot, so that a boot that dies early is not taken for the one before.
pub const BANNER: &str = "baremeter is starting";
/// Starts the firmware's last words. They have no trailer, since nothing can be trusted by then.
pub const FATAL: &str = "baremeter stopped: ";

/// CRC-32 as in zlib.
pub static CRC32: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);
