//! Each level's size, ways and latency, and the size of a line.

use super::{Level, Prober, with_laps};
use anyhow::Result;
use baremeter_kernels::{
    layout::{LINE, REGION_SIZE},
    ring::Ring,
};
use baremeter_pmu::event::*;

const NAMES: [&str; 3] = ["L1D", "L2", "L3"];
const REFILLS: [Event; 3] = [L1D_CACHE_REFILL, L2D_CACHE_REFILL, L3D_CACHE_REFILL];
const MOST_WAYS: u64 = 16;
/// So few refills add less than a cycle to a latency.
const NEGLIGIBLE: f64 = 0.001;

fn dense(bytes: u64) -> Ring {
    Ring { slots: bytes / LINE, stride: LINE, ..Ring::default() }
}

/// Every size above `inner` that is a power of two times a number of ways.
fn sizes(inner: u64) -> Vec<u64> {
    let all =
        (1..=MOST_WAYS).flat_map(|ways| (0..=REGION_SIZE.ilog2()).map(move |bits| (ways * LINE) << bits));
    let mut sizes: Vec<u64> = all.filter(|size| (inner + 1..=REGION_SIZE).contains(size)).collect();
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}

impl Prober<'_> {
    fn size(&mut self, level: usize, inner: u64) -> Result<Option<u64>> {
        // The next size is larger by at least one part in MOST_WAYS.
        let excess = 1.0 / MOST_WAYS as f64;
        self.largest(&sizes(inner), |this, size| this.fits(dense(size), REFILLS[level], excess))
    }

    /// Takes a ring that fills the cache, and moves its second `piece` bytes to its end. There they share
    /// their sets with the first piece. It still fits if they did so before too: if a piece is whole ways.
    fn ways(&mut self, level: usize, size: u64) -> Result<Option<u64>> {
        let mut way = 1 << size.trailing_zeros();
        while size / way <= MOST_WAYS {
            let piece = way / 2;
            let moved = Ring { gap_at: piece / LINE, gap: piece, ..dense(size) };
            if piece < LINE || !self.fits(moved, REFILLS[level], piece as f64 / size as f64)? {
                return self.has_ways(level, size, way).map(|has| has.then_some(size / way));
            }
            way = piece;
        }
        Ok(None)
    }

    /// A check on that: with plain indexing, it also fits with a whole way moved. With a hash it does not.
    fn has_ways(&mut self, level: usize, size: u64, way: u64) -> Result<bool> {
        let moved = Ring { gap_at: (size - way) / LINE, gap: way, ..dense(size) };
        Ok(size + way <= REGION_SIZE && self.fits(moved, REFILLS[level], 1.0 / MOST_WAYS as f64)?)
    }

    /// The cycles of a load that misses the first `level` caches, if those are known. `rates` are the
    /// cycles, and then each of those caches' refills.
    fn latency_behind(&self, level: usize, rates: &[Option<f64>]) -> Option<f64> {
        let mut cycles = rates[0]?;
        let mut reaching = 1.0;
        for (inner, refills) in self.found.levels[..level].iter().zip(&rates[1..]) {
            cycles -= (reaching - (*refills)?) * inner.latency?;
            reaching = (*refills)?;
        }
        // With few loads left, every error above would be multiplied.
        (reaching > 0.2).then_some(cycles / reaching)
    }

    fn latency(&mut self, level: usize, inner: u64, size: u64) -> Result<Option<f64>> {
        let bytes = if level == 0 { size / 2 } else { (4 * inner).min(u64::midpoint(inner, size)) };
        let events = [&[REFILLS[level], CPU_CYCLES], &REFILLS[..level]].concat();
        let rates = self.settled(dense(bytes.max(LINE)), &events, NEGLIGIBLE)?;
        Ok(rates.and_then(|rates| self.latency_behind(level, &rates[1..])))
    }

    /// The latency of whatever serves a ring of this size behind the first `level` caches.
    fn latency_beyond(&mut self, level: usize, bytes: u64) -> Result<Option<f64>> {
        let events = [&[CPU_CYCLES], &REFILLS[..level]].concat();
        let warmups = if bytes == REGION_SIZE { 1 } else { 16 };
        let rates = self.meter.rates(&with_laps(dense(bytes)), warmups, &events)?;
        Ok(self.latency_behind(level, &rates))
    }

    /// Returns the level's size, if it could tell.
    fn find_level(&mut self, level: usize, inner: u64) -> Result<Option<u64>> {
        let name = NAMES[level];
        self.meter.announce(&format!("{name} size"));
        let Some(size) = (if self.counts(REFILLS[level])? { self.size(level, inner)? } else { None }) else {
            return Ok(None);
        };
        self.meter.announce(&format!("{name} ways"));
        let ways = self.ways(level, size)?;
        if ways.is_none() {
            let why = "it may hash its index, or share its lines out with another level; its size is what a ring can use";
            self.cannot_tell(&format!("the {name}'s ways"), why);
        }
        self.meter.announce(&format!("{name} latency"));
        let latency = self.latency(level, inner, size)?;
        if latency.is_none() {
            self.cannot_tell(
                &format!("the {name}'s latency"),
                "cycles are not counted, or no ring stays in that level",
            );
        }
        self.found.levels[level] = Level { size: Some(size), ways, replacement: None, latency };
        Ok(Some(size))
    }

    /// With no step in L3's refills, only time can show whether there is a cache between L2 and memory.
    fn look_for_uncounted_l3(&mut self, l2: u64) -> Result<()> {
        let near = self.latency_beyond(2, (l2 + l2 * 3 / 4).min(REGION_SIZE / 2))?;
        self.found.has_l3 = near.zip(self.found.memory_latency).map(|(near, far)| near < 0.75 * far);
        match self.found.has_l3 {
            Some(false) => {}
            Some(true) => self.cannot_tell(
                "the L3's figures",
                "something is faster than memory, but L3D_CACHE_REFILL has no step",
            ),
            None => self
                .cannot_tell("whether there is an L3", "that needs L3D_CACHE_REFILL, or the other latencies"),
        }
        Ok(())
    }

    pub(super) fn find_caches(&mut self) -> Result<()> {
        let mut inner = 0;
        for level in 0..2 {
            let Some(size) = self.find_level(level, inner)? else {
                let why = format!("{} is not counted, or has no step", REFILLS[level]);
                self.cannot_tell(&format!("the {} or what lies behind it", NAMES[level]), &why);
                return Ok(());
            };
            inner = size;
        }
        let has_counted_l3 = self.find_level(2, inner)?.is_some();
        self.meter.announce("memory latency");
        self.found.memory_latency = self.latency_beyond(2 + usize::from(has_counted_l3), REGION_SIZE)?;
        if self.found.memory_latency.is_none() {
            self.cannot_tell(
                "the memory's latency",
                "that needs the caches' latencies, and a ring that misses them",
            );
        }
        self.found.has_l3 = Some(true);
        if has_counted_l3 { Ok(()) } else { self.look_for_uncounted_l3(inner) }
    }

    /// A ring twice the size of L1D takes the even pieces of its first half, and the odd ones of its second.
    /// If a piece is whole lines, the halves use different sets and it fits. If not, it touches every line.
    pub(super) fn find_line(&mut self) -> Result<()> {
        self.meter.announce("line size");
        let mut pieces = [8, 16, 32, 64, 128, 256].into_iter();
        while let Some((size, piece)) =
            self.found.levels[0].size.zip(pieces.next()).filter(|(size, piece)| size > piece)
        {
            let ring = Ring {
                slots: size / piece,
                stride: 2 * piece,
                gap_at: size / piece / 2,
                gap: piece,
                ..Ring::default()
            };
            if self.fits(ring, L1D_CACHE_REFILL, 0.25)? {
                self.found.line = Some(piece);
                return Ok(());
            }
        }
        self.cannot_tell("the size of a line", "that needs the L1D's size, and at least two sets");
        Ok(())
    }
}
