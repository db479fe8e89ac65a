//! A real UEFI firmware on QEMU, standing in for a SystemReady machine.

use crate::{harness::*, suite::INSTRUCTIONS};
use memchr::memmem;
use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    os::unix::{fs::FileExt, net::UnixStream},
    thread,
};

/// Starts a machine of four cores with the folder `stick` as its USB stick. The options must add a character
/// device `uart`, and what comes out of that goes to `uart.log`.
fn power_on(folder: &Folder, options: &str) -> Running {
    let edk2 = env::var("BAREMETER_EDK2").unwrap_or("/usr/share/qemu-efi-aarch64/QEMU_EFI.fd".into());
    let stick = "-drive file=fat:stick,format=raw,if=none,id=stick,readonly=on \
                 -device qemu-xhci -device usb-storage,drive=stick,bootindex=0";
    folder.write("uart.log", "");
    folder.power_on(&edk2, &format!("-smp 4 {stick} {options},id=uart,logfile=uart.log -serial chardev:uart"))
}

/// Waits until the UART has said this `times` times.
fn wait_for(folder: &Folder, text: &str, times: usize) {
    eventually(text, || (folder.read("uart.log").matches(text).count() >= times).then_some(()));
}

fn boots_and_serves(machine: &str, source: &str, level: u8) {
    let folder = Folder::new();
    folder.run("image --board uefi -o stick").ok().prints("stick/EFI/BOOT/BOOTAA64.EFI\n");
    let _machine = power_on(&folder, &format!("-M {machine} -chardev pty"));
    wait_for(&folder, "pmc% ", 1);
    let log = folder.read("uart.log");
    assert!(
        log.contains(&format!("{source} lists 4 cores. The console is the pl011 UART at 0x9000000.")),
        "{log}"
    );
    assert_eq!(log.matches(&format!(" entry={level} ")).count(), 4, "{log}");
    assert_eq!(counts(&folder.measure("check uart.log"), "INST_RETIRED"), INSTRUCTIONS);

    let port = folder.pseudo_terminal();
    folder.run(&format!("run --port {port} --core 3 --asm 'b .' --timeout 2")).exits(3, "stopped at PC");
    let timers = "mrs x0, cntv_ctl_el0; mrs x1, cntp_ctl_el0; orr x0, x0, x1; and x0, x0, #1";
    let results = folder.measure(&format!("run --port {port} --core all --asm '{timers}' -e instructions"));
    assert_eq!(counts(&results, "INST_RETIRED"), [4; 4]);
    assert_eq!(returned(&results), [0; 4], "a timer is still enabled");
}

#[test]
#[ignore = "needs qemu-efi-aarch64"]
fn a_stick_boots_by_acpi_at_el1_on_a_gicv2_with_edk2() {
    boots_and_serves("gic-version=2", "ACPI", 1);
}

#[test]
#[ignore = "needs qemu-efi-aarch64"]
fn a_stick_boots_by_acpi_at_el2_on_a_gicv3_with_edk2() {
    boots_and_serves("gic-version=3,virtualization=on", "ACPI", 2);
}

#[test]
#[ignore = "needs qemu-efi-aarch64"]
fn a_stick_boots_by_a_device_tree_at_el1_on_a_gicv3_with_edk2() {
    boots_and_serves("acpi=off,gic-version=3", "UEFI's device tree", 1);
}

#[test]
#[ignore = "needs qemu-efi-aarch64"]
fn a_stick_boots_by_a_device_tree_at_el2_on_a_gicv2_with_edk2() {
    boots_and_serves("acpi=off,gic-version=2,virtualization=on", "UEFI's device tree", 2);
}

/// One of QEMU's ACPI tables, in the file that is the running machine's RAM.
struct Table {
    ram: File,
    /// UEFI may have kept more than one copy.
    offsets: Vec<usize>,
    intact: Vec<u8>,
}

