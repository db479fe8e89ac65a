//! `baremeter-pmu` in someone else's firmware.

use crate::harness::*;
use baremeter_setup::rust::{SOFT_FLOAT, Toolchain};
use std::fs;

fn build_both_profiles(folder: &Folder) {
    for profile in ["dev", "release"] {
        let mut build = Toolchain::find().unwrap().target(SOFT_FLOAT).unwrap().cargo("build", &[]);
        folder.execute(build.args(["--profile", profile, "--offline", "--target-dir", "target"])).ok();
    }
}

#[test]
fn the_example_links_outside_the_checkout_with_no_allocator_and_never_shows_a_false_0() {
    let folder = Folder::new();
    for file in ["Cargo.toml", "build.rs", "src/main.rs", "src/board.rs"] {
        let text = fs::read_to_string(checkout("pmu/example").join(file)).unwrap();
        folder.write(file, text.replace("\"..\"", &format!("{:?}", checkout("pmu"))));
    }
    build_both_profiles(&folder);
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
    let results = folder.pipe(&out, "check - --format json").ok().json();
    assert_eq!(
        (&results["source"], &results["cores"][0]["caches"][0]["size"]),
        (&"model".into(), &65536.into())
    );
    assert_eq!(readings(&results)[0]["CPU_CYCLES"]["status"], "estimated");
    let refills = counts(&results, "L1D_CACHE_REFILL")[0];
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
    let out = folder.execute(&mut stock).ok().out;
    assert_eq!(out.matches(" is unsupported (").count(), 4);
    folder.pipe(out, "check -").ok().prints("source: qemu").prints("(estimated)");
}

#[test]
fn the_code_on_the_librarys_page_compiles_outside_the_checkout() {
    let page = fs::read_to_string(checkout("docs/library.md")).unwrap();
    let blocks: Vec<&str> =
        page.split("```rust\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(!blocks.is_empty());
    let mut source = String::from("#![no_std]\nfn work() {}\n");
    for (number, block) in blocks.iter().enumerate() {
        source += &format!(
            "pub fn block_{number}(uart: impl core::fmt::Write) -> Result<(), baremeter_pmu::Error> {{\n{block}Ok(())\n}}\n"
        );
    }
    let manifest = format!(
        "[package]\nname = 'user'\nedition = '2021'\n[dependencies]\nbaremeter-pmu.path = {:?}\n",
        checkout("pmu")
    );
    let folder = Folder::new();
    folder.write("Cargo.toml", manifest).write("src/lib.rs", source);
    build_both_profiles(&folder);
}

const FOREIGN_FIRMWARE: &str = r#"
#![no_std]
#![no_main]
use aarch64_rt::{ExceptionHandlers, InitialPagetable, entry, exception_handlers, initial_pagetable};
use baremeter_pmu::{Error, Log, Pmu, SystemRegisters, event::*};

initial_pagetable!({ let mut table = [0; 512]; table[0] = 0x401; table[1] = 0x4000_0705; InitialPagetable(table) }, 0xff00);
struct Handlers;
impl ExceptionHandlers for Handlers {}
exception_handlers!(Handlers);

struct Uart;
impl core::fmt::Write for Uart {
    fn write_str(&mut self, text: &str) -> core::fmt::Result {
        Ok(text.bytes().for_each(|byte| unsafe { (0x900_0000 as *mut u8).write_volatile(byte) }))
    }
}

/// It uses no memory, so only the library keeps the optimiser from moving it or working it out.
fn collatz(mut number: u64) -> u32 {
    let mut steps = 0;
    while number != 1 {
        number = if number % 2 == 0 { number / 2 } else { 3 * number + 1 };
        steps += 1;
    }
    steps
}

fn report(start: u64) -> Result<(), Error> {
    let mut log = Log::begin(Uart, Pmu::new(SystemRegisters)?)?;
    log.measure("collatz/27", [INST_RETIRED, BR_RETIRED, CPU_CYCLES], move || collatz(start))?;
    log.end()
}

entry!(main);
fn main(_: u64, _: u64, _: u64, _: u64) -> ! {
    report(27).ok();
    unsafe { core::arch::asm!("hvc #0", in("x0") 0x8400_0008u64, options(noreturn)) }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! { loop {} }
"#;

#[test]
#[ignore = "needs BAREMETER_FETCH"]
fn the_uart_of_a_firmware_on_another_runtime_is_judged_and_a_lost_byte_is_seen_with_crates() {
    let manifest = format!(
        "[package]\nname = 'other'\nedition = '2024'\n[dependencies]\nbaremeter-pmu.path = {:?}\n\
         aarch64-rt = {{ version = '=0.4.3', features = ['el1'] }}\n",
        checkout("pmu")
    );
    let folder = Folder::new();
    folder.write("Cargo.toml", manifest).write("src/main.rs", FOREIGN_FIRMWARE);
    folder.write("memory.ld", "MEMORY { image : ORIGIN = 0x40200000, LENGTH = 2M }");
    let target = Toolchain::find().unwrap().target(SOFT_FLOAT).unwrap();
    let mut build = target.cargo("build", &["-Clink-arg=-Timage.ld", "-Clink-arg=-Tmemory.ld"]);
    folder.execute(build.args(["--release", "--target-dir", "target"])).ok();
    let uart = folder.run(&format!("emulate target/{SOFT_FLOAT}/release/other --timeout 60")).ok().out;
    // From 27 it takes 111 steps, each with a branch or two.
    folder.write("e.toml", "source = 'model'\n['collatz/27']\nBR_RETIRED = { min = 111, max = 250 }\n");
    folder.pipe(&uart, "check - --expect e.toml").exits(0, "2 of 2").prints("as-found");
    for at in (0..uart.trim_end().len()).step_by(7).filter(|&at| !uart[at..].starts_with(['\r', '\n'])) {
        folder.pipe([&uart[..at], &uart[at + 1..]].concat(), "check - --expect e.toml").exits(3, "");
    }
}
