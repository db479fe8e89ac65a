//! The UEFI application that boots the Image, as any other boot loader would.
//!
//! It is built for the firmware's own target, so that it needs no other `core`. UEFI on AArch64 calls
//! functions in the usual way, and the host turns the ELF file into the PE file that UEFI loads.

#![cfg_attr(target_os = "none", no_std, no_main)]

#[cfg(target_os = "none")]
extern crate alloc;

#[cfg(target_os = "none")]
mod boot;
#[cfg(target_os = "none")]
#[allow(unsafe_code, reason = "the layer that calls UEFI and touches the machine")]
mod hw;

#[cfg(not(target_os = "none"))]
#[allow(clippy::print_stderr, reason = "it fails either way")]
fn main() -> std::process::ExitCode {
    eprintln!("This is a UEFI application. `cargo xtask image --board uefi -o DIR` builds it.");
    std::process::ExitCode::FAILURE
}
