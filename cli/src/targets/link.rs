//! A UART at the other end of something: QEMU, a serial port, or a serial server.
//! It moves bytes and says why it cannot; it knows nothing of what they mean.

use super::{
    PortOptions, Transcript, holders,
    meter::InstructionMeter,
    qemu::{Launch, Qemu},
    server::{Dialect, Server},
};
use crate::process::Child;
use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use serialport::TTYPort;
use std::{
    io::{self, ErrorKind, IsTerminal, Read, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

/// How long one read waits.
pub(super) const TICK: Duration = Duration::from_millis(20);
/// The smallest receive FIFO that we know of, the Raspberry Pi mini UART's.
const SMALLEST_FIFO: usize = 8;
/// How long a board has to echo what it was sent.
const ECHO_PATIENCE: Duration = Duration::from_secs(2);
/// A reset may be a power cycle, which must not be cut off half-way by a short `--timeout`.
const LEAST_RESET_PATIENCE: Duration = Duration::from_secs(5);
/// The most that one answer may hold.
const MAX_ANSWER: usize = 16 << 20;

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

enum End {
    Qemu(Qemu),
    Board { name: String, baud: u32, reset: Option<String> },
}

pub struct Link {
    stream: Box<dyn Stream>,
    end: End,
    /// What has arrived since it was last taken.
    pub received: Vec<u8>,
    /// Gets a copy of every byte that arrives.
    pub transcript: Transcript,
}

pub(super) fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted)
}

fn open_device(name: &str, baud: u32) -> Result<TTYPort> {
    if let Some((program, process)) = holders::of(Path::new(name)) {
        bail!("{name} is busy: another program has it open, {program} (process {process}); close that first");
    }
    // A pseudo-terminal has no DTR line, and on some boards DTR is the reset.
    let port =
        serialport::new(name, baud).timeout(TICK).preserve_dtr_on_open().open_native().map_err(|error| {
            match error.kind() {
                _ if !Path::new(name).exists() => {
                    anyhow!("there is no port {name}; is the cable plugged in?")
                }
                serialport::ErrorKind::NoDevice => {
                    anyhow!("{name} is busy; close the terminal program or the other run that has it open")
                }
                serialport::ErrorKind::Io(ErrorKind::PermissionDenied) => {
                    anyhow!("you may not open {name}; join the group that owns it, often dialout")
                }
                _ => anyhow!("cannot use {name} as a serial port at {baud} baud: {error}"),
            }
        })?;
    holders::never_wait_for_them(&port)?;
    Ok(port)
}

impl Link {
    fn new(stream: impl Stream + 'static, end: End, transcript: Transcript) -> Self {
        Self { stream: Box::new(stream), end, received: Vec::new(), transcript }
    }

    pub fn to_board(
        name: &str,
        options: &PortOptions,
        patience: Duration,
        transcript: Transcript,
    ) -> Result<Self> {
        let baud = options.baud.unwrap_or(115_200);
        let end = |baud| End::Board { name: name.into(), baud, reset: options.reset_cmd.clone() };
        let Some((dialect, address)) = Dialect::of(name) else {
            return Ok(Self::new(open_device(name, baud)?, end(baud), transcript));
        };
        let server = Server::open(dialect, address, options.baud, patience)?;
        let end = end(server.baud().unwrap_or(baud));
        Ok(Self::new(server, end, transcript))
    }

    /// Starts QEMU, and takes whichever of its serial ports speaks first.
    pub fn to_qemu(launch: Launch, patience: Duration, mut transcript: Transcript) -> Result<Self> {
        let (qemu, mut ports) = launch.start()?;
        let deadline = Instant::now() + patience;
        for port in ports.iter() {
            port.set_read_timeout(Some(TICK))?;
        }
        while Instant::now() < deadline {
            for index in 0..ports.len() {
                let mut first = [0];
                match ports[index].read(&mut first) {
                    Ok(1) => {
                        transcript.add(&first)?;
                        return Ok(Self {
                            received: first.into(),
                            ..Self::new(ports.swap_remove(index), End::Qemu(qemu), transcript)
                        });
                    }
                    Err(error) if is_timeout(&error) => {}
                    _ => return Err(qemu.why_it_ended()),
                }
            }
        }
        bail!(
            "timed out: the firmware said nothing in {patience:?}; is its console one of this machine's UARTs?"
        )
    }

    pub fn qemu(&self) -> Option<&Qemu> {
        if let End::Qemu(qemu) = &self.end { Some(qemu) } else { None }
    }

    pub(super) fn meter(&mut self) -> Option<&mut InstructionMeter> {
        if let End::Qemu(qemu) = &mut self.end { qemu.meter.as_mut() } else { None }
    }

    fn closed(&self) -> Error {
        match &self.end {
            End::Qemu(qemu) => qemu.why_it_ended(),
            End::Board { name, .. } => {
                anyhow!("{name} has gone away: the cable was unplugged, or the server closed the connection")
            }
        }
    }

    pub fn send(&mut self, mut bytes: &[u8]) -> Result<()> {
        let mut last_progress = Instant::now();
        while !bytes.is_empty() {
            match self.stream.write(bytes) {
                Ok(sent @ 1..) => {
                    bytes = &bytes[sent..];
                    last_progress = Instant::now();
                }
                Err(error) if is_timeout(&error) && last_progress.elapsed() < 5 * ECHO_PATIENCE => {}
                _ => return Err(self.closed()),
            }
        }
        Ok(())
    }

