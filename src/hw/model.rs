//! Makes the hypercalls to the model. On any other machine, each function here does nothing.
//!
//! `window.s` may touch no data while it works, so it makes its own calls, with the values of `x0` from here.

use baremeter_kernels::layout::Span;
use baremeter_protocol::{
    caveat::Caveats,
    hypercall::{CallRegisters, DONE, Hypercall, REFUSED, decode_pages},
    model::ModelInfo,
};
use core::{
    arch::asm,
    ops::Range,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

static IS_PRESENT: AtomicBool = AtomicBool::new(false);
/// The model has not refused to print yet.
static MAY_PRINT: AtomicBool = AtomicBool::new(false);

/// Allows the calls, which the device tree's announcement promises an answer to.
pub fn connect(_: &ModelInfo) {
    IS_PRESENT.store(true, Relaxed);
    MAY_PRINT.store(true, Relaxed);
}

pub fn is_present() -> bool {
    IS_PRESENT.load(Relaxed)
}

/// The model's answer, if there is a model.
pub fn call(call: Hypercall) -> Option<u64> {
    if !is_present() {
        return None;
    }
    let CallRegisters { mut x0, x5_to_x7: [x5, x6, x7] } = call.encode();
    // SAFETY: the model answers in x0, and no call changes what memory holds.
    unsafe { asm!("hvc #0", inout("x0") x0, in("x5") x5, in("x6") x6, in("x7") x7, options(nostack)) };
    Some(x0)
}

/// What the model has left out on this core since it was last asked.
pub fn take_caveats() -> Caveats {
    Caveats::from_bits_truncate(call(Hypercall::TakeCaveats).unwrap_or(0))
}

/// Has the model note which pages this core uses from now on, or no longer. Returns whether it will.
pub fn track_pages(is_on: bool) -> bool {
    call(Hypercall::TrackPages(is_on)) == Some(DONE)
}

/// Gives `each` the addresses of those pages since the last call. Returns `false` if some may be missing.
pub fn take_pages(mut each: impl FnMut(Range<u64>)) -> bool {
    loop {
        match call(Hypercall::TakePages) {
            Some(DONE) => return true,
            Some(REFUSED) | None => return false,
            Some(answer) => each(decode_pages(answer)),
        }
    }
}

/// Whether the model has cleaned the lines.
pub(super) fn clean(span: Span) -> bool {
    call(Hypercall::CleanSpan(span)) == Some(DONE)
}

/// Whether the model has printed the bytes.
pub(super) fn print(bytes: &[u8]) -> bool {
    let print = Hypercall::Print { address: bytes.as_ptr() as u64, length: bytes.len() as u64 };
    if MAY_PRINT.load(Relaxed) && call(print) != Some(DONE) {
        MAY_PRINT.store(false, Relaxed);
    }
    MAY_PRINT.load(Relaxed)
}

/// For `window.s`: `x0` for `CleanSpan`, and how much more it is for `EmptyCaches`.
const CLEAN_SPAN: u64 = Hypercall::CleanSpan(Span { start: 0, count: 0, stride: 0 }).encode().x0;
pub(super) const TO_EMPTY_CACHES: u64 = Hypercall::EmptyCaches.encode().x0 - CLEAN_SPAN;

/// For `window.s`: `x0` for `CleanSpan`, or 0 if there is no model to ask.
pub(super) fn first_shortcut() -> u64 {
    if is_present() { CLEAN_SPAN } else { 0 }
}
