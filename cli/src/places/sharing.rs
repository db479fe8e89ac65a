//! The cache lines that cores contend for, with who reads and who writes each field.

use super::{data::DataProfile, variables::Variables};
use baremeter_kernels::layout::LINE;
use std::collections::BTreeSet;

/// What one core has done with one line.
pub struct LineUse {
    /// The name of its data, for where it has no variable.
    name: String,
    /// A bit for each byte.
    pub read: u64,
    pub written: u64,
    pub counts: Vec<i64>,
}

impl LineUse {
    pub fn new(name: String, event_count: usize) -> Self {
        Self { name, read: 0, written: 0, counts: vec![0; event_count] }
    }

    fn used(&self) -> u64 {
        self.read | self.written
    }
}

#[derive(Clone)]
pub struct Field {
    pub name: String,
    /// Of its first byte that was used, in the line.
    pub offset: u64,
    pub readers: BTreeSet<usize>,
    pub writers: BTreeSet<usize>,
}

/// A line that one core writes and another uses.
#[derive(Clone)]
pub struct Contended {
    pub address: u64,
    pub fields: Vec<Field>,
    /// Some of the contention would go if its fields had lines of their own.
    pub is_false: bool,
    /// Those of the core whose profile has it.
    pub counts: Vec<i64>,
}

impl Contended {
    pub fn sharing(&self) -> &'static str {
        if self.is_false { "false" } else { "true" }
    }
}

/// Whether `writer` takes the line from `other` for bytes that do not concern it, or each writes bytes of its own.
/// A queue's two ends do the latter, even though each reads the other's index.
fn shares_falsely(writer: &LineUse, other: &LineUse) -> bool {
    let each_has_its_own = writer.written & !other.written != 0 && other.written & !writer.written != 0;
    each_has_its_own || writer.written & !other.used() != 0
}

fn fields(address: u64, uses: &[(usize, &LineUse)], variables: &Variables) -> Vec<Field> {
    let mut fields: Vec<Field> = Vec::new();
    let mut is_run_open = false;
    for offset in 0..LINE {
        let cores = |bytes: fn(&LineUse) -> u64| -> BTreeSet<usize> {
            uses.iter().filter(|(_, line)| bytes(line) >> offset & 1 == 1).map(|own| own.0).collect()
        };
        let readers = cores(|line| line.read);
        let writers = cores(|line| line.written);
        if readers.is_empty() && writers.is_empty() {
            is_run_open = false;
            continue;
        }
        let variable = variables.name_at(address + offset, true);
        // Where no field is known, bytes that the same cores use make one.
        let continues = |last: &&mut Field| match &variable {
            Some(name) => last.name == *name,
            None => is_run_open && (&last.readers, &last.writers) == (&readers, &writers),
        };
        if let Some(last) = fields.last_mut().filter(continues) {
            last.readers.extend(readers);
            last.writers.extend(writers);
        } else {
            is_run_open = variable.is_none();
            let name = variable.unwrap_or_else(|| format!("{}, byte {offset}", uses[0].1.name));
            fields.push(Field { name, offset, readers, writers });
        }
    }
    fields
}

/// Gives the profiles of cores that ran together their contended lines. Each comes with its core's number.
pub fn find_contention(cores: &mut [(usize, &mut DataProfile)]) {
    let written = cores.iter().flat_map(|(_, profile)| &profile.lines).filter(|(_, line)| line.written != 0);
    let addresses: BTreeSet<u64> = written.map(|(&address, _)| address).collect();
    for address in addresses {
        let uses: Vec<(usize, &LineUse)> =
            cores.iter().filter_map(|(core, profile)| Some((*core, profile.lines.get(&address)?))).collect();
        if uses.len() < 2 {
            continue;
        }
        let is_false = uses.iter().any(|&(core, writer)| {
            uses.iter().any(|&(other_core, other)| other_core != core && shares_falsely(writer, other))
        });
        let fields = fields(address, &uses, &cores[0].1.variables);
        for (_, profile) in cores.iter_mut() {
            if let Some(line) = profile.lines.get(&address) {
                let counts = line.counts.clone();
                profile.contended.push(Contended { address, fields: fields.clone(), is_false, counts });
            }
        }
    }
}
