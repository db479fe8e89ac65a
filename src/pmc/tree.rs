//! The console's file tree: what each path names. Holds no counts.

use alloc::{format, string::String, vec, vec::Vec};
use baremeter_pmu::driver::Counter;
use baremeter_protocol::input::BadInput;

/// The pmc device's own name.
pub const DEVICE: &str = "#ε";
const DEVICES: &str = "/sys/bus/event_source/devices";
const MAX_BINDS: usize = 8;

/// A file. Cores are numbered as in the device tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum File {
    /// `ctrdesc` of one core, or of the first.
    Description(usize),
    Count(usize, Counter),
    Control(usize, Counter),
    Rdpmc,
}

/// A core that is running, as the tree shows it.
pub struct CoreEntry {
    pub number: usize,
    pub cpu: String,
    pub counters: Vec<Counter>,
}

pub struct Tree {
    cores: Vec<CoreEntry>,
    /// Where the device is bound.
    binds: Vec<String>,
}

/// A name in a directory, and its file unless it is a directory.
type DirectoryEntry = (String, Option<File>);

/// Resolves `.`, `..` and repeated slashes; the result has no slash at either end.
fn normalise(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            name => parts.push(name),
        }
    }
    parts.join("/")
}

/// What is left of `path` below the directory `top`.
fn below<'a>(path: &'a str, top: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(top)?;
    if rest.is_empty() || top.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

impl Tree {
    pub fn new(cores: Vec<CoreEntry>) -> Self {
        Self { cores, binds: vec!["dev".into()] }
    }

    /// Makes the device appear at `directory` too.
    pub fn bind(&mut self, source: &str, directory: &str) -> Result<(), BadInput> {
        if source != DEVICE {
            return Err(bad!("only '{DEVICE}' can be bound, not {source}"));
        }
        let path = normalise(directory);
        if self.binds.contains(&path) {
            return Ok(());
        }
        let overlaps = |taken: &str| below(&path, taken).or(below(taken, &path)).is_some();
        if ["sys", DEVICE].into_iter().chain(self.binds.iter().map(String::as_str)).any(overlaps) {
            return Err(bad!("cannot bind at {directory}: it would hide other files"));
        }
        if self.binds.len() == MAX_BINDS {
            return Err(bad!("the device is bound {MAX_BINDS} times, which is the limit"));
        }
        self.binds.push(path);
        Ok(())
    }

    /// One directory called `cpu`, or one for each kind of core.
    fn pmu_directories(&self) -> Vec<String> {
        let mixed = self.cores.iter().any(|core| core.cpu != self.cores[0].cpu);
        let kinds =
            self.cores.iter().filter(|_| mixed).map(|core| format!("cpu_{}", core.cpu.replace('-', "_")));
        ["cpu".into()]
            .into_iter()
            .chain(kinds)
            .map(|name: String| format!("{}/{name}", &DEVICES[1..]))
            .collect()
    }

    fn device_entries(&self, directory: &str) -> Option<Vec<DirectoryEntry>> {
        let name = |core: &CoreEntry| format!("core{:04}", core.number);
        let description = |core: &CoreEntry| ("ctrdesc".into(), Some(File::Description(core.number)));
        if directory.is_empty() {
            let cores = self.cores.iter().map(|core| (name(core), None));
            return Some(self.cores.first().map(description).into_iter().chain(cores).collect());
        }
        let core = self.cores.iter().find(|core| name(core) == directory)?;
        let files = core.counters.iter().flat_map(|&counter| {
            let count = (format!("ctr{:02}", counter.index()), Some(File::Count(core.number, counter)));
            let control = (format!("{}ctl", count.0), Some(File::Control(core.number, counter)));
            [count, control]
        });
        Some([description(core)].into_iter().chain(files).collect())
    }

    /// The entries of a normalised directory, if there is one.
    fn entries(&self, directory: &str) -> Option<Vec<DirectoryEntry>> {
        let mut mounts = self.binds.iter().map(String::as_str).chain([DEVICE]);
        if let Some(inner) = mounts.find_map(|mount| below(directory, mount)) {
            return self.device_entries(inner);
        }
        let pmus = self.pmu_directories();
        if pmus.iter().any(|pmu| pmu == directory) {
            return Some(vec![("rdpmc".into(), Some(File::Rdpmc))]);
        }
        let mut entries = Vec::new();
        for rest in self.binds.iter().chain(&pmus).filter_map(|leaf| below(leaf, directory)) {
            let entry = (rest.split_once('/').map_or(rest, |(name, _)| name).into(), None);
            if !entries.contains(&entry) {
                entries.push(entry);
            }
        }
        (!entries.is_empty()).then_some(entries)
    }

