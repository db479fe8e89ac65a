//! The kinds of file that can hold a kernel.

use super::package;
use crate::files;
use baremeter_protocol::{bad, input::BadInput};
use std::{fs::File, io::Read, os::unix::fs::PermissionsExt, path::Path};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    C,
    Cpp,
    Assembly,
    Rust,
    Package,
    Object,
    Archive,
    /// A Linux program, which is run as it is.
    Executable,
}

/// A download or an archive may have lost its permissions, so an ELF file needs none.
fn looks_executable(path: &Path) -> bool {
    let Some(file) = path.metadata().ok().filter(|file| file.is_file()) else { return false };
    let mut magic = [0; 4];
    let is_elf =
        File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == *b"\x7fELF";
    is_elf || file.permissions().mode() & 0o111 != 0
}

impl Kind {
    pub fn of(path: &Path) -> Option<Self> {
        if path.ends_with(package::MANIFEST) || path.join(package::MANIFEST).is_file() {
            return Some(Self::Package);
        }
        Some(match path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase().as_str() {
            "c" => Self::C,
            "cc" | "cpp" | "cxx" | "c++" => Self::Cpp,
            "s" => Self::Assembly,
            "rs" => Self::Rust,
            "o" => Self::Object,
            "a" => Self::Archive,
            _ if looks_executable(path) => Self::Executable,
            _ => return None,
        })
    }

    pub fn require(path: &Path) -> Result<Self, BadInput> {
        let name = path.display();
        if path.extension().is_none() {
            path.metadata().map_err(files::cannot_read(path))?;
        }
        Self::of(path).ok_or_else(|| {
            bad!("{name}: a kernel's file ends in .c, .S or .rs, or in .cc, .cpp, .s, .o or .a, or is a Cargo package or a Linux executable")
        })
    }

    pub fn is_rust(self) -> bool {
        matches!(self, Self::Rust | Self::Package)
    }

    pub fn how_to_export(self) -> &'static str {
        match self {
            Self::C | Self::Cpp | Self::Object | Self::Archive | Self::Executable => {
                "define a function that is not static"
            }
            Self::Assembly => "mark a label with .global",
            Self::Rust | Self::Package => "write #[unsafe(no_mangle)] pub extern \"C\" fn",
        }
    }
}
