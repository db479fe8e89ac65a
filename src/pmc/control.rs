//! The words of a counter's control file, and the rdpmc modes that they answer to.

use baremeter_pmu::{cpu::Midr, driver::Levels, event::Event};
use baremeter_protocol::{
    event::EventKey,
    input::{BadInput, first_word, unknown_word},
};
use core::fmt;
use strum::{Display, EnumString, IntoStaticStr, VariantNames};

/// The value of Linux's rdpmc attribute: when EL0 may read counters.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString, IntoStaticStr, VariantNames,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive, const_into_str)]
#[strum(parse_err_ty = BadInput, parse_err_fn = unknown_word::<Self>)]
pub enum Rdpmc {
    #[strum(serialize = "0")]
    Never,
    /// While a counter is mapped, which the console calls its user-access window.
    #[strum(serialize = "1")]
    InWindow,
    #[strum(serialize = "2")]
    Always,
}

impl Rdpmc {
    /// The gate of a whole core; `any_is_mapped` says that one of its counters is mapped for EL0.
    pub fn global_gate(self, any_is_mapped: bool) -> bool {
        self == Self::Always || (self == Self::InWindow && any_is_mapped)
    }

    /// The gate that a counter gets when it is enabled in this mode.
    pub fn counter_gate(self, systemwide: bool) -> bool {
        self == Self::Always || (self == Self::InWindow && !systemwide)
    }
}

/// A command to a control file; `false` is the word's opposite (`nouser`, `disable`, …).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Reset,
    User(bool),
    Os(bool),
    Systemwide(bool),
    Set(Event),
    Enable(bool),
}

const WORDS: &[(&str, Control)] = &[
    ("reset", Control::Reset),
    ("user", Control::User(true)),
    ("nouser", Control::User(false)),
    ("os", Control::Os(true)),
    ("noos", Control::Os(false)),
    ("systemwide", Control::Systemwide(true)),
    ("nosystemwide", Control::Systemwide(false)),
    ("enable", Control::Enable(true)),
    ("disable", Control::Enable(false)),
];

impl Control {
    /// Reads a command, with the names that events have on this core.
    pub fn parse(text: &str, core: Midr) -> Result<Self, BadInput> {
        let (word, rest) = first_word(text);
        match (word, WORDS.iter().find(|(known, _)| *known == word), rest) {
            ("set", _, "") => Err(bad!("set needs an event; ctrdesc lists them")),
            ("set", _, name) => {
                let event = name.parse::<EventKey>()?.on(core);
                event.map(Self::Set).ok_or_else(|| bad!("{core} has no event {name}; ctrdesc lists its own"))
            }
            (_, Some(&(_, control)), "") => Ok(control),
            (_, Some(_), _) => Err(bad!("write one command at a time: `{rest}` follows {word}")),
            _ => Err(BadInput::unknown("control word", word, WORDS.iter().map(|w| w.0).chain(["set"]))),
        }
    }
}

impl fmt::Display for Control {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Set(event) => write!(f, "set {event}"),
            _ => f.write_str(WORDS.iter().find(|word| word.1 == *self).map_or("", |word| word.0)),
        }
    }
}

/// A counter's configuration. The default is what `reset` leaves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub event: Option<Event>,
    pub levels: Levels,
    pub systemwide: bool,
    pub enabled: bool,
    /// The counter is mapped for EL0, as its page is on Linux after `mmap`.
    pub is_mapped: bool,
    /// The per-counter gate, as it was fixed when the counter was last enabled.
    pub gate_shut: bool,
}

impl Settings {
    pub fn apply(&mut self, control: Control, policy: Rdpmc) {
        match control {
            Control::Reset => *self = Self::default(),
            Control::User(on) => self.levels.user = on,
            Control::Os(on) => self.levels.os = on,
            Control::Systemwide(on) => self.systemwide = on,
            Control::Set(event) => self.event = Some(event),
            Control::Enable(on) => {
                self.enabled = on;
                self.is_mapped = on;
                if on {
                    self.gate_shut = !policy.counter_gate(self.systemwide);
                }
            }
        }
    }

    /// The commands that rebuild these settings from any others.
    pub fn commands(&self) -> impl Iterator<Item = Control> + use<> {
        [Control::Reset, Control::User(self.levels.user), Control::Os(self.levels.os)]
            .into_iter()
            .chain(self.systemwide.then_some(Control::Systemwide(true)))
            .chain(self.event.map(Control::Set))
            .chain([Control::Enable(self.enabled)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn after(controls: impl IntoIterator<Item = Control>, mut settings: Settings) -> Settings {
        for control in controls {
            settings.apply(control, Rdpmc::Always);
        }
        settings
    }

    fn controls() -> impl Strategy<Value = Vec<Control>> {
        let word = prop::sample::select(WORDS).prop_map(|word| word.1);
        prop::collection::vec(prop_oneof![word, (0..0x60u16).prop_map(|n| Control::Set(Event(n)))], 0..12)
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_control_files_text_rebuilds_its_state(mine in controls(), other in controls()) {
            let wanted = after(mine, Settings::default());
            let typed = wanted.commands().map(|control| Control::parse(&control.to_string(), Midr(0)).unwrap());
            prop_assert_eq!(after(typed, after(other, Settings::default())), wanted);
        }
    }
}
