//! What a program has mapped, and checked access to it.
//!
//! A page gets its RAM as soon as it may be accessed, so a program never takes a page fault that is cured.

use super::store::{Ram, Store};
use alloc::vec::Vec;
use baremeter_kernels::layout::{PAGE, in_chunks};
use baremeter_protocol::process::{FilePlace, LOWEST_ADDRESS, MMAP_END, MappedCode, Protection, STACK};
use core::ops::Range;
use syscalls::Errno;

const MAX_AREAS: usize = 2000;

/// Whole pages in a row that are mapped alike.
#[derive(Clone, Copy, Debug)]
pub struct Area {
    pub start: u64,
    pub end: u64,
    pub protection: Protection,
    /// Where its first byte came from, if that is a file of the bundle.
    pub origin: Option<FilePlace>,
}

pub struct AddressSpace<R> {
    pub(super) store: Store<R>,
    /// In order, and apart.
    areas: Vec<Area>,
    /// Goes up whenever code is mapped or unmapped.
    pub(super) code_version: u64,
    /// How much RAM was in use when more had to be refused.
    pub(super) refused_at: Option<u64>,
}

/// The pages of `length` bytes from the start of a page, if a program could have them.
pub fn pages_from(start: u64, length: u64) -> Result<Range<u64>, Errno> {
    if !start.is_multiple_of(PAGE) {
        return Err(Errno::EINVAL);
    }
    let end = length.checked_next_multiple_of(PAGE).and_then(|length| start.checked_add(length));
    end.filter(|&end| end <= STACK.end).map(|end| start..end).ok_or(Errno::ENOMEM)
}

impl<R: Ram> AddressSpace<R> {
    pub fn new(ram: R, limit: u64) -> Self {
        Self { store: Store::new(ram, limit), areas: Vec::new(), code_version: 0, refused_at: None }
    }

    pub fn ram(&mut self) -> &mut R {
        &mut self.store.ram
    }

    /// The indices of the areas that these addresses touch.
    fn touched(areas: &[Area], addresses: &Range<u64>) -> Range<usize> {
        let first = areas.partition_point(|area| area.end <= addresses.start);
        first..areas.partition_point(|area| area.start < addresses.end).max(first)
    }

    pub(super) fn areas_in(&self, addresses: &Range<u64>) -> &[Area] {
        &self.areas[Self::touched(&self.areas, addresses)]
    }

    pub(super) fn is_free(&self, pages: &Range<u64>) -> bool {
        self.areas_in(pages).is_empty()
    }

    /// Whether all of the addresses are mapped, with at least this protection.
    pub(super) fn allows(&self, addresses: &Range<u64>, needed: Protection) -> bool {
        let mut next = addresses.start;
        for area in self.areas_in(addresses) {
            if area.start > next || !area.protection.contains(needed) {
                break;
            }
            next = area.end;
        }
        next >= addresses.end
    }

    /// The highest free pages of this length below [`MMAP_END`].
    pub(super) fn find_room(&self, length: u64) -> Result<Range<u64>, Errno> {
        let length = pages_from(0, length)?.end;
        let mut end = MMAP_END;
        for area in self.areas.iter().rev().filter(|area| area.start < MMAP_END) {
            if end.saturating_sub(area.end) >= length {
                break;
            }
            end = area.start;
        }
        let start = end.checked_sub(length).filter(|&start| start >= LOWEST_ADDRESS).ok_or(Errno::ENOMEM)?;
        Ok(start..end)
    }

    /// Makes `address` the boundary of two areas, if it lies inside one.
    fn split_at(&mut self, address: u64) {
        let index = self.areas.partition_point(|area| area.end <= address);
        let Some(lower) = self.areas.get_mut(index).filter(|area| area.start < address) else { return };
        let origin =
            lower.origin.map(|from| FilePlace { offset: from.offset + address - lower.start, ..from });
        let upper = Area { start: address, origin, ..*lower };
        lower.end = address;
        self.areas.insert(index + 1, upper);
    }

    /// The indices of the areas that make up what is mapped of `pages`, and no more.
    fn isolate(&mut self, pages: &Range<u64>) -> Result<Range<usize>, Errno> {
        if self.areas.len() >= MAX_AREAS {
            return Err(Errno::ENOMEM);
        }
        self.split_at(pages.start);
        self.split_at(pages.end);
        let indices = Self::touched(&self.areas, pages);
        if self.areas[indices.clone()].iter().any(|area| area.protection.contains(Protection::EXECUTE)) {
            self.code_version += 1;
        }
        Ok(indices)
    }

    /// Joins neighbours that are mapped alike, so that a growing heap stays one area.
    fn join_areas(&mut self) {
        self.areas.dedup_by(|upper, lower| {
            let are_anonymous = lower.origin.is_none() && upper.origin.is_none();
            let joins = are_anonymous && lower.end == upper.start && lower.protection == upper.protection;
            if joins {
                lower.end = upper.end;
            }
            joins
        });
    }

    fn release_unused(&mut self, pages: Range<u64>) {
        self.store.release(pages, |chunk| !Self::touched(&self.areas, &chunk).is_empty());
    }

    /// Gives RAM and page tables to the pages.
    pub(super) fn back(&mut self, pages: &Range<u64>) -> Result<(), Errno> {
        let has_ram = self.store.back(pages.clone());
        if has_ram && in_chunks(pages.clone()).all(|piece| self.store.ram.make_tables(piece.start)) {
            return Ok(());
        }
        self.release_unused(pages.clone());
        self.refused_at = Some(self.store.bytes_in_use());
        Err(Errno::ENOMEM)
    }

    fn write_descriptors(&mut self, pages: &Range<u64>, protection: Protection) {
        for (piece, chunk) in self.store.backed(pages.clone()) {
            self.store.ram.map(piece, chunk, protection);
        }
    }

