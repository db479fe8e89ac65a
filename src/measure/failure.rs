//! Why a kernel gave no result, and which core of a group is to blame.

use alloc::{format, string::String, vec::Vec};
use baremeter_protocol::{
    failure,
    fault::{self, Fault},
};
use core::fmt;

/// Addresses from here on are the harness's, and no kernel's.
const UPPER_HALF: u64 = 1 << 63;

/// What one core knows of it.
#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    Fault {
        fault: Fault,
        place: String,
        has_failed_to_allocate: bool,
    },
    /// The fault of a Linux program, with notes on what it was refused before.
    Crash {
        fault: Fault,
        program: String,
        notes: Vec<String>,
    },
    /// Another core of its group has failed.
    Aborted,
    Other(String),
}

impl Failure {
    fn fault(&self) -> Option<Fault> {
        match self {
            Self::Fault { fault, .. } | Self::Crash { fault, .. } => Some(*fault),
            Self::Aborted | Self::Other(_) => None,
        }
    }

    /// As the log has it. `core` is its number, if it ran together with others.
    pub fn record(&self, core: Option<usize>) -> failure::Failure {
        let record = match self {
            &Self::Fault { fault, ref place, has_failed_to_allocate } => {
                failure::Failure { has_failed_to_allocate, ..failure::Failure::of_fault(fault, place) }
            }
            Self::Crash { fault, program, notes } => {
                let text = [&[format!("{program}: {}", fault.in_program())], &notes[..]].concat().join("; ");
                failure::Failure { fault: Some(*fault), ..failure::Failure::new(text) }
            }
            Self::Aborted => failure::Failure::new("another core has failed"),
            Self::Other(text) => failure::Failure::new(text),
        };
        failure::Failure { core, ..record }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.record(None).fmt(f)
    }
}

/// The one failure that is reported for a whole group.
#[derive(Debug, PartialEq)]
pub struct Blame {
    pub rank: usize,
    pub failure: Failure,
}

/// `failures` has each rank's, and the rank `first` was the one to abort the group. The others' kernels are
/// ended by taking their code away, so their faults say only where they were.
pub fn blame(first: usize, mut failures: Vec<Option<Failure>>) -> Blame {
    let fault_of = |rank: usize| failures[rank].as_ref()?.fault();
    let is_cancelled = fault_of(first).is_some_and(|fault| fault.esr == fault::IRQ);
    // Ctrl-C reaches only the first core, which may have been waiting for another whose kernel is endless.
    let is_in_kernel = |&rank: &usize| fault_of(rank).is_some_and(|fault| fault.elr < UPPER_HALF);
    let endless = (0..failures.len()).find(is_in_kernel).filter(|_| is_cancelled);
    let rank = endless.unwrap_or(first);
    let mut failure = failures.swap_remove(rank).unwrap_or(Failure::Aborted);
    if let Failure::Fault { fault, .. } = &mut failure
        && is_cancelled
    {
        fault.esr = fault::IRQ;
    }
    Blame { rank, failure }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IN_KERNEL: u64 = 0x1000_0040;
    const AT_A_BARRIER: u64 = 0xffff_0000_0000_2800;
    const UNDEFINED: u64 = 0x0200_0000;
    const CODE_WITHDRAWN: u64 = 0x8600_0007;

    fn faulted(esr: u64, elr: u64) -> Failure {
        Failure::Fault { fault: Fault { esr, elr, far: 0 }, place: "k".into(), has_failed_to_allocate: false }
    }

    #[test]
    fn the_core_that_failed_first_is_blamed_and_not_those_that_it_stopped() {
        let own = faulted(UNDEFINED, IN_KERNEL);
        let failures =
            vec![Some(faulted(CODE_WITHDRAWN, IN_KERNEL)), Some(Failure::Aborted), Some(own.clone()), None];
        assert_eq!(blame(2, failures), Blame { rank: 2, failure: own });
    }

    #[test]
    fn ctrl_c_blames_the_core_that_was_still_in_its_kernel() {
        let failures =
            vec![Some(faulted(fault::IRQ, AT_A_BARRIER)), Some(faulted(CODE_WITHDRAWN, IN_KERNEL))];
        assert_eq!(blame(0, failures), Blame { rank: 1, failure: faulted(fault::IRQ, IN_KERNEL) });
    }

    #[test]
    fn ctrl_c_blames_the_first_core_if_none_was_in_its_kernel() {
        let own = faulted(fault::IRQ, AT_A_BARRIER);
        assert_eq!(
            blame(0, vec![Some(own.clone()), Some(Failure::Aborted)]),
            Blame { rank: 0, failure: own }
        );
    }

    #[test]
    fn a_record_names_the_core_and_a_full_heap() {
        let failure = Failure::Fault {
            fault: Fault { esr: fault::IRQ, elr: 64, far: 0 },
            place: "k".into(),
            has_failed_to_allocate: true,
        };
        assert!(
            failure
                .record(Some(3))
                .to_string()
                .starts_with("core 3: k: stopped at PC 0x40; an allocation failed")
        );
    }
}
