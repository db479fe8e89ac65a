//! `emulate`, and through it every PMU register, with guests that share no code with the firmware.

use crate::harness::*;
use std::collections::HashMap;

const RAW: &[&str] = &["--oformat=binary"];
/// Where QEMU loads an image that has no header.
const RAW_ADDRESS: u64 = 0x4008_0000;
const POWER_OFF: &str = "ldr x0, =0x84000008\nsmc #0";

fn registers(cpu: &str) -> HashMap<String, u64> {
    let folder = Folder::new();
    folder.assemble("guest", include_str!("guests/pmu.s"), RAW_ADDRESS, RAW);
    let out = folder.run(&format!("emulate guest --cpu {cpu} --timeout 60")).ok().out;
    out.lines()
        .map(|line| line.split_once('=').unwrap())
        .map(|(name, hex)| (name.into(), u64::from_str_radix(hex, 16).unwrap()))
        .collect()
}

/// Exception classes: the access worked and the SVC was reached, or it trapped.
const OK: u64 = 0x15;
const TRAP: u64 = 0x18;

/// For a read of an event counter, a read of the cycle counter, an increment and a write.
const fn user(classes: [u64; 4]) -> u64 {
    classes[0] << 24 | classes[1] << 16 | classes[2] << 8 | classes[3]
}

/// Each name, on Cortex-A72 (PMUv3) and on Neoverse N2 (PMUv3p5).
const ANSWERS: &[(&str, [u64; 2])] = &[
    ("tree", [0xedfe_0dd0; 2]),
    ("midr", [0x410f_d083, 0x410f_d493]),
    ("version", [1, 6]),
    // P and C read as 0, and LP is RES0 before v3p5.
    // Its second byte is the IDCODE by which the library knows the model.
    ("control", [0x41ba_3079, 0x41ba_30f9]),
    ("enabled", [0x8000_003d; 2]),
    ("selected_type", [0x4000_03ff, 0x4000_ffff]),
    ("selected_count", [0x2345_6789, 0x1_2345_6789]),
    ("cycle_filter", [0x4000_0000; 2]),
    ("events_after_p", [0; 2]),
    ("cycles_after_p", [7; 2]),
    ("cycles_after_c", [0; 2]),
    ("increments", [2; 2]),
    ("filtered_increments", [0; 2]),
    // Three NOPs and the MSR that stops counting.
    ("wrapped", [2, 0x1_0000_0002]),
    ("chained", [1; 2]),
    ("wrap_flags", [1; 2]),
    ("long_flags", [0b11, 0b10]),
    ("short_flags", [0x8000_0020; 2]),
    // NOP and SVC; six instructions to get there, three in the vector, and the MSR.
    ("el0_instructions", [2; 2]),
    ("el1_instructions", [6 + 3 + 1; 2]),
    ("before_fault", [3; 2]),
    ("accesses_before_fault", [1; 2]),
    ("around_device", [5 + 1; 2]),
    ("device_accesses", [4; 2]),
    ("user_0", [user([TRAP, TRAP, TRAP, TRAP]); 2]),
    ("user_1", [user([OK, OK, OK, OK]); 2]),
    ("user_2", [user([TRAP, TRAP, OK, TRAP]); 2]),
    ("user_4", [user([TRAP, OK, TRAP, TRAP]); 2]),
    ("user_8", [user([OK, TRAP, TRAP, TRAP]); 2]),
    ("interrupt_masked", [0; 2]),
    ("interrupt_polled", [23; 2]),
    ("interrupt_waited", [23; 2]),
];

#[test]
fn every_register_behaves_as_the_architecture_says() {
    for (column, cpu) in ["cortex-a72", "neoverse-n2"].into_iter().enumerate() {
        let seen = registers(cpu);
        for (name, answers) in ANSWERS {
            assert_eq!(seen[*name], answers[column], "{name} on {cpu}");
        }
        assert!(seen["cycles"] > 1000 && seen["divided_cycles"] == seen["cycles"] / 64, "{seen:?}");
        let lists = |event: u32| seen[["ceid0", "ceid1"][event as usize / 32]] >> (event % 32) & 1 == 1;
        // SW_INCR, both L1D events, INST_RETIRED, CPU_CYCLES and CHAIN; never BUS_CYCLES or MEMORY_ERROR.
        assert_eq!(
            [0x00, 0x03, 0x04, 0x08, 0x11, 0x1e, 0x1d, 0x1a].map(lists),
            [true, true, true, true, true, true, false, false]
        );
        // The stalls that v3p1 requires, and STALL and L1D_CACHE_LMISS_RD of v3p4.
        assert_eq!([0x23, 0x24, 0x3c, 0x39].map(lists), [column == 1; 4]);
    }
}

