//! A core's pipes, and what each form of instruction asks of them: the tables `sets` and `forms` of a core file.

use super::keys::{Kind, Misfit, truth};
use crate::isa::Form;
use baremeter_protocol::{bad, input::BadInput};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt};

pub const MAX_OPERATIONS: usize = 4;
/// The timing model has a bit for each.
const MAX_PIPES: usize = 128;
const MAX_CYCLES: u64 = 500;
const FIELDS: [&str; 6] = ["latency", "pipes", "late", "early", "slots", "first"];

/// One operation of an instruction. It takes any pipe of a set for a cycle, so many times.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PipeUse {
    pub set: String,
    pub cycles: u64,
}

impl fmt::Display for PipeUse {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.cycles == 1 { f.write_str(&self.set) } else { write!(f, "{}*{}", self.set, self.cycles) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    /// Cycles from its start to its result. A load's come on top of the cache's, and a store's on top of
    /// `timing.forward`.
    pub latency: u64,
    pub pipes: Vec<PipeUse>,
    /// Cycles from a late source to the result, if they are fewer.
    pub late: Option<u64>,
    /// It needs its other sources so many cycles before it starts, unless they come from a load.
    pub early: u64,
    /// How much of the core's width it takes to enter.
    pub slots: u64,
    /// It can only be the first instruction of a cycle.
    pub is_first: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FormTable {
    /// The pipes of each set. A pipe may be in several.
    pub sets: BTreeMap<String, Vec<String>>,
    /// In the order of [`Form::ALL`].
    pub(super) rows: Vec<Row>,
}

impl Default for FormTable {
    fn default() -> Self {
        let row = Row { latency: 1, pipes: Vec::new(), late: None, early: 0, slots: 1, is_first: false };
        Self { sets: BTreeMap::new(), rows: vec![row; Form::ALL.len()] }
    }
}

/// The words of a text, or the items of a TOML array.
pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split([' ', ':']).filter(|word| !word.is_empty())
}

fn name(text: &str) -> Result<String, BadInput> {
    if (1..=24).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        Ok(text.to_lowercase())
    } else {
        Err(bad!("expected a name of up to 24 letters, digits and `_`, not {text:?}"))
    }
}

fn pipe_uses(text: &str) -> Result<Vec<PipeUse>, BadInput> {
    let mut uses = Vec::new();
    for word in words(text) {
        let (set, cycles) = word.split_once('*').unwrap_or((word, "1"));
        uses.push(PipeUse { set: name(set)?, cycles: (1..=MAX_CYCLES).read(cycles)? });
    }
    if uses.len() > MAX_OPERATIONS {
        return Err(bad!("expected up to {MAX_OPERATIONS} operations, not {}", uses.len()));
    }
    Ok(uses)
}

impl FormTable {
    pub fn row(&self, form: Form) -> &Row {
        &self.rows[form as usize]
    }

    /// Whether [`Self::set`] is the one to take this key.
    pub fn has_key(key: &str) -> bool {
        matches!(key.split('.').next(), Some("sets" | "forms"))
    }

    /// Sets `sets.NAME` or `forms.FORM.FIELD`.
    pub fn set(&mut self, key: &str, text: &str) -> Result<(), BadInput> {
        let with_key = |why| bad!("{key}: {why}");
        match key.split('.').collect::<Vec<_>>()[..] {
            ["sets", set] => {
                let mut pipes: Vec<String> =
                    words(text).map(name).collect::<Result<_, _>>().map_err(with_key)?;
                pipes.sort_unstable();
                pipes.dedup();
                if pipes.is_empty() || text.starts_with("a TOML") {
                    return Err(bad!("{key}: expected the names of its pipes, as in \"alu0 alu1\""));
                }
                self.sets.insert(name(set).map_err(with_key)?, pipes);
                Ok(())
            }
            ["forms", form, ref field @ ..] => {
                let names = Form::ALL.iter().map(|form| form.name());
                let index = names.clone().position(|known| known == form);
                let row = &mut self.rows[index.ok_or_else(|| BadInput::unknown("form", form, names))?];
                let [field] = field else {
                    return Err(bad!("forms.{form} is a table, as in {{ latency = 3 }}"));
                };
                Self::set_field(row, field, text).map_err(with_key)
            }
            _ => Err(bad!("expected sets.NAME or forms.FORM.FIELD, not {key}")),
        }
    }

    fn set_field(row: &mut Row, field: &str, text: &str) -> Result<(), BadInput> {
        match field {
            "latency" => row.latency = (0..=MAX_CYCLES).read(text)?,
            "pipes" => row.pipes = pipe_uses(text)?,
            "late" => row.late = Some((0..=MAX_CYCLES).read(text)?),
            "early" => row.early = (0..=MAX_CYCLES).read(text)?,
            "slots" => row.slots = (1..=64).read(text)?,
            "first" => row.is_first = truth(text)?,
            _ => return Err(BadInput::unknown("field", field, FIELDS)),
        }
        Ok(())
    }

    /// The pipes that any form uses. Those that are in the fewest sets come first, and an operation that has the
    /// choice takes them first.
    pub fn pipes(&self) -> Vec<&str> {
        let mut used: Vec<&str> = self.rows.iter().flat_map(|row| &row.pipes).map(|one| &*one.set).collect();
        used.sort_unstable();
        used.dedup();
        let mut sets_of = BTreeMap::<&str, usize>::new();
        for pipe in used.into_iter().filter_map(|set| self.sets.get(set)).flatten() {
            *sets_of.entry(pipe).or_default() += 1;
        }
        let mut pipes: Vec<&str> = sets_of.keys().copied().collect();
        pipes.sort_by_key(|pipe| sets_of[pipe]);
        pipes
    }

    /// The cycles from one instruction of a form to the next, if only its pipes limit them.
    pub fn interval(&self, form: Form) -> f64 {
        let uses = &self.row(form).pipes;
        let of_set = |set: &Vec<String>| {
            let lies_within = |other: &&PipeUse| self.sets[&other.set].iter().all(|pipe| set.contains(pipe));
            uses.iter().filter(lies_within).map(|one| one.cycles).sum::<u64>() as f64 / set.len() as f64
        };
        uses.iter().map(|one| of_set(&self.sets[&one.set])).fold(0.0, f64::max)
    }

    pub(super) fn check(&self) -> Result<(), Misfit> {
        for (form, row) in Form::ALL.iter().zip(&self.rows) {
            if let Some(unknown) = row.pipes.iter().find(|one| !self.sets.contains_key(&one.set)) {
                let key = format!("forms.{}.pipes", form.name());
                let why = BadInput::unknown("set", &unknown.set, self.sets.keys().map(String::as_str));
                return Err((vec![key.clone()], bad!("{key}: {why}")));
            }
        }
        let count = self.pipes().len();
        if count > MAX_PIPES {
            let keys = self.sets.keys().map(|set| format!("sets.{set}")).collect();
            return Err((keys, bad!("a modelled core has up to {MAX_PIPES} pipes, not {count}")));
        }
        Ok(())
    }
}
