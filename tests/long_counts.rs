//! Counts above 2³² on 32-bit counters.

use crate::harness::*;

/// 100 instructions in each of `x1` rounds, of which one in each is a branch.
pub const LONG: &str = ".global long\nlong:\n.rept 98\nnop\n.endr\nsubs x1, x1, #1\nb.ne long\nret";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("long.S", LONG);
    folder
}

#[test]
fn five_billion_instructions_are_counted_exactly_by_the_model_and_by_stock_qemu() {
    for target in ["--cpu cortex-a53", "--cpu neoverse-n2", "--no-model", "--no-model --entry-el 2 --el 0"] {
        let results = folder().measure(&format!("run long.S -p x1=50000000 -e instructions {target}"));
        assert_eq!(counts(&results, "INST_RETIRED"), [5_000_000_000], "{target}");
        assert_eq!(results["results"][0]["events"]["INST_RETIRED"]["status"], "counted", "{target}");
    }
}

/// On this core, 500,000 rounds of `chase.S` stall for 5 billion cycles: each load waits for the one before it.
const STALLING: &str = "--cpu slow.toml --memory noncacheable -p x1=500000";

fn folder_that_stalls() -> Folder {
    let folder = Folder::new();
    folder.write("slow.toml", "name = 'slow'\nbase = 'neoverse-n1'\nmemory = { latency = 10000 }");
    folder.write(
        "chase.S",
        ".global chase\nchase: ldr x2, [x0]\nadd x0, x0, x2\nsubs x1, x1, #1\nb.ne chase\nret",
    );
    folder
}

#[test]
fn a_pass_that_wraps_is_spread_over_pairs_and_its_places_still_add_up() {
    let events = "cycles,{stall_backend,instructions,mem_access,l1d_cache_refill},l2d_cache";
    let results = folder_that_stalls().measure(&format!("annotate chase.S {STALLING} -e {events}"));
    let [cycles, stalls] = first(&results, ["CPU_CYCLES", "STALL_BACKEND"]);
    // The cycle counter has 64 bits, and no round keeps the core busy for more than its four instructions.
    assert!(stalls > 1 << 32 && (0..=4 * 500_000).contains(&(cycles - stalls)), "{results:#}");
    assert_eq!(first(&results, ["INST_RETIRED", "MEM_ACCESS"]), [2_000_000, 500_000]);
    assert!(results["results"][0]["notes"].to_string().contains("two counters each"), "{results:#}");
}

#[test]
fn a_group_takes_a_pass_again_if_one_of_its_cores_wraps() {
    let folder = folder_that_stalls();
    folder.write("short.S", ".global short\nshort: nop\nret");
    let line = format!("run chase.S short.S {STALLING} --core 0,1 --together -e stall_backend,instructions");
    let results = folder.measure(&line);
    assert_eq!(counts(&results, "INST_RETIRED"), [2_000_000, 1]);
    assert!(counts(&results, "STALL_BACKEND")[0] > 1 << 32, "{results:#}");
}

#[test]
#[ignore = "needs Debian's g++-aarch64-linux-gnu"]
fn a_function_of_a_program_is_counted_past_32_bits_with_gnu_libraries() {
    let folder = folder();
    folder.write("main.c", "void go(long, long) __asm__(\"long\");\nint main(void) { go(0, 43000000); }");
    folder.tool("aarch64-linux-gnu-gcc -O1 -static main.c long.S -o program");
    for target in ["--cpu cortex-a53", "--no-model"] {
        let results = folder.measure(&format!("run program:long -e instructions {target}"));
        assert_eq!(counts(&results, "INST_RETIRED"), [4_300_000_001], "{target}");
    }
}
