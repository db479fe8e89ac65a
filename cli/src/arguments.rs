//! A kernel's arguments as users write and read them: sizes, buffers by name, and floating-point numbers.

use baremeter_kernels::layout::{REGION, REGION_SIZE};
use baremeter_protocol::{
    bad,
    input::{BadInput, size, strip_prefix},
    program::{DOUBLES, FLOATS},
};
use serde_json::Value as Json;
use std::fmt;

const BUFFER_SIZE: u64 = REGION_SIZE / 2;
/// The two halves of the big test region.
const BUFFERS: [(&str, u64); 2] = [("dst", REGION), ("src", REGION + BUFFER_SIZE)];

/// A size such as `64K`, or a buffer with an optional offset, such as `src+3`.
pub fn value(text: &str) -> Result<u64, BadInput> {
    let text = text.trim();
    let Some((rest, start)) =
        BUFFERS.iter().find_map(|&(name, start)| Some((strip_prefix(text, name)?, start)))
    else {
        return size(text);
    };
    let offset = match rest.trim_start().strip_prefix('+') {
        _ if rest.is_empty() => 0,
        Some(offset) => size(offset.trim_start())?,
        None => return Err(bad!("expected a buffer and an offset, such as src+3, not `{text}`")),
    };
    let past_the_end = || bad!("{text} is past the end of the buffer, which has {} MiB", BUFFER_SIZE >> 20);
    (offset < BUFFER_SIZE).then(|| start + offset).ok_or_else(past_the_end)
}

/// The buffer that holds an address, and the offset in it.
pub fn buffer(address: u64) -> Option<(&'static str, u64)> {
    BUFFERS.iter().find_map(|&(name, start)| {
        Some((name, address.checked_sub(start).filter(|&offset| offset < BUFFER_SIZE)?))
    })
}

/// What a parameter holds. Plans and logs carry each value as the bits of its register.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    Integer,
    Double,
    Float,
}

impl Type {
    pub fn of(parameter: &str) -> Self {
        let is_among = |names: [&str; 8]| names.iter().any(|name| name.eq_ignore_ascii_case(parameter));
        if is_among(DOUBLES) {
            Self::Double
        } else if is_among(FLOATS) {
            Self::Float
        } else {
            Self::Integer
        }
    }

    /// The bits of the value that `text` spells.
    pub fn read(self, text: &str) -> Result<u64, BadInput> {
        let bits = match self {
            Self::Integer => return value(text),
            Self::Double => text.trim().parse().map(f64::to_bits),
            Self::Float => text.trim().parse().map(|float: f32| float.to_bits().into()),
        };
        bits.map_err(|_| bad!("`{text}` is not a floating-point number such as 1.25, -3 or 1e-9"))
    }
}

/// A parameter's value. It is shown as [`Type::read`] reads it, with a buffer by its name.
#[derive(Clone, Copy)]
pub struct Argument {
    pub kind: Type,
    pub bits: u64,
}

impl Argument {
    pub fn of(parameter: &str, bits: u64) -> Self {
        Self { kind: Type::of(parameter), bits }
    }

    pub fn integer(bits: u64) -> Self {
        Self { kind: Type::Integer, bits }
    }

    pub fn as_f64(self) -> f64 {
        match self.kind {
            Type::Integer => self.bits as f64,
            Type::Double => f64::from_bits(self.bits),
            // Through its digits, so that 0.1 stays 0.1.
            Type::Float => self.to_string().parse().expect("a float reads back"),
        }
    }

    /// As a number, also where it lies in a buffer.
    pub fn as_number(self) -> String {
        if self.kind == Type::Integer { self.bits.to_string() } else { self.to_string() }
    }

    /// JSON has no number for an infinity or a NaN, so those are text.
    pub fn json(self) -> Json {
        match self.kind {
            Type::Integer => self.bits.into(),
            _ if self.as_f64().is_finite() => self.as_f64().into(),
            _ => self.to_string().into(),
        }
    }
}

impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.kind, buffer(self.bits)) {
            // Unlike `Display`, `Debug` gives very large and very small numbers an exponent.
            (Type::Double, _) => write!(f, "{:?}", f64::from_bits(self.bits)),
            (Type::Float, _) => write!(f, "{:?}", f32::from_bits(self.bits as u32)),
            (Type::Integer, Some((name, 0))) => f.write_str(name),
            (Type::Integer, Some((name, offset))) => write!(f, "{name}+{offset}"),
            (Type::Integer, None) => self.bits.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floating_point_numbers_have_ieee_754s_bits() {
        for (name, text, bits) in
            [("d0", "1.25", 0x3ff4 << 48), ("S7", "-0.1", 0xbdcc_cccd), ("d1", "5e-324", 1)]
        {
            assert_eq!(Type::of(name).read(text), Ok(bits));
            assert_eq!(Argument::of(name, bits).to_string(), text);
            assert_eq!(Argument::of(name, bits).json().as_f64(), text.parse().ok());
        }
    }

    #[test]
    fn the_buffers_are_the_halves_of_the_big_region() {
        for (text, number) in [("dst", 0x3_c000_0000), ("src+3", 0x3_c200_0003), ("4096", 4096)] {
            assert_eq!((value(text), Argument::integer(number).to_string()), (Ok(number), text.into()));
        }
        assert_eq!(value("SRC + 1K"), Ok(0x3_c200_0400));
        assert!(
            ["dst+32M", "src-1", "srcs", "dst+", "dst+0xffffffffffffffff"]
                .iter()
                .all(|text| value(text).is_err())
        );
    }
}
