//! A whole measurement: which kernels run on which cores, how, and what is counted.
//! The host writes it as the words after `run` or `exec`, and the firmware reads them.

mod options;
mod text;

use crate::{
    event::{EventKey, EventList},
    input::BadInput,
    placement::{Cores, Given},
    program::{Invocation, Program},
    sampling::Period,
};
use alloc::{format, string::String, vec, vec::Vec};
use baremeter_kernels::{
    Kernel,
    ring::{self, Ring},
};
use baremeter_pmu::{cpu::Midr, driver::Levels};
pub use options::{CacheState, El, MAX_REPEAT, MAX_WARMUP, MemoryType, repeat, warmup};
pub use text::TOGETHER;

/// A function of the upload that is called before each call of the kernel.
#[derive(Clone)]
pub struct Setup {
    pub name: String,
    pub offset: u32,
}

#[derive(Clone)]
pub struct Plan {
    pub kernel: Invocation,
    /// What the cores after the first run, if each has its own kernel.
    pub partners: Vec<Invocation>,
    /// In the order in which they were asked for.
    pub events: Vec<EventKey>,
    /// Sets of events that must share a pass.
    pub sets: Vec<Vec<EventKey>>,
    /// `None` leaves it to the firmware, which knows whether it is on hardware.
    pub repeat: Option<u16>,
    /// After the counts, the events are also sampled, for where they came from.
    pub period: Option<Period>,
    /// The firmware says how far it has got.
    pub shows_progress: bool,
    pub cache: CacheState,
    /// Uncounted calls before a warm sample.
    pub warmup: u16,
    pub memory: MemoryType,
    pub el: El,
    pub cores: Cores,
    /// The cores run at once.
    pub is_together: bool,
    pub setup: Option<Setup>,
    /// Where in the upload the function is that runs its constructors.
    pub constructors: Option<u32>,
    /// For a snippet, where the function is that has no copy of it.
    pub bare: Option<u32>,
    /// The upload has an instruction that reads the timer or a random number.
    pub has_clock: bool,
    /// For the kernel `ring`, the slots to visit in one lap.
    pub ring_order: Vec<u8>,
}

impl Plan {
    /// The program with its defaults, on core 0.
    pub fn new(program: Program) -> Self {
        let is_warm = program.built_in().is_some_and(|kernel| kernel.is_always_warm);
        Self {
            events: program.default_events().iter().map(|&event| event.into()).collect(),
            el: if program.is_linux() { El::User } else { El::Os },
            kernel: Invocation::new(program),
            partners: Vec::new(),
            sets: Vec::new(),
            repeat: None,
            period: None,
            shows_progress: false,
            cache: if is_warm { CacheState::Warm } else { CacheState::Cold },
            warmup: 1,
            memory: MemoryType::Cacheable,
            cores: Cores::These(vec![0]),
            is_together: false,
            setup: None,
            constructors: None,
            bare: None,
            has_clock: false,
            ring_order: Vec::new(),
        }
    }

    /// Arm's L1D suite, with these `NAME=VALUE` words.
    pub fn suite(words: &str) -> Result<Vec<Self>, BadInput> {
        Kernel::suite().map(|kernel| Self::new(Program::BuiltIn(kernel)).with_words(words)).collect()
    }

    pub fn of_ring(ring: &Ring) -> Result<Self, BadInput> {
        let mut plan = Self { ring_order: ring.order.clone(), ..Self::new(Program::BuiltIn(&ring::KERNEL)) };
        for (name, value) in ring.parameters() {
            plan.set_parameter(name, Given::Number(value))?;
        }
        Ok(plan)
    }

    /// What the kernel follows, if it is `ring`.
    pub fn ring(&self) -> Option<Ring> {
        let is_ring = self.kernel.program.built_in()?.name == ring::KERNEL.name;
        is_ring.then(|| Ring::new(|name| self.kernel.value_of(name).unwrap_or(0), self.ring_order.clone()))
    }

