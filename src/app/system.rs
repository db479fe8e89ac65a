//! All the cores. The boot core reads commands, and sends each piece of work to the core that must do it.

use super::{
    core_state::{Core, Identity},
    resources::Resources,
};
use crate::hw::{
    cores::{self, Psci, WorkSlot},
    cpu::{self, Clock},
    kernel_space, model, watchdog,
};
use alloc::{format, string::String, vec::Vec};
use baremeter_firmware::platform::board::Board;
use baremeter_protocol::{
    bad,
    input::BadInput,
    model::ModelInfo,
    placement::{Cores, MAX_CORES},
    reading::Source,
};
use core::sync::atomic::{AtomicBool, Ordering};

/// A core's state, or why it has none.
type State = Result<Core, String>;

static WORK: [WorkSlot<State>; MAX_CORES] = [const { WorkSlot::new() }; MAX_CORES];
static ARRIVED: [AtomicBool; MAX_CORES] = [const { AtomicBool::new(false) }; MAX_CORES];

const START_SECONDS: u64 = 5;
/// The boot core polls the UART when it wakes: often enough for an 8-byte FIFO at 1.5 Mbaud.
const BOOT_CORE_HERTZ: u64 = 50_000;
/// The others wake only to carry their 32-bit counters.
const OTHER_CORE_HERTZ: u64 = 100;

pub fn other_core_main(number: usize, entry_level: u8) -> ! {
    cpu::unmask_serror();
    kernel_space::enter();
    let clock = Clock::start(OTHER_CORE_HERTZ);
    let mut state = Core::new(entry_level);
    ARRIVED[number].store(true, Ordering::Release);
    cores::wake_all();
    loop {
        WORK[number].serve(&mut state);
        carry(&mut state);
        clock.nap();
    }
}

/// How many cores have started, with the boot core.
pub fn running_cores() -> u64 {
    1 + ARRIVED.iter().filter(|arrived| arrived.load(Ordering::Relaxed)).count() as u64
}

fn carry(state: &mut State) {
    if let Ok(local) = state {
        local.bank.carry();
    }
}

/// The boot core's way to reach any core.
pub struct Dispatcher {
    own_number: usize,
    own: State,
    pub clock: Clock,
}

impl Dispatcher {
    fn with_state<R: Send>(&mut self, core: usize, work: impl FnOnce(&mut State) -> R + Send) -> R {
        if core == self.own_number {
            return work(&mut self.own);
        }
        WORK[core].call(self.clock, || carry(&mut self.own), work)
    }

    /// Runs `work` on a core that has an [`Identity`], and waits for it.
    pub fn on<R: Send>(&mut self, core: usize, work: impl FnOnce(&mut Core) -> R + Send) -> R {
        self.with_state(core, |state| work(state.as_mut().expect("the core is online")))
    }

    /// Runs `work` on all of these cores at once, with each one's place in the list, and waits for them.
    pub fn on_each<R: Send>(
        &mut self,
        cores: &[usize],
        work: &(impl Fn(usize, &mut Core) -> R + Sync),
    ) -> Vec<R> {
        // This core's own share comes last, since nothing can be handed out while it is being done.
        let mut order: Vec<usize> = (0..cores.len()).collect();
        order.sort_unstable_by_key(|&rank| cores[rank] == self.own_number);
        let mut results: Vec<Option<R>> = cores.iter().map(|_| None).collect();
        self.hand_out(cores, &order, work, &mut results);
        results.into_iter().flatten().collect()
    }

    /// While it waits for the first of these ranks, it hands out the rest.
    fn hand_out<R: Send>(
        &mut self,
        cores: &[usize],
        ranks: &[usize],
        work: &(impl Fn(usize, &mut Core) -> R + Sync),
        results: &mut [Option<R>],
    ) {
        let Some((&rank, mut rest)) = ranks.split_first() else { return carry(&mut self.own) };
        let own_work = |state: &mut State| work(rank, state.as_mut().expect("the core is online"));
        let result = match cores[rank] {
            core if core == self.own_number => own_work(&mut self.own),
            core => WORK[core].call(
                self.clock,
                || self.hand_out(cores, core::mem::take(&mut rest), work, results),
                own_work,
            ),
        };
        results[rank] = Some(result);
    }

