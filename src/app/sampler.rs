//! Takes the samples: each pass's events, on the kernel and on its baseline, so many times.

use super::{
    counters::{Counters, Passes},
    pace::Pace,
    profiler::{self, Profiler},
    reply,
    runner::{Counting, KernelRunner, Subject},
};
use crate::hw::{cpu::Clock, model};
use alloc::{format, string::String, vec, vec::Vec};
use baremeter_firmware::measure::{
    failure::Failure,
    linearity::{CAPACITY_EVENTS, Growth, depends_on_capacity},
    long_counts::without_chains,
    outcome::{OtherCores, Samples},
    repeatability::{Noise, Repeatability},
    retake::{Disturbances, Next, Tries},
    schedule::Pass,
    support::Support,
    task::Task,
};
use baremeter_pmu::{
    driver::{Configuration, Counter, Pmu, SystemRegisters},
    event::INST_RETIRED,
};
use baremeter_protocol::{
    caveat::Caveats,
    hypercall::{Hypercall, Label},
    plan::CacheState,
    reading::{Source, Summary},
    sampling::Period,
};

const OTHER_PAGES_NOTE: &str = "the kernel used other pages each time, so its samples did different work";

/// A pass that the counters have been set to, and how their registers read then.
struct Programmed<'a> {
    pass: &'a Pass,
    configuration: Configuration,
}

/// Does `work`, which takes a sample, so that the model can say where its events came from.
fn labelled<T>(label: Option<Label>, work: impl FnOnce() -> T) -> T {
    if label.is_none() {
        return work();
    }
    model::call(Hypercall::LabelSample(label));
    let result = work();
    model::call(Hypercall::LabelSample(None));
    result
}

/// Cores that run together each have one, and all of them must make the same calls in the same order.
pub struct Sampler<'a, 'b, 'c> {
    runner: &'a mut KernelRunner<'b, 'c>,
    counters: Counters<'a>,
    /// The counters that a kernel at EL0 may read.
    readable: u64,
    /// Only for an uploaded kernel, on a core whose INST_RETIRED is exact.
    repeatability: Option<Repeatability>,
    samples: Samples,
    /// `None` while the core is being probed. Those samples are the firmware's own, and make no result.
    support: Option<&'a Support>,
    /// What the kernel's counts are net of.
    baseline: Subject,
    has_sampled_kernel: bool,
}

impl<'a, 'b, 'c> Sampler<'a, 'b, 'c> {
    pub fn new(
        runner: &'a mut KernelRunner<'b, 'c>,
        pmu: &'a mut Pmu<SystemRegisters>,
        readable: u64,
        support: Option<&'a Support>,
    ) -> Self {
        let source = support.map(Support::source);
        let is_exact = support.is_some_and(|support| {
            support.probe.instructions == Some(true) && support.has_value(INST_RETIRED)
        });
        let noise = match (source, runner.member) {
            (Some(Source::Hardware), None) => Some(Noise::Interrupts),
            (Some(Source::Hardware), Some(_)) => Some(Noise::Spinning),
            (Some(Source::Qemu), Some(_)) => None, // It has one count for all cores.
            _ => Some(Noise::None),
        };
        let repeatability = noise.filter(|_| is_exact && runner.is_uploaded()).map(Repeatability::new);
        let other_cores = match (source, runner.member) {
            (Some(Source::Qemu), None) => OtherCores::KeptOut,
            (Some(Source::Qemu), Some(_)) => OtherCores::CountedTogether,
            _ => OtherCores::CountApart,
        };
        // The model sees whether such an instruction runs. Stock QEMU does not.
        let may_read_clock = source == Some(Source::Qemu) && runner.plan.has_clock;
        let caveats = if may_read_clock { Caveats::CLOCK } else { Caveats::empty() };
        let copies = runner.plan.kernel.program.copies();
        let samples = Samples { other_cores, caveats, copies, ..Samples::default() };
        let counters = Counters::new(pmu, support);
        Self {
            runner,
            counters,
            readable,
            repeatability,
            samples,
            support,
            baseline: Subject::Baseline,
            has_sampled_kernel: false,
        }
    }

