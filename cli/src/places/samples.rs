//! Gives each result of a run the places of its first sample, net of its baseline as its counts are.

use super::{
    Annotation, Breakdown, DebugInfo, Instruction, Place,
    annotation::Share,
    data::{DataNames, Layout},
    listing::Listing,
    sharing,
};
use crate::{
    compile::{Job, Unit},
    log::{Log, Measurement},
};
use anyhow::{Context, Result, ensure};
use baremeter_kernels::layout::{BUILT_IN, CODE, GENERATED, LINE};
use baremeter_model::{attribution::Attribution, is_of_time};
use baremeter_pmu::event::CPU_CYCLES;
use baremeter_protocol::{event::EventKey, hypercall::Label, plan::El, program::Program, reading::Status};
use baremeter_protocol::{placement::Cores, process::Report};
use std::collections::BTreeMap;

/// The place of what the harness counts around the kernel beyond what it counts around the empty one,
/// such as the wait for the kernel's last stores.
pub(super) const HARNESS: &str = "[harness]";

/// An annotation that has only what the result itself says.
pub(super) fn outline(result: &Measurement) -> Annotation {
    let events: Vec<EventKey> = result.summaries().iter().map(|own| own.0).collect();
    Annotation {
        title: result.title(),
        is_estimated: events.iter().map(|&event| result.is_estimated(event)).collect(),
        events,
        copies: result.heading.copies,
        ..Annotation::default()
    }
}

/// What a sample adds to a result: the events of its pass.
pub(super) fn share_of<'a>(result: &Measurement, sample: &'a Attribution) -> Option<Share<'a>> {
    let label = sample.label?;
    let valued = result.summaries().into_iter();
    let columns =
        valued.enumerate().filter(|(_, own)| own.1.pass == label.pass).filter_map(|(index, own)| {
            Some((index, sample.events.iter().position(|&event| Some(event) == own.0.on(result.midr))?))
        });
    Some(Share {
        sample,
        columns: columns.collect(),
        sign: if label.is_baseline { -1 } else { 1 },
        left_out: None,
    })
}

/// A result's samples, of which a later one with the same label has replaced the earlier.
fn take_samples(all: &mut Vec<Attribution>, core: usize) -> BTreeMap<(u8, bool), Attribution> {
    let mut own = BTreeMap::<(u8, bool), _>::new();
    let mut is_past_end = false;
    let is_own = |sample: &mut Attribution| sample.core == core;
    let mut later = Vec::new();
    for sample in all.extract_if(.., is_own) {
        let Some(Label { pass, is_baseline }) = sample.label else { continue };
        // The next result starts with its first pass's baseline.
        is_past_end |= (pass, is_baseline) == (1, true) && own.contains_key(&(1, false));
        if is_past_end { later.push(sample) } else { drop(own.insert((pass, is_baseline), sample)) }
    }
    all.extend(later);
    own
}

/// Whose an instruction is.
enum Owner {
    Harness,
    /// The user's or a built-in, at this address once the copies of a snippet are folded into one.
    Kernel(u64),
    /// It runs at a level that is not counted.
    Nobody,
}

fn owner(address: u64, result: &Measurement, unit: Option<&Unit>) -> Owner {
    let is_in_unit = |unit: &&Unit| (CODE..CODE + unit.header.code).contains(&address);
    match unit.filter(is_in_unit) {
        Some(unit) => unit.fold(address).map_or(Owner::Harness, Owner::Kernel),
        // Their first line has the stubs that call a kernel at EL0.
        None if (BUILT_IN + LINE..GENERATED).contains(&address) => Owner::Kernel(address),
        None if result.heading.el == El::User && address >> 63 == 1 => Owner::Nobody,
        None => Owner::Harness,
    }
}

/// The chain of each instruction, which is empty unless the instruction is the kernel's.
pub(super) fn own_chains(
    instructions: &[Instruction],
    result: &Measurement,
    unit: Option<&Unit>,
    chain_of: &mut dyn FnMut(Instruction) -> Vec<Place>,
) -> Vec<Vec<Place>> {
    let own_chain = |at: &Instruction| match owner(at.address, result, unit) {
        Owner::Kernel(address) => chain_of(Instruction { address, ..*at }),
        Owner::Harness | Owner::Nobody => Vec::new(),
    };
    instructions.iter().map(own_chain).collect()
}

