//! Linux programs in C and C++. The expected counts are by hand, or from the trace of QEMU's user-mode emulator.

use crate::harness::*;
use serde_json::Value;
use std::{fs, process::Command};

pub const SYSROOT: &str = "/usr/aarch64-linux-gnu";

/// A folder with the sources of `tests/programs`, in which this command has built one of them.
pub fn built_by(command: &str) -> Folder {
    let folder = Folder::new();
    for entry in fs::read_dir(checkout("tests/programs")).unwrap() {
        let entry = entry.unwrap();
        folder.write(entry.file_name().to_str().unwrap(), fs::read(entry.path()).unwrap());
    }
    folder.write("baremeter.h", folder.run("header").ok().out).tool(&format!("aarch64-linux-gnu-{command}"));
    folder
}

fn system() -> Folder {
    built_by("gcc -O2 -g -static system.c -o system")
}

/// The name, the calls and the instructions of each result.
pub fn parts(results: &Value) -> Vec<(&str, u64, i64)> {
    let all = results["results"].as_array().unwrap().iter().zip(counts(results, "INST_RETIRED"));
    all.map(|(result, count)| {
        (result["kernel"].as_str().unwrap(), result["calls"].as_u64().unwrap_or(0), count)
    })
    .collect()
}

/// The instructions from each entry to `function` until the program is back in `main`, one step at a time.
fn traced(folder: &Folder, command: &str, function: &str) -> i64 {
    folder.tool(&format!("qemu-aarch64 -cpu cortex-a72 -singlestep -d exec,nochain -D trace {command}"));
    let mut is_inside = false;
    let mut instructions = 0;
    for line in folder.read("trace").lines() {
        let symbol = line.rsplit("] ").next().unwrap();
        is_inside = symbol == function || (is_inside && symbol != "main");
        instructions += i64::from(is_inside);
    }
    instructions
}

#[test]
#[ignore = "needs Debian's g++-aarch64-linux-gnu"]
fn a_functions_instructions_are_those_counted_by_hand_with_gnu_libraries() {
    for (link, target) in
        [("-static", ""), ("-static", "--no-model"), ("-static-pie", "--cpu cortex-a53"), ("-pie", "")]
    {
        let folder = built_by(&format!("gcc -O2 {link} calls.c functions.S -o calls"));
        let run = |functions: &str, arguments: &str| {
            folder.run(&format!("run {functions} {target} --format json -- {arguments}")).ok().json()
        };
        assert_eq!(parts(&run("calls:countdown", "repeat 1")), [("countdown", 1, 12)]);
        let repeated = run("calls:countdown calls:tail_call", "repeat 1000");
        assert_eq!(
            parts(&repeated),
            [("countdown", 1000, 12_000), ("tail_call", 1000, 13_000)],
            "{link} {target}"
        );
        let deep = run("calls:recurse calls:ping", "deep 50");
        assert_eq!(parts(&deep), [("recurse", 3, 3 * 302), ("ping", 3, 3 * 502)], "{link} {target}");
        if target.is_empty() {
            // `countdown` touches no data, and its line is fetched once.
            assert_eq!(counts(&repeated, "L1D_CACHE"), [0, 0]);
            assert!(counts(&repeated, "BR_MIS_PRED")[0] < 20, "{repeated:#}");
        }
    }
}

#[test]
#[ignore = "needs Debian's g++-aarch64-linux-gnu and qemu-user"]
fn a_function_ends_where_longjmp_or_an_exception_leaves_it_with_gnu_libraries_with_qemu_user() {
    for (build, function, arguments) in [
        ("gcc calls.c functions.S", "jumper", "jump 7"),
        ("g++ throws.cc -Wl,--eh-frame-hdr", "thrower", "7"),
    ] {
        let folder = built_by(&format!("{build} -O2 -static -o p"));
        let expected = traced(&folder, &format!("./p {arguments}"), function);
        for target in ["--cpu cortex-a72", "--no-model"] {
            let results = folder
                .run(&format!("run p:{function} -e instructions {target} --format json -- {arguments}"))
                .ok()
                .json();
            assert_eq!(parts(&results), [(function, 7, expected)], "{target}");
        }
        // In a dynamic program, `longjmp` and the unwinder are in libraries.
        folder.tool(&format!("aarch64-linux-gnu-{build} -O2 -o p"));
        let results =
            folder.run(&format!("run p:{function} -e instructions --format json -- {arguments}")).ok().json();
        assert_eq!(parts(&results)[0].1, 7);
    }
}

