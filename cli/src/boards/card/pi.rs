//! Reads `config.txt` as a Raspberry Pi's boot firmware does, and works out what our block must say.
//! The rules are those of Raspberry Pi's "config.txt" and "Legacy config.txt options" pages.

use super::{IMAGE, folder::Folder};
use crate::boards::{
    Board,
    tree::{Handling, Tree},
};
use baremeter_protocol::{bad, input::BadInput};
use std::{collections::BTreeMap, path::Path};

const MAX_INCLUDES: usize = 32;
/// Settings that would stop or silence our firmware, and the value that the block gives each instead.
const OVERRIDES: [(&str, &str); 6] = [
    ("kernel_old", "0"),
    ("kernel_address", "0x200000"),
    ("disable_commandline_tags", "0"),
    ("enable_gic", "1"),
    ("init_uart_baud", "115200"),
    ("kernel_watchdog_timeout", "0"),
];
/// A Pi loads a kernel at one of these, depending on the model and the age of its boot firmware.
const LOAD_ADDRESSES: [u64; 2] = [0x8_0000, 0x20_0000];
/// The firmware's 104 MiB, and the least that the GPU takes.
const LEAST_MEMORY_MIB: u64 = 192;

#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Applies {
    No,
    /// It depends on what the card does not show, such as a serial number or a GPIO pin.
    Perhaps,
    Yes,
}

struct Setting {
    name: String,
    value: String,
    applies: Applies,
    /// The file, the line and its text, for a message.
    place: String,
}

/// Reads files one after the other, since filters last across an `include`.
struct Reader<'a> {
    board: &'a Board,
    folder: &'a Folder,
    /// A filter replaces the last one of its kind, and holds together with those of other kinds.
    filters: BTreeMap<&'static str, Applies>,
    settings: Vec<Setting>,
    includes: usize,
}

impl Reader<'_> {
    fn filter(&mut self, filter: &str) {
        let is_model = filter.starts_with("pi") || filter.starts_with("cm");
        let (kind, applies) = match (filter, self.board.pi_filters.iter().position(|own| own == filter)) {
            ("all", _) => return self.filters.clear(),
            ("none" | "tryboot", _) => ("never", Applies::No),
            (_, Some(0)) => ("model", Applies::Yes),
            (_, None) if is_model && !self.board.pi_filters.is_empty() => ("model", Applies::No),
            _ => (if is_model { "model" } else { "other" }, Applies::Perhaps),
        };
        self.filters.insert(kind, applies);
    }

    fn read(&mut self, file: &str, text: &str) -> Result<(), BadInput> {
        for (index, line) in text.lines().map(str::trim).enumerate().filter(|line| !line.1.starts_with('#')) {
            let applies = self.filters.values().copied().min().unwrap_or(Applies::Yes);
            let place = format!("{}, line {}: `{line}`", self.folder.path(file).display(), index + 1);
            let (name, value) = line.split_once(['=', ' ', '\t']).unwrap_or((line, ""));
            let name = name.to_lowercase();
            let value = value.split(" #").next().unwrap_or(value).trim_matches([' ', '\t', '=']);
            if let Some((filter, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
                self.filter(&filter.to_lowercase());
            } else if applies != Applies::No && name == "include" {
                self.includes += 1;
                if self.includes > MAX_INCLUDES {
                    return Err(bad!("{place} is past the limit of {MAX_INCLUDES} includes"));
                }
                self.read(value, &self.folder.text(value)?)?;
            } else if applies != Applies::No {
                self.settings.push(Setting { name, value: value.into(), applies, place });
            }
        }
        Ok(())
    }
}

struct Settings(Vec<Setting>);

fn number(text: &str) -> Option<u64> {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16)).ok()
}

impl Settings {
    fn read(board: &Board, folder: &Folder, file: &str, text: &str) -> Result<Self, BadInput> {
        let mut reader =
            Reader { board, folder, filters: BTreeMap::new(), settings: Vec::new(), includes: 0 };
        reader.read(file, text)?;
        Ok(Self(reader.settings))
    }

    /// Each setting of this name that may be the last word on it.
    fn in_force(&self, name: &str) -> Vec<&Setting> {
        let mut all: Vec<&Setting> = self.0.iter().filter(|setting| setting.name == name).collect();
        // These add up, where others replace one another.
        let adds_up = matches!(name, "dtparam" | "dtoverlay");
        let last_sure = all.iter().rposition(|setting| setting.applies == Applies::Yes && !adds_up);
        all.split_off(last_sure.unwrap_or(0))
    }

    fn refuse(&self, name: &str, is_in_the_way: impl Fn(&str) -> bool, why: &str) -> Result<(), BadInput> {
        match self.in_force(name).into_iter().find(|setting| is_in_the_way(&setting.value)) {
            Some(setting) => Err(bad!("{} {why}; put # before that line", setting.place)),
            None => Ok(()),
        }
    }

    /// The prefixes under which the Pi looks for a kernel and its tree, before it looks in the root.
    fn prefixes(&self) -> Vec<&str> {
        let upstream = self.in_force("upstream_kernel").iter().any(|setting| setting.value != "0");
        let named = self.in_force("os_prefix").into_iter().map(|setting| &*setting.value);
        named.chain(upstream.then_some("upstream/")).filter(|prefix| !prefix.is_empty()).collect()
    }

