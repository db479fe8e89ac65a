//! The files and streams that we write: nothing of the user's is lost, and nothing stale is left.

use crate::{harness::*, logs::SUITE};
use nix::sys::signal::Signal;
use std::{fs, os::unix::fs::symlink};

#[test]
fn a_run_that_is_refused_leaves_the_old_log() {
    let folder = Folder::new();
    folder.write("old.log", "precious");
    for options in [
        "--cpu typo",
        "--no-model --cpu typo",
        "--core 7",
        "-e {r1,r2,r3,r4,r5,r8,r13}",
        "missing.S",
        "--per x9",
    ] {
        folder.run(&format!("run {options} --log old.log")).exits(2, "");
        assert_eq!(folder.read("old.log"), "precious", "{options}");
    }
}

#[test]
fn no_output_overwrites_an_input_a_source_or_another_output() {
    let folder = Folder::new();
    folder.write("k.c", "precious").write("tree", "precious").write("k.S", ".global f\nf: ret");
    fs::hard_link(folder.path("k.S"), folder.path("twin")).unwrap();
    symlink("new", folder.path("link")).unwrap();
    for line in [
        "run --log k.c",
        "run --junit k.c",
        "sweep chase -p size=4K,8K --plot k.c",
        "run --machine raspi3b --dtb tree --log tree",
        "console --machine raspi3b --dtb tree --log ./tree",
        "run --log n --junit ./n",
        "run --log a/../n --junit n",
        "run --log link --junit new",
        "run k.S --log twin",
        "run k.S --link tree --junit tree",
        "sweep chase -p size=4K,8K --plot n --log n",
        "check tree --write-expect n --junit n",
        "emulate k.S --callgrind tree -- -initrd tree",
        "emulate k.S --callgrind tree -- -drive if=none,file=./tree",
        "run --qemu-arg=-initrd --qemu-arg=tree --log tree",
    ] {
        folder.run(line).exits(2, "would be overwritten");
    }
    assert_eq!([folder.read("k.c"), folder.read("tree")], ["precious"; 2]);
    folder.run("run stores --log /dev/null --junit /dev/null").ok();
}

#[test]
fn a_log_holds_no_upload_and_nothing_but_text() {
    let folder = Folder::new();
    hashing_kernel(&folder, &noise(100_000));
    // At EL3 there is no initrd, so the kernel goes over the UART, after the suite that a boot runs.
    for target in ["", "--entry-el 3"] {
        folder.run(&format!("run sum.S -e instructions --log log {target}")).ok();
        let log = folder.read("log");
        assert!(
            log.len() < 20_000 && !log.contains(|c: char| c.is_control() && !"\r\n".contains(c)),
            "{log:?}"
        );
        folder.run("check log").ok();
    }
}

#[test]
fn a_run_that_is_killed_leaves_a_whole_report_of_that() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let folder = Folder::new();
        folder.pipe(SUITE, "check - --junit junit.xml").ok();
        let mut command = folder.command("run --asm 'b .' --log log --junit junit.xml");
        let mut running = Running(command.env("TMPDIR", folder.path("")).spawn().unwrap());
        eventually("the kernel to start", || folder.path("log").exists().then_some(()));
        send(signal, &running.0);
        running.0.wait().unwrap();
        let text = folder.read("junit.xml");
        let report = roxmltree::Document::parse(&text).unwrap();
        assert!(
            report.descendants().any(|node| node.has_tag_name("error")) && text.contains("signal"),
            "{text}"
        );
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /dev/full")]
fn a_full_or_closed_standard_error_changes_no_exit_status() {
    let folder = Folder::new();
    folder.write("log", SUITE).write("holds", "[stores]\nr3 = 11").write("fails", "[stores]\nr3 = 12");
    for (line, status) in
        [("check log --expect holds", 0), ("check log --expect fails", 1), ("check absent", 2), ("frob", 2)]
    {
        let closed = std::io::pipe().unwrap().1;
        for stream in [std::process::Stdio::from(fs::File::create("/dev/full").unwrap()), closed.into()] {
            assert_eq!(
                folder.command(line).stderr(stream).output().unwrap().status.code(),
                Some(status),
                "{line}"
            );
        }
    }
    Ran::from(folder.command("check log").stdout(fs::File::create("/dev/full").unwrap()).output().unwrap())
        .exits(3, "standard output");
}

#[test]
fn a_temporary_file_that_cannot_be_written_is_named() {
    let folder = Folder::new();
    folder.image();
    folder
        .execute(with_file_limit("8", "run").env("TMPDIR", folder.path("")))
        .exits(3, "TMPDIR")
        .exits(3, &folder.path("baremeter-").to_string_lossy());
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs prlimit")]
fn a_full_disk_leaves_each_old_file_whole() {
    let folder = Folder::new();
    folder.image();
    folder.write("suite.log", SUITE).write("empty", "");
    // Only baremeter is limited, and only once it has written QEMU's own files.
    let real = qemu();
    folder.script(
        "qemu",
        &format!("prlimit --pid $PPID --fsize=100\nexec '{}' \"$@\"", real.get_program().display()),
    );
    for (limit, line, output) in [
        ("unlimited", "run --qemu ./qemu --log", "old"),
        ("unlimited", "sweep chase -p size=4K,8K --qemu ./qemu --plot", "old"),
        ("0", "check suite.log --junit", "old"),
        ("0", "check suite.log --write-expect", "empty"),
    ] {
        let before = folder.write("old", "precious").read(output);
        let ran = folder.execute(&mut with_file_limit(limit, &format!("{line} {output}")));
        assert!(ran.status != Some(0) && ran.err.contains(&format!("cannot write {output}")), "{ran:?}");
        assert_eq!(folder.read(output), before, "{line}");
    }
    let names = fs::read_dir(folder.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.filter(|name| name.as_encoded_bytes().starts_with(b".")).count(), 0);
}

#[test]
fn a_new_log_takes_the_place_of_an_old_one_behind_a_link_even_after_a_fault() {
    let folder = Folder::new();
    symlink(folder.write("old", "stale").path("old"), folder.path("link")).unwrap();
    folder.run("run --asm 'udf #0' --log link").exits(3, "undefined instruction");
    assert!(folder.path("link").is_symlink() && folder.read("old").contains("fault esr="));
}
