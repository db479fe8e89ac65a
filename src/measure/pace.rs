//! Time on a board is the user's: how many samples a long kernel gets, and how long the rest will take.

use alloc::{format, string::String};
use core::time::Duration;

/// Samples on hardware unless the user says; an emulator gives the same every time.
pub const HARDWARE_REPEAT: u16 = 11;
/// A pass gets the samples that fit in this time. A long kernel needs few, since it averages its own noise out.
const TIME_FOR_A_PASS: Duration = Duration::from_secs(5);
/// Three samples can outvote one that was disturbed, which is worth this much time.
const TIME_FOR_THREE: Duration = Duration::from_secs(30);

/// The samples to take if each takes so long. The number is odd, so that the median is one of them.
pub fn affordable_repeat(sample: Duration) -> u16 {
    let fits = |repeat: &u16| {
        sample * u32::from(*repeat) <= if *repeat == 3 { TIME_FOR_THREE } else { TIME_FOR_A_PASS }
    };
    (3..=HARDWARE_REPEAT).rev().step_by(2).find(fits).unwrap_or(1)
}

/// Why a result has fewer samples than usual.
pub fn note_on(repeat: u16, sample: Duration) -> String {
    let tenths = sample.as_millis() / 100;
    let samples = if repeat == 1 { "sample" } else { "samples" };
    format!(
        "one sample takes {}.{} s, so it has {repeat} {samples} and not {HARDWARE_REPEAT}; see --repeat",
        tenths / 10,
        tenths % 10
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_takes_five_seconds_but_three_samples_may_take_thirty() {
        let repeats =
            [0, 454, 455, 1000, 1001, 10_000, 10_001].map(Duration::from_millis).map(affordable_repeat);
        assert_eq!(repeats, [11, 11, 9, 5, 3, 3, 1]);
    }
}
