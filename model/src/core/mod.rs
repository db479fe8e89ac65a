//! One core. It is told only what has really happened, and never has to take anything back.
//!
//! Outcomes collect in a [`Tally`] until the core is told at which exception level they happened,
//! and then move into the PMU's counters.

mod detail;
mod events;
mod fetched;
mod ledger;
mod mmu;
mod places;
mod pmu;
mod predictor;
mod system;
mod tally;
mod timing;
mod tlb;
mod walk;
mod watch;

use crate::{
    config::{Attribute, Config},
    memory::{LINE, PrivateCaches, Served, SharedSide, line_of},
    profile::Profile,
};
use baremeter_protocol::plan::El;
use detail::Detail;
pub use detail::Exit;
pub use events::is_of_time;
use fetched::FetchedLines;
use ledger::Ledger;
use mmu::{Found, Mmu};
pub use places::{Code, Places};
use pmu::ModelledPmu;
pub use pmu::model_info;
pub use predictor::{MAX_HISTORY, MAX_TABLES};
use std::ops::Range;
pub use system::{Refusal, is_broadcast_tlbi};
use tally::Item;
pub use tally::Tally;
pub use timing::Transfers;
use timing::latency_of;
use tlb::Invalidation;
pub use tlb::{MAX_L1_TLB, PendingInvalidations};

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

pub struct CoreModel<'a> {
    config: &'a Config,
    profile: &'a Profile,
    pub number: usize,
    /// Every core's, and this core's among them.
    all_pending: &'a [PendingInvalidations],
    pending: &'a PendingInvalidations,
    caches: PrivateCaches<'a>,
    mmu: Mmu<'a>,
    pub pmu: ModelledPmu<'a>,
    pub ledger: Ledger<'a>,
    /// CSSELR_EL1.
    selected_cache: u64,
    fetched: FetchedLines,
    /// Something has to see each segment and each access, so they cannot take the quickest way.
    pub is_watched: bool,
    /// A counter's overflow would interrupt. None can before the tally has this many instructions.
    pub may_interrupt: bool,
    next_look_for_overflow: u64,
    /// Each instruction is followed by itself.
    pub is_detailed: bool,
    /// Nobody will read the counts, so data accesses stop short of the caches and nothing is detailed.
    is_rehearsing: bool,
    /// L1I has been emptied since PMCR_EL0 was last written.
    is_warming_up: bool,
    /// Its clock says when it may run.
    is_in_step: bool,
    /// `None` while it knows nothing: no branch has been seen, and nothing is under way.
    detail: Option<Box<Detail<'a>>>,
    /// What the last look in the TLBs took.
    translation_cycles: u64,
}

impl<'a> CoreModel<'a> {
    /// A core fresh from reset.
    pub fn new(
        config: &'a Config,
        shared: &'a SharedSide<'a>,
        all_pending: &'a [PendingInvalidations],
        number: usize,
    ) -> Self {
        let places = matches!(config.attribute, Attribute::Everything(_)).then(Box::default);
        let mut core = Self {
            config,
            profile: &config.profile,
            number,
            all_pending,
            pending: &all_pending[number],
            caches: PrivateCaches::new(config, shared, number),
            mmu: Mmu::new(&config.profile, shared.ram),
            pmu: ModelledPmu::new(&config.profile),
            ledger: Ledger { places, ..Ledger::default() },
            selected_cache: 0,
            fetched: FetchedLines::new(&config.profile.l1i),
            is_watched: false,
            may_interrupt: false,
            next_look_for_overflow: 0,
            is_detailed: false,
            is_rehearsing: false,
            is_warming_up: false,
            is_in_step: false,
            detail: None,
            translation_cycles: 0,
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
            let outcome = self.caches.fetch(line_of(physical));
            self.ledger.add_access(Purpose::Fetch, outcome);
            if self.is_detailed && (outcome.served != Served::L1 || self.translation_cycles > 0) {
                let cycles = self.translation_cycles + latency_of(outcome.served, self.profile)
                    - self.profile.l1d.latency;
                self.detail().slow_lines.push_back((line, cycles));
            }
        }
    }

    /// Does a load or a store within one line, if it is cacheable and the L1 TLB finds it at once.
    /// Otherwise it returns `false`, and the access needs [`Self::access`].
    #[inline(always)]
    pub fn access_on_tlb_hit<const IS_STORE: bool>(&mut self, address: u64, size: u64) -> bool {
        let physical = self.mmu.hit(address, Purpose::of_data(IS_STORE));
        physical.map(|physical| self.access_caches::<IS_STORE>(physical, size)).is_some()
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
        (self.translation_cycles, self.caches.prefetched) = (0, [None; 2]);
        let physical = self.translate(address, Purpose::Prefetch);
        let outcome =
            physical.map_or(Served::L1.into(), |physical| self.caches.preload(line_of(physical), level));
        self.ledger.add_access(Purpose::Prefetch, outcome);
        if self.is_detailed {
            self.keep(pc, Purpose::Prefetch, (address, 1), physical, outcome);
        }
    }

    /// More bytes, at this physical address, of the store that has just been made.
    pub fn continue_store(&mut self, physical: u64, size: u64) {
        self.caches.continue_store(physical, size);
    }

    #[inline(always)]
    fn access_caches<const IS_STORE: bool>(&mut self, physical: u64, size: u64) {
        if self.is_rehearsing {
            return;
        }
        if !self.caches.has_common_design {
            self.access_uncommon_caches::<IS_STORE>(physical, size)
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
            let outcome = self.caches.read_through_l2(line_of(descriptor));
            self.ledger.add_descriptor(purpose, outcome);
            walk += latency_of(outcome.served, self.profile) - self.profile.l2.latency;
        };
        let (physical, found) = self.mmu.translate(address, purpose, read);
        self.ledger.add(Item::translation(purpose, found));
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

    /// Everything since the last call of this or of [`Self::take_tally`] happened at `el`.
    pub fn count_at(&mut self, el: El) {
        self.obey_snoops();
        self.drain(None);
        self.pmu.count(&self.ledger.tally, el);
        (self.ledger.tally, self.next_look_for_overflow) = (Tally::default(), 0);
    }

    /// For a caller who will only learn later at which level it happened.
    pub fn take_tally(&mut self) -> Tally {
        self.drain(None);
        self.next_look_for_overflow = 0;
        std::mem::take(&mut self.ledger.tally)
    }

    /// Gives up the lines that other cores have asked for.
    #[inline(always)]
    pub fn obey_snoops(&mut self) {
        if self.caches.has_snoops() {
            self.fetched.forget();
            self.caches.obey_snoops(|effects| self.ledger.add_effects(effects));
        }
    }

    /// The load that has just been made is an exclusive or an atomic, so it needs its line as a store does.
    pub fn claim_for_last_load(&mut self, physical: u64) {
        let effects = self.caches.claim(line_of(physical));
        self.ledger.add_effects(effects);
        self.wait_for_claim(effects);
    }

    #[inline(always)]
    pub fn has_pending_invalidations(&self) -> bool {
        self.pending.is_any()
    }

    /// Carries out the TLB invalidations that other cores have broadcast.
    pub fn obey_pending_invalidations(&mut self) {
        self.pending.take().into_iter().for_each(|what| self.invalidate_tlbs(what));
    }

    fn invalidate_tlbs(&mut self, what: Invalidation) {
        self.mmu.invalidate(what);
        self.fetched.forget();
        if what == Invalidation::All {
            self.caches.forget_streams();
        }
    }
}
