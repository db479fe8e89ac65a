//! A built-in kernel's parameter, and the values that it may have.

use crate::layout::{LINE, REGION_SIZE};

pub struct Parameter {
    pub name: &'static str,
    pub default: u64,
    pub min: u64,
    pub max: u64,
    /// Values are multiples of this. A parameter with a unit above 1 is a size in bytes.
    pub unit: u64,
    /// A value above `max` would take the kernel out of its region.
    pub is_bound_by_region: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct InvalidValue {
    /// Continues a sentence that starts with the value.
    pub problem: &'static str,
    pub nearest_valid: u64,
}

impl Parameter {
    pub(crate) const ROUNDS: Self = Self::number("rounds", 1000, 1 << 32);

    /// A number from 1 that has no bearing on addresses.
    pub(crate) const fn number(name: &'static str, default: u64, max: u64) -> Self {
        Self { name, default, min: 1, max, unit: 1, is_bound_by_region: false }
    }

    /// A number from 1 of things that lie in a test region.
    pub(crate) const fn count(name: &'static str, default: u64, max: u64) -> Self {
        Self { is_bound_by_region: true, ..Self::number(name, default, max) }
    }

    pub(crate) const fn lines(default: u64) -> Self {
        Self { min: 0, ..Self::count("lines", default, REGION_SIZE / LINE) }
    }

    pub fn is_size(&self) -> bool {
        self.unit > 1
    }

    pub fn check(&self, value: u64) -> Result<(), InvalidValue> {
        let Self { min, max, unit, .. } = *self;
        let nearest_valid = (value.clamp(min, max) + unit / 2) / unit * unit;
        let problem = match value {
            _ if value == nearest_valid => return Ok(()),
            _ if value > max && self.is_bound_by_region => "would leave the test region",
            _ if value > max => "is too large",
            _ if value < min => "is too small",
            _ if unit == LINE => "is not a whole number of lines",
            _ => "is not a whole number of words",
        };
        Err(InvalidValue { problem, nearest_valid })
    }
}
