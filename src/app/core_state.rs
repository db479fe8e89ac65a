//! One core's own state, and everything that must be done on that core.

use super::program_sampler::{Part, ProgramSampler};
use super::{
    resources::{Resources, SharedResources},
    runner::{Counting, KernelRunner, Subject, in_turn},
    sampler::Sampler,
};
use crate::hw::{
    cache,
    callee::Callee,
    cpu, gic,
    group::{Address, GroupMember},
    kernel_space::KernelSpace,
    keys::CancelWatch,
    model,
    snapshot::{KernelMemory, SharedMemory},
    window::{self, Call},
};
use alloc::{format, string::String, vec::Vec};
use baremeter_firmware::{
    measure::{
        failure::Failure,
        outcome::Samples,
        schedule::schedule,
        support::{Probe, Support},
        task::Task,
    },
    platform::board::Board,
    pmc::Bank,
};
use baremeter_kernels::pages;
use baremeter_pmu::{
    driver::{Counter, Levels, Pmu, SystemRegisters},
    event,
};
use baremeter_protocol::process::Report;
use baremeter_protocol::{
    fault::SystemAccess,
    geometry::Geometry,
    model::ModelSetup,
    placement::Given,
    plan::{El, Plan},
    program::Program,
    reading::Value,
    wire,
};

/// The known answer: `pages` over 16 pages retires 6 × 16 + 2 instructions, of which the empty
/// kernel takes one, and loads 16 lines that no cache holds.
const PROBE_PAGES: u64 = 16;
const PROBE_INSTRUCTIONS: Value = Value::whole(6 * PROBE_PAGES as i64 + 1);

pub struct Core {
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

const KEY_NOTE: &str = "a key interrupted the kernel, and taking it in may have been counted too";

fn start_cycles(pmu: &mut Pmu<SystemRegisters>) {
    pmu.select(Counter::CYCLES, event::CPU_CYCLES, Levels::OS);
    pmu.enable(Counter::CYCLES);
    pmu.start();
}

impl Core {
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
        let midr = cpu::midr();
        let pmu = *self.bank.info();
        // KVM hides the caches' shapes by claiming one line for each.
        self.caches.retain(|cache| cache.size > cache.line || model::is_present());
        let address = Address { affinity: cpu::affinity(), interrupt: gic::reaches_this_core() };
        self.can_be_interrupted = address.interrupt.is_some();
        let probe = self.probe(number, resources)?;
        let record = wire::Core {
            number,
            cpu: board
                .model
                .as_ref()
                .and_then(|model| model.setup.setting(ModelSetup::CORE_NAME))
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

    fn probe(&mut self, number: usize, resources: &mut Resources) -> Result<Probe, Failure> {
        let mut plan = Plan::new(Program::BuiltIn(&pages::KERNEL));
        plan.set_parameter("pages", Given::Number(PROBE_PAGES)).expect("the kernel takes so many");
        let is_under_kvm = resources.is_under_kvm;
        let shared = resources.share([&plan]);
        let runner = &mut KernelRunner::new(&plan, &shared, &self.caches, None, None)?;
        self.bank.lend(|pmu| {
            let increments = pmu.can_count_events();
            start_cycles(pmu);
            let cycles_run = (0..1000).any(|_| pmu.raw_count(Counter::CYCLES) != 0);
            // The model has no noise to outvote.
            let repeat = if model::is_present() { 1 } else { 5 };
            // The host of a virtual machine may have left it only one counter.
            let counters = if is_under_kvm { pmu.info().counters.min(1) } else { pmu.info().counters };
            let passes = schedule(&[event::INST_RETIRED, event::L1D_CACHE_REFILL], &[], counters);
            let passes = passes.expect("no events have to share a pass");
            let task = Task { core: number, plan: plan.clone(), passes, together: Vec::new(), repeat };
            let counts = Sampler::new(runner, pmu, 0, None).measure(&task)?.summaries;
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

    /// `member` is its place among the cores that are doing this at the same time, if there are any.
    pub fn measure(
        &mut self,
        task: &Task,
        shared: &SharedResources,
        support: &Support,
        member: Option<GroupMember>,
    ) -> Result<Samples, Failure> {
        let readable = self.bank.readable();
        let caches = &self.caches;
        let keys =
            member.is_none_or(|member| member.rank == 0).then(|| CancelWatch::new(self.can_be_interrupted));
        self.bank.lend(|pmu| {
            let mut runner = None;
            let prepare = || {
                KernelRunner::new(&task.plan, shared, caches, keys, member)
                    .and_then(|new| runner.insert(new).prepare())
            };
            let samples = in_turn(member, prepare).and_then(|()| {
                let runner = runner.as_mut().expect("it has been prepared");
                Sampler::new(runner, pmu, readable, Some(support)).measure(task)
            });
            if let Some(member) = member {
                member.finish(samples.is_err(), &shared.memory);
            }
            in_turn(member, || drop(runner));
            samples
        })
    }

    /// Also leaves the `report` of its last run, whether or not that has failed.
    pub fn measure_program(
        &mut self,
        task: &Task,
        space: &mut KernelSpace,
        support: &Support,
        report: &mut Report,
    ) -> Result<Vec<Part>, Failure> {
        let keys = CancelWatch::new(self.can_be_interrupted);
        self.bank.lend(|pmu| {
            let mut sampler = ProgramSampler::new(task, support, &self.caches, space, pmu, keys);
            let parts = sampler.measure();
            *report = sampler.report;
            parts
        })
    }

    /// Runs a kernel once under the console's counters, which are stopped while caches are prepared.
    /// Returns notes on what their counts lack, or hold besides.
    pub fn exec(&mut self, plan: &Plan, resources: &mut Resources) -> Result<Vec<&'static str>, Failure> {
        let readable = self.bank.readable();
        let caches = &self.caches;
        // This call cannot be made again, so a script that types ahead must not interrupt it.
        let keys = CancelWatch::new(self.can_be_interrupted).unless_scripted();
        let called = self.bank.paused(|pmu| {
            let shared = resources.share([plan]);
            let mut runner = KernelRunner::new(plan, &shared, caches, Some(keys), None)?;
            runner.prepare()?;
            runner.stop_watching_memory(); // There is no rehearsal.
            runner.call(Subject::Kernel, Counting { control: pmu.running_control(), readable })
        })?;
        Ok(called.caveats.notes().chain(called.disturbances.took_a_key.then_some(KEY_NOTE)).collect())
    }

    /// Executes the counter's `mrs` at EL0. `None` if that was denied.
    pub fn user_read(&mut self, counter: Counter, space: &mut KernelSpace) -> Result<Option<u64>, Failure> {
        let call =
            Call { el: El::User, readable: self.bank.readable(), ..Call::plain(Callee::reading(counter)) };
        let memory = SharedMemory::new(KernelMemory { space, snapshot: None });
        match self.bank.paused(|_| window::call(call, &memory, None)) {
            Ok(returned) => Ok(Some(returned.value)),
            Err(fault) if SystemAccess::from_esr(fault.esr).is_some() => Ok(None),
            Err(fault) => Err(Failure::Fault { fault, place: "rdpmc".into(), has_failed_to_allocate: false }),
        }
    }
}
