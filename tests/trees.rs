//! What the firmware makes of device trees, real and damaged.

use crate::harness::{Folder, needed};
use baremeter_firmware::platform::{
    board::{
        self, Board, Conduit, Options, Start, Uart,
        UartKind::{self, *},
        interrupt::Interrupts,
    },
    ram::free_chunks,
};
use baremeter_kernels::layout;
use baremeter_protocol::fdt::{self, Fdt};
use proptest::{prelude::*, sample::Index};
use std::{fs, ops::Range, path::Path};
use vm_fdt::{FdtReserveEntry, FdtWriter};

fn read(bytes: &[u8]) -> Result<(Uart, Board), String> {
    let tree = Fdt::new(bytes).map_err(|error| error.to_string())?;
    let both = board::console(tree, &Options::of(tree)).and_then(|console| Ok((console, Board::new(tree)?)));
    both.map_err(|error| error.to_string())
}

/// A small board whose console lies behind an alias and two buses.
fn small_tree(arguments: &str, status: &str) -> Result<Vec<u8>, vm_fdt::Error> {
    tree_with(arguments, &[("reg-shift", &[2])], &[("compatible", "snps,dw-apb-uart"), ("status", status)])
}

/// The same board, with a console that has no other properties than this one.
pub fn tree_with_console(compatible: &str) -> Vec<u8> {
    tree_with("", &[], &[("compatible", compatible)]).unwrap()
}

fn tree_with(
    arguments: &str,
    console_cells: &[(&str, &[u32])],
    console_strings: &[(&str, &str)],
) -> Result<Vec<u8>, vm_fdt::Error> {
    let console_cells = [&[("reg", &[0x140, 0x20][..])], console_cells].concat();
    let mut tree = FdtWriter::new_with_mem_reserv(&[FdtReserveEntry::new(0, 0x1000)?])?;
    let mut open = Vec::new();
    // Each row: its depth, its name, its cells, and its strings.
    type Row<'a> = (usize, &'a str, &'a [(&'a str, &'a [u32])], &'a [(&'a str, &'a str)]);
    let one_and_one: [(&str, &[u32]); 2] = [("#address-cells", &[1]), ("#size-cells", &[1])];
    let rows: &[Row] = &[
        (0, "", &[("#address-cells", &[2])], &[]),
        (1, "aliases", &[], &[("uart", "/outer/inner@100/serial")]),
        (
            1,
            "chosen",
            &[("linux,initrd-start", &[0x5000]), ("linux,initrd-end", &[0, 0x6000])],
            &[("stdout-path", "uart:9600"), ("bootargs", arguments)],
        ),
        (1, "memory@0", &[("reg", &[0, 0, 0x1000_0000, 1, 0, 0])], &[("device_type", "memory")]),
        (1, "secram", &[("reg", &[2, 0, 0x1000])], &[("device_type", "memory"), ("status", "disabled")]),
        (1, "cpus", &[("#address-cells", &[1]), ("#size-cells", &[0])], &[]),
        (
            2,
            "cpu@100",
            &[("reg", &[0x100]), ("cpu-release-addr", &[0, 0xd8])],
            &[("device_type", "cpu"), ("enable-method", "spin-table")],
        ),
        (
            1,
            "outer",
            &[one_and_one[0], one_and_one[1], ("ranges", &[0x7000_0000, 0x10, 0, 0x1000_0000])],
            &[],
        ),
        (
            2,
            "inner@100",
            &[
                one_and_one[0],
                one_and_one[1],
                ("ranges", &[0, 0x7000_0000, 0x10, 0x100, 0x7020_0000, 0x1000]),
            ],
            &[],
        ),
        (3, "serial@140", &console_cells, console_strings),
    ];
    for (depth, name, cells, strings) in rows {
        for node in open.drain(depth..).rev() {
            tree.end_node(node)?;
        }
        open.push(tree.begin_node(name)?);
        for (name, value) in cells.iter() {
            tree.property_array_u32(name, value)?;
        }
        for (name, value) in strings.iter() {
            tree.property_string(name, value)?;
        }
    }
    for node in open.into_iter().rev() {
        tree.end_node(node)?;
    }
    tree.finish()
}

