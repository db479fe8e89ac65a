// SPDX-License-Identifier: GPL-2.0-or-later
//! Answers the monitor's questions.

use crate::{
    guest::{self, GuestRam},
    settings, stop,
};
use baremeter_model::{Ram, announce::announce};
use baremeter_monitor::{Mailbox, Question, RAM_START, mailbox_offset};
use std::{
    array,
    ffi::{c_uint, c_void},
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
    let ram = GuestRam::get();
    let address = config.monitor() + mailbox_offset(vcpu as usize);
    // A copy, and checked: a guest that has gone wrong can write the monitor's RAM too.
    let words = array::from_fn(|index| ram.word(address + 8 * index as u64).unwrap_or(u64::MAX));
    let mut mailbox =
        Mailbox::from_words(words).unwrap_or_else(|| stop("the guest has overwritten the monitor's RAM"));
    // SAFETY: it is this callback's vCPU.
    let follower = unsafe { guest::follower(vcpu) };
    match (mailbox.question, follower.trace()) {
        (Question::Trap | Question::Fault, Some(trace)) => trace.trap(&mut mailbox),
        (Question::Boot, _) => boot(&mut mailbox),
        (Question::Start, _) => {
            *follower = guest::new_follower(vcpu);
            mailbox.value = config.profile.midr.into();
        }
        _ => {
            stop(format_args!("the monitor took an exception: ESR {:#x}, ELR {:#x}", mailbox.esr, mailbox.pc))
        }
    }
    ram.write(address, mailbox.to_words());
}

/// Announces the model in the device tree. Answers with the guest's entry and the tree's address.
fn boot(mailbox: &mut Mailbox) {
    let config = &settings().config;
    let ram = GuestRam::get();
    let word = |address| ram.word(address).unwrap_or(0);
    // An ELF file gets no boot stub, and a tree only if it leaves the start of RAM free.
    mailbox.pc = config.entry.unwrap_or_else(|| word(STUB_ENTRY));
    let tree = if config.entry.is_some() { RAM_START } else { word(STUB_TREE) };
    if word(tree) as u32 != TREE_MAGIC {
        mailbox.value = 0;
        return;
    }
    let room: Vec<[u8; 8]> =
        (tree..tree + TREE_ROOM).step_by(8).map(|address| word(address).to_le_bytes()).collect();
    let mut announced = announce(room.as_flattened(), config).unwrap_or_else(|error| stop(error));
    announced.resize(announced.len().next_multiple_of(8), 0);
    ram.write(tree, announced.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes)));
    mailbox.value = tree;
}
