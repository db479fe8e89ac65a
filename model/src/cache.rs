//! One set-associative cache of line numbers. It counts nothing and knows no other level.

use crate::profile::{Level, Replacement};

pub const MAX_WAYS: usize = 16;

/// A physical address divided by 64.
pub type Line = u32;
const EMPTY: Line = Line::MAX;

const NIBBLES: u64 = 0x1111_1111_1111_1111;
/// For LRU: the ways from most to least recently used, a nibble each.
const FIRST_ORDER: u64 = 0xfedc_ba98_7654_3210;

#[derive(Clone, Copy)]
struct Set {
    lines: [Line; MAX_WAYS],
    /// The LRU order, the pseudo-LRU tree, or the random sequence's position.
    state: u64,
    /// A bit for each way.
    free: u16,
    dirty: u16,
}

/// A line that has left the cache, or been cleaned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Departure {
    pub line: Line,
    pub dirty: bool,
}

pub struct Cache {
    sets: Box<[Set]>,
    ways: usize,
    replacement: Replacement,
    /// For pseudo-LRU: the tree's bits on the path to each way, and the values that point away from it.
    paths: [(u64, u64); MAX_WAYS],
    empty: Set,
}

impl Set {
    #[inline(always)]
    fn find(&self, line: Line, ways: usize) -> Option<usize> {
        // Four at a time with no early exit, which compiles to one vector compare.
        let group = |first: usize| {
            (0..4).fold(0u32, |hits, i| hits | u32::from(self.lines[first + i] == line) << i) << first
        };
        let hits = match ways {
            ..=4 => group(0),
            5..=8 => group(0) | group(4),
            _ => group(0) | group(4) | group(8) | group(12),
        };
        (hits != 0).then(|| hits.trailing_zeros() as usize % MAX_WAYS)
    }
}

impl Cache {
    pub fn new(level: Level) -> Self {
        let ways = level.shape.ways as usize;
        let replacement = match level.replacement {
            Replacement::PseudoLru if !ways.is_power_of_two() => Replacement::Lru,
            other => other,
        };
        // Node 1 is the root, node n has children 2n and 2n + 1, and way w is the leaf ways + w.
        let path = |way: usize| {
            let nodes =
                std::iter::successors(Some(ways + way), |node| Some(node / 2)).take_while(|&node| node > 1);
            nodes.fold((0, 0), |(mask, away), node| {
                (mask | 1 << (node / 2), away | (!node as u64 & 1) << (node / 2))
            })
        };
        let state = if replacement == Replacement::Lru { FIRST_ORDER } else { 0 };
        let empty = Set { lines: [EMPTY; MAX_WAYS], state, free: u16::MAX >> (MAX_WAYS - ways), dirty: 0 };
        let sets = vec![empty; level.shape.sets() as usize].into();
        Self { sets, ways, replacement, paths: std::array::from_fn(path), empty }
    }

    #[inline(always)]
    fn index(&self, line: Line) -> usize {
        line as usize & (self.sets.len() - 1)
    }

    #[inline(always)]
    fn touched(&self, state: u64, way: usize) -> u64 {
        match self.replacement {
            Replacement::Lru => {
                let others = state ^ (way as u64 * NIBBLES);
                let position = (others.wrapping_sub(NIBBLES) & !others & NIBBLES << 3).trailing_zeros() & 60;
                state & !0xf << position | (state & !(!0 << position)) << 4 | way as u64
            }
            Replacement::PseudoLru => state & !self.paths[way % MAX_WAYS].0 | self.paths[way % MAX_WAYS].1,
            Replacement::Random => state,
        }
    }

    /// The way to replace in a full set, and the state once it has been used.
    #[inline(always)]
    fn victim(&self, state: u64, index: usize) -> (usize, u64) {
        match self.replacement {
            Replacement::Lru => {
                let way = (state >> (4 * (self.ways - 1))) as usize % MAX_WAYS;
                (way, self.touched(state, way))
            }
            Replacement::PseudoLru => {
                let mut node = 1;
                while node < self.ways {
                    node = 2 * node + (state >> node) as usize % 2;
                }
                (node - self.ways, self.touched(state, node - self.ways))
            }
            Replacement::Random => {
                let state = state.wrapping_add(2 * index as u64 + 1).wrapping_mul(6_364_136_223_846_793_005);
                ((state >> 40) as usize % self.ways, state)
            }
        }
    }

