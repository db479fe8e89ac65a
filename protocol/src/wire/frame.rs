//! The trailer ` |SEQUENCE:LENGTH:CRC` that ends every record.
//!
//! The length finds the record's start behind any time stamp. The CRC covers every record of the
//! log so far, so a record from another run does not fit even where its number does.

use super::CRC32;
use alloc::{format, string::String};

/// The longest record, without its trailer.
pub const MAX_RECORD: usize = 1024;

/// A position in a log: how many records came before, and their running CRC.
#[derive(Clone)]
pub struct Chain {
    sequence: u32,
    digest: crc::Digest<'static, u32>,
}

impl Default for Chain {
    fn default() -> Self {
        Self { sequence: 0, digest: CRC32.digest() }
    }
}

impl Chain {
    /// The number of the next record.
    pub fn sequence(&self) -> u32 {
        self.sequence
    }

    fn push(&mut self, body: &[u8]) -> u32 {
        self.sequence += 1;
        self.digest.update(body);
        self.digest.update(b"\n");
        self.digest.clone().finalize()
    }

    /// The next line of the log, without its line end. Records are printable ASCII.
    pub fn seal(&mut self, record: &str) -> String {
        let printable = |c: char| if matches!(c, ' '..='~') { c } else { '?' };
        let body: String = record.chars().map(printable).take(MAX_RECORD).collect();
        let sequence = self.sequence;
        format!("{body} |{sequence}:{}:{:08x}", body.len(), self.push(body.as_bytes()))
    }

    /// The frame's record, if it is the intact next one. The chain is of no use after a `None`.
    pub fn open<'a>(&mut self, frame: &Frame<'a>) -> Option<&'a str> {
        let body = frame.body?;
        (frame.sequence == self.sequence && frame.crc == self.push(body))
            .then(|| core::str::from_utf8(body).ok())?
    }
}

/// A line that ends like a record, not yet verified.
#[derive(Debug)]
pub struct Frame<'a> {
    pub sequence: u32,
    /// `None` if the line is shorter than its trailer says.
    body: Option<&'a [u8]>,
    crc: u32,
}

impl<'a> Frame<'a> {
    /// Finds the last trailer in `line`. What stands before the record, or after it, is not ours.
    pub fn find(line: &'a [u8]) -> Option<Self> {
        let mut bars = line.windows(2).enumerate().rev().filter(|(_, pair)| *pair == b" |");
        bars.find_map(|(at, _)| {
            let mut fields = line[at + 2..].splitn(3, |&byte| byte == b':');
            let sequence = digits(fields.next()?, 10)?;
            let length = digits(fields.next()?, 10)?;
            let crc = digits(fields.next()?.get(..8)?, 16)?;
            let body = at.checked_sub(length as usize).map(|start| &line[start..at]);
            Some(Self { sequence, body, crc })
        })
    }
}

/// Strictly digits and lower-case letters, so that every changed byte is seen.
fn digits(field: &[u8], radix: u32) -> Option<u32> {
    field.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')).then_some(())?;
    u32::from_str_radix(core::str::from_utf8(field).ok()?, radix).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn the_crc_is_zlibs_over_every_record_so_far() {
        // From Python: zlib.crc32(b"one\n") and zlib.crc32(b"one\ntwo\n").
        let mut chain = Chain::default();
        assert_eq!([chain.seal("one"), chain.seal("two")], ["one |0:3:f817a89f", "two |1:3:12ba0be6"]);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_record_is_found_behind_any_prefix(prefix: Vec<u8>, record in "[ -~]{0,80}") {
            let line = [prefix, Chain::default().seal(&record).into_bytes()].concat();
            prop_assert_eq!(Chain::default().open(&Frame::find(&line).unwrap()), Some(record.as_str()));
        }
    }
}
