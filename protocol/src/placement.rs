//! Where a plan runs: on which cores, whether at once, and what each of them is given.

use crate::input::{BadInput, number, size, unknown_word};
use alloc::{string::String, vec, vec::Vec};
use baremeter_kernels::layout::MAX_RANKS;
use core::{fmt, str::FromStr};
use strum::{Display, EnumString, IntoStaticStr, VariantNames};

/// The most cores that the firmware has stacks for.
pub const MAX_CORES: usize = 48;
/// The most samples of all the cores that run together, which the firmware's heap must hold.
const MAX_SAMPLES_TOGETHER: usize = 2048;

/// Reads numbers below `limit` as in `2,4-7`, in the order given. `what` is what each one names.
pub fn number_list(text: &str, limit: usize, what: &str) -> Result<Vec<usize>, BadInput> {
    let mut all = Vec::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let range = number(first.trim()).ok().zip(number(last.trim()).ok());
        let (first, last) = range
            .filter(|&(first, last): &(usize, usize)| first <= last && last < limit)
            .ok_or_else(|| bad!("expected {what}s below {limit}, such as 2,4-7"))?;
        for one in first..=last {
            if all.contains(&one) {
                return Err(bad!("{what} {one} is named twice"));
            }
            all.push(one);
        }
    }
    Ok(all)
}

/// Shows numbers as `0,2,3`.
pub fn joined(numbers: &[usize]) -> String {
    numbers.iter().map(|number| alloc::format!("{number}")).collect::<Vec<_>>().join(",")
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cores {
    /// Those that are online.
    All,
    These(Vec<usize>),
}

impl FromStr for Cores {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        if text.eq_ignore_ascii_case("all") {
            Ok(Self::All)
        } else if let Ok(core) = number(text) {
            Ok(Self::These(vec![core]))
        } else if text.contains([',', '-']) {
            number_list(text, MAX_CORES, "core").map(Self::These)
        } else {
            Err(bad!("core is a number, a list such as 0,2 or 0-3, or `all`, not `{text}`"))
        }
    }
}

impl fmt::Display for Cores {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::These(cores) => f.write_str(&joined(cores)),
        }
    }
}

/// A parameter that depends on the cores: this one's place among them from 0, or their number.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString, IntoStaticStr, VariantNames,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive, const_into_str)]
#[strum(parse_err_ty = BadInput, parse_err_fn = unknown_word::<Self>)]
pub enum ByRank {
    Rank,
    Ranks,
}

/// What a parameter is set to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Given {
    Number(u64),
    ByRank(ByRank),
}

impl Given {
    /// `number` reads whatever is not a [`ByRank`].
    pub fn read(text: &str, number: impl Fn(&str) -> Result<u64, BadInput>) -> Result<Self, BadInput> {
        text.trim().parse().map(Self::ByRank).or_else(|_| number(text).map(Self::Number))
    }
}

impl FromStr for Given {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        Self::read(text, size)
    }
}

/// Refuses so many kernels and samples on so many cores at once.
pub fn check_together(kernels: usize, cores: usize, repeat: u16) -> Result<(), BadInput> {
    if cores > MAX_RANKS {
        return Err(bad!("up to {MAX_RANKS} cores can run together, not {cores}"));
    }
    if kernels != 1 && kernels != cores {
        return Err(bad!(
            "cores that run together take one kernel, or one each; these are {kernels} kernels for {cores}"
        ));
    }
    if cores * usize::from(repeat) > MAX_SAMPLES_TOGETHER {
        return Err(bad!("{cores} cores together can repeat up to {} times", MAX_SAMPLES_TOGETHER / cores));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_list_keeps_its_order_and_names_no_core_twice() {
        assert_eq!("4, 0-2".parse(), Ok(Cores::These(vec![4, 0, 1, 2])));
        assert_eq!("0-2,1".parse::<Cores>(), Err(bad!("core 1 is named twice")));
        assert!(
            ["", "1,", "3-1", "0-99999999999", "-1", "one"].iter().all(|text| text.parse::<Cores>().is_err())
        );
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn whatever_is_a_list_reads_back(text in "[0-9,x -]{0,8}") {
            match text.parse() {
                Ok(Cores::These(cores)) => prop_assert_eq!(joined(&cores).parse(), Ok(Cores::These(cores))),
                other => prop_assert!(other.is_err()),
            }
        }
    }
}
