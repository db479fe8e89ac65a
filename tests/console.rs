//! The pmc(3) files.

use crate::harness::*;

const CTR: &str = "/dev/core0001/ctr00";

fn console(options: &str, script: &str) -> Ran {
    Folder::new().pipe(script, &format!("console --smp 2 {options}"))
}

#[track_caller]
fn numbers(ran: Ran) -> Vec<u64> {
    let parse = |line: &str| {
        u64::from_str_radix(line.strip_prefix("0x").filter(|digits| digits.len() == 16)?, 16).ok()
    };
    ran.ok().out.lines().map(|line| parse(line).unwrap_or_else(|| panic!("{line} is no count"))).collect()
}

#[test]
fn the_manual_pages_example_works_as_printed() {
    let words =
        ["reset", "os", "nouser", "set L2 miss"].map(|word| format!("\techo {word} > {CTR}ctl\n")).concat();
    let rest =
        format!("\techo 0 > {CTR}\n\techo enable > {CTR}ctl\n\texec write_access core=1\n\tcat {CTR}\n\t%\n");
    let ran = console("", &format!("\t% bind '#ε' /dev\n\t% cat /dev/ctrdesc\n{words}{rest}")).ok();
    let ran =
        ran.prints("\ndata access\ndata miss\n").prints("\nL2 miss\n").prints("\nL1D_CACHE_REFILL_INNER\n");
    assert!(!ran.out.contains("L3 miss") && !ran.out.contains("BUS_CYCLES"), "only what counts is listed");
    let misses = u64::from_str_radix(&ran.out.lines().last().unwrap()[2..], 16).unwrap();
    assert!(
        misses >= 5,
        "the kernel alone has five lines that no prefetch brings, but the count is {misses}"
    );
}

#[test]
fn a_user_counter_counts_its_own_cores_el0_in_64_bits() {
    let other = "/dev/core0000/ctr00";
    let script = enable(CTR, "user", "data access") + &enable(other, "user", "data access");
    let exec = format!("exec write_access core=1 el=0\nexec write_access core=1 el=1\ncat {CTR}\n");
    let presets = format!(
        "echo 0xfffffff0 > {CTR}\n{exec}rdpmc {CTR}\necho 0x7ffffff0 > {CTR}\n{exec}{exec}echo 18446744073709551615 > {CTR}\n{exec}"
    );
    for cpu in ["neoverse-n2", "cortex-a72"] {
        let counts =
            numbers(console(&format!("--cpu {cpu}"), &format!("{script}{exec}cat {other}\n{presets}")));
        assert_eq!(
            counts,
            [152, 0, 0x1_0000_0088, 0x1_0000_0088, 0x7fff_fff0 + 152, 0x7fff_fff0 + 304, 151],
            "{cpu}"
        );
    }
}

#[test]
#[ignore = "is long"]
fn a_narrow_counter_that_wraps_within_one_kernel_is_overflowed_until_written_at_length() {
    // 14 NOPs; subs x1, x1, #1; b.ne back; ret
    let code: Vec<u8> = [0xd503_201fu32; 14]
        .into_iter()
        .chain([0xf100_0421, 0x54ff_fe21, 0xd65f_03c0])
        .flat_map(u32::to_le_bytes)
        .collect();
    let upload = upload(&code);
    let exec = |laps: u64| format!("exec long@0 core=1 el=0 x1={laps}\ncat {CTR}\n");
    let script = format!(
        "{upload}{}{}run stores core=1\ncat {CTR}\necho 5 > {CTR}\ncat {CTR}\n",
        enable(CTR, "user", "instructions"),
        exec(0x1000_0001)
    );
    let ran = console("--cpu cortex-a72", &script).exits(2, "overflowed");
    assert_eq!(
        (ran.err.matches("overflowed").count(), ran.out.lines().last()),
        (2, Some("0x0000000000000005"))
    );
}

#[test]
fn user_and_os_add_up_to_both_and_neither_counts_nothing() {
    let counter = |index| format!("/dev/core0001/ctr0{index}");
    let setup: String = ["user", "os", "user os", ""]
        .iter()
        .enumerate()
        .map(|(index, levels)| enable(&counter(index), levels, "MEM_ACCESS_WR"))
        .collect();
    let reads: String = (0..4).map(|index| format!("cat {}\n", counter(index))).collect();
    let counts = numbers(console(
        "",
        &format!("{setup}exec write_access core=1 el=0\nexec stores core=1 el=0\n{reads}"),
    ));
    assert_eq!([counts[0], counts[3]], [61 + 21, 0]);
    assert!(counts[1] > 0 && counts[2] > counts[0], "{counts:?}");
}

