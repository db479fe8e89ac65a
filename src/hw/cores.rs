//! Starts the other cores, and hands them work.

use super::{
    cache,
    cpu::{self, Clock},
    memory::{self, Memory},
    uart,
};
use aarch64_cpu::asm::{barrier, sev};
use baremeter_firmware::platform::board::{Conduit, Cpu, Start};
use baremeter_kernels::layout::Span;
use baremeter_protocol::placement::MAX_CORES;
use core::{
    marker::PhantomData,
    ptr,
    sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering},
};
use smccc::{Hvc, Smc, psci};
use spin::mutex::SpinMutex;

/// Each started core's affinity and the top of its stack; `other_core_entry` searches this.
pub(super) static ARRIVALS: [[AtomicU64; 2]; MAX_CORES] =
    [const { [AtomicU64::new(0), AtomicU64::new(0)] }; MAX_CORES];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the device tree gives no way to start it")]
    NoMethod,
    #[error("there is no PSCI firmware above us to ask")]
    NoPsci,
    #[error("PSCI refused: {0}")]
    Psci(#[from] psci::Error),
}

/// The firmware above us, if there is any.
#[derive(Clone, Copy)]
pub struct Psci(Option<Conduit>);

impl Psci {
    /// A call to the level that we were entered at would land in vectors that do not exist.
    pub fn new(conduit: Option<Conduit>, entry_level: u8) -> Self {
        Self(conduit.filter(|conduit| entry_level < if *conduit == Conduit::Hvc { 2 } else { 3 }))
    }

    fn call<T>(
        self,
        hvc: impl FnOnce() -> Result<T, psci::Error>,
        smc: impl FnOnce() -> Result<T, psci::Error>,
    ) -> Result<T, Error> {
        Ok(match self.0.ok_or(Error::NoPsci)? {
            Conduit::Hvc => hvc()?,
            Conduit::Smc => smc()?,
        })
    }

    pub fn power_off(self) -> Result<(), Error> {
        uart::drain();
        self.call(psci::system_off::<Hvc>, psci::system_off::<Smc>)
    }

    pub fn reset(self) -> Result<(), Error> {
        uart::drain();
        self.call(psci::system_reset::<Hvc>, psci::system_reset::<Smc>)
    }
}

/// Sends a core to `other_core_main`. It may take a while to get there, or never do so.
pub fn start(number: usize, cpu: Cpu, firmware: Psci, memory: &mut Memory) -> Result<(), Error> {
    ARRIVALS[number][0].store(cpu.mpidr, Ordering::Relaxed);
    ARRIVALS[number][1].store(Memory::stack_top(number), Ordering::Relaxed);
    barrier::dsb(barrier::SY); // The core reads these once its own MMU and caches are on.
    let entry = memory::physical(symbol!("other_core_entry"));
    match cpu.start {
        Start::Psci => firmware
            .call(|| psci::cpu_on::<Hvc>(cpu.mpidr, entry, 0), || psci::cpu_on::<Smc>(cpu.mpidr, entry, 0)),
        Start::SpinTable(release) => {
            let address = memory.map_spin_table(number, release);
            // SAFETY: it is mapped, aligned, and by the device tree nobody's but the waiting core's.
            unsafe { (address as *mut u64).write_volatile(entry) };
            cache::clean(Span::covering(address..address + 8)); // That core's caches are off.
            sev();
            Ok(())
        }
        Start::Unknown => Err(Error::NoMethod),
    }
}

/// Makes earlier stores visible, then wakes every core that waits in WFE.
pub fn wake_all() {
    barrier::dsb(barrier::ISH); // SEV is not ordered after stores by itself.
    sev();
}

/// The stack of the core that is waiting in [`WorkSlot::call`], if one is.
static WAITING_STACK: SpinMutex<Option<Span>> = SpinMutex::new(None);

/// The work reads these lines, and their own core goes on writing them.
pub(super) fn waiting_stack() -> Option<Span> {
    *WAITING_STACK.lock()
}

/// A closure that waits on its caller's stack to be run.
struct Work<'a, T> {
    run: &'a mut (dyn FnMut(&mut T) + Send),
    is_done: &'a AtomicBool,
}

/// Hands closures to the core that serves it, which runs them with its own `T`.
pub struct WorkSlot<T> {
    /// A `Work`, until a core has taken it.
    waiting: AtomicPtr<()>,
    state: PhantomData<fn(&mut T)>,
}

impl<T> WorkSlot<T> {
    pub const fn new() -> Self {
        Self { waiting: AtomicPtr::new(ptr::null_mut()), state: PhantomData }
    }

    /// Returns when `work` has finished over there, calling `idle` meanwhile, and at least once.
    pub fn call<R: Send>(
        &self,
        clock: Clock,
        mut idle: impl FnMut(),
        work: impl FnOnce(&mut T) -> R + Send,
    ) -> R {
        let mut work = Some(work);
        let mut result = None;
        let is_done = AtomicBool::new(false);
        let mut posted =
            Work { run: &mut |state| result = work.take().map(|work| work(state)), is_done: &is_done };
        *WAITING_STACK.lock() = Some(cpu::live_stack());
        let before = self.waiting.swap((&raw mut posted).cast(), Ordering::Release);
        assert!(before.is_null(), "only one core posts work");
        wake_all();
        idle();
        while !is_done.load(Ordering::Acquire) {
            clock.nap();
            idle();
        }
        *WAITING_STACK.lock() = None;
        result.expect("the work has run")
    }

    /// Runs the waiting work, if there is any.
    pub fn serve(&self, state: &mut T) {
        if self.waiting.load(Ordering::Relaxed).is_null() {
            return;
        }
        let taken = self.waiting.swap(ptr::null_mut(), Ordering::Acquire).cast::<Work<T>>();
        // SAFETY: the swap gives the work to one core only. `call` keeps it alive and untouched
        // until `is_done`, and a panic never unwinds.
        if let Some(work) = unsafe { taken.as_mut() } {
            (work.run)(state);
            work.is_done.store(true, Ordering::Release);
            wake_all();
        }
    }
}
