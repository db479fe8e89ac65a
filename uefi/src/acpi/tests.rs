use super::{example::*, *};
use baremeter_firmware::platform::board::{Uart, UartKind};
use proptest::prelude::*;

fn with_madt(entries: &[Vec<u8>]) -> Result<Description, Error> {
    read(&ram_with(&[madt(entries), fadt(1)]), RSDP)
}

#[test]
fn only_enabled_cores_are_listed_by_their_whole_affinity() {
    let disabled = Gicc { flags: 0, ..Gicc::new(1) };
    let online_capable = Gicc { flags: 1 << 3, ..Gicc::new(2) };
    // Bit 31 of MPIDR_EL1 is always set, and some tables repeat it.
    let entries = [Gicc::new(0x8000_0100), disabled, online_capable, Gicc::new(0x2_0000_0100)];
    let cores = with_madt(&entries.map(Gicc::entry)).unwrap().cores;
    assert_eq!(cores.iter().map(|core| core.mpidr).collect::<Vec<_>>(), [0x100, 0x2_0000_0100]);
}

#[test]
fn each_way_of_describing_a_gic_is_understood() {
    use GicInterface::*;
    let of = |version, cores: [Gicc; 2], ranges: &[Vec<u8>]| {
        let entries = [&cores.map(Gicc::entry)[..], &[gicd(version)], ranges].concat();
        with_madt(&entries).unwrap().gic.map(|gic| gic.interface)
    };
    let plain = [0, 1].map(Gicc::new);
    let version_2 = plain.map(|core| Gicc { cpu_interface: 0x2000, ..core });
    let by_core = plain.map(|core| Gicc { redistributor: (core.mpidr + 1) << 20, ..core });
    let ranges = [gicr(0x10_0000, 0x8_0000), gicr(0x40_0000, 0x4_0000)];
    for unless_unknown in [0, 1] {
        assert_eq!(of(2 * unless_unknown, version_2, &[]), Some(CpuInterface(0x2000)));
        assert_eq!(
            of(3 * unless_unknown, version_2, &ranges),
            Some(Redistributors(vec![0x10_0000..0x18_0000, 0x40_0000..0x44_0000]))
        );
    }
    assert_eq!(of(3, by_core, &[]), Some(Redistributors(vec![0x10_0000..0x12_0000, 0x20_0000..0x22_0000])));
    assert_eq!(of(4, by_core, &[]), Some(Redistributors(vec![0x10_0000..0x14_0000, 0x20_0000..0x24_0000])));
    assert_eq!([of(2, plain, &[]), of(3, plain, &[]), of(5, plain, &ranges)], [None, None, None]);
}

#[test]
fn the_fadt_gives_the_conduit_of_psci() {
    let conduit = |flags| read(&ram_with(&[server()[0].clone(), fadt(flags)]), RSDP).unwrap().psci;
    assert_eq!([0, 1, 2, 3].map(conduit), [None, Some(Conduit::Smc), None, Some(Conduit::Hvc)]);
}

#[test]
fn the_spcr_gives_the_kind_of_uart() {
    for (interface, register_bits, access_size, wanted) in [
        (0x03, 8, 1, Ok(UartKind::Pl011)),
        (0x0d, 32, 3, Ok(UartKind::Sbsa)),
        (0x0e, 32, 3, Ok(UartKind::Sbsa)),
        (0x00, 8, 0, Ok(UartKind::Ns16550)),
        (0x00, 32, 1, Ok(UartKind::Ns16550)),
        (0x01, 8, 3, Ok(UartKind::Ns16550Wide)),
        (0x05, 32, 0, Ok(UartKind::Ns16550Wide)),
        (0x12, 8, 1, Ok(UartKind::Ns16550)),
        (0x12, 32, 1, Ok(UartKind::Ns16550Wide)),
        (0x12, 16, 2, Err(Problem::UartRegisters)),
        (0x13, 32, 32, Err(Problem::UartType(0x13))),
    ] {
        let [madt, fadt, _] = server();
        let machine = read(&ram_with(&[madt, fadt, spcr(interface, register_bits, access_size)]), RSDP);
        let wanted = wanted.map(|kind| Console { uart: Uart { kind, base: UART }, interrupt: Some(98) });
        assert_eq!(machine.unwrap().console.map_err(|error| error.problem), wanted, "type {interface:#x}");
    }
}

#[test]
fn an_error_names_the_table_and_what_is_wrong_with_it() {
    let message = |ram: Ram| read(&ram, RSDP).and_then(|machine| machine.console).unwrap_err().to_string();
    let changed = |page: usize, offset: usize| {
        let mut ram = ram_with(&server());
        ram.0[page * PAGE + offset] ^= 0x10;
        ram
    };
    let listing = |entries: &[Vec<u8>]| ram_with(&[madt(entries), fadt(1)]);
    let core = || Gicc::new(7).entry();
    let cut_short = Ram(ram_with(&server()).0[..3 * PAGE].into());
    for (ram, wanted) in [
        (changed(0, 0), "RSDP is damaged: its signature is wrong"),
        (changed(0, 26), "RSDP is damaged: its checksum is wrong"),
        (changed(1, 40), "XSDT is damaged: its checksum is wrong"),
        (changed(2, 0), "MADT is missing"),
        (changed(3, 7), "FADT is damaged: it gives its length as 268435732 bytes"),
        (changed(4, 44), "SPCR is damaged: its checksum is wrong"),
        (cut_short, "FADT cannot be read: 0x80004000 is outside the memory that holds tables"),
        (listing(&[core(), vec![0xb, 0]]), "MADT is damaged: its entry at offset 0x7c is not valid"),
        (listing(&[core()[..79].into()]), "MADT is damaged: its entry at offset 0x2c is not valid"),
        (listing(&[gicr(1, 1)]), "MADT is damaged: its entry at offset 0x2c is not valid"),
        (listing(&[gicd(3)]), "MADT lists no enabled core"),
        (listing(&[core(), core()]), "MADT lists the core with MPIDR 0x7 twice"),
        (listing(&[core()]), "SPCR is missing"),
    ] {
        assert_eq!(message(ram), format!("ACPI's {wanted}"));
    }
}

proptest! {
    #![proptest_config(crate::seeded(2048))]

    #[test]
    fn a_changed_byte_is_an_error_or_lies_outside_the_tables(
        page in 0..5usize,
        offset in 0..300usize,
        bits in 1..=255u8,
    ) {
        let mut ram = ram_with(&server());
        let intact = read(&ram, RSDP);
        ram.0[page * PAGE + offset] ^= bits;
        let sizes = [36, 36 + 3 * 8, 44 + 2 * 80 + 24 + 16, 276, 80];
        let damaged = read(&ram, RSDP);
        if offset >= sizes[page] {
            prop_assert_eq!(damaged, intact);
        } else if !(4..8).contains(&offset) {
            // A changed length is the exception: the bytes that it covers may happen to add up.
            prop_assert!(damaged.and_then(|machine| machine.console).is_err());
        }
    }
}
