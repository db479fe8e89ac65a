//! Which lines one set-associative cache holds, and which it evicts next. It knows no other level.

use super::LINE;
use crate::profile::{Level, Replacement};
use wide::u32x4;

pub const MAX_WAYS: usize = 16;

/// A physical address divided by 64.
pub type Line = u32;
const EMPTY: Line = Line::MAX;

const NIBBLES: u64 = 0x1111_1111_1111_1111;
/// For LRU and FIFO: the ways from the newest to the oldest, a nibble each.
const FIRST_ORDER: u64 = 0xfedc_ba98_7654_3210;

/// In this order, a set of up to eight ways uses one cache line of the host.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Set {
    /// The order, the pseudo-LRU tree, or the random sequence's position.
    state: u64,
    /// A bit for each way.
    free: u16,
    dirty: u16,
    lines: [Line; MAX_WAYS],
}

/// A line that has left the cache, or been cleaned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Victim {
    pub line: Line,
    pub dirty: bool,
    /// It had to go although it was one to keep.
    pub was_to_be_kept: bool,
}

/// How a cache's sets are organised.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Organisation {
    ways: usize,
    replacement: Replacement,
}

impl Organisation {
    pub const fn new(ways: u64, replacement: Replacement) -> Self {
        let ways = ways as usize;
        let replacement = match replacement {
            Replacement::PseudoLru if !ways.is_power_of_two() => Replacement::Lru,
            other => other,
        };
        Self { ways, replacement }
    }

    #[inline(always)]
    fn find(self, set: &Set, line: Line) -> Option<usize> {
        let groups = set.lines.as_chunks::<4>().0;
        let wanted = u32x4::splat(line);
        let group =
            |index: usize| u32x4::from_array(groups[index]).simd_eq(wanted).to_bitmask() << (4 * index);
        let hits = match self.ways {
            ..=4 => group(0),
            5..=8 => group(0) | group(1),
            _ => group(0) | group(1) | group(2) | group(3),
        };
        (hits != 0).then(|| hits.trailing_zeros() as usize % MAX_WAYS)
    }

    /// A set's state once `way` has been filled, or has had a hit that counts.
    #[inline(always)]
    fn touched(self, state: u64, way: usize) -> u64 {
        match self.replacement {
            Replacement::Lru | Replacement::Fifo => {
                // The first nibble that equals `way` becomes 0, and the subtraction borrows up to it.
                let others = state ^ (way as u64 * NIBBLES);
                let found = others.wrapping_sub(NIBBLES) & !others & NIBBLES << 3;
                let up_to_it = found ^ found.wrapping_sub(1);
                state & !up_to_it | (state << 4 | way as u64) & up_to_it
            }
            Replacement::PseudoLru => {
                let (path, away) = TREE_PATHS[(self.ways + way) % TREE_PATHS.len()];
                state & !u64::from(path) | u64::from(away)
            }
            Replacement::Random => state,
        }
    }

    /// The way to replace in a full set, and the state once it has been used.
    #[inline(always)]
    fn victim(self, state: u64, index: usize) -> (usize, u64) {
        match self.replacement {
            Replacement::Lru | Replacement::Fifo => {
                let way = (state >> (4 * (self.ways - 1))) % MAX_WAYS as u64;
                (way as usize, state << 4 | way)
            }
            Replacement::PseudoLru => {
                let leaf = (0..self.ways.ilog2()).fold(1, |node, _| 2 * node + (state >> node) as usize % 2);
                (leaf - self.ways, self.touched(state, leaf - self.ways))
            }
            Replacement::Random => {
                let state = state.wrapping_add(2 * index as u64 + 1).wrapping_mul(6_364_136_223_846_793_005);
                ((state >> 40) as usize % self.ways, state)
            }
        }
    }

    /// Passes over victims that `keep` names. If it names them all, the last has to go.
    #[cold]
    fn spare(self, set: &mut Set, index: usize, keep: impl Fn(Line) -> bool) -> usize {
        let mut way = 0;
        for _ in 0..self.ways {
            (way, set.state) = self.victim(set.state, index);
            if !keep(set.lines[way]) {
                break;
            }
        }
        way
    }
}

/// For pseudo-LRU, by leaf: the tree's bits on the path to it, and the values that point away from
/// it. Node 1 is the root, node n has children 2n and 2n + 1, and way w is the leaf `ways` + w.
const TREE_PATHS: [(u16, u16); 2 * MAX_WAYS] = {
    let mut paths = [(0, 0); 2 * MAX_WAYS];
    let mut node = 2;
    while node < paths.len() {
        let (path, away) = paths[node / 2];
        let parent = 1 << (node / 2);
        paths[node] = (path | parent, if node % 2 == 0 { away | parent } else { away });
        node += 1;
    }
    paths
};

/// Its fast methods are told its [`Organisation`], so that a caller who knows it at compile time
/// gets code with no choices left in it.
pub struct TagArray {
    sets: Box<[Set]>,
    pub organisation: Organisation,
    empty: Set,
    /// Where a set/way instruction's operand has the way.
    way_shift: u32,
}

impl TagArray {
    pub fn new(level: Level) -> Self {
        let organisation = Organisation::new(level.ways, level.replacement);
        let is_ordered = matches!(organisation.replacement, Replacement::Lru | Replacement::Fifo);
        let state = if is_ordered { FIRST_ORDER } else { 0 };
        let empty = Set {
            lines: [EMPTY; MAX_WAYS],
            state,
            free: u16::MAX >> (MAX_WAYS - organisation.ways),
            dirty: 0,
        };
        Self {
            sets: vec![empty; level.shape().sets() as usize].into(),
            organisation,
            empty,
            way_shift: level.shape().way_shift(),
        }
    }

