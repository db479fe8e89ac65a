//! `flash --to` on cards as distributions lay them out, and on cards with something in the way.

use crate::{cards::snapshot, harness::*, trees::tree_with_console};

type Files<'a> = &'a [(&'a str, &'a str)];
const EXTLINUX: &str = "extlinux/extlinux.conf";

fn card(files: Files) -> Folder {
    let folder = Folder::new();
    for (name, text) in files {
        let tree = name
            .ends_with(".dtb")
            .then(|| tree_with_console(if text.is_empty() { "arm,pl011" } else { text }));
        folder.write(&format!("card/{name}"), tree.unwrap_or(text.as_bytes().into()));
    }
    folder
}

/// The lines that a flash adds to `config`. Undoing must leave the card as it was.
#[track_caller]
fn added(board: &str, config: &str, files: Files) -> String {
    let folder = card(files);
    let before = snapshot(folder.path("card"));
    folder.run(&format!("flash --board {board} --to card")).ok();
    let text = folder.read(&format!("card/{config}"));
    folder.run("flash --to card --undo").ok();
    assert_eq!(snapshot(folder.path("card")), before);
    let block = text.split_once("# baremeter begin").unwrap().1.lines().skip(1);
    block.filter(|line| !line.starts_with('#')).map(str::trim).collect::<Vec<_>>().join("; ")
}

#[track_caller]
fn refused(options: &str, files: Files, message: &str) {
    let folder = card(files);
    let before = snapshot(folder.path("card"));
    folder.run(&format!("flash {options}")).exits(2, message);
    assert_eq!(snapshot(folder.path("card")), before);
}

fn pi_4<'a>(config: &'a str, more: Files<'a>) -> Vec<(&'a str, &'a str)> {
    [&[("start4.elf", ""), ("bcm2711-rpi-4-b.dtb", ""), ("config.txt", config)], more].concat()
}

#[test]
fn a_pi_gets_a_path_that_no_prefix_changes() {
    let plain = "[all]; arm_64bit=1; enable_uart=1; kernel=baremeter.img; initial_turbo=0";
    let from_root = plain.replace("kernel=", "kernel=/");
    let raspberry_pi_os = "auto_initramfs=1\narm_64bit=1\n[cm5]\ndtoverlay=dwc2\n[all]\n";
    let nixos = "[pi4]\nkernel=u-boot-rpi4.bin\nenable_gic=1\narmstub=armstub8-gic.bin\n";
    let debian = "upstream_kernel=1\nkernel=vmlinuz-6.1\ninitramfs initrd.img-6.1\n";
    let old_ubuntu = "device_tree_address=0x03000000\n[tryboot]\nos_prefix=new/\n";
    for (config, lines) in
        [(raspberry_pi_os, plain), (nixos, plain), (old_ubuntu, plain), (debian, &from_root)]
    {
        assert_eq!(added("rpi4", "config.txt", &pi_4(config, &[])), lines);
    }
    let ubuntu = [
        (
            "config.txt",
            "[all]\nos_prefix=current/\n[tryboot]\nos_prefix=new/\n[all]\nkernel=vmlinuz\nenable_uart=1\n",
        ),
        ("start4.elf", ""),
        ("current/bcm2711-rpi-4-b.dtb", ""),
        ("current/bcm2712-rpi-5-b.dtb", ""),
    ];
    assert_eq!(added("rpi4", "config.txt", &ubuntu), from_root);
    assert_eq!(
        added("rpi5", "config.txt", &ubuntu),
        "[all]; os_check=0; kernel=/baremeter.img; initial_turbo=0; enable_uart=0"
    );
}

#[test]
fn a_pi_setting_is_overridden_only_where_it_may_be_in_force() {
    for (config, is_overridden) in [
        ("kernel_old=1", true),
        ("include User.txt", true),
        ("[gpio4=1]\nkernel_old=1", true),
        ("[pi400]\nkernel_old=1", true),
        ("kernel_old=1\n[gpio4=1]\nkernel_old=0", true),
        ("[pi3]\n[pi4]\nkernel_old=1", true),
        ("kernel_old=1\n[pi4]\nkernel_old=0", false),
        ("[pi3]\n[gpio4=1]\nkernel_old=1", false),
        ("[none]\ninclude user.txt", false),
        ("#kernel_old=1", false),
    ] {
        let lines = added("rpi4", "config.txt", &pi_4(config, &[("user.txt", "kernel_old=1\r\n")]));
        assert_eq!(lines.ends_with("; kernel_old=0"), is_overridden, "{config}");
    }
}

