//! The files that a program sees, and its descriptors.
//!
//! There are the files of its bundle, a few devices, and those that it writes, which last as long as it runs.
//! A folder exists if any path leads through it.

use alloc::{borrow::Cow, rc::Rc, vec::Vec};
use baremeter_protocol::process::{Manifest, STACK, WORKING_FOLDER};
use core::{cell::Cell, ops::Range};
use syscalls::Errno;

pub const MAX_DESCRIPTORS: usize = 256;
/// How many paths a program may have made or renamed at one time.
const MAX_OWN_PATHS: usize = 128;
/// The most bytes of a file that it writes.
pub const MAX_SIZE: u64 = 1 << 30;

/// The values of `flags & ACCESS_MODE`.
pub const ACCESS_MODE: u32 = 3;
pub const READ_ONLY: u32 = 0;
pub const WRITE_ONLY: u32 = 1;

/// Standard output or standard error.
pub struct Output<'a> {
    /// The first bytes go here.
    kept: &'a mut [u8],
    pub(super) written: u64,
}

impl<'a> Output<'a> {
    pub fn new(kept: &'a mut [u8]) -> Self {
        Self { kept, written: 0 }
    }

    /// Takes `count` more bytes. Returns the place for as many of them as are kept.
    pub(super) fn append(&mut self, count: u64) -> &mut [u8] {
        let room = self.kept.len() as u64;
        let start = self.written.min(room);
        self.written = self.written.saturating_add(count);
        &mut self.kept[start as usize..self.written.min(room) as usize]
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Content<'a> {
    /// With its index in the manifest's contents.
    Given(u16, &'a [u8]),
    /// So many bytes, which lie at [`storage_of`] its node.
    Written(u64),
    Folder,
    Null,
    Zeros,
    Random,
    /// With its index in [`Files::output`].
    Output(usize),
}

pub struct Node<'a> {
    /// `None` once it has been removed. It may still be open.
    pub path: Option<Cow<'a, [u8]>>,
    pub content: Content<'a>,
}

#[derive(Clone)]
pub struct Descriptor {
    pub node: usize,
    /// Those that it was opened with.
    pub flags: u32,
    /// Its duplicates share it.
    pub offset: Rc<Cell<u64>>,
}

impl Descriptor {
    pub fn new(node: usize, flags: u32) -> Self {
        Self { node, flags, offset: Rc::default() }
    }
}

pub struct Files<'a> {
    pub nodes: Vec<Node<'a>>,
    pub output: [Output<'a>; 2],
    pub working_folder: Vec<u8>,
    descriptors: Vec<Option<Descriptor>>,
}

/// The addresses in the store for the bytes of a written file. They lie above all that a program can reach.
pub fn storage_of(node: usize) -> Range<u64> {
    let start = STACK.end + node as u64 * MAX_SIZE;
    start..start + MAX_SIZE
}

/// The bytes of one of the manifest's contents. `all` are the bytes that follow the manifest.
pub fn content_of<'a>(manifest: &Manifest, all: &'a [u8], index: u16) -> Option<&'a [u8]> {
    let range = manifest.contents.get(usize::from(index))?;
    all.get(range.start as usize..range.end as usize)
}

/// The name that follows `folder` in `path`, if the path leads through that folder.
pub fn name_in<'p>(folder: &[u8], path: &'p [u8]) -> Option<&'p [u8]> {
    path.strip_prefix(folder)?.strip_prefix(b"/")?.split(|&byte| byte == b'/').next()
}

impl<'a> Files<'a> {
    pub fn new(manifest: &Manifest<'a>, contents: &'a [u8], output: [Output<'a>; 2]) -> Self {
        let given = |index| Content::Given(index, content_of(manifest, contents, index).unwrap_or_default());
        // The first three are those of descriptors 0, 1 and 2.
        let always: [(&[u8], Content); 9] = [
            (b"/dev/stdin", manifest.standard_input.map_or(Content::Null, given)),
            (b"/dev/stdout", Content::Output(0)),
            (b"/dev/stderr", Content::Output(1)),
            (b"/dev/null", Content::Null),
            (b"/dev/zero", Content::Zeros),
            (b"/dev/random", Content::Random),
            (b"/dev/urandom", Content::Random),
            (b"/tmp", Content::Folder),
            (WORKING_FOLDER, Content::Folder),
        ];
        let all =
            always.into_iter().chain(manifest.files.iter().map(|file| (file.path, given(file.content))));
        let standard = [(0, READ_ONLY), (1, WRITE_ONLY), (2, WRITE_ONLY)];
        Self {
            nodes: all.map(|(path, content)| Node { path: Some(path.into()), content }).collect(),
            output,
            working_folder: WORKING_FOLDER.into(),
            descriptors: standard.map(|(node, flags)| Some(Descriptor::new(node, flags))).into(),
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &[u8]> {
        self.nodes.iter().filter_map(|node| node.path.as_deref())
    }

    pub fn has_anything_in(&self, folder: &[u8]) -> bool {
        self.paths().any(|path| name_in(folder, path).is_some())
    }

    /// The node with this absolute path. A folder that only leads to others has none until it is opened.
    pub fn find(&self, path: &[u8]) -> Option<usize> {
        self.nodes.iter().position(|node| node.path.as_deref() == Some(path))
    }

    pub fn content_at(&self, path: &[u8]) -> Option<Content<'a>> {
        match self.find(path) {
            Some(node) => Some(self.nodes[node].content),
            None => self.has_anything_in(path).then_some(Content::Folder),
        }
    }

    /// Whether nothing can reach the node any more.
    pub fn is_unused(&self, node: usize) -> bool {
        self.nodes[node].path.is_none() && !self.descriptors.iter().flatten().any(|open| open.node == node)
    }

    pub fn check_room_for_a_path(&self) -> Result<(), Errno> {
        let own = self.nodes.iter().filter(|node| matches!(node.path, Some(Cow::Owned(_))));
        if own.count() < MAX_OWN_PATHS { Ok(()) } else { Err(Errno::ENOSPC) }
    }

    pub fn add(&mut self, path: Vec<u8>, content: Content<'a>) -> Result<usize, Errno> {
        self.check_room_for_a_path()?;
        let node = Node { path: Some(path.into()), content };
        match (0..self.nodes.len()).find(|&node| self.is_unused(node)) {
            Some(unused) => {
                self.nodes[unused] = node;
                Ok(unused)
            }
            None => {
                self.nodes.push(node);
                Ok(self.nodes.len() - 1)
            }
        }
    }

    /// Only the low half of the register holds a descriptor.
    pub fn descriptor(&self, number: u64) -> Result<Descriptor, Errno> {
        self.descriptors.get(number as u32 as usize).cloned().flatten().ok_or(Errno::EBADF)
    }

    /// Gives it the first free number from `lowest` on.
    pub fn add_descriptor(&mut self, descriptor: Descriptor, lowest: u64) -> Result<u64, Errno> {
        let is_free = |&number: &usize| self.descriptors.get(number).is_none_or(Option::is_none);
        let number = (lowest as u32 as usize..MAX_DESCRIPTORS).find(is_free).ok_or(Errno::EMFILE)?;
        self.descriptors.resize(self.descriptors.len().max(number + 1), None);
        self.descriptors[number] = Some(descriptor);
        Ok(number as u64)
    }

    pub fn take_descriptor(&mut self, number: u64) -> Result<Descriptor, Errno> {
        self.descriptors.get_mut(number as u32 as usize).and_then(Option::take).ok_or(Errno::EBADF)
    }
}
