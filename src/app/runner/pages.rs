//! Finds the pages that an uploaded kernel uses, so that each sample can start from the same memory: by a
//! rehearsal, or by asking the model.

use super::{Counting, KernelRunner, Subject, in_turn};
use crate::hw::{kernel_space::KernelSpace, model, snapshot::Snapshot};
use baremeter_firmware::measure::failure::Failure;

/// Whether the model notes the pages that the kernel uses, so that it needs no rehearsal.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tracking {
    Off,
    /// The snapshot knows of every page that has been used.
    UpToDate,
    /// A call has begun. If it stays so, the call has failed or has done what the model cannot see.
    Behind,
}

impl KernelRunner<'_, '_> {
    /// Asks the model to note which pages an uploaded kernel uses. If it will not, the kernel must be rehearsed.
    pub fn track_pages(&mut self) -> bool {
        if model::track_pages(true) {
            self.tracking = Tracking::UpToDate;
        }
        self.tracking != Tracking::Off
    }

    /// Returns whether any call has been left unaccounted for.
    pub(super) fn stop_tracking(&mut self) -> bool {
        let was = core::mem::replace(&mut self.tracking, Tracking::Off);
        if was != Tracking::Off {
            model::track_pages(false);
        }
        was == Tracking::Behind
    }

    /// Returns whether the last call has used a page that no earlier one had.
    pub(super) fn take_tracked_pages(&mut self) -> bool {
        let mut has_new_page = false;
        let take = |snapshot: &mut Snapshot, space: &mut KernelSpace| {
            model::take_pages(|pages| has_new_page |= snapshot.note_tracked(space, pages))
        };
        if self.tracking == Tracking::Behind && self.snapshot(take) == Some(true) {
            self.tracking = Tracking::UpToDate;
        }
        has_new_page
    }

    /// Runs an uploaded kernel as a sample would, to learn which pages it uses. Returns whether it
    /// reached its end. If it did not, a real sample shows whether that was the kernel's own fault.
    pub fn rehearse(&mut self, counting: Counting) -> Result<bool, Failure> {
        if self.stop_tracking() {
            self.snapshot(Snapshot::start_afresh);
        }
        self.snapshot_once(Snapshot::begin_rehearsal);
        let ending = self.run_first(self.call_for(Subject::Kernel, counting)).and_then(|call| {
            self.wait_for_others()?;
            self.enter(call)
        });
        let reached_its_end = match ending {
            // The rest of a group must be stopped, and that is for good.
            Err(stop) if self.member.is_some() => return Err(stop),
            _ => ending.is_ok(),
        };
        self.snapshot_once(Snapshot::end_rehearsal);
        self.wait_for_others()?;
        // The page tables have been written all over.
        in_turn(self.member, || self.flush(self.cleaning.levels_at_first));
        match ending {
            Err(stop) if self.keys.as_ref().is_some_and(|keys| keys.is_cancelled) => Err(stop),
            _ => Ok(reached_its_end),
        }
    }
}
