//! Turns QEMU's memory callbacks into accesses, one for each line and direction.

use super::{Access, Direction, Finding, GuestRegisters, Trace, gather, reservation::Reservation};
use crate::{core::Exit, hints::DataDetail, memory::LINE};

impl Trace {
    /// An instruction for which [`Access::needs_look_before`] holds is about to access memory.
    pub fn before_access(&mut self, access: Access) {
        let index = u64::from(access.pc().wrapping_sub(self.segment.start as u32)) / 4;
        if self.is_in_step() && index < self.segment.length() {
            self.follow(index as usize, Exit { next: None, is_backward: false });
            self.wait_for_turn();
        }
        if access.is_store_exclusive() {
            self.reservation.check(self.machine.shared.ram);
        }
    }

    /// An instruction whose [`super::Hooks`] need the registers is about to run, at the address that ends in `pc`.
    pub fn access_by_registers(&mut self, op: u32, pc: u32, registers: &dyn GuestRegisters) {
        if gather::is_gather(op) {
            self.gather(op, pc, registers);
        } else {
            self.prefetch(op, pc, registers);
        }
    }

    /// A plain load or store has completed.
    #[inline(always)]
    pub fn plain_access<const IS_STORE: bool>(&mut self, access: Access, address: u64) {
        // Every call out of here is its last act, so the usual case needs no stack frame.
        if address % LINE + access.size() > LINE {
            return self.access(access, address, access.size());
        }
        self.accessing = access.pc();
        if self.core.is_watched {
            self.watched_access::<IS_STORE>(access, address);
        } else if !self.core.access_on_tlb_hit::<IS_STORE>(address, access.size()) {
            self.plain_access_slowly::<IS_STORE>(access, address);
        }
    }

    #[inline(never)]
    fn watched_access<const IS_STORE: bool>(&mut self, access: Access, address: u64) {
        if !self.core.may_lag || !self.core.hit_with_timing::<IS_STORE>(access.pc(), address, access.size()) {
            self.plain_access_slowly::<IS_STORE>(access, address);
        }
    }

    /// Returns the physical address, if that is cacheable.
    #[inline(always)]
    fn access_one_line<const IS_STORE: bool>(
        &mut self,
        access: Access,
        address: u64,
        size: u64,
    ) -> Option<u64> {
        self.core.ledger.blame(access.pc());
        if self.machine.config.hints.data.is_some() {
            self.blame_data(address, size, IS_STORE);
        }
        let physical = if self.core.needs_full_access() {
            self.core.access_in_full::<IS_STORE>(access.pc(), address, size)
        } else {
            self.core.access::<IS_STORE>(address, size)
        };
        self.end_blame_of_data();
        self.look_for_overflow();
        physical
    }

    #[inline(never)]
    fn plain_access_slowly<const IS_STORE: bool>(&mut self, access: Access, address: u64) {
        if self.access_one_line::<IS_STORE>(access, address, access.size()).is_none() {
            self.after_uncached(access);
        }
    }

    /// A piece of any other access has completed. The pieces count once for each line.
    #[inline(never)]
    pub fn access(&mut self, access: Access, address: u64, size: u64) {
        if std::mem::replace(&mut self.accessing, access.pc()) != access.pc() {
            self.touched.clear();
        }
        // QEMU 7.2 can leave an instruction's callback in place after the instruction has ended.
        if self.accessing_pc().is_none() {
            return;
        }
        if access.is_store_exclusive() && self.reservation.is_lost {
            return;
        }
        let mut at = address;
        let end = address.saturating_add(size);
        while at < end {
            let length = (end - at).min(LINE - at % LINE);
            self.piece(access, at, length);
            at += length;
        }
    }

    fn piece(&mut self, access: Access, address: u64, size: u64) {
        let direction = access.direction();
        let offset = address % LINE;
        if let Some(&(_, physical)) = self.touched.iter().find(|(line, _)| *line == address - offset) {
            self.core.widen_last_access(access.pc(), address, size);
            if self.machine.config.hints.data == Some(DataDetail::Lines) {
                // This causes no event, but it shows which bytes of the line are used.
                self.blame_data(address, size, direction != Direction::Load);
                self.end_blame_of_data();
            }
            if let Some(line) = physical.filter(|_| direction == Direction::Store) {
                self.core.continue_store(line + offset, size);
            }
            if access.is_exclusive() && direction == Direction::Load {
                self.reservation.widen(self.machine.shared.ram, size);
            }
            return;
        }
        let mut physical = None;
        if direction != Direction::Store {
            physical = self.access_one_line::<false>(access, address, size);
            if access.is_exclusive() && self.machine.config.cores > 1 {
                if let Some(physical) = physical {
                    self.core.upgrade_for_last_load(physical);
                }
                self.reservation = Reservation::new(self.machine.shared.ram, physical, size);
            }
        }
        if direction != Direction::Load {
            physical = self.access_one_line::<true>(access, address, size);
        }
        self.touched.push((address - offset, physical.map(|physical| physical - offset)));
        if physical.is_none() {
            self.after_uncached(access);
        }
    }

    #[inline(never)]
    fn after_uncached(&mut self, access: Access) {
        let Some(pc) = self.accessing_pc() else { return };
        if access.is_exclusive() && !self.core.is_mmu_on() {
            self.machine.emulator.report(Finding::ExclusiveWithMmuOff { pc });
        }
        // Newer QEMUs abandon a block at a device access, run that instruction as a block of its
        // own, and then start a new one behind it.
        if access.is_whole_block() && pc + 4 < self.segment.end {
            self.retire_up_to(pc + 4, None);
        }
    }
}
