//! What a measurement says of one event. "Not counted" is never a number.

use crate::input::{BadInput, unknown_word};
use alloc::string::String;
use core::{fmt, str::FromStr};
use strum::{Display, EnumString, IntoStaticStr, VariantNames};

/// Where counts come from.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumString, IntoStaticStr, VariantNames,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive, const_into_str)]
#[strum(parse_err_ty = BadInput, parse_err_fn = unknown_word::<Self>)]
pub enum Source {
    Hardware,
    /// QEMU with baremeter's modelled PMU.
    Model,
    /// An emulator's own PMU, which has no caches behind it.
    Qemu,
}

/// Whether, and how, an event was counted.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString, IntoStaticStr, VariantNames,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive, const_into_str)]
#[strum(parse_err_ty = BadInput, parse_err_fn = unknown_word::<Self>)]
pub enum Status {
    Counted,
    /// Cycles under an emulator, and the model's stalls.
    Estimated,
    Unsupported,
    /// A higher exception level forbids counting.
    Prohibited,
    /// The counter wrapped, so the count is unknown.
    Overflowed,
}

/// A count net of its baseline, in millionths: noise makes it negative, and "per copy" fractional.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Value(i128);

const ONE: i128 = 1_000_000;

impl Value {
    pub const fn whole(count: i64) -> Self {
        Self(count as i128 * ONE)
    }

    /// The count, if it has no fraction.
    pub fn as_whole(self) -> Option<i128> {
        (self.0 % ONE == 0).then_some(self.0 / ONE)
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / ONE as f64
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sign = if self.0 < 0 { "-" } else { "" };
        write!(f, "{sign}{}", self.0.abs() / ONE)?;
        let mut fraction = self.0.abs() % ONE;
        let mut width = ONE.ilog10() as usize;
        if fraction == 0 {
            return Ok(());
        }
        while fraction % 10 == 0 {
            fraction /= 10;
            width -= 1;
        }
        write!(f, ".{fraction:0width$}")
    }
}

impl FromStr for Value {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let (sign, digits) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
        match (whole.parse::<u64>(), fraction.parse::<u32>(), fraction.len()) {
            (Ok(whole), Ok(fraction), places @ 1..=6) => {
                let fraction = i128::from(fraction) * ONE / 10i128.pow(places as u32);
                Ok(Self(sign * (i128::from(whole) * ONE + fraction)))
            }
            _ => Err(bad!("`{text}` is not a count")),
        }
    }
}

/// The samples of one event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    /// The median.
    pub value: Value,
    pub min: Value,
    pub max: Value,
    /// Which pass counted it, from 1. Events of one pass saw the very same executions.
    pub pass: u8,
}

impl Summary {
    /// Subtracts the baseline's median from each sample and divides by `copies`.
    /// Neither slice may be empty.
    pub fn net(samples: &mut [u64], baseline: &mut [u64], copies: u32, pass: u8) -> Self {
        let overhead = median(baseline);
        let net = |gross: i128| Value((gross - overhead) / i128::from(copies));
        let value = net(median(samples));
        let [min, max] = [0, samples.len() - 1].map(|i| net(i128::from(samples[i]) * ONE));
        Self { value, min, max, pass }
    }
}

/// Sorts `samples` and returns their median in millionths.
fn median(samples: &mut [u64]) -> i128 {
    samples.sort_unstable();
    let [low, high] = [samples.len() - 1, samples.len()].map(|n| i128::from(samples[n / 2]));
    (low + high) * ONE / 2
}

/// The outcome for one event; the strings are reasons.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reading {
    Counted(Summary),
    Estimated(Summary),
    Unsupported(String),
    Prohibited(String),
    Overflowed(String),
}

impl Reading {
    pub fn status(&self) -> Status {
        match self {
            Self::Counted(_) => Status::Counted,
            Self::Estimated(_) => Status::Estimated,
            Self::Unsupported(_) => Status::Unsupported,
            Self::Prohibited(_) => Status::Prohibited,
            Self::Overflowed(_) => Status::Overflowed,
        }
    }

    /// The samples, or the reason why there are none.
    pub fn summary(&self) -> Result<&Summary, &str> {
        match self {
            Self::Counted(summary) | Self::Estimated(summary) => Ok(summary),
            Self::Unsupported(why) | Self::Prohibited(why) | Self::Overflowed(why) => Err(why),
        }
    }

    pub fn value(&self) -> Option<Value> {
        self.summary().ok().map(|summary| summary.value)
    }
}

/// What follows "is": `11`, `310 (estimated)` or `unsupported (reason)`.
impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.summary(), self.status()) {
            (Ok(summary), Status::Counted) => write!(f, "{}", summary.value),
            (Ok(summary), status) => write!(f, "{} ({status})", summary.value),
            (Err(why), status) => write!(f, "{status} ({why})"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn net(mut samples: Vec<u64>, mut baseline: Vec<u64>, copies: u32) -> [String; 3] {
        let summary = Summary::net(&mut samples, &mut baseline, copies, 1);
        [summary.value, summary.min, summary.max].map(|value| value.to_string())
    }

    #[test]
    fn an_outlier_moves_the_range_but_not_the_value() {
        assert_eq!(net(vec![17, 900, 16], vec![6, 5, 70], 1), ["11", "10", "894"]);
    }

    #[test]
    fn noise_stays_negative_and_fractions_stay_fractions() {
        assert_eq!(net(vec![3, 4], vec![4, 4], 1), ["-0.5", "-1", "0"]);
        assert_eq!(net(vec![7], vec![6], 16)[0], "0.0625");
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_shown_value_reads_back(millionths: i64, zeros in 0..7u32) {
            let value = Value(i128::from(millionths) * 10i128.pow(zeros));
            prop_assert_eq!(value.to_string().parse(), Ok(value));
        }
    }
}
