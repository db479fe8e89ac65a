//! Compiles a file of Rust, and makes an archive of any `.rlib`.

use super::{
    BuildOptions, recipe,
    tool::{Attempt, Built, split_flags},
};
use crate::process::{self, write_scratch};
use anyhow::Result;
use baremeter_setup::rust::{HARD_FLOAT, Target, Toolchain};
use std::{
    path::{Path, PathBuf},
    process::Command,
};

/// The bare-metal target assumes that the MMU may be off, and so loads a word byte by byte unless it is
/// known to be aligned. Kernels run on Normal memory, as programs under an operating system do.
pub const ALLOW_UNALIGNED: &str = "-Ctarget-feature=-strict-align";
/// The crate that `support/runtime.rs` becomes. LTO puts all code in its objects.
pub const WRAPPER: &str = "baremeter_wrapper";
pub const WRAPPER_SOURCE: &str = include_str!("support/runtime.rs");

/// A part of `support/runtime.rs`, and what `rustc` says if a crate has none or has two.
#[derive(Clone, Copy, PartialEq)]
pub struct Part {
    cfg: &'static str,
    if_missing: &'static str,
    if_doubled: &'static str,
}

const PARTS: [Part; 2] = [
    Part {
        cfg: "our_panic_handler",
        if_missing: "`#[panic_handler]` function required",
        if_doubled: "duplicate lang item",
    },
    Part {
        cfg: "our_allocator",
        if_missing: "no global memory allocator found",
        if_doubled: "conflicts with global allocator",
    },
];

/// Whether these messages are about something that [`Compiler::make_static`] would add.
pub fn lacks_a_part(messages: &str) -> bool {
    PARTS.iter().any(|part| messages.contains(part.if_missing))
}

/// Whether this diagnostic is the warning that [`ALLOW_UNALIGNED`] brings, or only counts the others.
pub fn is_noise(diagnostic: &str) -> bool {
    let first = diagnostic.lines().next().unwrap_or_default();
    first.starts_with("warning") && (first.contains("`strict-align`") || first.ends_with(" emitted"))
}

/// An archive's member starts with its crate's name, or with the archive's and then that.
pub fn is_of_crate(member: &str, name: &str) -> bool {
    member.split(['.', '-']).take(3).any(|part| part == name)
}

#[derive(Clone)]
pub struct Compiler {
    pub toolchain: Toolchain,
    pub target: Target,
    pub flags: Vec<String>,
}

impl Compiler {
    fn command(&self, root: &Path, output: &Path) -> Command {
        let mut command = self.toolchain.rustc();
        command.args(["--target", &self.target.name]);
        if !self.flags.iter().any(|flag| flag.starts_with("--edition")) {
            command.arg("--edition=2021");
        }
        command.arg(self.target.flag()).args(&self.flags).arg(root).arg("-o").arg(output);
        command
    }

    fn attempt(command: &mut Command) -> Result<Attempt> {
        let mut attempt = Attempt::of(command)?;
        attempt.messages =
            attempt.messages.split_inclusive("\n\n").filter(|message| !is_noise(message)).collect();
        Ok(attempt)
    }

    /// Such as `rustc 1.95.0 --target aarch64-unknown-none`, and then the `flags`.
    pub fn recipe(&self, flags: &[String]) -> Result<String> {
        let release: Vec<String> = self.toolchain.version()?.split(' ').take(2).map(String::from).collect();
        Ok(recipe::describe(&format!("{} --target {}", release.join(" "), self.target.name), flags))
    }

    /// Makes an archive of an `.rlib`, what it depends on in these `folders`, `core`, and the parts of
    /// `support/runtime.rs` that it lacks. It starts with `parts` as a guess, and leaves there what it took.
    pub fn make_static(
        &self,
        name: &str,
        library: &Path,
        folders: &[PathBuf],
        parts: &mut Vec<Part>,
    ) -> Result<PathBuf> {
        let folder = process::scratch()?;
        let root = write_scratch(&folder, "runtime.rs", WRAPPER_SOURCE)?;
        let archive = folder.join("libinput.a");
        let mut settled = Vec::new();
        loop {
            let mut command = self.command(&root, &archive);
            command.args(["--crate-type=staticlib", "--cap-lints=allow", "--crate-name", WRAPPER]);
            command.arg("--extern").arg(format!("user={}", library.display()));
            command.args(folders.iter().map(|folder| format!("-Ldependency={}", folder.display())));
            let attempt =
                Self::attempt(command.args(parts.iter().map(|part| format!("--cfg={}", part.cfg))))?;
            let is_wrong = |part: &Part| {
                let sign = if parts.contains(part) { part.if_doubled } else { part.if_missing };
                !attempt.succeeded && !settled.contains(part) && attempt.messages.contains(sign)
            };
            let Some(wrong) = PARTS.into_iter().find(is_wrong) else {
                return attempt.accept(name).map(|_| archive);
            };
            settled.push(wrong);
            if parts.contains(&wrong) { parts.retain(|part| *part != wrong) } else { parts.push(wrong) }
        }
    }
}

/// Builds one file as a module of a crate, with the flags of Cargo's release profile.
pub fn compile(source: &Path, name: &str, options: &BuildOptions) -> Result<Built> {
    const CRATE: &str = "kernel";
    let mut flags = vec!["-Copt-level=3".into(), ALLOW_UNALIGNED.into()];
    flags.extend(split_flags("--rustflags", options.rustflags.as_deref())?);
    let toolchain = Toolchain::find()?;
    let mut compiler = Compiler { target: toolchain.target(HARD_FLOAT)?, toolchain, flags };
    let recipe = compiler.recipe(&compiler.flags)?;
    // It changes no instruction, and gives `annotate` its lines.
    compiler.flags.insert(0, format!("-Cdebuginfo={}", options.debug_level()));

    let folder = process::scratch()?;
    let root =
        format!("#![no_std]\nextern crate alloc;\n#[path = {:?}]\nmod kernel;\n", source.to_string_lossy());
    let library = folder.join("libkernel.rlib");
    let root = write_scratch(&folder, "root.rs", root)?;
    let command = |output: &Path| {
        let mut command = compiler.command(&root, output);
        command.args(["--crate-type=rlib", "-Aunused-attributes", "--crate-name", CRATE]);
        command
    };
    Compiler::attempt(&mut command(&library))?.accept(name)?;
    let file = compiler.make_static(name, &library, &[], &mut PARTS.to_vec())?;
    // Full debug information can change rustc's code, so the types come from a quick build of their own.
    let typed = folder.join("typed.o");
    let has_types =
        Attempt::of(command(&typed).args(["--emit=obj", "-Copt-level=0", "-Cdebuginfo=full"]))?.succeeded;
    Ok(Built {
        file,
        recipe: Some(recipe),
        crates: vec![CRATE.into(), WRAPPER.into()],
        typed: has_types.then_some(typed),
    })
}
