// SPDX-License-Identifier: GPL-2.0-or-later
//! The QEMU plugin: glue between QEMU's callbacks and `baremeter_model`. It decides nothing.
//!
//! It uses only what plugin API versions 1 to 6 have in common, so one build serves them all.
//! Version 7 changes the callbacks' signatures.
#![allow(unsafe_code, reason = "it is all FFI")]

mod guest;
mod hooks;
mod idle;
mod mailbox;

use baremeter_model::config::{Config, MESSAGE};
use baremeter_monitor::MAX_CORES;
use qemu_plugin_sys::{qemu_info_t, qemu_plugin_id_t, qemu_plugin_register_vcpu_tb_trans_cb};
use std::{
    ffi::{CStr, c_char, c_int},
    fmt::Display,
    sync::{
        OnceLock,
        atomic::{AtomicI32, Ordering},
    },
};

const NEWEST_API: c_int = 6;

/// QEMU reads this before it calls anything, and each release accepts only some values.
#[unsafe(no_mangle)]
#[allow(non_upper_case_globals, reason = "QEMU's name for it")]
pub static qemu_plugin_version: AtomicI32 = AtomicI32::new(1);

/// Runs when QEMU opens the library, which is before it reads the version.
#[used]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_os = "macos"), unsafe(link_section = ".init_array"))]
static CHOOSE_VERSION: extern "C" fn() = choose_version;

extern "C" fn choose_version() {
    // SAFETY: it looks a name up and calls nothing. This function came with version 2.
    if !unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"qemu_plugin_num_vcpus".as_ptr()) }.is_null() {
        qemu_plugin_version.store(2, Ordering::Relaxed);
    }
}

struct Settings {
    config: Config,
    /// QEMU reports the accesses of SVE instructions.
    shows_sve: bool,
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();

fn settings() -> &'static Settings {
    SETTINGS.get().expect("callbacks are registered after the settings")
}

/// Ends QEMU at once with the status for "could not measure".
fn stop(why: impl Display) -> ! {
    eprintln!("{MESSAGE}{why}");
    // SAFETY: always safe; unlike `exit`, it runs no handler that would wait for this very thread.
    unsafe { libc::_exit(3) }
}

/// # Safety
/// QEMU calls it once, with its own description and `argc` strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qemu_plugin_install(
    id: qemu_plugin_id_t,
    info: *const qemu_info_t,
    argc: c_int,
    argv: *const *const c_char,
) -> c_int {
    // SAFETY: the caller's promise. A system emulator fills in the union's one member.
    let (api, cores, arguments) = unsafe {
        let arguments: Vec<_> =
            (0..argc as usize).map(|index| CStr::from_ptr(*argv.add(index)).to_string_lossy()).collect();
        ((*info).version.cur, (*info).__bindgen_anon_1.system.max_vcpus, arguments)
    };
    if api > NEWEST_API {
        eprintln!("{MESSAGE}this QEMU has plugin API version {api}, and we know 1 to {NEWEST_API}");
        return -1;
    }
    if cores as usize > MAX_CORES {
        stop(format_args!("it has room for {MAX_CORES} cores, not {cores}"));
    }
    let config =
        Config::from_arguments(arguments.iter().map(AsRef::as_ref)).unwrap_or_else(|error| stop(error));
    SETTINGS.get_or_init(|| Settings { config, shows_sve: api >= 2 });
    // SAFETY: `id` is ours, and the callback has the signature that QEMU expects.
    unsafe { qemu_plugin_register_vcpu_tb_trans_cb(id, Some(hooks::on_translation)) };
    0
}
