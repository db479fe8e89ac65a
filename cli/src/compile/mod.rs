//! Turns what the user named (a built-in, a file, a function or a snippet) into kernels to run.
//!
//! Each `input` is built by `assembly`, `c`, `rust` or `cargo`. `link` joins a kernel with what it reaches
//! of its file, of the `--link` files and of the `runtime`, and `unit` reads the result into what the firmware takes.

mod assembly;
mod c;
mod cache;
mod cargo;
mod input;
mod kind;
mod line_numbers;
mod link;
mod names;
pub mod package;
pub mod recipe;
mod return_type;
mod runtime;
mod rust;
mod script;
mod snippet;
mod start_up;
pub mod symbols;
pub mod tool;
mod unit;

use crate::report::progress;
use anyhow::Result;
use baremeter_kernels::Kernel;
use baremeter_protocol::{
    bad,
    input::{BadInput, Size, size},
    plan::{Plan, Setup},
    program::{Program, built_in},
    transfer::MAX_HEAP,
};
pub use c::c_compiler;
pub use cache::{CompileCache, copy_of};
pub use cargo::OUR_FOLDER;
use input::{Compiled, Tools};
pub use kind::Kind;
use link::Linker;
pub use return_type::IntegerType;
pub use snippet::{MAX_UNROLL, Snippet};
use std::{
    path::{Path, PathBuf},
    sync::Arc,
};
use symbols::Function;
pub use unit::Unit;

/// The allocator keeps some of the heap for itself.
const LEAST_HEAP: u64 = 4 << 10;

fn heap_size(text: &str) -> Result<u64, BadInput> {
    let bytes = size(text)?;
    if (LEAST_HEAP..=MAX_HEAP).contains(&bytes) {
        Ok(bytes)
    } else {
        Err(bad!("a heap has from {} to {}", Size(LEAST_HEAP), Size(MAX_HEAP)))
    }
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Your own code")]
pub struct BuildOptions {
    /// One more source, object or archive for every kernel
    #[arg(long, value_name = "FILE")]
    pub link: Vec<PathBuf>,
    /// Call this with the kernel's arguments before each call of the kernel, uncounted
    #[arg(long, value_name = "FUNCTION")]
    setup: Option<String>,
    /// The debug information is to have the types of variables too.
    #[arg(skip)]
    pub needs_types: bool,
    /// More flags for C, C++ and .S files, after -O2
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    cflags: Option<String>,
    /// More flags for Rust, such as -Ctarget-cpu=neoverse-n2
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    pub rustflags: Option<String>,
    /// Features of a Cargo package
    #[arg(long, value_name = "LIST")]
    features: Vec<String>,
    /// Leave a Cargo package's default features off
    #[arg(long)]
    no_default_features: bool,
    /// The heap, for code that allocates, or all of a program's memory [default: 64M, or 1G for a program]
    #[arg(long, value_name = "SIZE", value_parser = heap_size)]
    pub heap: Option<u64>,
}

impl BuildOptions {
    /// For rustc's `-Cdebuginfo`, and Cargo's `debug`.
    pub fn debug_level(&self) -> &'static str {
        if self.needs_types { "full" } else { "limited" }
    }

    /// As Cargo takes them.
    pub fn feature_flags(&self) -> Vec<String> {
        let mut flags: Vec<String> = self.features.iter().map(|list| format!("--features={list}")).collect();
        if self.no_default_features {
            flags.push("--no-default-features".into());
        }
        flags
    }

    /// Refuses the options that only a kernel could use.
    pub fn refuse_without_kernel(&self) -> Result<(), BadInput> {
        if self.setup.is_some() || !self.link.is_empty() {
            return Err(bad!("--setup and --link are for your own kernels, and none is named"));
        }
        Ok(())
    }
}

/// What to measure, and the code to upload first unless it is built in.
#[derive(Clone)]
pub struct Job {
    pub plan: Plan,
    pub unit: Option<Arc<Unit>>,
}

/// The file that `word` names, and the function in it if it names one. `None` for a built-in.
pub fn file_and_function(word: &str) -> Option<(&Path, Option<&str>)> {
    if Kernel::find(word).is_some() {
        return None;
    }
    // Both may hold colons, as a C++ name does.
    let mut splits = word.match_indices(':').map(|(at, _)| (Path::new(&word[..at]), Some(&word[at + 1..])));
    let with_function = splits.find(|(file, _)| !Path::new(word).exists() && Kind::of(file).is_some());
    with_function.or_else(|| {
        (word.contains(['.', '/']) || Kind::of(word.as_ref()).is_some()).then(|| (Path::new(word), None))
    })
}