#[test]
#[ignore = "needs Debian's g++-aarch64-linux-gnu"]
fn a_whole_run_is_the_same_on_the_model_and_without_it_with_gnu_libraries() {
    let folder = built_by("g++ -O2 throws.cc -o my-program");
    let [modelled, stock] = ["--cpu cortex-a72", "--no-model"].map(|target| {
        let ran = folder
            .run(&format!("run my-program -e instructions {target} --repeat 2 --format json -- 4"))
            .ok();
        assert_eq!(ran.err.matches("caught 2, 10\n").count(), 1, "{ran:?}");
        ran.json()
    });
    assert_eq!(parts(&modelled), parts(&stock));
    assert_eq!(parts(&modelled)[0].0, "my-program");
    folder.run("run my-program:area -- 1").exits(2, "could be any of shapes::area.int, shapes::area.int.int");
    assert_eq!(parts(&folder.run("run my-program:shapes::area.int --format json -- 1").ok().json())[0].2, 2);
    folder.run("run my-program:throwr").exits(2, "did you mean thrower?");
    folder.run("run my-program:thrower -- 0").exits(3, "thrower: it was never called");
    folder.run("run my-program:memcpy -- 1").exits(2, "an ifunc");
}

#[test]
#[ignore = "needs Debian's g++-aarch64-linux-gnu and qemu-user"]
fn marked_regions_are_results_for_every_command_with_gnu_libraries_with_qemu_user() {
    let folder = system();
    folder.tool("qemu-aarch64 ./system regions");
    for target in ["--no-model", "-e @l1d,@branch,instructions --core 0,1", "--log a.log"] {
        let results = folder.run(&format!("run system {target} --format json -- regions")).ok().json();
        let found = parts(&results);
        assert_eq!(found[1..3], [("three_nops", 1000, 3000), ("empty/1", 1, 0)], "{target}");
        // Each round also passes a name, and counts itself.
        assert!(found[0].0 == "outer" && (6000..9010).contains(&found[0].2), "{found:?}");
    }
    folder.write("e.toml", "[three_nops]\nINST_RETIRED = 3000\nBR_RETIRED = 0\n");
    folder.run("run system --expect e.toml -- regions").exits(0, "2 of 2");
    folder.run("diff a.log a.log --fail-on 'instructions>+1%'").ok();
    let annotated = folder.run("annotate system -e instructions --format json -- regions").ok().json();
    let place = &annotated["results"][1]["places"][0];
    assert_eq!(
        (&place["function"], &place["events"]["INST_RETIRED"]),
        (&"regions".into(), &3000.into()),
        "{annotated:#}"
    );
}

#[test]
#[ignore = "needs Debian's g++-aarch64-linux-gnu"]
fn annotate_names_the_functions_of_a_program_and_of_its_libraries_with_gnu_libraries() {
    let folder = built_by("gcc -O2 -g calls.c functions.S -o calls");
    let ran = folder
        .run("annotate calls calls:tail_call stores --by function --top 1000 --format json -- repeat 1000")
        .ok();
    let results = ran.json();
    for (index, total) in counts(&results, "INST_RETIRED").into_iter().enumerate().take(2) {
        let places = results["results"][index]["places"].as_array().unwrap();
        let count = |place: &Value| place["events"]["INST_RETIRED"].as_i64().unwrap();
        assert_eq!(places.iter().map(count).sum::<i64>(), total);
        assert_eq!(places.iter().find(|place| place["function"] == "countdown").map(count), Some(12_000));
    }
    ran.prints("__libc_start_main").prints("[ld-");
}

