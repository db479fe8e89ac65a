//! What each line of the log says, without its trailer.

use super::{MAGIC, Part, VERSION, fields::Fields};
use crate::{
    event::{EventKey, number_of},
    failure::Failure,
    fault::Fault,
    geometry::Geometry,
    input::{BadInput, assignment, number, unknown_word},
    model::ModelSetup,
    name::checked_name,
    placement::{MAX_CORES, joined, number_list},
    plan::{CacheState, El, MemoryType},
    program::Parameters,
    reading::{Reading, Source, Status, Summary},
};
use alloc::{string::String, vec::Vec};
use baremeter_pmu::{cpu::Midr, driver::Version, event::Event};
use core::{fmt, str::FromStr};
use strum::{Display, EnumString, IntoStaticStr, VariantNames};

/// Starts the kind of a record that a reader must understand, or else refuse the log.
const ESSENTIAL: char = '!';

/// A core that is running and has a PMU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Core {
    pub number: usize,
    /// The name as the log gives it, which a later release might give differently for `midr`.
    pub cpu: String,
    pub midr: Midr,
    pub mpidr: u64,
    /// The exception level at which the firmware was entered.
    pub entry: u8,
    pub pmu: Version,
    pub counters: u8,
    pub caches: Geometry,
}

/// The heading of one kernel's readings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Heading {
    pub kernel: String,
    pub parameters: Parameters,
    pub core: usize,
    pub el: El,
    /// `None` if nobody has prepared the caches, as in the log of someone else's firmware.
    pub cache: Option<CacheState>,
    pub memory: MemoryType,
    pub repeat: u16,
    /// Above 1, values are per copy of a snippet.
    pub copies: u32,
    pub setup: Option<String>,
    /// Uncounted calls before a warm sample, unless it was the usual one.
    pub warmup: Option<u16>,
    /// The kernel's `x0` after its last counted call.
    pub returned: Option<u64>,
    /// How often a Linux program entered the function or the region that is counted.
    pub calls: Option<u64>,
    /// It is a Linux program or a part of one, and `returned` is the exit status.
    pub is_linux: bool,
    /// The cores that ran at once, by rank; empty if it ran by itself.
    pub together: Vec<usize>,
}

/// The name of the one check that says nothing about counting: whether Ctrl-C can stop a kernel.
pub const INTERRUPT_CHECK: &str = "interrupt";

/// The outcome of a known-answer check.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString, IntoStaticStr, VariantNames,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive, const_into_str)]
#[strum(parse_err_ty = BadInput, parse_err_fn = unknown_word::<Self>)]
pub enum Verdict {
    #[strum(serialize = "ok")]
    Passed,
    Failed,
    Skipped,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    /// The first record.
    Begin {
        source: Source,
        firmware: String,
        model: Option<ModelSetup>,
    },
    /// The second, in the log of a suite.
    Part(Part),
    Core(Core),
    /// A core of the device tree that cannot measure.
    Offline {
        core: usize,
        reason: String,
    },
    /// The compilers and flags of the results that follow. Empty before results that have none.
    Built(String),
    /// The start of a result.
    Kernel(Heading),
    /// A value of the last result, under the name that it was asked for by.
    Reading(EventKey, Reading),
    /// Something that the reader of the last result should know.
    Note(String),
    /// A piece of the text that says where the last result's events came from. The host writes these.
    Places(String),
    /// The status that an event would have on a core.
    Offer {
        core: usize,
        event: Event,
        status: Status,
        reason: String,
    },
    Check {
        core: usize,
        name: String,
        verdict: Verdict,
        detail: String,
    },
    Failure(Failure),
    End,
    /// A record of a later release, which may be passed over.
    Unknown(String),
}

impl Heading {
    pub const AS_FOUND: &str = "as-found";

    pub fn cache_word(&self) -> &'static str {
        self.cache.map_or(Self::AS_FOUND, |state| state.into_str())
    }
}

impl fmt::Display for Heading {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { kernel, core, el, memory, repeat, copies, .. } = self;
        let cache = self.cache_word();
        write!(f, "kernel {kernel}")?;
        for (name, value) in &self.parameters {
            write!(f, " {name}={value}")?;
        }
        write!(f, " on core={core} el={el} cache={cache} memory={memory} repeat={repeat} copies={copies}")?;
        if let Some(name) = &self.setup {
            write!(f, " setup={name}")?;
        }
        if let Some(calls) = self.warmup {
            write!(f, " warmup={calls}")?;
        }
        if !self.together.is_empty() {
            write!(f, " together={}", joined(&self.together))?;
        }
        if self.is_linux {
            f.write_str(" program=linux")?;
        }
        if let Some(calls) = self.calls {
            write!(f, " calls={calls}")?;
        }
        if let Some(value) = self.returned {
            write!(f, " returned={value:#x}")?;
        }
        Ok(())
    }
}

