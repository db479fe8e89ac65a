//! Answers the hypercalls of our own firmware, by turning each into plain requests of the core.
//!
//! The shortcuts spare that firmware its slow loops, and most of the cost of a rehearsal. Any other guest is
//! refused them, so the loops that silicon runs are tested under `emulate`.

use super::Trace;
use baremeter_kernels::layout::PAGE;
use baremeter_protocol::hypercall::{DONE, Hypercall, REFUSED};

/// More than the firmware ever prints in one piece.
const MOST_PRINTED: u64 = 1 << 16;

impl Trace<'_> {
    /// Returns the value for `x0`, or `None` if the guest is to make the call again.
    pub(super) fn answer(&mut self, call: Hypercall) -> Option<u64> {
        let config = &self.machine.config;
        match call {
            Hypercall::TakeCaveats => return Some(std::mem::take(&mut self.caveats).bits()),
            Hypercall::LabelSample(label) => self.label_sample(label),
            Hypercall::BeginGroup => return Some(self.begin_group()),
            Hypercall::Barrier { rank, ranks, pace } => return self.wait_at_barrier(rank, ranks, pace),
            Hypercall::AbortGroup => return Some(self.abort_group()),
            Hypercall::CleanSpan(span) if config.strict => self.core.clean_span(span),
            Hypercall::EmptyCaches if config.strict => self.core.empty_caches(),
            // With more cores, the others could see which lines this one has taken.
            Hypercall::Rehearse(begins) if config.strict && config.cores == 1 => {
                self.core.set_rehearsing(begins)
            }
            Hypercall::Print { address, length }
                if config.console_socket.is_some() && length <= MOST_PRINTED =>
            {
                let Some(bytes) = self.guest_bytes(address, length) else { return Some(REFUSED) };
                self.machine.emulator.print(&bytes);
            }
            Hypercall::CleanSpan(_)
            | Hypercall::EmptyCaches
            | Hypercall::Rehearse(_)
            | Hypercall::Print { .. } => {
                return Some(REFUSED);
            }
        }
        Some(DONE)
    }

    /// `None` unless all of them are mapped to RAM.
    fn guest_bytes(&self, start: u64, count: u64) -> Option<Vec<u8>> {
        let mut frame = 0;
        let byte = |address: u64| {
            if address == start || address.is_multiple_of(PAGE) {
                frame = self.core.locate(address - address % PAGE)?;
            }
            let word = self.machine.shared.ram.word(frame + address % PAGE)?;
            Some(word.to_le_bytes()[address as usize % 8])
        };
        (start..start.checked_add(count)?).map(byte).collect()
    }
}
