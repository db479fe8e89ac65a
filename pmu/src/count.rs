//! The easy way: count a closure, and learn of each event whether it really was counted.

use crate::{
    driver::{Counter, Error, Levels, Pmu, Registers},
    event::*,
};
use core::{fmt, hint::black_box};

/// What became of one event. Only the first two have a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Count {
    Counted(u64),
    /// From an emulator or a model, which has no real time and does not speculate.
    Estimated(u64),
    /// This core, or this emulator, is not known to count it.
    Unsupported,
    /// The counters do not move here: firmware above forbids it, a hypervisor has kept them, or this is not EL1.
    Prohibited,
    /// A 32-bit counter wrapped.
    Overflowed,
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Counted(count) => count.fmt(f),
            Self::Estimated(count) => write!(f, "{count} (estimated)"),
            Self::Unsupported => f.pad("unsupported"),
            Self::Prohibited => f.pad("prohibited"),
            Self::Overflowed => f.pad("overflowed"),
        }
    }
}

/// How often a counter is read before it is taken to stand still.
const TRIES_TO_MOVE: usize = 20;

/// For an event that PMCEID does not describe, the one that it does and without which the first
/// cannot be counted. An emulator gives the MIDR of a real core, and lacks that core's events.
fn prerequisite(event: Event) -> Event {
    match event.0 {
        0x40..=0x48 => L1D_CACHE,
        0x4c..=0x4f => L1D_TLB_REFILL,
        0x50..=0x58 => L2D_CACHE,
        0x5c..=0x5f => L2D_TLB,
        0x60..=0x61 => BUS_ACCESS,
        0x66..=0x67 => MEM_ACCESS,
        0xa0..=0xa8 => L3D_CACHE,
        0x68..=0x7e | 0x90..=0x91 => BR_PRED,
        0x82 | 0x84 | 0x86..=0x87 => EXC_TAKEN,
        // Every real core has this, and no emulator.
        _ => BUS_CYCLES,
    }
}

impl<R: Registers> Pmu<R> {
    /// Whether a counter would count `event` on this core.
    pub fn supports(&mut self, event: Event) -> bool {
        let info = *self.info();
        let advertises = |event| info.advertises(event) == Some(true);
        match (event, info.advertises(event)) {
            (CPU_CYCLES, _) => true,
            (CHAIN, _) => false,
            (SW_INCR | INST_RETIRED, _) => advertises(event),
            // Every core has an L1D. QEMU has none, and lists stall events that it never counts.
            (_, Some(is_listed)) => is_listed && advertises(L1D_CACHE_REFILL),
            (_, None) => {
                let cpu = self.registers.midr().and_then(|midr| midr.known());
                cpu.is_some_and(|cpu| cpu.implements(event)) && advertises(prerequisite(event))
            }
        }
    }

    /// Whether event counters move at this exception level; `None` if there are none. It stops and
    /// reprograms the PMU.
    pub fn can_count_events(&mut self) -> Option<bool> {
        let counter = self.counter(0).ok()?;
        self.clear();
        self.select(counter, SW_INCR, Levels::OS);
        self.enable(counter);
        self.start();
        self.increment(counter);
        self.stop();
        Some(self.count(counter) == Some(1))
    }

    /// Has these counters, given by their [`Counter::bit`]s, count cycles at the same time, and returns
    /// those that stay at 0. It stops and reprograms the PMU.
    fn idle_among(&mut self, counters: u64) -> u64 {
        let info = *self.info();
        let chosen = || info.all_counters().filter(move |counter| counters & counter.bit() != 0);
        self.clear();
        for counter in chosen() {
            self.select(counter, CPU_CYCLES, Levels::OS);
            self.enable(counter);
        }
        self.start();
        // An emulator's cycles may follow a coarse clock of its host's.
        let mut idle = counters;
        for _ in 0..TRIES_TO_MOVE {
            idle = chosen().filter(|&counter| self.raw_count(counter) == 0).map(Counter::bit).sum();
            if idle == 0 {
                break;
            }
        }
        self.clear();
        idle
    }

    /// The [`Counter::bit`]s of as many counters as can count at once. That may be fewer than PMCR_EL0
    /// says: under KVM, a guest's counter stays at 0 if the host has pinned the real ones for itself.
    /// It stops and reprograms the PMU.
    pub fn usable_counters(&mut self) -> u64 {
        let cycles = Counter::CYCLES.bit();
        let mut usable: u64 = self.info().all_counters().map(Counter::bit).sum();
        loop {
            let idle = self.idle_among(usable);
            if idle == 0 {
                return usable;
            }
            // The cycle counter may only have come last in the host's queue. It is worth more than another.
            let others = usable & !cycles;
            if idle == cycles && others != 0 && self.idle_among(cycles) == 0 {
                usable &= !(1 << others.ilog2());
            } else if idle == cycles {
                usable = others;
            } else {
                usable &= !idle | cycles;
            }
        }
    }