    #[inline(always)]
    pub fn contains(&self, line: Line) -> bool {
        self.sets[self.index(line)].find(line, self.ways).is_some()
    }

    /// Uses the line if it is there.
    #[inline(always)]
    pub fn hit(&mut self, line: Line, write: bool) -> bool {
        let index = self.index(line);
        let Some(way) = self.sets[index].find(line, self.ways) else { return false };
        let state = self.touched(self.sets[index].state, way);
        let set = &mut self.sets[index];
        set.state = state;
        if write {
            set.dirty |= 1 << way;
        }
        true
    }

    /// Adds a line that is not there. It spares lines that `keep` names, as long as there is another.
    #[inline(always)]
    pub fn fill(&mut self, line: Line, dirty: bool, mut keep: impl FnMut(Line) -> bool) -> Option<Departure> {
        let index = self.index(line);
        let set = &self.sets[index];
        let (mut way, mut state);
        if set.free != 0 {
            way = set.free.trailing_zeros() as usize;
            state = self.touched(set.state, way);
        } else {
            (way, state) = self.victim(set.state, index);
            let mut spared = 0;
            while keep(set.lines[way % MAX_WAYS]) && spared < self.ways {
                (way, state) = self.victim(state, index);
                spared += 1;
            }
        }
        let (set, bit) = (&mut self.sets[index], 1 << way);
        let old = Departure {
            line: std::mem::replace(&mut set.lines[way % MAX_WAYS], line),
            dirty: set.dirty & bit != 0,
        };
        (set.state, set.free, set.dirty) =
            (state, set.free & !bit, set.dirty & !bit | u16::from(dirty) << way);
        (old.line != EMPTY).then_some(old)
    }

    /// Cleans the line, and drops it if `invalidate`. Returns what it was, if it was there.
    pub fn flush(&mut self, line: Line, invalidate: bool) -> Option<Departure> {
        let index = self.index(line);
        self.flush_way(index, self.sets[index].find(line, self.ways)?, invalidate)
    }

    /// The same, by set and way.
    pub fn flush_way(&mut self, index: usize, way: usize, invalidate: bool) -> Option<Departure> {
        let set = self.sets.get_mut(index)?;
        let line = set.lines.get(way).copied().filter(|&line| line != EMPTY)?;
        let dirty = set.dirty >> way & 1 == 1;
        set.dirty &= !(1 << way);
        if invalidate {
            (set.lines[way], set.free) = (EMPTY, set.free | 1 << way);
            if set.free == self.empty.free {
                *set = self.empty;
            }
        }
        Some(Departure { line, dirty })
    }

    pub fn clear(&mut self) {
        self.sets.fill(self.empty);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use baremeter_firmware::geometry;
    use proptest::{prelude::*, test_runner::RngSeed};

    fn one_set(ways: u64, replacement: Replacement) -> Cache {
        Cache::new(Level { shape: geometry::Cache { size: 64 * ways, ways, line: 64 }, replacement })
    }

    fn evictions(mut cache: Cache, lines: &[Line]) -> Vec<Line> {
        let mut access =
            |line| if cache.hit(line, false) { None } else { cache.fill(line, false, |_| false) };
        lines.iter().filter_map(|&line| access(line)).map(|gone| gone.line).collect()
    }

    #[test]
    fn the_tree_evicts_from_the_half_that_was_not_used_last() {
        // After A B C D A, true LRU evicts B. The tree knows only that A's half is the newer.
        let accesses = [0xa, 0xb, 0xc, 0xd, 0xa, 0xe];
        assert_eq!(evictions(one_set(4, Replacement::Lru), &accesses), [0xb]);
        assert_eq!(evictions(one_set(4, Replacement::PseudoLru), &accesses), [0xc]);
    }

    #[test]
    fn random_replacement_reaches_every_way() {
        let evicted = evictions(one_set(4, Replacement::Random), &(0..64).collect::<Vec<_>>());
        assert!((0..4).all(|first| evicted.contains(&first)), "{evicted:?}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn lru_evicts_as_a_plain_list_does(ways in 1..=16usize, lines in prop::collection::vec(0..24u32, 0..200)) {
            let (mut list, mut expected) = (Vec::new(), Vec::new());
            for &line in &lines {
                list.retain(|&old| old != line);
                list.push(line);
                expected.extend((list.len() > ways).then(|| list.remove(0)));
            }
            prop_assert_eq!(evictions(one_set(ways as u64, Replacement::Lru), &lines), expected);
        }
    }
}