    /// Passes a moment with nothing to do.
    pub fn idle(&mut self) {
        carry(&mut self.own);
        watchdog::feed();
        self.clock.nap();
    }
}

pub struct System {
    /// By core number: each core's identity, or why it is offline.
    pub cores: Vec<Result<Identity, String>>,
    pub dispatcher: Dispatcher,
    pub resources: Resources,
    pub psci: Psci,
}

impl System {
    /// Starts and checks every core. It fails only if none can measure.
    pub fn start(board: &Board, mut resources: Resources, entry_level: u8) -> Result<Self, String> {
        let own_number = board.cpus.iter().position(|cpu| cpu.mpidr == cpu::affinity());
        let own_number = own_number
            .ok_or_else(|| format!("the device tree has no core with MPIDR {:#x}", cpu::affinity()))?;
        let clock = Clock::start(BOOT_CORE_HERTZ);
        let mut dispatcher = Dispatcher { own_number, own: Core::new(entry_level), clock };
        let psci = Psci::new(board.psci, entry_level);
        let bring_up = |(number, cpu): (usize, &_)| {
            watchdog::feed();
            if number != own_number {
                cores::start(number, *cpu, psci, &mut resources.space.memory)
                    .map_err(|error| format!("{error}"))?;
                let has_arrived = || {
                    let has_arrived = ARRIVED[number].load(Ordering::Acquire);
                    if !has_arrived {
                        clock.nap();
                    }
                    has_arrived
                };
                if !clock.poll_for(1000 * START_SECONDS, has_arrived) {
                    return Err(format!("it did not start within {START_SECONDS} seconds"));
                }
            }
            dispatcher.with_state(number, |state| {
                let local = state.as_mut().map_err(|why| why.clone())?;
                local.identify(number, board, &mut resources).map_err(|failure| format!("{failure}"))
            })
        };
        let cores: Vec<_> = board.cpus.iter().enumerate().map(bring_up).collect();
        match &cores[own_number] {
            Err(why) if cores.iter().all(Result::is_err) => Err(why.clone()),
            _ => Ok(Self { cores, dispatcher, resources, psci }),
        }
    }

    /// Brings each core's clock rate up to date. The model has none to report.
    pub fn measure_clocks(&mut self) {
        for core in self.cores.iter_mut().flatten().filter(|_| !model::is_present()) {
            core.support.probe.megahertz = self.dispatcher.on(core.record.number, Core::megahertz);
        }
    }

    /// Brings up to date which counters of these cores can count. The model's always can.
    pub fn try_counters(&mut self, cores: &[usize]) {
        for identity in self.cores.iter_mut().flatten().filter(|_| !model::is_present()) {
            if cores.contains(&identity.record.number) {
                identity.support.probe.idle_counters =
                    self.dispatcher.on(identity.record.number, Core::idle_counters);
            }
        }
    }

    pub fn online(&self) -> impl Iterator<Item = &Identity> {
        self.cores.iter().flatten()
    }

    pub fn model(&self) -> Option<&ModelInfo> {
        self.online().next()?.support.model.as_ref()
    }

    /// It is hardware only if every core is.
    pub fn source(&self) -> Source {
        self.online().map(|core| core.support.source()).max().expect("a core is online")
    }

    pub fn identity(&self, core: usize) -> Result<&Identity, BadInput> {
        let found = self
            .cores
            .get(core)
            .ok_or_else(|| bad!("no core {core}: the last is core {}", self.cores.len() - 1))?;
        found.as_ref().map_err(|why| bad!("core {core} is offline: {why}"))
    }

    /// The numbers of the chosen cores.
    pub fn select(&self, cores: &Cores) -> Result<Vec<usize>, BadInput> {
        match cores {
            Cores::These(cores) => {
                for &core in cores {
                    self.identity(core)?;
                }
                Ok(cores.clone())
            }
            Cores::All => Ok(self.online().map(|core| core.record.number).collect()),
        }
    }
}
