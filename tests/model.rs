//! The modelled caches and instructions, through real code on the running firmware.

use crate::harness::*;
use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};

/// A write-back cache with true LRU, as plainly as it can be written.
fn reference(accesses: &[(u64, bool)], sets: u64, ways: usize) -> [i64; 3] {
    let mut cache = vec![Vec::<(u64, bool)>::new(); sets as usize];
    let mut counts = [0; 3];
    for &(address, is_store) in accesses {
        let line = address / 64;
        let set = &mut cache[(address / 64 % sets) as usize];
        let found = set.iter().position(|entry| entry.0 == line).map(|at| set.remove(at));
        counts[usize::from(is_store)] += i64::from(found.is_none());
        if set.len() == ways {
            counts[2] += i64::from(set.remove(0).1);
        }
        set.push((line, is_store || found.is_some_and(|entry| entry.1)));
    }
    counts
}

#[test]
fn random_kernels_match_a_plain_lru_cache_exactly() {
    let mut runner = TestRunner::deterministic();
    let access = |lines: u64| {
        (0..lines, 0..8u64, any::<bool>()).prop_map(|(line, word, is_store)| (64 * line + 8 * word, is_store))
    };
    let kernels = [300, 600, 1200, 5000]
        .map(|lines| prop::collection::vec(access(lines), 3000).new_tree(&mut runner).unwrap().current());
    let instruction = |&(offset, is_store): &(u64, bool)| {
        format!(
            "add x1, x0, #{}, lsl 12\n{} x2, [x1, #{}]\n",
            offset >> 12,
            if is_store { "str" } else { "ldr" },
            offset & 0xfff
        )
    };
    let function = |(n, accesses): (usize, &Vec<_>)| {
        format!(".global k{n}\nk{n}:\n{}ret\n", accesses.iter().map(instruction).collect::<String>())
    };
    let folder = Folder::new();
    folder.write("k.S", kernels.iter().enumerate().map(function).collect::<String>());
    let events = ["L1D_CACHE_REFILL_RD", "L1D_CACHE_REFILL_WR", "L1D_CACHE_WB"];
    let results = folder.measure(&format!("run k.S --cpu cortex-a72 --prefetch off -e {}", events.join(",")));
    for (n, accesses) in kernels.iter().enumerate() {
        assert_eq!(events.map(|event| counts(&results, event)[n]), reference(accesses, 256, 2), "kernel {n}");
    }
}

/// Measures each body as a cold kernel, and compares its counts.
#[track_caller]
fn assert_counts<const N: usize>(options: &str, events: [&str; N], cases: &[(&str, [i64; N])]) {
    let function =
        |(n, (body, _)): (usize, &(&str, _))| format!(".balign 64\n.global k{n}\nk{n}: {body}\nret\n");
    let folder = Folder::new();
    folder.write("k.S", cases.iter().enumerate().map(function).collect::<String>());
    let results = folder.measure(&format!("run k.S -e {} {options}", events.join(",")));
    for (n, (body, expected)) in cases.iter().enumerate() {
        assert_eq!(events.map(|event| counts(&results, event)[n]), *expected, "{body} {options}");
    }
}

#[test]
fn instructions_count_once_for_each_line_and_direction() {
    let cases = [
        ("ldp x1, x2, [x0]", [1, 0, 1]),
        ("stp x1, x2, [x0, #56]", [0, 2, 2]),
        ("ldur x1, [x0, #60]", [2, 0, 2]),
        ("add x0, x0, #4095; strh w1, [x0]", [0, 2, 2]),
        ("ldr q0, [x0]; str q0, [x0, #16]", [1, 1, 1]),
        ("ldp q0, q1, [x0, #48]", [2, 0, 2]),
        ("ld4 {v0.16b-v3.16b}, [x0]", [1, 0, 1]),
        ("add x0, x0, #8; st4 {v0.16b-v3.16b}, [x0]", [0, 2, 2]),
        ("mov x3, #3; 1: ldp x1, x2, [x0]; subs x3, x3, #1; b.ne 1b", [3, 0, 1]),
        ("ldxr x1, [x0]; stxr w2, x1, [x0]", [1, 1, 1]),
        ("ldxp x1, x2, [x0]; stxp w3, x1, x2, [x0]", [1, 1, 1]),
        ("ldadd x1, x2, [x0]", [1, 1, 1]),
        ("cas x1, x2, [x0]; casp x2, x3, x4, x5, [x0]", [2, 2, 1]),
        ("ldar x1, [x0]; stlr x1, [x0]; ldapr x1, [x0]", [2, 1, 1]),
        ("dc zva, x0", [0, 1, 0]),
        ("str x0, [x0]; dc zva, x0; ldr x1, [x0]; cbz x1, 1f; udf #0; 1:", [1, 2, 1]),
        ("prfm pldl1keep, [x0]", [0, 0, 0]),
    ];
    for options in ["--el 1", "--el 0 --core 1"] {
        assert_counts(options, ["L1D_CACHE_RD", "L1D_CACHE_WR", "L1D_CACHE_REFILL"], &cases);
    }
    run("run --asm 'dc zva, x1' -p x1=64").exits(3, "data abort on a write at 0x40: nothing is mapped");
}