    pub fn measure(mut self, task: &Task) -> Result<Samples, Failure> {
        let &Task { ref passes, repeat, .. } = task;
        let Some(first) = passes.first() else { return Ok(self.samples) };
        let instructions_alone: Pass =
            self.counters.usable.first().map(|&counter| (counter, INST_RETIRED)).into_iter().collect();
        let has_warmup = self.runner.plan.cache == CacheState::Warm && self.runner.plan.warmup > 0;
        self.samples.is_warm = has_warmup;
        if task.plan.period.is_some() {
            profiler::connect(&mut self.counters)?;
        }
        self.counters.pmu.clear();
        let mut pace = Pace::new(task, self.runner.is_first());
        if self.runner.is_uploaded() && !self.runner.track_pages() {
            let start = Clock::time();
            self.rehearse(first)?;
            pace.sample_since(start);
        }
        // Each core of a group takes the samples that any of them needs.
        let checks_work = self.runner.agree(self.repeatability.is_some())?;
        if has_warmup && checks_work {
            let programmed = self.program(&instructions_alone);
            self.sample(&programmed, Subject::FirstCall, None)?;
            if self.runner.member.is_some() {
                self.sample(&programmed, Subject::SecondCall, None)?;
            }
        }
        let needs_room = passes.iter().flatten().any(|&(_, event)| depends_on_capacity(event));
        if has_warmup && self.runner.plan.bare.is_some() && self.runner.agree(needs_room)? {
            self.check_linearity(repeat)?;
        }
        let mut waiting = Passes::of(task);
        while self.runner.agree(waiting.left() > 0)? {
            self.take_pass(&mut waiting, &mut pace)?;
        }
        self.samples.notes.extend(waiting.note.map(String::from).into_iter().chain(pace.note.take()));
        self.samples.repeat = Some(pace.repeat);
        // Passes with no counter to spare have not said what they retired.
        let wanted = if waiting.number > 1 || pace.repeat > 1 { 2 } else { usize::from(has_warmup) };
        while self.runner.agree(self.repeatability.as_ref().is_some_and(|seen| seen.samples() < wanted))? {
            let programmed = self.program(&instructions_alone);
            self.sample(&programmed, Subject::Kernel, None)?;
        }
        if let Some(period) = task.plan.period {
            self.profile(task, period, &mut pace)?;
        }
        let is_comparable = self.samples.other_cores != OtherCores::CountedToo;
        let other_work = self.repeatability.filter(|_| is_comparable).and_then(|seen| seen.doubt());
        self.samples.doubt = other_work.or(self.samples.doubt);
        Ok(self.samples)
    }

    /// Calls the kernel again for each pass, with the overflow interrupt on.
    fn profile(&mut self, task: &Task, period: Period, pace: &mut Pace) -> Result<(), Failure> {
        let counts = self.samples.counts();
        let mut periods = Vec::new();
        let mut waiting = Passes::of(task);
        while self.runner.agree(waiting.left() > 0)? {
            let is_alone = self.runner.member.is_none();
            let mut profiler = Profiler::new(task.core, &waiting.take(), period, &counts, is_alone);
            profiler.program(&mut self.counters, task.plan.el);
            while self.runner.agree(profiler.wants_a_call())? {
                pace.before_profile(&waiting);
                let counting = self.counting();
                let mut on_overflow = |at| profiler.take_sample(self.counters.pmu, at, 0);
                self.runner.call_sampled(Subject::Kernel, counting, Some(&mut on_overflow))?;
                profiler.end_call(self.counters.pmu)?;
                self.heartbeat();
            }
            periods.extend(profiler.finish(self.counters.pmu));
        }
        self.samples.notes.extend(profiler::note_on(&periods));
        Ok(())
    }

