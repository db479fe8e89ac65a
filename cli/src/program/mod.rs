//! Turns a Linux executable, or a Cargo package's bench, into jobs. The firmware answers its system calls.
//!
//! `elf` and `libraries` read the files, `functions` finds what is to be counted, and `bundle` packs it all.
//! `received` is what comes back besides the log.

mod bundle;
mod cargo;
mod elf;
mod functions;
mod libraries;
mod received;

use crate::compile::{BuildOptions, Job, Kind, Unit, file_and_function, recipe};
use anyhow::Result;
use baremeter_protocol::{
    bad,
    input::BadInput,
    name::free_form_label,
    plan::Plan,
    process::{MAX_OUTPUT, Manifest},
    program::Program,
    transfer::MAX_HEAP,
    wire::CRC32,
};
use bundle::Contents;
use cargo::CargoTarget;
pub use elf::Elf;
use functions::Symbols;
use libraries::Libraries;
pub use received::{Outputs, Received};
use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

/// What `baremeter header` prints.
pub const HEADER: &str = include_str!("baremeter.h");

/// How much is kept of an output that goes to our standard error. A serial line takes a second for 8 KiB.
const SHOWN_OUTPUT: u32 = 1 << 20;
const SHOWN_OUTPUT_OF_A_BOARD: u32 = 64 << 10;

fn variable(text: &str) -> Result<String, BadInput> {
    match text.split_once('=') {
        Some((name, _)) if !name.is_empty() => Ok(text.into()),
        _ => Err(bad!("expected NAME=VALUE")),
    }
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Linux programs")]
pub struct ProgramOptions {
    /// Build and run this bench of a Cargo package
    #[arg(long, value_name = "NAME")]
    bench: Vec<String>,
    /// Build and run this binary of a Cargo package
    #[arg(long, value_name = "NAME")]
    bin: Vec<String>,
    /// Build and run this example of a Cargo package
    #[arg(long, value_name = "NAME")]
    example: Vec<String>,
    /// A file or a folder that the program may read. An argument that names a file is given too
    #[arg(long = "file", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Its standard input, or - for ours [default: empty]
    #[arg(long, value_name = "FILE")]
    stdin: Option<PathBuf>,
    /// A variable of its environment, which is otherwise empty
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<String>,
    /// Where its loader and its libraries are [default: the cross toolchain's, or / on an Arm host]
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
    /// Save its standard output, which otherwise goes to our standard error
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// The program's arguments
    #[arg(last = true, value_name = "ARG")]
    arguments: Vec<OsString>,
}

impl ProgramOptions {
    fn cargo_targets(&self) -> Vec<CargoTarget<'_>> {
        let lists = [("bench", &self.bench), ("bin", &self.bin), ("example", &self.example)];
        lists
            .into_iter()
            .flat_map(|(kind, names)| names.iter().map(move |name| CargoTarget { kind, name }))
            .collect()
    }

    /// Whether this word of the command line names a program, and not a kernel.
    pub fn is_program(&self, word: &str) -> bool {
        match file_and_function(word).and_then(|(path, _)| Kind::of(path)) {
            Some(Kind::Executable) => true,
            Some(Kind::Package) => !self.cargo_targets().is_empty(),
            _ => false,
        }
    }

    /// The arguments that name a file, also as in `--input=FILE`.
    fn files_among_arguments(&self) -> impl Iterator<Item = PathBuf> {
        let candidates = self.arguments.iter().flat_map(|argument| {
            let value = argument.as_bytes().splitn(2, |&byte| byte == b'=').nth(1).map(OsStr::from_bytes);
            [argument.as_os_str()].into_iter().chain(value)
        });
        candidates.map(PathBuf::from).filter(|path| path.is_file())
    }

    pub fn inputs(&self) -> impl Iterator<Item = PathBuf> {
        self.files.iter().chain(&self.stdin).cloned().chain(self.files_among_arguments())
    }

    /// An option that would be ignored, since it is for a program and there is none.
    pub fn refuse_without_program(&self) -> Result<(), BadInput> {
        let Self { files, stdin, env, sysroot, output, arguments, .. } = self;
        let has_paths = [stdin, sysroot, output].iter().any(|path| path.is_some());
        if has_paths || !files.is_empty() || !env.is_empty() || !arguments.is_empty() {
            return Err(bad!(
                "--file, --stdin, --env, --sysroot, --output and arguments after -- are for a Linux program, and none is named"
            ));
        }
        Ok(())
    }
}

/// What a program's jobs depend on, besides its own options.
pub struct Context<'a> {
    pub options: &'a ProgramOptions,
    pub build: &'a BuildOptions,
    /// A package is built with line numbers.
    pub needs_lines: bool,
    pub is_on_a_serial_line: bool,
    /// An exit status besides 0 that is no failure.
    pub accepted_status: u8,
}

/// One executable, and what is to be counted of it.
struct Named<'a> {
    path: &'a Path,
    target: Option<CargoTarget<'a>>,
    /// For each job, its function unless it counts the whole.
    functions: Vec<Option<&'a str>>,
}

impl Named<'_> {
    fn name(&self) -> String {
        self.target.map_or_else(
            || self.path.file_name().unwrap_or_default().to_string_lossy().into(),
            |target| target.name.into(),
        )
    }
}

