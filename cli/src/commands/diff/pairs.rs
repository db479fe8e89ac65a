//! Finds each result of one log in the other.

use super::setup;
use crate::log::{Log, Measurement};
use std::collections::{HashMap, HashSet, VecDeque};

/// A result as each side has it.
pub struct Pair<'a> {
    pub title: String,
    pub before: Option<&'a Measurement>,
    pub after: Option<&'a Measurement>,
}

/// The benchmarks that have one kernel on each side. That is the same result, even if it has been renamed.
fn with_one_kernel(sides: [&[Measurement]; 2]) -> HashSet<&str> {
    let mut kernels = HashMap::new();
    let mut with_several = HashSet::new();
    for (side, results) in sides.into_iter().enumerate() {
        for result in results {
            let Some(bench) = result.bench.as_deref() else { continue };
            if *kernels.entry((bench, side)).or_insert(&result.heading.kernel) != &result.heading.kernel {
                with_several.insert(bench);
            }
        }
    }
    kernels.into_keys().map(|(bench, _)| bench).filter(|bench| !with_several.contains(bench)).collect()
}

/// Results of a suite go by their benchmark, their parameters and their core, and others by their whole title.
/// Where several are alike, they go in order. `targets` are all that the files hold, if either holds several.
pub fn pair_results<'a>(logs: [Option<&'a Log>; 2], targets: &[&Log]) -> Vec<Pair<'a>> {
    let [before, after] = logs.map(|log| log.map_or(&[][..], |log| &log.results));
    let renamable = with_one_kernel([before, after]);
    let key = |result: &Measurement| match result.bench.as_deref() {
        Some(bench) => {
            let kernel = if renamable.contains(bench) { "" } else { &result.heading.kernel };
            format!("{bench} {kernel} {} {}", result.parameters(), result.heading.core)
        }
        None => result.title(),
    };
    let mut descriptions = HashMap::new();
    let mut title = |side: usize, result: &Measurement| match logs[side].filter(|_| !targets.is_empty()) {
        Some(log) => {
            let target = descriptions
                .entry((side, result.heading.core))
                .or_insert_with(|| setup::describe_target(log, result, targets));
            format!("{} on {target}", result.title())
        }
        None => result.title(),
    };
    let mut waiting: HashMap<String, VecDeque<usize>> = HashMap::new();
    let mut pairs = Vec::new();
    for (index, result) in before.iter().enumerate() {
        waiting.entry(key(result)).or_default().push_back(index);
        pairs.push(Pair { title: title(0, result), before: Some(result), after: None });
    }
    for result in after {
        match waiting.get_mut(&key(result)).and_then(VecDeque::pop_front) {
            Some(index) => pairs[index].after = Some(result),
            None => pairs.push(Pair { title: title(1, result), before: None, after: Some(result) }),
        }
    }
    pairs
}
