//! One run of a Linux program with the counters on: what is done at each of its exceptions.
//!
//! The counters count only EL0, so they stand still while the firmware works.

use super::{counters::Counters, profiler::Profiler};
use crate::hw::{
    kernel_space::ProgramRam,
    keys::CancelWatch,
    model,
    program::{self, Handler},
};
use alloc::{format, string::String, vec, vec::Vec};
use baremeter_firmware::{
    linux::{AddressSpace, End, Process, Registers, breakpoints::FunctionWatch},
    measure::{
        long_counts::without_chains,
        regions::{Counts, Interruption, MAX_REGION_NAME, RegionCounter},
        schedule::Pass,
        unwind::Interrupted,
    },
};
use baremeter_protocol::{fault::Fault, hypercall::Hypercall, process::svc};
use core::ops::ControlFlow;

/// The counters while they are set to one pass.
pub struct PassCounters<'a, 'b> {
    pub counters: &'a mut Counters<'b>,
    pub pass: &'a Pass,
}

impl PassCounters<'_, '_> {
    fn restart(&mut self) {
        self.counters.pmu.rewind();
        model::take_caveats();
        self.counters.pmu.start();
    }

    fn stop(&mut self) {
        self.counters.pmu.stop();
    }

    fn read(&mut self) -> Counts {
        Counts { values: self.counters.read(self.pass), caveats: model::take_caveats() }
    }

    /// What an interruption of this kind adds to each counter. It is measured on a few instructions of ours
    /// in the empty address `space`, and the least of several tries is taken, since noise only adds.
    pub fn cost_of(
        &mut self,
        interruption: Interruption,
        space: &mut AddressSpace<ProgramRam>,
        keys: &mut CancelWatch,
    ) -> Option<Vec<u64>> {
        const TRIES: usize = 8;
        const READ_MIDR: u32 = 0xd538_0000;
        let code: &[u32] = match interruption {
            Interruption::Breakpoint => &[svc::instruction(svc::BREAKPOINT)],
            Interruption::Mark => &[svc::BEFORE_MARK, svc::instruction(svc::STOP)],
            Interruption::Emulation => &[READ_MIDR],
        };
        let pc = space.map_code_page().ok()?;
        for (address, &instruction) in (pc..).step_by(4).zip(code) {
            space.patch(address, instruction);
        }
        let tables = space.ram().tables();
        let mut least = vec![u64::MAX; without_chains(self.pass).len()];
        let mut tries = 0;
        let mut try_again = |registers: &mut Registers, _| {
            // The first exception only starts the counters.
            for (least, value) in least.iter_mut().zip(self.read().values).filter(|_| tries > 0) {
                *least = value.unwrap_or(u64::MAX).min(*least);
            }
            if interruption == Interruption::Breakpoint {
                space.patch(pc, code[0]);
            }
            self.restart();
            registers.pc = pc;
            tries += 1;
            if tries > TRIES { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        program::run(tables, Registers { pc, ..Registers::default() }, keys, &mut try_again);
        self.stop();
        Some(least)
    }
}

/// How a run has ended.
pub enum Ending {
    Program(End),
    Fault(Fault),
}

pub struct ProgramRun<'a, 'b, 'c, 'd> {
    pub process: &'a mut Process<'b, ProgramRam<'c>>,
    /// While one function is counted, marks are the harmless calls that they are on Linux.
    pub function: Option<FunctionWatch<'b>>,
    pub counters: PassCounters<'a, 'd>,
    pub regions: RegionCounter,
    /// The model is to say where the events of each region came from.
    pub is_labelled: bool,
    /// With it, the counters interrupt, and what they count is of no interest.
    pub sampling: Option<Sampling<'a>>,
    /// How it has ended, and the registers that it had then.
    pub last: Option<(Ending, Registers)>,
}

pub struct Sampling<'a> {
    pub profiler: &'a mut Profiler,
    /// The program marks regions, or one function is counted, so nothing outside them is sampled.
    pub has_regions: bool,
}

impl Handler for ProgramRun<'_, '_, '_, '_> {
    fn on_fault(&mut self, registers: &mut Registers, fault: Fault) -> ControlFlow<()> {
        let Err(ending) = self.answer(registers, fault) else { return ControlFlow::Continue(()) };
        self.counters.stop();
        self.last = Some((ending, *registers));
        ControlFlow::Break(())
    }

