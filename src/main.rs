//! The firmware image. `hw` touches the machine and holds all `unsafe`; `app` is safe Rust on top.

#![cfg_attr(target_os = "none", no_std, no_main)]

#[cfg(target_os = "none")]
extern crate alloc;

#[cfg(target_os = "none")]
mod app;
#[cfg(target_os = "none")]
#[allow(unsafe_code, reason = "the hardware layer")]
mod hw;

// What the boot stub calls once a core has its MMU on.
#[cfg(target_os = "none")]
use app::{boot_core_main, other_core_main};

#[cfg(not(target_os = "none"))]
#[allow(clippy::print_stderr, reason = "it fails either way")]
fn main() -> std::process::ExitCode {
    eprintln!("This is bare-metal firmware. `cargo xtask run` builds it and runs it on QEMU.");
    std::process::ExitCode::FAILURE
}
