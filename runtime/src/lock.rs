//! A spin lock that costs one load unless cores run together.

use core::sync::atomic::{AtomicBool, Ordering};

/// The host clears it for cores that run together. The C++ library reads it too.
#[unsafe(no_mangle)]
static __libc_single_threaded: AtomicBool = AtomicBool::new(true);

#[inline(always)]
fn has_other_cores() -> bool {
    // SAFETY: it is a static. The read is volatile because the flag is changed after linking.
    !unsafe { __libc_single_threaded.as_ptr().read_volatile() }
}

#[inline(always)]
pub fn acquire(is_held: &AtomicBool) {
    while has_other_cores() && is_held.swap(true, Ordering::Acquire) {
        while is_held.load(Ordering::Relaxed) {}
    }
}

#[inline(always)]
pub fn release(is_held: &AtomicBool) {
    if has_other_cores() {
        is_held.store(false, Ordering::Release);
    }
}
