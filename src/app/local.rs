//! One core's own state, and everything that must be done on that core.

use super::{
    bench::{Bench, Counting, Subject, in_turn},
    failure::Failure,
    measure::Sampler,
    resources::{Resources, Stage},
};
use crate::hw::{
    cache,
    callee::Callee,
    cpu, gic,
    group::{Address, Seat},
    kernel_space::KernelSpace,
    keys::Watch,
    snapshot::{KernelMemory, SharedMemory},
    window::{self, Call},
};
use alloc::{format, string::String, vec::Vec};
use baremeter_firmware::{
    measure::{
        caveat::Caveat,
        outcome::{Outcome, Samples},
        schedule::{Pass, schedule},
        support::{Probe, Support},
    },
    platform::{board::Board, fault::SystemAccess, geometry::Geometry},
    pmc::Bank,
    protocol::{
        plan::Plan,
        reading::Value,
        request::{El, Program},
        wire::{self, entry::ModelSetup},
    },
};
use baremeter_pmu::{
    driver::{Counter, Levels, Pmu, SystemRegisters},
    event,
};

/// The known answer: `pages` over 16 pages retires 6 × 16 + 2 instructions, of which the empty
/// kernel takes one, and loads 16 lines that no cache holds.
const PROBE_PAGES: u64 = 16;
const PROBE_INSTRUCTIONS: Value = Value::whole(6 * PROBE_PAGES as i64 + 1);

pub struct Local {
    pub bank: Bank<SystemRegisters>,
    caches: Geometry,
    entry_level: u8,
    /// The console's interrupt reaches this core.
    can_be_interrupted: bool,
}

/// What the boot core keeps of each core that can measure.
pub struct Identity {
    pub record: wire::Core,
    pub support: Support,
    pub address: Address,
}

/// One core's share of a measurement.
pub struct Task {
    pub plan: Plan,
    pub passes: Vec<Pass>,
    pub repeat: u16,
}

impl Task {
    /// What the samples mean that a core has taken for it.
    pub fn outcome(&self, samples: Samples, support: &Support) -> Outcome {
        let is_alone = !samples.has_company;
        let mut outcome = Outcome::new(&self.plan.events_on(support.midr), samples, support);
        if is_alone && matches!(self.plan.request.program, Program::BuiltIn(kernel) if kernel.needs_company())
        {
            outcome.notes.push(ALONE_NOTE.into());
        }
        outcome
    }
}

const ALONE_NOTE: &str = "it ran on one core by itself, so no line was shared; use --core 0,1 --together";
const KEY_NOTE: &str = "a key interrupted the kernel, and taking it in may have been counted too";

fn start_cycles(pmu: &mut Pmu<SystemRegisters>) {
    pmu.select(Counter::CYCLES, event::CPU_CYCLES, Levels::OS);
    pmu.enable(Counter::CYCLES);
    pmu.start();
}

impl Local {
    pub fn new(entry_level: u8) -> Result<Self, String> {
        let pmu = Pmu::new(SystemRegisters).map_err(|error| format!("{error}"))?;
        Ok(Self { bank: Bank::new(pmu), caches: cache::geometry(), entry_level, can_be_interrupted: false })
    }

    pub fn identify(
        &mut self,
        number: usize,
        board: &Board,
        resources: &mut Resources,
    ) -> Result<Identity, Failure> {
        let (midr, pmu) = (cpu::midr(), *self.bank.info());
        // KVM hides the caches' shapes by claiming one line for each.
        self.caches.retain(|cache| cache.size > cache.line || resources.is_modelled);
        let address = Address { affinity: cpu::affinity(), interrupt: gic::reaches_this_core() };
        self.can_be_interrupted = address.interrupt.is_some();
        let probe = self.probe(resources)?;
        let record = wire::Core {
            number,
            cpu: resources
                .model
                .as_ref()
                .and_then(|model| model.setting(ModelSetup::CORE_NAME))
                .map_or(format!("{midr}"), String::from),
            midr,
            mpidr: cpu::affinity(),
            entry: self.entry_level,
            pmu: pmu.version,
            counters: pmu.counters,
            caches: self.caches.clone(),
        };
        Ok(Identity {
            record,
            support: Support {
                midr,
                pmu,
                probe,
                model: board.model.clone(),
                simulator: board.simulator,
                is_under_kvm: resources.is_under_kvm,
            },
            address,
        })
    }

