//! What every parser of users' words shares: the error, numbers, and "did you mean".

use alloc::{format, string::String, vec::Vec};
use core::fmt;

/// Something a user wrote is wrong. The text names the cause and, where it can, the cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

/// Formats a [`BadInput`].
#[macro_export]
macro_rules! bad {
    ($($text:tt)*) => { $crate::input::BadInput::new(format_args!($($text)*)) };
}

/// Defines an enum whose variants are written as fixed words.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident, $what:literal { $($(#[$vdoc:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name { $($(#[$vdoc])* $variant),+ }

        impl $name {
            /// The word that stands for this value.
            pub fn word(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }

        impl core::fmt::Display for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter) -> core::fmt::Result {
                f.pad(self.word())
            }
        }

        impl core::str::FromStr for $name {
            type Err = $crate::input::BadInput;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                $(if text.eq_ignore_ascii_case($word) { return Ok(Self::$variant); })+
                Err(bad!("{} is one of {}, not `{text}`", $what, [$($word),+].join(", ")))
            }
        }
    };
}

impl BadInput {
    pub fn new(text: fmt::Arguments) -> Self {
        Self(alloc::fmt::format(text))
    }

    /// There is no `what` called `name`; suggests the nearest of `choices`.
    pub fn unknown<'a>(what: &str, name: &str, choices: impl IntoIterator<Item = &'a str>) -> Self {
        let nearest = choices.into_iter().min_by_key(|choice| edit_distance(name, choice));
        let hint = nearest.map(|n| format!("; did you mean {n}?")).unwrap_or_default();
        bad!("no {what} named {name}{hint}")
    }
}

/// Levenshtein distance, blind to letter case. (The crates that have it need `std`.)
fn edit_distance(a: &str, b: &str) -> usize {
    let mut row: Vec<usize> = (0..=b.len()).collect();
    for (i, x) in a.bytes().enumerate() {
        let mut diagonal = core::mem::replace(&mut row[0], i + 1);
        for (j, y) in b.bytes().enumerate() {
            let replace = diagonal + usize::from(!x.eq_ignore_ascii_case(&y));
            diagonal = row[j + 1];
            row[j + 1] = replace.min(row[j] + 1).min(diagonal + 1);
        }
    }
    row[b.len()]
}

/// `text` without `prefix`, which may be in either letter case.
pub fn strip_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (head, tail) = text.split_at_checked(prefix.len())?;
    head.eq_ignore_ascii_case(prefix).then_some(tail)
}

/// A decimal or `0x` number that fits `T`.
pub fn number<T: TryFrom<u64>>(text: &str) -> Result<T, BadInput> {
    let (digits, radix) = strip_prefix(text, "0x").map_or((text, 10), |hex| (hex, 16));
    if digits.is_empty() || !digits.chars().all(|c| c.is_digit(radix)) {
        return Err(bad!("`{text}` is not a decimal or 0x number"));
    }
    let value = u64::from_str_radix(digits, radix).ok().and_then(|n| n.try_into().ok());
    value.ok_or_else(|| bad!("{text} does not fit in {} bits", 8 * size_of::<T>()))
}

/// A [`number`] that may end in K or M (also KB, KiB, MB, MiB), for 1024 and 1024².
pub fn size(text: &str) -> Result<u64, BadInput> {
    let (digits, unit) = text.split_at(text.find(['k', 'K', 'm', 'M']).unwrap_or(text.len()));
    let scale = match unit.to_ascii_lowercase().as_str() {
        "" => return number(text),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        _ => None,
    };
    let value = scale.zip(number::<u64>(digits).ok()).and_then(|(scale, n)| n.checked_mul(scale));
    value.ok_or_else(|| bad!("`{text}` is not a 64-bit number such as 100, 0x40, 64K or 2M"))
}

/// Shows a byte count as [`size`] reads it.
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0.trailing_zeros() {
            20..64 => write!(f, "{}M", self.0 >> 20),
            10..20 => write!(f, "{}K", self.0 >> 10),
            _ => write!(f, "{}", self.0),
        }
    }
}

/// Splits `NAME=VALUE`.
pub fn assignment(word: &str) -> Result<(&str, &str), BadInput> {
    word.split_once('=').ok_or_else(|| bad!("expected NAME=VALUE, not `{word}`"))
}

/// Splits off the first word; neither part has space at its ends.
pub fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_ascii();
    text.split_once([' ', '\t']).map_or((text, ""), |(word, rest)| (word, rest.trim_ascii()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn sizes_take_k_and_m() {
        assert_eq!(size("64K"), Ok(65536));
        assert_eq!(size("2MiB"), Ok(2_097_152));
        assert_eq!(size("0x40"), Ok(64));
        for wrong in ["", "K", "-1", "+1", "1.5K", "1G", "0x", "18446744073709551616", "0xffffffffffffffffK"]
        {
            assert!(size(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn kitten_is_three_edits_from_sitting() {
        assert_eq!(edit_distance("kitten", "SITTING"), 3);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_shown_size_reads_back(n: u32, shift in 0..32u32) {
            let n = u64::from(n) << shift;
            prop_assert_eq!(size(&Size(n).to_string()), Ok(n));
        }
    }
}
