//! Splits a console line into words, as a shell does, and quotes a word so that it reads back.

use crate::input::BadInput;
use alloc::{string::String, vec::Vec};
use core::fmt;

#[derive(Debug, Default, PartialEq)]
pub struct Words {
    pub words: Vec<String>,
    /// What follows `>`.
    pub file: Option<String>,
}

/// Quotes keep spaces and `>` in a word.
pub fn split(line: &str) -> Result<Words, BadInput> {
    let mut words: Vec<String> = Vec::new();
    let mut word: Option<String> = None;
    let mut open_quote = None;
    let mut words_before_arrow = None;
    for c in line.chars().chain([' ']) {
        match (open_quote, c) {
            (Some(open), _) if c == open => open_quote = None,
            (None, '\'' | '"') => {
                open_quote = Some(c);
                word.get_or_insert_default();
            }
            (None, ' ' | '\t') => words.extend(word.take()),
            (None, '>') => {
                words.extend(word.take());
                if words_before_arrow.replace(words.len()).is_some() {
                    return Err(bad!("a line may have only one `>`"));
                }
            }
            _ => word.get_or_insert_default().push(c),
        }
    }
    if let Some(open) = open_quote {
        return Err(bad!("the quote {open} is never closed"));
    }
    let file = match words_before_arrow {
        Some(before) if before + 1 != words.len() => return Err(bad!("`>` needs one file after it")),
        Some(_) => words.pop(),
        None => None,
    };
    // The manual page prints its shell's prompt before some commands, and people paste it.
    if words.first().is_some_and(|word| word == "%") {
        words.remove(0);
    }
    Ok(Words { words, file })
}

/// A word that [`split`] reads back, whatever it holds.
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "'{}'", self.0.replace('\'', "'\"'\"'"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirection_needs_no_spaces_and_quotes_hide_it() {
        let expected = Words { words: vec!["echo".into(), "a > b".into()], file: Some("/dev/x".into()) };
        assert_eq!(split("echo 'a > b'>/dev/x"), Ok(expected));
    }
}