    fn is_sampling(&self) -> bool {
        self.sampling.is_some()
    }

    fn on_interrupt(&mut self, at: Interrupted) -> bool {
        let Some(Sampling { profiler, .. }) = &mut self.sampling else { return false };
        profiler.take_sample(self.counters.counters.pmu, at, self.regions.open())
    }
}

impl ProgramRun<'_, '_, '_, '_> {
    /// Returns how it ended, and the registers that it had then.
    pub fn run(&mut self, registers: Registers, keys: &mut CancelWatch) -> (Ending, Registers) {
        if let Some(function) = &mut self.function {
            function.follow_mappings(&mut self.process.space);
        }
        self.process.space.ram().clean();
        let tables = self.process.space.ram().tables();
        self.count_on();
        program::run(tables, registers, keys, self);
        self.regions.add(&self.counters.read());
        self.last.take().expect("only a fault ends a run")
    }

    /// Counts on from 0. A period, though, goes on from one region to the next.
    fn count_on(&mut self) {
        match &self.sampling {
            None => self.counters.restart(),
            Some(sampling) if sampling.has_regions && self.regions.open() == 0 => self.counters.stop(),
            Some(_) => self.counters.counters.pmu.start(),
        }
    }

    /// Reads the counters, lets `change` start or stop regions, and counts on.
    fn change_regions(
        &mut self,
        change: impl FnOnce(&mut RegionCounter) -> Result<(), String>,
    ) -> Result<(), Ending> {
        // Once there is a region, what lies outside all of them is of no interest.
        if self.regions.open() != 0 {
            self.regions.add(&self.counters.read());
        }
        change(&mut self.regions).map_err(|cause| Ending::Program(End::Failed(cause)))?;
        if self.is_labelled {
            model::call(Hypercall::OpenRegions(self.regions.open()));
        }
        self.count_on();
        Ok(())
    }

    fn start_marked_region(&mut self, registers: &Registers) -> Result<(), Ending> {
        let [address, length, ..] = registers.x;
        let mut name = vec![0; length.min(MAX_REGION_NAME as u64) as usize];
        if self.process.space.read(address, &mut name).is_err() {
            return Err(Ending::Program(End::Failed(format!(
                "a region's name at {address:#x} cannot be read"
            ))));
        }
        self.change_regions(|regions| regions.start(&name))
    }

    fn answer(&mut self, registers: &mut Registers, fault: Fault) -> Result<(), Ending> {
        let Some(immediate) = fault.supervisor_call() else {
            if !fault.may_be_register_access() || !self.process.emulate_instruction(registers) {
                return Err(Ending::Fault(fault));
            }
            self.regions.note(Interruption::Emulation);
            return Ok(());
        };
        if let Some(function) = self.function.as_mut().filter(|_| immediate == svc::BREAKPOINT)
            && let Some(change) = function.hit(registers, &mut self.process.space)
        {
            self.regions.note(Interruption::Breakpoint);
            if change.has_left {
                self.change_regions(RegionCounter::stop)?;
            }
            if change.has_entered {
                self.change_regions(|regions| regions.start(b""))?;
            }
            return Ok(());
        }
        if matches!(immediate, svc::START | svc::STOP) {
            self.regions.note(Interruption::Mark);
        }
        match immediate {
            svc::START if self.function.is_none() => self.start_marked_region(registers),
            svc::STOP if self.function.is_none() => self.change_regions(RegionCounter::stop),
            _ => {
                self.process.system_call(registers).map_err(Ending::Program)?;
                if let Some(function) = &mut self.function {
                    function.follow_mappings(&mut self.process.space);
                }
                Ok(())
            }
        }
    }
}
