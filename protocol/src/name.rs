//! The name of a kernel or a parameter. Names go into commands, logs and spreadsheets unquoted.

use crate::input::BadInput;
use alloc::string::String;

pub use baremeter_pmu::log::{MAX_NAME, is_name_char};
use baremeter_pmu::log::{is_inner_name_char, is_name};

/// The name that is nearest to the user's `text`, and ends with `suffix`.
pub fn free_form_label(text: &str, suffix: &str) -> String {
    let is_allowed = |index, c| if index == 0 { is_name_char(c) } else { is_inner_name_char(c) };
    let text = if text.is_empty() { "_" } else { text };
    let characters = text.chars().enumerate().map(|(index, c)| if is_allowed(index, c) { c } else { '_' });
    characters.take(MAX_NAME - suffix.len()).chain(suffix.chars()).collect()
}

pub fn checked_name(text: &str) -> Result<String, BadInput> {
    if is_name(text) {
        return Ok(text.into());
    }
    Err(bad!(
        "`{text}` is not a name: use up to {MAX_NAME} letters, digits, `_`, `.` and `:`, and after the first also `-` and `/`"
    ))
}
