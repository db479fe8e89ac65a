//! `flash --port` as a lab has it: a real U-Boot behind a serial server, or behind a line that misbehaves.

use crate::{harness::*, suite::INSTRUCTIONS, u_boot::power_on};
use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::net::UnixStream,
    process::{Command, Stdio},
    sync::{Arc, Mutex},
    thread,
};

/// U-Boot's console through Debian's ser2net, which accepts connections in this way.
fn behind_ser2net(folder: &Folder, accepter: &str) -> ([Running; 2], String) {
    let board = power_on(folder, "-serial pty");
    let device = folder.pseudo_terminal();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let settings = format!(
        "connection: &board\n  accepter: {accepter},127.0.0.1,{}\n  connector: serialdev,{device},115200n81,local\n  options:\n    kickolduser: true\n",
        address.port()
    );
    folder.write("ser2net.yaml", settings);
    let mut server = Command::new("/usr/sbin/ser2net");
    server
        .args(["-n", "-u", "-c", "ser2net.yaml", "-P", "pid"])
        .current_dir(folder.path(""))
        .stdin(Stdio::null())
        .stderr(Stdio::null());
    let server = Running(server.spawn().unwrap());
    eventually("ser2net", || TcpStream::connect(address).ok());
    ([server, board], address.to_string())
}

/// Flashes through the first of `dialects`, and uploads every byte value through each.
fn flash_and_measure(accepter: &str, dialects: &[&str]) -> (Folder, [Running; 2], String) {
    let folder = Folder::new();
    let (running, address) = behind_ser2net(&folder, accepter);
    let flashed = folder.measure(&format!("flash --board uboot --port {}{address}", dialects[0]));
    assert_eq!(counts(&flashed, "INST_RETIRED"), INSTRUCTIONS);
    let hash = hashing_kernel(&folder, &noise(5000));
    for dialect in dialects {
        folder.run(&format!("run sum.S -e instructions --returns {hash} --port {dialect}{address}")).ok();
    }
    (folder, running, address)
}

#[test]
#[ignore = "needs u-boot-qemu and ser2net, and is long"]
fn a_raw_server_passes_a_flash_at_length_with_u_boot_with_ser2net() {
    flash_and_measure("tcp", &["tcp:"]);
}

#[test]
fn a_telnet_server_that_ignores_rfc_2217_serves_both_telnet_and_tcp() {
    let folder = Folder::new();
    folder.image();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let options =
        "-M virt -cpu cortex-a53 -m 512 -display none -nic none -monitor none -icount 0 -kernel Image";
    let serial = format!("telnet:{address},server=on,wait=off,nodelay=on");
    let mut board = qemu();
    board.args(options.split(' ')).args(["-append", "baremeter.noautorun", "-serial", &serial]);
    let _board = Running(board.current_dir(folder.path("")).stdin(Stdio::null()).spawn().unwrap());
    eventually("QEMU", || TcpStream::connect(address).ok());
    for dialect in ["telnet", "tcp"] {
        let results =
            folder.measure(&format!("run --port {dialect}:{address} --asm 'nop; nop' -e instructions"));
        assert_eq!(counts(&results, "INST_RETIRED"), [2], "{dialect}");
    }
    folder.run(&format!("run --port rfc2217:{address}")).exits(3, "use --port telnet:");
}

#[test]
fn a_server_that_does_not_answer_in_telnet_is_named_as_raw() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    run(&format!("run --timeout 1 --port telnet:{}", silent.local_addr().unwrap()))
        .exits(3, "use --port tcp:");
}

#[test]
#[ignore = "needs u-boot-qemu and ser2net, and is long"]
fn a_telnet_server_passes_a_flash_at_length_with_u_boot_with_ser2net() {
    let (folder, _running, address) = flash_and_measure("telnet,tcp", &["telnet:", "tcp:"]);
    folder.run(&format!("run --port rfc2217:{address}")).exits(3, "use --port telnet:");
}

#[test]
#[ignore = "needs u-boot-qemu and ser2net, and is long"]
fn an_rfc_2217_server_passes_a_flash_at_length_with_u_boot_with_ser2net() {
    let (folder, _running, address) =
        flash_and_measure("telnet(rfc2217),tcp", &["rfc2217:", "RFC2217://", "telnet:", "tcp:"]);
    folder.run(&format!("run stores --port rfc2217:{address} --baud 921600")).ok();
}

/// Serves U-Boot's console, with what is typed passed through `filter`. That also sees what U-Boot has
/// said. The board starts when the first client has come.
fn behind_filter(
    folder: &Folder,
    mut filter: impl FnMut(u8, &[u8]) -> bool + Send + 'static,
) -> (Running, String) {
    let board = power_on(folder, "-serial unix:uart,server=on,wait=on");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let uart = folder.path("uart");
    let address = listener.local_addr().unwrap();
    eventually("QEMU's socket", || fs::metadata(&uart).ok());
    thread::spawn(move || {
        let client = listener.accept().unwrap().0;
        let uart = eventually("QEMU", || UnixStream::connect(&uart).ok());
        client.set_nodelay(true).unwrap();
        let said = Arc::new(Mutex::new(Vec::new()));
        let mut buffer = [0; 4096];
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut buffer = [0; 4096];
                while let Ok(count @ 1..) = (&uart).read(&mut buffer) {
                    said.lock().unwrap().extend(&buffer[..count]);
                    (&client).write_all(&buffer[..count]).ok();
                }
            });
            while let Ok(count @ 1..) = (&client).read(&mut buffer) {
                let passed: Vec<u8> = buffer[..count]
                    .iter()
                    .copied()
                    .filter(|&key| filter(key, &said.lock().unwrap()))
                    .collect();
                (&uart).write_all(&passed).ok();
            }
        });
    });
    (board, format!("tcp:{address}"))
}

/// Debian's U-Boot takes any key. This lets none through until `stop` has been typed during the countdown.
fn only_stopped_by(stop: &'static [u8]) -> impl FnMut(u8, &[u8]) -> bool {
    let mut typed = Vec::new();
    let mut is_stopped = false;
    move |key, said| {
        if !is_stopped {
            let line = said.rsplit(|&byte| byte == b'\n').next().unwrap();
            typed.push(key);
            is_stopped = line.starts_with(b"Hit any key") && typed.ends_with(stop);
        }
        is_stopped
    }
}

#[test]
#[ignore = "needs u-boot-qemu, and is long"]
fn a_countdown_that_only_one_key_stops_is_stopped_at_length_with_u_boot() {
    for (stop, option) in [(&b" "[..], ""), (b"sesame", "--stop-key sesame")] {
        let folder = Folder::new();
        let (_board, port) = behind_filter(&folder, only_stopped_by(stop));
        let flashed = folder.measure(&format!("flash --board uboot --port {port} {option}"));
        assert_eq!(counts(&flashed, "INST_RETIRED"), INSTRUCTIONS);
    }
}

#[test]
#[ignore = "needs u-boot-qemu, and is long"]
fn a_lost_line_end_is_typed_again_at_length_with_u_boot() {
    let folder = Folder::new();
    let mut is_first = true;
    let (_board, port) = behind_filter(&folder, move |key, _| key != b'\r' || !std::mem::take(&mut is_first));
    assert_eq!(
        counts(&folder.measure(&format!("flash --board uboot --port {port}")), "INST_RETIRED"),
        INSTRUCTIONS
    );
}
