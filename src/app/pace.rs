//! Times the samples of one measurement: to take fewer of a long kernel, and to say how far it has got.

use super::counters::Passes;
use crate::hw::cpu::Clock;
use alloc::string::String;
use baremeter_firmware::measure::{
    pace::{affordable_repeat, note_on},
    task::Task,
};
use baremeter_protocol::link::Progress;
use core::time::Duration;

/// The least time between two lines of progress, and before the first.
const QUIET_TIME: Duration = Duration::from_millis(250);

pub struct Pace {
    /// The samples of each pass.
    pub repeat: u16,
    /// The number of samples is ours to choose, and has not been chosen yet.
    is_open: bool,
    is_shown: bool,
    /// The passes that are still to be sampled by the overflow interrupt, with one long call or a few short ones.
    passes_to_profile: usize,
    sample_time: Option<Duration>,
    last_shown: Duration,
    /// Why there are fewer samples than usual, if there are.
    pub note: Option<String>,
}

impl Pace {
    /// Of cores that run together, only the first has the console.
    pub fn new(task: &Task, has_console: bool) -> Self {
        Self {
            repeat: task.repeat,
            is_open: task.plan.repeat.is_none() && task.repeat > 1,
            is_shown: task.plan.shows_progress && has_console,
            passes_to_profile: if task.plan.period.is_some() { task.passes.len() } else { 0 },
            sample_time: None,
            last_shown: Clock::time(),
            note: None,
        }
    }

    /// Takes note of a sample, or of a call that stands for one, which began at `start`.
    pub fn sample_since(&mut self, start: Duration) {
        self.sample_time = Some(Clock::time().saturating_sub(start));
    }

    fn affordable(&self) -> u16 {
        self.sample_time.filter(|_| self.is_open).map_or(self.repeat, affordable_repeat)
    }

    /// Chooses the number of samples after the first. `any` says whether any core of the group has said yes.
    pub fn settle<E>(&mut self, mut any: impl FnMut(bool) -> Result<bool, E>) -> Result<(), E> {
        let own = self.affordable();
        if !core::mem::take(&mut self.is_open) {
            return Ok(());
        }
        for fewer in (1..self.repeat).step_by(2) {
            if any(own <= fewer)? {
                self.repeat = fewer;
                self.note = self.sample_time.map(|time| note_on(fewer, time));
                break;
            }
        }
        Ok(())
    }

    /// Before a sample of the pass that has just been handed out, of which so many have been `taken`.
    pub fn before_sample(&mut self, passes: &Passes, taken: u16) {
        let samples = self.affordable();
        let left = usize::from(samples.saturating_sub(taken)) + passes.left() * usize::from(samples);
        self.show(passes, Some((taken + 1, samples)), left + self.passes_to_profile);
    }

    /// Before a call with the overflow interrupt on.
    pub fn before_profile(&mut self, passes: &Passes) {
        self.show(passes, None, 1 + passes.left());
    }

    fn show(&mut self, passes: &Passes, sample: Option<(u16, u16)>, samples_left: usize) {
        let now = Clock::time();
        if !self.is_shown || now.saturating_sub(self.last_shown) < QUIET_TIME {
            return;
        }
        self.last_shown = now;
        let pass = usize::from(passes.number);
        let left = self.sample_time.map(|time| time.saturating_mul(samples_left as u32));
        say!("{}", Progress { pass, passes: pass + passes.left(), sample, left });
    }
}
