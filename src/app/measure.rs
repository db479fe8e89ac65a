//! Takes the samples: each pass's events, on the kernel and on its baseline, so many times.

use super::{
    bench::{Bench, Counting, Subject},
    failure::Failure,
    reply,
};
use alloc::{format, vec, vec::Vec};
use baremeter_firmware::{
    measure::{
        caveat::Caveat,
        label::Label,
        linearity::{CAPACITY_EVENTS, Growth, depends_on_capacity},
        outcome::{OtherCores, Samples},
        repeatability::{Noise, Repeatability},
        schedule::{Pass, counters_within, schedule_sets},
        support::{Source, Support},
    },
    protocol::{
        input::BadInput,
        plan::Plan,
        reading::Summary,
        request::{CacheState, El},
    },
};
use baremeter_pmu::{
    driver::{Configuration, Counter, Levels, Pmu, SystemRegisters},
    event::{EventKey, INST_RETIRED, TopDown},
};

/// The share of the heap that one pass's samples may take.
const SAMPLE_BYTES: usize = 128 << 10;
/// Tries at a sample with no other core in it. QEMU's turns get ever shorter as one of its timers
/// comes due, so several in a row may fail.
const TRIES_TO_RUN_ALONE: usize = 12;
/// Tries at a sample that writes no page for the first time.
const TRIES_TO_FIND_PAGES: usize = 3;

/// The passes for the events that this core can count, if so many `cores` take their samples at once.
pub fn passes(plan: &Plan, support: &Support, repeat: u16, cores: usize) -> Result<Vec<Pass>, BadInput> {
    let numbers = |keys: &[EventKey]| {
        let mut events = Vec::new();
        for event in keys
            .iter()
            .flat_map(|key| key.expand(support.midr))
            .filter_map(|key| key.on(support.midr))
            .filter(|&event| support.has_value(event))
        {
            // It may have been asked for both by name and by number.
            if !events.contains(&event) {
                events.push(event);
            }
        }
        events
    };
    let (events, counters) = (
        numbers(&plan.events()),
        counters_within(SAMPLE_BYTES / cores, repeat, support.event_counters().len() as u8),
    );
    let mut together: Vec<_> = plan.sets.iter().map(|set| numbers(set)).collect();
    // Top-down's shares add up only if its events come from one call, so they share a pass where they can.
    let top_down = numbers(&[EventKey::Name(TopDown::GROUP)]);
    let is_asked = plan.named.iter().any(|named| named.1 == TopDown::GROUP);
    if is_asked
        && top_down.len() <= usize::from(counters) + 1
        && !together.concat().iter().any(|event| top_down.contains(event))
    {
        together.insert(0, top_down);
    }
    let passes = schedule_sets(&events, &together, counters)?;
    Ok(passes.into_iter().map(|pass| on_usable_counters(pass, support)).collect())
}

/// The scheduler numbers its counters from 0. This moves each event to the usable counter of that number.
fn on_usable_counters(mut pass: Pass, support: &Support) -> Pass {
    let usable = support.event_counters();
    for (counter, _) in pass.iter_mut().filter(|slot| slot.0 != Counter::CYCLES) {
        *counter = usable[usize::from(counter.index())];
    }
    pass
}

/// A pass that the counters have been set to, and how their registers read then.
struct Programmed<'a> {
    pass: &'a Pass,
    configuration: Configuration,
}

