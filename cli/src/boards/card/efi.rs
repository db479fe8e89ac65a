//! Puts our UEFI application on an EFI partition or a USB stick, and takes it off again.
//!
//! It is one file. No other file is changed, and neither are the machine's boot entries.

use super::{
    folder::{self, Folder},
    open,
};
use crate::{boards::application::Application, files};
use baremeter_protocol::{bad, input::BadInput};
use nix::sys::statfs::statfs;
use std::{
    fs,
    path::{Path, PathBuf},
};

/// What UEFI starts from a disk for which it has no boot entry.
const DEFAULT_LOADER: &str = "EFI/BOOT/BOOTAA64.EFI";
/// Ours on a partition that has another boot loader.
const BESIDE_OTHERS: &str = "EFI/baremeter/baremeter.efi";
/// As deep as `EFI/Microsoft/Boot/bootmgfw.efi`, and one more.
const SEARCH_DEPTH: usize = 4;

/// How the user boots what has been installed.
pub enum Installed {
    /// By booting from the disk.
    AsDefault,
    /// By choosing this file, whose path is written as UEFI writes it.
    BesideOthers(String),
}

fn is_ours(path: &Path) -> bool {
    Application::folders_made_for(path).is_some()
}

fn is_ours_or_absent(path: &Path) -> bool {
    path.symlink_metadata().is_err() || is_ours(path)
}

#[cfg(target_os = "linux")]
fn is_on_fat(path: &Path) -> bool {
    statfs(path).is_ok_and(|found| found.filesystem_type() == nix::sys::statfs::MSDOS_SUPER_MAGIC)
}

#[cfg(not(target_os = "linux"))]
fn is_on_fat(path: &Path) -> bool {
    statfs(path).is_ok_and(|found| found.filesystem_type_name() == "msdos")
}

fn check_is_efi_partition(root: &Folder) -> Result<(), BadInput> {
    let efi = root.inner("EFI");
    let name = root.0.display();
    if !efi.0.is_dir() {
        if root.is_mount_point() && is_on_fat(&root.0) {
            return Ok(());
        }
        return Err(bad!(
            "{name} is not an EFI partition: it has no folder EFI, and is not the top of a FAT file system"
        ));
    }
    // Linux mounts the partition on /boot/efi, which makes /boot look like one.
    if efi.is_mount_point() || efi.path("EFI").is_dir() {
        return Err(bad!("{name} is not an EFI partition, but {} seems to be one", efi.0.display()));
    }
    Ok(())
}

/// Even where the default loader's place is free, a file there could be started instead of another system.
fn has_other_loader(root: &Folder) -> bool {
    let is_application =
        |path: &PathBuf| path.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("efi"));
    !is_ours_or_absent(&root.path(DEFAULT_LOADER))
        || root.inner("EFI").files(SEARCH_DEPTH).filter(is_application).any(|path| !is_ours(&path))
}

/// Writes the application as the default loader into a folder that need not be a partition. Returns its path.
pub fn write_image(root: &Path, application: &Application) -> Result<PathBuf, BadInput> {
    let path = Folder(root.into()).path(DEFAULT_LOADER);
    if !is_ours_or_absent(&path) {
        let path = path.display();
        return Err(bad!(
            "{path} exists and is not ours; use an empty folder, or `flash --to` to add ours beside it"
        ));
    }
    files::write(&path, application.file(Application::folders_made_for(&path).unwrap_or(0)))?;
    Ok(path)
}

/// The application for `path`, with the note that undoing needs. An earlier flash's note still holds.
fn file_for(path: PathBuf, application: &Application) -> (PathBuf, Vec<u8>) {
    let folders =
        Application::folders_made_for(&path).unwrap_or(folder::missing_folders(&path).count() as u8);
    (path, application.file(folders))
}

/// Leaves the application on the partition, or says what is in the way and changes nothing.
pub fn install(root: &Path, application: &Application) -> Result<Installed, BadInput> {
    let root = open(root)?;
    check_is_efi_partition(&root)?;
    let default = root.path(DEFAULT_LOADER);
    let beside = root.path(BESIDE_OTHERS);
    // A boot entry may name what an earlier flash has left, so that is renewed where it is.
    let mut paths: Vec<PathBuf> =
        [&default, &beside].into_iter().filter(|path| is_ours(path)).cloned().collect();
    if paths.is_empty() {
        paths.push(if has_other_loader(&root) { beside } else { default.clone() });
    }
    for path in &paths {
        root.check_inside(path)?;
        if !is_ours_or_absent(path) {
            return Err(bad!(
                "{} is not baremeter's, so it is left alone; move it away first",
                path.display()
            ));
        }
    }
    let installed = if paths[0] == default {
        Installed::AsDefault
    } else {
        Installed::BesideOthers(format!("/{BESIDE_OTHERS}").replace('/', "\\"))
    };
    let contents: Vec<_> = paths.into_iter().map(|path| file_for(path, application)).collect();
    folder::write_all(&contents)?;
    Ok(installed)
}

/// The applications of ours on a partition.
pub(super) fn installed_on(root: &Folder) -> Vec<PathBuf> {
    let paths = [DEFAULT_LOADER, BESIDE_OTHERS].map(|path| root.path(path));
    paths.into_iter().filter(|path| is_ours(path) && root.check_inside(path).is_ok()).collect()
}

/// Removes one of those, and the folders that were made for it.
pub(super) fn remove(root: &Folder, path: &Path) -> Result<(), BadInput> {
    let folders = Application::folders_made_for(path).unwrap_or(0);
    fs::remove_file(path).map_err(files::cannot_write(path))?;
    root.remove_folders_above(path, folders.into());
    Ok(())
}
