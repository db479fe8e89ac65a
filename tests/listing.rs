//! `annotate --listing`, on loops that each have one obvious bottleneck.

use crate::harness::*;
use serde_json::{Value, json};

const LOOPS: &str = "
    .global chain, one_pipe, pointers, coin, wide
chain:
1:  mul x2, x2, x2; subs x1, x1, #1; b.ne 1b; ret
one_pipe:
1:  .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    umulh x1\\n, x2, x2
    .endr
    subs x1, x1, #1; b.ne 1b; ret
pointers:
    str x0, [x0]
1:  ldr x0, [x0]; subs x1, x1, #1; b.ne 1b; ret
coin:
    mov x2, #88
1:  eor x2, x2, x2, lsl #13; eor x2, x2, x2, lsr #7; eor x2, x2, x2, lsl #17
    tbz x2, #0, 2f; nop
2:  subs x1, x1, #1; b.ne 1b; ret
wide:
1:  .rept 40
    nop
    .endr
    subs x1, x1, #1; b.ne 1b; ret";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("loops.S", LOOPS);
    folder
}

fn waited(result: &Value, kind: &str) -> f64 {
    result["listing"].as_array().unwrap().iter().map(|line| line["waits"][kind].as_f64().unwrap()).sum()
}

#[test]
fn each_loop_is_limited_by_its_own_cause_and_its_waits_add_up_to_its_cycles() {
    for cpu in ["neoverse-n2", "neoverse-n1", "cortex-a72", "cortex-a53"] {
        let results = folder().measure(&format!(
            "annotate loops.S --listing -p x1=5000 --cache warm --cpu {cpu} -e instructions"
        ));
        for (kernel, cause, words) in [
            ("chain", "register", "a chain of dependent instructions"),
            ("one_pipe", "pipe", "the pipe mul"),
            ("pointers", "memory", "memory"),
            ("coin", "front_end", "the front end, which starts again after each mispredicted branch"),
            ("wide", if cpu == "cortex-a72" { "pipe" } else { "front_end" }, ""),
        ] {
            let result = results["results"]
                .as_array()
                .unwrap()
                .iter()
                .find(|result| result["kernel"] == kernel)
                .unwrap();
            let sentence = result["bottleneck"].as_str().unwrap();
            assert!(
                result["limited_by"] == cause && sentence.starts_with(&format!("The bottleneck is {words}")),
                "{kernel} on {cpu}: {sentence}"
            );
            let all: f64 =
                ["register", "pipe", "memory", "front_end"].map(|kind| waited(result, kind)).iter().sum();
            let cycles = result["events"]["CPU_CYCLES"]["value"].as_f64().unwrap();
            assert!((all / cycles - 1.0).abs() < 0.01, "{kernel} on {cpu}: {all} of {cycles}");
        }
    }
}

#[test]
fn a_listing_has_the_loop_in_order_with_its_pipes() {
    // On N1, each UMULH holds the one multiplier for four cycles.
    let line = "annotate loops.S:one_pipe --listing -p x1=1000 --cache warm --cpu neoverse-n1";
    let result = &folder().measure(line)["results"][0];
    let lines = result["listing"].as_array().unwrap();
    let names: Vec<&str> =
        lines.iter().map(|line| line["instruction"].as_str().unwrap().split(' ').next().unwrap()).collect();
    assert_eq!(names, [&["umulh"; 8][..], &["subs", "b.ne"]].concat());
    assert_eq!(
        [&lines[3]["runs"], &lines[3]["pipes"], &lines[3]["waits"]["pipe"]],
        [&json!(1000), &json!(["mul0"]), &json!(4000)]
    );
    assert_eq!([&result["pipes"]["mul0"], &result["pipes"]["vec0"]], [100.0, 0.0]);
    folder()
        .run(line)
        .ok()
        .prints("mul0 ~100%")
        .prints("The bottleneck is the pipe mul0, which is 100% busy");
    folder().run(&format!("{line} --format csv")).ok().prints(",1000,mul0,estimated,0,4000,0,0");
}

#[test]
fn a_chase_through_memory_waits_for_memory_and_a_snippet_is_listed_once() {
    let chase = &measure("annotate chase -p size=4M --listing")["results"][0];
    assert!(
        waited(chase, "memory") > 0.99 * chase["events"]["CPU_CYCLES"]["value"].as_f64().unwrap(),
        "{chase:#}"
    );
    let code = "mul x1, x1, x1; ld1 {v0.16b, v1.16b}, [x0]";
    let snippet = &measure(&format!("annotate --asm '{code}' --listing --cpu cortex-a72"))["results"][0];
    let [multiply, load] = &snippet["listing"].as_array().unwrap()[..] else { panic!("{snippet:#}") };
    assert_eq!([&multiply["runs"], &multiply["waits"]["register"]], [1, 5]);
    assert_eq!(load["instruction"], "ld1 { v0.16b, v1.16b }, [x0]");
}

#[test]
#[ignore = "needs Debian's AArch64 C library"]
fn a_linux_program_has_a_listing_with_gnu_libraries() {
    let folder = Folder::new();
    folder.write("a.c", "int main(int n) { for (int i = 0; i < 999999; i++) asm volatile(\"mul %w0, %w0, %w0\" : \"+r\"(n)); }");
    folder.tool("aarch64-linux-gnu-gcc -O2 -g -w -static a.c -o a");
    let result = &folder.measure("annotate ./a --listing")["results"][0];
    assert_eq!(
        [&result["limited_by"], &result["listing"][0]["function"]],
        ["register", "main"],
        "{result:#}"
    );
}
