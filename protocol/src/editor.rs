//! Line editing for a bare terminal: bytes in, echo and whole lines out.

use crate::input::BadInput;
use alloc::{string::String, vec::Vec};

/// The longest command, in bytes. The host's longest, with 128 events by name, must fit.
pub const MAX_LINE: usize = 16 << 10;
/// Abandons the line, as Ctrl-C does in a shell.
pub const CANCEL: u8 = 0x03;

const ERASE_LINE: u8 = 0x15;
const ESCAPE: u8 = 0x1b;
const RUB_OUT: &[u8] = b"\x08 \x08";

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Text,
    /// A line feed now is the rest of a CR LF.
    AfterReturn,
    Escape,
    /// Inside the sequence that an arrow or function key sends.
    Sequence,
}

#[derive(Default)]
pub struct Editor {
    line: Vec<u8>,
    /// Bytes typed past the limit.
    excess: usize,
    state: State,
}

impl Editor {
    /// Takes one byte, and returns the line if it ended one. Printable bytes are echoed one for
    /// one, which is what lets the host pace itself and see a lost character.
    pub fn feed(&mut self, byte: u8, mut echo: impl FnMut(&[u8])) -> Option<Result<String, BadInput>> {
        match (core::mem::take(&mut self.state), byte) {
            (State::AfterReturn, b'\n') => {}
            (_, b'\r' | b'\n' | CANCEL) => {
                echo(b"\r\n");
                let Self { line, excess, .. } = core::mem::take(self);
                if byte == b'\r' {
                    self.state = State::AfterReturn;
                }
                return Some(match (byte, excess) {
                    (CANCEL, _) => Ok(String::new()),
                    (_, 0) => String::from_utf8(line).map_err(|_| bad!("the line is not UTF-8")),
                    _ => Err(bad!("the line is longer than {MAX_LINE} bytes")),
                });
            }
            (State::Escape, b'[' | b'O') | (State::Sequence, 0x20..=0x3f) => self.state = State::Sequence,
            (State::Escape | State::Sequence, _) => {}
            (_, ESCAPE) => self.state = State::Escape,
            (_, 0x08 | 0x7f) => echo(if self.erase() { RUB_OUT } else { b"" }),
            (_, ERASE_LINE) => {
                while self.erase() {
                    echo(RUB_OUT);
                }
            }
            (_, b'\t' | 0x20..) => {
                let byte = if byte == b'\t' { b' ' } else { byte };
                match self.line.len() {
                    MAX_LINE => self.excess += 1,
                    _ => self.line.push(byte),
                }
                echo(&[byte]);
            }
            _ => {}
        }
        None
    }

    /// Drops the last character, with all of its UTF-8 bytes.
    fn erase(&mut self) -> bool {
        if self.excess > 0 {
            self.excess -= 1;
            return true;
        }
        core::iter::from_fn(|| self.line.pop()).any(|byte| byte & 0xc0 != 0x80)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn lines(typed: &[u8]) -> Vec<Result<String, BadInput>> {
        let mut editor = Editor::default();
        typed.iter().filter_map(|&byte| editor.feed(byte, |_| {})).collect()
    }

    #[test]
    fn cr_lf_and_both_each_end_one_line() {
        assert_eq!(lines(b"a\rb\nc\r\n\r\n"), ["a", "b", "c", ""].map(|line| Ok(line.into())));
    }

    #[test]
    fn backspace_takes_a_whole_character_and_arrow_keys_type_nothing() {
        assert_eq!(lines("x\x15#ε\x7f\x1b[1;5Dok\r".as_bytes()), [Ok("#ok".into())]);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn after_any_noise_cancel_gives_a_clean_line(noise in prop::collection::vec(any::<u8>(), 0..1500)) {
            let typed = [&noise[..], b"\x03ls\r"].concat();
            prop_assert_eq!(lines(&typed).pop(), Some(Ok("ls".into())));
        }
    }
}
