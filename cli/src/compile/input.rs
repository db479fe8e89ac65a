//! One of the user's files or packages, made ready for the linker.

use super::{
    BuildOptions, assembly, c, cargo,
    kind::Kind,
    line_numbers,
    return_type::{self, ReturnTypes},
    rust,
    symbols::{Exports, Function, Role},
    tool::{Built, MAX_OBJECT},
};
use crate::files;
use anyhow::Result;
use baremeter_protocol::{bad, input::BadInput};
use std::{
    cell::OnceCell,
    collections::BTreeSet,
    path::{Path, PathBuf},
};

const MAX_SOURCE: u64 = 256 << 20;

/// What all files of one command are compiled with.
pub struct Tools<'a> {
    pub options: &'a BuildOptions,
    /// Assembly and Cargo's packages have no line numbers otherwise.
    pub needs_lines: bool,
    c: OnceCell<c::Compiler>,
}

impl<'a> Tools<'a> {
    pub fn new(options: &'a BuildOptions) -> Self {
        Self { options, needs_lines: false, c: OnceCell::new() }
    }

    fn c(&self) -> Result<&c::Compiler> {
        if let Some(compiler) = self.c.get() {
            return Ok(compiler);
        }
        let compiler = c::Compiler::find(self.options.cflags.as_deref())?;
        Ok(self.c.get_or_init(|| compiler))
    }

    fn assemble(&self, path: &Path, name: &str) -> Result<Built> {
        let mut text = files::read_text(path, MAX_SOURCE)?;
        let mut recipe = None;
        if c::needs_preprocessing(path, &text, self.options.cflags.as_deref()) {
            let preprocessed = self.c()?.preprocess(path)?;
            text = preprocessed.0;
            recipe = Some(preprocessed.1);
        }
        // A mistake is reported from the user's own text.
        if self.needs_lines
            && let Some(numbered) = line_numbers::add(&text, path)
            && let Ok(file) = assembly::assemble(name, &numbered)
        {
            return Ok(Built::new(file, recipe));
        }
        Ok(Built::new(assembly::assemble(name, &text)?, recipe))
    }
}

pub struct Compiled {
    /// As the user wrote it.
    pub name: String,
    pub kind: Kind,
    pub file: PathBuf,
    pub recipe: Option<String>,
    pub exports: Exports,
    /// As [`Built::typed`].
    typed: Option<PathBuf>,
}

impl Compiled {
    /// `source` is the real path of the file at `path`.
    pub fn new(path: &Path, kind: Kind, source: &Path, tools: &Tools) -> Result<Self> {
        let name = path.display().to_string();
        let built = match kind {
            Kind::Object | Kind::Archive => Built::new(source.into(), None),
            Kind::C | Kind::Cpp => {
                let (file, recipe) = tools.c()?.compile(path, kind)?;
                Built::new(file, Some(recipe))
            }
            Kind::Executable => {
                return Err(bad!("{name} is a program, and cannot be linked into a kernel").into());
            }
            Kind::Assembly => tools.assemble(path, &name)?,
            Kind::Rust => rust::compile(source, &name, tools.options)?,
            Kind::Package => cargo::build(source, &name, tools.options, tools.needs_lines)?,
        };
        Self::from_built(built, name, kind)
    }

    pub fn from_assembly(name: &str, text: &str) -> Result<Self> {
        Self::from_built(Built::new(assembly::assemble(name, text)?, None), name.into(), Kind::Assembly)
    }

    fn from_built(built: Built, name: String, kind: Kind) -> Result<Self> {
        let Built { file, recipe, crates, typed } = built;
        let has_kernels =
            |member: &str| crates.is_empty() || crates.iter().any(|name| rust::is_of_crate(member, name));
        let exports = Exports::of(&files::read(&file, MAX_OBJECT)?, has_kernels)
            .map_err(|why| bad!("{name}: {why}"))?;
        Ok(Self { name, kind, file, recipe, exports, typed })
    }

    /// It has at least those of these functions that are known to return an integer.
    pub fn return_types(&self, functions: &[&Function]) -> Result<ReturnTypes, BadInput> {
        let members = functions.iter().filter_map(|function| function.section.member.as_deref()).collect();
        Ok(return_type::read(&files::read(self.typed.as_ref().unwrap_or(&self.file), MAX_OBJECT)?, &members))
    }

    pub fn is_assembly(&self) -> bool {
        self.kind == Kind::Assembly
    }

    /// The functions that are `wanted`, or else all that look like kernels.
    pub fn kernels(&self, wanted: Option<&str>, setup: Option<&str>) -> Result<Vec<&Function>, BadInput> {
        let functions = &self.exports.functions;
        let is_setup = |function: &Function| setup.is_some_and(|setup| function.is_called(setup));
        let is_chosen = |function: &&Function| match wanted {
            Some(wanted) => function.is_called(wanted),
            None => function.role == Role::Kernel && !is_setup(function),
        };
        let chosen: Vec<_> = functions.iter().filter(is_chosen).collect();
        let names = || functions.iter().map(|function| function.name.as_str());
        match (wanted, &chosen[..], &functions[..]) {
            (Some(wanted), [], [_, ..]) => {
                Err(BadInput::unknown(&format!("global function in {}", self.name), wanted, names()))
            }
            // A `memcpy` on its own is there to be measured.
            (None, [], [only]) if !is_setup(only) => Ok(vec![only]),
            (_, [], _) => Err(bad!("{} has no kernel; {}", self.name, self.kind.how_to_export())),
            (None, ..) => {
                self.tell_of_helpers();
                Ok(chosen)
            }
            _ => Ok(chosen),
        }
    }

    fn tell_of_helpers(&self) {
        const MOST_SHOWN: usize = 5;
        let helpers = self.exports.functions.iter().filter(|function| function.role == Role::Helper);
        let names: BTreeSet<&str> = helpers.map(|function| function.name.as_str()).collect();
        if !names.is_empty() {
            let shown = names.iter().take(MOST_SHOWN).copied().collect::<Vec<_>>().join(", ");
            let more = if names.len() > MOST_SHOWN { " and more" } else { "" };
            tell!("note: not measured unless named as {}:FUNCTION: {shown}{more}", self.name);
        }
    }
}
