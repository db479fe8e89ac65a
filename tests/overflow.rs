//! The overflow interrupt under `emulate`, and Linux's `perf`, which depends on it.

use crate::harness::*;

/// `overflow.s` counts at one level. Its block has four loads in ten instructions.
fn is_prompt_with(options: &str) {
    const MEM_ACCESS: u32 = 0x13;
    const INST_RETIRED: u32 = 0x08;
    // At EL1 the branch in the vector is counted too, and the write that stops counting.
    for (event, el, latest) in
        [(MEM_ACCESS, 1, 3), (MEM_ACCESS, 0, 3), (INST_RETIRED, 0, 9), (INST_RETIRED, 1, 9 + 2)]
    {
        let folder = Folder::new();
        let source = include_str!("guests/overflow.s");
        folder.assemble("guest", &format!(".equ EVENT, {event}\n.equ EL, {el}\n{source}"), 0x4020_0000, &[]);
        let out =
            folder.run(&format!("emulate guest --smp 2 --cpu cortex-a72 --timeout 60 {options}")).ok().out;
        assert_eq!(
            out.bytes().map(|byte| byte - 1).collect::<Vec<_>>(),
            [latest; 2],
            "event {event} at EL{el}"
        );
    }
}

#[test]
fn a_core_that_only_spins_is_interrupted_in_the_block_that_overflows() {
    is_prompt_with("");
}

#[test]
#[ignore = "needs BAREMETER_QEMU_10"]
fn the_interrupt_is_as_prompt_with_qemu_10() {
    is_prompt_with(&format!("--qemu '{}'", needed("BAREMETER_QEMU_10")));
}

const JOB: &str = "
count() { perf stat -x, -e $1 /misses $2 2>&1 | cut -d, -f1 | xargs; }
echo refills: $(count l1d_cache_refill:u 0) $(count l1d_cache_refill:u 64)
echo branches: $(count br_retired,br_mis_pred_retired 16)
perf record -e l1d_cache_refill:u -c 10000 /misses 64
perf report --stdio -n --sort symbol | awk '$4 ~ /^(heavy|light)$/ { print $4 \":\", $2 }'
";

#[test]
#[ignore = "needs BAREMETER_LINUX and Debian's g++-aarch64-linux-gnu"]
fn perf_counts_and_samples_known_misses_with_linux_with_gnu_libraries() {
    let folder = Folder::new();
    folder.write("files/job", JOB).write("misses.c", include_str!("guests/misses.c"));
    folder.tool("aarch64-linux-gnu-gcc -O2 -static misses.c -o files/misses");
    let kernel = folder.tool(&format!("'{}' files initrd", needed("BAREMETER_LINUX"))).out;
    let line = "--cpu neoverse-n1 --timeout 600 --append 'console=ttyAMA0 quiet panic=-1' -- -initrd initrd";
    let out = folder.run(&format!("emulate '{}' {line}", kernel.trim())).ok().out;
    let numbers = |name: &str| -> Vec<f64> {
        let line = out.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_else(|| panic!("{out}"));
        line.split_whitespace().map(|word| word.parse().unwrap_or_else(|_| panic!("{out}"))).collect()
    };
    let misses = f64::from(4 * 64 * 16384);
    let refills = numbers("refills:");
    let branches = numbers("branches:");
    assert!(((refills[1] - refills[0]) / misses - 1.0).abs() < 0.01, "{out}");
    assert!(branches[0] > misses / 4.0 && (1.0..branches[0] / 10.0).contains(&branches[1]), "{out}");
    let heavy = numbers("heavy:")[0];
    let light = numbers("light:")[0];
    assert!(heavy + light >= 0.95 * misses / 10000.0, "{out}");
    assert!((heavy / (heavy + light) - 0.75).abs() < 0.02, "{out}");
}
