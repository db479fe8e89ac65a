//! Translation tables as plain data: 4 KiB pages, 48-bit addresses, four levels.
//!
//! The boot stub runs this before the MMU is on, away from the address that it is linked at, so
//! it allocates nothing and stores no pointer. A cold sample also needs the address of each
//! descriptor ([`Tables::path`]), which paging crates do not give.

use baremeter_kernels::layout::{CHUNK, PAGE};
use baremeter_protocol::{fault::Access, process::Protection};
use core::{
    ops::{Range, RangeInclusive},
    sync::atomic::{Ordering, fence},
};

/// MAIR_EL1 for [`Mapping`]: Normal Write-Back, Normal Non-cacheable and Device-nGnRnE.
pub const MAIR: u64 = 0x00_44_ff;

/// In a table's descriptor: APTable's bit that forbids writes, and one that is left to software.
const TABLE_READ_ONLY: u64 = 1 << 62;
const PAGES_DIFFER: u64 = 1 << 55;
const VALID: u64 = 1 << 0;
/// Clear in the descriptor of a block.
const NOT_BLOCK: u64 = 1 << 1;
const TABLE_OR_PAGE: u64 = VALID | NOT_BLOCK;
const ADDRESS: u64 = 0xffff_ffff_f000;
const NON_CACHEABLE: u64 = 1 << 2;
const DEVICE: u64 = 2 << 2;
const EL0: u64 = 1 << 6;
const READ_ONLY: u64 = 1 << 7;
const INNER_SHAREABLE: u64 = 3 << 8;
const ACCESSED: u64 = 1 << 10;
const PXN: u64 = 1 << 53;
const UXN: u64 = 1 << 54;
const PAGE_BASE: u64 = TABLE_OR_PAGE | INNER_SHAREABLE | ACCESSED;

/// A page's memory type and permissions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping(u64);

impl Mapping {
    pub const ABSENT: Self = Self(0);
    pub const CODE: Self = Self(PAGE_BASE | READ_ONLY | UXN);
    pub const CONSTANTS: Self = Self(PAGE_BASE | READ_ONLY | PXN | UXN);
    pub const DATA: Self = Self(PAGE_BASE | PXN | UXN);
    /// Never executable, or the core may fetch from it speculatively.
    pub const DEVICE: Self = Self(Self::DATA.0 | DEVICE);
    /// Executable at EL0 and EL1.
    pub const KERNEL_CODE: Self = Self(PAGE_BASE | READ_ONLY | EL0);
    pub const KERNEL_DATA: Self = Self(Self::DATA.0 | EL0);
    pub const KERNEL_UNCACHED: Self = Self(Self::KERNEL_DATA.0 | NON_CACHEABLE);

    /// A page of a Linux program, which EL1 never executes.
    pub fn of_program(protection: Protection) -> Self {
        if protection.is_empty() {
            return Self::ABSENT;
        }
        let write = if protection.contains(Protection::WRITE) { 0 } else { READ_ONLY };
        let execute = if protection.contains(Protection::EXECUTE) { 0 } else { UXN };
        Self(PAGE_BASE | EL0 | PXN | write | execute)
    }

    /// The memory type as MAIR and PAR_EL1 write it.
    pub fn attribute(self) -> u8 {
        (MAIR >> (8 * (self.0 >> 2 & 7))) as u8
    }
}

/// What may be done with a mapped page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Nothing,
    Read,
    ReadWrite,
}

#[derive(Clone, Copy)]
#[repr(C, align(4096))]
pub struct Table(pub [u64; 512]);

/// The table that an address space starts from, as an index into the pool.
#[derive(Clone, Copy)]
pub struct Root(pub usize);

/// A pool of tables that lies at a known physical address.
pub struct Tables<'a> {
    pool: &'a mut [Table],
    physical: u64,
    /// The tables from this index on lie at another physical address.
    extension: Option<(usize, u64)>,
    used: usize,
}

fn index(address: u64, level: usize) -> usize {
    (address >> (39 - 9 * level)) as usize % 512
}

impl From<Access> for Permission {
    /// The least that allows it.
    fn from(access: Access) -> Self {
        match access {
            Access::Read => Self::Read,
            Access::Write => Self::ReadWrite,
        }
    }
}

impl Permission {
    /// In a descriptor that has this bit for forbidding writes.
    fn bits(self, read_only: u64) -> u64 {
        match self {
            Self::Nothing => read_only,
            Self::Read => VALID | read_only,
            Self::ReadWrite => VALID,
        }
    }
}

impl<'a> Tables<'a> {
    /// The first `used` tables are roots, or hold mappings already.
    pub fn new(pool: &'a mut [Table], physical: u64, used: usize) -> Self {
        Self { pool, physical, extension: None, used }
    }

