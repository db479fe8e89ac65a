//! Which instruction caused how many of each event, and the text in which the model tells the host.

use baremeter_pmu::event::Event;
use baremeter_protocol::{hypercall::Label, process::Regions};
use std::fmt;

/// What an instruction can wait for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wait {
    /// The result of another instruction that is no load.
    Register,
    Pipe,
    Memory,
    /// These are the front end's. The core has taken in as many instructions in a cycle as it can.
    #[default]
    Width,
    /// The target of a taken branch, or a line that has missed L1I.
    Fetch,
    Mispredict,
}

impl Wait {
    pub const COUNT: usize = Self::ALL.len();
    pub const ALL: [Self; 6] =
        [Self::Register, Self::Pipe, Self::Memory, Self::Width, Self::Fetch, Self::Mispredict];
}

/// Where one instruction's time went. It is all 0 unless cycles are counted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delays {
    pub runs: u64,
    /// In cycles, by [`Wait`].
    pub waits: [u64; Wait::COUNT],
    /// The number of a pipe in its [`Attribution`], and the cycles for which it held that.
    pub pipes: Vec<(u8, u64)>,
}

impl Delays {
    pub fn add_pipe(&mut self, pipe: u8, cycles: u64) {
        match self.pipes.iter_mut().find(|own| own.0 == pipe) {
            Some((_, sum)) => *sum += cycles,
            None => self.pipes.push((pipe, cycles)),
        }
    }

    pub fn add(&mut self, more: &Self) {
        self.runs += more.runs;
        for (sum, cycles) in self.waits.iter_mut().zip(more.waits) {
            *sum += cycles;
        }
        for &(pipe, cycles) in &more.pipes {
            self.add_pipe(pipe, cycles);
        }
    }

    fn numbers(&self) -> Vec<u64> {
        let pipes = self.pipes.iter().flat_map(|&(pipe, cycles)| [pipe.into(), cycles]);
        if *self == Self::default() {
            Vec::new()
        } else {
            [self.runs].into_iter().chain(self.waits).chain(pipes).collect()
        }
    }

    fn from_numbers(numbers: &[u64], pipe_count: usize) -> Option<Self> {
        let Some((&runs, rest)) = numbers.split_first() else { return Some(Self::default()) };
        let (&waits, rest) = rest.split_first_chunk()?;
        let (pipes, []) = rest.as_chunks() else { return None };
        let pipe = |&[pipe, cycles]: &[u64; 2]| (pipe < pipe_count as u64).then_some((pipe as u8, cycles));
        Some(Self { runs, waits, pipes: pipes.iter().map(pipe).collect::<Option<_>>()? })
    }
}

/// An instruction, with its count of each event of its [`Attribution`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub address: u64,
    pub opcode: u32,
    pub counts: Vec<u64>,
    pub delays: Delays,
}

/// What one core did in one sample, or in its whole life.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attribution {
    pub core: usize,
    /// `None` for a whole life.
    pub label: Option<Label>,
    /// Those of a Linux program that were open. A sample has an attribution for each set of them.
    pub regions: Regions,
    pub events: Vec<Event>,
    /// The names of the core's pipes.
    pub pipes: Vec<String>,
    pub sites: Vec<Site>,
}

/// A line with the pipes. Then lines of hexadecimal numbers: the core, the label, the regions in two halves and the
/// events; then one for each site; then `end`.
impl fmt::Display for Attribution {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "pipes {}", self.pipes.join(" "))?;
        write!(f, "{:x} {:x}", self.core, number_of(self.label))?;
        write!(f, " {:x} {:x}", self.regions as u64, self.regions >> 64)?;
        for event in &self.events {
            write!(f, " {:x}", event.0)?;
        }
        for Site { address, opcode, counts, delays } in &self.sites {
            write!(f, "\n{address:x} {opcode:x}")?;
            for count in counts.iter().chain(&delays.numbers()) {
                write!(f, " {count:x}")?;
            }
        }
        f.write_str(END)
    }
}

/// 0 for no label. Otherwise its low bit is set, the next is set for a baseline, and the rest are the pass.
fn number_of(label: Option<Label>) -> u64 {
    label.map_or(0, |label| u64::from(label.pass) << 2 | u64::from(label.is_baseline) << 1 | 1)
}

fn label_of(number: u64) -> Option<Option<Label>> {
    let label = Label { pass: (number >> 2).try_into().ok()?, is_baseline: number & 2 != 0 };
    Some((number != 0).then_some(label))
}

const END: &str = "\nend\n";

impl Attribution {
    /// Reads any number of them. `None` if the text is cut short or damaged.
    pub fn read_all(text: &str) -> Option<Vec<Self>> {
        text.split_inclusive(END).map(|one| Self::read(one.strip_suffix(END)?)).collect()
    }

    fn read(text: &str) -> Option<Self> {
        let (pipes, text) = text.strip_prefix("pipes ")?.split_once('\n')?;
        let pipes: Vec<String> = pipes.split_whitespace().map(String::from).collect();
        let mut lines = text.lines().map(|line| {
            let numbers = line.split(' ').map(|word| u64::from_str_radix(word, 16).ok());
            let numbers: Vec<u64> = numbers.collect::<Option<_>>()?;
            numbers.split_first_chunk::<2>().map(|(&start, rest)| (start, rest.to_vec()))
        });
        let ([core, label], rest) = lines.next()??;
        let (&[low, high], events) = rest.split_first_chunk()?;
        let site = |line: Option<([u64; 2], Vec<u64>)>| {
            let ([address, opcode], numbers) = line?;
            let (counts, rest) = numbers.split_at_checked(events.len())?;
            let delays = Delays::from_numbers(rest, pipes.len())?;
            Some(Site { address, opcode: opcode.try_into().ok()?, counts: counts.into(), delays })
        };
        Some(Self {
            core: core.try_into().ok()?,
            label: label_of(label)?,
            regions: Regions::from(high) << 64 | Regions::from(low),
            sites: lines.map(site).collect::<Option<_>>()?,
            events: events.iter().map(|&event| event.try_into().ok().map(Event)).collect::<Option<_>>()?,
            pipes,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, sample::Index};

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn the_text_reads_back_but_not_if_it_is_cut(sites: Vec<(u64, u32, [u64; 2])>, label: Option<(u8, bool)>, cut: Index) {
            let delays = |runs: u64| if runs.is_multiple_of(2) { Delays::default() } else { Delays { runs, waits: [runs; 6], pipes: vec![(1, runs)] } };
            let one = Attribution {
                core: 3,
                regions: 1 << 100 | 5,
                label: label.map(|(pass, is_baseline)| Label { pass, is_baseline }),
                events: vec![Event(3), Event(0x4005)],
                sites: sites.iter().map(|&(address, opcode, counts)| Site { address, opcode, counts: counts.into(), delays: delays(counts[0]) }).collect(),
                pipes: vec!["end".into(), "alu1".into()],
            };
            let text = one.to_string();
            prop_assert_eq!(Attribution::read_all(&text.repeat(2)), Some(vec![one.clone(), one]));
            prop_assert_eq!(Attribution::read_all(&text[..1 + cut.index(text.len() - 1)]), None);
        }
    }
}
