//! An event as the user asked for it. A name may mean another number on each core, or none.

use super::TopDown;
use baremeter_pmu::{
    cpu::{KNOWN, Midr},
    event::{Event, EventInfo, Shown, TABLE},
};
use core::fmt;

/// What a result is filed under: it shows as the user's name, or as its [`Event`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EventKey {
    /// A number, or any name of an event that is [`Shown::ByName`].
    Number(Event),
    /// One of [`Self::names`], or until it is [expanded](Self::expand), [`TopDown::GROUP`].
    Name(&'static str),
}

/// The common events that are shown by name only if they were asked for by it.
fn shown_by_number() -> impl Iterator<Item = &'static EventInfo> + Clone {
    TABLE.iter().filter(|info| info.shown == Shown::ByNumber)
}

impl EventKey {
    /// The names of the common events that are [`Shown::ByNumber`], and of every known core's own. Some come twice.
    pub fn names() -> impl Iterator<Item = &'static str> + Clone {
        let own = KNOWN.iter().flat_map(|cpu| cpu.own_events()).map(|(_, name)| name);
        shown_by_number().map(|info| info.name).chain(own)
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::names().find(|known| known.eq_ignore_ascii_case(name)).map(Self::Name)
    }

    /// Its number on this core. The core's own meaning of a name comes before the common one.
    pub fn on(self, core: Midr) -> Option<Event> {
        let name = match self {
            Self::Number(event) => return Some(event),
            Self::Name(name) => name,
        };
        let own = core.known().and_then(|cpu| cpu.own_events().find(|own| own.1 == name));
        own.map(|own| own.0)
            .or_else(|| shown_by_number().find(|info| info.name == name).map(|info| info.event))
    }

    /// The events that it stands for on this core: itself, unless it is a group.
    pub fn expand(self, core: Midr) -> impl Iterator<Item = Self> {
        let members = if self == Self::Name(TopDown::GROUP) { TopDown::events(core) } else { &[] };
        members.iter().map(move |&event| Self::naming(event, core)).chain(members.is_empty().then_some(self))
    }

    /// The key that asks for this number by its name on this core, if it has one.
    pub fn naming(event: Event, core: Midr) -> Self {
        let own = core.known().and_then(|cpu| cpu.own_events().find(|own| own.0 == event)).map(|own| own.1);
        let common = event.info().filter(|info| info.shown == Shown::ByNumber).map(|info| info.name);
        own.or(common).map_or(Self::Number(event), Self::Name)
    }
}

impl From<Event> for EventKey {
    fn from(event: Event) -> Self {
        Self::Number(event)
    }
}

impl fmt::Display for EventKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(event) => event.fmt(f),
            Self::Name(name) => f.write_str(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_each_cores_own_number() {
        let [a55, a65, n2, unknown] = [0x410f_d050, 0x410f_d060, 0x410f_d490, 0x510f_8000].map(Midr);
        let numbers = |name| {
            [a55, a65, n2, unknown].map(|core| EventKey::named(name).unwrap().on(core).map(|event| event.0))
        };
        assert_eq!(numbers("l3d_ws_mode"), [Some(0xc7), Some(0xc9), None, None]);
        assert_eq!(numbers("STALL_BACKEND_ST"), [Some(0xe8), Some(0x8168), Some(0x8168), Some(0x8168)]);
        assert_eq!(EventKey::naming(Event(0xe8), a55), EventKey::Name("STALL_BACKEND_ST"));
    }
}
