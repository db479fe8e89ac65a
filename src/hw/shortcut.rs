//! Asks the model, if there is one, for the shortcuts of `measure::shortcut`.

use baremeter_firmware::{
    measure::shortcut::{CLEAN_SPAN, PRINT, REHEARSE},
    platform::layout::Span,
    protocol::wire::entry::ModelSetup,
};
use core::{
    arch::asm,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

static HAS_MODEL: AtomicBool = AtomicBool::new(false);
/// The model has not refused to print yet.
static MAY_PRINT: AtomicBool = AtomicBool::new(false);

pub fn allow(_: &ModelSetup) {
    HAS_MODEL.store(true, Relaxed);
    MAY_PRINT.store(true, Relaxed);
}

/// For `window.s`: [`CLEAN_SPAN`] if there is a model to ask, and otherwise 0.
pub(super) fn first() -> u64 {
    if HAS_MODEL.load(Relaxed) { CLEAN_SPAN } else { 0 }
}

fn is_granted(mut call: u64, [x5, x6, x7]: [u64; 3]) -> bool {
    // SAFETY: the model answers in x0, and none of its shortcuts changes what memory holds.
    unsafe { asm!("hvc #0", inout("x0") call, in("x5") x5, in("x6") x6, in("x7") x7, options(nostack)) };
    call == 0
}

/// Whether the model has cleaned the lines.
pub(super) fn clean(Span { start, count, stride }: Span) -> bool {
    HAS_MODEL.load(Relaxed) && is_granted(CLEAN_SPAN, [start, count, stride])
}

/// Tells the model that a rehearsal begins or ends. A refusal only makes it slower.
pub fn set_rehearsing(is_rehearsing: bool) {
    if HAS_MODEL.load(Relaxed) {
        is_granted(REHEARSE, [is_rehearsing.into(), 0, 0]);
    }
}

/// Whether the model has printed the bytes.
pub(super) fn print(bytes: &[u8]) -> bool {
    if MAY_PRINT.load(Relaxed) && !is_granted(PRINT, [bytes.as_ptr() as u64, bytes.len() as u64, 0]) {
        MAY_PRINT.store(false, Relaxed);
    }
    MAY_PRINT.load(Relaxed)
}