#[test]
fn what_a_pi_cannot_be_told_to_ignore_is_named() {
    let more = [("user.txt", "\narmstub=RPI_EFI.fd"), ("odd.dtb", "acme,uart")];
    for (config, message) in [
        ("include user.txt", "user.txt, line 2: `armstub=RPI_EFI.fd` runs first"),
        ("boot_ramdisk=1", "boots what is in boot.img"),
        ("device_tree=", "without a device tree"),
        ("device_tree=gone.dtb", "is not on the card"),
        ("device_tree=odd.dtb", "its console is acme,uart"),
        ("device_tree_address=0x210000", "where the firmware is"),
        ("initramfs initrd.gz 0x200000", "over the firmware"),
        ("total_mem=128", "too little RAM"),
        ("dtparam=audio=on,watchdog=on\ndtparam=spi=on", "starts a watchdog"),
        ("include config.txt", "limit of 32 includes"),
        ("a\0=\0b\0", "save it as ASCII"),
    ] {
        refused("--board rpi4 --to card", &pi_4(config, &more), message);
    }
    refused(
        "--board rpi4 --to card",
        &pi_4("", &[("autoboot.txt", "[all]\nboot_partition=2")]),
        "another partition",
    );
    refused("--board rpi3 --to card", &pi_4("", &[("start.elf", "")]), "no device tree for Raspberry Pi 3");
    refused("--board uboot --to card", &pi_4("", &[("vmlinuz", "")]), "does not start U-Boot");
}

#[test]
fn u_boot_gets_the_device_tree_that_the_cards_own_system_boots_with() {
    let label = |rest: &str| format!("label baremeter; kernel ../baremeter.img; {rest}");
    let nixos = "DEFAULT nixos-default\nTIMEOUT 50\nLABEL nixos-default\n  LINUX ../nixos/Image\n  FDTDIR ../nixos/dtbs\n";
    assert_eq!(
        added(
            "uboot",
            &format!("boot/{EXTLINUX}"),
            &[(&format!("boot/{EXTLINUX}"), nixos), ("boot/nixos/dtbs/a/b.dtb", "")]
        ),
        label("fdtdir ../nixos/dtbs; default baremeter")
    );
    let debian =
        "default l1\r\nprompt 1\r\nlabel l0\r\n\tfdt /usr/old.dtb\r\nlabel l1\r\n\tfdt /usr/new.dtb\r\n";
    let files = [
        ("etc/a", ""),
        ("vmlinuz", ""),
        ("usr/old.dtb", ""),
        ("usr/new.dtb", ""),
        ("boot/extlinux/extlinux.conf", debian),
    ];
    assert_eq!(added("uboot", files[4].0, &files), label("fdt /usr/new.dtb; default baremeter; timeout 10"));
    let armbian = [
        ("boot/boot.scr", ""),
        ("boot/armbianEnv.txt", "fdtfile=rockchip/a.dtb\n"),
        ("boot/dtb/rockchip/a.dtb", ""),
    ];
    assert_eq!(added("uboot", files[4].0, &armbian), label("fdt ../dtb/rockchip/a.dtb; default baremeter"));
}

#[test]
fn what_would_keep_u_boot_from_our_label_is_named() {
    let saved = "\u{1}\u{2}\u{3}\u{4}bootcmd=run mine\0mine=booti 0\0unused=run distro_bootcmd\0";
    let cases: [(Files, &str); 7] = [
        (&[(EXTLINUX, "include gone.conf")], "line 1: `include gone.conf` names a missing file"),
        (&[(EXTLINUX, "include extlinux.conf")], "limit on includes"),
        (&[(EXTLINUX, "label a\n  append\n")], "line 2: `append` has no value"),
        (&[("boot.scr", ""), ("uEnv.txt", "uenvcmd=run linux")], "sets uenvcmd"),
        (&[("boot.scr", ""), ("uboot.env", saved)], "does not read extlinux.conf"),
        (&[("etc/a", ""), ("usr/a", ""), ("vmlinuz", "")], "boots from another partition"),
        (&[(EXTLINUX, "label a\nfdtdir /t"), ("t/a.dtb", "acme,uart")], "its console is acme,uart"),
    ];
    for (files, message) in cases.iter() {
        refused("--board uboot --to card", files, message);
    }
    refused(
        "--board uboot --to card/boot",
        &[("boot.scr", ""), ("boot/Image", "")],
        "before those in card/boot",
    );
    card(cases[6].0).run("flash --board uboot --to card --append baremeter.console=pl011,0x9000000").ok();
    card(&[("boot.scr", ""), ("uboot.env", &saved.replace("booti 0", "run unused"))])
        .run("flash --board uboot --to card")
        .ok();
}

#[test]
fn the_overlays_of_the_cards_own_system_are_carried_over() {
    let extlinux = [(EXTLINUX, "label a\nfdt /a.dtb\nFDTOVERLAYS /uart.dtbo /b.dtbo\n"), ("a.dtb", "")];
    let lines = added("uboot", EXTLINUX, &extlinux);
    assert!(lines.contains("fdt /a.dtb; fdtoverlays /uart.dtbo /b.dtbo;"), "{lines}");
    let settings = "fdtfile=rockchip/a.dtb\noverlay_prefix=rk35xx\noverlays=uart2 gone\nuser_overlays=mine\n";
    let armbian = [
        ("armbianEnv.txt", settings),
        ("dtb/rockchip/a.dtb", ""),
        ("dtb/rockchip/overlay/rk35xx-uart2.dtbo", ""),
        ("overlay-user/mine.dtbo", ""),
    ];
    let lines = added("uboot", EXTLINUX, &armbian);
    let expected = "fdtoverlays ../dtb/rockchip/overlay/rk35xx-uart2.dtbo ../overlay-user/mine.dtbo;";
    assert!(lines.contains(expected), "{lines}");
}
