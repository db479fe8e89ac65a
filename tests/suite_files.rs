//! `run --suite`, `--cpu A,B`, and the gate on their logs. The counts are those of so many NOPs.

use crate::harness::*;
use serde_json::Value;

const SUITE: &str = "\
cpu = ['cortex-a53', 'neoverse-n1']
events = ['l1d_cache']
fail-on = ['instructions>+1%']

[bench.first]
kernel = 'src/k.S:first'
expect = 'counts.toml'

[bench.second]
kernel = 'src/k.S:second'
fail-on = ['instructions>+10%']

[bench.third]
kernel = 'src/k.S:third'
cpu = 'cortex-a53'

[bench.lines]
kernel = 'conflict'
param = { ways = [2, 3] }

[bench.snippet]
asm = 'nop; nop'
";

fn write_kernels(folder: &Folder, bodies: [&str; 3]) {
    let function = |(name, body)| format!(".global {name}\n{name}: {body}; ret\n");
    folder.write(
        "my suite/src/k.S",
        ["first", "second", "third"].into_iter().zip(bodies).map(function).collect::<String>(),
    );
}

fn nops(count: u32) -> String {
    format!(".rept {count}; nop; .endr")
}

fn project() -> Folder {
    let folder = Folder::new();
    folder
        .write("my suite/baremeter.toml", SUITE)
        .write("my suite/counts.toml", "[first]\nINST_RETIRED = { min = 100 }\n");
    write_kernels(&folder, [&nops(100), &nops(200), &nops(300)]);
    folder
}

fn run(folder: &Folder, options: &str) -> Ran {
    folder.run(&format!("run --suite 'my suite/baremeter.toml' {options}"))
}

fn places(results: &Value) -> Vec<String> {
    let place =
        |result: &Value| format!("{} {}", result["bench"].as_str().unwrap(), result["cpu"].as_str().unwrap());
    results["results"].as_array().unwrap().iter().map(place).collect()
}

#[test]
fn a_suite_gives_the_same_output_for_any_jobs_and_for_its_shards_joined() {
    let folder = project();
    let one = run(&folder, "--jobs 1 --log one.log --junit one.xml -v").exits(0, "2 of 2 expectations hold");
    assert_eq!(
        one.err.lines().filter(|line| line.contains("--emit=obj")).count(),
        2,
        "k.S and the snippet: {}",
        one.err
    );
    assert_eq!(run(&folder, "--jobs 2 --log two.log").ok().out, one.out);
    assert_eq!(folder.read("one.log"), folder.read("two.log"));
    assert_eq!(folder.run("check one.log").ok().out, one.out);
    for shard in 1..=3 {
        run(&folder, &format!("--shard {shard}/3 --log shards/{}/uart.log", 4 - shard)).ok();
    }
    assert_eq!(folder.run("check shards").ok().out, one.out);
    let joined: String = (1..=3).map(|shard| folder.read(&format!("shards/{shard}/uart.log"))).collect();
    assert_eq!(folder.pipe(joined, "check -").ok().out, one.out);
    folder.run("diff one.log shards").ok().prints("No difference in 11 results");
    assert_eq!(folder.read("one.xml").matches("<testcase").count(), 11);

    let results = folder.run("check one.log --format json").ok().json();
    assert_eq!(
        places(&results)[..5],
        [
            "first cortex-a53",
            "first neoverse-n1",
            "second cortex-a53",
            "second neoverse-n1",
            "third cortex-a53"
        ]
    );
    assert_eq!(counts(&results, "INST_RETIRED")[..5], [100, 100, 200, 200, 300]);
    let history = folder.run("check one.log --format bencher").ok().json();
    assert_eq!(history["third (core 0, EL1, cold) on cortex-a53 [model]"]["inst-retired"]["value"], 300);
    folder.run("check one.log --write-expect all.toml").ok();
    // Two events of each result, and the source.
    folder.run("check shards --expect all.toml").exits(0, "23 of 23");

    // A log that has lost a whole part is as damaged as one that has lost a byte.
    let log = folder.read("one.log");
    let starts: Vec<usize> = log.match_indices("baremeter-log").map(|(at, _)| at).collect();
    for damaged in [
        &log[..starts[4]],
        &log[starts[1]..],
        &log.replacen("is 200", "is 201", 1),
        &(log[..starts[2]].to_owned() + &log[starts[3]..]),
    ] {
        folder.write("damaged.log", damaged).run("check damaged.log").exits(3, "");
        folder.run("diff damaged.log one.log --fail-on 'instructions>+1%'").exits(3, "");
    }
}