    /// Waits a moment for more bytes. Returns whether any came.
    pub fn poll(&mut self) -> Result<bool> {
        let mut buffer = [0; 4096];
        let count = match self.stream.read(&mut buffer) {
            Ok(count @ 1..) => count,
            Err(error) if is_timeout(&error) => return Ok(false),
            _ => return Err(self.closed()),
        };
        self.transcript.add(&buffer[..count])?;
        self.received.extend(&buffer[..count]);
        if self.received.len() > MAX_ANSWER {
            bail!("the target sent more than {} MiB without finishing its answer", MAX_ANSWER >> 20);
        }
        Ok(true)
    }

    /// Whether what has arrived satisfied `done` in time.
    pub fn wait(&mut self, patience: Duration, done: impl Fn(&[u8]) -> bool) -> Result<bool> {
        let deadline = Instant::now() + patience;
        while !done(&self.received) {
            if Instant::now() >= deadline {
                return Ok(false);
            }
            self.poll()?;
        }
        Ok(true)
    }

    /// Reads until nothing has come for `quiet`, or `patience` is over.
    pub fn settle(&mut self, quiet: Duration, patience: Duration) -> Result<()> {
        let deadline = Instant::now() + patience;
        let mut last = Instant::now();
        while last.elapsed() < quiet && Instant::now() < deadline {
            if self.poll()? {
                last = Instant::now();
            }
        }
        Ok(())
    }

    /// Types `text` without ending the line. On a board it never has more than a FIFO's worth on
    /// its way. Returns whether the echo was right, which shows that nothing was lost.
    pub fn type_text(&mut self, text: &str, patience: Duration) -> Result<bool> {
        let burst = if self.qemu().is_some() { usize::MAX } else { SMALLEST_FIFO };
        let patience = self.echo_patience(patience);
        for piece in text.as_bytes().chunks(burst) {
            let before = self.received.len();
            self.send(piece)?;
            self.wait(patience, |received| received.len() >= before + piece.len())?;
            if self.received[before..] != *piece {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn echo_patience(&self, limit: Duration) -> Duration {
        if self.qemu().is_some() { limit } else { ECHO_PATIENCE.min(limit) }
    }

    /// Ends the line that has been typed. Returns whether that arrived, and leaves what follows
    /// the typed text in `received`.
    pub fn end_line(&mut self, patience: Duration) -> Result<bool> {
        self.received.clear();
        self.send(b"\r")?;
        self.wait(self.echo_patience(patience), |received| {
            received.contains(&b'\r') || received.contains(&b'\n')
        })
    }

    /// How long this many bytes take on the line.
    pub fn time_for(&self, bytes: usize) -> Duration {
        const BITS_PER_BYTE: u32 = 10;
        match self.end {
            End::Board { baud, .. } => Duration::from_secs(bytes as u64) * BITS_PER_BYTE / baud,
            End::Qemu(_) => Duration::ZERO,
        }
    }

    /// Runs `--reset-cmd`, if there is one.
    pub fn reset(&mut self, patience: Duration) -> Result<bool> {
        let End::Board { reset: Some(script), .. } = &self.end else { return Ok(false) };
        tell!("Resetting the board: {script}");
        let mut command = Command::new("/bin/sh");
        let patience = patience.max(LEAST_RESET_PATIENCE);
        command.args(["-c", script]).stdout(io::stderr());
        // In a group of its own all of it can be ended, but it could not ask for a password.
        if !io::stdin().is_terminal() {
            command.process_group(0).stdin(Stdio::null());
        }
        let status = Child::spawn(&mut command).context("cannot start --reset-cmd")?.wait(patience);
        let status =
            status.with_context(|| format!("timed out: --reset-cmd did not finish in {patience:?}"))?;
        ensure!(status.success(), "--reset-cmd failed ({status})");
        Ok(true)
    }

    /// Why a board has not shown the prompt of `wanted`, going by what it has sent.
    pub fn diagnose(&self, wanted: &str, cure: &str) -> Error {
        let End::Board { name, baud, .. } = &self.end else {
            return anyhow!("timed out waiting for the prompt of {wanted}");
        };
        let is_text = |byte: &&u8| {
            byte.is_ascii_graphic() || byte.is_ascii_whitespace() || matches!(**byte, 0x08 | 0x1b)
        };
        let text = String::from_utf8_lossy(&self.received);
        match self.received.iter().filter(is_text).count() {
            _ if self.received.is_empty() => anyhow!(
                "{name} is silent; check the board's power, that TX and RX are crossed, that it has booted, and that no other program has the port"
            ),
            readable if 5 * readable < 4 * self.received.len() => {
                anyhow!(
                    "{name} sends garbage, so {baud} is probably the wrong baud rate; set --baud (Rockchip boards use 1500000)"
                )
            }
            _ => {
                let last: String = text.trim().lines().last().unwrap_or_default().chars().take(80).collect();
                anyhow!("{name} answers, but not as {wanted}: its last line was {last:?}; {cure}")
            }
        }
    }
}
