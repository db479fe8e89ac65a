//! Linked with a user's Rust that lacks a panic handler or an allocator.

#![no_std]

extern crate user;

/// Turns a panic into a fault, which the firmware reports.
#[cfg(our_panic_handler)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: BRK raises an exception, and the firmware does not come back from it.
    unsafe { core::arch::asm!("brk #1", options(noreturn)) }
}

/// Calls `malloc`, as the standard library's allocator does.
#[cfg(our_allocator)]
mod heap {
    use core::alloc::{GlobalAlloc, Layout};

    /// What `malloc` aligns every block to.
    const ALIGNMENT: usize = 16;

    unsafe extern "C" {
        fn malloc(size: usize) -> *mut u8;
        fn aligned_alloc(alignment: usize, size: usize) -> *mut u8;
        fn calloc(count: usize, size: usize) -> *mut u8;
        fn realloc(block: *mut u8, size: usize) -> *mut u8;
        fn free(block: *mut u8);
    }

    struct Heap;

    #[global_allocator]
    static HEAP: Heap = Heap;

    // SAFETY: each block has the layout's size and alignment, and is freed only by the function that C has for that.
    unsafe impl GlobalAlloc for Heap {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            // SAFETY: both take any size.
            unsafe {
                if layout.align() <= ALIGNMENT {
                    malloc(layout.size())
                } else {
                    aligned_alloc(layout.align(), layout.size())
                }
            }
        }

        unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
            // SAFETY: a block that is not null has room for the layout.
            unsafe {
                if layout.align() <= ALIGNMENT {
                    return calloc(1, layout.size());
                }
                let block = self.alloc(layout);
                if !block.is_null() {
                    block.write_bytes(0, layout.size());
                }
                block
            }
        }

        unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
            // SAFETY: the caller owns `old`, and promises that the new size makes a valid layout.
            unsafe {
                if layout.align() <= ALIGNMENT {
                    return realloc(old, size);
                }
                let new = aligned_alloc(layout.align(), size);
                if !new.is_null() {
                    new.copy_from_nonoverlapping(old, layout.size().min(size));
                    free(old);
                }
                new
            }
        }

        unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
            // SAFETY: the caller is done with the block.
            unsafe { free(block) }
        }
    }
}
