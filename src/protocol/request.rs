//! What to measure, as the words after `run` and `exec`. The host writes them; the firmware reads them.

use crate::{
    kernels::Kernel,
    platform::layout::REGION,
    protocol::input::{BadInput, assignment, first_word, number, size},
};
use alloc::{string::String, vec::Vec};
use baremeter_pmu::event::Event;
use core::{fmt, str::FromStr};

/// The most samples of one measurement.
pub const MAX_REPEAT: u16 = 1001;
/// The longest name of a kernel or a parameter.
pub const MAX_NAME: usize = 64;
/// What users' code is counted with. Every core has these, and the six counters for one pass.
const DEFAULT_EVENTS: &str =
    "CPU_CYCLES,INST_RETIRED,L1D_CACHE,L1D_CACHE_REFILL,L2D_CACHE_REFILL,L1D_TLB_REFILL,BR_MIS_PRED";

words! {
    /// The state of the caches when counting starts.
    CacheState, "cache" { Cold = "cold", Warm = "warm" }
}

words! {
    /// The test regions' memory type.
    MemoryType, "memory" { Cacheable = "cacheable", NonCacheable = "noncacheable" }
}

words! {
    /// The exception level at which a kernel runs.
    El, "el" { User = "0", Os = "1" }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cores {
    One(usize),
    All,
}

#[derive(Clone)]
pub enum Program {
    BuiltIn(&'static Kernel),
    /// A function of the last upload. Its value is net of `baseline` and divided by `copies`;
    /// both functions are offsets into the code.
    Uploaded {
        name: String,
        entry: u32,
        baseline: u32,
        copies: u32,
    },
}

/// Parameters by name.
pub type Parameters = Vec<(String, u64)>;

/// What a function finds in its registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Arguments {
    /// `x0` to `x7`.
    pub general: [u64; 8],
    /// The bits of `d0` to `d7`.
    pub floats: [u64; 8],
}

impl Arguments {
    /// These from `x0` on, and zeros in all other registers.
    pub fn starting_with(first: &[u64]) -> Self {
        let mut arguments = Self::default();
        arguments.general[..first.len()].copy_from_slice(first);
        arguments
    }
}

#[derive(Clone)]
pub struct Request {
    pub program: Program,
    pub parameters: Parameters,
    pub events: Vec<Event>,
    /// `None` leaves it to the firmware, which knows whether it is on hardware.
    pub repeat: Option<u16>,
    pub cache: CacheState,
    pub memory: MemoryType,
    pub el: El,
    pub cores: Cores,
}

/// The parameters of an uploaded kernel that are 0 unless they are given. It may also be given `x0`.
pub const REGISTERS: [&str; 7] = ["x1", "x2", "x3", "x4", "x5", "x6", "x7"];
/// Its floating-point parameters, each a `double` or a `float` in the register of that number. Their values are bits.
pub const DOUBLES: [&str; 8] = ["d0", "d1", "d2", "d3", "d4", "d5", "d6", "d7"];
pub const FLOATS: [&str; 8] = ["s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7"];
const OPTIONS: [&str; 6] = ["core", "el", "cache", "memory", "repeat", "events"];

/// Whether `c` may be in a name. Names go into commands, logs and spreadsheets unquoted.
pub fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | ':')
}

/// Checks the name of a kernel or a parameter.
pub fn name(text: &str) -> Result<String, BadInput> {
    if (1..=MAX_NAME).contains(&text.len()) && text.chars().all(is_name_char) {
        return Ok(text.into());
    }
    Err(bad!("`{text}` is not a name: use up to {MAX_NAME} letters, digits, `_`, `.` and `:`"))
}

impl Program {
    pub fn name(&self) -> &str {
        match self {
            Self::BuiltIn(kernel) => kernel.name,
            Self::Uploaded { name, .. } => name,
        }
    }

    /// What its counts are divided by.
    pub fn copies(&self) -> u32 {
        match self {
            Self::BuiltIn(_) => 1,
            Self::Uploaded { copies, .. } => *copies,
        }
    }

    pub fn parameter_names(&self) -> &[&'static str] {
        match self {
            Self::BuiltIn(kernel) => kernel.parameter_names(),
            Self::Uploaded { .. } => &REGISTERS,
        }
    }

    /// The parameter that `name` spells in any letter case, if the program has it.
    pub fn parameter(&self, name: &str) -> Option<&'static str> {
        let further = ["x0"].into_iter().chain(DOUBLES).chain(FLOATS);
        let further = further.filter(|_| matches!(self, Self::Uploaded { .. }));
        self.parameter_names().iter().copied().chain(further).find(|known| known.eq_ignore_ascii_case(name))
    }

    /// `name` for a built-in, or `name@ENTRY[:BASELINE:COPIES]` for uploaded code.
    pub(super) fn parse(word: &str) -> Result<Self, BadInput> {
        let Some((label, place)) = word.split_once('@') else {
            return Kernel::named(word).map(Self::BuiltIn);
        };
        let numbers: Vec<u32> = place.split(':').map(number).collect::<Result<_, _>>()?;
        match numbers[..] {
            [entry] => Ok(Self::Uploaded { name: name(label)?, entry, baseline: 0, copies: 1 }),
            [entry, baseline, copies @ (1..)] => {
                Ok(Self::Uploaded { name: name(label)?, entry, baseline, copies })
            }
            _ => Err(bad!("expected NAME@ENTRY or NAME@ENTRY:BASELINE:COPIES, not `{word}`")),
        }
    }
}

