//! Takes the samples of a Linux program. Each is a whole run of it, from fresh memory and cold caches.

use super::{
    counters::{Counters, Passes},
    pace::Pace,
    profiler::{self, Profiler},
    program_run::{Ending, PassCounters, ProgramRun, Sampling},
    reply,
};
use crate::hw::{
    callee::Callee,
    cpu::{self, Clock},
    kernel_space::{KernelSpace, Loan},
    keys::CancelWatch,
    model, program,
    snapshot::{KernelMemory, SharedMemory},
    window::{self, Call},
};
use alloc::{collections::BTreeMap, format, string::String, vec, vec::Vec};
use baremeter_firmware::{
    linux::{
        AddressSpace, End, Output, Process,
        breakpoints::FunctionWatch,
        features::{self, Features},
    },
    measure::{
        failure::Failure,
        long_counts::without_chains,
        outcome::{OtherCores, Samples},
        regions::{Interruption, Region, RegionCounter, result_names},
        schedule::Pass,
        support::Support,
        task::Task,
    },
};
use baremeter_pmu::{
    driver::{Pmu, SystemRegisters},
    event::INST_RETIRED,
};
use baremeter_protocol::{
    caveat::Caveats,
    geometry::Cache,
    hypercall::{Hypercall, Label},
    plan::El,
    process::{Manifest, Report},
    reading::{Source, Summary},
    sampling::Period,
};

/// The share of the heap that one pass's samples may take.
const MAX_SAMPLES: usize = 16 << 10;
const NO_SVE_NOTE: &str = "the program was told that the core has no SVE, since this QEMU hides SVE's accesses; QEMU 9.0 shows them";

/// The whole run, one function, or one of the regions that the program marks.
pub struct Part {
    pub name: String,
    /// `None` for the whole run.
    pub calls: Option<u64>,
    pub samples: Samples,
}

pub struct ProgramSampler<'a> {
    task: &'a Task,
    support: &'a Support,
    caches: &'a [Cache],
    space: &'a mut KernelSpace,
    counters: Counters<'a>,
    keys: CancelWatch,
    pace: Pace,
    features: Features,
    /// What the last run has left for the host.
    pub report: Report,
    parts: Vec<Part>,
}

/// One region's samples of one event, and what counting added to each. `None` once the counter has wrapped.
type Column = Option<[Vec<u64>; 2]>;

impl<'a> ProgramSampler<'a> {
    pub fn new(
        task: &'a Task,
        support: &'a Support,
        caches: &'a [Cache],
        space: &'a mut KernelSpace,
        pmu: &'a mut Pmu<SystemRegisters>,
        keys: CancelWatch,
    ) -> Self {
        cpu::restore_translation();
        let core = features::Core {
            is_modelled: support.model.is_some(),
            must_avoid_sve: support.model.as_ref().is_some_and(|model| model.hides_sve),
            vector_length: program::vector_length(),
        };
        let features = Features::new(program::id_register, core);
        Self {
            task,
            support,
            caches,
            space,
            counters: Counters::new(pmu, Some(support)),
            keys,
            pace: Pace::new(task, true),
            features,
            report: Report::default(),
            parts: Vec::new(),
        }
    }

