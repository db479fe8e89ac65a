//! Set-up, and what is left behind.

use crate::harness::*;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use std::{
    fs,
    io::Write,
    process::{Command, Stdio},
};

/// A run with a TMPDIR of its own, whose QEMU leaves its process number in `pid`.
fn watched(folder: &Folder, line: &str) -> Command {
    // The plugin may start the program again, to ask for its version.
    let note = "[ \"$1\" = --version ] || echo $$ > pid";
    folder.script("qemu", &format!("{note}\nexec '{}' \"$@\"", qemu().get_program().display()));
    fs::create_dir(folder.path("tmp")).unwrap();
    let mut command = folder.command(&format!("{line} --qemu ./qemu"));
    command.env("TMPDIR", folder.path("tmp"));
    command
}

fn qemu_id(folder: &Folder) -> Pid {
    Pid::from_raw(folder.read("pid").trim().parse().unwrap())
}

fn assert_nothing_is_left(folder: &Folder) {
    assert!(kill(qemu_id(folder), None).is_err(), "QEMU is still running");
    assert_eq!(fs::read_dir(folder.path("tmp")).unwrap().count(), 0, "a temporary file is left");
}

#[test]
fn nothing_is_left_after_success_a_fault_or_a_time_out() {
    for (line, status, message) in [
        ("run stores", 0, ""),
        ("run --asm 'udf #0'", 3, "undefined instruction"),
        ("run --asm 'b .' --timeout 3", 3, "timed out"),
    ] {
        let folder = Folder::new();
        Ran::from(watched(&folder, line).output().unwrap()).exits(status, message);
        assert_nothing_is_left(&folder);
    }
}

#[test]
fn nothing_is_left_after_ctrl_c_or_termination() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let folder = Folder::new();
        let mut running = Running(watched(&folder, "run --asm 'b .' --log log").spawn().unwrap());
        eventually("the kernel to start", || {
            fs::read_to_string(folder.path("log")).ok().filter(|log| log.contains("run asm"))
        });
        send(signal, &running.0);
        assert_eq!(running.0.wait().unwrap().code(), Some(130));
        assert_nothing_is_left(&folder);
    }
}

#[test]
fn termination_while_compiling_ends_the_compiler_and_what_it_has_started() {
    let folder = Folder::new();
    let identity = "case \"$*\" in *-dM*) echo '#define __clang__ 1'; exit;; esac";
    folder.script("cc", &format!("{identity}\nsleep 600 &\necho $! > started\nmv started pid\nwait"));
    folder.write("k.c", "void k(void) {}");
    let mut running = Running(folder.command("run k.c").env("BAREMETER_CC", "./cc").spawn().unwrap());
    let sleeper = eventually("the compiler to start", || fs::read_to_string(folder.path("pid")).ok());
    send(Signal::SIGTERM, &running.0);
    assert_eq!(running.0.wait().unwrap().code(), Some(130));
    // An orphan stays a zombie where nothing reaps it.
    let has_ended = || {
        fs::read_to_string(format!("/proc/{}/stat", sleeper.trim()))
            .map_or(true, |stat| stat.contains(") Z "))
    };
    eventually("the compiler's child to end", || has_ended().then_some(()));
}

