//! Keeps what has been compiled, so that each file is compiled once for each set of flags, by whichever thread.

use super::{BuildOptions, input::Compiled};
use anyhow::{Result, anyhow};
use baremeter_protocol::input::BadInput;
use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

#[derive(PartialEq, Eq, Hash)]
struct Key {
    file: PathBuf,
    cflags: Option<String>,
    rustflags: Option<String>,
    features: Vec<String>,
}

type Slot = OnceLock<Result<Arc<Compiled>>>;

/// Its clones share what it holds.
#[derive(Clone, Default)]
pub struct CompileCache(Arc<Mutex<HashMap<Key, Arc<Slot>>>>);

/// An error cannot be cloned, but its words and its exit status can be kept.
pub fn copy_of(error: &anyhow::Error) -> anyhow::Error {
    let text = format!("{error:#}");
    if error.is::<BadInput>() { BadInput(text).into() } else { anyhow!(text) }
}

impl CompileCache {
    pub(super) fn get_or_compile(
        &self,
        file: &Path,
        options: &BuildOptions,
        compile: impl FnOnce() -> Result<Compiled>,
    ) -> Result<Arc<Compiled>> {
        let key = Key {
            file: file.into(),
            cflags: options.cflags.clone(),
            rustflags: options.rustflags.clone(),
            features: options.feature_flags(),
        };
        let slot = self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone();
        slot.get_or_init(|| compile().map(Arc::new)).as_ref().cloned().map_err(copy_of)
    }
}
