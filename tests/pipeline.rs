//! Instruction classes, branches and time on the model, against hand counts and against `llvm-mca`.

use crate::harness::*;
use fastrand::Rng;
use std::process::Command;

/// Each line is one instruction, with its classes beside it.
const EVERY_CLASS: &str = "
    .arch armv8.2-a+crypto
    mov x9, x30                     // DP
    add x2, x0, #1                  // DP
    fmov d0, x2                     // DP
    ldr x3, [x0]                    // LD
    ldr q1, [x0]                    // LD
    ldp x3, x4, [x2]                // LD UNALIGNED_LD
    strh w3, [x2]                   // ST UNALIGNED_ST
    st1 {v1.4s}, [x0]               // ST
    ldar x3, [x0]                   // LD RC_LD
    stlr x3, [x0]                   // ST RC_ST
    ldxr x3, [x0]                   // LD LDREX
    stxr w4, x3, [x0]               // ST STREX STREX_PASS
    stxr w4, x3, [x0]               // ST STREX STREX_FAIL
    fadd d0, d0, d0                 // VFP
    fcmp d0, d0                     // VFP
    add v1.4s, v1.4s, v1.4s         // ASE
    pmull v1.1q, v1.1d, v1.1d       // ASE
    aese v1.16b, v1.16b             // CRYPTO
    isb                             // ISB
    dsb sy                          // DSB
    dmb ish                         // DMB
    nop                             //
    cbz x0, 2f                      // BR_IMMED
    cbnz x0, 2f                     // BR_IMMED PC_WRITE
1:  ret                             // BR_INDIRECT BR_RETURN PC_WRITE
2:  bl 1b                           // BR_IMMED PC_WRITE
    adr x5, 1b                      // DP
    blr x5                          // BR_INDIRECT PC_WRITE, and again the line at 1: BR_INDIRECT BR_RETURN PC_WRITE
    mov x30, x9                     // DP
    ret";

fn by_hand(classes: &[&str]) -> i64 {
    EVERY_CLASS.split([' ', '\n', ',']).filter(|word| classes.contains(word)).count() as i64
}

#[test]
fn each_class_equals_a_hand_count() {
    let classes = "DP LD ST UNALIGNED_LD UNALIGNED_ST RC_LD RC_ST LDREX STREX STREX_PASS STREX_FAIL VFP ASE CRYPTO ISB DSB DMB \
                   BR_IMMED BR_INDIRECT BR_RETURN PC_WRITE";
    let folder = Folder::new();
    folder.write("classes.S", format!(".global classes\nclasses:{EVERY_CLASS}"));
    let events: Vec<String> = classes.split(' ').map(|class| format!("{class}_SPEC")).collect();
    let results = folder.measure(&format!("run classes.S -e {},br_retired", events.join(",")));
    for (class, event) in classes.split(' ').zip(&events) {
        assert_eq!(counts(&results, event), [by_hand(&[class])], "{event}");
        assert_eq!(results["results"][0]["events"][event]["status"], "estimated");
    }
    assert!(results["results"][0]["notes"][0].as_str().unwrap().contains("does not speculate"));
    // A Cortex-A55 has the retired forms.
    let retired = [
        ("LD_RETIRED", &["LD"][..]),
        ("ST_RETIRED", &["ST"]),
        ("UNALIGNED_LDST_RETIRED", &["UNALIGNED_LD", "UNALIGNED_ST"]),
        ("BR_RETIRED", &["BR_IMMED", "BR_INDIRECT"]),
        ("BR_IMMED_RETIRED", &["BR_IMMED"]),
        ("BR_RETURN_RETIRED", &["BR_RETURN"]),
        ("PC_WRITE_RETIRED", &["PC_WRITE"]),
    ];
    let results =
        folder.measure(&format!("run classes.S --cpu cortex-a55 -e {}", retired.map(|row| row.0).join(",")));
    for (event, classes) in retired {
        assert_eq!(counts(&results, event), [by_hand(classes)], "{event}");
        assert_eq!(results["results"][0]["events"][event]["status"], "counted");
    }
}