fn write_failure(f: &mut fmt::Formatter, failure: &Failure) -> fmt::Result {
    match failure.fault {
        Some(Fault { esr, elr, far }) => write!(f, "fault esr={esr:#x} elr={elr:#x} far={far:#x}")?,
        None => f.write_str("failure")?,
    }
    if let Some(core) = failure.core {
        write!(f, " core={core}")?;
    }
    if failure.has_failed_to_allocate {
        f.write_str(" heap=full")?;
    }
    write!(f, " ({failure})")
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Begin { source, firmware, model } => {
                write!(f, "{MAGIC} {VERSION} source={source} firmware={firmware}")?;
                match model {
                    Some(model) => write!(f, " {model}"),
                    None => Ok(()),
                }
            }
            Self::Core(Core { number, cpu, midr, mpidr, entry, pmu, counters, caches }) => {
                write!(f, "core {number} cpu={cpu} midr={:#x} mpidr={mpidr:#x} entry={entry}", midr.0)?;
                write!(f, " pmuver={} counters={counters}", pmu.0)?;
                for (level, cache) in (1..).zip(caches) {
                    write!(f, " l{level}={cache}")?;
                }
                Ok(())
            }
            Self::Part(part) => part.fmt(f),
            Self::Offline { core, reason } => write!(f, "offline {core} ({reason})"),
            Self::Built(recipe) => write!(f, "built ({recipe})"),
            Self::Kernel(heading) => heading.fmt(f),
            Self::Reading(event, reading) => {
                write!(f, "{event} is {reading}")?;
                match reading.summary() {
                    Ok(Summary { min, max, pass, .. }) => write!(f, " min={min} max={max} pass={pass}"),
                    Err(_) => Ok(()),
                }
            }
            Self::Places(text) => write!(f, "places ({text})"),
            Self::Note(text) => write!(f, "note ({text})"),
            Self::Offer { core, event, status, reason } => {
                write!(f, "offer {core} {event} {status} ({reason})")
            }
            Self::Check { core, name, verdict, detail } => {
                write!(f, "check {core} {name} {verdict} ({detail})")
            }
            Self::Failure(failure) => write_failure(f, failure),
            Self::Unknown(text) => f.write_str(text),
            Self::End => f.write_str("end"),
        }
    }
}

impl Fields<'_> {
    fn core(mut self) -> Result<Core, BadInput> {
        let levels = ["l1", "l2", "l3", "l4", "l5", "l6", "l7"];
        Ok(Core {
            number: number(self.word())?,
            cpu: self.get("cpu")?.into(),
            midr: Midr(number(self.get("midr")?)?),
            mpidr: number(self.get("mpidr")?)?,
            entry: number(self.get("entry")?)?,
            pmu: Version(number(self.get("pmuver")?)?),
            counters: number(self.get("counters")?)?,
            caches: levels
                .iter()
                .map_while(|level| self.get(level).ok())
                .map(str::parse)
                .collect::<Result<_, _>>()?,
        })
    }

    fn heading(mut self) -> Result<Heading, BadInput> {
        let kernel = checked_name(self.word())?;
        let mut parameters = Parameters::new();
        while let Ok((name, value)) = assignment(self.word()) {
            parameters.push((checked_name(name)?, number(value)?));
        }
        Ok(Heading {
            kernel,
            parameters,
            core: number(self.get("core")?)?,
            el: self.get("el")?.parse()?,
            cache: Some(self.get("cache")?)
                .filter(|&word| word != Heading::AS_FOUND)
                .map(str::parse)
                .transpose()?,
            memory: self.get("memory")?.parse()?,
            repeat: number(self.get("repeat")?)?,
            copies: number(self.get("copies")?)?,
            setup: self.optional("setup", checked_name)?,
            warmup: self.optional("warmup", number)?,
            returned: self.optional("returned", number)?,
            calls: self.optional("calls", number)?,
            is_linux: self.get("program") == Ok("linux"),
            together: self
                .optional("together", |list| number_list(list, MAX_CORES, "core"))?
                .unwrap_or_default(),
        })
    }

    fn failure(self, fault: Option<Fault>) -> Result<Failure, BadInput> {
        // The text may hold anything, such as a command that has `core=` in it.
        let fields = Fields(self.0.split('(').next().unwrap_or_default());
        let core = fields.optional("core", number)?;
        Ok(Failure::from_whole_text(&self.text()?, core, fault, fields.get("heap") == Ok("full")))
    }

    fn reading(mut self) -> Result<Reading, BadInput> {
        let word = self.word();
        let Ok(value) = word.parse() else {
            return match word.parse()? {
                Status::Unsupported => self.text().map(Reading::Unsupported),
                Status::Prohibited => self.text().map(Reading::Prohibited),
                Status::Overflowed => self.text().map(Reading::Overflowed),
                Status::Counted | Status::Estimated => Err(bad!("the reading has no value")),
            };
        };
        let min = self.get("min")?.parse()?;
        let max = self.get("max")?.parse()?;
        let pass = number(self.get("pass")?)?;
        let summary = Summary { value, min, max, pass };
        Ok(if self.word() == "(estimated)" { Reading::Estimated(summary) } else { Reading::Counted(summary) })
    }
}

