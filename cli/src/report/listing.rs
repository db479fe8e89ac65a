//! `annotate --listing`: the hot code with each instruction's waits, the use of the pipes, and the bottleneck.

use super::{Format, places::short_location, table::Table, view::per_copy};
use crate::{
    log::Measurement,
    places::{
        Instruction,
        listing::{Hot, Line, Listing},
    },
};
use baremeter_model::attribution::Wait;
use serde_json::{Value as Json, json};
use std::cmp::Reverse;

/// The waits as users see them.
pub const KINDS: [(&str, &[Wait]); 4] = [
    ("register", &[Wait::Register]),
    ("pipe", &[Wait::Pipe]),
    ("memory", &[Wait::Memory]),
    ("front_end", &[Wait::Width, Wait::Fetch, Wait::Mispredict]),
];
/// The sentence names a second cause that has this share of the cycles.
const WORTH_NAMING: f64 = 0.25;
/// A narrower terminal has room for an instruction or its address, but not for both.
const ROOM_FOR_ADDRESSES: usize = 100;

/// One result's listing.
pub struct Shown<'a> {
    result: &'a Measurement,
    pipes: &'a [String],
    pub hot: Hot<'a>,
}

fn code(line: &Line) -> String {
    line.place.instruction.map(Instruction::disassembly).unwrap_or_default()
}

impl<'a> Shown<'a> {
    pub fn new(result: &'a Measurement, listing: &'a Listing, most: usize) -> Self {
        Self { result, pipes: &listing.pipes, hot: listing.hot(most) }
    }

    /// In the order of [`KINDS`].
    pub fn waits(&self, line: &Line) -> [Json; 4] {
        KINDS.map(|(_, waits)| {
            per_copy(waits.iter().map(|&wait| line.waited(wait)).sum(), self.result.heading.copies)
        })
    }

    pub fn pipes_of(&self, line: &Line) -> Vec<&str> {
        let held = line.pipes.iter().filter(|pipe| *pipe.1 > 0);
        let mut names: Vec<&str> = held.map(|pipe| &*self.pipes[usize::from(*pipe.0)]).collect();
        names.sort_unstable();
        names
    }

    /// The percentage of the cycles in which each was held, by their names.
    fn uses(&self) -> Vec<(&str, f64)> {
        let percent = |pipe| (1000.0 * self.hot.use_of(pipe)).round() / 10.0;
        let mut uses: Vec<_> = (0..).zip(self.pipes).map(|(pipe, name)| (&**name, percent(pipe))).collect();
        uses.sort_by_key(|one| one.0);
        uses
    }

    fn share(&self, waits: &[Wait]) -> f64 {
        waits.iter().map(|&wait| self.hot.waited(wait)).sum::<i64>() as f64 / self.hot.cycles as f64
    }

    /// [`KINDS`], with the heaviest first.
    fn causes(&self) -> [(&'static str, &'static [Wait]); 4] {
        let mut kinds = KINDS;
        kinds.sort_by(|one, other| self.share(other.1).total_cmp(&self.share(one.1)));
        kinds
    }

    /// What a kind of wait means here, with its share and the instruction that has the most of it.
    fn cause(&self, waits: &[Wait]) -> Option<String> {
        let wait = waits.iter().copied().min_by_key(|&wait| Reverse(self.hot.waited(wait)))?;
        let line = self.hot.lines().min_by_key(|line| Reverse(line.waited(wait)))?;
        let what = match wait {
            Wait::Register => "a chain of dependent instructions, which each wait for a register".into(),
            Wait::Pipe => {
                let busiest = line
                    .pipes
                    .keys()
                    .copied()
                    .max_by(|&one, &other| self.hot.use_of(one).total_cmp(&self.hot.use_of(other)));
                busiest.map_or("a pipe".into(), |pipe| {
                    format!(
                        "the pipe {}, which is {:.0}% busy",
                        self.pipes[usize::from(pipe)],
                        100.0 * self.hot.use_of(pipe)
                    )
                })
            }
            Wait::Memory => "memory".into(),
            Wait::Width => "the front end, which passes on only so many instructions in a cycle".into(),
            Wait::Fetch => "the front end, which waits for taken branches or for lines of code".into(),
            Wait::Mispredict => "the front end, which starts again after each mispredicted branch".into(),
        };
        Some(format!("{what} (~{:.0}% of the cycles, most at `{}`)", 100.0 * self.share(waits), code(line)))
    }

