//! The text of the user's source files.

use super::Place;
use crate::files;
use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

const MAX_SOURCE: u64 = 64 << 20;

/// The lines of each source file that has been looked for.
#[derive(Default)]
pub struct Sources(HashMap<PathBuf, Vec<String>>);

impl Sources {
    /// Empty if the file is not there.
    pub fn lines(&mut self, file: &Path) -> &[String] {
        let read = || {
            let text = file.is_file().then(|| files::read_text(file, MAX_SOURCE).ok()).flatten();
            text.unwrap_or_default().lines().map(String::from).collect()
        };
        self.0.entry(file.into()).or_insert_with(read)
    }

    /// Without its indentation.
    pub fn line(&mut self, place: &Place) -> Option<&str> {
        let line = place.line?.checked_sub(1)?;
        self.lines(place.file.as_ref()?).get(line as usize).map(|line| line.trim())
    }
}