    /// If a snippet's second half costs more than its first, all of its copies are measured against none.
    fn check_linearity(&mut self, repeat: u16) -> Result<(), Failure> {
        const MOST_ROUNDS: u16 = 5;
        let Some(support) = self.support else { return Ok(()) };
        let events: Vec<_> = CAPACITY_EVENTS.into_iter().filter(|&event| support.has_value(event)).collect();
        let pass: Pass = self.counters.usable.iter().copied().zip(events).collect();
        if !self.runner.agree(!pass.is_empty())? {
            return Ok(());
        }
        let programmed = self.program(&pass);
        // Noise only adds events, so the least of each count is the truest.
        let mut least = [(); 3].map(|()| vec![u64::MAX; pass.len()]);
        for _ in 0..repeat.min(MOST_ROUNDS) {
            for (subject, least) in
                [Subject::Bare, Subject::Baseline, Subject::Kernel].into_iter().zip(&mut least)
            {
                for (least, count) in least.iter_mut().zip(self.sample(&programmed, subject, None)?) {
                    *least = count.unwrap_or(u64::MAX).min(*least);
                }
            }
        }
        let growth =
            |index: usize| Growth { none: least[0][index], once: least[1][index], twice: least[2][index] };
        let is_noisy = support.source() == Source::Hardware;
        let uneven = (0..pass.len()).find(|&index| growth(index).is_uneven(is_noisy));
        self.samples.uneven = uneven.map(|index| pass[index].1);
        if self.runner.agree(uneven.is_some())? {
            self.baseline = Subject::Bare;
            self.samples.copies = self.samples.copies.saturating_mul(2);
        }
        Ok(())
    }

    /// The pass, and INST_RETIRED on a counter that it leaves spare, if that is wanted to compare samples.
    fn with_instructions(&self, pass: &Pass) -> Pass {
        let mut counted = pass.clone();
        if self.repeatability.is_some() && pass.iter().all(|slot| slot.1 != INST_RETIRED) {
            let spare = self
                .counters
                .usable
                .iter()
                .copied()
                .find(|&counter| pass.iter().all(|slot| slot.0 != counter));
            if let Some(counter) = spare {
                counted.insert(without_chains(pass).len(), (counter, INST_RETIRED));
            }
        }
        counted
    }

    /// Takes the next pass, or puts it back in a wider form if one of its counters wraps.
    fn take_pass(&mut self, waiting: &mut Passes, pace: &mut Pace) -> Result<(), Failure> {
        let whole = waiting.take();
        let number = waiting.number;
        let pass = without_chains(&whole);
        let counted = self.with_instructions(&whole);
        let programmed = self.program(&counted);
        // Filled from the start, so that every sample finds the heap as the first one did.
        let columns = || -> Vec<_> { pass.iter().map(|_| Some(vec![0; pace.repeat.into()])).collect() };
        let mut baselines = columns();
        let mut kernels = columns();
        let mut taken = 0;
        while taken < pace.repeat {
            pace.before_sample(waiting, taken);
            let start = Clock::time();
            // In turns, so that drift on hardware touches both alike.
            for (subject, columns) in [(self.baseline, &mut baselines), (Subject::Kernel, &mut kernels)] {
                let label = (taken == 0 && self.support.is_some())
                    .then_some(Label { pass: number, is_baseline: subject != Subject::Kernel });
                for (column, count) in columns.iter_mut().zip(self.sample(&programmed, subject, label)?) {
                    match (column.as_mut(), count) {
                        (Some(samples), Some(count)) => samples[usize::from(taken)] = count,
                        _ => *column = None,
                    }
                }
            }
            taken += 1;
            pace.sample_since(start);
            pace.settle(|yes| self.runner.agree(yes))?;
            let mut pairs = Vec::new();
            if kernels.iter().chain(&baselines).any(Option::is_none) {
                pairs = self.counters.pairs_for(&whole);
                self.program(&counted);
            }
            if self.runner.agree(!pairs.is_empty())? {
                waiting.retake(whole, &pairs);
                return Ok(());
            }
        }
        let copies = self.samples.copies;
        for ((&(_, event), baseline), kernel) in pass.iter().zip(baselines).zip(kernels) {
            let taken = usize::from(taken);
            if kernel.iter().chain(&baseline).flatten().any(|&count| count > 0) {
                self.samples.moved.push(event);
            }
            let net = |(mut kernel, mut baseline): (Vec<u64>, Vec<u64>)| {
                Summary::net(&mut kernel[..taken], &mut baseline[..taken], copies, number)
            };
            self.samples.summaries.push((event, kernel.zip(baseline).map(net)));
        }
        Ok(())
    }

    fn heartbeat(&self) {
        if self.runner.is_first() {
            reply::heartbeat();
        }
    }

