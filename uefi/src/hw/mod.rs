//! All of the loader's `unsafe`: its entry point and heap here, UEFI's services, and the jump to the Image.

pub mod handover;
pub mod services;

use core::{mem::MaybeUninit, panic::PanicInfo};
use linked_list_allocator::LockedHeap;
use services::BootServices;
use uefi_raw::{Handle, Status, table::system::SystemTable};

/// Room for a few copies of the largest device tree.
const HEAP_SIZE: usize = 12 << 20;

/// The heap is the loader's own, since the tree is written after UEFI has stopped lending memory.
static mut HEAP_SPACE: MaybeUninit<[u8; HEAP_SIZE]> = MaybeUninit::uninit();

#[global_allocator]
static HEAP: LockedHeap = LockedHeap::empty();

/// # Safety
/// Only UEFI may call it, once, as it calls any application.
#[unsafe(no_mangle)]
unsafe extern "efiapi" fn efi_main(application: Handle, system: *mut SystemTable) -> Status {
    // SAFETY: nothing else uses HEAP_SPACE, and nothing has been allocated yet.
    unsafe { HEAP.lock().init((&raw mut HEAP_SPACE).cast(), HEAP_SIZE) };
    // SAFETY: these are the arguments that UEFI has passed.
    let uefi = unsafe { BootServices::new(application, system) };
    crate::boot::boot_or_explain(&uefi);
    Status::LOAD_ERROR
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    BootServices::abort(format_args!("baremeter: error: the loader has {info}"))
}
