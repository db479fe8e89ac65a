//! A flattened device tree, read in place.
//!
//! [`Fdt::new`] checks the whole structure once, so that nothing after it can fail. The crates
//! for this either panic on damaged trees or refuse vendors' real ones.

use core::ops::Range;

/// The boot protocol's limit on a tree's size.
pub const MAX_SIZE: usize = 2 << 20;
/// The deepest nesting of nodes that is read.
pub const MAX_DEPTH: usize = 32;
pub const MAGIC: u32 = 0xd00d_feed;
/// The tokens that start a node, end one, and start a property.
pub const BEGIN_NODE: u32 = 1;
pub const END_NODE: u32 = 2;
pub const PROPERTY: u32 = 3;

/// Offsets of the header's fields.
pub mod header {
    pub const TOTAL_SIZE: usize = 4;
    pub const STRUCTURE: usize = 8;
    pub const STRINGS: usize = 12;
    pub const RESERVATIONS: usize = 16;
    pub const STRINGS_SIZE: usize = 32;
    pub const STRUCTURE_SIZE: usize = 36;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is not a device tree: the magic number is missing")]
    Magic,
    #[error("the device tree is cut short, or larger than 2 MiB")]
    Size,
    #[error("the device tree is damaged at offset {0:#x}")]
    Damaged(usize),
    #[error("the device tree nests more than {MAX_DEPTH} nodes deep")]
    TooDeep,
}

#[derive(Clone, Copy)]
pub struct Fdt<'a> {
    blob: &'a [u8],
    strings: usize,
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    fdt: Fdt<'a>,
    pub name: &'a str,
    /// The offset in the blob of its first property.
    pub offset: usize,
}

enum Token<'a> {
    Begin(&'a str),
    End,
    Property(&'a str, &'a [u8]),
    Nop,
}

/// The big-endian word at `offset`.
pub fn word(blob: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*blob.get(offset..)?.first_chunk()?))
}

/// A number made of big-endian cells; of more than two, the low two.
pub fn cells(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn c_string(bytes: &[u8]) -> Option<&str> {
    core::ffi::CStr::from_bytes_until_nul(bytes).ok()?.to_str().ok()
}

impl<'a> Fdt<'a> {
    /// `bytes` starts with the tree and may go on past it.
    pub fn new(bytes: &'a [u8]) -> Result<Self, Error> {
        if word(bytes, 0) != Some(MAGIC) {
            return Err(Error::Magic);
        }
        let size = word(bytes, header::TOTAL_SIZE)
            .map(|size| size as usize)
            .filter(|size| (40..=MAX_SIZE).contains(size));
        let blob = size.and_then(|size| bytes.get(..size)).ok_or(Error::Size)?;
        let mut fdt = Self { blob, strings: 0 };
        fdt.strings = fdt.field(header::STRINGS);
        if !fdt.reservation_entries().any(|entry| entry == (0, 0)) {
            return Err(Error::Damaged(header::RESERVATIONS));
        }
        let mut at = fdt.field(header::STRUCTURE);
        let mut depth = 0;
        loop {
            let (token, next) = fdt.token(at).ok_or(Error::Damaged(at))?;
            depth = match (token, depth) {
                (Token::Begin(_), MAX_DEPTH) => return Err(Error::TooDeep),
                (Token::Begin(_), _) => depth + 1,
                (_, 0) => return Err(Error::Damaged(at)),
                (Token::End, 1) => return Ok(fdt),
                (Token::End, _) => depth - 1,
                _ => depth,
            };
            at = next;
        }
    }

    /// A field of the [`header`].
    pub fn field(&self, offset: usize) -> usize {
        word(self.blob, offset).unwrap_or(0) as usize
    }

    /// The token at `at`, and where the next one starts.
    fn token(&self, at: usize) -> Option<(Token<'a>, usize)> {
        let (token, end) = match word(self.blob, at)? {
            BEGIN_NODE => {
                c_string(&self.blob[at + 4..]).map(|name| (Token::Begin(name), at + 5 + name.len()))?
            }
            END_NODE => (Token::End, at + 4),
            PROPERTY => {
                let length = word(self.blob, at + 4)? as usize;
                let name = word(self.blob, at + 8)? as usize;
                let name = c_string(self.blob.get(self.strings + name..)?)?;
                (Token::Property(name, self.blob[at + 12..].get(..length)?), at + 12 + length)
            }
            4 => (Token::Nop, at + 4),
            _ => return None,
        };
        Some((token, end.next_multiple_of(4)))
    }

    fn reservation_entries(&self) -> impl Iterator<Item = (u64, u64)> + use<'a> {
        let block = self.blob.get(self.field(header::RESERVATIONS)..).unwrap_or_default();
        block.chunks_exact(16).map(|entry| (cells(&entry[..8]), cells(&entry[8..])))
    }

    /// The `/memreserve/` entries.
    pub fn reservations(&self) -> impl Iterator<Item = Range<u64>> + use<'a> {
        let entries = self.reservation_entries().take_while(|&entry| entry != (0, 0));
        entries.map(|(start, size)| start..start.saturating_add(size))
    }

    pub fn root(&self) -> Node<'a> {
        let offset = self.token(self.field(header::STRUCTURE)).map_or(0, |(_, next)| next);
        Node { fdt: *self, name: "", offset }
    }
}

