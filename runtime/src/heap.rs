//! `malloc` and its family, which Rust's allocations use too. The allocator is Doug Lea's, from which glibc's descends.

use crate::lock;
use core::{
    cell::{Cell, UnsafeCell},
    ffi::c_int,
    ptr::null_mut,
    sync::atomic::AtomicBool,
};
use dlmalloc::Dlmalloc;

const ENOMEM: c_int = 12;
const EINVAL: c_int = 22;
/// The heap's first bytes are no block's. The firmware reads in their first word whether an allocation has failed.
const HEADER: usize = 64;

unsafe extern "C" {
    /// The linker's script defines both.
    static mut __baremeter_heap_start: u8;
    static mut __baremeter_heap_end: u8;
}

/// The heap's memory, which the allocator gets in one piece and never gives back.
struct Memory {
    start: *mut u8,
    end: *mut u8,
    is_taken: Cell<bool>,
}

// SAFETY: its pointers are to memory that all cores share.
unsafe impl Send for Memory {}

// SAFETY: the memory is handed out once, and nothing else uses it.
unsafe impl dlmalloc::Allocator for Memory {
    fn alloc(&self, wanted: usize) -> (*mut u8, usize, u32) {
        let size = self.end.addr() - self.start.addr() - HEADER;
        if size < wanted || self.is_taken.replace(true) {
            return (null_mut(), 0, 0);
        }
        (self.start.wrapping_add(HEADER), size, 0)
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        null_mut()
    }

    fn free_part(&self, _: *mut u8, _: usize, _: usize) -> bool {
        false
    }

    fn free(&self, _: *mut u8, _: usize) -> bool {
        false
    }

    fn can_release_part(&self, _: u32) -> bool {
        false
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        4096
    }
}

struct Heap {
    is_locked: AtomicBool,
    allocator: UnsafeCell<Dlmalloc<Memory>>,
    /// Keeps the constructor in a kernel that allocates, and out of any other.
    _constructor: &'static extern "C" fn(),
}

// SAFETY: the lock keeps the allocator to one core at a time.
unsafe impl Sync for Heap {}

/// The host gives a kernel a heap if this is left in it.
#[unsafe(export_name = "__baremeter_heap")]
#[unsafe(link_section = ".data.__baremeter_heap")] // Or the compiler merges it with other variables.
static HEAP: Heap = {
    let memory = Memory {
        start: &raw mut __baremeter_heap_start,
        end: &raw mut __baremeter_heap_end,
        is_taken: Cell::new(false),
    };
    let mut allocator = Dlmalloc::new_with_allocator(memory);
    assert!(allocator.set_granularity(1024));
    Heap {
        is_locked: AtomicBool::new(false),
        allocator: UnsafeCell::new(allocator),
        _constructor: &CONSTRUCTOR,
    }
};

#[unsafe(export_name = "__baremeter_heap_constructor")]
#[unsafe(link_section = ".baremeter_constructor")]
static CONSTRUCTOR: extern "C" fn() = start;

/// The allocator sets itself up in its first call, which in a program is long past.
extern "C" fn start() {
    // SAFETY: the block has just been allocated.
    with_allocator(|allocator| unsafe {
        let block = allocator.c_malloc(1);
        allocator.c_free(block);
    });
}

#[inline(always)]
fn with_allocator<T>(work: impl FnOnce(&mut Dlmalloc<Memory>) -> T) -> T {
    lock::acquire(&HEAP.is_locked);
    // SAFETY: this core has the lock, and `work` does not come here again.
    let result = work(unsafe { &mut *HEAP.allocator.get() });
    lock::release(&HEAP.is_locked);
    result
}

#[cold]
fn note_failure() -> *mut u8 {
    // SAFETY: the header is the heap's, and is aligned as a page is.
    with_allocator(|allocator| unsafe { allocator.allocator().start.cast::<u64>().write_volatile(1) });
    null_mut()
}

#[inline(always)]
fn allocate(work: impl FnOnce(&mut Dlmalloc<Memory>) -> *mut u8) -> *mut u8 {
    let block = with_allocator(work);
    if block.is_null() { note_failure() } else { block }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn malloc(size: usize) -> *mut u8 {
    // SAFETY: it takes any size.
    allocate(|allocator| unsafe { allocator.c_malloc(size) })
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn aligned_alloc(alignment: usize, size: usize) -> *mut u8 {
    let Some(alignment) = alignment.checked_next_power_of_two() else { return note_failure() };
    // SAFETY: the alignment is a power of two.
    allocate(|allocator| unsafe { allocator.c_memalign(alignment, size) })
}

#[unsafe(no_mangle)]
pub extern "C" fn memalign(alignment: usize, size: usize) -> *mut u8 {
    aligned_alloc(alignment, size)
}

#[unsafe(no_mangle)]
pub extern "C" fn posix_memalign(result: &mut *mut u8, alignment: usize, size: usize) -> c_int {
    if !alignment.is_power_of_two() || alignment < size_of::<usize>() {
        return EINVAL;
    }
    let block = aligned_alloc(alignment, size);
    if block.is_null() {
        return ENOMEM;
    }
    *result = block;
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn calloc(count: usize, size: usize) -> *mut u8 {
    let size = count.saturating_mul(size);
    // SAFETY: it takes any size, and the alignment is a power of two.
    allocate(|allocator| unsafe { allocator.calloc(size, 16) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn realloc(block: *mut u8, size: usize) -> *mut u8 {
    // SAFETY: C's contract is the allocator's.
    allocate(|allocator| unsafe { allocator.c_realloc(block, size) })
}

#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn free(block: *mut u8) {
    // SAFETY: C's contract is the allocator's.
    with_allocator(|allocator| unsafe { allocator.c_free(block) });
}
