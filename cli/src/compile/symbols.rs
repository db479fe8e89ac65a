//! The functions of an object file or an archive.

use baremeter_protocol::{bad, input::BadInput};
use object::{
    Architecture, Object, ObjectKind, ObjectSection, ObjectSymbol, SectionKind, read::archive::ArchiveFile,
};
use std::collections::{HashMap, HashSet};

/// What compilers call by themselves.
const CALLED_BY_COMPILERS: [&str; 5] = ["memcpy", "memmove", "memset", "memcmp", "bcmp"];

/// The section that holds a function.
#[derive(Clone, Default)]
pub struct Section {
    /// Of an archive.
    pub member: Option<String>,
    pub name: String,
    pub alignment: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    #[default]
    Kernel,
    /// An operator, a constructor or `memcpy`. It is a kernel only if it is named.
    Helper,
    /// The same, and the user may not know of it: an inline function, a template's, or a dependency's.
    Incidental,
}

#[derive(Clone, Default)]
pub struct Function {
    pub symbol: String,
    /// As in the source: for C++, without its parameters.
    pub name: String,
    /// Another function of its file has the same name.
    pub is_overloaded: bool,
    pub role: Role,
    pub section: Section,
    pub offset: u64,
}

impl Function {
    /// Its name, and for an overloaded one its parameters' types, such as `mix.long_const_ptr.int`.
    pub fn label(&self) -> String {
        let options = cpp_demangle::DemangleOptions::new().no_return_type();
        let whole = demangle_cpp(&self.symbol, &options).filter(|_| self.is_overloaded);
        let Some(parameters) = whole.as_deref().and_then(|whole| whole.strip_prefix(&self.name)) else {
            return self.name.clone();
        };
        let mut text = parameters.replace("()", "(void)");
        for (old, new) in [(", ", "."), ("(", "."), (")", ""), ("*", " ptr"), ("&", " ref"), (" ", "_")] {
            text = text.replace(old, new);
        }
        format!("{}{text}", self.name)
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.name == name || self.symbol == name || super::names::label(&self.label(), "") == name
    }
}

/// What an object or an archive offers to a link.
#[derive(Default)]
pub struct Exports {
    pub functions: Vec<Function>,
    /// Of all that it defines, variables too.
    pub names: Vec<String>,
}

fn demangle_cpp(symbol: &str, options: &cpp_demangle::DemangleOptions) -> Option<String> {
    symbol.strip_prefix("_Z")?;
    cpp_demangle::Symbol::new(symbol).ok()?.demangle_with_options(options).ok()
}

/// A name of Rust or C++ as it is in the source, without hash or parameters.
pub fn demangle(symbol: &str) -> String {
    if is_mangled_by_rust(symbol) {
        return format!("{:#}", rustc_demangle::demangle(symbol));
    }
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    demangle_cpp(symbol, &options).unwrap_or_else(|| symbol.into())
}

/// The symbols in code sections, less the assembler's own `$x` and `$d`.
pub fn in_code<'data, 'file>(
    file: &'file object::File<'data>,
) -> impl Iterator<Item = (object::Symbol<'data, 'file>, &'data str)> {
    file.symbols().chain(file.dynamic_symbols()).filter_map(|symbol| {
        let section = file.section_by_index(symbol.section_index()?).ok()?;
        let name = symbol.name().ok().filter(|name| !name.is_empty() && !name.starts_with('$'))?;
        (section.kind() == SectionKind::Text).then_some((symbol, name))
    })
}

/// Rust's own names end in a hash, or have a scheme of their own.
fn is_mangled_by_rust(symbol: &str) -> bool {
    let has_hash = symbol.rsplit_once("17h").is_some_and(|(_, hash)| hash.get(16..17) == Some("E"));
    symbol.starts_with("_R") || (symbol.starts_with("_ZN") && has_hash)
}

/// Whether a function of C++ is a constructor, a destructor or an operator.
fn is_special(mangled: &str, name: &str) -> bool {
    let mut scopes = name.rsplit("::");
    // So has a function in a namespace of its own name, but there the mangled name has no mark.
    let has_name_of_scope = scopes.next() == scopes.next();
    let has_constructors_mark = ["C1", "C2", "C3"]
        .iter()
        .any(|mark| ["E", "I", "B"].iter().any(|next| mangled.contains(&format!("{mark}{next}"))));
    let is_operator = |scope: &str| {
        scope
            .strip_prefix("operator")
            .is_some_and(|rest| !rest.starts_with(|c: char| c.is_alphanumeric() || c == '_'))
    };
    (has_name_of_scope && has_constructors_mark) || name.contains('~') || name.split("::").any(is_operator)
}

fn role(symbol: &object::Symbol, mangled: &str, name: &str) -> Role {
    let is_cpp = name != mangled;
    let is_thunk = mangled.starts_with("_ZT");
    if is_thunk || (symbol.is_weak() && (is_cpp || mangled.starts_with("__clang_"))) {
        Role::Incidental
    } else if CALLED_BY_COMPILERS.contains(&mangled) || (is_cpp && is_special(mangled, name)) {
        Role::Helper
    } else {
        Role::Kernel
    }
}

