//! HVCs with which the firmware asks the model to spare it what is slow under QEMU.
//!
//! There each DC instruction traps, and each byte for the UART is a system call. The model answers 0 in `x0`
//! once it has done what was asked. After any other answer the firmware goes the long way, as it does on
//! silicon. The arguments are in `x5` to `x7`.

/// `DC CIVAC` from an address, so many times, so many bytes apart.
pub const CLEAN_SPAN: u64 = 0xc600_b004;
/// Empties all of this core's caches and TLBs, and the L3.
pub const EMPTY_CACHES: u64 = CLEAN_SPAN + 1;
/// From an address, so many bytes go to where the console's UART leads.
pub const PRINT: u64 = CLEAN_SPAN + 2;
/// With 1 a rehearsal begins, and with 0 it ends. Its counts are thrown away and every cache is emptied
/// after it, so the model may leave out data accesses and time.
pub const REHEARSE: u64 = CLEAN_SPAN + 3;

/// The harness's code from this address up never runs in a sample that is kept.
pub const UNCOUNTED_CODE: u64 = 0xffff_0000_0000_3000;
