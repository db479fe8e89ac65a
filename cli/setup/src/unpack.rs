//! Puts Debian's QEMU in the cache folder, where it cannot conflict with an installed package.

use crate::{cache_folder, install::QEMU, run};
use anyhow::Result;
use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Command, Stdio},
};

/// Starts QEMU with the libraries that were unpacked beside it.
const LAUNCHER: &str = r#"#!/bin/sh
tree=${0%/*}/tree
for libraries in "$tree"/usr/lib/*-linux-gnu "$tree"/lib/*-linux-gnu; do
    export LD_LIBRARY_PATH="$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
done
exec "$tree/usr/bin/qemu-system-aarch64" "$@"
"#;

/// The program to start, which exists once [`qemu`] has succeeded.
pub fn launcher() -> Result<PathBuf> {
    Ok(cache_folder()?.join("qemu").join(QEMU))
}

/// Downloads and unpacks QEMU's package and those that it needs. That takes no privilege.
pub fn qemu(packages: &[String]) -> Result<()> {
    let cache = cache_folder()?;
    fs::create_dir_all(&cache)?;
    let downloads = tempfile::tempdir_in(&cache)?;
    let unpacked = tempfile::tempdir_in(&cache)?;
    let mut download = Command::new("apt-get");
    run(download.arg("download").args(packages).current_dir(&downloads).stdin(Stdio::null()))?;
    for package in fs::read_dir(&downloads)? {
        run(Command::new("dpkg-deb")
            .arg("--extract")
            .arg(package?.path())
            .arg(unpacked.path().join("tree")))?;
    }
    let script = unpacked.path().join(QEMU);
    fs::write(&script, LAUNCHER)?;
    fs::set_permissions(script, fs::Permissions::from_mode(0o755))?;
    // In one step, so that no run finds half of it. That fails if another run has been quicker.
    match fs::rename(&unpacked, cache.join("qemu")) {
        Err(error) if !launcher()?.exists() => Err(error.into()),
        _ => Ok(()),
    }
}