impl Request {
    /// The program with its defaults: cold, at EL1 on core 0.
    pub fn new(program: Program) -> Self {
        let (events, mut parameters): (_, Parameters) = match &program {
            Program::BuiltIn(kernel) => {
                (kernel.events, kernel.parameters().map(|own| (own.name.into(), own.default)).collect())
            }
            Program::Uploaded { .. } => (DEFAULT_EVENTS, Vec::new()),
        };
        parameters.sort_unstable();
        let events = Event::parse_list(events).expect("default events are valid");
        let (cache, memory) = (CacheState::Cold, MemoryType::Cacheable);
        Self { program, parameters, events, repeat: None, cache, memory, el: El::Os, cores: Cores::One(0) }
    }

    pub fn set_parameter(&mut self, name: &str, value: u64) -> Result<(), BadInput> {
        let names = self.program.parameter_names();
        let Some(name) = self.program.parameter(name) else {
            let what = alloc::format!("parameter of {}", self.program.name());
            return Err(BadInput::unknown(&what, name, names.iter().copied()));
        };
        if let Program::BuiltIn(kernel) = self.program {
            kernel
                .parameters()
                .filter(|own| own.name == name)
                .try_for_each(|own| own.check(value).map(drop))?;
        }
        for (double, float) in DOUBLES.into_iter().zip(FLOATS) {
            let has = |wanted| name == wanted || self.parameters.iter().any(|(old, _)| old == wanted);
            if has(double) && has(float) {
                return Err(bad!(
                    "{double} and {float} are one register; the next argument has the next number"
                ));
            }
        }
        self.parameters.retain(|(old, _)| old != name);
        self.parameters.push((name.into(), value));
        self.parameters.sort_unstable();
        Ok(())
    }

    /// Those of the kernel, on a core whose L1D ways are `way_size` bytes.
    pub fn arguments(&self, way_size: u64) -> Arguments {
        let given = |name: &str| self.parameters.iter().find(|given| given.0 == name).map(|given| given.1);
        let mut arguments = [given("x0").unwrap_or(REGION), 0, 0, 0, 0, 0, 0, 0];
        if let Program::BuiltIn(_) = self.program {
            arguments[2] = way_size;
        }
        for (argument, name) in arguments[1..].iter_mut().zip(self.program.parameter_names()) {
            *argument = given(name).unwrap_or(0);
        }
        let float = |index: usize| given(DOUBLES[index]).or(given(FLOATS[index])).unwrap_or(0);
        Arguments { general: arguments, floats: core::array::from_fn(float) }
    }

    /// Applies `NAME=VALUE` words, each an option or a parameter.
    pub fn set_words(&mut self, words: &str) -> Result<(), BadInput> {
        for word in words.split_ascii_whitespace() {
            match assignment(word)? {
                ("core", value) => self.cores = value.parse()?,
                ("el", value) => self.el = value.parse()?,
                ("cache", value) => self.cache = value.parse()?,
                ("memory", value) => self.memory = value.parse()?,
                ("repeat", value) => self.repeat = Some(repeat(value)?),
                ("events", value) => self.events = Event::parse_list(value)?,
                (name, value) => {
                    let names = self.program.parameter_names();
                    if self.program.parameter(name).is_none() {
                        return Err(BadInput::unknown(
                            "parameter",
                            name,
                            names.iter().copied().chain(OPTIONS),
                        ));
                    }
                    self.set_parameter(name, size(value)?)?;
                }
            }
        }
        Ok(())
    }
}

/// Reads a number of samples.
pub fn repeat(text: &str) -> Result<u16, BadInput> {
    match number::<u64>(text)? {
        samples if (1..=MAX_REPEAT.into()).contains(&samples) => Ok(samples as u16),
        samples => Err(bad!("repeat is from 1 to {MAX_REPEAT}, not {samples}")),
    }
}

impl FromStr for Request {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let (program, words) = first_word(text);
        let mut request = Self::new(Program::parse(program)?);
        request.set_words(words)?;
        Ok(request)
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.program.name())?;
        if let Program::Uploaded { entry, baseline, copies, .. } = self.program {
            write!(f, "@{entry}:{baseline}:{copies}")?;
        }
        self.parameters.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))?;
        write!(f, " core={} el={} cache={} memory={}", self.cores, self.el, self.cache, self.memory)?;
        self.repeat.iter().try_for_each(|samples| write!(f, " repeat={samples}"))?;
        let separators = core::iter::once(" events=").chain(core::iter::repeat(","));
        separators.zip(&self.events).try_for_each(|(separator, event)| write!(f, "{separator}r{:x}", event.0))
    }
}

impl FromStr for Cores {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        if text.eq_ignore_ascii_case("all") {
            return Ok(Self::All);
        }
        number(text).map(Self::One).map_err(|_| bad!("core is a number or `all`, not `{text}`"))
    }
}

impl fmt::Display for Cores {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::One(core) => write!(f, "{core}"),
            Self::All => f.write_str("all"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_land_in_their_registers() {
        let arguments = |text: &str| text.parse::<Request>().unwrap().arguments(0x4000).general;
        assert_eq!(arguments("conflict ways=5")[..3], [0x3_c000_0000, 5, 0x4000]);
        assert_eq!(arguments("mine@64 x7=1K X2=3")[1..], [0, 3, 0, 0, 0, 0, 1024]);
    }
}
