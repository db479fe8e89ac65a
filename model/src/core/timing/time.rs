//! Where the time went.

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Front,
    Back,
}

#[derive(Clone, Copy, Default)]
pub struct Time {
    pub cycles: u64,
    /// By [`Side`]: slots in which nothing entered, and whole cycles of those.
    pub stalled_slots: [u64; 2],
    pub stalled_cycles: [u64; 2],
    /// Those of the back end's cycles in which data was on its way from beyond L2.
    pub memory_cycles: u64,
}

impl Time {
    #[inline(always)]
    pub fn numbers(&mut self) -> [&mut u64; 6] {
        let Self {
            cycles,
            stalled_slots: [front_slots, back_slots],
            stalled_cycles: [front, back],
            memory_cycles,
        } = self;
        [cycles, front_slots, back_slots, front, back, memory_cycles]
    }

    #[inline(always)]
    pub fn add(&mut self, mut more: Self) {
        for (own, more) in self.numbers().into_iter().zip(more.numbers()) {
            *own += *more;
        }
    }

    /// Splits off one side's stalls.
    #[inline(always)]
    pub fn take_stalls(&mut self, side: Side) -> Self {
        let mut part = Self::default();
        let side = side as usize;
        part.stalled_slots[side] = std::mem::take(&mut self.stalled_slots[side]);
        part.stalled_cycles[side] = std::mem::take(&mut self.stalled_cycles[side]);
        part
    }

    /// Splits off some of its cycles, with their share of the stalls.
    #[inline(always)]
    pub fn take_cycles(&mut self, cycles: u64) -> Self {
        let mut part = Self::default();
        let all = self.cycles;
        if cycles == all {
            return std::mem::take(self);
        }
        if cycles > 0 {
            for (own, part) in self.numbers().into_iter().zip(part.numbers()) {
                *part = *own * cycles / all;
                *own -= *part;
            }
        }
        part
    }
}
