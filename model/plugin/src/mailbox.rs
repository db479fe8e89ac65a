// SPDX-License-Identifier: GPL-2.0-or-later
//! Answers the monitor's questions.

use crate::{
    guest::{self, GuestRam},
    settings, stop,
};
use baremeter_model::{Ram, announce::announce};
use baremeter_monitor::{Mailbox, Question, RAM_START, mailbox_offset};
use std::{
    ffi::{c_uint, c_void},
    slice,
};

/// Where QEMU's boot stub for an Image keeps the addresses of the device tree and the entry.
const STUB_TREE: u64 = RAM_START + 0x18;
const STUB_ENTRY: u64 = RAM_START + 0x20;
/// The room that `virt` leaves for its device tree.
const TREE_ROOM: u64 = 1 << 20;
/// The first word of a device tree, as a little-endian read sees it.
const TREE_MAGIC: u32 = 0xedfe_0dd0;

pub unsafe extern "C" fn answer(vcpu: c_uint, _: *mut c_void) {
    let config = &settings().config;
    let host =
        GuestRam::get().host(config.monitor() + mailbox_offset(vcpu as usize), size_of::<Mailbox>() as u64);
    // SAFETY: the monitor has just filled this core's mailbox, and waits; it is this callback's vCPU.
    let (mailbox, core) =
        unsafe { (&mut *host.expect("the mailboxes are in RAM").cast::<Mailbox>(), guest::core(vcpu)) };
    match (mailbox.question, core) {
        (Question::Trap | Question::Fault, Some(core)) => core.trap(mailbox),
        (Question::Boot, _) => (mailbox.pc, mailbox.value) = boot(),
        (Question::Start, core) => {
            (*core, mailbox.value) = (Some(guest::new_core(vcpu)), config.profile.midr.0.into())
        }
        _ => {
            stop(format_args!("the monitor took an exception: ESR {:#x}, ELR {:#x}", mailbox.esr, mailbox.pc))
        }
    }
}

/// Announces the model in the device tree. Returns the guest's entry and the tree's address.
fn boot() -> (u64, u64) {
    let (config, ram) = (&settings().config, GuestRam::get());
    let word = |address| ram.word(address).unwrap_or(0);
    // An ELF file gets no boot stub, and a tree only if it leaves the start of RAM free.
    let (entry, tree) =
        config.entry.map_or_else(|| (word(STUB_ENTRY), word(STUB_TREE)), |entry| (entry, RAM_START));
    let Some(host) = ram.host(tree, TREE_ROOM).filter(|_| word(tree) as u32 == TREE_MAGIC) else {
        return (entry, 0);
    };
    // SAFETY: it is all RAM, and no other core has started.
    let room = unsafe { slice::from_raw_parts_mut(host, TREE_ROOM as usize) };
    let announced = announce(room, config).unwrap_or_else(|error| stop(error));
    room[..announced.len()].copy_from_slice(&announced);
    (entry, tree)
}
