//! Where U-Boot's standard boot looks on a partition, and the script that it runs if our label fails.
//!
//! It tries `/` and then `/boot/`. In each it takes `extlinux/extlinux.conf` before `boot.scr.uimg`,
//! and that before `boot.scr`.

use super::folder::{Folder, read_if_there};
use baremeter_protocol::{bad, input::BadInput, wire::CRC32};
use std::{collections::BTreeMap, path::Path};

pub const SCRIPT: &str = "boot.scr.uimg";
/// The name in the script's header, by which we know it as ours.
const SCRIPT_NAME: [u8; 32] = *b"baremeter\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
/// Commands that read `extlinux.conf`.
const STANDARD_BOOT: [&str; 3] = ["sysboot", "bootflow", "distro_bootcmd"];

fn has_boot_files(folder: &Folder) -> bool {
    ["extlinux/extlinux.conf", SCRIPT, "boot.scr"].iter().any(|name| folder.has(name))
}

/// Whether the environment saved on the card has a `bootcmd` that never comes to the standard boot.
fn boots_another_way(saved: &[u8]) -> bool {
    // A checksum comes first, and perhaps a byte of flags; the variables are in alphabetical order.
    let text = String::from_utf8_lossy(saved.get(4..).unwrap_or_default());
    let assignments = text.split('\0').map(|text| text.trim_start_matches(|c: char| !c.is_ascii_graphic()));
    let mut variables: BTreeMap<&str, &str> = assignments.filter_map(|text| text.split_once('=')).collect();
    let mut to_read: Vec<&str> = variables.remove("bootcmd").into_iter().collect();
    let has_command = !to_read.is_empty();
    while let Some(commands) = to_read.pop() {
        for word in commands.split(|c: char| !c.is_alphanumeric() && c != '_') {
            if STANDARD_BOOT.contains(&word) {
                return false;
            }
            to_read.extend(variables.remove(word));
        }
    }
    has_command
}

/// The folder whose files U-Boot takes first: `given`, or its `boot`.
pub fn base(given: &Folder) -> Result<Folder, BadInput> {
    let name = given.0.display();
    let boot = given.inner("boot");
    if let Some(root) = given.above_boot().filter(has_boot_files) {
        return Err(bad!(
            "U-Boot takes the boot files in {0} before those in {name}; use --to {0}",
            root.0.display()
        ));
    }
    if given
        .text("uEnv.txt")?
        .lines()
        .any(|line| line.trim().strip_prefix("uenvcmd=").is_some_and(|rest| !rest.is_empty()))
    {
        return Err(bad!("{name}/uEnv.txt sets uenvcmd, which U-Boot runs first; put # before that line"));
    }
    if read_if_there(&given.path("uboot.env"))?.is_some_and(|saved| boots_another_way(&saved)) {
        return Err(bad!(
            "the bootcmd in {name}/uboot.env does not read extlinux.conf; move that file away, or use flash --port"
        ));
    }
    let is_root_file_system = given.has("etc") && given.has("usr");
    if has_boot_files(given) {
        Ok(given.clone())
    } else if is_root_file_system && boot.is_blank() {
        Err(bad!(
            "{} is empty, so this system boots from another partition; mount that one",
            boot.0.display()
        ))
    } else if is_root_file_system || has_boot_files(&boot) {
        Ok(boot)
    } else if given.has("config.txt") && given.has("bcm27*") && !given.text("config.txt")?.contains("u-boot")
    {
        Err(bad!("{name} is a Raspberry Pi's, and does not start U-Boot; use --board rpi3, rpi4 or rpi5"))
    } else {
        Ok(given.clone())
    }
}

pub fn is_our_script(path: &Path) -> bool {
    read_if_there(path).is_ok_and(|bytes| bytes.is_some_and(|bytes| bytes.get(32..64) == Some(&SCRIPT_NAME)))
}

/// A script that boots `image` with U-Boot's own tree, in the legacy format of `mkimage -T script`.
///
/// A label with no `fdt` gets the tree at `fdt_addr` if that is set, and some boards set it to where
/// nothing is loaded. The label then fails, and U-Boot goes on to this.
pub fn script(image: &Path, arguments: &str) -> Vec<u8> {
    const MAGIC: u32 = 0x2705_1956;
    const LINUX_ARM64_SCRIPT_UNCOMPRESSED: [u8; 4] = [5, 22, 6, 0];
    let text = format!(
        "setenv bootargs '{}'\n\
         load ${{devtype}} ${{devnum}}:${{distro_bootpart}} ${{kernel_addr_r}} ${{prefix}}{} && \
         booti ${{kernel_addr_r}} - ${{fdtcontroladdr}}\n",
        arguments.replace('\'', ""),
        image.display()
    );
    // A list of lengths that ends with 0, and then the one file.
    let data = [&(text.len() as u32).to_be_bytes()[..], &[0; 4], text.as_bytes()].concat();
    let header = |own_checksum| {
        let time = 0;
        let load_address = 0;
        let entry = 0;
        let words =
            [MAGIC, own_checksum, time, data.len() as u32, load_address, entry, CRC32.checksum(&data)];
        [words.map(u32::to_be_bytes).as_flattened(), &LINUX_ARM64_SCRIPT_UNCOMPRESSED, &SCRIPT_NAME].concat()
    };
    [header(CRC32.checksum(&header(0))), data].concat()
}
