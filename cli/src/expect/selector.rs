//! A section's heading, which says which results it is about: `chase`, or `chase size=4K core=1`.

use crate::{
    arguments::{Argument, Type},
    log::Measurement,
};
use baremeter_protocol::wire::Heading;
use baremeter_protocol::{
    input::{BadInput, assignment, number},
    plan::{CacheState, El, MemoryType},
};

pub struct Selector {
    pub text: String,
    pub kernel: String,
    /// Names and values, as [`properties`] writes them.
    conditions: Vec<(String, String)>,
}

/// Everything but its kernel that tells a result from others.
pub fn properties(result: &Measurement) -> Vec<(&str, String)> {
    let heading = &result.heading;
    let parameters = result.arguments().map(|(name, value)| (name, value.as_number()));
    let place = [("core", heading.core.to_string()), ("el", heading.el.to_string())];
    parameters
        .chain(place)
        .chain([("cache", heading.cache_word().into()), ("memory", heading.memory.to_string())])
        .chain([("cpu", result.core.cpu.to_lowercase())])
        .chain(result.bench.as_deref().map(|bench| ("bench", bench.into())))
        .collect()
}

fn condition(word: &str) -> Result<(String, String), BadInput> {
    let (name, value) = assignment(word)?;
    let name = name.to_ascii_lowercase();
    let value = match name.as_str() {
        "core" => number::<usize>(value)?.to_string(),
        "el" => value.parse::<El>()?.to_string(),
        "cpu" => value.to_lowercase(),
        "bench" => value.into(),
        "cache" if value == Heading::AS_FOUND => value.into(),
        "cache" => value.parse::<CacheState>()?.to_string(),
        "memory" => value.parse::<MemoryType>()?.to_string(),
        _ => Argument::of(&name, Type::of(&name).read(value)?).as_number(),
    };
    Ok((name, value))
}

impl Selector {
    pub fn new(text: &str) -> Result<Self, BadInput> {
        // With no condition it is all a name, if only one that no result has.
        let (kernel, words) = text.split_once(' ').filter(|_| text.contains('=')).unwrap_or((text, ""));
        let conditions = words.split_whitespace().map(condition).collect::<Result<_, _>>()?;
        Ok(Self { text: text.into(), kernel: kernel.into(), conditions })
    }

    /// Whether a result of its kernel, with these [`properties`], is one of its own.
    pub fn admits(&self, properties: &[(&str, String)]) -> bool {
        self.conditions
            .iter()
            .all(|(name, value)| properties.iter().any(|own| own.0 == name && own.1 == *value))
    }
}
