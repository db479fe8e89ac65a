// SPDX-License-Identifier: GPL-2.0-or-later
//! Reads the general registers on a QEMU before 9.0, whose plugin API has no way to.
//!
//! A QEMU that is built with modules, as Debian's and Ubuntu's are, exports the function that its debugger stub
//! uses. Those versions are finished, so its signature can no longer change. The registers that it reads are up to
//! date only at the start of a block, which is where a call or a return leads.

use crate::registers::find_function;
use baremeter_model::trace::GeneralRegisters;
use qemu_plugin_sys::GByteArray;
use std::{
    ffi::{c_int, c_uint, c_void},
    sync::LazyLock,
};

struct Functions {
    get_cpu: unsafe extern "C" fn(c_int) -> *mut c_void,
    read: unsafe extern "C" fn(*mut c_void, *mut GByteArray, c_int) -> c_int,
    new_buffer: unsafe extern "C" fn() -> *mut GByteArray,
}

static FUNCTIONS: LazyLock<Option<Functions>> = LazyLock::new(|| {
    // SAFETY: these are the signatures in QEMU's `hw/core/cpu.h` and `target/arm/cpu.h`, and in `garray.h`.
    unsafe {
        Some(Functions {
            get_cpu: find_function(c"qemu_get_cpu")?,
            read: find_function(c"aarch64_cpu_gdb_read_register")?,
            new_buffer: find_function(c"g_byte_array_new")?,
        })
    }
});

pub struct OfVcpu {
    number: c_uint,
    functions: &'static Functions,
}

impl OfVcpu {
    /// `None` if this QEMU does not export the functions.
    ///
    /// # Safety
    /// It is used only within a callback of that vCPU.
    pub unsafe fn new(number: c_uint) -> Option<Self> {
        Some(Self { number, functions: FUNCTIONS.as_ref()? })
    }
}

impl GeneralRegisters for OfVcpu {
    fn general(&self, number: u32) -> u64 {
        thread_local! {
            // SAFETY: it takes no argument, and only allocates.
            static BUFFER: Option<*mut GByteArray> = FUNCTIONS.as_ref().map(|all| unsafe { (all.new_buffer)() });
        }
        let buffer = BUFFER.with(|buffer| buffer.expect("the functions have been found"));
        // SAFETY: the vCPU exists and waits for this callback, and the buffer is this thread's. For a number up to
        // 31, which is the stack pointer, QEMU appends eight bytes to it.
        unsafe {
            (*buffer).len = 0;
            (self.functions.read)(
                (self.functions.get_cpu)(self.number as c_int),
                buffer,
                (number % 32) as c_int,
            );
            u64::from_le((*buffer).data.cast::<u64>().read_unaligned())
        }
    }
}
