//! What the host knows from the guest's symbols, and the model needs in order to follow calls and data. No
//! count depends on any of it.

use baremeter_kernels::layout::PAGE;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// Knows a function again wherever a loader has put it, by its place in its page and its first instruction.
/// Other code may have the same key. The host sees that from the addresses, and takes the false call back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EntryKey(u16, u32);

impl EntryKey {
    pub fn new(address: u64, opcode: u32) -> Self {
        Self((address % PAGE) as u16, opcode)
    }
}

/// Where an allocator takes a block's size, and how it returns the block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Signature {
    /// `malloc`
    SizeFirst,
    /// `realloc`, `aligned_alloc`
    SizeSecond,
    /// `calloc`
    Product,
    /// `posix_memalign`
    ThroughPointer,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocator {
    pub key: EntryKey,
    /// Its first instructions. A false match would make a false block, so the key is not enough.
    pub opcodes: Vec<u32>,
    pub signature: Signature,
}

/// Addresses from `start` up to the next stretch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stretch {
    pub start: u64,
    /// Addresses this far apart are the same field of a variable. It is 0 where there is no variable.
    pub period: u64,
}

/// How finely events are put down to data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DataDetail {
    Objects,
    /// Each cache line of each object.
    Lines,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hints {
    /// Where functions start. Only by these can a tail call be told from any other branch.
    pub entries: BTreeSet<EntryKey>,
    /// What each instruction waits for is wanted, for a listing.
    pub needs_delays: bool,
    /// With `None`, data is not followed, and the rest is empty.
    pub data: Option<DataDetail>,
    pub allocators: Vec<Allocator>,
    /// In order.
    pub stretches: Vec<Stretch>,
}

impl Hints {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("a vector has room for anything")
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }

    /// If a variable has this address: the first address that is the same field of it.
    pub fn first_alike(&self, address: u64) -> Option<u64> {
        let before = &self.stretches[..self.stretches.partition_point(|stretch| stretch.start <= address)];
        let &Stretch { start, period } = before.last()?;
        Some(start + (address - start).checked_rem(period)?)
    }
}