#[test]
#[ignore = "needs Debian's g++-aarch64-linux-gnu"]
fn a_program_sees_what_it_is_given_and_changes_nothing_with_gnu_libraries() {
    let folder = system();
    folder
        .write("in, put/a.txt", "one ")
        .write("in, put/deep/er", "")
        .write("secret", "")
        .write("line", "two");
    let ran = folder.run("run system --file 'in, put' --stdin line --env 'GREETING=a b' --output out --repeat 3 --format json -- files 'in, put'");
    assert_eq!(folder.read("out"), "a.txt deep [one two] 7 -1 a b 1\n");
    assert_eq!(folder.read("in, put/a.txt"), "one ");
    assert!(!folder.path("b.txt").exists());
    let result = &ran.ok().json()["results"][0];
    assert!(result["notes"].to_string().contains("it looked for secret"), "{result:#}");
    assert_eq!(result["events"]["L1D_CACHE_REFILL"]["min"], result["events"]["L1D_CACHE_REFILL"]["max"]);

    // Output of any bytes stays out of the log.
    folder.run("run system --output out --log a.log -e instructions -- print 100000").ok();
    assert!(
        fs::read(folder.path("out")).unwrap().into_iter().eq((0..100_000u32).map(|index| (index * 7) as u8))
    );
    assert!(folder.read("a.log").len() < 2000);
    folder.run("run system --output line -- files line").exits(2, "line");
    assert_eq!(folder.read("line"), "two");
}

#[test]
#[ignore = "needs Debian's g++-aarch64-linux-gnu"]
fn a_program_has_its_stack_and_its_heap_with_gnu_libraries() {
    let folder = system();
    let run =
        |arguments: &str| folder.run(&format!("run system -e l1d_tlb_refill --format json {arguments}"));
    run("-- descend 7500").ok();
    run("-- descend 8500").exits(3, "below the stack, which has 8M");
    let refills = counts(&run("-- heap 256").ok().json(), "L1D_TLB_REFILL")[0];
    assert!((65_536..65_700).contains(&refills), "one for each page: {refills}");
    run("--heap 64M -- heap 256").exits(3, "refused memory");
    // What a program leaves is not seen by the kernel after it.
    folder.write("k.c", "#include <stdlib.h>\nlong any(void) { volatile long *p = malloc(60 << 20); long s = 0; for (long i = 0; i < 60 << 17; i += 64) s |= p[i]; return s; }");
    assert_eq!(returned(&run("k.c -- heap 100").ok().json()), [0, 0]);
}

#[test]
#[ignore = "needs Debian's g++-aarch64-linux-gnu"]
fn a_program_that_fails_exits_3_and_says_where_with_gnu_libraries() {
    let folder = system();
    let line = |text: &str| folder.read("system.c").lines().position(|line| line.contains(text)).unwrap() + 1;
    for (arguments, message) in [
        (
            "crash 8",
            format!("system: in crash (system.c:{}): data abort on a write at 0x8", line("of the crash")),
        ),
        (
            "strlen 8",
            format!("called from main (system.c:{}): data abort on a read", line("calls the library")),
        ),
        ("abort", format!("called from main (system.c:{}): it aborted", line("abort()"))),
        ("thread", "it starts a thread".into()),
        ("fork", "it starts a process".into()),
        ("exit 7", "system: it exited with status 7".into()),
    ] {
        folder.run(&format!("run system --log a.log -- {arguments}")).exits(3, &message);
        folder.run("check a.log").exits(3, "system: ");
    }
    assert_eq!(returned(&folder.run("run system --returns 7 --format json -- exit 7").ok().json()), [7]);
    folder.run("run system --returns 7 -- exit 0").exits(1, "expected 7");
    folder.run("run system -- socket").ok().prints("returned ENOSYS: socket");
    folder.run("run system --timeout 3 -- endless").exits(3, &format!("main (system.c:{})", line("endless")));
}

#[test]
#[ignore = "needs Debian's g++-aarch64-linux-gnu and BAREMETER_QEMU_10"]
fn the_c_library_is_told_of_the_modelled_core_with_gnu_libraries_with_qemu_10() {
    let folder = system();
    let features = |options: &str| {
        let ran = folder.run(&format!("run system --output out {options} -- features")).ok();
        (folder.read("out"), ran.out.contains("has no SVE"))
    };
    // Linux's AT_HWCAP and AT_HWCAP2 on each, less pointer authentication, BTI, RNG and MTE.
    let newer = format!("--qemu '{}'", needed("BAREMETER_QEMU_10"));
    assert_eq!(features("--cpu cortex-a53"), ("8ff 0 d03 4\n".into(), false));
    assert_eq!(features("--cpu neoverse-n1"), ("10119fff 0 d0c 4\n".into(), false));
    assert_eq!(features(&format!("--cpu neoverse-v1 {newer}")), ("1fffffff f201 d40 4\n".into(), false));
    assert_eq!(features(&newer), ("3fffffff f3ff d49 4\n".into(), false));
    if Ran::from(qemu().arg("--version").output().unwrap()).out.contains("version 7.") {
        // That QEMU also lacks USCAT.
        assert_eq!(features(""), ("3dbfffff e181 d49 4\n".into(), true));
    }
}

