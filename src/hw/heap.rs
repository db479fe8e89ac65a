//! The heap. It remembers how far it has been used, so that a cold sample can clean just that.

use core::{
    alloc::{GlobalAlloc, Layout},
    mem::MaybeUninit,
    ops::Range,
    ptr::{self, NonNull},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};
use linked_list_allocator::Heap;
use spin::mutex::SpinMutex;

const SIZE: usize = 1 << 20;

#[unsafe(link_section = ".bss.heap")]
static mut SPACE: MaybeUninit<[u8; SIZE]> = MaybeUninit::uninit();
static HIGH_WATER: AtomicU64 = AtomicU64::new(0);

struct Allocator(SpinMutex<Heap>);

#[global_allocator]
static ALLOCATOR: Allocator = Allocator(SpinMutex::new(Heap::empty()));

/// # Safety
/// Call it once, with the MMU on: the lock needs exclusives.
pub unsafe fn init() {
    // SAFETY: nothing else uses SPACE.
    unsafe { ALLOCATOR.0.lock().init((&raw mut SPACE).cast(), SIZE) };
}

/// Every byte that has been written, with the free-list node after the last allocation.
pub fn used() -> Range<u64> {
    &raw const SPACE as u64..HIGH_WATER.load(Relaxed) + 64
}

// SAFETY: `Heap` keeps the contract, and the lock keeps it to one core at a time.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Ok(block) = self.0.lock().allocate_first_fit(layout) else { return ptr::null_mut() };
        HIGH_WATER.fetch_max(block.as_ptr() as u64 + layout.size() as u64, Relaxed);
        block.as_ptr()
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller got `block` from `alloc` with this layout.
        unsafe { self.0.lock().deallocate(NonNull::new_unchecked(block), layout) };
    }
}
