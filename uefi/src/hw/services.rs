//! The few boot services that the loader calls.

use alloc::{vec, vec::Vec};
use baremeter_uefi::{
    machine::Offered,
    memory::{self, Memory, PAGE},
};
use core::{
    arch::asm,
    ffi::c_void,
    fmt::{self, Write},
    ops::Range,
    ptr, slice,
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};
use uefi_raw::{
    Guid, Handle, Status, guid,
    protocol::{console::InputKey, loaded_image::LoadedImageProtocol},
    table::{
        boot::{self, AllocateType, MemoryDescriptor, MemoryType},
        system::SystemTable,
    },
};

const ACPI_TABLES: Guid = guid!("8868e871-e4f1-11d3-bc22-0080c73c8881");
const DEVICE_TREE: Guid = guid!("b1b621d5-f19c-41a5-830b-d9152c69aae0");
/// Room for over five thousand descriptors.
const MAX_MEMORY_MAP: usize = 256 << 10;
/// Boot services end only if the memory map has not changed since it was read, and a timer may change it.
const ATTEMPTS_TO_END: usize = 8;

/// The entry point's arguments. The table is null from the first attempt to end boot services.
static APPLICATION: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
static SYSTEM: AtomicPtr<SystemTable> = AtomicPtr::new(ptr::null_mut());

#[derive(Debug, thiserror::Error)]
#[error("UEFI's {service} has failed with {status:?}")]
pub struct Refused {
    service: &'static str,
    status: Status,
}

fn check(service: &'static str, status: Status) -> Result<(), Refused> {
    if status.is_error() { Err(Refused { service, status }) } else { Ok(()) }
}

/// The memory that holds ACPI's tables and the device tree.
pub struct Tables(Vec<Range<u64>>);

impl Memory for Tables {
    fn bytes(&self, address: u64, length: usize) -> Option<&[u8]> {
        let end = address.checked_add(length as u64)?;
        if address == 0 || !self.0.iter().any(|range| range.start <= address && end <= range.end) {
            return None;
        }
        // SAFETY: the memory map lists these bytes as RAM, which UEFI maps at its physical address.
        Some(unsafe { slice::from_raw_parts(address as *const u8, length) })
    }
}

struct MemoryMap {
    descriptors: Vec<MemoryDescriptor>,
    /// It changes whenever the map does.
    key: usize,
}

/// Shows that boot services have ended, and the machine is ours.
pub struct Ended {
    pub memory_map: Vec<MemoryDescriptor>,
}

/// Shows that the entry point has been called. Each method panics if boot services have ended.
pub struct BootServices(());

impl BootServices {
    /// # Safety
    /// The arguments must be those that UEFI has passed to the entry point.
    pub(super) unsafe fn new(application: Handle, system: *mut SystemTable) -> Self {
        APPLICATION.store(application, Relaxed);
        SYSTEM.store(system, Relaxed);
        Self(())
    }

    fn system(&self) -> &SystemTable {
        // SAFETY: it is UEFI's own table, or null.
        unsafe { SYSTEM.load(Relaxed).as_ref() }.expect("boot services have not ended")
    }

    fn services(&self) -> &boot::BootServices {
        // SAFETY: the system table points to them until they end.
        unsafe { &*self.system().boot_services }
    }

    /// Writes a line on UEFI's console. It allocates nothing, so a panic may use it.
    pub fn say(&self, line: fmt::Arguments) {
        write!(Console(self), "{line}\r\n").ok();
    }

    pub fn wait_for_key(&self, seconds: usize) {
        const POLLS_A_SECOND: usize = 20;
        let input = self.system().stdin;
        let mut key = InputKey::default();
        for _ in 0..seconds * POLLS_A_SECOND {
            // SAFETY: `input` is the system table's console, and `key` has room for the answer.
            if !input.is_null() && unsafe { ((*input).read_key_stroke)(input, &mut key) }.is_success() {
                return;
            }
            // SAFETY: it only waits.
            let _ = unsafe { (self.services().stall)(1_000_000 / POLLS_A_SECOND) };
        }
    }

    /// What the shell or the boot entry has passed to this application.
    pub fn load_options(&self) -> &[u8] {
        let mut found = ptr::null_mut();
        // SAFETY: the handle is ours, and `found` has room for the answer.
        let status = unsafe {
            (self.services().handle_protocol)(
                APPLICATION.load(Relaxed),
                &LoadedImageProtocol::GUID,
                &mut found,
            )
        };
        // SAFETY: UEFI has answered with that protocol, or left it null.
        match unsafe { found.cast::<LoadedImageProtocol>().as_ref() } {
            Some(loaded) if status.is_success() && !loaded.load_options.is_null() => {
                // SAFETY: the protocol gives the options' size, and they last as long as the application.
                unsafe {
                    slice::from_raw_parts(loaded.load_options.cast(), loaded.load_options_size as usize)
                }
            }
            _ => &[],
        }
    }