    #[inline(always)]
    fn index(&self, line: Line) -> usize {
        line as usize & (self.sets.len() - 1)
    }

    #[inline(always)]
    pub fn contains(&self, organisation: Organisation, line: Line) -> bool {
        organisation.find(&self.sets[self.index(line)], line).is_some()
    }

    /// `None` if the line is not there.
    #[cfg(test)]
    pub fn is_dirty(&self, line: Line) -> Option<bool> {
        let set = &self.sets[self.index(line)];
        self.organisation.find(set, line).map(|way| set.dirty >> way & 1 == 1)
    }

    /// Uses the line if it is there.
    #[inline(always)]
    pub fn hit(&mut self, organisation: Organisation, line: Line, write: bool) -> bool {
        let set = &mut self.sets[self.index(line)];
        // Most hits are on the newest line, which leaves the order as it is.
        let mut way = set.state as usize % MAX_WAYS;
        if organisation.replacement != Replacement::Lru || set.lines[way] != line {
            let Some(found) = organisation.find(set, line) else { return false };
            way = found;
            if organisation.replacement != Replacement::Fifo {
                set.state = organisation.touched(set.state, found);
            }
        }
        if write {
            set.dirty |= 1 << way;
        }
        true
    }

    /// Adds a line that is not there. It spares lines that `keep` names, as long as there is another.
    #[inline(always)]
    pub fn fill(
        &mut self,
        organisation: Organisation,
        line: Line,
        dirty: bool,
        keep: impl Fn(Line) -> bool,
    ) -> Option<Victim> {
        let index = self.index(line);
        let set = &mut self.sets[index];
        if set.free != 0 {
            let way = set.free.trailing_zeros() as usize;
            set.lines[way] = line;
            set.state = organisation.touched(set.state, way);
            set.free &= !(1 << way);
            set.dirty |= u16::from(dirty) << way;
            return None;
        }
        let mut way;
        (way, set.state) = organisation.victim(set.state, index);
        let mut was_to_be_kept = keep(set.lines[way % MAX_WAYS]);
        if was_to_be_kept {
            way = organisation.spare(set, index, &keep);
            was_to_be_kept = keep(set.lines[way]);
        }
        let old = Victim {
            line: std::mem::replace(&mut set.lines[way % MAX_WAYS], line),
            dirty: set.dirty >> way & 1 == 1,
            was_to_be_kept,
        };
        if old.dirty != dirty {
            set.dirty ^= 1 << way;
        }
        Some(old)
    }

    /// Cleans the line, and drops it if `invalidate`. Returns what it was, if it was there.
    pub fn flush(&mut self, line: Line, invalidate: bool) -> Option<Victim> {
        let index = self.index(line);
        self.flush_way(index, self.organisation.find(&self.sets[index], line)?, invalidate)
    }

    /// The same, for a set/way instruction with this operand.
    pub fn flush_operand(&mut self, operand: u64, invalidate: bool) -> Option<Victim> {
        let way = (operand & 0xffff_ffff) >> self.way_shift;
        self.flush_way(self.index((operand / LINE) as Line), way as usize, invalidate)
    }

    fn flush_way(&mut self, index: usize, way: usize, invalidate: bool) -> Option<Victim> {
        let set = self.sets.get_mut(index)?;
        let line = set.lines.get(way).copied().filter(|&line| line != EMPTY)?;
        let dirty = set.dirty >> way & 1 == 1;
        set.dirty &= !(1 << way);
        if invalidate {
            set.lines[way] = EMPTY;
            set.free |= 1 << way;
            if set.free == self.empty.free {
                *set = self.empty;
            }
        }
        Some(Victim { line, dirty, was_to_be_kept: false })
    }

    pub fn lines(&self) -> impl Iterator<Item = Line> {
        let in_use = self.sets.iter().filter(|set| set.free != self.empty.free);
        in_use.flat_map(|set| set.lines).filter(|&line| line != EMPTY)
    }

    pub fn clear(&mut self) {
        // A set that has lost its last line has been reset already, and most sets are such.
        for set in self.sets.iter_mut().filter(|set| set.free != self.empty.free) {
            *set = self.empty;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn one_set(ways: u64, replacement: Replacement) -> TagArray {
        TagArray::new(Level { size: 64 * ways, ways, replacement, latency: 1 })
    }

    fn evictions(mut cache: TagArray, lines: &[Line]) -> Vec<Line> {
        let organisation = cache.organisation;
        let mut access = |line| {
            if cache.hit(organisation, line, false) {
                None
            } else {
                cache.fill(organisation, line, false, |_| false)
            }
        };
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
    fn fifo_evicts_the_first_line_however_it_was_used() {
        assert_eq!(
            evictions(one_set(3, Replacement::Fifo), &[0xa, 0xb, 0xc, 0xa, 0xd, 0xb, 0xa]),
            [0xa, 0xb]
        );
    }

    #[test]
    fn random_replacement_reaches_every_way() {
        let evicted = evictions(one_set(4, Replacement::Random), &(0..64).collect::<Vec<_>>());
        assert!((0..4).all(|first| evicted.contains(&first)), "{evicted:?}");
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn lru_evicts_as_a_plain_list_does(ways in 1..=16usize, lines in prop::collection::vec(0..24u32, 0..200)) {
            let mut list = Vec::new();
            let mut expected = Vec::new();
            for &line in &lines {
                list.retain(|&old| old != line);
                list.push(line);
                if list.len() > ways { expected.push(list.remove(0)); }
            }
            prop_assert_eq!(evictions(one_set(ways as u64, Replacement::Lru), &lines), expected);
        }
    }
}
