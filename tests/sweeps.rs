//! `sweep` finds the geometry of the modelled core from counts alone.

use crate::harness::*;

/// The last value before each curve's step.
#[track_caller]
fn steps(line: &str) -> Vec<u64> {
    measure(&format!("sweep {line}"))["steps"]
        .as_array()
        .unwrap()
        .iter()
        .map(|step| step["after"].as_u64().unwrap())
        .collect()
}

#[test]
fn sweeps_recover_an_l1d_that_no_core_has() {
    assert_eq!(steps("chase -p size=4K..64K --l1d 16K:8"), [16 << 10]);
    assert_eq!(steps("conflict -p ways=1..12 --l1d 16K:8"), [8]);
    assert_eq!(steps("chase -p size=40K,48K,56K --l1d 48K:3"), [48 << 10]);
    assert_eq!(steps("conflict -p ways=1..6 --l1d 48K:3 --cpu cortex-a53"), [3]);
}

#[test]
fn each_core_steps_at_its_l1_tlb_and_its_l2() {
    for (cpu, tlb, l2) in [
        ("neoverse-n2", 44, 1024),
        ("neoverse-n1", 48, 1024),
        ("neoverse-v1", 40, 1024),
        ("cortex-a76", 48, 512),
        ("cortex-a72", 32, 1024),
        ("cortex-a53", 10, 512),
    ] {
        assert_eq!(steps(&format!("pages -p pages={}..{} --cpu {cpu}", tlb - 2, tlb + 2)), [tlb], "{cpu}");
        assert_eq!(steps(&format!("chase -p size=256K..2M --cpu {cpu}")), [l2 << 10], "{cpu}");
    }
    assert_eq!(steps("pages -p pages=1024,1280,1536 -e l2d_tlb_refill"), [1280]);
}

#[test]
fn the_curve_is_drawn_and_the_step_stands_beside_the_registers_claim() {
    let folder = Folder::new();
    let remark = "L1D_CACHE_REFILL steps between ways=4 and 5; the cache ID registers claim 4 ways";
    folder
        .run("sweep conflict -p ways=1..8 --plot out/plot.svg")
        .ok()
        .prints("conflict ways=8")
        .prints("        1 |")
        .prints(remark);
    let labels = svg_labels(&folder.read("out/plot.svg"));
    for label in ["conflict on neoverse-n2, warm", "ways", "events per load", "L1D_CACHE_REFILL", remark] {
        assert!(labels.contains(&label.into()), "{label}");
    }
    assert!(labels.iter().any(|label| label.starts_with("source: model")));
}

#[test]
fn a_snippets_register_can_be_swept_too() {
    let results = measure(
        "sweep --asm 'ldr x2, [x0]; add x0, x0, x1' -p x1=8,32,64 -p x3=1 --cache cold --unroll 64 -e l1d_cache_refill",
    );
    assert_eq!(values(&results, "L1D_CACHE_REFILL"), [0.125, 0.5, 1.0]);
}

#[test]
fn a_sweep_that_makes_no_sense_exits_2() {
    for (line, message) in [
        ("chase", "one parameter with several values"),
        ("chase -p size=8K..4K", "backwards"),
        ("chase -p size=4K..128M", "the nearest valid value is 64M"),
        ("chase -p sise=4K..8K", "did you mean size?"),
        ("pages -p pages=1..16K", "more than 4096 values"),
    ] {
        run(&format!("sweep {line}")).exits(2, message);
    }
}
