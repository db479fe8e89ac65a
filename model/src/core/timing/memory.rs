//! How long accesses take. The caches have already said where each was served; this adds the waits:
//! for a table walk, for room to miss in, for the links between the levels, for a line that is still on its way,
//! and for an earlier store.

use super::{Transfers, channel::Channel, streams::Streams};
use crate::{
    core::Purpose,
    memory::{CacheEvent, CacheEvents, LINE, Line, Served},
    profile::{Fills, Profile},
};
use baremeter_kernels::layout::PAGE;
use std::hint::select_unpredictable;

/// The recent lines and stores that are remembered. An older one has long arrived.
const REMEMBERED: usize = 512;
const WORD: u64 = 8;
/// The most bytes that a pipe moves at once.
const WIDEST: u64 = 16;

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
    /// What it and its prefetches did to other lines, and to other cores.
    pub events: CacheEvents,
    /// The cycles of its translation, if that missed the L1 TLB.
    pub translation: u64,
    /// The lines that it set the prefetcher fetching, and where they were found.
    pub prefetched: [Option<(Line, Served)>; 2],
    /// It lies in one word, has hit the L1 TLB and L1D, and has caused nothing else. Most accesses are such.
    pub is_plain: bool,
}

impl Accessed {
    #[inline(always)]
    pub fn is_within_a_word(&self) -> bool {
        self.address % WORD + self.size <= WORD
    }
}

/// Takes those of the instruction at `pc` from the front of the list.
#[inline(always)]
pub fn accesses_of<'a>(pc: u64, rest: &mut &'a [Accessed]) -> &'a [Accessed] {
    let count = rest.iter().take_while(|access| access.pc == pc as u32).count();
    rest.split_off(..count).unwrap_or_default()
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
    let Accessed { address, size, .. } = accesses[0];
    let piece = if accesses.len() == 1 && size.is_power_of_two() { size.min(WIDEST) } else { WIDEST };
    address & (piece - 1) != 0 && crosses_span(accesses, core)
}

