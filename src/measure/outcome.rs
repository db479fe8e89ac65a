//! What one kernel's samples mean: each event's status, and the notes that explain it.

use super::support::Offer;
use super::{linearity::depends_on_capacity, support::Support};
use alloc::{format, string::String, vec::Vec};
use baremeter_pmu::event::{BR_MIS_PRED, Event};
use baremeter_protocol::{
    caveat::Caveats,
    event::{EventKey, is_speculative},
    failure::ALLOCATION_NOTE,
    reading::{Reading, Source, Status, Summary, Value},
};

/// Stock QEMU keeps one instruction count for all its cores, so one that gets a turn during a
/// sample is counted too.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum OtherCores {
    /// Each core has its own counts.
    #[default]
    CountApart,
    /// Every sample so far has been taken while no other core ran.
    KeptOut,
    /// One was too long for that.
    CountedToo,
    /// They ran together.
    CountedTogether,
}

/// What the samples showed.
#[derive(Default)]
pub struct Samples {
    /// Each event that found a counter, with its net samples; `None` if a counter wrapped.
    pub summaries: Vec<(Event, Option<Summary>)>,
    /// The events whose counter was above 0 after any sample.
    pub moved: Vec<Event>,
    pub other_cores: OtherCores,
    /// What the model left out.
    pub caveats: Caveats,
    /// Why the samples do not belong together, if they do not.
    pub doubt: Option<String>,
    /// The same for the cores that ran together with this one, each with its core.
    pub doubts_of_others: Vec<String>,
    /// It is one of several cores, which may have waited for each other.
    pub has_company: bool,
    /// What the counts are divided by.
    pub copies: u32,
    /// The event that shows that half of a snippet's copies fit where all of them do not.
    pub uneven: Option<Event>,
    pub is_warm: bool,
    pub has_failed_to_allocate: bool,
    pub returned: u64,
    /// The samples of each pass; `None` if the kernel did not run.
    pub repeat: Option<u16>,
    /// What else the reader should know.
    pub notes: Vec<String>,
}

/// Tells each of the `cores` that ran together what puts the others in doubt. One core's time decides how
/// long the rest wait, and so any of their counts.
pub fn share_doubts(cores: &[usize], all: &mut [Samples]) {
    let doubts: Vec<_> = all.iter().map(|samples| (samples.caveats, samples.doubt.clone())).collect();
    for samples in all {
        samples.has_company = cores.len() > 1;
        let mut known = samples.caveats;
        for (core, (caveats, doubt)) in cores.iter().zip(&doubts) {
            for note in caveats.difference(known).notes() {
                samples.doubts_of_others.push(format!("core {core}: {note}"));
            }
            known |= *caveats;
            if let (Some(doubt), None) = (doubt, &samples.doubt) {
                samples.doubts_of_others.push(format!("core {core}: {doubt}"));
            }
        }
    }
}

/// One kernel's result on one core.
pub struct Outcome {
    /// For each event of the request, in its order.
    pub readings: Vec<(EventKey, Reading)>,
    pub notes: Vec<String>,
    /// `None` if there was nothing to count, so that the kernel did not run.
    pub returned: Option<u64>,
    pub copies: u32,
    pub repeat: Option<u16>,
}

const OTHER_CORES_NOTE: &str =
    "stock QEMU counted other cores' instructions too; use --smp 1 for a kernel this long";
const TOGETHER_NOTE: &str =
    "stock QEMU keeps one count for all cores, and runs them one at a time; use the model, or a board";
const VARIED_NOTE: &str =
    "the samples counted differently on the model, so the kernel did different work from the same memory";
const RETIRED_WORK_NOTE: &str =
    "the model does not speculate, so its _SPEC, _PRED and OP events count retired instructions";
const WARM_UNDER_KVM_NOTE: &str = "under KVM the host runs between the warm-up and the counted call, and may have cooled the caches and the TLBs";
const WRAPPED: &str =
    "the counter wrapped, and no two counters can be chained here; give the kernel less to do";
const BELOW_BASELINE: &str = "the kernel counted fewer than the baseline that it is net of";

impl Samples {
    pub fn of_program() -> Self {
        Self { copies: 1, ..Self::default() }
    }

    /// What one call has counted of each event.
    pub fn counts(&self) -> Vec<(Event, u64)> {
        let count = |summary: Summary| (summary.value.as_f64() * f64::from(self.copies)) as u64;
        self.summaries.iter().filter_map(|&(event, summary)| Some((event, count(summary?)))).collect()
    }

    /// `is_in_doubt` says that a note puts all of the kernel's values in doubt.
    fn reading(&self, event: Event, support: &Support, is_in_doubt: bool) -> Reading {
        let summary = self.summaries.iter().find(|found| found.0 == event).and_then(|found| found.1);
        let is_affected =
            if self.has_company { !self.caveats.is_empty() } else { self.caveats.affect(event) };
        let depends_on_unroll = self.uneven.is_some() && depends_on_capacity(event);
        let is_sure = !is_in_doubt && self.doubts_of_others.is_empty() && !is_affected && !depends_on_unroll;
        let is_of_instructions = is_speculative(event) && event != BR_MIS_PRED;
        let Offer { status, reason } = support.offer(event);
        match (status, summary) {
            // A kernel's work may fill slots in which the baseline stalls, or share its mispredicts.
            (Status::Estimated, Some(summary))
                if support.source() == Source::Model && !is_of_instructions =>
            {
                let [value, min, max] =
                    [summary.value, summary.min, summary.max].map(|value| value.max(Value::whole(0)));
                Reading::Estimated(Summary { value, min, max, ..summary })
            }
            // Only noise can make a count negative, and an emulator has none.
            (_, Some(summary)) if support.source() != Source::Hardware && summary.value < Value::whole(0) => {
                Reading::Unsupported(BELOW_BASELINE.into())
            }
            (_, Some(_))
                if let Some(why) = support.reason_to_try(event)
                    && !self.moved.contains(&event) =>
            {
                Reading::Unsupported(format!("it never moved, and {why}"))
            }
            (Status::Counted, Some(summary)) if is_sure => Reading::Counted(summary),
            (_, Some(summary)) => Reading::Estimated(summary),
            (Status::Unsupported, _) => Reading::Unsupported(reason),
            (Status::Prohibited, _) => Reading::Prohibited(reason),
            _ => Reading::Overflowed(WRAPPED.into()),
        }
    }
}

