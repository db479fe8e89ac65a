//! Boots the firmware through U-Boot's prompt: `loadx`, `crc32`, `booti`. Nothing is stored on the board.

use super::{Board, xmodem};
use crate::targets::Link;
use anyhow::{Context, Result, bail, ensure};
use baremeter_protocol::{
    command::PROMPT,
    editor::CANCEL,
    wire::{BANNER, CRC32},
};
use indicatif::{ProgressBar, ProgressStyle};
use memchr::memmem;
use std::time::{Duration, Instant};

const MOMENT: Duration = Duration::from_millis(150);
/// What stops the countdown in U-Boot's own configurations, besides Ctrl-C. Most take any key.
const USUAL_STOP_KEYS: [&str; 7] = [" ", "\x1b\x1b", "s", "x", ".l", "123", "noautoboot"];
/// A countdown that waits for certain keys reads one in this time.
const TIME_PER_KEY: Duration = Duration::from_millis(12);
/// What the shell prints for Ctrl-C.
const INTERRUPTED: &str = "<INTERRUPT>";
const ATTEMPTS: usize = 4;
/// The variables that may hold a free address, best first.
const LOAD_ADDRESSES: [&str; 2] = ["kernel_addr_r", "loadaddr"];

struct UBoot<'a> {
    link: &'a mut Link,
    /// Vendors change it, so it is learnt: it is what each Ctrl-C brings.
    prompt: Vec<u8>,
    timeout: Duration,
}

fn last_line(received: &[u8]) -> &[u8] {
    received.rsplit(|&byte| byte == b'\n' || byte == b'\r').next().unwrap_or_default()
}

fn holds(received: &[u8], text: &str) -> bool {
    memmem::find(received, text.as_bytes()).is_some()
}

impl<'a> UBoot<'a> {
    /// Types Ctrl-C, and returns the prompt if that is how U-Boot's shell answers it.
    fn cancel_line(link: &mut Link) -> Result<Option<Vec<u8>>> {
        let before = link.received.len();
        link.send(&[CANCEL])?;
        link.settle(MOMENT, 2 * MOMENT)?;
        let reply = &link.received[before..];
        let prompt = last_line(&link.received);
        Ok((holds(reply, INTERRUPTED) && !prompt.is_empty() && !holds(prompt, INTERRUPTED))
            .then(|| prompt.into()))
    }

    /// Stops the countdown or finds the prompt. It never types Enter, which would repeat a command.
    fn interrupt(link: &'a mut Link, stop_key: Option<&str>, timeout: Duration) -> Result<Self> {
        let started = Instant::now();
        let mut has_nudged = false;
        while started.elapsed() < timeout {
            for key in stop_key.as_ref().map_or(&USUAL_STOP_KEYS[..], std::slice::from_ref) {
                link.send(key.as_bytes())?;
                link.wait(TIME_PER_KEY * key.len() as u32, |_| false)?;
            }
            // Twice, since the first answer may have ended in the middle of something else.
            if let Some(prompt) = Self::cancel_line(link)?
                && Self::cancel_line(link)?.as_ref() == Some(&prompt)
            {
                return Ok(Self { link, prompt, timeout });
            }
            let is_ours = last_line(&link.received) == PROMPT.as_bytes();
            if !has_nudged && (is_ours || started.elapsed() > Duration::from_secs(2)) {
                has_nudged = true;
                if !link.reset(timeout)? {
                    if is_ours && link.type_text("reboot", timeout)? {
                        link.send(b"\r")?;
                    }
                    tell!("Waiting for U-Boot; reset the board if it does not start by itself.");
                }
            }
        }
        let cure =
            "reset the board while this command waits, and give --stop-key if its countdown wants another";
        Err(link.diagnose("U-Boot", cure))
    }