    /// Refuses what the block cannot take back.
    fn check(&self, firmware: &[u8], has: impl Fn(&str) -> bool) -> Result<(), BadInput> {
        let image_size = firmware[16..].first_chunk().map_or(0, |&field| u64::from_le_bytes(field));
        let ours = LOAD_ADDRESSES[0]..LOAD_ADDRESSES[1] + image_size;
        let is_low = |address: &str| number(address).is_some_and(|at| ours.contains(&at));
        let is_on = |list: &str, name: &str| {
            list.split(',')
                .any(|parameter| matches!(parameter.strip_prefix(name), Some("" | "=on" | "=1" | "=true")))
        };
        let starts_a_kernel =
            |stub: &str| stub.is_empty() || stub.contains("armstub8") || stub.contains("bl31");
        self.refuse("armstub", |stub| !starts_a_kernel(stub), "runs first, and may never start a kernel")?;
        self.refuse("boot_ramdisk", |value| value != "0", "boots what is in boot.img instead")?;
        self.refuse("device_tree", str::is_empty, "leaves the firmware without a device tree")?;
        self.refuse("device_tree", |file| !has(file), "names a device tree that is not on the card")?;
        self.refuse("device_tree_address", is_low, "loads the device tree where the firmware is")?;
        let is_over_code = |address: &str| {
            number(address)
                .is_some_and(|at| (ours.start..LOAD_ADDRESSES[1] + firmware.len() as u64).contains(&at))
        };
        let over_us = "loads a file over the firmware";
        self.refuse("ramfsaddr", is_over_code, over_us)?;
        self.refuse("initramfs", |words| words.split_whitespace().nth(1).is_some_and(is_over_code), over_us)?;
        self.refuse(
            "total_mem",
            |size| number(size).is_some_and(|size| size < LEAST_MEMORY_MIB),
            "leaves too little RAM",
        )?;
        self.refuse(
            "dtparam",
            |list| is_on(list, "watchdog"),
            "starts a watchdog that the firmware does not feed",
        )?;
        self.refuse("dtparam", |list| is_on(list, "uart0_console"), "moves the console behind PCI Express")
    }
}

/// The names under which the card may hold the board's files: in its root, or under `os_prefix`.
pub fn prefixes(board: &Board, folder: &Folder, config: &str) -> Result<Vec<String>, BadInput> {
    let settings = Settings::read(board, folder, "config.txt", config)?;
    Ok(settings.prefixes().into_iter().chain([""]).map(String::from).collect())
}

/// Whether the Pi finds a device tree for this board. Without one, the firmware has no console.
fn check_trees(
    board: &Board,
    folder: &Folder,
    settings: &Settings,
    prefixes: &[String],
) -> Result<(), BadInput> {
    let named = settings.in_force("device_tree");
    for path in named
        .iter()
        .flat_map(|tree| prefixes.iter().map(|prefix| folder.path(format!("{prefix}{}", tree.value))))
    {
        if path.exists() {
            Tree::read(&path)?.check_console(&folder.text("cmdline.txt")?, Handling::MayChange)?;
        }
    }
    let is_there = |tree: &String| prefixes.iter().any(|prefix| folder.has(&format!("{prefix}{tree}")));
    if board.trees.is_empty() || !named.is_empty() || board.trees.iter().any(is_there) {
        return Ok(());
    }
    let missing =
        bad!("{} has no device tree for {} ({})", folder.0.display(), board.about, board.trees.join(" or "));
    // A folder with no trees at all may be a card in the making.
    if folder.is_mount_point()
        || folder.files(2).any(|file| file.extension().is_some_and(|kind| kind == "dtb"))
    {
        return Err(missing);
    }
    tell!("warning: {missing}, and will not boot without one");
    Ok(())
}

/// The lines that boot the firmware after the user's `config`.
pub fn lines(board: &Board, folder: &Folder, config: &str, firmware: &[u8]) -> Result<String, BadInput> {
    Settings::read(board, folder, "autoboot.txt", &folder.text("autoboot.txt")?)?.refuse(
        "boot_partition",
        |partition| !matches!(partition, "0" | "1"),
        "boots another partition than this one",
    )?;
    let settings = Settings::read(board, folder, "config.txt", config)?;
    let prefixes = prefixes(board, folder, config)?;
    settings.check(firmware, |file| prefixes.iter().any(|prefix| folder.has(&format!("{prefix}{file}"))))?;
    check_trees(board, folder, &settings, &prefixes)?;
    // A name that starts with / takes no prefix, and the user's tree and overlays stay in use.
    let root = if settings.prefixes().is_empty() { "" } else { "/" };
    let mut lines = board.lines(Path::new(&format!("{root}{IMAGE}")));
    if !lines.starts_with('[') {
        lines.insert_str(0, "[all]\n");
    }
    let of_board = board.overrides.iter().map(|(name, value)| (&**name, &**value));
    for (name, value) in OVERRIDES.into_iter().chain(of_board) {
        let board_sets_it = lines.lines().any(|line| line.split('=').next() == Some(name));
        if !board_sets_it && settings.in_force(name).iter().any(|setting| setting.value != value) {
            lines += &format!("{name}={value}\n");
        }
    }
    Ok(lines)
}

/// The user's lines from inside the block, made to mean the same without it: they stood under `[all]`.
pub fn kept(above: &[u8], added: &[&[u8]]) -> Vec<u8> {
    let last_filter =
        above.rsplit(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).find(|line| line.starts_with(b"["));
    let is_filtered = last_filter.is_some_and(|filter| !filter.eq_ignore_ascii_case(b"[all]"));
    let all: &[u8] = match added.first().filter(|_| is_filtered) {
        Some(line) if line.ends_with(b"\r\n") => b"[all]\r\n",
        Some(_) => b"[all]\n",
        None => b"",
    };
    [all, &added.concat()].concat()
}
