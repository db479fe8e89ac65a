//! `annotate`, and `--callgrind` for it and for `emulate`.

use crate::harness::*;
use serde_json::{Value, json};

const EVERY_KIND: &str =
    "-e @l1d,@l1i,@l2,@ll,@tlb,@cycles,@branch,@mix,@topdown,exc_taken,stall_backend_mem";

/// Line 5 misses 100 times, and line 8 runs once.
const ASSEMBLY: &str = ".global walk\nwalk: mov x9, #100\n mov x10, #4160\nagain:\n ldr x1, [x0]\n add x0, x0, x10; subs x9, x9, #1\n b.ne again\n ret\n";

/// Annotates, and checks that the places add up to what `run` counts. Returns the first result's places.
#[track_caller]
fn places(folder: &Folder, compiler: &str, line: &str) -> Vec<Value> {
    let annotated = measure_with(folder, compiler, &format!("annotate {line}"));
    let run = measure_with(folder, compiler, &format!("run {}", line.replace("--by instruction", "")));
    for (own, run) in annotated["results"].as_array().unwrap().iter().zip(run["results"].as_array().unwrap())
    {
        assert_eq!(own["events"], run["events"]);
        for (event, reading) in run["events"].as_object().unwrap() {
            let counts =
                own["places"].as_array().unwrap().iter().map(|place| place["events"][event].as_f64());
            let Some(value) = reading["value"].as_f64() else {
                assert_eq!(counts.flatten().count(), 0, "{event} has no value");
                continue;
            };
            let net = counts.map(Option::unwrap).sum::<f64>() - own["empty_kernel"][event].as_f64().unwrap();
            assert!(
                own["empty_kernel"][event].as_f64().unwrap() <= 16.0 || event.contains("STALL"),
                "{event}: {own:#}"
            );
            let is_shown_as_0 = net < 0.0 && value == 0.0;
            assert!((net - value).abs() < 1e-6 || is_shown_as_0, "{event}: {net} against {value} in {own:#}");
        }
    }
    annotated["results"][0]["places"].as_array().unwrap().clone()
}

fn name_of(place: &Value) -> Value {
    json!([place["function"], place["file"], place["line"]])
}

#[test]
fn the_lines_of_assembly_add_up_at_both_levels_and_have_their_own_counts() {
    let folder = Folder::new();
    folder.write("my \"k\".S", format!("\u{feff}{}", ASSEMBLY.replace('\n', "\r\n")));
    for options in
        ["", "--el 0", "--cache warm --cpu cortex-a55 --repeat 3", "--core 1,0", "--together --core 0,1"]
    {
        places(&folder, "clang", &format!("'my \"k\".S' {EVERY_KIND} {options}"));
    }
    let lines = places(&folder, "clang", "'my \"k\".S' -e l1d_cache_refill,instructions");
    let found: Vec<_> = lines
        .iter()
        .map(|place| {
            json!([place["line"], place["events"]["L1D_CACHE_REFILL"], place["events"]["INST_RETIRED"]])
        })
        .collect();
    assert_eq!(
        json!(found),
        json!([[5, 100, 100], [6, 0, 200], [7, 0, 100], [2, 0, 1], [3, 0, 1], [8, 0, 1]])
    );
    assert_eq!(
        (name_of(&lines[0]), &lines[0]["text"]),
        (json!(["walk", "my \"k\".S", 5]), &json!("ldr x1, [x0]"))
    );
}

#[test]
#[ignore = "needs a C compiler"]
fn a_preprocessed_file_keeps_its_lines_and_its_name_with_c() {
    let folder = Folder::new();
    folder.write("größe.S", format!("#define UNUSED\n{ASSEMBLY}"));
    for compiler in compilers() {
        let all = places(&folder, compiler, "größe.S -e l1d_cache_refill");
        assert_eq!(
            (name_of(&all[0]), &all[0]["text"]),
            (json!(["walk", "größe.S", 6]), &json!("ldr x1, [x0]"))
        );
    }
}

#[test]
fn cycles_and_stalls_go_to_the_load_that_is_waited_for() {
    let all = places(&Folder::new(), "clang", "chase -p size=4M -e cycles,stall_backend --by instruction");
    assert!(all[0]["instruction"].as_str().unwrap().starts_with("ldr "), "{}", all[0]);
    for event in ["CPU_CYCLES", "STALL_BACKEND"] {
        let counts: Vec<_> = all.iter().map(|place| place["events"][event].as_f64().unwrap()).collect();
        assert!(counts[0] > 0.99 * counts.iter().sum::<f64>(), "{event}: {counts:?}");
    }
}

