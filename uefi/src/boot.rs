//! The steps of a boot. All that can fail comes before boot services end, while there is a way back.

use crate::hw::{
    handover::{self, Placement},
    services::{BootServices, Refused},
};
use alloc::format;
use baremeter_uefi::{
    arguments,
    machine::{self, Machine},
    memory,
};
use core::convert::Infallible;

/// A boot manager clears the screen as soon as it is back.
const SECONDS_TO_READ: usize = 10;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Machine(#[from] machine::Error),
    #[error(transparent)]
    Uefi(#[from] Refused),
}

fn boot(uefi: &BootServices) -> Result<Infallible, Error> {
    // Load options come last, and so override what `flash --append` has stored.
    let arguments =
        format!("{} {}", handover::stored_arguments(), arguments::in_load_options(uefi.load_options()));
    let machine = Machine::find(&uefi.tables()?, uefi.offered(), &arguments, handover::affinity())?;
    // Whoever watches a screen sees nothing after this.
    uefi.say(format_args!("baremeter: {machine}"));
    let placement = Placement::new(uefi)?;
    let ended = uefi.end()?;
    placement.enter(&machine.tree(&memory::free_ram(&ended.memory_map)), &ended)
}

/// Returns only if the Image cannot be booted, and has then said why.
pub fn boot_or_explain(uefi: &BootServices) {
    let Err(error) = boot(uefi);
    uefi.say(format_args!("baremeter: error: {error}"));
    uefi.say(format_args!("Returning to UEFI in {SECONDS_TO_READ} seconds, or at any key."));
    uefi.wait_for_key(SECONDS_TO_READ);
}
