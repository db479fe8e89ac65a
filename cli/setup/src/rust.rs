//! Finds `core`, or for Linux `std`, for an AArch64 target: installed, added with rustup, or built from `rust-src`.

use crate::{cache_folder, commands, install, output, tell};
use anyhow::{Context, Result, anyhow, ensure};
use std::{
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

/// The firmware's target, which keeps the harness out of the SIMD registers.
pub const SOFT_FLOAT: &str = "aarch64-unknown-none-softfloat";
/// The target of users' Rust kernels.
pub const HARD_FLOAT: &str = "aarch64-unknown-none";
/// The targets of users' Rust programs. The first needs no cross compiler, and the second needs [`CROSS_GCC`].
const MUSL: &str = "aarch64-unknown-linux-musl";
const GNU: &str = "aarch64-unknown-linux-gnu";
pub const CROSS_GCC: &str = "aarch64-linux-gnu-gcc";
/// Set this to build `core` from source whatever is installed.
const BUILD_CORE: &str = "BAREMETER_BUILD_CORE";

/// Each question to `rustc` takes about as long as compiling a small kernel, so its answers are kept.
static SYSROOT: OnceLock<PathBuf> = OnceLock::new();
static VERSION: OnceLock<String> = OnceLock::new();

/// Once the toolchain is known, its own compiler: rustup's proxy would look for that each time.
pub fn rustc() -> Command {
    let known = SYSROOT.get().map(|sysroot| sysroot.join("bin/rustc")).filter(|rustc| rustc.exists());
    Command::new(env::var_os("RUSTC").or(known.map(OsString::from)).unwrap_or("rustc".into()))
}

fn remembered<T: Clone>(cell: &OnceLock<T>, find: impl FnOnce() -> Result<T>) -> Result<T> {
    cell.get().cloned().map_or_else(|| find().map(|found| cell.get_or_init(|| found).clone()), Ok)
}

fn cargo_program() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// Cargo, free of the settings that a user or an outer Cargo meant for the host program.
pub fn cargo() -> Command {
    let mut cargo = cargo_program();
    for setting in ["RUSTFLAGS", "CARGO_ENCODED_RUSTFLAGS", "CARGO_BUILD_TARGET", "RUSTC_WORKSPACE_WRAPPER"] {
        cargo.env_remove(setting);
    }
    cargo
}

#[derive(Clone)]
pub struct Toolchain {
    sysroot: PathBuf,
    /// A package has chosen it, and it is not the active one.
    is_other: bool,
}

/// A target whose `core` is ready.
#[derive(Clone)]
pub struct Target {
    pub name: String,
    sysroot: PathBuf,
    /// We have built it, so `rustc` finds it only by [`Self::flag`].
    pub is_ours: bool,
}

impl Target {
    /// The `.rlib` files of `core` and its companions.
    pub fn libraries(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.directory()).into_iter().flatten().flatten();
        entries
            .map(|entry| entry.path())
            .filter(|path| path.extension().is_some_and(|kind| kind == "rlib"))
            .collect()
    }

    fn directory(&self) -> PathBuf {
        self.sysroot.join("lib/rustlib").join(&self.name).join("lib")
    }

    fn is_ready(&self) -> bool {
        !self.libraries().is_empty()
    }

    /// The flag that shows `rustc` this `core`.
    pub fn flag(&self) -> OsString {
        ["--sysroot=".as_ref(), self.sysroot.as_os_str()].into_iter().collect()
    }

    /// A Cargo subcommand that builds for this target.
    pub fn cargo(&self, subcommand: &str, rustc_flags: &[&str]) -> Command {
        let mut cargo = cargo();
        let mut flags = self.flag();
        for flag in rustc_flags.iter() {
            flags.push(format!("\x1f{flag}"));
        }
        cargo.args([subcommand, "--target", &self.name]).env("CARGO_ENCODED_RUSTFLAGS", flags);
        cargo
    }
}

impl Toolchain {
    /// The active one.
    pub fn find() -> Result<Self> {
        let sysroot = remembered(&SYSROOT, || Ok(output(rustc().args(["--print", "sysroot"]))?.into()));
        Ok(Self {
            sysroot: sysroot.context("this needs a Rust toolchain, such as rustup installs")?,
            is_other: false,
        })
    }

    /// The one that `cargo` would use in this folder, where a `rust-toolchain.toml` may choose it.
    pub fn of_folder(folder: &Path) -> Result<Self> {
        let active = Self::find()?;
        if env::var_os("RUSTC").is_some() || which::which("rustup").is_err() {
            return Ok(active);
        }
        let mut rustc = Command::new("rustc");
        // Under `cargo xtask`, rustup has set this for the checkout.
        let has_file = |folder: &Path| {
            ["rust-toolchain.toml", "rust-toolchain"].iter().any(|name| folder.join(name).exists())
        };
        if env::var_os("CARGO").is_some() && folder.ancestors().any(has_file) {
            rustc.env_remove("RUSTUP_TOOLCHAIN");
        }
        let sysroot = PathBuf::from(output(rustc.args(["--print", "sysroot"]).current_dir(folder))?);
        Ok(Self { is_other: sysroot != active.sysroot, sysroot })
    }

    pub fn rustc(&self) -> Command {
        if self.is_other { Command::new(self.sysroot.join("bin/rustc")) } else { rustc() }
    }