#[inline(never)]
fn crosses_span(accesses: &[Accessed], core: &Profile) -> bool {
    let Accessed { address, purpose, .. } = accesses[0];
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

/// When a request for a line could leave the core, and when the line arrives.
struct Request {
    start: u64,
    arrival: u64,
}

/// The last store to an aligned word.
#[derive(Clone, Copy, Default)]
struct Stored {
    word: u64,
    /// A bit for each byte.
    bytes: u8,
    ready: u64,
}

pub struct MemoryWaits {
    core: &'static Profile,
    /// Misses of L1D, and requests beyond L2.
    misses: Queue,
    requests: Queue,
    /// The links to each level from the one above.
    to_l2: Channel,
    to_l3: Channel,
    to_memory: Channel,
    /// Memory has been read since it was last written.
    has_read: bool,
    streams: Streams,
    arrivals: Box<[(Line, u64); REMEMBERED]>,
    stored: Box<[Stored; REMEMBERED]>,
    /// The page that missed the L1 TLB last, and when its translation is there.
    translation: (u64, u64),
    pub stores_done: u64,
    /// Until then, data that has been asked for is on its way from beyond L2.
    pub busy_until: u64,
    /// While the clock is in step with other cores': the lines that pass between them, and this core's number.
    pub in_step: Option<(&'static Transfers, usize)>,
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

impl MemoryWaits {
    pub fn restart_links(&mut self, now: u64) {
        for link in [&mut self.to_l2, &mut self.to_l3, &mut self.to_memory] {
            link.restart(now);
        }
    }

    pub fn new(core: &'static Profile) -> Self {
        Self {
            core,
            misses: Queue::new(core.timing.misses),
            requests: Queue::new(core.timing.requests),
            to_l2: Channel::new(),
            to_l3: Channel::new(),
            to_memory: Channel::new(),
            has_read: false,
            streams: Streams::new(core.memory_latency),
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
        select_unpredictable(known == line, arrival, 0)
    }

    /// Asks for a line that is not in L1D. `is_ahead` says that a long stream would have asked before.
    fn request(&mut self, line: Line, served: Served, start: u64, fills: Fills, is_ahead: bool) -> Request {
        let Profile { bandwidth, l2, .. } = self.core;
        let latency = latency_of(served, self.core);
        let mut leaves =
            if is_ahead { start.saturating_sub(latency.saturating_sub(l2.latency)) } else { start };
        if served != Served::L2 {
            leaves = leaves.max(self.requests.has_room_at());
            if served == Served::L3 {
                leaves = self.to_l3.take(leaves, bandwidth.l3);
            } else if served == Served::Memory {
                leaves = self.to_memory.take(leaves, bandwidth.read);
                self.has_read = true;
            }
            self.requests.hold_until(leaves + latency);
        }
        let mut arrival = (leaves + latency).max(self.arrival(line));
        if fills == Fills::L1 {
            arrival = arrival.max(self.to_l2.take(start, bandwidth.l2) + l2.latency);
        }
        self.arrivals[Self::place(line.into())] = (line, arrival);
        Request { start: start.max(leaves), arrival }
    }

    /// Sends out the lines that an access has pushed from a cache. Each link has a buffer that takes what it
    /// can carry within its latency. Returns when the access can go on.
    #[inline(never)]
    fn write_back(&mut self, events: CacheEvents, start: u64) -> u64 {
        let Profile { bandwidth, l2, l3, memory_latency, .. } = self.core;
        let last_level = if l3.size > 0 { CacheEvent::L3WriteBack } else { CacheEvent::L2Victim };
        let mut to_memory = events.count(last_level) * bandwidth.write;
        if to_memory > 0 && std::mem::take(&mut self.has_read) {
            to_memory += bandwidth.turn;
        }
        let to_l2 = events.count(CacheEvent::L2Write) * bandwidth.l2;
        let to_l3 = events.count(CacheEvent::L3Write) * bandwidth.l3;
        start
            .max(self.to_l2.take(start.saturating_sub(l2.latency), to_l2))
            .max(self.to_l3.take(start.saturating_sub(l3.latency), to_l3))
            .max(self.to_memory.take(start.saturating_sub(*memory_latency), to_memory))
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

    /// When a load that hits L1D has its value. What a store has just written comes from that store. That is
    /// slow if the load must put a word together from the store's bytes and others.
    #[inline(always)]
    fn hit(&self, load: &Accessed, start: u64) -> u64 {
        let timing = &self.core.timing;
        let mut end = start + self.core.l1d.latency;
        let mut previous = None;
        for (word, bytes) in words(load) {
            let store = self.stored[Self::place(word)];
            let ready = if store.word == word && store.bytes & bytes != 0 { store.ready } else { 0 };
            if ready == 0 || store.bytes & bytes != bytes {
                end = end.max(self.arrival(load.line));
            }
            if ready > 0 {
                end = end.max(
                    ready + if store.bytes & bytes == bytes { timing.forward } else { timing.forward_part },
                );
            }
            if let Some(other) =
                previous.replace(ready).filter(|&other| other != ready && !load.address.is_multiple_of(WORD))
            {
                end = end.max(ready.max(other) + timing.forward_part);
            }
        }
        end
    }

    /// What [`Self::one`] comes to for a plain access, with hardly a branch for the host to mispredict.
    #[inline(always)]
    fn plain(&mut self, access: &Accessed, start: u64, data_ready: u64) -> u64 {
        let Profile { l1d, l2, timing, memory_latency, .. } = self.core;
        let is_translating = self.translation.0 == access.address / PAGE;
        let start = start.max(select_unpredictable(is_translating, self.translation.1, 0));
        let word = access.address / WORD;
        let bytes = (((1u16 << access.size) - 1) << (access.address % WORD)) as u8;
        let line_arrives = self.arrival(access.line);
        let store = &mut self.stored[Self::place(word)];
        if access.purpose == Purpose::Store {
            let start = start.max(line_arrives.saturating_sub(*memory_latency));
            *store = Stored { word, bytes, ready: start.max(data_ready) };
            self.stores_done = self.stores_done.max(store.ready + 1);
            return start + 1;
        }
        let is_forwarded = store.word == word && store.bytes & bytes != 0 && store.ready > 0;
        let is_whole = is_forwarded && store.bytes & bytes == bytes;
        let forwarded = store.ready + select_unpredictable(is_whole, timing.forward, timing.forward_part);
        let end = (start + l1d.latency)
            .max(select_unpredictable(is_whole, 0, line_arrives))
            .max(select_unpredictable(is_forwarded, forwarded, 0));
        let waits_for_line = end > start + l2.latency && end == line_arrives;
        self.busy_until = self.busy_until.max(select_unpredictable(waits_for_line, end, 0));
        end
    }

    #[inline(always)]
    fn one(&mut self, access: &Accessed, mut start: u64, data_ready: u64) -> u64 {
        if access.translation > 0 {
            self.translation = (access.address / PAGE, start + access.translation);
        }
        if self.translation.0 == access.address / PAGE {
            start = start.max(self.translation.1);
        }
        if access.events != CacheEvents::NONE {
            start = self.write_back(access.events, start);
        }
        let prefetches = access.prefetched.iter().flatten().count() as u64;
        // By the manuals that say, only the streams of loads go on across pages.
        let is_ahead = access.purpose == Purpose::Load
            && (prefetches > 0 || !matches!(access.served, Served::L1 | Served::NotFetched))
            && self.streams.follow(access.address, prefetches, start);
        let Request { start, mut arrival } = match (access.served, access.purpose) {
            (Served::L1, Purpose::Load) => Request { start, arrival: self.hit(access, start) },
            // A store does not wait for a line that is on its way, but for one that the prefetcher has no room for yet.
            (Served::L1, Purpose::Store) => {
                let has_left = self.arrival(access.line).saturating_sub(self.core.memory_latency);
                Request { start: start.max(has_left), arrival: 0 }
            }
            (Served::L1 | Served::NotFetched, _) => Request { start, arrival: 0 },
            (served, Purpose::Prefetch) => {
                Request { arrival: 0, ..self.request(access.line, served, start, Fills::L1, false) }
            }
            (served, _) => {
                let start = start.max(self.misses.has_room_at());
                let request = self.request(access.line, served, start, Fills::L1, is_ahead);
                self.misses.hold_until(request.arrival);
                request
            }
        };
        if access.events.has(CacheEvent::Upgrade) || access.served == Served::OtherCore {
            arrival = self.transfer(access.line, start, arrival);
        }
        if arrival > start + self.core.l2.latency
            && (access.served != Served::L1 || arrival == self.arrival(access.line))
        {
            self.busy_until = self.busy_until.max(arrival);
        }
        for &(line, served) in access.prefetched.iter().flatten() {
            let design = &self.core.prefetcher;
            let fills = if access.purpose == Purpose::Store { design.stores } else { design.loads };
            self.request(line, served, start, fills, is_ahead);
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
    #[inline(always)]
    pub fn wait_for(&mut self, accesses: &[Accessed], start: u64, data_ready: u64) -> u64 {
        match accesses {
            [access] if access.is_plain => self.plain(access, start, data_ready),
            _ => self.wait_for_each(accesses, start, data_ready),
        }
    }

    #[inline(never)]
    fn wait_for_each(&mut self, accesses: &[Accessed], start: u64, data_ready: u64) -> u64 {
        let mut end = 0;
        for access in accesses {
            end = end.max(self.one(access, start, data_ready));
        }
        end
    }
}
