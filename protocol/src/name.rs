//! The name of a kernel or a parameter. Names go into commands, logs and spreadsheets unquoted.

use crate::input::BadInput;
use alloc::string::String;

pub const MAX_NAME: usize = 64;

pub fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | ':')
}

pub fn checked_name(text: &str) -> Result<String, BadInput> {
    if (1..=MAX_NAME).contains(&text.len()) && text.chars().all(is_name_char) {
        return Ok(text.into());
    }
    Err(bad!("`{text}` is not a name: use up to {MAX_NAME} letters, digits, `_`, `.` and `:`"))
}