#[test]
#[ignore = "needs Debian's g++-aarch64-linux-gnu"]
fn what_cannot_be_run_exits_2_and_says_why_with_gnu_libraries() {
    let folder = built_by("gcc -O2 -shared -fPIC functions.S -o libfunctions.so -Wl,-Bsymbolic");
    folder.tool("aarch64-linux-gnu-gcc -O2 calls.c -L. -lfunctions -o calls");
    folder.tool("aarch64-linux-gnu-gcc -O2 calls.c -L. -lfunctions -o beside -Wl,-rpath,$ORIGIN");
    let whole = fs::read(folder.path("calls")).unwrap();
    let mut other_machine = whole.clone();
    other_machine[18] = 62;
    folder
        .write("cut", &whole[..2000])
        .write("x86", other_machine)
        .write("script", "#!/bin/sh\n")
        .tool("chmod +x script");
    folder.write("k.c", "#include <stdio.h>\nvoid f(int n) { printf(\"%d\", n); }");
    for (words, message) in [
        ("x86", "x86 is for x86-64"),
        ("cut", "cut is a damaged ELF file"),
        ("script", "is a script"),
        ("calls", "needs the library libfunctions.so"),
        ("beside --sysroot .", "needs the loader /lib/ld-linux-aarch64.so.1"),
        ("beside --file none", "none"),
        ("beside --cache warm", "always starts cold"),
        ("beside -e cycles:k", "runs at EL0"),
        ("beside --together", "one core at a time"),
        ("beside --heap 4M", "see --heap"),
        ("beside --bench b", "for a Cargo package"),
        ("stores -- x", "for a Linux program"),
        ("k.c", "-static FILE.c -o program"),
    ] {
        folder.run(&format!("run {words}")).exits(2, message);
    }
    for words in ["beside:countdown", &format!("calls:countdown --env LD_LIBRARY_PATH=. --sysroot {SYSROOT}")]
    {
        assert_eq!(
            parts(&folder.run(&format!("run {words} --format json -- repeat 3")).ok().json()),
            [("countdown", 3, 36)]
        );
    }
}

#[test]
#[ignore = "needs qemu-user and BAREMETER_DEBIAN"]
fn debians_own_programs_print_what_they_print_under_linux_with_debian_programs_with_qemu_user() {
    let root = needed("BAREMETER_DEBIAN");
    let folder = Folder::new();
    let text: String = noise(30_000).iter().map(|byte| format!("{byte} ")).collect();
    let sql = "create table t(a, b); with recursive n(i) as (select 1 union all select i + 1 from n where i < 500) \
               insert into t select i, hex(i * i) from n; create index x on t(b); select count(*), sum(a), max(b) from t;";
    let lua = "local t = {} for i = 1, 2000 do t[i] = (i * 7919) % 1000 end table.sort(t) \
               print(t[1000], pcall(error, 'x'), string.format('%.5f', math.sin(1)))";
    folder.write("text", text).write("script.lua", lua);
    for (program, arguments) in [
        ("bin/gzip", &["-9nc", "text"][..]),
        ("usr/bin/sha256sum", &["text"]),
        ("usr/bin/sqlite3", &["new.db", sql]),
        ("usr/bin/lua5.4", &["script.lua"]),
    ] {
        let program = format!("{root}/{program}");
        let mut ours = folder.command("run --output out --sysroot");
        Ran::from(ours.args([&root, &program, "--"]).args(arguments).output().unwrap()).ok();
        let mut linux = Command::new("qemu-aarch64");
        let linux = linux
            .args(["-L", &root, &program])
            .args(arguments)
            .current_dir(folder.path(""))
            .output()
            .unwrap();
        assert!(linux.status.success() && !linux.stdout.is_empty(), "{linux:?}");
        assert!(fs::read(folder.path("out")).unwrap() == linux.stdout, "{program}: {}", folder.read("out"));
    }
}
