//! The harness's half of the address space: the upper one. It maps only what it uses, since a core
//! may speculate into anything that is mapped.

use super::heap;
use aarch64_cpu::asm::barrier;
use baremeter_firmware::platform::paging::{Mapping, Root, Table, Tables};
use baremeter_kernels::layout::{CHUNK, PAGE};
use baremeter_protocol::{fdt, placement::MAX_CORES};
use core::{ops::Range, slice};

const IMAGE: u64 = 0xffff_0000_0000_0000;
const TREE: u64 = IMAGE + 2 * CHUNK;
/// One chunk: a page for each core's spin table, and then the devices' registers.
const SPIN_TABLES: u64 = IMAGE + 4 * CHUNK;
const DEVICES: u64 = SPIN_TABLES + MAX_CORES as u64 * PAGE;
/// One chunk, which starts with the stacks of the other cores.
pub(super) const STACKS: u64 = IMAGE + 5 * CHUNK;
pub(super) const STACKS_END: u64 = STACKS + MAX_CORES as u64 * (PAGE + STACK_SIZE);
/// Each core's stack, which has an unmapped page below it.
pub(super) const STACK_SIZE: u64 = 32 << 10;
/// Two chunks for the page tables of the kernels' half.
pub(super) const KERNEL_TABLES: u64 = IMAGE + 6 * CHUNK;
/// Free RAM, as far as it has been needed for uploads.
pub(super) const SPARE: Range<u64> = IMAGE + (1 << 30)..IMAGE + (4 << 30);
const INITRD: Range<u64> = SPARE.end..SPARE.end + (2 << 30);

pub(super) const UPPER: Root = Root(0);
pub(super) const IDENTITY: Root = Root(1);
const ROOTS: usize = 2;
/// Enough for everything above.
const POOL_SIZE: usize = 20;

#[unsafe(link_section = ".bss.tables")]
pub(super) static mut POOL: [Table; POOL_SIZE] = [Table([0; 512]); POOL_SIZE];

/// What `map_image` learnt.
#[derive(Clone, Copy)]
struct Loaded {
    image: u64,
    tree: u64,
    tree_size: u64,
    tables_used: usize,
}

static mut LOADED: Loaded = Loaded { image: 0, tree: 0, tree_size: 0, tables_used: 0 };

/// Maps the image and the device tree. Runs with the MMU off, where symbols are physical.
///
/// # Safety
/// Only the boot stub may call it, once, with the boot loader's `x0`.
pub(super) unsafe extern "C" fn map_image(x0: u64, entry_level: u64) {
    let image = symbol!("__image_start");
    let pool = &raw mut POOL;
    // SAFETY: no other core runs yet, and nothing else has a reference to the pool.
    let mut tables = Tables::new(unsafe { &mut *pool }, pool as u64, ROOTS);
    tables.map(IDENTITY, image, image, PAGE, Mapping::CODE);
    let mut map =
        |from: u64, to: u64, mapping| tables.map(UPPER, from - image + IMAGE, from, to - from, mapping);
    map(image, symbol!("__rodata_start"), Mapping::CODE);
    map(symbol!("__rodata_start"), symbol!("__data_start"), Mapping::CONSTANTS);
    map(symbol!("__data_start"), symbol!("__stack_guard"), Mapping::DATA);
    map(symbol!("__stack_guard") + PAGE, symbol!("__image_end"), Mapping::DATA);

    // Entry at EL3 has no protocol. QEMU then puts the tree at the start of RAM.
    let tree = if x0 == 0 && entry_level == 3 { image >> 30 << 30 } else { x0 };
    // SAFETY: the boot protocol makes `tree` readable, and it is checked for alignment first.
    let field = |offset: u64| u32::from_be(unsafe { ((tree + offset) as *const u32).read_volatile() });
    let mut tree_size = 0;
    if tree != 0 && tree % 4 == 0 && field(0) == fdt::MAGIC {
        tree_size = u64::from(field(fdt::header::TOTAL_SIZE as u64)).min(fdt::MAX_SIZE as u64);
        tables.map(UPPER, TREE + tree % PAGE, tree, tree_size, Mapping::CONSTANTS);
    }
    // SAFETY: as for the pool.
    unsafe { LOADED = Loaded { image, tree, tree_size, tables_used: tables.used() } };
}

