//! The string functions that are made of those in `bytes.s`.

use crate::heap::malloc;
use core::{ffi::c_int, ptr::null};

unsafe extern "C" {
    fn memcpy(to: *mut u8, from: *const u8, size: usize) -> *mut u8;
    fn memmove(to: *mut u8, from: *const u8, size: usize) -> *mut u8;
    fn memset(to: *mut u8, value: c_int, size: usize) -> *mut u8;
    fn memchr(bytes: *const u8, wanted: c_int, size: usize) -> *const u8;
    fn memrchr(bytes: *const u8, wanted: c_int, size: usize) -> *const u8;
    fn strlen(text: *const u8) -> usize;
    fn strchrnul(text: *const u8, wanted: c_int) -> *const u8;
    fn strncmp(left: *const u8, right: *const u8, limit: usize) -> c_int;
    safe fn __chk_fail() -> !;
}

/// Defines functions whose whole bodies rest on their C contracts.
macro_rules! c_functions {
    ($(fn $name:ident($($parameter:ident: $type:ty),+) -> $result:ty $body:block)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($parameter: $type),+) -> $result {
            // SAFETY: it touches only the bytes that C has the caller provide.
            unsafe { $body }
        }
    )+};
}

/// Which bytes a set has.
///
/// # Safety
/// `set` ends with a NUL.
#[inline(always)]
unsafe fn members(mut set: *const u8) -> [bool; 256] {
    let mut members = [false; 256];
    // SAFETY: the caller's promise.
    unsafe {
        while *set != 0 {
            members[usize::from(*set)] = true;
            set = set.add(1);
        }
    }
    members
}

/// With `_FORTIFY_SOURCE`, compilers pass the `room` that the destination has.
#[inline(always)]
fn check(size: usize, room: usize) -> usize {
    if size > room { __chk_fail() } else { size }
}

c_functions! {
    fn mempcpy(to: *mut u8, from: *const u8, size: usize) -> *mut u8 {
        memcpy(to, from, size).add(size)
    }

    fn strnlen(text: *const u8, limit: usize) -> usize {
        let end = memchr(text, 0, limit);
        if end.is_null() { limit } else { end.addr() - text.addr() }
    }

    fn strchr(text: *const u8, wanted: c_int) -> *const u8 {
        let found = strchrnul(text, wanted);
        if *found == wanted as u8 { found } else { null() }
    }

    fn strrchr(text: *const u8, wanted: c_int) -> *const u8 {
        memrchr(text, wanted, strlen(text) + 1)
    }

    fn stpcpy(to: *mut u8, from: *const u8) -> *mut u8 {
        let length = strlen(from);
        memcpy(to, from, length + 1).add(length)
    }

    fn strcpy(to: *mut u8, from: *const u8) -> *mut u8 {
        memcpy(to, from, strlen(from) + 1)
    }

    fn strncpy(to: *mut u8, from: *const u8, size: usize) -> *mut u8 {
        let length = strnlen(from, size);
        memset(to.add(length), 0, size - length);
        memcpy(to, from, length)
    }

    fn strcat(to: *mut u8, from: *const u8) -> *mut u8 {
        strcpy(to.add(strlen(to)), from);
        to
    }

    fn strncat(to: *mut u8, from: *const u8, limit: usize) -> *mut u8 {
        *mempcpy(to.add(strlen(to)), from, strnlen(from, limit)) = 0;
        to
    }

    fn strstr(text: *const u8, wanted: *const u8) -> *const u8 {
        let length = strlen(wanted);
        if length == 0 {
            return text;
        }
        let mut candidate = text;
        loop {
            candidate = strchr(candidate, (*wanted).into());
            if candidate.is_null() || (length == 1 || *candidate.add(1) == *wanted.add(1)) && strncmp(candidate, wanted, length) == 0 {
                break;
            }
            candidate = candidate.add(1);
        }
        candidate
    }

    fn strspn(text: *const u8, set: *const u8) -> usize {
        let is_member = members(set);
        let mut end = text;
        while is_member[usize::from(*end)] {
            end = end.add(1);
        }
        end.addr() - text.addr()
    }

    fn strcspn(text: *const u8, set: *const u8) -> usize {
        let mut is_member = members(set);
        is_member[0] = true;
        let mut end = text;
        while !is_member[usize::from(*end)] {
            end = end.add(1);
        }
        end.addr() - text.addr()
    }

    fn strpbrk(text: *const u8, set: *const u8) -> *const u8 {
        let found = text.add(strcspn(text, set));
        if *found == 0 { null() } else { found }
    }

    fn strndup(text: *const u8, limit: usize) -> *mut u8 {
        let length = strnlen(text, limit);
        let copy = malloc(length + 1);
        if !copy.is_null() {
            *mempcpy(copy, text, length) = 0;
        }
        copy
    }

    fn strdup(text: *const u8) -> *mut u8 {
        strndup(text, usize::MAX)
    }

    fn __memcpy_chk(to: *mut u8, from: *const u8, size: usize, room: usize) -> *mut u8 {
        memcpy(to, from, check(size, room))
    }

    fn __mempcpy_chk(to: *mut u8, from: *const u8, size: usize, room: usize) -> *mut u8 {
        mempcpy(to, from, check(size, room))
    }

    fn __memmove_chk(to: *mut u8, from: *const u8, size: usize, room: usize) -> *mut u8 {
        memmove(to, from, check(size, room))
    }

    fn __memset_chk(to: *mut u8, value: c_int, size: usize, room: usize) -> *mut u8 {
        memset(to, value, check(size, room))
    }

    fn __stpcpy_chk(to: *mut u8, from: *const u8, room: usize) -> *mut u8 {
        mempcpy(to, from, check(strlen(from) + 1, room)).sub(1)
    }

    fn __strcpy_chk(to: *mut u8, from: *const u8, room: usize) -> *mut u8 {
        memcpy(to, from, check(strlen(from) + 1, room))
    }

    fn __strncpy_chk(to: *mut u8, from: *const u8, size: usize, room: usize) -> *mut u8 {
        strncpy(to, from, check(size, room))
    }

    fn __strncat_chk(to: *mut u8, from: *const u8, limit: usize, room: usize) -> *mut u8 {
        check(strlen(to) + strnlen(from, limit) + 1, room);
        strncat(to, from, limit)
    }

    fn __strcat_chk(to: *mut u8, from: *const u8, room: usize) -> *mut u8 {
        __strncat_chk(to, from, usize::MAX, room)
    }
}