#[test]
fn exceptions_and_system_writes_equal_a_hand_count() {
    // Its own vectors return past the instruction, after a data abort too.
    let kernel = "
        .global traps
    traps:
        mrs x9, vbar_el1; adr x1, vectors; msr vbar_el1, x1; isb
        mrs x1, ttbr0_el1; msr ttbr0_el1, x1; msr contextidr_el1, xzr; msr contextidr_el1, xzr
        mov x3, #0; svc #1; svc #2; svc #3
        mov x3, #4; mov x1, #0; ldr x1, [x1]; udf #0
        msr vbar_el1, x9; isb; ret
        .balign 2048
    vectors:
        mrs x2, elr_el1; add x2, x2, x3; msr elr_el1, x2; eret";
    let events = [
        "EXC_TAKEN",
        "EXC_RETURN",
        "EXC_SVC",
        "EXC_DABORT",
        "EXC_IRQ",
        "TTBR_WRITE_RETIRED",
        "CID_WRITE_RETIRED",
    ];
    let results =
        Folder::new().write("traps.S", kernel).measure(&format!("run traps.S:traps -e {}", events.join(",")));
    assert_eq!(first(&results, events), [5, 5, 3, 1, 0, 1, 2]);
}

#[test]
fn nearly_every_well_known_event_has_a_value_on_the_default_core_or_is_one_that_it_lacks() {
    let listed = measure("events");
    let is_well_known = |row: &&serde_json::Value| {
        use baremeter_pmu::event::{Shown, TABLE};
        TABLE.iter().any(|info| info.shown == Shown::ByName && row["event"] == info.name)
    };
    let rows: Vec<_> = listed["events"].as_array().unwrap().iter().filter(is_well_known).collect();
    let is_settled = |row: &&&serde_json::Value| {
        row["reason"].as_str().is_none_or(|reason| reason.contains("has no event"))
    };
    assert_eq!((rows.iter().filter(is_settled).count(), rows.len()), (111, 119));
}

#[test]
fn no_count_depends_on_whether_time_is_modelled() {
    for cpu in ["neoverse-n2", "cortex-a72", "cortex-a55"] {
        let events = "l1d_cache_refill,l2d_cache_refill,bus_access,l1d_tlb_refill,l1d_cache_wb";
        let [without, with] = ["", ",cycles"].map(|more| {
            measure(&format!("run loads write_eviction chase --cpu {cpu} -p lines=3000 -p size=256K --repeat 2 -e {events}{more}"))
        });
        for event in events.to_uppercase().split(',') {
            assert_eq!(counts(&without, event), counts(&with, event), "{event} on {cpu}");
        }
        assert!(
            with["results"].as_array().unwrap().iter().all(|result| result["notes"] == serde_json::json!([])),
            "{with:#}"
        );
    }
}

#[test]
fn a_filter_over_sorted_input_is_predicted_and_takes_less_time() {
    let kernel = "
        .global filter
    filter:
        adr x1, 3f; mov x2, #16384; mov x0, #0
    1:  ldrb w3, [x1], #1; cmp w3, #128; b.lo 2f; add x0, x0, x3
    2:  subs x2, x2, #1; b.ne 1b; ret
    3:  .incbin \"input\"";
    let mut input = noise(16384);
    let measure = |input: &[u8]| {
        let folder = Folder::new();
        let results =
            folder.write("input", input).write("filter.S", kernel).measure("run filter.S -e @branch,cycles");
        first(&results, ["BR_MIS_PRED_RETIRED", "CPU_CYCLES"])
    };
    let shuffled = measure(&input);
    input.sort_unstable();
    let sorted = measure(&input);
    assert!(20 * sorted[0] < shuffled[0] && 2 * sorted[1] < shuffled[1], "{sorted:?} and {shuffled:?}");
}

#[test]
fn top_down_shares_add_up_and_a_long_chase_is_bound_by_the_back_end() {
    let folder = Folder::new();
    folder.write("narrow.toml", "timing.width = 3");
    for (cpu, size) in [("neoverse-n2", "16M"), ("neoverse-v1", "2M"), ("narrow.toml", "2M")] {
        let results = folder.measure(&format!("run chase -p size={size} --cpu {cpu} -e @topdown"));
        let shares = ["backend_bound", "frontend_bound", "retiring", "bad_speculation"];
        let shares = shares.map(|key| results["results"][0]["metrics"][key].as_f64().unwrap());
        assert!(shares[0] > 80.0 && (shares.iter().sum::<f64>() - 100.0).abs() < 0.01, "{shares:?} on {cpu}");
        let [slots, cycles, operations] = first(&results, ["STALL_SLOT", "CPU_CYCLES", "OP_RETIRED"]);
        assert_eq!((slots + operations) % cycles, 0, "each slot is used or stalled");
    }
    run("run chase --cpu cortex-a76 -e @topdown").ok().prints("top-down: front end stalled ~");
}

