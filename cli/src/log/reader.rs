//! Finds the runs in a stream of lines, and accepts only those that are whole.

use super::{Check, Log, Measurement, Offer, lines::Lines};
use baremeter_protocol::failure::Failure;
use baremeter_protocol::{
    command::PROMPT,
    input::BadInput,
    model::ModelSetup,
    wire::{BANNER, Chain, FATAL, Frame, MAGIC, Record},
};
use memchr::memmem::Finder;
use std::{fmt, io, mem, sync::Arc, sync::LazyLock};

/// The most bytes of records that are kept, which bounds our memory. The largest sweep, with 4096 points of
/// 128 events on each of eight cores, has about 300 MiB.
const MAX_RECORDS: usize = 512 << 20;

/// Why a log cannot be trusted.
#[derive(Debug, PartialEq)]
pub struct Damage {
    line: u64,
    what: String,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.what)
    }
}

struct Run {
    log: Log,
    chain: Chain,
    /// What the last `built` record said.
    recipe: Option<Arc<str>>,
    /// The line of the last good record, and the first line since that could be a damaged one.
    last_good: u64,
    suspect: Option<u64>,
}

#[derive(Default)]
enum State {
    #[default]
    Nothing,
    Open(Box<Run>),
    Ended(Box<Log>),
    /// Stays so until a new run begins.
    Damaged(Damage),
}

/// What the lines so far add up to.
#[derive(Default)]
struct Runs {
    last: State,
    /// Those before the last that are wanted: all of them, or else the parts of a suite and the first that is damaged.
    earlier: Vec<Result<Log, Damage>>,
    keeps_all: bool,
    /// Of the records that are kept.
    bytes: usize,
    last_line: u64,
}

#[derive(Default)]
pub struct Reader {
    lines: Lines,
    runs: Runs,
}

fn damage(line: u64, what: impl fmt::Display) -> State {
    State::Damaged(Damage { line, what: what.to_string() })
}

impl Log {
    /// `recipe` is what the last `built` record said.
    fn add(&mut self, record: Record, recipe: &mut Option<Arc<str>>) -> Result<(), &'static str> {
        match record {
            Record::Part(part) if self.part.is_none() && self.cores.is_empty() => self.part = Some(part),
            Record::Core(core) => self.cores.push(core),
            Record::Offline { core, reason } => self.offline.push((core, reason)),
            Record::Built(text) if text.is_empty() => *recipe = None,
            Record::Built(text) => *recipe = Some(text.into()),
            Record::Kernel(heading) => {
                let core = self.cores.iter().find(|core| core.number == heading.core).ok_or(OUT_OF_PLACE)?;
                let modelled_width =
                    self.model.as_ref().and_then(|model| model.setting(ModelSetup::WIDTH)?.parse().ok());
                self.results.push(Measurement {
                    heading,
                    midr: core.midr,
                    core: self
                        .results
                        .last()
                        .map(|last| &last.core)
                        .filter(|last| ***last == *core)
                        .cloned()
                        .unwrap_or_else(|| core.clone().into()),
                    bench: self.part.as_ref().and_then(|part| part.bench.as_deref()).map(Into::into),
                    target: None,
                    modelled_width,
                    built: recipe.clone(),
                    return_type: None,
                    notes: Vec::new(),
                    places: String::new(),
                    readings: Vec::new(),
                });
            }
            Record::Reading(event, reading) => {
                self.results.last_mut().ok_or("a reading has no kernel")?.readings.push((event, reading));
            }
            Record::Note(text) => self.results.last_mut().ok_or("a note has no kernel")?.notes.push(text),
            Record::Places(text) => self.results.last_mut().ok_or("places have no kernel")?.places += &text,
            Record::Offer { core, event, status, reason } => {
                self.offers.push(Offer { core, event, status, reason });
            }
            Record::Check { core, name, verdict, detail } => {
                self.checks.push(Check { core, name, verdict, detail });
            }
            Record::Failure(failure) => {
                self.failure.get_or_insert(failure);
            }
            Record::Unknown(_) => {}
            Record::Begin { .. } | Record::Part(_) | Record::End => return Err(OUT_OF_PLACE),
        }
        Ok(())
    }
}

impl Run {
    fn take(mut self: Box<Self>, line: u64, frame: &Frame) -> State {
        let expected = self.chain.sequence();
        let found = frame.sequence;
        let Some(body) = frame.open(&mut self.chain) else {
            return match self.suspect {
                _ if found == expected => {
                    damage(line, format_args!("record {found} is damaged: its checksum is wrong"))
                }
                _ if found < expected => damage(
                    line,
                    format_args!("record {found} is repeated or out of order; {expected} should be next"),
                ),
                Some(suspect) => damage(suspect, format_args!("record {expected} is damaged or lost")),
                None => {
                    damage(line, format_args!("record {expected} is lost or out of order; this is {found}"))
                }
            };
        };
        self.last_good = line;
        self.suspect = None;
        match body.parse() {
            Ok(Record::End) => State::Ended(Box::new(self.log)),
            Ok(record) => match self.log.add(record, &mut self.recipe) {
                Ok(()) => State::Open(self),
                Err(why) => damage(line, why),
            },
            Err(error) => damage(line, error),
        }
    }
}