#[test]
fn the_console_goes_through_its_alias_and_every_bus() {
    let (console, board) = read(&small_tree("", "okay").unwrap()).unwrap();
    assert_eq!(console, Uart { kind: Ns16550Wide, base: 0x10_0020_0040 });
    assert_eq!(
        (board.ram.len(), board.ram[0].end, board.reserved),
        (1, 0x1000_0000, vec![0..0x1000, 0x5000..0x6000])
    );
    assert_eq!((board.cpus[0].mpidr, board.cpus[0].start, board.psci), (0x100, Start::SpinTable(0xd8), None));
}

#[test]
fn a_disabled_console_is_refused_unless_the_arguments_name_another() {
    assert!(read(&small_tree("", "disabled").unwrap()).unwrap_err().contains("the console uart is disabled"));
    let (console, _) =
        read(&small_tree("ro baremeter.console=PL011,0x1c00030000", "disabled").unwrap()).unwrap();
    assert_eq!(console, Uart { kind: Pl011, base: 0x1c_0003_0000 });
}

/// A board with so many cores, and a PL011 with each `status`, 4 KiB apart. They are `serial1` and up. `stdout` is
/// its `stdout-path`, and `lent` the number of the UART that Rockchip's debugger has.
fn vendor_tree(cores: u32, statuses: &[&str], stdout: Option<&str>, lent: Option<u32>) -> Vec<u8> {
    let write = || {
        let mut tree = FdtWriter::new()?;
        let root = tree.begin_node("")?;
        let aliases = tree.begin_node("aliases")?;
        for number in 1..=statuses.len() {
            tree.property_string(&format!("serial{number}"), &format!("/uart{number}"))?;
        }
        tree.end_node(aliases)?;
        let chosen = tree.begin_node("chosen")?;
        stdout.map(|path| tree.property_string("stdout-path", path)).transpose()?;
        tree.end_node(chosen)?;
        let cpus = tree.begin_node("cpus")?;
        for core in 0..cores {
            let cpu = tree.begin_node(&format!("cpu@{core}"))?;
            tree.property_string("device_type", "cpu")?;
            tree.property_array_u32("reg", &[0, core, 0])?;
            tree.end_node(cpu)?;
        }
        tree.end_node(cpus)?;
        for (number, status) in (1..).zip(statuses) {
            let uart = tree.begin_node(&format!("uart{number}"))?;
            tree.property_string("compatible", "arm,pl011")?;
            tree.property_string("status", status)?;
            tree.property_array_u32("reg", &[0, number * 0x1000, 0x100])?;
            tree.end_node(uart)?;
        }
        if let Some(number) = lent {
            let debugger = tree.begin_node("fiq-debugger")?;
            tree.property_string("compatible", "rockchip,fiq-debugger")?;
            tree.property_u32("rockchip,serial-id", number)?;
            tree.end_node(debugger)?;
        }
        tree.end_node(root)?;
        tree.finish()
    };
    write().unwrap()
}

#[test]
fn a_vendors_console_is_the_debuggers_uart_or_the_only_one() {
    let base =
        |statuses, stdout, lent| read(&vendor_tree(1, statuses, stdout, lent)).map(|found| found.0.base);
    assert_eq!(base(&["okay", "disabled"], None, Some(2)), Ok(0x2000));
    assert_eq!(base(&["okay", "disabled"], Some("serial2:1500000n8"), Some(2)), Ok(0x2000));
    assert_eq!(base(&["disabled", "okay"], None, None), Ok(0x2000));
    assert!(base(&["disabled", "disabled"], Some("serial1"), Some(2)).unwrap_err().contains("is disabled"));
    assert!(base(&["okay", "okay"], None, None).unwrap_err().contains("no stdout-path"));
}

#[test]
fn a_card_with_which_the_firmware_would_be_silent_is_refused_with_the_cure() {
    let folder = Folder::new();
    folder.write("card/dtb/a.dtb", vendor_tree(1, &["disabled"], Some("serial1"), None));
    folder.write("card/armbianEnv.txt", "fdtfile=a.dtb\n");
    let cure = "--append baremeter.console=pl011,0x1000";
    folder.run("flash --board uboot --to card").exits(2, cure);
    assert!(!folder.path("card/baremeter.img").exists());
    folder.run(&format!("flash --board uboot --to card {cure}")).ok();
}

