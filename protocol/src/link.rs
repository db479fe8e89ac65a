//! How a program talks to the prompt without guessing from its prose.
//!
//! The host ends a command with a *seal*: a control byte and the line's CRC. The firmware obeys the
//! line only if the seal fits, and follows its reply with a *receipt*, which says how the command
//! ended and carries the CRC of the reply. Text cannot imitate either, since the line editor lets no
//! control byte into a line. A person types no seal, and so sees no receipt.

use super::wire::CRC32;
use alloc::{format, string::String, vec::Vec};
use core::{fmt, time::Duration};

/// What `version` reports. It goes up whenever the host needs something new of the firmware, and the
/// host refuses a board with any other.
pub const VERSION: u32 = 3;

pub const SEAL: u8 = 0x02;
pub const RECEIPT: u8 = 0x17;
/// Sent after each sample of a sealed command, so that a time-out is for one sample.
pub const HEARTBEAT: u8 = 0x06;

/// The bytes after [`SEAL`].
pub const SEAL_LENGTH: usize = 8;
/// The bytes after [`RECEIPT`].
pub const RECEIPT_LENGTH: usize = 9;

/// Starts each line of [`Progress`].
pub const PROGRESS: &str = "progress: ";

/// A line of the reply to a plan that asks for progress. It is no part of the log.
pub struct Progress {
    pub pass: usize,
    pub passes: usize,
    /// The one that comes next, and how many the pass has. `None` while the overflow interrupt is on.
    pub sample: Option<(u16, u16)>,
    /// `None` until a sample has been timed.
    pub left: Option<Duration>,
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{PROGRESS}pass {} of {}", self.pass, self.passes)?;
        match self.sample {
            Some((sample, samples)) => write!(f, ", sample {sample} of {samples}")?,
            None => f.write_str(", finding the places")?,
        }
        match self.left.map(|left| left.as_millis().div_ceil(1000)) {
            Some(seconds @ 120..) => write!(f, ", {} min left", seconds.div_ceil(60)),
            Some(seconds) => write!(f, ", {seconds} s left"),
            None => Ok(()),
        }
    }
}

/// How a sealed command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Done = b'+' as isize,
    /// The reply ends with the reason.
    Refused = b'-' as isize,
    /// The seal did not fit, so nothing was done.
    Garbled = b'?' as isize,
}

/// What the host types between `line` and its carriage return.
pub fn seal(line: &str) -> String {
    format!("{}{:08x}", char::from(SEAL), CRC32.checksum(line.as_bytes()))
}

/// The running CRC of a reply. It starts from the command's seal, so another command's does not fit.
#[derive(Clone)]
pub struct Reply(crc::Digest<'static, u32>);

impl Reply {
    pub fn new(seal: &[u8]) -> Self {
        let mut digest = CRC32.digest();
        digest.update(seal);
        Self(digest)
    }

    /// Carriage returns and NULs are left out, since serial servers add and drop them.
    pub fn add(&mut self, bytes: &[u8]) {
        for part in bytes.split(|byte| matches!(*byte, b'\r' | 0 | HEARTBEAT)) {
            self.0.update(part);
        }
    }

    pub fn receipt(mut self, ending: Ending) -> String {
        self.0.update(&[ending as u8]);
        format!("{}{}{:08x}", char::from(RECEIPT), char::from(ending as u8), self.0.finalize())
    }

    /// The ending that `receipt` states, if it is this reply's.
    pub fn verify(self, receipt: &[u8]) -> Option<Ending> {
        let fits = |ending: &Ending| self.clone().receipt(*ending).as_bytes() == receipt;
        [Ending::Done, Ending::Refused, Ending::Garbled].into_iter().find(fits)
    }
}

/// Takes the seal out of the bytes that the firmware receives, before the line editor sees them.
#[derive(Default)]
pub struct SealReader(Option<Vec<u8>>);

impl SealReader {
    /// Whether `byte` belongs to a seal.
    pub fn take(&mut self, byte: u8) -> bool {
        match &mut self.0 {
            _ if byte == SEAL => self.0 = Some(alloc::vec![SEAL]),
            Some(seal) if seal.len() <= SEAL_LENGTH && byte.is_ascii_hexdigit() => seal.push(byte),
            // A person has pressed Ctrl-B, and is typing on.
            Some(seal) if seal.len() <= SEAL_LENGTH => self.0 = None,
            _ => return false,
        }
        self.0.is_some()
    }

    /// The seal of the line that has just ended, if it had one.
    pub fn finish(&mut self) -> Option<Vec<u8>> {
        self.0.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, sample::Index};

    fn reply(command: &str, text: &[u8]) -> Reply {
        let mut reply = Reply::new(seal(command).as_bytes());
        reply.add(text);
        reply
    }

    #[test]
    fn a_seal_is_kept_from_the_editor_and_a_stray_control_b_is_none() {
        let read = |typed: &str| {
            let mut reader = SealReader::default();
            (typed.bytes().filter(|&byte| !reader.take(byte)).collect::<Vec<_>>(), reader.finish())
        };
        // From Python: zlib.crc32(b"ls").
        assert_eq!(read("ls\x02419d16d2\r"), (b"ls\r".into(), Some(seal("ls").into())));
        assert_eq!(read("l\x02s\r"), (b"ls\r".into(), None));
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_receipt_fits_only_its_own_command_and_its_whole_reply(text in "[ -~\n]{1,60}", lost: Index) {
            let receipt = reply("cat a", text.as_bytes()).receipt(Ending::Refused);
            let mut short = text.clone().into_bytes();
            short.remove(lost.index(text.len()));
            let verdicts = [("cat a", text.as_bytes()), ("cat b", text.as_bytes()), ("cat a", &short)];
            let verdicts = verdicts.map(|(command, text)| reply(command, text).verify(receipt.as_bytes()));
            prop_assert_eq!(verdicts, [Some(Ending::Refused), None, None]);
        }
    }
}
