//! All that the model knows of our own firmware. This file turns its hypercalls and its habits into plain
//! requests of the core, which knows nothing of either.
//!
//! The shortcuts spare that firmware its slow loops, and the rehearsal of a kernel. Any other guest is
//! refused them, so the loops that silicon runs are tested under `emulate`.

use super::Trace;
use crate::{
    config::Guest,
    core::{Bypass, PmuRegister, UsedPages, invalidates_all_code},
};
use baremeter_kernels::layout::PAGE;
use baremeter_protocol::{
    fault::SystemAccess,
    hypercall::{DONE, Hypercall, MOST_PAGES, REFUSED, encode_pages},
};

/// More than the firmware ever prints in one piece.
const MOST_PRINTED: u64 = 1 << 16;

/// Where the firmware is in its work, on one core.
#[derive(Default)]
pub struct HarnessState {
    /// It has emptied L1I, as it does before each sample's warm-up, and has not written PMCR_EL0 since.
    is_warming_up: bool,
    /// It has disabled every counter, as it does on a core that waits for work.
    is_idle: bool,
}

impl Trace {
    fn is_harness(&self) -> bool {
        self.machine.config.guest == Guest::Harness
    }

    pub(super) fn choose_bypass(&mut self) {
        if !self.is_harness() {
            return;
        }
        let HarnessState { is_warming_up, is_idle } = self.harness;
        // The predictor is emptied before each warm-up, so what it would learn outside a sample is lost anyway.
        let is_in_sample = is_warming_up || self.core.pmu.is_running();
        self.core.set_bypass(Bypass {
            pipeline: !is_in_sample,
            // An idle core wakes whenever the host lets it, and its polling must not sway a measured core's counts.
            shared_caches: is_idle && self.machine.config.cores > 1,
        });
    }

    /// Leaves it to a rehearsal to find out what a kernel does.
    pub(super) fn give_up_tracking(&mut self) {
        if let Some(used) = &mut self.core.used_pages {
            used.is_incomplete = true;
        }
    }

    /// The instruction is at `pc`, and `value` is what its register holds.
    pub(super) fn before_system_instruction(&mut self, access: SystemAccess, pc: u64, value: u64) {
        let is_kernels_write = pc >> 63 == 0 && !access.is_read;
        match self.core.pmu.decode(access.encoding) {
            Some(register) if is_kernels_write && register.sets_a_count(value) => self.give_up_tracking(),
            Some(_) => {}
            None => self.harness.is_warming_up |= invalidates_all_code(access.encoding) && !self.is_in_step(),
        }
        self.choose_bypass();
    }

    pub(super) fn after_system_instruction(&mut self, access: SystemAccess) {
        let Some(written) = self.core.pmu.decode(access.encoding).filter(|_| !access.is_read) else { return };
        if matches!(written, PmuRegister::Control) {
            self.harness.is_warming_up = false;
        }
        self.harness.is_idle = !self.core.pmu.has_enabled_counter();
        self.choose_bypass();
    }

    /// Returns the value for `x0`, or `None` if the guest is to make the call again.
    pub(super) fn answer(&mut self, call: Hypercall) -> Option<u64> {
        let config = &self.machine.config;
        match call {
            Hypercall::TakeCaveats => return Some(std::mem::take(&mut self.caveats).bits()),
            Hypercall::LabelSample(label) => self.label_sample(label),
            Hypercall::OpenRegions(regions) => self.open_regions(regions),
            Hypercall::BeginGroup => return Some(self.begin_group()),
            Hypercall::Barrier { rank, ranks, pace } => return self.wait_at_barrier(rank, ranks, pace),
            Hypercall::AbortGroup => return Some(self.abort_group()),
            Hypercall::CleanSpan(span) if self.is_harness() => self.core.clean_span(span),
            Hypercall::EmptyCaches if self.is_harness() => self.core.empty_caches(),
            // With more cores, the others could hold a kernel's lines, which only cleaning by address takes away.
            Hypercall::TrackPages(is_on) if self.is_harness() && config.cores == 1 => {
                self.core.used_pages = is_on.then(UsedPages::default);
            }
            Hypercall::TakePages => {
                let Some(used) = self.core.used_pages.as_mut().filter(|used| !used.is_incomplete) else {
                    return Some(REFUSED);
                };
                return Some(used.take_run(MOST_PAGES).map_or(DONE, encode_pages));
            }
            Hypercall::Print { address, length }
                if config.console_socket.is_some() && length <= MOST_PRINTED =>
            {
                let Some(bytes) = self.guest_bytes(address, length) else { return Some(REFUSED) };
                self.machine.emulator.print(&bytes);
            }
            Hypercall::CleanSpan(_)
            | Hypercall::EmptyCaches
            | Hypercall::TrackPages(_)
            | Hypercall::Print { .. } => {
                return Some(REFUSED);
            }
        }
        Some(DONE)
    }

    /// `None` unless all of the bytes are mapped to RAM.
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
