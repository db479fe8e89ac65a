// SPDX-License-Identifier: GPL-2.0-or-later
//! Puts callbacks on the instructions of each block that QEMU translates.

use crate::{
    guest::{self, GuestRam},
    idle, mailbox, old_registers, registers, settings,
};
use baremeter_model::trace::{self, Access, Direction, Finding, Segment, Signal};
use baremeter_monitor::MARKER;
use qemu_plugin_sys::{
    qemu_plugin_cb_flags::{QEMU_PLUGIN_CB_NO_REGS, QEMU_PLUGIN_CB_R_REGS},
    qemu_plugin_mem_rw::QEMU_PLUGIN_MEM_RW,
    *,
};
use std::{
    collections::HashSet,
    ffi::{c_uint, c_void},
    ptr,
    sync::{
        LazyLock, Mutex,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

/// Callbacks point at segments for as long as QEMU likes, so they are never freed. Sharing equal
/// ones keeps memory from growing when the same code is translated again.
fn intern(segment: Segment) -> &'static Segment {
    static SEGMENTS: LazyLock<Mutex<HashSet<&Segment>>> = LazyLock::new(Mutex::default);
    let mut segments = SEGMENTS.lock().expect("no panic is survived");
    segments.get(&segment).copied().unwrap_or_else(|| {
        let segment = &*Box::leak(Box::new(segment));
        segments.insert(segment);
        segment
    })
}

type Callback = unsafe extern "C" fn(c_uint, *mut c_void);

/// An instruction of the block that is being translated.
#[derive(Clone, Copy)]
struct Instruction(*mut qemu_plugin_insn);

impl Instruction {
    /// Null if the code is in a device.
    fn host(self) -> *const u32 {
        // SAFETY: an `Instruction` exists only while QEMU translates its block.
        unsafe { qemu_plugin_insn_haddr(self.0) }.cast()
    }

    /// Read from RAM, since the API's own call for this changed in version 3.
    fn opcode(self) -> u32 {
        let host = Some(self.host()).filter(|host| !host.is_null() && host.is_aligned());
        // SAFETY: it is aligned, and in the same page as the instruction that QEMU has just read.
        host.map_or(0, |host| u32::from_le(unsafe { AtomicU32::from_ptr(host.cast_mut()) }.load(Relaxed)))
    }

    /// Every A64 instruction is an aligned word, and most Thumb code is not.
    fn is_thumb(self) -> bool {
        // SAFETY: as for `host`.
        unsafe { qemu_plugin_insn_size(self.0) != 4 || !qemu_plugin_insn_vaddr(self.0).is_multiple_of(4) }
    }

    fn call_before(self, callback: Callback, flags: qemu_plugin_cb_flags, argument: *const c_void) {
        // SAFETY: as for `host`.
        unsafe { qemu_plugin_register_vcpu_insn_exec_cb(self.0, Some(callback), flags, argument.cast_mut()) };
    }

    fn before(self, callback: Callback, argument: *const c_void) {
        self.call_before(callback, QEMU_PLUGIN_CB_NO_REGS, argument);
    }

    fn before_segment(self, segment: &'static Segment, is_late: bool) {
        let argument = ptr::from_ref(segment).cast();
        match settings().config.hints.data {
            None if is_late => self.before(on_segment_late, argument),
            None => self.before(on_segment, argument),
            Some(_) => self.call_before(on_segment_with_registers, QEMU_PLUGIN_CB_R_REGS, argument),
        }
    }

    fn before_with_registers(self) {
        // SAFETY: as for `host`.
        let argument = unsafe { qemu_plugin_insn_vaddr(self.0) } << 32 | u64::from(self.opcode());
        let argument = ptr::without_provenance(argument as usize);
        self.call_before(on_access_by_registers, QEMU_PLUGIN_CB_R_REGS, argument);
    }

    fn after_access(self, access: Access, is_late: bool) {
        let callback = match (access.size(), access.direction()) {
            (1.., Direction::Load) if is_late => on_plain_access_late::<false>,
            (1.., Direction::Store) if is_late => on_plain_access_late::<true>,
            (1.., Direction::Load) => on_plain_access::<false>,
            (1.., Direction::Store) => on_plain_access::<true>,
            _ => on_access,
        };
        let argument = ptr::without_provenance_mut(access.0 as usize);
        // SAFETY: as for `host`.
        unsafe {
            qemu_plugin_register_vcpu_mem_cb(
                self.0,
                Some(callback),
                QEMU_PLUGIN_CB_NO_REGS,
                QEMU_PLUGIN_MEM_RW,
                argument,
            );
        };
    }
}

/// # Safety
/// `block` is the one that QEMU is translating.
pub unsafe fn on_translation(block: *mut qemu_plugin_tb) {
    // SAFETY: QEMU passes a block, which has at least one instruction.
    let (start, instructions): (u64, Vec<Instruction>) = unsafe {
        let each = (0..qemu_plugin_tb_n_insns(block))
            .map(|index| Instruction(qemu_plugin_tb_get_insn(block, index)));
        (qemu_plugin_tb_vaddr(block), each.collect())
    };
    if instructions.iter().any(|instruction| instruction.is_thumb()) {
        return guest::report(Finding::AArch32);
    }
    let opcodes: Vec<u32> = instructions.iter().map(|instruction| instruction.opcode()).collect();
    let host = instructions[0].host().addr();
    let in_monitor = GuestRam::locate(start, host).is_monitor(host);
    for (instruction, &opcode) in instructions.iter().zip(&opcodes) {
        match trace::signal(opcode) {
            Some(Signal::WaitForEvent) => instruction.before(idle::wait, ptr::null()),
            Some(Signal::SendEvent) => instruction.before(idle::wake_all, ptr::null()),
            Some(Signal::SendEventLocally) => instruction.before(idle::wake_self, ptr::null()),
            None if in_monitor && opcode == MARKER => instruction.before(mailbox::answer, ptr::null()),
            None => {}
        }
    }
    if !in_monitor && settings().config.ignore_from.is_none_or(|ignored| start < ignored) {
        let is_late = trace::may_follow_late(&settings().config, start);
        for (instruction, hooks) in
            instructions.iter().zip(trace::decode_block(start, &opcodes, settings().has_api_2))
        {
            if let Some(segment) = hooks.segment {
                instruction.before_segment(intern(segment), is_late);
            }
            if hooks.needs_registers {
                instruction.before_with_registers();
            }
            if let Some(access) = hooks.access {
                if access.needs_look_before(&settings().config) {
                    instruction.before(before_access, ptr::without_provenance(access.0 as usize));
                }
                instruction.after_access(access, is_late);
            }
        }
    }
}

unsafe extern "C" fn on_segment(vcpu: c_uint, segment: *mut c_void) {
    // SAFETY: it is this callback's vCPU, and the argument came from `intern`.
    if let (Some(trace), segment) = unsafe { (guest::trace(vcpu), &*segment.cast()) } {
        trace.enter(segment);
    }
}

unsafe extern "C" fn on_segment_late(vcpu: c_uint, segment: *mut c_void) {
    // SAFETY: as for `on_segment`.
    unsafe { guest::follower(vcpu).enter_late(&*segment.cast()) };
}

unsafe extern "C" fn on_segment_with_registers(vcpu: c_uint, segment: *mut c_void) {
    // SAFETY: as for `on_segment`. The callback has asked to read registers, and neither reader outlives it.
    unsafe {
        on_segment(vcpu, segment);
        let Some(trace) = guest::trace(vcpu) else { return };
        if settings().has_api_2 {
            trace.look_at_registers(&*segment.cast(), &registers::OfThisCallback::new());
        } else if let Some(registers) = old_registers::OfVcpu::new(vcpu) {
            trace.look_at_registers(&*segment.cast(), &registers);
        }
    }
}

unsafe extern "C" fn before_access(vcpu: c_uint, access: *mut c_void) {
    // SAFETY: it is this callback's vCPU.
    if let Some(trace) = unsafe { guest::trace(vcpu) } {
        trace.before_access(Access(access.addr() as u64));
    }
}

unsafe extern "C" fn on_plain_access<const IS_STORE: bool>(
    vcpu: c_uint,
    _: qemu_plugin_meminfo_t,
    address: u64,
    access: *mut c_void,
) {
    // SAFETY: it is this callback's vCPU.
    if let Some(trace) = unsafe { guest::trace(vcpu) } {
        trace.plain_access::<IS_STORE>(Access(access.addr() as u64), address);
    }
}

unsafe extern "C" fn on_plain_access_late<const IS_STORE: bool>(
    vcpu: c_uint,
    _: qemu_plugin_meminfo_t,
    address: u64,
    access: *mut c_void,
) {
    // SAFETY: it is this callback's vCPU.
    unsafe { guest::follower(vcpu) }.plain_access_late::<IS_STORE>(Access(access.addr() as u64), address);
}

unsafe extern "C" fn on_access(vcpu: c_uint, info: qemu_plugin_meminfo_t, address: u64, access: *mut c_void) {
    // SAFETY: it is this callback's vCPU, and `info` is QEMU's own.
    let (follower, shift) = unsafe { (guest::follower(vcpu), qemu_plugin_mem_size_shift(info)) };
    follower.access(Access(access.addr() as u64), address, 1 << shift);
}

/// The argument has the low half of the instruction's address, above the instruction.
unsafe extern "C" fn on_access_by_registers(vcpu: c_uint, argument: *mut c_void) {
    // SAFETY: it is this callback's vCPU.
    if let Some(trace) = unsafe { guest::trace(vcpu) } {
        // SAFETY: `before_with_registers` has asked to read registers, and this does not outlive the callback.
        let registers = unsafe { registers::OfThisCallback::new() };
        trace.access_by_registers(argument.addr() as u32, (argument.addr() >> 32) as u32, &registers);
    }
}
