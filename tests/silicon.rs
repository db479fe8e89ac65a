//! What QEMU forgives and silicon does not, where it can be seen without silicon.

use crate::harness::*;
use object::{Object, ObjectSection};
use std::fs;

/// The firmware's instructions, with their addresses.
fn instructions() -> Vec<(u64, u32)> {
    Folder::new().image();
    let elf = fs::read(checkout("target/parts/aarch64-unknown-none-softfloat/firmware/firmware")).unwrap();
    let elf = object::File::parse(&*elf).unwrap();
    let of_section = |name| {
        let section = elf.section_by_name(name).unwrap();
        let words = section.data().unwrap().as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
        (section.address()..).step_by(4).zip(words)
    };
    [".window", ".text"].into_iter().flat_map(of_section).collect()
}

fn is_access(op: u32) -> bool {
    op & 0x0a00_0000 == 0x0800_0000
}

#[test]
fn the_firmware_is_plain_armv8_0_and_keeps_out_of_the_vector_registers() {
    for (address, op) in instructions() {
        let is_atomic = op & 0x3f20_0c00 == 0x3820_0000 || op & 0x3fa0_0000 == 0x08a0_0000;
        let is_vector = op & 0x0e00_0000 == 0x0e00_0000 || (is_access(op) && op >> 26 & 1 == 1);
        assert!(!is_atomic && !is_vector, "{op:#x} at {address:#x}");
    }
}

#[test]
fn no_sequence_trips_a_cortex_a53_erratum() {
    for window in instructions().windows(4) {
        let [(address, first), (_, second), (_, third), (_, fourth)] = *window else { unreachable!() };
        // 835769: a 64-bit multiply-accumulate straight after an access, unless it uses what was loaded.
        let accumulates =
            second >> 24 == 0x9b && matches!(second >> 21 & 7, 0 | 1 | 5) && second >> 10 & 31 != 31;
        let depends =
            first >> 22 & 1 == 1 && [5, 10, 16].iter().any(|shift| second >> shift & 31 == first & 31);
        assert!(!(is_access(first) && accumulates && !depends), "835769 at {address:#x}");
        // 843419: ADRP at the end of a page, an access, and soon an access through the ADRP's register.
        let goes_through = |op: u32| op & 0x3b00_0000 == 0x3900_0000 && op >> 5 & 31 == first & 31;
        let is_late_adrp = first & 0x9f00_0000 == 0x9000_0000 && address % 4096 >= 0xff8;
        // A load of a pair does not set it off, so the linker leaves that as it is.
        let is_load_pair = second & 0x3a40_0000 == 0x2840_0000;
        assert!(
            !(is_late_adrp
                && is_access(second)
                && !is_load_pair
                && (goes_through(third) || goes_through(fourth))),
            "843419 at {address:#x}"
        );
    }
}

#[test]
fn a_kernel_finds_the_core_as_silicon_needs_it() {
    let require = |read: &str, mask: u64, value: u64| {
        format!("{read}; ldr x2, ={mask}; and x1, x1, x2; ldr x2, ={value}; cmp x1, x2; b.eq 1f; udf #0; 1:")
    };
    let checks = [
        require("mrs x1, daif", 1 << 8, 0),               // SError is unmasked.
        require("mrs x1, sctlr_el1", 0b11000, 0b11000),   // SP's alignment is checked,
        require("mov x1, sp", 15, 0),                     // and right.
        require("mrs x1, tcr_el1", 0xc000_c000, 2 << 30), // Both halves have 4 KiB pages.
        require("at s1e1r, x0; isb; mrs x1, par_el1", 0x181, 0x180), // RAM is inner shareable.
        require("at s1e1r, xzr; isb; mrs x1, par_el1", 1, 1), // Nothing else is mapped.
        "fmov d0, xzr".into(),
    ];
    for entry in [1, 2, 3] {
        measure(&format!("run --entry-el {entry} --unroll 1 --asm '{}'", checks.join("\n")));
    }
}

#[test]
fn loads_may_pass_stores_on_a_core_that_has_the_bit_for_it() {
    // PSTATE.SSBS, which is bit 12 of its register, and SCTLR_EL1.DSSBS.
    let folder = Folder::new();
    folder.write("k.S", ".global ssbs, dssbs\nssbs: mrs x0, s3_3_c4_c2_6; ret\ndssbs: mrs x0, sctlr_el1; ubfx x0, x0, #44, #1; ret");
    for level in [0, 1] {
        folder.run(&format!("run k.S:ssbs --no-model --cpu max --el {level} --returns 4096")).ok();
    }
    folder.run("run k.S:dssbs --no-model --cpu max --returns 1").ok();
    folder.run("run k.S:dssbs --no-model --cpu cortex-a53 --returns 0").ok();
}

#[test]
fn a_kernel_and_its_baseline_are_called_through_different_branches() {
    const BLR_X16: u32 = 0xd63f_0200;
    let folder = Folder::new();
    folder.write("k.S", ".global f\nf: ret");
    let calls: Vec<u64> =
        instructions().into_iter().filter(|found| found.1 == BLR_X16).map(|found| found.0).collect();
    // Only the calls and the uploaded code are logged. Clearing memory alone is millions of blocks.
    let ranges: String = calls.iter().map(|call| format!("{call:#x}+4,")).collect();
    let logging =
        ["-d", "exec,nochain", "-dfilter", &format!("{ranges}0x10000000..0x1fffffff"), "-D", "blocks"];
    let logging: Vec<String> = logging.iter().map(|word| format!("--qemu-arg={word}")).collect();
    folder.run(&format!("run k.S -e instructions --no-model {}", logging.join(" "))).ok();
    // QEMU logs each block as `[flags/address/…]`. A counted call is a block of its own, behind an ISB.
    let blocks: Vec<u64> = folder
        .read("blocks")
        .lines()
        .filter_map(|line| u64::from_str_radix(line.split('/').nth(1)?, 16).ok())
        .collect();
    let mut uploaded: Vec<&[u64]> =
        blocks.windows(2).filter(|pair| calls.contains(&pair[0]) && pair[1] >> 28 == 1).collect();
    uploaded.sort();
    uploaded.dedup();
    let [kernel, baseline] = uploaded[..] else { panic!("{uploaded:x?}") };
    assert!(kernel[0] != baseline[0] && kernel[1] != baseline[1], "{uploaded:x?}");
}

#[test]
fn entered_with_the_mmu_on_it_returns_to_its_caller() {
    let folder = Folder::new();
    folder.image();
    folder.assemble("caller", include_str!("guests/go.s"), 0x4008_0000, &["--oformat=binary"]);
    assert_eq!(
        folder
            .run("emulate caller --timeout 60 -- -device loader,file=Image,addr=0x40400000,force-raw=on")
            .ok()
            .out,
        "1"
    );
}