/// A unit, and what each of its programs needs before it is called.
pub struct Linked {
    pub unit: Unit,
    /// The set-up's name and offset.
    setup: Option<Setup>,
}

impl Linked {
    fn plan(&self, program: Program) -> Plan {
        let mut plan = Plan::new(program);
        plan.setup = self.setup.clone();
        plan.constructors = self.unit.constructors;
        plan.has_clock = self.unit.has_clock;
        plan
    }
}

/// A word of the command line that names a file, and that file compiled.
struct Source<'w> {
    path: &'w Path,
    wanted: Option<&'w str>,
    input: Arc<Compiled>,
}

/// One of the user's kernels.
struct Chosen<'s> {
    /// Among the words that name files.
    source: usize,
    function: &'s Function,
    return_type: Option<IntegerType>,
    name: String,
}

/// Builds the kernels of one command, compiling each file once.
pub struct Builder<'a> {
    tools: Tools<'a>,
    cache: CompileCache,
    link_options: link::LinkOptions,
}

impl<'a> Builder<'a> {
    pub fn new(options: &'a BuildOptions) -> Self {
        let link_options = link::LinkOptions { heap: options.heap, ..Default::default() };
        Self { tools: Tools::new(options), cache: CompileCache::default(), link_options }
    }

    /// Each unit will have its `elf`, with line numbers.
    pub fn keeping_debug_information(mut self) -> Self {
        self.link_options.keeps_debug_information = true;
        self.tools.needs_lines = true;
        self
    }

    /// Takes the files that other builders have compiled alike.
    pub fn sharing(self, cache: CompileCache) -> Self {
        Self { cache, ..self }
    }

    pub fn needs_lines(&self) -> bool {
        self.tools.needs_lines
    }

    fn compile(&mut self, path: &Path) -> Result<Arc<Compiled>> {
        let kind = Kind::require(path)?;
        let real = path.canonicalize().map_err(crate::files::cannot_read(path))?;
        self.cache.get_or_compile(&real, self.tools.options, || Compiled::new(path, kind, &real, &self.tools))
    }

    /// For `firsts` and the `--link` files, each once.
    fn linker(&mut self, mut firsts: Vec<Arc<Compiled>>) -> Result<Linker> {
        for path in &self.tools.options.link {
            firsts.push(self.compile(path)?);
        }
        let mut inputs: Vec<Arc<Compiled>> = Vec::new();
        for input in firsts {
            if !inputs.iter().any(|known| Arc::ptr_eq(known, &input)) {
                inputs.push(input);
            }
        }
        Linker::new(inputs, self.link_options)
    }