impl Context<'_> {
    /// Each executable once, in the order in which the words first name it.
    fn named<'a>(&'a self, words: &[&'a str]) -> Result<Vec<Named<'a>>, BadInput> {
        let mut all: Vec<Named> = Vec::new();
        let targets = self.options.cargo_targets();
        for (path, function) in words.iter().filter_map(|word| file_and_function(word)) {
            let is_package = Kind::of(path) == Some(Kind::Package);
            for target in if is_package { targets.iter().copied().map(Some).collect() } else { vec![None] } {
                let key = |target: Option<CargoTarget<'a>>| target.map(|target| (target.kind, target.name));
                match all.iter_mut().find(|known| known.path == path && key(known.target) == key(target)) {
                    Some(known) => known.functions.push(function),
                    None => all.push(Named { path, target, functions: vec![function] }),
                }
            }
        }
        if !targets.is_empty() && all.iter().all(|named| named.target.is_none()) {
            return Err(bad!(
                "--bench, --bin and --example are for a Cargo package, and none is named; `.` is this folder"
            ));
        }
        Ok(all)
    }

    /// `name` is the program's among the results. With `has_company`, those of its functions and regions start with it.
    fn jobs_of(&self, named: &Named, name: &str, has_company: bool) -> Result<Vec<Job>> {
        let options = self.options;
        let built = named
            .target
            .map(|target| cargo::build(named.path, target, self.build, self.needs_lines))
            .transpose()?;
        let program = Elf::read(built.as_ref().map_or(named.path, |built| &built.path))?;
        let library_path =
            options.env.iter().filter_map(|variable| variable.strip_prefix("LD_LIBRARY_PATH="));
        let library_path: Vec<&str> = library_path.flat_map(|list| list.split(':')).collect();
        let libraries = Libraries::of(&program, options.sysroot.as_deref(), &library_path)?;
        let own_path = format!("/baremeter/bin/{}", named.name());
        let mut contents = Contents::default();
        let files = contents.add_code(program, own_path.as_bytes(), libraries)?;
        contents.add_inputs(options)?;

        let memory = self.build.heap.unwrap_or(MAX_HEAP);
        let (segments, start_up) = bundle::lay_out(&files, memory)?;
        let shown = if self.is_on_a_serial_line { SHOWN_OUTPUT_OF_A_BOARD } else { SHOWN_OUTPUT };
        let mut manifest = Manifest {
            segments,
            start_up,
            arguments: [own_path.as_bytes()]
                .into_iter()
                .chain(options.arguments.iter().map(|own| own.as_bytes()))
                .collect(),
            environment: options.env.iter().map(String::as_bytes).collect(),
            memory,
            output_limits: [if options.output.is_some() { MAX_OUTPUT } else { shown }, shown],
            accepted_status: self.accepted_status,
            qualifies_regions: has_company,
            ..Manifest::default()
        };
        let mut recipes = files[0].compilers();
        recipes.extend(built.map(|built| recipe::describe("cargo", &built.settings)));
        recipes.extend(contents.checksum_of_input(&manifest).map(|checksum| format!("input={checksum:08x}")));
        if named.target.is_some_and(CargoTarget::is_bench) {
            // As `cargo bench` does.
            manifest.arguments.push(b"--bench");
        }
        let plans = plans_for(named, name, &files, &mut manifest)?;
        let recipe = recipe::join(recipes.iter().map(String::as_str));
        let output_limits = manifest.output_limits;
        let executable = Executable { files, memory, output_limits };
        let unit = Arc::new(Unit::of_program(contents.bundle(manifest)?, recipe, executable));
        Ok(plans.into_iter().map(|plan| Job { plan, unit: Some(unit.clone()) }).collect())
    }

    /// The jobs for the words that name programs.
    pub fn jobs(&self, words: &[&str]) -> Result<Vec<Job>> {
        let all = self.named(words)?;
        let mut jobs = Vec::new();
        for named in &all {
            // Gates compare results by name, so namesakes are told apart by their paths and not by their order.
            let is_shared = all
                .iter()
                .filter(|other| free_form_label(&other.name(), "") == free_form_label(&named.name(), ""))
                .count()
                > 1;
            let whole = format!("{}{}", named.path.display(), named.target.map_or("", |target| target.kind));
            let suffix =
                if is_shared { format!(".{:08x}", CRC32.checksum(whole.as_bytes())) } else { String::new() };
            jobs.extend(self.jobs_of(named, &free_form_label(&named.name(), &suffix), all.len() > 1)?);
        }
        Ok(jobs)
    }
}

/// A plan for each function that is named, which is added to the manifest, or for the whole.
fn plans_for(
    named: &Named,
    name: &str,
    files: &[Elf],
    manifest: &mut Manifest,
) -> Result<Vec<Plan>, BadInput> {
    let symbols = named.functions.iter().any(Option::is_some).then(|| Symbols::of(files));
    let mut plans = Vec::new();
    for function in &named.functions {
        let Some((function, symbols)) = function.zip(symbols.as_ref()) else {
            plans.push(Plan::new(Program::Linux { name: name.into(), function: None }));
            continue;
        };
        let label = if manifest.qualifies_regions { format!("{name}:{function}") } else { function.into() };
        let index = manifest.functions.len() as u16;
        plans.push(Plan::new(Program::Linux { name: free_form_label(&label, ""), function: Some(index) }));
        manifest.functions.push(symbols.find(function, &named.name())?);
        manifest.setjmp = symbols.setjmp();
        manifest.set_landing_pad = symbols.set_landing_pad();
    }
    Ok(plans)
}

/// What the host keeps of a program that it uploads.
pub struct Executable {
    /// The program, and then its loader and its libraries. Each one's index is its content's in the bundle.
    pub files: Vec<Elf>,
    /// The most RAM that it may use, and how much is kept of each of its outputs.
    pub memory: u64,
    pub output_limits: [u32; 2],
}
