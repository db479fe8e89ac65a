//! Turns what the user named (a built-in, a file, a function or a snippet) into kernels to run.
//!
//! Each `input` is compiled by `c`, `rust` or `cargo`. `link` joins it with the `--link` files and
//! our `support` code, and `unit` reads the result into what the firmware takes.

mod c;
mod cargo;
mod input;
mod line_numbers;
mod link;
mod rust;
mod snippet;
mod start_up;
pub mod symbols;
mod tool;
mod unit;

use anyhow::Result;
use baremeter_firmware::{
    bad,
    kernels::Kernel,
    protocol::{
        input::{BadInput, size},
        plan::Plan,
        request::{MAX_NAME, Program, Request, is_name_char},
    },
};
pub use c::c_compiler;
use input::{Compiled, Kind, Role};
pub use snippet::{MAX_UNROLL, Snippet};
use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    rc::Rc,
};
use symbols::Function;
pub use unit::Unit;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Your own code")]
pub struct BuildOptions {
    /// One more source, object or archive for every kernel
    #[arg(long, value_name = "FILE")]
    pub link: Vec<PathBuf>,
    /// Call this with the kernel's arguments before each call of the kernel, uncounted
    #[arg(long, value_name = "FUNCTION")]
    setup: Option<String>,
    /// More flags for C, C++ and .S files, after -O2
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    cflags: Option<String>,
    /// More flags for Rust, such as -Ctarget-cpu=neoverse-n2
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    rustflags: Option<String>,
    /// Features of a Cargo package
    #[arg(long, value_name = "LIST")]
    features: Vec<String>,
    /// Leave a Cargo package's default features off
    #[arg(long)]
    no_default_features: bool,
    /// The heap, for code that allocates [default: 64M]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    heap: Option<u64>,
}

/// What to measure, and the code to upload first unless it is built in.
#[derive(Clone)]
pub struct Job {
    pub plan: Plan,
    pub unit: Option<Rc<Unit>>,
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

/// A name that can go into commands and logs, with room for `suffix`.
fn label(text: &str, suffix: &str) -> String {
    let characters = text.chars().map(|c| if is_name_char(c) { c } else { '_' });
    characters.take(MAX_NAME - suffix.len()).chain(suffix.chars()).collect()
}

/// The function's own name if no other kernel has it, since expectations go by name. Otherwise its
/// file's stem goes before it, then its folder's name too, and as a last resort a number follows.
fn unique_name(taken: &mut HashSet<String>, path: &Path, function: &str) -> String {
    let [stem, folder] = [path.file_stem(), path.parent().and_then(Path::file_name)]
        .map(|part| part.map(|part| part.to_string_lossy()));
    let with_file = format!("{}:{function}", stem.unwrap_or_default());
    let with_folder = folder.map(|folder| format!("{folder}.{with_file}"));
    let plain = [function, &with_file].into_iter().chain(with_folder.as_deref()).map(|name| label(name, ""));
    let mut names = plain.chain((2..).map(|number| label(&with_file, &format!(".{number}"))));
    names.find(|name| taken.insert(name.clone())).expect("the numbers never end")
}

/// Builds the kernels of one command, compiling each file once.
pub struct Builder<'a> {
    options: &'a BuildOptions,
    compiled: Vec<Rc<Compiled>>,
    support: link::Support,
    wishes: link::Wishes,
}

impl<'a> Builder<'a> {
    pub fn new(options: &'a BuildOptions) -> Self {
        let wishes = link::Wishes { heap: options.heap, ..Default::default() };
        Self { options, compiled: Vec::new(), support: link::Support::default(), wishes }
    }

    /// Each unit's `elf` will have it. C and Rust are always compiled with it, so the code is the same either way.
    pub fn keeping_debug_information(mut self) -> Self {
        self.wishes.keeps_debug_information = true;
        self
    }

    fn compile(&mut self, path: &Path, is_kernel: bool) -> Result<Rc<Compiled>> {
        let kind = Kind::require(path)?;
        let real = path.canonicalize().map_err(crate::files::cannot_read(path))?;
        if !self.compiled.iter().any(|known| known.source == real) {
            let role = Role { is_kernel, needs_lines: self.wishes.keeps_debug_information };
            self.compiled.push(Rc::new(Compiled::new(path, kind, real.clone(), self.options, role)?));
        }
        Ok(self.compiled.iter().find(|known| known.source == real).expect("it has just been added").clone())
    }

    /// `firsts` and the `--link` files, each once.
    fn with_linked(&mut self, firsts: Vec<Rc<Compiled>>) -> Result<Vec<Rc<Compiled>>> {
        let mut inputs: Vec<Rc<Compiled>> = Vec::new();
        let linked: Vec<_> =
            self.options.link.iter().map(|path| self.compile(path, false)).collect::<Result<_>>()?;
        for input in firsts.into_iter().chain(linked) {
            if !inputs.iter().any(|known| Rc::ptr_eq(known, &input)) {
                inputs.push(input);
            }
        }
        Ok(inputs)
    }

    fn find_setup(&self, inputs: &[Rc<Compiled>]) -> Result<Option<Function>, BadInput> {
        let Some(wanted) = &self.options.setup else { return Ok(None) };
        let functions = || inputs.iter().flat_map(|input| &input.functions);
        let unknown = || {
            BadInput::unknown(
                &format!("set-up function for {}", inputs[0].name),
                wanted,
                functions().map(|known| known.name.as_str()),
            )
        };
        functions().find(|function| function.is_called(wanted)).cloned().map(Some).ok_or_else(unknown)
    }

