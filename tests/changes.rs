//! `diff --by`, on the places that `annotate` stores in its logs. The counts are those of so many NOPs.

use crate::harness::*;
use serde_json::{Value, json};

/// `before.log` and `after.log`. The later source has moved down in its file, and `größer` runs more rounds.
pub fn two_logs() -> Folder {
    let source = |rounds: u32| {
        format!(
            ".global top\ntop: mov x9, x30\n bl steady\n mov x1, #{rounds}\n bl \"größer\"\n ret x9\n\
             steady: nop\n nop\n ret\n\"größer\":\n1: subs x1, x1, #1\n b.ne 1b\n ret\n"
        )
    };
    let folder = Folder::new();
    folder.write("k.S", source(100)).run("annotate k.S -e instructions --log before.log").ok();
    folder
        .write("k.S", format!("\n\n// moved\n{}", source(150)))
        .run("annotate k.S -e instructions --log after.log")
        .ok();
    folder
}

fn changes(folder: &Folder, by: &str) -> Value {
    let found = folder.run(&format!("diff before.log after.log --by {by} --format json")).exits(1, "").json();
    let change =
        |place: &Value| json!([place["function"], place["line"], place["events"]["INST_RETIRED"]["change"]]);
    found["places"].as_array().unwrap().iter().map(change).collect()
}

#[test]
fn a_change_is_put_down_to_its_function_and_its_lines_although_they_have_moved() {
    let folder = two_logs();
    assert_eq!(changes(&folder, "function"), json!([["größer", null, 100]]));
    let lines = changes(&folder, "line");
    let mut lines = lines.as_array().unwrap().clone();
    lines[..2].sort_by_key(Value::to_string);
    lines[2..].sort_by_key(Value::to_string);
    // The line that was edited is gone, and another is new.
    assert_eq!(json!(lines), json!([["größer", 14, 50], ["größer", 15, 50], ["top", 4, -1], ["top", 7, 1]]));
    folder.run("diff before.log after.log --by line").prints("k.S:15  b.ne 1b");
    folder
        .run("diff before.log after.log --by function --format csv")
        .prints(",größer,k.S,,INST_RETIRED,counted,201,301,100\n");

    let gate =
        |limit: &str| folder.run(&format!("diff before.log after.log --fail-on 'instructions>+{limit}%'"));
    gate("1").exits(1, "").prints("has changed most").prints("größer");
    assert!(!gate("90").ok().out.contains("größer"));
    folder.run("check after.log").ok().prints("INST_RETIRED is 308");
    assert!(!folder.read("after.log").contains("subs"), "a log holds no source");
}

#[test]
fn logs_without_places_are_refused_and_a_failed_run_keeps_its_log() {
    let folder = Folder::new();
    folder.run("run stores --log plain.log").ok();
    folder.run("diff plain.log plain.log --by function").exits(2, "annotate --log");
    folder.run("annotate --asm 'udf #0' --log failed.log").exits(3, "undefined");
    folder.run("check failed.log").exits(3, "undefined");
}
