//! The cores that we know by MIDR, and the event numbers that each implements.
//! PMCEID describes only 0x00-0x3F and 0x4000-0x403F; for the rest this table is the only source.

#[rustfmt::skip]
mod names;
#[rustfmt::skip]
mod numbers;

use crate::event::Event;
use core::fmt;

/// A value of MIDR_EL1. Shows as the core's name, or as implementer and part if we lack one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Midr(pub u32);

/// A core whose event list Arm publishes.
pub struct KnownCpu {
    pub name: &'static str,
    /// MIDR_EL1.PartNum; the implementer is Arm.
    pub part: u32,
    /// Runs of event numbers, first and last.
    events: &'static [(u16, u16)],
    /// Those that are not common events, and have a name.
    names: &'static [(u16, &'static str)],
}

#[rustfmt::skip]
pub const KNOWN: &[KnownCpu] = &[
    KnownCpu { name: "cortex-a53", part: 0xd03, events: numbers::A53, names: &[] },
    KnownCpu { name: "cortex-a55", part: 0xd05, events: numbers::A55, names: names::A55 },
    KnownCpu { name: "cortex-a57", part: 0xd07, events: numbers::A57, names: &[] },
    KnownCpu { name: "cortex-a72", part: 0xd08, events: numbers::A57, names: &[] },
    KnownCpu { name: "cortex-a76", part: 0xd0b, events: numbers::A76, names: &[] },
    KnownCpu { name: "neoverse-n1", part: 0xd0c, events: numbers::N1, names: &[] },
    KnownCpu { name: "neoverse-v1", part: 0xd40, events: numbers::V1, names: &[] },
    KnownCpu { name: "neoverse-n2", part: 0xd49, events: numbers::N2, names: &[] },
    KnownCpu { name: "neoverse-v2", part: 0xd4f, events: numbers::N2, names: &[] },
    KnownCpu { name: "cortex-a34", part: 0xd02, events: numbers::A34, names: &[] },
    KnownCpu { name: "cortex-a35", part: 0xd04, events: numbers::A35, names: &[] },
    KnownCpu { name: "cortex-a65", part: 0xd06, events: numbers::A65, names: names::A65 },
    KnownCpu { name: "cortex-a65ae", part: 0xd43, events: numbers::A65, names: names::A65 },
    KnownCpu { name: "cortex-a73", part: 0xd09, events: numbers::A73, names: names::A73 },
    KnownCpu { name: "cortex-a75", part: 0xd0a, events: numbers::A75, names: names::A75 },
    KnownCpu { name: "cortex-a76ae", part: 0xd0e, events: numbers::A76, names: &[] },
    KnownCpu { name: "cortex-a77", part: 0xd0d, events: numbers::A76, names: &[] },
    KnownCpu { name: "cortex-a78", part: 0xd41, events: numbers::A78, names: &[] },
    KnownCpu { name: "cortex-a78c", part: 0xd4b, events: numbers::A78, names: &[] },
    KnownCpu { name: "cortex-a510", part: 0xd46, events: numbers::A510, names: names::A510 },
    KnownCpu { name: "cortex-a520", part: 0xd80, events: numbers::A520, names: names::A520 },
    KnownCpu { name: "cortex-a710", part: 0xd47, events: numbers::A710, names: &[] },
    KnownCpu { name: "cortex-a715", part: 0xd4d, events: numbers::A715, names: &[] },
    KnownCpu { name: "cortex-a720", part: 0xd81, events: numbers::A720, names: names::A720 },
    KnownCpu { name: "cortex-x1", part: 0xd44, events: numbers::X1, names: &[] },
    KnownCpu { name: "cortex-x1c", part: 0xd4c, events: numbers::A78, names: &[] },
    KnownCpu { name: "cortex-x2", part: 0xd48, events: numbers::A710, names: &[] },
    KnownCpu { name: "cortex-x3", part: 0xd4e, events: numbers::N2, names: &[] },
    KnownCpu { name: "cortex-x4", part: 0xd82, events: numbers::X4, names: names::X4 },
    KnownCpu { name: "neoverse-e1", part: 0xd4a, events: numbers::A65, names: names::A65 },
    KnownCpu { name: "neoverse-n3", part: 0xd8e, events: numbers::N3, names: names::N3 },
    KnownCpu { name: "neoverse-v3", part: 0xd84, events: numbers::V3, names: names::V3 },
    KnownCpu { name: "neoverse-v3ae", part: 0xd83, events: numbers::V3, names: names::V3 },
];

impl KnownCpu {
    pub fn implements(&self, event: Event) -> bool {
        self.events.iter().any(|&(first, last)| (first..=last).contains(&event.0))
    }

    /// Every event that it implements, in order of number.
    pub fn events(&self) -> impl Iterator<Item = Event> + use<> {
        self.events.iter().flat_map(|&(first, last)| first..=last).map(Event)
    }

    /// Those that are not common events, with their names.
    pub fn own_events(&self) -> impl Iterator<Item = (Event, &'static str)> + Clone + use<> {
        self.names.iter().map(|&(number, name)| (Event(number), name))
    }
}

impl Midr {
    fn implementer_and_part(self) -> (u32, u32) {
        (self.0 >> 24, (self.0 >> 4) & 0xfff)
    }

    pub fn known(self) -> Option<&'static KnownCpu> {
        const ARM: u32 = 0x41;
        const MICROSOFTS_N2: (u32, u32) = (0x6d, 0xd49);
        let (implementer, part) = self.implementer_and_part();
        KNOWN
            .iter()
            .find(|cpu| cpu.part == part && (implementer == ARM || (implementer, part) == MICROSOFTS_N2))
    }
}

impl fmt::Display for Midr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (implementer, part) = self.implementer_and_part();
        match self.known() {
            Some(cpu) => f.write_str(cpu.name),
            None => write!(f, "cpu-{implementer:02x}-{part:03x}"),
        }
    }
}
