//! Callgrind's profile format, which KCachegrind and `callgrind_annotate` read.

use super::{
    Annotation, Breakdown,
    stacks::{Edge, Function, Inclusive},
};
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::Path,
};

/// What Valgrind calls a file that it does not know.
const NO_FILE: &str = "???";
/// It calls the outermost functions. Valgrind's reader adds up a function's calls for its inclusive count, so one
/// that only calls itself would otherwise get none.
const ROOT: &str = "[root]";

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

#[derive(Default)]
struct Writer<'a> {
    lines: Vec<String>,
    files: Names,
    functions: Names,
    /// Valgrind's reader stumbles over a file in which no line is known, so any other has no name.
    files_with_lines: HashSet<&'a Path>,
    current: Option<Function>,
}

impl Writer<'_> {
    fn names(&mut self, function: &Function) -> [String; 2] {
        let file = function.file.as_deref().filter(|file| self.files_with_lines.contains(file));
        let file = file.map_or(NO_FILE.into(), Path::to_string_lossy);
        [self.files.refer_to(&file), self.functions.refer_to(&function.name)]
    }

    fn go_to(&mut self, function: Function) {
        if self.current.as_ref() != Some(&function) {
            let [file, name] = self.names(&function);
            self.lines.push(format!("\nfl={file}\nfn={name}"));
            self.current = Some(function);
        }
    }
}

/// The format has no sign. Only a snippet's instruction can count less in 2N copies than in N.
fn numbers(counts: &[i64]) -> String {
    counts.iter().map(|&count| count.max(0).to_string()).collect::<Vec<_>>().join(" ")
}

/// The calls of all annotations, with their counts of these events. There are none if one lacks its stacks.
fn calls<'a>(
    annotations: &'a [Annotation],
    events: &[String],
) -> BTreeMap<(Option<&'a Function>, Option<u32>, &'a Function), Inclusive> {
    let mut all = BTreeMap::new();
    for annotation in annotations {
        let Some(stacks) = &annotation.stacks else { return BTreeMap::new() };
        let columns = annotation.columns_of(events);
        for Edge { caller, line, callee, cost } in stacks.edges() {
            let cost =
                Inclusive { counts: columns.iter().map(|&column| cost.counts[column]).collect(), ..cost };
            all.entry((caller, line, callee))
                .and_modify(|sum: &mut Inclusive| sum.add(&cost))
                .or_insert(cost);
        }
    }
    all
}

/// The sum of some annotations. Each of the `remarks` starts with a word and a colon.
pub fn text(annotations: &[Annotation], remarks: &[String]) -> String {
    let mut breakdown = Breakdown::new(Annotation::common_events(annotations));
    for own in annotations {
        breakdown.merge(&own.breakdown);
    }
    let titles: Vec<&str> = annotations.iter().map(|own| own.title.as_str()).collect();
    let estimated =
        breakdown.events.iter().filter(|event| annotations.iter().any(|own| own.estimates(event)));
    let remarks = remarks.iter().cloned().chain(estimated.map(|event| format!("estimated: {event}")));
    let with_lines = breakdown.places().filter(|(place, _)| place.line.is_some());
    let mut writer = Writer {
        files_with_lines: with_lines.filter_map(|(place, _)| place.file.as_deref()).collect(),
        lines: vec![
            "# callgrind format".into(),
            "version: 1".into(),
            format!("creator: baremeter {}", env!("CARGO_PKG_VERSION")),
            format!("cmd: {}", on_one_line(&titles.join("; "))),
        ],
        ..Writer::default()
    };
    writer.lines.extend(remarks.map(|remark| format!("desc: {}", on_one_line(&remark))));
    writer.lines.extend(["positions: instr line".into(), format!("events: {}", breakdown.events.join(" "))]);
    let mut totals = vec![0; breakdown.events.len()];
    for (place, counts) in breakdown.places() {
        writer.go_to(Function::of(place));
        for (total, &count) in totals.iter_mut().zip(counts) {
            *total += count.max(0);
        }
        let address = place.instruction.map_or(0, |at| at.address);
        writer.lines.push(format!("{address:#x} {} {}", place.line.unwrap_or(0), numbers(counts)));
    }
    for ((caller, line, callee), cost) in calls(annotations, &breakdown.events) {
        writer.go_to(caller.cloned().unwrap_or(Function { name: ROOT.into(), file: None }));
        let [file, name] = writer.names(callee);
        // Readers take a call that was made 0 times for the caller's own cost, so inlined code is called once.
        writer.lines.push(format!("cfl={file}\ncfn={name}\ncalls={} 0x0 0", cost.calls.max(1)));
        writer.lines.push(format!("0x0 {} {}", line.unwrap_or(0), numbers(&cost.counts)));
    }
    writer.lines.push(format!("\ntotals: {}\n", numbers(&totals)));
    writer.lines.join("\n")
}
