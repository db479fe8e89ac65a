//! Decides what a core can count, and whether it is silicon.
//!
//! ID registers are not enough: QEMU names a core that has cache events, and reads 0 for them.
//! So the firmware also runs a kernel whose counts it knows, and reports them in a [`Probe`].

use alloc::{format, string::String, vec, vec::Vec};
use baremeter_pmu::{
    cpu::Midr,
    driver::{Counter, Info, Version},
    event::{self, Event, Shown, TABLE},
};
use baremeter_protocol::{
    event::is_of_l3,
    model::ModelInfo,
    reading::{Source, Status},
    wire::{INTERRUPT_CHECK, Verdict},
};

/// What the known-answer checks saw; `None` where the core has no counter to try.
#[derive(Clone, Copy, Debug, Default)]
pub struct Probe {
    /// A write to PMSWINC_EL0 moved a counter.
    pub increments: Option<bool>,
    pub cycles_run: bool,
    /// Cycles in a microsecond of the system counter. Boot loaders often leave cores slow.
    pub megahertz: Option<u64>,
    /// INST_RETIRED gave the known answer.
    pub instructions: Option<bool>,
    /// Known misses gave at least one L1D_CACHE_REFILL.
    pub refills: Option<bool>,
    /// The `Counter::bit`s of those that did not move when all were last tried at once.
    pub idle_counters: u64,
}

/// Everything that decides whether one core counts an event.
#[derive(Clone, Debug)]
pub struct Support {
    pub midr: Midr,
    pub pmu: Info,
    pub probe: Probe,
    pub model: Option<ModelInfo>,
    /// The device tree describes a simulator, whatever its PMU does.
    pub simulator: bool,
    /// The firmware is a guest of KVM.
    pub is_under_kvm: bool,
}

/// What would come of measuring an event.
#[derive(Debug, PartialEq)]
pub struct Offer {
    pub status: Status,
    /// Why it would have no value, or why it might not.
    pub reason: String,
}

/// One of the checks that `doctor` shows.
pub struct Check {
    pub name: &'static str,
    pub verdict: Verdict,
    /// What the verdict means.
    pub detail: String,
}

const EVENTS_PROHIBITED: &str = "Secure state with MDCR_EL3.SPME clear: firmware at EL3 forbids counting";
const CYCLES_PROHIBITED: &str = "MDCR_EL3.SCCD is set: firmware at EL3 stops the cycle counter";
const NO_COUNTERS: &str = "PMCR_EL0.N is 0, so only cycles count; a hypervisor sets it with MDCR_EL2.HPMN";
const COUNTERS_KEPT: &str = "no counter moves for it; the host of this virtual machine may be using them";
const NO_ICOUNT: &str = "QEMU counts instructions only with -icount shift=0";
const INTERRUPT_ARRIVES: &str = "the console's interrupt arrives, so Ctrl-C stops an endless kernel";
const NO_INTERRUPT: &str = "no GIC brings the console's interrupt, so an endless kernel needs a reset";

impl Support {
    pub fn source(&self) -> Source {
        // Where no event counter moves, fall back on PMCEID: silicon with an L1D must list this.
        let has_caches = match self.probe.increments {
            Some(true) => self.probe.refills,
            _ => self.pmu.advertises(event::L1D_CACHE_REFILL),
        };
        match (&self.model, has_caches) {
            (Some(_), _) => Source::Model,
            (None, Some(true)) if !self.simulator => Source::Hardware,
            (None, _) => Source::Qemu,
        }
    }

    /// `has_interrupt` says that the console's interrupt reaches this core.
    pub fn checks(&self, has_interrupt: bool) -> Vec<Check> {
        let Probe { increments, cycles_run, megahertz, instructions, refills, .. } = self.probe;
        let check = |name, verdict, detail: &str| Check { name, verdict, detail: detail.into() };
        let of_events = |name, has_passed, passed, failed| match (has_passed, increments) {
            (Some(true), _) => check(name, Verdict::Passed, passed),
            (Some(false), Some(true)) => check(name, Verdict::Failed, failed),
            (Some(false), _) => check(name, Verdict::Failed, EVENTS_PROHIBITED),
            (None, _) => check(name, Verdict::Skipped, NO_COUNTERS),
        };
        let cycles = match megahertz {
            _ if !cycles_run => check("cycles", Verdict::Failed, CYCLES_PROHIBITED),
            Some(rate) => {
                let detail = format!("the cycle counter runs at {rate} MHz by the system counter");
                check("cycles", Verdict::Passed, &detail)
            }
            None => check("cycles", Verdict::Passed, "the cycle counter runs"),
        };
        let interrupt = if has_interrupt {
            check(INTERRUPT_CHECK, Verdict::Passed, INTERRUPT_ARRIVES)
        } else {
            check(INTERRUPT_CHECK, Verdict::Skipped, NO_INTERRUPT)
        };
        let miscounted = if self.source() == Source::Qemu {
            NO_ICOUNT
        } else {
            "INST_RETIRED differs from the known count"
        };
        vec![
            of_events("increment", increments, "a write to PMSWINC_EL0 is counted", ""),
            cycles,
            of_events(
                "instructions",
                instructions,
                "a known loop retires exactly its instructions",
                miscounted,
            ),
            of_events(
                "refills",
                refills,
                "known misses count as refills",
                "known misses count no refill, so this is an emulator",
            ),
            interrupt,
        ]
    }

