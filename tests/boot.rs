//! One Image on every machine and from every entry level, whatever was left in RAM and registers.

use crate::{harness::*, suite::INSTRUCTIONS};
use serde_json::Value;
use std::{fs, path::Path};

#[track_caller]
fn assert_suite(results: &Value, cores: usize) {
    assert_eq!(results["source"], "qemu");
    assert_eq!(counts(results, "INST_RETIRED"), INSTRUCTIONS.map(|count| vec![count; cores]).concat());
}

/// Runs `line` behind a boot loader that does `work` and then enters the firmware.
fn behind(line: &str, work: &str) -> Ran {
    let folder = Folder::new();
    folder.assemble(
        "loader",
        &format!(".global _start\n_start:\n{work}"),
        0x4f00_0000,
        &["--oformat=binary"],
    );
    folder.run(&format!(
        "{line} --qemu-arg=-device --qemu-arg=loader,file=loader,addr=0x4f000000,cpu-num=0,force-raw=on"
    ))
}

/// QEMU's own boot stub, which passes the device tree.
const STAY: &str = "mov x9, #0x40000000\nbr x9";
const DROP_TO_EL1: &str = "mov x9, #(1 << 31)\nmsr hcr_el2, x9\nmov x9, #0x3c5\nmsr spsr_el2, x9\nmov x9, #0x40000000\nmsr elr_el2, x9\neret";

fn with_counters(count: u8, then: &str) -> String {
    format!("mov x9, #{count}\nmsr mdcr_el2, x9\n{then}")
}

#[test]
fn every_entry_level_gives_the_same_counts() {
    for (entry, cores) in [(1, 4), (2, 4), (3, 1)] {
        for cpu in ["cortex-a53", "max"] {
            let results = measure(&format!("run --entry-el {entry} --cpu {cpu} --core all"));
            assert_suite(&results, cores);
            assert_eq!(results["cores"][cores - 1]["entry_el"], entry);
        }
    }
}

#[test]
fn a_hypervisors_share_of_the_counters_changes_the_passes_but_not_the_values() {
    let line = "run --entry-el 2 -e instructions,sw_incr --format json";
    for (work, counters) in
        [(with_counters(2, STAY), 6), (with_counters(2, DROP_TO_EL1), 2), (with_counters(1, DROP_TO_EL1), 1)]
    {
        let results = behind(line, &work).ok().json();
        assert_suite(&results, 1);
        assert_eq!(
            (results["cores"][0]["counters"].as_i64(), counts(&results, "SW_INCR")),
            (Some(counters), vec![0; 5])
        );
    }
}

#[test]
fn with_no_event_counter_only_cycles_count() {
    let work = with_counters(0, DROP_TO_EL1);
    behind("run --entry-el 2", &work).exits(3, "PMCR_EL0.N is 0");
    behind("run stores --entry-el 2 -e cycles,instructions", &work)
        .ok()
        .prints("CPU_CYCLES is 98 (estimated)")
        .prints("INST_RETIRED is unsupported");
}

#[test]
fn in_secure_state_events_are_prohibited_by_the_bits_name() {
    let work = "mov x9, #0x430\nmsr scr_el3, x9\nmov x9, #0x3c5\nmsr spsr_el3, x9\nmov x0, #0x40000000\nadd x9, x0, #0x200000\nmsr elr_el3, x9\neret";
    behind("run stores --entry-el 3", work).exits(3, "MDCR_EL3.SPME").prints("INST_RETIRED is prohibited");
    behind("doctor --entry-el 3", work).exits(3, "MDCR_EL3.SPME").prints("increment     failed");
}

#[test]
fn an_serror_that_the_boot_loader_left_pending_is_reported() {
    // HCR_EL2.VSE and AMO.
    let work = DROP_TO_EL1.replace("msr hcr_el2", "add x9, x9, #0x120\nmsr hcr_el2");
    behind("run --entry-el 2 --timeout 20", &work).exits(3, "SError (ESR");
}

#[test]
#[ignore = "needs BAREMETER_DATA and BAREMETER_QEMU_11"]
fn the_imx_watchdog_is_fed_between_samples_with_data_with_qemu_11() {
    // As U-Boot does, start it with 60 seconds. With `shift=10` an instruction takes a microsecond.
    let work = format!("mov x9, #0x30280000\nmov w10, #(119 << 8 | 0x34)\nstrh w10, [x9]\n{STAY}");
    let tree = Path::new(&needed("BAREMETER_DATA")).join("dtb/imx8mp-evk.dtb");
    let folder = Folder::new();
    folder.write("spin.S", ".global spin\nspin: subs x1, x1, #1; b.ne spin; ret");
    let spin = |seconds: u32, repeat: u32| {
        let line = format!(
            "run '{}' -p x1={} --repeat {repeat} -e instructions \
             --machine imx8mp-evk --dtb '{}' --qemu '{}' --qemu-arg=-m --qemu-arg=1G --qemu-arg=-icount --qemu-arg=shift=10",
            folder.path("spin.S").display(),
            seconds * 500_000,
            tree.display(),
            needed("BAREMETER_QEMU_11")
        );
        behind(&line, &work)
    };
    spin(80, 3).ok().prints("INST_RETIRED is 80000000\n");
    // So this watchdog does bite, which QEMU 10.0's never does.
    spin(150, 1).exits(3, "QEMU ended early");
}

#[test]
fn poisoned_ram_and_registers_change_nothing() {
    let end = (0x4020_0000 + Folder::new().image().len()).next_multiple_of(16);
    let work = format!(".equ IMAGE_END, {end}\n{}\n{STAY}", include_str!("guests/poison.s"));
    let results =
        behind("run --entry-el 2 --cpu cortex-a72 -e instructions,cycles --el 0 --format json", &work)
            .ok()
            .json();
    assert_suite(&results, 1);
    assert_eq!(
        (counts(&results, "CPU_CYCLES"), &results["cores"][0]["cpu"]),
        (INSTRUCTIONS.to_vec(), &"cortex-a72".into())
    );
}

