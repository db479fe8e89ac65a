//! Cores that run together: how they wait for each other, and how one of them stops the rest.

use super::{cores::wake_all, cpu::Clock, gic, kernel_space::KernelSpace, model, snapshot::SharedMemory};
use alloc::vec::Vec;
use baremeter_protocol::hypercall::{Hypercall, Pace};
use core::sync::atomic::{
    AtomicBool, AtomicU64, AtomicUsize,
    Ordering::{AcqRel, Acquire, Release},
};

/// In [`Arrivals`]: nobody is to wait any longer.
const ABORTED: u64 = 1 << 63;
const NOBODY: usize = usize::MAX;
/// How long a core gets to leave its kernel, once it has been woken.
const MILLISECONDS_TO_LEAVE: u64 = 1000;

/// How often a core has come to a barrier in `window.s`. Nothing else is in its line, of any size.
#[repr(align(128))]
struct Arrivals(AtomicU64);

/// How to find one core.
#[derive(Clone, Copy)]
pub struct Address {
    pub affinity: u64,
    /// `None` if no interrupt reaches it.
    pub interrupt: Option<gic::Target>,
}

pub struct Group {
    /// By rank: each core, and whether it has finished with its kernel.
    members: Vec<(Address, AtomicBool)>,
    clock: Clock,
    arrivals: Arrivals,
    /// How often a core has called [`GroupMember::agree`], and the last round in which one has said yes.
    votes: AtomicUsize,
    last_yes: [AtomicUsize; 2],
    /// How often a core has done its part in [`GroupMember::in_turn`].
    turns: AtomicUsize,
    stopped_by: AtomicUsize,
}

/// Another core has stopped the group.
pub struct Stopped;

impl Group {
    pub fn new(cores: impl Iterator<Item = Address>, clock: Clock) -> Self {
        model::call(Hypercall::BeginGroup);
        Self {
            members: cores.map(|address| (address, AtomicBool::new(false))).collect(),
            clock,
            arrivals: Arrivals(AtomicU64::new(0)),
            votes: AtomicUsize::new(0),
            last_yes: [const { AtomicUsize::new(NOBODY) }; 2],
            turns: AtomicUsize::new(0),
            stopped_by: AtomicUsize::new(NOBODY),
        }
    }

    pub fn member(&self, rank: usize) -> GroupMember<'_> {
        assert!(rank < self.members.len());
        GroupMember { group: self, rank }
    }

    /// The rank of the first core that has failed.
    pub fn stopped_by(&self) -> Option<usize> {
        Some(self.stopped_by.load(Acquire)).filter(|&rank| rank != NOBODY)
    }

    fn wait_until(&self, is_done: impl Fn() -> bool) {
        while !is_done() {
            self.clock.nap();
        }
    }
}

/// One core's place in a group.
#[derive(Clone, Copy)]
pub struct GroupMember<'a> {
    group: &'a Group,
    pub rank: usize,
}

impl GroupMember<'_> {
    pub fn ranks(self) -> usize {
        self.group.members.len()
    }

    pub(super) fn affinities(&self) -> impl Iterator<Item = u64> {
        self.group.members.iter().map(|member| member.0.affinity)
    }

    pub(super) fn is_stopped(self) -> bool {
        self.group.stopped_by().is_some()
    }

    /// What `barrier` in `window.s` takes in x12 for a barrier after which the cores go on at this pace.
    pub(super) fn barrier(self, pace: Pace) -> u64 {
        if model::is_present() {
            Hypercall::Barrier { rank: self.rank as u8, ranks: self.ranks() as u8, pace }.encode().x0
        } else {
            self.group.arrivals.0.as_ptr() as u64
        }
    }

    /// Waits until every core has called this, and returns whether any of them has said `yes`.
    pub fn agree(self, yes: bool) -> Result<bool, Stopped> {
        let Group { votes, last_yes, .. } = self.group;
        // No core is more than a round ahead of another, so two places are enough.
        let round = votes.load(Acquire) / self.ranks();
        if yes {
            last_yes[round % 2].store(round, Release);
        }
        votes.fetch_add(1, AcqRel);
        wake_all();
        let is_whole = || votes.load(Acquire) / self.ranks() > round;
        self.group.wait_until(|| is_whole() || self.is_stopped());
        if is_whole() { Ok(last_yes[round % 2].load(Acquire) == round) } else { Err(Stopped) }
    }

    /// Every core does its `work`, one after another, and returns when all have. Stopping does not end this.
    pub fn in_turn<T>(self, work: impl FnOnce() -> T) -> T {
        let turns = &self.group.turns;
        let start = turns.load(Acquire) / self.ranks() * self.ranks();
        self.group.wait_until(|| turns.load(Acquire) == start + self.rank);
        let result = work();
        turns.fetch_add(1, AcqRel);
        wake_all();
        self.group.wait_until(|| turns.load(Acquire) >= start + self.ranks());
        result
    }

    /// Returns when no core is in a kernel any more. If this one `has_failed`, it gets the others out of theirs.
    pub fn finish(self, has_failed: bool, memory: &SharedMemory) {
        let group = self.group;
        group.members[self.rank].1.store(true, Release);
        let is_first =
            has_failed && group.stopped_by.compare_exchange(NOBODY, self.rank, AcqRel, Acquire).is_ok();
        // Only now, or a core whose wait this ends could take the blame.
        if has_failed {
            model::call(Hypercall::AbortGroup);
        }
        let with_space = |work: fn(&mut KernelSpace)| work(memory.lock().space);
        if is_first {
            group.arrivals.0.fetch_or(ABORTED, AcqRel);
            // A kernel then faults at its next instruction, whatever it has masked, unless it sleeps in WFI.
            with_space(KernelSpace::withdraw_code);
            wake_all();
            for (address, has_finished) in &group.members {
                let has_finished = || has_finished.load(Acquire);
                if let Some(target) = address.interrupt.filter(|_| !has_finished()) {
                    gic::while_pending_for(target, || {
                        group.clock.poll_for(MILLISECONDS_TO_LEAVE, has_finished)
                    });
                }
            }
        }
        self.in_turn(|| ());
        self.in_turn(|| {
            if is_first {
                with_space(KernelSpace::restore_code);
            }
        });
    }
}