#[test]
fn a_measurement_leaves_the_counters_as_it_found_them() {
    let state = format!("cat {CTR}\ncat {CTR}ctl\nrdpmc {CTR}\n");
    let script = format!(
        "{}echo 7 > {CTR}\n{state}run stores core=1 el=0\n{state}exec stores core=1 el=0\ncat {CTR}\n",
        enable(CTR, "user", "data access")
    );
    let seven = "0x0000000000000007\n";
    let shown = format!("{seven}reset\nuser\nnoos\nset L1D_CACHE\nenable\n{seven}");
    let out = console("--cpu cortex-a72", &script).ok().prints("L1D_CACHE is 52").out;
    assert!(out.starts_with(&shown) && out.ends_with(&format!("{shown}{:#018x}\n", 7 + 52)), "{out}");
}

#[test]
fn disable_freezes_reset_zeroes_and_the_cycle_counter_is_ctr31() {
    let exec = format!("exec stores core=1 el=0\ncat {CTR}\n");
    let cycles = "/dev/core0001/ctr31";
    let script = format!(
        "{}{exec}echo disable > {CTR}ctl\n{exec}echo reset > {CTR}ctl\necho enable > {CTR}ctl\n{}{exec}cat {cycles}\n",
        enable(CTR, "user", "data miss"),
        enable(cycles, "user", "cycles"),
    );
    let counts = numbers(console("", &script));
    assert!(counts[..3] == [11, 11, 0] && counts[3] > 98, "{counts:?}");
}

#[test]
fn a_bad_line_gets_an_error_changes_nothing_and_the_rest_still_run() {
    let long = format!("echo {} > {CTR}", "0".repeat(40_000));
    let wrong = [
        (&format!("echo enabel > {CTR}ctl")[..], "did you mean enable?"),
        (&format!("echo reset os > {CTR}ctl"), "one command at a time"),
        (&format!("echo set L2 mis > {CTR}ctl"), "did you mean L2 miss?"),
        (&format!("echo set BUS_CYCLES > {CTR}ctl"), "unsupported"),
        (&format!("echo -1 > {CTR}"), "not a decimal or 0x number"),
        (&format!("echo 0x10000000000000000 > {CTR}"), "does not fit in 64 bits"),
        ("echo set data miss > /dev/core0001/ctr31ctl", "only CPU_CYCLES"),
        ("echo 3 > /sys/bus/event_source/devices/cpu/rdpmc", "one of 0, 1, 2"),
        ("echo 1 > /dev/ctrdesc", "read-only"),
        ("cat /dev/core0001/ctr06", "no file in /dev/core0001 named ctr06"),
        ("cat /dev", "is a directory"),
        (&format!("rdpmc {CTR}ctl"), "is not a counter"),
        ("exec stores core=2", "no core 2"),
        (&long, "longer than 16384"),
    ];
    let lines: String = wrong.iter().map(|(line, _)| format!("{line}\r\n")).collect();
    let state = format!("cat {CTR}ctl\r\ncat {CTR}\r\n");
    let ran = console(
        "",
        &format!("\u{feff}{}echo 9 > {CTR}\n{state}{lines}{state}", enable(CTR, "user", "data miss")),
    )
    .exits(2, "");
    assert_eq!(ran.out, "reset\nuser\nnoos\nset L1D_CACHE_REFILL\nenable\n0x0000000000000009\n".repeat(2));
    assert_eq!(ran.err.lines().count(), wrong.len());
    for (error, (_, message)) in ran.err.lines().zip(wrong) {
        assert!(error.starts_with("error: ") && error.contains(message), "{error}");
    }
}

#[test]
fn the_prompt_is_usable_on_a_bare_terminal() {
    let folder = Folder::new();
    folder.image();
    let typed = format!("lx\x7fs /dev\rhelp\n{}\r\nls '#ε/core0000'\rexit\r", "x".repeat(17_000));
    let ran = folder.pipe(typed, "emulate Image --append baremeter.noautorun --timeout 60").ok();
    let ran = ran.prints("pmc% lx\x08 \x08s /dev\r\nctrdesc\r\ncore0000\r\npmc% help\r\nls [DIR]");
    ran.prints("xx\r\nerror: the line is longer than 16384 bytes\r\npmc% ls")
        .prints("ctr05ctl\r\nctr31\r\nctr31ctl\r\n");
}

#[test]
fn no_text_is_taken_for_a_refusal_a_prompt_or_a_crash() {
    let texts = ["error: x", "pmc% ", "baremeter stopped: x", "baremeter is starting"];
    assert_eq!(
        console("", &texts.map(|text| format!("echo '{text}'\n")).concat()).ok().out,
        texts.join("\n") + "\n"
    );
}

#[test]
fn reboot_starts_the_firmware_again() {
    for target in ["", "--no-model"] {
        assert_eq!(
            numbers(console(
                target,
                &format!("echo 5 > {CTR}\ncat {CTR}\nreboot\ncat {CTR}\n% exit\ncat {CTR}\n")
            )),
            [5, 0]
        );
    }
}

#[test]
fn a_deep_path_is_an_error_like_any_other() {
    console("", &format!("ls {}\necho alive\n", "a/".repeat(500)))
        .exits(2, "no file in / named a")
        .prints("alive");
}