    fn find_setup<'l>(&self, linker: &'l Linker) -> Result<Option<&'l Function>, BadInput> {
        let Some(wanted) = &self.tools.options.setup else { return Ok(None) };
        let functions = || linker.inputs().flat_map(|input| &input.exports.functions);
        let Some(first) = functions().find(|function| function.is_called(wanted)) else {
            let file = linker.inputs().next().map(|input| input.name.as_str()).unwrap_or_default();
            let known = functions().map(|known| known.name.as_str());
            return Err(BadInput::unknown(&format!("set-up function for {file}"), wanted, known));
        };
        let overloads: Vec<String> = functions()
            .filter(|function| function.is_overloaded && function.is_called(wanted))
            .map(Function::label)
            .collect();
        if overloads.len() > 1 {
            return Err(bad!("--setup {wanted} could be any of {}", overloads.join(", ")));
        }
        Ok(Some(first))
    }

    /// One unit for these `kernels`, which get places of their own, and the `other` functions.
    fn link(&self, linker: &Linker, kernels: &[&Function], other: &[&str]) -> Result<Linked> {
        let Some(setup) = self.find_setup(linker)? else {
            return Ok(Linked { unit: linker.link(kernels, other)?, setup: None });
        };
        let unit = linker.link(kernels, &[other, &[&setup.symbol]].concat())?;
        let setup = Setup { name: names::label(&setup.label(), ""), offset: unit.function(&setup.symbol)? };
        Ok(Linked { unit, setup: Some(setup) })
    }

    /// A job for each of these kernels, all in one unit.
    fn in_one_unit(&self, linker: &Linker, kernels: &[Chosen]) -> Result<Vec<Job>> {
        let functions: Vec<&Function> = kernels.iter().map(|kernel| kernel.function).collect();
        let mut linked = self.link(linker, &functions, &[])?;
        let mut plans = Vec::new();
        for kernel in kernels {
            let entry = linked.unit.function(&kernel.function.symbol)?;
            linked.unit.return_types.extend(kernel.return_type.map(|own| (kernel.name.clone(), own)));
            plans.push(linked.plan(Program::Uploaded {
                name: kernel.name.clone(),
                entry,
                baseline: 0,
                copies: 1,
            }));
        }
        let unit = Arc::new(linked.unit);
        Ok(plans.into_iter().map(|plan| Job { plan, unit: Some(unit.clone()) }).collect())
    }

    fn choose<'s>(&self, sources: &'s [Source], built_ins: &[&str]) -> Result<Vec<Chosen<'s>>> {
        let mut chosen = Vec::new();
        for (index, source) in sources.iter().enumerate() {
            let functions = source.input.kernels(source.wanted, self.tools.options.setup.as_deref())?;
            let return_types = source.input.return_types(&functions)?;
            for function in functions {
                let return_type = return_types.get(&function.symbol).copied();
                chosen.push(Chosen { source: index, function, return_type, name: String::new() });
            }
        }
        let named: Vec<_> =
            chosen.iter().map(|kernel| (sources[kernel.source].path, kernel.function)).collect();
        for (kernel, name) in chosen.iter_mut().zip(names::distinct(&named, built_ins)) {
            kernel.name = name;
        }
        Ok(chosen)
    }

    /// A job for each of the `chosen`, in order.
    fn link_all(&mut self, sources: &[Source], chosen: &[Chosen]) -> Result<Vec<Job>> {
        if self.link_options.is_threaded && !sources.is_empty() {
            let linker = self.linker(sources.iter().map(|source| source.input.clone()).collect())?;
            return self.in_one_unit(&linker, chosen);
        }
        let bar = progress("Linking", chosen.len());
        let mut jobs = Vec::new();
        for of_one_word in chosen.chunk_by(|one, next| one.source == next.source) {
            let linker = self.linker(vec![sources[of_one_word[0].source].input.clone()])?;
            for kernel in of_one_word.chunks(1) {
                jobs.extend(self.in_one_unit(&linker, kernel)?);
                bar.inc(1);
            }
        }
        Ok(jobs)
    }

    /// The kernels that the words name, in order. Each has a unit of its own, which holds only what it reaches.
    pub fn kernels(&mut self, words: &[String]) -> Result<Vec<Job>> {
        let mut sources = Vec::new();
        let mut built_ins = Vec::new();
        for word in words {
            match file_and_function(word) {
                Some((path, wanted)) => sources.push(Source { path, wanted, input: self.compile(path)? }),
                None => built_ins.push(built_in(word)?.name),
            }
        }
        if sources.is_empty() {
            self.tools.options.refuse_without_kernel()?;
        }
        let chosen = self.choose(&sources, &built_ins)?;
        let mut own = self.link_all(&sources, &chosen)?.into_iter();
        let mut counts = chosen.chunk_by(|one, next| one.source == next.source).map(<[_]>::len);
        let mut jobs = Vec::new();
        for word in words {
            match file_and_function(word) {
                Some(_) => jobs.extend(own.by_ref().take(counts.next().unwrap_or(0))),
                None => jobs.push(Job { plan: Plan::new(Program::BuiltIn(built_in(word)?)), unit: None }),
            }
        }
        Ok(jobs)
    }

    /// The same for cores that run at once. They get one unit, so that they share its variables.
    pub fn kernels_in_one_unit(&mut self, words: &[String]) -> Result<Vec<Job>> {
        self.link_options.is_threaded = true;
        self.kernels(words)
    }

    /// Assembly text as a unit, with all of its global functions. `name` stands for it in messages.
    pub fn assembly(&mut self, name: &str, text: &str) -> Result<Linked> {
        let input = Arc::new(Compiled::from_assembly(name, text)?);
        let linker = self.linker(vec![input.clone()])?;
        let symbols: Vec<&str> =
            input.exports.functions.iter().map(|function| function.symbol.as_str()).collect();
        self.link(&linker, &[], &symbols)
    }
}
