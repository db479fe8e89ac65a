//! A verified UART log, and reading one from a stream of any length.

mod lines;
pub mod parts;
mod reader;

use crate::{arguments::Argument, compile::IntegerType, files};
use anyhow::{Context, Result, anyhow};
use baremeter_kernels::pingpong::KERNEL as PINGPONG;
use baremeter_pmu::{
    cpu::Midr,
    event::{CPU_CYCLES, Event},
};
use baremeter_protocol::{
    bad,
    event::EventKey,
    failure::Failure,
    input::BadInput,
    model::ModelSetup,
    placement::joined,
    plan::MemoryType,
    reading::{Reading, Source, Status, Summary},
    wire::{Core, Heading, Part, Verdict},
};
pub use reader::{Damage, Reader};
use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

/// One run of the firmware, from its first record to its end mark.
#[derive(Debug, PartialEq)]
pub struct Log {
    pub source: Source,
    pub firmware: String,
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
    /// Its place among the runs of a suite, or of several cores.
    pub part: Option<Part>,
    /// It is made of all of those runs. Then its cores may share a number.
    pub is_joined: bool,
    pub failed_parts: Vec<FailedPart>,
}

#[derive(Debug, PartialEq)]
pub struct FailedPart {
    pub title: String,
    pub bench: Option<String>,
    pub failure: Failure,
}

impl FailedPart {
    pub fn new(part: &Part, failure: Failure, with_target: bool) -> Self {
        Self { title: part.title(with_target), bench: part.bench.clone(), failure }
    }
}

/// One kernel on one core.
#[derive(Debug, PartialEq)]
pub struct Measurement {
    pub heading: Heading,
    pub core: Arc<Core>,
    /// Its benchmark, in a suite.
    pub bench: Option<Arc<str>>,
    /// In a joined log with several targets, its own.
    pub target: Option<Arc<str>>,
    /// Its core's, which says what the events' names mean.
    pub midr: Midr,
    /// The slots in a cycle, if the core is modelled from a file.
    pub modelled_width: Option<u8>,
    /// The compilers and their flags.
    pub built: Option<Arc<str>>,
    /// How to read `x0`, if it is known to hold an answer. No log records this.
    pub return_type: Option<IntegerType>,
    pub notes: Vec<String>,
    /// What `annotate` has stored, for [`crate::places::stored::Stored::read`]. Otherwise it is empty.
    pub places: String,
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

/// The file itself, or the logs in a folder at any depth, in order of name.
pub fn files_in(path: &Path) -> Result<Vec<PathBuf>, BadInput> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut found = Vec::new();
    for entry in walkdir::WalkDir::new(path).sort_by_file_name() {
        let file = entry.map_err(|error| bad!("{error}"))?.into_path();
        if file.is_file() && file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("log")) {
            found.push(file);
        }
    }
    if found.is_empty() { Err(bad!("{} has no file that ends in .log", path.display())) } else { Ok(found) }
}

/// Among the parts of a suite, a damaged or missing run would be a benchmark that nobody judges.
fn whole_parts(runs: Vec<Result<Log, Damage>>, file: &Path) -> Result<Vec<Log>> {
    let runs: Vec<Log> = runs
        .into_iter()
        .collect::<Result<_, _>>()
        .map_err(|damage| anyhow!("{}, {damage}", file.display()))?;
    parts::ensure_complete(runs.iter()).with_context(|| file.display().to_string())?;
    Ok(runs)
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
            firmware: env!("CARGO_PKG_VERSION").into(),
            part: None,
            is_joined: false,
            failed_parts: Vec::new(),
        }
    }

    /// Reads the last run in a file, or in standard input for `-`. If that is a part, or `path` is a folder of
    /// such logs, it joins all parts.
    pub fn read(path: &Path) -> Result<Self> {
        let mut all_parts = Vec::new();
        for file in files_in(path)? {
            let mut reader = Reader::default();
            let last = read_with(&mut reader, &file)?;
            if last.part.is_none() {
                return if path.is_dir() {
                    Err(bad!("{} is not the log of a suite", file.display()).into())
                } else {
                    Ok(last)
                };
            }
            let mut runs = reader.earlier_runs();
            runs.push(Ok(last));
            all_parts.extend(whole_parts(runs, &file)?);
        }
        parts::join(all_parts).with_context(|| path.display().to_string())
    }

    /// Reads every run of a file, in order. The last must be whole, and so must all of a suite's.
    pub fn read_all(path: &Path) -> Result<Vec<Result<Self, Damage>>> {
        let mut reader = Reader::of_all_runs();
        let last = read_with(&mut reader, path)?;
        let mut runs = reader.earlier_runs();
        runs.push(Ok(last));
        if runs.iter().flatten().any(|run| run.part.is_some()) {
            return Ok(whole_parts(runs, path)?.into_iter().map(Ok).collect());
        }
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
        if !self.failed_parts.is_empty() {
            let lines: String =
                self.failed_parts.iter().map(|part| format!("\n{}: {}", part.title, part.failure)).collect();
            return Err(anyhow!("{} of the measurements failed:{lines}", self.failed_parts.len()));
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

    /// The events that have a value, each with its samples.
    pub fn summaries(&self) -> Vec<(EventKey, &Summary)> {
        self.readings.iter().filter_map(|(event, reading)| Some((*event, reading.summary().ok()?))).collect()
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

    /// Its kernel, behind its benchmark if that has another name.
    pub fn label(&self) -> String {
        let kernel = &self.heading.kernel;
        match self.bench.as_deref() {
            Some(bench) if bench != kernel => format!("{bench}: {kernel}"),
            _ => kernel.clone(),
        }
    }

    /// `stores lines=10`.
    pub fn name(&self) -> String {
        self.arguments().fold(self.label(), |text, (name, value)| format!("{text} {name}={value}"))
    }

    /// `core 0, EL1, cold`.
    pub fn conditions(&self) -> String {
        let Heading { core, el, memory, .. } = &self.heading;
        let cache = self.heading.cache_word();
        let memory = if *memory == MemoryType::Cacheable { String::new() } else { format!(", {memory}") };
        let warmup = self.heading.warmup.map(|calls| format!(" by {calls} calls")).unwrap_or_default();
        let setup = self.heading.setup.as_ref().map(|name| format!(", after {name}")).unwrap_or_default();
        let together = self.company().map(|cores| format!(" of {cores} together")).unwrap_or_default();
        format!("core {core}{together}, EL{el}, {cache}{warmup}{memory}{setup}")
    }

    /// `stores lines=10 (core 0, EL1, cold)`: enough to tell it from any other result.
    pub fn title(&self) -> String {
        let target = self.target.as_ref().map(|target| format!(" on {target}")).unwrap_or_default();
        format!("{} ({}){target}", self.name(), self.conditions())
    }
}
