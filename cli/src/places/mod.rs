//! Where events came from. The model counts them by address; this gives the addresses their functions
//! and source lines, and adds them up.

mod annotation;
pub mod callgrind;
pub mod data;
pub mod flame;
mod functions;
pub mod guest;
pub mod hints;
pub mod listing;
mod program;
pub mod sampled;
pub mod samples;
mod shapes;
pub mod sharing;
mod source;
pub mod stacks;
pub mod stored;
mod stubs;
mod text;
mod variables;

pub use annotation::Annotation;
use baremeter_model::hints::DataDetail;
pub use shapes::{Entry, Types};
pub use source::DebugInfo;
use std::{cmp::Reverse, collections::BTreeMap, path::PathBuf};
pub use text::Sources;
pub use variables::Variables;

pub fn add_to(sums: &mut [i64], counts: &[i64]) {
    for (sum, count) in sums.iter_mut().zip(counts) {
        *sum += count;
    }
}

/// What makes a place.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum By {
    Function,
    #[default]
    Line,
    Instruction,
    Stack,
    Data,
    Cacheline,
}

impl By {
    /// What the model must follow for it.
    pub fn data_detail(self) -> Option<DataDetail> {
        match self {
            Self::Data => Some(DataDetail::Objects),
            Self::Cacheline => Some(DataDetail::Lines),
            Self::Function | Self::Line | Self::Instruction | Self::Stack => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instruction {
    pub address: u64,
    pub opcode: u32,
}

impl Instruction {
    pub fn disassembly(self) -> String {
        let mut text = String::new();
        let decoded = disarm64::decoder::decode(self.opcode);
        match decoded.map(|decoded| disarm64::format_insn::format_insn_pc(self.address, &mut text, &decoded))
        {
            Some(Ok(())) => {
                // The decoder names each access of several whole registers LD4 or ST4.
                if self.opcode & 0xbf00_0000 == 0x0c00_0000 {
                    let is_interleaved = self.opcode >> 13 & 1 == 0;
                    let registers = if is_interleaved { text.matches('.').count() } else { 1 };
                    text.replace_range(2..3, &registers.to_string());
                }
                text.split_whitespace().collect::<Vec<_>>().join(" ")
            }
            _ => format!(".inst {:#010x}", self.opcode),
        }
    }
}

/// A function, a line or an instruction, as far as it is known.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub function: String,
    pub file: Option<PathBuf>,
    pub line: Option<u32>,
    pub instruction: Option<Instruction>,
}

impl Place {
    /// It has a line of source, and not one of a standard library.
    pub fn is_users_line(&self) -> bool {
        self.line.is_some()
            && self.file.as_ref().is_some_and(|file| !source::is_in_a_library(&file.to_string_lossy()))
    }

    /// A place with no source.
    pub fn named(function: &str) -> Self {
        Self { function: function.into(), ..Self::default() }
    }
}

/// Each place's count of each of some events. A count that is net of a baseline's may be negative.
#[derive(Clone, Default)]
pub struct Breakdown {
    pub events: Vec<String>,
    counts: BTreeMap<Place, Vec<i64>>,
}

impl Breakdown {
    pub fn new(events: Vec<String>) -> Self {
        Self { events, counts: BTreeMap::new() }
    }

    /// `counts` has the index of an event, and its count.
    pub fn add(&mut self, place: Place, counts: impl IntoIterator<Item = (usize, i64)>) {
        let sums = self.counts.entry(place).or_insert_with(|| vec![0; self.events.len()]);
        for (event, count) in counts {
            sums[event] += count;
        }
    }

    /// Adds another's counts of the events that this one has.
    pub fn merge(&mut self, other: &Self) {
        let own: Vec<_> =
            other.events.iter().map(|event| self.events.iter().position(|own| own == event)).collect();
        for (place, counts) in other.places() {
            self.add(
                place.clone(),
                own.iter().zip(counts).filter_map(|(&event, &count)| Some((event?, count))),
            );
        }
    }

    /// Those that have a count, in the order of their functions and lines.
    pub fn places(&self) -> impl Iterator<Item = (&Place, &[i64])> {
        self.counts
            .iter()
            .map(|(place, counts)| (place, &counts[..]))
            .filter(|(_, counts)| counts.iter().any(|&count| count != 0))
    }

    pub fn totals(&self) -> Vec<i64> {
        (0..self.events.len()).map(|event| self.counts.values().map(|counts| counts[event]).sum()).collect()
    }

    /// The places as coarse as `by` says, by their count of the first event, then of the second, and so on.
    pub fn heaviest_first(&self, by: By) -> Vec<(Place, Vec<i64>)> {
        let mut grouped = Self::new(self.events.clone());
        for (place, counts) in self.places() {
            let line = place.line.filter(|_| by != By::Function);
            let instruction = place.instruction.filter(|_| by == By::Instruction);
            grouped.add(Place { line, instruction, ..place.clone() }, counts.iter().copied().enumerate());
        }
        let mut places: Vec<_> =
            grouped.places().map(|(place, counts)| (place.clone(), counts.to_vec())).collect();
        places.sort_by_cached_key(|(place, counts)| (Reverse(counts.clone()), place.instruction));
        places
    }
}
