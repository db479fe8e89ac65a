//! Inclusive counts, callers and stacks. The expected counts are by hand, or from the firmware's own breakpoints.

use crate::{harness::*, programs::built_by};
use serde_json::{Value, json};

/// `leaf` has 3 instructions. `first` and `second` have 2 each, and end in tail calls. Each level of `down` and
/// of `ping` has 6, and the last has 2. `pong` has 4.
const CALLS: &str = "
.global top
.type second, %function
top:    stp x29, x30, [sp, #-16]!
        bl leaf
        bl first
        mov x0, #10; bl down
        mov x0, #6; bl ping
        ldp x29, x30, [sp], #16
        ret
leaf:   nop; nop; ret
first:  nop; b second
second: nop; b leaf
down:   cbz x0, 1f
        stp x29, x30, [sp, #-16]!; sub x0, x0, #1; bl down; ldp x29, x30, [sp], #16
1:      ret
ping:   cbz x0, 1f
        stp x29, x30, [sp, #-16]!; sub x0, x0, #1; bl pong; ldp x29, x30, [sp], #16
1:      ret
pong:   stp x29, x30, [sp, #-16]!; bl ping; ldp x29, x30, [sp], #16; ret
";

pub fn places_of(results: &Value) -> &[Value] {
    results["results"][0]["places"].as_array().unwrap()
}

/// Checks that the places of each result add up to its counts.
#[track_caller]
pub fn assert_adds_up(results: &Value) {
    for result in results["results"].as_array().unwrap() {
        for (event, reading) in result["events"].as_object().unwrap() {
            let Some(value) = reading["value"].as_f64() else { continue };
            let places = result["places"].as_array().unwrap().iter();
            let total: f64 = places.map(|place| place["events"][event].as_f64().unwrap()).sum();
            let net = total - result["empty_kernel"][event].as_f64().unwrap();
            assert!((net - value).abs() < 1e-6, "{event}: {net} in {result:#}");
        }
    }
}

/// Its own instructions, its inclusive ones, and its calls.
#[track_caller]
fn function(results: &Value, name: &str) -> Value {
    let place = places_of(results).iter().find(|place| place["function"] == name);
    let place = place.unwrap_or_else(|| panic!("no {name} in {results:#}"));
    json!([place["events"]["INST_RETIRED"], place["inclusive"]["INST_RETIRED"], place["calls"]])
}

#[test]
fn inclusive_counts_are_those_by_hand_through_tail_calls_and_recursion() {
    let folder = Folder::new();
    folder.write("k.S", CALLS);
    for options in ["", "--el 0", "--cache warm --cpu cortex-a53 -e @l1d,@tlb"] {
        let results = folder.measure(&format!("annotate k.S --by function -e instructions,cycles {options}"));
        let found =
            ["top", "leaf", "first", "second", "down", "ping", "pong"].map(|name| function(&results, name));
        let expected = [[9, 143, 1], [6, 6, 2], [2, 7, 1], [2, 5, 1], [62, 62, 11], [38, 62, 7], [24, 56, 6]];
        assert_eq!(json!(found), json!(expected), "{options}");
        assert_adds_up(&results);
    }
    let stacks = folder.measure("annotate k.S --by stack -e instructions,cycles");
    assert_adds_up(&stacks);
    let count = |stack: Value| {
        &places_of(&stacks).iter().find(|place| place["stack"] == stack).unwrap()["events"]["INST_RETIRED"]
    };
    assert_eq!(count(json!(["top", "first", "second", "leaf"])), 3);
    assert_eq!(count(json!(["top", "down", "down"])), 56);

    let callers = folder.measure("annotate k.S --callers down -e instructions");
    let found: Vec<_> =
        places_of(&callers).iter().map(|place| json!([place["function"], place["calls"]])).collect();
    assert_eq!(json!(found), json!([["down", 10], ["top", 1]]));
    folder.run("annotate k.S --callers nobody").exits(2, "no function named nobody");
    for by in ["function", "stack", "data"] {
        assert_adds_up(&folder.measure(&format!("annotate stores --by {by}")));
        assert_adds_up(&folder.measure(&format!("annotate --asm 'ldr x1, [x0]; nop' --by {by}")));
    }
}

#[test]
#[ignore = "needs callgrind_annotate"]
fn valgrinds_reader_finds_the_same_inclusive_counts_with_valgrind() {
    let folder = Folder::new();
    folder.write("k.S", CALLS).run("annotate k.S -e instructions --callgrind out").ok();
    let out = folder.tool("callgrind_annotate --inclusive=yes --threshold=100 --auto=no out").out;
    for (name, count) in [("top", 143), ("leaf", 6), ("first", 7), ("down", 62), ("ping", 62), ("pong", 56)] {
        let line = out
            .lines()
            .find(|line| line.ends_with(&format!("k.S:{name}")))
            .unwrap_or_else(|| panic!("{out}"));
        assert_eq!(line.split_whitespace().next(), Some(count.to_string().as_str()), "{out}");
    }
}

#[test]
#[ignore = "needs a C compiler"]
fn an_inlined_function_includes_what_it_calls_with_c() {
    let folder = Folder::new();
    folder.write(
        "k.c",
        "long twelve(long);
static inline __attribute__((always_inline)) long inner(volatile long *p) {
    return twelve(p[0]) + p[1];
}
long outer(volatile long *p) {
    long sum = 0;
    for (int i = 0; i < 100; i++) sum += inner(p);
    return sum;
}",
    );
    folder.write("twelve.S", ".global twelve\ntwelve: .rept 11; nop; .endr; ret");
    for compiler in compilers() {
        let results = measure_with(&folder, compiler, "annotate k.c:outer --link twelve.S --by function");
        let inner = function(&results, "inner");
        assert_eq!(function(&results, "twelve"), json!([1200, 1200, 100]));
        assert_eq!((inner[1].as_i64(), &inner[2]), (inner[0].as_i64().map(|own| own + 1200), &Value::Null));
        assert_eq!(function(&results, "outer")[1], counts(&results, "INST_RETIRED")[0] + 1);
    }
}

#[test]
#[ignore = "needs Debian's g++-aarch64-linux-gnu"]
fn a_function_ends_where_longjmp_or_an_exception_leaves_it_with_gnu_libraries() {
    for (build, name, arguments) in [
        ("gcc calls.c functions.S", "jumper", "jump 7"),
        ("g++ throws.cc -Wl,--eh-frame-hdr", "thrower", "7"),
    ] {
        for link in ["-static", "-pie"] {
            let folder = built_by(&format!("{build} -O2 -g {link} -o p"));
            let measure = |line: &str| {
                folder.run(&format!("{line} -e instructions --format json -- {arguments}")).ok().json()
            };
            let expected = counts(&measure(&format!("run p:{name}")), "INST_RETIRED")[0];
            for subject in ["p".into(), format!("p:{name}")] {
                let found = function(&measure(&format!("annotate {subject} --by function")), name);
                assert_eq!(json!([found[1], found[2]]), json!([expected, 7]), "{subject} {link}");
            }
            let stacks = measure("annotate p --by stack");
            assert_adds_up(&stacks);
            for stack in places_of(&stacks).iter().map(|place| place["stack"].as_array().unwrap()) {
                let mut callers = stack.iter().take_while(|&caller| caller != name);
                assert!(!stack.contains(&json!(name)) || callers.any(|caller| caller == "main"), "{stack:?}");
            }
        }
    }
}

#[test]
#[ignore = "needs Debian's g++-aarch64-linux-gnu"]
fn the_callers_of_memcpy_are_found_through_stubs_with_gnu_libraries() {
    let source = "#include <string.h>
char from[100], to[100];
volatile size_t size = 40;
__attribute__((noipa)) void often(void) { for (int i = 0; i < 5000; i++) memcpy(to, from, size); }
__attribute__((noipa)) void seldom(void) { for (int i = 0; i < 300; i++) memcpy(to, from, size); }
int main(void) { often(); seldom(); }";
    for link in ["-static", "-pie"] {
        let folder = Folder::new();
        folder.write("p.c", source).tool(&format!("aarch64-linux-gnu-gcc -O2 -g {link} p.c -o p"));
        let results = folder.measure("annotate p --callers memcpy --cpu neoverse-n1");
        let found: Vec<_> =
            places_of(&results).iter().map(|place| json!([place["function"], place["calls"]])).collect();
        assert_eq!(json!(found[..2]), json!([["often", 5000], ["seldom", 300]]), "{link}");
    }
}

#[test]
fn a_long_recursion_has_as_few_stacks_as_a_short_one() {
    // It calls itself from two places, so it has 2 to the power of x1 real stacks.
    let source = ".global tree
tree: cbz x1, 1f
      stp x1, x30, [sp, #-16]!
      sub x1, x1, #1; bl tree
      ldr x1, [sp]; sub x1, x1, #1; bl tree
      ldp x1, x30, [sp], #16
1:    ret";
    let folder = Folder::new();
    let results = folder.write("k.S", source).measure("annotate k.S -p x1=20 --by function -e instructions");
    let instructions = 9 * ((1 << 20) - 1) + 2 * (1 << 20);
    assert_eq!(function(&results, "tree"), json!([instructions, instructions, (1 << 21) - 1]));
}

#[test]
fn a_table_fits_the_terminal() {
    let folder = Folder::new();
    folder.write("a file whose name is rather long.S", CALLS);
    for options in ["", "--by function", "--by stack -e @l1d"] {
        let mut command = folder.command(&format!("annotate 'a file whose name is rather long.S' {options}"));
        let out = Ran::from(command.env("COLUMNS", "80").output().unwrap()).ok().out;
        let table: Vec<&str> = out.lines().skip_while(|line| !line.contains("share")).collect();
        assert!(table.len() > 5 && table.iter().all(|line| line.len() <= 80), "{out}");
    }
}
