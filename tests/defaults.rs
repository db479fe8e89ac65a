//! What is counted unless the user says, and the arguments that a kernel can be given.

use crate::harness::*;
use serde_json::{Value, json};

fn events(results: &Value) -> Vec<&str> {
    results["results"][0]["events"].as_object().unwrap().keys().map(String::as_str).collect()
}

#[test]
fn users_code_gets_seven_events_in_one_pass_on_every_core() {
    let seven = [
        "CPU_CYCLES",
        "INST_RETIRED",
        "L1D_CACHE",
        "L1D_CACHE_REFILL",
        "L2D_CACHE_REFILL",
        "L1D_TLB_REFILL",
        "BR_MIS_PRED",
    ];
    let folder = Folder::new();
    folder.write("k.S", ".global k\nk: ldr x1, [x0]; ret");
    for cpu in baremeter_model::profile::built_in_names() {
        assert_eq!(events(&folder.measure(&format!("run k.S --cpu {cpu} --log log"))), seven);
        assert_eq!(folder.read("log").matches(" pass=1 ").count(), 7, "{cpu}");
    }
    assert_eq!(events(&folder.measure("annotate k.S")), ["CPU_CYCLES", "INST_RETIRED", "L1D_CACHE_REFILL"]);
}

#[test]
fn an_expectation_file_adds_the_events_that_it_names_unless_events_are_chosen() {
    let folder = Folder::new();
    folder.write("k.S", ".global k\nk: ldr x1, [x0]; str x1, [x0]; ret");
    let expectations =
        "[k]\nL1D_CACHE_RD = 'MEM_ACCESS - L1D_CACHE_WR'\nl1d_tlb_miss_ratio = 0.5\nretiring = { max = 100 }
        [stores]\nL1I_CACHE_REFILL = { min = 1 }";
    folder.write("e.toml", expectations);
    let results = folder.run("run k.S stores --expect e.toml --format json").exits(0, "4 of 4").json();
    assert!(!events(&results).contains(&"L1I_CACHE_REFILL"), "{results:#}");
    folder.run("run k.S stores --expect e.toml -e instructions").exits(1, "was not measured");
}

/// Returns 100 times d0 and s1 together.
const HUNDREDFOLD: &str = ".global k\nk: fcvt d1, s1; fadd d0, d0, d1; mov x1, #100; scvtf d1, x1; fmul d0, d0, d1; fcvtas x0, d0; ret";

#[test]
fn floating_point_arguments_reach_their_registers_and_show_as_numbers() {
    let folder = Folder::new();
    folder.write("k.S", HUNDREDFOLD).write("e.toml", "['k d0=125e-2']\nINST_RETIRED = '4 * d0 + 1'");
    for options in ["", "--el 0"] {
        let results =
            folder.measure(&format!("run k.S -p d0=1.25 -p S1=0.1 --expect e.toml --log log {options}"));
        assert_eq!(returned(&results), [135]);
        assert_eq!(results["results"][0]["params"], json!({"d0": 1.25, "s1": 0.1}));
    }
    folder.run("check log --per d0").ok().prints("k d0=1.25 s1=0.1 (core 0").prints("4.800");
    let swept = folder.measure("sweep k.S -p d0=2.5,-1,0.5 -e instructions --plot p.svg");
    assert_eq!(returned(&swept), [250, -100i32 as u32, 50]);
    assert!(folder.read("p.svg").contains("-0.5"));
    folder.run("run k.S -p d0=rank").exits(2, "not a floating-point number");
    folder.run("run k.S -p d0=1 -p s0=1").exits(2, "one register");
}