impl Outcome {
    pub fn new(events: &[EventKey], mut samples: Samples, support: &Support) -> Self {
        let cpu = support.midr;
        let is_modelled = support.source() == Source::Model;
        let varies =
            samples.summaries.iter().flat_map(|found| found.1).any(|summary| summary.min != summary.max);
        let doubt = samples.doubt.take().or_else(|| (varies && is_modelled).then(|| VARIED_NOTE.into()));
        // The notes of these say why samples differ.
        let doubt = doubt.filter(|_| !samples.caveats.intersects(Caveats::UNREPEATABLE));
        let doubt = doubt.or_else(|| match samples.other_cores {
            OtherCores::CountedToo => Some(OTHER_CORES_NOTE.into()),
            OtherCores::CountedTogether => Some(TOGETHER_NOTE.into()),
            OtherCores::CountApart | OtherCores::KeptOut => None,
        });
        let reading = |&key: &EventKey| match key.on(cpu) {
            Some(event) => (key, samples.reading(event, support, doubt.is_some())),
            None => (key, Reading::Unsupported(format!("we know of no event of that name on {cpu}"))),
        };
        let readings = events.iter().map(reading).collect();
        let mut notes: Vec<String> = doubt.into_iter().collect();
        notes.extend(samples.caveats.notes().map(String::from));
        notes.append(&mut samples.doubts_of_others);
        notes.append(&mut samples.notes);
        if let Some(event) = samples.uneven {
            let all = samples.copies;
            let half = samples.copies / 2;
            notes.push(format!(
                "by {event}, {half} copies fit where {all} do not, so these are the means of {all} and depend on --unroll"
            ));
        }
        if samples.has_failed_to_allocate {
            notes.push(ALLOCATION_NOTE.into());
        }
        let counts_retired_work = |event: Event| is_speculative(event) && event != BR_MIS_PRED;
        if is_modelled && samples.summaries.iter().any(|found| counts_retired_work(found.0)) {
            notes.push(RETIRED_WORK_NOTE.into());
        }
        let is_unlisted = |&event: &Event| {
            support.reason_to_try(event).is_some() && support.pmu.advertises(event).is_none()
        };
        if samples.moved.iter().any(is_unlisted) {
            notes.push(format!(
                "some events are in no list of ours for {cpu}, so see its manual for what they count"
            ));
        }
        if samples.is_warm && support.is_under_kvm {
            notes.push(WARM_UNDER_KVM_NOTE.into());
        }
        let returned = (!samples.summaries.is_empty()).then_some(samples.returned);
        Self { readings, notes, returned, copies: samples.copies, repeat: samples.repeat }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::support::tests::silicon;
    use baremeter_pmu::event::INST_RETIRED;

    #[test]
    fn what_is_left_out_on_one_core_puts_every_count_of_the_group_in_doubt() {
        let retired = || vec![(INST_RETIRED, Some(Summary::net(&mut [9], &mut [7], 1, 1)))];
        let mut all = [Caveats::PREFETCH, Caveats::empty()].map(|caveats| Samples {
            summaries: retired(),
            caveats,
            ..Samples::default()
        });
        share_doubts(&[4, 2], &mut all);
        let [own, other] =
            all.map(|samples| Outcome::new(&[INST_RETIRED.into()], samples, &silicon(0x410f_d034)));
        assert_eq!([own.readings[0].1.status(), other.readings[0].1.status()], [Status::Estimated; 2]);
        assert_eq!(other.notes, [format!("core 4: {}", own.notes[0])]);
    }

    #[test]
    fn on_an_unknown_core_a_number_is_counted_with_a_note_only_if_it_moves() {
        let nothing_net = |number| (Event(number), Some(Summary::net(&mut [7], &mut [7], 1, 1)));
        let summaries = [0xc0, 0xc1, 0x03].map(nothing_net).into();
        let samples = Samples { summaries, moved: vec![Event(0xc0)], ..Samples::default() };
        let keys = ["0xc0", "0xc1", "0x03", "L1D_WS_MODE"].map(|key| key.parse().unwrap());
        let outcome = Outcome::new(&keys, samples, &silicon(0x510f_8000));
        let shown: Vec<_> =
            outcome.readings.iter().map(|(key, reading)| format!("{key} is {reading}")).collect();
        assert_eq!(
            shown,
            [
                "0xc0 is 0",
                "0xc1 is unsupported (it never moved, and we have no event list for cpu-51-800)",
                "L1D_CACHE_REFILL is 0",
                "L1D_WS_MODE is unsupported (we know of no event of that name on cpu-51-800)"
            ]
        );
        assert!(outcome.notes[0].starts_with("some events are in no list of ours for cpu-51-800"));
    }
}
