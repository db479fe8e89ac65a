//! Starts a program as `execve` does: its segments, and a stack with its arguments and auxiliary vector.

use super::{Process, Ram, Registers, address_space::pages_from};
use alloc::vec::Vec;
use baremeter_kernels::layout::PAGE;
use baremeter_protocol::process::{FilePlace, Protection, STACK, Segment};
use core::ops::Range;
use syscalls::Errno;

const PROGRAM_HEADER_SIZE: u64 = 56;
/// The user and the group that a program runs as.
pub const USER: u64 = 1000;

/// The keys of the auxiliary vector.
mod key {
    pub const NULL: u64 = 0;
    pub const PHDR: u64 = 3;
    pub const PHENT: u64 = 4;
    pub const PHNUM: u64 = 5;
    pub const PAGESZ: u64 = 6;
    pub const BASE: u64 = 7;
    pub const FLAGS: u64 = 8;
    pub const ENTRY: u64 = 9;
    pub const UID: u64 = 11;
    pub const EUID: u64 = 12;
    pub const GID: u64 = 13;
    pub const EGID: u64 = 14;
    pub const PLATFORM: u64 = 15;
    pub const HWCAP: u64 = 16;
    pub const CLKTCK: u64 = 17;
    pub const SECURE: u64 = 23;
    pub const RANDOM: u64 = 25;
    pub const HWCAP2: u64 = 26;
    pub const EXECFN: u64 = 31;
}

impl<R: Ram> Process<'_, R> {
    /// Maps `pages` to `bytes`, which come from `origin`, and to zeros behind them.
    pub(super) fn map_bytes(
        &mut self,
        pages: Range<u64>,
        protection: Protection,
        origin: FilePlace,
        bytes: &[u8],
    ) -> Result<(), Errno> {
        let bytes = &bytes[..bytes.len().min((pages.end - pages.start) as usize)];
        self.space.map(pages.clone(), Protection::READ, Some(origin))?;
        self.space.store.write(pages.start, bytes);
        if protection.contains(Protection::EXECUTE) {
            self.correct_reads_of_dczid(pages.start, bytes);
        }
        self.space.protect(pages, protection)
    }

    /// See [`super::features::Features::in_place_of`].
    fn correct_reads_of_dczid(&mut self, address: u64, code: &[u8]) {
        if !self.features.hides_dc_zva {
            return;
        }
        for (index, bytes) in code.as_chunks().0.iter().enumerate() {
            if let Some(instruction) = self.features.in_place_of(u32::from_le_bytes(*bytes)) {
                self.space.store.write(address + 4 * index as u64, &instruction.to_le_bytes());
            }
        }
    }

    fn map_segment(&mut self, segment: &Segment, file: &[u8]) -> Result<(), Errno> {
        let before = segment.address % PAGE;
        let pages = pages_from(segment.address - before, segment.memory_size.saturating_add(before))?;
        let offset = segment.from.offset.checked_sub(before).ok_or(Errno::ENOEXEC)?;
        let end = segment.from.offset.saturating_add(segment.file_size);
        let bytes = file.get(offset as usize..end as usize).ok_or(Errno::ENOEXEC)?;
        let protection = Protection::from_bits_truncate(segment.protection);
        self.map_bytes(pages, protection, FilePlace { offset, ..segment.from }, bytes)
    }

    /// Puts `bytes` and a NUL below `top`, which it moves down. Returns their address.
    fn push(&mut self, top: &mut u64, bytes: &[u8]) -> Result<u64, Errno> {
        *top -= bytes.len() as u64 + 1;
        self.space.write(*top, bytes).map_err(|_| Errno::E2BIG)?;
        Ok(*top)
    }

    /// The address of each string, and then a null pointer. Programs expect the strings in order in memory.
    fn push_all(&mut self, top: &mut u64, strings: &[&[u8]]) -> Result<Vec<u64>, Errno> {
        let mut pointers = Vec::from([0]);
        for string in strings.iter().rev() {
            pointers.push(self.push(top, string)?);
        }
        pointers.reverse();
        Ok(pointers)
    }

    /// Returns the stack pointer.
    fn make_stack(&mut self) -> Result<u64, Errno> {
        let manifest = self.manifest;
        let start_up = &manifest.start_up;
        self.space.map(STACK, Protection::WRITE, None)?;
        let mut top = STACK.end - 8;
        let path = self.push(&mut top, manifest.arguments.first().ok_or(Errno::ENOEXEC)?)?;
        let environment = self.push_all(&mut top, &manifest.environment)?;
        let arguments = self.push_all(&mut top, &manifest.arguments)?;
        let platform = self.push(&mut top, b"aarch64")?;
        let mut seed = [0; 16];
        self.fill_with_random(&mut seed);
        let seed = self.push(&mut top, &seed)?;
        let [hwcap, hwcap2] = self.features.hwcaps();
        let auxiliary = [
            [key::HWCAP, hwcap],
            [key::PAGESZ, PAGE],
            [key::CLKTCK, 100],
            [key::PHDR, start_up.program_headers],
            [key::PHENT, PROGRAM_HEADER_SIZE],
            [key::PHNUM, start_up.program_header_count.into()],
            [key::BASE, start_up.loader],
            [key::FLAGS, 0],
            [key::ENTRY, start_up.entry],
            [key::UID, USER],
            [key::EUID, USER],
            [key::GID, USER],
            [key::EGID, USER],
            [key::SECURE, 0],
            [key::RANDOM, seed],
            [key::HWCAP2, hwcap2],
            [key::EXECFN, path],
            [key::PLATFORM, platform],
            [key::NULL, 0],
        ];
        let count = [manifest.arguments.len() as u64];
        let words = [&count[..], &arguments, &environment, auxiliary.as_flattened()].concat();
        // It starts a page, so that a longer name or argument moves no local variable within the caches.
        let bottom = (top - 8 * words.len() as u64) / PAGE * PAGE;
        for (address, word) in (bottom..).step_by(8).zip(words) {
            self.space.write_words(address, [word]).map_err(|_| Errno::E2BIG)?;
        }
        Ok(bottom)
    }

    /// Returns the registers that it starts with. `contents` are as for [`Self::new`].
    pub fn load(&mut self, contents: &[u8]) -> Result<Registers, Errno> {
        let manifest = self.manifest;
        for segment in &manifest.segments {
            let file = super::files::content_of(manifest, contents, segment.from.content);
            self.map_segment(segment, file.ok_or(Errno::ENOEXEC)?)?;
        }
        Ok(Registers {
            sp: self.make_stack()?,
            pc: manifest.start_up.first_instruction,
            ..Registers::default()
        })
    }
}
