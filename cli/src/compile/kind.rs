//! The kinds of file that can hold a kernel.

use super::package;
use baremeter_protocol::{bad, input::BadInput};
use std::path::Path;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    C,
    Cpp,
    Assembly,
    Rust,
    Package,
    Object,
    Archive,
}

impl Kind {
    pub fn of(path: &Path) -> Option<Self> {
        if path.ends_with(package::MANIFEST) || path.join(package::MANIFEST).is_file() {
            return Some(Self::Package);
        }
        Some(match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "c" => Self::C,
            "cc" | "cpp" | "cxx" | "c++" => Self::Cpp,
            "s" => Self::Assembly,
            "rs" => Self::Rust,
            "o" => Self::Object,
            "a" => Self::Archive,
            _ => return None,
        })
    }

    pub fn require(path: &Path) -> Result<Self, BadInput> {
        let name = path.display();
        Self::of(path).ok_or_else(|| {
            bad!("{name}: a kernel's file ends in .c, .S or .rs, or in .cc, .cpp, .s, .o or .a, or is a Cargo package")
        })
    }

    pub fn is_rust(self) -> bool {
        matches!(self, Self::Rust | Self::Package)
    }

    pub fn how_to_export(self) -> &'static str {
        match self {
            Self::C | Self::Cpp | Self::Object | Self::Archive => "define a function that is not static",
            Self::Assembly => "mark a label with .global",
            Self::Rust | Self::Package => "write #[unsafe(no_mangle)] pub extern \"C\" fn",
        }
    }
}
