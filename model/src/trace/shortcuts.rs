//! Spares our firmware its slow loops, and most of the cost of a rehearsal. Any other guest gets no shortcut,
//! so the loops that silicon runs are tested under `emulate`.

use super::Trace;
use baremeter_firmware::{
    measure::shortcut::{CLEAN_SPAN, EMPTY_CACHES, PRINT, REHEARSE},
    platform::layout::{PAGE, Span},
};

/// More than the firmware ever prints in one piece.
const MOST_PRINTED: u64 = 1 << 16;

impl Trace<'_> {
    /// Whether `call` asks for a shortcut, and that has been taken.
    pub(super) fn take_shortcut(&mut self, call: u64, [start, count, stride]: [u64; 3]) -> bool {
        let config = &self.machine.config;
        match call {
            CLEAN_SPAN if config.strict => self.core.clean_span(Span { start, count, stride }),
            EMPTY_CACHES if config.strict => self.core.empty_caches(),
            // With more cores, the others could see which lines this one has taken.
            REHEARSE if config.strict && config.cores == 1 => self.core.set_rehearsing(start != 0),
            PRINT if config.console_socket.is_some() && count <= MOST_PRINTED => {
                let Some(bytes) = self.guest_bytes(start, count) else { return false };
                self.machine.emulator.print(&bytes);
            }
            _ => return false,
        }
        true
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