#[test]
fn maintenance_is_set_apart_from_victims() {
    let events = [
        "L1D_CACHE_WB",
        "L1D_CACHE_WB_CLEAN",
        "L1D_CACHE_WB_VICTIM",
        "L1D_CACHE_INVAL",
        "L2D_CACHE_WB_CLEAN",
        "L1D_CACHE_REFILL",
    ];
    let cases = [
        ("str x1, [x0]; dc cvau, x0; ldr x1, [x0]", [1, 1, 0, 0, 0, 1]),
        ("str x1, [x0]; dc cvac, x0; dc cvac, x0", [1, 1, 0, 0, 1, 1]),
        ("str x1, [x0]; dc civac, x0; ldr x1, [x0]", [1, 1, 0, 1, 1, 2]),
        ("ldr x1, [x0]; dc civac, x0", [0, 0, 0, 1, 0, 1]),
        ("str x1, [x0]; dc cisw, xzr; ldr x1, [x0]", [1, 1, 0, 0, 0, 2]),
        (".rept 5; str x1, [x0]; add x0, x0, #16384; .endr", [1, 0, 1, 0, 0, 5]),
    ];
    assert_counts("", events, &cases);
}

#[test]
fn maintenance_of_an_address_that_is_not_mapped_faults() {
    for (instruction, el) in [("dc civac", 1), ("dc cvac", 0), ("dc cvau", 1), ("dc ivac", 1), ("ic ivau", 0)]
    {
        run(&format!("run --asm '{instruction}, x1' -p x1=64 --el {el}"))
            .exits(3, "cache maintenance instruction at 0x40: nothing is mapped");
    }
}

#[test]
fn tlbs_walk_four_levels_through_l2_and_obey_tlbi() {
    let cases = [
        ("ldr x1, [x0]; ldr x1, [x0, #4088]", [1, 1]),
        ("ldr x1, [x0]; str x1, [x0, #4096]", [2, 2]),
        ("ldr x1, [x0]; lsr x2, x0, #12; tlbi vaae1, x2; ldr x1, [x0]", [2, 2]),
        ("ldr x1, [x0]; tlbi vaae1, xzr; ldr x1, [x0]", [1, 1]),
        ("ldr x1, [x0]; tlbi vmalle1is; ldr x1, [x0]", [2, 2]),
    ];
    assert_counts("", ["L1D_TLB_REFILL", "DTLB_WALK"], &cases);
    assert_counts("", ["L2D_CACHE_RD", "MEM_ACCESS"], &[("ldr x1, [x0]", [4 + 1, 1])]);
}

#[test]
fn code_refills_l1i_once_for_each_line_until_it_is_warm() {
    // 100 lines with the `ret`, of which the empty kernel takes one.
    let events = ["L1I_CACHE_REFILL", "L1I_CACHE"];
    let body = ".rept 16 * 100 - 1; nop; .endr";
    assert_counts("--cache cold", events, &[(body, [99, 99])]);
    assert_counts("--cache warm", events, &[(body, [0, 99])]);
}

#[test]
fn the_prefetcher_is_what_keeps_outer_refills_low() {
    let line = "run write_access write_eviction -e l1d_cache_refill,l1d_cache_refill_inner,l1d_cache_refill_outer --prefetch";
    let on = measure(&format!("{line} on"));
    let off = measure(&format!("{line} off"));
    assert_eq!(
        (counts(&off, "L1D_CACHE_REFILL_OUTER"), counts(&off, "L1D_CACHE_REFILL_INNER")),
        (vec![31, 241], vec![0, 0])
    );
    assert_eq!(counts(&on, "L1D_CACHE_REFILL"), [31, 241]);
    let outer = counts(&on, "L1D_CACHE_REFILL_OUTER");
    assert!((outer[0] - 4).abs() <= 2 && (outer[1] - 41).abs() * 4 <= 41, "{outer:?}");
}

#[test]
fn cycles_and_stalls_are_estimates_that_add_up() {
    let results = measure("run loads -e @cycles");
    let [cycles, instructions, front, back] =
        first(&results, ["CPU_CYCLES", "INST_RETIRED", "STALL_FRONTEND", "STALL_BACKEND"]);
    // In each cycle that is not stalled, from one to five instructions enter.
    assert!((instructions / 5..=instructions).contains(&(cycles - front - back)) && back > 0);
    for event in ["CPU_CYCLES", "STALL_FRONTEND", "STALL_BACKEND"] {
        assert_eq!(results["results"][0]["events"][event]["status"], "estimated");
    }
}

const SVE: &str = "run --asm 'ld1d z0.d, p0/z, [x0]; st1b z0.b, p0, [x0]' --init 'ptrue p0.b'";

