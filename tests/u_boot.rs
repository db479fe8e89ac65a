//! A real U-Boot on QEMU, standing in for a board.

use crate::{harness::*, suite::INSTRUCTIONS};
use std::{
    env, fs,
    io::{self, Write},
    os::unix::net::UnixStream,
    thread,
};

pub fn power_on(folder: &Folder, options: &str) -> Running {
    let u_boot = env::var("BAREMETER_U_BOOT").unwrap_or("/usr/lib/u-boot/qemu_arm64/u-boot.bin".into());
    folder.power_on(&u_boot, options)
}

#[test]
#[ignore = "needs u-boot-qemu, and is long"]
fn a_board_is_flashed_over_serial_and_measured_twice_at_length_with_u_boot() {
    let folder = Folder::new();
    let _board = power_on(&folder, "-smp 2 -serial pty");
    let port = folder.pseudo_terminal();
    assert_eq!(
        counts(&folder.measure(&format!("flash --board uboot --port {port}")), "INST_RETIRED"),
        INSTRUCTIONS
    );
    assert_eq!(counts(&folder.measure(&format!("run --port {port} --core 1")), "INST_RETIRED"), INSTRUCTIONS);
    assert_eq!(counts(&folder.measure(&format!("run --port {port} --asm 'nop; nop'")), "INST_RETIRED"), [2]);
    // From the firmware's own prompt it reboots first.
    let again = folder.measure(&format!("flash --board uboot --port {port} --append baremeter.noautorun"));
    assert_eq!(counts(&again, "INST_RETIRED"), INSTRUCTIONS);
}

/// Boots from a disk, after these U-Boot commands, and checks that the suite ran.
fn boots_the_suite(folder: &Folder, drive: &str, commands: &str) {
    let serial = "-chardev socket,id=uart,path=uart,server=on,wait=on,logfile=uart.log -serial chardev:uart";
    for name in ["uart", "uart.log"] {
        fs::remove_file(folder.path(name)).ok();
    }
    let _board = power_on(folder, &format!("{serial} -drive file={drive},format=raw,if=virtio,readonly=on"));
    let mut uart = eventually("QEMU", || UnixStream::connect(folder.path("uart")).ok());
    let mut output = uart.try_clone().unwrap();
    thread::spawn(move || io::copy(&mut output, &mut io::sink()));
    let says = |text: &str| eventually(text, || folder.read("uart.log").contains(text).then_some(()));
    if !commands.is_empty() {
        says("Hit any key");
        uart.write_all(b" ").unwrap();
        says("=> ");
        uart.write_all(format!("{commands}; boot\r").as_bytes()).unwrap();
    }
    says("pmc% ");
    assert_eq!(counts(&folder.measure("check uart.log"), "INST_RETIRED"), INSTRUCTIONS);
}

/// Makes `disk.img`: one ext4 partition that holds the folder `card`.
fn ext4_disk(folder: &Folder) {
    const START: usize = 1 << 20;
    const SIZE: usize = 8 << 20;
    let mut disk = vec![0; START + SIZE];
    let [first_sector, sectors] = [START, SIZE].map(|bytes| (bytes as u32 / 512).to_le_bytes());
    // The master boot record's first entry: bootable, of type Linux.
    disk[446..462].copy_from_slice([[0x80, 0, 0, 0], [0x83, 0, 0, 0], first_sector, sectors].as_flattened());
    disk[510..512].copy_from_slice(&[0x55, 0xaa]);
    folder.write("disk.img", disk);
    folder
        .tool(&format!("/usr/sbin/mke2fs -q -F -t ext4 -d card -E offset={START} disk.img {}k", SIZE >> 10));
}

#[test]
#[ignore = "needs u-boot-qemu"]
fn both_the_image_and_a_flashed_card_boot_unattended_from_fat_with_u_boot() {
    let folder = Folder::new();
    folder.run("image --board uboot -o image").ok();
    // With CRLF, and a menu that would wait for ever.
    let theirs = "menu title Mine\r\nprompt 1\ndefault linux\nlabel linux\n  kernel /Image\n  append ro";
    folder.write("card/Image", "Linux").write("card/extlinux/extlinux.conf", theirs);
    folder.run("flash --board uboot --to card").ok();
    for disk in ["fat:image", "fat:card"] {
        boots_the_suite(&folder, disk, "");
    }
}

#[test]
#[ignore = "needs u-boot-qemu"]
fn the_uefi_application_also_boots_with_u_boot() {
    let folder = Folder::new();
    folder.run("image --board uefi -o stick").ok();
    boots_the_suite(&folder, "fat:stick", "");
    assert!(folder.read("uart.log").contains("UEFI's device tree lists 1 core."));
}

#[test]
#[ignore = "needs u-boot-qemu and e2fsprogs, and is long"]
fn a_card_boots_from_boot_on_ext4_at_length_with_u_boot_with_disk_tools() {
    let folder = Folder::new();
    folder.write("card/boot/nixos/Image", "Linux");
    folder.write(
        "card/boot/extlinux/extlinux.conf",
        "DEFAULT nixos\nTIMEOUT 1\nLABEL nixos\n  LINUX ../nixos/Image\n",
    );
    folder.run("flash --board uboot --to card/boot").ok();
    // The label must do it alone.
    fs::remove_file(folder.path("card/boot/boot.scr.uimg")).unwrap();
    ext4_disk(&folder);
    boots_the_suite(&folder, "disk.img", "");
}

#[test]
#[ignore = "needs u-boot-qemu, e2fsprogs and u-boot-tools, and is long"]
fn a_card_with_a_script_boots_even_if_fdt_addr_points_at_nothing_at_length_with_u_boot_with_disk_tools() {
    let folder = Folder::new();
    folder.write("boot.cmd", "poweroff").write("card/boot/armbianEnv.txt", "verbosity=1\n");
    folder.tool("mkimage -C none -A arm -T script -d boot.cmd card/boot/boot.scr");
    folder.run("flash --board uboot --to card").ok();
    folder.tool("mkimage -l card/boot/boot.scr.uimg");
    ext4_disk(&folder);
    for commands in ["", "setenv fdt_addr 0x43000000"] {
        boots_the_suite(&folder, "disk.img", commands);
    }
}
