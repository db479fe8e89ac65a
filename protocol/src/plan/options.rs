//! How a sample is taken, as users spell it.

use crate::input::{BadInput, number, unknown_word};
use strum::{Display, EnumString, IntoStaticStr, VariantNames};

/// The most samples of one measurement.
pub const MAX_REPEAT: u16 = 1001;
/// The most uncounted calls before a warm sample.
pub const MAX_WARMUP: u16 = 10_000;

/// The state of the caches when counting starts.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString, IntoStaticStr, VariantNames,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive, const_into_str)]
#[strum(parse_err_ty = BadInput, parse_err_fn = unknown_word::<Self>)]
pub enum CacheState {
    Cold,
    Warm,
}

/// The test regions' memory type.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString, IntoStaticStr, VariantNames,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive, const_into_str)]
#[strum(parse_err_ty = BadInput, parse_err_fn = unknown_word::<Self>)]
pub enum MemoryType {
    Cacheable,
    NonCacheable,
}

/// The exception level at which a kernel runs.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString, IntoStaticStr, VariantNames,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive, const_into_str)]
#[strum(parse_err_ty = BadInput, parse_err_fn = unknown_word::<Self>)]
pub enum El {
    #[strum(serialize = "0")]
    User,
    #[strum(serialize = "1")]
    Os,
}

/// Reads a number of samples.
pub fn repeat(text: &str) -> Result<u16, BadInput> {
    match number::<u64>(text)? {
        samples if (1..=MAX_REPEAT.into()).contains(&samples) => Ok(samples as u16),
        samples => Err(bad!("repeat is from 1 to {MAX_REPEAT}, not {samples}")),
    }
}

/// Reads a number of warm-up calls.
pub fn warmup(text: &str) -> Result<u16, BadInput> {
    match number::<u64>(text)? {
        calls if calls <= MAX_WARMUP.into() => Ok(calls as u16),
        calls => Err(bad!("warmup is from 0 to {MAX_WARMUP}, not {calls}")),
    }
}
