//! Assembles with the assembler that is inside `rustc`.

use super::{line_numbers, tool::Attempt};
use crate::process::{self, write_scratch};
use anyhow::Result;
use baremeter_setup::rust::{SOFT_FLOAT, Toolchain, rustc};
use std::path::PathBuf;

/// The assembler accepts what any modelled core has; the core that runs it has the last word.
const EXTENSIONS: &str = ".arch armv9.2-a+fp+simd+fp16+crypto+sha3+sm4+sve2+sve2-bitperm+memtag+rng";

/// Returns the object file. `name` stands for the text in messages.
pub fn assemble(name: &str, text: &str) -> Result<PathBuf> {
    let folder = process::scratch()?;
    let target = Toolchain::find()?.target(SOFT_FLOAT)?;
    let object = folder.join("input.o");
    // Included by the assembler, so that its messages have the user's own lines and columns.
    let path = write_scratch(&folder, "input.s", without_gnu_extensions(text))?;
    let include = format!("{EXTENSIONS}\n.text\n.include {:?}", path.to_string_lossy());
    let root = format!("#![no_std]\ncore::arch::global_asm!({include:?}, options(raw));\n");
    let mut command = rustc();
    command
        .args(["--edition=2021", "--crate-type=lib", "--emit=obj", "--target", &target.name])
        .arg(target.flag());
    command.arg(write_scratch(&folder, "root.rs", root)?).arg("-o").arg(&object);
    let mut attempt = Attempt::of(&mut command)?;
    attempt.messages = attempt.messages.lines().map(|line| in_the_source(line, text) + "\n").collect();
    attempt.accept(name).map(|_| object)
}

/// Rewrites the debug directives of `gcc -g -S` that only GNU's assembler takes. Each line keeps its number.
fn without_gnu_extensions(text: &str) -> String {
    let starts_with =
        |line: &str, start: &[&str]| line.split_whitespace().take(start.len()).eq(start.iter().copied());
    // gcc gives its file the numbers 0 and 1. LLVM would take the second for the first, and then miss it.
    let uses_file_zero = text.lines().any(|line| starts_with(line, &[".loc", "0"]));
    let rewrite = |line: &str| match line.rsplit_once(" view ").filter(|_| starts_with(line, &[".loc"])) {
        // A view tells apart the lines of source at one address, which only a debugger needs.
        Some((place, view)) if view.starts_with(".L") => format!("{place}; .set {view}, 0\n"),
        Some((place, _)) => format!("{place}\n"),
        None if !uses_file_zero && starts_with(line, &[".file", "0"]) => "\n".into(),
        None => format!("{line}\n"),
    };
    text.lines().map(rewrite).collect()
}

/// A line of a message, with any place in preprocessed `text` changed to the place that it came from.
fn in_the_source(message: &str, text: &str) -> String {
    let traced = || {
        let (arrow, place) = message.split_once("--> <inline asm>:")?;
        let (line, column) = place.split_once(':')?;
        let above: Vec<&str> = text.lines().take(line.parse::<usize>().ok()?.checked_sub(1)?).collect();
        above.iter().rev().enumerate().find_map(|(distance, line)| {
            let (number, file) = line_numbers::marker(line)?;
            let line = number.checked_add(distance)?;
            Some(format!("{arrow}--> {}:{line}:{column}", file.trim_start_matches("./")))
        })
    };
    traced().unwrap_or_else(|| message.into())
}
