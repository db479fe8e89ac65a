// SPDX-License-Identifier: GPL-2.0-or-later
//! Tells the host how many instructions have run, if it has asked.

use crate::settings;
use baremeter_model::trace::Machine;
use std::{
    io::Write,
    os::{fd::FromRawFd, unix::net::UnixStream},
    thread,
    time::Duration,
};

const PAUSE: Duration = Duration::from_millis(250);

/// Call it once. It goes on for as long as the host listens.
pub fn start(machine: &'static Machine) {
    let Some(descriptor) = settings().config.progress_socket else { return };
    // SAFETY: the host has left this descriptor open for us, and nothing else uses it.
    let mut socket = unsafe { UnixStream::from_raw_fd(descriptor) };
    thread::spawn(move || {
        while socket.write_all(&machine.instructions_so_far().to_le_bytes()).is_ok() {
            thread::sleep(PAUSE);
        }
    });
}
