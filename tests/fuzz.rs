//! Seeded nonsense for the real firmware, which must answer all of it and go on.

use crate::harness::*;
use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};

const VERB: &str = "(ls|cat|echo|bind|exec|run stores|run f@0|mmap|munmap|rdpmc|events|begin|end|reserve|piece|fetch|version|list|%)";
const WORD: &str = "(/dev/core000[0-2]/ctr(00|05|31)(ctl)?|/sys/bus/event_source/devices/cpu/rdpmc|'#ε'|(\\.\\./|a/){1,60}|>|set|enable|user|\
    r[0-9a-f]{1,5}|conflict|f@[0-9]{1,2}(:4:[0-9])?|(core|el|lines|ways|x0|warmup|repeat|constructors)=[0-3]|setup=g@[0-9]|\
    events=[{}r1-4,:u@/]{1,9}|cache=warm|memory=noncacheable|[0-9]{1,3}|0x10200000|0xf{7,17}|[A-Za-z0-9+/]{4,12}|['\"é ]{1,2})";

#[test]
#[ignore = "is long"]
fn no_console_line_stops_the_firmware_at_length() {
    let line = (VERB, prop::collection::vec(WORD, 0..7))
        .prop_map(|(verb, words)| format!("{verb} {}\n", words.join(" ")));
    let lines =
        prop::collection::vec(line, 1500).new_tree(&mut TestRunner::deterministic()).unwrap().current();
    // With an upload of `ret` after each few lines, so that there is code to call.
    let upload = upload(&[0xc0, 0x03, 0x5f, 0xd6].repeat(30));
    let script: String = lines.chunks(50).map(|lines| lines.concat() + &upload).collect();
    let ran = Folder::new()
        .pipe(script + "begin\nend\nrun stores events=instructions\n", "console --smp 2 --no-model")
        .exits(2, "");
    assert!(
        ran.out.lines().rev().nth(1).is_some_and(|line| line.starts_with("INST_RETIRED is 98 ")),
        "{}",
        ran.err
    );
}

#[test]
fn no_bytes_on_the_line_stop_the_firmware() {
    let folder = Folder::new();
    folder.image();
    let typed = [&noise(20_000)[..], b"\r\x03echo al''ive\rexit\r"].concat();
    folder
        .pipe(typed, "emulate Image --append baremeter.noautorun --timeout 100")
        .ok()
        .prints("\r\nalive\r\n");
}

#[test]
fn the_most_samples_fit_the_firmwares_heap() {
    let results = measure("run read_access --no-model --repeat 1001 -e instructions,sw_incr,cycles");
    assert_eq!(results["results"][0]["events"]["INST_RETIRED"]["max"], 216);
}
