//! What the host tells the plugin, as one argument of JSON.

use crate::{hints::Hints, profile::Profile};
use baremeter_monitor::{RAM_START, SIZE};
use baremeter_pmu::event::Event;
use baremeter_protocol::{bad, input::BadInput, model::ModelSetup};
use serde::{Deserialize, Serialize};

/// Starts every message of the plugin's.
pub const MESSAGE: &str = "modelled PMU: ";
/// The most RAM that a guest can have: line numbers are kept in 32 bits.
pub const MAX_RAM: u64 = 64 << 30;
/// The RAM that a guest has unless it needs more.
pub const USUAL_RAM: u64 = 256 << 20;

/// The plugin's one argument starts with this.
const ARGUMENT: &str = "config=";

/// Whose code the machine runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Guest {
    /// Our own firmware. It is offered shortcuts, and a [`crate::trace::Finding`] ends the run, since its
    /// log would otherwise have a wrong count.
    Harness,
    /// Anything else. A finding is a warning.
    Other,
}

/// Which events are put down to the instructions that cause them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Attribute {
    #[default]
    Nothing,
    /// Those that the counters count, in the samples that our firmware labels.
    Samples,
    /// These, from reset to power-off.
    Everything(#[serde(with = "event_numbers")] Vec<Event>),
}

/// The driver's crate has no features, so its `Event` cannot derive these.
pub(crate) mod event_numbers {
    use super::*;
    use serde::{Deserializer, Serializer};

    pub fn serialize<S: Serializer>(events: &[Event], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(events.iter().map(|event| event.0))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Event>, D::Error> {
        Ok(Vec::deserialize(deserializer)?.into_iter().map(Event).collect())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    pub profile: Profile,
    pub prefetch: bool,
    /// The guest's RAM. The monitor's lies above it.
    pub ram: u64,
    /// Where an ELF guest starts. An Image starts where the machine's boot stub says.
    pub entry: Option<u64>,
    pub guest: Guest,
    /// Code from this address up is not followed: it counts nothing, and leaves the caches as they are.
    pub ignore_from: Option<u64>,
    /// How many cores the machine has. The plugin takes the emulator's word for it.
    pub cores: usize,
    /// The emulator does not report the accesses of SVE instructions. The plugin finds that out too.
    pub hides_sve: bool,
    /// The host has a core to spare. Without one, following code on a second thread would only add work.
    pub has_spare_core: bool,
    pub attribute: Attribute,
    /// The file to which each [`crate::attribution::Attribution`] is appended.
    pub attribution_file: Option<String>,
    /// The hints are too large for an argument, so the plugin reads them from this file.
    pub hints_file: Option<String>,
    #[serde(skip)]
    pub hints: Hints,
    /// The descriptor of a socket on which the emulator can be told to raise an interrupt.
    pub interrupt_socket: Option<i32>,
    /// The descriptor of one on which the host says where the emulator has its GIC, when it is sent a byte.
    pub gic_socket: Option<i32>,
    /// The descriptor of the socket that the guest's UART writes to, if the model may write there too.
    pub console_socket: Option<i32>,
    /// The descriptor of one to which the instructions so far go four times a second, in eight little-endian bytes.
    pub progress_socket: Option<i32>,
}

impl Config {
    pub fn new(profile: Profile) -> Self {
        Self {
            profile,
            prefetch: true,
            ram: USUAL_RAM,
            entry: None,
            guest: Guest::Harness,
            ignore_from: None,
            cores: 1,
            hides_sve: false,
            has_spare_core: false,
            attribute: Attribute::Nothing,
            attribution_file: None,
            hints_file: None,
            hints: Hints::default(),
            interrupt_socket: None,
            gic_socket: None,
            console_socket: None,
            progress_socket: None,
        }
    }

    /// The physical address of the monitor.
    pub fn monitor(&self) -> u64 {
        RAM_START + self.ram
    }

    /// All of the machine's RAM.
    pub fn total_ram(&self) -> u64 {
        self.ram + SIZE
    }

    /// What a log records of the model, besides its core and its caches.
    pub fn setup(&self) -> ModelSetup {
        let prefetch = if self.prefetch { "on" } else { "off" };
        let checksum = self.profile.checksum;
        let figures = checksum.map_or("built-in".into(), |checksum| format!("{checksum:08x}"));
        let mut settings = vec![("prefetch".into(), prefetch.into()), ("figures".into(), figures)];
        if checksum.is_some() {
            settings.push((ModelSetup::CORE_NAME.into(), self.profile.name.clone()));
            settings.push((ModelSetup::WIDTH.into(), self.profile.timing.width.to_string()));
        }
        ModelSetup { revision: crate::REVISION, settings }
    }

    pub fn to_argument(&self) -> String {
        format!("{ARGUMENT}{}", serde_json::to_string(self).expect("no map has a key that is not text"))
    }

    pub fn from_argument(argument: &str) -> Result<Self, BadInput> {
        let json =
            argument.strip_prefix(ARGUMENT).ok_or_else(|| bad!("expected an argument {ARGUMENT}JSON"))?;
        serde_json::from_str(json).map_err(|error| bad!("{error}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_configuration_survives_its_argument() {
        let profile =
            Profile::from_file("a", "base = 'cortex-a55'\nl1d = { size = '48K', ways = 3 }").unwrap();
        let config = Config {
            profile,
            prefetch: false,
            ram: 1 << 30,
            entry: Some(1 << 31),
            guest: Guest::Other,
            ignore_from: Some(u64::MAX << 12),
            cores: 1,
            hides_sve: false,
            has_spare_core: true,
            attribute: Attribute::Everything(vec![Event(3), Event(0x4005)]),
            hints_file: Some("a,b".into()),
            hints: Hints::default(),
            attribution_file: Some("/a b/c=d".into()),
            interrupt_socket: Some(7),
            gic_socket: Some(9),
            console_socket: Some(8),
            progress_socket: Some(10),
        };
        assert_eq!(Config::from_argument(&config.to_argument()), Ok(config));
    }
}
