//! A folder on a card: finds files as FAT does, in any letter case, and changes them with care.

use crate::{
    files::{self, Replacement},
    process,
};
use baremeter_protocol::{bad, input::BadInput};
use std::{
    fs, io,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};
use walkdir::WalkDir;

const MAX_FILE: u64 = 4 << 20;

#[derive(Clone, PartialEq)]
pub struct Folder(pub PathBuf);

pub fn read_if_there(path: &Path) -> Result<Option<Vec<u8>>, BadInput> {
    path.exists().then(|| files::read(path, MAX_FILE)).transpose()
}

impl Folder {
    pub fn names(&self) -> impl Iterator<Item = String> + use<> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name().to_string_lossy().into())
    }

    /// The path of a file in it, in the letter case that the file has there. A leading `/` is ignored.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        relative.as_ref().iter().filter(|part| *part != "/").fold(self.0.clone(), |folder, part| {
            let as_spelt = folder.join(part);
            let in_another_case = Self(folder.clone()).names().find(|name| part.eq_ignore_ascii_case(name));
            in_another_case.filter(|_| !as_spelt.exists()).map_or(as_spelt, |name| folder.join(name))
        })
    }

    pub fn inner(&self, relative: &str) -> Self {
        Self(self.path(relative))
    }

    /// Whether it has a file of this name, which may end in `*`.
    pub fn has(&self, pattern: &str) -> bool {
        let Some(start) = pattern.strip_suffix('*') else { return self.path(pattern).exists() };
        let (folder, start) = start.rsplit_once('/').unwrap_or(("", start));
        self.inner(folder).names().any(|name| name.to_lowercase().starts_with(&start.to_lowercase()))
    }

    /// The files in it and in its folders, down to this depth. Links are not followed.
    pub fn files(&self, depth: usize) -> impl Iterator<Item = PathBuf> + use<> {
        let entries = WalkDir::new(&self.0).max_depth(depth).same_file_system(true).into_iter().flatten();
        entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path)
    }

    /// A configuration file's text, which is empty if there is no such file.
    pub fn text(&self, relative: &str) -> Result<String, BadInput> {
        let path = self.path(relative);
        text_of(&read_if_there(&path)?.unwrap_or_default(), &path)
    }

    pub fn is_mount_point(&self) -> bool {
        let device = |path: &Path| fs::metadata(path).ok().map(|metadata| metadata.dev());
        device(&self.0) != device(&self.0.join(".."))
    }

    pub fn is_blank(&self) -> bool {
        self.names().all(|name| name.starts_with('.') || name == "lost+found")
    }

    /// The root of its partition, if it is that partition's `/boot`.
    pub fn above_boot(&self) -> Option<Self> {
        let real =
            fs::canonicalize(&self.0).ok().filter(|real| real.ends_with("boot") && !self.is_mount_point())?;
        Some(Self(real.parent()?.into()))
    }

    /// Removes up to `count` of the folders between this one and a file that has gone, innermost first.
    pub fn remove_folders_above(&self, file: &Path, count: usize) {
        for folder in file.ancestors().skip(1).take(count).take_while(|folder| *folder != self.0) {
            // It fails, as it should, on a folder that holds anything else.
            fs::remove_dir(folder).ok();
        }
    }

    /// Refuses a path that a link leads out of this folder: on a mounted card, `/etc` is this machine's.
    pub fn check_inside(&self, path: &Path) -> Result<(), BadInput> {
        let existing = path.ancestors().find(|part| part.symlink_metadata().is_ok()).unwrap_or(&self.0);
        match (fs::canonicalize(existing), fs::canonicalize(&self.0)) {
            (Ok(real), Ok(root)) if real.starts_with(&root) => Ok(()),
            _ => Err(bad!("{} is a link that leads out of {}", existing.display(), self.0.display())),
        }
    }
}

/// Refuses what a boot loader does not read as text.
pub fn text_of(bytes: &[u8], path: &Path) -> Result<String, BadInput> {
    if bytes.contains(&0) {
        return Err(bad!(
            "{} has zero bytes, where a boot loader stops reading; save it as ASCII",
            path.display()
        ));
    }
    Ok(encoding_rs::UTF_8.decode(bytes).0.into_owned())
}

/// The folders that have to be made for a file, innermost first.
pub fn missing_folders(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().skip(1).take_while(|folder| !folder.exists())
}

fn stage(path: &Path, bytes: &[u8]) -> io::Result<Replacement> {
    let new = Replacement::of(path)?;
    new.fill(bytes)?;
    Ok(new)
}

/// Writes all of these files or, if the card is full or locked, none. They appear in this order.
pub fn write_all(contents: &[(PathBuf, Vec<u8>)]) -> Result<(), BadInput> {
    process::uninterrupted(|| {
        let made: Vec<&Path> = contents.iter().flat_map(|(path, _)| missing_folders(path)).collect();
        let staged =
            contents.iter().map(|(path, bytes)| stage(path, bytes).map_err(files::cannot_write(path)));
        let staged = staged.collect::<Result<Vec<_>, _>>();
        if staged.is_err() {
            for folder in &made {
                fs::remove_dir(folder).ok();
            }
        }
        for new in staged? {
            let path = new.target.clone();
            let rename = || {
                new.commit()?;
                // Cards get pulled out.
                fs::File::open(path.parent().unwrap_or(&path))?.sync_all()
            };
            rename().map_err(files::cannot_write(&path))?;
        }
        Ok(())
    })
}

/// Makes a file shorter where it is, which needs no free space.
pub fn shorten(path: &Path, old: &[u8], new: &[u8]) -> Result<(), BadInput> {
    let same = old.iter().zip(new).take_while(|(old, new)| old == new).count();
    let write = || {
        let file = fs::File::options().write(true).open(path)?;
        file.write_all_at(&new[same..], same as u64)?;
        file.set_len(new.len() as u64)?;
        file.sync_all()
    };
    process::uninterrupted(write).map_err(files::cannot_write(path))
}
