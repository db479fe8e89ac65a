//! The places that a log holds, for `diff`. They are JSON in printable ASCII, spread over `places` records.

use super::{Annotation, By, Sources, flame::Flame};
use baremeter_protocol::wire::CRC32;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// A sum of many counts must not overflow.
const MAX_COUNT: u64 = 1 << 56;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub function: String,
    pub file: Option<PathBuf>,
    pub line: Option<u32>,
    /// The CRC of its text, by which it is found again when it has moved. Logs get published, so they hold no source.
    pub crc: Option<u32>,
    pub counts: Vec<i64>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub events: Vec<String>,
    pub lines: Vec<Line>,
    pub stacks: Option<Flame>,
    /// The counts are estimated from samples.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_sampled: bool,
}

pub fn crc_of(text: &str) -> u32 {
    CRC32.checksum(text.as_bytes())
}

impl Stored {
    pub fn of(annotation: &Annotation, sources: &mut Sources) -> Self {
        let events = annotation.breakdown.events.clone();
        let lines = annotation.breakdown.heaviest_first(By::Line).into_iter().map(|(place, counts)| Line {
            crc: sources.line(&place).map(crc_of),
            function: place.function,
            file: place.file.map(|file| file.to_string_lossy().into_owned().into()),
            line: place.line,
            counts,
        });
        let stacks = annotation.stacks.is_some().then(|| annotation.flame());
        Self { lines: lines.collect(), stacks, events, is_sampled: annotation.samples.is_some() }
    }

    pub fn text(&self) -> String {
        let json = serde_json::to_string(self).expect("its keys and paths are text");
        let mut text = String::with_capacity(json.len());
        for unit in json.encode_utf16() {
            match char::from_u32(unit.into()) {
                Some(printable @ ' '..='~') => text.push(printable),
                _ => text += &format!("\\u{unit:04x}"),
            }
        }
        text
    }

    /// `None` if it makes no sense.
    pub fn read(text: &str) -> Option<Self> {
        let stored: Self = serde_json::from_str(text).ok()?;
        let count = stored.events.len();
        let mut counts = stored.lines.iter().flat_map(|line| &line.counts);
        let is_sound = stored.lines.iter().all(|line| line.counts.len() == count)
            && counts
                .try_fold(0u64, |sum, own| sum.checked_add(own.unsigned_abs()))
                .is_some_and(|sum| sum < MAX_COUNT)
            && stored.stacks.as_ref().is_none_or(|stacks| stacks.is_sound(count));
        is_sound.then_some(stored)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::flame::Frame, *};
    use proptest::{prelude::*, sample::Index};

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn any_name_reads_back_from_ascii_and_a_changed_byte_is_survived(name: String, at: Index, new in b' '..=b'~') {
            let line = Line { function: name.clone(), file: None, line: Some(3), crc: Some(7), counts: vec![5] };
            let frames = vec![Frame(None, 0, vec![2]), Frame(Some(0), 0, vec![3])];
            let stacks = Some(Flame { names: vec![name], frames });
            let stored = Stored { events: vec!["E".into()], lines: vec![line], stacks, is_sampled: true };
            let mut bytes = stored.text().into_bytes();
            prop_assert!(bytes.iter().all(|byte| (b' '..=b'~').contains(byte)));
            prop_assert_eq!(Stored::read(&stored.text()), Some(stored));
            *at.get_mut(&mut bytes) = new;
            if let Some(flame) = Stored::read(str::from_utf8(&bytes).unwrap()).and_then(|stored| stored.stacks) {
                prop_assert_eq!(flame.counterparts(&flame).len(), flame.totals(0).len());
            }
        }
    }
}
