//! The boot arguments that are ours. The rest belong to Linux, whose card this may be.

use super::Uart;
use alloc::vec::Vec;
use baremeter_protocol::{fdt::Fdt, input::BadInput};

/// Keeps the firmware from running the suite at boot.
pub const NO_AUTORUN: &str = "baremeter.noautorun";
/// Promises that an emulator or a debugger answers the semihosting exit call.
pub const SEMIHOSTING: &str = "baremeter.semihosting";
/// Promises that all RAM above the firmware holds zeros, as that of a new emulator does.
pub const ZEROED_RAM: &str = "baremeter.zeroedram";
/// Says that the firmware is a guest of KVM.
pub const KVM: &str = "baremeter.kvm";
const CONSOLE: &str = "baremeter.console";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Takes the place of the tree's `stdout-path`.
    pub console: Option<Uart>,
    pub no_autorun: bool,
    pub semihosting: bool,
    pub zeroed_ram: bool,
    pub kvm: bool,
    /// Our arguments that could not be read, to be shown once there is a console.
    pub errors: Vec<BadInput>,
}

impl Options {
    pub fn of(fdt: Fdt) -> Self {
        Self::parse(fdt.root().child("chosen").and_then(|chosen| chosen.text("bootargs")).unwrap_or_default())
    }

    pub fn parse(arguments: &str) -> Self {
        let mut options = Self::default();
        for word in arguments.split_ascii_whitespace().filter(|word| word.starts_with("baremeter.")) {
            match word.split_once('=').unwrap_or((word, "")) {
                (NO_AUTORUN, "") => options.no_autorun = true,
                (SEMIHOSTING, "") => options.semihosting = true,
                (ZEROED_RAM, "") => options.zeroed_ram = true,
                (KVM, "") => options.kvm = true,
                (CONSOLE, uart) => match uart.parse() {
                    Ok(uart) => options.console = Some(uart),
                    Err(error) => options.errors.push(bad!("{CONSOLE}: {error}")),
                },
                _ => options.errors.push(BadInput::unknown(
                    "boot argument",
                    word,
                    [NO_AUTORUN, SEMIHOSTING, ZEROED_RAM, KVM, CONSOLE],
                )),
            }
        }
        options
    }
}