#[test]
fn runs_at_once_do_not_collide() {
    let folder = Folder::new();
    let start = |lines| {
        folder
            .command(&format!("run stores -p lines={lines} --format json"))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    for (lines, running) in [20, 30, 40].map(|lines| (lines, start(lines))) {
        assert_eq!(
            counts(&Ran::from(running.wait_with_output().unwrap()).ok().json(), "L1D_CACHE_REFILL"),
            [lines + 1]
        );
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /proc")]
fn qemu_stays_under_200_mib() {
    let folder = Folder::new();
    let mut running = Running(
        watched(&folder, "console --log log").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap(),
    );
    running.0.stdin.as_mut().unwrap().write_all(b"run\n").unwrap();
    eventually("the suite", || {
        fs::read_to_string(folder.path("log")).ok().filter(|log| log.contains("end |"))
    });
    assert!(peak_memory_mib(qemu_id(&folder)) < 200);
}

#[test]
fn a_qemu_that_cannot_load_the_plugin_names_the_way_out() {
    let folder = Folder::new();
    let too_new = "qemu: Could not load plugin p.so: plugin requires API version 7, but this QEMU supports only a minimum version of 8";
    for refusal in [too_new, "qemu: -plugin: invalid option"] {
        folder.script("qemu", &format!("echo '{refusal}' >&2; exit 1"));
        folder.run("run --qemu ./qemu").exits(3, refusal).exits(3, "--no-model");
    }
}

/// A run in CI on a machine that has no QEMU, and only the programs in the folder's `bin`.
fn without_qemu(folder: &Folder, line: &str) -> Ran {
    folder.image(); // So that nothing has to be built with that PATH.
    folder.script("bin/sudo", "exec \"$@\"");
    let mut command = folder.command(line);
    command.env_remove("BAREMETER_QEMU").env("CI", "true");
    command.env("PATH", folder.path("bin")).env("XDG_CACHE_HOME", folder.path("cache"));
    command.output().unwrap().into()
}

/// A script that writes a program at `path` which starts the real QEMU.
fn writing_qemu(path: &str) -> String {
    let real = which::which(qemu().get_program()).unwrap();
    format!("printf '#!/bin/sh\\nexec \"%s\" \"$@\"' '{}' >{path}; /bin/chmod +x {path}", real.display())
}

#[test]
fn in_ci_a_missing_qemu_is_installed_and_doctor_only_says_how() {
    let folder = Folder::new();
    let install = writing_qemu("bin/qemu-system-aarch64");
    folder.script("bin/apt-get", &format!("case \"$*\" in update | *--simulate) ;; *) {install};; esac"));
    without_qemu(&folder, "doctor").exits(3, "apt-get install -y --no-install-recommends qemu-system-arm");
    without_qemu(&folder, "run stores").exits(0, "Installing QEMU").prints("L1D_CACHE_REFILL is 11");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs XDG_CACHE_HOME")]
fn a_qemu_that_would_remove_a_package_is_unpacked_instead() {
    let folder = Folder::new();
    // As on a new machine, apt has a plan only after the update.
    let apt = "case \"$*\" in
        update) : >updated ;;
        *--simulate) [ -e updated ] && printf 'Remv qemu-utils [1:10.0.2]\\nInst qemu-system-arm (1:7.2)\\n' ;;
        'download qemu-system-arm') : >qemu-system-arm.deb ;;
        *) : >removed ;;
        esac";
    folder.script("bin/apt-get", apt);
    let extract = writing_qemu("\"$3/usr/bin/qemu-system-aarch64\"");
    folder.script("bin/dpkg-deb", &format!("/bin/mkdir -p \"$3/usr/bin\"; {extract}"));
    without_qemu(&folder, "run stores").exits(0, "would remove qemu-utils").prints("L1D_CACHE_REFILL is 11");
    assert!(!folder.path("removed").exists());
    assert_eq!(without_qemu(&folder, "run stores").ok().err, "", "the second run finds it");
}

#[test]
fn eight_cores_pass_a_short_soak() {
    run("soak --runs 3").ok().prints("3 runs in a row on 8 cores");
}

#[test]
fn the_benchmark_reports_each_ratio_and_what_it_did_not_run() {
    let ran = run("bench --iterations 1000 --rounds 1").ok().prints("needs --cache-plugin");
    let row = |start: &str| ran.out.lines().find(|line| line.starts_with(start)).unwrap_or_default();
    let boots = row("run --asm nop / QEMU's boot").split_whitespace().last().unwrap().parse::<f64>();
    assert!(boots.is_ok_and(|boots| boots > 0.0), "{}", ran.out);
    assert!(row("missing loads: cache plugin").ends_with("not run"), "{}", ran.out);
}

#[test]
fn there_is_a_version_and_completion_for_each_shell() {
    run("--version").ok().prints(concat!("baremeter ", env!("CARGO_PKG_VERSION")));
    for shell in ["bash", "zsh", "fish"] {
        run(&format!("completions {shell}")).ok().prints("write-expect");
    }
}
