// SPDX-License-Identifier: GPL-2.0-or-later
//! Sets a core's overflow interrupt from a callback. The plugin API cannot, but QEMU's test protocol can.

use crate::{settings, tell};
use std::{
    io::{BufRead, BufReader, Write},
    os::{fd::FromRawFd, unix::net::UnixStream},
    sync::{LazyLock, Mutex},
    time::Duration,
};

/// The inputs of `virt`'s GIC are its shared interrupts, and then 32 for each core.
const SHARED_INTERRUPTS: usize = 256;
const PMU_INTERRUPT: usize = 23;
/// QEMU does not answer while it waits for this very core, as it does to stop the machine.
const PATIENCE: Duration = Duration::from_secs(2);

struct Qtest {
    socket: BufReader<UnixStream>,
    /// The GIC's path among QEMU's objects.
    gic: String,
    unanswered: usize,
}

impl Qtest {
    fn open() -> Option<Self> {
        let config = &settings().config;
        // SAFETY: the host has left these descriptors open for us, and this runs once.
        let [socket, mut host] =
            [config.interrupt_socket?, config.gic_socket?].map(|own| unsafe { UnixStream::from_raw_fd(own) });
        host.write_all(b"?").ok()?;
        let gic = BufReader::new(host).lines().next()?.ok().filter(|path| !path.is_empty())?;
        let socket = BufReader::new(socket);
        socket.get_ref().set_read_timeout(Some(PATIENCE)).ok()?;
        Some(Self { socket, gic, unanswered: 0 })
    }

    fn set(&mut self, input: usize, level: bool) {
        let command = format!("set_irq_in {} unnamed-gpio-in {input} {}\n", self.gic, u8::from(level));
        self.unanswered += usize::from(self.socket.get_mut().write_all(command.as_bytes()).is_ok());
        self.unanswered -= (&mut self.socket).lines().take(self.unanswered).map_while(Result::ok).count();
    }
}

/// Returns once the core has been told, so that it takes the interrupt before its next block.
pub fn set(core: usize, level: bool) {
    static QTEST: LazyLock<Option<Mutex<Qtest>>> = LazyLock::new(|| {
        Qtest::open().map(Mutex::new).or_else(|| {
            tell("warning: the GIC was not found, so an overflow interrupt waits for the guest's next trap");
            None
        })
    });
    if let Some(qtest) = &*QTEST {
        qtest.lock().expect("no panic is survived").set(SHARED_INTERRUPTS + 32 * core + PMU_INTERRUPT, level);
    }
}
