//! All of a log's results in one table, laid out to compare what differs between them.

use super::{MEANING_OF_MARK, Style, ratio, table::Table, text};
use crate::{
    distinct::distinct,
    log::{Log, Measurement},
    metrics,
};
use baremeter_protocol::{
    event::EventKey,
    metric::{Kind, METRICS},
    reading::Status,
};

/// Everything but its kernel that tells a result from others, by name.
fn settings(result: &Measurement) -> Vec<(String, String)> {
    let heading = &result.heading;
    let parameters = result.arguments().map(|(name, value)| (name.into(), value.to_string()));
    let others = [
        ("core", Some(heading.core.to_string())),
        ("together", result.company()),
        ("el", Some(heading.el.to_string())),
        ("cache", Some(heading.cache_word().into())),
        ("memory", Some(heading.memory.to_string())),
        ("warmup", heading.warmup.map(|calls| calls.to_string())),
        ("setup", heading.setup.clone()),
    ];
    parameters.chain(others.into_iter().filter_map(|(name, value)| Some((name.into(), value?)))).collect()
}

fn words(settings: &[(String, String)]) -> impl Iterator<Item = String> {
    settings.iter().map(|(name, value)| format!("{name}={value}"))
}

/// Each note once, with the kernel that it is about.
pub fn notes(log: &Log) -> Vec<String> {
    let of = |result: &Measurement| {
        result.notes.iter().map(|note| format!("note: {}: {note}", result.label())).collect::<Vec<_>>()
    };
    distinct(log.results.iter().flat_map(of))
}

/// CSV has fixed columns, and none of them is for notes. So they go to standard error.
pub(super) fn tell_notes(log: &Log) {
    for note in notes(log) {
        tell!("{note}");
    }
}

/// The value, and beside it the value divided by `--per`. Both are empty if it was not asked for.
pub(super) fn cells(style: &Style, result: Option<&Measurement>, event: EventKey) -> Vec<String> {
    let reading = result.and_then(|result| result.reading(event));
    let mark = result.map_or("", |result| result.mark(event));
    let value = reading.map(|reading| {
        reading.value().map_or(reading.status().to_string(), |value| format!("{mark}{value}"))
    });
    let divided =
        style.per.as_ref().map(|_| Some(format!("{mark}{}", ratio(style.divided(result?, event)?))));
    [value].into_iter().chain(divided).map(Option::unwrap_or_default).collect()
}

pub(super) fn headings(style: &Style, names: impl IntoIterator<Item = String>) -> Vec<String> {
    names
        .into_iter()
        .flat_map(|name| [name].into_iter().chain(style.per.iter().map(|per| format!("per {per}"))))
        .collect()
}

/// A row for each setting of what varies, with that row's result of each kernel.
type Points<'a> = Vec<(Vec<String>, Vec<Option<&'a Measurement>>)>;

fn points<'a>(log: &'a Log, kernels: &[&str], varying: &[String]) -> Points<'a> {
    let mut points: Points = Vec::new();
    for result in &log.results {
        let own = settings(result);
        let value = |name: &String| {
            own.iter().find(|setting| setting.0 == *name).map(|setting| setting.1.clone()).unwrap_or_default()
        };
        let key: Vec<String> = varying.iter().map(value).collect();
        let column = kernels.iter().position(|kernel| *kernel == result.heading.kernel).unwrap_or_default();
        // A kernel that was measured twice at one point gets a second row.
        let row = points
            .iter()
            .position(|(known, results)| results[column].is_none() && *known == key)
            .unwrap_or_else(|| {
                points.push((key, vec![None; kernels.len()]));
                points.len() - 1
            });
        points[row].1[column] = Some(result);
    }
    points
}

/// Why an event has no value, what the marks mean, each `x0` if the user has asked, and the notes.
pub(super) fn remarks_below(log: &Log, style: &Style) -> Vec<String> {
    let mut readings = log.results.iter().flat_map(|result| &result.readings);
    let reasons = readings
        .clone()
        .filter(|(_, reading)| reading.value().is_none())
        .map(|(event, reading)| format!("{event} is {reading}"));
    let mut below = distinct(reasons);
    if readings.any(|(_, reading)| reading.status() == Status::Estimated) {
        below.push(MEANING_OF_MARK.into());
    }
    for result in log.results.iter().filter(|_| style.show_x0) {
        below.extend(style.answer(result).map(|answer| format!("{} {answer}", result.title())));
    }
    [below, notes(log)].concat()
}

pub fn results(log: &Log, style: &Style) -> String {
    let events = distinct(log.results.iter().flat_map(|result| &result.readings).map(|reading| reading.0));
    let kernels = distinct(log.results.iter().map(|result| result.heading.kernel.as_str()));
    let all: Vec<_> = log.results.iter().map(settings).collect();
    let (common, varying): (Vec<_>, Vec<_>) =
        distinct(all.concat()).into_iter().partition(|setting| all.iter().all(|own| own.contains(setting)));
    let varying = distinct(varying.into_iter().map(|setting| setting.0));
    let mut shared: Vec<String> = words(&common).collect();
    let row = |labels: Vec<String>, cells: Vec<Vec<String>>| {
        labels.into_iter().chain(cells.concat()).map(Into::into)
    };
    let mut table;
    if kernels.len() == log.results.len() {
        // Each kernel once: a column for each.
        let title = |(result, own): (&Measurement, &Vec<_>)| {
            let own: Vec<_> = own.iter().filter(|setting| !common.contains(setting)).cloned().collect();
            [result.heading.kernel.clone()].into_iter().chain(words(&own)).collect::<Vec<_>>().join(" ")
        };
        table =
            Table::of_numbers(vec!["event".into()], headings(style, log.results.iter().zip(&all).map(title)));
        for &event in &events {
            table.push(row(
                vec![event.to_string()],
                log.results.iter().map(|result| cells(style, Some(result), event)).collect(),
            ));
        }
        // These shares are what their events were asked for, and mean little one by one.
        for metric in METRICS.iter().filter(|metric| matches!(metric.kind, Kind::TopDown | Kind::Mix)) {
            let shown =
                |result| metrics::value(metric, result).ok().map(|found| text::metric_value(metric, &found));
            let values: Vec<_> = log.results.iter().map(shown).collect();
            let cell = |value: Option<String>| {
                [value.unwrap_or_default()]
                    .into_iter()
                    .chain(style.per.iter().map(|_| String::new()))
                    .collect()
            };
            if values.iter().any(Option::is_some) {
                table.push(row(vec![metric.key.into()], values.into_iter().map(cell).collect()));
            }
        }
    } else if let [kernel] = kernels[..] {
        // One kernel at several points: a column for each event.
        shared.insert(0, kernel.into());
        table = Table::of_numbers(varying.clone(), headings(style, events.iter().map(EventKey::to_string)));
        for (key, results) in points(log, &kernels, &varying) {
            table.push(row(key, events.iter().map(|&event| cells(style, results[0], event)).collect()));
        }
    } else {
        let points = points(log, &kernels, &varying);
        table = Table::of_numbers(
            [vec!["event".into()], varying].concat(),
            headings(style, kernels.iter().map(|&name| name.into())),
        );
        for (&event, (key, results)) in
            events.iter().flat_map(|event| points.iter().map(move |point| (event, point)))
        {
            let labels = [event.to_string()].into_iter().chain(key.iter().cloned()).collect();
            table.push(row(labels, results.iter().map(|&result| cells(style, result, event)).collect()));
        }
    }
    table.page(&[text::head(log), vec![shared.join(" ")]].concat(), &remarks_below(log, style), style.format)
}
