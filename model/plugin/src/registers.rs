// SPDX-License-Identifier: GPL-2.0-or-later
//! Reads the guest's registers, which QEMU allows from plugin API 2.
//!
//! The functions are looked up by name, so that the plugin still loads where they do not exist. Those
//! of GLib are in the process too, since QEMU uses it.

use crate::stop;
use baremeter_model::trace::{GeneralRegisters, GuestRegisters};
use qemu_plugin_sys::{GArray, GByteArray, qemu_plugin_reg_descriptor, qemu_plugin_register};
use std::{
    ffi::{CStr, c_uint},
    mem, slice,
};

/// # Safety
/// `Function` is a pointer to a function with the signature that this one has.
pub unsafe fn find_function<Function>(name: &CStr) -> Option<Function> {
    // SAFETY: it only looks a name up.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    // SAFETY: the caller's promise.
    (!address.is_null()).then(|| unsafe { mem::transmute_copy(&address) })
}

/// # Safety
/// As for [`find_function`].
unsafe fn function<Function>(name: &CStr) -> Function {
    // SAFETY: the caller's promise.
    unsafe { find_function(name) }.unwrap_or_else(|| stop(format_args!("this QEMU has no {name:?}")))
}

/// The first letters of the general registers, the vectors and the predicates.
const KINDS: [char; 3] = ['x', 'z', 'p'];

struct Registers {
    /// By the letter of their kind and their number. x31 stands for sp.
    handles: [[Option<*mut qemu_plugin_register>; 32]; KINDS.len()],
    buffer: *mut GByteArray,
    /// Its result is an `int` in some versions and a `bool` in others, so the buffer's length is used instead.
    read: unsafe extern "C" fn(*mut qemu_plugin_register, *mut GByteArray),
}

impl Registers {
    /// # Safety
    /// As for [`OfThisCallback::new`].
    unsafe fn find() -> Self {
        let mut handles = [[None; 32]; KINDS.len()];
        // SAFETY: these are the signatures in `qemu-plugin.h` and `garray.h`. A descriptor has grown at
        // its end, so the array says how large one is; its name is a C string.
        unsafe {
            let list = function::<unsafe extern "C" fn() -> *mut GArray>(c"qemu_plugin_get_registers")();
            let size =
                function::<unsafe extern "C" fn(*mut GArray) -> c_uint>(c"g_array_get_element_size")(list);
            for index in 0..(*list).len {
                let descriptor =
                    (*list).data.add((index * size) as usize).cast::<qemu_plugin_reg_descriptor>().read();
                let name = CStr::from_ptr(descriptor.name).to_string_lossy().replace("sp", "x31");
                for (kind, handles) in KINDS.into_iter().zip(&mut handles) {
                    let number = name.strip_prefix(kind).and_then(|number| number.parse::<usize>().ok());
                    if let Some(handle) = number.and_then(|number| handles.get_mut(number)) {
                        *handle = Some(descriptor.handle);
                    }
                }
            }
            let buffer = function::<unsafe extern "C" fn() -> *mut GByteArray>(c"g_byte_array_new")();
            Self { handles, buffer, read: function(c"qemu_plugin_read_register") }
        }
    }
}

/// The registers of the vCPU whose callback is running.
pub struct OfThisCallback(());

impl OfThisCallback {
    /// # Safety
    /// It is used only within a callback that has asked to read registers.
    pub unsafe fn new() -> Self {
        Self(())
    }

    /// `kind` is an index into [`KINDS`].
    fn read<T>(&self, kind: usize, number: u32, convert: impl FnOnce(&[u8]) -> Option<T>) -> T {
        thread_local! {
            // SAFETY: the promise made to `new`. Each vCPU has a thread of its own.
            static REGISTERS: Registers = unsafe { Registers::find() };
        }
        let value = REGISTERS.with(|registers| {
            let handle = registers.handles[kind][number as usize % 32]?;
            // SAFETY: the handle is QEMU's own, and the buffer is this thread's. QEMU appends to it.
            unsafe {
                (*registers.buffer).len = 0;
                (registers.read)(handle, registers.buffer);
                let GByteArray { data, len: length @ 1.. } = *registers.buffer else { return None };
                convert(slice::from_raw_parts(data, length as usize))
            }
        });
        value.unwrap_or_else(|| stop(format_args!("QEMU does not show register {}{number}", KINDS[kind])))
    }
}

impl GeneralRegisters for OfThisCallback {
    fn general(&self, number: u32) -> u64 {
        self.read(0, number, |bytes| bytes.try_into().ok().map(u64::from_le_bytes))
    }
}

impl GuestRegisters for OfThisCallback {
    fn vector(&self, number: u32) -> Vec<u8> {
        self.read(1, number, |bytes| Some(bytes.to_vec()))
    }

    fn predicate(&self, number: u32) -> Vec<u8> {
        self.read(2, number, |bytes| Some(bytes.to_vec()))
    }
}