/// The physical address of something in the image.
pub(super) fn physical(address: u64) -> u64 {
    // SAFETY: `LOADED` does not change after the boot stub.
    address - IMAGE + unsafe { LOADED.image }
}

/// Everything that the harness may have left dirty in this core's caches, but for its stack.
pub fn harness_data() -> [Range<u64>; 3] {
    let variables = symbol!("__variables_start")..symbol!("__variables_end");
    [symbol!("__data_start")..symbol!("__data_end"), variables, heap::used()]
}

/// The one owner of the harness's page tables.
pub struct Memory {
    tables: Tables<'static>,
    loaded: Loaded,
    /// Where the next device is mapped.
    next_device: u64,
}

impl Memory {
    /// # Safety
    /// Call it once, after `map_image`, with the MMU on.
    pub(super) unsafe fn take() -> Self {
        let pool = &raw mut POOL;
        // SAFETY: `map_image` has returned, and there is no second `Memory`.
        let tables = unsafe { &mut *pool };
        // SAFETY: only `map_image` writes it.
        let loaded = unsafe { LOADED };
        let tables = Tables::new(tables, physical(pool as u64), loaded.tables_used);
        Self { tables, loaded, next_device: DEVICES }
    }

    /// The device tree; empty if the boot loader passed none.
    pub fn tree(&self) -> &'static [u8] {
        // SAFETY: `map_image` mapped these bytes read-only for good, and `occupied` keeps others off them.
        unsafe {
            slice::from_raw_parts(
                (TREE + self.loaded.tree % PAGE) as *const u8,
                self.loaded.tree_size as usize,
            )
        }
    }

    /// The RAM of the image, and of the device tree.
    pub(super) fn occupied(&self) -> [Range<u64>; 2] {
        let Loaded { image, tree, tree_size, .. } = self.loaded;
        [image..physical(symbol!("__image_end")), tree..tree + tree_size]
    }

    pub(super) fn map(&mut self, address: u64, physical: u64, size: u64, mapping: Mapping) -> u64 {
        self.tables.map(UPPER, address, physical, size, mapping);
        publish_descriptors();
        address
    }

    pub(super) fn map_chunk(&mut self, address: u64, physical: u64, mapping: Mapping) {
        self.tables.map_chunk(UPPER, address, physical, mapping);
        publish_descriptors();
    }

    pub(super) fn map_device(&mut self, base: u64, size: u64) -> u64 {
        let address = self.next_device + base % PAGE;
        self.next_device = (address + size).next_multiple_of(PAGE);
        self.map(address, base, size, Mapping::DEVICE)
    }

    pub(super) fn map_spin_table(&mut self, core: usize, release: u64) -> u64 {
        self.map(SPIN_TABLES + core as u64 * PAGE + release % PAGE, release, 8, Mapping::DATA)
    }

    /// The initrd that the device tree names; empty if there is none, or if it is too large.
    pub fn initrd(&mut self) -> &'static [u8] {
        let named = fdt::Fdt::new(self.tree()).ok().and_then(baremeter_firmware::platform::board::initrd);
        let fits = |initrd: &Range<u64>| {
            !initrd.is_empty() && initrd.end - initrd.start <= INITRD.end - INITRD.start - CHUNK
        };
        let Some(Range { start, end }) = named.filter(fits) else { return &[] };
        let first = start / CHUNK * CHUNK;
        for chunk in (first..end).step_by(CHUNK as usize) {
            self.map_chunk(INITRD.start + chunk - first, chunk, Mapping::CONSTANTS);
        }
        // SAFETY: it is mapped for good, and nothing writes it: the board's reservations include it.
        unsafe { slice::from_raw_parts((INITRD.start + start - first) as *const u8, (end - start) as usize) }
    }

    pub(super) fn stack_top(core: usize) -> u64 {
        STACKS + (core as u64 + 1) * (PAGE + STACK_SIZE)
    }
}

/// Lets the instructions that follow use the descriptors that have been written.
pub(super) fn publish_descriptors() {
    barrier::dsb(barrier::ISHST); // The table walker must see them,
    barrier::isb(barrier::SY); // and later instructions must not have been translated yet.
}
