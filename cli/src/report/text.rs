//! Results for people, in the form of Arm's page.

use super::{Style, ratio, source_line};
use crate::{
    log::{Log, Measurement},
    metrics,
};
use baremeter_kernels::Kernel;
use baremeter_pmu::event::CPU_CYCLES;
use baremeter_protocol::{
    event::EventKey,
    input::Size,
    metric::{Kind, Metric},
    plan::{CacheState, MemoryType},
    wire::Core,
};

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
fn metric_lines(result: &Measurement) -> String {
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
            .map(|(metric, found)| format!("{} {}", metric.title, metric_value(metric, found)))
            .collect();
        format!("  {}{}\n", label(part[0].0), shown.join(", "))
    };
    lines.map(line).collect()
}

pub fn one(log: &Log, result: &Measurement, style: &Style) -> String {
    let mut text = format!("\n{}", result.title());
    if result.heading.copies > 1 {
        text += &format!(", per copy of {}", result.heading.copies);
    }
    if let Some(calls) = result.heading.calls {
        text += &format!(", over {calls} call{}", if calls == 1 { "" } else { "s" });
    }
    if result.heading.repeat > 1 {
        text += &format!(", median of {}", result.heading.repeat);
    }
    text += "\n";
    for (event, reading) in &result.readings {
        let spread = reading
            .summary()
            .ok()
            .filter(|s| s.min != s.max)
            .map(|s| format!(" from {} to {}", s.min, s.max));
        let arm = published(result, *event).map(|figure| format!(" Arm's N2: {figure}"));
        let per = style
            .divided(result, *event)
            .zip(style.per.as_ref())
            .map(|(value, name)| format!(" {} per {name}", ratio(value)));
        let line = format!(
            "{:COLUMN$}{}{}{}",
            format!("{event} is {reading}"),
            per.unwrap_or_default(),
            spread.unwrap_or_default(),
            arm.unwrap_or_default()
        );
        text += line.trim_end();
        text += "\n";
    }
    text += &metric_lines(result);
    if let Some(cycles) = log.hand_over(result) {
        text += &format!("  {}{cycles:.0} cycles from one core to the next\n", result.mark(CPU_CYCLES));
    }
    text.extend(style.answer(result).map(|answer| format!("  {answer}\n")));
    if let Some(status @ 1..) = result.heading.returned.filter(|_| result.heading.is_linux) {
        text += &format!("  exited with status {status}\n");
    }
    text.extend(result.notes.iter().map(|note| format!("  note: {note}\n")));
    text
}

/// The source, and the cores that were used or could not be.
pub fn head(log: &Log) -> Vec<String> {
    let used = log.cores.iter().filter(|core| log.results.iter().any(|result| *result.core == **core));
    let offline = log.offline.iter().map(|(core, why)| format!("core {core}: offline ({why})"));
    [source_line(log.source)].into_iter().chain(used.map(describe_core)).chain(offline).collect()
}

pub fn results(log: &Log, style: &Style) -> String {
    format!(
        "{}\n{}",
        head(log).join("\n"),
        log.results.iter().map(|result| one(log, result, style)).collect::<String>()
    )
}
