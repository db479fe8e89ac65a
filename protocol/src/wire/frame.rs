//! Finds a record by its trailer, which [`Chain`] writes, and verifies it.

use super::Chain;
use alloc::string::String;
use core::fmt::Display;

/// The next line of the log, without its line end.
pub fn seal(chain: &mut Chain, record: impl Display) -> String {
    let mut line = String::new();
    chain.write(&mut line, record).expect("a string takes any text");
    line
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
    /// Its record, if it is the intact next one of the chain. The chain is of no use after a `None`.
    pub fn open(&self, chain: &mut Chain) -> Option<&'a str> {
        let body = self.body?;
        let is_next = self.sequence == chain.sequence() && self.crc == chain.add(body);
        core::str::from_utf8(body).ok().filter(|_| is_next)
    }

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
        assert_eq!(
            [seal(&mut chain, "one"), seal(&mut chain, "two")],
            ["one |0:3:f817a89f", "two |1:3:12ba0be6"]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_record_is_found_behind_any_prefix(prefix: Vec<u8>, record in "[ -~]{0,80}") {
            let line = [prefix, seal(&mut Chain::default(), &record).into_bytes()].concat();
            prop_assert_eq!(Frame::find(&line).unwrap().open(&mut Chain::default()), Some(record.as_str()));
        }
    }
}
