//! A verified UART log, and reading one from a stream of any length.

mod lines;
mod reader;

use crate::{arguments::Argument, files};
use anyhow::{Result, anyhow};
use baremeter_kernels::pingpong::KERNEL as PINGPONG;
use baremeter_pmu::{
    cpu::Midr,
    event::{CPU_CYCLES, Event},
};
use baremeter_protocol::{
    event::EventKey,
    failure::Failure,
    model::ModelSetup,
    placement::joined,
    plan::MemoryType,
    reading::{Reading, Source, Status},
    wire::{Core, Heading, Verdict},
};
pub use reader::{Damage, Reader};
use std::{
    fs::File,
    io::{self, Read},
    path::Path,
    rc::Rc,
};

/// One run of the firmware, from its first record to its end mark.
#[derive(Debug, PartialEq)]
pub struct Log {
    pub source: Source,
    /// `None` unless it is from the model, and from a release that records this.
    pub model: Option<ModelSetup>,
    pub cores: Vec<Core>,
    /// The cores that cannot measure, and why.
    pub offline: Vec<(usize, String)>,
    pub results: Vec<Measurement>,
    pub offers: Vec<Offer>,
    pub checks: Vec<Check>,
    /// The first measurement that failed.
    pub failure: Option<Failure>,
}

/// One kernel on one core.
#[derive(Debug, PartialEq)]
pub struct Measurement {
    pub heading: Heading,
    /// Its core's, which says what the events' names mean.
    pub midr: Midr,
    /// The slots in a cycle, if the core is modelled from a file.
    pub modelled_width: Option<u8>,
    /// The compilers and their flags.
    pub built: Option<Rc<str>>,
    pub notes: Vec<String>,
    pub readings: Vec<(EventKey, Reading)>,
}

#[derive(Debug, PartialEq)]
pub struct Offer {
    pub core: usize,
    pub event: Event,
    pub status: Status,
    pub reason: String,
}

#[derive(Debug, PartialEq)]
pub struct Check {
    pub core: usize,
    pub name: String,
    pub verdict: Verdict,
    pub detail: String,
}

/// Feeds `reader` a file, or standard input for `-`, and returns the last run.
fn read_with(reader: &mut Reader, path: &Path) -> Result<Log> {
    let (name, mut input): (_, Box<dyn Read>) = match path.to_str() {
        Some("-") => (Path::new("standard input"), Box::new(io::stdin().lock())),
        _ => (path, Box::new(File::open(path).map_err(files::cannot_read(path))?)),
    };
    io::copy(&mut input, reader).map_err(files::cannot_read(name))?;
    reader.finish().map_err(|damage| anyhow!("{}, {damage}", name.display()))
}

impl Log {
    pub fn empty(source: Source, model: Option<ModelSetup>) -> Self {
        Self {
            source,
            model,
            cores: Vec::new(),
            offline: Vec::new(),
            results: Vec::new(),
            offers: Vec::new(),
            checks: Vec::new(),
            failure: None,
        }
    }

    /// Reads the last run in a file, or in standard input for `-`.
    pub fn read(path: &Path) -> Result<Self> {
        read_with(&mut Reader::default(), path)
    }

    /// Reads every run, in order. The last must be whole.
    pub fn read_all(path: &Path) -> Result<Vec<Result<Self, Damage>>> {
        let mut reader = Reader::of_all_runs();
        let last = read_with(&mut reader, path)?;
        let mut runs = reader.earlier_runs();
        runs.push(Ok(last));
        Ok(runs)
    }

    pub fn core(&self, number: usize) -> &Core {
        self.cores
            .iter()
            .find(|core| core.number == number)
            .expect("the reader refuses a result of an unknown core")
    }

    /// Of `pingpong` on several cores that have caches: the cycles that its line takes from one to the next.
    pub fn hand_over(&self, result: &Measurement) -> Option<f64> {
        let rounds = result.parameter(PINGPONG.main_parameter().name)?.bits;
        let cores = result.heading.together.len();
        let has_one = result.heading.kernel == PINGPONG.name && cores > 1 && self.source != Source::Qemu;
        Some(result.count(CPU_CYCLES).ok().filter(|_| has_one)? / (rounds as f64 * cores as f64))
    }

    /// Refuses a run that failed, or that counted nothing and so would pass any test.
    pub fn ensure_measured(&self) -> Result<()> {
        if let Some(failure) = &self.failure {
            return Err(anyhow!("{failure}"));
        }
        let mut readings = self.results.iter().flat_map(|result| &result.readings);
        match (readings.clone().any(|(_, reading)| reading.value().is_some()), readings.next()) {
            (true, _) => Ok(()),
            (false, Some((event, reading))) => Err(anyhow!("no event was counted: {event} is {reading}")),
            (false, None) => Err(anyhow!("no event was counted: the log holds no measurement")),
        }
    }
}

impl Measurement {
    /// The event's reading, whether it was measured by its name or by its number.
    pub fn reading(&self, event: impl Into<EventKey>) -> Option<&Reading> {
        let key = event.into();
        let number = |key: EventKey| key.on(self.midr);
        let by_number =
            || self.readings.iter().find(|own| number(own.0).is_some_and(|own| number(key) == Some(own)));
        self.readings.iter().find(|own| own.0 == key).or_else(by_number).map(|(_, reading)| reading)
    }

    /// The event's value, or why there is none.
    pub fn count(&self, event: impl Into<EventKey>) -> Result<f64, String> {
        let event = event.into();
        let reading = self.reading(event).ok_or_else(|| format!("{event} was not measured"))?;
        reading.value().map(|value| value.as_f64()).ok_or_else(|| format!("{event} is {reading}"))
    }

    pub fn is_estimated(&self, event: impl Into<EventKey>) -> bool {
        self.reading(event).map(Reading::status) == Some(Status::Estimated)
    }

    /// What stands before the event's value where there is no room for its status.
    pub fn mark(&self, event: impl Into<EventKey>) -> &'static str {
        if self.is_estimated(event) { "~" } else { "" }
    }

    pub fn arguments(&self) -> impl Iterator<Item = (&str, Argument)> {
        self.heading.parameters.iter().map(|(name, bits)| (name.as_str(), Argument::of(name, *bits)))
    }

    pub fn parameter(&self, name: &str) -> Option<Argument> {
        self.arguments().find(|given| given.0 == name).map(|given| given.1)
    }

    /// The cores that ran at once, as in `0,1`.
    pub fn company(&self) -> Option<String> {
        (!self.heading.together.is_empty()).then(|| joined(&self.heading.together))
    }

    /// `lines=10 x2=3`.
    pub fn parameters(&self) -> String {
        self.arguments()
            .map(|(name, value)| format!("{name}={}", value.as_number()))
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// `stores lines=10 (core 0, EL1, cold)`: enough to tell it from any other result.
    pub fn title(&self) -> String {
        let Heading { kernel, core, el, cache, memory, .. } = &self.heading;
        let memory = if *memory == MemoryType::Cacheable { String::new() } else { format!(", {memory}") };
        let warmup = self.heading.warmup.map(|calls| format!(" by {calls} calls")).unwrap_or_default();
        let setup = self.heading.setup.as_ref().map(|name| format!(", after {name}")).unwrap_or_default();
        let together = self.company().map(|cores| format!(" of {cores} together")).unwrap_or_default();
        let parameters = self.arguments().map(|(name, value)| format!(" {name}={value}"));
        format!(
            "{kernel}{} (core {core}{together}, EL{el}, {cache}{warmup}{memory}{setup})",
            parameters.collect::<String>()
        )
    }
}