    pub fn offer(&self, event: Event) -> Offer {
        match self.status(event) {
            Ok(status) => {
                let remark = self.reason_to_try(event).map(|why| format!("if it moves: {why}"));
                Offer { status, reason: remark.unwrap_or_default() }
            }
            Err(refusal) => refusal,
        }
    }

    /// The event counters that can count at once.
    pub fn event_counters(&self) -> Vec<Counter> {
        let is_usable = |counter: &Counter| self.probe.idle_counters & counter.bit() == 0;
        (0..self.pmu.counters).filter_map(Counter::event).filter(is_usable).collect()
    }

    pub fn is_stock_qemu(&self) -> bool {
        self.source() == Source::Qemu && !self.is_under_kvm
    }

    /// Whether it is stock QEMU with 32-bit counters, where the cycle counter shows how often INST_RETIRED wraps.
    pub fn has_cycles_for_instructions(&self) -> bool {
        self.is_stock_qemu() && !self.pmu.version.has_long_counters() && self.has_value(event::CPU_CYCLES)
    }

    /// Whether measuring the event could give a value.
    pub fn has_value(&self, event: Event) -> bool {
        self.status(event).is_ok()
    }

    /// Why only trying it can tell whether this silicon has the event, if that is so.
    pub fn reason_to_try(&self, event: Event) -> Option<String> {
        if self.source() != Source::Hardware {
            return None;
        }
        let cpu = self.midr;
        match (self.pmu.advertises(event), cpu.known().map(|known| known.implements(event))) {
            (None, None) => Some(format!("we have no event list for {cpu}")),
            // Chips have events that Arm does not publish. A name of Arm's would claim to know what they count.
            (None, Some(false)) if event.info().is_none() => {
                Some(format!("our list for {cpu} does not have it"))
            }
            // KVM hides some events that count all the same, such as STALL_SLOT.
            (Some(false), Some(true)) => Some(format!("a {cpu} has it, but PMCEID does not list it")),
            _ => None,
        }
    }

    /// The events that are worth listing for this core, in order of number.
    pub fn events(&self) -> Vec<Event> {
        let common = TABLE.iter().map(|info| info.event);
        let mut events: Vec<Event> = match self.midr.known() {
            Some(cpu) => cpu.events().collect(),
            None => common.filter(|&event| self.pmu.advertises(event) != Some(false)).collect(),
        };
        events.extend(TABLE.iter().filter(|info| info.shown == Shown::ByName).map(|info| info.event));
        events.sort_unstable();
        events.dedup();
        events
    }

