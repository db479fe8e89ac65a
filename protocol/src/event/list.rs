//! A list of events as perf's `-e` takes it: `cycles,@l2,{l1d_cache,instructions}:u`.

use super::{Event, EventKey, GROUPS, MAX_EVENTS, TopDown};
use crate::input::BadInput;
use alloc::{vec, vec::Vec};
use baremeter_pmu::{cpu::Midr, driver::Levels};
use core::str::FromStr;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EventList {
    /// In order, without repeats.
    pub events: Vec<EventKey>,
    /// The sets that were in braces, and so must be counted at the same time. Each event is
    /// counted once, so sets that share one are joined.
    pub together: Vec<Vec<EventKey>>,
    /// What `:u` or `:k` asked for.
    pub levels: Option<Levels>,
}

/// Splits at the commas that are not inside `{…}` or `/…/`.
fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut in_braces = false;
    let mut in_slashes = false;
    let is_separator = move |c| {
        match c {
            '{' | '}' => in_braces = c == '{',
            '/' => in_slashes = !in_slashes,
            _ => {}
        }
        c == ',' && !in_braces && !in_slashes
    };
    list.split(is_separator).map(str::trim_ascii)
}

/// An item without its modifier, which follows a colon or a closing slash.
fn without_modifier(item: &str) -> (&str, &str) {
    let name = item.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    match name.strip_suffix(':') {
        Some(before) => (before, &item[name.len()..]),
        None if name.ends_with('/') && name.matches('/').count() == 2 => item.split_at(name.len()),
        None => (item, ""),
    }
}

fn add_new<T: Copy + PartialEq>(events: &mut Vec<T>, more: &[T]) {
    for event in more {
        if !events.contains(event) {
            events.push(*event);
        }
    }
}

impl EventList {
    fn modify(&mut self, modifier: &str) -> Result<(), BadInput> {
        let levels = match modifier {
            "" => return Ok(()),
            "u" => Levels::USER,
            "k" => Levels::OS,
            _ => {
                return Err(bad!("the modifier of an event is :u (EL0) or :k (EL1), not :{modifier}"));
            }
        };
        match self.levels.replace(levels) {
            Some(earlier) if earlier != levels => {
                Err(bad!("a kernel runs at one level, so :u and :k cannot be mixed"))
            }
            _ => Ok(()),
        }
    }

    /// The events of one item.
    fn read(&mut self, item: &str, may_have_braces: bool) -> Result<Vec<EventKey>, BadInput> {
        let (name, modifier) = without_modifier(item);
        self.modify(modifier)?;
        match name.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
            Some(inner) if may_have_braces => {
                let mut members = Vec::new();
                for member in items(inner) {
                    add_new(&mut members, &self.read(member, false)?);
                }
                self.keep_together(members.clone());
                Ok(members)
            }
            _ if name.contains(['{', '}']) => {
                Err(bad!("the braces in `{item}` must be one pair around some events"))
            }
            _ if name.eq_ignore_ascii_case(TopDown::GROUP) => Ok(vec![EventKey::Name(TopDown::GROUP)]),
            _ if name.starts_with('@') => {
                let found = GROUPS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
                let unknown = || BadInput::unknown("group", name, GROUPS.iter().map(|group| group.0));
                Ok(found.ok_or_else(unknown)?.1.iter().map(|&event| event.into()).collect())
            }
            _ => Ok(vec![name.parse()?]),
        }
    }

    fn keep_together(&mut self, mut members: Vec<EventKey>) {
        let overlapping: Vec<_> =
            self.together.extract_if(.., |set| set.iter().any(|event| members.contains(event))).collect();
        for set in overlapping.iter() {
            add_new(&mut members, set);
        }
        self.together.push(members);
    }
}

impl FromStr for EventList {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let mut list = Self::default();
        for item in items(text) {
            let events = list.read(item, true)?;
            add_new(&mut list.events, &events);
        }
        match list.events.len() {
            ..=MAX_EVENTS => Ok(list),
            count => Err(bad!("{count} events are too many; the limit is {MAX_EVENTS}")),
        }
    }
}

/// Reads a comma-separated list of events and groups, dropping repeats.
pub fn numbers_in(list: &str) -> Result<Vec<Event>, BadInput> {
    match list.parse()? {
        EventList { events, together, levels: None } if together.is_empty() => {
            let mut numbers = Vec::new();
            for key in events.into_iter().flat_map(|key| key.expand(Midr(0))) {
                add_new(&mut numbers, &[key.anywhere()?]);
            }
            Ok(numbers)
        }
        _ => Err(bad!("braces, :u and :k are only for a measurement's events")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_list_keeps_its_order_and_drops_repeats() {
        let events = numbers_in("cycles, instructions,@cycles");
        assert_eq!(events, Ok([0x11, 0x08, 0x23, 0x24].map(Event).to_vec()));
    }

    #[test]
    fn braces_that_share_an_event_are_joined_and_any_modifier_sets_the_level() {
        let list: EventList = "r1,{r2,cpu/event=3,long/u},{r4:u,r5},{r6, r2}:u".parse().unwrap();
        let key = |number| EventKey::Number(Event(number));
        assert_eq!(list.events, [1, 2, 3, 4, 5, 6].map(key));
        assert_eq!(list.together, [&[4, 5].map(key)[..], &[6, 2, 3].map(key)]);
        assert_eq!(list.levels, Some(Levels::USER));
    }

    #[test]
    fn a_wrong_list_says_what_is_wrong() {
        for (text, problem) in [
            ("r1:u,r2:k", "cannot be mixed"),
            ("cycles:pp", "not :pp"),
            ("{r1,r2", "one pair"),
            ("{r1,{r2}}", "one pair"),
            ("{}", "is empty"),
        ] {
            assert!(text.parse::<EventList>().is_err_and(|error| error.0.contains(problem)), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(4000))]

        #[test]
        fn each_event_of_any_list_is_in_at_most_one_set(text in "(r[1-4]|r[1-4],|@l2|cpu/|event=1|:u|[{},/:é ]){0,10}") {
            if let Ok(list) = text.parse::<EventList>() {
                let members = list.together.concat();
                prop_assert!(members.iter().all(|event| list.events.contains(event)));
                prop_assert!(list.events.iter().all(|event| members.iter().filter(|member| *member == event).count() <= 1));
            }
        }
    }
}
