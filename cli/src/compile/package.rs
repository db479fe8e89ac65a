//! What a Cargo package says of how it is to be built.

use super::tool;
use crate::files;
use anyhow::{Context, Result};
use baremeter_protocol::bad;
use baremeter_setup::rust::{HARD_FLOAT, SOFT_FLOAT, Toolchain};
use cargo_config2::{Config, ResolveOptions};
use cargo_metadata::{CrateType, Metadata};
use std::{
    env,
    path::{Path, PathBuf},
};

pub const MANIFEST: &str = "Cargo.toml";
const MAX_MANIFEST: u64 = 16 << 20;

pub struct Package {
    pub folder: PathBuf,
    pub manifest: PathBuf,
    /// Its library's name, and whether that is built as an archive.
    pub library: String,
    pub is_staticlib: bool,
    /// Where Cargo puts what it builds.
    pub target_folder: PathBuf,
    /// The bare-metal target that its configuration names, if it names one.
    pub own_target: Option<String>,
    /// As Cargo finds them, in its configuration or in the environment.
    pub rustflags: Vec<String>,
    /// The settings of its release profile that Cargo does not report, such as `lto=fat`.
    pub profile: Vec<String>,
}

pub fn read_manifest(path: &Path) -> Result<toml::Table> {
    files::read_text(path, MAX_MANIFEST)?.parse().with_context(|| path.display().to_string())
}

/// What Cargo says of the workspace that `folder` is in. `name` stands for it in messages.
pub fn metadata(folder: &Path, name: &str, toolchain: &Toolchain) -> Result<Metadata> {
    let mut command = toolchain.cargo();
    command.args(["metadata", "--quiet", "--no-deps", "--format-version=1"]).current_dir(folder);
    Ok(serde_json::from_slice(&tool::run(&mut command, name)?)?)
}

/// Cargo's configuration, as it holds in `folder`.
pub fn configuration(folder: &Path, toolchain: &Toolchain) -> Result<Config> {
    let rustc = cargo_config2::PathAndArgs::new(toolchain.rustc().get_program());
    Ok(Config::load_with_options(folder, ResolveOptions::default().rustc(rustc))?)
}

/// A setting of the release profile. The environment overrides the workspace's manifest.
fn profile_setting(manifest: &toml::Table, key: &str) -> Option<String> {
    let variable = format!("CARGO_PROFILE_RELEASE_{}", key.to_uppercase().replace('-', "_"));
    let value = env::var(variable)
        .ok()
        .or_else(|| Some(manifest.get("profile")?.get("release")?.get(key)?.to_string()))?;
    Some(format!("{key}={}", value.trim_matches(['"', '\''])))
}

/// The AArch64 target that the configuration names, and the flags for it or else for ours.
fn configured(folder: &Path, toolchain: &Toolchain) -> Result<(Option<String>, Vec<String>)> {
    let config = configuration(folder, toolchain)?;
    let mut targets = config.build.target.iter().flatten().map(|target| target.triple());
    let target = targets.find(|target| target.starts_with("aarch64-"));
    let flags = config.rustflags(target.unwrap_or(HARD_FLOAT))?.map(|flags| flags.flags);
    Ok((target.map(String::from), flags.unwrap_or_default()))
}

impl Package {
    /// `name` stands for it in messages.
    pub fn read(folder: &Path, name: &str, toolchain: &Toolchain) -> Result<Self> {
        let metadata = metadata(folder, name, toolchain)?;
        let manifest = folder.join(MANIFEST);
        let package = metadata.packages.iter().find(|package| package.manifest_path == manifest);
        let package = package.ok_or_else(|| bad!("{name} is a workspace; name one of its packages"))?;
        let kinds = [CrateType::Lib, CrateType::RLib, CrateType::StaticLib, CrateType::CDyLib];
        let is_library = |target: &&cargo_metadata::Target| {
            !target.is_example() && target.crate_types.iter().any(|kind| kinds.contains(kind))
        };
        let library = package.targets.iter().find(is_library);
        let library = library.ok_or_else(|| {
            bad!("{name} has no library; kernels are the no_mangle functions of a no_std one, and a program is named with --bench, --bin or --example")
        })?;
        let (target, rustflags) = configured(folder, toolchain).map_err(|error| bad!("{name}: {error:#}"))?;
        let root = read_manifest(metadata.workspace_root.join(MANIFEST).as_ref())?;
        Ok(Self {
            folder: folder.into(),
            manifest,
            library: library.name.replace('-', "_"),
            is_staticlib: library.crate_types.contains(&CrateType::StaticLib),
            target_folder: metadata.target_directory.into(),
            own_target: target.filter(|target| [HARD_FLOAT, SOFT_FLOAT].contains(&target.as_str())),
            rustflags,
            profile: ["lto", "codegen-units"].iter().filter_map(|key| profile_setting(&root, key)).collect(),
        })
    }
}
