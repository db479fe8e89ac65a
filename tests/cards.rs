//! `image` and `flash --to`.

use crate::harness::*;
use std::{collections::BTreeMap, fs, path::PathBuf};

/// Every file and folder under `path`.
fn snapshot(path: PathBuf) -> BTreeMap<PathBuf, Vec<u8>> {
    let inside = fs::read_dir(&path).into_iter().flatten().flat_map(|entry| snapshot(entry.unwrap().path()));
    inside.chain([(path.clone(), fs::read(&path).unwrap_or_default())]).collect()
}

#[test]
fn every_board_gets_the_same_image_and_its_own_configuration() {
    let folder = Folder::new();
    let image = folder.image();
    assert_eq!((&image[0x38..0x3c], image[0x18]), (&b"ARM\x64"[..], 0xa));
    for (board, name, config, line) in [
        ("rpi3", "kernel8.img", "config.txt", "arm_64bit=1\nenable_uart=1\nkernel=kernel8.img\n"),
        ("rpi4", "kernel8.img", "config.txt", "arm_64bit=1\n"),
        ("rpi5", "kernel8.img", "config.txt", "os_check=0\n"),
        ("uboot", "Image", "extlinux/extlinux.conf", "kernel /Image\n"),
    ] {
        for _ in 0..2 {
            folder.run(&format!("image --board {board} -o {board}")).ok();
        }
        assert!(fs::read(folder.path(&format!("{board}/{name}"))).unwrap() == image);
        assert!(folder.read(&format!("{board}/{config}")).contains(line));
    }
    folder.run("image --board rpi -o x").exits(2, "did you mean rpi3?");
    folder.write("card/kernel8.img", "Linux").run("image --board rpi4 -o card").exits(2, "is not ours");
}

#[test]
fn flashing_twice_and_undoing_leaves_the_card_byte_for_byte() {
    for (board, marker, config, text) in [
        ("rpi4", "start4.elf", "config.txt", Some(&b"[pi4]\nkernel=linux.img\n"[..])),
        ("rpi4", "START4.ELF", "CONFIG.TXT", Some(b"\xef\xbb\xbf# caf\xe9\r\narm_boost=1")),
        ("rpi5", "bcm2712-rpi-5-b.dtb", "config.txt", Some(b"")),
        ("rpi3", "start.elf", "config.txt", None),
        ("uboot", "Image", "extlinux/extlinux.conf", Some(b"default linux\nlabel linux\n\tkernel /Image\n")),
        ("uboot", "boot.scr", "extlinux/extlinux.conf", None),
    ] {
        let (folder, config) = (Folder::new(), format!("card/{config}"));
        folder.write(&format!("card/{marker}"), "theirs").write("card/kernel8.img", "Linux");
        text.map(|text| folder.write(&config, text));
        let before = snapshot(folder.path("card"));
        for _ in 0..2 {
            folder.run(&format!("flash --board {board} --to card")).ok();
        }
        let installed = snapshot(folder.path("card"));
        assert!(
            before.iter().all(|(path, bytes)| installed[path].starts_with(bytes)),
            "{config}: something of the user's is gone"
        );
        assert_eq!(folder.read(&config).matches("baremeter.img").count(), 1);
        folder.run("flash --to card --undo").ok();
        assert_eq!(snapshot(folder.path("card")), before);
        folder.run(&format!("flash --board {board} --to card --undo")).exits(2, "nothing to undo");
    }
}

#[test]
fn undoing_keeps_what_the_user_changed_in_the_meantime() {
    let folder = Folder::new();
    folder.write("start.elf", "").write("config.txt", "a=1").run("flash --board rpi3 --to .").ok();
    folder
        .write("config.txt", folder.read("config.txt").replace("a=1", "a=2") + "b=3\n")
        .run("flash --board rpi3 --to . --undo")
        .ok();
    assert_eq!(folder.read("config.txt"), "a=2\nb=3\n");
}

#[test]
fn a_folder_that_is_not_the_boards_boot_partition_is_left_alone() {
    let folder = Folder::new();
    folder
        .write("home/notes.txt", "mine")
        .write("card/start4.elf", "")
        .write("card/baremeter.img", "mine too");
    let before = snapshot(folder.path(""));
    folder.run("flash --board rpi4 --to home").exits(2, "it has no start4.elf");
    folder.run("flash --board uboot --to home").exits(2, "is not a boot partition");
    folder.run("flash --board rpi4 --to absent").exits(2, "cannot read absent");
    folder.run("flash --board rpi4 --to card").exits(2, "is not baremeter's firmware");
    assert_eq!(snapshot(folder.path("")), before);
}

#[test]
fn a_new_board_needs_only_a_file() {
    let folder = Folder::new();
    let board = "\u{feff}about = 'Mine'\r\nimage = 'k.bin'\r\nconfig = 'boot/env.txt'\r\nlines = 'boot={image}'\r\nmarkers = ['loader*']\r\n";
    folder
        .write("mine.toml", board)
        .write("card/loader.bin", "")
        .run("flash --board mine.toml --to card")
        .ok();
    assert!(folder.read("card/boot/env.txt").contains("\nboot=baremeter.img\n"));
    folder
        .write("mine.toml", board.replace("boot/env", "../env"))
        .run("image --board mine.toml -o out")
        .exits(2, "within the boot partition");
    folder
        .write("mine.toml", board.replace("markers", "marker"))
        .run("image --board mine.toml -o out")
        .exits(2, "line 5");
}
