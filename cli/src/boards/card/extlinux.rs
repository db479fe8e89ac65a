//! Reads `extlinux.conf` as U-Boot's `boot/pxe_utils.c` does, and works out our label.

use super::{IMAGE, folder::Folder};
use crate::boards::{
    Board,
    tree::{Handling, Tree},
};
use baremeter_protocol::{bad, input::BadInput};
use std::path::{Path, PathBuf};

/// U-Boot's own limit on nested includes; here it limits their number.
const MAX_INCLUDES: usize = 16;
/// Keywords that belong to the label above them.
const OF_A_LABEL: [&str; 13] = [
    "kernel",
    "linux",
    "append",
    "initrd",
    "fdt",
    "devicetree",
    "fdtdir",
    "devicetreedir",
    "fdtoverlays",
    "devicetree-overlay",
    "ipappend",
    "localboot",
    "kaslrseed",
];
const NAME_A_TREE: [&str; 2] = ["fdt", "devicetree"];
const NAME_A_FOLDER_OF_TREES: [&str; 2] = ["fdtdir", "devicetreedir"];
const NAME_OVERLAYS: [&str; 2] = ["fdtoverlays", "devicetree-overlay"];
const ARMBIAN: &str = "armbianEnv.txt";

/// A line's keyword in lower case, and its value.
fn split(line: &str) -> (String, &str) {
    let (keyword, value) = line.trim().split_once([' ', '\t']).unwrap_or((line.trim(), ""));
    match keyword.to_lowercase() {
        menu if menu == "menu" => {
            let (second, value) = split(value);
            (format!("menu {second}"), value)
        }
        keyword => (keyword, value.trim()),
    }
}

/// Where a path in the file leads: it is relative to the file's folder, or to the partition's root.
fn locate(base: &Folder, path: &str) -> Option<PathBuf> {
    let relative = || match path.strip_prefix("../") {
        Some(beside) => base.path(beside),
        None => base.inner("extlinux").path(path),
    };
    let found = if path.starts_with('/') {
        base.above_boot().as_ref().unwrap_or(base).path(path)
    } else {
        relative()
    };
    Some(found).filter(|found| found.exists())
}

/// The device tree of one way to boot.
#[derive(Clone, Default)]
struct TreeChoice {
    /// The keyword and the value that name it.
    tree: Option<(String, String)>,
    /// The paths of its overlays, one of which may turn the UART on.
    overlays: Vec<String>,
}

/// The ways in which Armbian's script finds its tree, best first.
fn armbian_trees(base: &Folder) -> Result<Vec<TreeChoice>, BadInput> {
    let settings = base.text(ARMBIAN)?;
    let value = |name: &str| {
        let mut values =
            settings.lines().filter_map(|line| line.trim().strip_prefix(name)?.strip_prefix('='));
        values.next_back()
    };
    let names = |setting: &str| value(setting).unwrap_or_default().split_whitespace();
    // They lie beside the trees, in a folder for the chip's maker.
    let makers = value("fdtfile").and_then(|file| Some(vec![file.rsplit_once('/')?.0.to_owned()]));
    let mut makers = makers.unwrap_or_else(|| base.inner("dtb").names().collect());
    makers.sort();
    let folders: Vec<String> = makers
        .iter()
        .map(|maker| format!("../dtb/{maker}/overlay"))
        .chain(["../dtb/overlay".into()])
        .collect();
    let prefix = value("overlay_prefix").unwrap_or_default();
    let mut overlays = Vec::new();
    for name in names("overlays") {
        let paths = |folder| [format!("{folder}/{prefix}-{name}.dtbo"), format!("{folder}/{name}.dtbo")];
        overlays.extend(folders.iter().flat_map(paths).find(|path| locate(base, path).is_some()));
    }
    let own = names("user_overlays").map(|name| format!("../overlay-user/{name}.dtbo"));
    overlays.extend(own.filter(|path| locate(base, path).is_some()));
    let file = value("fdtfile").map(|file| ("fdt".into(), format!("../dtb/{file}")));
    let trees = file.into_iter().chain([("fdtdir".into(), "../dtb/".into())]);
    Ok(trees.map(|tree| TreeChoice { tree: Some(tree), overlays: overlays.clone() }).collect())
}

#[derive(Default)]
struct Menu {
    /// Each label's name, and its device tree.
    labels: Vec<(String, TreeChoice)>,
    default: String,
    has_timeout: bool,
    includes: usize,
}

