//! The calls on a file that is open.

use super::Answer;
use crate::linux::{
    Process, Ram,
    files::{ACCESS_MODE, Content, MAX_DESCRIPTORS, MAX_SIZE, READ_ONLY, WRITE_ONLY, storage_of},
};
use baremeter_protocol::process::Protection;
use syscalls::Errno;

const O_APPEND: u32 = 0x400;
const MAX_PIECES: u64 = 1024;

const F_DUPFD: u32 = 0;
const F_GETFD: u32 = 1;
const F_SETFD: u32 = 2;
const F_GETFL: u32 = 3;
const F_SETFL: u32 = 4;
const F_GETLK: u32 = 5;
const F_SETLK: u32 = 6;
const F_SETLKW: u32 = 7;
const F_DUPFD_CLOEXEC: u32 = 1030;
const F_UNLCK: u16 = 2;

const POLLIN_AND_POLLOUT: u16 = 0x5;
const POLLNVAL: u16 = 0x20;

/// `read` or `write`, with a descriptor, a buffer, its size, and an offset unless it is the descriptor's own.
type Transfer<P> = fn(&mut P, u64, u64, u64, Option<u64>) -> Answer;

impl<R: Ram> Process<'_, R> {
    pub(super) fn read(&mut self, number: u64, buffer: u64, count: u64, at: Option<u64>) -> Answer {
        let descriptor = self.files.descriptor(number)?;
        if descriptor.flags & ACCESS_MODE == WRITE_ONLY {
            return Err(Errno::EBADF);
        }
        let offset = at.unwrap_or(descriptor.offset.get());
        let count = match self.files.nodes[descriptor.node].content {
            Content::Given(_, bytes) => {
                let rest = bytes.get(offset as usize..).unwrap_or_default();
                let bytes = &rest[..rest.len().min(count as usize)];
                self.space.write(buffer, bytes)?;
                bytes.len() as u64
            }
            Content::Written(size) => {
                let count = count.min(size.saturating_sub(offset));
                self.space.check(buffer, count, Protection::WRITE)?;
                self.space.store.copy(storage_of(descriptor.node).start + offset.min(size), buffer, count);
                count
            }
            Content::Zeros => return self.zero(buffer, count).and(Ok(count)),
            Content::Random => return self.random_bytes(buffer, count),
            Content::Null | Content::Output(_) => 0,
            Content::Folder => return Err(Errno::EISDIR),
        };
        if at.is_none() {
            descriptor.offset.set(offset + count);
        }
        Ok(count)
    }

    /// Makes a file one that the program may write, with this many bytes.
    pub(super) fn resize(&mut self, node: usize, size: u64) -> Result<(), Errno> {
        if size > MAX_SIZE {
            return Err(Errno::EFBIG);
        }
        let storage = storage_of(node);
        let content = self.files.nodes[node].content;
        let old_size = match content {
            Content::Given(..) => 0,
            Content::Written(size) => size,
            _ => return Err(Errno::EINVAL),
        };
        let has_room =
            size <= old_size || self.space.store.back(storage.start + old_size..storage.start + size);
        let end = storage.start + if has_room { size } else { old_size };
        self.space.store.zero(end..storage.start + old_size);
        self.space.store.release(end..storage.end, |chunk| chunk.start < end);
        if !has_room {
            self.space.refused_at = Some(self.space.store.bytes_in_use());
            return Err(Errno::ENOSPC);
        }
        if let Content::Given(_, bytes) = content {
            self.space.store.write(storage.start, &bytes[..bytes.len().min(size as usize)]);
        }
        self.files.nodes[node].content = Content::Written(size);
        Ok(())
    }

    pub(super) fn size_of(content: Content) -> u64 {
        match content {
            Content::Given(_, bytes) => bytes.len() as u64,
            Content::Written(size) => size,
            _ => 0,
        }
    }

    pub(super) fn write(&mut self, number: u64, buffer: u64, count: u64, at: Option<u64>) -> Answer {
        let descriptor = self.files.descriptor(number)?;
        if descriptor.flags & ACCESS_MODE == READ_ONLY {
            return Err(Errno::EBADF);
        }
        self.space.check(buffer, count, Protection::READ)?;
        match self.files.nodes[descriptor.node].content {
            Content::Output(stream) => self.space.store.read(buffer, self.files.output[stream].append(count)),
            content @ (Content::Given(..) | Content::Written(_)) if count > 0 => {
                let size = Self::size_of(content);
                let appends = descriptor.flags & O_APPEND != 0;
                let offset = if appends { size } else { at.unwrap_or(descriptor.offset.get()) };
                self.resize(descriptor.node, size.max(offset.saturating_add(count)))?;
                self.space.store.copy(buffer, storage_of(descriptor.node).start + offset, count);
                if at.is_none() {
                    descriptor.offset.set(offset + count);
                }
            }
            _ => {}
        }
        Ok(count)
    }

    /// `readv` or `writev`.
    pub(super) fn in_pieces(
        &mut self,
        transfer: Transfer<Self>,
        number: u64,
        list: u64,
        pieces: u64,
    ) -> Answer {
        if pieces > MAX_PIECES {
            return Err(Errno::EINVAL);
        }
        let mut total = 0;
        for index in 0..pieces {
            let [buffer, count] = self.space.read_words(list.wrapping_add(16 * index))?;
            let done = match transfer(self, number, buffer, count, None) {
                Err(error) if total == 0 => return Err(error),
                answer => answer.unwrap_or(0),
            };
            total += done;
            if done < count {
                break;
            }
        }
        Ok(total)
    }

    pub(super) fn seek(&mut self, number: u64, distance: u64, from: u64) -> Answer {
        let descriptor = self.files.descriptor(number)?;
        let base = match (self.files.nodes[descriptor.node].content, from as u32) {
            (Content::Output(_), _) => return Err(Errno::ESPIPE),
            (_, 0) => 0,
            (_, 1) => descriptor.offset.get(),
            (content, 2) => Self::size_of(content),
            _ => return Err(Errno::EINVAL),
        };
        let offset = (base as i64).checked_add(distance as i64).filter(|&offset| offset >= 0);
        descriptor.offset.set(offset.ok_or(Errno::EINVAL)? as u64);
        Ok(descriptor.offset.get())
    }

    pub(super) fn truncate(&mut self, number: u64, size: u64) -> Answer {
        let descriptor = self.files.descriptor(number)?;
        if descriptor.flags & ACCESS_MODE == READ_ONLY {
            return Err(Errno::EINVAL);
        }
        self.resize(descriptor.node, size).and(Ok(0))
    }

    /// Frees the RAM of a file that has neither a path nor a descriptor left.
    pub(super) fn free_if_unused(&mut self, node: usize) {
        if self.files.is_unused(node) {
            // It fails only for what is not a regular file, and that has no RAM.
            self.resize(node, 0).ok();
        }
    }

    pub(super) fn close(&mut self, number: u64) -> Answer {
        let node = self.files.take_descriptor(number)?.node;
        self.free_if_unused(node);
        Ok(0)
    }

    pub(super) fn duplicate(&mut self, number: u64, lowest: u64) -> Answer {
        self.files.add_descriptor(self.files.descriptor(number)?, lowest)
    }

    pub(super) fn duplicate_to(&mut self, number: u64, new: u64) -> Answer {
        self.files.descriptor(number)?;
        if number as u32 == new as u32 {
            return Err(Errno::EINVAL);
        }
        // The new number need not be open.
        self.close(new).ok();
        self.duplicate(number, new).map_err(|_| Errno::EBADF)
    }

    /// `fcntl`. With no other process, every lock is free.
    pub(super) fn control(&mut self, number: u64, command: u64, argument: u64) -> Answer {
        let descriptor = self.files.descriptor(number)?;
        match command as u32 {
            F_DUPFD | F_DUPFD_CLOEXEC => self.duplicate(number, argument),
            F_GETFL => Ok((descriptor.flags & (ACCESS_MODE | O_APPEND)).into()),
            F_GETLK => self.space.write(argument, &F_UNLCK.to_le_bytes()).and(Ok(0)),
            F_GETFD | F_SETFD | F_SETFL | F_SETLK | F_SETLKW => Ok(0),
            _ => Err(Errno::EINVAL),
        }
    }

    /// Every file is always ready.
    pub(super) fn poll(&mut self, list: u64, count: u64) -> Answer {
        if count > MAX_DESCRIPTORS as u64 {
            return Err(Errno::EINVAL);
        }
        let mut ready = 0;
        for index in 0..count {
            let address = list.wrapping_add(8 * index);
            // The descriptor is in the low half, and above it are the events that are asked for.
            let [request] = self.space.read_words(address)?;
            let events = match self.files.descriptor(request) {
                Ok(_) => (request >> 32) as u16 & POLLIN_AND_POLLOUT,
                Err(_) if (request as i32) < 0 => 0,
                Err(_) => POLLNVAL,
            };
            self.space.write(address + 6, &events.to_le_bytes())?;
            ready += u64::from(events != 0);
        }
        Ok(ready)
    }
}
