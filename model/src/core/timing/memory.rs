//! How long accesses take. The caches have already said where each was served; this adds the waits:
//! for a table walk, for room to miss in, for a line that is still on its way, and for an earlier store.

use super::Transfers;
use crate::{
    core::Purpose,
    memory::{LINE, Line, Served},
    profile::Profile,
};
use baremeter_kernels::layout::PAGE;

/// The recent lines and stores that are remembered. An older one has long arrived.
const REMEMBERED: usize = 512;
const WORD: u64 = 8;

/// What became of one access, within one line.
#[derive(Clone, Copy)]
pub struct Accessed {
    /// The low half of its instruction's address.
    pub pc: u32,
    pub purpose: Purpose,
    pub address: u64,
    pub size: u64,
    pub line: Line,
    pub served: Served,
    /// Other cores had to drop their copies of the line.
    pub is_upgrade: bool,
    /// The cycles of its translation, if that missed the L1 TLB.
    pub translation: u64,
    /// The lines that it set the prefetcher fetching, and where they were found.
    pub prefetched: [Option<(Line, Served)>; 2],
}

pub fn latency_of(served: Served, core: &Profile) -> u64 {
    match served {
        Served::L1 | Served::NotFetched => core.l1d.latency,
        Served::L2 => core.l2.latency,
        Served::L3 => core.l3.latency,
        Served::OtherCore => core.coherence.latency,
        Served::Memory | Served::Uncached => core.memory_latency,
    }
}

/// Whether an instruction's access is unaligned in a way that takes a second turn of its pipe.
#[inline(always)]
pub fn is_split(accesses: &[Accessed], core: &Profile) -> bool {
    const WIDEST: u64 = 16;
    let Accessed { address, purpose, .. } = accesses[0];
    if address.is_multiple_of(WIDEST) {
        return false;
    }
    let span = if purpose == Purpose::Load { core.timing.span } else { LINE };
    let size: u64 =
        accesses.iter().filter(|access| access.purpose == purpose).map(|access| access.size).sum();
    let piece = size.next_power_of_two().min(span).min(WIDEST);
    address & (piece - 1) != 0 && (address & (span - 1)) + size > span
}

/// Room for so many requests at once: when each of the last ones ends, as a ring.
struct Queue {
    ends: Vec<u64>,
    oldest: usize,
}

impl Queue {
    fn new(size: u64) -> Self {
        Self { ends: vec![0; size as usize], oldest: 0 }
    }

    fn has_room_at(&self) -> u64 {
        self.ends[self.oldest]
    }

    fn hold_until(&mut self, end: u64) {
        self.ends[self.oldest] = end;
        self.oldest = if self.oldest + 1 == self.ends.len() { 0 } else { self.oldest + 1 };
    }
}

/// The last store to an aligned word.
#[derive(Clone, Copy, Default)]
struct Stored {
    word: u64,
    /// A bit for each byte.
    bytes: u8,
    ready: u64,
}

pub struct MemoryWaits<'a> {
    core: &'a Profile,
    /// Misses of L1D, and requests beyond L2. The second is what limits the bandwidth.
    misses: Queue,
    requests: Queue,
    arrivals: Box<[(Line, u64); REMEMBERED]>,
    stored: Box<[Stored; REMEMBERED]>,
    /// The page that missed the L1 TLB last, and when its translation is there.
    translation: (u64, u64),
    pub stores_done: u64,
    /// Until then, data that has been asked for is on its way from beyond L2.
    pub busy_until: u64,
    /// While the clock is in step with other cores': the lines that pass between them, and this core's number.
    pub in_step: Option<(&'a Transfers, usize)>,
    /// When the first line has come from another core, since this was last cleared.
    pub first_transfer: Option<u64>,
}

/// The words that an access touches, each with a bit for each of its bytes.
fn words(access: &Accessed) -> impl Iterator<Item = (u64, u8)> + use<> {
    let start = access.address;
    let end = access.address.saturating_add(access.size);
    (start / WORD..end.div_ceil(WORD)).map(move |word| {
        let below = |address: u64| (1u16 << address.saturating_sub(word * WORD).min(WORD)) - 1;
        (word, (below(end) & !below(start)) as u8)
    })
}

impl<'a> MemoryWaits<'a> {
    pub fn new(core: &'a Profile) -> Self {
        Self {
            core,
            misses: Queue::new(core.timing.misses),
            requests: Queue::new(core.timing.requests),
            arrivals: Box::new([(0, 0); REMEMBERED]),
            stored: Box::new([Stored::default(); REMEMBERED]),
            translation: (0, 0),
            stores_done: 0,
            busy_until: 0,
            in_step: None,
            first_transfer: None,
        }
    }