impl Menu {
    /// Refuses a line at which U-Boot gives up on the whole file.
    fn read(&mut self, base: &Folder, path: &Path, text: &str) -> Result<(), BadInput> {
        for (index, line) in text.lines().enumerate() {
            let refuse = |why| Err(bad!("{}, line {}: `{}` {why}", path.display(), index + 1, line.trim()));
            let (keyword, value) = split(line);
            let needs_value = matches!(
                &*keyword,
                "label" | "default" | "timeout" | "include" | "menu title" | "menu label"
            ) || (OF_A_LABEL.contains(&&*keyword) && keyword != "kaslrseed");
            match (&*keyword, self.labels.last_mut()) {
                _ if needs_value && value.is_empty() && !line.ends_with('\r') => {
                    return refuse(
                        "has no value, so U-Boot would give up on the whole file; remove the line",
                    );
                }
                ("label", _) => self.labels.push((value.into(), TreeChoice::default())),
                ("default" | "ontimeout", _) => self.default = value.into(),
                ("menu default", Some((name, _))) if self.default.is_empty() => self.default.clone_from(name),
                ("timeout", _) => self.has_timeout = value.parse().is_ok_and(|tenths: u32| tenths > 0),
                ("include" | "menu include", _) if self.includes == MAX_INCLUDES => {
                    return refuse("is past U-Boot's limit on includes");
                }
                ("include" | "menu include", _) => {
                    let Some(file) = locate(base, value) else {
                        return refuse(
                            "names a missing file, so U-Boot would give up on the whole file; remove the line",
                        );
                    };
                    self.includes += 1;
                    self.read(base, &file, &Folder(file.clone()).text("")?)?;
                }
                (_, Some((_, TreeChoice { tree, .. }))) if NAME_A_TREE.contains(&&*keyword) => {
                    *tree = Some((keyword, value.into()));
                }
                (_, Some((_, TreeChoice { tree: tree @ None, .. })))
                    if NAME_A_FOLDER_OF_TREES.contains(&&*keyword) =>
                {
                    *tree = Some((keyword, value.into()));
                }
                (_, Some((_, choice))) if NAME_OVERLAYS.contains(&&*keyword) => {
                    choice.overlays = value.split_whitespace().map(String::from).collect();
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The device trees that the card's own system boots with, best first.
    fn trees(&self, base: &Folder) -> Result<Vec<TreeChoice>, BadInput> {
        let (default, others) = self.labels.iter().partition::<Vec<_>, _>(|label| label.0 == self.default);
        let mut trees: Vec<_> = default.into_iter().chain(others).map(|label| label.1.clone()).collect();
        if base.has(ARMBIAN) {
            trees.extend(armbian_trees(base)?);
        }
        trees.retain(|choice| choice.tree.as_ref().is_some_and(|tree| locate(base, &tree.1).is_some()));
        Ok(trees)
    }
}

/// Refuses a tree, or a folder of trees, in which the firmware would find no console.
fn check_console(path: &Path, arguments: &str, handling: Handling) -> Result<(), BadInput> {
    if path.is_file() {
        return Tree::read(path)?.check_console(arguments, handling);
    }
    // U-Boot chooses among them by a variable of its own, so one good tree is enough.
    let mut refusal = Ok(());
    for tree in Folder(path.into()).files(2).filter_map(|file| Tree::read(&file).ok()) {
        refusal = tree.check_console(arguments, handling);
        if refusal.is_ok() {
            break;
        }
    }
    refusal
}

pub struct Label {
    pub lines: String,
    /// The boot arguments, ours or the user's.
    pub arguments: String,
    /// It names one device tree, so U-Boot does not go by its `fdt_addr`.
    pub names_a_tree: bool,
}

/// The label that boots the firmware after the user's `config`. `carried` are their lines in that label.
pub fn label(
    board: &Board,
    base: &Folder,
    config: &str,
    carried: &str,
    append: Option<&str>,
) -> Result<Label, BadInput> {
    let mut menu = Menu::default();
    menu.read(base, &base.path(&board.config), config)?;
    let carried: Vec<_> = carried.lines().map(split).collect();
    let users = |keywords: &[&str]| carried.iter().find(|line| keywords.contains(&&*line.0));
    let arguments = append.or(users(&["append"]).map(|line| line.1)).unwrap_or_default();
    let mut settings = append.map(|arguments| format!("    append {arguments}\n")).unwrap_or_default();
    let mut has_overlays = users(&NAME_OVERLAYS).is_some();
    let own_tree = users(&NAME_A_TREE).or(users(&NAME_A_FOLDER_OF_TREES));
    let mut tree = own_tree.map(|(keyword, path)| (keyword.clone(), path.to_string()));
    if tree.is_none()
        && let Some(TreeChoice { tree: Some((keyword, path)), overlays }) =
            menu.trees(base)?.into_iter().next()
    {
        settings += &format!("    {keyword} {path}\n");
        if !has_overlays && !overlays.is_empty() {
            settings += &format!("    fdtoverlays {}\n", overlays.join(" "));
            has_overlays = true;
        }
        tree = Some((keyword, path));
    }
    if let Some((_, path)) = &tree {
        let found = locate(base, path)
            .ok_or_else(|| bad!("the device tree {path} is not in {}", base.0.display()))?;
        check_console(&found, arguments, if has_overlays { Handling::MayChange } else { Handling::AsItIs })?;
    }
    // A relative path holds whether the folder is a partition's root or its /boot.
    let mut lines =
        board.lines(Path::new(IMAGE)).replace(&format!(" /{IMAGE}\n"), &format!(" ../{IMAGE}\n{settings}"));
    if !menu.labels.is_empty() && !menu.has_timeout {
        // A menu would wait for a key for ever.
        lines += "timeout 10\n";
    }
    let names_a_tree = tree.is_some_and(|tree| NAME_A_TREE.contains(&&*tree.0));
    Ok(Label { lines, arguments: arguments.into(), names_a_tree })
}

/// Splits the user's lines from inside the block: those that belong to our label, and the rest.
pub fn of_our_label<'a>(added: &[&'a [u8]]) -> (Vec<&'a [u8]>, Vec<&'a [u8]>) {
    let mut is_in_our_label = true;
    added.iter().partition(|line| {
        let keyword = split(&String::from_utf8_lossy(line)).0;
        is_in_our_label &= keyword != "label";
        is_in_our_label
            && (OF_A_LABEL.contains(&&*keyword) || matches!(&*keyword, "menu label" | "menu default"))
    })
}
