//! What became of one access.

/// Where its data came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Served {
    L1,
    L2,
    L3,
    /// The caches of a core that has written the line, or has it from one that did.
    OtherCore,
    Memory,
    /// It missed and needed no data: a store of a whole line, or one that streams past L1D.
    NotFetched,
    /// It went straight to memory, as all accesses to memory that is not cacheable do.
    Uncached,
}

impl Served {
    pub const COUNT: usize = Self::Uncached as usize + 1;
}

/// Something that happened to another line on the way, or to this one by maintenance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// A dirty line left L1D to make room.
    L1dVictim,
    /// A dirty line of L1D was written back for maintenance or for another core, or because L2 evicted it.
    L1dCleaned,
    L1dInvalidated,
    /// A whole line was written to L2.
    L2Write,
    /// L2 took a line without fetching it.
    L2Allocation,
    L2Victim,
    L2Cleaned,
    L2Invalidated,
    /// The same for L3, whose write-backs are of any cause.
    L3Write,
    L3Allocation,
    L3WriteBack,
    /// Other cores had to drop their copies.
    Claim,
    /// The prefetcher brought a line from L2 into L1D.
    PrefetchFromL2,
    /// It brought one from the L3 or from another core.
    PrefetchFromNearby,
    PrefetchFromMemory,
}

impl Effect {
    pub const COUNT: usize = Self::PrefetchFromMemory as usize + 1;
}

/// How often each [`Effect`] happened, in four bits each, so that an outcome fits in registers.
/// One access has none of them more than 15 times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effects(u64);

impl Effects {
    pub const NONE: Self = Self(0);

    /// `effect` once if it `happened`, and otherwise nothing.
    #[inline(always)]
    pub fn when(happened: bool, effect: Effect) -> Self {
        Self(u64::from(happened) << (4 * effect as u32))
    }

    #[inline(always)]
    pub fn has(self, effect: Effect) -> bool {
        self.0 >> (4 * effect as u32) & 0xf != 0
    }

    /// Calls `each` with an effect's index, once for each time that it happened.
    #[inline(always)]
    pub fn for_each(mut self, mut each: impl FnMut(usize)) {
        while self.0 != 0 {
            let index = self.0.trailing_zeros() / 4;
            each(index as usize);
            self.0 -= 1 << (4 * index);
        }
    }
}

impl From<Effect> for Effects {
    #[inline(always)]
    fn from(effect: Effect) -> Self {
        Self::when(true, effect)
    }
}

impl<More: Into<Self>> std::ops::Add<More> for Effects {
    type Output = Self;

    #[inline(always)]
    fn add(self, more: More) -> Self {
        Self(self.0 + more.into().0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Outcome {
    pub served: Served,
    pub effects: Effects,
}

impl From<Served> for Outcome {
    #[inline(always)]
    fn from(served: Served) -> Self {
        Self { served, effects: Effects::NONE }
    }
}
