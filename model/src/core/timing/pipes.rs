//! The pipes that do the work: which one an instruction needs, when one is free, and how long it takes.

use crate::{
    isa::Work,
    profile::{Cost, Profile},
};
use std::ops::Range;

/// How many cycles ahead pipes can be booked. A booking further away than that is forgotten.
const HORIZON: usize = 512;

#[derive(Clone, Copy, Default)]
enum Pipe {
    #[default]
    Integer,
    Multiply,
    Vector,
    Load,
    Store,
    Branch,
    /// For what needs none: there are always enough.
    None,
}

const PIPES: usize = Pipe::None as usize + 1;

#[derive(Clone, Copy, Default)]
pub struct Duration {
    pub latency: u64,
    /// From a late source to the end.
    pub after_late_source: u64,
}

#[derive(Clone, Copy, Default)]
struct Class {
    pipe: Pipe,
    duration: Duration,
    /// Above 1, work of this class starts only once in so many cycles.
    interval: u64,
    free_at: u64,
}

/// The pipes of one kind.
struct Calendar {
    count: u32,
    /// For each of the cycles ahead: the low bits of its number times `SCALE`, plus how many pipes it has booked.
    bookings: [u32; HORIZON],
    /// Cycles that are known to be fully booked, so that a search can pass over them: from the present
    /// on, and a later run.
    full_until: u64,
    full_run: Range<u64>,
}

const SCALE: u32 = 32;

impl Calendar {
    #[inline(always)]
    fn book(&mut self, now: u64, ready: u64) -> u64 {
        let first_free = self.full_until.max(now);
        let earliest = ready.max(first_free);
        if !(self.full_run.start..=self.full_run.end).contains(&earliest) {
            self.full_run = earliest..earliest;
        }
        loop {
            let cycle = self.full_run.end;
            let booking = &mut self.bookings[cycle as usize % HORIZON];
            let unbooked = (cycle as u32).wrapping_mul(SCALE);
            let booked = Some(booking.wrapping_sub(unbooked)).filter(|&booked| booked < SCALE).unwrap_or(0);
            if booked < self.count {
                *booking = unbooked + booked + 1;
                self.full_until = if ready <= first_free { cycle } else { first_free };
                return cycle;
            }
            self.full_run.end += 1;
        }
    }
}

pub struct Pipes {
    classes: [Class; Work::COUNT],
    calendars: [Calendar; PIPES],
}

impl Pipes {
    pub fn new(core: &Profile) -> Self {
        let costs = &core.costs;
        let one = Cost { latency: 1, interval: 1 };
        let mut classes = [Class::default(); Work::COUNT];
        // The last of each row is the addition at the end of a multiply-and-add.
        for (work, pipe, cost, after_late_source) in [
            (Work::Integer, Pipe::Integer, costs.integer, 1),
            (Work::Shifted, Pipe::Multiply, costs.shifted, 1),
            (Work::Multiply32, Pipe::Multiply, costs.multiply32, costs.integer.latency),
            (Work::Multiply64, Pipe::Multiply, costs.multiply64, costs.integer.latency),
            (Work::Divide32, Pipe::Multiply, costs.divide32, 1),
            (Work::Divide64, Pipe::Multiply, costs.divide64, 1),
            (Work::FloatAdd, Pipe::Vector, costs.float_add, 1),
            (Work::FloatMultiply, Pipe::Vector, costs.float_multiply, 1),
            (Work::Fused, Pipe::Vector, costs.fused, costs.float_add.latency),
            (Work::FloatDivide32, Pipe::Vector, costs.float_divide32, 1),
            (Work::FloatDivide64, Pipe::Vector, costs.float_divide64, 1),
            (Work::Vector, Pipe::Vector, costs.vector, 1),
            (Work::VectorMultiply, Pipe::Vector, costs.vector_multiply, 1),
            (Work::Crypto, Pipe::Vector, costs.crypto, 1),
            (Work::Transfer, Pipe::Vector, costs.transfer, 1),
            (Work::Load, Pipe::Load, one, 1),
            (Work::VectorLoad, Pipe::Load, one, costs.vector.latency),
            (Work::Store, Pipe::Store, one, 1),
            (Work::Branch, Pipe::Branch, one, 1),
            (Work::Barrier, Pipe::None, one, 1),
            (Work::Restart, Pipe::None, one, 1),
            (Work::Nothing, Pipe::None, one, 1),
        ] {
            let duration = Duration { latency: cost.latency, after_late_source };
            classes[work as usize] = Class { pipe, duration, interval: cost.interval, free_at: 0 };
        }
        let pipes = &core.pipes;
        let counts = [
            pipes.integer,
            pipes.multiply,
            pipes.vector,
            pipes.load,
            pipes.store,
            pipes.branch,
            core.timing.width,
        ];
        let calendar =
            |count| Calendar { count: count as u32, bookings: [0; HORIZON], full_until: 0, full_run: 0..0 };
        Self { classes, calendars: counts.map(calendar) }
    }

    /// Books the first free pipe for work that entered the core at `now` and has its operands at `ready`.
    /// Returns when it starts.
    #[inline(always)]
    pub fn book(&mut self, work: Work, now: u64, ready: u64) -> (u64, Duration) {
        let class = &mut self.classes[work as usize];
        let start = self.calendars[class.pipe as usize].book(now, ready.max(class.free_at));
        if class.interval > 1 {
            class.free_at = start + class.interval;
        }
        (start, class.duration)
    }
}
