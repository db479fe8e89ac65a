//! The measured window: prepares the caches, calls a kernel with the counters on, and survives it.
//!
//! From the first maintenance instruction to the end of counting the harness touches no data.
//! So the kernel's arguments come from generated code, and the harness keeps nothing in registers:
//! its state is on SP_EL1, which a kernel does not use.

use super::{
    callee::Callee,
    cores, cpu, generated, gic,
    group::GroupMember,
    kernel_space::KernelSpace,
    keys::CancelWatch,
    memory, model,
    overflow::OverflowHandler,
    registers,
    snapshot::{SharedMemory, with_snapshot},
    vectors,
};
use aarch64_cpu::registers::*;
use alloc::vec::Vec;
use baremeter_firmware::measure::unwind::Interrupted;
use baremeter_kernels::layout::{self, Span};
use baremeter_pmu::driver::{Counter, Register, Registers, SystemRegisters};
use baremeter_protocol::{
    fault::{self, Fault, SystemAccess},
    geometry::Cache,
    hypercall::Pace,
    plan::El,
    program::Arguments,
};
use core::{arch::global_asm, mem::offset_of};
use tock_registers::register_bitfields;

/// In SPSR_EL1: EL1 may not touch the memory of EL0, which all of a kernel's memory is.
const SPSR_PAN: u64 = 1 << 22;
/// SPSR_EL1 for each level, with only SError unmasked.
const AT_EL0: u64 = SPSR_EL1::D::Masked.value | SPSR_EL1::I::Masked.value | SPSR_EL1::F::Masked.value;
const AT_EL1: u64 = AT_EL0 | SPSR_EL1::M::EL1h.value;
const DAIF: u64 = AT_EL0 | SPSR_EL1::A::Masked.value;
/// The bit above a PSTATE that has `window.s` call from the baselines' site.
const SITE_BIT: u32 = 32;

/// The most levels that CLIDR_EL1 describes.
const MAX_LEVELS: usize = 7;

register_bitfields! {u64,
    /// How to clean and invalidate one cache by set and way. It fits one register, so that `window.s`
    /// reads no memory between two caches.
    SWEEP [
        LEVEL OFFSET(1) NUMBITS(3) [],
        SET_SHIFT OFFSET(4) NUMBITS(6) [],
        WAY_SHIFT OFFSET(10) NUMBITS(6) [],
        WAYS OFFSET(16) NUMBITS(22) [],
        SETS OFFSET(38) NUMBITS(26) [],
    ]
}

/// One for each of the caches, which are those from L1 on, and then zeros.
fn sweeps(caches: &[Cache]) -> [u64; MAX_LEVELS] {
    let mut sweeps = [0; MAX_LEVELS];
    for (level, (sweep, cache)) in (0..).zip(sweeps.iter_mut().zip(caches)) {
        let steps =
            SWEEP::SET_SHIFT.val(cache.line.ilog2().into()) + SWEEP::WAY_SHIFT.val(cache.way_shift().into());
        *sweep =
            (SWEEP::LEVEL.val(level) + steps + SWEEP::WAYS.val(cache.ways) + SWEEP::SETS.val(cache.sets()))
                .value;
    }
    sweeps
}

#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// Cleaned and invalidated by address first, with the harness's own data; then `sweeps`, the caches
    /// from L1 on, by set and way; then the TLB and L1I. With no spans, only the last two are emptied.
    pub spans: &'a [Span],
    pub sweeps: &'a [Cache],
    pub callee: Callee,
    /// It is called through a branch that never goes to a kernel.
    pub is_baseline: bool,
    /// Called after that, uncounted and with the callee's arguments, before each call of the callee.
    pub setup: Option<Callee>,
    /// Calls with the counters stopped, before the one that counts.
    pub warmups: u16,
    pub el: El,
    /// PMCR_EL0 while it is counted.
    pub control: u64,
    /// The counters whose trapped reads at EL0 are answered.
    pub readable: u64,
    /// The group that makes this call together. Its cores wait at a barrier before each call, and after the last.
    pub member: Option<GroupMember<'a>>,
}

