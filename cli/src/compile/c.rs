//! Compiles C and C++, and preprocesses assembly, with clang or an AArch64 gcc.

use super::{
    kind::Kind,
    recipe,
    tool::{self, Attempt, split_flags},
};
use crate::process::{self, write_scratch};
use anyhow::{Result, anyhow};
use baremeter_protocol::bad;
use baremeter_setup::output;
use include_dir::{Dir, include_dir};
use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

const COMPILERS: [&str; 5] = [
    "clang",
    "aarch64-linux-gnu-gcc",
    "aarch64-none-elf-gcc",
    "aarch64-none-linux-gnu-gcc",
    "aarch64-elf-gcc",
];
/// Where Debian and Ubuntu keep the C library's headers for AArch64. gcc looks there by itself.
const CROSS_HEADERS: &str = "/usr/aarch64-linux-gnu/include";
/// For a clang that compiles for something else by default.
const TARGET: &str = "--target=aarch64-linux-gnu";
/// The last resort for a compiler with no C library.
static HEADERS: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/compile/support/include");
/// Compiles only where the C library's headers are there, and are not those of another architecture.
const HEADERS_PROBE: &str =
    "#include <stdint.h>\n#include <stdlib.h>\n_Static_assert(sizeof(uintptr_t) == 8, \"\");\n";

fn compilers_on_path() -> impl Iterator<Item = PathBuf> {
    let native = cfg!(all(target_arch = "aarch64", target_os = "linux")).then_some("gcc");
    COMPILERS.into_iter().chain(native).filter_map(|name| which::which(name).ok())
}

/// The compiler that BAREMETER_CC names, or the first on PATH that makes AArch64 code.
pub fn c_compiler() -> Result<PathBuf> {
    if let Some(named) = env::var_os("BAREMETER_CC") {
        return Ok(
            which::which(&named).map_err(|_| bad!("BAREMETER_CC: {} is not a program", named.display()))?
        );
    }
    compilers_on_path().next().ok_or_else(|| anyhow!("C, C++ and assembly with # directives need clang or an AArch64 gcc on PATH; on Debian, install clang or gcc-aarch64-linux-gnu"))
}

/// Whether a line is for the preprocessor. The assembler would take it for a comment, and so
/// assemble both arms of an `#if`. With a space after the `#` it may well be one, if not `in_capital_s`.
pub fn has_directive(text: &str, in_capital_s: bool) -> bool {
    // Not `if` or `else`, which start many a comment and always come with an `endif`.
    const DIRECTIVES: [&str; 8] =
        ["define", "endif", "error", "ifdef", "ifndef", "include", "pragma", "undef"];
    let after_hash = text.lines().filter_map(|line| line.trim_start().strip_prefix('#'));
    let mut words = after_hash.filter_map(|rest| {
        if in_capital_s { rest.trim_start() } else { rest }.split(|c: char| !c.is_ascii_alphabetic()).next()
    });
    words.any(|word| DIRECTIVES.contains(&word))
}

pub fn needs_preprocessing(path: &Path, text: &str, cflags: Option<&str>) -> bool {
    let is_capital_s = path.extension().is_some_and(|extension| extension == "S");
    let defines = |flags: &str| flags.contains("-D") || flags.contains("-include");
    has_directive(text, is_capital_s) || (is_capital_s && cflags.is_some_and(defines) && c_compiler().is_ok())
}

/// What a compiler says of itself.
struct Identity {
    program: PathBuf,
    /// Such as `clang 14.0.6`.
    name: String,
    is_clang: bool,
    /// It makes AArch64 ELF unless it is told otherwise.
    is_native: bool,
}

impl Identity {
    fn of(program: PathBuf) -> Result<Self> {
        let macros = output(Command::new(&program).args(["-dM", "-E", "-x", "c", "/dev/null"]))
            .map_err(|error| bad!("{} is not a C compiler: {error}", program.display()))?;
        let value =
            |name: &str| macros.lines().find_map(|line| line.strip_prefix(&format!("#define {name} ")));
        let is_clang = value("__clang__").is_some();
        let (family, parts) = if is_clang {
            ("clang", ["__clang_major__", "__clang_minor__", "__clang_patchlevel__"])
        } else {
            ("gcc", ["__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__"])
        };
        let name = format!("{family} {}", parts.map(|part| value(part).unwrap_or("0")).join("."));
        let is_native = value("__aarch64__").is_some() && value("__ELF__").is_some();
        if !is_native && !is_clang {
            return Err(bad!(
                "{} does not compile for AArch64; name clang or an AArch64 gcc",
                program.display()
            )
            .into());
        }
        Ok(Self { program, name, is_clang, is_native })
    }

    fn target_flag(&self) -> Option<&'static str> {
        (!self.is_native).then_some(TARGET)
    }
}

pub struct Compiler {
    identity: Identity,
    /// Those of `--cflags`.
    given: Vec<String>,
    /// What a compiler with no C library needs.
    for_headers: Vec<String>,
}

