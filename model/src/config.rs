//! What the host tells the plugin, as `NAME=VALUE` arguments.

use crate::profile::Profile;
use baremeter_monitor::{RAM_START, SIZE};
use baremeter_pmu::event::Event;
use baremeter_protocol::{
    input::{BadInput, assignment, number},
    model::ModelSetup,
};

/// Starts every message of the plugin's.
pub const MESSAGE: &str = "modelled PMU: ";
/// The most RAM that a guest can have: line numbers are kept in 32 bits.
pub const MAX_RAM: u64 = 64 << 30;
/// What it has unless it needs more.
pub const USUAL_RAM: u64 = 256 << 20;

/// Which events are put down to the instructions that cause them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Attribute {
    #[default]
    Nothing,
    /// Those that the counters count, in the samples that our firmware labels.
    Samples,
    /// These, from reset to power-off.
    Everything(Vec<Event>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub profile: Profile,
    pub prefetch: bool,
    /// The guest's RAM. The monitor's lies above it.
    pub ram: u64,
    /// Where an ELF guest starts. An Image starts where the machine's boot stub says.
    pub entry: Option<u64>,
    /// A [`crate::trace::Finding`] ends the run; otherwise it is a warning.
    pub strict: bool,
    /// Code from this address up is not followed: it counts nothing, and leaves the caches as they are.
    pub ignore_from: Option<u64>,
    /// How many the machine has. The emulator says that itself, so it is not an argument.
    pub cores: usize,
    pub attribute: Attribute,
    /// The file to which each [`crate::attribution::Attribution`] is appended.
    pub attribution_file: Option<String>,
    /// The descriptor of a socket on which the emulator can be told to raise an interrupt.
    pub interrupt_socket: Option<i32>,
    /// The descriptor of one on which the host says where the emulator has its GIC, when it is sent a byte.
    pub gic_socket: Option<i32>,
    /// The descriptor of the socket that the guest's UART writes to, if the model may write there too.
    pub console_socket: Option<i32>,
}

impl Config {
    pub fn new(profile: Profile) -> Self {
        Self {
            profile,
            prefetch: true,
            ram: USUAL_RAM,
            entry: None,
            strict: true,
            ignore_from: None,
            cores: 1,
            attribute: Attribute::Nothing,
            attribution_file: None,
            interrupt_socket: None,
            gic_socket: None,
            console_socket: None,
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
        settings.extend(checksum.map(|_| (ModelSetup::CORE_NAME.into(), self.profile.name.clone())));
        settings.extend(checksum.map(|_| (ModelSetup::WIDTH.into(), self.profile.timing.width.to_string())));
        ModelSetup { revision: crate::REVISION, settings }
    }

    pub fn arguments(&self) -> Vec<String> {
        let Self { ref profile, prefetch, ram, entry, strict, interrupt_socket, .. } = *self;
        let mut arguments: Vec<_> =
            profile.figures().iter().map(|(key, text)| format!("{key}={text}")).collect();
        arguments.extend([
            format!("prefetch={}", u8::from(prefetch)),
            format!("ram={ram}"),
            format!("strict={}", u8::from(strict)),
        ]);
        arguments.extend(entry.map(|entry| format!("entry={entry}")));
        arguments.extend(self.ignore_from.map(|address| format!("ignore_from={address}")));
        arguments.extend(profile.checksum.map(|checksum| format!("checksum={checksum}")));
        arguments.extend(interrupt_socket.map(|descriptor| format!("interrupt_socket={descriptor}")));
        arguments.extend(self.gic_socket.map(|descriptor| format!("gic_socket={descriptor}")));
        arguments.extend(self.console_socket.map(|descriptor| format!("console_socket={descriptor}")));
        arguments.extend(self.attribution_file.iter().map(|path| format!("attribution_file={path}")));
        arguments.extend(match &self.attribute {
            Attribute::Nothing => None,
            Attribute::Samples => Some("attribute=samples".into()),
            Attribute::Everything(events) => {
                let numbers: Vec<_> = events.iter().map(|event| event.0.to_string()).collect();
                Some(format!("attribute={}", numbers.join(":")))
            }
        });
        arguments
    }

    pub fn from_arguments<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Result<Self, BadInput> {
        let mut config = Self::new(Profile::default());
        for argument in arguments {
            match assignment(argument)? {
                ("prefetch", on) => config.prefetch = on != "0",
                ("ram", bytes) => config.ram = number(bytes)?,
                ("strict", on) => config.strict = on != "0",
                ("entry", address) => config.entry = Some(number(address)?),
                ("ignore_from", address) => config.ignore_from = Some(number(address)?),
                ("checksum", checksum) => config.profile.checksum = Some(number(checksum)?),
                ("interrupt_socket", descriptor) => config.interrupt_socket = Some(number(descriptor)?),
                ("gic_socket", descriptor) => config.gic_socket = Some(number(descriptor)?),
                ("console_socket", descriptor) => config.console_socket = Some(number(descriptor)?),
                ("attribution_file", path) => config.attribution_file = Some(path.into()),
                ("attribute", "samples") => config.attribute = Attribute::Samples,
                ("attribute", events) => {
                    let events = events.split(':').map(|event| number(event).map(Event));
                    config.attribute = Attribute::Everything(events.collect::<Result<_, _>>()?);
                }
                (key, text) => config.profile.set(key, text)?,
            }
        }
        config.profile.check().map_err(|(_, why)| why)?;
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_configuration_survives_its_arguments() {
        let profile =
            Profile::from_file("a", "base = 'cortex-a55'\nl1d = { size = '48K', ways = 3 }").unwrap();
        let config = Config {
            profile,
            prefetch: false,
            ram: 1 << 30,
            entry: Some(1 << 31),
            strict: false,
            ignore_from: Some(u64::MAX << 12),
            cores: 1,
            attribute: Attribute::Everything(vec![Event(3), Event(0x4005)]),
            attribution_file: Some("/a b/c=d".into()),
            interrupt_socket: Some(7),
            gic_socket: Some(9),
            console_socket: Some(8),
        };
        assert_eq!(Config::from_arguments(config.arguments().iter().map(String::as_str)), Ok(config));
    }
}
