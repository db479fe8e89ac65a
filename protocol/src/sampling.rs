//! Sampling by the PMU's overflow interrupt: how often it comes, and how the firmware says where it came.
//!
//! The places are no part of the log. They are lines of the reply to `run`, each of which can be read by itself.

use crate::{
    input::{BadInput, size},
    process::Regions,
    transfer::{PIECE, decode, encode},
};
use alloc::{format, string::String, vec::Vec};
use core::{fmt, str::FromStr};
use serde::{Deserialize, Serialize};

/// Starts each line of places.
pub const SAMPLED: &str = "sampled ";
/// The most callers that a sample has. The outermost are left out.
pub const MAX_CALLERS: usize = 64;
/// Half as much again still fits a 32-bit counter, with its top bit set all the while.
pub const MAX_PERIOD: u64 = 1 << 30;

/// The mean number of events from one sample to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    /// The firmware chooses one for each event, from its count.
    Auto,
    Events(u64),
}

impl FromStr for Period {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        if text.eq_ignore_ascii_case("auto") {
            return Ok(Self::Auto);
        }
        let events = size(text).ok().filter(|events| (1..=MAX_PERIOD).contains(events));
        events.map(Self::Events).ok_or_else(|| bad!("a period is auto, or from 1 to {MAX_PERIOD} events"))
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Events(events) => events.fmt(f),
        }
    }
}

/// Where a core was when a counter overflowed. In order, neighbours have most of their callers in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stack {
    /// Those of a Linux program that were open.
    pub regions: Regions,
    /// The calls that the frame records lead back to, outermost first.
    pub callers: Vec<u64>,
    /// The call that the link register leads back to, if that is another. It is a caller of a function that has
    /// no frame record yet. In any other it is a call of the function's own, which has returned.
    pub link: Option<u64>,
    /// The instruction that was next.
    pub address: u64,
    pub opcode: u32,
    /// The number of the event.
    pub event: u16,
}

/// So many samples of one core had this stack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sampled {
    pub core: usize,
    pub stack: Stack,
    pub samples: u32,
}

/// In a line: how many callers it shares with the one before, the stack without those, and its samples.
type Entry = (u8, Stack, u32);

/// Gives `say` the lines for these stacks of one core, each with its number of samples.
pub fn write_lines(core: usize, stacks: impl IntoIterator<Item = (Stack, u32)>, mut say: impl FnMut(String)) {
    let mut end_line = |bytes: &[u8]| say(format!("{SAMPLED}{core} {}", encode(bytes)));
    let mut bytes = Vec::new();
    let mut last_callers = Vec::new();
    for (mut stack, samples) in stacks {
        let shared = stack.callers.iter().zip(&last_callers).take_while(|(own, last)| own == last).count();
        last_callers.clone_from(&stack.callers);
        stack.callers.drain(..shared);
        let entry: Entry = (shared as u8, stack, samples);
        bytes = postcard::to_extend(&entry, bytes).expect("a vector has room for anything");
        if bytes.len() >= PIECE / 2 {
            end_line(&core::mem::take(&mut bytes));
            last_callers.clear();
        }
    }
    if !bytes.is_empty() {
        end_line(&bytes);
    }
}

/// All places in a reply. `None` if a line of them makes no sense.
pub fn read_lines(reply: &str) -> Option<Vec<Sampled>> {
    let mut all = Vec::new();
    for line in reply.lines().filter_map(|line| line.strip_prefix(SAMPLED)) {
        let (core, text) = line.split_once(' ')?;
        let core = core.parse().ok()?;
        let bytes = decode(text).ok()?;
        let mut rest = &bytes[..];
        let mut last_callers = Vec::new();
        while !rest.is_empty() {
            let ((shared, mut stack, samples), after): (Entry, _) = postcard::take_from_bytes(rest).ok()?;
            rest = after;
            stack.callers = [last_callers.get(..shared.into())?, &stack.callers[..]].concat();
            last_callers.clone_from(&stack.callers);
            all.push(Sampled { core, stack, samples });
        }
    }
    Some(all)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*, sample::Index};

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn stacks_read_back_from_among_other_lines_and_a_changed_one_is_survived(
            stacks in vec((vec(0..3u64, 0..=MAX_CALLERS), any::<(u64, Option<u64>, u32)>()), 1..60),
            at: Index,
            new in b' '..=b'~',
        ) {
            let sampled = |(callers, (address, link, samples))| {
                Sampled { core: 5, stack: Stack { callers, link, address, ..Stack::default() }, samples }
            };
            let all: Vec<Sampled> = stacks.into_iter().map(sampled).collect();
            let mut reply = String::new();
            write_lines(5, all.iter().map(|own| (own.stack.clone(), own.samples)), |line| {
                reply += &format!("{line}\nsomething else\n");
            });
            prop_assert_eq!(read_lines(&reply), Some(all));
            let mut bytes = reply.into_bytes();
            *at.get_mut(&mut bytes) = new;
            let damaged = read_lines(str::from_utf8(&bytes).unwrap());
            prop_assert!(damaged.iter().flatten().all(|own| own.stack.callers.len() < PIECE));
        }
    }
}
