//! Builds the things that run elsewhere: the firmware, the monitor, the plugin, the kernels' runtime and the
//! UEFI loader.

use crate::{
    commands, flatten,
    rust::{SOFT_FLOAT, Toolchain, cargo},
    sections, tell,
};
use anyhow::{Context, Result};
use object::read::archive::ArchiveFile;
use std::{
    env::{self, consts},
    fs,
    io::Write,
    path::{Path, PathBuf},
    time::SystemTime,
};

pub const IMAGE: &str = "Image";
pub const MONITOR: &str = "monitor.bin";
pub const PLUGIN: &str = "plugin.so";
pub const RUNTIME: &str = "runtime.o";
pub const UEFI_LOADER: &str = "uefi-loader.elf";

/// What they are built from, relative to the checkout.
pub const SOURCES: &[&str] = &[
    "Cargo.toml",
    "Cargo.lock",
    "build.rs",
    "linker.ld",
    "src",
    "kernels",
    "model",
    "pmu",
    "protocol",
    "runtime",
    "uefi",
];

/// LLVM's workaround for Cortex-A53 erratum 835769. rustc passes it on with a warning that it has no
/// name for it; `lint` is where warnings are seen.
const ERRATA: &[&str] = &["-Ctarget-feature=+fix-cortex-a53-835769", "-Awarnings"];

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).and_then(|metadata| metadata.modified()).ok()
}

/// Whether nothing has changed since `stamp`. Asking Cargo twice would take as long as a whole run.
fn is_fresh(checkout: &Path, stamp: &Path) -> bool {
    let sources = SOURCES.iter().flat_map(|source| walkdir::WalkDir::new(checkout.join(source))).flatten();
    // A new compiler rebuilds this program, so its own age stands for the compiler's.
    let mut inputs = sources.map(walkdir::DirEntry::into_path).chain(env::current_exe());
    modified(stamp)
        .is_some_and(|built| inputs.all(|input| modified(&input).is_some_and(|changed| changed < built)))
}

/// Replaces a file in one step, since another run may be reading it.
fn replace(path: PathBuf, bytes: &[u8]) -> Result<()> {
    let mut file = tempfile::Builder::new()
        .make_in(path.parent().unwrap_or(&path), |name| fs::File::create_new(name))?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}

/// LTO has put all of the runtime in one object. The archive's others are `compiler_builtins`.
fn own_object(archive: &[u8]) -> Result<&[u8]> {
    let mut members = ArchiveFile::parse(archive)?.members().flatten();
    let own = members.find(|member| member.name().starts_with(b"baremeter_runtime"));
    Ok(own.context("the runtime's archive has no object of its own")?.data(archive)?)
}

/// Brings [`IMAGE`], [`MONITOR`], [`PLUGIN`] and [`RUNTIME`] in the folder `out` up to date.
pub fn build(checkout: &Path, out: &Path) -> Result<()> {
    build_for(None, checkout, out)
}

/// The same, with the plugin for another `host` than this machine if one is given.
pub fn build_for(host: Option<&str>, checkout: &Path, out: &Path) -> Result<()> {
    let stamp = out.join("stamp");
    if is_fresh(checkout, &stamp) {
        return Ok(());
    }
    let started = SystemTime::now();
    let target = Toolchain::find()?.target(SOFT_FLOAT)?;
    tell!("Building the firmware and the modelled PMU.");
    let mut firmware = target.cargo("build", ERRATA);
    let mut plugin = cargo();
    firmware.args(["--profile", "firmware", "--bins", "-p", "baremeter-firmware", "-p", "baremeter-monitor"]);
    plugin.args(["build", "--profile", "plugin", "-p", "baremeter-plugin"]);
    plugin.args(host.into_iter().flat_map(|host| ["--target", host]));
    let mut runtime = target.cargo("rustc", ERRATA);
    runtime.args(["--profile", "runtime", "--crate-type", "staticlib", "-p", "baremeter-runtime"]);
    for command in [&mut firmware, &mut plugin, &mut runtime] {
        commands::build(command.args(["--locked", "--target-dir"]).arg(out).current_dir(checkout))?;
    }
    for (binary, name) in [("firmware", IMAGE), ("monitor", MONITOR)] {
        let elf = fs::read(out.join(SOFT_FLOAT).join("firmware").join(binary))?;
        let sections = sections(&object::File::parse(&*elf)?)?;
        replace(
            out.join(name),
            &flatten(&sections, sections.iter().map(|section| section.address).min().unwrap_or(0)),
        )?;
    }
    replace(
        out.join(RUNTIME),
        own_object(&fs::read(out.join(SOFT_FLOAT).join("runtime/libbaremeter_runtime.a"))?)?,
    )?;
    let library = format!("plugin/{}baremeter_plugin{}", consts::DLL_PREFIX, consts::DLL_SUFFIX);
    replace(out.join(PLUGIN), &fs::read(out.join(host.unwrap_or_default()).join(library))?)?;
    Ok(fs::File::create(stamp)?.set_modified(started)?)
}

/// Brings [`UEFI_LOADER`] in the folder `out` up to date. Few runs need it, so [`build`] leaves it out.
pub fn build_uefi_loader(checkout: &Path, out: &Path) -> Result<()> {
    let stamp = out.join("uefi-stamp");
    if is_fresh(checkout, &stamp) {
        return Ok(());
    }
    let started = SystemTime::now();
    // With the firmware's target, flags and folder, the crates that both use are compiled once.
    let mut loader = Toolchain::find()?.target(SOFT_FLOAT)?.cargo("build", ERRATA);
    tell!("Building the UEFI loader.");
    loader.args(["--profile", "firmware", "--bins", "-p", "baremeter-uefi", "--locked", "--target-dir"]);
    commands::build(loader.arg(out).current_dir(checkout))?;
    replace(out.join(UEFI_LOADER), &fs::read(out.join(SOFT_FLOAT).join("firmware/loader"))?)?;
    Ok(fs::File::create(stamp)?.set_modified(started)?)
}
