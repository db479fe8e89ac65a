//! What compilers and their own libraries call by themselves.

use crate::{
    heap::{aligned_alloc, free, malloc},
    lock, trap,
};
use core::{
    arch::global_asm,
    ffi::{c_int, c_long},
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
};

/// In assembly, since the compiler would merge them into one function with one name.
macro_rules! traps {
    ($($name:literal)+) => {$(
        global_asm!(
            concat!(".section .text.", $name, ", \"ax\""),
            concat!(".global ", $name),
            concat!(".type ", $name, ", %function"),
            ".balign 4",
            concat!($name, ": brk #1"),
        );
    )+};
}

traps! {
    "abort" "exit" "__assert_fail" "__stack_chk_fail" "__chk_fail"
    "_Unwind_Resume" "__gxx_personality_v0" "rust_eh_personality"
    "__cxa_pure_virtual" "__cxa_allocate_exception" "__cxa_free_exception" "__cxa_throw" "__cxa_rethrow"
    "__cxa_begin_catch" "__cxa_end_catch" "__cxa_call_unexpected"
    // std::terminate, and the std::__throw_… of the standard containers.
    "_ZSt9terminatev" "_ZSt17__throw_bad_allocv" "_ZSt28__throw_bad_array_new_lengthv"
    "_ZSt25__throw_bad_function_callv" "_ZSt19__throw_logic_errorPKc" "_ZSt20__throw_length_errorPKc"
    "_ZSt20__throw_out_of_rangePKc" "_ZSt24__throw_out_of_range_fmtPKcz"
}

// glibc's libm writes `errno` as a thread-local variable, which stable Rust cannot define.
global_asm!(
    ".section .tbss.errno, \"awT\", %nobits",
    ".global errno",
    ".type errno, %tls_object",
    ".balign 4",
    "errno: .zero 4",
    ".section .text.__errno_location, \"ax\"",
    ".global __errno_location",
    ".type __errno_location, %function",
    ".balign 4",
    "__errno_location: mrs x0, tpidr_el0",
    "add x0, x0, #:tprel_hi12:errno, lsl #12",
    "add x0, x0, #:tprel_lo12_nc:errno",
    "ret",
);

// Compilers take a square root in one instruction, and call these to set `errno` if there was none.
macro_rules! square_root {
    ($name:literal, $register:literal) => {
        global_asm!(
            ".arch_extension fp",
            concat!(".section .text.", $name, ", \"ax\""),
            concat!(".global ", $name),
            concat!(".type ", $name, ", %function"),
            ".balign 4",
            concat!($name, ": fcmp ", $register, ", #0.0"),
            concat!("fsqrt ", $register, ", ", $register),
            "b.pl 1f",
            "mrs x0, tpidr_el0",
            "add x0, x0, #:tprel_hi12:errno, lsl #12",
            "mov w1, #33", // EDOM
            "str w1, [x0, #:tprel_lo12_nc:errno]",
            "1: ret",
        );
    };
}

square_root!("sqrt", "d0");
square_root!("sqrtf", "s0");

#[unsafe(no_mangle)]
static __stack_chk_guard: AtomicU64 = AtomicU64::new(0);
#[unsafe(no_mangle)]
static __dso_handle: AtomicU64 = AtomicU64::new(0);
/// Linux's AT_HWCAP for this core. The kernel's start-up function sets it.
#[unsafe(no_mangle)]
static __baremeter_hwcap: AtomicU64 = AtomicU64::new(0);

/// libgcc asks this whether its atomics may use LSE.
#[unsafe(no_mangle)]
extern "C" fn __getauxval(kind: u64) -> u64 {
    const AT_HWCAP: u64 = 16;
    if kind == AT_HWCAP { __baremeter_hwcap.load(Ordering::Relaxed) } else { 0 }
}

#[unsafe(no_mangle)]
extern "C" fn abs(value: c_int) -> c_int {
    value.wrapping_abs()
}

#[unsafe(no_mangle)]
extern "C" fn labs(value: c_long) -> c_long {
    value.wrapping_abs()
}

/// Destructors never run.
#[unsafe(no_mangle)]
extern "C" fn __cxa_atexit() -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn __cxa_thread_atexit() -> c_int {
    0
}

/// What guards the first use of a function's static variable. Compiled code reads `is_ready` itself.
#[repr(C)]
struct Guard {
    is_ready: AtomicBool,
    is_locked: AtomicBool,
}

#[unsafe(no_mangle)]
extern "C" fn __cxa_guard_acquire(guard: &Guard) -> c_int {
    lock::acquire(&guard.is_locked);
    let is_ready = guard.is_ready.load(Ordering::Relaxed);
    if is_ready {
        lock::release(&guard.is_locked);
    }
    (!is_ready).into()
}

#[unsafe(no_mangle)]
extern "C" fn __cxa_guard_release(guard: &Guard) {
    guard.is_ready.store(true, Ordering::Release);
    lock::release(&guard.is_locked);
}

#[unsafe(no_mangle)]
extern "C" fn __cxa_guard_abort(guard: &Guard) {
    lock::release(&guard.is_locked);
}

#[inline(always)]
fn or_trap(block: *mut u8) -> *mut u8 {
    if block.is_null() { trap() } else { block }
}

/// Each `operator new` and `operator delete`, for one object or for an array.
macro_rules! operators {
    ($module:ident $new:literal $delete:literal) => {
        mod $module {
            use super::*;

            #[unsafe(export_name = concat!($new, "m"))]
            extern "C" fn new(size: usize) -> *mut u8 {
                or_trap(malloc(size))
            }

            #[unsafe(export_name = concat!($new, "mRKSt9nothrow_t"))]
            extern "C" fn new_or_null(size: usize) -> *mut u8 {
                malloc(size)
            }

            #[unsafe(export_name = concat!($new, "mSt11align_val_t"))]
            extern "C" fn new_aligned(size: usize, alignment: usize) -> *mut u8 {
                or_trap(aligned_alloc(alignment, size))
            }

            operators!(@delete plain $delete "Pv");
            operators!(@delete sized $delete "Pvm");
            operators!(@delete aligned $delete "PvSt11align_val_t");
            operators!(@delete sized_and_aligned $delete "PvmSt11align_val_t");
        }
    };
    (@delete $function:ident $delete:literal $parameters:literal) => {
        #[unsafe(export_name = concat!($delete, $parameters))]
        unsafe extern "C" fn $function(block: *mut u8) {
            // SAFETY: C++ deletes only what `new` has returned.
            unsafe { free(block) }
        }
    };
}

operators!(of_objects "_Znw" "_Zdl");
operators!(of_arrays "_Zna" "_Zda");
