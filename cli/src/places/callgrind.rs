//! Callgrind's profile format, which KCachegrind and `callgrind_annotate` read. It has no call graph.

use super::Breakdown;
use std::collections::HashMap;

/// What Valgrind calls a file that it does not know.
const NO_FILE: &str = "???";

fn on_one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// A name is given once with a number, and by that number from then on. So no name is taken for one.
#[derive(Default)]
struct Names(HashMap<String, usize>);

impl Names {
    fn refer_to(&mut self, name: &str) -> String {
        let next = self.0.len() + 1;
        match *self.0.entry(name.into()).or_insert(next) {
            number if number == next => format!("({number}) {}", on_one_line(name)),
            number => format!("({number})"),
        }
    }
}

/// `about` is what was run. Each of the `remarks` starts with a word and a colon.
pub fn text(breakdown: &Breakdown, about: &str, remarks: &[String]) -> String {
    let mut lines = vec![
        "# callgrind format".into(),
        "version: 1".into(),
        format!("creator: baremeter {}", env!("CARGO_PKG_VERSION")),
        format!("cmd: {}", on_one_line(about)),
    ];
    lines.extend(remarks.iter().map(|remark| format!("desc: {}", on_one_line(remark))));
    lines.extend(["positions: instr line".into(), format!("events: {}", breakdown.events.join(" "))]);
    let numbers = |counts: &[i64]| counts.iter().map(i64::to_string).collect::<Vec<_>>().join(" ");
    let mut files = Names::default();
    let mut functions = Names::default();
    let mut last = None;
    let mut totals = vec![0; breakdown.events.len()];
    for (place, counts) in breakdown.places() {
        // Valgrind's reader stumbles over a file in which no line is known.
        let file = place.file.as_ref().filter(|_| place.line.is_some());
        if last.replace((&place.function, file)) != Some((&place.function, file)) {
            let file = file.map_or(NO_FILE.into(), |file| file.to_string_lossy());
            lines.push(format!("\nfl={}\nfn={}", files.refer_to(&file), functions.refer_to(&place.function)));
        }
        // The format has no sign. Only a snippet's instruction can count less in 2N copies than in N.
        let counts: Vec<i64> = counts.iter().map(|&count| count.max(0)).collect();
        for (total, count) in totals.iter_mut().zip(&counts) {
            *total += count;
        }
        let address = place.instruction.map_or(0, |at| at.address);
        let line = place.line.unwrap_or(0);
        lines.push(format!("{address:#x} {line} {}", numbers(&counts)));
    }
    lines.push(format!("\ntotals: {}\n", numbers(&totals)));
    lines.join("\n")
}