impl Call<'_> {
    /// One call at EL1, which cleans nothing and counts nothing.
    pub fn plain(callee: Callee) -> Self {
        Self {
            spans: &[],
            sweeps: &[],
            callee,
            is_baseline: false,
            setup: None,
            warmups: 0,
            el: El::Os,
            control: 0,
            readable: 0,
            member: None,
        }
    }
}

/// What `window.s` reads, and then what [`answer_trap`] and [`answer_interrupt`] need.
#[repr(C)]
struct Frame<'a, 'b, 'c> {
    spans: *const Span,
    span_count: usize,
    sweeps: [u64; MAX_LEVELS],
    warmups: u64,
    user: u64,
    pstate: u64,
    ranks: u64,
    kernel_pstate: u64,
    /// The barrier before the cleaning, and the one after the counted call.
    barriers: [u64; 2],
    shortcut: u64,
    readable: u64,
    member: Option<GroupMember<'a>>,
    memory: &'a SharedMemory<'b>,
    keys: Option<&'a mut CancelWatch>,
    on_overflow: Option<&'a mut OverflowHandler<'c>>,
}

#[repr(C)]
pub struct Returned {
    /// The kernel's `x0`; after a fault, its address.
    pub value: u64,
    /// PMCR_EL0 as the kernel left it; all ones after a fault.
    pub control: u64,
}

global_asm!(
    include_str!("window.s"),
    GENERATED = const layout::GENERATED,
    STUBS = const layout::BUILT_IN,
    AT_EL1 = const AT_EL1,
    DAIF = const DAIF,
    SITE_BIT = const SITE_BIT,
    TO_EMPTY_CACHES = const model::TO_EMPTY_CACHES,
    SPANS = const offset_of!(Frame, spans),
    SWEEPS = const offset_of!(Frame, sweeps),
    WARMUPS = const offset_of!(Frame, warmups),
    PSTATE = const offset_of!(Frame, pstate),
    RANKS = const offset_of!(Frame, ranks),
    BARRIERS = const offset_of!(Frame, barriers),
    SHORTCUT = const offset_of!(Frame, shortcut),
    answer = sym answer_trap,
    answer_interrupt = sym answer_interrupt,
);

unsafe extern "C" {
    /// The argument is a `Frame`.
    fn window(frame: *mut ()) -> Returned;
}

/// Writes the code that gives `window.s` and the callee their registers.
fn generate(call: &Call, pstate: u64, space: &mut KernelSpace) {
    let ours = [
        (9, layout::stack_of(call.member.map_or(0, |member| member.rank)).end),
        (10, call.control),
        (11, call.setup.map_or(0, |setup| setup.entry)),
        (12, call.member.map_or(0, |member| member.barrier(Pace::InStep))),
        (13, call.member.map_or(0, |member| member.ranks() as u64)),
        (16, call.callee.entry),
        (17, pstate | u64::from(call.is_baseline) << SITE_BIT),
    ];
    let Arguments { general, floats } = call.callee.arguments;
    let code = generated::setting(floats, (0..).zip(general).chain(ours), call.callee.inline);
    space.write_generated(
        call.member.map_or(layout::GENERATED, |member| generated::copy_for(member.rank).start),
        &code,
    );
    if let Some(member) = call.member.filter(|member| member.rank == 0) {
        space.write_generated(layout::GENERATED, &generated::branch_by_core(member.affinities()));
    }
}

/// Makes the call. `keys` takes what is typed during it, and ends it for Ctrl-C.
pub fn call(call: Call, memory: &SharedMemory, keys: Option<&mut CancelWatch>) -> Result<Returned, Fault> {
    call_sampled(call, memory, keys, None)
}

