//! Installs on a mounted boot partition, and undoes it.
//!
//! The firmware gets a name of its own, and a marked block at the end of the configuration file
//! overrides the lines above it. Undoing removes just what was added, so the user's later changes stay.

mod block;
pub mod efi;
mod extlinux;
mod folder;
mod pi;
pub mod standard_boot;

use super::{Board, Loader};
use crate::files;
use baremeter_protocol::{bad, input::BadInput, wire::BANNER};
use block::{Block, Made, Parts};
use folder::{Folder, read_if_there};
use memchr::memmem;
use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

const IMAGE: &str = "baremeter.img";
/// Undoing looks for our block in files of up to this size, this many folders down.
const SEARCH_SIZE: u64 = 64 << 10;
const SEARCH_DEPTH: usize = 4;

/// Whether the file is absent, or is our firmware and so ours to replace.
pub fn is_ours_or_absent(path: &Path) -> bool {
    read_if_there(path)
        .is_ok_and(|bytes| bytes.is_none_or(|bytes| memmem::find(&bytes, BANNER.as_bytes()).is_some()))
}

/// A configuration file with our blocks taken out.
struct Config {
    text: Vec<u8>,
    /// The user's lines in our label of `extlinux.conf`, which mean nothing without it.
    of_our_label: Vec<u8>,
    /// `None` if it had no block.
    made: Option<Made>,
}

/// What becomes of the user's lines in our label.
#[derive(PartialEq)]
enum Label {
    IsRenewed,
    /// They stay as comments, since they would otherwise change the label above.
    IsRemoved,
}

impl Config {
    fn of(bytes: &[u8], path: &Path, board: Option<&Board>, label: Label) -> Result<Self, BadInput> {
        let board_lines = board.map(|board| board.lines(Path::new(IMAGE))).unwrap_or_default();
        let mut config = Self { text: bytes.into(), of_our_label: Vec::new(), made: None };
        while let Some(parts) = Parts::of(&config.text, path, &board_lines)? {
            let kept = match Loader::reading(path) {
                Loader::Pi => pi::kept(parts.above, &parts.added),
                Loader::UBoot => {
                    let (of_our_label, rest) = extlinux::of_our_label(&parts.added);
                    config.of_our_label.extend(of_our_label.concat());
                    let comments = of_our_label.iter().filter(|_| label == Label::IsRemoved);
                    comments.flat_map(|line| [b"#", *line]).chain(rest).flatten().copied().collect()
                }
                Loader::Other => parts.added.concat(),
            };
            config.made.get_or_insert(parts.made);
            config.text = parts.joined(&kept);
        }
        Ok(config)
    }
}

fn check_is_boot_partition(board: &Board, base: &Folder, config: &str) -> Result<(), BadInput> {
    let prefixes =
        if board.loader() == Loader::Pi { pi::prefixes(board, base, config)? } else { vec![String::new()] };
    let is_there = |marker: &String| prefixes.iter().any(|prefix| base.has(&format!("{prefix}{marker}")));
    if board.markers.iter().any(is_there) || (board.may_be_blank && base.is_mount_point() && base.is_blank())
    {
        return Ok(());
    }
    let base = base.0.display();
    let Board { about, markers, .. } = board;
    Err(bad!("{base} is not a boot partition of {about}: it has no {}", markers.join(" or ")))
}

fn open(root: &Path) -> Result<Folder, BadInput> {
    fs::read_dir(root).map(|_| Folder(root.into())).map_err(files::cannot_read(root))
}