impl Table {
    fn find(folder: &Folder, signature: &[u8; 4]) -> Self {
        const OEM_ID: usize = 10;
        let ram = fs::read(folder.path("ram")).unwrap();
        let of_qemu = |&offset: &usize| ram[offset + OEM_ID..].starts_with(b"BOCHS ");
        let offsets: Vec<usize> = memmem::find_iter(&ram, signature).filter(of_qemu).collect();
        let table = &ram[offsets[0]..];
        let length = u32::from_le_bytes(*table[4..].first_chunk().unwrap());
        let file = File::options().write(true).open(folder.path("ram")).unwrap();
        Self { ram: file, offsets, intact: table[..length as usize].into() }
    }

    fn write(&self, bytes: &[u8]) {
        for &offset in &self.offsets {
            self.ram.write_all_at(bytes, offset as u64).unwrap();
        }
    }

    /// The table with these bytes at an offset, and with a good checksum.
    fn with(&self, offset: usize, bytes: &[u8]) -> Vec<u8> {
        const CHECKSUM: usize = 9;
        let mut table = self.intact.clone();
        table[offset..][..bytes.len()].copy_from_slice(bytes);
        let sum = table.iter().fold(0u8, |sum, &byte| sum.wrapping_add(byte));
        table[CHECKSUM] = table[CHECKSUM].wrapping_sub(sum);
        table
    }
}

/// QEMU takes no `-acpitable` for Arm, so the tables are changed in RAM while UEFI's shell waits.
#[test]
#[ignore = "needs qemu-efi-aarch64"]
fn damaged_tables_return_to_the_shell_and_mended_ones_then_boot_with_edk2() {
    let folder = Folder::new();
    folder.write("stick/EFI/BOOT/BOOTAA64.EFI", "another system's");
    folder.run("flash --board uefi --to stick --append baremeter.noautorun").ok();
    let ram = "-object memory-backend-file,id=ram,size=512M,mem-path=ram,share=on -M memory-backend=ram";
    let _machine = power_on(&folder, &format!("{ram} -chardev socket,path=uart,server=on,wait=on"));
    let mut keys = eventually("QEMU", || UnixStream::connect(folder.path("uart")).ok());
    let mut output = keys.try_clone().unwrap();
    thread::spawn(move || io::copy(&mut output, &mut io::sink()));
    wait_for(&folder, "startup.nsh", 1);
    keys.write_all(b" ").unwrap();
    wait_for(&folder, "Shell> ", 1);

    let start = r"fs0:\EFI\baremeter\baremeter.efi";
    let [xsdt, madt, spcr] = [b"XSDT", b"APIC", b"SPCR"].map(|signature| Table::find(&folder, signature));
    let mut flipped = madt.intact.clone();
    flipped[60] ^= 1;
    // Nothing is at this address, so a read of it would fault.
    let wild = 0xdead_0000_0000u64.to_le_bytes().repeat((xsdt.intact.len() - 36) / 8);
    let cases = [
        (&madt, flipped, "MADT is damaged: its checksum is wrong"),
        (&madt, madt.with(45, &[0]), "MADT is damaged: its entry at offset 0x2c is not valid"),
        (&xsdt, xsdt.with(36, &wild), "MADT cannot be read: 0xdead00000000 is outside"),
        (&spcr, spcr.with(36, &[0x13]), "SPCR names a UART of type 0x13"),
    ];
    for (done, (table, damaged, message)) in cases.into_iter().enumerate() {
        table.write(&damaged);
        write!(keys, "{start}\r").unwrap();
        wait_for(&folder, "or at any key", done + 1);
        let log = folder.read("uart.log");
        assert!(log.contains(&format!("baremeter: error: ACPI's {message}")), "{log}");
        keys.write_all(b" ").unwrap();
        wait_for(&folder, "Shell> ", done + 2);
        table.write(&table.intact);
    }

    write!(keys, "{start} baremeter.console=sbsa,0x9000000\r").unwrap();
    wait_for(&folder, "pmc% ", 1);
    let log = folder.read("uart.log");
    assert!(log.contains("The console is the sbsa UART"), "the load options were not taken: {log}");
    assert!(!log.contains("INST_RETIRED"), "--append was not taken: {log}");
    keys.write_all(b"run stores core=2 events=instructions\r").unwrap();
    wait_for(&folder, &format!("INST_RETIRED is {} ", INSTRUCTIONS[0]), 1);
}
