//! The rdpmc policy on the running firmware, against the table written out again here.

use crate::harness::*;

const POLICY: &str = "/sys/bus/event_source/devices/cpu/rdpmc";
const VALUE: &str = "0x0000000000001234";

/// Commands, and what each `rdpmc` among them should print.
#[derive(Default)]
struct Script {
    lines: String,
    expected: Vec<(String, &'static str)>,
}

impl Script {
    fn send(&mut self, lines: String) {
        self.lines += &lines;
    }

    fn expect(&mut self, counter: &str, allowed: bool, case: String) {
        self.send(format!("rdpmc {counter}\n"));
        self.expected.push((case, if allowed { VALUE } else { "denied" }));
    }
}

/// Every mode at `enable`, every mode after it, system-wide or not, with the window open and shut.
fn every_case(core: usize) -> Script {
    let counter = format!("/dev/core000{core}/ctr02");
    let neighbour = format!("/dev/core000{core}/ctr31");
    let elsewhere = format!("/dev/core000{}/ctr02", 1 - core);
    let mut script = Script::default();
    script.send(format!("echo 0x1234 > {neighbour}\necho 0x1234 > {elsewhere}\n"));
    for (before, after, systemwide) in (0..18).map(|n| (n / 6, n / 2 % 3, n % 2 == 1)) {
        let case = |step: &str| {
            format!("core {core}, enabled in mode {before}, now {after}, systemwide {systemwide}: {step}")
        };
        let own_gate = |mode| [false, !systemwide, true][mode];
        let with_window = [false, true, true][after];
        let without = [false, false, true][after];
        let levels = if systemwide { "systemwide" } else { "nosystemwide" };
        script.send(format!(
            "echo {before} > {POLICY}\n{}echo 0x1234 > {counter}\necho {after} > {POLICY}\n",
            enable(&counter, levels, "SW_INCR")
        ));
        script.expect(&counter, with_window && own_gate(before), case("window open"));
        script.expect(&neighbour, with_window, case("another counter of the core"));
        script.expect(&elsewhere, without, case("another core"));
        script.send(format!("munmap {counter}\n"));
        script.expect(&counter, without && own_gate(before), case("window shut"));
        script.send(format!("mmap {counter}\necho disable > {counter}ctl\n"));
        script.expect(&counter, without && own_gate(before), case("disabled"));
        script.send(format!("mmap {neighbour}\n"));
        script.expect(&counter, with_window && own_gate(before), case("disabled, another window open"));
        script.send(format!("munmap {neighbour}\necho enable > {counter}ctl\n"));
        script.expect(&counter, with_window && own_gate(after), case("enabled again"));
        script.send(format!("echo reset > {counter}ctl\necho 0x1234 > {counter}\n"));
        script.expect(&counter, without, case("reset"));
    }
    script
}

fn holds_on(options: &str) {
    for script in [every_case(0), every_case(1)] {
        let out = Folder::new()
            .pipe(format!("cat {POLICY}\n{}", script.lines), &format!("console --smp 2 {options}"))
            .ok()
            .out;
        let replies: Vec<&str> = out.lines().collect();
        assert_eq!((replies[0], replies.len()), ("1", 1 + script.expected.len()));
        for (reply, (case, expected)) in replies[1..].iter().zip(script.expected) {
            assert_eq!(*reply, expected, "{case}");
        }
    }
}

#[test]
fn the_table_and_every_change_of_mode_hold_under_the_model() {
    holds_on("");
}

#[test]
fn the_table_and_every_change_of_mode_hold_on_stock_qemu() {
    holds_on("--no-model");
}

#[test]
#[ignore = "is long"]
fn el0_can_never_write_a_counter_and_the_console_goes_on_at_length() {
    // msr pmevcntr0_el0, x0; ret
    let code: Vec<u8> = [0xd51b_e800u32, 0xd65f_03c0].into_iter().flat_map(u32::to_le_bytes).collect();
    let upload = upload(&code);
    for options in ["", "--no-model"] {
        let script = format!("echo 2 > {POLICY}\n{upload}exec w@0 el=0 core=1\nrdpmc /dev/core0001/ctr00\n");
        let ran = Folder::new()
            .pipe(script, &format!("console --smp 2 {options}"))
            .exits(2, "system register access denied");
        assert_eq!(ran.out, "0x0000000000000000\n");
    }
}
