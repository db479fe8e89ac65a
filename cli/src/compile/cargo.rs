//! Has Cargo build a package where it is, with its own profile, configuration, lock file and cache.
//!
//! A `staticlib` is taken as Cargo makes it. Any other library, and one that lacks a panic handler or an
//! allocator, is built as an `.rlib` and made an archive here.

use super::{
    BuildOptions,
    package::Package,
    rust::{self, ALLOW_UNALIGNED, Compiler, WRAPPER, WRAPPER_SOURCE},
    tool::{Attempt, Built, MAX_OBJECT, split_flags},
};
use crate::{files, process};
use anyhow::{Context, Result};
use baremeter_setup::rust::{HARD_FLOAT, Toolchain};
use cargo_metadata::{Artifact, Message};
use object::read::archive::ArchiveFile;
use std::{
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    process::Command,
};

/// In the package's `target`: what is built with flags of ours, and so must not replace the user's own build.
pub const OUR_FOLDER: &str = "baremeter";

/// What one run of Cargo has made.
struct CargoRun {
    attempt: Attempt,
    /// The package's own library.
    artifact: Option<Artifact>,
    /// Where the libraries are that it depends on.
    folders: Vec<PathBuf>,
}

struct Build<'a> {
    name: &'a str,
    options: &'a BuildOptions,
    needs_lines: bool,
    package: Package,
    rust: Compiler,
}

/// Whether Cargo has left an `.rlib` as LLVM's bitcode, which it does for a profile with LTO.
fn is_bitcode(library: &Path) -> Result<bool> {
    let bytes = files::read(library, MAX_OBJECT)?;
    let mut members = ArchiveFile::parse(&*bytes)?.members().flatten();
    Ok(members.any(|member| member.data(&*bytes).is_ok_and(|data| data.starts_with(b"BC\xc0\xde"))))
}

/// A copy that the next build of the package leaves alone.
fn private_copy(archive: &Path) -> Result<PathBuf> {
    let copy = process::scratch()?.join("libinput.a");
    fs_err::copy(archive, &copy)?;
    Ok(copy)
}

impl CargoRun {
    /// The library and its file with this extension, or what the compiler has to say.
    fn accept(mut self, name: &str, extension: &str) -> Result<(Artifact, PathBuf, Vec<PathBuf>)> {
        if self.attempt.messages.contains("can't find crate for `std`") {
            self.attempt
                .messages
                .insert_str(0, "It and its dependencies must be no_std; see --no-default-features. Code that uses std is run as a program, with --bench, --bin or --example.\n");
        }
        self.attempt.accept(name)?;
        let artifact = self.artifact.context("Cargo built no library")?;
        let file = artifact.filenames.iter().find(|file| file.extension() == Some(extension));
        let file = file.context("Cargo built no library")?.into();
        Ok((artifact, file, self.folders))
    }
}

