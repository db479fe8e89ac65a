//! One core. It is told only what has really happened, and never has to take anything back.
//!
//! Events collect in [`RawCounts`] until the core is told at which exception level they happened,
//! and then move into the PMU's counters.

mod data;
mod events;
mod fetched;
mod ledger;
mod mmu;
mod pipeline_model;
mod places;
mod pmu;
mod predictor;
mod raw_counts;
mod system;
mod tally;
mod timing;
mod tlb;
mod used_pages;
mod walk;
mod watch;

use crate::{
    config::Config,
    memory::{LINE, PrivateCaches, Served, SharedSide, line_of},
    profile::Profile,
};
use baremeter_protocol::plan::El;
pub use events::is_of_time;
use fetched::FetchedLines;
use ledger::Ledger;
use mmu::{Found, Mmu};
pub use pipeline_model::Exit;
use pipeline_model::{Needs, PipelineModel};
pub use places::{Code, Places};
use pmu::ModelledPmu;
pub use pmu::{PmuRegister, model_info};
pub use predictor::{MAX_HISTORY, MAX_TABLES};
use raw_counts::Item;
pub use raw_counts::RawCounts;
use std::{cell::OnceCell, ops::Range, sync::Arc};
pub use system::{Refusal, invalidates_all_code, is_broadcast_tlbi};
pub use timing::Transfers;
use timing::{Costs, latency_of};
use tlb::Invalidation;
pub use tlb::{MAX_L1_TLB, PendingInvalidations};
pub use used_pages::UsedPages;
pub use watch::Bypass;

/// What an access is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Load,
    Store,
    /// By an instruction.
    Prefetch,
    Fetch,
}

impl Purpose {
    const COUNT: usize = Self::Fetch as usize + 1;

    #[inline(always)]
    const fn of_data(is_store: bool) -> Self {
        if is_store { Self::Store } else { Self::Load }
    }
}

/// Instructions in a row that have retired.
#[derive(Clone, Copy, Default)]
pub struct Retired {
    pub instructions: u64,
    /// Lines that they entered, by running into them or by a branch.
    pub lines_entered: u64,
}

pub struct CoreModel {
    config: &'static Config,
    profile: &'static Profile,
    pub number: usize,
    /// The TLB invalidations that wait for each core. `pending` is this core's own.
    all_pending: &'static [PendingInvalidations],
    pending: &'static PendingInvalidations,
    caches: PrivateCaches<'static>,
    mmu: Mmu<'static>,
    pub pmu: ModelledPmu<'static>,
    pub ledger: Ledger,
    /// CSSELR_EL1.
    selected_cache: u64,
    fetched: FetchedLines,
    /// Turns the fast path off: timing, attribution or an overflow interrupt is on.
    pub is_watched: bool,
    /// Its calls, and perhaps its data, are being followed.
    is_followed: bool,
    /// A counter is running with its overflow interrupt enabled.
    pub may_interrupt: bool,
    /// No counter can overflow before the raw counts have this many instructions.
    next_look_for_overflow: u64,
    /// Each instruction goes through the [`PipelineModel`].
    pub models_pipeline: bool,
    /// That is all that is watched, and nobody looks at the clock before the next trap or exception.
    pub may_lag: bool,
    needs: Needs,
    costs: OnceCell<Arc<Costs>>,
    bypass: Bypass,
    /// The core takes turns with others, by its clock.
    is_in_step: bool,
    /// `None` stands for a fresh one: no branch has been seen, and nothing is under way.
    pipeline_model: Option<Box<PipelineModel>>,
    /// What the last look in the TLBs took.
    translation_cycles: u64,
    /// `None` unless somebody has asked for them.
    pub used_pages: Option<UsedPages>,
    /// The instructions that are no longer in the raw counts.
    retired_before: u64,
}

