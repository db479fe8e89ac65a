//! The speed of single instructions: as `probe --instructions` finds it, and as others have measured it on real cores.

use crate::harness::*;
use baremeter_model::isa::{Form, Operation, Register};
use serde_json::Value;
use std::{collections::BTreeMap, fs, path::Path};

fn timed(results: &Value) -> &[Value] {
    results["probed"][0]["instructions"].as_array().unwrap()
}

/// A form's latency, the latency from its late source, and how many start in a cycle.
#[track_caller]
fn speed(results: &Value, form: &str) -> [Option<f64>; 3] {
    let own = timed(results).iter().find(|one| one["form"] == form).unwrap();
    ["latency", "late", "per_cycle"].map(|key| own[key].as_f64())
}

#[test]
#[ignore = "is long"]
fn the_probe_finds_a_core_files_figures_and_writes_a_file_that_has_them_at_length() {
    let folder = Folder::new();
    folder.write(
        "changed.toml",
        "base = 'cortex-a72'
        l2 = { size = '64K', ways = 4 }
        cycles.float_add = 6
        sets.alu = 'a b c'
        [forms]
        multiply64 = { latency = 7, pipes = 'mul*5' }
        fused = { latency = 9, late = 5, pipes = 'vec0' }
        vector_shift_q.pipes = 'vec'
        load_indexed.latency = 3
        store_pair.pipes = 'store*4'",
    );
    let found = folder.measure("probe --instructions --cpu changed.toml --write probed.toml");
    for (form, expected) in [
        ("float_add", [Some(6.0), None, Some(2.0)]),
        ("integer", [Some(1.0), None, Some(3.0)]),
        ("multiply64", [Some(7.0), None, Some(0.2)]),
        ("fused", [Some(9.0), Some(5.0), Some(1.0)]),
        ("vector_shift_q", [Some(3.0), None, Some(2.0)]),
        ("load_indexed", [Some(7.0), None, Some(1.0)]),
        ("store_pair", [None, None, Some(0.25)]),
    ] {
        assert_eq!(speed(&found, form), expected, "{form}");
    }
    let lacking = timed(&found).iter().find(|one| one["form"] == "dot").unwrap();
    assert!(lacking["reason"] == "the core lacks it" && lacking.get("per_cycle").is_none(), "{lacking}");
    let has_figures = || timed(&found).iter().filter(|one| one.get("per_cycle").is_some());
    let opcodes: Vec<&str> = has_figures().map(|one| one["opcode"].as_str().unwrap()).collect();
    let again = folder.measure(&format!("probe --cpu probed.toml --opcode {}", opcodes.join(",")));
    assert!(opcodes.len() > 110, "{}", opcodes.len());
    for form in has_figures().map(|one| one["form"].as_str().unwrap()) {
        for (first, second) in
            speed(&found, form).into_iter().flatten().zip(speed(&again, form).into_iter().flatten())
        {
            assert!((second / first - 1.0).abs() < 0.08, "{form}: {first}, and then {second}");
        }
    }
}

#[test]
fn the_probe_times_any_instruction_that_a_loop_can_have() {
    // MADD of X registers, by Suzuki's figures for N1.
    run("probe --cpu neoverse-n1 --opcode 0x9b020c20")
        .ok()
        .prints("multiply_add64    ~4.00  ~3.00      ~0.33  madd x0, x1, x2, x3");
    run("probe --cpu neoverse-n1 --opcode 9b020c20 --format csv")
        .ok()
        .prints("model,0,neoverse-n1,9b020c20.latency,4.0,");
    run("probe --opcode d65f03c0").exits(2, "it is a branch or a system instruction");
    run("probe --opcode mul").exits(2, "expected an instruction in hexadecimal");
    run("probe --opcode 9b020c20 --write a.toml").exits(2, "cannot be used with");
}

#[test]
fn pairs_fuse_and_little_cores_issue_two_instructions_only_by_their_rules() {
    let folder = Folder::new();
    folder.write("unfused.toml", "base = 'neoverse-n1'\ntiming.fuses = []");
    for (cpu, code, cycles) in [
        // AESE and AESMC take two cycles each, or two together.
        ("neoverse-n1", "aese v0.16b, v1.16b; aesmc v0.16b, v0.16b", 2.0),
        ("unfused.toml", "aese v0.16b, v1.16b; aesmc v0.16b, v0.16b", 4.0),
        // An A53 has two adders, one pipe for memory, and two vector pipes of 64 bits.
        ("cortex-a53", "add x1, x2, x2; ldr x3, [x0]", 1.0),
        ("cortex-a53", "ldr x1, [x0]; str x3, [x0, #8]", 2.0),
        ("cortex-a53", "add v0.2s, v2.2s, v2.2s; add v1.2s, v2.2s, v2.2s", 1.0),
        ("cortex-a53", "add v0.4s, v2.4s, v2.4s; add v1.2s, v2.2s, v2.2s", 2.0),
        // Suzuki's figures: a load of what a store has all of or a part of, and an unaligned one.
        ("cortex-a53", "str x1, [x0]; ldr x1, [x0]", 3.0),
        ("neoverse-n1", "str x1, [x0]; ldur x1, [x0, #1]", 11.0),
        ("cortex-a53", "ldur x1, [x0, #1]", 2.0),
    ] {
        let line = format!("run --cpu {cpu} --asm '.arch armv8-a+crypto; {code}' -e cycles");
        let measured = values(&folder.measure(&line), "CPU_CYCLES")[0];
        assert!((measured - cycles).abs() < 0.03, "{code} on {cpu}: {measured}");
    }
}