#[test]
#[ignore = "is long"]
fn the_gate_puts_the_worst_first_and_minds_what_is_gone_or_has_failed_at_length() {
    let folder = project();
    let gate =
        |logs: &str| folder.run(&format!("diff {logs} --suite 'my suite/baremeter.toml' --format markdown"));
    run(&folder, "--log base.log").ok();
    write_kernels(&folder, [&nops(102), &nops(210), &nops(309)]);
    run(&folder, "--log slower.log").ok();
    let out = gate("base.log slower.log").exits(1, "").prints("<summary>6 results are unchanged").out;
    let rows: Vec<&str> = out.lines().filter(|line| line.starts_with('|')).skip(2).collect();
    let has = |row: usize, words: [&str; 3]| words.iter().all(|word| rows[row].contains(word));
    assert!(has(0, ["third", "+3.0%", "crosses"]) && has(1, ["first", "+2.0%", "crosses"]), "{out}");
    assert!(has(3, ["second", "+5.0%", ""]) && !rows[3].contains("crosses"), "{out}");

    run(&folder, "first lines --log some.log").ok();
    gate("some.log slower.log").ok().prints("third (core 0, EL1, cold) on cortex-a53 is new.");
    gate("slower.log some.log").exits(1, "").prints("is gone");

    write_kernels(&folder, [&nops(100), "udf #0", "1: b 1b"]);
    folder.write("my suite/baremeter.toml", format!("{SUITE}[bench.broken]\nasm = 'nonsense'\n"));
    let failed = run(&folder, "--log failed.log --junit failed.xml --timeout 3")
        .exits(3, "5 of the measurements failed");
    let failed = failed
        .prints("snippet")
        .exits(3, "second on neoverse-n1: second+0x0: undefined")
        .exits(3, "nonsense");
    failed.exits(3, "third on cortex-a53: timed out");
    assert_eq!(folder.read("failed.xml").matches("<error").count(), 5);
    folder.run("check failed.log").exits(3, "5 of the measurements failed");
    gate("base.log failed.log").exits(1, "").prints("undefined instruction");
    gate("failed.log base.log").ok().prints("had failed");
}

#[test]
fn the_command_line_overrides_a_suite_and_a_target_without_the_model_leaves_its_cores_out() {
    let folder = project();
    let results = run(&folder, "first lines --cpu cortex-a72 -p ways=5 --format json").ok().json();
    assert_eq!(places(&results), ["first cortex-a72", "lines cortex-a72"]);
    assert_eq!(results["results"][1]["params"]["ways"], 5);
    let stock = run(&folder, "second --no-model --format json").ok().json();
    assert_eq!((&stock["source"], counts(&stock, "INST_RETIRED")), (&"qemu".into(), vec![200]));
}

#[cfg(target_os = "linux")]
#[test]
fn a_suite_runs_on_a_board() {
    let folder = project();
    let board = crate::serial::Board::intact();
    let suite = folder.path("my suite/baremeter.toml");
    let results =
        board.run(&format!("run --suite '{}' first third --format json", suite.display())).ok().json();
    assert_eq!(counts(&results, "INST_RETIRED"), [100, 300]);
}

#[test]
fn a_mistake_names_its_line_before_anything_runs() {
    let folder = project();
    let line = SUITE.lines().count() + 3;
    for (text, message) in [
        ("setpu = 'f'", "no key named setpu; did you mean setup?"),
        ("link = 'none.c'", "cannot read none.c"),
        ("repeat = 0", "invalid value '0' for '--repeat"),
        ("cpu = ['cortex-a54']", "no modelled core named cortex-a54"),
        ("events = 'l1d_cahce'", "no event named"),
        ("param = { x1 = 'many' }", ""),
        ("fail-on = 'instructions>1%'", "a percentage limits a change"),
        ("together = 'yes'", "together: expected true or false"),
        ("expect = 'none.toml'", "cannot read none.toml"),
    ] {
        folder.write("my suite/baremeter.toml", format!("{SUITE}[bench.last]\nkernel = 'src/k.S'\n{text}\n"));
        let ran = run(&folder, "-v --log a.log").exits(2, &format!("baremeter.toml:{line}: {message}"));
        assert_eq!(ran.err.lines().count(), 1, "{}", ran.err);
    }
    folder.write("my suite/baremeter.toml", format!("{SUITE}[bench.last]\n\nkernel = 'none.c:f'\n"));
    run(&folder, "").exits(2, &format!("baremeter.toml:{line}: cannot read none.c"));
    run(&folder, "frist").exits(2, "did you mean first?");
    run(&folder, "first --shard 2/2").exits(2, "use fewer shards");
    run(&folder, "first --log 'my suite/src/k.S'").exits(2, "k.S");
    folder.write("my suite/baremeter.toml", format!("\u{feff}{}", SUITE.replace('\n', "\r\n")));
    run(&folder, "third").ok().prints("300");
}

#[test]
fn several_cores_stand_side_by_side_without_a_suite() {
    let folder = Folder::new();
    // Three lines of one set fit in four ways, and not in two.
    let ran = folder.run("run conflict -p ways=3 --cache warm -e l1d_cache_refill --cpu cortex-a72,neoverse-n2 --log a.log").ok();
    let lines: Vec<Vec<&str>> = ran.out.lines().map(|line| line.split_whitespace().collect()).collect();
    assert!(lines.contains(&vec!["result", "event", "cortex-a72", "neoverse-n2"]), "{}", ran.out);
    let refills = counts(&folder.run("check a.log --format json").ok().json(), "L1D_CACHE_REFILL");
    assert!(refills[0] > 0 && refills[1] == 0, "{refills:?}");
    folder.run("run --asm nonsense --cpu cortex-a72,neoverse-n2").exits(2, "nonsense");
    folder.run("run --cpu cortex-a72,cortex-a72").exits(2, "two of the cores");
}
