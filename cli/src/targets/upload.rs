//! Gets a user's code to the firmware, in the fastest way that works.
//!
//! QEMU has it in its initrd already. A board gets it in binary frames, and over a line that cannot
//! carry those, in console lines whose every character is echoed. The firmware checks the whole.

use super::{Error, Session, answer::is_at_prompt, session::MOMENT};
use crate::{compile::Unit, report::progress};
use anyhow::anyhow;
use baremeter_protocol::{
    command::Command,
    transfer::{PIECE, decode, deflate, encode, frame},
};
use indicatif::ProgressBar;
use std::time::Duration;

const FIRST_FRAME: usize = 1024;
const SMALLEST_PIECE: usize = 48;
/// On a slow line, a frame is cut to what takes about this long.
const LONGEST_FRAME: Duration = Duration::from_secs(3);
/// The time that the firmware may take to answer a frame.
const FRAME_PATIENCE: Duration = Duration::from_secs(3);
/// Failures in a row after which we give a way up: if it has never worked, and if it has.
const FAILURES: [usize; 2] = [5, 24];

/// How much to send at once: less after each failure, and more again after each success.
struct Portion {
    size: usize,
    largest: usize,
    failures: usize,
    has_worked: bool,
}

impl Portion {
    fn new(size: usize, largest: usize) -> Self {
        Self { size, largest, failures: 0, has_worked: false }
    }

    fn next<'a>(&self, rest: &'a [u8]) -> &'a [u8] {
        &rest[..self.size.min(rest.len())]
    }

    /// Returns whether to go on.
    fn after(&mut self, worked: bool) -> bool {
        self.size = if worked { self.size + self.size / 2 } else { self.size / 3 }
            .clamp(SMALLEST_PIECE, self.largest);
        self.failures = if worked { 0 } else { self.failures + 1 };
        self.has_worked |= worked;
        self.failures < FAILURES[usize::from(self.has_worked)]
    }
}

/// The offset that the firmware asked for last.
fn wanted_offset(received: &[u8]) -> Option<usize> {
    received.windows(frame::OVERHEAD).rev().find_map(frame::read).map(|(offset, _)| offset as usize)
}

impl Session {
    /// Nothing of the code goes into the log.
    pub fn upload(&mut self, unit: &Unit) -> Result<(), Error> {
        self.link.transcript.is_paused = true;
        let outcome = self.upload_any_way(unit);
        self.link.transcript.is_paused = false;
        // Whatever is refused here is no mistake of the user's.
        outcome.map_err(|error| if let Error::Refused(why) = error { anyhow!("{why}").into() } else { error })
    }

    /// A piece of the last program's report and output. None of it goes into the log, where it could pose as a record.
    pub fn report_from(&mut self, offset: u64) -> Result<Vec<u8>, Error> {
        self.link.transcript.is_paused = true;
        let reply = self.insist(|| Command::Report { offset });
        self.link.transcript.is_paused = false;
        let pieces: Result<Vec<_>, _> = reply?.lines().map(decode).collect();
        Ok(pieces.map_err(|_| Error::Damaged)?.concat())
    }

    fn upload_any_way(&mut self, unit: &Unit) -> Result<(), Error> {
        self.insist(|| Command::Reserve(unit.header))?;
        if let Some(offset) = self.qemu.as_ref().and_then(|(_, spec)| spec.offset_of(unit)) {
            // It is not there if the machine takes no initrd, or if the user has given it another.
            match self.send_command(Command::Fetch { offset }) {
                Err(Error::Refused(_)) => {}
                other => return other.map(drop),
            }
        }
        let deflated = deflate(&unit.bytes);
        let bar = progress("Uploading", deflated.len());
        let sent = self.send_frames(&deflated, &bar)?;
        self.send_pieces(&deflated, sent, &bar)
    }

    /// Sends a command that may be obeyed twice, until its reply arrives whole.
    fn insist(&mut self, command: impl Fn() -> Command) -> Result<String, Error> {
        let mut tries = 1..FAILURES[0];
        loop {
            match self.send_command(command()) {
                Err(Error::Damaged) if tries.next().is_some() => self.find_prompt()?,
                other => return other,
            }
        }
    }

    /// Returns how many bytes have arrived.
    fn send_frames(&mut self, deflated: &[u8], bar: &ProgressBar) -> Result<usize, Error> {
        self.enter(&Command::Stream.to_string())?;
        self.link.wait(FRAME_PATIENCE, |received| wanted_offset(received).is_some())?;
        let share = LONGEST_FRAME.div_duration_f64(self.link.time_for(frame::MAX_PAYLOAD)).min(1.0);
        let largest = FIRST_FRAME.max((frame::MAX_PAYLOAD as f64 * share) as usize);
        let mut portion = Portion::new(FIRST_FRAME, largest);
        let mut sent = 0;
        while sent < deflated.len() {
            let bytes = frame::write(sent as u32, portion.next(&deflated[sent..]));
            self.link.received.clear();
            self.link.send(&bytes)?;
            self.link
                .wait(self.link.time_for(bytes.len()) + FRAME_PATIENCE, |received| !received.is_empty())?;
            self.link.wait(MOMENT, |received| wanted_offset(received).is_some())?;
            if wanted_offset(&self.link.received).is_none_or(|wanted| wanted <= sent) {
                // A frame that came in two parts has two answers.
                self.link.settle(MOMENT / 2, FRAME_PATIENCE)?;
            }
            let arrived = wanted_offset(&self.link.received).filter(|&wanted| wanted > sent);
            sent = arrived.unwrap_or(sent).min(deflated.len());
            bar.set_position(sent as u64);
            if is_at_prompt(&self.link.received) || !portion.after(arrived.is_some()) {
                break;
            }
        }
        self.link.received.clear();
        self.link.send(&frame::write(sent as u32, &[]))?;
        // The firmware cleans all of the code from its caches before it shows the prompt.
        self.link.wait(self.timeout, |received| !received.is_empty())?;
        if !self.link.wait(MOMENT, is_at_prompt)? {
            self.link.received.clear();
            self.find_prompt()?;
        }
        self.link.received.clear();
        Ok(sent)
    }

    fn send_pieces(&mut self, deflated: &[u8], mut sent: usize, bar: &ProgressBar) -> Result<(), Error> {
        let mut portion = Portion::new(PIECE, PIECE);
        while sent < deflated.len() {
            let piece = portion.next(&deflated[sent..]);
            let outcome = self.insist(|| Command::Piece { offset: sent as u32, text: encode(piece) });
            match (portion.after(outcome.is_ok()), outcome) {
                (_, Ok(_)) => sent += piece.len(),
                (true, Err(Error::Garbled)) => {}
                (_, Err(error)) => return Err(error),
            }
            bar.set_position(sent as u64);
        }
        Ok(())
    }
}
