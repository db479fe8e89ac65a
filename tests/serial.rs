//! `--port`: the firmware behind a serial server of our own, and ports that misbehave.

use crate::harness::*;
use nix::{
    fcntl::OFlag,
    pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt},
    sys::signal::Signal,
};
use std::{
    fs::File,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    os::fd::OwnedFd,
    process::{ChildStdin, ChildStdout, Stdio},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

/// Without this, the first upload clears all test regions, which takes the model longer than some tests' time-outs.
const ZEROED_RAM: &str = "--append baremeter.zeroedram";

/// Changes bytes on their way along the line.
type Fault = Box<dyn FnMut(&mut Vec<u8>) + Send>;

/// The firmware on the model, served on a local port. It boots once.
pub struct Board {
    pub folder: Folder,
    pub port: String,
    _emulator: Running,
}

fn pump(mut from: impl Read, fault: &mut Fault, mut to: impl FnMut(&[u8])) {
    let mut buffer = [0; 4096];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        let mut bytes = buffer[..count].to_vec();
        fault(&mut bytes);
        to(&bytes);
    }
}

/// Boots the folder's Image, and returns the emulator with the two ends of its UART.
fn boot(folder: &Folder, options: &str) -> (Running, ChildStdin, ChildStdout) {
    let mut command = folder.command(&format!("emulate Image --smp 2 {options}"));
    command.env("TMPDIR", folder.path("")).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut emulator = command.spawn().unwrap();
    let input = emulator.stdin.take().unwrap();
    let output = emulator.stdout.take().unwrap();
    (Running(emulator), input, output)
}

impl Board {
    pub fn intact() -> Self {
        Self::new(intact(), intact())
    }

    /// As on a real one, the firmware cannot tell what RAM holds.
    pub fn with_unknown_ram() -> Self {
        Self::booted_with("", intact(), intact())
    }

    fn new(to_board: Fault, from_board: Fault) -> Self {
        Self::booted_with(ZEROED_RAM, to_board, from_board)
    }

    fn booted_with(options: &str, mut to_board: Fault, mut from_board: Fault) -> Self {
        let folder = Folder::new();
        folder.image();
        let (emulator, mut input, output) = boot(&folder, options);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = Arc::new(Mutex::new(None::<TcpStream>));
        let port = format!("tcp:{}", listener.local_addr().unwrap());
        let current = client.clone();
        thread::spawn(move || {
            pump(output, &mut from_board, |bytes| {
                drop(current.lock().unwrap().as_ref().map(|mut to| to.write_all(bytes)));
            });
        });
        thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                connection.set_nodelay(true).unwrap();
                *client.lock().unwrap() = connection.try_clone().ok();
                pump(&connection, &mut to_board, |bytes| drop(input.write_all(bytes)));
            }
        });
        Self { folder, port, _emulator: emulator }
    }

    /// On a pseudo-terminal, once it has reached its prompt.
    fn on_a_terminal(mut to_board: Fault, mut from_board: Fault) -> Self {
        let folder = Folder::new();
        let (port, board, host) = terminal();
        folder.image();
        let (emulator, mut input, mut output) = boot(&folder, ZEROED_RAM);
        let mut booting = Vec::new();
        while !booting.ends_with(b"pmc% ") {
            assert_eq!((&mut output).take(1).read_to_end(&mut booting).unwrap(), 1);
        }
        let reader = File::from(OwnedFd::from(board));
        let mut writer = reader.try_clone().unwrap();
        thread::spawn(move || pump(output, &mut from_board, |bytes| drop((&host, writer.write_all(bytes)))));
        thread::spawn(move || pump(reader, &mut to_board, |bytes| drop(input.write_all(bytes))));
        Self { folder, port, _emulator: emulator }
    }

    pub fn run(&self, line: &str) -> Ran {
        let (options, arguments) = line.split_at(line.find(" -- ").unwrap_or(line.len()));
        self.folder.run(&format!("{options} --port {}{arguments}", self.port))
    }
}

fn intact() -> Fault {
    Box::new(|_| {})
}