    /// Says that the pool's tables from `index` on lie at `physical`.
    pub fn extended(self, index: usize, physical: u64) -> Self {
        Self { extension: Some((index, physical)), ..self }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    /// Maps the pages that `size` bytes from `address` touch. Panics if the pool runs out.
    pub fn map(&mut self, root: Root, address: u64, physical: u64, size: u64, mapping: Mapping) {
        let mut table = root.0;
        for page in 0..(address % PAGE + size).div_ceil(PAGE) {
            let at = address + page * PAGE;
            if page == 0 || index(at, 3) == 0 {
                table = (0..3).fold(root.0, |table, level| self.child(table, index(at, level)));
            }
            self.pool[table].0[index(at, 3)] = (physical + page * PAGE) & ADDRESS | mapping.0;
        }
    }

    /// Maps an aligned [`CHUNK`] as one block. No page may be mapped there, before or after.
    pub fn map_chunk(&mut self, root: Root, address: u64, physical: u64, mapping: Mapping) {
        let table = (0..2).fold(root.0, |table, level| self.child(table, index(address, level)));
        self.pool[table].0[index(address, 2)] = physical & ADDRESS | mapping.0 & !NOT_BLOCK;
    }

    /// Changes the permission of whole pages that [`Self::map`] has mapped, and nothing else of them.
    ///
    /// A whole chunk's is set in the descriptor of its table, which spares writing 512. So the TLB
    /// must then be flushed at all levels of the walk, not only at the last.
    pub fn permit(&mut self, root: Root, pages: Range<u64>, permission: Permission) {
        let mut at = pages.start;
        while at < pages.end {
            let end = pages.end.min((at + 1).next_multiple_of(CHUNK));
            let parent = (0..2).fold(root.0, |table, level| self.child(table, index(at, level)));
            let old = self.pool[parent].0[index(at, 2)];
            let leaves = self.table_at(old);
            let mut permit_pages = |indices: RangeInclusive<usize>, permission: Permission| {
                for descriptor in &mut self.pool[leaves].0[indices] {
                    *descriptor = *descriptor & !(VALID | READ_ONLY) | permission.bits(READ_ONLY);
                }
            };
            let whole = 0..=index(u64::MAX, 3);
            let has_own_permissions = old & PAGES_DIFFER != 0;
            let own = if end - at == CHUNK {
                if has_own_permissions {
                    permit_pages(whole, Permission::ReadWrite);
                }
                permission.bits(TABLE_READ_ONLY)
            } else {
                match (old & VALID, old & TABLE_READ_ONLY) {
                    (0, _) => permit_pages(whole, Permission::Nothing),
                    (_, 0) => {}
                    _ => permit_pages(whole, Permission::Read),
                }
                permit_pages(index(at, 3)..=index(end - 1, 3), permission);
                VALID | PAGES_DIFFER
            };
            fence(Ordering::Release); // A walker must not be let in before the pages have their permissions.
            self.pool[parent].0[index(at, 2)] = old & !(VALID | TABLE_READ_ONLY | PAGES_DIFFER) | own;
            at = end;
        }
    }

    /// Forgets every mapping and table, but for one empty root.
    pub fn clear(&mut self) {
        self.pool[0].0.fill(0);
        self.used = 1;
    }

    /// Starts another address space. Panics if the pool has run out.
    pub fn add_root(&mut self) -> Root {
        self.pool[self.used].0.fill(0);
        self.used += 1;
        Root(self.used - 1)
    }

    /// Gives back the root that was added last, and every table that has been made since.
    pub fn remove_root(&mut self, root: Root) {
        self.used = root.0;
    }

    /// Makes the tables that the pages of an address's chunk need, unless the pool runs out.
    pub fn make_path(&mut self, root: Root, address: u64) -> bool {
        let mut table = root.0;
        for level in 0..3 {
            if self.pool[table].0[index(address, level)] == 0 && self.used == self.pool.len() {
                return false;
            }
            table = self.child(table, index(address, level));
        }
        true
    }

    /// For an address that has its tables.
    pub fn is_mapped(&self, root: Root, address: u64) -> bool {
        self.path(root, address)[3] & VALID != 0
    }

    fn child(&mut self, table: usize, index: usize) -> usize {
        if self.pool[table].0[index] == 0 {
            self.pool[self.used].0.fill(0);
            fence(Ordering::Release); // A table walker must not find the table before it is empty.
            self.pool[table].0[index] = self.address_of(self.used) | TABLE_OR_PAGE;
            self.used += 1;
        }
        self.table_at(self.pool[table].0[index])
    }

    /// The physical address of a table of the pool.
    pub fn address_of(&self, table: usize) -> u64 {
        match self.extension {
            Some((first, physical)) if table >= first => physical + (table - first) as u64 * PAGE,
            _ => self.physical + table as u64 * PAGE,
        }
    }

    fn table_at(&self, descriptor: u64) -> usize {
        let pages_from = |physical: u64| ((descriptor & ADDRESS).wrapping_sub(physical) / PAGE) as usize;
        match self.extension {
            Some((first, physical)) if pages_from(self.physical) >= first => first + pages_from(physical),
            _ => pages_from(self.physical),
        }
    }

    /// The four descriptors that a walk for a mapped address reads.
    pub fn path(&self, root: Root, address: u64) -> [&u64; 4] {
        let mut path = [&self.pool[root.0].0[index(address, 0)]; 4];
        for level in 1..4 {
            path[level] = &self.pool[self.table_at(*path[level - 1])].0[index(address, level)];
        }
        path
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_that_crosses_a_table_has_the_architectures_descriptors() {
        let mut pool = [Table([0; 512]); 5];
        let mut tables = Tables::new(&mut pool, 0x8000_0000, 1);
        tables.map(Root(0), 0x3_c01f_f000, 0x4020_0000, 2 * PAGE, Mapping::KERNEL_DATA);
        let path = tables.path(Root(0), 0x3_c020_0000).map(|descriptor| *descriptor);
        assert_eq!(path, [0x8000_1003, 0x8000_2003, 0x8000_4003, 0x0060_0000_4020_1743]);
        assert_eq!(pool[1].0[15], 0x8000_2003);
    }

    #[test]
    fn a_pool_may_go_on_at_a_lower_address() {
        let mut pool = [Table([0; 512]); 4];
        let mut tables = Tables::new(&mut pool, 0x8000_0000, 1).extended(2, 0x4000_0000);
        tables.map(Root(0), 0, 0x60_0000, PAGE, Mapping::KERNEL_DATA);
        let path = tables.path(Root(0), 0).map(|descriptor| *descriptor & ADDRESS);
        assert_eq!(path, [0x8000_1000, 0x4000_0000, 0x4000_1000, 0x60_0000]);
    }

    #[test]
    fn a_permission_changes_two_bits_of_just_the_pages_named() {
        let mut pool = [Table([!0; 512]); 5];
        let mut tables = Tables::new(&mut pool, 0x8000_0000, 1);
        tables.clear();
        tables.map(Root(0), CHUNK - 2 * PAGE, 0, 4 * PAGE, Mapping::KERNEL_DATA);
        tables.permit(Root(0), CHUNK - PAGE..CHUNK + 2 * PAGE, Permission::Nothing);
        tables.permit(Root(0), CHUNK..CHUNK + PAGE, Permission::Read);
        let low_bits =
            [0, 1, 2, 3].map(|page| *tables.path(Root(0), CHUNK - 2 * PAGE + page * PAGE)[3] as u16);
        assert_eq!(low_bits, [0x0743, 0x17c2, 0x27c3, 0x37c2]);
    }

    #[test]
    fn a_chunks_permission_moves_to_its_pages_when_one_of_them_differs() {
        let mut pool = [Table([0; 512]); 4];
        let mut tables = Tables::new(&mut pool, 0x8000_0000, 1);
        tables.map(Root(0), 0, 0, CHUNK, Mapping::KERNEL_DATA);
        // What a walk allows on the first two pages: bit 0 of each level, APTable[1] and AP[2].
        let mut after = |pages, permission| {
            tables.permit(Root(0), pages, permission);
            [0, PAGE].map(|page| match tables.path(Root(0), page) {
                [.., table, own] if table & own & 1 == 0 => "none",
                [.., table, own] if (table >> 62 | own >> 7) & 1 == 1 => "read",
                _ => "write",
            })
        };
        assert_eq!(after(0..CHUNK, Permission::Nothing), ["none", "none"]);
        assert_eq!(after(0..PAGE, Permission::Read), ["read", "none"]);
        assert_eq!(after(0..CHUNK, Permission::Read), ["read", "read"]);
        assert_eq!(after(0..PAGE, Permission::ReadWrite), ["write", "read"]);
        assert_eq!(after(0..CHUNK, Permission::ReadWrite), ["write", "write"]);
    }

    #[test]
    fn devices_are_never_executable_and_each_mapping_has_its_type() {
        assert_eq!(Mapping::DEVICE.0 >> 53, 0b11);
        let types = [Mapping::KERNEL_DATA, Mapping::KERNEL_UNCACHED, Mapping::DEVICE].map(Mapping::attribute);
        assert_eq!(types, [0xff, 0x44, 0x00]);
    }
}
