// SPDX-License-Identifier: GPL-2.0-or-later
//! What differs between the versions of QEMU's plugin API. The bindings are those of version 2.

use crate::hooks::on_translation;
use baremeter_model::trace::qemu::{PROGRAM, takes_only_api_7};
use qemu_plugin_sys::{qemu_plugin_id_t, qemu_plugin_register_vcpu_tb_trans_cb, qemu_plugin_tb};
use std::{
    env,
    ffi::{CStr, c_int, c_void},
    mem,
    process::Command,
    ptr,
    sync::atomic::{AtomicI32, Ordering},
};

/// QEMU reads this before it calls anything, and each release accepts only some values.
#[unsafe(no_mangle)]
#[allow(non_upper_case_globals, reason = "QEMU's name for it")]
pub static qemu_plugin_version: AtomicI32 = AtomicI32::new(1);

/// Runs when QEMU opens the library, which is before it reads the version.
#[used]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_os = "macos"), unsafe(link_section = ".init_array"))]
static CHOOSE_VERSION: extern "C" fn() = choose_version;

fn has_function(name: &CStr) -> bool {
    // SAFETY: it looks a name up and calls nothing.
    !unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }.is_null()
}

/// Version 7 added no function by which to know it, so we start this QEMU once more and ask.
fn needs_version_7() -> bool {
    let banner = env::var_os(PROGRAM).and_then(|qemu| Command::new(qemu).arg("--version").output().ok());
    banner.is_some_and(|banner| takes_only_api_7(&String::from_utf8_lossy(&banner.stdout)))
}

extern "C" fn choose_version() {
    let [has_version_2, has_version_5] =
        [c"qemu_plugin_num_vcpus", c"qemu_plugin_write_register"].map(has_function);
    let version = if has_version_5 && needs_version_7() { 7 } else { 1 + i32::from(has_version_2) };
    qemu_plugin_version.store(version, Ordering::Relaxed);
}

type Version7Callback = unsafe extern "C" fn(*mut qemu_plugin_tb, *mut c_void);

unsafe extern "C" fn up_to_version_6(_: qemu_plugin_id_t, block: *mut qemu_plugin_tb) {
    // SAFETY: QEMU passes the block that it is translating.
    unsafe { on_translation(block) }
}

unsafe extern "C" fn from_version_7(block: *mut qemu_plugin_tb, _: *mut c_void) {
    // SAFETY: as above.
    unsafe { on_translation(block) }
}

/// Has QEMU show us each block that it translates.
///
/// # Safety
/// `id` is ours, and `api` is the version that this QEMU has.
pub unsafe fn hook_translation(id: qemu_plugin_id_t, api: c_int) {
    if api < 7 {
        // SAFETY: the bindings have this version's signature.
        return unsafe { qemu_plugin_register_vcpu_tb_trans_cb(id, Some(up_to_version_6)) };
    }
    let register = qemu_plugin_register_vcpu_tb_trans_cb as *const ();
    // SAFETY: this is the function's signature in version 7's `qemu-plugin.h`.
    unsafe {
        mem::transmute::<*const (), unsafe extern "C" fn(qemu_plugin_id_t, Version7Callback, *mut c_void)>(
            register,
        )(id, from_version_7, ptr::null_mut());
    }
}