/// What a line is to the runs around it.
enum Line<'a> {
    /// A whole first record.
    Opening(Result<Record, BadInput>, Chain),
    Record(Frame<'a>),
    /// It shows that a later boot or run has begun, and that nothing whole has come of it.
    Break(String),
    Prompt,
    Other,
}

impl<'a> Line<'a> {
    fn of(text: &'a [u8]) -> Self {
        static SIGNS: LazyLock<[Finder; 4]> = LazyLock::new(|| {
            [FATAL, BANNER, &format!("{MAGIC} "), PROMPT].map(|sign| Finder::new(sign).into_owned())
        });
        if let Some(frame) = Frame::find(text) {
            let mut chain = Chain::default();
            return match frame.open(&mut chain) {
                Some(body) => Self::Opening(body.parse(), chain),
                None => Self::Record(frame),
            };
        }
        let [fatal, banner, magic, prompt] = &*SIGNS;
        if let Some(at) = fatal.find(text) {
            Self::Break(String::from_utf8_lossy(&text[at..]).escape_debug().to_string())
        } else if banner.find(text).is_some() {
            Self::Break(NO_RUN.into())
        } else if magic.find(text).is_some() {
            Self::Break(DAMAGED_OPENING.into())
        } else if prompt.find(text).is_some() {
            Self::Prompt
        } else {
            Self::Other
        }
    }
}

impl State {
    fn opened_by(record: Result<Record, BadInput>, chain: Chain, line: u64) -> Self {
        match record {
            Ok(Record::Begin { source, firmware, model }) => {
                let log = Log { firmware, ..Log::empty(source, model) };
                Self::Open(Box::new(Run { log, chain, recipe: None, last_good: line, suspect: None }))
            }
            Ok(_) => damage(line, DAMAGED_OPENING),
            Err(error) => damage(line, error),
        }
    }

    /// `None` if there has been no run.
    fn close(self) -> Option<Result<Log, Damage>> {
        match self {
            Self::Nothing => None,
            Self::Ended(log) => Some(Ok(*log)),
            Self::Damaged(damage) => Some(Err(damage)),
            Self::Open(run) => Some(Err(Damage {
                line: run.suspect.unwrap_or(run.last_good),
                what: "the run stops here, with no end mark".into(),
            })),
        }
    }
}

const OUT_OF_PLACE: &str = "the record is out of place";
const NO_RUN: &str = "the firmware started here, and no run follows";
const DAMAGED_OPENING: &str = "the run's first record is damaged";

impl Runs {
    /// Makes the last run an earlier one.
    fn begin(&mut self, next: State) {
        let closed = mem::replace(&mut self.last, next).close();
        match closed {
            Some(Err(damage)) if damage.what == NO_RUN => {}
            closed if self.keeps_all => self.earlier.extend(closed),
            Some(Ok(run)) if run.part.is_some() => self.earlier.push(Ok(run)),
            Some(Ok(_)) => self.earlier.clear(),
            Some(Err(damage)) if !matches!(self.earlier.last(), Some(Err(_))) => {
                self.earlier.push(Err(damage));
            }
            _ => {}
        }
        if !self.keeps_earlier_records() {
            self.bytes = 0;
        }
    }

    fn keeps_earlier_records(&self) -> bool {
        self.keeps_all || self.earlier.iter().take(2).any(Result::is_ok)
    }

    fn take_record(&mut self, number: u64, frame: &Frame) {
        let stray = || {
            let sequence = frame.sequence;
            damage(
                number,
                format!("record {sequence} belongs to no run: it is repeated, or the run's start is lost"),
            )
        };
        match mem::take(&mut self.last) {
            State::Open(run) => self.last = run.take(number, frame),
            State::Damaged(first) if frame.sequence != 0 && first.what != NO_RUN => {
                self.last = State::Damaged(first);
            }
            closed => {
                self.last = closed;
                self.begin(if frame.sequence == 0 { damage(number, DAMAGED_OPENING) } else { stray() });
            }
        }
    }

    fn take_line(&mut self, number: u64, text: &[u8]) {
        self.last_line = number;
        if self.keeps_earlier_records() && self.bytes > MAX_RECORDS {
            return;
        }
        let line = Line::of(text);
        let is_open = matches!(self.last, State::Open(_));
        if matches!(line, Line::Opening(..) | Line::Break(_)) || is_open && matches!(line, Line::Record(_)) {
            self.bytes += text.len();
        }
        match (line, &mut self.last) {
            (Line::Opening(..), State::Open(run)) if run.chain.sequence() == 1 => {
                self.last = damage(number, "the first record is repeated");
            }
            (Line::Opening(record, chain), _) => self.begin(State::opened_by(record, chain, number)),
            (Line::Record(frame), _) => self.take_record(number, &frame),
            (Line::Break(what), _) => self.begin(damage(number, what)),
            (Line::Other, State::Open(run)) => run.suspect = run.suspect.or(Some(number)),
            (Line::Other | Line::Prompt, _) => {}
        }
        if self.bytes > MAX_RECORDS {
            self.last =
                damage(number, format!("the records are larger than the limit of {} MiB", MAX_RECORDS >> 20));
            self.bytes = if self.keeps_earlier_records() { self.bytes } else { 0 };
        }
    }
}

