//! The link between two levels of memory, which carries one line at a time.
//!
//! Requests come in program order, which is not the order of their times. So the link is a calendar, and a
//! request can use a gap before one that came earlier.

/// The cycles of one period of the calendar, and how many periods it remembers.
const PERIOD: u64 = 32;
const PERIODS: usize = 256;

#[derive(Clone, Copy, Default)]
struct Period {
    number: u64,
    used: u64,
}

pub struct Channel {
    periods: Box<[Period; PERIODS]>,
    /// The calendar's time less the core's.
    offset: u64,
}

impl Channel {
    pub fn new() -> Self {
        Self { periods: Box::new([Period::default(); PERIODS]), offset: 0 }
    }

    /// Frees the link, and has a period begin `now`. Otherwise a count would depend on how long the core had run before.
    pub fn restart(&mut self, now: u64) {
        self.periods.fill(Period::default());
        self.offset = PERIOD - now % PERIOD;
    }

    /// Takes the link for so many cycles, from `from` on. Returns when it begins.
    pub fn take(&mut self, from: u64, mut cycles: u64) -> u64 {
        let from = from + self.offset;
        let mut start = None;
        let mut number = from / PERIOD;
        while cycles > 0 {
            let period = &mut self.periods[number as usize % PERIODS];
            if period.number != number {
                *period = Period { number, used: 0 };
            }
            let share = cycles.min(PERIOD - period.used);
            if share > 0 {
                start.get_or_insert(from.max(number * PERIOD + period.used));
            }
            period.used += share;
            cycles -= share;
            number += 1;
        }
        start.unwrap_or(from) - self.offset
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_are_asked_for_at_once_pass_one_after_the_other() {
        let mut channel = Channel::new();
        assert_eq!([0; 5].map(|from| channel.take(from, 20)), [0, 20, 40, 60, 80]);
    }

    #[test]
    fn waits_do_not_depend_on_the_time_of_a_restart() {
        let waits = |now: u64| {
            let mut channel = Channel::new();
            channel.restart(now);
            [5, 9, 40, 41].map(|from| channel.take(now + from, 20) - now)
        };
        assert!((1..70).all(|now| waits(now) == waits(0)));
    }

    #[test]
    fn a_request_for_later_does_not_hold_up_one_for_now() {
        let mut channel = Channel::new();
        assert_eq!([1000, 5].map(|from| channel.take(from, 20)), [1000, 5]);
    }
}
