//! Runs the program as a user does, in a folder of its own.

use baremeter_setup::{
    install::find_qemu,
    rust::{SOFT_FLOAT, Toolchain, rustc},
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use std::{
    env, fs,
    io::{Seek, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    thread,
    time::{Duration, Instant},
};
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_baremeter");

/// A path in the checkout.
pub fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// What an environment variable names, for the tests that need it.
pub fn needed(variable: &str) -> String {
    env::var(variable).unwrap_or_else(|_| panic!("this test needs {variable}; see `cargo xtask test`"))
}

pub fn qemu() -> Command {
    Command::new(
        env::var_os("BAREMETER_QEMU").map(PathBuf::from).or_else(find_qemu).expect("this test needs QEMU"),
    )
}

/// Waits for something that is sure to come; the limit only keeps a broken test from hanging.
pub fn eventually<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(found) = poll() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// A process of the test's, which ends with it.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { status: output.status.code(), out, err }
    }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0, "")
    }

    /// It ended with this status, and said this on standard error.
    #[track_caller]
    pub fn exits(self, status: i32, message: &str) -> Self {
        assert!(
            self.status == Some(status) && self.err.contains(message),
            "wanted {status} and {message:?}: {self:#?}"
        );
        self
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.out.contains(text), "wanted {text:?} in:\n{}", self.out);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}

/// A working folder.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        // A comma and a space, which QEMU's options and shells must not mind.
        Self(TempDir::with_prefix("a test,").unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    /// Writes a shell script that can be run.
    pub fn script(&self, name: &str, text: &str) {
        self.write(name, format!("#!/bin/sh\n{text}\n"));
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap()).into_owned()
    }

    /// `line` is split as a shell would split it.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(PROGRAM);
        command.args(shlex::split(line).unwrap()).current_dir(self.0.path());
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        self.command(line).output().unwrap().into()
    }

    /// Runs another program here, which must succeed.
    #[track_caller]
    pub fn tool(&self, line: &str) -> Ran {
        let words = shlex::split(line).unwrap();
        self.execute(Command::new(&words[0]).args(&words[1..])).ok()
    }

    /// Runs any command here.
    pub fn execute(&self, command: &mut Command) -> Ran {
        command.current_dir(self.0.path()).output().unwrap().into()
    }

    pub fn pipe(&self, input: impl AsRef<[u8]>, line: &str) -> Ran {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_ref()).and_then(|()| file.rewind()).unwrap();
        self.command(line).stdin(file).output().unwrap().into()
    }

    /// The results of a `run` or a `sweep` that succeeds.
    #[track_caller]
    pub fn measure(&self, line: &str) -> Value {
        self.run(&format!("{line} --format json")).ok().json()
    }

    /// Writes the firmware to `Image`, and returns it.
    pub fn image(&self) -> Vec<u8> {
        self.run("image -o .").ok();
        fs::read(self.path("Image")).unwrap()
    }

    /// Starts QEMU's `virt` from a boot loader, with QEMU's own output in `qemu.txt`. An instruction takes 8 ns of
    /// its time, so that the boot loader spins through its delays in seconds.
    pub fn power_on(&self, boot_loader: &str, options: &str) -> Running {
        let output = fs::File::create(self.path("qemu.txt")).unwrap();
        let mut board = qemu();
        board.args(
            "-M virt -cpu cortex-a53 -m 512 -display none -nic none -monitor none -icount 3".split(' '),
        );
        board.args(options.split(' ')).args(["-bios", boot_loader]).current_dir(self.0.path());
        Running(
            board.stdin(Stdio::null()).stderr(output.try_clone().unwrap()).stdout(output).spawn().unwrap(),
        )
    }

    /// The one that this QEMU has made for its serial port.
    pub fn pseudo_terminal(&self) -> String {
        eventually("the pseudo-terminal", || {
            self.read("qemu.txt").split(' ').find(|word| word.starts_with("/dev/")).map(String::from)
        })
    }

    /// Builds assembly for a physical address, with the linker's `flags`.
    pub fn assemble(&self, name: &str, source: &str, address: u64, flags: &[&str]) -> &Self {
        let toolchain = Toolchain::find().unwrap();
        let target = toolchain.target(SOFT_FLOAT).unwrap();
        self.write("guest.s", source).write(
            "guest.rs",
            "#![no_std]\ncore::arch::global_asm!(include_str!(\"guest.s\"), options(raw));",
        );
        let mut compile = rustc();
        let mut link = Command::new(toolchain.linker().unwrap());
        compile
            .args(["--crate-type=lib", "--edition=2021", "--emit=obj", "--target", SOFT_FLOAT, "guest.rs"])
            .arg(target.flag());
        link.args([
            "-flavor",
            "gnu",
            "-N",
            "guest.o",
            "-o",
            name,
            &format!("--image-base={address:#x}"),
            &format!("-Ttext={address:#x}"),
        ])
        .args(flags);
        for step in [&mut compile, &mut link] {
            self.execute(step).ok();
        }
        self
    }
}

