//! `image` and `flash --to`.

use crate::harness::*;
use proptest::{
    prelude::*,
    test_runner::{Config, TestRunner},
};
use std::{collections::BTreeMap, fs, os::unix::fs::symlink, path::PathBuf};

/// Every file and folder under `path`.
pub fn snapshot(path: PathBuf) -> BTreeMap<PathBuf, Vec<u8>> {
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
        let folder = Folder::new();
        let config = format!("card/{config}");
        folder.write(&format!("card/{marker}"), "theirs").write("card/kernel8.img", "Linux");
        if let Some(text) = text {
            folder.write(&config, text);
        }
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

const CUSTOM_BOARD: &str = "about = 'Mine'\nimage = 'k'\nconfig = 'loader/a/env.txt'\nlines = \"quiet\\nboot={image}\"\nmarkers = ['start*']";

#[test]
fn any_sequence_of_flashes_edits_and_undos_leaves_only_the_edits() {
    const EXTLINUX: &str = "card/extlinux/extlinux.conf";
    let text = prop::option::of(prop::sample::select(vec!["", "a=1", "a=1\n", "a=1\r\n", "a=1\r", "\n\n"]));
    let steps = ["rpi3", "rpi4", "rpi5", "uboot", "mine.toml", "undo", "edit", "copy"];
    let cases = (
        text.clone(),
        text,
        any::<bool>(),
        prop::collection::vec(prop::sample::select(steps.to_vec()), 1..7),
    );
    let check = |(pi, u_boot, has_folder, steps): (Option<&str>, Option<&str>, bool, Vec<&str>)| {
        // The twin gets the user's changes and no flash.
        let [card, twin] = [(); 2].map(|()| {
            let folder = Folder::new();
            for name in
                ["start.elf", "start4.elf", "boot.scr", "bcm2710-a.dtb", "bcm2711-a.dtb", "bcm2712-a.dtb"]
            {
                folder.write(&format!("card/{name}"), "theirs");
            }
            if has_folder {
                fs::create_dir(folder.path("card/extlinux")).unwrap();
            }
            pi.map(|text| folder.write("card/config.txt", text));
            u_boot.map(|text| folder.write(EXTLINUX, text));
            folder.write("mine.toml", CUSTOM_BOARD);
            folder
        });
        for step in steps.into_iter().chain(["rpi4", "undo"]) {
            match step {
                "undo" => drop(card.run("flash --to card --undo")),
                "edit" => {
                    for folder in [&card, &twin] {
                        for name in pi.map(|_| "card/config.txt").into_iter().chain(u_boot.map(|_| EXTLINUX))
                        {
                            folder.write(name, format!("b=2\n{}", folder.read(name)));
                        }
                    }
                }
                "copy" => {
                    let copy = fs::read(card.path("card/config.txt")).unwrap_or_default();
                    for folder in [&card, &twin] {
                        folder.write("card/config-backup.txt", &copy);
                    }
                }
                board => drop(card.run(&format!("flash --board {board} --to card")).ok()),
            }
        }
        let [left, wanted] = [card, twin].map(|folder| {
            let files = snapshot(folder.path("card")).into_iter();
            files
                .map(|(path, bytes)| (path.strip_prefix(folder.path("")).unwrap().to_owned(), bytes))
                .collect::<Vec<_>>()
        });
        prop_assert_eq!(left, wanted);
        Ok(())
    };
    let seeded = TestRunner::deterministic().new_rng();
    let settings = Config { cases: 24, failure_persistence: None, ..Config::default() };
    TestRunner::new_with_rng(settings, seeded).run(&cases, check).unwrap();
}

#[test]
fn lines_that_the_user_put_inside_the_block_are_kept() {
    let folder = Folder::new();
    folder
        .write("start4.elf", "")
        .write("config.txt", "[cm4]\notg_mode=1\n")
        .run("flash --board rpi4 --to .")
        .ok();
    // An editor has changed every line end, too.
    let edited =
        folder.read("config.txt").replace("enable_uart=1\n", "enable_uart=1\narm_freq=600\nenable_uart=1\n");
    folder.write("config.txt", edited.replace('\n', "\r\n")).run("flash --board rpi4 --to .").ok();
    folder.run("flash --to . --undo").ok();
    assert_eq!(
        folder.read("config.txt"),
        "[cm4]\r\notg_mode=1\r\n[all]\r\narm_freq=600\r\nenable_uart=1\r\n"
    );

    let folder = Folder::new();
    let name = "extlinux/extlinux.conf";
    let theirs = "label linux\n  kernel /Image\n";
    folder.write(name, theirs).run("flash --board uboot --to .").ok();
    let edited = folder
        .read(name)
        .replace("default baremeter\n", "default baremeter\nprompt 1\n  append baremeter.noautorun\n");
    folder.write(name, edited).run("flash --board uboot --to .").ok();
    assert!(
        folder
            .read(name)
            .contains("label baremeter\n  append baremeter.noautorun\n    kernel ../baremeter.img\n")
    );
    folder.run("flash --to . --undo").ok();
    // As it was, the line would now give Linux its arguments.
    assert_eq!(folder.read(name), format!("{theirs}prompt 1\n#  append baremeter.noautorun\n"));
}

#[test]
fn a_card_from_the_first_release_is_flashed_again_and_undone() {
    let block = |lines: &str| {
        format!("\n# baremeter begin{lines}# baremeter end; `baremeter flash --undo` removes this block\n")
    };
    for again in [&[][..], &["rpi5", "uboot"]] {
        let folder = Folder::new();
        folder.write("card/bcm2712-a.dtb", "").write("card/boot.scr", "").write("card/config.txt", "a=1");
        let before = snapshot(folder.path("card"));
        let pi = block("\n[all]\nos_check=0\nenable_uart=1\nkernel=baremeter.img\n");
        let u_boot =
            block(" (it made this file)\nlabel baremeter\n    kernel /baremeter.img\ndefault baremeter\n");
        folder.write("card/config.txt", format!("a=1{pi}")).write("card/extlinux/extlinux.conf", u_boot);
        folder.write("card/baremeter.img", folder.image());
        for board in again.iter() {
            folder.run(&format!("flash --board {board} --to card")).ok();
        }
        folder.run("flash --to card --undo").ok();
        assert_eq!(snapshot(folder.path("card")), before);
    }
    let first = "[all]\nos_check=0\nenable_uart=1\nkernel=kernel8.img\n";
    Folder::new().write("config.txt", first).run("image --board rpi5 -o .").ok();
}

#[test]
fn a_full_card_is_not_changed_by_a_flash_and_can_be_undone() {
    let folder = Folder::new();
    folder.write("card/start4.elf", "").write("card/config.txt", "a=1\n").write("card/boot.scr", "");
    let before = snapshot(folder.path("card"));
    for board in ["rpi4", "uboot"] {
        folder.run(&format!("flash --board {board} --to card")).ok();
    }
    // No file may grow, as on a full card.
    folder.execute(&mut with_file_limit("0", "flash --to card --undo")).ok();
    assert_eq!(snapshot(folder.path("card")), before);
    // The firmware can be written, but not the configuration: its folder's name is taken.
    folder.write("card/extlinux", "a file");
    let before = snapshot(folder.path("card"));
    folder.run("flash --board uboot --to card").exits(2, "cannot write card/extlinux/extlinux.conf");
    assert_eq!(snapshot(folder.path("card")), before);
}

#[test]
fn a_link_that_leads_off_the_card_is_not_followed() {
    let folder = Folder::new();
    folder.write("card/start4.elf", "").write("outside.txt", "mine");
    symlink(folder.path("outside.txt"), folder.path("card/config.txt")).unwrap();
    folder.run("flash --board rpi4 --to card").exits(2, "is a link that leads out of card");
    assert_eq!(folder.read("outside.txt"), "mine");
}