#[test]
fn of_more_than_48_cores_the_first_are_kept_with_the_one_that_has_booted() {
    for (boot_core, last) in [(0, 47), (47, 47), (70, 70)] {
        let (_, mut board) = read(&vendor_tree(80, &["okay"], None, None)).unwrap();
        board.keep_first_cores(boot_core);
        let kept: Vec<u64> = board.cpus.iter().map(|cpu| cpu.mpidr).collect();
        assert_eq!(kept, (0..47).chain([last]).collect::<Vec<_>>());
    }
}

#[test]
fn consoles_that_linux_knows_to_be_of_our_kinds_are_found() {
    for (compatible, kind) in [
        ("ti,am654-uart", Ns16550Wide),
        ("mediatek,mt6577-uart", Ns16550Wide),
        ("arm,pl011-axi", Pl011),
        ("ns16550a", Ns16550),
    ] {
        assert_eq!(read(&tree_with_console(compatible)).unwrap().0.kind, kind, "{compatible}");
    }
    let moved = tree_with("", &[("reg-offset", &[0x10])], &[("compatible", "ns16550")]).unwrap();
    assert_eq!(read(&moved).unwrap().0.base, 0x10_0020_0050);
}

#[test]
fn a_console_that_we_cannot_drive_is_named_before_qemu_starts() {
    let folder = Folder::new();
    folder.write("odd.dtb", tree_with_console("amlogic,meson-gx-uart"));
    folder
        .run("run --machine raspi3b --dtb odd.dtb")
        .exits(2, "odd.dtb: its console is amlogic,meson-gx-uart");
}

#[test]
fn a_cut_or_deeply_nested_tree_is_an_error() {
    let whole = small_tree("", "okay").unwrap();
    assert!((0..whole.len()).all(|length| read(&whole[..length]).is_err()));
    let mut tree = FdtWriter::new().unwrap();
    let nodes: Vec<_> = (0..=fdt::MAX_DEPTH).map(|_| tree.begin_node("n").unwrap()).collect();
    for node in nodes.into_iter().rev() {
        tree.end_node(node).unwrap();
    }
    assert_eq!(Fdt::new(&tree.finish().unwrap()).err(), Some(fdt::Error::TooDeep));
}

proptest! {
    #![proptest_config(crate::seeded(5000))]

    #[test]
    fn a_damaged_tree_gives_an_error_or_a_board_that_can_be_planned(edits in prop::collection::vec(any::<(Index, u8)>(), 1..6)) {
        let mut bytes = small_tree("baremeter.noautorun", "okay").unwrap();
        for (at, byte) in edits.iter() {
            *at.get_mut(&mut bytes) = *byte;
        }
        if let Ok((_, board)) = read(&bytes) {
            for chunk in free_chunks(&board.ram, &board.reserved, 0x20_0000).take(50) {
                prop_assert!(board.ram.iter().any(|bank| bank.start <= chunk && chunk + layout::CHUNK <= bank.end));
            }
        }
    }
}

