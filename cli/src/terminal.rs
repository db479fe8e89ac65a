//! What text gains on a terminal: separators in its numbers, lines that fit, and colour.
//!
//! Scripts read what goes to a pipe or a file, so there every method returns its text as it is.

use anstyle::{AnsiColor, Style};
use std::{
    io::{self, IsTerminal},
    os::fd::AsFd,
    sync::LazyLock,
};

pub const HEADING: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

const ERROR: &str = "error:";
/// The words that start a message, each with its style.
const LABELS: [(&str, Style); 3] = [(ERROR, BAD), ("warning:", DOUBTFUL.bold()), ("note:", DOUBTFUL)];
/// For a terminal that does not know its size, as one on a serial line does not.
const USUAL_WIDTH: usize = 80;

/// Where some text is going.
#[derive(Clone, Copy)]
pub struct Screen {
    /// `None` unless it is a terminal.
    width: Option<usize>,
    has_colour: bool,
}

/// `1234567.5` as `1,234,567.5`, also with a sign or `~` before it. `None` for a word that is no number.
fn with_separators(word: &str) -> Option<String> {
    let unsigned = word.trim_start_matches(['~', '+', '-']);
    let after_digits = unsigned.trim_start_matches(|c: char| c.is_ascii_digit());
    let digits = &unsigned[..unsigned.len() - after_digits.len()];
    let fraction = after_digits.trim_end_matches([',', '.', '%']);
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    if !fraction.is_empty() && !fraction.strip_prefix('.').is_some_and(is_digits) {
        return None;
    }
    let mut text = word[..word.len() - unsigned.len()].to_owned();
    for (index, digit) in digits.char_indices() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    Some(text + after_digits)
}

/// The lines of `text`, broken at spaces. A word that is too long stays whole, since it may be a path or a name.
pub fn wrap(text: &str, width: usize, indent: &str) -> Vec<String> {
    let options = textwrap::Options::new(width)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .subsequent_indent(indent);
    textwrap::wrap(text, options).into_iter().map(String::from).collect()
}

impl Screen {
    /// For a file, and for formats that programs read.
    pub const PLAIN: Self = Self { width: None, has_colour: false };

    fn of(stream: &(impl IsTerminal + AsFd)) -> Self {
        if !stream.is_terminal() {
            return Self::PLAIN;
        }
        let width = terminal_size::terminal_size_of(stream).map_or(USUAL_WIDTH, |(width, _)| width.0.into());
        let is_turned_off = anstyle_query::no_color() || anstyle_query::clicolor() == Some(false);
        Self { width: Some(width), has_colour: anstyle_query::term_supports_color() && !is_turned_off }
    }

    pub fn stdout() -> Self {
        static SCREEN: LazyLock<Screen> = LazyLock::new(|| Screen::of(&io::stdout()));
        *SCREEN
    }

    pub fn stderr() -> Self {
        Self::of(&io::stderr())
    }

    pub fn width(self) -> Option<usize> {
        self.width
    }

    pub fn paint(self, style: Style, text: &str) -> String {
        if self.has_colour && !text.is_empty() { format!("{style}{text}{style:#}") } else { text.into() }
    }

    /// Puts separators in each word that is a number. `size=4096`, `0x1000` and `a.c:1200` are none.
    pub fn counts(self, text: &str) -> String {
        if self.width.is_none() {
            return text.into();
        }
        let words = text.split(' ').map(|word| with_separators(word).unwrap_or_else(|| word.into()));
        words.collect::<Vec<_>>().join(" ")
    }

    /// Breaks a long line, and starts each later part of it in this column.
    pub fn fit(self, line: &str, column: usize) -> String {
        match self.width {
            Some(width) => wrap(line, width, &" ".repeat(column)).join("\n"),
            None => line.into(),
        }
    }

    fn paint_label(self, text: &str) -> String {
        match LABELS.iter().find(|(label, _)| text.trim_start().starts_with(label)) {
            Some(&(label, style)) => text.replacen(label, &self.paint(style, label), 1),
            None => text.into(),
        }
    }

    /// A line of prose. Its label gets a colour, and what does not fit goes on below, further in.
    pub fn sentence(self, line: &str) -> String {
        let indent = line.len() - line.trim_start().len();
        self.fit(&self.paint_label(line), indent + 2)
    }

    /// The last word on a gate or on expectations.
    pub fn verdict(self, has_passed: bool, text: &str) -> String {
        self.paint(if has_passed { GOOD } else { BAD }, text)
    }
}

/// Writes a message to standard error. Only notes and warnings are broken into lines: an error or a piece of
/// advice may hold a command to copy, or a compiler's own lines.
pub fn tell(text: &str) {
    let screen = Screen::stderr();
    let is_prose = LABELS.iter().any(|&(label, _)| label != ERROR && text.starts_with(label));
    let text = if is_prose { screen.sentence(text) } else { screen.paint_label(text) };
    baremeter_setup::tell!("{text}");
}

#[cfg(test)]
impl Screen {
    pub fn without_colour(width: usize) -> Self {
        Self { width: Some(width), has_colour: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_that_are_numbers_get_separators() {
        let screen = Screen::without_colour(80);
        assert_eq!(
            screen.counts("999  1000, ~+1234567 -12345.678901 +1500.0% 123456."),
            "999  1,000, ~+1,234,567 -12,345.678901 +1,500.0% 123,456."
        );
        let others = "size=4096 0x10000 a.c:1200 4096K 2024.01.1 1000é 12345: --1000x";
        assert_eq!(screen.counts(others), others);
    }

    #[test]
    fn a_sentence_is_broken_between_words_and_goes_on_further_in() {
        let line = "  note: a well-known word and/a/very/long/path/to/a/file end";
        assert_eq!(
            Screen::without_colour(18).sentence(line),
            "  note: a\n    well-known\n    word\n    and/a/very/long/path/to/a/file\n    end"
        );
        assert_eq!(Screen::PLAIN.sentence(line), line);
    }
}