#[test]
fn one_boot_serves_every_command_through_an_eight_byte_fifo() {
    let board = Board::new(Box::new(|burst| burst.truncate(8)), intact());
    board.run("run stores --core 1").ok().prints("L1D_CACHE_REFILL is 11 ");
    board.run("run stores --memory noncacheable").ok().prints("L1D_CACHE_REFILL is 1\n");
    board.run("run --asm 'ldr x1, [x1]'").exits(3, "data abort");
    board.run("run --asm 'mrs x1, sctlr_el1; bic x1, x1, #4; msr sctlr_el1, x1'").exits(3, "not cacheable");
    board.run("run --asm 'ldr x1, [x0]; nop'").ok().prints("INST_RETIRED is 2\n");
    board.run("run --asm 'nop; nop; nop'").ok().prints("INST_RETIRED is 3\n");
    board.run("run stores").ok().prints("L1D_CACHE_REFILL is 11 ");
    board.run("events l1d_cache_wb").ok().prints("L1D_CACHE_WB_CLEAN");
    board.run("doctor").ok().prints("core 1: neoverse-n2");
    board.folder.pipe("echo 5 > /dev/core0001/ctr00\nexit\n", &format!("console --port {}", board.port)).ok();
    board
        .folder
        .pipe("cat /dev/core0001/ctr00\n", &format!("console --port {}", board.port))
        .ok()
        .prints("0x0000000000000005\n");
}

#[test]
#[ignore = "needs Debian's g++-aarch64-linux-gnu"]
fn a_board_runs_a_linux_program_and_then_a_kernel_with_gnu_libraries() {
    use crate::programs::{built_by, parts};
    let built = built_by("gcc -Os -static calls.c functions.S -o calls");
    let board = Board::intact();
    let program = format!("'{}:countdown'", built.path("calls").display());
    let results = board.run(&format!("run {program} --core 1 --repeat 2 --format json -- repeat 1000"));
    assert_eq!(parts(&results.ok().json()), [("countdown", 1000, 12_000)]);
    board.run("run stores").ok().prints("L1D_CACHE_REFILL is 11");
}

#[test]
fn a_fault_or_an_endless_kernel_on_one_of_two_cores_leaves_the_firmware_ready() {
    let board = Board::intact();
    board.folder.write("k.S", include_str!("fixtures/together.S"));
    for (kernels, message) in [
        ("k.S:spin k.S:fault", "core 1: fault+0x0: undefined"),
        ("k.S:fault k.S:spin", "core 0: fault+0x0: undefined"),
        ("stores k.S:spin --timeout 5", "core 1: spin+0x0: stopped"),
    ] {
        board.run(&format!("run {kernels} --together")).exits(3, message);
        board.run("run k.S:locked --together -p x1=50 -p x2=ranks --returns 100 -e instructions").ok();
    }
}

/// Under `emulate` the model does not clean the caches for the firmware, which then runs its own loops.
#[test]
fn the_firmwares_own_cleaning_gives_the_counts_of_the_models_shortcut() {
    let board = Board::intact();
    board.folder.write("k.S", include_str!("../examples/fill.S"));
    for kernels in ["", "k.S -p x1=1K", "k.S -p x1=2M"] {
        let line = format!("run {kernels} -e @l1d,@l2,@tlb,cycles");
        let by_loops = board.run(&format!("{line} --format json")).ok().json();
        assert_eq!(by_loops["results"], board.folder.measure(&format!("{line} --smp 2"))["results"]);
    }
}

/// Drops the byte after the first `marker` that passes.
fn lose_after(marker: &'static [u8]) -> Fault {
    let mut seen = Vec::new();
    let mut is_done = false;
    Box::new(move |bytes| {
        bytes.retain(|&byte| {
            let is_lost = !is_done && seen.ends_with(marker);
            is_done |= is_lost;
            seen.push(byte);
            !is_lost
        });
    })
}

#[test]
fn a_character_lost_from_a_command_is_sent_again_and_one_lost_from_a_result_exits_3() {
    let board = Board::new(lose_after(b"lines=4"), lose_after(b"REFILL is 7"));
    board.run("run stores -p lines=47").ok().prints("L1D_CACHE_REFILL is 48\n");
    board.run("run stores -p lines=76").exits(3, "is damaged");
    board.run("run stores -p lines=76").ok().prints("L1D_CACHE_REFILL is 77\n");
}

