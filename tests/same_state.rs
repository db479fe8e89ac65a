//! Every result starts from the same memory, heap, registers and addresses, whatever ran before it.

use crate::{harness::*, serial::Board};
use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};
use serde_json::Value;

const EVENTS: &str = "cycles,instructions,l1d_cache,l1d_cache_refill,l1d_cache_wb,l1i_cache_refill,l2d_cache_refill,l1d_tlb_refill,br_mis_pred";
const KERNELS: usize = 5;

/// Leaves in x2 what it finds somewhere, and puts something else there. x19 is the region, and x21 a block of the heap.
fn probe() -> impl Strategy<Value = String> {
    let bases =
        ["mov x1, x19", "mov x1, #0x80000000", "sub x1, sp, #0x20, lsl 12", "adrp x1, zeros", "mov x1, x21"];
    let in_memory = (prop::sample::select(bases.to_vec()), 0..6u32, 0..4u32).prop_map(|(base, page, line)| {
        format!("{base}; add x1, x1, #{page}, lsl 12; ldr x2, [x1, #{0}]; add x3, x2, x20; str x3, [x1, #{0}]", 64 * line)
    });
    let in_vector = (0..32u32)
        .prop_map(|number| format!("mov x2, v{number}.d[1]; add x3, x2, x20; mov v{number}.d[1], x3"));
    let in_system_register = prop::sample::select(&["tpidr_el0", "fpsr"][..]).prop_map(|register| {
        format!("mrs x2, {register}; add x3, x2, x20; and x3, x3, #31; msr {register}, x3")
    });
    let in_heap = (1..4000u32).prop_map(|size| format!("mov x0, #{size}; bl malloc; lsr x2, x0, #4"));
    prop_oneof![4 => in_memory, 1 => in_vector, 1 => in_system_register, 1 => in_heap]
}

/// What each probe finds decides a loop's length, an address and the returned value.
fn random_kernels() -> String {
    let use_it = "; eor x22, x2, x22, ror 7; and x2, x2, #31; add x3, x19, x2, lsl 14; ldr x3, [x3, #2048]; 1: subs x2, x2, #1; b.pl 1b\n";
    let mut runner = TestRunner::deterministic();
    let mut source = String::new();
    for number in 0..KERNELS {
        let probes = prop::collection::vec(probe(), 60).new_tree(&mut runner).unwrap().current();
        source += &format!(
            ".global k{number}\nk{number}: mov x23, x30; mov x19, x0; mov x20, x1; mov x22, #0; mov x0, #32768; bl malloc; mov x21, x0
            {}{use_it}mov x0, x22; ret x23\n",
            probes.join(use_it)
        );
    }
    source + ".bss\n.balign 4096\nzeros: .skip 0x8000"
}

/// All that each result says, but for where it ran.
fn findings(results: &Value) -> Vec<Value> {
    let finding = |result: &Value| {
        ["kernel", "params", "events", "returned", "notes"].map(|key| result[key].clone()).into()
    };
    results["results"].as_array().unwrap().iter().map(finding).collect()
}

#[test]
#[ignore = "is long"]
fn random_kernels_count_the_same_alone_after_others_in_any_order_on_each_core_and_twice_on_a_board_at_length()
{
    let board = Board::with_unknown_ram();
    let folder = &board.folder;
    folder.write("k.S", random_kernels());
    let options = format!("-e {EVENTS} --cache cold");
    let measure = |words: &str| findings(&folder.measure(&format!("{words} {options}")));
    let alone: Vec<Value> =
        (0..KERNELS).flat_map(|number| measure(&format!("run k.S:k{number} -p x1=3"))).collect();
    assert!(alone.iter().all(|finding| finding[2]["INST_RETIRED"]["status"] == "counted"), "{alone:#?}");

    assert_eq!(measure("run k.S -p x1=3"), alone);
    for (values, place) in [("3,5,9", 0), ("9,5,3", 2)] {
        let swept = measure(&format!("sweep k.S -p x1={values}"));
        assert_eq!(swept.into_iter().skip(place).step_by(3).collect::<Vec<_>>(), alone, "{values}");
    }
    for (on_each_core, alone) in measure("run k.S -p x1=3 --core 0-3").chunks(4).zip(&alone) {
        assert!(on_each_core.iter().all(|finding| finding == alone), "{on_each_core:#?} against {alone:#}");
    }
    for _ in 0..2 {
        assert_eq!(
            findings(&board.run(&format!("run k.S -p x1=3 {options} --format json")).ok().json()),
            alone
        );
    }
}

#[test]
fn the_vector_length_and_the_predicates_start_alike() {
    let source = ".global spoil, length, active
        spoil: ptrue p3.b; setffr; msr s3_0_c1_c2_0, xzr; ret
        length: rdvl x0, #1; ret
        active: cntp x0, p3, p3.b; ret";
    let folder = Folder::new();
    folder.write("k.S", source);
    let line = |kernels: &str| format!("run {kernels} --cpu neoverse-v1 -e instructions");
    // Neoverse V1 has vectors of 256 bits.
    assert_eq!(returned(&folder.measure(&line("k.S:length k.S:active"))), [32, 0]);
    assert_eq!(returned(&folder.measure(&line("k.S")))[1..], [32, 0]);
}

#[test]
#[ignore = "needs a C compiler"]
fn a_kernels_addresses_do_not_depend_on_code_that_it_does_not_reach_with_c() {
    let source = "void before(void) { __asm__ volatile(\".rept %c0; nop; .endr\" :: \"i\"(N)); }
        static const char table[64] = {1, 2, 3};
        long place(void) { return (long)table << 16 ^ (long)place; }
        void after(void) { __asm__ volatile(\".rept %c0; nop; .endr\" :: \"i\"(N)); }";
    let folder = Folder::new();
    folder.write("k.c", source);
    for compiler in compilers() {
        let place = |words: &str| {
            let all = findings(&measure_with(&folder, compiler, &format!("run {words}")));
            all.into_iter().find(|finding| finding[0] == "place").unwrap()
        };
        let alone = place("k.c:place --cflags -DN=1");
        for nops in [13, 14, 5000] {
            assert_eq!(place(&format!("k.c --cflags -DN={nops}")), alone, "{compiler}");
        }
    }
}

#[test]
fn an_event_counts_the_same_in_any_pass_where_replacement_is_random() {
    let core = "base = 'cortex-a76'
        l1d = { size = '4K', ways = 2, replacement = 'random' }
        l2 = { size = '16K', ways = 4, replacement = 'random', inclusion = 'victim' }";
    let source = ".global k\nk: mov x1, #600\n1: mul x2, x1, x1; and x2, x2, #0x7fc0; str x1, [x0, x2]; subs x1, x1, #1; b.ne 1b; ret";
    let folder = Folder::new();
    folder.write("core.toml", core).write("k.S", source);
    let refills = |events: &str| {
        counts(&folder.measure(&format!("run k.S --cpu core.toml -e {events}")), "L2D_CACHE_REFILL")
    };
    assert_eq!(refills("{r1,r2,r3,r4,r5,r8},l2d_cache_refill"), refills("l2d_cache_refill"));
}
