//! All that is known of where one result's events came from.

use super::{
    Breakdown, Instruction, Place,
    data::{DataNames, DataProfile},
    flame::Flame,
    listing::Listing,
    stacks::Stacks,
};
use baremeter_model::attribution::{Attribution, MAX_CALLS, MAX_STACK_SITES, Object};
use baremeter_protocol::event::EventKey;
use std::collections::{BTreeSet, HashMap, HashSet};

#[derive(Default)]
pub struct Annotation {
    pub title: String,
    /// Those that have a value, and whether each is an estimate.
    pub events: Vec<EventKey>,
    pub is_estimated: Vec<bool>,
    /// How many samples each event's places are estimated from. `None` on the model, which sees every event.
    pub samples: Option<Vec<u64>>,
    /// Every count is of so many copies of a snippet.
    pub copies: u32,
    pub breakdown: Breakdown,
    /// Why each place has missed. Its events are the [`Self::CAUSES`], or none if only samples were taken.
    pub causes: Breakdown,
    /// What the places have and the result has not, since it is net of the empty kernel.
    pub empty_kernel: Vec<i64>,
    /// Empty unless cycles were counted.
    pub listing: Listing,
    /// `None` if there were too many.
    pub stacks: Option<Stacks>,
    /// `None` unless it was asked for.
    pub data: Option<DataProfile>,
    pub notes: Vec<String>,
}

/// An attribution, and what it adds to a result.
pub struct Share<'a> {
    pub sample: &'a Attribution,
    /// The index of each event in the result, and in the attribution.
    pub columns: Vec<(usize, usize)>,
    /// -1 for a baseline.
    pub sign: i64,
    /// The addresses and opcodes of instructions that are there only to be counted by.
    pub left_out: Option<&'a HashSet<(u64, u32)>>,
}

impl Share<'_> {
    /// Each pass does the same work, so calls and causes are taken from that of the first event alone.
    pub fn is_of_first_pass(&self) -> bool {
        self.columns.iter().any(|column| column.0 == 0)
    }

    pub fn counts<'a>(&'a self, counts: &'a [u64]) -> impl Iterator<Item = (usize, i64)> + 'a {
        self.columns.iter().map(|&(event, column)| (event, self.sign * counts[column] as i64))
    }

    pub fn causes<'a>(&'a self, causes: &'a [u64]) -> impl Iterator<Item = (usize, i64)> + 'a {
        let own = causes.iter().filter(|_| self.is_of_first_pass());
        own.map(|&count| self.sign * count as i64).enumerate()
    }
}

/// For each address of code, its function and those inlined there. It is empty for code that is not the user's.
pub type Chains = HashMap<u64, Vec<Place>>;

pub fn no_causes() -> Breakdown {
    Breakdown::new(Annotation::CAUSES.map(String::from).into())
}

fn addresses_of_code(shares: &[Share]) -> Vec<Instruction> {
    let mut addresses = BTreeSet::new();
    for Share { sample, .. } in shares {
        addresses.extend(sample.sites.iter().map(|site| site.address));
        addresses.extend(sample.calls.iter().flat_map(|call| [call.from, call.to]));
        addresses.extend(sample.origins.iter().flatten());
        for datum in &sample.data {
            if let Object::Frame(function) = datum.object {
                addresses.insert(function);
            }
        }
    }
    addresses.into_iter().map(|address| Instruction { address, opcode: 0 }).collect()
}

impl Annotation {
    /// The names of the model's causes, in order. The first four are those of refills.
    pub const CAUSES: [&str; 6] =
        ["first_touch", "capacity", "conflict", "other_core", "write_back_capacity", "write_back_conflict"];

    /// Adds the stacks, the causes and the data to one that has its breakdown.
    pub(super) fn explain(
        &mut self,
        shares: &[Share],
        chains_of: impl FnOnce(&[Instruction]) -> Vec<Vec<Place>>,
        names: Option<DataNames>,
    ) {
        let instructions = addresses_of_code(shares);
        let chains: Chains = instructions.iter().map(|at| at.address).zip(chains_of(&instructions)).collect();
        self.causes = no_causes();
        for share in shares {
            for site in share.sample.sites.iter().filter(|site| site.causes.iter().any(|&count| count > 0)) {
                let Some(place) = chains[&site.address].last() else { continue };
                let instruction = place.instruction.map(|at| Instruction { opcode: site.opcode, ..at });
                self.causes.add(Place { instruction, ..place.clone() }, share.causes(&site.causes));
            }
        }
        self.stacks = Stacks::of(shares, &chains, &self.breakdown);
        if self.stacks.is_none() {
            self.notes.push(format!(
                "its stacks are left out: it has more than {MAX_CALLS} of them, or more than {MAX_STACK_SITES} instructions in all of them"
            ));
        }
        self.data =
            names.map(|names| DataProfile::of(shares, &chains, names, &self.breakdown, &mut self.notes));
    }

    /// Its stacks, with the counts of all of its events.
    pub fn flame(&self) -> Flame {
        Flame::of(self.stacks.iter().map(|stacks| (stacks, (0..self.events.len()).collect())))
    }

    /// The events that all of them have. One that a result lacks would look like 0 in a sum.
    pub fn common_events(all: &[Self]) -> Vec<String> {
        let mut events = all.first().map(|first| first.breakdown.events.clone()).unwrap_or_default();
        events.retain(|event| all.iter().all(|own| own.breakdown.events.contains(event)));
        events
    }

    /// The indices of those of these events that it has.
    pub fn columns_of(&self, events: &[String]) -> Vec<usize> {
        events.iter().filter_map(|event| self.breakdown.events.iter().position(|own| own == event)).collect()
    }

    pub fn estimates(&self, event: &str) -> bool {
        self.breakdown
            .events
            .iter()
            .zip(&self.is_estimated)
            .any(|(own, &is_estimated)| own == event && is_estimated)
    }

    /// What stands before a count of the event with this index.
    pub fn mark(&self, event: usize) -> &'static str {
        if self.is_estimated[event] { "~" } else { "" }
    }
}