/// Leaves a card that boots `firmware`, or says what is in the way and changes nothing.
pub fn install(board: &Board, root: &Path, firmware: &[u8], append: Option<&str>) -> Result<(), BadInput> {
    let root = open(root)?;
    let loader = board.loader();
    if append.is_some() && loader != Loader::UBoot {
        return Err(bad!(
            "--append with --to is for U-Boot; a Raspberry Pi takes its boot arguments from cmdline.txt"
        ));
    }
    let base = if loader == Loader::UBoot { standard_boot::base(&root)? } else { root.clone() };
    let image = base.path(IMAGE);
    let path = base.path(&board.config);
    for path in [&image, &path] {
        root.check_inside(path)?;
    }
    let config =
        Config::of(&read_if_there(&path)?.unwrap_or_default(), &path, Some(board), Label::IsRenewed)?;
    let text = folder::text_of(&config.text, &path)?;
    if config.made.is_none() {
        check_is_boot_partition(board, &base, &text)?;
    }
    if !is_ours_or_absent(&image) {
        return Err(bad!(
            "{} is not baremeter's firmware, so it is left alone; move it away first",
            image.display()
        ));
    }
    // The configuration comes last: a card that is pulled out before that still boots what it did.
    let mut contents = vec![(image, firmware.to_vec())];
    let ours = match loader {
        Loader::Pi => pi::lines(board, &base, &text, firmware)?,
        Loader::UBoot => {
            let carried = folder::text_of(&config.of_our_label, &path)?;
            let label = extlinux::label(board, &base, &text, &carried, append)?;
            let script = base.path(standard_boot::SCRIPT);
            if standard_boot::is_our_script(&script)
                || (!label.names_a_tree && !script.is_symlink() && !script.exists())
            {
                contents.push((script, standard_boot::script(Path::new(IMAGE), &label.arguments)));
            }
            label.lines
        }
        Loader::Other => board.lines(Path::new(IMAGE)),
    };
    // U-Boot would take a CR for a part of the file's name.
    let line_end = if text.contains("\r\n") && loader != Loader::UBoot { "\r\n" } else { "\n" };
    let made =
        config.made.unwrap_or(Made { file: !path.exists(), folders: folder::missing_folders(&path).count() });
    let flashed = Block { ours, carried: config.of_our_label, line_end }.after(&config.text, &path, made);
    contents.push((path, flashed));
    folder::write_all(&contents)
}

/// Whether a file that no known board reads has a block that was put there, and not copied there.
fn has_own_block(path: &Path) -> bool {
    let Ok(bytes) = files::read(path, SEARCH_SIZE) else { return false };
    let name = path.to_string_lossy().to_lowercase();
    let is_named_as_a_copy = ["~", ".bak", ".old", ".orig", ".save"].iter().any(|end| name.ends_with(end));
    Parts::of(&bytes, path, "")
        .is_ok_and(|parts| parts.is_some_and(|parts| parts.is_original.unwrap_or(!is_named_as_a_copy)))
}

/// Takes out whatever any board's flash has added.
pub fn undo(board: Option<&Board>, root: &Path) -> Result<(), BadInput> {
    let root = open(root)?;
    let boards = Board::built_in();
    let mut configs = BTreeSet::new();
    let mut own_files = Vec::new();
    for base in [root.inner("boot"), root.clone()] {
        configs.extend(boards.iter().chain(board).map(|board| base.path(&board.config)));
        let image = base.path(IMAGE);
        let script = base.path(standard_boot::SCRIPT);
        own_files.extend(Some(script).filter(|script| standard_boot::is_our_script(script)));
        if image.exists() && is_ours_or_absent(&image) {
            own_files.push(image);
            configs.extend(base.files(SEARCH_DEPTH).filter(|path| has_own_block(path)));
        }
    }
    // All are read before any is changed, and a file with two names is read once.
    let real = |path: &PathBuf| root.check_inside(path).ok().and(fs::canonicalize(path).ok());
    let mut seen = BTreeSet::new();
    let mut changes = Vec::new();
    for path in configs.iter().filter(|path| real(path).is_some_and(|real| seen.insert(real))) {
        let old = read_if_there(path)?.unwrap_or_default();
        let config = Config::of(&old, path, board, Label::IsRemoved)?;
        changes.extend(config.made.map(|made| (path, old, config.text, made)));
    }
    let applications = efi::installed_on(&root);
    if changes.is_empty() && own_files.is_empty() && applications.is_empty() {
        return Err(bad!("there is nothing to undo: baremeter is not installed on {}", root.0.display()));
    }
    let remove = |path: &Path| fs::remove_file(path).map_err(files::cannot_write(path));
    for (path, old, new, made) in &changes {
        if made.file && new.trim_ascii().is_empty() {
            remove(path)
        } else {
            folder::shorten(path, old, new)
        }?;
    }
    for path in own_files.iter().filter(|path| root.check_inside(path).is_ok()) {
        remove(path)?;
    }
    for (path, _, _, made) in &changes {
        root.remove_folders_above(path, made.folders);
    }
    for path in &applications {
        efi::remove(&root, path)?;
    }
    Ok(())
}
