//! The latency between each two cores, from `pingpong`.

use crate::{
    report::{Format, table::Table},
    targets::Session,
};
use anyhow::Result;
use baremeter_kernels::pingpong::KERNEL as PINGPONG;
use baremeter_pmu::event::CPU_CYCLES;
use baremeter_protocol::{placement::Cores, plan::Plan, program::Program, reading::Source};
use serde_json::{Value as Json, json};

pub struct Pair {
    pub cores: [usize; 2],
    /// In the first one's cycles, or why it could not be told.
    pub latency: Result<u64, String>,
}

/// Each two of the `chosen` cores. If that is only one, it and each other core that is `online`.
pub fn among(chosen: &[usize], online: &[usize]) -> Vec<[usize; 2]> {
    match *chosen {
        [one] => online.iter().filter(|&&other| other != one).map(|&other| [one, other]).collect(),
        _ => (1..)
            .zip(chosen)
            .flat_map(|(next, &one)| chosen[next..].iter().map(move |&other| [one, other]))
            .collect(),
    }
}

pub fn measure(session: &mut Session, cores: [usize; 2], repeat: u16) -> Result<Pair> {
    let plan = Plan {
        events: vec![CPU_CYCLES.into()],
        repeat: Some(repeat),
        cores: Cores::These(cores.into()),
        is_together: true,
        ..Plan::new(Program::BuiltIn(&PINGPONG))
    };
    let log = super::run_plan(session, plan)?;
    let latency = match (log.results.first(), &log.failure) {
        (Some(first), None) => first.count(CPU_CYCLES).map(|_| log.hand_over(first)),
        (_, failure) => failure.as_ref().map_or(Ok(None), |failure| Err(failure.to_string())),
    };
    let latency = latency.and_then(|cycles| Ok(cycles.ok_or("pingpong gave no result")?.round() as u64));
    Ok(Pair { cores, latency })
}

impl Pair {
    pub fn json(&self) -> Json {
        match &self.latency {
            Ok(cycles) => json!({"cores": self.cores, "latency": cycles}),
            Err(why) => json!({"cores": self.cores, "reason": why}),
        }
    }
}

/// A latency for people. Only silicon's is no estimate.
pub fn in_cycles(source: Source, cycles: impl std::fmt::Display) -> String {
    format!("{}{cycles} cycles", if source == Source::Hardware { "" } else { "~" })
}

pub fn page(source: Source, pairs: &[Pair], format: Format) -> String {
    let mut table = Table::of_numbers(vec!["between cores".into()], vec!["latency".into()]);
    let mut notes = Vec::new();
    for Pair { cores: [one, other], latency } in pairs {
        let shown = match latency {
            Ok(cycles) => in_cycles(source, cycles),
            Err(why) => {
                notes.push(format!("note: cores {one} and {other}: {why}"));
                "could not tell".into()
            }
        };
        table.push([format!("{one} and {other}").into(), shown.into()]);
    }
    table.page(&[], &notes, format)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pair_comes_once() {
        assert_eq!(among(&[0, 2, 3], &[0, 1, 2, 3]), [[0, 2], [0, 3], [2, 3]]);
        assert_eq!(among(&[1], &[0, 1, 2]), [[1, 0], [1, 2]]);
        assert!(among(&[0], &[0]).is_empty());
    }
}
