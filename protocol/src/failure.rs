//! Why a measurement gave no result.

use crate::fault::Fault;
use alloc::{format, string::String};
use core::fmt;

pub const ALLOCATION_NOTE: &str = "an allocation failed, since the heap had no room for it; see --heap";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// What went wrong, and for a fault where.
    pub text: String,
    /// The exception that the kernel took, if it took one.
    pub fault: Option<Fault>,
    /// Which of the cores that ran together it was.
    pub core: Option<usize>,
    /// That may be why the kernel faulted.
    pub has_failed_to_allocate: bool,
}

impl Failure {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), fault: None, core: None, has_failed_to_allocate: false }
    }

    /// `place` is where the kernel took the exception, such as `sort+0x14`.
    pub fn of_fault(fault: Fault, place: &str) -> Self {
        Self { fault: Some(fault), ..Self::new(format!("{place}: {fault}")) }
    }

    /// Names another `place` than the one that the text starts with. Only the host knows an upload's functions.
    pub fn relocate(&mut self, place: &str) {
        if let Some((_, cause)) = self.text.split_once(": ") {
            self.text = format!("{place}: {cause}");
        }
    }

    /// A log has the whole sentence for people to read, beside the fields that it is made of.
    pub(crate) fn from_whole_text(
        whole: &str,
        core: Option<usize>,
        fault: Option<Fault>,
        has_failed_to_allocate: bool,
    ) -> Self {
        let mut failure = Self { text: String::new(), fault, core, has_failed_to_allocate };
        let text = whole.strip_prefix(&failure.prefix()).unwrap_or(whole);
        failure.text = text.strip_suffix(&failure.suffix()).unwrap_or(text).into();
        failure
    }

    fn prefix(&self) -> String {
        self.core.map(|core| format!("core {core}: ")).unwrap_or_default()
    }

    fn suffix(&self) -> String {
        if self.has_failed_to_allocate { format!("; {ALLOCATION_NOTE}") } else { String::new() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}{}", self.prefix(), self.text, self.suffix())
    }
}
