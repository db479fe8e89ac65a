//! The Bencher Metric Format: for each benchmark's name, the value of each measure.
//!
//! It has no field for a source or a status. So the source is in the name, an estimate is a measure of its
//! own, and what was not counted is left out.

use super::{data::number, json_text};
use crate::log::Log;
use baremeter_protocol::reading::Status;
use serde_json::{Map, json};

pub fn results(log: &Log) -> String {
    let mut benchmarks = Map::new();
    for result in &log.results {
        let mut measures = Map::new();
        for (event, reading) in &result.readings {
            let Ok(summary) = reading.summary() else { continue };
            let mark = if reading.status() == Status::Estimated { "-estimated" } else { "" };
            let slug = format!("{}{mark}", event.to_string().to_lowercase().replace('_', "-"));
            let values = json!({"value": number(summary.value), "lower_value": number(summary.min), "upper_value": number(summary.max)});
            measures.insert(slug, values);
        }
        // The name must not depend on what else was measured, since Bencher keeps a history under it.
        let name =
            format!("{} ({}) on {} [{}]", result.name(), result.conditions(), result.core.cpu, log.source);
        benchmarks.insert(name, measures.into());
    }
    json_text(&benchmarks.into())
}
