//! One way of adding a result's events up, as rows that are heaviest first.

use super::{places::short_location, table::Table};
use crate::places::{
    Annotation, Breakdown, By, Instruction, Place, Sources,
    sharing::Contended,
    stacks::{Function, Inclusive, is_any},
};
use serde_json::{Map, Value as Json, json};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

/// The characters of a source line that a table has room for.
const SOURCE_WIDTH: usize = 80;
/// The causes of refills come first among [`Annotation::CAUSES`].
const REFILL_CAUSES: usize = 4;
/// The row of `--by cacheline` that has all but the contended lines.
const UNCONTENDED: &str = "[the rest]";

/// What a row has besides a place.
#[derive(Default)]
enum Detail {
    #[default]
    None,
    Function(Inclusive),
    Caller {
        callee: String,
        calls: u64,
    },
    Stack(Vec<String>),
    Data(String),
    Line(Contended),
}

#[derive(Default)]
pub struct Row {
    place: Place,
    pub counts: Vec<i64>,
    /// Empty if it has none.
    causes: Vec<i64>,
    detail: Detail,
}

pub struct View<'a> {
    own: &'a Annotation,
    by: By,
    is_of_callers: bool,
    pub rows: Vec<Row>,
}

fn rows_of(breakdown: &Breakdown, causes: &Breakdown, by: By) -> Vec<Row> {
    let mut causes: BTreeMap<Place, Vec<i64>> = causes.heaviest_first(by).into_iter().collect();
    let row = |(place, counts)| Row {
        causes: causes.remove(&place).unwrap_or_default(),
        place,
        counts,
        ..Row::default()
    };
    breakdown.heaviest_first(by).into_iter().map(row).collect()
}

fn place_of(function: &Function) -> Place {
    Place { file: function.file.clone(), ..Place::named(&function.name) }
}

fn functions(own: &Annotation) -> Vec<Row> {
    let mut rows = rows_of(&own.breakdown, &own.causes, By::Function);
    let mut inclusive = own.stacks.as_ref().map(|stacks| stacks.inclusive()).unwrap_or_default();
    for row in &mut rows {
        row.detail = inclusive.remove(&Function::of(&row.place)).map_or(Detail::None, Detail::Function);
    }
    // These have caused nothing themselves.
    for (function, cost) in inclusive.into_iter().filter(|(_, cost)| is_any(&cost.counts)) {
        let counts = vec![0; own.events.len()];
        rows.push(Row {
            place: place_of(function),
            counts,
            detail: Detail::Function(cost),
            ..Row::default()
        });
    }
    rows
}

fn stacks(own: &Annotation) -> Vec<Row> {
    let flame = own.flame();
    let row = |index: usize| Row {
        place: Place::named(flame.name(index)),
        counts: flame.frames[index].2.clone(),
        detail: Detail::Stack(flame.stack(index).into_iter().map(String::from).collect()),
        ..Row::default()
    };
    (0..flame.frames.len()).filter(|&index| is_any(&flame.frames[index].2)).map(row).collect()
}

fn data(own: &Annotation) -> Vec<Row> {
    let rows = own.data.iter().flat_map(|data| rows_of(&data.breakdown, &data.causes, By::Function));
    rows.map(|row| Row { detail: Detail::Data(row.place.function), place: Place::default(), ..row }).collect()
}

fn cache_lines(own: &Annotation) -> Vec<Row> {
    let mut rest = own.breakdown.totals();
    let mut rows = Vec::new();
    for line in own.data.iter().flat_map(|data| &data.contended) {
        for (rest, count) in rest.iter_mut().zip(&line.counts) {
            *rest -= count;
        }
        rows.push(Row { counts: line.counts.clone(), detail: Detail::Line(line.clone()), ..Row::default() });
    }
    rows.sort_by_cached_key(|row| Reverse(row.counts.clone()));
    rows.push(Row { counts: rest, detail: Detail::Data(UNCONTENDED.into()), ..Row::default() });
    rows
}

/// A count of all the copies, as a value for one.
pub fn per_copy(count: i64, copies: u32) -> Json {
    let copies = i64::from(copies);
    if count % copies == 0 { (count / copies).into() } else { (count as f64 / copies as f64).into() }
}

