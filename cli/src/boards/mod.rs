//! Gets the firmware onto a board. What differs between boards is data, in `cli/boards`.

pub mod application;
pub mod card;
pub mod tree;
pub mod uboot;
mod xmodem;

use crate::files;
use baremeter_protocol::{bad, input::BadInput};
use include_dir::{Dir, include_dir};
use serde::Deserialize;
use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
};

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/boards");
const MAX_FILE: u64 = 64 << 10;
const UEFI: &str = "uefi";

/// What `--board` names.
#[derive(Clone)]
pub enum Machine {
    /// One whose boot loader reads a configuration file, and starts the Image.
    Board(Box<Board>),
    /// One that starts a UEFI application, which needs no configuration.
    Uefi,
}

impl Machine {
    pub fn named(name: &str) -> Result<Self, BadInput> {
        if name.eq_ignore_ascii_case(UEFI) {
            Ok(Self::Uefi)
        } else {
            Ok(Self::Board(Board::named(name)?.into()))
        }
    }

    pub fn board(&self) -> Option<&Board> {
        match self {
            Self::Board(board) => Some(board),
            Self::Uefi => None,
        }
    }
}

/// `docs/boards.md` describes each key.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Board {
    pub about: String,
    pub image: PathBuf,
    pub config: PathBuf,
    lines: String,
    markers: Vec<String>,
    #[serde(default)]
    may_be_blank: bool,
    u_boot_tree: Option<String>,
    #[serde(default)]
    pi_filters: Vec<String>,
    #[serde(default)]
    trees: Vec<String>,
    #[serde(default)]
    overrides: BTreeMap<String, String>,
}

/// The boot loaders whose configuration we understand.
#[derive(Clone, Copy, PartialEq)]
pub enum Loader {
    Pi,
    UBoot,
    Other,
}

impl Loader {
    /// The one that reads a file of this name.
    fn reading(config: &Path) -> Self {
        match config.file_name().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("config.txt") => Self::Pi,
            Some("extlinux.conf") => Self::UBoot,
            _ => Self::Other,
        }
    }
}

impl Board {
    /// Our rules for a loader hold only where its file is in the usual place.
    pub fn loader(&self) -> Loader {
        let is_usual =
            ["config.txt", "extlinux/extlinux.conf"].iter().any(|usual| self.config == Path::new(usual));
        if is_usual { Loader::reading(&self.config) } else { Loader::Other }
    }

    fn built_in_names() -> impl Iterator<Item = &'static str> {
        BUILT_IN.files().filter_map(|file| file.path().file_stem()?.to_str())
    }

    pub fn built_in() -> Vec<Self> {
        Self::built_in_names().map(|name| Self::named(name).expect("the built-in boards are valid")).collect()
    }

    /// A built-in board, or one that a `.toml` file describes.
    fn named(name: &str) -> Result<Self, BadInput> {
        let text = match BUILT_IN
            .get_file(format!("{}.toml", name.to_lowercase()))
            .and_then(|file| file.contents_utf8())
        {
            Some(text) => text.into(),
            None if name.contains(['.', '/']) => files::read_text(Path::new(name), MAX_FILE)?,
            None => return Err(BadInput::unknown("board", name, Self::built_in_names().chain([UEFI]))),
        };
        let board: Self =
            toml::from_str(&text).map_err(|error| bad!("{name}: {}", error.to_string().trim_end()))?;
        let stays_inside = |path: &Path| {
            path.file_name().is_some() && path.components().all(|part| matches!(part, Component::Normal(_)))
        };
        if !stays_inside(&board.image) || !stays_inside(&board.config) {
            return Err(bad!("{name}: image and config must be paths within the boot partition"));
        }
        Ok(board)
    }

    /// The lines of the configuration file that boot `image`.
    pub fn lines(&self, image: &Path) -> String {
        format!("{}\n", self.lines.replace("{image}", &image.to_string_lossy()).trim_end())
    }
}
