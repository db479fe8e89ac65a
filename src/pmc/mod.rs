//! Plan 9's pmc(3) counters and Linux's rdpmc policy, on top of [`baremeter_pmu::driver`].
//!
//! A [`Bank`] is one core's counters; call it on that core. [`tree`] names them as files.
//!
//! ```
//! use baremeter_pmu::event::L2D_CACHE_REFILL;
//! use baremeter_firmware::pmc::{Bank, Control, Rdpmc};
//! use baremeter_pmu::driver::{Counter, Error, Pmu, Registers};
//!
//! /// Counts EL0's L2 misses in 64 bits, and lets EL0 read the counter. `None` if the core cannot.
//! fn watch_l2<R: Registers>(registers: R) -> Result<Option<(Bank<R>, Counter)>, Error> {
//!     let mut pmu = Pmu::new(registers)?;
//!     if !pmu.supports(L2D_CACHE_REFILL) {
//!         return Ok(None);
//!     }
//!     let counter = pmu.counter(0)?;
//!     let mut bank = Bank::new(pmu);
//!     bank.set_policy(Rdpmc::InWindow);
//!     for word in [Control::User(true), Control::Set(L2D_CACHE_REFILL), Control::Enable(true)] {
//!         bank.control(counter, word);
//!     }
//!     assert!(bank.may_read(counter));
//!     Ok(Some((bank, counter)))
//! }
//! ```

mod control;
pub mod tree;

use baremeter_pmu::{
    driver::{Counter, Info, Pmu, Registers},
    event::Event,
};
pub use control::{Control, Rdpmc, Settings};

/// A 32-bit register holds the count's low 31 bits, so that it has 2³¹ events of room before it
/// wraps. A wrap cannot be told from two, so it makes the count unknown.
const NARROW_MASK: u64 = (1 << 31) - 1;

#[derive(Clone, Copy)]
struct Slot {
    settings: Settings,
    /// What to add to the register to get the count; `None` once the register has wrapped.
    base: Option<u64>,
}

/// One core's counters. They run freely once enabled.
pub struct Bank<R> {
    pmu: Pmu<R>,
    slots: [Slot; 32],
    policy: Rdpmc,
}

impl<R: Registers> Bank<R> {
    pub fn new(pmu: Pmu<R>) -> Self {
        let slots = [Slot { settings: Settings::default(), base: Some(0) }; 32];
        let mut bank = Self { pmu, slots, policy: Rdpmc::InWindow };
        bank.pmu.start();
        bank
    }

    pub fn info(&self) -> &Info {
        self.pmu.info()
    }

    fn slot(&mut self, counter: Counter) -> &mut Slot {
        &mut self.slots[usize::from(counter.index())]
    }

    pub fn settings(&self, counter: Counter) -> Settings {
        self.slots[usize::from(counter.index())].settings
    }

    /// Carries out a word of the control file.
    pub fn control(&mut self, counter: Counter, control: Control) {
        let policy = self.policy;
        self.slot(counter).settings.apply(control, policy);
        self.program(counter);
        if control == Control::Reset {
            self.set_count(counter, 0);
        }
        self.update_user_access();
    }

    fn program(&mut self, counter: Counter) {
        let settings = self.settings(counter);
        self.pmu.disable(counter);
        self.pmu.select(counter, settings.event.unwrap_or(Event(0)), settings.levels);
        if settings.enabled {
            self.pmu.enable(counter);
        }
    }

    /// The 64-bit count, or `None` if a 32-bit register wrapped between two calls of
    /// [`Self::carry`]. It stays unknown until it is set.
    pub fn count(&mut self, counter: Counter) -> Option<u64> {
        let low = self.pmu.raw_count(counter);
        self.add_base(counter, low)
    }

    /// The count that a value read from the counter's register stands for.
    pub fn widen(&mut self, counter: Counter, register: u64) -> Option<u64> {
        self.add_base(counter, self.pmu.count_in(counter, register))
    }

    fn add_base(&mut self, counter: Counter, low: u64) -> Option<u64> {
        if self.is_narrow(counter) && self.pmu.count(counter).is_none() {
            self.slot(counter).base = None;
        }
        Some(self.slot(counter).base?.wrapping_add(low))
    }

    pub fn set_count(&mut self, counter: Counter, count: u64) {
        let low = if self.is_narrow(counter) { count & NARROW_MASK } else { count };
        self.slot(counter).base = Some(count - low);
        self.pmu.set_count(counter, low);
    }

    fn is_narrow(&self, counter: Counter) -> bool {
        self.info().width(counter) == 32
    }

    /// Moves the top bit of each running 32-bit register into software.
    /// Call it at least once in every 2³¹ events.
    pub fn carry(&mut self) {
        for counter in self.info().all_counters() {
            let running = self.is_narrow(counter) && self.settings(counter).enabled;
            if running && self.pmu.raw_count(counter) > NARROW_MASK {
                self.pmu.disable(counter);
                if let Some(count) = self.count(counter) {
                    self.set_count(counter, count);
                }
                self.pmu.enable(counter);
            }
        }
    }

    /// Changes the global gate at once; each counter keeps its own until it is next enabled.
    pub fn set_policy(&mut self, policy: Rdpmc) {
        self.policy = policy;
        self.update_user_access();
    }

    /// Opens or closes the counter's user-access window, as mmap and munmap do on Linux.
    pub fn set_window(&mut self, counter: Counter, open: bool) {
        self.slot(counter).settings.is_mapped = open;
        self.update_user_access();
    }

    /// Whether EL0 may read the counter. Unless it may read them all its `mrs` traps, and the
    /// handler must answer or deny it by this.
    pub fn may_read(&self, counter: Counter) -> bool {
        let any_is_mapped = self.slots.iter().any(|slot| slot.settings.is_mapped);
        self.policy.global_gate(any_is_mapped) && !self.settings(counter).gate_shut
    }

    /// The [`Counter::bit`] of each counter that EL0 may read.
    pub fn readable(&self) -> u64 {
        self.info().all_counters().filter(|&counter| self.may_read(counter)).map(Counter::bit).sum()
    }

    fn update_user_access(&mut self) {
        let all = self.info().all_counters().all(|counter| self.may_read(counter));
        self.pmu.allow_user_reads(all);
    }

    /// Runs `work` with the counters stopped as they are, for it to start when it likes.
    pub fn paused<T>(&mut self, work: impl FnOnce(&mut Pmu<R>) -> T) -> T {
        self.carry();
        self.pmu.stop();
        let result = work(&mut self.pmu);
        self.pmu.start();
        result
    }

    /// Gives `work` the whole PMU, then puts every counter back as it was.
    pub fn lend<T>(&mut self, work: impl FnOnce(&mut Pmu<R>) -> T) -> T {
        self.pmu.stop();
        let mut counts = [None; 32];
        for counter in self.info().all_counters() {
            counts[usize::from(counter.index())] = self.count(counter);
        }
        let result = work(&mut self.pmu);
        self.pmu.clear();
        for counter in self.info().all_counters() {
            self.program(counter);
            if let Some(count) = counts[usize::from(counter.index())] {
                self.set_count(counter, count);
            }
        }
        self.update_user_access();
        self.pmu.start();
        result
    }
}
