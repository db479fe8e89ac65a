//! How many events pass from one sample to the next, and when there are enough samples.

use baremeter_protocol::sampling::{MAX_PERIOD, Period};
use core::time::Duration;

/// With so many samples, a share is within 1.4 points of the truth 19 times in 20, or better.
pub const WANTED_SAMPLES: u64 = 5000;
/// The most frequent event has at least this period. Each interrupt disturbs the caches and the pipeline, so
/// a short kernel is called more often, and not interrupted more densely.
const LEAST_PERIOD: u64 = 1000;
/// A short kernel is called again until it has the samples, or has used one of these up.
const MOST_CALLS: u32 = 1000;
const MOST_TIME: Duration = Duration::from_secs(2);

/// One event's periods. Each is drawn at random from half the mean to half as much again, so that the samples
/// cannot keep step with a loop.
pub struct Periods {
    pub mean: u64,
    /// The samples that one call should give.
    pub per_call: u64,
    random: u64,
}

impl Periods {
    /// For an event that one call counts `count` times, where the most frequent event has `most`.
    pub fn new(period: Period, count: u64, most: u64, seed: u64) -> Self {
        let mean = match period {
            Period::Events(events) => events,
            Period::Auto => (count / (most / LEAST_PERIOD).clamp(1, WANTED_SAMPLES)).clamp(1, MAX_PERIOD),
        };
        Self { mean, per_call: count.div_ceil(mean), random: seed }
    }

    /// From 0 to below `limit`, by the high bits of Knuth's 64-bit linear congruential generator.
    fn draw(&mut self, limit: u64) -> u64 {
        self.random =
            self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        ((self.random >> 32) * limit) >> 32
    }

    /// The first may be as short as one event, so that the start of a kernel has its chance too.
    pub fn first(&mut self) -> u64 {
        1 + self.draw(self.mean)
    }

    pub fn another(&mut self) -> u64 {
        let half = self.mean / 2;
        self.mean - half + self.draw(2 * half + 1)
    }

    /// Whether one call has given so many samples that they must come from the interrupt's own events.
    pub fn is_runaway(&self, samples: u64) -> bool {
        samples > 4 * self.per_call + 100
    }
}

/// Whether to make another call, when the event with the fewest samples has so many.
pub fn wants_another_call(fewest_samples: u64, calls: u32, elapsed: Duration) -> bool {
    fewest_samples < WANTED_SAMPLES * 9 / 10 && calls < MOST_CALLS && elapsed < MOST_TIME
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_kernel_gets_its_samples_in_one_call_and_a_short_one_is_not_flooded() {
        let mean = |count, most| Periods::new(Period::Auto, count, most, 0).mean;
        assert_eq!([mean(5_000_000_000, 5_000_000_000), mean(10_000, 5_000_000_000)], [1_000_000, 2]);
        assert_eq!([mean(20_000, 20_000), mean(400, 20_000), mean(3, 50)], [1000, 20, 3]);
    }

    #[test]
    fn samples_fall_evenly_on_a_loop_whose_length_is_the_period() {
        const LENGTH: u64 = 1000;
        let mut periods = Periods::new(Period::Events(LENGTH), 0, 0, 7);
        let mut position = periods.first();
        let mut quarters = [0u32; 4];
        for _ in 0..WANTED_SAMPLES {
            quarters[(position % LENGTH / (LENGTH / 4)) as usize] += 1;
            position += periods.another();
        }
        // Three standard deviations of 1250 among 5000 are 92.
        assert!(quarters.iter().all(|&samples| samples.abs_diff(1250) < 92), "{quarters:?}");
        assert!((position / WANTED_SAMPLES).abs_diff(LENGTH) < 15);
    }
}
