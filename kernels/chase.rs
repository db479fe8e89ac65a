//! One lap of a pointer cycle in shuffled order, which no prefetcher can follow.
//! For n lines: 3n + 1 instructions and n loads.

use super::{Kernel, Parameter, Reveals};
use crate::layout::{LINE, REGION, REGION_SIZE, Span};
use baremeter_pmu::event::*;

pub const KERNEL: Kernel = Kernel {
    name: "chase",
    about: "one lap of a shuffled pointer cycle, a line per step",
    parameters: &[Parameter { min: LINE, unit: LINE, ..Parameter::count("size", 16 << 10, REGION_SIZE) }],
    events: &[L1D_CACHE_REFILL, L1D_CACHE, INST_RETIRED, L2D_CACHE_REFILL, L2D_CACHE, CPU_CYCLES],
    steps: &[(L1D_CACHE_REFILL, Reveals::CacheSize(1)), (L2D_CACHE_REFILL, Reveals::CacheSize(2))],
    footprint: |size, _| alloc::vec![Span::lines(REGION, size / LINE)],
    prepare: Some(link),
    ..Kernel::DEFAULT
};

const WORDS_PER_LINE: usize = LINE as usize / 8;

/// Sattolo's shuffle, which always gives a single cycle. The seed is fixed so that runs repeat.
fn link(size: u64, region: &mut [u64]) {
    let lines = (size / LINE) as usize;
    for line in 0..lines {
        region[line * WORDS_PER_LINE] = REGION + line as u64 * LINE;
    }
    let mut random = 1u64;
    for line in (1..lines).rev() {
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        region.swap(line * WORDS_PER_LINE, (random >> 33) as usize % line * WORDS_PER_LINE);
    }
}

code!("2: ldr x0, [x0]", "subs x1, x1, #64", "b.ne 2b", "ret");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_lap_visits_every_line_once() {
        let mut region = vec![0; 100 * WORDS_PER_LINE];
        link(100 * LINE, &mut region);
        let next = |at: &u64| Some(region[(at - REGION) as usize / 8]);
        let lap: std::collections::BTreeSet<u64> =
            std::iter::successors(Some(REGION), next).take(100).collect();
        assert_eq!(lap.len(), 100);
    }
}