#[test]
fn the_image_runs_at_any_page_and_leaves_qemu_only_when_told_it_may() {
    let folder = Folder::new();
    // text_offset moves it off its 2 MiB boundary.
    let mut image = folder.image();
    image[8..16].copy_from_slice(&0x33_3000u64.to_le_bytes());
    folder.write("Image", image).write("exit", "exit\r");
    let boot = |arguments: &str| {
        let mut qemu = qemu();
        qemu.args(shlex::split("-M virt -cpu cortex-a53 -display none -nic none -serial stdio -icount 0 -kernel Image -d int -D exceptions").unwrap());
        let input = fs::File::open(folder.path("exit")).unwrap();
        let ran = folder.execute(qemu.args(["-semihosting", "-append", arguments]).stdin(input));
        (ran, folder.read("exceptions").contains("Semihosting"))
    };
    let (ran, used_semihosting) = boot("quiet baremeter.console=pl011,0x9000000 baremeter.noautrun");
    let ran = ran.ok().prints("did you mean baremeter.noautorun?");
    assert_suite(&folder.pipe(ran.out, "check - --format json").ok().json(), 1);
    assert_eq!((used_semihosting, boot("baremeter.semihosting").1), (false, true));
}

#[test]
#[ignore = "is long"]
fn either_kind_of_gic_stops_an_endless_kernel_from_either_entry_level_at_length() {
    for machine in ["gic-version=2", "gic-version=3", "gic-version=3,virtualization=on"] {
        run(&format!("run --asm 'b .' --machine virt,{machine} --core 1 --timeout 3"))
            .exits(3, "stopped at PC");
    }
}

#[test]
fn too_little_ram_is_named() {
    run("run --no-model --qemu-arg=-m --qemu-arg=64M").exits(3, "need 104 MiB of RAM");
}

#[test]
fn doctor_describes_each_core() {
    let ran = run("doctor --entry-el 2 --smp 2").ok().prints("core 1: cortex-a72, L1D 32K ");
    ran.prints("entered at EL2")
        .prints("PMUv3, 6 event counters of 32 bits")
        .prints("runs at 1000 MHz")
        .prints("instructions  ok")
        .prints("this is an emulator");
}

fn on_machine(machine: &str, tree: &str, qemu: &str) {
    let tree = Path::new(&needed("BAREMETER_DATA")).join("dtb").join(tree);
    let target = format!("--machine {machine} --dtb '{}' {qemu}", tree.display());
    assert_suite(&measure(&format!("run --core all {target}")), 4);
    // Each has another kind of UART, and only the Pi 3 has no GIC.
    match machine {
        "raspi3b" => run(&format!("doctor {target}")).ok().prints("an endless kernel needs a reset"),
        _ => run(&format!("run --asm 'b .' --core 3 --timeout 5 {target}")).exits(3, "stopped at PC"),
    };
}

#[test]
#[ignore = "needs BAREMETER_DATA"]
fn the_suite_runs_on_the_pi_3_and_the_zcu102_with_data() {
    on_machine("raspi3b", "bcm2837-rpi-3-b.dtb", "");
    on_machine("xlnx-zcu102", "zynqmp-zcu102-rev1.0.dtb", "");
}

#[test]
#[ignore = "needs BAREMETER_DATA and BAREMETER_QEMU_10"]
fn the_suite_runs_on_the_pi_4_and_the_imx8mp_with_data_with_qemu_10() {
    let qemu = format!("--qemu '{}'", needed("BAREMETER_QEMU_10"));
    on_machine("raspi4b", "bcm2711-rpi-4-b.dtb", &qemu);
    on_machine("imx8mp-evk", "imx8mp-evk.dtb", &qemu);
}

#[test]
#[ignore = "needs BAREMETER_DATA"]
fn unlike_cores_each_keep_their_own_identity_and_events_with_data() {
    // The Pi 3's cores come through its spin table, so a loader can give one of them another MIDR.
    // The firmware copies MIDR at EL2, so this one drops to EL1 itself.
    let folder = Folder::new();
    folder.assemble("loader", include_str!("guests/unlike.s"), 0x3000_0000, &["--oformat=binary"]);
    let tree = Path::new(&needed("BAREMETER_DATA")).join("dtb/bcm2837-rpi-3-b.dtb");
    let target = format!(
        "--machine raspi3b --dtb '{}' --qemu-arg=-device --qemu-arg=loader,file=loader,addr=0x30000000,cpu-num=3,force-raw=on",
        tree.display()
    );
    let results = folder.measure(&format!("run stores --core all -e instructions,l1d_cache_rd {target}"));
    assert_eq!(counts(&results, "INST_RETIRED"), [98; 4]);
    let [little, big] = [2, 3].map(|core| &results["results"][core]);
    assert_eq!([&little["cpu"], &big["cpu"]], ["cortex-a53", "cortex-a72"]);
    assert_eq!(
        [little, big].map(|result| &result["events"]["L1D_CACHE_RD"]["reason"]),
        ["cortex-a53 has no event 0x40", "the emulator does not count it"]
    );
    let devices = "/sys/bus/event_source/devices";
    let script = format!(
        "ls {devices}\necho 2 > {devices}/cpu_cortex_a72/rdpmc\ncat {devices}/cpu_cortex_a53/rdpmc\n"
    );
    assert_eq!(
        folder.pipe(script, &format!("console {target}")).ok().out,
        "cpu\ncpu_cortex_a53\ncpu_cortex_a72\n2\n"
    );
}
