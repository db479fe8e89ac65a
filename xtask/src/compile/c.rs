//! Compiles C and C++, and preprocesses assembly, with clang or an AArch64 gcc.

use super::{
    input::Kind,
    tool::{self, Attempt, split_flags},
};
use crate::process::write_scratch;
use anyhow::{Result, anyhow};
use baremeter_firmware::bad;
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
const FLAGS: [&str; 8] = [
    "-O2",
    "-fno-pic",
    "-fno-stack-protector",
    "-fno-asynchronous-unwind-tables",
    "-fno-math-errno",
    "-mno-outline-atomics",
    "-U_FORTIFY_SOURCE",
    "-ffunction-sections",
];
/// Where Debian and Ubuntu keep the C library's headers for AArch64. gcc looks there by itself.
const CROSS_HEADERS: &str = "/usr/aarch64-linux-gnu/include";
/// For clang: the target whose C++ headers and libraries it can find.
const HOSTED: &str = "--target=aarch64-linux-gnu";
/// The last resort for a compiler with no C library.
static HEADERS: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/compile/support/include");
const RUNTIME: &str =
    concat!(include_str!("support/string.c"), include_str!("support/heap.c"), include_str!("support/abi.c"));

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

pub struct Compiler<'a> {
    program: PathBuf,
    is_clang: bool,
    folder: &'a Path,
}

impl<'a> Compiler<'a> {
    /// It works in `folder`.
    pub fn find(folder: &'a Path) -> Result<Self> {
        let program = c_compiler()?;
        HEADERS.files().try_for_each(|header| {
            write_scratch(folder, &header.path().to_string_lossy(), header.contents()).map(drop)
        })?;
        Ok(Self {
            is_clang: program.file_name().is_some_and(|file| file.to_string_lossy().contains("clang")),
            program,
            folder,
        })
    }

    /// `language` is as for `-x`.
    fn command(&self, path: &Path, language: &str) -> Command {
        let mut command = Command::new(&self.program);
        // C++'s headers leave most of the library out of a freestanding build.
        match (language, self.is_clang) {
            ("c++", true) => command.args([HOSTED, "-std=gnu++17"]),
            ("c++", false) => &mut command,
            (_, true) => {
                command.args(["-ffreestanding", "--target=aarch64-none-elf", "-idirafter", CROSS_HEADERS])
            }
            (_, false) => command.arg("-ffreestanding"),
        };
        // Through `./`, a file whose name starts with a dash is still a file.
        command
            .args(FLAGS)
            .arg("-idirafter")
            .arg(self.folder)
            .args(["-x", language])
            .arg(Path::new(".").join(path));
        command
    }

    pub fn compile(&self, path: &Path, kind: Kind, cflags: Option<&str>, is_kernel: bool) -> Result<PathBuf> {
        let (mut command, object) =
            (self.command(path, if kind == Kind::Cpp { "c++" } else { "c" }), self.folder.join("input.o"));
        // It lets unused tables be dropped, but costs gcc an instruction for each variable.
        command.args((!is_kernel).then_some("-fdata-sections"));
        // Lines and inlined calls, for `annotate`. Clang names the latter in full only if it is asked.
        command.arg("-g1").args(self.is_clang.then_some("-fdebug-info-for-profiling"));
        // One --cflags serves all files, and a standard is for one language.
        let is_for_other =
            |flag: &String| flag.starts_with("-std=") && flag.contains("++") != (kind == Kind::Cpp);
        command.args(split_flags("--cflags", cflags)?.into_iter().filter(|flag| !is_for_other(flag)));
        let mut attempt = Attempt::of(command.arg("-c").arg("-o").arg(&object))?;
        if kind == Kind::Cpp
            && ["file not found", "cc1plus"].iter().any(|sign| attempt.messages.contains(sign))
        {
            attempt.messages +=
                "C++'s own headers come with an AArch64 g++; on Debian, install g++-aarch64-linux-gnu\n";
        }
        attempt.accept(&path.display().to_string()).map(|_| object)
    }

    /// The text keeps markers of its lines, for the assembler's messages.
    pub fn preprocess(&self, path: &Path, cflags: Option<&str>) -> Result<String> {
        let flags = split_flags("--cflags", cflags)?.into_iter().filter(|flag| !flag.starts_with("-std="));
        let mut command = self.command(path, "assembler-with-cpp");
        command.args(self.is_clang.then_some("-Qunused-arguments")).args(flags).arg("-E");
        Ok(String::from_utf8_lossy(&tool::run(&mut command, &path.display().to_string())?).into())
    }

    /// Our string functions, heap and language support, then those of the compiler's own libraries
    /// that need no operating system.
    pub fn libraries(&self) -> Result<Vec<PathBuf>> {
        let runtime =
            self.compile(&write_scratch(self.folder, "runtime.c", RUNTIME)?, Kind::C, Some("-g0"), false)?;
        let locate = |name| {
            output(
                Command::new(&self.program)
                    .args(self.is_clang.then_some(HOSTED))
                    .arg(format!("-print-file-name={name}")),
            )
            .ok()
        };
        let found = ["libstdc++.a", "libm.a", "libgcc.a"].into_iter().filter_map(locate).map(PathBuf::from);
        Ok([runtime].into_iter().chain(found.filter(|path| path.is_absolute())).collect())
    }
}

/// The linker that comes with gcc, also where clang does the compiling.
pub fn linker() -> Option<PathBuf> {
    let mut compilers = c_compiler().ok().into_iter().chain(compilers_on_path());
    let compiler = compilers.find(|program| !program.to_string_lossy().contains("clang"))?;
    which::which(output(Command::new(compiler).arg("-print-prog-name=ld")).ok()?).ok()
}