    /// Types a line and ends it, until its echo shows that all of it has arrived.
    fn start(&mut self, line: &str) -> Result<()> {
        for _ in 0..ATTEMPTS {
            self.link.received.clear();
            if self.link.type_text(line, self.timeout)? && self.link.end_line(self.timeout)? {
                return Ok(());
            }
            Self::cancel_line(self.link)?;
        }
        bail!("the line loses or changes characters: U-Boot's echo of `{line}` was wrong {ATTEMPTS} times")
    }

    /// What U-Boot says until `done` or its prompt.
    fn wait(&mut self, what: &str, done: impl Fn(&[u8]) -> bool) -> Result<String> {
        let finished =
            self.link.wait(self.timeout, |received| done(received) || last_line(received) == self.prompt)?;
        let said = String::from_utf8_lossy(
            self.link.received.strip_suffix(&*self.prompt).unwrap_or(&self.link.received),
        );
        ensure!(
            finished,
            "timed out waiting for {what}; the board's last words were {:?}",
            said.trim().lines().last().unwrap_or_default()
        );
        Ok(said.trim().replace('\r', ""))
    }

    fn command(&mut self, line: &str) -> Result<String> {
        self.start(line)?;
        self.wait(line, |_| false)
    }

    /// The first of these variables that holds an address.
    fn address(&mut self, variables: &[&str]) -> Result<u64> {
        for variable in variables {
            let printed = self.command(&format!("printenv {variable}"))?;
            if let Some(address) = printed
                .split_once('=')
                .and_then(|(_, hex)| u64::from_str_radix(hex.trim_start_matches("0x"), 16).ok())
            {
                return Ok(address);
            }
        }
        bail!("U-Boot has no {}; set it with setenv", variables.join(" or "))
    }

    fn upload(&mut self, address: u64, image: &[u8]) -> Result<()> {
        self.start(&format!("loadx {address:x}"))?;
        let said = self.wait("loadx", |received| {
            holds(received, "Ready for") && last_line(received).contains(&xmodem::START)
        })?;
        ensure!(
            said.contains("Ready for"),
            "this U-Boot cannot receive over serial ({said}); use `flash --to` on its boot partition"
        );
        let bar = ProgressBar::new(image.len() as u64)
            .with_style(ProgressStyle::with_template("Uploading {wide_bar} {bytes}/{total_bytes} {eta}")?);
        xmodem::send(self.link, image, |bytes| bar.inc(bytes))?;
        bar.finish_and_clear();
        self.wait("the end of the upload", |_| false)?;
        let said = self.command(&format!("crc32 {address:x} {:x}", image.len()))?;
        // Not every U-Boot has the command; each block had its own CRC.
        ensure!(
            !said.contains("==>") || said.ends_with(&format!("{:08x}", CRC32.checksum(image))),
            "the upload was damaged: {said}"
        );
        Ok(())
    }
}

/// Returns once the firmware has started to speak.
pub fn boot(
    link: &mut Link,
    board: &Board,
    image: &[u8],
    arguments: Option<&str>,
    stop_key: Option<&str>,
    timeout: Duration,
) -> Result<()> {
    let mut u_boot = UBoot::interrupt(link, stop_key, timeout)?;
    let address = u_boot.address(&LOAD_ADDRESSES)?;
    let tree = u_boot.address(&[board.u_boot_tree.as_deref().unwrap_or("fdtcontroladdr")])?;
    tell!("Found U-Boot; uploading {} KiB to {address:#x}.", image.len() / 1024);
    u_boot.upload(address, image).context("the upload failed")?;
    if let Some(arguments) = arguments {
        u_boot.command(&format!("setenv bootargs {arguments}"))?;
    }
    u_boot.start(&format!("booti {address:x} - {tree:x}"))?;
    let said = u_boot
        .wait("the firmware to start (is its console the right one?)", |received| holds(received, BANNER))?;
    ensure!(said.contains(BANNER), "U-Boot did not boot the firmware: {said}");
    Ok(())
}
