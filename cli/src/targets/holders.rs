//! Finds another program that has a serial port open. Most take no lock, and each would get some of the board's bytes.
//!
//! It reads Linux's `/proc`, which shows only the processes that we may look into. Elsewhere it finds none.

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use serialport::TTYPort;
use std::{
    fs,
    os::fd::{AsRawFd, BorrowedFd},
    path::{Path, PathBuf},
    process, thread,
    time::Duration,
};

/// A process that is about to run another program has its parent's files for a moment.
const MOMENT: Duration = Duration::from_millis(200);

fn status(process: u32, field: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(field)?.trim().into()))
}

fn holds(process: u32, port: &Path) -> bool {
    let entries = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    let files: Vec<PathBuf> = entries.filter_map(|entry| fs::read_link(entry.path()).ok()).collect();
    // The maker of a pseudo-terminal, such as socat, keeps both of its ends open and is the board to us.
    let has_made_it = port.starts_with("/dev/pts") && files.iter().any(|file| file.ends_with("ptmx"));
    files.iter().any(|file| file == port) && !has_made_it
}

/// Its name and its process id. A shell or a script that has started us may hold the port, and does not count.
pub fn of(port: &Path) -> Option<(String, u32)> {
    let port = port.canonicalize().ok()?;
    let ours: Vec<u32> =
        std::iter::successors(Some(process::id()), |&own| status(own, "PPid:")?.parse().ok()).collect();
    let all =
        fs::read_dir("/proc").ok()?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let holders: Vec<u32> = all.filter(|process| !ours.contains(process) && holds(*process, &port)).collect();
    if !holders.is_empty() {
        thread::sleep(MOMENT);
    }
    let holder = holders.into_iter().find(|&process| holds(process, &port))?;
    Some((status(holder, "Name:")?, holder))
}

/// A holder that we cannot see may take the bytes that we have been woken for. A read must then come back empty, or it
/// would wait past every time-out.
#[allow(unsafe_code, reason = "the port gives only its raw descriptor")]
pub fn never_wait_for_them(port: &TTYPort) -> nix::Result<()> {
    // SAFETY: the port keeps it open for longer than this call.
    let descriptor = unsafe { BorrowedFd::borrow_raw(port.as_raw_fd()) };
    fcntl(descriptor, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map(drop)
}