    /// Maps zeros at `pages`, in place of what is there.
    pub(super) fn map(
        &mut self,
        pages: Range<u64>,
        protection: Protection,
        origin: Option<FilePlace>,
    ) -> Result<(), Errno> {
        if pages.start < LOWEST_ADDRESS || pages.is_empty() {
            return Err(Errno::EINVAL);
        }
        self.unmap(pages.clone())?;
        let index = Self::touched(&self.areas, &pages).start;
        self.areas.insert(
            index,
            Area { start: pages.start, end: pages.end, protection: Protection::empty(), origin },
        );
        if let Err(error) = self.protect(pages.clone(), protection) {
            self.areas.retain(|area| area.start != pages.start);
            self.release_unused(pages);
            return Err(error);
        }
        Ok(())
    }

    pub(super) fn unmap(&mut self, pages: Range<u64>) -> Result<(), Errno> {
        let indices = self.isolate(&pages)?;
        let unmapped: Vec<Area> = self.areas.drain(indices).collect();
        for area in unmapped {
            if !area.protection.is_empty() {
                self.write_descriptors(&(area.start..area.end), Protection::empty());
            }
            self.store.zero(area.start..area.end);
        }
        self.release_unused(pages);
        Ok(())
    }

    pub(super) fn protect(&mut self, pages: Range<u64>, mut protection: Protection) -> Result<(), Errno> {
        if !self.allows(&pages, Protection::empty()) {
            return Err(Errno::ENOMEM);
        }
        let indices = self.isolate(&pages)?;
        if protection.is_empty() {
            for index in indices.clone() {
                let Area { start, end, protection: old, .. } = self.areas[index];
                if !old.is_empty() {
                    self.write_descriptors(&(start..end), protection);
                }
            }
        } else {
            // The MMU cannot forbid reading a page that may be written.
            protection |= Protection::READ;
            self.back(&pages)?;
            self.write_descriptors(&pages, protection);
        }
        for area in &mut self.areas[indices] {
            area.protection = protection;
        }
        self.join_areas();
        if protection.contains(Protection::EXECUTE) {
            self.code_version += 1;
            self.store.publish_code(pages);
        }
        Ok(())
    }

    /// Leaves all RAM as zeros, as it was found.
    pub fn wipe(mut self) {
        for area in &self.areas {
            self.store.zero(area.start..area.end);
        }
        // The files that the program has written lie above its addresses.
        self.store.zero(STACK.end..u64::MAX);
    }

    /// Fails unless the program itself could make such an access.
    pub(super) fn check(&self, address: u64, count: u64, needed: Protection) -> Result<(), Errno> {
        let addresses = address..address.checked_add(count).ok_or(Errno::EFAULT)?;
        if self.allows(&addresses, needed) { Ok(()) } else { Err(Errno::EFAULT) }
    }

    pub fn read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), Errno> {
        self.check(address, buffer.len() as u64, Protection::READ)?;
        self.store.read(address, buffer);
        Ok(())
    }

    pub(super) fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        self.check(address, bytes.len() as u64, Protection::WRITE)?;
        self.store.write(address, bytes);
        Ok(())
    }

    pub(super) fn read_words<const N: usize>(&mut self, address: u64) -> Result<[u64; N], Errno> {
        let mut words = [[0; 8]; N];
        self.read(address, words.as_flattened_mut())?;
        Ok(words.map(u64::from_le_bytes))
    }

    pub(super) fn write_words<const N: usize>(&mut self, address: u64, words: [u64; N]) -> Result<(), Errno> {
        self.write(address, words.map(u64::to_le_bytes).as_flattened())
    }

    /// A string that ends with a NUL, of fewer than `limit` bytes.
    pub(super) fn read_string(&mut self, address: u64, limit: usize) -> Result<Vec<u8>, Errno> {
        let mut text = Vec::new();
        while text.len() < limit {
            let mut byte = [0];
            self.read(address.wrapping_add(text.len() as u64), &mut byte)?;
            if byte == [0] {
                return Ok(text);
            }
            text.extend(byte);
        }
        Err(Errno::ENAMETOOLONG)
    }

    /// `None` unless the program could execute it.
    pub(super) fn instruction_at(&mut self, address: u64) -> Option<u32> {
        self.check(address, 4, Protection::EXECUTE).ok().filter(|()| address.is_multiple_of(4))?;
        let mut bytes = [0; 4];
        self.store.read(address, &mut bytes);
        Some(u32::from_le_bytes(bytes))
    }

    /// Replaces an instruction that [`Self::instruction_at`] has found.
    pub fn patch(&mut self, address: u64, instruction: u32) {
        self.store.write(address, &instruction.to_le_bytes());
        self.store.publish_code(address..address + 4);
    }

    /// Maps a page of code of the firmware's own, and returns its address.
    pub fn map_code_page(&mut self) -> Result<u64, Errno> {
        let page = self.find_room(PAGE)?;
        self.map(page.clone(), Protection::EXECUTE, None)?;
        Ok(page.start)
    }

    pub fn code(&self) -> impl Iterator<Item = MappedCode> {
        let executable = self.areas.iter().filter(|area| area.protection.contains(Protection::EXECUTE));
        executable.filter_map(|area| Some(MappedCode { addresses: area.start..area.end, from: area.origin? }))
    }

    /// The address at which the program executes this place, once it has mapped it.
    pub(super) fn address_of(&self, place: FilePlace) -> Option<u64> {
        self.code().filter(|code| code.from.content == place.content).find_map(|code| {
            let address = code.addresses.start.checked_add(place.offset.checked_sub(code.from.offset)?)?;
            code.addresses.contains(&address).then_some(address)
        })
    }
}