#[test]
fn an_endless_kernel_is_stopped_and_the_same_boot_goes_on() {
    let board = Board::intact();
    board.folder.write("k.S", ".global wait\nwait: wfi; b wait");
    for (kernel, place) in [
        ("--asm '1: b 1b'", "instruction 1 `1: b 1b` of --asm"),
        ("--asm '1: b 1b' --el 0 --core 1", "copy 1: stopped at PC"),
        ("k.S", "wait+0x"),
    ] {
        board.run(&format!("run {kernel} --timeout 3")).exits(3, "timed out").exits(3, place);
        board.run("run stores").ok().prints("L1D_CACHE_REFILL is 11 ");
    }
}

#[test]
fn ctrl_c_stops_the_kernel_and_leaves_the_board_ready() {
    let board = Board::intact();
    let mut command = board.folder.command(&format!("run --asm 'b .' --log log --port {}", board.port));
    let running = command.stderr(Stdio::piped()).spawn().unwrap();
    eventually("the kernel to start", || {
        std::fs::read_to_string(board.folder.path("log")).ok().filter(|log| log.contains("run asm"))
    });
    send(Signal::SIGINT, &running);
    Ran::from(running.wait_with_output().unwrap()).exits(130, "stopped at PC");
    board.run("run stores").ok().prints("L1D_CACHE_REFILL is 11 ");
}

#[test]
#[ignore = "is long"]
fn keys_that_are_typed_during_samples_change_no_count_and_are_not_lost_at_length() {
    let folder = Folder::new();
    folder.image();
    let (_emulator, mut input, mut output) = boot(&folder, ZEROED_RAM);
    let mut said = Vec::new();
    let mut read_until = |end: &[u8]| {
        while !said.ends_with(end) {
            assert_eq!((&mut output).take(1).read_to_end(&mut said).unwrap(), 1);
        }
    };
    read_until(b"pmc% ");
    // A quarter of a million loads, so that most of the time is spent inside the window.
    input.write_all(b"run chase size=16M cache=warm repeat=3 events=instructions,l1d_cache\r").unwrap();
    for key in b"echo typed ahead\r" {
        thread::sleep(Duration::from_millis(40));
        input.write_all(&[*key]).unwrap();
    }
    read_until(b"\ntyped ahead");
    let undisturbed = measure("run chase -p size=16M --cache warm --repeat 3 -e instructions,l1d_cache");
    assert_eq!(folder.pipe(said, "check - --format json").ok().json()["results"], undisturbed["results"]);
}

#[test]
fn a_kernel_that_masks_interrupts_has_the_board_reset_or_asks_for_it() {
    for (options, message) in [("--reset-cmd 'echo pressed >&2'", "pressed"), ("", "reset the board")] {
        let board = Board::intact();
        board.run("run stores").ok();
        let line = format!("run --asm 'msr daifset, #2; b .' --timeout 3 {options}");
        board.run(&line).exits(3, "timed out").exits(3, message);
    }
}

#[test]
fn a_reset_command_that_hangs_is_ended() {
    let (name, _board, _host) = terminal();
    run(&format!("run --port {name} --timeout 1 --reset-cmd 'sleep 600; true'"))
        .exits(3, "--reset-cmd did not finish");
}

#[test]
fn a_byte_lost_from_a_consoles_reply_is_an_error_and_a_lost_line_end_is_sent_again() {
    let mut is_first = true;
    let lose_a_line_end = Box::new(move |bytes: &mut Vec<u8>| {
        bytes.retain(|&byte| byte != b'\r' || !std::mem::take(&mut is_first));
    });
    let board = Board::new(lose_a_line_end, lose_after(b"0x0000011"));
    let console = |script: &str| board.folder.pipe(script, &format!("console --port {}", board.port));
    let read = "cat /dev/core0001/ctr00\n";
    assert_eq!(
        console(&format!("echo 0x11f71fb04cb > /dev/core0001/ctr00\n{read}"))
            .exits(3, "reply is damaged")
            .out,
        ""
    );
    console(read).ok().prints("0x0000011f71fb04cb\n");
}

