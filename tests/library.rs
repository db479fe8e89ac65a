//! `baremeter-pmu` in someone else's firmware.

use crate::harness::*;
use baremeter_setup::rust::{SOFT_FLOAT, Toolchain};
use std::fs;

#[test]
fn the_example_links_outside_the_checkout_with_no_allocator_and_never_shows_a_false_0() {
    let folder = Folder::new();
    for file in ["Cargo.toml", "build.rs", "src/main.rs", "src/board.rs"] {
        let text = fs::read_to_string(checkout("pmu/example").join(file)).unwrap();
        folder.write(file, text.replace("\"..\"", &format!("{:?}", checkout("pmu"))));
    }
    for profile in ["dev", "release"] {
        let mut build = Toolchain::find().unwrap().target(SOFT_FLOAT).unwrap().cargo("build", &[]);
        build
            .args(["--profile", profile, "--offline", "--target-dir", "target"])
            .current_dir(folder.path(""));
        Ran::from(build.output().unwrap()).ok();
    }
    folder
        .run(&format!("emulate target/{SOFT_FLOAT}/debug/example --timeout 60"))
        .ok()
        .prints("L1D_CACHE_REFILL is 10");
    assert!(
        folder.read("Cargo.lock").matches("[[package]]").count() <= 2 + 3,
        "the driver brings too many crates"
    );

    let elf = format!("target/{SOFT_FLOAT}/release/example");
    let out = folder.run(&format!("emulate {elf} --timeout 60")).ok().prints("BUS_CYCLES is unsupported").out;
    let refills: u64 = out.lines().next().unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    assert!((1000..1005).contains(&refills), "1000 lines, and a few of the stack: {out}");
    folder
        .run(&format!("emulate {elf} --cpu cortex-a53 --timeout 60"))
        .ok()
        .prints("L1D_CACHE_RD is unsupported");
    let mut stock = qemu();
    stock.args(
        shlex::split(&format!("-M virt -cpu cortex-a72 -display none -nic none -serial stdio -kernel {elf}"))
            .unwrap(),
    );
    assert_eq!(
        Ran::from(stock.current_dir(folder.path("")).output().unwrap())
            .ok()
            .out
            .matches(" is unsupported\n")
            .count(),
        4
    );
}

#[test]
fn the_code_on_the_librarys_page_compiles_outside_the_checkout() {
    let page = fs::read_to_string(checkout("docs/library.md")).unwrap();
    let blocks: Vec<&str> =
        page.split("```rust\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(!blocks.is_empty());
    let mut source = String::from("#![no_std]\nfn work() {}\n");
    for (number, block) in blocks.iter().enumerate() {
        source +=
            &format!("pub fn block_{number}() -> Result<(), baremeter_pmu::Error> {{\n{block}Ok(())\n}}\n");
    }
    let manifest = format!(
        "[package]\nname = 'user'\nedition = '2021'\n[dependencies]\nbaremeter-pmu.path = {:?}\n",
        checkout("pmu")
    );
    let folder = Folder::new();
    folder.write("Cargo.toml", manifest).write("src/lib.rs", source);
    for profile in ["dev", "release"] {
        let mut build = Toolchain::find().unwrap().target(SOFT_FLOAT).unwrap().cargo("build", &[]);
        build.args(["--profile", profile, "--offline", "--target-dir", "target"]);
        Ran::from(build.current_dir(folder.path("")).output().unwrap()).ok();
    }
}
