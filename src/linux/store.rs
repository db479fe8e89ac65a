//! The RAM behind a program's addresses.
//!
//! Each 2 MiB chunk of addresses gets a whole chunk of RAM. So a page's place in the caches follows from its
//! address, and not from the order in which pages were asked for. Whatever is not in use holds zeros.

use alloc::{collections::BTreeMap, vec::Vec};
use baremeter_kernels::layout::{CHUNK, in_chunks};
use baremeter_protocol::process::Protection;
use core::ops::Range;

/// A chunk of RAM, by its number from 0.
pub type Chunk = usize;

/// The RAM and the page tables that a program may have.
pub trait Ram {
    /// Makes this chunk ready, as zeros, if there is that much RAM. Chunks are asked for in order.
    fn provide(&mut self, chunk: Chunk) -> bool;
    fn bytes(&mut self, chunk: Chunk) -> &mut [u8];
    /// Makes the page tables for an address, if there is room for them.
    fn make_tables(&mut self, address: u64) -> bool;
    /// Maps whole pages that have their tables, each to its own offset in `chunk`. No protection unmaps them.
    fn map(&mut self, pages: Range<u64>, chunk: Chunk, protection: Protection);
    /// Lets the core fetch what has been written at these offsets.
    fn publish_code(&mut self, chunk: Chunk, offsets: Range<usize>);
}

pub struct Store<R> {
    pub ram: R,
    /// By the first address of each.
    chunks: BTreeMap<u64, Chunk>,
    free: Vec<Chunk>,
    limit: u64,
}

fn start_of_chunk(address: u64) -> u64 {
    address - address % CHUNK
}

/// Where addresses that lie in one chunk are in it.
pub fn offsets(addresses: &Range<u64>) -> Range<usize> {
    let start = (addresses.start % CHUNK) as usize;
    start..start + (addresses.end - addresses.start) as usize
}

impl<R: Ram> Store<R> {
    /// It takes up to `limit` bytes of `ram`.
    pub fn new(ram: R, limit: u64) -> Self {
        Self { ram, chunks: BTreeMap::new(), free: Vec::new(), limit }
    }

    pub fn bytes_in_use(&self) -> u64 {
        self.chunks.len() as u64 * CHUNK
    }

    /// Gives RAM to those of the addresses that have none. On `false`, some of them may have got it.
    pub fn back(&mut self, addresses: Range<u64>) -> bool {
        if addresses.end - addresses.start > self.limit {
            return false;
        }
        for piece in in_chunks(addresses) {
            let start = start_of_chunk(piece.start);
            if self.chunks.contains_key(&start) {
                continue;
            }
            let next = self.chunks.len();
            let chunk = match self.free.pop() {
                Some(chunk) => chunk,
                None if self.bytes_in_use() + CHUNK <= self.limit && self.ram.provide(next) => next,
                None => return false,
            };
            self.chunks.insert(start, chunk);
        }
        true
    }

    /// Those of the addresses that have RAM, in pieces that each lie in one chunk.
    pub fn backed(&self, addresses: Range<u64>) -> Vec<(Range<u64>, Chunk)> {
        if addresses.is_empty() {
            return Vec::new();
        }
        let chunks = self.chunks.range(start_of_chunk(addresses.start)..addresses.end);
        let piece = |start: u64| start.max(addresses.start)..(start + CHUNK).min(addresses.end);
        chunks.map(|(&start, &chunk)| (piece(start), chunk)).collect()
    }

    /// The bytes from `address` to the end of its chunk, which must have RAM.
    fn bytes_from(&mut self, address: u64) -> &mut [u8] {
        &mut self.ram.bytes(self.chunks[&start_of_chunk(address)])[(address % CHUNK) as usize..]
    }

    /// The addresses must have RAM.
    pub fn read(&mut self, mut address: u64, mut buffer: &mut [u8]) {
        while !buffer.is_empty() {
            let bytes = self.bytes_from(address);
            let count = bytes.len().min(buffer.len());
            buffer[..count].copy_from_slice(&bytes[..count]);
            buffer = &mut buffer[count..];
            address += count as u64;
        }
    }

    /// The addresses must have RAM.
    pub fn write(&mut self, mut address: u64, mut new: &[u8]) {
        while !new.is_empty() {
            let bytes = self.bytes_from(address);
            let count = bytes.len().min(new.len());
            bytes[..count].copy_from_slice(&new[..count]);
            new = &new[count..];
            address += count as u64;
        }
    }

    /// Both ranges must have RAM, and lie apart.
    pub fn copy(&mut self, from: u64, to: u64, count: u64) {
        let mut buffer = [0; 2048];
        for done in (0..count).step_by(buffer.len()) {
            let piece = &mut buffer[..(count - done).min(2048) as usize];
            self.read(from + done, piece);
            self.write(to + done, piece);
        }
    }

    pub fn zero(&mut self, addresses: Range<u64>) {
        for (piece, chunk) in self.backed(addresses) {
            self.ram.bytes(chunk)[offsets(&piece)].fill(0);
        }
    }

    pub fn publish_code(&mut self, addresses: Range<u64>) {
        for (piece, chunk) in self.backed(addresses) {
            self.ram.publish_code(chunk, offsets(&piece));
        }
    }

    /// Frees the chunks that these addresses touch, but for those that are `in_use`. The others must hold zeros.
    pub fn release(&mut self, addresses: Range<u64>, is_in_use: impl Fn(Range<u64>) -> bool) {
        for (piece, chunk) in self.backed(addresses) {
            let start = start_of_chunk(piece.start);
            if !is_in_use(start..start + CHUNK) {
                self.chunks.remove(&start);
                self.free.push(chunk);
            }
        }
    }
}
