//! The counts of every built-in core, as they were at the model's revision. `diff` tells users that a
//! count may have moved only when the revision has, so no count may change without it.
//!
//! These counts come from the model itself. They show a change, and other tests show what is right.

use crate::harness::*;
use baremeter_model::{REVISION, profile::built_in_names};
use serde_json::Value;
use std::{env, fs};

/// Set this to write the files anew, after raising the revision.
const UPDATE: &str = "BAREMETER_UPDATE_GOLDEN";

const WORKLOADS: [&str; 3] = [
    "stores write_eviction chase pages workloads.S -p size=256K",
    "workloads.S:scatter workloads.S:calls --cache warm --el 0",
    "sharing --together --core 0,1 -p rounds=50",
];

fn countable_events(core: &str) -> Vec<String> {
    let offers = measure(&format!("events --cpu {core}"));
    let has_value = |offer: &&Value| offer["status"] == "counted" || offer["status"] == "estimated";
    let offers = offers["events"].as_array().unwrap().iter().filter(has_value);
    offers.map(|offer| offer["event"].as_str().unwrap().to_owned()).collect()
}

/// A table with a row for each event, and a column for each result.
fn counts_of(core: &str) -> String {
    let folder = Folder::new();
    folder.write("workloads.S", include_str!("golden/workloads.S"));
    let events = countable_events(core);
    let mut results = Vec::new();
    for workload in WORKLOADS {
        let measured = folder.measure(&format!("run {workload} --cpu {core} -e {}", events.join(",")));
        results.extend(measured["results"].as_array().unwrap().clone());
    }
    let mut table = String::from("event");
    for result in &results {
        let [kernel, cache] = ["kernel", "cache"].map(|key| result[key].as_str().unwrap());
        table += &format!(",{kernel} {cache} on core {}", result["core"]);
    }
    for event in &events {
        table += &format!("\n{event}");
        for result in &results {
            table += &format!(",{}", result["events"][event]["value"]);
        }
    }
    table + "\n"
}

fn compare(cores: impl Iterator<Item = &'static str>) {
    let heading = format!("revision {REVISION}\n");
    for core in cores {
        let path = checkout(&format!("tests/golden/{core}.csv"));
        let stored = fs::read_to_string(&path).unwrap_or_default();
        let counts = counts_of(core);
        match stored.strip_prefix(&heading) {
            Some(stored) => {
                let changed: Vec<_> =
                    stored.lines().zip(counts.lines()).filter(|(was, is)| was != is).collect();
                assert!(
                    stored == counts,
                    "counts of {core} have changed; if that is meant, raise REVISION in model/src/lib.rs: {changed:#?}"
                );
            }
            None => {
                assert!(
                    env::var_os(UPDATE).is_some(),
                    "{core} has no counts of this revision; set {UPDATE}=1"
                );
                fs::write(path, heading.clone() + &counts).unwrap();
            }
        }
    }
}

#[test]
fn no_count_of_the_first_core_changes_unless_the_revision_does() {
    compare(built_in_names().take(1));
}

#[test]
#[ignore = "is long"]
fn no_count_of_another_core_changes_unless_the_revision_does_at_length() {
    compare(built_in_names().skip(1));
}