/// Cores that run together each have one, and all of them must make the same calls in the same order.
pub struct Sampler<'a, 'b, 'c> {
    bench: &'a mut Bench<'b, 'c>,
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
        bench: &'a mut Bench<'b, 'c>,
        pmu: &'a mut Pmu<SystemRegisters>,
        readable: u64,
        support: Option<&'a Support>,
    ) -> Self {
        let source = support.map(Support::source);
        let is_exact = support.is_some_and(|support| {
            support.probe.instructions == Some(true) && support.has_value(INST_RETIRED)
        });
        let noise = match (source, bench.seat) {
            (Some(Source::Hardware), None) => Some(Noise::Interrupts),
            (Some(Source::Hardware), Some(_)) => Some(Noise::Spinning),
            (Some(Source::Qemu), Some(_)) => None, // It has one count for all cores.
            _ => Some(Noise::None),
        };
        let repeatability = noise.filter(|_| is_exact && bench.is_uploaded()).map(Repeatability::new);
        let other_cores = match (source, bench.seat) {
            (Some(Source::Qemu), None) => OtherCores::KeptOut,
            (Some(Source::Qemu), Some(_)) => OtherCores::CountedTogether,
            _ => OtherCores::CountApart,
        };
        // The model sees whether such an instruction runs. Stock QEMU does not.
        let may_read_clock = source == Some(Source::Qemu) && bench.plan.has_clock;
        let caveats = if may_read_clock { Caveat::Clock.bit() } else { 0 };
        let copies = bench.plan.request.program.copies();
        let samples = Samples { other_cores, caveats, copies, ..Samples::default() };
        Self { bench, pmu, readable, repeatability, samples, support, baseline: Subject::Baseline }
    }

    pub fn measure(mut self, passes: &[Pass], repeat: u16) -> Result<Samples, Failure> {
        let Some(first) = passes.first() else { return Ok(self.samples) };
        let instructions_alone: Pass =
            self.event_counters().first().map(|&counter| (counter, INST_RETIRED)).into_iter().collect();
        let has_warmup = self.bench.plan.request.cache == CacheState::Warm && self.bench.plan.warmup > 0;
        self.samples.is_warm = has_warmup;
        self.pmu.clear();
        if self.bench.is_uploaded() {
            self.rehearse(first)?;
        }
        // Each core of a group takes the samples that any of them needs.
        let checks_work = self.bench.agree(self.repeatability.is_some())?;
        if has_warmup && checks_work {
            let programmed = self.program(&instructions_alone);
            self.sample(&programmed, Subject::FirstCall, None)?;
            if self.bench.seat.is_some() {
                self.sample(&programmed, Subject::SecondCall, None)?;
            }
        }
        let needs_room = passes.iter().flatten().any(|&(_, event)| depends_on_capacity(event));
        if has_warmup && self.bench.plan.bare.is_some() && self.bench.agree(needs_room)? {
            self.check_linearity(repeat)?;
        }
        for (number, pass) in (1..).zip(passes) {
            self.take_pass(pass, number, repeat)?;
        }
        // Passes with no counter to spare have not said what they retired.
        let wanted = if passes.len() > 1 || repeat > 1 { 2 } else { usize::from(has_warmup) };
        while self.bench.agree(self.repeatability.as_ref().is_some_and(|seen| seen.samples() < wanted))? {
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
        if !self.bench.agree(!pass.is_empty())? {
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
        if self.bench.agree(uneven.is_some())? {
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
        let (mut baselines, mut kernels) = (columns(), columns());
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
        self.bench.is_first().then(reply::heartbeat);
    }

    fn program<'p>(&mut self, pass: &'p Pass) -> Programmed<'p> {
        let levels = if self.bench.plan.request.el == El::User { Levels::USER } else { Levels::OS };
        for counter in self.pmu.info().all_counters() {
            match pass.iter().find(|slot| slot.0 == counter) {
                Some(&(_, event)) => {
                    self.pmu.select(counter, event, levels);
                    self.pmu.enable(counter);
                }
                None => self.pmu.disable(counter),
            }
        }
        Programmed { pass, configuration: self.pmu.configuration() }
    }

    fn counting(&self) -> Counting {
        Counting { control: self.pmu.running_control(), readable: self.readable }
    }

    /// The rehearsal also shows whether the kernel writes the counters. They start far up,
    /// where no reset and hardly any written value leaves them.
    fn rehearse(&mut self, pass: &Pass) -> Result<(), Failure> {
        self.program(pass);
        let (counting, info) = (self.counting(), *self.pmu.info());
        let start = |counter| 1 << (info.width(counter) - 2) | 1 << (info.width(counter) - 3);
        info.all_counters().for_each(|counter| self.pmu.set_count(counter, start(counter)));
        let reached_its_end = self.bench.rehearse(counting)?;
        self.heartbeat();
        let mut was_written = |counter| {
            self.pmu.count(counter).is_some_and(|count| count.wrapping_sub(start(counter)) >> 48 != 0)
        };
        match reached_its_end && info.all_counters().any(&mut was_written) {
            true => {
                Err(Failure::Other("the kernel reset or wrote a counter, so its counts mean nothing".into()))
            }
            false => Ok(()),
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
        let (mut saved, mut accompanied) = (0, 0);
        let called = loop {
            self.pmu.rewind();
            let counting = self.counting();
            let called = self.bench.labelled(label, |bench| bench.call(subject, counting))?;
            self.heartbeat();
            // PMCR_EL0's other bits are read-only, or RES1 on some cores.
            let kept_running = called.returned.control & counting.control == counting.control;
            if !kept_running || self.pmu.configuration() != *configuration {
                let registers = if kept_running { "PMEVTYPER or PMCNTENSET" } else { "PMCR_EL0" };
                return Err(Failure::Other(format!(
                    "{registers} changed during a sample, so its counts mean nothing"
                )));
            }
            if called.took_a_key {
                continue; // Only so many keys are taken, so this ends.
            }
            let had_company = !called.ran_alone
                && instructions.is_some()
                && self.samples.other_cores == OtherCores::KeptOut;
            (saved, accompanied) =
                (saved + usize::from(called.wrote_a_new_page), accompanied + usize::from(had_company));
            match (called.wrote_a_new_page, had_company) {
                (true, _) if saved == TRIES_TO_FIND_PAGES => {
                    self.bench.stop_watching_memory();
                    self.samples.doubt = Some(
                        "the kernel wrote other pages each time, so its samples did different work".into(),
                    );
                }
                (false, true) if accompanied >= TRIES_TO_RUN_ALONE => {
                    self.samples.other_cores = OtherCores::CountedToo;
                    break called;
                }
                (false, false) => break called,
                _ => {}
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