impl Compiler {
    pub fn find(cflags: Option<&str>) -> Result<Self> {
        let identity = Identity::of(c_compiler()?)?;
        let mut compiler =
            Self { identity, given: split_flags("--cflags", cflags)?, for_headers: Vec::new() };
        let folder = process::scratch()?;
        let probe = write_scratch(&folder, "probe.c", HEADERS_PROBE)?;
        let mut command = compiler.command(&probe, "c", &compiler.flags(None));
        if !Attempt::of(command.args(["-fsyntax-only", "-w"]))?.succeeded {
            for header in HEADERS.files() {
                write_scratch(&folder, &header.path().to_string_lossy(), header.contents())?;
            }
            let own: &[&str] = if compiler.identity.is_clang {
                &["-nostdlibinc", "-idirafter", CROSS_HEADERS]
            } else {
                // Or its `stdint.h` asks for the library's.
                &["-ffreestanding", "-fbuiltin"]
            };
            compiler.for_headers = own.iter().map(|&flag| flag.into()).collect();
            compiler.for_headers.extend(["-idirafter".into(), folder.to_string_lossy().into()]);
        }
        Ok(compiler)
    }

    /// All that decide the code. One `--cflags` serves all files, so a standard goes only to its own `kind`.
    fn flags(&self, kind: Option<Kind>) -> Vec<String> {
        let fits = |flag: &&String| match flag.strip_prefix("-std=") {
            Some(standard) => kind == Some(if standard.contains("++") { Kind::Cpp } else { Kind::C }),
            None => true,
        };
        let ours = self.identity.target_flag().into_iter().chain(["-O2"]).map(String::from);
        ours.chain(self.for_headers.clone()).chain(self.given.iter().filter(fits).cloned()).collect()
    }

    /// `language` is as for `-x`.
    fn command(&self, path: &Path, language: &str, flags: &[String]) -> Command {
        let mut command = Command::new(&self.identity.program);
        // None of these changes an instruction. The first lets the linker drop what the kernel does not reach,
        // and the second gives lines and types. gcc's `-fdata-sections` would cost one for each variable.
        command.args(["-ffunction-sections", "-g"]);
        if self.identity.is_clang {
            // Without the second, inlined functions have only the last part of their names.
            command.args(["-fdata-sections", "-fdebug-info-for-profiling"]);
        }
        // Through `./`, a file whose name starts with a dash is still a file.
        command.args(flags).args(["-x", language]).arg(Path::new(".").join(path));
        command
    }

    /// Returns the object and its recipe.
    pub fn compile(&self, path: &Path, kind: Kind) -> Result<(PathBuf, String)> {
        let object = process::scratch()?.join("input.o");
        let language = if kind == Kind::Cpp { "c++" } else { "c" };
        let try_with = |flags: &[String]| {
            Attempt::of(self.command(path, language, flags).args(["-c", "-o"]).arg(&object))
        };
        let mut flags = self.flags(Some(kind));
        let mut attempt = try_with(&flags)?;
        // Before release 16, clang takes C++14 where every other compiler takes C++17.
        let has_standard = flags.iter().any(|flag| flag.starts_with("-std="));
        let wants_newer = !attempt.succeeded || attempt.messages.contains("C++17 extension");
        if kind == Kind::Cpp && self.identity.is_clang && !has_standard && wants_newer {
            flags.push("-std=gnu++17".into());
            attempt = try_with(&flags)?;
        }
        if kind == Kind::Cpp
            && ["file not found", "cc1plus"].iter().any(|sign| attempt.messages.contains(sign))
        {
            attempt.messages +=
                "C++'s own headers come with an AArch64 g++; on Debian, install g++-aarch64-linux-gnu\n";
        }
        attempt.accept(&path.display().to_string())?;
        Ok((object, recipe::describe(&self.identity.name, &flags)))
    }

    /// Returns the text and its recipe. The text keeps markers of its lines, for the assembler's messages.
    pub fn preprocess(&self, path: &Path) -> Result<(String, String)> {
        let flags = self.flags(None);
        let mut command = self.command(path, "assembler-with-cpp", &flags);
        command.args(self.identity.is_clang.then_some("-Qunused-arguments")).arg("-E");
        let text = tool::run(&mut command, &path.display().to_string())?;
        Ok((String::from_utf8_lossy(&text).into(), recipe::describe(&self.identity.name, &flags)))
    }
}

/// Those of the compiler's own libraries that need no operating system, if there is a compiler.
pub fn libraries() -> Vec<PathBuf> {
    let Ok(identity) = c_compiler().and_then(Identity::of) else { return Vec::new() };
    let locate = |name| {
        let mut command = Command::new(&identity.program);
        output(command.args(identity.target_flag()).arg(format!("-print-file-name={name}"))).ok()
    };
    let found = ["libstdc++.a", "libm.a", "libgcc.a"].into_iter().filter_map(locate).map(PathBuf::from);
    found.filter(|path| path.is_absolute()).collect()
}

/// The linker that comes with gcc, also where clang does the compiling.
pub fn linker() -> Option<PathBuf> {
    let programs = c_compiler().ok().into_iter().chain(compilers_on_path());
    let gcc =
        programs.filter_map(|program| Identity::of(program).ok()).find(|identity| !identity.is_clang)?;
    which::which(output(Command::new(gcc.program).arg("-print-prog-name=ld")).ok()?).ok()
}
