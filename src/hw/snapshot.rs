//! Gives a kernel's memory its first state before each sample, and knows which of it to make cold.
//!
//! Nothing says which pages a user's kernel uses, so a rehearsal finds out. It runs with every page
//! forbidden, and each fault lets one more in and notes it. For the samples all pages can be read
//! again, but a write to one that is not known to be written still faults. The model sees every access, so
//! there no page is forbidden, and each call is followed by the question which pages it has used.

use super::{
    cache, cpu,
    kernel_space::{KernelSpace, Pages},
};
use alloc::vec::Vec;
use baremeter_firmware::platform::paging::Permission;
use baremeter_kernels::layout::{self, PAGE, Span};
use baremeter_protocol::fault::Fault;
use core::ops::Range;
use spin::mutex::SpinMutex;

/// The memory that the kernels of one measurement use.
pub struct KernelMemory<'a> {
    pub space: &'a mut KernelSpace,
    /// Only uploaded code needs one.
    pub snapshot: Option<Snapshot>,
}

/// Cores that run together take their page faults at any time. No core holds the lock while it is in a kernel.
pub type SharedMemory<'a> = SpinMutex<KernelMemory<'a>>;

/// Does `work` if there is a snapshot.
pub fn with_snapshot<T>(
    memory: &SharedMemory,
    work: impl FnOnce(&mut Snapshot, &mut KernelSpace) -> T,
) -> Option<T> {
    let KernelMemory { space, snapshot } = &mut *memory.lock();
    snapshot.as_mut().map(|snapshot| work(snapshot, space))
}

#[derive(Default)]
pub struct Snapshot {
    /// The pages that the kernel has read or written.
    used: Pages,
    written: Pages,
    is_protecting: bool,
    /// Faults that have let a page in. Each disturbs the counts of the call in which it happens.
    pub faults: u64,
}

impl Snapshot {
    fn permit_all(&mut self, space: &mut KernelSpace, permission: Permission) {
        for pages in space.writable() {
            space.permit(pages, permission);
        }
        self.is_protecting = permission != Permission::ReadWrite;
        if self.is_protecting {
            for pages in space.runs(&self.written) {
                space.permit(pages, Permission::ReadWrite);
            }
        }
        cpu::flush_local_tlb(); // Other cores flush theirs before they next run a kernel.
    }

    pub fn begin_rehearsal(&mut self, space: &mut KernelSpace) {
        self.permit_all(space, Permission::Nothing);
    }

    pub fn end_rehearsal(&mut self, space: &mut KernelSpace) {
        self.permit_all(space, Permission::Read);
    }

    /// The model has seen these pages used, and does not say whether they were written. They need no cleaning,
    /// since it empties all of its caches before each sample. Returns whether any of them is new.
    pub fn note_tracked(&mut self, space: &KernelSpace, pages: Range<u64>) -> bool {
        let mut has_new_page = false;
        for writable in space.writable() {
            for page in (pages.start.max(writable.start)..pages.end.min(writable.end)).step_by(PAGE as usize)
            {
                has_new_page |= !self.written.contains(page);
                self.written.insert(page);
            }
        }
        has_new_page
    }

    /// Forgets all that is known, and gives all memory its first state.
    pub fn start_afresh(&mut self, space: &mut KernelSpace) {
        self.stop_watching(space);
        self.restore(space);
        *self = Self::default();
    }

    fn stop_protecting(&mut self, space: &mut KernelSpace) {
        if self.is_protecting {
            self.permit_all(space, Permission::ReadWrite);
        }
    }

    /// Lets the kernel write anywhere, unseen. All of its memory must then be restored and cleaned.
    pub fn stop_watching(&mut self, space: &mut KernelSpace) {
        self.stop_protecting(space);
        self.used = Pages::All;
        self.written = Pages::All;
    }

    /// Ends the measurement. The space is told what to restore before the next.
    pub fn finish(&mut self, space: &mut KernelSpace) {
        self.stop_protecting(space);
        space.note_written(core::mem::take(&mut self.written));
    }

    /// If `fault` is one that we have caused, lets its page in and returns `true`.
    pub(super) fn cure(&mut self, space: &mut KernelSpace, fault: Fault) -> bool {
        let page = fault.far / PAGE * PAGE;
        let is_ours = self.is_protecting && space.writable().any(|pages| pages.contains(&page));
        let Some(permission) = fault.denied_access().map(Permission::from).filter(|_| is_ours) else {
            return false;
        };
        self.faults += 1;
        self.used.insert(page);
        // Another core may have got here first, and must not lose its leave to write.
        if !self.written.contains(page) {
            space.permit(page..page + PAGE, permission);
        }
        if permission == Permission::ReadWrite {
            self.written.insert(page);
            cpu::flush_local_page(page); // The TLB may hold it as read-only.
        }
        true
    }

    /// Undoes the kernel's writes.
    pub fn restore(&mut self, space: &mut KernelSpace) {
        space.restore(&self.written);
    }

    /// Takes the kernel's code and data, and their descriptors, out of every cache. Only cleaning by
    /// address reaches system caches, and works under every hypervisor.
    pub fn clean(&mut self, space: &mut KernelSpace) {
        let mut tables = Vec::new();
        for run in layout::in_chunks(space.code()).chain(space.runs(&self.used)) {
            cache::clean(Span::covering(run.clone()));
            // Last, since cleaning a page walks them.
            let [upper @ .., first] = space.descriptors(run.start);
            let pages = (run.end - run.start).div_ceil(PAGE);
            cache::clean(Span::covering(first..first + 8 * pages));
            for descriptor in upper {
                layout::add_line(&mut tables, descriptor);
            }
        }
        for span in tables {
            cache::clean(span);
        }
    }
}