fn parse(bytes: &[u8]) -> Result<object::File<'_>, BadInput> {
    let file = object::File::parse(bytes)
        .map_err(|_| bad!("it is not an ELF object file; if it was built with -flto, leave that out"))?;
    if file.architecture() != Architecture::Aarch64 || !file.is_little_endian() {
        return Err(bad!("it is for {:?}, not for little-endian AArch64", file.architecture()));
    }
    if file.kind() != ObjectKind::Relocatable {
        return Err(bad!("it has been linked already; name the objects that it was made from"));
    }
    Ok(file)
}

/// The global functions of an object, in the order in which it holds them.
fn functions(file: &object::File, member: Option<&str>) -> Vec<Function> {
    let mut exported: Vec<_> =
        in_code(file).filter(|(symbol, name)| symbol.is_global() && !is_mangled_by_rust(name)).collect();
    exported.sort_by_key(|(symbol, _)| (symbol.section_index().map(|index| index.0), symbol.address()));
    let function = |(symbol, mangled): (object::Symbol, &str)| {
        let section = file.section_by_index(symbol.section_index()?).ok()?;
        let name = demangle(mangled);
        Some(Function {
            symbol: mangled.into(),
            role: role(&symbol, mangled, &name),
            name,
            is_overloaded: false,
            section: Section {
                member: member.map(String::from),
                name: section.name().ok()?.into(),
                alignment: section.align(),
            },
            offset: symbol.address(),
        })
    };
    exported.into_iter().filter_map(function).collect()
}

impl Exports {
    /// Of an archive, only the members that `has_kernels` accepts by name give kernels.
    pub fn of(bytes: &[u8], has_kernels: impl Fn(&str) -> bool) -> Result<Self, BadInput> {
        let mut exports = Self::default();
        match ArchiveFile::parse(bytes) {
            Ok(archive) => exports.add_archive(&archive, bytes, has_kernels)?,
            Err(_) => {
                let file = parse(bytes)?;
                exports.add_names(&file);
                exports.functions = functions(&file, None);
            }
        }
        exports.mark_overloads();
        Ok(exports)
    }

    fn add_names(&mut self, file: &object::File) {
        let defined = file.symbols().filter(|symbol| symbol.is_global() && !symbol.is_undefined());
        self.names.extend(defined.filter_map(|symbol| symbol.name().ok().map(String::from)));
    }

    fn add_archive(
        &mut self,
        archive: &ArchiveFile,
        bytes: &[u8],
        has_kernels: impl Fn(&str) -> bool,
    ) -> Result<(), BadInput> {
        if archive.is_thin() {
            return Err(bad!("it is a thin archive; name its objects, or make it without `ar T`"));
        }
        let damaged = |error| bad!("the archive is damaged: {error}");
        for member in archive.members() {
            let member = member.map_err(damaged)?;
            let data = member.data(bytes).map_err(damaged)?;
            let name = String::from_utf8_lossy(member.name());
            // Rust's archives hold other things too, and a `memcpy` that is not the user's.
            if !data.starts_with(&object::elf::ELFMAG) || name.starts_with("compiler_builtins-") {
                continue;
            }
            let file = parse(data)?;
            self.add_names(&file);
            for function in functions(&file, Some(&name)) {
                let role = if has_kernels(&name) { function.role } else { Role::Incidental };
                self.functions.push(Function { role, ..function });
            }
        }
        Ok(())
    }

    fn mark_overloads(&mut self) {
        let mut first_symbols: HashMap<&str, &str> = HashMap::new();
        let mut overloaded = HashSet::new();
        for function in &self.functions {
            if *first_symbols.entry(&function.name).or_insert(&function.symbol) != function.symbol {
                overloaded.insert(function.name.clone());
            }
        }
        for function in &mut self.functions {
            function.is_overloaded = overloaded.contains(&function.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_constructors_destructors_and_operators_are_special() {
        let special = |mangled| is_special(mangled, &demangle(mangled));
        for mangled in ["_ZN4blurC2Ev", "_ZN4blurD1Ev", "_ZN1AplERKS_", "_ZN1AcviEv", "_Znwm"] {
            assert!(special(mangled), "{mangled}");
        }
        for mangled in ["_ZN4blur4blurEPh", "_Z14sobel_operatorPh", "_Z11operator_idv", "_ZN9operators1fEv"] {
            assert!(!special(mangled), "{mangled}");
        }
    }

    #[test]
    fn an_overloads_label_has_its_parameters() {
        let label = |symbol: &str| {
            Function {
                symbol: symbol.into(),
                name: demangle(symbol),
                is_overloaded: true,
                ..Function::default()
            }
            .label()
        };
        assert_eq!(label("_Z3mixPKlRi"), "mix.long_const_ptr.int_ref");
        assert_eq!(label("_ZNK1A3mixEv"), "A::mix.void_const");
        assert_eq!(label("mix"), "mix");
    }
}