#[test]
#[ignore = "needs BAREMETER_QEMU_10, and QEMU 7.2 on PATH"]
fn sve_is_counted_where_qemu_shows_it_and_refused_where_it_does_not_with_qemu_10() {
    let shown = measure(&format!("{SVE} -e @l1d --qemu '{}'", needed("BAREMETER_QEMU_10")));
    assert_eq!(first(&shown, ["L1D_CACHE_RD", "L1D_CACHE_WR"]), [1, 1]);
    run(&format!("{SVE} --qemu qemu-system-aarch64")).exits(3, "hides the accesses of SVE instructions");
    assert_eq!(
        counts(&measure(&format!("{SVE} --qemu qemu-system-aarch64 -e instructions")), "INST_RETIRED"),
        [2]
    );
}

#[test]
#[ignore = "needs BAREMETER_QEMU_10 and BAREMETER_QEMU_11"]
fn what_a_newer_qemu_executes_is_counted_noted_or_refused_with_qemu_10_with_qemu_11() {
    let folder = Folder::new();
    // Sixteen bytes a round, for as long as they are all there: 3 + 256 × 6 more instructions.
    let scan = "setffr; ptrue p2.b, vl16; mov x1, #0\n1: ldff1b z0.b, p2/z, [x0, x1]; rdffrs p0.b, p2/z; b.nlast 2f\n\
                add x1, x1, #16; cmp x1, #4096; b.lo 1b; ret\n2: udf #0";
    folder.write("scan.S", format!(".global scan\nscan: {scan}"));
    for qemu in ["BAREMETER_QEMU_10", "BAREMETER_QEMU_11"].map(|name| format!("--qemu '{}'", needed(name))) {
        assert_eq!(
            counts(&folder.measure(&format!("run scan.S -e instructions {qemu}")), "INST_RETIRED"),
            [3 + 256 * 6]
        );
        folder.run(&format!("run scan.S {qemu}")).exits(3, "first-fault");
        // QEMU's `max` has SETP, but no modelled core does.
        run(&format!("run --asm '.arch_extension mops; setp [x0]!, x1!, x2' {qemu}"))
            .exits(3, "undefined instruction");
        assert_counts(
            &qemu,
            ["L1D_CACHE_RD", "L1D_CACHE_WR"],
            &[("stzg x0, [x0]", [0, 1]), ("stz2g x0, [x0]", [0, 1]), ("stgp x1, x2, [x0]", [0, 1])],
        );
        run(&format!("run --asm 'stg x0, [x0]' -e l1d_cache_wr {qemu}"))
            .ok()
            .prints("(estimated)")
            .prints("memory tags");
    }
}

#[test]
#[ignore = "needs BAREMETER_QEMU_10 and BAREMETER_QEMU_11"]
fn a_gather_loads_each_line_of_its_active_elements_with_qemu_10_with_qemu_11() {
    let folder = Folder::new();
    // The elements are 240 bytes apart, so each is in a line of its own. Those of z4 all lie in one.
    let start = "ptrue p0.s; ptrue p1.d; ptrue p2.s, vl3; index z1.s, #0, #15; lsl z1.s, z1.s, #4
        index z2.d, #0, #15; lsl z2.d, z2.d, #4; mov z3.d, x0; add z3.d, z3.d, z2.d; index z4.s, #0, #1";
    let gathers = [
        "ld1w z0.s, p0/z, [x0, z1.s, uxtw]",
        "ld1w z0.s, p2/z, [x0, z1.s, sxtw #2]",
        "ld1w z0.s, p0/z, [x0, z4.s, uxtw #2]",
        "ld1d z0.d, p1/z, [x0, z2.d]",
        "ld1d z3.d, p1/z, [z3.d, #8]",
        "ldnt1b z0.d, p1/z, [z2.d, x0]",
    ];
    let kernel = |(number, gather)| format!(".global k{number}\nk{number}: {start}; {gather}; ret\n");
    folder.write("k.S", gathers.into_iter().enumerate().map(kernel).collect::<String>());
    for qemu in ["BAREMETER_QEMU_10", "BAREMETER_QEMU_11"].map(needed) {
        // Vectors of 128 bits, and of 256.
        for (cpu, lines) in [("neoverse-v2", [4, 3, 1, 2, 2, 2]), ("neoverse-v1", [8, 3, 1, 4, 4, 4])] {
            let results = folder.measure(&format!("run k.S --cpu {cpu} --qemu '{qemu}'"));
            assert_eq!(counts(&results, "L1D_CACHE_REFILL"), lines, "{cpu} on {qemu}");
            assert_eq!(counts(&results, "INST_RETIRED"), [11; 6]);
        }
    }
}

#[test]
fn what_misses_one_level_reaches_the_next_where_prefetches_are_counted() {
    let folder = Folder::new();
    let line = "run loads -p lines=4000 --cpu core.toml -e l2d_cache_refill_rd,ll_cache_rd,ll_cache_miss_rd";
    let events = ["L2D_CACHE_REFILL_RD", "LL_CACHE_RD", "LL_CACHE_MISS_RD"];
    let [refills, _, misses] =
        first(&folder.write("core.toml", "prefetcher.counted = true").measure(line), events);
    assert!(refills >= 4000 && misses == refills, "{refills} {misses}");
    // From cold, the L3 has none of them either.
    folder.write("core.toml", "prefetcher.counted = true\nl3.size = '4M'");
    assert_eq!(first(&folder.measure(line), events), [refills; 3]);
}
