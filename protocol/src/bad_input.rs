//! The error for what a user has written, and its "did you mean".

use alloc::{format, string::String, vec, vec::Vec};
use core::fmt;

/// Something a user wrote is wrong. The text names the cause and, where it can, the cure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadInput(pub String);

/// Formats a [`BadInput`](crate::input::BadInput).
#[macro_export]
macro_rules! bad {
    ($($text:tt)*) => { $crate::input::BadInput::new(format_args!($($text)*)) };
}

impl fmt::Display for BadInput {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl core::error::Error for BadInput {}

/// When no choice is a near miss, up to this many are listed.
const MAX_LISTED: usize = 12;

impl BadInput {
    pub fn new(text: fmt::Arguments) -> Self {
        Self(alloc::fmt::format(text))
    }

    /// There is no `what` called `name`. Suggests the one of `choices` that it nearly spells, or
    /// else lists them if they are few.
    pub fn unknown<'a>(what: &str, name: &str, choices: impl IntoIterator<Item = &'a str>) -> Self {
        let mut distinct: Vec<&str> = Vec::new();
        for choice in choices {
            if !distinct.contains(&choice) {
                distinct.push(choice);
            }
        }
        let most_slips = (name.len() / 4).clamp(1, 3);
        let close_in_length =
            distinct.iter().filter(|choice| choice.len().abs_diff(name.len()) <= most_slips);
        let nearest = close_in_length.map(|choice| (slips(name, choice), choice)).min_by_key(|near| near.0);
        let hint = match nearest.filter(|near| near.0 <= most_slips) {
            Some((_, choice)) => format!("; did you mean {choice}?"),
            None if (1..=MAX_LISTED).contains(&distinct.len()) => {
                format!("; choose from {}", distinct.join(", "))
            }
            None => String::new(),
        };
        Self(format!("no {what} named {name}{hint}"))
    }
}

/// How many letters must be added, dropped, changed or swapped with the next to turn `a` into `b`.
/// Letter case is ignored. (The crates that have this need `std`.)
fn slips(a: &str, b: &str) -> usize {
    let a = a.as_bytes();
    let b = b.as_bytes();
    let same = |i: usize, j: usize| a[i].eq_ignore_ascii_case(&b[j]);
    // The distances from the first i - 1, i and i + 1 letters of `a` to each start of `b`.
    let mut older: Vec<usize> = Vec::new();
    let mut last: Vec<usize> = (0..=b.len()).collect();
    for i in 0..a.len() {
        let mut row = vec![i + 1];
        for j in 0..b.len() {
            let best = (last[j] + usize::from(!same(i, j))).min(last[j + 1] + 1).min(row[j] + 1);
            let is_swap = i > 0 && j > 0 && same(i, j - 1) && same(i - 1, j);
            row.push(if is_swap { best.min(older[j - 1] + 1) } else { best });
        }
        older = core::mem::replace(&mut last, row);
    }
    last[b.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kitten_is_three_edits_from_sitting_and_a_swap_is_one() {
        assert_eq!([slips("kitten", "SITTING"), slips("mni", "min")], [3, 1]);
    }

    #[test]
    fn only_a_near_miss_gets_a_hint() {
        let error = |name| BadInput::unknown("kernel", name, ["stores", "loads"]).0;
        assert_eq!(error("lodas"), "no kernel named lodas; did you mean loads?");
        assert_eq!(error("memcpy"), "no kernel named memcpy; choose from stores, loads");
    }
}
