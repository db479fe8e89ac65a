//! The files that users name, and standard output. A file that cannot be used is bad input.

use crate::process;
use anyhow::{Context, Result};
use baremeter_protocol::{
    bad,
    input::{BadInput, Size},
};
use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::{MetadataExt, fchown},
    path::{Component, Path, PathBuf},
};
use tempfile::NamedTempFile;

pub fn cannot_read(path: &Path) -> impl Fn(io::Error) -> BadInput {
    move |error| bad!("cannot read {}: {error}", path.display())
}

pub fn cannot_write(path: &Path) -> impl Fn(io::Error) -> BadInput {
    move |error| bad!("cannot write {}: {error}", path.display())
}

/// The bytes of a file of at most `limit` bytes.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>, BadInput> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(cannot_read(path))?;
    if bytes.len() as u64 > limit {
        return Err(bad!("{} is larger than the limit of {}", path.display(), Size(limit)));
    }
    Ok(bytes)
}

pub fn read_text(path: &Path, limit: u64) -> Result<String, BadInput> {
    Ok(encoding_rs::UTF_8.decode(&read(path, limit)?).0.into_owned())
}

/// Creates a file, and the folders above it.
pub fn create(path: &Path) -> Result<File, BadInput> {
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| File::create(path))
        .map_err(cannot_write(path))
}

/// A new file beside the one that it is to replace. Until [`Self::commit`], a full disk costs nothing.
pub struct Replacement {
    file: NamedTempFile,
    /// With links followed, so that a link stays a link.
    pub target: PathBuf,
}

impl Replacement {
    pub fn of(path: &Path) -> io::Result<Self> {
        let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = target.parent().unwrap_or(&target);
        fs::create_dir_all(folder)?;
        let file = tempfile::Builder::new().make_in(folder, |name| File::create_new(name))?;
        if let Ok(old) = fs::metadata(&target) {
            // FAT has neither to set.
            file.as_file().set_permissions(old.permissions()).ok();
            fchown(file.as_file(), Some(old.uid()), Some(old.gid())).ok();
        }
        Ok(Self { file, target })
    }

    /// `None` if the path is to be written directly: it is a device, a pipe, or a stream such as
    /// `/dev/stdout`, or its folder takes no new file.
    pub fn if_possible(path: &Path) -> io::Result<Option<Self>> {
        let is_stream = path.is_symlink() && (path.starts_with("/dev") || path.starts_with("/proc"));
        if is_stream || (!path.is_file() && path.symlink_metadata().is_ok()) {
            return Ok(None);
        }
        if path.exists() {
            File::options().write(true).open(path)?; // A rename would replace a read-only file too.
        }
        match Self::of(path) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(None),
            other => other.map(Some),
        }
    }

    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    /// Writes all of its bytes. Some file systems report a full disk only when they are synchronised.
    pub fn fill(&self, bytes: &[u8]) -> io::Result<()> {
        self.file().write_all(bytes)?;
        self.file().sync_all()
    }

    pub fn commit(self) -> io::Result<()> {
        match self.file.persist(&self.target) {
            // The old file is a mount point, as one that is lent to a container is.
            Err(failed) if failed.error.kind() == io::ErrorKind::ResourceBusy => {
                fs::copy(failed.file.path(), &self.target).map(drop)
            }
            other => Ok(other.map(drop)?),
        }
    }
}

/// Writes a file whole, or leaves the old one. A signal waits until then.
pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<(), BadInput> {
    process::uninterrupted(|| match Replacement::if_possible(path).map_err(cannot_write(path))? {
        Some(new) => new.fill(bytes.as_ref()).and_then(|()| new.commit()).map_err(cannot_write(path)),
        None => create(path)?.write_all(bytes.as_ref()).map_err(cannot_write(path)),
    })
}

/// Refuses to replace a file that the user may have edited, unless it is empty.
pub fn ensure_unused(path: &Path) -> Result<(), BadInput> {
    if path.metadata().is_ok_and(|old| old.len() > 0) {
        return Err(bad!(
            "{} exists, and may hold your changes; remove it or give another name",
            path.display()
        ));
    }
    Ok(())
}

/// Which file a path names, however it is spelt and whether or not the file exists yet.
#[derive(PartialEq)]
enum Identity {
    Existing { device: u64, inode: u64 },
    Planned(PathBuf),
}

/// `None` for a device or a pipe, which can take any number of outputs.
fn identity(path: &Path) -> Option<Identity> {
    if let Ok(found) = fs::metadata(path) {
        return found.is_file().then(|| Identity::Existing { device: found.dev(), inode: found.ino() });
    }
    let mut planned = PathBuf::new();
    for part in std::path::absolute(path).ok()?.components() {
        match part {
            Component::ParentDir => drop(planned.pop()),
            _ => planned.push(part),
        }
        // The second follows a link to a file that is still to be made.
        let target = fs::canonicalize(&planned)
            .or_else(|_| fs::read_link(&planned).map(|to| planned.with_file_name("").join(to)));
        planned = target.unwrap_or(planned);
    }
    Some(Identity::Planned(planned))
}

/// Refuses an output that would overwrite another, an input, or what looks like someone's source:
/// an option whose file name was forgotten takes the next word, which is often a kernel.
pub fn keep_apart(outputs: &[&Path], inputs: &[PathBuf]) -> Result<(), BadInput> {
    const SOURCES: [&str; 13] =
        ["a", "c", "c++", "cc", "cpp", "cxx", "dtb", "h", "hpp", "o", "rs", "s", "toml"];
    for (index, output) in outputs.iter().enumerate() {
        let Some(own) = identity(output) else { continue };
        let name = output.display();
        let mut others = outputs[..index].iter().copied().chain(inputs.iter().map(PathBuf::as_path));
        if others.any(|other| identity(other).as_ref() == Some(&own)) {
            return Err(bad!("{name} would be overwritten; give the output another name"));
        }
        if output.exists()
            && output.extension().is_some_and(|own| SOURCES.iter().any(|kind| own.eq_ignore_ascii_case(kind)))
        {
            return Err(bad!(
                "{name} would be overwritten, and it looks like an input; is an output's name missing before it?"
            ));
        }
    }
    Ok(())
}

/// Prints results. A reader that has gone, as `head` does, is no error.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write to standard output")
        }
        _ => Ok(()),
    }
}
