// SPDX-License-Identifier: GPL-2.0-or-later
//! The QEMU plugin: glue between QEMU's callbacks and `baremeter_model`. It decides nothing.
//!
//! One build serves every plugin API version that we know; [`api`] holds what differs between them.
#![allow(unsafe_code, reason = "it is all FFI")]

mod api;
mod console;
mod guest;
mod hooks;
mod idle;
mod interrupt;
mod mailbox;
mod old_registers;
mod progress;
mod registers;

use baremeter_model::{
    config::{Attribute, Config, MESSAGE},
    hints::Hints,
    trace::qemu::NEWEST_API,
};
use baremeter_monitor::MAX_CORES;
use qemu_plugin_sys::{qemu_info_t, qemu_plugin_id_t, qemu_plugin_register_atexit_cb};
use std::{
    ffi::{CStr, c_char, c_int},
    fmt::Display,
    io::{self, Write},
    sync::OnceLock,
};

struct Settings {
    config: Config,
    /// QEMU shows the registers, and the accesses of SVE instructions.
    has_api_2: bool,
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();

fn settings() -> &'static Settings {
    SETTINGS.get().expect("callbacks are registered after the settings")
}

fn tell(text: impl Display) {
    writeln!(io::stderr(), "{MESSAGE}{text}").ok();
}

/// Ends QEMU at once with the status for "could not measure".
fn stop(why: impl Display) -> ! {
    tell(why);
    // SAFETY: always safe; unlike `exit`, it runs no handler that would wait for this very thread.
    unsafe { libc::_exit(3) }
}

fn read_hints(path: &str) -> Hints {
    let bytes = std::fs::read(path).unwrap_or_else(|error| stop(format_args!("cannot read {path}: {error}")));
    Hints::decode(&bytes).unwrap_or_else(|| stop(format_args!("{path} is damaged")))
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
    // SAFETY: the caller's promise.
    let info = unsafe { &*info };
    let api = info.version.cur;
    // SAFETY: a system emulator fills in the union's one member.
    let cores = unsafe { info.__bindgen_anon_1.system.max_vcpus };
    // SAFETY: the caller's promise.
    let argument = |index| unsafe { CStr::from_ptr(*argv.add(index)) }.to_string_lossy();
    let arguments: Vec<_> = (0..argc as usize).map(argument).collect();
    if api > NEWEST_API {
        tell(format_args!("this QEMU has plugin API version {api}, and we know 1 to {NEWEST_API}"));
        return -1;
    }
    if cores as usize > MAX_CORES {
        stop(format_args!("it has room for {MAX_CORES} cores, not {cores}"));
    }
    let config = Config::from_argument(&arguments.concat()).unwrap_or_else(|error| stop(error));
    let hints = config.hints_file.as_deref().map(read_hints).unwrap_or_default();
    let config = Config { cores: cores as usize, hides_sve: api < 2, hints, ..config };
    if let Attribute::Everything(_) = config.attribute {
        // SAFETY: QEMU stops its vCPUs before it exits. Only semihosting does not, and the host allows that
        // for one core alone. The callback reads neither argument, so it fits every version's signature.
        unsafe { qemu_plugin_register_atexit_cb(id, Some(guest::end), std::ptr::null_mut()) };
    }
    SETTINGS.get_or_init(|| Settings { config, has_api_2: api >= 2 });
    // SAFETY: `id` and `api` are as QEMU gave them.
    unsafe { api::hook_translation(id, api) };
    0
}