impl FromStr for Record {
    type Err = BadInput;

    fn from_str(body: &str) -> Result<Self, BadInput> {
        let mut fields = Fields(body);
        let f = &mut fields;
        Ok(match f.word() {
            MAGIC => match number(f.word())? {
                VERSION => Self::Begin {
                    source: f.get("source")?.parse()?,
                    firmware: f.get("firmware")?.into(),
                    model: ModelSetup::read(f),
                },
                other => {
                    return Err(bad!(
                        "the log has format version {other}, and this baremeter reads up to {VERSION}"
                    ));
                }
            },
            Part::KIND => Self::Part(Part::read(f)?),
            "core" => Self::Core(fields.core()?),
            "offline" => Self::Offline { core: number(f.word())?, reason: f.text()? },
            "kernel" => Self::Kernel(fields.heading()?),
            "offer" => Self::Offer {
                core: number(f.word())?,
                event: number_of(f.word())?,
                status: f.word().parse()?,
                reason: f.text()?,
            },
            "check" => Self::Check {
                core: number(f.word())?,
                name: f.word().into(),
                verdict: f.word().parse()?,
                detail: f.text()?,
            },
            "fault" => {
                let fault = Fault {
                    esr: number(f.get("esr")?)?,
                    elr: number(f.get("elr")?)?,
                    far: number(f.get("far")?)?,
                };
                Self::Failure(fields.failure(Some(fault))?)
            }
            "failure" => Self::Failure(fields.failure(None)?),
            "built" => Self::Built(f.text()?),
            "places" => Self::Places(f.text()?),
            "note" => Self::Note(f.text()?),
            "end" => Self::End,
            kind if kind.starts_with(ESSENTIAL) => {
                return Err(bad!("the log has a `{kind}` record, which only a later baremeter reads"));
            }
            event if f.word() == "is" => Self::Reading(event.parse()?, fields.reading()?),
            _ => Self::Unknown(body.into()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const ONE_OF_EACH: &[&str] = &[
        "baremeter-log 1 source=hardware firmware=0.1.0",
        "core 4 cpu=cortex-a72 midr=0x410fd083 mpidr=0x100 entry=2 pmuver=1 counters=6 l1=32K:2:64 l2=1M:16:64",
        "offline 5 (it did not answer)",
        "kernel f x1=3 x2=0 on core=4 el=0 cache=warm memory=noncacheable repeat=11 copies=100",
        "L1D_CACHE is -0.25 min=-1 max=18446744073709551615 pass=2",
        "CPU_CYCLES is 310 (estimated) min=310 max=310 pass=1",
        "0xc2 is unsupported (no such (event))",
        "INST_RETIRED is overflowed (32 bits)",
        "offer 0 SW_INCR counted ()",
        "check 1 refills failed (0 of 16)",
        "fault esr=0x2000000 elr=0x10000040 far=0x0 (undefined instruction)",
        "failure (why)",
        "failure core=3 (core 3: it has core=4)",
        "baremeter-log 1 source=model firmware=0.1.1 revision=2 settings=prefetch:off,a:b",
        "kernel f x0=3 on core=0 el=1 cache=warm memory=cacheable repeat=1 copies=1 setup=g warmup=4 together=2,0 returned=0x2a",
        "kernel a-b/1 on core=0 el=0 cache=cold memory=cacheable repeat=1 copies=1 program=linux calls=7 returned=0x0",
        "kernel f on core=0 el=1 cache=as-found memory=cacheable repeat=1 copies=1",
        "!part step=2 of=3 order=7 target=cortex-a55 bench=sort",
        "built (gcc 12 -O2)",
        "note (a (b))",
        "end",
    ];

    #[test]
    fn every_kind_of_record_reads_back() {
        for text in ONE_OF_EACH {
            assert_eq!(text.parse::<Record>().map(|record| record.to_string()).as_deref(), Ok(*text));
        }
    }

    #[test]
    fn an_unknown_kind_is_passed_over_unless_it_says_that_it_must_not() {
        assert_eq!("place f 12".parse(), Ok(Record::Unknown("place f 12".into())));
        assert!("!scale 2".parse::<Record>().is_err_and(|error| error.0.contains("later baremeter")));
        assert!("core zero".parse::<Record>().is_err(), "a known kind must be whole");
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn whatever_parses_after_an_edit_is_stable(text in prop::sample::select(ONE_OF_EACH), at: prop::sample::Index, new in "[ -~]{0,3}") {
            let at = at.index(text.len());
            if let Ok(record) = format!("{}{new}{}", &text[..at], &text[at + 1..]).parse::<Record>() {
                prop_assert_eq!(record.to_string().parse(), Ok(record));
            }
        }
    }
}
