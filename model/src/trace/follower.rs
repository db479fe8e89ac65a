//! Lets all of a core's model fall behind the emulator, and run on a thread of its own.
//!
//! Between two traps the guest needs no answer, so its segments and accesses can wait in batches. But a table walk
//! reads the guest's RAM as it is at the time. So only code that cannot change the page tables may be followed late,
//! and the model catches up before any other runs. With the timing model on, that has the second thread instead.

use super::{Access, Segment, Trace};
use crate::{
    config::{Config, Guest},
    worker::Worker,
};
use std::num::NonZeroU64;

/// A batch is large enough that waking a thread for it costs little, and small enough for the host's caches.
const MOST_EVENTS: usize = 16 << 10;

/// It takes two words, each of which is written whole.
#[derive(Clone, Copy)]
enum Event {
    Enter(&'static Segment),
    /// The [`Access`] with one of the marks below, and the address.
    Access(NonZeroU64, u64),
}

const LOAD: NonZeroU64 = NonZeroU64::new(1 << 63).unwrap();
const STORE: NonZeroU64 = NonZeroU64::new(1 << 62).unwrap();
/// A piece also has its size, above the bits that an `Access` uses.
const PIECE: NonZeroU64 = NonZeroU64::new(1 << 61).unwrap();
const SIZE_SHIFT: u32 = 48;

/// Has one core's trace, once the core has started.
pub struct Follower {
    /// The trace while it is up to date. Otherwise it is `behind`, or the worker has it.
    current: Option<Box<Trace>>,
    behind: Option<Box<Trace>>,
    worker: Option<Worker<Box<Trace>, Vec<Event>>>,
    events: Vec<Event>,
}

/// Whether code at this address may be followed late: a kernel or a program that our firmware runs on a machine of
/// one core. Another core would have to see this one's caches as they are.
pub fn may_follow_late(config: &Config, pc: u64) -> bool {
    config.has_spare_core && config.guest == Guest::Harness && config.cores == 1 && pc >> 63 == 0
}

#[inline(never)]
fn follow(trace: &mut Trace, events: &mut Vec<Event>) {
    for &event in &*events {
        match event {
            Event::Enter(segment) => trace.enter(segment),
            Event::Access(marked, address) => {
                let access = Access(marked.get());
                if marked >= LOAD {
                    trace.plain_access::<false>(access, address);
                } else if marked >= STORE {
                    trace.plain_access::<true>(access, address);
                } else {
                    trace.access(access, address, marked.get() >> SIZE_SHIFT & 0xff);
                }
            }
        }
    }
    events.clear();
}

impl Follower {
    pub const NOT_STARTED: Self = Self { current: None, behind: None, worker: None, events: Vec::new() };

    pub fn new(trace: Trace) -> Self {
        Self { current: Some(Box::new(trace)), ..Self::NOT_STARTED }
    }

    /// The trace, when it has caught up.
    #[inline(always)]
    pub fn trace(&mut self) -> Option<&mut Trace> {
        if self.current.is_none() {
            self.catch_up();
        }
        self.current.as_deref_mut()
    }

    #[inline(never)]
    fn catch_up(&mut self) {
        self.current = self.worker.take().map(Worker::finish).or(self.behind.take());
        if let Some(trace) = &mut self.current {
            follow(trace, &mut self.events);
        }
    }

    #[inline(always)]
    fn note(&mut self, event: Event) {
        if self.events.len() == self.events.capacity() {
            self.make_room();
        }
        self.events.push(event);
    }

    #[cold]
    #[inline(never)]
    fn make_room(&mut self) {
        if !self.events.is_empty() {
            if let Some(trace) = self.behind.take() {
                self.worker = Some(Worker::start(trace, |trace, events| follow(trace, events)));
            }
            match &self.worker {
                Some(worker) => worker.send(&mut self.events),
                None => self.events.clear(), // The core has not started.
            }
        }
        self.events.reserve_exact(MOST_EVENTS);
    }

    /// As [`Trace::enter`], for a segment that [`may_follow_late`].
    #[inline(always)]
    pub fn enter_late(&mut self, segment: &'static Segment) {
        match &mut self.current {
            None => self.note(Event::Enter(segment)),
            Some(trace) if trace.core.is_watched => trace.enter_slowly(segment),
            Some(_) => self.fall_behind(segment),
        }
    }

    #[inline(never)]
    fn fall_behind(&mut self, segment: &'static Segment) {
        self.behind = self.current.take();
        self.note(Event::Enter(segment));
    }

    /// As [`Trace::plain_access`], in such a segment.
    #[inline(always)]
    pub fn plain_access_late<const IS_STORE: bool>(&mut self, access: Access, address: u64) {
        match &mut self.current {
            None => self.note(Event::Access(if IS_STORE { STORE } else { LOAD } | access.0, address)),
            Some(trace) => plain_access_now::<IS_STORE>(trace, access, address),
        }
    }

    /// As [`Trace::access`], in any segment.
    #[inline(always)]
    pub fn access(&mut self, access: Access, address: u64, size: u8) {
        match &mut self.current {
            None => self.note(Event::Access(PIECE | u64::from(size) << SIZE_SHIFT | access.0, address)),
            Some(trace) => trace.access(access, address, size.into()),
        }
    }
}

/// It is not inlined, so that noting an access needs no stack frame.
#[inline(never)]
fn plain_access_now<const IS_STORE: bool>(trace: &mut Trace, access: Access, address: u64) {
    trace.plain_access::<IS_STORE>(access, address);
}
