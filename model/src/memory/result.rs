//! What became of one access.

/// Where the data of an access came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Served {
    L1,
    L2,
    L3,
    /// The caches of a core that has written the line, or has it from one that did.
    OtherCore,
    Memory,
    /// The access missed and needed no data: a store of a whole line, or one that streams past L1D.
    NotFetched,
    /// The memory is not cacheable, so no cache was asked.
    Uncached,
}

impl Served {
    pub const COUNT: usize = Self::Uncached as usize + 1;
}

/// Something that happened to another line on the way, or to this one by maintenance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheEvent {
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
    /// This core took a line to write it, so other cores had to drop their copies.
    Upgrade,
    /// The prefetcher brought a line from L2 into L1D.
    PrefetchFromL2,
    /// The prefetcher brought a line from the L3 or from another core.
    PrefetchFromNearby,
    PrefetchFromMemory,
}

impl CacheEvent {
    pub const COUNT: usize = Self::PrefetchFromMemory as usize + 1;
}

/// How often each [`CacheEvent`] happened, in four bits each, so that an [`AccessResult`] fits in registers.
/// One access causes no event more than 15 times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheEvents(u64);

impl CacheEvents {
    pub const NONE: Self = Self(0);

    /// `event` once if it `happened`, and otherwise nothing.
    #[inline(always)]
    pub fn when(happened: bool, event: CacheEvent) -> Self {
        Self(u64::from(happened) << (4 * event as u32))
    }

    #[inline(always)]
    pub fn has(self, event: CacheEvent) -> bool {
        self.count(event) != 0
    }

    #[inline(always)]
    pub fn count(self, event: CacheEvent) -> u64 {
        self.0 >> (4 * event as u32) & 0xf
    }

    /// The index of each event, once for each time that it happened.
    #[inline(always)]
    pub fn indices(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || {
            if self.0 == 0 {
                return None;
            }
            let index = self.0.trailing_zeros() / 4;
            self.0 -= 1 << (4 * index);
            Some(index as usize)
        })
    }
}

impl From<CacheEvent> for CacheEvents {
    #[inline(always)]
    fn from(event: CacheEvent) -> Self {
        Self::when(true, event)
    }
}

impl<More: Into<Self>> std::ops::Add<More> for CacheEvents {
    type Output = Self;

    #[inline(always)]
    fn add(self, more: More) -> Self {
        Self(self.0 + more.into().0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct AccessResult {
    pub served: Served,
    pub events: CacheEvents,
}

impl From<Served> for AccessResult {
    #[inline(always)]
    fn from(served: Served) -> Self {
        Self { served, events: CacheEvents::NONE }
    }
}