impl<'a> Node<'a> {
    /// The tokens from this node's first property on, each with the offset of the next.
    fn tokens(self) -> impl Iterator<Item = (Token<'a>, usize)> {
        core::iter::successors(self.fdt.token(self.offset), move |(_, next)| self.fdt.token(*next))
    }

    /// The name and the value of each of its properties.
    pub fn properties(self) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        let own = self.tokens().take_while(|(token, _)| matches!(token, Token::Property(..) | Token::Nop));
        own.filter_map(|(token, _)| match token {
            Token::Property(name, value) => Some((name, value)),
            _ => None,
        })
    }

    pub fn property(self, wanted: &str) -> Option<&'a [u8]> {
        self.properties().find(|(name, _)| *name == wanted).map(|(_, value)| value)
    }

    pub fn number(self, name: &str) -> Option<u64> {
        self.property(name).map(cells)
    }

    pub fn text(self, name: &str) -> Option<&'a str> {
        self.texts(name).next()
    }

    /// The strings of a list such as `compatible`.
    pub fn texts(self, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.property(name).unwrap_or_default().split_inclusive(|&byte| byte == 0).filter_map(c_string)
    }

    pub fn is_enabled(self) -> bool {
        matches!(self.text("status"), None | Some("okay" | "ok"))
    }

    pub fn children(self) -> impl Iterator<Item = Node<'a>> {
        let nested = self.tokens().scan(0usize, move |depth, (token, offset)| {
            let child = match token {
                Token::Begin(name) => {
                    *depth += 1;
                    (*depth == 1).then_some(Node { fdt: self.fdt, name, offset })
                }
                Token::End => {
                    *depth = depth.checked_sub(1)?;
                    None
                }
                _ => None,
            };
            Some(child)
        });
        nested.flatten()
    }

    /// The child with this name, whose `@unit` may be left out.
    pub fn child(self, name: &str) -> Option<Node<'a>> {
        self.children().find(|child| {
            child.name.strip_prefix(name).is_some_and(|unit| unit.is_empty() || unit.starts_with('@'))
        })
    }

    /// The bytes in an address and in a size, for this node's children. More than four cells,
    /// which no bus has, count as none.
    pub fn cell_bytes(self) -> (usize, usize) {
        let bytes = |name, default| match self.number(name).unwrap_or(default) {
            count @ ..=4 => count as usize * 4,
            _ => 0,
        };
        (bytes("#address-cells", 2), bytes("#size-cells", 1))
    }

    /// Its `reg` entries, in the addresses of `parent`'s bus.
    pub fn reg(self, parent: Node) -> impl Iterator<Item = Range<u64>> + use<'a> {
        let (address, size) = parent.cell_bytes();
        let reg = self.property("reg").filter(|_| address > 0).unwrap_or_default();
        reg.chunks_exact((address + size).max(1)).map(move |entry| {
            let start = cells(&entry[..address]);
            start..start.saturating_add(cells(&entry[address..]))
        })
    }

    /// Takes an address on this node's bus through its `ranges` to `parent`'s.
    pub fn translate(self, address: u64, parent: Node) -> Option<u64> {
        let ranges = self.property("ranges")?;
        if ranges.is_empty() {
            return Some(address);
        }
        let (inner, size) = self.cell_bytes();
        let (outer, _) = parent.cell_bytes();
        ranges.chunks_exact((inner + outer + size).max(1)).find_map(|entry| {
            let (from, rest) = entry.split_at(inner);
            let (to, length) = rest.split_at(outer);
            cells(to).checked_add(address.checked_sub(cells(from)).filter(|&offset| offset < cells(length))?)
        })
    }
}
