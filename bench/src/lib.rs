//! Marks the regions of a Rust program that `baremeter run` counts. Anywhere else the program just runs.
//!
//! ```
//! let mut numbers: Vec<u32> = (0..1000).rev().collect();
//! baremeter_bench::measure("sort", || numbers.sort_unstable());
//! assert_eq!(numbers[0], 0);
//! ```

#![no_std]

/// Does `work` as the region `name`, and returns what it returns.
///
/// The optimiser cannot move the work out of the region, see the values that it captures, or drop its result.
/// It does see constants inside the closure, so pass those through [`core::hint::black_box`].
/// Regions may be nested, and those with the same name add up.
#[inline(never)]
pub fn measure<T>(name: &str, mut work: impl FnOnce() -> T) -> T {
    marks::start(name, &mut work);
    let if_it_panics = StopOnDrop;
    let result = work();
    core::mem::forget(if_it_panics);
    marks::stop(&result);
    result
}

struct StopOnDrop;

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        marks::stop(&());
    }
}

/// A mark is the system call `getppid`, which does no harm. Linux ignores the immediate of its `SVC`, and
/// baremeter knows a mark by that. The compiler must assume that a mark uses whatever it is given a pointer to.
#[cfg(all(target_arch = "aarch64", target_os = "linux"))]
#[allow(unsafe_code, reason = "a mark is an instruction")]
mod marks {
    use core::arch::asm;

    #[inline(always)]
    pub fn start<T>(name: &str, input: &mut T) {
        // SAFETY: `getppid` writes only x0.
        unsafe {
            asm!(
                "mov x8, #173", "svc #0xb001 // {input}",
                input = in(reg) &raw mut *input, inout("x0") name.as_ptr() => _, in("x1") name.len(), out("x8") _,
                options(nostack, preserves_flags),
            );
        }
    }

    #[inline(always)]
    pub fn stop<T>(output: &T) {
        // SAFETY: as above.
        unsafe {
            asm!(
                "mov x8, #173", "svc #0xb002",
                inout("x0") &raw const *output => _, out("x8") _,
                options(nostack, preserves_flags),
            );
        }
    }
}

#[cfg(not(all(target_arch = "aarch64", target_os = "linux")))]
mod marks {
    use core::hint::black_box;

    pub fn start<T>(_: &str, input: &mut T) {
        black_box(input);
    }

    pub fn stop<T>(output: &T) {
        black_box(output);
    }
}