    /// Takes the events, and the level: the one that was `chosen`, or that `:u` or `:k` asks for.
    pub fn select(&mut self, list: Option<EventList>, chosen: Option<El>) -> Result<(), BadInput> {
        let levels = list.as_ref().and_then(|list| list.levels);
        let asked = levels.map(|levels| if levels == Levels::USER { El::User } else { El::Os });
        if let (Some(chosen), Some(asked)) = (chosen, asked)
            && chosen != asked
        {
            let modifier = if asked == El::User { 'u' } else { 'k' };
            return Err(bad!(":{modifier} counts at EL{asked}, but the kernel is to run at EL{chosen}"));
        }
        self.el = chosen.or(asked).unwrap_or(self.el);
        if let Some(list) = list {
            self.events = list.events;
            self.sets = list.together;
        }
        Ok(())
    }

    /// Counts these too, each of which is an event's word. Its sets stay as they are.
    pub fn add_events(&mut self, words: &[String]) -> Result<(), BadInput> {
        if words.is_empty() {
            return Ok(());
        }
        let own = self.events.iter().map(|key| format!("{key}"));
        self.events =
            own.chain(words.iter().cloned()).collect::<Vec<_>>().join(",").parse::<EventList>()?.events;
        Ok(())
    }

    /// Its events on one core, with `@topdown` as that core has it.
    pub fn events_on(&self, core: Midr) -> Vec<EventKey> {
        let mut keys = Vec::new();
        for key in self.events.iter().flat_map(|key| key.expand(core)) {
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        keys
    }

    /// Its kernel, and that kernel's partners.
    pub fn members(&self) -> impl Iterator<Item = &Invocation> + Clone {
        [&self.kernel].into_iter().chain(&self.partners)
    }

    pub fn programs(&self) -> impl Iterator<Item = &Program> + Clone {
        self.members().map(|member| &member.program)
    }

    pub fn has_upload(&self) -> bool {
        self.programs().any(|program| matches!(program, Program::Uploaded { .. }))
    }

    pub fn takes(&self, parameter: &str) -> bool {
        self.programs().any(|program| program.parameter(parameter).is_some())
    }

    /// Gives a parameter to each of its kernels that takes it.
    pub fn set_parameter(&mut self, name: &str, value: Given) -> Result<(), BadInput> {
        for member in [&mut self.kernel].into_iter().chain(&mut self.partners) {
            if member.program.parameter(name).is_some() {
                member.set_parameter(name, value)?;
            }
        }
        Ok(())
    }

    /// Refuses the options that a Linux program cannot have.
    pub fn check_for_linux(&self) -> Result<(), BadInput> {
        let Some(program) = self.programs().find(|program| program.is_linux()) else { return Ok(()) };
        let why = if self.el == El::Os {
            "runs at EL0"
        } else if self.cache == CacheState::Warm {
            "always starts cold; mark a region behind a warm-up of its own"
        } else if self.memory == MemoryType::NonCacheable {
            "has cacheable memory"
        } else if self.is_together {
            "runs on one core at a time"
        } else {
            return Ok(());
        };
        Err(bad!("{} is a Linux program, which {why}", program.name()))
    }

    /// What one of so many cores runs.
    pub fn for_rank(&self, rank: usize, ranks: usize) -> Result<Self, BadInput> {
        self.check_for_linux()?;
        let kernel = self.members().nth(rank).unwrap_or(&self.kernel).for_rank(rank, ranks)?;
        let plan = Self { kernel, partners: Vec::new(), ..self.clone() };
        if let Some(ring) = plan.ring() {
            ring.check().map_err(|error| bad!("{error}"))?;
            if plan.cache == CacheState::Cold {
                return Err(bad!("a ring is always warm"));
            }
        }
        Ok(plan)
    }

    /// The places in the upload that it calls.
    pub fn offsets(&self) -> impl Iterator<Item = u32> {
        let own = self.programs().filter_map(|program| match *program {
            Program::Uploaded { entry, baseline, .. } => Some([entry, baseline]),
            Program::BuiltIn(_) | Program::Linux { .. } => None,
        });
        own.flatten()
            .chain(self.constructors)
            .chain(self.bare)
            .chain(self.setup.as_ref().map(|setup| setup.offset))
    }
}
