//! Results for people, in the form of Arm's page.

use super::{Style, ratio, source_line};
use crate::{
    log::{Log, Measurement},
    metrics,
    terminal::{DOUBTFUL, FAINT, HEADING, Screen},
};
use baremeter_kernels::Kernel;
use baremeter_pmu::event::CPU_CYCLES;
use baremeter_protocol::{
    event::EventKey,
    input::Size,
    metric::{Kind, Metric},
    plan::{CacheState, MemoryType},
    reading::{Reading, Status},
    wire::Core,
};
use textwrap::core::display_width;

/// Where remarks start on an event's line.
const COLUMN: usize = 34;

pub fn describe_core(core: &Core) -> String {
    let caches = (1..).zip(&core.caches).map(|(level, cache)| {
        format!(", L{level}{} {} {}-way", if level == 1 { "D" } else { "" }, Size(cache.size), cache.ways)
    });
    format!("core {}: {}{}", core.number, core.cpu, caches.collect::<String>())
}

/// The figure on Arm's page, where the result is of the same kernel, run in the same way.
fn published(result: &Measurement, event: EventKey) -> Option<u32> {
    let heading = &result.heading;
    let kernel = Kernel::find(&result.heading.kernel)?;
    let as_arm_ran_it = heading.parameters
        == [(kernel.main_parameter().name.into(), kernel.main_parameter().default)]
        && (heading.cache, heading.memory) == (Some(CacheState::Cold), MemoryType::Cacheable);
    kernel.published.iter().find(|figure| as_arm_ran_it && event == figure.0.into()).map(|figure| figure.1)
}

/// With `~` before an estimate.
pub fn metric_value(metric: &Metric, found: &metrics::Value) -> String {
    let (places, unit) = match metric.kind {
        Kind::Ratio => (4, ""),
        Kind::Rate => (2, ""),
        Kind::PerThousand => (1, ""),
        Kind::TopDown | Kind::Mix => (1, "%"),
    };
    format!("{}{:.places$}{unit}", if found.is_estimated { "~" } else { "" }, found.value)
}

/// A line for each family of metrics that the result has, and more where one would be too long.
fn metric_lines(result: &Measurement, screen: Screen) -> String {
    /// Keeps a name and its value on one line.
    const NO_BREAK: &str = "\u{a0}";
    const IN_A_LINE: usize = 5;
    let all: Vec<_> = metrics::of(result).collect();
    let label = |metric: &Metric| match metric.kind {
        Kind::TopDown => "top-down: ",
        Kind::Mix => "mix: ",
        _ => "",
    };
    let lines =
        all.chunk_by(|one, other| label(one.0) == label(other.0)).flat_map(|family| family.chunks(IN_A_LINE));
    let line = |part: &[(&Metric, metrics::Value)]| {
        let shown: Vec<_> = part
            .iter()
            .map(|(metric, found)| {
                format!("{} {}", metric.title, metric_value(metric, found)).replace(' ', NO_BREAK)
            })
            .collect();
        let line = format!("  {}{}", label(part[0].0), shown.join(", "));
        screen.sentence(&line).replace(NO_BREAK, " ") + "\n"
    };
    lines.map(line).collect()
}

fn heading(result: &Measurement, screen: Screen) -> String {
    let mut how = String::new();
    if result.heading.copies > 1 {
        how += &format!(", per copy of {}", result.heading.copies);
    }
    if let Some(calls) = result.heading.calls {
        how += &format!(", over {calls} call{}", if calls == 1 { "" } else { "s" });
    }
    if result.heading.repeat > 1 {
        how += &format!(", median of {}", result.heading.repeat);
    }
    screen.sentence(&(screen.paint(HEADING, &result.title()) + &screen.counts(&how)))
}

fn event_line(result: &Measurement, event: EventKey, reading: &Reading, style: &Style) -> String {
    let screen = style.format.screen();
    let summary = match reading.summary() {
        Ok(summary) => summary,
        Err(why) => {
            let status = screen.paint(DOUBTFUL, reading.status().into_str());
            return screen.sentence(&format!("{event} is {status} ({why})"));
        }
    };
    let mut line = format!("{event} is {}", screen.counts(&summary.value.to_string()));
    if reading.status() == Status::Estimated {
        line += &screen.paint(FAINT, " (estimated)");
    }
    let mut remarks = String::new();
    if let Some((value, name)) = style.divided(result, event).zip(style.per.as_ref()) {
        remarks += &format!(" {} per {name}", ratio(value));
    }
    if summary.min != summary.max {
        remarks += &format!(" from {} to {}", summary.min, summary.max);
    }
    if let Some(figure) = published(result, event) {
        remarks += &format!(" Arm's N2: {figure}");
    }
    if !remarks.is_empty() {
        line += &" ".repeat(COLUMN.saturating_sub(display_width(&line)));
        line += &screen.counts(&remarks);
    }
    screen.fit(&line, COLUMN + 1)
}

pub fn one(log: &Log, result: &Measurement, style: &Style) -> String {
    let screen = style.format.screen();
    let mut text = format!("\n{}\n", heading(result, screen));
    for (event, reading) in &result.readings {
        text += &event_line(result, *event, reading, style);
        text += "\n";
    }
    text += &metric_lines(result, screen);
    let mut remarks = Vec::new();
    if let Some(cycles) = log.hand_over(result) {
        let cycles = screen.counts(&format!("{}{cycles:.0}", result.mark(CPU_CYCLES)));
        remarks.push(format!("{cycles} cycles from one core to the next"));
    }
    remarks.extend(style.answer(result));
    if let Some(status @ 1..) = result.heading.returned.filter(|_| result.heading.is_linux) {
        remarks.push(format!("exited with status {status}"));
    }
    remarks.extend(result.notes.iter().map(|note| format!("note: {}", screen.counts(note))));
    for remark in remarks {
        text += &screen.sentence(&format!("  {remark}"));
        text += "\n";
    }
    text
}

/// The source, and the cores that were used or could not be.
pub fn head(log: &Log) -> Vec<String> {
    let used = log.cores.iter().filter(|core| log.results.iter().any(|result| *result.core == **core));
    let offline = log.offline.iter().map(|(core, why)| format!("core {core}: offline ({why})"));
    [source_line(log.source)].into_iter().chain(used.map(describe_core)).chain(offline).collect()
}

/// The same as text for standard output.
pub fn head_lines(log: &Log) -> String {
    head(log).iter().map(|line| Screen::stdout().sentence(line) + "\n").collect()
}

pub fn results(log: &Log, style: &Style) -> String {
    head_lines(log) + &log.results.iter().map(|result| one(log, result, style)).collect::<String>()
}