    fn program<'p>(&mut self, pass: &'p Pass) -> Programmed<'p> {
        self.counters.select(pass, self.runner.plan.el);
        Programmed { pass, configuration: self.counters.pmu.configuration() }
    }

    fn counting(&self) -> Counting {
        Counting { control: self.counters.pmu.running_control(), readable: self.readable }
    }

    /// The rehearsal also shows whether the kernel writes the counters. They start far up,
    /// where no reset and hardly any written value leaves them.
    fn rehearse(&mut self, pass: &Pass) -> Result<(), Failure> {
        self.program(pass);
        let counting = self.counting();
        let info = *self.counters.pmu.info();
        let start = |counter| 1 << (info.width(counter) - 2) | 1 << (info.width(counter) - 3);
        for counter in info.all_counters() {
            self.counters.pmu.set_count(counter, start(counter));
        }
        let reached_its_end = self.runner.rehearse(counting)?;
        self.heartbeat();
        let mut was_written = |counter| {
            self.counters
                .pmu
                .count(counter)
                .is_some_and(|count| count.wrapping_sub(start(counter)) >> 48 != 0)
        };
        if reached_its_end && info.all_counters().any(&mut was_written) {
            return Err(Failure::Other(
                "the kernel reset or wrote a counter, so its counts mean nothing".into(),
            ));
        }
        Ok(())
    }

    /// What is left in a counter that has wrapped still shows whether two calls did the same work. A count that
    /// is known in full is cut down likewise, since it may be compared with such a one.
    fn comparable(&mut self, counter: Counter, count: Option<u64>) -> u64 {
        const WRAP: u64 = 1 << 32;
        match count {
            Some(count) if count < WRAP || self.counters.pmu.info().version.has_long_counters() => count,
            Some(count) => WRAP + count % WRAP,
            None => WRAP + self.counters.pmu.raw_count(counter),
        }
    }

    /// The counts of one call that nothing disturbed, if there can be one.
    fn sample(
        &mut self,
        Programmed { pass, configuration }: &Programmed,
        subject: Subject,
        label: Option<Label>,
    ) -> Result<Vec<Option<u64>>, Failure> {
        let instructions = pass.iter().position(|slot| slot.1 == INST_RETIRED);
        let mut tries = Tries::default();
        let called = loop {
            self.counters.pmu.rewind();
            let counting = self.counting();
            let called = labelled(label, || self.runner.call(subject, counting))?;
            self.heartbeat();
            if called.needs_rehearsal {
                self.rehearse(pass)?;
                continue;
            }
            // PMCR_EL0's other bits are read-only, or RES1 on some cores.
            let kept_running = called.returned.control & counting.control == counting.control;
            if !kept_running || self.counters.pmu.configuration() != *configuration {
                let registers = if kept_running { "PMEVTYPER or PMCNTENSET" } else { "PMCR_EL0" };
                return Err(Failure::Other(format!(
                    "{registers} changed during a sample, so its counts mean nothing"
                )));
            }
            // Only an emulator that counts all cores' instructions together minds company.
            let minds_company = instructions.is_some() && self.samples.other_cores == OtherCores::KeptOut;
            let had_company = called.disturbances.had_company && minds_company;
            match tries.after(Disturbances { had_company, ..called.disturbances }) {
                Next::Keep => break called,
                Next::KeepWithCompany => {
                    self.samples.other_cores = OtherCores::CountedToo;
                    break called;
                }
                Next::Retake => {}
                Next::RetakeUnwatched => {
                    self.runner.stop_watching_memory();
                    self.samples.doubt = Some(OTHER_PAGES_NOTE.into());
                }
            }
        };
        let counts = self.counters.read(pass);
        self.samples.caveats |= called.caveats;
        self.samples.has_failed_to_allocate |= called.has_failed_to_allocate;
        if subject == Subject::Kernel {
            self.samples.returned = called.returned.value;
            if self.has_sampled_kernel && called.used_a_new_page {
                self.samples.doubt = Some(OTHER_PAGES_NOTE.into());
            }
            self.has_sampled_kernel = true;
        }
        let retired = instructions.map(|index| self.comparable(pass[index].0, counts[index]));
        match (&mut self.repeatability, retired, subject) {
            (Some(seen), Some(retired), Subject::Kernel) => seen.add_sample(retired),
            (Some(seen), Some(retired), Subject::FirstCall) => seen.add_first_call(retired),
            (Some(seen), Some(retired), Subject::SecondCall) => seen.add_second_call(retired),
            _ => {}
        }
        Ok(counts)
    }
}
