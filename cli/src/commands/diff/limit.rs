//! `--fail-on`: a one-sided limit on an event's change, or on its value.

use crate::{expect::Subject, log::Measurement};
use baremeter_protocol::{
    bad,
    input::{BadInput, size},
};
use std::{cmp::Ordering, str::FromStr};

#[derive(Clone, Copy)]
enum Bound {
    Value(f64),
    Change(f64),
    Percent(f64),
}

#[derive(Clone)]
pub struct Limit {
    pub subject: Subject,
    /// What follows the event's name.
    text: String,
    /// The side of the bound that fails.
    side: Ordering,
    bound: Bound,
}

impl FromStr for Limit {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let wrong = || {
            bad!(
                "expected a limit such as 'instructions>+1%', 'cycles<-2%', 'instructions>+100' or 'instructions>5000', in quotes"
            )
        };
        let (name, rest) = text.split_at(text.find(['<', '>']).ok_or_else(wrong)?);
        let amount = rest[1..].trim();
        let (amount, is_percent) =
            amount.strip_suffix('%').map_or((amount, false), |number| (number.trim_end(), true));
        let digits = amount.strip_prefix(['+', '-']).unwrap_or(amount);
        let number = digits.parse().ok().or(size(digits).ok().map(|whole| whole as f64));
        let number = number.filter(|number: &f64| {
            number.is_finite() && digits.starts_with(|c: char| c.is_ascii_digit() || c == '.')
        });
        let number = number.ok_or_else(wrong)? * if amount.starts_with('-') { -1.0 } else { 1.0 };
        let bound = match (digits != amount, is_percent) {
            (true, true) => Bound::Percent(number),
            (true, false) => Bound::Change(number),
            (false, false) => Bound::Value(number),
            (false, true) => {
                return Err(bad!(
                    "a percentage limits a change, so it needs a sign: +{amount}% or -{amount}%"
                ));
            }
        };
        let side = if rest.starts_with('>') { Ordering::Greater } else { Ordering::Less };
        Ok(Self { subject: Subject::named(name.trim())?, text: rest.replace(' ', ""), side, bound })
    }
}

impl Limit {
    /// `None` if it takes a value from before, and there is none.
    fn is_crossed(&self, before: Option<f64>, after: f64) -> Option<bool> {
        // Without a division, so that a change from 0 crosses any percentage.
        let (found, bound) = match self.bound {
            Bound::Value(value) => (after, value),
            Bound::Change(change) => (after - before?, change),
            Bound::Percent(percent) => (100.0 * (after - before?), percent * before?.abs()),
        };
        Some(found.partial_cmp(&bound) == Some(self.side))
    }

    /// Whether the limit holds for a result, with the reason if not. `None` if it says nothing of it.
    pub fn judge(&self, before: Option<&Measurement>, after: &Measurement) -> Option<Result<(), String>> {
        let before = before.and_then(|result| self.subject.value(result).ok());
        match self.subject.value(after) {
            Ok(after) => Some(if self.is_crossed(before, after)? {
                Err(format!("crosses {}", self.text))
            } else {
                Ok(())
            }),
            // What is no longer counted must not pass.
            Err(_) => before.map(|_| Err("is gone".into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_limit_has_one_side_and_is_crossed_only_beyond_its_bound() {
        for (text, before, holds, crosses) in [
            ("instructions>+1%", 1000.0, [800.0, 1010.0], 1011.0),
            ("instructions < -2 %", 1000.0, [5000.0, 980.0], 979.0),
            ("r8>+1K", 7.0, [0.0, 1031.0], 1032.0),
            ("r8>5000", 9000.0, [0.0, 5000.0], 5001.0),
            ("r8>+50%", 0.0, [0.0, -1.0], 1.0),
            ("r8>-10%", 100.0, [0.0, 90.0], 91.0),
        ] {
            let limit: Limit = text.parse().unwrap();
            let outcomes = [holds[0], holds[1], crosses].map(|after| limit.is_crossed(Some(before), after));
            assert_eq!(outcomes, [false, false, true].map(Some), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(3000))]

        #[test]
        fn whatever_is_a_limit_can_be_crossed(text in "r8[<>](inf|nan|[-+<>=%.0-9Ké ]){0,5}") {
            if let Ok(limit) = text.parse::<Limit>() {
                prop_assert!([1e12, -1e12].iter().any(|&after| limit.is_crossed(Some(1.0), after) == Some(true)));
            }
        }
    }
}
