//! When lines last passed between cores whose clocks are in step. A line goes to one core at a time.

use crate::memory::Line;
use std::sync::{Mutex, MutexGuard};

/// So many lines are remembered. One that is fought over is never far back.
const REMEMBERED: usize = 61;

#[derive(Clone, Copy)]
struct Transfer {
    line: Line,
    core: usize,
    arrival: u64,
}

struct Recent {
    by_line: [Option<Transfer>; REMEMBERED],
    latest: u64,
}

const NONE: Recent = Recent { by_line: [None; REMEMBERED], latest: 0 };

pub struct Transfers(Mutex<Recent>);

impl Default for Transfers {
    fn default() -> Self {
        Self(Mutex::new(NONE))
    }
}

impl Transfers {
    fn recent(&self) -> MutexGuard<'_, Recent> {
        self.0.lock().expect("no panic is survived")
    }

    /// When `core` gets the line: at `soonest`, or a whole `latency` after another core has got it.
    pub(super) fn queue(&self, line: Line, core: usize, soonest: u64, latency: u64) -> u64 {
        let recent = &mut *self.recent();
        let place = &mut recent.by_line[line as usize % REMEMBERED];
        let before = place.filter(|before| before.line == line);
        let is_free_at =
            before.map_or(0, |before| before.arrival + if before.core == core { 0 } else { latency });
        let arrival = soonest.max(is_free_at);
        *place = Some(Transfer { line, core, arrival });
        recent.latest = recent.latest.max(arrival);
        arrival
    }

    pub fn latest(&self) -> u64 {
        self.recent().latest
    }

    /// The clocks start again.
    pub fn forget(&self) {
        *self.recent() = NONE;
    }
}