impl CoreModel {
    /// A core fresh from reset.
    pub fn new(
        config: &'static Config,
        shared: &'static SharedSide<'static>,
        all_pending: &'static [PendingInvalidations],
        number: usize,
    ) -> Self {
        let mut core = Self {
            config,
            profile: &config.profile,
            number,
            all_pending,
            pending: &all_pending[number],
            caches: PrivateCaches::new(config, shared, number),
            mmu: Mmu::new(&config.profile, shared.ram),
            pmu: ModelledPmu::new(&config.profile),
            ledger: Ledger::default(),
            selected_cache: 0,
            fetched: FetchedLines::new(&config.profile.l1i),
            is_watched: false,
            is_followed: false,
            may_interrupt: false,
            next_look_for_overflow: 0,
            models_pipeline: false,
            may_lag: false,
            needs: Needs::default(),
            costs: OnceCell::new(),
            bypass: Bypass::default(),
            is_in_step: false,
            pipeline_model: None,
            translation_cycles: 0,
            used_pages: None,
            retired_before: 0,
        };
        core.choose_what_to_watch();
        core
    }

    /// The core fetches this code, from the start of a line, ahead of running it.
    #[inline(always)]
    pub fn fetch(&mut self, code: Range<u64>) {
        if code.start < code.end && !self.fetched.has_all(&code) {
            self.fetch_lines(code);
        }
    }

    #[inline(never)]
    fn fetch_lines(&mut self, code: Range<u64>) {
        self.obey_snoops();
        for line in code.step_by(LINE as usize) {
            self.fetched.add(line);
            self.translation_cycles = 0;
            self.ledger.blame(line as u32);
            let Some(physical) = self.translate(line, Purpose::Fetch) else { continue };
            let result = self.caches.fetch(line_of(physical));
            self.ledger.add_access(Purpose::Fetch, result);
            if self.models_pipeline && (result.served != Served::L1 || self.translation_cycles > 0) {
                let cycles = self.translation_cycles + latency_of(result.served, self.profile)
                    - self.profile.l1d.latency;
                self.pipeline_model().slow_lines.push_back((line, cycles));
            }
        }
    }

    /// Does a load or a store within one line, if it is cacheable and the L1 TLB finds it at once.
    /// Otherwise it returns `false`, and the access needs [`Self::access`].
    #[inline(always)]
    pub fn access_on_tlb_hit<const IS_STORE: bool>(&mut self, address: u64, size: u64) -> bool {
        let Some(physical) = self.mmu.hit(address, Purpose::of_data(IS_STORE)) else { return false };
        self.access_caches::<IS_STORE>(physical, size);
        true
    }

    /// A load or a store within one line. Returns its physical address, if that is cacheable.
    #[inline(always)]
    pub fn access<const IS_STORE: bool>(&mut self, address: u64, size: u64) -> Option<u64> {
        let physical = self.translate(address, Purpose::of_data(IS_STORE));
        match physical {
            Some(physical) => self.access_caches::<IS_STORE>(physical, size),
            None => self.ledger.add_access(Purpose::of_data(IS_STORE), Served::Uncached.into()),
        }
        physical
    }

    /// A prefetch instruction, whose address ends in `pc`, for the cache at this level. It never faults.
    pub fn prefetch(&mut self, pc: u32, address: u64, level: u32) {
        self.ledger.blame(pc);
        self.obey_snoops();
        self.translation_cycles = 0;
        self.caches.prefetched = [None; 2];
        let physical = self.translate(address, Purpose::Prefetch);
        let result =
            physical.map_or(Served::L1.into(), |physical| self.caches.preload(line_of(physical), level));
        self.ledger.add_access(Purpose::Prefetch, result);
        self.book_causes();
        if self.models_pipeline {
            self.keep(pc, Purpose::Prefetch, address, 1, physical, result);
        }
    }

    /// More bytes, at this physical address, of the store that has just been made.
    pub fn continue_store(&mut self, physical: u64, size: u64) {
        self.caches.continue_store(physical, size);
    }

    #[inline(always)]
    fn access_caches<const IS_STORE: bool>(&mut self, physical: u64, size: u64) {
        if !self.caches.has_common_design {
            self.access_uncommon_caches::<IS_STORE>(physical, size);
        } else if self.caches.hit::<true, IS_STORE>(physical, size) {
            self.ledger.add_access(Purpose::of_data(IS_STORE), Served::L1.into());
        } else {
            self.miss::<IS_STORE>(physical, size);
        }
    }