/// Our command with a limit on the size of files, in blocks. That fails a write as a full disk does, and needs
/// no mount.
pub fn with_file_limit(blocks: &str, line: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" {line}"), PROGRAM]);
    shell
}

pub fn send(signal: Signal, child: &Child) {
    kill(Pid::from_raw(child.id() as i32), signal).unwrap();
}

pub fn run(line: &str) -> Ran {
    Folder::new().run(line)
}

#[track_caller]
pub fn measure(line: &str) -> Value {
    Folder::new().measure(line)
}

/// An event's value in each result.
#[track_caller]
pub fn values(results: &Value, event: &str) -> Vec<f64> {
    let value = |result: &Value| {
        result["events"][event]["value"].as_f64().unwrap_or_else(|| panic!("no {event} in {result:#}"))
    };
    results["results"].as_array().unwrap().iter().map(value).collect()
}

/// The same, where each is a whole number.
#[track_caller]
pub fn counts(results: &Value, event: &str) -> Vec<i64> {
    values(results, event)
        .into_iter()
        .inspect(|value| assert_eq!(value.fract(), 0.0, "{event}"))
        .map(|value| value as i64)
        .collect()
}

/// All events of each result.
pub fn readings(results: &Value) -> Vec<&Value> {
    results["results"].as_array().unwrap().iter().map(|result| &result["events"]).collect()
}

/// Several events of the first result.
#[track_caller]
pub fn first<const N: usize>(results: &Value, events: [&str; N]) -> [i64; N] {
    events.map(|event| counts(results, event)[0])
}

/// Console lines that make a counter count `event` at these levels.
pub fn enable(counter: &str, levels: &str, event: &str) -> String {
    let words = ["reset"]
        .into_iter()
        .chain(levels.split_whitespace())
        .map(String::from)
        .chain([format!("set {event}"), "enable".into()]);
    words.map(|word| format!("echo {word} > {counter}ctl\n")).collect()
}

/// Console lines that upload this code.
pub fn upload(code: &[u8]) -> String {
    use baremeter_kernels::layout::DATA;
    use baremeter_protocol::{
        command::Command,
        transfer::{UploadHeader, deflate, encode},
        wire::CRC32,
    };
    let crc = CRC32.checksum(code);
    let header =
        UploadHeader { code: code.len() as u64, data: 0, zeros: 0, heap: 0, data_address: DATA, crc };
    format!("{}\n{}\n", Command::Reserve(header), Command::Piece { offset: 0, text: encode(&deflate(code)) })
}

/// A running process's peak resident memory, from Linux's `/proc`.
pub fn peak_memory_mib(process: impl std::fmt::Display) -> u64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok())
        .unwrap()
        >> 10
}

/// Each C compiler that is installed, as a value for BAREMETER_CC.
pub fn compilers() -> Vec<&'static str> {
    let names = ["clang", "aarch64-linux-gnu-gcc", "aarch64-none-elf-gcc"];
    let found: Vec<_> = names.into_iter().filter(|name| which::which(name).is_ok()).collect();
    assert!(!found.is_empty(), "this test needs a C compiler");
    found
}

#[track_caller]
pub fn measure_with(folder: &Folder, compiler: &str, line: &str) -> Value {
    Ran::from(
        folder.command(&format!("{line} --format json")).env("BAREMETER_CC", compiler).output().unwrap(),
    )
    .ok()
    .json()
}

/// What each result's kernel returned, in 32 bits.
pub fn returned(results: &Value) -> Vec<u32> {
    results["results"]
        .as_array()
        .unwrap()
        .iter()
        .map(|result| result["returned"].as_u64().unwrap() as u32)
        .collect()
}

/// Bytes that do not compress, the same on every run.
pub fn noise(length: usize) -> Vec<u8> {
    use proptest::{prelude::Rng, test_runner::TestRunner};
    let mut bytes = vec![0; length];
    TestRunner::deterministic().rng().fill_bytes(&mut bytes);
    bytes
}

/// Writes `sum.S`, whose kernel returns a hash of `bytes`, and returns that hash.
pub fn hashing_kernel(folder: &Folder, bytes: &[u8]) -> u32 {
    let source = format!(
        ".global sum\nsum: adr x1, 2f; ldr x2, ={}; mov w0, #0; mov w4, #31\n\
         1: ldrb w3, [x1], #1; madd w0, w0, w4, w3; subs x2, x2, #1; b.ne 1b; ret\n.ltorg\n2: .incbin \"bytes\"",
        bytes.len()
    );
    folder.write("bytes", bytes).write("sum.S", source);
    bytes.iter().fold(0, |hash: u32, &byte| hash.wrapping_mul(31).wrapping_add(byte.into()))
}

/// Every piece of text in an SVG file, which must be valid XML.
pub fn svg_labels(svg: &str) -> Vec<String> {
    let svg = roxmltree::Document::parse(svg).unwrap();
    svg.descendants().filter_map(|node| node.text()).map(|text| text.trim().to_owned()).collect()
}
