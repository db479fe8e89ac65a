//! Reads the words and the `key=value` fields of a record.

use crate::input::{BadInput, first_word};
use alloc::string::String;

/// The part of a record that has not been read yet.
pub struct Fields<'a>(pub &'a str);

impl<'a> Fields<'a> {
    pub fn word(&mut self) -> &'a str {
        let word;
        (word, self.0) = first_word(self.0);
        word
    }

    /// The value of `key=`. Keys that we do not know are passed over.
    pub fn get(&self, key: &str) -> Result<&'a str, BadInput> {
        let value = self.0.split(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
        value.ok_or_else(|| bad!("the record has no {key}"))
    }

    /// The same for a field that a record may lack.
    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&str) -> Result<T, BadInput>,
    ) -> Result<Option<T>, BadInput> {
        self.get(key).ok().map(read).transpose()
    }

    /// The rest, which is text in brackets.
    pub fn text(&self) -> Result<String, BadInput> {
        let text = self.0.split_once('(').map(|(_, text)| text.strip_suffix(')').unwrap_or(text));
        text.map(String::from).ok_or_else(|| bad!("the record has no text in brackets"))
    }
}
