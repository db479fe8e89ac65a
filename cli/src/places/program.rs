//! Gives each result of a Linux program the places of its first sample.

use super::{
    Annotation, Breakdown, Instruction, Place,
    annotation::Share,
    data::DataNames,
    listing::Listing,
    samples::{outline, share_of},
};
use crate::{log::Measurement, program::Executable};
use anyhow::{Context, Result, ensure};
use baremeter_model::attribution::{Attribution, Site};
use baremeter_pmu::event::CPU_CYCLES;
use baremeter_protocol::process::{Report, svc};
use std::collections::{BTreeMap, HashSet};

/// The place of what is left of the cost of marks and breakpoints, once their usual cost has been taken out.
const MARKS: &str = "[marks]";

/// The addresses of the instructions that are there only to be counted by.
fn marks_among<'a>(sites: impl Iterator<Item = &'a Site>) -> HashSet<(u64, u32)> {
    let mut marks = HashSet::new();
    for &Site { address, opcode, .. } in sites {
        if opcode == svc::instruction(svc::BREAKPOINT) {
            marks.insert((address, opcode));
        } else if [svc::START, svc::STOP].map(svc::instruction).contains(&opcode) {
            marks.extend([(address, opcode), (address - 4, svc::BEFORE_MARK)]);
        }
    }
    marks
}

/// `samples` are those of one measurement on one core, with all of its passes.
pub fn annotate(
    result: &Measurement,
    samples: &[Attribution],
    executable: &Executable,
    report: &Report,
    names: Option<DataNames>,
) -> Result<Annotation> {
    let region = report.regions.iter().position(|name| *name == result.heading.kernel);
    let own =
        || samples.iter().filter(|sample| region.is_none_or(|region| sample.regions >> region & 1 == 1));
    let marks = marks_among(own().flat_map(|sample| &sample.sites));
    let valued = result.summaries();
    let mut counts = BTreeMap::<Instruction, Vec<i64>>::new();
    let mut listing = Listing::default();
    let timed = valued.iter().position(|own| own.0.on(result.midr) == Some(CPU_CYCLES));
    for (index, (event, summary)) in valued.iter().enumerate() {
        for sample in own().filter(|sample| sample.label.is_some_and(|label| label.pass == summary.pass)) {
            let column = sample.events.iter().position(|&own| Some(own) == event.on(result.midr));
            let column = column.with_context(|| format!("the model has not said where {event} came from"))?;
            // The upper half has the firmware's vectors, which run at a level that is not counted.
            let is_programs =
                |site: &&Site| site.address >> 63 == 0 && !marks.contains(&(site.address, site.opcode));
            for site in sample.sites.iter().filter(is_programs) {
                let instruction = Instruction { address: site.address, opcode: site.opcode };
                counts.entry(instruction).or_insert_with(|| vec![0; valued.len()])[index] +=
                    site.counts[column] as i64;
                if timed == Some(index) {
                    listing.add(instruction, &site.delays, 1);
                }
            }
        }
    }
    let mut breakdown = Breakdown::new(valued.iter().map(|event| event.0.to_string()).collect());
    let instructions: Vec<Instruction> = counts.keys().copied().collect();
    let places = executable.places(report, &instructions);
    listing.pipes = samples.first().map(|sample| sample.pipes.clone()).unwrap_or_default();
    listing.locate(|one| places[instructions.partition_point(|&other| other < one)].clone());
    for (place, counts) in places.into_iter().zip(counts.into_values()) {
        breakdown.add(place, counts.into_iter().enumerate());
    }
    let excess: Vec<i64> = breakdown
        .totals()
        .iter()
        .zip(&valued)
        .map(|(total, own)| total - own.1.value.as_f64() as i64)
        .collect();
    ensure!(
        !marks.is_empty() || result.heading.repeat > 1 || excess.iter().all(|&excess| excess == 0),
        "the places differ from the counts by {excess:?}"
    );
    breakdown.add(Place::named(MARKS), excess.iter().map(|&excess| (-excess).max(0)).enumerate());
    let empty_kernel = excess.iter().map(|&excess| excess.max(0)).collect();
    let mut annotation = Annotation { breakdown, listing, empty_kernel, ..outline(result) };
    let shares: Vec<_> = own()
        .filter_map(|sample| share_of(result, sample))
        .map(|share| Share { left_out: Some(&marks), ..share })
        .collect();
    let chains_of = |all: &[Instruction]| {
        let mut chains = executable.chains(report, all);
        for (chain, _) in
            chains.iter_mut().zip(all).filter(|(_, at)| at.address == 0 || at.address >> 63 == 1)
        {
            chain.clear();
        }
        chains
    };
    annotation.explain(&shares, chains_of, names);
    Ok(annotation)
}