#[test]
fn an_elf_guest_gets_1_gib_and_qemus_own_arguments() {
    let folder = Folder::new();
    let source = format!(
        ".global _start\nudf #0\n_start: ldr x1, =0x7ffffff8\nldr x2, [x1]\nmov x1, #0x9000000\nstrb w2, [x1]\n{POWER_OFF}"
    );
    folder.assemble("guest.elf", &source, 0x4800_0000, &[]);
    let ran = folder
        .run("emulate guest.elf --timeout 60 -- -device loader,addr=0x7ffffff8,data=0x4b,data-len=1")
        .ok();
    assert_eq!(ran.out, "K");
    folder.run("emulate guest.elf -- -m 64").exits(2, "lays out the RAM itself");
    for (arguments, why) in [
        ("-cpu cortex-a53", "--cpu chooses the core"),
        ("--cpu max", "--cpu chooses the core"),
        ("-machine virt,secure=on", "without EL3"),
        ("-M gic-version=3,virtualization=off", "with EL2"),
        ("-M raspi3b", "needs the machine virt"),
        ("-enable-kvm", "QEMU's emulator"),
    ] {
        folder.run(&format!("emulate guest.elf -- {arguments}")).exits(2, why);
    }
    folder.run("run --qemu-arg=-cpu --qemu-arg=cortex-a53").exits(2, "--cpu chooses the core");
    folder
        .run("emulate guest.elf --timeout 60 --cpu cortex-a53 -- -M gic-version=3")
        .exits(0, "Modelling cortex-a53");
    folder.run("emulate absent").exits(2, "cannot read absent");
}

/// QEMU 7.2 hung in one run of 40 when it was asked something while the guest powered off.
#[test]
fn a_guest_that_powers_off_at_once_always_ends_on_a_busy_host() {
    let folder = Folder::new();
    folder.assemble("guest", &format!(".global _start\n_start: {POWER_OFF}"), RAW_ADDRESS, RAW).image();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..25 {
                    folder.run("emulate guest --timeout 60").ok();
                }
            });
        }
    });
}

#[test]
fn an_exclusive_with_the_mmu_off_is_flagged() {
    let folder = Folder::new();
    folder.assemble(
        "guest",
        &format!(".global _start\n_start: ldxr x1, [x0]\n{POWER_OFF}"),
        RAW_ADDRESS,
        RAW,
    );
    folder
        .run("emulate guest --timeout 60")
        .exits(0, "an exclusive or atomic at 0x40080000 ran with the MMU off");
}

#[test]
fn a_guest_that_never_powers_off_ends_at_the_time_out() {
    let folder = Folder::new();
    folder
        .write("guest", 0x1400_0000u32.to_le_bytes())
        .run("emulate guest --timeout 0.5")
        .exits(3, "did not power off");
}

/// Counts EL0's instructions, runs `at_el0` in this state, and prints the count as one byte.
fn guest_at_el0(spsr: u32, at_el0: &str) -> Ran {
    let source = format!(
        ".global _start\n_start: ldr x0, =0x80000008; msr pmevtyper0_el0, x0; mov x0, #1; msr pmcntenset_el0, x0; msr pmcr_el0, x0
        adr x0, vectors; msr vbar_el1, x0; adr x0, user; msr elr_el1, x0; mov x0, #{spsr}; msr spsr_el1, x0; mov x5, #1; eret
        user: {at_el0}
        .balign 0x800\nvectors: .rept 16; .balign 0x80; b 1f; .endr
        1: mrs x2, pmevcntr0_el0; mov x1, #0x9000000; strb w2, [x1]\n{POWER_OFF}"
    );
    Folder::new()
        .assemble("guest", &source, RAW_ADDRESS, RAW)
        .run("emulate guest --cpu cortex-a72 --timeout 60")
        .ok()
}

#[test]
fn el0_is_counted_although_the_vectors_moved_after_the_last_trap() {
    assert_eq!(guest_at_el0(0x3c0, ".rept 64; nop; .endr; br x5").out.as_bytes(), [65]);
}

#[test]
fn aarch32_code_is_said_to_be_miscounted() {
    // NOP and SVC, in A32 and in Thumb.
    for (spsr, code) in [(0x1d0, ".word 0xe320f000, 0xef000000"), (0x1f0, ".hword 0xbf00, 0xdf00")] {
        guest_at_el0(spsr, code).exits(0, "AArch32");
    }
}
