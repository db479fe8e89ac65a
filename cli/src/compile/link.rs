//! Links a kernel with its `--link` files and our runtime, and with the compiler's libraries if it needs those.

use super::{
    c,
    input::Compiled,
    runtime,
    script::{self, PlacedSection},
    symbols::Function,
    tool::Attempt,
    tool::{AS_A_PROGRAM, MAX_OBJECT},
    unit::{Layout, Loaded, Unit},
};
use crate::{files, process};
use anyhow::{Context, Result};
use baremeter_protocol::bad;
use baremeter_setup::rust::{HARD_FLOAT, SOFT_FLOAT, Toolchain};
use std::{cell::OnceCell, os::unix::fs::symlink, path::PathBuf, process::Command, sync::Arc};

const DEFAULT_HEAP: u64 = 64 << 20;
/// One link finds the sections, a second the sizes, and a third uses them.
const MOST_LINKS: usize = 3;
/// The files of a link, besides its inputs.
const RUNTIME: &str = "runtime.o";
const SCRIPT: &str = "kernel.ld";
const OUTPUT: &str = "kernel.elf";

#[derive(Clone, Copy, Default)]
pub struct LinkOptions {
    pub heap: Option<u64>,
    /// Several cores will run the unit at once.
    pub is_threaded: bool,
    pub keeps_debug_information: bool,
}

/// Links any functions of one set of files.
pub struct Linker {
    program: PathBuf,
    toolchain: Option<Toolchain>,
    /// It runs here, where each input has a name that a script can hold.
    folder: PathBuf,
    inputs: Vec<(String, Arc<Compiled>)>,
    link_options: LinkOptions,
    libraries: OnceCell<Vec<PathBuf>>,
}

impl Linker {
    /// The first input is the kernel's.
    pub fn new(inputs: Vec<Arc<Compiled>>, link_options: LinkOptions) -> Result<Self> {
        let toolchain = Toolchain::find().ok();
        let program = toolchain
            .as_ref()
            .and_then(Toolchain::linker)
            .or_else(|| which::which("ld.lld").ok())
            .or_else(c::linker)
            .context(
                "linking a kernel needs a Rust toolchain, ld.lld or an AArch64 gcc; on Debian, install lld",
            )?;
        let folder = process::scratch()?;
        let defined = inputs.iter().flat_map(|input| &input.exports.names).map(String::as_str).collect();
        process::write_scratch(&folder, RUNTIME, runtime::yielding_to(&defined)?)?;
        let mut named = Vec::new();
        for (number, input) in inputs.into_iter().enumerate() {
            let name = format!("baremeter-input-{number}.in");
            symlink(&input.file, folder.join(&name))?;
            named.push((name, input));
        }
        Ok(Self { program, toolchain, folder, inputs: named, link_options, libraries: OnceCell::new() })
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Compiled> {
        self.inputs.iter().map(|(_, input)| &**input)
    }

    /// Rust's `compiler_builtins` stands in for what the C compiler lacks, such as 128-bit division.
    fn libraries(&self) -> &[PathBuf] {
        self.libraries.get_or_init(|| {
            let ready = |name| self.toolchain.as_ref()?.ready(name);
            let is_assembly = self.inputs().all(Compiled::is_assembly);
            let target = ready(HARD_FLOAT).or_else(|| ready(SOFT_FLOAT).filter(|_| is_assembly));
            [c::libraries(), target.map(|target| target.libraries()).unwrap_or_default()].concat()
        })
    }

    fn command(&self, keep: &[&str], libraries: &[PathBuf]) -> Command {
        let mut command = Command::new(&self.program);
        command.current_dir(&self.folder);
        if self.program.ends_with("rust-lld") {
            command.args(["-flavor", "gnu"]);
        }
        command.args(["-static", "--gc-sections", "--fix-cortex-a53-843419", "--entry=0", "-znorelro"]);
        // Sizes are judged afterwards, with a better message.
        command.arg("--no-check-sections");
        if !self.link_options.keeps_debug_information {
            command.arg("--strip-debug");
        }
        let (rust, others): (Vec<_>, Vec<_>) =
            self.inputs.iter().partition(|(_, input)| input.kind.is_rust());
        // Each archive of Rust has a panic handler.
        if rust.len() > 1 {
            command.arg("--allow-multiple-definition");
        }
        command.args(["-T", SCRIPT, "-o", OUTPUT]);
        command.args(keep.iter().map(|function| format!("--undefined={function}")));
        // An archive is searched only for what is not defined yet, so the runtime comes behind the user's.
        command.arg("--start-group").args(others.iter().chain(&rust).map(|(name, _)| name)).arg(RUNTIME);
        command.arg("--end-group").arg("--start-group").args(libraries).arg("--end-group");
        command
    }

    /// Makes the linker's messages speak of the user's files, and adds a cure.
    fn explain(&self, mut attempt: Attempt) -> Attempt {
        for (name, input) in &self.inputs {
            attempt.messages = attempt.messages.replace(name, &input.name);
        }
        let signs = ["undefined symbol", "undefined reference", "undefined hidden"];
        if signs.iter().any(|sign| attempt.messages.contains(sign)) {
            attempt.messages += "Add the file that defines it with --link.\n";
            attempt.messages += AS_A_PROGRAM;
            if attempt.messages.contains("(.data") {
                attempt.messages += "If only an unused variable needs it, add --cflags -fdata-sections.\n";
            }
        }
        attempt
    }

    fn entry<'a>(&'a self, function: &'a Function) -> Option<PlacedSection<'a>> {
        let is_own = |input: &Compiled| input.exports.functions.iter().any(|own| std::ptr::eq(own, function));
        self.inputs.iter().find(|(_, input)| is_own(input)).map(|(file, _)| PlacedSection { file, function })
    }

    /// The unit with these `kernels` of the inputs, the `other` functions, and whatever they use.
    pub fn link(&self, kernels: &[&Function], other: &[&str]) -> Result<Unit> {
        let name = &self.inputs[0].1.name;
        let heap = self.link_options.heap.unwrap_or(DEFAULT_HEAP);
        let entries: Vec<PlacedSection> = kernels.iter().filter_map(|kernel| self.entry(kernel)).collect();
        let keep: Vec<&str> =
            kernels.iter().map(|kernel| kernel.symbol.as_str()).chain(other.iter().copied()).collect();
        let mut layout = Layout { is_threaded: self.link_options.is_threaded, ..Layout::default() };
        // Without the libraries if it can be, since code that is not reached would bring in their constructors.
        let mut libraries: &[PathBuf] = &[];
        for _ in 0..MOST_LINKS {
            process::write_scratch(&self.folder, SCRIPT, script::write(&entries, &layout, heap))?;
            let mut attempt = Attempt::of(&mut self.command(&keep, libraries))?;
            if !attempt.succeeded && libraries.is_empty() {
                libraries = self.libraries();
                attempt = Attempt::of(&mut self.command(&keep, libraries))?;
            }
            self.explain(attempt).accept(name)?;
            let elf = files::read(&self.folder.join(OUTPUT), MAX_OBJECT)?;
            match Unit::load(&elf, heap, &layout).map_err(|why| bad!("{name} {why}"))? {
                Loaded::Unit(mut unit) => {
                    unit.recipe =
                        super::recipe::join(self.inputs().filter_map(|input| input.recipe.as_deref()));
                    if self.link_options.keeps_debug_information {
                        unit.elf = elf;
                    }
                    return Ok(*unit);
                }
                Loaded::LinkAgain(better) => layout = better,
            }
        }
        Err(bad!("{name} has a section that the linker does not put where we ask").into())
    }
}
