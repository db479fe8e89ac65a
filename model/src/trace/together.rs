//! One core's part in a group that runs together: its barriers, and how long each of its turns lasts.
//!
//! A turn can end only before an access or after a branch. Those places are the same wherever QEMU
//! cuts its blocks, so the cores interleave alike on every version of it.

use super::{Trace, turns::Release};
use crate::config::Guest;
use baremeter_protocol::{caveat::Caveats, hypercall::Pace};

/// While no line passes between the cores, a turn may run ahead by one part in this many of that time,
/// up to so many cycles. Cores that share nothing then seldom wait for each other.
const QUIET_SHARE: u64 = 64;
const LONGEST_LEAD: u64 = 1 << 16;

#[derive(Default)]
pub struct Membership {
    rank: usize,
    /// The number of the barrier that the core has come to, and not yet left.
    barrier: Option<u64>,
    /// While the core takes turns: the time at which its present turn ends.
    turn_ends: Option<u64>,
}

impl Trace {
    pub fn is_in_step(&self) -> bool {
        self.membership.turn_ends.is_some()
    }

    pub(super) fn begin_group(&mut self) -> u64 {
        self.membership.turn_ends = None;
        self.machine.turns.begin();
        // QEMU calls us before each access only for our own firmware, and turns cannot be taken without that.
        if self.machine.config.guest != Guest::Harness {
            self.machine.turns.give_up();
        }
        self.go_on(Release::Free)
    }

    pub(super) fn abort_group(&mut self) -> u64 {
        self.membership.turn_ends = None;
        self.machine.turns.abort();
        self.go_on(Release::Free)
    }

    /// Returns the call's result, or `None` if the guest is to make it again.
    pub(super) fn wait_at_barrier(&mut self, rank: u8, ranks: u8, pace: Pace) -> Option<u64> {
        let machine = self.machine;
        self.membership.turn_ends = None;
        self.membership.rank = rank.into();
        let arrive = || machine.turns.arrive(rank.into(), ranks.into(), pace, || machine.transfers.forget());
        let release =
            machine.turns.leave(rank.into(), *self.membership.barrier.get_or_insert_with(arrive))?;
        Some(self.go_on(if pace == Pace::InStep { release } else { Release::Free }))
    }

    /// Returns 1 if the group has been aborted, and otherwise 0.
    fn go_on(&mut self, release: Release) -> u64 {
        let turns = &self.machine.turns;
        self.membership.barrier = None;
        if turns.has_given_up() {
            self.caveats |= Caveats::OUT_OF_STEP;
        }
        if let Release::Turn { .. } = release {
            self.core.start_in_step(&self.machine.transfers);
        }
        self.begin_turn(release);
        turns.is_aborted().into()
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
        let clock = self.core.clock();
        let end = self.core.first_transfer().map_or(planned_end, |arrival| arrival + hold);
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
