//! The trailer ` |SEQUENCE:LENGTH:CRC` that ends every record of a log.
//!
//! The length finds the record's start behind any time stamp. The CRC covers every record of the
//! log so far, so a record from another run does not fit even where its number does.

use core::fmt::{self, Write};

/// The first word of a log, and the version of its format.
pub const MAGIC: &str = "baremeter-log";
pub const VERSION: u32 = 1;
/// The longest record, without its trailer.
pub const MAX_RECORD: usize = 1024;

/// CRC-32 as in zlib.
pub static CRC32: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);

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

/// Passes a record on as printable ASCII, up to its limit, and adds it to the CRC.
struct Body<'a> {
    out: &'a mut dyn Write,
    digest: &'a mut crc::Digest<'static, u32>,
    length: usize,
}

impl Write for Body<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for c in text.chars().take(MAX_RECORD - self.length) {
            let printable = if matches!(c, ' '..='~') { c } else { '?' };
            self.digest.update(&[printable as u8]);
            self.length += 1;
            self.out.write_char(printable)?;
        }
        Ok(())
    }
}

impl Chain {
    /// The number of the next record.
    pub fn sequence(&self) -> u32 {
        self.sequence
    }

    fn end_record(&mut self) -> u32 {
        self.sequence += 1;
        self.digest.update(b"\n");
        self.digest.clone().finalize()
    }

    /// Takes a record that has been read, and returns the CRC that its trailer should have.
    pub fn add(&mut self, record: &[u8]) -> u32 {
        self.digest.update(record);
        self.end_record()
    }

    /// Writes the next line of the log, without its line end.
    pub fn write(&mut self, out: &mut dyn Write, record: impl fmt::Display) -> fmt::Result {
        let mut body = Body { out, digest: &mut self.digest, length: 0 };
        write!(body, "{record}")?;
        let length = body.length;
        let sequence = self.sequence;
        write!(out, " |{sequence}:{length}:{:08x}", self.end_record())
    }
}
