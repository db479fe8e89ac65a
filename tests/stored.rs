//! What users have stored opens whole. Each folder of `fixtures/` that is named by a released commit has files
//! that this commit's own program wrote or shipped.

use crate::{cards::snapshot, harness::*};
use serde_json::Value;
use std::fs;

const RELEASES: [&str; 2] = ["ae2c4f5", "d3e1749"];

/// A working folder with a copy of a release's files.
fn files_of(release: &str) -> Folder {
    let folder = Folder::new();
    let source = checkout("tests/fixtures").join(release);
    for (path, bytes) in snapshot(source.clone()) {
        if path.is_file() {
            folder.write(path.strip_prefix(&source).unwrap().to_str().unwrap(), bytes);
        }
    }
    folder
}

/// Later releases may add keys, and nothing else.
#[track_caller]
fn assert_holds_all_of(new: &Value, old: &Value, path: &str) {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => {
            for (key, old) in old {
                assert_holds_all_of(&new[key], old, &format!("{path}.{key}"));
            }
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            for (index, (new, old)) in new.iter().zip(old).enumerate() {
                assert_holds_all_of(new, old, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

#[test]
fn a_log_gives_all_that_its_own_release_read_from_it() {
    for (release, logs) in RELEASES.into_iter().zip(["suite stock", "suite stock own together"]) {
        let folder = files_of(release);
        for log in logs.split(' ') {
            let new = folder.run(&format!("check {log}.log --format json")).ok().json();
            let old = serde_json::from_str(&folder.read(&format!("{log}.json"))).unwrap();
            assert_holds_all_of(&new, &old, &format!("{release}/{log}"));
        }
    }
}

#[test]
fn every_line_of_an_expectation_file_is_judged() {
    for release in RELEASES {
        let folder = files_of(release);
        let text = folder.read("expectations.toml");
        let is_expectation = |line: &&str| line.starts_with(char::is_alphabetic) && line.contains(" = ");
        let count = text.lines().filter(is_expectation).count();
        folder.run("check suite.log --expect expectations.toml").exits(0, &format!("{count} of {count} exp"));
    }
}

#[test]
fn a_board_file_still_describes_its_board() {
    for release in RELEASES {
        let folder = files_of(release);
        folder.run("image --board board.toml -o out").ok();
        assert!(folder.read("out/config.txt").contains("arm_64bit=1\nenable_uart=1\nkernel=kernel8.img\n"));
    }
}

#[test]
fn a_core_file_gives_its_own_caches_and_latencies() {
    let folder = files_of("d3e1749");
    // The figures are those in the files.
    for (file, caches, latency) in [
        ("core.toml", "L1D 32K 4-way, L2 128K 4-way, L3 1M 16-way", 3.0),
        ("whole-core.toml", "L1D 32K 2-way, L2 1M 16-way", 4.0),
    ] {
        folder.run(&format!("run loads --cpu {file}")).ok().prints(caches);
        let chain = format!("run --init 'str x0, [x0]' --asm 'ldr x0, [x0]' -e cycles --cpu {file}");
        assert_eq!(values(&folder.measure(&chain), "CPU_CYCLES"), [latency], "{file}");
    }
}

#[test]
#[ignore = "is long"]
fn the_pipes_and_cycles_of_a_core_file_keep_their_meaning_at_length() {
    let folder = files_of("d3e1749");
    let some = "pipes = { integer = 1, vector = 4, store = 1 }\ncycles = { multiply64 = [6, 3], vector = 5, vector_load = 4 }";
    folder.write("some.toml", format!("base = 'cortex-a76'\n{some}"));
    // Each figure is the file's: a latency, an interval, or one over a number of pipes.
    for (file, code, cycles) in [
        ("whole-core.toml", "mul x1, x1, x1", 5.0),
        ("whole-core.toml", "mul x1, x2, x2", 1.0),
        ("whole-core.toml", "add x1, x2, x2", 0.5),
        ("whole-core.toml", "add x1, x2, x2; add x3, x2, x2; mul x4, x2, x2", 1.0),
        ("whole-core.toml", "add x1, x1, x1, lsr #7", 2.0),
        ("whole-core.toml", "udiv x1, x2, x3", 20.0),
        ("whole-core.toml", "fdiv d0, d0, d1", 18.0),
        ("whole-core.toml", "fsqrt d0, d1", 16.0),
        ("whole-core.toml", "fmadd d0, d0, d1, d1", 7.0),
        ("whole-core.toml", "fmadd d0, d1, d1, d0", 4.0),
        ("whole-core.toml", "mul v0.4s, v1.4s, v1.4s", 2.0),
        ("whole-core.toml", "sqshl v0.4s, v0.4s, #1", 3.0),
        ("whole-core.toml", "ldr x1, [x0]", 1.0),
        ("whole-core.toml", "ldr x1, [x0]; str x2, [x0, #8]", 1.0),
        ("some.toml", "add x1, x2, x2", 1.0),
        ("some.toml", "shl v0.4s, v1.4s, #1", 0.25),
        ("some.toml", "str x1, [x0]", 1.0),
        ("some.toml", "umulh x1, x1, x1", 6.0),
        ("some.toml", "mul x1, x2, x2", 3.0),
        ("some.toml", "add v0.4s, v0.4s, v0.4s", 5.0),
        // The load's 4 and 4 more, and the base's 2 back to a general register.
        ("some.toml", "ldr d0, [x0]; fmov x0, d0", 10.0),
        // What the file leaves out is its base's.
        ("some.toml", "fmul d0, d0, d0", 3.0),
    ] {
        let results =
            folder.measure(&format!("run --init 'str x0, [x0]' --asm '{code}' -e cycles --cpu {file}"));
        let measured = values(&results, "CPU_CYCLES")[0];
        assert!((measured - cycles).abs() < 0.02, "{code} on {file}: {measured}");
    }
}

#[test]
fn a_flashed_card_is_flashed_again_with_one_block_and_undone_to_what_it_was() {
    let cards = [
        ("pi", "rpi4", "config.txt", "dtparam=audio=on\n"),
        ("uboot", "uboot", "extlinux/extlinux.conf", "default linux\nlabel linux\n\tkernel /vmlinuz\n"),
    ];
    for release in RELEASES {
        for (card, board, config, original) in cards {
            for flashes_again in [false, true] {
                let folder = files_of(release);
                let config = format!("{card}/{config}");
                // The images are too large to keep. These words are in each, and are how we know them.
                folder.write(&format!("{card}/baremeter.img"), "...baremeter is starting...");
                folder.write("pi/start4.elf", "");
                if flashes_again {
                    folder.run(&format!("flash --board {board} --to {card}")).ok();
                    assert_eq!(folder.read(&config).matches("# baremeter begin").count(), 1);
                }
                folder.run(&format!("flash --to {card} --undo")).ok();
                assert_eq!(folder.read(&config), original, "{release}");
                for ours in ["baremeter.img", "boot.scr.uimg"] {
                    assert!(!fs::exists(folder.path(card).join(ours)).unwrap(), "{release}: {ours}");
                }
            }
        }
    }
}
