//! Runs a compiler or a linker. What it refuses is bad input, in its own words.

use crate::process;
use anyhow::{Context, Result, bail};
use baremeter_protocol::{bad, input::BadInput, transfer::MAX_STATIC};
use std::{
    fs::File,
    io::{self, Read, Seek},
    path::PathBuf,
    process::Command,
};

/// The cure for a kernel that needs an operating system's libraries.
pub const AS_A_PROGRAM: &str = "\
A kernel has only a little of the C library, and none of Rust's std.
Code that needs more is run as a program:
    aarch64-linux-gnu-gcc -O2 -g -static FILE.c -o program
    baremeter run ./program
    baremeter run PACKAGE --bench NAME
";
/// What compilers say of a kernel that uses one of those.
const NEEDS_A_PROGRAM: [&str; 4] =
    ["stdio.h' file not found", "stdio.h: No such file", "unlinked crate `std`", "cannot find macro `print"];

/// A refusal shows at most this many lines.
const MAX_LINES: usize = 60;
/// Debug information can make an object larger than any kernel.
pub const MAX_OBJECT: u64 = 2 * MAX_STATIC;

/// What a compiler has made of a file.
pub struct Built {
    /// An object or an archive.
    pub file: PathBuf,
    pub recipe: Option<String>,
    /// In an archive of Rust, the crates whose functions are kernels.
    pub crates: Vec<String>,
    /// An object of the same source whose debug information has the types that `file` lacks.
    pub typed: Option<PathBuf>,
}

impl Built {
    pub fn new(file: PathBuf, recipe: Option<String>) -> Self {
        Self { file, recipe, crates: Vec::new(), typed: None }
    }
}

/// The words of an option such as `--cflags`.
pub fn split_flags(option: &str, flags: Option<&str>) -> Result<Vec<String>, BadInput> {
    shlex::split(flags.unwrap_or_default()).ok_or_else(|| bad!("{option} has a quote that is never closed"))
}

/// What a tool said, and whether it succeeded.
pub struct Attempt {
    pub succeeded: bool,
    pub output: Vec<u8>,
    pub messages: String,
}

fn read_back(file: &mut File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl Attempt {
    pub fn of(command: &mut Command) -> Result<Self> {
        let mut messages = tempfile::tempfile_in(process::scratch()?)?;
        let attempt = Self::showing_messages(command.stderr(messages.try_clone()?))?;
        Ok(Self { messages: String::from_utf8_lossy(&read_back(&mut messages)?).into(), ..attempt })
    }

    /// The same, but what it says goes straight to our standard error.
    pub fn showing_messages(command: &mut Command) -> Result<Self> {
        // Files, since a pipe that nobody reads would fill up.
        let mut output = tempfile::tempfile_in(process::scratch()?)?;
        let status = process::run_to_end(command.stdout(output.try_clone()?))
            .with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self { succeeded: status.success(), output: read_back(&mut output)?, messages: String::new() })
    }

    /// Passes its warnings on and returns its output, or blames the user's `name` for its failure.
    pub fn accept(self, name: &str) -> Result<Vec<u8>> {
        let messages = self.messages.replace("<inline asm>", name);
        let mut lines: Vec<&str> =
            messages.lines().filter(|line| !line.starts_with("Included from")).collect();
        if self.succeeded {
            for line in lines {
                baremeter_setup::tell!("{line}");
            }
            return Ok(self.output);
        }
        lines.truncate(MAX_LINES);
        let needs_program =
            messages.contains(AS_A_PROGRAM) || NEEDS_A_PROGRAM.iter().any(|sign| messages.contains(sign));
        if needs_program {
            lines.retain(|line| !AS_A_PROGRAM.lines().any(|own| own == *line));
            lines.extend(AS_A_PROGRAM.lines());
        }
        if messages.contains("No space left on device") {
            bail!(
                "cannot write temporary files in {}; see TMPDIR:\n{}",
                std::env::temp_dir().display(),
                lines.join("\n")
            );
        }
        Err(BadInput(
            format!("{name} does not build:\n{}", lines.join("\n")).trim_end_matches(['\n', ':', ' ']).into(),
        )
        .into())
    }
}

pub fn run(command: &mut Command, name: &str) -> Result<Vec<u8>> {
    Attempt::of(command)?.accept(name)
}