#[test]
fn a_snippets_copies_are_folded_into_one() {
    let all = places(
        &Folder::new(),
        "clang",
        "--asm 'nop; ldr x1, [x0]; str x1, [x0, #8]' -e l1d_cache_rd,l1d_cache_wr,instructions,cycles",
    );
    let counts = |place: &Value| {
        ["L1D_CACHE_RD", "L1D_CACHE_WR", "INST_RETIRED"].map(|event| place["events"][event].as_i64().unwrap())
    };
    assert_eq!(all[..3].iter().map(counts).collect::<Vec<_>>(), [[1, 0, 1], [0, 1, 1], [0, 0, 1]]);
}

#[test]
#[ignore = "needs a C compiler"]
fn the_column_walk_has_its_refills_and_debug_information_changes_no_count_with_c() {
    let folder = Folder::new();
    folder.write("matrix.c", include_str!("../examples/matrix.c"));
    for compiler in compilers() {
        let line = format!("matrix.c:by_columns -e l1d_cache_refill {EVERY_KIND}");
        let all = places(&folder, compiler, &line);
        assert_eq!(name_of(&all[0]), json!(["sum", "matrix.c", 9]));
        assert_eq!(all[0]["events"]["L1D_CACHE_REFILL"], 512 * 512);
        let with = |flag| {
            measure_with(&folder, compiler, &format!("run matrix.c -e cycles,instructions --cflags {flag}"))
        };
        assert_eq!(readings(&with("-g0")), readings(&with("-O2")));
    }
}

#[test]
#[ignore = "needs Debian's g++-aarch64-linux-gnu"]
fn a_method_from_a_header_has_its_own_name_and_line_with_gnu_libraries() {
    let folder = Folder::new();
    let header = "#include <vector>\nnamespace db { struct Table {\n  std::vector<int> rows = std::vector<int>(1 << 18);\n  int find(int key) const {\n    return *(volatile const int *)&rows[key * 1040];\n  }\n}; }\n";
    let source = "#include \"table.h\"\nstatic db::Table table;\nint query() { int sum = 0; for (int i = 0; i < 200; i++) sum += table.find(i); return sum; }\n";
    folder.write("table.h", header).write("k.cc", source);
    for compiler in compilers() {
        let all = places(&folder, compiler, &format!("k.cc:query -e l1d_cache_refill {EVERY_KIND}"));
        assert_eq!(name_of(&all[0]), json!(["db::Table::find", "table.h", 5]), "{compiler}");
    }
}

#[test]
fn a_cargo_packages_lines_are_found_through_its_dependency_and_through_core() {
    let folder = Folder::new();
    let manifest = |name: &str| format!("[package]\nname = '{name}'\nedition = '2021'\n[dependencies]\n");
    folder
        .write("inner/Cargo.toml", manifest("inner"))
        .write("outer/Cargo.toml", manifest("outer") + "inner.path = '../inner'");
    folder.write(
        "inner/src/lib.rs",
        "#![no_std]\n#[inline]\npub unsafe fn peek(at: *const u8) -> u8 {\n    at.read_volatile()\n}\n",
    );
    folder.write("outer/src/lib.rs", "#![no_std]\n#[no_mangle]\npub unsafe extern \"C\" fn sum(at: *const u8) -> u32 {\n    (0..100).map(|i| u32::from(inner::peek(at.add(i * 4160)))).sum()\n}\n");
    let all = places(&folder, "clang", &format!("outer -e l1d_cache_refill {EVERY_KIND}"));
    assert_eq!(
        (name_of(&all[0]), &all[0]["events"]["L1D_CACHE_REFILL"]),
        (json!(["inner::peek", "inner/src/lib.rs", 4]), &json!(100))
    );
    let with = |flags| folder.measure(&format!("run outer -e cycles,instructions {flags}"));
    assert_eq!(readings(&with("--rustflags -Cdebuginfo=none")), readings(&with("")));
}

