//! An issue queue: where instructions that have entered an out-of-order core wait until they start.

use super::snapshot::{Reader, Writer};

/// When each entry is free, in ascending order, as a ring. Instructions start nearly in program order, so
/// keeping it sorted takes fewer steps than a heap would.
pub struct IssueQueue {
    free_at: Vec<u64>,
    /// The ring is larger than the queue, so that a place is found by a mask.
    first: usize,
    entries: usize,
    /// What the first place has.
    has_room_at: u64,
}

impl IssueQueue {
    pub fn new(entries: usize) -> Self {
        Self { free_at: vec![0; (entries + 1).next_power_of_two()], first: 0, entries, has_room_at: 0 }
    }

    #[inline(always)]
    pub fn has_room_at(&self) -> u64 {
        self.has_room_at
    }

    /// Takes the entry that is free first, until a later cycle.
    #[inline(always)]
    pub fn hold_until(&mut self, cycle: u64) {
        let ring = &mut self.free_at[..];
        let mask = ring.len() - 1;
        // The entry that is taken stays in its place meanwhile, and ends the search.
        let mut place = self.first + self.entries;
        while ring[(place - 1) & mask] > cycle {
            ring[place & mask] = ring[(place - 1) & mask];
            place -= 1;
        }
        ring[place & mask] = cycle;
        self.first += 1;
        self.has_room_at = ring[self.first & mask];
    }

    pub fn save(&self, writer: &mut Writer) {
        let (wrapped, first) = self.free_at.split_at(self.first & (self.free_at.len() - 1));
        let first = &first[..self.entries.min(first.len())];
        writer.list(|writer| {
            writer.cycles(first);
            writer.cycles(&wrapped[..self.entries - first.len()]);
        });
    }

    pub fn restore(&mut self, reader: &mut Reader) {
        reader.cycles(&mut self.free_at[..self.entries]);
        self.first = 0;
        self.has_room_at = self.free_at[0];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn there_is_room_when_any_instruction_leaves_and_not_only_the_oldest() {
        let mut queue = IssueQueue::new(3);
        let room = [100, 7, 5, 9, 200, 300].map(|start| {
            queue.hold_until(start);
            queue.has_room_at()
        });
        assert_eq!(room, [0, 0, 5, 7, 9, 100]);
    }
}