/// A snippet's is net of its baseline. Any other baseline runs none of the kernel's code.
fn listing_of(
    result: &Measurement,
    samples: &BTreeMap<(u8, bool), Attribution>,
    unit: Option<&Unit>,
) -> Listing {
    let mut listing = Listing::default();
    let Some(summary) = result.reading(CPU_CYCLES).and_then(|reading| reading.summary().ok()) else {
        return listing;
    };
    for (is_baseline, sign) in [(false, 1), (true, -1)] {
        let is_wanted = !is_baseline || unit.is_some_and(Unit::is_snippet);
        let Some(sample) = samples.get(&(summary.pass, is_baseline)).filter(|_| is_wanted) else { continue };
        listing.pipes.clone_from(&sample.pipes);
        for site in &sample.sites {
            if let Owner::Kernel(address) = owner(site.address, result, unit) {
                listing.add(Instruction { address, opcode: site.opcode }, &site.delays, sign);
            }
        }
    }
    listing
}

/// `entry` is where an uploaded kernel starts.
fn annotate(
    result: &Measurement,
    samples: &BTreeMap<(u8, bool), Attribution>,
    (unit, entry): (Option<&Unit>, Option<u64>),
    has_data: bool,
    mut chain_of: impl FnMut(Instruction) -> Vec<Place>,
) -> Result<Annotation> {
    let mut place_of = |instruction| chain_of(instruction).pop().expect("a chain is never empty");
    let valued = result.summaries();
    let mut breakdown = Breakdown::new(valued.iter().map(|event| event.0.to_string()).collect());
    let mut harness = vec![0; valued.len()];
    let mut empty_kernel = vec![0; valued.len()];
    let mut by_instruction: BTreeMap<u64, (u32, Vec<i64>)> = BTreeMap::new();
    for (index, &(event, summary)) in valued.iter().enumerate() {
        for (is_baseline, sign) in [(false, 1), (true, -1)] {
            let missing = || format!("the model has not said where {event} came from");
            let sample = samples.get(&(summary.pass, is_baseline)).with_context(missing)?;
            let column = sample
                .events
                .iter()
                .position(|&own| Some(own) == event.on(result.midr))
                .with_context(missing)?;
            for site in &sample.sites {
                let count = site.counts[column] as i64;
                match owner(site.address, result, unit) {
                    Owner::Kernel(_) if is_baseline && !unit.is_some_and(Unit::is_snippet) => {
                        empty_kernel[index] += count;
                    }
                    Owner::Kernel(address) => {
                        by_instruction
                            .entry(address)
                            .or_insert_with(|| (site.opcode, vec![0; valued.len()]))
                            .1[index] += sign * count;
                    }
                    Owner::Harness => harness[index] += sign * count,
                    Owner::Nobody => {}
                }
            }
        }
        empty_kernel[index] -= harness[index].min(0);
    }
    // The empty kernel's time is the wait for its first line, so it comes off the kernel's first instruction.
    let entry = entry.or(by_instruction.keys().next().copied());
    if let Some((_, counts)) = entry.and_then(|entry| by_instruction.get_mut(&entry)) {
        for index in
            (0..valued.len()).filter(|&index| valued[index].0.on(result.midr).is_some_and(is_of_time))
        {
            let shared = counts[index].clamp(0, empty_kernel[index]);
            counts[index] -= shared;
            empty_kernel[index] -= shared;
        }
    }
    for (address, (opcode, counts)) in by_instruction {
        breakdown.add(place_of(Instruction { address, opcode }), counts.into_iter().enumerate());
    }
    breakdown.add(Place::named(HARNESS), harness.iter().map(|&count| count.max(0)).enumerate());
    // The counters and the places come by different ways, and a kernel that meddles could part them.
    for ((total, empty), (event, summary)) in breakdown.totals().iter().zip(&empty_kernel).zip(&valued) {
        let net = (total - empty) as f64 / f64::from(result.heading.copies);
        let is_in_range = net < summary.max.as_f64() + 0.001 && net.max(0.0) > summary.min.as_f64() - 0.001;
        ensure!(
            is_in_range || result.heading.repeat > 1,
            "the places of {event} add up to {net}, and not to its count"
        );
    }
    let mut listing = listing_of(result, samples, unit);
    listing.locate(place_of);
    let mut annotation = Annotation { breakdown, empty_kernel, listing, ..outline(result) };
    let shares: Vec<Share> = samples.values().filter_map(|sample| share_of(result, sample)).collect();
    let names = has_data.then(|| DataNames {
        variables: unit.map(Unit::variables).unwrap_or_default(),
        layout: Layout::Kernel,
    });
    annotation.explain(&shares, |all| own_chains(all, result, unit, &mut chain_of), names);
    Ok(annotation)
}

