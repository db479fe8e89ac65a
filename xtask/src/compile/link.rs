//! Links a kernel with its `--link` files, and with our support code if it turns out to need that.

use super::{
    c,
    input::{Compiled, Kind, MAX_OBJECT},
    tool::Attempt,
    unit::{Layout, Loaded, Unit},
};
use crate::{files, process};
use anyhow::{Context, Result};
use baremeter_firmware::{bad, platform::layout::CODE};
use baremeter_setup::rust::{HARD_FLOAT, SOFT_FLOAT, Toolchain};
use std::{
    path::{Path, PathBuf},
    process::Command,
    rc::Rc,
};

const DEFAULT_HEAP: u64 = 64 << 20;
/// One link finds the sections, a second the sizes, and a third uses them.
const MOST_LINKS: usize = 3;

#[derive(Clone, Copy, Default)]
pub struct Wishes {
    pub heap: Option<u64>,
    /// Several cores will run the unit at once.
    pub is_threaded: bool,
    pub keeps_debug_information: bool,
}

/// The libraries behind the user's files, which are found or built when a link first needs them.
#[derive(Default)]
pub struct Support(Option<Vec<PathBuf>>);

impl Support {
    fn get(&mut self, toolchain: Option<&Toolchain>) -> Result<&[PathBuf]> {
        if self.0.is_none() {
            let from_c = c::c_compiler()
                .ok()
                .map(|_| c::Compiler::find(&process::scratch()?)?.libraries())
                .transpose()?;
            // Rust's `compiler_builtins` stands in for what is missing of those.
            let rust =
                toolchain.and_then(|toolchain| toolchain.ready(HARD_FLOAT)).map(|target| target.libraries());
            self.0 = Some([from_c, rust].into_iter().flatten().flatten().collect());
        }
        Ok(self.0.get_or_insert_default())
    }
}

fn script(layout: &Layout, heap: u64) -> String {
    let place = |sections: &[String]| {
        sections.iter().map(|name| format!("\"{name}\" : {{ *(\"{name}\") }}\n")).collect::<String>()
    };
    let sections = include_str!("support/kernel.ld")
        .replace("/* OTHER READ-ONLY SECTIONS */", &place(&layout.read_only))
        .replace("/* OTHER WRITABLE SECTIONS */", &place(&layout.writable));
    let Layout { least_data_address: data, thread_room, .. } = layout;
    format!(
        "CODE = {CODE:#x};\nDATA = {data:#x};\nTHREAD_ROOM = {thread_room};\nHEAP_SIZE = {heap};\n{sections}"
    )
}

struct Linker<'a> {
    program: PathBuf,
    folder: PathBuf,
    inputs: &'a [Rc<Compiled>],
    keep: &'a [&'a str],
    keeps_debug_information: bool,
}

impl Linker<'_> {
    fn attempt(&self, script: &str, libraries: &[PathBuf], output: &Path) -> Result<Attempt> {
        let mut command = Command::new(&self.program);
        if self.program.ends_with("rust-lld") {
            command.args(["-flavor", "gnu"]);
        }
        // Sizes are judged afterwards, with a better message.
        command.args([
            "-static",
            "--gc-sections",
            "--no-check-sections",
            "--fix-cortex-a53-843419",
            "--entry=0",
            "-znorelro",
        ]);
        command.args((!self.keeps_debug_information).then_some("--strip-debug"));
        // Each archive of Rust has a copy of our runtime.
        command.args(
            (self.inputs.iter().filter(|input| input.kind.is_rust()).count() > 1)
                .then_some("--allow-multiple-definition"),
        );
        command
            .arg("-T")
            .arg(process::write_scratch(&self.folder, "kernel.ld", script)?)
            .arg("-o")
            .arg(output);
        command.args(self.keep.iter().map(|function| format!("--undefined={function}")));
        // The first definition that an archive offers is taken, so the user's come before Rust's and ours.
        let (rust, others): (Vec<_>, Vec<_>) = self.inputs.iter().partition(|input| input.kind.is_rust());
        command
            .arg("--start-group")
            .args(others.iter().chain(&rust).map(|input| &input.file))
            .arg("--end-group");
        let mut attempt = Attempt::of(command.arg("--start-group").args(libraries).arg("--end-group"))?;
        for input in self.inputs {
            attempt.messages = attempt.messages.replace(&*input.file.to_string_lossy(), &input.name);
        }
        if ["undefined symbol", "undefined reference", "undefined hidden"]
            .iter()
            .any(|sign| attempt.messages.contains(sign))
        {
            attempt.messages += "Add the file that defines it with --link.\n";
        }
        Ok(attempt)
    }
}

/// The unit with the functions in `keep`, and whatever they use. The first input is the kernel's.
pub fn link(
    inputs: &[Rc<Compiled>],
    keep: &[&str],
    Wishes { heap, is_threaded, keeps_debug_information }: Wishes,
    support: &mut Support,
) -> Result<Unit> {
    let (toolchain, name, heap) = (Toolchain::find().ok(), &inputs[0].name, heap.unwrap_or(DEFAULT_HEAP));
    let program = toolchain
        .as_ref()
        .and_then(Toolchain::linker)
        .or_else(|| which::which("ld.lld").ok())
        .or_else(c::linker);
    let program = program.context(
        "linking a kernel needs a Rust toolchain, ld.lld or an AArch64 gcc; on Debian, install lld",
    )?;
    let linker = Linker { program, folder: process::scratch()?, inputs, keep, keeps_debug_information };
    // Assembly needs no C compiler, so on its own it gets `memcpy` and the like from Rust.
    let is_assembly = inputs.iter().all(|input| input.kind == Kind::Assembly);
    let for_assembly =
        toolchain.as_ref().filter(|_| is_assembly).and_then(|toolchain| toolchain.ready(SOFT_FLOAT));
    let mut libraries = for_assembly.map(|target| target.libraries()).unwrap_or_default();
    let (mut layout, output) =
        (Layout { is_threaded, ..Layout::default() }, linker.folder.join("kernel.elf"));
    for _ in 0..MOST_LINKS {
        let script = script(&layout, heap);
        let mut attempt = linker.attempt(&script, &libraries, &output)?;
        if !attempt.succeeded {
            libraries.extend_from_slice(support.get(toolchain.as_ref())?);
            attempt = linker.attempt(&script, &libraries, &output)?;
        }
        attempt.accept(name)?;
        match Unit::load(&files::read(&output, MAX_OBJECT)?, heap, &layout)
            .map_err(|why| bad!("{name} {why}"))?
        {
            Loaded::Unit(unit) => return Ok(*unit),
            Loaded::LinkAgain(better) => layout = better,
        }
    }
    Err(bad!("{name} has a section that the linker does not put where we ask").into())
}