    fn probe(&mut self, resources: &mut Resources) -> Result<Probe, Failure> {
        let (plan, is_modelled): (Plan, _) =
            (format!("pages pages={PROBE_PAGES}").parse().expect("it is built in"), resources.is_modelled);
        let stage = resources.stage([&plan]);
        let bench = &mut Bench::new(&plan, &stage, &self.caches, None, None)?;
        self.bank.lend(|pmu| {
            let increments = pmu.can_count_events();
            start_cycles(pmu);
            let cycles_run = (0..1000).any(|_| pmu.raw_count(Counter::CYCLES) != 0);
            // The model has no noise to outvote.
            let repeat = if is_modelled { 1 } else { 5 };
            let passes = schedule(&[event::INST_RETIRED, event::L1D_CACHE_REFILL], pmu.info().counters);
            let counts = Sampler::new(bench, pmu, 0, None).measure(&passes, repeat)?.summaries;
            let value =
                |event| counts.iter().find(|count| count.0 == event).and_then(|count| Some(count.1?.value));
            Ok(Probe {
                increments,
                cycles_run,
                megahertz: None,
                instructions: value(event::INST_RETIRED).map(|count| count == PROBE_INSTRUCTIONS),
                refills: value(event::L1D_CACHE_REFILL).map(|count| count > Value::whole(0)),
                idle_counters: 0,
            })
        })
    }

    /// The `Counter::bit`s of those that cannot count now. A hypervisor may take or return some at any time.
    pub fn idle_counters(&mut self) -> u64 {
        !self.bank.lend(Pmu::usable_counters)
    }

    /// The clock as it is now: boot firmware may change it long after it has started us.
    pub fn megahertz(&mut self) -> Option<u64> {
        self.bank.lend(|pmu| {
            start_cycles(pmu);
            cpu::Clock::per_microsecond(|| pmu.raw_count(Counter::CYCLES))
        })
    }

    /// `seat` is its place among the cores that are doing this at the same time, if there are any.
    pub fn measure(
        &mut self,
        Task { plan, passes, repeat }: &Task,
        stage: &Stage,
        support: &Support,
        seat: Option<Seat>,
    ) -> Result<Samples, Failure> {
        let (readable, caches) = (self.bank.readable(), &self.caches);
        let keys = seat.is_none_or(|seat| seat.rank == 0).then(|| Watch::new(self.can_be_interrupted));
        self.bank.lend(|pmu| {
            let mut bench = None;
            let prepare =
                || Bench::new(plan, stage, caches, keys, seat).and_then(|new| bench.insert(new).prepare());
            let samples = in_turn(seat, prepare).and_then(|()| {
                let bench = bench.as_mut().expect("it has been prepared");
                Sampler::new(bench, pmu, readable, Some(support)).measure(passes, *repeat)
            });
            seat.inspect(|seat| seat.finish(samples.is_err(), &stage.memory));
            in_turn(seat, || drop(bench));
            samples
        })
    }

    /// Runs a kernel once under the console's counters, which are stopped while caches are prepared.
    /// Returns notes on what their counts lack, or hold besides.
    pub fn exec(&mut self, plan: &Plan, resources: &mut Resources) -> Result<Vec<&'static str>, Failure> {
        let (readable, caches) = (self.bank.readable(), &self.caches);
        // This call cannot be made again, so a script that types ahead must not interrupt it.
        let keys = Watch::new(self.can_be_interrupted).unless_scripted();
        let called = self.bank.paused(|pmu| {
            let stage = resources.stage([plan]);
            let mut bench = Bench::new(plan, &stage, caches, Some(keys), None)?;
            bench.prepare()?;
            bench.stop_watching_memory(); // There is no rehearsal.
            bench.call(Subject::Kernel, Counting { control: pmu.running_control(), readable })
        })?;
        Ok(Caveat::among(called.caveats)
            .map(Caveat::note)
            .chain(called.took_a_key.then_some(KEY_NOTE))
            .collect())
    }

    /// Executes the counter's `mrs` at EL0. `None` if that was denied.
    pub fn user_read(&mut self, counter: Counter, space: &mut KernelSpace) -> Result<Option<u64>, Failure> {
        let call =
            Call { el: El::User, readable: self.bank.readable(), ..Call::plain(Callee::reading(counter)) };
        let memory = SharedMemory::new(KernelMemory { space, snapshot: None });
        match self.bank.paused(|_| window::call(call, &memory, None)) {
            Ok(returned) => Ok(Some(returned.value)),
            Err(fault) if SystemAccess::from_esr(fault.esr).is_some() => Ok(None),
            Err(fault) => Err(Failure::Fault { fault, place: "rdpmc".into(), cause: String::new() }),
        }
    }
}