    fn name(&self) -> &'a str {
        self.task.plan.kernel.program.name()
    }

    pub fn measure(&mut self) -> Result<Vec<Part>, Failure> {
        if self.task.plan.period.is_some() {
            profiler::connect(&mut self.counters)?;
        }
        self.counters.pmu.clear();
        self.counters.pmu.allow_user_reads(false);
        let mut waiting = Passes::of(self.task);
        while waiting.left() > 0 {
            self.take_pass(&mut waiting)?;
        }
        let periods = self.task.plan.period.map(|period| self.profile(period)).transpose()?;
        for part in &mut self.parts {
            part.samples.repeat = Some(self.pace.repeat);
            part.samples
                .notes
                .extend(waiting.note.map(String::from).into_iter().chain(self.pace.note.clone()));
            part.samples.notes.extend(periods.as_deref().and_then(profiler::note_on));
        }
        if self.parts.is_empty() {
            // There was nothing to count, and the result says why.
            self.parts.push(Part { name: self.name().into(), calls: None, samples: Samples::of_program() });
        }
        Ok(core::mem::take(&mut self.parts))
    }

    /// Runs the program again for each pass, with the overflow interrupt on. Returns the periods, in words.
    fn profile(&mut self, period: Period) -> Result<Vec<String>, Failure> {
        let mut counts = BTreeMap::new();
        for (event, count) in self.parts.iter().flat_map(|part| part.samples.counts()) {
            *counts.entry(event).or_default() += count;
        }
        let counts: Vec<_> = counts.into_iter().collect();
        let has_regions = self.parts.iter().any(|part| part.calls.is_some());
        let mut periods = Vec::new();
        let mut waiting = Passes::of(self.task);
        while waiting.left() > 0 {
            let mut profiler = Profiler::new(self.task.core, &waiting.take(), period, &counts, true);
            profiler.program(&mut self.counters, El::User);
            while profiler.wants_a_call() {
                self.pace.before_profile(&waiting);
                self.empty_caches();
                self.run_once(&Pass::new(), None, Some(Sampling { profiler: &mut profiler, has_regions }))?;
                profiler.end_call(self.counters.pmu)?;
                reply::heartbeat();
            }
            periods.extend(profiler.finish(self.counters.pmu));
        }
        Ok(periods)
    }

    /// Takes the next pass, or puts it back in a wider form if one of its counters wraps.
    fn take_pass(&mut self, waiting: &mut Passes) -> Result<(), Failure> {
        let whole = waiting.take();
        let number = waiting.number;
        let pass = without_chains(&whole);
        let repeat = usize::from(self.pace.repeat);
        let mut costs: [Option<Vec<u64>>; 3] = Default::default();
        let mut table: Vec<Vec<Column>> = Vec::new();
        let mut index = 0;
        while index < usize::from(self.pace.repeat) {
            self.pace.before_sample(waiting, index as u16);
            let start = Clock::time();
            self.counters.select(&whole, El::User);
            let regions =
                self.sample(&whole, (index == 0).then_some(Label { pass: number, is_baseline: false }))?;
            if regions.len() * pass.len() * repeat > MAX_SAMPLES {
                let count = regions.len();
                return Err(Failure::Other(format!(
                    "{count} regions leave no room for {repeat} samples; see --repeat"
                )));
            }
            table.resize_with(regions.len(), || vec![Some([vec![0; repeat], vec![0; repeat]]); pass.len()]);
            for (region, columns) in regions.iter().zip(&mut table) {
                let added = self.added_to(region, &whole, &mut costs)?;
                for ((column, value), added) in columns.iter_mut().zip(&region.counts.values).zip(added) {
                    match (column.as_mut(), value) {
                        (Some([samples, baselines]), &Some(value)) => {
                            samples[index] = value;
                            baselines[index] = added;
                        }
                        _ => *column = None,
                    }
                }
            }
            index += 1;
            self.pace.sample_since(start);
            self.pace.settle(Ok::<_, Failure>)?;
            if table.iter().flatten().any(Option::is_none)
                && let pairs @ [_, ..] = &self.counters.pairs_for(&whole)[..]
            {
                waiting.retake(whole, pairs);
                return Ok(());
            }
        }
        for (part, columns) in self.parts.iter_mut().zip(table) {
            for (&(_, event), column) in pass.iter().zip(columns) {
                if column.iter().flat_map(|column| &column[0]).any(|&count| count > 0) {
                    part.samples.moved.push(event);
                }
                let net = |[mut samples, mut baselines]: [Vec<u64>; 2]| {
                    Summary::net(&mut samples[..index], &mut baselines[..index], 1, number)
                };
                part.samples.summaries.push((event, column.map(net)));
            }
        }
        Ok(())
    }

    /// What counting has itself added to each of the region's counts. `costs` keeps what each kind of
    /// [`Interruption`] adds, once that has been measured.
    fn added_to(
        &mut self,
        region: &Region,
        pass: &Pass,
        costs: &mut [Option<Vec<u64>>; 3],
    ) -> Result<Vec<u64>, Failure> {
        let mut added = vec![0u64; without_chains(pass).len()];
        for ((interruption, count), cost) in
            Interruption::ALL.into_iter().zip(region.interruptions).zip(costs)
        {
            // Linux too carries such an instruction out, so its cost is the program's. But stock QEMU counts
            // it as retired, and no core does.
            let is_programs_own =
                interruption == Interruption::Emulation && self.support.source() != Source::Qemu;
            if count == 0 || is_programs_own {
                continue;
            }
            if cost.is_none() {
                let mut space = AddressSpace::new(self.space.lend_ram(), u64::MAX);
                let mut counters = PassCounters { counters: &mut self.counters, pass };
                *cost = counters.cost_of(interruption, &mut space, &mut self.keys);
                space.wipe();
            }
            let cost = cost.as_ref().ok_or_else(|| self.too_little_ram())?;
            for (added, cost) in added.iter_mut().zip(cost) {
                *added = added.saturating_add(cost.saturating_mul(count));
            }
        }
        Ok(added)
    }

    fn too_little_ram(&self) -> Failure {
        Failure::Other(format!("{}: it does not fit in the RAM that is free, or in --heap", self.name()))
    }

    /// Empties this core's caches, TLBs and predictor, as the window does before a cold sample.
    fn empty_caches(&mut self) {
        let call =
            Call { spans: &Callee::common_lines(None), sweeps: self.caches, ..Call::plain(Callee::empty()) };
        let memory = SharedMemory::new(KernelMemory { space: self.space, snapshot: None });
        assert!(window::call(call, &memory, None).is_ok(), "the empty kernel cannot fault");
    }

    /// A run during which no key was typed. The console takes only so many, so there is one.
    fn sample(&mut self, pass: &Pass, label: Option<Label>) -> Result<Vec<Region>, Failure> {
        loop {
            let interrupts = self.keys.interrupts;
            self.empty_caches();
            let (regions, ran_alone) = cpu::watch_other_cores(|| self.run_once(pass, label, None));
            reply::heartbeat();
            let regions = regions?;
            if self.keys.interrupts != interrupts {
                continue;
            }
            // Stock QEMU keeps one count of instructions for all of its cores.
            let counts_instructions = pass.iter().any(|slot| slot.1 == INST_RETIRED);
            if !ran_alone && counts_instructions && self.support.source() == Source::Qemu {
                for part in &mut self.parts {
                    part.samples.other_cores = OtherCores::CountedToo;
                }
            }
            return Ok(regions);
        }
    }

    fn run_once(
        &mut self,
        pass: &Pass,
        label: Option<Label>,
        sampling: Option<Sampling>,
    ) -> Result<Vec<Region>, Failure> {
        let is_sampling = sampling.is_some();
        let name = self.name();
        let failed = |cause: &str| Failure::Other(format!("{name}: {cause}"));
        let too_little_ram = self.too_little_ram();
        let not_a_program = || failed("the upload is not a program with that function");
        let output_limits = Manifest::decode(self.space.bundle()).ok_or_else(not_a_program)?.0.output_limits;
        let Loan { bundle, output, ram } =
            self.space.lend_to_program(output_limits).ok_or(too_little_ram.clone())?;
        let (manifest, contents) = Manifest::decode(bundle).ok_or_else(not_a_program)?;
        let function = match self.task.plan.kernel.program.function() {
            Some(index) => Some(manifest.functions.get(usize::from(index)).ok_or_else(not_a_program)?),
            None => None,
        };
        let mut process = Process::new(&manifest, contents, &self.features, ram, output.map(Output::new));
        let Ok(registers) = process.load(contents) else {
            process.wipe();
            return Err(too_little_ram);
        };

        let is_labelled = label.is_some() && model::call(Hypercall::LabelSample(label)).is_some();
        let mut run = ProgramRun {
            process: &mut process,
            function: function.map(|entries| FunctionWatch::new(&manifest, entries)),
            counters: PassCounters { counters: &mut self.counters, pass },
            regions: RegionCounter::new(without_chains(pass).len()),
            is_labelled,
            sampling,
            last: None,
        };
        let (ending, registers) = run.run(registers, &mut self.keys);
        let counter = run.regions;
        if is_labelled {
            model::call(Hypercall::LabelSample(None));
        }

        let mut notes = process.refusals.notes();
        let with_notes = |cause: String| failed(&[&[cause], &notes[..]].concat().join("; "));
        let pc = if let Ending::Fault(fault) = ending { fault.pc() } else { registers.pc - 4 };
        let status = match ending {
            Ending::Program(End::Exited(status)) if [0, manifest.accepted_status].contains(&status) => {
                Ok(status)
            }
            Ending::Program(End::Exited(status)) => {
                Err(with_notes(format!("it exited with status {status}")))
            }
            Ending::Program(End::Failed(ref cause)) => Err(with_notes(cause.clone())),
            Ending::Fault(fault) => Err(Failure::Crash { fault, program: name.into(), notes: notes.clone() }),
        };
        let has_exited = matches!(ending, Ending::Program(End::Exited(_)));
        self.report.backtrace = if has_exited { Vec::new() } else { process.backtrace(pc, &registers) };
        self.report.code = process.space.code().collect();
        self.report.written = process.written();
        // The model has seen the instruction, and does not know that the firmware gave it its value.
        let harmless = if process.has_read_system_counter { Caveats::CLOCK } else { Caveats::empty() };
        let prefix = if manifest.qualifies_regions { format!("{name}:") } else { String::new() };
        let counts_function = function.is_some();
        process.wipe();
        self.space.note_output(self.report.written);

        let status = status?;
        if counts_function && !counter.has_regions() {
            return Err(failed("it was never called; the compiler may have inlined it"));
        }
        if self.features.hides_sve {
            notes.push(NO_SVE_NOTE.into());
        }
        let has_regions = counter.has_regions();
        let left_open = counter.open();
        let regions = counter.finish();
        let names =
            if has_regions && !counts_function { result_names(&prefix, &regions) } else { vec![name.into()] };
        if self.parts.is_empty() {
            for (index, (name, region)) in names.iter().zip(&regions).enumerate() {
                let mut samples =
                    Samples { returned: status.into(), notes: notes.clone(), ..Samples::of_program() };
                if left_open >> index & 1 == 1 {
                    samples.notes.push("the program ended inside it, so it was counted up to there".into());
                }
                self.parts.push(Part {
                    name: name.clone(),
                    calls: has_regions.then_some(region.calls),
                    samples,
                });
            }
        }
        if !names.iter().eq(self.parts.iter().map(|part| &part.name)) {
            return Err(failed("it marked other regions in one run than in another"));
        }
        for (part, region) in self.parts.iter_mut().zip(&regions).filter(|_| !is_sampling) {
            part.samples.caveats |= region.counts.caveats - harmless;
        }
        self.report.regions = if has_regions { names } else { Vec::new() };
        Ok(regions)
    }
}