/// The keys that say which place it is. Those that are not known are null.
pub fn describe(place: &Place, sources: &mut Sources) -> [(&'static str, Json); 6] {
    [
        ("function", json!(Some(&place.function).filter(|name| !name.is_empty()))),
        ("file", json!(place.file.as_ref().map(|file| file.to_string_lossy()))),
        ("line", json!(place.line)),
        ("address", json!(place.instruction.map(|at| at.address))),
        ("instruction", json!(place.instruction.map(Instruction::disassembly))),
        ("text", json!(sources.line(place))),
    ]
}

fn known_calls(calls: u64) -> Json {
    json!(Some(calls).filter(|&calls| calls > 0))
}

fn cores(numbers: &BTreeSet<usize>) -> String {
    numbers.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
}

/// Such as `queue.head (read by 0,1, written by 0)`.
fn fields_in_words(line: &Contended) -> Vec<String> {
    let mut all = Vec::new();
    for field in &line.fields {
        let uses = [("read", &field.readers), ("written", &field.writers)]
            .into_iter()
            .filter(|own| !own.1.is_empty());
        let uses: Vec<String> = uses.map(|(verb, by)| format!("{verb} by {}", cores(by))).collect();
        all.push(format!("{} ({})", field.name, uses.join(", ")));
    }
    all
}

impl<'a> View<'a> {
    pub fn new(own: &'a Annotation, by: By) -> Self {
        // A snippet's lines are its instructions.
        let by = if by == By::Line && own.copies > 1 { By::Instruction } else { by };
        let mut rows = match by {
            By::Function => functions(own),
            By::Line | By::Instruction => rows_of(&own.breakdown, &own.causes, by),
            By::Stack => stacks(own),
            By::Data => data(own),
            By::Cacheline => cache_lines(own),
        };
        if by == By::Stack {
            rows.sort_by_cached_key(|row| Reverse(row.counts.clone()));
        }
        Self { own, by, is_of_callers: false, rows }
    }

    /// The functions that call `wanted`, each with what those calls have caused. The most calls come first.
    pub fn of_callers(own: &'a Annotation, wanted: &str) -> Self {
        let edges = own.stacks.as_ref().map(|stacks| stacks.edges()).unwrap_or_default();
        let callees = own.stacks.as_ref().map(|stacks| stacks.matching(wanted)).unwrap_or_default();
        let mut sums: BTreeMap<(Place, &str), Inclusive> = BTreeMap::new();
        for edge in edges.iter().filter(|edge| callees.contains(edge.callee.name.as_str())) {
            let caller = edge.caller.map_or(Place::named("[harness]"), place_of);
            let sum = sums.entry((caller, &edge.callee.name));
            sum.and_modify(|sum| sum.add(&edge.cost)).or_insert_with(|| edge.cost.clone());
        }
        let mut sums: Vec<_> = sums.into_iter().collect();
        sums.sort_by_cached_key(|(_, cost)| Reverse((cost.calls, cost.counts.clone())));
        let row = |((place, callee), Inclusive { counts, calls }): ((Place, &str), Inclusive)| Row {
            place,
            counts,
            detail: Detail::Caller { callee: callee.into(), calls },
            ..Row::default()
        };
        Self { own, by: By::Function, is_of_callers: true, rows: sums.into_iter().map(row).collect() }
    }

    fn has_event(&self, start: &str) -> bool {
        self.own.breakdown.events.iter().any(|event| event.starts_with(start))
    }

    /// Those of a row's causes that explain an event which was counted.
    fn causes<'c>(&self, causes: &'c [i64]) -> impl Iterator<Item = (&'static str, i64)> + use<'c> {
        let is_explained = [self.has_event("L1D_CACHE_REFILL"), self.has_event("L1D_CACHE_WB")];
        let all = Annotation::CAUSES.into_iter().zip(causes.iter().copied()).enumerate();
        all.filter(move |(index, _)| is_explained[usize::from(*index >= REFILL_CAUSES)]).map(|own| own.1)
    }

    pub fn causes_json(&self, causes: &[i64]) -> Json {
        let own: Map<_, _> = self
            .causes(causes)
            .map(|(name, count)| (name.into(), per_copy(count, self.own.copies)))
            .collect();
        if own.is_empty() { Json::Null } else { own.into() }
    }

    /// A sentence on the refills, and one on the write-backs.
    pub fn why(&self) -> Vec<String> {
        let totals = self.own.causes.totals();
        let sentence = |(start, is_write_back): (&str, bool)| {
            let own = self
                .causes(&totals)
                .filter(|own| own.1 > 0 && own.0.starts_with("write_back_") == is_write_back);
            let words = |(name, count): (&str, i64)| {
                format!(
                    "{} {}",
                    per_copy(count, self.own.copies),
                    name.trim_start_matches("write_back_").replace('_', " ")
                )
            };
            let parts: Vec<String> = own.map(words).collect();
            (!parts.is_empty()).then(|| format!("{start}: {}.", parts.join(", ")))
        };
        [("Why L1D missed", false), ("Why L1D wrote lines back", true)]
            .into_iter()
            .filter_map(sentence)
            .collect()
    }

    /// The cause of most of a row's refills.
    fn main_cause(&self, row: &Row) -> Json {
        let refills = self.causes(&row.causes).filter(|own| own.1 > 0 && !own.0.starts_with("write_back_"));
        json!(refills.max_by_key(|own| own.1).map(|own| own.0.replace('_', " ")))
    }

    /// The columns at the right of a table.
    fn labels(&self, row: &Row, sources: &mut Sources) -> Vec<(&'static str, Json)> {
        let place = &row.place;
        let code = match place.instruction {
            Some(at) => Some(format!("{:#x}: {}", at.address, at.disassembly())),
            None => (sources.line(place))
                .map(|line| line.replace(char::is_control, " ").chars().take(SOURCE_WIDTH).collect()),
        };
        let function = ("function", json!(place.function));
        let location = ("place", json!(short_location(place)));
        match (&row.detail, self.by) {
            (Detail::Caller { callee, .. }, _) => {
                vec![("caller", function.1), location, ("callee", json!(callee))]
            }
            (Detail::Stack(stack), _) => vec![("stack", json!(stack.join(" > ")))],
            (Detail::Line(line), _) => {
                vec![("data", json!(format!("line {:#x}", line.address))), ("sharing", json!(line.sharing()))]
            }
            (Detail::Data(name), By::Cacheline) => vec![("data", json!(name)), ("sharing", Json::Null)],
            (Detail::Data(name), _) => vec![("data", json!(name))],
            (_, By::Function) => vec![function, location],
            _ => vec![function, location, ("code", json!(code))],
        }
    }

    /// The first `top` rows, and one for the rest. A function gets its inclusive count of so many events.
    pub fn table(&self, top: usize, inclusive_events: usize, sources: &mut Sources) -> Table {
        let own = self.own;
        let totals = own.breakdown.totals();
        let value =
            |event: usize, count: i64| json!(format!("{}{}", own.mark(event), per_copy(count, own.copies)));
        let has_stacks = self.by == By::Function && own.stacks.is_some();
        let has_calls = has_stacks && own.samples.is_none();
        let inclusive_events = if has_stacks && !self.is_of_callers { inclusive_events } else { 0 };
        let has_why = self.rows.iter().any(|row| !self.main_cause(row).is_null());
        let mut heads = Vec::new();
        for (index, event) in own.breakdown.events.iter().enumerate() {
            heads.extend([event.clone(), "share".into()]);
            heads.extend((index < inclusive_events).then(|| "inclusive".into()));
            heads.extend((index == 0 && has_calls).then(|| "calls".into()));
        }
        let numbers = |row: &Row| {
            let (inclusive, calls) = match &row.detail {
                Detail::Function(cost) => (Some(&cost.counts), cost.calls),
                Detail::Caller { calls, .. } => (None, *calls),
                _ => (None, 0),
            };
            let mut cells = Vec::new();
            for (index, (&count, &total)) in row.counts.iter().zip(&totals).enumerate() {
                let share = (total > 0).then(|| format!("{:.1}%", 100.0 * count as f64 / total as f64));
                cells.extend([value(index, count), json!(share)]);
                cells.extend(
                    (index < inclusive_events).then(|| json!(inclusive.map(|all| value(index, all[index])))),
                );
                cells.extend((index == 0 && has_calls).then(|| known_calls(calls)));
            }
            cells.extend(has_why.then(|| self.main_cause(row)));
            cells
        };
        let labels: Vec<&str> =
            self.rows.iter().take(1).flat_map(|row| self.labels(row, sources)).map(|own| own.0).collect();
        let texts: Vec<&str> = has_why.then_some("why").into_iter().chain(labels.iter().copied()).collect();
        let mut table = Table::of_numbers(Vec::new(), heads).followed_by(&texts);
        let (shown, rest) = self.rows.split_at(top.min(self.rows.len()));
        for row in shown {
            table
                .push(numbers(row).into_iter().chain(self.labels(row, sources).into_iter().map(|own| own.1)));
        }
        if !rest.is_empty() {
            let counts =
                (0..totals.len()).map(|event| rest.iter().map(|row| row.counts[event]).sum()).collect();
            let words = [json!(format!("{} more; see --top", rest.len()))]
                .into_iter()
                .chain(std::iter::repeat(Json::Null));
            table
                .push(numbers(&Row { counts, ..Row::default() }).into_iter().chain(words.take(labels.len())));
        }
        table
    }

    /// What stands under a table of `top` rows.
    pub fn remarks(&self, top: usize) -> Vec<String> {
        let mut lines = Vec::new();
        for row in self.rows.iter().take(top) {
            if let Detail::Line(line) = &row.detail {
                lines.push(format!("Line {:#x} has {} sharing:", line.address, line.sharing()));
                lines.extend(fields_in_words(line).into_iter().map(|field| format!("  {field}")));
            }
        }
        if self.by == By::Cacheline && self.rows.len() == 1 {
            lines.push("This core shares no line that any core writes.".into());
        }
        [lines, self.why()].concat()
    }

    pub fn by_event(&self, counts: &[i64]) -> Json {
        let values = counts.iter().map(|&count| per_copy(count, self.own.copies));
        self.own.breakdown.events.iter().cloned().zip(values).collect()
    }

    pub fn json(&self, row: &Row, sources: &mut Sources) -> Json {
        let mut keys = describe(&row.place, sources).to_vec();
        keys.extend([("events", self.by_event(&row.counts)), ("why", self.causes_json(&row.causes))]);
        match &row.detail {
            Detail::None => {}
            Detail::Function(cost) => {
                keys.extend([("inclusive", self.by_event(&cost.counts)), ("calls", known_calls(cost.calls))]);
            }
            Detail::Caller { callee, calls } => {
                keys.extend([("callee", json!(callee)), ("calls", known_calls(*calls))]);
            }
            Detail::Stack(stack) => keys.push(("stack", json!(stack))),
            Detail::Data(name) => keys.push(("data", json!(name))),
            Detail::Line(line) => {
                let fields = line.fields.iter().map(|field| {
                    json!({"data": field.name, "offset": field.offset, "readers": field.readers, "writers": field.writers})
                });
                keys.push(("address", json!(line.address)));
                keys.extend([("sharing", json!(line.sharing())), ("fields", fields.collect())]);
            }
        }
        keys.into_iter().filter(|key| !key.1.is_null()).collect()
    }

    /// The columns that CSV has for this kind of view, behind those that it has for all.
    pub fn more_csv_columns(by: By, is_of_callers: bool) -> &'static [&'static str] {
        match by {
            _ if is_of_callers => &["callee", "calls"],
            By::Function => &["inclusive", "calls"],
            By::Line | By::Instruction => &[],
            By::Stack => &["stack"],
            By::Data => &["data"],
            By::Cacheline => &["data", "sharing"],
        }
    }

    /// A row's place, and its cells under those columns for one event.
    pub fn csv_cells(&self, row: &Row, event: usize, sources: &mut Sources) -> ([Json; 6], Vec<Json>) {
        let mut place = describe(&row.place, sources).map(|field| field.1);
        let mut more = match &row.detail {
            Detail::None => Vec::new(),
            Detail::Function(cost) => {
                vec![per_copy(cost.counts[event], self.own.copies), known_calls(cost.calls)]
            }
            Detail::Caller { callee, calls } => vec![json!(callee), known_calls(*calls)],
            Detail::Stack(stack) => vec![json!(stack.join(";"))],
            Detail::Data(name) => vec![json!(name)],
            Detail::Line(line) => {
                place[3] = json!(line.address);
                vec![json!(fields_in_words(line).join("; ")), json!(line.sharing())]
            }
        };
        more.resize(Self::more_csv_columns(self.by, self.is_of_callers).len(), Json::Null);
        (place, more)
    }
}