impl Build<'_> {
    fn command(&self, subcommand: &[&str]) -> Command {
        let Self { package, rust, options, .. } = self;
        let mut command = rust.toolchain.cargo();
        command.args(subcommand).args([
            "--lib",
            "--release",
            "--message-format=json",
            "--target",
            &rust.target.name,
        ]);
        command.arg("--manifest-path").arg(&package.manifest).current_dir(&package.folder);
        command.args(options.feature_flags());
        let mut flags = rust.flags.clone();
        if rust.target.is_ours {
            flags.push(rust.target.flag().to_string_lossy().into());
        }
        if flags != package.rustflags || self.needs_lines {
            command.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
            command.arg("--target-dir").arg(package.target_folder.join(OUR_FOLDER));
        }
        if self.needs_lines {
            command.env("CARGO_PROFILE_RELEASE_DEBUG", self.options.debug_level());
        }
        command
    }

    /// Cargo's progress goes straight to the user, and the compiler's messages into what this returns.
    fn run(&self, subcommand: &[&str]) -> Result<CargoRun> {
        let attempt = Attempt::showing_messages(&mut self.command(subcommand))?;
        let messages: Vec<Message> = Message::parse_stream(&attempt.output[..]).flatten().collect();
        let mut run = CargoRun { attempt, artifact: None, folders: Vec::new() };
        for message in messages {
            match message {
                Message::CompilerMessage(message) => {
                    run.attempt
                        .messages
                        .extend(message.message.rendered.filter(|text| !rust::is_noise(text)));
                }
                Message::CompilerArtifact(artifact) => {
                    let folders = artifact.filenames.iter().filter_map(|file| file.parent());
                    run.folders.extend(folders.map(PathBuf::from));
                    if artifact.manifest_path == self.package.manifest && !artifact.target.is_custom_build() {
                        run.artifact = Some(artifact);
                    }
                }
                _ => {}
            }
        }
        run.folders.sort();
        run.folders.dedup();
        Ok(run)
    }

    fn built(&self, archive: &Path, artifact: &Artifact) -> Result<Built> {
        let profile = &artifact.profile;
        let mut settings = vec![format!("opt-level={}", profile.opt_level)];
        settings.extend(profile.debug_assertions.then(|| "debug-assertions".into()));
        settings.extend(profile.overflow_checks.then(|| "overflow-checks".into()));
        settings.extend(self.package.profile.clone());
        if !artifact.features.is_empty() {
            settings.push(format!("features={}", artifact.features.join(",")));
        }
        settings.extend(self.rust.flags.clone());
        let crates = vec![self.package.library.clone(), WRAPPER.into()];
        Ok(Built { crates, ..Built::new(private_copy(archive)?, Some(self.rust.recipe(&settings)?)) })
    }

    /// `None` if it lacks a panic handler or an allocator.
    fn as_staticlib(&self) -> Result<Option<Built>> {
        let run = self.run(&["build"])?;
        if !run.attempt.succeeded && rust::lacks_a_part(&run.attempt.messages) {
            tell!(
                "note: {} lacks a panic handler or an allocator, so it is built again with ours",
                self.name
            );
            return Ok(None);
        }
        let (artifact, archive, _) = run.accept(self.name, "a")?;
        self.built(&archive, &artifact).map(Some)
    }

    /// Holds the archive that was last made here of the package's `.rlib`, under the name of its inputs.
    fn cache(&self) -> PathBuf {
        self.package.target_folder.join(OUR_FOLDER).join("archives").join(&self.package.library)
    }

    /// What Cargo would give `rustc` for an archive of this library.
    fn final_compiler(&self, artifact: &Artifact, library: &Path) -> Result<Compiler> {
        let mut flags = vec![format!("-Copt-level={}", artifact.profile.opt_level)];
        let setting = |key: &str| self.package.profile.iter().find(|setting| setting.starts_with(key));
        if is_bitcode(library)? {
            flags.push(if setting("lto=thin").is_some() { "-Clto=thin" } else { "-Clto=fat" }.into());
        }
        flags.extend(setting("codegen-units=").map(|setting| format!("-C{setting}")));
        if self.needs_lines {
            flags.push(format!("-Cdebuginfo={}", self.options.debug_level()));
        }
        flags.extend(self.rust.flags.clone());
        Ok(Compiler { flags, ..self.rust.clone() })
    }

    /// Also returns whether it has turned out to need nothing of ours.
    fn as_rlib(&self) -> Result<(Built, bool)> {
        let (artifact, library, folders) =
            self.run(&["rustc", "--crate-type=rlib"])?.accept(self.name, "rlib")?;
        let compiler = self.final_compiler(&artifact, &library)?;
        // Cargo writes the library anew whenever anything that it depends on has changed.
        let mut key = DefaultHasher::new();
        (fs_err::metadata(&library)?.modified()?, &library, &compiler.flags, WRAPPER_SOURCE).hash(&mut key);
        let cached = self.cache().join(format!("{:016x}.a", key.finish()));
        if let Ok(built) = self.built(&cached, &artifact) {
            return Ok((built, false));
        }
        let mut parts = Vec::new();
        let archive = compiler.make_static(self.name, &library, &folders, &mut parts)?;
        fs_err::remove_dir_all(self.cache()).ok();
        let is_complete = parts.is_empty();
        if !(is_complete && self.package.is_staticlib) {
            fs_err::create_dir_all(self.cache())?;
            files::write(&cached, fs_err::read(&archive)?)?;
        }
        Ok((self.built(&archive, &artifact)?, is_complete))
    }
}

/// `source` is the package's folder or its manifest, and `name` stands for it in messages.
pub fn build(source: &Path, name: &str, options: &BuildOptions, needs_lines: bool) -> Result<Built> {
    let folder = if source.is_dir() { source } else { source.parent().unwrap_or(source) };
    let toolchain = Toolchain::of_folder(folder)?;
    let package = Package::read(folder, name, &toolchain)?;
    let mut flags = Vec::new();
    if package.own_target.is_none() {
        flags.push(ALLOW_UNALIGNED.into());
    }
    flags.extend(package.rustflags.clone());
    flags.extend(split_flags("--rustflags", options.rustflags.as_deref())?);
    let target = toolchain.target(package.own_target.as_deref().unwrap_or(HARD_FLOAT))?;
    let build = Build { name, options, needs_lines, package, rust: Compiler { toolchain, target, flags } };

    // A `staticlib` that has needed our parts would be compiled in vain each time.
    let has_needed_parts = build.cache().exists();
    if build.package.is_staticlib
        && !has_needed_parts
        && let Some(built) = build.as_staticlib()?
    {
        return Ok(built);
    }
    let (built, is_complete) = build.as_rlib()?;
    if build.package.is_staticlib && is_complete {
        return Ok(build.as_staticlib()?.unwrap_or(built));
    }
    Ok(built)
}
