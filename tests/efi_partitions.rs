//! `image` and `flash --to` for UEFI.

use crate::{cards::snapshot, harness::*};
use memchr::memmem;
use std::{fs, os::unix::fs::symlink};

const DEFAULT: &str = "EFI/BOOT/BOOTAA64.EFI";
const BESIDE: &str = "EFI/baremeter/baremeter.efi";

#[test]
fn the_application_holds_the_image_unchanged_and_replaces_only_itself() {
    let folder = Folder::new();
    for _ in 0..2 {
        folder.run("image --board UEFI -o out").ok();
    }
    let application = fs::read(folder.path(&format!("out/{DEFAULT}"))).unwrap();
    assert!(application.starts_with(b"MZ") && memmem::find(&application, &folder.image()).is_some());
    folder
        .write("stick/efi/boot/bootaa64.efi", "GRUB")
        .run("image --board uefi -o stick")
        .exits(2, "is not ours");
    folder.run("image --board uefy -o out").exits(2, "did you mean uefi?");
}

#[test]
fn flashing_twice_and_undoing_leaves_the_partition_byte_for_byte() {
    // As large as a unified kernel image, which is more than any file that `flash` reads whole.
    let loader = noise(5 << 20);
    for (theirs, ours) in [
        (&["EFI/BOOT/BOOTAA64.EFI", "EFI/debian/grubaa64.efi"][..], BESIDE),
        (&["efi/boot/bootaa64.efi"], "efi/baremeter/baremeter.efi"),
        (&["EFI/Microsoft/Boot/bootmgfw.EFI"], BESIDE),
        (&["EFI/BOOT/BOOTAA64.EFI", "EFI/Baremeter/notes.txt"], "EFI/Baremeter/baremeter.efi"),
        (&["EFI/notes.txt"], DEFAULT),
        (&["Efi/Boot/notes.txt"], "Efi/Boot/BOOTAA64.EFI"),
    ] {
        let folder = Folder::new();
        for name in theirs {
            folder.write(&format!("esp/{name}"), &loader);
        }
        let before = snapshot(folder.path("esp"));
        let advice = if ours.ends_with("baremeter.efi") {
            r"choose \EFI\baremeter\baremeter.efi"
        } else {
            "that disk"
        };
        for _ in 0..2 {
            folder.run("flash --board uefi --to esp").exits(0, advice);
        }
        let mut added = snapshot(folder.path("esp"));
        assert!(before.iter().all(|(path, bytes)| added.remove(path).as_ref() == Some(bytes)), "{theirs:?}");
        let files: Vec<_> = added.into_keys().filter(|path| path.is_file()).collect();
        assert_eq!(files, [folder.path(&format!("esp/{ours}"))]);
        folder.run("flash --to esp --undo").ok();
        assert!(snapshot(folder.path("esp")) == before, "{theirs:?}");
        folder.run("flash --board uefi --to esp --undo").exits(2, "nothing to undo");
    }
}

#[test]
fn undoing_keeps_what_was_there_before_and_what_has_come_since() {
    let folder = Folder::new();
    fs::create_dir_all(folder.path("empty/EFI/BOOT")).unwrap();
    let before = snapshot(folder.path("empty"));
    folder.run("flash --board uefi --to empty").ok();
    folder.run("flash --to empty --undo").ok();
    assert_eq!(snapshot(folder.path("empty")), before);

    // An installer has taken the default loader's place.
    folder.run("flash --board uefi --to empty").ok();
    folder.write(&format!("empty/{DEFAULT}"), "GRUB").run("flash --board uefi --to empty").exits(0, "beside");
    folder.write("empty/EFI/baremeter/uart.log", "mine").run("flash --to empty --undo").ok();
    assert_eq!(
        [DEFAULT, "EFI/baremeter/uart.log"].map(|name| folder.read(&format!("empty/{name}"))),
        ["GRUB", "mine"]
    );
    assert!(!folder.path(&format!("empty/{BESIDE}")).exists());
}

#[test]
fn what_would_not_boot_or_would_lose_a_file_is_refused() {
    let folder = Folder::new();
    folder.write("home/notes.txt", "mine").write(&format!("boot/efi/{DEFAULT}"), "GRUB");
    folder.write(&format!("taken/{BESIDE}"), "mine").write(&format!("linked/{DEFAULT}"), "GRUB");
    symlink(folder.path("home"), folder.path("linked/EFI/baremeter")).unwrap();
    let before = snapshot(folder.path(""));
    for (options, message) in [
        ("--to home", "home is not an EFI partition: it has no folder EFI"),
        ("--to boot", "boot/efi seems to be one"),
        ("--to absent", "cannot read absent"),
        ("--to taken", "is not baremeter's"),
        ("--to linked", "is a link that leads out"),
        ("--to boot/efi --append baremeter.noautorn", "did you mean baremeter.noautorun?"),
        (&format!("--to boot/efi --append {}", "x".repeat(4096)), "the limit of 4095 characters"),
        ("--port absent", "with --to"),
    ] {
        folder.run(&format!("flash --board uefi {options}")).exits(2, message);
    }
    assert_eq!(snapshot(folder.path("")), before);
}