    /// Links `inputs` for these functions. Also returns how to plan a program of the unit.
    fn link(
        &mut self,
        inputs: Vec<Rc<Compiled>>,
        symbols: &[&str],
    ) -> Result<(Unit, impl Fn(Program) -> Plan + use<>)> {
        let inputs = self.with_linked(inputs)?;
        let setup = self.find_setup(&inputs)?;
        let keep: Vec<&str> =
            symbols.iter().copied().chain(setup.as_ref().map(|setup| setup.symbol.as_str())).collect();
        let unit = link::link(&inputs, &keep, self.wishes, &mut self.support)?;
        let setup = setup
            .map(|setup| Ok::<_, BadInput>((label(&setup.name, ""), unit.function(&setup.symbol)?)))
            .transpose()?;
        let constructors = unit.constructors;
        let has_clock = unit.has_clock;
        let plan = move |program| {
            let mut plan = Plan::from(Request::new(program));
            (plan.setup, plan.constructors) = (setup.clone(), constructors);
            plan.has_clock = has_clock;
            plan
        };
        Ok((unit, plan))
    }

    /// The kernels that the words name, in order. Each word has a unit of its own.
    pub fn kernels(&mut self, words: &[String]) -> Result<Vec<Job>> {
        self.in_units(words, 1)
    }

    /// The same for cores that run at once. They get one unit, so that they share its variables.
    pub fn kernels_in_one_unit(&mut self, words: &[String]) -> Result<Vec<Job>> {
        self.wishes.is_threaded = true;
        self.in_units(words, words.len())
    }

    /// The kernels of these words, with their files linked into one unit.
    fn in_a_unit(&mut self, words: &[String], taken: &mut HashSet<String>) -> Result<Vec<Job>> {
        let (mut inputs, mut functions) = (Vec::new(), Vec::new());
        for (path, wanted) in words.iter().filter_map(|word| file_and_function(word)) {
            let input = self.compile(path, true)?;
            functions.push(
                input
                    .kernels(wanted, self.options.setup.as_deref())?
                    .into_iter()
                    .cloned()
                    .collect::<Vec<Function>>(),
            );
            inputs.push(input);
        }
        let symbols: Vec<&str> =
            functions.iter().flatten().map(|function| function.symbol.as_str()).collect();
        let linked = (!inputs.is_empty()).then(|| self.link(inputs, &symbols)).transpose()?;
        let linked = linked.map(|(unit, plan)| (Rc::new(unit), plan));
        let (mut jobs, mut names, mut functions) = (Vec::new(), HashMap::new(), functions.iter());
        for word in words {
            let Some(((path, _), (unit, plan))) = file_and_function(word).zip(linked.as_ref()) else {
                jobs.push(Job {
                    plan: Request::new(Program::BuiltIn(Kernel::named(word)?)).into(),
                    unit: None,
                });
                continue;
            };
            let own = functions.next().into_iter().flatten();
            let entries = own.map(|function| Ok((unit.function(&function.symbol)?, function)));
            let mut entries: Vec<_> = entries.collect::<Result<_, BadInput>>()?;
            entries.sort_by_key(|entry| entry.0);
            for (entry, function) in entries {
                let name =
                    names.entry(&function.symbol).or_insert_with(|| unique_name(taken, path, &function.name));
                let program = Program::Uploaded { name: name.clone(), entry, baseline: 0, copies: 1 };
                jobs.push(Job { plan: plan(program), unit: Some(unit.clone()) });
            }
        }
        Ok(jobs)
    }

    fn in_units(&mut self, words: &[String], words_in_a_unit: usize) -> Result<Vec<Job>> {
        let mut taken = words.iter().filter_map(|word| Some(Kernel::find(word)?.name.into())).collect();
        let mut jobs = Vec::new();
        for words in words.chunks(words_in_a_unit) {
            jobs.extend(self.in_a_unit(words, &mut taken)?);
        }
        if (self.options.setup.is_some() || !self.options.link.is_empty())
            && jobs.iter().all(|job| job.unit.is_none())
        {
            return Err(bad!("--setup and --link are for your own kernels, and none is named").into());
        }
        Ok(jobs)
    }

    /// Assembly text as a unit, with all of its global functions. `name` stands for it in messages.
    pub fn assembly(&mut self, name: &str, text: &str) -> Result<(Unit, impl Fn(Program) -> Plan + use<>)> {
        let input = Rc::new(Compiled::from_assembly(name, text)?);
        self.link(
            vec![input.clone()],
            &input.functions.iter().map(|function| function.symbol.as_str()).collect::<Vec<_>>(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_kernels_get_one_name() {
        let (mut taken, long) = (HashSet::new(), "f".repeat(MAX_NAME));
        let names =
            ["a/k.c", "b/k.c", "c/k.c", "c/k.c"].map(|path| unique_name(&mut taken, path.as_ref(), "f"));
        assert_eq!(names, ["f", "k:f", "c.k:f", "k:f.2"]);
        let names: HashSet<_> =
            (0..5).map(|end| unique_name(&mut taken, "k.c".as_ref(), &format!("{long}{end}"))).collect();
        assert!(names.len() == 5 && names.iter().all(|name| name.len() == MAX_NAME));
    }
}
