//! The three slow things that a core does only on demand: following each instruction in detail, putting
//! events down to instructions, and looking out for an overflow.

use super::{CoreModel, Places, Retired, events::needs_detail, tally::Item};
use crate::config::Attribute;
use baremeter_protocol::plan::El;

/// No instruction causes more of any event, even of cycles.
const MOST_EVENTS_PER_INSTRUCTION: u64 = 1 << 18;

impl<'a> CoreModel<'a> {
    pub(super) fn choose_what_to_watch(&mut self) {
        let places_need_detail = matches!(&self.config.attribute, Attribute::Everything(events) if events.iter().any(|&event| needs_detail(event)));
        // Our firmware empties the predictor before each sample's warm-up, so what it does until then is lost anyway.
        let may_matter =
            !self.is_rehearsing && (!self.config.strict || self.is_warming_up || self.pmu.is_running());
        self.is_detailed = self.is_in_step || places_need_detail || (may_matter && self.pmu.needs_detail());
        self.may_interrupt = self.config.interrupt_socket.is_some() && self.pmu.may_interrupt();
        self.is_watched = self.is_detailed || self.may_interrupt || self.ledger.places.is_some();
        if self.is_detailed {
            self.detail();
        }
    }

    pub fn set_rehearsing(&mut self, is_rehearsing: bool) {
        self.is_rehearsing = is_rehearsing;
        self.choose_what_to_watch();
    }

    /// From now on events are put down to these places. Returns those that had them.
    pub fn exchange_places(&mut self, places: Option<Box<Places<'a>>>) -> Option<Box<Places<'a>>> {
        let old = std::mem::replace(&mut self.ledger.places, places);
        self.choose_what_to_watch();
        old
    }

    /// Whether the interrupt is due once the tally and `running` are counted, at `level` or else at either.
    #[inline(always)]
    pub fn will_interrupt(&mut self, running: Retired, level: Option<El>) -> bool {
        self.ledger.tally[Item::INSTRUCTION] + running.instructions >= self.next_look_for_overflow
            && self.look_ahead(running, level)
    }

    #[inline(never)]
    fn look_ahead(&mut self, running: Retired, level: Option<El>) -> bool {
        let (retired, tally) = (self.ledger.tally[Item::INSTRUCTION], &mut self.ledger.tally);
        tally[Item::INSTRUCTION] += running.instructions;
        let events_left = self.pmu.events_until_interrupt(tally, level);
        tally[Item::INSTRUCTION] = retired;
        self.next_look_for_overflow = retired + events_left / MOST_EVENTS_PER_INSTRUCTION;
        events_left == 0
    }
}