    pub fn offered(&self) -> Offered {
        let system = self.system();
        let address_of = |wanted| {
            // SAFETY: the system table says how many entries there are.
            let entry = |index| unsafe { &*system.configuration_table.add(index) };
            let mut entries = (0..system.number_of_configuration_table_entries).map(entry);
            entries.find(|entry| entry.vendor_guid == wanted).map(|entry| entry.vendor_table as u64)
        };
        Offered { tree: address_of(DEVICE_TREE), rsdp: address_of(ACPI_TABLES) }
    }

    pub fn tables(&self) -> Result<Tables, Refused> {
        Ok(Tables(memory::table_ram(&memory_map(self.services())?.descriptors)))
    }

    /// The address of this many bytes that suit an Image, and are the caller's for good.
    pub(super) fn allocate_for_image(&self, size: u64) -> Result<u64, Refused> {
        const SERVICE: &str = "AllocatePages";
        let place = memory::place_for_image(&memory_map(self.services())?.descriptors, size);
        let mut address = place.ok_or(Refused { service: SERVICE, status: Status::OUT_OF_RESOURCES })?;
        let pages = size.div_ceil(PAGE) as usize;
        let allocate = self.services().allocate_pages;
        // SAFETY: UEFI grants that address only if it is free.
        let status = unsafe { allocate(AllocateType::ADDRESS, MemoryType::LOADER_DATA, pages, &mut address) };
        check(SERVICE, status).map(|()| address)
    }

    /// Ends boot services. If UEFI refuses once it has begun to, there is no way back, and the core stops.
    pub fn end(&self) -> Result<Ended, Refused> {
        let services = self.services();
        // The boot manager has set it to reset the machine in five minutes. Ending boot services should stop it
        // too, and a machine that has none may refuse.
        // SAFETY: a timeout of 0 stops it, and takes no data.
        let _ = unsafe { (services.set_watchdog_timer)(0, 0, 0, ptr::null()) };
        let mut map = memory_map(services)?;
        SYSTEM.store(ptr::null_mut(), Relaxed);
        for _ in 0..ATTEMPTS_TO_END {
            // SAFETY: with SYSTEM null, nothing but this loop can call a boot service again.
            if unsafe { (services.exit_boot_services)(APPLICATION.load(Relaxed), map.key) }.is_success() {
                return Ok(Ended { memory_map: map.descriptors });
            }
            map = memory_map(services).unwrap_or(map);
        }
        stop()
    }

    /// Says this and returns to UEFI if that is still possible, and otherwise stops the core.
    pub(super) fn abort(message: fmt::Arguments) -> ! {
        if !SYSTEM.load(Relaxed).is_null() {
            let uefi = Self(());
            uefi.say(message);
            // SAFETY: the handle is ours, and no data is passed.
            let _ = unsafe {
                (uefi.services().exit)(APPLICATION.load(Relaxed), Status::ABORTED, 0, ptr::null_mut())
            };
        }
        stop()
    }
}

fn stop() -> ! {
    loop {
        // SAFETY: it only waits.
        unsafe { asm!("wfi", options(nomem, nostack)) };
    }
}

fn memory_map(services: &boot::BootServices) -> Result<MemoryMap, Refused> {
    let mut buffer = vec![0u64; MAX_MEMORY_MAP / 8];
    let start = buffer.as_mut_ptr().cast::<MemoryDescriptor>();
    let mut size = MAX_MEMORY_MAP;
    let mut key = 0;
    // UEFI's descriptors may be longer than the fields that are defined.
    let mut stride = 0;
    let mut version = 0;
    // SAFETY: the buffer has `size` bytes, and the other pointers have room for the answers.
    let status = unsafe { (services.get_memory_map)(&mut size, start, &mut key, &mut stride, &mut version) };
    check("GetMemoryMap", status)?;
    assert!(size <= MAX_MEMORY_MAP && stride >= size_of::<MemoryDescriptor>());
    // SAFETY: by that assertion each descriptor is inside the buffer, and any bits are a valid one.
    let descriptor = |index: usize| unsafe { start.byte_add(index * stride).read_unaligned() };
    Ok(MemoryMap { descriptors: (0..size / stride).map(descriptor).collect(), key })
}

struct Console<'a>(&'a BootServices);

impl Write for Console<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let output = self.0.system().stdout;
        if output.is_null() {
            return Ok(());
        }
        for unit in text.encode_utf16() {
            // SAFETY: `output` is the system table's console, and the string ends in a zero.
            let _ = unsafe { ((*output).output_string)(output, [unit, 0].as_ptr()) };
        }
        Ok(())
    }
}