    fn bottleneck(&self) -> Option<String> {
        let [(_, first), (_, second), ..] = self.causes();
        let more = self.cause(second).filter(|_| self.share(second) >= WORTH_NAMING);
        Some(format!(
            "The bottleneck is {}{}.",
            self.cause(first)?,
            more.map_or(String::new(), |more| format!(", and then {more}"))
        ))
    }

    pub fn page(&self, format: Format) -> String {
        let title = (format == Format::Markdown || format == Format::Table).then(|| self.result.title());
        let Some(bottleneck) = self.bottleneck() else {
            return "\nThere is no listing: no instruction took a cycle.\n".into();
        };
        let numbers = ["runs"].into_iter().chain(KINDS.map(|kind| kind.0)).map(String::from);
        let mut table = Table::of_numbers(Vec::new(), numbers.collect())
            .followed_by(&["pipes", "code", "place"])
            .grouped_by("place");
        let has_addresses = format.screen().width().is_none_or(|width| width >= ROOM_FOR_ADDRESSES);
        for (index, stretch) in self.hot.stretches.iter().enumerate() {
            if index > 0 {
                table.push((0..8).map(|column| json!((column == 6).then_some("..."))));
            }
            let mut last = None;
            for line in stretch {
                let waits = self.waits(line).map(|cycles| match cycles.as_f64() {
                    Some(0.0) => Json::Null,
                    _ if cycles.is_f64() => json!(format!("~{:.2}", cycles.as_f64().unwrap_or_default())),
                    _ => json!(format!("~{cycles}")),
                });
                let place =
                    format!("{} {}", line.place.function, short_location(&line.place).unwrap_or_default());
                let is_new = last.replace(place.clone()).as_ref() != Some(&place);
                let address = line.place.instruction.map_or(0, |at| at.address);
                let code = if has_addresses { format!("{address:#x}: {}", code(line)) } else { code(line) };
                table.push([per_copy(line.runs, self.result.heading.copies)].into_iter().chain(waits).chain(
                    [
                        json!(self.pipes_of(line).join(" ")),
                        json!(code),
                        json!(is_new.then_some(place.trim_end())),
                    ],
                ));
            }
        }
        let uses = self
            .uses()
            .into_iter()
            .filter(|one| one.1 >= 0.5)
            .map(|(name, percent)| format!("{name} ~{percent:.0}%"));
        let share = 100.0 * self.hot.cycles as f64 / self.hot.all_cycles as f64;
        let below = [
            format!("This code has ~{share:.0}% of the cycles."),
            format!(
                "Pipes in use: {}",
                Some(uses.collect::<Vec<_>>().join(", "))
                    .filter(|all| !all.is_empty())
                    .unwrap_or("none".into())
            ),
            bottleneck,
        ];
        format!("\n{}", table.page(title.as_slice(), &below, format))
    }

    /// `describe` gives the keys of a line's place.
    pub fn add_to_json(&self, document: &mut Json, mut describe: impl FnMut(&Line) -> Json) {
        let mut lines = Vec::new();
        for line in self.hot.lines() {
            let mut object = describe(line);
            object["runs"] = per_copy(line.runs, self.result.heading.copies);
            object["pipes"] = json!(self.pipes_of(line));
            object["waits"] = KINDS.map(|kind| kind.0).into_iter().zip(self.waits(line)).collect();
            lines.push(object);
        }
        document["listing"] = lines.into();
        if let Some(sentence) = self.bottleneck() {
            document["pipes"] = self.uses().into_iter().collect();
            document["limited_by"] = json!(self.causes()[0].0);
            document["bottleneck"] = json!(sentence);
        }
    }
}