#[test]
fn each_format_has_the_places_and_names_its_source() {
    let folder = Folder::new();
    folder.write("k.S", ASSEMBLY);
    let show = |options| {
        folder
            .run(&format!("annotate k.S -e l1d_cache_refill,cycles,bus_cycles {options}"))
            .ok()
            .prints("model")
    };
    show("-e instructions --top 1")
        .prints("100.0%")
        .prints("k.S:5  ldr x1, [x0]\n")
        .prints("more; see --top")
        .prints("BUS_CYCLES is unsupported");
    show("--by function --format markdown").prints("| walk ");
    show("--format csv").prints("model,walk,,0,walk,k.S,5,,,\"ldr x1, [x0]\",L1D_CACHE_REFILL,counted,100\n");
}

#[test]
fn what_cannot_be_annotated_is_refused() {
    for target in ["--no-model", "--port /dev/null", "--kvm", "--entry-el 2"] {
        run(&format!("annotate stores --by data {target}")).exits(2, "need the model");
    }
    run("annotate stores --period 100").exits(2, "--period is for sampling");
    let folder = Folder::new();
    folder.write("k.S", ASSEMBLY).write("bad.S", ".global f\nf: nop\n  frob x1\n").write("raw", [0; 64]);
    folder.run("annotate k.S --callgrind k.S").exits(2, "would be overwritten");
    assert!(!folder.run("annotate bad.S").exits(2, "frob x1").err.contains(".loc"));
    folder.run("annotate --asm 'udf #0' --callgrind out").exits(3, "undefined");
    folder.run("emulate raw --callgrind out").exits(2, "needs the guest as an ELF file");
    assert!(!folder.path("out").exists());
}

/// The totals that Valgrind's own reader prints, and all of its output.
fn read_by_valgrind(folder: &Folder) -> (Vec<i64>, Ran) {
    let ran = folder.tool("callgrind_annotate out");
    let totals = ran.out.lines().find(|line| line.contains("PROGRAM TOTALS")).unwrap().replace(',', "");
    (totals.split_whitespace().filter_map(|word| word.parse().ok()).collect(), ran)
}

#[test]
#[ignore = "needs a C compiler and callgrind_annotate"]
fn valgrind_prints_the_same_totals_with_c_with_valgrind() {
    let folder = Folder::new();
    let results = folder
        .write("matrix.c", include_str!("../examples/matrix.c"))
        .measure("annotate matrix.c -e l1d_cache_refill,l1d_cache --callgrind out");
    let (totals, ran) = read_by_valgrind(&folder);
    assert_eq!(
        totals,
        ["L1D_CACHE_REFILL", "L1D_CACHE"].map(|event| counts(&results, event).iter().sum::<i64>())
    );
    assert_eq!(ran.prints("matrix.c:sum").prints("total += cells[").prints("source: model").err, "");
}

#[test]
fn a_guest_that_never_touches_the_pmu_gets_a_profile_however_it_ends() {
    for (ending, status) in [("ldr x0, =0x84000008; smc #0", 0), ("2: wfi; b 2b", 3)] {
        let source = format!(
            ".global _start\n_start: bl count\n{ending}\ncount: mov x9, #1000\n1: ldr w1, count\nsubs x9, x9, #1\nb.ne 1b\nret\n"
        );
        let folder = Folder::new();
        folder.assemble("guest", &source, 0x4020_0000, &[]);
        folder
            .run("emulate guest --callgrind out -e instructions,mem_access,bus_cycles --timeout 5")
            .exits(status, "does not count BUS_CYCLES");
        let profile = folder.read("out");
        let costs: Vec<_> = profile
            .split_once(") count\n")
            .unwrap()
            .1
            .lines()
            .take(5)
            .map(|line| line.split_once(' ').unwrap().1)
            .collect();
        assert_eq!(costs, ["0 1 0", "0 1000 1000", "0 1000 0", "0 1000 0", "0 1 0"], "{profile}");
    }
}

#[test]
fn a_write_back_for_another_core_has_a_place_even_before_the_first_instruction() {
    for repeat in [1, 2] {
        let line =
            "annotate sharing --together --core 0,1 --cache warm -e l1d_cache_wb_clean,l1d_cache_inval";
        for result in measure(&format!("{line} --repeat {repeat}"))["results"].as_array().unwrap() {
            for event in ["L1D_CACHE_WB_CLEAN", "L1D_CACHE_INVAL"] {
                let places = result["places"].as_array().unwrap().iter();
                let total: i64 = places.map(|place| place["events"][event].as_i64().unwrap()).sum();
                let empty_kernel = result["empty_kernel"][event].as_i64().unwrap();
                assert_eq!(total - empty_kernel, result["events"][event]["value"], "{result:#}");
                assert!(total > 400, "{result:#}");
            }
        }
    }
}
