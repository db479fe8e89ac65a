//! Has the user's own Cargo build a bench, a binary or an example for AArch64 Linux.

use crate::{
    compile::{
        BuildOptions, OUR_FOLDER, package,
        tool::{Attempt, split_flags},
    },
    files,
};
use anyhow::Result;
use baremeter_protocol::bad;
use baremeter_setup::rust::{CROSS_GCC, Toolchain};
use cargo_metadata::{Artifact, Message};
use std::{
    env,
    path::{Path, PathBuf},
};

/// The option by which Cargo is told to build it, such as `bench`, and its name.
#[derive(Clone, Copy)]
pub struct CargoTarget<'a> {
    pub kind: &'static str,
    pub name: &'a str,
}

impl CargoTarget<'_> {
    pub fn is_bench(self) -> bool {
        self.kind == "bench"
    }
}

pub struct BuiltProgram {
    pub path: PathBuf,
    /// The target and the settings, for the log.
    pub settings: Vec<String>,
}

/// With Cargo's usual harness a bench's own `main` never runs, and we would count the harness finding no test.
fn refuse_usual_harness(artifact: &Artifact, name: &str) -> Result<()> {
    let path = &artifact.manifest_path;
    let manifest = package::read_manifest(path.as_ref())?;
    let benches = manifest.get("bench").and_then(toml::Value::as_array).into_iter().flatten();
    let mut own = benches.filter(|bench| bench.get("name").and_then(toml::Value::as_str) == Some(name));
    if own.any(|bench| bench.get("harness").and_then(toml::Value::as_bool) == Some(false)) {
        return Ok(());
    }
    Err(bad!("the bench's own main would not run; add this to {path}:\n[[bench]]\nname = \"{name}\"\nharness = false").into())
}

/// `source` is the package's folder or its manifest.
pub fn build(
    source: &Path,
    wanted: CargoTarget,
    options: &BuildOptions,
    needs_lines: bool,
) -> Result<BuiltProgram> {
    let name = source.display().to_string();
    let real = source.canonicalize().map_err(files::cannot_read(source))?;
    let folder = if real.is_dir() { &real } else { real.parent().unwrap_or(&real) };
    let toolchain = Toolchain::of_folder(folder)?;
    let config = package::configuration(folder, &toolchain).map_err(|error| bad!("{name}: {error:#}"))?;
    let mut configured = config.build.target.iter().flatten().map(|target| target.triple());
    let target = match configured.find(|triple| triple.starts_with("aarch64-") && triple.contains("-linux-"))
    {
        Some(triple) => toolchain.target(triple)?,
        None => toolchain.linux_target()?,
    };

    let profile = if wanted.is_bench() { "bench" } else { "release" };
    let mut command = toolchain.cargo();
    command.args([
        "build",
        "--message-format=json-render-diagnostics",
        "--profile",
        profile,
        "--target",
        &target.name,
    ]);
    command
        .arg(format!("--{}={}", wanted.kind, wanted.name))
        .args(options.feature_flags())
        .current_dir(folder);
    if config.linker(&*target.name)?.is_none() {
        let variable = format!("CARGO_TARGET_{}_LINKER", target.name.to_uppercase().replace('-', "_"));
        // The target for musl brings its own C library, so it needs no cross compiler.
        if target.name.ends_with("musl") {
            command.env(variable, "rust-lld");
        } else if env::consts::ARCH != "aarch64" || env::consts::OS != "linux" {
            command.env(variable, CROSS_GCC);
        }
    }
    let own_flags = config.rustflags(&*target.name)?.map(|flags| flags.flags).unwrap_or_default();
    let shown_flags = [own_flags.clone(), split_flags("--rustflags", options.rustflags.as_deref())?].concat();
    let mut flags = shown_flags.clone();
    if target.is_ours {
        flags.push(target.flag().to_string_lossy().into());
    }
    if flags != own_flags || needs_lines {
        let metadata = package::metadata(folder, &name, &toolchain)?;
        command.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        command.arg("--target-dir").arg(metadata.target_directory.join(OUR_FOLDER));
    }
    if needs_lines {
        for (setting, value) in [("DEBUG", options.debug_level()), ("STRIP", "none")] {
            command.env(format!("CARGO_PROFILE_{}_{setting}", profile.to_uppercase()), value);
        }
    }

    let output = Attempt::showing_messages(&mut command)?.accept(&name)?;
    let is_wanted = |artifact: &Artifact| {
        artifact.target.name == wanted.name
            && artifact.target.kind.iter().any(|kind| kind.to_string() == wanted.kind)
    };
    let found = Message::parse_stream(&output[..]).find_map(|message| match message {
        Ok(Message::CompilerArtifact(artifact)) if is_wanted(&artifact) => Some(artifact),
        _ => None,
    });
    let no_program = || bad!("Cargo has built no program for --{} {}", wanted.kind, wanted.name);
    let artifact = found.ok_or_else(no_program)?;
    if wanted.is_bench() {
        refuse_usual_harness(&artifact, wanted.name)?;
    }
    let mut settings =
        vec![format!("--target {}", target.name), format!("opt-level={}", artifact.profile.opt_level)];
    if !artifact.features.is_empty() {
        settings.push(format!("features={}", artifact.features.join(",")));
    }
    settings.extend(shown_flags);
    Ok(BuiltProgram { path: artifact.executable.ok_or_else(no_program)?.into(), settings })
}
