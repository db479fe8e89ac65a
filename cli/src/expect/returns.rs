//! `--returns`: the expectation that a kernel gave the right answer.

use super::Finding;
use crate::{arguments, compile::IntegerType, log::Measurement};
use baremeter_protocol::{bad, input::BadInput};
use std::str::FromStr;

/// From the most negative `i64` to the largest `u64`.
#[derive(Clone, Copy)]
pub struct Returns(i128);

impl FromStr for Returns {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
        let value = sign * i128::from(arguments::value(digits)?);
        (value >= i64::MIN.into())
            .then_some(Self(value))
            .ok_or_else(|| bad!("{text} does not fit in 64 bits"))
    }
}

impl Returns {
    pub fn as_exit_status(self) -> Option<u8> {
        self.0.try_into().ok()
    }

    /// The type in which it is compared: 32 bits if it fits them, since the function may return no more.
    pub fn integer_type(self) -> IntegerType {
        let bits = if (-0x8000_0000..=0xffff_ffff).contains(&self.0) { 32 } else { 64 };
        IntegerType { bits, is_signed: self.0 < 0 }
    }

    fn as_compared(self, x0: u64) -> i128 {
        self.integer_type().value(x0)
    }

    pub fn judge(self, results: &[&Measurement]) -> Vec<Finding> {
        let failure = |returned: Option<u64>| match returned {
            Some(x0) if self.as_compared(x0) == self.0 => None,
            Some(x0) => {
                Some(format!("expected {}, but it returned {} (x0 is {x0:#x})", self.0, self.as_compared(x0)))
            }
            None => Some(format!("expected {}, but the kernel did not run", self.0)),
        };
        let finding = |result: &&Measurement| Finding {
            place: "--returns".into(),
            group: result.title(),
            name: "returned".into(),
            failure: failure(result.heading.returned),
        };
        results.iter().map(finding).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_that_fits_32_bits_is_compared_in_them() {
        let holds =
            |text: &str, x0| text.parse::<Returns>().is_ok_and(|wanted| wanted.as_compared(x0) == wanted.0);
        assert!(
            holds("7", 0xdead_0000_0007)
                && holds("-1", 0xffff_ffff)
                && holds("-1", u64::MAX)
                && holds("dst", 0x3_c000_0000)
        );
        assert!(!holds("0x100000007", 7) && !holds("-0x100000001", 0xffff_ffff) && !holds("7", 8));
    }
}