/// A loop's body that touches only registers and one hot line.
fn core_bound_loop(random: &mut Rng) -> String {
    const FORMS: [&str; 24] = [
        "add X, X, X",
        "sub X, X, #3",
        "eor X, X, X",
        "and X, X, X",
        "orr X, X, X, lsl #2",
        "add X, X, X, lsr #7",
        "lsl X, X, #5",
        "mov X, #42",
        "cmp X, X",
        "csel X, X, X, lt",
        "mul X, X, X",
        "madd X, X, X, X",
        "clz X, X",
        "udiv X, X, X",
        "ldr X, [x0, #8]",
        "str X, [x0, #32]",
        "fadd D, D, D",
        "fmul D, D, D",
        "fmadd D, D, D, D",
        "fdiv D, D, D",
        "add V.4s, V.4s, V.4s",
        "mul V.4s, V.4s, V.4s",
        "fmla V.4s, V.4s, V.4s",
        "ldr D, [x0, #16]",
    ];
    let registers = random.u8(3..=12);
    let mut body = String::new();
    for _ in 0..random.usize(4..=24) {
        for c in random.choice(FORMS).unwrap().chars().chain(['\n']) {
            match c {
                'X' => body += &format!("x{}", 2 + random.u8(..registers)),
                'D' | 'V' => body += &format!("{}{}", c.to_ascii_lowercase(), 16 + random.u8(..registers)),
                other => body.push(other),
            }
        }
    }
    body + "subs x1, x1, #1\nb.ne 1b\n"
}

#[test]
#[ignore = "needs llvm-mca"]
fn core_bound_loops_take_about_as_long_as_llvm_mca_says_with_llvm_mca() {
    const ROUNDS: f64 = 1000.0;
    let folder = Folder::new();
    let mut random = Rng::with_seed(1);
    let bodies: Vec<String> = (0..50).map(|_| core_bound_loop(&mut random)).collect();
    let function = |(index, body)| format!(".global f{index:02}\nf{index:02}:\n1:\n{body}ret\n");
    folder.write("loops.S", bodies.iter().enumerate().map(function).collect::<String>());
    let ours =
        values(&folder.measure(&format!("run loops.S -p x1={ROUNDS} --cache warm -e cycles")), "CPU_CYCLES");
    let error = |(body, ours): (&String, f64)| {
        folder.write("body.s", format!("start:\n{}", body.replace("b.ne 1b", "b.ne start")));
        let mut mca = Command::new("llvm-mca-19");
        mca.args(["-mtriple=aarch64", "-mcpu=neoverse-n2", &format!("-iterations={ROUNDS}")])
            .arg(folder.path("body.s"));
        let report = Ran::from(mca.output().unwrap()).ok().out;
        let theirs: f64 = report
            .lines()
            .find_map(|line| line.strip_prefix("Total Cycles:"))
            .unwrap()
            .trim()
            .parse()
            .unwrap();
        (ours - theirs).abs() / theirs
    };
    let mut errors: Vec<f64> = bodies.iter().zip(ours).map(error).collect();
    errors.sort_by(f64::total_cmp);
    println!("{errors:.3?}");
    assert!(errors.len() == 50 && errors[25] < 0.05, "{errors:?}");
}

#[test]
fn a_warm_loop_is_no_slower_than_a_cold_one() {
    let folder = Folder::new();
    folder.write("chain.S", ".global chain\nchain:\n1: mul x2, x2, x2; subs x1, x1, #1; b.ne 1b; ret");
    let [cold, warm] = ["cold", "warm"].map(|cache| {
        counts(&folder.measure(&format!("run chain.S -p x1=1000 --cache {cache} -e cycles")), "CPU_CYCLES")[0]
    });
    // A multiply takes two cycles. The empty kernel's return is taken off, although here it overlaps them.
    assert!(warm <= cold && (1998..=2002).contains(&warm), "{cold} and {warm}");
}

#[test]
#[ignore = "needs a C compiler"]
fn a_matrix_is_summed_faster_by_rows_than_by_columns_with_c() {
    for options in ["", "--cache warm", "--cpu neoverse-v2", "--cpu cortex-a76 --cache warm"] {
        let results = measure(&format!(
            "run '{0}:by_rows' '{0}:by_columns' -e cycles {options}",
            checkout("examples/matrix.c").display()
        ));
        let cycles = counts(&results, "CPU_CYCLES");
        assert!(3 * cycles[0] < 2 * cycles[1], "{cycles:?} with {options}");
    }
}