impl Reader {
    /// Keeps every run, and not only the last.
    pub fn of_all_runs() -> Self {
        Self { runs: Runs { keeps_all: true, ..Runs::default() }, ..Self::default() }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.lines.feed(bytes, |number, text| self.runs.take_line(number, text));
    }

    /// The failure in the log that is open, or that has just ended.
    pub fn failure(&self) -> Option<&Failure> {
        match &self.runs.last {
            State::Open(run) => run.log.failure.as_ref(),
            State::Ended(log) => log.failure.as_ref(),
            _ => None,
        }
    }

    pub fn has_failed(&self) -> bool {
        !matches!(&self.runs.last, State::Open(run) if run.log.failure.is_none())
    }

    /// The last run so far. Reading may go on, and lines keep their numbers.
    pub fn finish(&mut self) -> Result<Log, Damage> {
        self.lines.flush(|number, text| self.runs.take_line(number, text));
        let line = self.runs.last_line.max(1);
        let nothing = || Err(Damage { line, what: "the end, and there was no baremeter record".into() });
        mem::take(&mut self.runs.last).close().unwrap_or_else(nothing)
    }

    /// The runs before the one that [`Self::finish`] gave.
    pub fn earlier_runs(self) -> Vec<Result<Log, Damage>> {
        self.runs.earlier
    }
}

impl io::Write for Reader {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.feed(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, sample::Index};

    const SAVED: &[u8] = include_bytes!("../../../tests/fixtures/v1/suite.log");

    fn read(bytes: &[u8]) -> Result<Log, Damage> {
        let mut reader = Reader::default();
        reader.feed(bytes);
        reader.finish()
    }

    fn lines() -> Vec<&'static [u8]> {
        SAVED.split_inclusive(|&byte| byte == b'\n').collect()
    }

    fn records() -> Vec<usize> {
        lines()
            .iter()
            .enumerate()
            .filter(|(_, line)| Frame::find(line).is_some())
            .map(|(index, _)| index)
            .collect()
    }

    #[test]
    fn every_lost_repeated_or_swapped_record_is_damage_near_its_line() {
        for index in records() {
            let mut lost = lines();
            let mut repeated = lines();
            let mut swapped = lines();
            lost.remove(index);
            repeated.insert(index, repeated[index]);
            swapped.swap(index, if records().contains(&(index + 1)) { index + 1 } else { index - 1 });
            for edited in [lost, repeated, swapped] {
                let damage = read(&edited.concat()).expect_err("it must not pass");
                assert!(
                    damage.line.abs_diff(index as u64 + 1) <= 2,
                    "record on line {}: {damage}",
                    index + 1
                );
            }
        }
    }

    #[test]
    fn an_earlier_good_boot_never_stands_in_for_a_cut_one() {
        let end = memchr::memmem::rfind(SAVED, b"end |").unwrap();
        for cut in (BANNER.len() + 2..end + "end |99:3:1234567".len()).step_by(7) {
            assert!(read(&[SAVED, &SAVED[..cut]].concat()).is_err(), "cut at {cut}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(4000))]

        #[test]
        fn no_changed_added_or_lost_bytes_give_a_wrong_value(at: Index, lost in prop_oneof![0..2usize, 0..200usize], new: Option<u8>) {
            let mut edited = SAVED.to_vec();
            let at = at.index(SAVED.len());
            edited.splice(at..SAVED.len().min(at + lost), new);
            if let Ok(log) = read(&edited) {
                prop_assert_eq!(Ok(log), read(SAVED));
            }
        }

        #[test]
        fn a_changed_byte_of_a_record_is_blamed_on_its_own_line(record: Index, at: Index, new in b' '..=b'~') {
            let mut lines = lines();
            let index = *record.get(&records());
            let mut line = lines[index].to_vec();
            let at = at.index(line.trim_ascii_end().len());
            prop_assume!(line[at] != new);
            line[at] = new;
            lines[index] = &line;
            prop_assert_eq!(read(&lines.concat()).map_err(|damage| damage.line).err(), Some(index as u64 + 1));
        }

        #[test]
        fn noise_around_a_run_and_the_size_of_reads_change_nothing(before: Vec<u8>, after: Vec<u8>, size in 1..300usize) {
            let mut reader = Reader::default();
            for chunk in [&before, SAVED, &after].concat().chunks(size) {
                reader.feed(chunk);
            }
            prop_assert_eq!(reader.finish(), read(SAVED));
        }
    }
}