    #[inline(never)]
    fn access_uncommon_caches<const IS_STORE: bool>(&mut self, physical: u64, size: u64) {
        self.obey_snoops();
        self.ledger.add_access(Purpose::of_data(IS_STORE), self.caches.access::<IS_STORE>(physical, size));
    }

    #[inline(never)]
    fn miss<const IS_STORE: bool>(&mut self, physical: u64, size: u64) {
        self.ledger
            .add_access(Purpose::of_data(IS_STORE), self.caches.miss::<true, IS_STORE>(physical, size));
    }

    #[inline(always)]
    fn translate(&mut self, address: u64, purpose: Purpose) -> Option<u64> {
        self.mmu.hit(address, purpose).or_else(|| self.look_in_tlbs(address, purpose))
    }

    #[inline(never)]
    fn look_in_tlbs(&mut self, address: u64, purpose: Purpose) -> Option<u64> {
        // A real core keeps a walk's upper levels to hand, so only the last read of L2 takes time.
        let mut walk = self.profile.l2.latency;
        let read = |descriptor| {
            let result = self.caches.read_through_l2(line_of(descriptor));
            self.ledger.add_descriptor(purpose, result);
            walk += latency_of(result.served, self.profile) - self.profile.l2.latency;
        };
        let (physical, found) = self.mmu.translate(address, purpose, read);
        self.ledger.add(Item::translation(purpose, found));
        if let (Found::ByWalk, Some(used)) = (found, &mut self.used_pages) {
            used.note(address);
        }
        self.translation_cycles = match found {
            Found::InL1Tlb => 0,
            Found::InL2Tlb => self.profile.l2_tlb.latency,
            Found::ByWalk => self.profile.l2_tlb.latency + walk,
        };
        physical
    }

    /// The physical address, by a walk that counts nothing.
    pub fn locate(&self, address: u64) -> Option<u64> {
        self.mmu.locate(address)
    }

    pub fn is_mmu_on(&self) -> bool {
        self.mmu.regime().is_on()
    }

    /// Everything since the last call of this or of [`Self::take_raw_counts`] happened at `el`.
    pub fn count_at(&mut self, el: El) {
        self.obey_snoops();
        let raw_counts = self.take_raw_counts();
        self.pmu.count(&raw_counts, el);
    }

    /// Takes the raw counts, for a caller who will only learn later at which level they happened.
    pub fn take_raw_counts(&mut self) -> RawCounts {
        self.drain(None);
        self.next_look_for_overflow = 0;
        self.retired_before = self.retired();
        std::mem::take(&mut self.ledger.raw_counts)
    }

    /// The instructions since reset, counted or not.
    pub fn retired(&self) -> u64 {
        self.retired_before + self.ledger.raw_counts[Item::INSTRUCTION]
    }

    /// Gives up the lines that other cores have asked for.
    #[inline(always)]
    pub fn obey_snoops(&mut self) {
        if self.caches.has_snoops() {
            self.fetched.forget();
            self.caches.obey_snoops(|events| self.ledger.add_cache_events(events));
        }
    }

    /// The load that has just been made is an exclusive or an atomic, so it needs its line as a store does.
    pub fn upgrade_for_last_load(&mut self, physical: u64) {
        let events = self.caches.upgrade(line_of(physical));
        self.ledger.add_cache_events(events);
        self.wait_for_upgrade(events);
    }

    #[inline(always)]
    pub fn has_pending_invalidations(&self) -> bool {
        self.pending.is_any()
    }

    /// Carries out the TLB invalidations that other cores have broadcast.
    pub fn obey_pending_invalidations(&mut self) {
        if let Some(what) = self.pending.take() {
            self.invalidate_tlbs(what);
        }
    }

    fn invalidate_tlbs(&mut self, what: Invalidation) {
        self.mmu.invalidate(what);
        self.fetched.forget();
        if what == Invalidation::All {
            self.caches.forget_streams();
        }
    }
}