/// Each tree's console, cores and some of its reservations, from the vendors' sources.
type Known = (&'static str, UartKind, u64, &'static [u64], &'static [(u64, u64)]);

const REAL: [Known; 9] = [
    ("bcm2837-rpi-3-b", Ns16550Wide, 0x3f21_5040, &[0, 1, 2, 3], &[(0, 0x1000)]),
    ("bcm2711-rpi-4-b", Ns16550Wide, 0xfe21_5040, &[0, 1, 2, 3], &[(0, 0x1000)]),
    ("bcm2712-rpi-5-b", Pl011, 0x10_7d00_1000, &[0, 0x100, 0x200, 0x300], &[(0, 0x8_0000)]),
    ("rk3399-rockpro64", Ns16550Wide, 0xff1a_0000, &[0, 1, 2, 3, 0x100, 0x101], &[(0x840_0000, 0xa40_0000)]),
    (
        "rk3588-rock-5b",
        Ns16550Wide,
        0xfeb5_0000,
        &[0, 0x100, 0x200, 0x300, 0x400, 0x500, 0x600, 0x700],
        &[(0x10_f000, 0x10_f100), (0x840_0000, 0xa40_0000)],
    ),
    ("imx8mp-evk", Imx, 0x3089_0000, &[0, 1, 2, 3], &[(0x942f_0000, 0x9440_0000)]),
    (
        "zynqmp-zcu102-rev1.0",
        Cadence,
        0xff00_0000,
        &[0, 1, 2, 3],
        &[(0x3ed0_0000, 0x3ed4_0000), (0x3ef0_0000, 0x3ef4_0000)],
    ),
    (
        "fvp-base-revc",
        Pl011,
        0x1c09_0000,
        &[0, 0x100, 0x200, 0x300, 0x10000, 0x10100, 0x10200, 0x10300],
        &[(0x8000_0000, 0x8001_0000)],
    ),
    ("juno-r2", Pl011, 0x7ff8_0000, &[0, 1, 0x100, 0x101, 0x102, 0x103], &[]),
];

fn covers(ranges: &[Range<u64>], (start, end): (u64, u64)) -> bool {
    (start..end).step_by(0x100).all(|address| ranges.iter().any(|range| range.contains(&address)))
}

#[test]
#[ignore = "needs BAREMETER_DATA"]
fn nine_real_trees_give_their_console_cores_and_reservations_with_data() {
    for (name, kind, base, cores, reserved) in REAL {
        let mut bytes =
            fs::read(Path::new(&needed("BAREMETER_DATA")).join(format!("dtb/{name}.dtb"))).unwrap();
        let (console, board) = read(&bytes).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(console, Uart { kind, base }, "{name}");
        assert_eq!(board.cpus.iter().map(|cpu| cpu.mpidr).collect::<Vec<_>>(), cores, "{name}");
        assert!(
            reserved.iter().all(|&range| covers(&board.reserved, range)),
            "{name}: {:x?}",
            board.reserved
        );
        let has_spin_table = matches!(name, "bcm2837-rpi-3-b" | "bcm2711-rpi-4-b");
        let start = |core: u64| if has_spin_table { Start::SpinTable(0xd8 + 8 * core) } else { Start::Psci };
        assert!((0..).zip(&board.cpus).all(|(core, cpu)| cpu.start == start(core)), "{name}");
        assert_eq!(
            (board.psci, board.simulator),
            ((!has_spin_table).then_some(Conduit::Smc), name.starts_with("fvp")),
            "{name}"
        );

        // From the vendors' sources: 32 more than the number of the shared interrupt.
        let tree = Fdt::new(&bytes).unwrap();
        let interrupts = Interrupts::find(tree, console, &board.cpus);
        let interrupt = interrupts.as_ref().and_then(|found| Some((found.distributor, found.console?)));
        let expected = match name {
            "bcm2837-rpi-3-b" => None,
            "bcm2711-rpi-4-b" => Some((0xff84_1000, 93)),
            "bcm2712-rpi-5-b" => Some((0x10_7fff_9000, 121)),
            "rk3399-rockpro64" => Some((0xfee0_0000, 100)),
            "rk3588-rock-5b" => Some((0xfe60_0000, 333)),
            "imx8mp-evk" => Some((0x3880_0000, 27)),
            "zynqmp-zcu102-rev1.0" => Some((0xf901_0000, 21)),
            "fvp-base-revc" => None,
            _ => Some((0x2c01_0000, 83)),
        };
        assert_eq!(interrupt, expected.map(|(distributor, spi)| (distributor, 32 + spi)), "{name}");

        // From the same sources. PPI 7 is 23.
        let spis = |all: &[u32]| all.iter().map(|spi| Some(32 + spi)).collect();
        let expected: Option<Vec<_>> = match name {
            "bcm2837-rpi-3-b" => None,
            "bcm2711-rpi-4-b" => Some(spis(&[16, 17, 18, 19])),
            "bcm2712-rpi-5-b" => Some(vec![None; 4]),
            "zynqmp-zcu102-rev1.0" => Some(spis(&[143, 144, 145, 146])),
            _ if name.starts_with("juno") => Some(spis(&[2, 6, 18, 22, 26, 30])),
            _ => Some(vec![Some(23); cores.len()]),
        };
        assert_eq!(interrupts.map(|found| found.overflow), expected, "{name}");

        let mut refused = 0;
        for at in (0..bytes.len()).step_by(499) {
            bytes[at] ^= 0xff;
            refused += usize::from(read(&bytes).is_err());
            bytes[at] ^= 0xff;
        }
        assert!(refused > 0, "{name}: damage must be noticed, and must never panic");
    }
}