    /// The entry at a normalised path. An error blames the first part that is wrong.
    fn entry(&self, path: &str) -> Result<DirectoryEntry, BadInput> {
        // The longest start of the path that is a directory. The root always is one.
        let splits = path.rmatch_indices('/').map(|(at, _)| (&path[..at], &path[at + 1..]));
        let mut directories = splits
            .chain([("", path)])
            .filter_map(|(parent, rest)| Some((parent, rest, self.entries(parent)?)));
        let (parent, rest, entries) = directories.next().unwrap_or_default();
        let name = rest.split('/').next().unwrap_or(rest);
        match entries.iter().find(|entry| entry.0 == name) {
            Some(entry) if name == rest => Ok(entry.clone()),
            Some(_) => Err(bad!("{name} is not a directory")),
            None => Err(BadInput::unknown(
                &format!("file in /{parent}"),
                name,
                entries.iter().map(|entry| entry.0.as_str()),
            )),
        }
    }

    pub fn file(&self, path: &str) -> Result<File, BadInput> {
        let normal = normalise(path);
        let file = if self.entries(&normal).is_some() { None } else { self.entry(&normal)?.1 };
        file.ok_or_else(|| bad!("{path} is a directory"))
    }

    /// The names in a directory, or a file's own name.
    pub fn list(&self, path: &str) -> Result<Vec<String>, BadInput> {
        let path = normalise(path);
        let entries = self.entries(&path).map_or_else(|| self.entry(&path).map(|entry| vec![entry]), Ok)?;
        Ok(entries.into_iter().map(|entry| entry.0).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn tree(cpus: &[&str]) -> Tree {
        let counters = vec![Counter::event(0).unwrap(), Counter::CYCLES];
        let core = |(number, cpu): (usize, &&str)| CoreEntry {
            number,
            cpu: (*cpu).into(),
            counters: counters.clone(),
        };
        Tree::new(cpus.iter().enumerate().map(core).collect())
    }

    #[test]
    fn the_device_shows_at_its_own_name_and_wherever_it_is_bound() {
        let mut tree = tree(&["a", "a"]);
        tree.bind("#ε", "/mnt/pmc").unwrap();
        for top in ["#ε", "/dev", "/mnt//pmc/", "/sys/../dev"] {
            assert_eq!(tree.file(&format!("{top}/core0001/ctr31ctl")), Ok(File::Control(1, Counter::CYCLES)));
        }
        assert_eq!(tree.list("/").unwrap(), ["dev", "mnt", "sys"]);
        assert_eq!(tree.list("/dev").unwrap(), ["ctrdesc", "core0000", "core0001"]);
        assert!(tree.bind("#ε", "/sys/bus").is_err());
    }

    #[test]
    fn each_kind_of_core_has_a_folder_and_all_show_the_one_rdpmc() {
        assert_eq!(tree(&["cortex-a53"; 2]).list(DEVICES).unwrap(), ["cpu"]);
        let mixed = tree(&["cortex-a53", "cortex-a53", "cortex-a72"]);
        let kinds = mixed.list(DEVICES).unwrap();
        assert_eq!(kinds, ["cpu", "cpu_cortex_a53", "cpu_cortex_a72"]);
        for kind in kinds {
            assert_eq!(mixed.file(&format!("{DEVICES}/{kind}/rdpmc")), Ok(File::Rdpmc));
        }
    }

    #[test]
    fn a_wrong_path_is_blamed_on_its_first_wrong_part() {
        let error = bad!("no file in /dev named core0002; did you mean core0000?");
        assert_eq!(tree(&["a"]).file("/dev/core0002/ctr00"), Err(error));
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn whatever_opens_as_a_file_lists_as_one_name(path in "(/|dev|#ε|core0000|ctr00|ctl|\\.\\.|é){0,9}") {
            let tree = tree(&["a"]);
            let listed = tree.list(&path);
            prop_assert!(tree.file(&path).is_err() || listed.is_ok_and(|names| names.len() == 1));
        }
    }
}
