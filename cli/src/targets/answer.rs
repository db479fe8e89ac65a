//! Finds the end of an answer in what has arrived, and what it says. It reads and writes nothing.

use baremeter_protocol::{
    command::{ERROR, PROMPT},
    editor::MAX_LINE,
    link::{Ending, HEARTBEAT, PROGRESS, RECEIPT, RECEIPT_LENGTH, Reply},
    wire::{BANNER, FATAL},
};
use memchr::memmem;

#[derive(Debug, PartialEq)]
pub enum Answer {
    Done(String),
    Refused(String),
    /// The firmware did not get the line as it was sent, and has done nothing.
    Garbled,
    Damaged,
    Restarted,
    /// With its last words.
    Stopped(String),
}

/// The firmware's last words, if it has finished saying them.
pub fn last_words(received: &[u8]) -> Option<String> {
    let tail = &received[received.len().saturating_sub(MAX_LINE)..];
    let words = &tail[memmem::find(tail, FATAL.as_bytes())?..];
    memchr::memchr(b'\n', words).map(|end| String::from_utf8_lossy(&words[..end]).trim().into())
}

pub fn is_at_prompt(received: &[u8]) -> bool {
    received.ends_with(PROMPT.as_bytes())
}

/// Whether a receipt and a prompt have come, after which nothing more will.
pub fn has_receipt_and_prompt(received: &[u8]) -> bool {
    is_at_prompt(received) && received.iter().rev().nth(PROMPT.len() + RECEIPT_LENGTH) == Some(&RECEIPT)
}

/// Whether this is the end, unless more follows at once. The user's own text can look like it.
pub fn may_be_whole(received: &[u8]) -> bool {
    let tail = &received[received.len().saturating_sub(2 * (PROMPT.len() + RECEIPT_LENGTH))..];
    is_at_prompt(received) || tail.contains(&RECEIPT) || last_words(received).is_some()
}

/// What the last whole line says, if it is one of progress.
pub fn progress(received: &[u8]) -> Option<String> {
    let lines = &received[..memchr::memrchr(b'\n', received)?];
    let last = text(&lines[memchr::memrchr(b'\n', lines).map_or(0, |end| end + 1)..]);
    last.strip_prefix(PROGRESS).map(|words| words.replace(char::is_control, ""))
}

fn after_echo(received: &[u8]) -> &[u8] {
    memchr::memchr(b'\n', received).map_or(&[], |end| &received[end + 1..])
}

fn text(reply: &[u8]) -> String {
    String::from_utf8_lossy(reply).replace(['\r', '\0', char::from(HEARTBEAT)], "")
}

fn refusal(text: &str) -> Answer {
    let last = text.lines().last().unwrap_or_default();
    Answer::Refused(last.strip_prefix(ERROR).unwrap_or(last).into())
}

/// What has gone wrong with the firmware itself, if anything shows.
fn mishap(received: &[u8]) -> Option<Answer> {
    let has_restarted = || text(received).lines().any(|line| line.starts_with(BANNER));
    last_words(received).map(Answer::Stopped).or_else(|| has_restarted().then_some(Answer::Restarted))
}

/// The answer to a line with this seal. `received` starts with the echo of its carriage return.
pub fn sealed(received: &[u8], seal: &str) -> Answer {
    let verified = || {
        let rest = after_echo(received);
        let (reply, receipt) = rest.split_at(memchr::memrchr(RECEIPT, rest)?);
        let mut checked = Reply::new(seal.as_bytes());
        checked.add(reply);
        Some(match checked.verify(receipt.get(..=RECEIPT_LENGTH)?)? {
            Ending::Done => Answer::Done(text(reply)),
            Ending::Refused => refusal(&text(reply)),
            Ending::Garbled => Answer::Garbled,
        })
    };
    verified().or_else(|| mishap(received)).unwrap_or(Answer::Damaged)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, sample::Index};

    fn from_firmware(reply: &str) -> Vec<u8> {
        let mut checked = Reply::new(b"seal");
        checked.add(reply.as_bytes());
        format!("\r\n{reply}{}{PROMPT}", checked.receipt(Ending::Done)).into()
    }

    #[test]
    fn a_reply_may_say_anything() {
        for words in [ERROR, PROMPT, FATAL, BANNER] {
            let received = from_firmware(&format!("{words}x\r\n"));
            assert!(has_receipt_and_prompt(&received));
            assert_eq!(sealed(&received, "seal"), Answer::Done(format!("{words}x\n")));
        }
    }

    #[test]
    fn only_a_whole_line_is_progress() {
        let received = b"\r\n\x06progress: pass 1 of 2\r\n\x06progress: pa";
        assert_eq!(progress(received).as_deref(), Some("pass 1 of 2"));
        assert_eq!(progress(&received[..20]), None);
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn a_lost_or_changed_byte_gives_the_value_or_an_error(at: Index, new: Option<u8>) {
            let mut received = from_firmware("0x0000011f71fb04cb\r\n");
            let at = at.index(received.len());
            received.splice(at..=at, new);
            prop_assert!(may_be_whole(&received));
            let answer = sealed(&received, "seal");
            prop_assert!(answer == Answer::Damaged || answer == Answer::Done("0x0000011f71fb04cb\n".into()), "{:?}", answer);
        }
    }
}