    /// With all of the user's settings.
    pub fn cargo(&self) -> Command {
        if !self.is_other {
            return cargo_program();
        }
        let mut cargo = Command::new("cargo");
        cargo.env("RUSTUP_TOOLCHAIN", &self.sysroot);
        cargo
    }

    /// What `rustc -vV` says. The first line names the release.
    pub fn version(&self) -> Result<String> {
        let ask = || output(self.rustc().arg("-vV"));
        if self.is_other { ask() } else { remembered(&VERSION, ask) }
    }

    /// The toolchain's own LLD.
    pub fn linker(&self) -> Option<PathBuf> {
        let hosts = fs::read_dir(self.sysroot.join("lib/rustlib")).ok()?;
        hosts.flatten().map(|host| host.path().join("bin/rust-lld")).find(|linker| linker.exists())
    }

    /// Where a `core` that we build for this very compiler is kept.
    fn built(&self, name: &str) -> Result<Target> {
        let compiler = crc::Crc::<u64>::new(&crc::CRC_64_XZ).checksum(self.version()?.as_bytes());
        Ok(Target {
            name: name.into(),
            sysroot: cache_folder()?.join(format!("core-{compiler:016x}")),
            is_ours: true,
        })
    }

    /// The target, if it can be used without installing or building anything.
    pub fn ready(&self, name: &str) -> Option<Target> {
        let installed = Some(Target { name: name.into(), sysroot: self.sysroot.clone(), is_ours: false })
            .filter(|_| env::var_os(BUILD_CORE).is_none());
        installed.filter(Target::is_ready).or_else(|| self.built(name).ok().filter(Target::is_ready))
    }

    pub fn target(&self, name: &str) -> Result<Target> {
        if let Some(target) = self.ready(name) {
            return Ok(target);
        }
        let added = match which::which("rustup") {
            Ok(_) if env::var_os(BUILD_CORE).is_none() => {
                let mut words = vec!["rustup", "target", "add", name];
                if let Some(toolchain) =
                    self.sysroot.file_name().and_then(|name| name.to_str()).filter(|_| self.is_other)
                {
                    words.extend(["--toolchain", toolchain]);
                }
                install::with_leave(&format!("The Rust target {name}"), &shlex::try_join(words)?)
            }
            _ => Err(anyhow!("the Rust target {name} is missing; install it, or the toolchain's rust-src")),
        };
        if added.is_ok()
            && let Some(target) = self.ready(name)
        {
            return Ok(target);
        }
        // The source of `std` for musl lacks the C library that it needs.
        if name.ends_with("musl") || !self.sysroot.join("lib/rustlib/src/rust/library").is_dir() {
            return Err(added.err().unwrap_or_else(|| {
                anyhow!("rustup added {name} to another toolchain than {}", self.sysroot.display())
            }));
        }
        let target = self.built(name)?;
        build_core(self, &target).context("could not build `core` from rust-src")?;
        Ok(target)
    }

    /// The target for a program whose package names none: musl, or where that cannot be had, glibc.
    pub fn linux_target(&self) -> Result<Target> {
        self.target(MUSL).or_else(|error| {
            if which::which(CROSS_GCC).is_err() {
                return Err(error);
            }
            tell!("note: building for {GNU}, since {error}");
            self.target(GNU)
        })
    }
}

/// Builds `core` and `alloc` once, into a sysroot that plain `rustc` and stable Cargo can use.
fn build_core(toolchain: &Toolchain, target: &Target) -> Result<()> {
    let parent = target.sysroot.join("lib/rustlib").join(&target.name);
    fs::create_dir_all(&parent)?;
    let lock = fs::File::create(parent.join("lock"))?;
    lock.lock()?;
    if target.is_ready() {
        return Ok(());
    }
    tell!("Building core for {} from source; this happens once.", target.name);
    let work = tempfile::tempdir_in(&parent)?;
    let at = |path: &str| work.path().join(path);
    let manifest = "[package]\nname = 'empty'\nedition = '2021'\n[lib]\npath = 'lib.rs'\n[workspace]\n";
    fs::write(at("Cargo.toml"), manifest)?;
    fs::write(at("lib.rs"), "#![no_std]\n")?;
    let mut build = if toolchain.is_other { toolchain.cargo() } else { cargo() };
    build.args(["build", "--release", "--target", &target.name]);
    if target.name.contains("linux") {
        // Cargo's usual harness for a bench needs `test`.
        build.args(["-Zbuild-std=std,test,panic_abort,panic_unwind", "-Zprofile-rustflags", "--config"]);
        build.arg("profile.release.package.panic_abort.rustflags = ['-Cpanic=abort']");
    } else {
        build.arg("-Zbuild-std=core,alloc");
    }
    build.arg("--manifest-path").arg(at("Cargo.toml")).arg("--target-dir").arg(at("target"));
    // Bitcode as well as machine code, since the firmware is linked with LTO and kernels are not.
    commands::build(build.env("RUSTC_BOOTSTRAP", "1").env("CARGO_ENCODED_RUSTFLAGS", "-Cembed-bitcode=yes"))?;
    collect_libraries(&at("target").join(&target.name), &at("lib"))?;
    fs::rename(at("lib"), target.directory())?;
    ensure!(target.is_ready(), "Cargo built no library");
    Ok(())
}

fn collect_libraries(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir(to)?;
    for entry in walkdir::WalkDir::new(from) {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy();
        if (name.ends_with(".rlib") || name.ends_with(".rmeta")) && !name.starts_with("libempty") {
            fs::copy(entry.path(), to.join(&*name))?;
        }
    }
    Ok(())
}
