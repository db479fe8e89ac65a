//! Cuts a stream into lines in bounded memory, and removes what terminals add to them.

/// Of a longer line only the end is kept, which is where a record would be.
const KEPT: usize = 4096;

#[derive(Default)]
pub struct Lines {
    line: Vec<u8>,
    /// Line feeds so far.
    count: u64,
}

impl Lines {
    /// Calls `each` with the number and text of each line that `bytes` completes. A carriage
    /// return ends a line too, but lines are numbered as editors number them.
    pub fn feed(&mut self, mut bytes: &[u8], mut each: impl FnMut(u64, &[u8])) {
        loop {
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            let piece = &bytes[..end.unwrap_or(bytes.len())];
            self.line.extend(&piece[piece.len().saturating_sub(KEPT)..]);
            self.line.drain(..self.line.len().saturating_sub(KEPT));
            let Some(end) = end else { return };
            self.flush(&mut each);
            self.count += u64::from(bytes[end] == b'\n');
            bytes = &bytes[end + 1..];
        }
    }

    /// Ends the last line, which may have no line end.
    pub fn flush(&mut self, mut each: impl FnMut(u64, &[u8])) {
        // A break on the line reads as NUL, and telnet pads a carriage return with one.
        if memchr::memchr(0, &self.line).is_some() {
            self.line.retain(|&byte| byte != 0);
        }
        if memchr::memchr(0x1b, &self.line).is_some() {
            self.line = strip_ansi_escapes::strip(&self.line);
        }
        if !self.line.is_empty() {
            each(self.count + 1, &self.line);
        }
        self.line.clear();
    }
}
