//! What every parser of users' words shares: the error, numbers, sizes and fixed words.

pub use crate::bad_input::BadInput;
use core::fmt;

/// The error of an enum whose variants are written as fixed words.
pub fn unknown_word<Words: strum::VariantNames>(text: &str) -> BadInput {
    bad!("expected one of {}, not `{text}`", Words::VARIANTS.join(", "))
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
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_shown_size_reads_back(n: u32, shift in 0..32u32) {
            let n = u64::from(n) << shift;
            prop_assert_eq!(size(&Size(n).to_string()), Ok(n));
        }
    }
}
