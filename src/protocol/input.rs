//! What every parser of users' words shares: the error, numbers, sizes and fixed words.

pub use baremeter_pmu::text::{BadInput, number, strip_prefix};
use core::fmt;

/// Formats a [`BadInput`].
#[macro_export]
macro_rules! bad {
    ($($text:tt)*) => { $crate::protocol::input::BadInput::new(format_args!($($text)*)) };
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
            type Err = $crate::protocol::input::BadInput;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                $(if text.eq_ignore_ascii_case($word) { return Ok(Self::$variant); })+
                Err(bad!("{} is one of {}, not `{text}`", $what, [$($word),+].join(", ")))
            }
        }
    };
}

/// A [`number`] that may end in K, M or G (also KB, KiB and so on), for 1024, 1024² and 1024³.
pub fn size(text: &str) -> Result<u64, BadInput> {
    let (digits, unit) = text.split_at(text.find(['k', 'K', 'm', 'M', 'g', 'G']).unwrap_or(text.len()));
    let scale = match unit.to_ascii_lowercase().as_str() {
        "" => return number(text),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        "g" | "gb" | "gib" => Some(1 << 30),
        _ => None,
    };
    let value = scale.zip(number::<u64>(digits).ok()).and_then(|(scale, n)| n.checked_mul(scale));
    value.ok_or_else(|| bad!("`{text}` is not a 64-bit number such as 100, 0x40, 64K, 2M or 1G"))
}

/// Shows a byte count as [`size`] reads it.
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0.trailing_zeros() {
            30..64 => write!(f, "{}G", self.0 >> 30),
            20..30 => write!(f, "{}M", self.0 >> 20),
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
    fn sizes_take_k_m_and_g() {
        assert_eq!(size("64K"), Ok(65536));
        assert_eq!(size("2MiB"), Ok(2_097_152));
        assert_eq!(size("3g"), Ok(3_221_225_472));
        assert_eq!(size("0x40"), Ok(64));
        for wrong in ["", "K", "-1", "+1", "1.5K", "1T", "0x", "18446744073709551616", "0xffffffffffffffffK"]
        {
            assert!(size(wrong).is_err(), "{wrong}");
        }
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
