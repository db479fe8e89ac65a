//! Keeps an i.MX watchdog from resetting the board. Once U-Boot has started one, nothing can stop it.

use super::memory::Memory;
use alloc::vec::Vec;
use spin::Once;

/// The registers, which are 16 bits wide: control, and service.
const WCR: u64 = 0;
const WSR: u64 = 2;
/// In WCR: it runs; and the time-out, whose largest value is 128 seconds.
const WDE: u16 = 1 << 2;
const WT: u16 = 0xff << 8;
const SERVICE_SEQUENCE: [u16; 2] = [0x5555, 0xaaaa];
const MAX_WATCHDOGS: usize = 8;

/// Where those that run are mapped.
static RUNNING: Once<Vec<u64>> = Once::new();

/// Gives each watchdog that runs its longest time-out. One that does not run is left so.
pub fn take_over(bases: &[u64], memory: &mut Memory) {
    let is_running = |&base: &u64| {
        let control = (base + WCR) as *mut u16;
        // SAFETY: it is mapped as Device memory, and by the device tree it is a watchdog.
        unsafe {
            let value = control.read_volatile();
            if value & WDE != 0 {
                control.write_volatile(value | WT);
            }
            value & WDE != 0
        }
    };
    let mapped = bases.iter().take(MAX_WATCHDOGS).map(|&base| memory.map_device(base, WSR + 2));
    RUNNING.call_once(|| mapped.filter(is_running).collect());
    feed();
}

/// Starts the time-out again. It makes device accesses, so it has no place inside a window.
pub fn feed() {
    for base in RUNNING.get().into_iter().flatten() {
        for word in SERVICE_SEQUENCE {
            // SAFETY: `take_over` has mapped it.
            unsafe { ((base + WSR) as *mut u16).write_volatile(word) };
        }
    }
}
