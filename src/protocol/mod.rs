//! What the host and the firmware say to each other: commands, uploads, and the records of the log.

#[macro_use]
pub mod input;

#[doc(hidden)]
pub mod again;
pub mod command;
pub mod editor;
#[doc(hidden)]
pub mod link;
#[doc(hidden)]
pub mod order;
#[doc(hidden)]
pub mod placement;
#[doc(hidden)]
pub mod plan;
pub mod reading;
pub mod request;
#[doc(hidden)]
pub mod ring;
#[doc(hidden)]
pub mod transfer;
pub mod wire;
