//! Raises the overflow interrupt when a counter overflows, and not only at the guest's next trap.
//!
//! The counters are brought up to date only when the level at which things happened is known. Until
//! then this looks ahead, and raises the line through the emulator. At the next trap the monitor takes it over.

use super::Trace;
use baremeter_protocol::plan::El;

#[derive(Default)]
pub struct Overflow {
    /// Who holds the line high, if anyone does.
    is_raised_early: bool,
    is_raised_by_monitor: bool,
    /// The level that the core is at. After an ERET we cannot tell, and take it to be one that is counted.
    level: Option<El>,
    /// If that was wrong, the line is lowered again and the guest sees a spurious interrupt. The level
    /// that it came from is kept for the ERET that goes back, or the same would happen after every block.
    level_to_resume: Option<El>,
}

impl Overflow {
    pub fn executed_eret(&mut self) {
        self.level = self.level_to_resume.take();
    }

    pub fn took_exception(&mut self, from: El, has_overflowed: bool) {
        self.level = Some(El::Os);
        self.level_to_resume = (self.is_raised_early && !has_overflowed).then_some(from);
    }
}

impl Trace {
    /// Sets the line by what will have been counted when the running segment ends.
    #[inline(always)]
    pub(super) fn look_for_overflow(&mut self) {
        if self.core.may_interrupt && !self.overflow.is_raised_by_monitor {
            let will_overflow = self.core.will_interrupt(self.whole, self.overflow.level);
            self.raise_early(will_overflow);
        }
    }

    fn raise_early(&mut self, is_raised: bool) {
        if std::mem::replace(&mut self.overflow.is_raised_early, is_raised) != is_raised {
            self.machine.emulator.set_interrupt(self.core.number, is_raised);
        }
    }

    /// At the end of a trap from `el`: returns the level to which the monitor must set the line.
    pub(super) fn leave_interrupt_to_monitor(&mut self, el: El) -> bool {
        let is_raised = self.core.pmu.interrupt();
        self.overflow.is_raised_early &= !is_raised;
        self.raise_early(false);
        self.overflow.is_raised_by_monitor = is_raised;
        self.overflow.level = Some(el);
        is_raised
    }
}