/// A row of `instructions.csv` that is one instruction.
struct Published {
    form: String,
    example: String,
    /// The latency and the instructions a cycle, for each core.
    figures: Vec<Option<f64>>,
}

fn published() -> Vec<Published> {
    let path = Path::new(&needed("BAREMETER_DATA")).join("accuracy/instructions.csv");
    let mut rows = Vec::new();
    for row in csv::Reader::from_path(path).unwrap().records().map(Result::unwrap) {
        if !row[2].contains(';') {
            let figures = row.iter().skip(3).map(|figure| figure.parse().ok()).collect();
            rows.push(Published { form: row[1].into(), example: row[2].into(), figures });
        }
    }
    rows
}

const NOP: u32 = 0xd503_201f;

/// An instruction's form, and what decides which chains it can have.
fn likeness(opcode: u32) -> (Form, [bool; 5]) {
    let Operation { form, sources, late_sources, results, updated_base, .. } = Operation::decode(opcode);
    let can_chain = sources.iter().any(|source| source.bank() == results[0].bank());
    let has_late = late_sources[0] != Register::NONE;
    (
        form,
        [
            can_chain,
            has_late,
            results[0].number() == Some(opcode & 31),
            updated_base != Register::NONE,
            form.is_load() && opcode >> 30 == 3,
        ],
    )
}

/// The share of the forms whose every figure is within 10%. One that no loop can time, such as a branch, is not.
fn share_within_a_tenth(cpu: &str, column: usize) -> f64 {
    let rows = published();
    let folder = Folder::new();
    let source: String = rows.iter().map(|row| format!("{}\n", row.example)).collect();
    folder.assemble(
        "all",
        &format!(".arch armv8.6-a+crypto+sha3+sm4+fp16+fp16fml\n{source}"),
        0x1000,
        &["--oformat=binary"],
    );
    let bytes = fs::read(folder.path("all")).unwrap();
    let opcodes = bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
    let has_figure = |(row, _): &(&Published, u32)| row.figures[column].or(row.figures[column + 1]).is_some();
    let rows: Vec<(&Published, u32)> = rows.iter().zip(opcodes).filter(has_figure).collect();
    // Instructions of one form that use their registers alike take as long as each other, so one stands for all.
    let mut stand_ins = BTreeMap::new();
    for &(_, opcode) in rows.iter().filter(|row| row.1 >> 26 & 7 != 0b101 || row.1 == NOP) {
        stand_ins.entry(likeness(opcode)).or_insert(format!("{opcode:08x}"));
    }
    let opcodes: Vec<&str> = stand_ins.values().map(String::as_str).collect();
    let results = folder.measure(&format!("probe --cpu {cpu} --opcode {}", opcodes.join(",")));
    let is_close = |&&(row, opcode): &&(&Published, u32)| {
        let stand_in = stand_ins.get(&likeness(opcode)).map(String::as_str);
        let own =
            timed(&results).iter().find(|one| one["opcode"].as_str() == stand_in).unwrap_or(&Value::Null);
        let late = own["late"].as_f64().filter(|_| row.form.contains("acc. fwd."));
        let modelled = [late.or(own["latency"].as_f64()), own["per_cycle"].as_f64()];
        let published = &row.figures[column..column + 2];
        let is_close = published.iter().zip(modelled).all(|(published, modelled)| {
            published.is_none_or(|published| {
                modelled.is_some_and(|modelled| (modelled / published - 1.0).abs() <= 0.1)
            })
        });
        if !is_close {
            println!("{cpu} {}: {published:?}, modelled {modelled:?}", row.form);
        }
        is_close
    };
    let close = rows.iter().filter(is_close).count();
    println!("{cpu}: {close} of {}", rows.len());
    100.0 * close as f64 / rows.len() as f64
}

#[test]
#[ignore = "needs BAREMETER_DATA"]
fn most_instructions_are_within_a_tenth_of_suzukis_figures_with_data() {
    let cores = [
        ("cortex-a53", 0, 93.5),
        ("cortex-a72", 2, 93.5),
        ("neoverse-n1", 4, 93.5),
        ("neoverse-v1", 6, 90.5),
    ];
    let shares = cores.map(|(cpu, column, _)| share_within_a_tenth(cpu, column));
    assert!(shares.iter().zip(cores).all(|(&share, core)| share >= core.2), "{shares:?}");
}

#[test]
#[ignore = "needs BAREMETER_DATA, and downloads a crate"]
fn openssl_takes_as_long_as_on_real_cores_with_data_with_crates_with_gnu_libraries() {
    let script = Path::new(&needed("BAREMETER_DATA")).join("accuracy/accuracy.py");
    let report = Folder::new().tool(&format!("python3 -B '{}' '{PROGRAM}'", script.display())).ok().out;
    let last = report.lines().last().unwrap();
    let figures: Vec<f64> = last.split([' ', '%', 'x']).filter_map(|word| word.parse().ok()).collect();
    // The median error in percent, and the factor by which the worst row is off.
    assert!(figures[0] <= 3.5 && figures[1] <= 1.3, "{report}");
}
