//! `brk`, `mmap` and their kin. A mapping of a file is always a copy of it.

use super::Answer;
use crate::linux::{
    Process, Ram,
    address_space::pages_from,
    files::{Content, storage_of},
};
use baremeter_kernels::layout::PAGE;
use baremeter_protocol::process::{FilePlace, LOWEST_ADDRESS, MMAP_END, Protection};
use core::ops::Range;
use syscalls::Errno;

const MAP_SHARED: u64 = 0x1;
const MAP_FIXED: u64 = 0x10;
const MAP_ANONYMOUS: u64 = 0x20;
const MAP_FIXED_NOREPLACE: u64 = 0x10_0000;
const MREMAP_MAYMOVE: u64 = 1;
const MADV_DONTNEED: u64 = 4;

fn protection_of(bits: u64) -> Protection {
    Protection::from_bits_truncate(bits as u8)
}

impl<R: Ram> Process<'_, R> {
    /// Returns the break, which is the old one if the new cannot be had.
    pub(super) fn set_break(&mut self, wanted: u64) -> u64 {
        let old_end = self.program_break.next_multiple_of(PAGE);
        let is_valid = wanted >= self.manifest.start_up.program_break;
        let Some(new_end) = pages_from(0, wanted).ok().filter(|_| is_valid).map(|pages| pages.end) else {
            return self.program_break;
        };
        let has_moved = match new_end.cmp(&old_end) {
            core::cmp::Ordering::Less => self.space.unmap(new_end..old_end).is_ok(),
            core::cmp::Ordering::Equal => true,
            core::cmp::Ordering::Greater => {
                self.space.is_free(&(old_end..new_end))
                    && self.space.map(old_end..new_end, Protection::WRITE, None).is_ok()
            }
        };
        if has_moved {
            self.program_break = wanted;
        }
        self.program_break
    }

    fn place_for(&self, address: u64, length: u64, flags: u64) -> Result<Range<u64>, Errno> {
        match pages_from(address, length) {
            _ if length == 0 => Err(Errno::EINVAL),
            pages if flags & MAP_FIXED != 0 => pages,
            Ok(pages) if address >= LOWEST_ADDRESS && self.space.is_free(&pages) => Ok(pages),
            _ if flags & MAP_FIXED_NOREPLACE != 0 => Err(Errno::EEXIST),
            _ => self.space.find_room(length),
        }
    }

    pub(super) fn map(
        &mut self,
        address: u64,
        length: u64,
        bits: u64,
        flags: u64,
        file: u64,
        offset: u64,
    ) -> Answer {
        let pages = self.place_for(address, length, flags)?;
        let protection = protection_of(bits);
        if flags & MAP_ANONYMOUS != 0 {
            return self.space.map(pages.clone(), protection, None).and(Ok(pages.start));
        }
        let node = self.files.descriptor(file)?.node;
        pages_from(offset, length).map_err(|_| Errno::EINVAL)?;
        match self.files.nodes[node].content {
            Content::Zeros => self.space.map(pages.clone(), protection, None)?,
            // What it wrote there would not reach the file.
            _ if flags & MAP_SHARED != 0 && protection.contains(Protection::WRITE) => {
                self.refusals.shared_mapping = true;
                return Err(Errno::ENODEV);
            }
            Content::Given(content, bytes) => {
                let bytes = bytes.get(offset as usize..).unwrap_or_default();
                self.map_bytes(pages.clone(), protection, FilePlace { content, offset }, bytes)?;
            }
            Content::Written(size) => {
                self.space.map(pages.clone(), Protection::READ, None)?;
                let count = size.saturating_sub(offset).min(pages.end - pages.start);
                self.space.store.copy(storage_of(node).start + offset, pages.start, count);
                self.space.protect(pages.clone(), protection)?;
            }
            _ => return Err(Errno::ENODEV),
        }
        Ok(pages.start)
    }

    pub(super) fn unmap(&mut self, address: u64, length: u64) -> Answer {
        let pages =
            pages_from(address, length).ok().filter(|pages| !pages.is_empty()).ok_or(Errno::EINVAL)?;
        self.space.unmap(pages).and(Ok(0))
    }

    pub(super) fn protect(&mut self, address: u64, length: u64, bits: u64) -> Answer {
        let pages = pages_from(address, length)?;
        if !pages.is_empty() {
            self.space.protect(pages, protection_of(bits))?;
        }
        Ok(0)
    }

    pub(super) fn remap(&mut self, address: u64, old_length: u64, new_length: u64, flags: u64) -> Answer {
        if flags & !MREMAP_MAYMOVE != 0 || old_length == 0 || new_length == 0 {
            return Err(Errno::EINVAL);
        }
        let old = pages_from(address, old_length)?;
        let area = match *self.space.areas_in(&old) {
            [area] if area.start <= old.start && old.end <= area.end => area,
            _ => return Err(Errno::EFAULT),
        };
        match pages_from(address, new_length) {
            Ok(new) if new.end == old.end => Ok(address),
            Ok(new) if new.end < old.end => self.space.unmap(new.end..old.end).and(Ok(address)),
            // The rest of the file would have to appear there.
            _ if area.origin.is_some() || area.protection.is_empty() => Err(Errno::ENOMEM),
            Ok(new) if new.end <= MMAP_END && self.space.is_free(&(old.end..new.end)) => {
                self.space.map(old.end..new.end, area.protection, None).and(Ok(address))
            }
            _ if flags & MREMAP_MAYMOVE == 0 => Err(Errno::ENOMEM),
            _ => {
                let new = self.space.find_room(new_length)?;
                self.space.map(new.clone(), area.protection, None)?;
                self.space.store.copy(old.start, new.start, old.end - old.start);
                self.space.unmap(old).and(Ok(new.start))
            }
        }
    }

    /// Allocators rely on getting zeros back after `MADV_DONTNEED`. Other advice changes nothing.
    pub(super) fn advise(&mut self, address: u64, length: u64, advice: u64) -> Answer {
        let pages = pages_from(address, length)?;
        if !self.space.allows(&pages, Protection::empty()) {
            return Err(Errno::ENOMEM);
        }
        if advice == MADV_DONTNEED {
            if self.space.areas_in(&pages).iter().any(|area| area.origin.is_some()) {
                return Err(Errno::EINVAL);
            }
            self.space.store.zero(pages);
        }
        Ok(0)
    }
}
