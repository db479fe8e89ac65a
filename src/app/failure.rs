//! Why a kernel gave no result.

use crate::hw::group::Stopped;
use alloc::{boxed::Box, format, string::String};
use baremeter_firmware::{platform::fault::Fault, protocol::wire::Record};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// `cause` is empty, or continues the sentence.
    #[error("{place}: {fault}{cause}")]
    Fault { fault: Fault, place: String, cause: String },
    #[error("{0}")]
    Other(String),
    /// Of one of the cores that ran together.
    #[error("core {0}: {1}")]
    OnCore(usize, Box<Failure>),
}

impl Failure {
    pub fn fault(&self) -> Option<Fault> {
        match self {
            Self::Fault { fault, .. } => Some(*fault),
            Self::Other(_) => None,
            Self::OnCore(_, failure) => failure.fault(),
        }
    }
}

impl From<Stopped> for Failure {
    fn from(_: Stopped) -> Self {
        Self::Other("another core has failed".into())
    }
}

impl From<Failure> for Record {
    fn from(failure: Failure) -> Self {
        let text = format!("{failure}");
        match failure.fault() {
            Some(fault) => Self::Fault { fault, text },
            None => Self::Failure(text),
        }
    }
}
