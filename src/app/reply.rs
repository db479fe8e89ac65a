//! What the console prints, and for a sealed command the receipt that vouches for it.

use crate::hw::{uart, watchdog};
use baremeter_protocol::link::{Ending, HEARTBEAT, Reply};
use core::fmt;
use spin::mutex::SpinMutex;

/// The reply so far, while a sealed command is being obeyed.
static SEALED: SpinMutex<Option<Reply>> = SpinMutex::new(None);

pub fn say(text: fmt::Arguments) {
    uart::line(text, |bytes| {
        if let Some(reply) = SEALED.lock().as_mut() {
            reply.add(bytes);
        }
        uart::send(bytes);
    });
}

pub fn begin(seal: Option<&[u8]>) {
    watchdog::feed();
    *SEALED.lock() = seal.map(Reply::new);
}

/// Tells a host, and a watchdog, that the command is getting somewhere.
pub fn heartbeat() {
    watchdog::feed();
    if SEALED.lock().is_some() {
        uart::send(&[HEARTBEAT]);
    }
}

pub fn end(ending: Ending) {
    if let Some(reply) = SEALED.lock().take() {
        uart::send(reply.receipt(ending).as_bytes());
    }
}
