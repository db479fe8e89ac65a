//! What the monitor and the plugin agree on: a mailbox for each core, and a marker instruction.
//!
//! The monitor fills its core's mailbox and executes the marker. The plugin's callback on that
//! instruction reads the mailbox and writes the answer into it before the next one runs.

#![no_std]

/// Where RAM starts on QEMU's `virt`.
pub const RAM_START: u64 = 0x4000_0000;
/// The RAM that the monitor takes from the top, and hides from the guest.
pub const SIZE: u64 = 2 << 20;
/// The most cores, which is also the limit of `virt`'s default interrupt controller.
pub const MAX_CORES: usize = 8;
/// `hint #0x7f`, which does nothing on any core.
pub const MARKER: u32 = 0xd503_2fff;

/// Where a core's mailbox is in the monitor's RAM. Its stack ends there.
pub const fn mailbox_offset(core: usize) -> u64 {
    (core as u64 + 2) << 16
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u64)]
pub enum Question {
    /// The machine has been reset. The answer is the guest's entry in `pc` and its `x0` in `value`.
    #[default]
    Boot,
    /// This core is about to enter the guest. The answer is its MIDR_EL1 in `value`.
    Start,
    /// The guest trapped at `pc`. `value` is the instruction's register; for an ID register, QEMU's value.
    Trap,
    /// As `Trap`, but the instruction faults, so it has no effect.
    Fault,
    /// The monitor itself took an exception.
    Crash,
}

/// What the monitor does with a trapped instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u64)]
pub enum Action {
    /// Carry it out, with `value` as what it reads.
    #[default]
    Complete,
    /// Let the guest execute it again, once it has had the chance to take the interrupt.
    Retry,
    /// Raise the exception `esr` in the guest.
    Raise,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Mailbox {
    pub question: Question,
    pub action: Action,
    pub esr: u64,
    pub pc: u64,
    pub spsr: u64,
    pub vbar: u64,
    pub value: u64,
    /// The level of the overflow interrupt: what it is, and in the answer what it should be.
    pub interrupt: bool,
}
