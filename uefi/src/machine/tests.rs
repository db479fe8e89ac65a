use super::*;
use crate::acpi::example::*;
use baremeter_firmware::platform::board::{Conduit, Cpu, Start, UartKind, interrupt::Interrupts};
use proptest::prelude::*;
use vm_fdt::{FdtReserveEntry, FdtWriter};

const RAM: [Range<u64>; 2] = [0x4000_0000..0x5000_0000, 0x8_0000_0000..0xa_0000_0000];
const ONLY_ACPI: Offered = Offered { tree: None, rsdp: Some(RSDP) };

fn tree_for(tables: &[Vec<u8>]) -> Vec<u8> {
    Machine::find(&ram_with(tables), ONLY_ACPI, "baremeter.noautorun", 0).unwrap().tree(&RAM)
}

fn cells(tree: &[u8], node: &str, property: &str) -> Option<Vec<u32>> {
    let bytes = Fdt::new(tree).unwrap().root().child(node)?.property(property)?;
    Some(bytes.as_chunks().0.iter().map(|cell| u32::from_be_bytes(*cell)).collect())
}

#[test]
fn the_firmware_reads_from_the_tree_what_the_tables_say() {
    let bytes = tree_for(&server());
    let tree = Fdt::new(&bytes).unwrap();
    let wanted = Board {
        ram: RAM.into(),
        reserved: vec![],
        cpus: [0, 0x1_0001_0000].map(|mpidr| Cpu { mpidr, start: Start::Psci }).into(),
        psci: Some(Conduit::Smc),
        model: None,
        simulator: false,
    };
    assert_eq!(Board::new(tree).as_ref(), Ok(&wanted));
    assert!(Options::of(tree).no_autorun);
    let interrupts =
        Interrupts::find(tree, Uart { kind: UartKind::Pl011, base: UART }, &wanted.cpus).unwrap();
    assert_eq!(interrupts.console, Some(98));
    assert_eq!(interrupts.overflow, [Some(23); 2]);
    let gic = |property| cells(&bytes, "interrupt-controller", property).unwrap();
    assert_eq!(gic("reg"), [0, 0x3000_0000, 0, 0x1_0000, 0, 0x3010_0000, 0, 0x4_0000]);
    assert_eq!(gic("phandle"), [tree.root().number("interrupt-parent").unwrap() as u32]);
}

#[test]
fn each_kind_of_uart_reaches_the_firmware() {
    use UartKind::*;
    for (spcr, kind) in
        [(spcr(0x0e, 32, 3), Sbsa), (spcr(0x12, 8, 1), Ns16550), (spcr(0x12, 32, 3), Ns16550Wide)]
    {
        let [madt, fadt, _] = server();
        let bytes = tree_for(&[madt, fadt, spcr]);
        assert_eq!(
            board::console(Fdt::new(&bytes).unwrap(), &Options::default()),
            Ok(Uart { kind, base: UART })
        );
    }
}

#[test]
fn the_pmu_has_one_ppi_or_an_spi_for_each_core() {
    let pmu = |numbers: [u64; 2], property| {
        let core = |mpidr| Gicc {
            performance_interrupt: numbers[mpidr as usize],
            cpu_interface: 0x2000,
            ..Gicc::new(mpidr)
        };
        let madt = madt(&[core(0).entry(), core(1).entry(), gicd(2)]);
        cells(&tree_for(&[madt, fadt(1), spcr(3, 32, 3)]), "pmu", property)
    };
    assert_eq!(pmu([23, 23], "interrupts"), Some(vec![1, 7, 4]));
    assert_eq!(pmu([48, 49], "interrupts"), Some(vec![0, 16, 4, 0, 17, 4]));
    assert_eq!(pmu([48, 49], "interrupt-affinity"), Some(vec![2, 3]));
    assert_eq!([pmu([0, 0], "interrupts"), pmu([22, 23], "interrupts")], [None, None]);
}

#[test]
fn a_simulator_is_not_passed_off_as_hardware() {
    let [madt, mut fadt, spcr] = server();
    fadt[16..24].copy_from_slice(b"RTSMVEV8");
    balance(&mut fadt, 9);
    assert!(Board::new(Fdt::new(&tree_for(&[madt, fadt, spcr])).unwrap()).unwrap().simulator);
}

#[test]
fn a_machine_on_which_the_firmware_would_be_silent_or_lost_is_refused() {
    let without_spcr = ram_with(&server()[..2]);
    let find = |arguments, boot_core| match Machine::find(&without_spcr, ONLY_ACPI, arguments, boot_core) {
        Ok(machine) => machine.to_string(),
        Err(error) => error.to_string(),
    };
    let named = "baremeter.console=sbsa,0x1000";
    assert!(find("", 0).starts_with("ACPI's SPCR is missing; turn on serial console redirection"));
    assert!(find("baremeter.console=sbsa", 0).contains("expected KIND,ADDRESS"));
    assert!(find(named, 5).contains("MPIDR 0x5, is not among"));
    assert_eq!(find(named, 0), "ACPI lists 2 cores. The console is the sbsa UART at 0x1000.");
}

