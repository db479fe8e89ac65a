//! The PMUv3 registers of a core with six event counters and no EL3.

use super::{events::is_estimated, raw_counts::RawCounts};
use crate::config::Config;
use crate::profile::Profile;
use baremeter_pmu::{
    MODEL_IDCODE,
    driver::{Counter, Version, pmceid_bit},
    event::*,
    fields::{PMCR_EL0, PMEVTYPER_EL0, PMUSERENR_EL0},
};
use baremeter_protocol::{event::ignores_memory, model::ModelInfo, plan::El};

const COUNTERS: usize = 6;
const CYCLES: usize = 31;
const IMPLEMENTED: u64 = 1 << CYCLES | ((1 << COUNTERS) - 1);

/// The filters for Secure state are RES0 without EL3.
const FILTERS: u64 =
    PMEVTYPER_EL0::P::SET.value | PMEVTYPER_EL0::U::SET.value | PMEVTYPER_EL0::NSH::SET.value;

const OF_L3: [Event; 7] = [
    L3D_CACHE,
    L3D_CACHE_RD,
    L3D_CACHE_REFILL,
    L3D_CACHE_ALLOCATE,
    L3D_CACHE_WB,
    LL_CACHE_RD,
    LL_CACHE_MISS_RD,
];

fn each_counter() -> impl Iterator<Item = usize> {
    (0..COUNTERS).chain([CYCLES])
}

/// The events that both the model and the real core have. Any core with an L3 has its events.
fn events_of(profile: &Profile) -> impl Iterator<Item = Event> {
    let is_real = |&event: &Event| {
        profile.midr().known().is_none_or(|cpu| cpu.implements(event))
            || (profile.l3().is_some() && OF_L3.contains(&event))
    };
    let common = TABLE.iter().map(|info| info.event);
    common.filter(is_real).filter(|&event| RawCounts::default().count(event, profile).is_some())
}

/// What the model says of itself to the guest.
pub fn model_info(config: &Config) -> ModelInfo {
    let (estimated, counted) = events_of(&config.profile).partition(|&event| is_estimated(event));
    ModelInfo { setup: config.setup(), counted, estimated, hides_sve: config.hides_sve }
}

/// Which of the three registers that are read as one and written as a set/clear pair.
#[derive(Clone, Copy)]
pub enum Flags {
    Enabled,
    Interrupts,
    Overflows,
}

#[derive(Clone, Copy)]
pub enum PmuRegister {
    Control,
    Set(Flags),
    Clear(Flags),
    Increment,
    Select,
    CommonEvents(usize),
    UserEnable,
    /// PMMIR_EL1, where 0 means that there is nothing to say.
    Machine,
    Type(usize),
    Count(usize),
}

impl PmuRegister {
    /// Whether a write of this value gives a counter another count.
    pub fn sets_a_count(self, value: u64) -> bool {
        match self {
            Self::Control => PMCR_EL0::P.is_set(value) || PMCR_EL0::C.is_set(value),
            _ => matches!(self, Self::Count(_)),
        }
    }
}

pub struct ModelledPmu<'a> {
    profile: &'a Profile,
    version: Version,
    identity: u64,
    events: Vec<Event>,
    control: u64,
    flags: [u64; 3],
    selected: usize,
    user_enable: u64,
    types: [u64; 32],
    counts: [u64; 32],
    /// Cycles that the divider has not passed on yet.
    undivided: u64,
}

