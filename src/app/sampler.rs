//! Takes the samples: each pass's events, on the kernel and on its baseline, so many times.

use super::{
    reply,
    runner::{Counting, KernelRunner, Subject},
};
use crate::hw::model;
use alloc::{format, vec, vec::Vec};
use baremeter_firmware::measure::{
    failure::Failure,
    linearity::{CAPACITY_EVENTS, Growth, depends_on_capacity},
    outcome::{OtherCores, Samples},
    repeatability::{Noise, Repeatability},
    retake::{Disturbances, Next, Tries},
    schedule::Pass,
    support::Support,
};
use baremeter_pmu::{
    driver::{Configuration, Counter, Levels, Pmu, SystemRegisters},
    event::INST_RETIRED,
};
use baremeter_protocol::{
    caveat::Caveats,
    hypercall::{Hypercall, Label},
    plan::{CacheState, El},
    reading::{Source, Summary},
};

const OTHER_PAGES_NOTE: &str = "the kernel wrote other pages each time, so its samples did different work";

/// A pass that the counters have been set to, and how their registers read then.
struct Programmed<'a> {
    pass: &'a Pass,
    configuration: Configuration,
}

/// Has the counters of the pass count its events at this level, and disables the others.
pub fn select_events(pmu: &mut Pmu<SystemRegisters>, pass: &Pass, el: El) {
    let levels = if el == El::User { Levels::USER } else { Levels::OS };
    for counter in pmu.info().all_counters() {
        match pass.iter().find(|slot| slot.0 == counter) {
            Some(&(_, event)) => {
                pmu.select(counter, event, levels);
                pmu.enable(counter);
            }
            None => pmu.disable(counter),
        }
    }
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
    pmu: &'a mut Pmu<SystemRegisters>,
    /// The counters that a kernel at EL0 may read.
    readable: u64,
    /// Only for an uploaded kernel, on a core whose INST_RETIRED is exact.
    repeatability: Option<Repeatability>,
    samples: Samples,
    /// `None` while the core is being probed. Those samples are the firmware's own, and make no result.
    support: Option<&'a Support>,
    /// What the kernel's counts are net of.
    baseline: Subject,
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
        Self { runner, pmu, readable, repeatability, samples, support, baseline: Subject::Baseline }
    }

    pub fn measure(mut self, passes: &[Pass], repeat: u16) -> Result<Samples, Failure> {
        let Some(first) = passes.first() else { return Ok(self.samples) };
        let instructions_alone: Pass =
            self.event_counters().first().map(|&counter| (counter, INST_RETIRED)).into_iter().collect();
        let has_warmup = self.runner.plan.cache == CacheState::Warm && self.runner.plan.warmup > 0;
        self.samples.is_warm = has_warmup;
        self.pmu.clear();
        if self.runner.is_uploaded() {
            self.rehearse(first)?;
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
        for (number, pass) in (1..).zip(passes) {
            self.take_pass(pass, number, repeat)?;
        }
        // Passes with no counter to spare have not said what they retired.
        let wanted = if passes.len() > 1 || repeat > 1 { 2 } else { usize::from(has_warmup) };
        while self.runner.agree(self.repeatability.as_ref().is_some_and(|seen| seen.samples() < wanted))? {
            let programmed = self.program(&instructions_alone);
            self.sample(&programmed, Subject::Kernel, None)?;
        }
        let is_comparable = self.samples.other_cores != OtherCores::CountedToo;
        let other_work = self.repeatability.filter(|_| is_comparable).and_then(|seen| seen.doubt());
        self.samples.doubt = other_work.or(self.samples.doubt);
        Ok(self.samples)
    }

    /// If a snippet's second half costs more than its first, all of its copies are measured against none.
    fn check_linearity(&mut self, repeat: u16) -> Result<(), Failure> {
        const MOST_ROUNDS: u16 = 5;
        let Some(support) = self.support else { return Ok(()) };
        let events: Vec<_> = CAPACITY_EVENTS.into_iter().filter(|&event| support.has_value(event)).collect();
        let pass: Pass = self.event_counters().into_iter().zip(events).collect();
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

    fn take_pass(&mut self, pass: &Pass, number: u8, repeat: u16) -> Result<(), Failure> {
        let mut counted = pass.clone();
        if self.repeatability.is_some() && pass.iter().all(|slot| slot.1 != INST_RETIRED) {
            let spare =
                self.event_counters().into_iter().find(|&counter| pass.iter().all(|slot| slot.0 != counter));
            counted.extend(spare.map(|counter| (counter, INST_RETIRED)));
        }
        let programmed = self.program(&counted);
        // Filled from the start, so that every sample finds the heap as the first one did.
        let columns = || -> Vec<_> { pass.iter().map(|_| Some(vec![0; repeat.into()])).collect() };
        let mut baselines = columns();
        let mut kernels = columns();
        for index in 0..usize::from(repeat) {
            // In turns, so that drift on hardware touches both alike.
            for (subject, columns) in [(self.baseline, &mut baselines), (Subject::Kernel, &mut kernels)] {
                let label = (index == 0 && self.support.is_some())
                    .then_some(Label { pass: number, is_baseline: subject != Subject::Kernel });
                for (column, count) in columns.iter_mut().zip(self.sample(&programmed, subject, label)?) {
                    match (column.as_mut(), count) {
                        (Some(samples), Some(count)) => samples[index] = count,
                        _ => *column = None,
                    }
                }
            }
        }
        let copies = self.samples.copies;
        for ((&(_, event), baseline), kernel) in pass.iter().zip(baselines).zip(kernels) {
            if kernel.iter().chain(&baseline).flatten().any(|&count| count > 0) {
                self.samples.moved.push(event);
            }
            let net = |(mut kernel, mut baseline): (Vec<u64>, Vec<u64>)| {
                Summary::net(&mut kernel, &mut baseline, copies, number)
            };
            self.samples.summaries.push((event, kernel.zip(baseline).map(net)));
        }
        Ok(())
    }

    fn event_counters(&self) -> Vec<Counter> {
        self.support.map(Support::event_counters).unwrap_or_default()
    }

    fn heartbeat(&self) {
        if self.runner.is_first() {
            reply::heartbeat();
        }
    }

    fn program<'p>(&mut self, pass: &'p Pass) -> Programmed<'p> {
        select_events(self.pmu, pass, self.runner.plan.el);
        Programmed { pass, configuration: self.pmu.configuration() }
    }

    fn counting(&self) -> Counting {
        Counting { control: self.pmu.running_control(), readable: self.readable }
    }

    /// The rehearsal also shows whether the kernel writes the counters. They start far up,
    /// where no reset and hardly any written value leaves them.
    fn rehearse(&mut self, pass: &Pass) -> Result<(), Failure> {
        self.program(pass);
        let counting = self.counting();
        let info = *self.pmu.info();
        let start = |counter| 1 << (info.width(counter) - 2) | 1 << (info.width(counter) - 3);
        for counter in info.all_counters() {
            self.pmu.set_count(counter, start(counter));
        }
        let reached_its_end = self.runner.rehearse(counting)?;
        self.heartbeat();
        let mut was_written = |counter| {
            self.pmu.count(counter).is_some_and(|count| count.wrapping_sub(start(counter)) >> 48 != 0)
        };
        if reached_its_end && info.all_counters().any(&mut was_written) {
            return Err(Failure::Other(
                "the kernel reset or wrote a counter, so its counts mean nothing".into(),
            ));
        }
        Ok(())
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
            self.pmu.rewind();
            let counting = self.counting();
            let called = labelled(label, || self.runner.call(subject, counting))?;
            self.heartbeat();
            // PMCR_EL0's other bits are read-only, or RES1 on some cores.
            let kept_running = called.returned.control & counting.control == counting.control;
            if !kept_running || self.pmu.configuration() != *configuration {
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
        let counts: Vec<_> = pass.iter().map(|&(counter, _)| self.pmu.count(counter)).collect();
        self.samples.caveats |= called.caveats;
        self.samples.has_failed_to_allocate |= called.has_failed_to_allocate;
        if subject == Subject::Kernel {
            self.samples.returned = called.returned.value;
        }
        // What is left in a counter that has wrapped still shows whether two calls did the same work.
        let retired = instructions
            .map(|index| counts[index].unwrap_or_else(|| (1 << 32) + self.pmu.raw_count(pass[index].0)));
        match (&mut self.repeatability, retired, subject) {
            (Some(seen), Some(retired), Subject::Kernel) => seen.add_sample(retired),
            (Some(seen), Some(retired), Subject::FirstCall) => seen.add_first_call(retired),
            (Some(seen), Some(retired), Subject::SecondCall) => seen.add_second_call(retired),
            _ => {}
        }
        Ok(counts)
    }
}
