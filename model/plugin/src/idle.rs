// SPDX-License-Identifier: GPL-2.0-or-later
//! WFE and SEV. QEMU's WFE does not wait, so an idle guest core would spin a host core.

use crate::guest;
use baremeter_monitor::MAX_CORES;
use std::{
    ffi::{c_uint, c_void},
    sync::{Condvar, Mutex},
    time::{Duration, Instant},
};

/// We are not shown every reason to wake (a timer, a lock's release, a byte on the UART), so a
/// wait always ends. It is short while the core is busy, and grows with the time that it has idled.
const SHORTEST: Duration = Duration::from_micros(50);
const LONGEST: Duration = Duration::from_millis(10);
/// A core that ran for this long between two WFEs was not idling.
const BUSY: Duration = Duration::from_micros(200);

#[derive(Clone, Copy)]
struct Waiter {
    has_event: bool,
    /// When it began to idle, and when its last wait ended.
    idle: Option<(Instant, Instant)>,
}

static WAITERS: Mutex<[Waiter; MAX_CORES]> = Mutex::new([Waiter { has_event: false, idle: None }; MAX_CORES]);
static EVENT: Condvar = Condvar::new();

pub unsafe extern "C" fn wait(vcpu: c_uint, _: *mut c_void) {
    // SAFETY: it is this callback's vCPU.
    if unsafe { guest::trace(vcpu) }.is_some_and(|trace| trace.is_in_step()) {
        return; // The core that would wake it is waiting for its turn.
    }
    let core = vcpu as usize;
    let now = Instant::now();
    let waiters = WAITERS.lock().expect("no panic is survived");
    let since = waiters[core].idle.filter(|&(_, woke)| now - woke < BUSY).map_or(now, |(since, _)| since);
    let limit = ((now - since) / 4).clamp(SHORTEST, LONGEST);
    let (mut waiters, _) =
        EVENT.wait_timeout_while(waiters, limit, |all| !all[core].has_event).expect("no panic is survived");
    waiters[core] = Waiter { has_event: false, idle: Some((since, Instant::now())) };
}

pub extern "C" fn wake_all(_: c_uint, _: *mut c_void) {
    for waiter in WAITERS.lock().expect("no panic is survived").iter_mut() {
        waiter.has_event = true;
    }
    EVENT.notify_all();
}

pub extern "C" fn wake_self(vcpu: c_uint, _: *mut c_void) {
    WAITERS.lock().expect("no panic is survived")[vcpu as usize].has_event = true;
}