    /// Counts `events` at EL1 and EL0 while `work` runs, together with the few instructions that
    /// start and stop the counters. It takes every counter over. With more events than counters it
    /// fails before `work` runs; `CPU_CYCLES` has a counter of its own.
    ///
    /// The optimiser cannot move the work out, see the values that it captures, or drop its result.
    pub fn measure<const N: usize, T>(
        &mut self,
        events: [Event; N],
        mut work: impl FnOnce() -> T,
    ) -> Result<[Count; N], Error> {
        let may_count = self.can_count_events();
        let info = *self.info();
        let usable = self.usable_counters();
        let is_usable = |counter: &Counter| usable & counter.bit() != 0;
        let mut free = info.all_counters().filter(|&counter| counter != Counter::CYCLES).filter(is_usable);
        let mut counters = [Err(Count::Unsupported); N];
        let mut wanted = 0;
        for (slot, event) in counters.iter_mut().zip(events) {
            *slot = match (event, may_count) {
                (CPU_CYCLES, _) => Some(Counter::CYCLES).filter(is_usable).ok_or(Count::Prohibited),
                (_, Some(true)) if self.supports(event) => {
                    if wanted == info.counters {
                        return Err(Error::NoSuchCounter { index: wanted, available: info.counters });
                    }
                    wanted += 1;
                    free.next().ok_or(Count::Prohibited)
                }
                (_, Some(false)) => Err(Count::Prohibited),
                _ => Err(Count::Unsupported),
            };
            if let Ok(counter) = *slot {
                self.select(counter, event, Levels::BOTH);
                self.enable(counter);
            }
        }
        self.start();
        // The compiler must assume that these two change the closure and read its result, and it keeps them
        // in order with the writes that start and stop the counters.
        black_box(&mut work);
        let result = work();
        black_box(&result);
        self.stop();
        let origin = self.origin();
        Ok(core::array::from_fn(|index| match counters[index].map(|counter| self.count(counter)) {
            Ok(Some(count)) if origin.only_estimates(events[index]) => Count::Estimated(count),
            Ok(Some(count)) => Count::Counted(count),
            Ok(None) => Count::Overflowed,
            Err(why) => why,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::Register;

    /// A guest's PMUv3 with six event counters, whose host has only so many real counters left. As KVM
    /// does, it serves those that are enabled in the order of their numbers, and sees no wrap from 0.
    struct Guest {
        real_counters: u32,
        is_running: bool,
        enabled: u64,
        overflowed: u64,
        values: [u64; 32],
        /// What each running counter gains when counting starts.
        events: u64,
    }

    impl Registers for Guest {
        fn read(&mut self, register: Register) -> u64 {
            match register {
                Register::DebugFeatures => 1 << 8,
                Register::Control => 6 << 11,
                Register::CommonEvents0 => u32::MAX.into(),
                Register::OverflowClear => self.overflowed,
                Register::Count(counter) => self.values[usize::from(counter.index())],
                _ => 0,
            }
        }

        fn write(&mut self, register: Register, value: u64) {
            match register {
                Register::EnableSet => self.enabled |= value,
                Register::EnableClear => self.enabled &= !value,
                Register::OverflowClear => self.overflowed &= !value,
                Register::Count(counter) => self.values[usize::from(counter.index())] = value,
                // The one counter that is running has just gained its events.
                Register::SoftwareIncrement => self.values[0] = 2,
                Register::Control => self.is_running = value & 1 == 1,
                _ => {}
            }
            if register == Register::Control && self.is_running {
                let served =
                    (0..32).filter(|index| self.enabled >> index & 1 == 1).take(self.real_counters as usize);
                for index in served {
                    let sum = self.values[index] + self.events;
                    if sum >> 32 != 0 && self.values[index] != 0 {
                        self.overflowed |= 1 << index;
                    }
                    self.values[index] = sum & 0xffff_ffff;
                }
            }
        }
    }

    fn guest(real_counters: u32, events: u64) -> Pmu<Guest> {
        Pmu::new(Guest {
            real_counters,
            is_running: false,
            enabled: 0,
            overflowed: 0,
            values: [0; 32],
            events,
        })
        .unwrap()
    }

    #[test]
    fn counters_that_the_host_has_kept_are_not_used_and_never_read_as_0() {
        let usable = [7, 6, 3, 1, 0].map(|real_counters| guest(real_counters, 5).usable_counters());
        assert_eq!(usable, [0x8000_003f, 0x8000_001f, 0x8000_0003, 0x8000_0000, 0]);
        assert_eq!(
            guest(3, 5).measure([L1D_CACHE, CPU_CYCLES, INST_RETIRED, MEM_ACCESS], || ()),
            Ok([Count::Counted(5), Count::Counted(5), Count::Counted(5), Count::Prohibited])
        );
    }

    #[test]
    fn a_wrap_is_seen_where_one_from_0_is_not() {
        let mut pmu = guest(7, 4_400_000_000);
        let counter = pmu.counter(0).unwrap();
        pmu.enable(counter);
        pmu.start();
        assert_eq!(pmu.count(counter), None);
        pmu.rewind();
        assert_eq!(pmu.count(counter), Some(0));
        pmu.start();
        assert_eq!(pmu.count(counter), None);
    }
}
