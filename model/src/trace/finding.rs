//! What the trace has to tell the user.

use super::instruction::Hidden;
use baremeter_protocol::caveat::Caveats;
use std::fmt;

/// Something that makes the counts wrong, or that silicon would not forgive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    ExclusiveWithMmuOff {
        pc: u64,
    },
    HiddenAccesses {
        pc: u64,
        kind: Hidden,
    },
    /// Our own firmware learns of these by asking, and puts them in its log.
    LeftOut {
        pc: u64,
        caveat: Caveats,
    },
    AArch32,
    UnknownLevel,
}

impl Finding {
    /// The same finding anywhere, by which to say it only once.
    pub fn anywhere(mut self) -> Self {
        if let Self::ExclusiveWithMmuOff { pc } | Self::HiddenAccesses { pc, .. } | Self::LeftOut { pc, .. } =
            &mut self
        {
            *pc = 0;
        }
        self
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::ExclusiveWithMmuOff { pc } => {
                write!(f, "an exclusive or atomic at {pc:#x} ran with the MMU off; on silicon it may fault or never succeed")
            }
            Self::HiddenAccesses { pc, kind } => {
                let (what, cure) = match kind {
                    Hidden::Sve => ("SVE instructions", "use QEMU 9.0 or later"),
                    Hidden::FirstFault => ("first-fault and non-fault SVE loads", "count instructions alone"),
                    Hidden::BlockOperation => ("CPY, SET and STZGM", "count instructions alone"),
                };
                write!(f, "this QEMU hides the accesses of {what} (near {pc:#x}), so memory events and cycles would be too low; {cure}")
            }
            Self::LeftOut { pc, caveat } => write!(f, "near {pc:#x} the guest {}", caveat.notes().collect::<Vec<_>>().join("; ")),
            Self::AArch32 => f.write_str("the guest runs AArch32 code, which the model cannot decode, so all counts of that code are wrong"),
            Self::UnknownLevel => f.write_str(
                "the guest wrote VBAR_EL1 twice with no trap in between, so some events of EL0 may have been counted for EL1",
            ),
        }
    }
}
