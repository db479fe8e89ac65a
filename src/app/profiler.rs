//! Samples the events of one pass by the overflow interrupt, and tells the host where the samples fell.

use super::{counters::Counters, reply, system};
use crate::hw::{cpu::Clock, overflow};
use alloc::{collections::BTreeMap, format, string::String, vec::Vec};
use baremeter_firmware::measure::{
    failure::Failure,
    period::{Periods, wants_another_call},
    schedule::Pass,
    unwind::{Interrupted, unwind},
};
use baremeter_pmu::{
    driver::{Counter, Pmu, SystemRegisters},
    event::Event,
};
use baremeter_protocol::{
    plan::El,
    process::Regions,
    sampling::{Period, Stack, write_lines},
};
use core::time::Duration;
use spin::mutex::SpinMutex;

/// The share of the heap that one core's stacks may take. When it is full, they are sent.
const MOST_BYTES: usize = 48 << 10;

/// Cores that run together must not send their lines into each other's.
static CONSOLE: SpinMutex<()> = SpinMutex::new(());

/// A counter that interrupts.
struct Source {
    counter: Counter,
    /// Stock QEMU looks for an event counter's overflow one event too early, and then not again. It does look
    /// when this second counter of the same event, which runs one behind, is about to overflow.
    follower: Option<Counter>,
    event: Event,
    periods: Periods,
    samples: u64,
    samples_in_this_call: u64,
}

pub struct Profiler {
    core: usize,
    sources: Vec<Source>,
    stacks: BTreeMap<Stack, u32>,
    bytes: usize,
    most_bytes: usize,
    /// That of the last sample, whose memory is used again.
    stack: Stack,
    /// The cores whose events this one's counters see.
    counted_cores: u64,
    calls: u32,
    started: Duration,
}

/// Says why sampling is impossible on this core, if it is.
pub fn connect(counters: &mut Counters) -> Result<(), Failure> {
    overflow::connect(counters.pmu)
        .map_err(|why| Failure::Other(format!("sampling needs the PMU's overflow interrupt, but {why}")))
}

impl Source {
    /// Sets it to overflow after so many events.
    fn arm(&self, pmu: &mut Pmu<SystemRegisters>, events: u64) {
        for (counter, events) in [self.counter].into_iter().chain(self.follower).zip(events..) {
            let largest = u64::MAX >> (64 - pmu.info().width(counter));
            pmu.set_count(counter, events.wrapping_neg() & largest);
        }
    }

    fn arm_again(&mut self, pmu: &mut Pmu<SystemRegisters>) {
        let events = self.periods.another();
        self.arm(pmu, events);
    }
}

impl Profiler {
    /// `counts` are those of one call. An event that has none is not sampled.
    pub fn new(core: usize, pass: &Pass, period: Period, counts: &[(Event, u64)], is_alone: bool) -> Self {
        let most = counts.iter().map(|count| count.1).max().unwrap_or(0);
        let source = |&(counter, event): &(Counter, Event)| {
            let count = counts.iter().find(|count| count.0 == event && count.1 > 0)?.1;
            let periods = Periods::new(period, count, most, event.0.into());
            Some(Source { counter, follower: None, event, periods, samples: 0, samples_in_this_call: 0 })
        };
        Self {
            core,
            sources: pass.iter().filter_map(source).collect(),
            stacks: BTreeMap::new(),
            bytes: 0,
            most_bytes: if is_alone { 8 * MOST_BYTES } else { MOST_BYTES },
            stack: Stack::default(),
            counted_cores: 1,
            calls: 0,
            started: Clock::time(),
        }
    }

