//! What differs between two logs besides their counts, and so may explain those.

use crate::{
    arguments::Argument,
    log::{Log, Measurement},
};
use baremeter_protocol::{reading::Source, wire::Core};
use serde_json::{Value as Json, json};
use std::{collections::HashSet, fmt};

const SETTING: &str = "the model's setting ";

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SetupDifference {
    what: String,
    /// `None` where a log is too old to say.
    values: [Option<String>; 2],
    /// Counts from the two cannot be held against each other.
    pub is_decisive: bool,
}

impl SetupDifference {
    pub fn json(&self) -> Json {
        json!({"what": self.what, "before": self.values[0], "after": self.values[1]})
    }
}

impl fmt::Display for SetupDifference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [before, after] = self.values.each_ref().map(|value| value.as_deref().unwrap_or("not recorded"));
        write!(f, "The logs differ in {}: {before}, then {after}.", self.what)
    }
}

/// An earlier release may not have known the core by name.
fn name(core: &Core) -> String {
    if core.cpu.starts_with("cpu-") { core.midr.to_string() } else { core.cpu.clone() }
}

fn geometry(core: &Core) -> String {
    (1..).zip(&core.caches).map(|(level, cache)| format!("L{level} {cache}")).collect::<Vec<_>>().join(" ")
}

pub fn differences(logs: [&Log; 2]) -> Vec<SetupDifference> {
    let mut found = Vec::new();
    let mut compare = |what: String, values: [Option<String>; 2], matters: bool| {
        if values[0] != values[1] {
            found.push(SetupDifference {
                what,
                is_decisive: matters && values.iter().all(Option::is_some),
                values,
            });
        }
    };
    compare("source".into(), logs.map(|log| Some(log.source.to_string())), true);
    let is_used = |core: &&Core| {
        logs.iter().all(|log| log.results.iter().any(|result| result.heading.core == core.number))
    };
    for number in logs[0].cores.iter().filter(is_used).map(|core| core.number) {
        compare(format!("core {number}"), logs.map(|log| Some(name(log.core(number)))), true);
        compare(
            format!("the cache geometry of core {number}"),
            logs.map(|log| Some(geometry(log.core(number)))),
            true,
        );
    }
    if logs.iter().all(|log| log.source == Source::Model) {
        let models = logs.map(|log| log.model.as_ref());
        compare("the model's revision".into(), models.map(|model| Some(model?.revision.to_string())), false);
        let mut names: Vec<&String> =
            models.iter().flatten().flat_map(|model| &model.settings).map(|setting| &setting.0).collect();
        names.sort();
        names.dedup();
        for name in names {
            let values = models
                .map(|model| Some(model?.settings.iter().find(|setting| setting.0 == *name)?.1.clone()));
            compare(format!("{SETTING}{name}"), values, true);
        }
    }
    found
}

/// Whether counts from the two can be held against each other.
pub fn is_one_target(logs: [&Log; 2]) -> bool {
    let is_alike = |core: &Core| {
        let other = logs[1].cores.iter().find(|other| other.number == core.number);
        other.is_none_or(|other| name(other) == name(core) && other.caches == core.caches)
    };
    logs[0].cores.iter().all(is_alike) && !differences(logs).iter().any(|difference| difference.is_decisive)
}

/// What tells a target from the others in one file.
pub fn describe_target(log: &Log, result: &Measurement, others: &[&Log]) -> String {
    let core = log.core(result.heading.core);
    let mut words = vec![name(core)];
    let namesakes = others.iter().filter(|other| other.cores.iter().any(|own| name(own) == words[0]));
    for difference in namesakes.flat_map(|other| differences([log, other])).collect::<Vec<_>>() {
        let [Some(own), _] = difference.values else { continue };
        let word = match difference.what.strip_prefix(SETTING) {
            Some(setting) => format!("{setting} {own}"),
            None => own,
        };
        if difference.is_decisive && !words.contains(&word) {
            words.push(word);
        }
    }
    words.join(", ")
}

/// How results that are compared were built and what they returned. Each kernel gets one remark of a kind.
pub fn result_differences<'a>(pairs: impl Iterator<Item = [&'a Measurement; 2]>) -> Vec<SetupDifference> {
    let mut found = Vec::new();
    let mut seen_builds = HashSet::new();
    let mut seen = HashSet::new();
    let mut remark = |what: String, values| found.push(SetupDifference { what, values, is_decisive: false });
    for results in pairs {
        let kernel = &results[1].heading.kernel;
        let builds = results.map(|result| result.built.as_deref());
        if builds[0] != builds[1] && seen_builds.insert(builds) {
            remark("the compiler or its flags".into(), builds.map(|build| build.map(String::from)));
        }
        let conditions = results.map(Measurement::conditions);
        if conditions[0] != conditions[1] && seen.insert(("conditions", kernel)) {
            remark(format!("how {} was run", results[1].label()), conditions.map(Some));
        }
        let copies = results.map(|result| result.heading.copies);
        if copies[0] != copies[1] && seen.insert(("copies", kernel)) {
            remark(format!("the copies of {kernel}"), copies.map(|copies| Some(copies.to_string())));
        }
        // What a snippet leaves in x0 is no answer.
        if let ([Some(before), Some(after)], [1, 1]) = (results.map(|result| result.heading.returned), copies)
            && before != after
            && seen.insert(("returned", kernel))
        {
            let values = [before, after].map(|value| Some(Argument::integer(value).to_string()));
            remark(format!("what {} returned", results[1].title()), values);
        }
    }
    found
}
