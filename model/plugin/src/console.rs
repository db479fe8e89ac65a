// SPDX-License-Identifier: GPL-2.0-or-later
//! Writes to the socket behind the guest's UART, many bytes at a time where the UART writes one.

use crate::settings;
use std::{
    io::{ErrorKind, Write},
    os::{fd::BorrowedFd, unix::net::UnixStream},
    sync::LazyLock,
    thread,
    time::Duration,
};

const WAIT_FOR_ROOM: Duration = Duration::from_millis(1);

/// As with the UART, bytes are lost only if nobody listens any more.
pub fn print(mut bytes: &[u8]) {
    static SOCKET: LazyLock<Option<UnixStream>> = LazyLock::new(|| {
        // SAFETY: the host has left this descriptor open, and QEMU keeps it so for as long as the host listens.
        let borrowed = unsafe { BorrowedFd::borrow_raw(settings().config.console_socket?) };
        borrowed.try_clone_to_owned().ok().map(UnixStream::from)
    });
    let Some(mut socket) = SOCKET.as_ref() else { return };
    while !bytes.is_empty() {
        match socket.write(bytes) {
            Ok(written) => bytes = &bytes[written..],
            // QEMU has made the socket non-blocking.
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                thread::sleep(WAIT_FOR_ROOM);
            }
            Err(_) => return,
        }
    }
}
