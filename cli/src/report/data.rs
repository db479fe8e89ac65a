//! Results for programs. A reading that has no value has no `value`.

use super::{Style, table::Table};
use crate::log::FailedPart;
use crate::{
    log::{Log, Measurement},
    metrics,
};
use baremeter_protocol::{
    plan::El,
    reading::{Reading, Value},
};
use serde_json::{Map, Value as Json, json};

const SCHEMA: u32 = 1;

/// The text of a JSON document.
pub fn json_text(document: &Json) -> String {
    format!("{document:#}\n")
}

pub(super) fn number(value: Value) -> Json {
    value
        .as_whole()
        .and_then(serde_json::Number::from_i128)
        .map_or_else(|| value.as_f64().into(), Json::Number)
}

fn reading(reading: &Reading) -> Json {
    let status = reading.status().into_str();
    match reading.summary() {
        Ok(summary) => {
            json!({"status": status, "value": number(summary.value), "min": number(summary.min), "max": number(summary.max)})
        }
        Err(reason) => json!({"status": status, "reason": reason}),
    }
}

fn result(log: &Log, result: &Measurement, style: &Style) -> Json {
    let heading = &result.heading;
    let parameters: Map<_, _> = result.arguments().map(|(name, value)| (name.into(), value.json())).collect();
    let mut events = Map::new();
    for (event, own) in &result.readings {
        let mut own = reading(own);
        if let Some(value) = style.divided(result, *event) {
            own["per"] = value.into();
        }
        events.insert(event.to_string(), own);
    }
    let metrics: Map<_, _> =
        metrics::of(result).map(|(metric, found)| (metric.key.into(), found.value.into())).collect();
    let mut document = json!({
        "kernel": heading.kernel, "params": parameters, "core": heading.core, "cpu": result.core.cpu,
        "el": u8::from(heading.el == El::Os), "cache": heading.cache_word(), "memory": heading.memory.into_str(),
        "repeat": heading.repeat, "copies": heading.copies, "events": events, "metrics": metrics,
        "notes": result.notes,
    });
    let known = [
        ("returned", json!(heading.returned)),
        ("bench", json!(result.bench.as_deref())),
        ("calls", json!(heading.calls)),
        ("built", json!(result.built.as_deref())),
        ("setup", json!(heading.setup)),
        ("warmup", json!(heading.warmup)),
        ("together", json!(Some(&heading.together).filter(|cores| !cores.is_empty()))),
        ("hand_over", json!(log.hand_over(result))),
    ];
    for (key, value) in known.into_iter().filter(|field| !field.1.is_null()) {
        document[key] = value;
    }
    document
}

pub fn json(log: &Log, style: &Style) -> Json {
    let cores = log.cores.iter().map(|core| {
        let caches = (1..).zip(&core.caches).map(|(level, c)| json!({"level": level, "size": c.size, "ways": c.ways, "line": c.line}));
        json!({
            "core": core.number, "cpu": core.cpu, "midr": core.midr.0, "mpidr": core.mpidr, "entry_el": core.entry,
            "pmu": core.pmu.to_string(), "counters": core.counters, "caches": caches.collect::<Json>(),
        })
    });
    let mut document = json!({
        "schema": SCHEMA,
        "source": log.source.into_str(),
        "results": log.results.iter().map(|own| result(log, own, style)).collect::<Json>(),
        "cores": cores.collect::<Json>(),
        "offline": log.offline.iter().map(|(core, reason)| json!({"core": core, "reason": reason})).collect::<Json>(),
    });
    if let Some(model) = &log.model {
        document["model"] =
            json!({"revision": model.revision, "settings": model.settings.iter().cloned().collect::<Json>()});
    }
    if log.is_joined {
        let failed = |part: &FailedPart| json!({"title": part.title, "bench": part.bench, "reason": part.failure.to_string()});
        document["failed"] = log.failed_parts.iter().map(failed).collect();
    }
    if let Some(name) = &style.per {
        document["per"] = name.as_str().into();
    }
    document
}

/// A row for each event of each result.
pub fn table(log: &Log, style: &Style) -> Table {
    let outcome: Vec<&str> = ["status", "value", "min", "max", "reason"]
        .into_iter()
        .chain(style.per.as_ref().map(|_| "per"))
        .collect();
    let of_suite = log.results.iter().any(|result| result.bench.is_some()).then_some("bench");
    let mut table = Table::new(
        &[
            &["source", "kernel", "params", "core", "cpu", "el", "cache", "memory", "event"],
            &outcome[..],
            of_suite.as_slice(),
        ]
        .concat(),
    );
    for own in &log.results {
        let head = result(log, own, style);
        for (event, _) in &own.readings {
            let start = [log.source.into_str().into(), head["kernel"].clone(), own.parameters().into()];
            let place = ["core", "cpu", "el", "cache", "memory"].map(|key| head[key].clone());
            let outcome = outcome.iter().map(|key| head["events"][event.to_string()][key].clone());
            table.push(
                start
                    .into_iter()
                    .chain(place)
                    .chain([event.to_string().into()])
                    .chain(outcome)
                    .chain(of_suite.map(|key| head[key].clone())),
            );
        }
    }
    table
}

impl Table {
    /// A JSON document with the rows, as objects, under `key`, and `extra` beside them.
    pub fn json(&self, key: &str, extra: impl IntoIterator<Item = (&'static str, Json)>) -> String {
        let mut document = json!({"schema": SCHEMA});
        for (name, value) in extra {
            document[name] = value;
        }
        document[key] = self.objects();
        json_text(&document)
    }
}