/// The same, with a handler for the PMU's interrupt.
pub fn call_sampled(
    call: Call,
    memory: &SharedMemory,
    mut keys: Option<&mut CancelWatch>,
    on_overflow: Option<&mut OverflowHandler>,
) -> Result<Returned, Fault> {
    let store_bypass = cpu::store_bypass();
    let takes_interrupts = keys.as_mut().is_some_and(|keys| keys.poll()) || on_overflow.is_some();
    let unmasked = if takes_interrupts { SPSR_EL1::I::Masked.value } else { 0 };
    if keys.as_ref().is_some_and(|keys| keys.is_cancelled) {
        return Err(Fault { esr: fault::IRQ, elr: call.callee.entry, far: 0 });
    }
    let kernel_pstate = AT_EL0 & !unmasked | store_bypass;
    generate(&call, kernel_pstate, memory.lock().space);
    let mut spans = Vec::with_capacity(call.spans.len() + 5); // First, so that the heap is measured with it.
    if !call.spans.is_empty() {
        spans.extend(
            call.spans
                .iter()
                .copied()
                .chain(memory::harness_data().map(Span::covering))
                .chain(cores::waiting_stack())
                .chain([cpu::live_stack()]),
        );
    }
    let mut frame = Frame {
        spans: spans.as_ptr(),
        span_count: spans.len(),
        sweeps: sweeps(call.sweeps),
        warmups: call.warmups.into(),
        user: (call.el == El::User).into(),
        pstate: AT_EL1 | store_bypass,
        ranks: call.member.map_or(0, |member| member.ranks() as u64),
        kernel_pstate,
        barriers: [Pace::OneByOne, Pace::Free]
            .map(|pace| call.member.map_or(0, |member| member.barrier(pace))),
        shortcut: model::first_shortcut(),
        readable: call.readable,
        member: call.member,
        memory,
        keys,
        on_overflow,
    };
    registers::clear_vector_state();
    let controls = cpu::Controls::save();
    // SAFETY: the window restores every callee-saved register from its own stack, fault or no fault.
    // Cleaning loses no data. A `Callee` uses only the kernels' memory, which `memory` has borrowed.
    let returned = unsafe { window((&raw mut frame).cast()) };
    controls.restore();
    match returned.control {
        u64::MAX => Err(Fault { elr: returned.value, ..vectors::last_fault() }),
        _ => Ok(returned),
    }
}

/// Answers a kernel's exception if it can, so that the kernel goes on. `false` makes it a fault.
extern "C" fn answer_trap(registers: &mut [u64; 32], frame: &mut Frame) -> bool {
    let mut fault = vectors::last_fault();
    // With the lock, no other core can stop the group and withdraw the code before it has been read.
    let memory = frame.memory.lock();
    if frame.member.is_some_and(GroupMember::is_stopped) {
        return false;
    }
    if fault.is_undefined_instruction() && SPSR_EL1.matches_all(SPSR_EL1::M::EL0t) {
        // SAFETY: EL0 has just fetched it, and EL1 may read all that EL0 may execute.
        let instruction = unsafe { (fault.elr as *const u32).read_volatile() };
        if let Some(esr) = fault::pmu_access_syndrome(instruction) {
            fault.esr = esr;
            ESR_EL1.set(esr);
        }
    }
    drop(memory);
    let Some(access) = SystemAccess::from_esr(fault.esr) else {
        let is_curable = SPSR_EL1.get() & SPSR_PAN == 0;
        return is_curable
            && with_snapshot(frame.memory, |snapshot, space| snapshot.cure(space, fault)) == Some(true);
    };
    // EL0's `mrs` of a counter that it may read.
    let counter =
        Counter::from_encoding(access.encoding).filter(|counter| frame.readable & counter.bit() != 0);
    let Some(counter) = counter.filter(|_| access.is_read) else { return false };
    registers[access.register] = SystemRegisters.read(Register::Count(counter));
    ELR_EL1.set(fault.elr + 4);
    true
}

/// Takes a sample, or what has been typed. `false` ends the call.
extern "C" fn answer_interrupt(registers: &[u64; 32], frame: &mut Frame) -> bool {
    // With the lock, no other core can withdraw the code that the handler reads.
    let _memory = frame.memory.lock();
    if frame.member.is_some_and(GroupMember::is_stopped) {
        return false;
    }
    let interrupted = Interrupted { pc: ELR_EL1.get(), frame: registers[29], link: registers[30] };
    if frame.on_overflow.as_mut().is_some_and(|handler| handler(interrupted)) {
        return true;
    }
    let is_sampling = frame.on_overflow.is_some();
    let Some(keys) = &mut frame.keys else {
        // Only the first core of a group reads the console. The others take interrupts only for samples.
        if is_sampling {
            gic::silence_console();
        }
        return is_sampling;
    };
    if !keys.answer_interrupt(is_sampling) {
        SPSR_EL1.modify(SPSR_EL1::I::Masked);
    }
    !keys.is_cancelled
}
