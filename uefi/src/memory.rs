//! What UEFI's memory map says: which RAM the firmware may take, and where tables may be read.

use alloc::vec::Vec;
use core::ops::Range;
use uefi_raw::table::boot::{MemoryAttribute, MemoryDescriptor, MemoryType};

/// The unit of the memory map.
pub const PAGE: u64 = 4096;
/// The firmware's page tables hold physical addresses of 48 bits.
const ADDRESS_LIMIT: u64 = 1 << 48;

/// Physical memory, as far as it is safe to read.
pub trait Memory {
    /// `None` if any of these bytes is not known to be readable.
    fn bytes(&self, address: u64, length: usize) -> Option<&[u8]>;
}

fn range_of(descriptor: &MemoryDescriptor) -> Range<u64> {
    let end = descriptor.phys_start.saturating_add(descriptor.page_count.saturating_mul(PAGE));
    descriptor.phys_start..end.min(ADDRESS_LIMIT)
}

/// The addresses of the `wanted` descriptors, in order, with neighbours joined.
fn joined(map: &[MemoryDescriptor], wanted: impl Fn(&MemoryDescriptor) -> bool) -> Vec<Range<u64>> {
    let mut ranges: Vec<_> = map.iter().filter(|descriptor| wanted(descriptor)).map(range_of).collect();
    ranges.retain(|range| !range.is_empty());
    ranges.sort_unstable_by_key(|range| range.start);
    let mut joined: Vec<Range<u64>> = Vec::new();
    for range in ranges {
        match joined.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => joined.push(range),
        }
    }
    joined
}

/// Whether it is ordinary cacheable RAM that nobody needs once boot services have ended.
fn is_free(descriptor: &MemoryDescriptor) -> bool {
    let is_given_up = matches!(
        descriptor.ty,
        MemoryType::CONVENTIONAL
            | MemoryType::LOADER_CODE
            | MemoryType::LOADER_DATA
            | MemoryType::BOOT_SERVICES_CODE
            | MemoryType::BOOT_SERVICES_DATA
    );
    let kept = MemoryAttribute::RUNTIME | MemoryAttribute::SPECIAL_PURPOSE | MemoryAttribute::NON_VOLATILE;
    is_given_up && descriptor.att.contains(MemoryAttribute::WRITE_BACK) && !descriptor.att.intersects(kept)
}

/// The RAM that the firmware may take. Where a faulty map lists an address as both free and not, it is not.
pub fn free_ram(map: &[MemoryDescriptor]) -> Vec<Range<u64>> {
    let taken = joined(map, |descriptor| !is_free(descriptor));
    let mut free = Vec::new();
    for bank in joined(map, is_free) {
        let mut start = bank.start;
        for hole in taken.iter().filter(|hole| hole.start < bank.end && bank.start < hole.end) {
            free.push(start..hole.start);
            start = hole.end;
        }
        free.push(start..bank.end);
    }
    free.retain(|range| !range.is_empty());
    free
}

/// The lowest address at which UEFI has this many bytes to spare, and which suits an Image.
///
/// The firmware takes its RAM from the Image upwards. UEFI's own choice would be the top of RAM, which is cut up
/// by its tables, and on a machine with two sockets is far from the first cores.
pub fn place_for_image(map: &[MemoryDescriptor], size: u64) -> Option<u64> {
    /// The arm64 boot protocol's.
    const ALIGNMENT: u64 = 2 << 20;
    let spare = joined(map, |descriptor| descriptor.ty == MemoryType::CONVENTIONAL && is_free(descriptor));
    spare.into_iter().find_map(|range| {
        // Rust cannot write to address 0.
        let start = range.start.max(1).next_multiple_of(ALIGNMENT);
        (start + size <= range.end).then_some(start)
    })
}

/// Where UEFI firmware keeps tables. A read anywhere else may fault, or disturb a device.
pub fn table_ram(map: &[MemoryDescriptor]) -> Vec<Range<u64>> {
    joined(map, |descriptor| match descriptor.ty {
        MemoryType::ACPI_RECLAIM
        | MemoryType::ACPI_NON_VOLATILE
        | MemoryType::RUNTIME_SERVICES_DATA
        | MemoryType::BOOT_SERVICES_DATA
        | MemoryType::LOADER_DATA => true,
        MemoryType::RESERVED => descriptor.att.contains(MemoryAttribute::WRITE_BACK),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const WRITE_BACK: u64 = 0x8;
    const UNCACHED: u64 = 0x1;
    const RUNTIME: u64 = 1 << 63;
    const ANY_CACHING: u64 = 0xf;
    const ATTRIBUTES: [u64; 4] = [WRITE_BACK, ANY_CACHING, UNCACHED, WRITE_BACK | RUNTIME];

    fn descriptor(kind: u32, pages: Range<u64>, attributes: u64) -> MemoryDescriptor {
        MemoryDescriptor {
            ty: MemoryType(kind),
            phys_start: pages.start * PAGE,
            page_count: pages.end - pages.start,
            att: MemoryAttribute::from_bits_retain(attributes),
            ..MemoryDescriptor::default()
        }
    }

    #[test]
    fn tables_are_read_neither_from_devices_nor_from_free_pages() {
        // In the specification's numbers: ACPI's two kinds, free RAM, registers, and a reserved device.
        let map = [
            descriptor(9, 1..2, WRITE_BACK),
            descriptor(10, 2..3, WRITE_BACK),
            descriptor(7, 3..4, WRITE_BACK),
            descriptor(11, 4..5, UNCACHED),
            descriptor(0, 5..6, UNCACHED),
            descriptor(6, 6..7, WRITE_BACK | RUNTIME),
        ];
        assert_eq!(table_ram(&map), [PAGE..3 * PAGE, 6 * PAGE..7 * PAGE]);
    }

    #[test]
    fn the_image_goes_to_the_lowest_aligned_address_that_has_room() {
        const MIB: u64 = 1 << 20;
        let in_mib =
            |kind, start: u64, end: u64| descriptor(kind, start * MIB / PAGE..end * MIB / PAGE, WRITE_BACK);
        // Type 4 is still in use by boot services.
        let map = [in_mib(7, 100, 200), in_mib(7, 0, 5), in_mib(4, 5, 21), in_mib(7, 21, 30)];
        let place = |size| place_for_image(&map, size * MIB).map(|address| address / MIB);
        assert_eq!([3, 4, 9, 101].map(place), [Some(2), Some(22), Some(100), None]);
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn a_page_is_free_if_it_is_listed_and_every_descriptor_of_it_gives_it_up(
            rows in prop::collection::vec(
                (0..16u32, 0..40u64, 0..12u64, prop::sample::select(&ATTRIBUTES)),
                0..10,
            )
        ) {
            let map: Vec<_> =
                rows.iter().map(|&(kind, first, count, bits)| descriptor(kind, first..first + count, bits)).collect();
            let free = free_ram(&map);
            for page in 0..52 {
                let listed: Vec<_> = rows.iter().filter(|row| (row.1..row.1 + row.2).contains(&page)).collect();
                let is_given_up = listed.iter().all(|(kind, _, _, bits)| {
                    [1, 2, 3, 4, 7].contains(kind) && [WRITE_BACK, ANY_CACHING].contains(bits)
                });
                let is_free = free.iter().any(|range| range.contains(&(page * PAGE)));
                prop_assert_eq!(is_free, !listed.is_empty() && is_given_up, "page {}", page);
            }
            // The firmware takes RAM in pieces of 2 MiB, which must not be cut where two descriptors meet.
            prop_assert!(free.windows(2).all(|pair| pair[0].end < pair[1].start));
        }
    }
}
