//! Puts the Image and its tree in RAM, and enters it as the arm64 boot protocol asks.

use super::services::{BootServices, Ended, Refused};
use baremeter_firmware::platform::board::AFFINITY;
use baremeter_protocol::fdt;
use baremeter_uefi::memory::PAGE;
use core::{
    arch::{asm, global_asm},
    ffi::{CStr, c_char},
    ptr,
};

global_asm!(include_str!("handover.s"));

unsafe extern "C" {
    /// What the host has put behind the loader. `loader.ld` gives the addresses.
    static __arguments: c_char;
    static __image: ImageHeader;

    fn enter_image(image: u64, tree: u64, end: u64) -> !;
}

/// The start of an arm64 Image.
#[repr(C)]
struct ImageHeader {
    code: u64,
    text_offset: u64,
    /// Its size in RAM, with the variables that follow the file's bytes.
    image_size: u64,
}

/// The boot arguments that `flash --append` has stored.
pub fn stored_arguments() -> &'static str {
    // SAFETY: the host ends them with a zero, and nothing writes them.
    unsafe { CStr::from_ptr(&raw const __arguments) }.to_str().unwrap_or_default()
}

/// The affinity fields of this core's MPIDR_EL1.
pub fn affinity() -> u64 {
    let mpidr: u64;
    // SAFETY: it only reads a register.
    unsafe { asm!("mrs {}, mpidr_el1", out(reg) mpidr, options(nomem, nostack)) };
    mpidr & AFFINITY
}

/// RAM of our own that holds the Image, and behind it has room for the largest tree.
pub struct Placement {
    image: u64,
    tree: u64,
}

impl Placement {
    pub fn new(uefi: &BootServices) -> Result<Self, Refused> {
        let source = &raw const __image;
        // SAFETY: the host has put an Image there.
        let size = unsafe { (*source).image_size }.next_multiple_of(PAGE);
        let image = uefi.allocate_for_image(size + fdt::MAX_SIZE as u64)?;
        // SAFETY: the host gives the Image's section that size, and the allocation is larger.
        unsafe { ptr::copy_nonoverlapping(source.cast::<u8>(), image as *mut u8, size as usize) };
        Ok(Self { image, tree: image + size })
    }

    pub fn enter(self, tree: &[u8], _: &Ended) -> ! {
        assert!(tree.len() <= fdt::MAX_SIZE);
        // SAFETY: `new` has left that much room. Boot services have ended, so nothing else needs the MMU.
        unsafe {
            ptr::copy_nonoverlapping(tree.as_ptr(), self.tree as *mut u8, tree.len());
            enter_image(self.image, self.tree, self.tree + tree.len() as u64)
        }
    }
}
