//! A core's table of forms, with its names turned into numbers.

use crate::{
    isa::Form,
    profile::{InstructionSet, MAX_OPERATIONS, Profile, Row},
};

/// A bit for each pipe, in the order of [`crate::profile::FormTable::pipes`].
pub type PipeSet = u128;

/// An operation: the number of its set of pipes, and the cycles that it takes of them.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    pub set: u16,
    pub cycles: u16,
}

/// What an instruction of one form costs. The fields are as in [`Row`].
#[derive(Clone, Copy)]
pub struct Cost {
    pub latency: u32,
    pub late: u32,
    /// How long after its start it needs its late sources.
    pub lead: u32,
    pub early: u32,
    pub slots: u32,
    pub is_first: bool,
    demands: [Demand; MAX_OPERATIONS],
    demand_count: u8,
    /// The set of pipes of its one operation, if that takes one cycle. Nearly every instruction is like this.
    pub only_set: Option<u16>,
    /// The issue queue in which it waits, or [`Self::NO_QUEUE`] if it needs no pipe.
    pub queue: u16,
}

impl Cost {
    pub const NO_QUEUE: u16 = u16::MAX;

    #[inline(always)]
    pub fn demands(&self) -> &[Demand] {
        &self.demands[..usize::from(self.demand_count).min(MAX_OPERATIONS)]
    }
}

pub struct Costs {
    /// For each form: its cost, and that of an SVE instruction of the form.
    by_form: Vec<[Cost; 2]>,
    pub sets: Vec<PipeSet>,
    /// The pipes that each issue queue feeds. Sets that overlap share a queue.
    pub queues: Vec<PipeSet>,
    /// A register that has been ready for so many cycles holds nothing up: neither an instruction that needs it
    /// early, nor a store's data.
    pub hindsight: u64,
}

fn groups_of(sets: &[PipeSet]) -> Vec<PipeSet> {
    let mut groups: Vec<PipeSet> = Vec::new();
    for &set in sets.iter().filter(|&&set| set != 0) {
        let joined = groups.extract_if(.., |group| *group & set != 0).fold(set, |all, group| all | group);
        groups.push(joined);
    }
    groups
}

impl Costs {
    pub fn new(core: &Profile) -> Self {
        let table = &core.table;
        let pipes = table.pipes();
        let bit = |name: &String| pipes.iter().position(|pipe| pipe == name).map_or(0, |index| 1 << index);
        let sets: Vec<PipeSet> = table.sets.values().map(|set| set.iter().map(bit).sum()).collect();
        let names: Vec<&String> = table.sets.keys().collect();
        let queues = groups_of(&sets);
        let of_form = |&form: &Form| {
            let Row { latency, pipes, late, early, slots, is_first } = table.row(form);
            let mut demands = [Demand::default(); MAX_OPERATIONS];
            for (demand, one) in demands.iter_mut().zip(pipes) {
                let set = names.binary_search(&&one.set).expect("the core has been checked");
                *demand = Demand { set: set as u16, cycles: one.cycles as u16 };
            }
            let whole = latency + if form.is_load() { core.l1d.latency } else { 0 };
            let late = late.map_or(whole, |late| late.min(whole));
            let feeds =
                |&queue: &PipeSet| !pipes.is_empty() && queue & sets[usize::from(demands[0].set)] != 0;
            let plain = Cost {
                latency: *latency as u32,
                late: late as u32,
                lead: (whole - late) as u32,
                early: *early as u32,
                slots: *slots as u32,
                is_first: *is_first,
                demands,
                demand_count: pipes.len() as u8,
                only_set: None,
                queue: queues.iter().position(feeds).map_or(Cost::NO_QUEUE, |queue| queue as u16),
            };
            // The pipes are 128 bits wide, so a longer vector takes several.
            let mut scalable = plain;
            if core.instructions == InstructionSet::Sve256 && !form.is_sve() {
                for demand in &mut scalable.demands {
                    demand.cycles *= 2;
                }
            }
            [plain, scalable].map(|cost| match *cost.demands() {
                [Demand { set, cycles: 1 }] => Cost { only_set: Some(set), ..cost },
                _ => cost,
            })
        };
        let by_form: Vec<[Cost; 2]> = Form::ALL.iter().map(of_form).collect();
        let looks_back = |&form: &Form| {
            let cost = &by_form[form as usize][0];
            if form.is_store() { cost.early.max(cost.late) } else { cost.early }
        };
        let hindsight = Form::ALL.iter().map(looks_back).max().unwrap_or(0).into();
        Self { by_form, sets, queues, hindsight }
    }

    #[inline(always)]
    pub fn of(&self, form: Form, is_sve: bool) -> &Cost {
        &self.by_form[form as usize][usize::from(is_sve)]
    }
}
