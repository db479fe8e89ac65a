//! The UART log of a live run: what a person at the prompt would have seen, less any upload.
//! The same bytes go to the reader and to `--log`, so a line has one number in both.

use crate::{
    files::{self, Replacement},
    log::Reader,
    process,
};
use anyhow::Result;
use baremeter_protocol::link::{HEARTBEAT, RECEIPT, RECEIPT_LENGTH, SEAL, SEAL_LENGTH};
use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

/// The file of `--log`. A new one grows in place, so that it can be watched. An earlier log is replaced
/// only when the program ends, and only if all of the new one could be written.
struct LogFile {
    file: File,
    is_cut: Arc<AtomicBool>,
}

impl LogFile {
    fn open(path: &Path) -> Result<Self> {
        let is_cut = Arc::new(AtomicBool::new(false));
        let replacement = match path.metadata() {
            Ok(old) if old.len() > 0 => Replacement::if_possible(path).map_err(files::cannot_write(path))?,
            _ => None,
        };
        let Some(replacement) = replacement else { return Ok(Self { file: files::create(path)?, is_cut }) };
        let log = Self { file: replacement.file().try_clone()?, is_cut: is_cut.clone() };
        let path = path.to_owned();
        process::at_the_end(move || {
            if !is_cut.load(SeqCst)
                && let Err(error) = replacement.file().sync_all().and_then(|()| replacement.commit())
            {
                tell!("error: {}", files::cannot_write(&path)(error));
            }
        });
        Ok(log)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes).inspect_err(|_| self.is_cut.store(true, SeqCst))
    }
}

#[derive(Default)]
pub struct Transcript {
    pub reader: Reader,
    /// While it is set, what arrives is left out.
    pub is_paused: bool,
    path: Option<PathBuf>,
    /// Bytes wait here until [`Self::keep`], so that a run which never starts replaces no earlier log.
    waiting: Vec<u8>,
    file: Option<LogFile>,
    /// What is still to come of a seal or a receipt.
    to_skip: usize,
}

impl Transcript {
    pub fn new(path: Option<&Path>) -> Self {
        Self { path: path.map(Path::to_owned), ..Self::default() }
    }

    fn is_text(&mut self, byte: u8) -> bool {
        let (to_skip, is_text) = match byte {
            SEAL => (SEAL_LENGTH, false),
            RECEIPT => (RECEIPT_LENGTH, false),
            HEARTBEAT => (0, false),
            _ if self.to_skip > 0 && (byte.is_ascii_hexdigit() || byte.is_ascii_punctuation()) => {
                (self.to_skip - 1, false)
            }
            _ => (0, true),
        };
        self.to_skip = to_skip;
        is_text
    }

    pub fn add(&mut self, bytes: &[u8]) -> Result<()> {
        if self.is_paused {
            return Ok(());
        }
        let text: Vec<u8> = bytes.iter().copied().filter(|&byte| self.is_text(byte)).collect();
        self.reader.feed(&text);
        self.waiting.extend(text.iter().filter(|_| self.path.is_some()));
        // The first heartbeat shows that a measurement has been accepted.
        if self.file.is_some() || bytes.contains(&HEARTBEAT) { self.keep() } else { Ok(()) }
    }

    /// From now on the log is worth having, if anything has been said.
    pub fn keep(&mut self) -> Result<()> {
        let Some(path) = self.path.as_ref().filter(|_| !self.waiting.is_empty()) else { return Ok(()) };
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(LogFile::open(path)?),
        };
        Ok(file.append(&std::mem::take(&mut self.waiting)).map_err(files::cannot_write(path))?)
    }
}
