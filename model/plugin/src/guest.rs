// SPDX-License-Identifier: GPL-2.0-or-later
//! The guest's RAM, through QEMU's own mapping of it, and the trace of each core.
//!
//! The guest and QEMU's other threads write this RAM at any time, so it is only ever used a word at
//! a time, atomically.

use crate::{console, interrupt, progress, settings, stop, tell};
use baremeter_model::{
    Ram,
    attribution::Attribution,
    config::Guest,
    trace::{Emulator, Finding, Follower, Machine, Trace},
};
use baremeter_monitor::{MAX_CORES, RAM_START};
use qemu_plugin_sys::qemu_plugin_id_t;
use std::{
    cell::UnsafeCell,
    ffi::c_void,
    fs::File,
    io::Write,
    sync::{
        Mutex, Once, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

/// `virt`'s RAM is one block in QEMU, so the host address of any byte gives that of every other.
pub struct GuestRam {
    host: usize,
    size: u64,
}

static RAM: OnceLock<GuestRam> = OnceLock::new();
static MACHINE: OnceLock<Machine> = OnceLock::new();

impl GuestRam {
    /// The first code that QEMU translates is the monitor's entry, whose physical address we know.
    pub fn locate(first_pc: u64, first_host: usize) -> &'static Self {
        RAM.get_or_init(|| {
            let config = &settings().config;
            if first_pc != config.monitor() || first_host == 0 {
                stop(format_args!("the machine started at {first_pc:#x}, not in the monitor"));
            }
            Self { host: first_host - config.ram as usize, size: config.total_ram() }
        })
    }

    pub fn get() -> &'static Self {
        RAM.get().expect("code has been translated before any runs")
    }

    /// The aligned word that holds a physical address, if that is RAM.
    fn cell(&self, address: u64) -> Option<&AtomicU64> {
        let offset = (address & !7).checked_sub(RAM_START).filter(|&offset| offset < self.size)?;
        // SAFETY: it is aligned and inside QEMU's mapping, which lasts as long as the process.
        Some(unsafe { AtomicU64::from_ptr((self.host + offset as usize) as *mut u64) })
    }

    /// Writes words from an aligned physical address on, as far as there is RAM.
    pub fn write(&self, address: u64, words: impl IntoIterator<Item = u64>) {
        let cells = (address..).step_by(8).map_while(|at| self.cell(at));
        for (cell, word) in cells.zip(words) {
            cell.store(word.to_le(), Relaxed);
        }
    }

    /// By host address, since a guest may map its own code at the monitor's virtual one.
    pub fn is_monitor(&self, host: usize) -> bool {
        (self.host + settings().config.ram as usize..self.host + self.size as usize).contains(&host)
    }
}

impl Ram for GuestRam {
    fn word(&self, address: u64) -> Option<u64> {
        self.cell(address).map(|cell| u64::from_le(cell.load(Relaxed)))
    }
}

/// QEMU, as the model sees it.
struct Qemu;

impl Emulator for Qemu {
    fn report(&self, finding: Finding) {
        report(finding);
    }

    fn set_interrupt(&self, core: usize, level: bool) {
        interrupt::set(core, level);
    }

    fn print(&self, bytes: &[u8]) {
        console::print(bytes);
    }

    fn keep(&self, attribution: Attribution) {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _held = ONE_AT_A_TIME.lock();
        let path = settings().config.attribution_file.as_deref().unwrap_or_default();
        let written = File::options()
            .append(true)
            .open(path)
            .and_then(|mut file| file.write_all(&attribution.encode()));
        written.unwrap_or_else(|error| stop(format_args!("cannot write {path}: {error}")));
    }
}

pub fn report(finding: Finding) {
    static SEEN: Mutex<Vec<Finding>> = Mutex::new(Vec::new());
    match (settings().config.guest, finding) {
        (Guest::Harness, Finding::LeftOut { .. }) => return,
        (Guest::Harness, _) => stop(finding),
        (Guest::Other, _) => {}
    }
    let mut seen = SEEN.lock().expect("no panic is survived");
    if !seen.contains(&finding.anywhere()) {
        tell(format_args!("warning: {finding}"));
        seen.push(finding.anywhere());
    }
}

struct Slot(UnsafeCell<Follower>);

// SAFETY: QEMU makes all of one vCPU's callbacks on one thread, and each uses only its own slot.
unsafe impl Sync for Slot {}

static FOLLOWERS: [Slot; MAX_CORES] = [const { Slot(UnsafeCell::new(Follower::NOT_STARTED)) }; MAX_CORES];

/// # Safety
/// Call it once in a callback, for that callback's vCPU, or when no vCPU runs.
#[inline(always)]
pub unsafe fn follower(vcpu: u32) -> &'static mut Follower {
    // SAFETY: see `Slot`.
    unsafe { &mut *FOLLOWERS[vcpu as usize % MAX_CORES].0.get() }
}

/// The trace of a vCPU, up to date, once the monitor has started it.
///
/// # Safety
/// As for [`follower`].
#[inline(always)]
pub unsafe fn trace(vcpu: u32) -> Option<&'static mut Trace> {
    // SAFETY: the caller's promise.
    unsafe { follower(vcpu) }.trace()
}

pub fn new_follower(vcpu: u32) -> Follower {
    let machine = MACHINE.get_or_init(|| Machine::new(settings().config.clone(), GuestRam::get(), &Qemu));
    static STARTED: Once = Once::new();
    STARTED.call_once(|| progress::start(machine));
    Follower::new(Trace::new(machine, vcpu as usize))
}

/// # Safety
/// No vCPU runs any more.
pub unsafe extern "C" fn end(_: qemu_plugin_id_t, _: *mut c_void) {
    for vcpu in 0..MAX_CORES as u32 {
        // SAFETY: the caller's promise.
        if let Some(trace) = unsafe { trace(vcpu) } {
            trace.end();
        }
    }
}