    /// Leaves the counters stopped. Each call goes on from where the last one has left them.
    pub fn program(&mut self, counters: &mut Counters, el: El) {
        counters.pmu.clear();
        if counters.is_stock_qemu {
            // It has one count for all cores, and may give the waiting ones several turns before each overflow.
            self.counted_cores = system::running_cores();
        }
        let mut pass: Pass = self.sources.iter().map(|source| (source.counter, source.event)).collect();
        for source in self.sources.iter_mut().filter(|source| source.counter != Counter::CYCLES) {
            let spare = counters.usable.iter().find(|&&counter| pass.iter().all(|slot| slot.0 != counter));
            source.follower = spare.copied().filter(|_| counters.is_stock_qemu);
            pass.extend(source.follower.map(|follower| (follower, source.event)));
        }
        counters.select(&pass, el);
        for source in &mut self.sources {
            let events = source.periods.first();
            source.arm(counters.pmu, events);
            overflow::interrupt_for(source.counter);
        }
    }

    pub fn wants_a_call(&self) -> bool {
        let fewest = self.sources.iter().map(|source| source.samples).min();
        let elapsed = Clock::time().saturating_sub(self.started);
        fewest.is_some_and(|fewest| self.calls == 0 || wants_another_call(fewest, self.calls, elapsed))
    }

    /// Answers an interrupt that came while these regions were open. Returns whether a counter had overflowed.
    pub fn take_sample(&mut self, pmu: &mut Pmu<SystemRegisters>, at: Interrupted, regions: Regions) -> bool {
        let mut has_overflowed = false;
        for index in 0..self.sources.len() {
            let source = &mut self.sources[index];
            if pmu.count(source.counter).is_some() {
                continue;
            }
            source.samples += 1;
            source.samples_in_this_call += 1;
            source.arm_again(pmu);
            if source.periods.is_runaway(source.samples_in_this_call / self.counted_cores) {
                pmu.disable(source.counter); // Or the kernel might never get to its end.
            }
            if !has_overflowed {
                unwind(at, overflow::peek, &mut self.stack);
            }
            has_overflowed = true;
            self.stack.regions = regions;
            self.stack.event = source.event.0;
            self.keep_stack();
        }
        has_overflowed
    }

    fn keep_stack(&mut self) {
        if let Some(samples) = self.stacks.get_mut(&self.stack) {
            *samples = samples.saturating_add(1);
            return;
        }
        // A B-tree's nodes may be half empty.
        self.bytes += 2 * size_of::<(Stack, u32)>() + size_of_val(&self.stack.callers[..]);
        self.stacks.insert(self.stack.clone(), 1);
        if self.bytes > self.most_bytes {
            self.send();
        }
    }

    fn send(&mut self) {
        self.bytes = 0;
        write_lines(self.core, core::mem::take(&mut self.stacks), |line| {
            let _alone = CONSOLE.lock();
            say!("{line}");
            reply::heartbeat();
        });
    }

    /// After each call.
    pub fn end_call(&mut self, pmu: &mut Pmu<SystemRegisters>) -> Result<(), Failure> {
        self.calls += 1;
        for source in &mut self.sources {
            if source
                .periods
                .is_runaway(core::mem::take(&mut source.samples_in_this_call) / self.counted_cores)
            {
                let Source { event, periods: Periods { mean, .. }, .. } = source;
                return Err(Failure::Other(format!(
                    "at a period of {mean}, the interrupts cause more {event} than the kernel does; give a longer --period"
                )));
            }
            // Its interrupt has come too late for this call, and would be put down to the start of the next.
            if pmu.count(source.counter).is_none() {
                source.arm_again(pmu);
            }
        }
        Ok(())
    }

    /// Sends the rest of the stacks. Returns each event with its period, in words.
    pub fn finish(mut self, pmu: &mut Pmu<SystemRegisters>) -> impl Iterator<Item = String> + use<> {
        pmu.clear();
        self.send();
        self.sources.into_iter().map(|source| format!("{} {}", source.periods.mean, source.event))
    }
}

/// `periods` are what [`Profiler::finish`] has returned for each pass.
pub fn note_on(periods: &[String]) -> Option<String> {
    const MOST_NAMED: usize = 12;
    let more = if periods.len() > MOST_NAMED { ", and so on" } else { "" };
    let named = periods[..periods.len().min(MOST_NAMED)].join(", ");
    (!periods.is_empty()).then(|| format!("on average, a sample was taken every {named}{more}"))
}
