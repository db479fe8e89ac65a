//! Rust programs, built by their own packages.

use crate::{harness::*, programs::parts};
use serde_json::Value;

fn package(dependencies: &str, bench: &str) -> Folder {
    let manifest = format!(
        "[package]\nname = 'user'\nedition = '2024'\n[[bench]]\nname = 'speed'\nharness = false\n\
         [dev-dependencies]\nbaremeter-bench.path = {:?}\n{dependencies}",
        checkout("bench")
    );
    let folder = Folder::new();
    folder.write("Cargo.toml", manifest).write("src/lib.rs", "").write("benches/speed.rs", bench);
    folder
}

const CLOCK_AND_HASH_MAP: &str = r#"
use std::{collections::HashMap, time::{Duration, Instant, SystemTime}};

#[inline(never)]
fn fill(count: u64) -> HashMap<u64, u64> {
    (0..count).map(|key| (key, key * key)).collect()
}

fn main() {
    let started = Instant::now();
    while started.elapsed() < Duration::from_secs(5) {
        std::hint::black_box(fill(std::hint::black_box(300)));
    }
    let order: Vec<u64> = fill(std::hint::black_box(9)).into_keys().collect();
    println!("{order:?} {:?}", SystemTime::now());
    assert!(std::panic::catch_unwind(|| fail(std::env::args().count())).is_err());
    if std::env::args().any(|argument| argument == "panic") {
        fail(1);
    }
}

#[inline(never)]
fn fail(count: usize) {
    assert_eq!(count, 0);
}
"#;

#[test]
#[ignore = "needs Rust's std for AArch64 Linux"]
fn ten_runs_that_read_the_clock_and_seed_a_hash_map_count_the_same_with_rust_for_linux() {
    let folder = package("", "fn main() {}");
    folder.write("src/main.rs", CLOCK_AND_HASH_MAP).write("benches/plain.rs", "fn main() {}");
    let run = || {
        let results = folder.measure("run . --bin user --output out");
        (results["results"].clone(), folder.read("out"))
    };
    let first = run();
    for _ in 1..10 {
        assert_eq!(run(), first);
    }
    assert_eq!(first.0[0]["events"]["INST_RETIRED"]["status"], "counted");
    // The clock is read once before the loop, and is 5 s further at its fifth test.
    let calls = |results: &Value| parts(results).iter().map(|part| part.1).collect::<Vec<_>>();
    assert_eq!(calls(&folder.measure("run .:fill .:fail --bin user")), [4 + 1, 1]);
    assert!(!folder.measure("run .:fail --bin user").to_string().contains("ended inside"));
    folder.run("run . --bin user -- panic").exits(3, "panicked at src/main.rs:");
    folder.run("run . --bench plain").exits(2, "harness = false");
    folder.run("run . --bench none").exits(2, "no bench target named `none`");
}

const PARSING: &str = r##"
use baremeter_bench::measure;

fn main() {
    let text = format!("[{}0]", r#"{"name": "a1", "size": 1.5},"#.repeat(ITEMS));
    let value = measure("json", || serde_json::from_str::<serde_json::Value>(&text).unwrap());
    assert_eq!(value.as_array().unwrap().len(), ITEMS + 1);
    let pattern = regex::Regex::new("[a-z][0-9]").unwrap();
    let haystack = "x1 yy z2 ".repeat(100);
    println!("found {}", measure("regex", || pattern.find_iter(&haystack).count()));
}
"##;

#[test]
#[ignore = "needs Rust's std for AArch64 Linux and BAREMETER_FETCH"]
fn a_change_to_a_bench_of_real_crates_shows_in_diff_with_crates_with_rust_for_linux() {
    let dependencies =
        "serde_json = '1'\nregex = { version = '1', default-features = false, features = ['std'] }\n";
    let folder = package(dependencies, &PARSING.replace("ITEMS", "100"));
    let before = folder.run("run . --bench speed --log a.log --format json").exits(0, "found 200").json();
    folder.write("benches/speed.rs", PARSING.replace("ITEMS", "110"));
    let after = folder.measure("run . --bench speed --log b.log");
    let [before, after] = [&before, &after].map(parts);
    assert_eq!([before[0].0, before[1].0], ["json", "regex"]);
    let growth = after[0].2 as f64 / before[0].2 as f64;
    assert!((1.08..1.12).contains(&growth), "a tenth more to parse: {growth}");
    folder.run("diff a.log b.log --fail-on 'instructions>+5%'").exits(1, "").prints("json");
    folder.tool("cargo bench --bench speed --profile dev").prints("found 200");
}
