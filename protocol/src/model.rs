//! What the model says of itself in the device tree's `/chosen`. The model writes it, and the firmware reads it.

use crate::{
    fdt::{self, Fdt},
    input::number,
    wire::Fields,
};
use alloc::{format, string::String, vec::Vec};
use baremeter_pmu::event::Event;
use core::fmt;

/// The names of the properties. The first two are lists of 32-bit event numbers.
const COUNTED: &str = "baremeter,model-counted";
const ESTIMATED: &str = "baremeter,model-estimated";
const SETUP: &str = "baremeter,model-setup";
/// One cell, which is 1 or 0.
const HIDES_SVE: &str = "baremeter,model-hides-sve";

/// A machine whose tree has this answers every [`Hypercall`](crate::hypercall::Hypercall).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModelInfo {
    pub setup: ModelSetup,
    pub counted: Vec<Event>,
    pub estimated: Vec<Event>,
    /// The emulator does not show the model the accesses of SVE instructions.
    pub hides_sve: bool,
}

/// What a log records of the model. Its core and caches are in the core records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModelSetup {
    /// Goes up whenever a release changes a count.
    pub revision: u32,
    /// Names and values, such as `prefetch` and `on`.
    pub settings: Vec<(String, String)>,
}

impl ModelInfo {
    /// `None` on any other machine.
    pub fn read(tree: Fdt) -> Option<Self> {
        let chosen = tree.root().child("chosen")?;
        let events = |name| {
            let cells = chosen.property(name)?.chunks_exact(4);
            Some(cells.map(|cell| Event(fdt::cells(cell) as u16)).collect())
        };
        let setup = ModelSetup::read(&Fields(chosen.text(SETUP)?))?;
        Some(Self {
            setup,
            counted: events(COUNTED)?,
            estimated: events(ESTIMATED)?,
            hides_sve: fdt::cells(chosen.property(HIDES_SVE)?) != 0,
        })
    }

    /// Each property's name and value.
    pub fn properties(&self) -> [(&'static str, Vec<u8>); 4] {
        let cells =
            |events: &[Event]| events.iter().flat_map(|event| u32::from(event.0).to_be_bytes()).collect();
        [
            (COUNTED, cells(&self.counted)),
            (ESTIMATED, cells(&self.estimated)),
            (SETUP, format!("{}\0", self.setup).into()),
            (HIDES_SVE, u32::from(self.hides_sve).to_be_bytes().into()),
        ]
    }

    /// Whether the model gives the event a value.
    pub fn has(&self, event: Event) -> bool {
        self.counted.contains(&event) || self.estimated.contains(&event)
    }
}

impl ModelSetup {
    /// The settings that a core from a file has: its name, and the slots in a cycle.
    pub const CORE_NAME: &str = "name";
    pub const WIDTH: &str = "width";

    pub fn setting(&self, name: &str) -> Option<&str> {
        self.settings.iter().find(|setting| setting.0 == name).map(|setting| &*setting.1)
    }

    pub(crate) fn read(fields: &Fields) -> Option<Self> {
        let settings =
            fields.get("settings").unwrap_or_default().split(',').filter_map(|pair| pair.split_once(':'));
        Some(Self {
            revision: number(fields.get("revision").ok()?).ok()?,
            settings: settings.map(|(name, value)| (name.into(), value.into())).collect(),
        })
    }
}

impl fmt::Display for ModelSetup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "revision={}", self.revision)?;
        for (index, (name, value)) in self.settings.iter().enumerate() {
            let separator = if index == 0 { " settings=" } else { "," };
            write!(f, "{separator}{name}:{value}")?;
        }
        Ok(())
    }
}
