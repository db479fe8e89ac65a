//! The ways in which a counter harness is known to mislead, each of which must be refused or named.

use crate::{harness::*, long_counts::LONG};

#[test]
fn a_run_that_counted_nothing_exits_3() {
    run("run --no-model -e l1d_cache_refill,l1d_cache")
        .exits(3, "no event was counted")
        .prints("L1D_CACHE is unsupported");
}

#[test]
fn an_event_that_the_core_lacks_gets_no_substitute() {
    let ran = run("run loads --cpu cortex-a53").ok().prints("\nL1D_CACHE is 152\n");
    ran.prints("\nL1D_CACHE_RD is unsupported (cortex-a53 has no event 0x40)\n")
        .prints("\nMEM_ACCESS_RD is unsupported");
}

#[test]
fn a_core_with_no_pmu_says_so() {
    for entry in [1, 2] {
        let ran = run(&format!("run --entry-el {entry} --cpu cortex-a53,pmu=off"))
            .exits(3, "has no PMU: ID_AA64DFR0_EL1.PMUVer is 0");
        assert!(!ran.err.contains("panic"));
    }
}

#[test]
fn a_memory_type_that_is_not_the_one_asked_for_is_refused() {
    for init in ["mrs x1, sctlr_el1; bic x1, x1, #4; msr sctlr_el1, x1", "mov x1, #0x4444; msr mair_el1, x1"]
    {
        run(&format!("run --asm nop --init '{init}; isb'"))
            .exits(3, "is not cacheable Normal memory, by PAR_EL1");
    }
}

#[test]
fn a_sample_during_which_the_counters_were_reprogrammed_is_refused() {
    run("run --asm 'msr pmevtyper0_el0, xzr'").exits(3, "PMEVTYPER or PMCNTENSET changed");
    run("run --asm 'msr pmcr_el0, xzr'").exits(3, "PMCR_EL0 changed");
}

#[test]
fn a_raw_number_that_our_list_lacks_is_not_said_to_be_missing_from_the_core() {
    run("run stores --cpu neoverse-v2 -e r108,instructions")
        .ok()
        .prints("0x108 is unsupported (the model does not count it)");
}

#[test]
fn another_cores_instructions_on_stock_qemu_are_never_passed_off_as_counted() {
    let folder = Folder::new();
    // Longer than the 100 ms of virtual time after which QEMU gives the next core a turn.
    folder.write("long.S", LONG);
    let line = "run long.S -p x1=3000000 -e instructions --no-model --smp";
    folder.run(&format!("{line} 1")).ok().prints("INST_RETIRED is 300000000\n");
    // QEMU 7.2 lets the core run on, and 10.0 does not.
    let out = folder.run(&format!("{line} 2")).ok().out;
    assert!(out.contains("INST_RETIRED is 300000000\n") || out.contains(" (estimated)\n"), "{out}");
}

#[test]
fn the_window_has_its_barriers_six_instructions_and_no_data_access() {
    const DSB: u32 = 0xd503_3f9f;
    const ISB: u32 = 0xd503_3fdf;
    const START: u32 = 0xd51b_9c0a; // msr pmcr_el0, x10
    const READ: u32 = 0xd53b_9c01; // mrs x1, pmcr_el0
    const STOP: u32 = 0xd51b_9c1f; // msr pmcr_el0, xzr
    const CALL: u32 = 0xd63f_0200; // blr x16
    const ERET: u32 = 0xd69f_03e0;
    const SVC: u32 = 0xd400_0001 | 0x7fc0 << 5;
    let folder = Folder::new();
    let image = folder.image();
    assert!(image.len() < 512 << 10, "the Image has {} bytes", image.len());
    let code: Vec<u32> = image.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
    let at_el1 = [DSB, ISB, START, ISB, CALL, DSB, ISB, READ, STOP, ISB];
    // Each stands twice: for kernels, and for their baselines.
    for sequence in [&at_el1[..], &[DSB, ISB, START, ISB, ERET], &[CALL, DSB, SVC]] {
        assert_eq!(
            code.windows(sequence.len()).filter(|window| *window == sequence).count(),
            2,
            "{sequence:x?}"
        );
    }
}

#[test]
fn a_fault_in_the_firmware_itself_is_decoded_and_ends_the_run() {
    // Back on the harness's own stack pointer, a kernel's fault is the harness's.
    let ran = run("run --asm 'msr spsel, #1; ldr x1, [x1]'")
        .exits(3, "baremeter stopped: data abort on a read at 0x0");
    assert!(
        ["ESR 0x96000", "ELR 0x1000", "FAR 0x0"].iter().all(|part| ran.err.contains(part)),
        "{}",
        ran.err
    );
}

#[test]
fn a_kernel_that_resets_or_writes_a_counter_is_refused() {
    let folder = Folder::new();
    for write in [
        "orr x1, x1, #2; msr pmcr_el0, x1",
        "orr x1, x1, #4; msr pmcr_el0, x1",
        "msr pmevcntr0_el0, x1",
        "msr pmccntr_el0, x1",
    ] {
        folder.write("k.S", format!(".global k\nk: .rept 100; nop; .endr; mrs x1, pmcr_el0; {write}; ret"));
        for target in ["", "--no-model"] {
            folder
                .run(&format!("run k.S -e instructions,cycles {target}"))
                .exits(3, "reset or wrote a counter");
        }
    }
}

#[test]
fn no_count_is_negative_on_an_emulator() {
    // The longer of a snippet's two functions returns before its first copy.
    let init = "adr x1, .; tbz x1, #9, 1f; mrs x30, tpidr_el0; ret; 1:";
    run(&format!("run --asm nop --init '{init}' --unroll 120 -e instructions"))
        .exits(3, "fewer than the baseline");
}

#[test]
fn no_svc_of_a_kernel_is_taken_for_the_windows_own() {
    for (immediate, cache) in [("0x7fc0", "cold"), ("0x7f00", "cold"), ("0x7fc0", "warm"), ("0", "warm")] {
        run(&format!("run --asm 'svc #{immediate}' --el 0 --cache {cache} --timeout 30"))
            .exits(3, "SVC instruction");
    }
}

#[test]
fn a_kernel_that_changes_the_harnesss_system_registers_does_not_stop_it() {
    let folder = Folder::new();
    let writes = "msr tpidr_el1, xzr; msr vbar_el1, xzr; msr cpacr_el1, xzr; msr cntkctl_el1, xzr; msr daifset, #15; msr pan, #1";
    folder.write(
        "k.S",
        format!(".global k, after\nk: {writes}; ret\nafter: fmov d0, xzr; ldr x1, [x0]; udf #7"),
    );
    folder
        .run("run k.S -e instructions --core 1")
        .exits(3, "after+0x8: undefined instruction")
        .prints("INST_RETIRED is 6");
}
