//! Lets one core of a group run at a time: the one whose modelled clock is furthest behind.
//!
//! QEMU gives each core a thread, and the host would decide how their accesses interleave. Here the
//! others sleep in a callback, so the order follows from the clocks alone, and is the same on every run.

use baremeter_kernels::layout::MAX_RANKS;
use baremeter_protocol::hypercall::Pace;
use std::{
    hint,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicUsize, Ordering},
    },
    thread::{self, Thread},
    time::Duration,
};

/// The values of `holder` that are no rank.
const EVERYONE: usize = MAX_RANKS;
const NOBODY: usize = MAX_RANKS + 1;

/// A core at a barrier goes back to the guest this often, where an interrupt or QEMU itself may need it.
const NAP: Duration = Duration::from_millis(20);
/// A core that waits for its turn cannot do that. After so many naps in which the turn has not moved, its
/// holder must be asleep or waiting for QEMU, and the cores give up taking turns.
const NAPS_WITHOUT_PROGRESS: u32 = 150;
/// Looks for the turn before sleeping, if the host has a CPU for each core. Most turns end sooner.
const SPINS: u32 = 500;

#[derive(Default)]
struct State {
    threads: [Option<Thread>; MAX_RANKS],
    /// The clock of each core that is between two barriers.
    clocks: [Option<u64>; MAX_RANKS],
    arrived: usize,
    barriers_passed: u64,
    turns_taken: u64,
    has_given_up: bool,
    is_aborted: bool,
    may_spin: bool,
}

impl State {
    /// The clock and the rank of the core that is furthest behind, but for `except`.
    fn earliest(&self, except: usize) -> Option<(u64, usize)> {
        (0..MAX_RANKS)
            .filter(|&rank| rank != except)
            .filter_map(|rank| Some((self.clocks[rank]?, rank)))
            .min()
    }
}

/// How a wait has ended.
pub enum Release {
    /// It is this core's turn. The next core's clock is at this, unless all others are at a barrier.
    Turn { next_clock: Option<u64> },
    /// All run as they like.
    Free,
}

pub struct Turns {
    state: Mutex<State>,
    /// The rank whose turn it is. It changes only under the lock.
    holder: AtomicUsize,
    host_cpus: usize,
}

impl Default for Turns {
    fn default() -> Self {
        let host_cpus = thread::available_parallelism().map_or(1, usize::from);
        Self { state: Mutex::default(), holder: AtomicUsize::new(EVERYONE), host_cpus }
    }
}

impl Turns {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic is survived")
    }

    fn give_turn(&self, mut state: MutexGuard<State>, holder: usize) {
        state.turns_taken += 1;
        self.holder.store(holder, Ordering::Release);
        match state.threads.get(holder).cloned() {
            Some(thread) => {
                drop(state); // Or the thread would wake only to wait for the lock.
                if let Some(thread) = thread {
                    thread.unpark();
                }
            }
            None => {
                for thread in state.threads.iter().flatten() {
                    thread.unpark();
                }
            }
        }
    }

    fn release(&self, state: &State, rank: usize) -> Option<Release> {
        match self.holder.load(Ordering::Acquire) {
            EVERYONE => Some(Release::Free),
            holder => (holder == rank)
                .then(|| Release::Turn { next_clock: state.earliest(rank).map(|next| next.0) }),
        }
    }

    pub fn begin(&self) {
        let mut state = self.state();
        *state = State::default();
        self.give_turn(state, EVERYONE);
    }

    /// Ends the taking of turns for good. The cores still wait for each other at barriers.
    pub fn give_up(&self) {
        let mut state = self.state();
        state.has_given_up = true;
        self.give_turn(state, EVERYONE);
    }

    pub fn has_given_up(&self) -> bool {
        self.state().has_given_up
    }

    /// Aborts the group: releases every core that waits at a barrier.
    pub fn abort(&self) {
        self.state().is_aborted = true;
        self.give_up();
    }

    pub fn is_aborted(&self) -> bool {
        self.state().is_aborted
    }

    /// A core comes to a barrier, whose number this returns. The last to come calls `on_start`.
    pub fn arrive(&self, rank: usize, ranks: usize, pace: Pace, on_start: impl FnOnce()) -> u64 {
        let mut state = self.state();
        let barrier = state.barriers_passed;
        state.threads[rank] = Some(thread::current());
        state.clocks[rank] = None;
        state.arrived += 1;
        if state.arrived >= ranks {
            on_start();
            state.clocks[..ranks].fill(Some(0));
            state.arrived = 0;
            state.barriers_passed = barrier + 1;
            state.may_spin = ranks <= self.host_cpus;
            let first = if pace == Pace::Free || state.has_given_up { EVERYONE } else { 0 };
            self.give_turn(state, first);
        } else if self.holder.load(Ordering::Relaxed) == rank {
            let next = state.earliest(rank).map_or(NOBODY, |next| next.1);
            self.give_turn(state, next);
        }
        barrier
    }

    /// Waits a little for the core to be let out of that barrier.
    pub fn leave(&self, rank: usize, barrier: u64) -> Option<Release> {
        let look = || {
            let state = self.state();
            (state.barriers_passed > barrier || state.is_aborted).then(|| self.release(&state, rank))?
        };
        look().or_else(|| {
            thread::park_timeout(NAP);
            look()
        })
    }

    /// The core whose turn it is has reached `clock`. Returns when it is furthest behind again.
    pub fn pass(&self, rank: usize, clock: u64) -> Release {
        let mut state = self.state();
        state.clocks[rank] = Some(clock);
        let may_spin = state.may_spin;
        match state.earliest(NOBODY) {
            Some((_, next)) if !state.has_given_up => self.give_turn(state, next),
            _ => return Release::Free,
        }
        let is_released = || [rank, EVERYONE].contains(&self.holder.load(Ordering::Acquire));
        let mut spins = 0..if may_spin { SPINS } else { 0 };
        while !is_released() && spins.next().is_some() {
            hint::spin_loop();
        }
        let mut turns_seen = 0;
        let mut naps = 0;
        while !is_released() {
            thread::park_timeout(NAP);
            if !is_released() {
                let turns_taken = self.state().turns_taken;
                naps =
                    if std::mem::replace(&mut turns_seen, turns_taken) == turns_taken { naps + 1 } else { 0 };
            }
            if naps == NAPS_WITHOUT_PROGRESS {
                self.give_up();
            }
        }
        self.release(&self.state(), rank).unwrap_or(Release::Free)
    }
}
