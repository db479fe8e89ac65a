//! The shape of a core's caches, as its cache ID registers give it.

use crate::input::{BadInput, Size, number, size};
use alloc::vec::Vec;
use baremeter_pmu::driver::CacheShape;
use core::{fmt, str::FromStr};

/// One cache. Written `SIZE:WAYS:LINE`; the line may be left out when it is 64 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cache {
    pub size: u64,
    pub ways: u64,
    pub line: u64,
}

/// A core's data and unified caches from level 1 outwards.
pub type Geometry = Vec<Cache>;

impl From<CacheShape> for Cache {
    fn from(CacheShape { size, ways, line }: CacheShape) -> Self {
        Self { size, ways, line }
    }
}

impl Cache {
    /// Decodes CCSIDR_EL1; `wide` says that the core has FEAT_CCIDX's layout.
    pub fn from_ccsidr(ccsidr: u64, wide: bool) -> Self {
        CacheShape::from_ccsidr(ccsidr, wide).into()
    }

    /// CCSIDR_EL1 in the layout without FEAT_CCIDX.
    pub fn ccsidr(self) -> u64 {
        (self.sets() - 1) << 13 | (self.ways - 1) << 3 | u64::from(self.line.ilog2() - 4)
    }

    pub fn sets(self) -> u64 {
        self.way_size() / self.line
    }

    /// The distance between two addresses of one set.
    pub fn way_size(self) -> u64 {
        self.size / self.ways
    }

    /// Where the way number starts in the operand of a set/way instruction.
    pub fn way_shift(self) -> u32 {
        32 - self.ways.next_power_of_two().ilog2()
    }
}

impl fmt::Display for Cache {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}:{}", Size(self.size), self.ways, self.line)
    }
}

impl FromStr for Cache {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let (bytes, rest) =
            text.split_once(':').ok_or_else(|| bad!("expected SIZE:WAYS such as 32K:4, not `{text}`"))?;
        let (ways, line) = rest.split_once(':').unwrap_or((rest, "64"));
        match (size(bytes)?, number(ways)?, number(line)?) {
            (size @ 1.., ways @ 1.., line @ 1..) => Ok(Self { size, ways, line }),
            _ => Err(bad!("no part of the cache `{text}` may be 0")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO_WAY_32K: Cache = Cache { size: 32 << 10, ways: 2, line: 64 };

    #[test]
    fn both_ccsidr_layouts_decode() {
        assert_eq!(Cache::from_ccsidr(0x701f_e00a, false), TWO_WAY_32K);
        assert_eq!(Cache::from_ccsidr(0xff_0000_000a, true), TWO_WAY_32K);
        assert_eq!(TWO_WAY_32K.ccsidr(), 0x1f_e00a);
    }

    #[test]
    fn the_way_number_ends_at_bit_31() {
        let shift = |ways| Cache { ways, ..TWO_WAY_32K }.way_shift();
        assert_eq!([1, 2, 3, 4, 16].map(shift), [32, 31, 30, 30, 28]);
    }
}