/// Drops or changes about one byte in `interval`.
fn noisy(interval: u32) -> Fault {
    let mut random = 1u32;
    Box::new(move |bytes| {
        bytes.retain_mut(|byte| {
            random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let luck = (random >> 8) % (2 * interval);
            *byte ^= u8::from(luck == 0) << (random % 8);
            luck != 1
        });
    })
}

#[test]
#[ignore = "takes minutes"]
fn two_megabytes_over_a_line_that_drops_and_changes_bytes_give_the_right_kernel_at_length() {
    let board = Board::on_a_terminal(noisy(40_000), noisy(3000));
    let hash = hashing_kernel(&board.folder, &noise(2 << 20));
    // The noise may also hit the short log, which is then refused. A wrong answer would exit 1.
    let attempt = || board.run(&format!("run sum.S -e instructions --returns {hash} --baud 1500000")).status;
    assert_eq!((0..4).map(|_| attempt()).find(|status| *status != Some(3)), Some(Some(0)));
}

#[test]
fn on_a_clean_line_an_upload_is_nearly_all_payload() {
    static SENT: AtomicUsize = AtomicUsize::new(0);
    let board = Board::new(Box::new(|bytes| _ = SENT.fetch_add(bytes.len(), Relaxed)), intact());
    let hash = hashing_kernel(&board.folder, &noise(100_000));
    board.run(&format!("run sum.S -e instructions --returns {hash}")).ok();
    assert!((100_000..101_000).contains(&SENT.load(Relaxed)), "{SENT:?}");
}

#[test]
fn a_board_with_another_version_is_told_to_be_flashed_again() {
    // What the two earlier releases answer to `version`.
    for answer in ["error: no command named version", "baremeter 0.1.1 link 1"] {
        let (name, mut board, _host) = terminal();
        thread::spawn(move || {
            let mut key = [0];
            while board.read_exact(&mut key).is_ok() {
                let reply = match key {
                    [b'\r'] => format!("\r\n{answer}\r\npmc% "),
                    [0x03] => "\r\npmc% ".into(),
                    [other] => char::from(other).into(),
                };
                board.write_all(reply.as_bytes()).ok();
            }
        });
        run(&format!("run --port {name}")).exits(3, "flash it again");
    }
}

/// A pseudo-terminal's name, the end that plays the board, and the end that has that name.
pub fn terminal() -> (String, PtyMaster, File) {
    // If another test's child inherited the board's end, closing it would unplug nothing.
    let board = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
    grantpt(&board).and_then(|()| unlockpt(&board)).unwrap();
    let name = ptsname_r(&board).unwrap();
    let host = File::options().read(true).write(true).open(&name).unwrap();
    (name, board, host)
}

#[test]
fn silence_garbage_and_another_program_each_get_their_own_message() {
    for (reply, message) in [
        (&b""[..], "is silent"),
        (b"\xf8\x80\x00x\xfe\x98", "115200 is probably the wrong baud rate"),
        (b"\r\nlogin:", "its last line was \"login:\""),
    ] {
        let (name, mut board, _host) = terminal();
        thread::spawn(
            move || while board.read_exact(&mut [0]).and_then(|()| board.write_all(reply)).is_ok() {},
        );
        run(&format!("run --port {name} --timeout 1")).exits(3, message);
    }
}

#[test]
fn a_program_that_reads_the_port_without_a_lock_is_named() {
    let (name, _board, host) = terminal();
    let reader =
        Running(std::process::Command::new("cat").stdin(host).stdout(Stdio::null()).spawn().unwrap());
    run(&format!("run --port {name}"))
        .exits(3, &format!("another program has it open, cat (process {})", reader.0.id()));
}

#[test]
fn a_busy_a_missing_and_an_unplugged_port_each_get_their_own_message() {
    let (name, _board, _host) = terminal();
    let other_program = serialport::new(&name, 0).open().unwrap();
    run(&format!("run --port {name}")).exits(3, "is busy");
    drop(other_program);
    let (name, mut board, _host) = terminal();
    run("run --port /dev/ttyNONE").exits(3, "is the cable plugged in?");
    thread::spawn(move || board.read_exact(&mut [0]));
    run(&format!("run --port {name}")).exits(3, "the cable was unplugged");
}