/// A board with one cell for an address, a reservation, and this many cores.
fn board_tree(cores: u32) -> Result<Vec<u8>, vm_fdt::Error> {
    let mut tree = FdtWriter::new_with_mem_reserv(&[FdtReserveEntry::new(0x4000_0000, 0x1000)?])?;
    let root = tree.begin_node("")?;
    tree.property_u32("#address-cells", 1)?;
    let chosen = tree.begin_node("chosen")?;
    tree.property_string("bootargs", "baremeter.kvm")?;
    tree.property_string("stdout-path", "/uart")?;
    tree.end_node(chosen)?;
    for (name, property, value) in
        [("memory@0", "device_type", "memory"), ("uart", "compatible", "arm,pl011")]
    {
        let node = tree.begin_node(name)?;
        tree.property_string(property, value)?;
        tree.property_array_u32("reg", &[0x1000, 0x7000_0000])?;
        tree.end_node(node)?;
    }
    let cpus = tree.begin_node("cpus")?;
    tree.property_u32("#size-cells", 0)?;
    for core in 0..cores {
        let cpu = tree.begin_node(&format!("cpu@{core}"))?;
        tree.property_string("device_type", "cpu")?;
        tree.property_u64("reg", core.into())?;
        tree.end_node(cpu)?;
    }
    tree.end_node(cpus)?;
    tree.end_node(root)?;
    tree.finish()
}

fn with_both(tree: &[u8]) -> Result<Machine, Error> {
    let mut ram = ram_with(&server());
    let offered = Offered { tree: Some(RSDP + ram.0.len() as u64), ..ONLY_ACPI };
    ram.0.extend(tree);
    Machine::find(&ram, offered, "baremeter.noautorun", 0)
}

#[test]
fn a_tree_of_uefis_keeps_all_but_its_memory() {
    let machine = with_both(&board_tree(3).unwrap()).unwrap();
    assert_eq!(
        machine.to_string(),
        "UEFI's device tree lists 3 cores. The console is the pl011 UART at 0x1000."
    );
    let bytes = machine.tree(&RAM);
    let tree = Fdt::new(&bytes).unwrap();
    let board = Board::new(tree).unwrap();
    assert_eq!(board.ram, RAM[..1], "one cell cannot hold the second bank's address");
    assert_eq!(board.reserved.first(), Some(&(0x4000_0000..0x4000_1000)));
    assert_eq!(
        tree.root().child("chosen").unwrap().text("bootargs"),
        Some("baremeter.kvm baremeter.noautorun")
    );
}

#[test]
fn a_tree_without_cores_gives_way_to_acpi() {
    assert_eq!(with_both(&board_tree(0).unwrap()).unwrap().source, "ACPI");
}

/// Whatever is accepted must give a tree in which the firmware finds its console and its core.
fn assert_boots(machine: &Machine) {
    let bytes = machine.tree(&RAM);
    let tree = Fdt::new(&bytes).unwrap();
    assert_eq!(board::console(tree, &Options::of(tree)), Ok(machine.console));
    assert!(Board::new(tree).unwrap().cpus.iter().any(|cpu| cpu.mpidr == 0));
}

proptest! {
    #![proptest_config(crate::seeded(2048))]

    #[test]
    fn damaged_tables_with_good_checksums_are_refused_or_boot(
        changes in prop::collection::vec((1..5usize, 0..250usize, prop_oneof![Just(0), Just(0xff), any::<u8>()]), 1..12)
    ) {
        let mut ram = ram_with(&server());
        for (page, offset, byte) in changes {
            let table = &mut ram.0[page * PAGE..][..PAGE];
            table[offset] = byte;
            let length = u32::from_le_bytes(*table[4..].first_chunk().unwrap()) as usize;
            balance(&mut table[..length.clamp(10, PAGE)], 9);
        }
        match Machine::find(&ram, ONLY_ACPI, "", 0) {
            Ok(machine) => assert_boots(&machine),
            Err(Error::Acpi(_) | Error::NoConsole(_) | Error::BootCore(0)) => {}
            Err(other) => prop_assert!(false, "the tables gave a faulty tree: {other}"),
        }
    }

    #[test]
    fn a_damaged_tree_boots_or_gives_way_to_acpi(
        changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)
    ) {
        let mut tree = board_tree(2).unwrap();
        for (place, byte) in changes {
            *place.get_mut(&mut tree) = byte;
        }
        assert_boots(&with_both(&tree).unwrap());
    }
}