    /// Lines a power of two apart are common, and must not share a place.
    fn place(number: u64) -> usize {
        (number ^ (number >> 9).wrapping_mul(0x9e37_79b9) >> 8) as usize % REMEMBERED
    }

    fn arrival(&self, line: Line) -> u64 {
        let (known, arrival) = self.arrivals[Self::place(line.into())];
        if known == line { arrival } else { 0 }
    }

    /// Asks for a line that is not in L1D. Returns when the request can leave, and when the line arrives.
    fn request(&mut self, line: Line, served: Served, mut start: u64) -> (u64, u64) {
        if served != Served::L2 {
            start = start.max(self.requests.has_room_at());
            self.requests.hold_until(start + latency_of(served, self.core));
        }
        let arrival = (start + latency_of(served, self.core)).max(self.arrival(line));
        self.arrivals[Self::place(line.into())] = (line, arrival);
        (start, arrival)
    }

    /// When the core has a line that others must give up, if it would have had it at `arrival` without them.
    #[cold]
    fn transfer(&mut self, line: Line, start: u64, arrival: u64) -> u64 {
        let latency = self.core.coherence.latency;
        let soonest = arrival.max(start + latency);
        let arrival =
            self.in_step.map_or(soonest, |(transfers, core)| transfers.queue(line, core, soonest, latency));
        self.first_transfer.get_or_insert(arrival);
        self.arrivals[Self::place(line.into())] = (line, arrival);
        arrival
    }

    /// When a load that hits L1D has its value. What a store has just written comes from that store.
    fn hit(&self, load: &Accessed, start: u64) -> u64 {
        let from = |(word, bytes): (u64, u8)| match self.stored[Self::place(word)] {
            store if store.word != word || store.bytes & bytes == 0 => self.arrival(load.line),
            store if store.bytes & bytes == bytes => store.ready + self.core.timing.forward,
            store => self.arrival(load.line).max(store.ready + self.core.timing.forward_part),
        };
        words(load).map(from).fold(start + self.core.l1d.latency, u64::max)
    }

    #[inline(always)]
    fn one(&mut self, access: &Accessed, mut start: u64, data_ready: u64) -> u64 {
        if access.translation > 0 {
            self.translation = (access.address / PAGE, start + access.translation);
        }
        if self.translation.0 == access.address / PAGE {
            start = start.max(self.translation.1);
        }
        let mut arrival;
        (start, arrival) = match (access.served, access.purpose) {
            (Served::L1, Purpose::Load) => (start, self.hit(access, start)),
            // Streaming stores need no data, but each line of them takes its turn on the way out.
            (Served::NotFetched, Purpose::Store) if access.address.is_multiple_of(LINE) => {
                (self.request(0, Served::Memory, start).0, 0)
            }
            (Served::L1 | Served::NotFetched, _) => (start, 0),
            (served, Purpose::Prefetch) => (self.request(access.line, served, start).0, 0),
            (served, _) => {
                let times = self.request(access.line, served, start.max(self.misses.has_room_at()));
                self.misses.hold_until(times.1);
                times
            }
        };
        if access.is_upgrade || access.served == Served::OtherCore {
            arrival = self.transfer(access.line, start, arrival);
        }
        if arrival > start + self.core.l2.latency
            && (access.served != Served::L1 || arrival == self.arrival(access.line))
        {
            self.busy_until = self.busy_until.max(arrival);
        }
        for &(line, served) in access.prefetched.iter().flatten() {
            self.request(line, served, start);
        }
        if access.purpose == Purpose::Store {
            let ready = start.max(data_ready);
            for (word, bytes) in words(access) {
                self.stored[Self::place(word)] = Stored { word, bytes, ready };
            }
            self.stores_done = self.stores_done.max(arrival).max(ready + 1);
        }
        // Only a load waits for its line.
        if access.purpose == Purpose::Load { arrival } else { start + 1 }
    }

    /// When an instruction that starts these accesses at `start` is done. `data_ready` is of a store's data.
    #[inline(never)]
    pub fn wait_for(&mut self, accesses: &[Accessed], start: u64, data_ready: u64) -> u64 {
        accesses.iter().fold(0, |end, access| end.max(self.one(access, start, data_ready)))
    }
}
