//! Events by the data that was accessed: a variable's field, the line that allocated a block, a function's
//! frame, or a region.

use super::{
    Breakdown, Place,
    annotation::{Chains, Share, no_causes},
    sharing::{Contended, LineUse},
    variables::Variables,
};
use baremeter_kernels::layout::{self, CODE, HEAP, MAX_RANKS};
use baremeter_model::attribution::{Attribution, MAX_DATA, Object};
use baremeter_protocol::process;
use std::{collections::BTreeMap, path::Path, sync::Arc};

/// The place of instructions, cycles, fetches and all else that no load or store has caused.
pub const NO_DATA: &str = "[no data]";

/// What has laid the memory out.
#[derive(Clone, Copy)]
pub enum Layout {
    Kernel,
    Program,
    Guest,
}

impl Layout {
    /// For memory that is no variable, block or frame. `None` for the harness's own.
    fn region(self, address: u64) -> Option<&'static str> {
        let is_in_stack = || (0..MAX_RANKS).any(|rank| layout::stack_of(rank).contains(&address));
        Some(match self {
            Self::Guest => "[memory]",
            _ if address >> 63 == 1 => return None,
            Self::Program if process::STACK.contains(&address) => "[stack]",
            Self::Program => "[memory]",
            Self::Kernel if layout::regions().any(|region| region.contains(&address)) => "[region]",
            Self::Kernel if is_in_stack() => "[stack]",
            Self::Kernel if address >= HEAP => "[heap]",
            Self::Kernel if address >= CODE => "[constants]",
            Self::Kernel => "[memory]",
        })
    }
}

pub struct DataNames {
    pub variables: Arc<Variables>,
    pub layout: Layout,
}

/// The user's line that has asked for a block, or else the first function that does not just pass the request on.
fn allocating_place<'a>(origin: &[u64], chains: &'a Chains) -> Option<&'a Place> {
    let places = || origin.iter().flat_map(|address| chains[address].iter().rev());
    let is_own = |place: &&Place| {
        let is_our_runtime =
            place.file.as_deref().and_then(Path::file_name).is_some_and(|name| name == "runtime.rs")
                && ["GlobalAlloc", "__rust_"].iter().any(|part| place.function.contains(part));
        !is_our_runtime && !["operator new", "alloc::"].iter().any(|start| place.function.starts_with(start))
    };
    places().filter(is_own).find(|place| place.is_users_line()).or_else(|| places().find(is_own))
}

fn name_of(object: Object, sample: &Attribution, chains: &Chains, names: &DataNames) -> Option<String> {
    Some(match object {
        // It may be a variable of another kernel of the same command.
        Object::Variable(address) => (names.variables.name_at(address, false))
            .or_else(|| names.layout.region(address).map(String::from))?,
        Object::Block(origin) => match allocating_place(&sample.origins[origin as usize], chains) {
            Some(Place { file: Some(file), line: Some(line), .. }) => {
                format!("block from {}:{line}", file.display())
            }
            Some(place) => format!("block from {}", place.function),
            None => "[heap]".into(),
        },
        Object::Frame(function) => format!("stack of {}", chains[&function].first()?.function),
        Object::Page(address) => names.layout.region(address)?.into(),
    })
}

pub struct DataProfile {
    /// Each place has the name of its data as its function.
    pub breakdown: Breakdown,
    pub causes: Breakdown,
    /// By the address of each cache line, where those were told apart.
    pub(super) lines: BTreeMap<u64, LineUse>,
    pub(super) variables: Arc<Variables>,
    /// Those of the lines that it shares with other cores.
    pub contended: Vec<Contended>,
}

impl DataProfile {
    /// It adds up to `whole`.
    pub(super) fn of(
        shares: &[Share],
        chains: &Chains,
        names: DataNames,
        whole: &Breakdown,
        notes: &mut Vec<String>,
    ) -> Self {
        let mut breakdown = Breakdown::new(whole.events.clone());
        let mut causes = no_causes();
        let mut lines: BTreeMap<u64, LineUse> = BTreeMap::new();
        for share in shares {
            for datum in &share.sample.data {
                let Some(name) = name_of(datum.object, share.sample, chains, &names) else { continue };
                breakdown.add(Place::named(&name), share.counts(&datum.counts));
                causes.add(Place::named(&name), share.causes(&datum.causes));
                if datum.line != 0 && share.sign > 0 {
                    let line =
                        lines.entry(datum.line).or_insert_with(|| LineUse::new(name, whole.events.len()));
                    line.read |= datum.read;
                    line.written |= datum.written;
                    for (event, count) in share.counts(&datum.counts) {
                        line.counts[event] += count;
                    }
                }
            }
        }
        let rest: Vec<i64> =
            whole.totals().iter().zip(breakdown.totals()).map(|(all, own)| all - own).collect();
        breakdown.add(Place::named(NO_DATA), rest.into_iter().enumerate());
        if shares.iter().any(|share| share.sample.lacks_data) {
            notes.push(format!("only {MAX_DATA} pieces of data are told apart, and {NO_DATA} has the rest"));
        }
        if !shares.iter().any(|share| share.sample.has_seen_registers) {
            notes.push(
                "this QEMU does not show registers, so blocks and frames have no names; QEMU 9 does".into(),
            );
        }
        Self { breakdown, causes, lines, variables: names.variables, contended: Vec::new() }
    }
}
