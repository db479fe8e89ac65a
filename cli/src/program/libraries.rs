//! Finds a dynamic program's loader and libraries on the host, where the loader would find them on its target.

use super::elf::Elf;
use baremeter_protocol::{bad, input::BadInput};
use baremeter_setup::output;
use std::{
    env, fs,
    path::{Component, Path, PathBuf},
    process::Command,
};

/// Where Debian, Fedora and Alpine keep libraries, and Debian's cross toolchains under their sysroot.
const FOLDERS: [&str; 8] = [
    "/lib/aarch64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/lib64",
    "/usr/lib64",
    "/lib",
    "/usr/lib",
    "/usr/local/lib",
    "/usr/lib/aarch64-linux-musl",
];
/// Linux gives up on a path after as many.
const MAX_LINKS: usize = 40;
const MAX_LIBRARIES: usize = 200;

/// A shared library, with the name that it was asked for by.
pub struct Library {
    pub name: String,
    pub elf: Elf,
}

pub struct Libraries {
    pub loader: Elf,
    pub all: Vec<Library>,
}

/// `path` as a process sees it whose root is `root`: an absolute symbolic link starts from there again.
fn inside(root: &Path, path: &Path) -> Option<PathBuf> {
    let mut found = PathBuf::new();
    let mut rest = path.to_owned();
    let mut links = 0;
    while let Some(first) = rest.components().next() {
        let tail: PathBuf = rest.components().skip(1).collect();
        match first {
            Component::RootDir => found.clear(),
            Component::ParentDir => drop(found.pop()),
            Component::Normal(name) => found.push(name),
            Component::CurDir | Component::Prefix(_) => {}
        }
        rest = tail;
        if let Ok(target) = fs::read_link(root.join(&found))
            && found.pop()
        {
            links = Some(links + 1).filter(|&links| links <= MAX_LINKS)?;
            rest = target.components().chain(rest.components()).collect();
        }
    }
    Some(root.join(found)).filter(|file| file.is_file())
}

/// Unpacked packages lack the link from `/lib` to `/usr/lib`.
fn loader_in(root: &Path, loader: &str) -> Option<PathBuf> {
    inside(root, loader.as_ref()).or_else(|| inside(root, format!("/usr/{loader}").as_ref()))
}

/// The first of the usual sysroots that has this loader.
fn usual_sysroot(loader: &str) -> Option<PathBuf> {
    let own = (env::consts::ARCH == "aarch64").then(|| PathBuf::from("/"));
    let of_compiler =
        || output(Command::new("aarch64-linux-gnu-gcc").arg("-print-sysroot")).ok().map(PathBuf::from);
    let others = ["/usr/aarch64-linux-gnu".into(), "/".into()]
        .into_iter()
        .chain(std::iter::once_with(of_compiler).flatten());
    own.into_iter().chain(others).find(|root| loader_in(root, loader).is_some())
}

struct Search<'a> {
    sysroot: &'a Path,
    /// From the program's `LD_LIBRARY_PATH`.
    library_path: &'a [&'a str],
}

impl Search<'_> {
    /// The files that `name` could be, in the loader's order. `askers` are the file that needs it, and the program.
    fn candidates(&self, name: &str, askers: [&Elf; 2]) -> Vec<PathBuf> {
        let mut paths: Vec<PathBuf> =
            self.library_path.iter().map(|folder| Path::new(folder).join(name)).collect();
        for asker in askers {
            let real = asker.path.canonicalize().unwrap_or_default();
            let origin = real.parent().unwrap_or(&real).to_string_lossy();
            for folder in &asker.run_path {
                paths.push(
                    Path::new(&folder.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin)).join(name),
                );
            }
        }
        if name.contains('/') {
            paths = vec![name.into()];
        }
        // A build system names its own folders, which lie on the host.
        let named = paths
            .into_iter()
            .flat_map(|path| [inside(self.sysroot, &path), Some(path).filter(|path| path.is_file())]);
        let usual = FOLDERS.iter().map(|folder| inside(self.sysroot, &Path::new(folder).join(name)));
        named.chain(usual).flatten().collect()
    }

    fn find(&self, name: &str, askers: [&Elf; 2]) -> Result<Elf, BadInput> {
        let mut first_error = None;
        // The loader too passes over a library for another machine.
        for path in self.candidates(name, askers) {
            match Elf::read(&path) {
                Ok(library) => return Ok(library),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        let asker = askers[0].path.display();
        Err(match first_error {
            Some(error) => bad!("{asker} needs {name}, and {error}"),
            None => bad!(
                "{asker} needs the library {name}, which is not in {}; see --sysroot, or --env LD_LIBRARY_PATH=FOLDER",
                self.sysroot.display()
            ),
        })
    }
}

impl Libraries {
    /// `None` for a static program.
    pub fn of(
        program: &Elf,
        sysroot: Option<&Path>,
        library_path: &[&str],
    ) -> Result<Option<Self>, BadInput> {
        let Some(loader) = &program.loader else { return Ok(None) };
        let missing = |place: &str| {
            bad!(
                "{} needs the loader {loader}, which is not {place}; see --sysroot, or link it with -static",
                program.path.display()
            )
        };
        let sysroot = match sysroot {
            Some(given) => given.to_owned(),
            None => usual_sysroot(loader).ok_or_else(|| missing("in any cross toolchain here"))?,
        };
        let path =
            loader_in(&sysroot, loader).ok_or_else(|| missing(&format!("in {}", sysroot.display())))?;
        let mut libraries = Self { loader: Elf::read(&path)?, all: Vec::new() };
        let search = Search { sysroot: &sysroot, library_path };
        // The loader of musl is its C library too.
        let is_loader = |name: &str| {
            loader.ends_with(&format!("/{name}")) || (loader.contains("musl") && name.starts_with("libc."))
        };
        let mut next = 0;
        while next <= libraries.all.len() {
            let asker = next.checked_sub(1).map_or(program, |index| &libraries.all[index].elf);
            let mut found: Vec<Library> = Vec::new();
            for name in &asker.needed {
                if is_loader(name) || libraries.all.iter().chain(&found).any(|known| known.name == *name) {
                    continue;
                }
                if libraries.all.len() + found.len() == MAX_LIBRARIES {
                    return Err(bad!("{} needs more than {MAX_LIBRARIES} libraries", program.path.display()));
                }
                found.push(Library { name: name.clone(), elf: search.find(name, [asker, program])? });
            }
            libraries.all.extend(found);
            next += 1;
        }
        Ok(Some(libraries))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    #[test]
    fn a_link_in_a_sysroot_never_leads_out_of_it() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        fs::create_dir_all(at("usr/lib")).unwrap();
        fs::write(at("usr/lib/real"), "").unwrap();
        for (link, target) in [
            ("lib", "usr/lib"),
            ("usr/lib/a", "/lib/b"),
            ("usr/lib/b", "../../../lib/real"),
            ("loop", "/loop"),
            ("out", "/bin/sh"),
        ] {
            symlink(target, at(link)).unwrap();
        }
        let found = ["/lib/a", "/loop", "/out"].map(|path| inside(root.path(), path.as_ref()));
        assert_eq!(found, [Some(at("usr/lib/real")), None, None]);
    }
}