/// How many cores have run the job.
pub(super) fn cores_of(job: &Job, log: &Log) -> usize {
    if let Cores::These(cores) = &job.plan.cores { cores.len() } else { log.cores.len() }
}

/// Does `work` with what gives each instruction of a kernel its function and those inlined there.
pub(super) fn with_chains<T>(
    kernel: &str,
    unit: Option<&Unit>,
    work: impl FnOnce(&mut dyn FnMut(Instruction) -> Vec<Place>) -> T,
) -> Result<T> {
    let mut without_source = |at| vec![Place { instruction: Some(at), ..Place::named(kernel) }];
    let Some(unit) = unit.filter(|unit| !unit.is_snippet()) else { return Ok(work(&mut without_source)) };
    DebugInfo::with(&unit.elf, |info| {
        work(&mut |at| if at.address < CODE { without_source(at) } else { info.chain(at) })
    })
}

/// One for each result of the Linux programs, which come first in a log. `reports` has one for each of their jobs.
fn annotate_programs(
    log: &Log,
    jobs: &[Job],
    reports: &[Report],
    samples: &[Attribution],
    has_data: bool,
) -> Result<Vec<Annotation>> {
    let is_same_measurement = |_: &Attribution, next: &Attribution| {
        next.regions != 0 || next.label.is_some_and(|label| label.pass > 1)
    };
    let mut measurements = samples.chunk_by(is_same_measurement);
    let mut annotations = Vec::new();
    for (job, report) in jobs.iter().zip(reports) {
        let unit = job.unit.as_ref().context("a report is of no program")?;
        let executable = unit.executable.as_ref().context("a report is of no program")?;
        for _ in 0..cores_of(job, log) {
            let own = measurements.next().unwrap_or_default();
            for result in log.results.iter().skip(annotations.len()).take(report.regions.len().max(1)) {
                let names =
                    has_data.then(|| DataNames { variables: unit.variables(), layout: Layout::Program });
                annotations.push(super::program::annotate(result, own, executable, report, names)?);
            }
        }
    }
    Ok(annotations)
}

/// One for each result of the log. `samples` are all that the model has written, in order.
pub fn annotate_all(
    log: &Log,
    jobs: &[Job],
    reports: &[Report],
    mut samples: Vec<Attribution>,
    has_data: bool,
) -> Result<Vec<Annotation>> {
    // A kernel's samples start with its baseline, and a program has none.
    let is_baseline = |sample: &Attribution| sample.label.is_some_and(|label| label.is_baseline);
    let of_programs: Vec<_> =
        samples.drain(..samples.iter().position(is_baseline).unwrap_or(samples.len())).collect();
    let mut annotations = annotate_programs(log, jobs, reports, &of_programs, has_data)?;
    let mut one = |result: &Measurement| {
        let kernel = &result.heading.kernel;
        let was_counted = result
            .readings
            .iter()
            .any(|(_, reading)| !matches!(reading.status(), Status::Unsupported | Status::Prohibited));
        let own = if was_counted { take_samples(&mut samples, result.heading.core) } else { BTreeMap::new() };
        let job = jobs.iter().find(|job| job.plan.programs().any(|program| program.name() == kernel));
        let unit = job.and_then(|job| job.unit.as_deref());
        let entry = job.into_iter().flat_map(|job| job.plan.programs()).find_map(|program| match program {
            Program::Uploaded { name, entry, .. } if name == kernel => Some(CODE + u64::from(*entry)),
            _ => None,
        });
        with_chains(kernel, unit, |chain_of| annotate(result, &own, (unit, entry), has_data, chain_of))?
    };
    for result in &log.results[annotations.len()..] {
        annotations.push(one(result)?);
    }
    let mut group = Vec::new();
    for (result, annotation) in log.results.iter().zip(&mut annotations) {
        group.extend(annotation.data.as_mut().map(|data| (result.heading.core, data)));
        if group.len() >= result.heading.together.len() {
            sharing::find_contention(&mut std::mem::take(&mut group));
        }
    }
    Ok(annotations)
}
