//! How many instructions the model has run for the current command, and how fast.

use anyhow::Result;
use std::{io::Read, os::unix::net::UnixStream, time::Instant};

pub struct InstructionMeter {
    socket: UnixStream,
    /// The model's last count, which is of all instructions since reset.
    latest: u64,
    at_start: u64,
    started: Instant,
}

fn in_words(count: f64) -> String {
    match count {
        1e9.. => format!("{:.2} billion", count / 1e9),
        _ => format!("{:.0} million", count / 1e6),
    }
}

impl InstructionMeter {
    /// Also returns the end that the model writes to.
    pub fn new() -> Result<(Self, UnixStream)> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        Ok((Self { socket, latest: 0, at_start: 0, started: Instant::now() }, theirs))
    }

    /// Returns whether a count has come.
    fn receive(&mut self) -> bool {
        let mut bytes = [0; 8];
        let mut has_come = false;
        while self.socket.read_exact(&mut bytes).is_ok() {
            self.latest = u64::from_le_bytes(bytes);
            has_come = true;
        }
        has_come
    }

    pub fn restart(&mut self) {
        self.receive();
        self.at_start = self.latest;
        self.started = Instant::now();
    }

    /// Words for a progress bar, if there are new ones that are worth showing.
    pub fn news(&mut self) -> Option<String> {
        let count = self.receive().then(|| self.latest.saturating_sub(self.at_start) as f64)?;
        let rate = count / self.started.elapsed().as_secs_f64();
        (count >= 1e6).then(|| format!("{} instructions, {} a second", in_words(count), in_words(rate)))
    }
}
