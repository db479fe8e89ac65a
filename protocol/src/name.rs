//! The name of a kernel or a parameter. Names go into commands, logs and spreadsheets unquoted.

use crate::input::BadInput;
use alloc::string::String;

pub const MAX_NAME: usize = 64;

pub fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | ':')
}

/// Programs and regions may also have these, but not first, where a spreadsheet would start a formula.
fn is_inner_char(c: char) -> bool {
    is_name_char(c) || matches!(c, '-' | '/')
}

/// The name that is nearest to the user's `text`, and ends with `suffix`.
pub fn free_form_label(text: &str, suffix: &str) -> String {
    let is_allowed = |index, c| if index == 0 { is_name_char(c) } else { is_inner_char(c) };
    let text = if text.is_empty() { "_" } else { text };
    let characters = text.chars().enumerate().map(|(index, c)| if is_allowed(index, c) { c } else { '_' });
    characters.take(MAX_NAME - suffix.len()).chain(suffix.chars()).collect()
}

pub fn checked_name(text: &str) -> Result<String, BadInput> {
    if text.len() <= MAX_NAME && text.starts_with(is_name_char) && text.chars().all(is_inner_char) {
        return Ok(text.into());
    }
    Err(bad!("`{text}` is not a name: use up to {MAX_NAME} letters, digits, `_`, `.` and `:`"))
}
