//! One core's part in a group that runs together: its meetings, and how long each of its turns lasts.
//!
//! A turn can end only before an access or after a branch. Those places are the same wherever QEMU
//! cuts its blocks, so the cores interleave alike on every version of it.

use super::{Trace, turns::Release};
use baremeter_firmware::measure::{
    caveat::Caveat,
    meeting::{MeetingCall, Pace},
};

/// While no line passes between the cores, a turn may run ahead by one part in this many of that time,
/// up to so many cycles. Cores that share nothing then seldom wait for each other.
const QUIET_SHARE: u64 = 64;
const LONGEST_LEAD: u64 = 1 << 16;

#[derive(Default)]
pub struct Membership {
    rank: usize,
    /// The meeting that it has come to, and not yet left.
    meeting: Option<u64>,
    /// While it takes turns: the time at which this one ends.
    turn_ends: Option<u64>,
}

impl Trace<'_> {
    pub fn is_in_step(&self) -> bool {
        self.membership.turn_ends.is_some()
    }

    /// Returns the call's result, or `None` if the guest is to make it again.
    pub(super) fn answer_meeting_call(&mut self, call: MeetingCall) -> Option<u64> {
        let (turns, transfers) = (&self.machine.turns, &self.machine.transfers);
        self.membership.turn_ends = None;
        let release = match call {
            MeetingCall::Meet { rank, ranks, pace } => {
                let arrive = || turns.arrive(rank.into(), ranks.into(), pace, || transfers.forget());
                self.membership.rank = rank.into();
                if ranks > 1 && self.machine.config.profile.has_shared_l2 {
                    self.caveats |= Caveat::SharedL2.bit();
                }
                let release =
                    turns.leave(rank.into(), *self.membership.meeting.get_or_insert_with(arrive))?;
                if pace == Pace::InStep { release } else { Release::Free }
            }
            MeetingCall::Begin => {
                turns.begin();
                // Only then does QEMU call us before each access.
                if !self.machine.config.strict {
                    turns.give_up();
                }
                Release::Free
            }
            MeetingCall::CallOff => {
                turns.call_off();
                Release::Free
            }
        };
        self.membership.meeting = None;
        self.caveats |= if turns.has_given_up() { Caveat::OutOfStep.bit() } else { 0 };
        if let Release::Turn { .. } = release {
            self.core.start_in_step(transfers);
        }
        self.begin_turn(release);
        Some(turns.is_called_off().into())
    }

    fn begin_turn(&mut self, release: Release) {
        let Release::Turn { next_clock } = release else {
            self.membership.turn_ends = None;
            return self.core.leave_step();
        };
        // What this core does cannot reach another in less than half of a transfer's time.
        let least_lead = self.machine.config.profile.coherence.latency / 2;
        let quiet = self.core.clock().saturating_sub(self.machine.transfers.latest());
        let lead = (quiet / QUIET_SHARE).min(LONGEST_LEAD).max(least_lead);
        self.membership.turn_ends = Some(next_clock.map_or(u64::MAX, |clock| clock + lead));
        self.core.forget_first_transfer();
        self.core.obey_snoops();
    }

    /// Lets the other cores catch up, if this one's turn is over.
    #[inline(never)]
    pub(super) fn wait_for_turn(&mut self) {
        let Some(planned_end) = self.membership.turn_ends else { return };
        let hold = self.machine.config.profile.coherence.hold;
        let (clock, end) =
            (self.core.clock(), self.core.first_transfer().map_or(planned_end, |arrival| arrival + hold));
        if clock > end {
            self.begin_turn(self.machine.turns.pass(self.membership.rank, clock));
        }
    }

    /// The core is about to do something for which QEMU needs all of the others awake.
    pub(super) fn wake_other_cores(&mut self) {
        if self.is_in_step() {
            self.machine.turns.give_up();
            self.begin_turn(Release::Free);
        }
    }
}
