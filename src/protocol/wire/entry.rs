//! Every line of the log: a [`Record`], or what has been added since its variants were fixed.

use super::{
    Heading, MAGIC, Record,
    record::{Fields, write_reading},
};
use crate::{
    measure::support::Source,
    platform::board::{MAX_CORES, fdt::Fdt},
    protocol::{
        input::{BadInput, number},
        placement::{joined, number_list},
        reading::Reading,
        request,
    },
};
use alloc::{string::String, vec::Vec};
use baremeter_pmu::event::EventKey;
use core::{fmt, str::FromStr};

/// The first words of the records that [`Record`] reads, besides an event's name.
const RECORD_KINDS: [&str; 9] =
    [MAGIC, "core", "offline", "kernel", "offer", "check", "fault", "failure", "end"];
/// Starts the kind of a record that a reader must understand, or else refuse the log.
const ESSENTIAL: char = '!';

/// Which model counted. Its core and caches are in the core records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModelSetup {
    /// Goes up whenever a release changes a count.
    pub revision: u32,
    /// Names and values, such as `prefetch` and `on`.
    pub settings: Vec<(String, String)>,
}

impl ModelSetup {
    /// The property of the device tree's `/chosen` in which the model states it.
    pub const PROPERTY: &str = "baremeter,model-setup";

    pub fn announced(tree: Fdt) -> Option<Self> {
        Self::read(&Fields(tree.root().child("chosen")?.text(Self::PROPERTY)?))
    }

    /// The settings that a core from a file has: its name, and the slots in a cycle.
    pub const CORE_NAME: &str = "name";
    pub const WIDTH: &str = "width";

    pub fn setting(&self, name: &str) -> Option<&str> {
        self.settings.iter().find(|setting| setting.0 == name).map(|setting| &*setting.1)
    }

    fn read(fields: &Fields) -> Option<Self> {
        let settings =
            fields.get("settings").unwrap_or_default().split(',').filter_map(|pair| pair.split_once(':'));
        Some(Self {
            revision: number(fields.get("revision").ok()?).ok()?,
            settings: settings.map(|(name, value)| (name.into(), value.into())).collect(),
        })
    }
}

impl fmt::Display for ModelSetup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "revision={}", self.revision)?;
        let separators = core::iter::once(" settings=").chain(core::iter::repeat(","));
        separators
            .zip(&self.settings)
            .try_for_each(|(separator, (name, value))| write!(f, "{separator}{name}:{value}"))
    }
}

/// How a kernel was called, and what it answered. Logs of version 0.1.0 have none of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Calls {
    pub setup: Option<String>,
    /// Uncounted calls before a warm sample, unless it was the usual one.
    pub warmup: Option<u16>,
    /// The kernel's `x0` after its last counted call.
    pub returned: Option<u64>,
    /// The cores that ran at once, by rank; empty if it ran by itself.
    pub together: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    /// The first record.
    Opening { source: Source, firmware: String, model: Option<ModelSetup> },
    /// The compilers and flags of the results that follow. Empty before results that have none.
    Built(String),
    /// The start of a result.
    Result(Heading, Calls),
    /// A value of the last result, under the name that it was asked for by.
    Reading(EventKey, Reading),
    /// Something that the reader of the last result should know.
    Note(String),
    /// Never `Begin`, `Kernel` or `Reading`, when it is read.
    Basic(Record),
    /// A record of a later release, which may be passed over.
    Unknown(String),
}

impl From<Record> for Entry {
    fn from(record: Record) -> Self {
        Self::Basic(record)
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Opening { source, firmware, model } => {
                Record::Begin { source: *source, firmware: firmware.clone() }.fmt(f)?;
                model.iter().try_for_each(|model| write!(f, " {model}"))
            }
            Self::Result(heading, Calls { setup, warmup, returned, together }) => {
                Record::Kernel(heading.clone()).fmt(f)?;
                setup.iter().try_for_each(|name| write!(f, " setup={name}"))?;
                warmup.iter().try_for_each(|calls| write!(f, " warmup={calls}"))?;
                (!together.is_empty()).then(|| write!(f, " together={}", joined(together))).transpose()?;
                returned.iter().try_for_each(|value| write!(f, " returned={value:#x}"))
            }
            Self::Reading(key, reading) => write_reading(f, key, reading),
            Self::Built(recipe) => write!(f, "built ({recipe})"),
            Self::Note(text) => write!(f, "note ({text})"),
            Self::Basic(record) => record.fmt(f),
            Self::Unknown(text) => f.write_str(text),
        }
    }
}

impl FromStr for Entry {
    type Err = BadInput;

    fn from_str(body: &str) -> Result<Self, BadInput> {
        let (all, mut rest) = (Fields(body), Fields(body));
        match (rest.word(), rest.word()) {
            ("built", _) => return all.text().map(Self::Built),
            ("note", _) => return all.text().map(Self::Note),
            (kind, _) if kind.starts_with(ESSENTIAL) => {
                return Err(bad!("the log has a `{kind}` record, which only a later baremeter reads"));
            }
            (kind, _) if RECORD_KINDS.contains(&kind) => {}
            (event, "is") => return Ok(Self::Reading(event.parse()?, rest.reading()?)),
            _ => return Ok(Self::Unknown(body.into())),
        }
        Ok(match body.parse()? {
            Record::Begin { source, firmware } => {
                Self::Opening { source, firmware, model: ModelSetup::read(&all) }
            }
            Record::Kernel(heading) => {
                let calls = Calls {
                    setup: all.get("setup").ok().map(request::name).transpose()?,
                    warmup: all.get("warmup").ok().map(number).transpose()?,
                    returned: all.get("returned").ok().map(number).transpose()?,
                    together: all
                        .get("together")
                        .map_or(Ok(Vec::new()), |list| number_list(list, MAX_CORES, "core"))?,
                };
                Self::Result(heading, calls)
            }
            record => Self::Basic(record),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_added_reads_back_and_an_older_reader_passes_over_its_fields() {
        for text in [
            "baremeter-log 1 source=model firmware=0.1.1 revision=2 settings=prefetch:off,a:b",
            "kernel f x0=3 on core=0 el=1 cache=warm memory=cacheable repeat=1 copies=1 setup=g warmup=4 together=2,0 returned=0x2a",
        ] {
            assert_eq!(text.parse::<Entry>().map(|entry| entry.to_string()).as_deref(), Ok(text));
            assert!(text.starts_with(&text.parse::<Record>().unwrap().to_string()));
        }
        assert_eq!("note (a (b))".parse(), Ok(Entry::Note("a (b)".into())));
    }

    #[test]
    fn an_unknown_kind_is_passed_over_unless_it_says_that_it_must_not() {
        assert_eq!("place f 12".parse(), Ok(Entry::Unknown("place f 12".into())));
        assert!("!scale 2".parse::<Entry>().is_err_and(|error| error.0.contains("later baremeter")));
        assert!("core zero".parse::<Entry>().is_err(), "a known kind must be whole");
    }
}