impl<'a> ModelledPmu<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let (estimated, counted): (Vec<_>, Vec<_>) =
            events_of(profile).partition(|&event| is_estimated(event));
        Self {
            profile,
            version: profile.pmu(),
            identity: (PMCR_EL0::IMP.val(u64::from(profile.midr >> 24))
                + PMCR_EL0::IDCODE.val(MODEL_IDCODE)
                + PMCR_EL0::N.val(COUNTERS as u64))
            .value,
            events: [counted, estimated].concat(),
            control: 0,
            flags: [0; 3],
            selected: 0,
            user_enable: 0,
            types: [0; 32],
            counts: [0; 32],
            undivided: 0,
        }
    }

    /// The register with this op0, op1, CRn, CRm and op2.
    pub fn decode(&self, encoding: [u8; 5]) -> Option<PmuRegister> {
        use {Flags::*, PmuRegister::*};
        Some(match encoding {
            [3, 3, 9, 12, op2] => [
                Control,
                Set(Enabled),
                Clear(Enabled),
                Clear(Overflows),
                Increment,
                Select,
                CommonEvents(0),
                CommonEvents(1),
            ][usize::from(op2)],
            [3, 3, 9, 13, 1] => Type(self.selected),
            // With PMSELR at 31 this is not the cycle counter; it reads as a missing counter does.
            [3, 3, 9, 13, 2] => Count(self.selected.min(CYCLES - 1)),
            [3, 3, 9, 14, 0] => UserEnable,
            [3, 3, 9, 14, 3] => Set(Overflows),
            [3, 0, 9, 14, 1] => Set(Interrupts),
            [3, 0, 9, 14, 2] => Clear(Interrupts),
            [3, 0, 9, 14, 6] if self.version >= Version::V3P4 => Machine,
            [3, 3, 14, crm @ 12..=15, op2] => Type(usize::from((crm - 12) * 8 + op2)),
            _ => Count(Counter::from_encoding(encoding)?.index().into()),
        })
    }

    /// Whether PMUSERENR_EL0 lets EL0 make this access.
    pub fn permits_user(&self, register: PmuRegister, is_read: bool) -> bool {
        let enough = match (register, is_read) {
            (PmuRegister::UserEnable, true) => return true,
            (PmuRegister::Increment, false) => PMUSERENR_EL0::SW,
            (PmuRegister::Count(CYCLES), true) => PMUSERENR_EL0::CR,
            (PmuRegister::Count(_), true) | (PmuRegister::Select, _) => PMUSERENR_EL0::ER,
            _ => PMUSERENR_EL0::EN,
        };
        PMUSERENR_EL0::EN.is_set(self.user_enable) || enough.is_set(self.user_enable)
    }

    pub fn read(&self, register: PmuRegister) -> u64 {
        match register {
            PmuRegister::Control => self.identity | self.control,
            PmuRegister::Set(flags) | PmuRegister::Clear(flags) => self.flags[flags as usize],
            PmuRegister::Select => self.selected as u64,
            PmuRegister::CommonEvents(which) => self
                .events
                .iter()
                .filter_map(|&event| pmceid_bit(event))
                .filter(|bit| bit.0 == which)
                .map(|bit| bit.1)
                .sum(),
            PmuRegister::UserEnable => self.user_enable,
            PmuRegister::Type(counter) => self.types[counter],
            PmuRegister::Count(counter) => self.counts[counter],
            PmuRegister::Increment | PmuRegister::Machine => 0,
        }
    }

    pub fn write(&mut self, register: PmuRegister, value: u64, el: El) {
        match register {
            PmuRegister::Control => {
                use PMCR_EL0::*;
                let long_events = LP.val(self.version.has_long_counters().into());
                self.control = value & (E::SET + D::SET + X::SET + DP::SET + LC::SET + long_events).value;
                if P.is_set(value) {
                    self.counts[..COUNTERS].fill(0);
                }
                if C.is_set(value) {
                    self.counts[CYCLES] = 0;
                    self.undivided = 0;
                }
            }
            PmuRegister::Set(flags) => self.flags[flags as usize] |= value & IMPLEMENTED,
            PmuRegister::Clear(flags) => self.flags[flags as usize] &= !value,
            PmuRegister::Increment => {
                for counter in (0..COUNTERS).filter(|counter| value >> counter & 1 == 1) {
                    if self.counting(counter, el) == Some(SW_INCR) {
                        self.add(counter, 1, el);
                    }
                }
            }
            PmuRegister::Select => self.selected = value as usize & 31,
            PmuRegister::UserEnable => self.user_enable = value & 0xf,
            PmuRegister::Type(CYCLES) => self.types[CYCLES] = value & FILTERS,
            PmuRegister::Type(counter @ ..COUNTERS) => {
                self.types[counter] =
                    value & (FILTERS | if self.version >= Version::V3P1 { 0xffff } else { 0x3ff });
            }
            PmuRegister::Count(counter @ (..COUNTERS | CYCLES)) => {
                self.counts[counter] = value & self.largest(counter);
            }
            PmuRegister::Type(_)
            | PmuRegister::Count(_)
            | PmuRegister::CommonEvents(_)
            | PmuRegister::Machine => {}
        }
    }

    pub fn is_running(&self) -> bool {
        PMCR_EL0::E.is_set(self.control)
    }

    pub fn has_enabled_counter(&self) -> bool {
        self.flags[Flags::Enabled as usize] != 0
    }

    fn largest(&self, counter: usize) -> u64 {
        if counter == CYCLES || self.version.has_long_counters() { u64::MAX } else { u32::MAX.into() }
    }

    /// The event that a counter is counting at this level, if any.
    fn counting(&self, counter: usize, el: El) -> Option<Event> {
        let excluded =
            if el == El::User { PMEVTYPER_EL0::U } else { PMEVTYPER_EL0::P }.is_set(self.types[counter]);
        let enabled = self.is_running() && self.flags[Flags::Enabled as usize] >> counter & 1 == 1;
        let event = self.event_of(counter);
        (enabled && !excluded && self.events.contains(&event)).then_some(event)
    }

    /// The bits out of which a counter overflows.
    fn width(&self, counter: usize) -> u32 {
        let long = if counter == CYCLES { PMCR_EL0::LC } else { PMCR_EL0::LP };
        if long.is_set(self.control) { 64 } else { 32 }
    }

    /// Whether the next counter counts this one's overflows.
    fn is_chained(&self, counter: usize, el: El) -> bool {
        counter.is_multiple_of(2)
            && self.width(counter) == 32
            && self.counting(counter + 1, el) == Some(CHAIN)
    }

    /// The cycles in one step of the cycle counter, and 1 for any other counter.
    fn divisor(&self, counter: usize) -> u64 {
        if counter == CYCLES && (PMCR_EL0::D::SET + PMCR_EL0::LC::CLEAR).matches_all(self.control) {
            64
        } else {
            1
        }
    }

    fn add(&mut self, counter: usize, events: u64, el: El) {
        let bits = self.width(counter);
        let before = u128::from(self.counts[counter]);
        let after = before + u128::from(events);
        self.counts[counter] = after as u64 & self.largest(counter);
        let overflows = ((after >> bits) - (before >> bits)) as u64;
        if overflows > 0 {
            self.flags[Flags::Overflows as usize] |= 1 << counter;
            if self.is_chained(counter, el) {
                self.add(counter + 1, overflows, el);
            }
        }
    }

    /// Adds what happened at one exception level to the counters.
    pub fn count(&mut self, raw_counts: &RawCounts, el: El) {
        if !self.is_running() {
            return;
        }
        for counter in each_counter() {
            let Some(mut events) =
                self.counting(counter, el).and_then(|event| raw_counts.count(event, self.profile))
            else {
                continue;
            };
            if let divisor @ 2.. = self.divisor(counter) {
                let cycles = self.undivided + events;
                events = cycles / divisor;
                self.undivided = cycles % divisor;
            }
            self.add(counter, events, el);
        }
    }

    /// Whether a counter depends on data accesses, at either level.
    pub fn watches_data(&self) -> bool {
        let counters = each_counter();
        let mut events =
            counters.flat_map(|counter| [El::User, El::Os].map(|el| self.counting(counter, el))).flatten();
        events.any(|event| !ignores_memory(event))
    }

    /// What the enabled counters are set to, of the events that the model has.
    pub fn enabled_events(&self) -> Vec<Event> {
        let enabled =
            each_counter().filter(|counter| self.flags[Flags::Enabled as usize] >> counter & 1 == 1);
        enabled.map(|counter| self.event_of(counter)).filter(|event| self.events.contains(event)).collect()
    }

    fn event_of(&self, counter: usize) -> Event {
        if counter == CYCLES { CPU_CYCLES } else { Event(self.types[counter] as u16) }
    }

    /// Whether a counter that is running has its interrupt enabled.
    pub fn may_interrupt(&self) -> bool {
        self.is_running() && self.flags[Flags::Enabled as usize] & self.flags[Flags::Interrupts as usize] != 0
    }

    /// The fewest events after `raw_counts` that would raise the interrupt, at `level` or else at either.
    pub fn events_until_interrupt(&self, raw_counts: &RawCounts, level: Option<El>) -> u64 {
        let interrupts = |counter: usize| self.flags[Flags::Interrupts as usize] >> counter & 1 == 1;
        let room = |counter: usize| !self.counts[counter] & u64::MAX >> (64 - self.width(counter));
        let left = |counter: usize| {
            let mut levels =
                [El::User, El::Os].into_iter().filter(|&el| level.is_none_or(|level| level == el));
            let (event, el) = levels.find_map(|el| Some((self.counting(counter, el)?, el)))?;
            let steps = if interrupts(counter) {
                room(counter)
            } else if self.is_chained(counter, el) && interrupts(counter + 1) {
                room(counter + 1) << 32 | room(counter)
            } else {
                return None;
            };
            let events = match self.divisor(counter) {
                1 => steps.saturating_add(1),
                divisor => (steps + 1) * divisor - self.undivided,
            };
            Some(events.saturating_sub(raw_counts.count(event, self.profile)?))
        };
        if self.interrupt() { 0 } else { each_counter().filter_map(left).min().unwrap_or(u64::MAX) }
    }

    /// The level of the overflow interrupt.
    pub fn interrupt(&self) -> bool {
        self.is_running()
            && self.flags[Flags::Overflows as usize] & self.flags[Flags::Interrupts as usize] != 0
    }
}