    fn status(&self, event: Event) -> Result<Status, Offer> {
        let unsupported = |reason: String| Err(Offer { status: Status::Unsupported, reason });
        let prohibited = |reason: &str| Err(Offer { status: Status::Prohibited, reason: reason.into() });
        let cpu = self.midr;
        let source = self.source();
        let listed = cpu.known().map(|known| known.implements(event));
        let exists = match source {
            Source::Hardware if self.reason_to_try(event).is_some() => None,
            Source::Hardware => self.pmu.advertises(event).or(listed),
            // A modelled core may have been given a cache that the real one lacks.
            _ if self.model.as_ref().is_some_and(|model| model.has(event)) => None,
            Source::Model | Source::Qemu => listed.filter(|_| event.info().is_some()),
        };
        // Before PMUv3p1 an event's number has ten bits, so a larger one would count another event.
        if exists == Some(false) || (self.pmu.version < Version::V3P1 && event.0 >> 10 != 0) {
            return unsupported(format!("{cpu} has no event {:#04x}", event.0));
        }
        match (event, self.probe.increments) {
            (event::CPU_CYCLES, _) if !self.probe.cycles_run => {
                return prohibited(CYCLES_PROHIBITED);
            }
            (event::CPU_CYCLES, _) if self.probe.idle_counters & Counter::CYCLES.bit() != 0 => {
                return prohibited(COUNTERS_KEPT);
            }
            (event::CPU_CYCLES, _) => {}
            (event::CHAIN, _) => return unsupported("it only extends another counter".into()),
            (_, None) => return unsupported(NO_COUNTERS.into()),
            (_, Some(false)) => return prohibited(EVENTS_PROHIBITED),
            _ if self.event_counters().is_empty() => return prohibited(COUNTERS_KEPT),
            (_, Some(true)) => {}
        }
        match (&self.model, source, event) {
            (Some(model), ..) if model.counted.contains(&event) => Ok(Status::Counted),
            (Some(model), ..) if model.estimated.contains(&event) => Ok(Status::Estimated),
            (Some(model), ..) if is_of_l3(event) && !model.counted.iter().any(|&event| is_of_l3(event)) => {
                unsupported("the modelled core has no L3".into())
            }
            (Some(_), ..) => unsupported("the model does not count it".into()),
            (None, Source::Hardware, _) | (None, _, event::SW_INCR) => Ok(Status::Counted),
            (None, _, event::CPU_CYCLES) => Ok(Status::Estimated),
            (None, _, event::INST_RETIRED) if self.probe.instructions == Some(true) => Ok(Status::Counted),
            (None, _, event::INST_RETIRED) => unsupported(NO_ICOUNT.into()),
            (None, ..) => unsupported("the emulator does not count it".into()),
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn silicon(midr: u32) -> Support {
        Support {
            midr: Midr(midr),
            pmu: Info { version: Version::V3, counters: 6, common_events: [0x67ff_ffff, 0] },
            probe: Probe {
                increments: Some(true),
                cycles_run: true,
                megahertz: None,
                instructions: Some(true),
                refills: Some(true),
                idle_counters: 0,
            },
            model: None,
            simulator: false,
            is_under_kvm: false,
        }
    }

    #[test]
    fn only_a_counted_refill_makes_it_hardware() {
        let mut core = silicon(0x410f_d034);
        assert_eq!(core.source(), Source::Hardware);
        assert_eq!(Support { simulator: true, ..core.clone() }.source(), Source::Qemu);
        core.probe.refills = Some(false);
        assert_eq!(core.source(), Source::Qemu);
        assert_eq!(core.offer(event::L1D_CACHE).status, Status::Unsupported);
    }

    #[test]
    fn big_and_little_cores_answer_for_themselves() {
        let [little, big, unknown] =
            [0x410f_d034, 0x410f_d083, 0x510f_8000].map(|midr| silicon(midr).offer(event::L1D_CACHE_RD));
        assert_eq!(
            little,
            Offer { status: Status::Unsupported, reason: "cortex-a53 has no event 0x40".into() }
        );
        assert_eq!(big.status, Status::Counted);
        assert!(unknown.status == Status::Counted && unknown.reason.starts_with("if it moves"));
        assert_eq!(
            silicon(0x510f_8000).offer(Event(0x8005)).status,
            Status::Unsupported,
            "PMUv3 would count 0x05"
        );
    }

    #[test]
    fn silicon_tries_a_raw_number_and_a_listed_event_that_pmceid_hides() {
        let mut v2 = silicon(0x410f_d4f0);
        v2.pmu.version = Version::V3P5;
        let offers = [Event(0x108), event::STALL_SLOT].map(|event| v2.offer(event));
        assert!(
            offers
                .iter()
                .all(|offer| offer.status == Status::Counted && offer.reason.starts_with("if it moves")),
            "{offers:?}"
        );
        assert_eq!(
            silicon(0x410f_d034).offer(event::STALL_SLOT).status,
            Status::Unsupported,
            "neither has it"
        );
    }

    #[test]
    fn an_event_that_no_counter_is_left_for_is_prohibited() {
        let mut core = silicon(0x410f_d034);
        core.probe.idle_counters = 0b10_1101;
        assert_eq!(core.event_counters(), [1, 4].map(|index| Counter::event(index).unwrap()));
        core.probe.idle_counters = 0b11_1111;
        assert_eq!(
            [event::L1D_CACHE, event::CPU_CYCLES].map(|event| core.offer(event).status),
            [Status::Prohibited, Status::Counted]
        );
    }

    #[test]
    fn silicon_that_may_not_count_names_the_bit() {
        let mut core = silicon(0x410f_d034);
        core.probe = Probe { increments: Some(false), refills: Some(false), ..Probe::default() };
        assert_eq!(core.source(), Source::Hardware);
        for (event, bit) in [(event::L1D_CACHE, "MDCR_EL3.SPME"), (event::CPU_CYCLES, "MDCR_EL3.SCCD")] {
            let Offer { status, reason: why } = core.offer(event);
            assert!(status == Status::Prohibited && why.contains(bit), "{why}");
        }
    }
}
