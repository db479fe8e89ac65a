//! `annotate` off the model: by the overflow interrupt.

use crate::harness::*;
use serde_json::Value;

/// `both` calls `middle`, which calls `heavy`, and then calls `light` itself, `x1` times. The leaves have no frame
/// record, and retire 750 and 250 instructions: so a round is only a little longer than a round period.
const SOURCE: &str = "\
.global both
both:   stp x29, x30, [sp, #-32]!
        mov x29, sp
        str x19, [sp, #16]
        mov x19, x1
1:      bl middle
        bl light
        subs x19, x19, #1
        b.ne 1b
        ldr x19, [sp, #16]
        ldp x29, x30, [sp], #32
        ret
middle: stp x29, x30, [sp, #-16]!
        mov x29, sp
        bl heavy
        ldp x29, x30, [sp], #16
        ret
heavy:  mov x2, #374
2:      subs x2, x2, #1
        b.ne 2b
        ret
light:  mov x2, #124
3:      subs x2, x2, #1
        b.ne 3b
        ret
";
/// The instructions of one round.
const ROUND: i64 = 750 + 250 + 5 + 4;

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("k.S", SOURCE);
    folder
}

/// The percentage of the result's INST_RETIRED that the place has whose `key` is `value`.
fn share(result: &Value, key: &str, value: impl Into<Value>) -> f64 {
    let value = value.into();
    let own = result["places"].as_array().unwrap().iter().filter(|place| place[key] == value);
    let sum: f64 = own.map(|place| place["events"]["INST_RETIRED"].as_f64().unwrap()).sum();
    100.0 * sum / result["events"]["INST_RETIRED"]["value"].as_f64().unwrap()
}

#[track_caller]
fn assert_three_to_one(result: &Value) {
    let shares = ["heavy", "light"].map(|name| share(result, "function", name));
    let exact = [750.0, 250.0].map(|own| 100.0 * own / ROUND as f64);
    assert!(
        shares.iter().zip(exact).all(|(share, exact)| (share - exact).abs() < 2.0),
        "{shares:?}: {result:#}"
    );
}

#[test]
fn two_functions_are_split_three_to_one_with_either_gic_and_at_either_level() {
    for target in [
        "--machine virt,gic-version=2",
        "--machine virt,gic-version=3 --core 1",
        "--machine virt,gic-version=3,virtualization=on --el 0 --cpu max",
        "--no-model --period 1009",
        "--no-model --core 0,1",
    ] {
        let line = format!("annotate k.S -p x1=10000 -e instructions,cycles --by function {target}");
        let results = folder().measure(&line);
        for result in results["results"].as_array().unwrap() {
            assert_three_to_one(result);
            assert_eq!(result["sampling"]["status"], "estimated");
            assert!(result["sampling"]["samples"]["INST_RETIRED"].as_u64() > Some(4000), "{result:#}");
            assert!(result["notes"].to_string().contains("after its cause"), "{result:#}");
            assert_eq!((result.get("why"), result["places"][0].get("calls")), (None, None));
        }
    }
}

#[test]
fn frame_records_and_the_link_register_give_the_stacks_and_the_files_have_them() {
    let folder = folder();
    let files = "--callgrind out --flamegraph out.svg --html out.html --log out.log";
    let results =
        folder.measure(&format!("annotate k.S -p x1=10000 -e instructions --no-model --by stack {files}"));
    let result = &results["results"][0];
    assert_eq!(counts(&results, "INST_RETIRED"), [10_000 * ROUND + 6]);
    let shares =
        [&["both", "middle", "heavy"][..], &["both", "light"]].map(|stack| share(result, "stack", stack));
    assert!(shares[0] > 72.3 && shares[1] > 22.8, "{shares:?}: {result:#}");
    assert!(folder.read("out").contains(&format!("totals: {}", 10_000 * ROUND + 6)));
    assert!(folder.read("out").contains("desc: estimated: INST_RETIRED"));
    assert!(
        folder.read("out.svg").contains("INST_RETIRED (estimated)")
            && folder.read("out.html").contains("heavy")
    );
    folder.run("diff out.log out.log --by function").ok();
    folder.run("annotate k.S -p x1=10000 -e instructions --no-model --format csv").ok().prints(",estimated,");
}

#[test]
fn a_short_kernel_is_called_again_and_a_snippet_is_folded() {
    let results = folder().measure("annotate k.S -p x1=10 -e instructions --by function --no-model");
    assert_three_to_one(&results["results"][0]);
    let results = measure("annotate --asm 'add x1, x1, #1; nop' --unroll 2000 -e instructions --no-model");
    assert!(results["results"][0]["places"].as_array().unwrap().len() <= 3, "{results:#}");
}

#[test]
#[ignore = "needs Debian's g++-aarch64-linux-gnu"]
fn a_program_is_sampled_whole_or_in_one_function_with_gnu_libraries() {
    let folder = folder();
    folder.write("main.c", "void both(long, long);\nint main(void) { both(0, 10000); return 0; }");
    folder.tool("aarch64-linux-gnu-gcc -g -O1 main.c k.S -o program");
    let line = "-e instructions --no-model --by stack";
    let whole = folder.measure(&format!("annotate program {line}"));
    let stack = whole["results"][0]["places"][0]["stack"].to_string();
    assert!(stack.ends_with(r#""main","both","middle","heavy"]"#), "{stack}");
    assert_three_to_one(
        &folder.measure("annotate program:both -e instructions --no-model --by function")["results"][0],
    );
}

#[test]
#[ignore = "is long"]
fn where_no_interrupt_can_be_had_it_says_why_at_length() {
    let folder = folder();
    folder.run("annotate k.S -p x1=10 --entry-el 3").exits(3, "sampling needs the PMU's overflow interrupt");
    folder.write("masks.S", ".global masks\nmasks: msr daifset, #2\n1: subs x1, x1, #1\nb.ne 1b\nret");
    let masked = folder.run("annotate masks.S -p x1=1000000 -e instructions --no-model").ok();
    masked.prints("[no samples]").prints("INST_RETIRED gave no sample");
    folder
        .run("annotate k.S -p x1=1 -e instructions --no-model --period 1")
        .exits(3, "give a longer --period");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs a C compiler"]
fn on_a_modelled_board_sampled_refills_have_the_top_line_of_the_exact_ones_with_c() {
    let board = crate::serial::Board::intact();
    let line =
        format!("annotate '{}':by_columns -e l1d_cache_refill", checkout("examples/matrix.c").display());
    let [exact, sampled] = ["".into(), format!("--port {} --period 200", board.port)]
        .map(|target| board.folder.measure(&format!("{line} {target}"))["results"][0].clone());
    assert_eq!(sampled["places"][0]["line"], exact["places"][0]["line"], "{sampled:#}");
    assert_eq!(sampled["events"], exact["events"]);
}
