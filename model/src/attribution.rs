//! What the model tells the host of where its events came from: instructions, calls and data.

use crate::config::event_numbers;
use baremeter_pmu::event::Event;
use baremeter_protocol::{hypercall::Label, process::Regions};
use serde::{Deserialize, Serialize};

/// The most calls in a tree, and the most instructions under all of them. They bound the model's memory.
pub const MAX_CALLS: usize = 1 << 19;
pub const MAX_STACK_SITES: usize = 1 << 22;
/// The most pieces of data that are told apart.
pub const MAX_DATA: usize = 1 << 21;

/// Why L1D has refilled a line, or has written one back to make room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The core had not used the line since it was last flushed.
    FirstTouch,
    /// A cache of the same size with no sets, which keeps the lines that were used last, would have lost it too.
    Capacity,
    /// That cache would have kept it.
    Conflict,
    /// Another core has written it.
    OtherCore,
    WriteBackForCapacity,
    WriteBackForConflict,
}

impl Cause {
    pub const COUNT: usize = Self::WriteBackForConflict as usize + 1;
}

/// How often each [`Cause`] held.
pub type Causes = [u64; Cause::COUNT];

/// What an instruction can wait for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wait {
    /// The result of another instruction that is no load.
    Register,
    Pipe,
    Memory,
    /// These are the front end's. The core has taken in as many instructions in a cycle as it can.
    #[default]
    Width,
    /// The target of a taken branch, or a line that has missed L1I.
    Fetch,
    Mispredict,
}

impl Wait {
    pub const COUNT: usize = Self::ALL.len();
    pub const ALL: [Self; 6] =
        [Self::Register, Self::Pipe, Self::Memory, Self::Width, Self::Fetch, Self::Mispredict];
}

/// Where one instruction's time went. It is all 0 unless cycles are counted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delays {
    pub runs: u64,
    /// In cycles, by [`Wait`].
    pub waits: [u64; Wait::COUNT],
    /// The number of a pipe in its [`Attribution`], and the cycles for which it held that.
    pub pipes: Vec<(u8, u64)>,
}

impl Delays {
    pub fn add_pipe(&mut self, pipe: u8, cycles: u64) {
        match self.pipes.iter_mut().find(|own| own.0 == pipe) {
            Some((_, sum)) => *sum += cycles,
            None => self.pipes.push((pipe, cycles)),
        }
    }

    pub fn add(&mut self, more: &Self) {
        self.runs += more.runs;
        for (sum, cycles) in self.waits.iter_mut().zip(more.waits) {
            *sum += cycles;
        }
        for &(pipe, cycles) in &more.pipes {
            self.add_pipe(pipe, cycles);
        }
    }
}

/// An instruction, with its count of each event of its [`Attribution`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub address: u64,
    pub opcode: u32,
    pub counts: Vec<u64>,
    pub causes: Causes,
    pub delays: Delays,
}

/// A node of the tree of calls. The first is the root, which no call has made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// Its index is lower than this one's.
    pub parent: u32,
    /// The addresses of the branch, and of the function that it leads to.
    pub from: u64,
    pub to: u64,
    /// The branch saves no return address, as in a tail call.
    pub is_jump: bool,
}

/// An instruction's counts under one [`Call`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackSite {
    pub call: u32,
    pub address: u64,
    pub opcode: u32,
    pub counts: Vec<u64>,
}

/// What an address belongs to, as far as the model can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Object {
    /// The variable at this address. In an array, it is the same field of the first element.
    Variable(u64),
    /// A block of the heap, by its index in [`Attribution::origins`].
    Block(u32),
    /// The stack frame of the function that starts here.
    Frame(u64),
    /// Anything else, by the start of its page.
    Page(u64),
}

/// What the accesses to an object have caused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Datum {
    pub object: Object,
    /// Where lines are told apart: its line's address, and a bit for each byte that was read and that was written.
    pub line: u64,
    pub read: u64,
    pub written: u64,
    pub counts: Vec<u64>,
    pub causes: Causes,
}

/// What one core did in one sample, or in its whole life.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attribution {
    pub core: usize,
    /// `None` for a whole life.
    pub label: Option<Label>,
    /// Those of a Linux program that were open. A sample has an attribution for each set of them.
    pub regions: Regions,
    #[serde(with = "event_numbers")]
    pub events: Vec<Event>,
    /// The names of the core's pipes.
    pub pipes: Vec<String>,
    pub sites: Vec<Site>,
    pub calls: Vec<Call>,
    /// How often each of those was made while counting. It may end early, where the rest would be 0.
    pub calls_made: Vec<u64>,
    /// Empty if [`MAX_CALLS`] or [`MAX_STACK_SITES`] were not enough.
    pub stack_sites: Vec<StackSite>,
    pub data: Vec<Datum>,
    /// [`MAX_DATA`] was not enough, so some accesses have no datum.
    pub lacks_data: bool,
    /// For each way in which a block was allocated, the calls that led there, innermost first.
    pub origins: Vec<Vec<u64>>,
    /// Without registers, no block and no frame is known.
    pub has_seen_registers: bool,
}

impl Attribution {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("a vector has room for anything")
    }

    /// Reads any number of them. `None` if the bytes are cut short.
    pub fn decode_all(mut bytes: &[u8]) -> Option<Vec<Self>> {
        let mut all = Vec::new();
        while !bytes.is_empty() {
            let (one, rest) = postcard::take_from_bytes(bytes).ok()?;
            all.push(one);
            bytes = rest;
        }
        Some(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, sample::Index};

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn the_bytes_read_back_but_not_if_they_are_cut(sites: Vec<(u64, u32, [u64; 2])>, label: Option<(u8, bool)>, cut: Index) {
            let site = |&(address, opcode, counts): &(u64, u32, [u64; 2])| {
                Site { address, opcode, counts: counts.into(), ..Site::default() }
            };
            let one = Attribution {
                regions: 1 << 100 | 5,
                label: label.map(|(pass, is_baseline)| Label { pass, is_baseline }),
                events: vec![Event(3), Event(0x4005)],
                sites: sites.iter().map(site).collect(),
                ..Attribution::default()
            };
            let bytes = one.encode();
            prop_assert_eq!(Attribution::decode_all(&bytes.repeat(2)), Some(vec![one.clone(), one]));
            prop_assert_eq!(Attribution::decode_all(&bytes[..=cut.index(bytes.len() - 1)]), None);
        }
    }
}
