//! The calls that name a file, and those on folders.

use super::Answer;
use crate::linux::{
    Process, Ram,
    files::{ACCESS_MODE, Content, Descriptor, READ_ONLY, name_in},
};
use alloc::{format, vec::Vec};
use baremeter_protocol::process::{MAX_PATH, WORKING_FOLDER, absolute_path};
use syscalls::Errno;

const AT_FDCWD: u64 = -100i64 as u64;
const O_CREAT: u32 = 0x40;
const O_EXCL: u32 = 0x80;
const O_TRUNC: u32 = 0x200;
const O_DIRECTORY: u32 = 0x4000;
const DT_DIR: u8 = 4;
const DT_REG: u8 = 8;
/// So much of a path goes into a note.
const SHOWN_BYTES: usize = 100;

impl<'a, R: Ram> Process<'a, R> {
    /// The absolute form of the path at `address`. A relative one starts from the descriptor `folder`.
    fn path(&mut self, folder: u64, address: u64) -> Result<Vec<u8>, Errno> {
        let text = self.space.read_string(address, MAX_PATH)?;
        if text.is_empty() {
            return Err(Errno::ENOENT);
        }
        let start = if text.starts_with(b"/") || folder as u32 == AT_FDCWD as u32 {
            &self.files.working_folder[..]
        } else {
            let node = &self.files.nodes[self.files.descriptor(folder)?.node];
            node.path.as_deref().filter(|_| node.content == Content::Folder).ok_or(Errno::ENOTDIR)?
        };
        Some(absolute_path(start, &text)).filter(|path| path.len() < MAX_PATH).ok_or(Errno::ENAMETOOLONG)
    }

    /// The path, and what is there.
    pub(super) fn existing(&mut self, folder: u64, address: u64) -> Result<(Vec<u8>, Content<'a>), Errno> {
        let path = self.path(folder, address)?;
        let content = self.files.content_at(&path).ok_or(Errno::ENOENT)?;
        Ok((path, content))
    }

    /// Libraries look for many files of the system, and do without them. A file of the user's may matter.
    fn note_missing(&mut self, path: &[u8]) {
        const OF_THE_SYSTEM: [&[u8]; 8] =
            [b"/etc", b"/lib", b"/lib64", b"/usr", b"/proc", b"/sys", b"/dev", b"/var"];
        let is_library = path.ends_with(b".so") || path.windows(4).any(|part| part == b".so.");
        if is_library || OF_THE_SYSTEM.iter().any(|folder| name_in(folder, path).is_some()) {
            return;
        }
        let shown =
            path.strip_prefix(WORKING_FOLDER).and_then(|rest| rest.strip_prefix(b"/")).unwrap_or(path);
        self.refusals
            .file
            .get_or_insert_with(|| format!("{}", shown[..shown.len().min(SHOWN_BYTES)].escape_ascii()));
    }

    /// A file can be made in any folder, since the program is not given the host's empty ones.
    pub(super) fn open(&mut self, folder: u64, address: u64, flags: u64) -> Answer {
        let flags = flags as u32;
        let path = self.path(folder, address)?;
        let node = match self.files.content_at(&path) {
            Some(_) if flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL => return Err(Errno::EEXIST),
            Some(Content::Folder) if flags & ACCESS_MODE != READ_ONLY => return Err(Errno::EISDIR),
            Some(content) if flags & O_DIRECTORY != 0 && content != Content::Folder => {
                return Err(Errno::ENOTDIR);
            }
            Some(content) => match self.files.find(&path) {
                Some(node) => node,
                None => self.files.add(path, content)?,
            },
            None if flags & O_CREAT != 0 => self.files.add(path, Content::Written(0))?,
            None => {
                self.note_missing(&path);
                return Err(Errno::ENOENT);
            }
        };
        if flags & O_TRUNC != 0 && Self::size_of(self.files.nodes[node].content) > 0 {
            self.resize(node, 0)?;
        }
        self.files.add_descriptor(Descriptor::new(node, flags), 0)
    }

    pub(super) fn make_folder(&mut self, folder: u64, address: u64) -> Answer {
        let path = self.path(folder, address)?;
        match self.files.content_at(&path) {
            Some(_) => Err(Errno::EEXIST),
            None => self.files.add(path, Content::Folder).and(Ok(0)),
        }
    }

    fn remove_path(&mut self, path: &[u8]) -> Answer {
        if self.files.has_anything_in(path) {
            return Err(Errno::ENOTEMPTY);
        }
        if let Some(node) = self.files.find(path) {
            self.files.nodes[node].path = None;
            self.free_if_unused(node);
        }
        Ok(0)
    }

    pub(super) fn remove(&mut self, folder: u64, address: u64) -> Answer {
        let (path, _) = self.existing(folder, address)?;
        self.remove_path(&path)
    }

    pub(super) fn rename(&mut self, old_folder: u64, old: u64, new_folder: u64, new: u64) -> Answer {
        let (old, _) = self.existing(old_folder, old)?;
        let new = self.path(new_folder, new)?;
        // For a folder with files in it, this errno has the caller copy them one by one.
        let node = self.files.find(&old).filter(|_| !self.files.has_anything_in(&old)).ok_or(Errno::EXDEV)?;
        if new != old {
            self.files.check_room_for_a_path()?;
            self.remove_path(&new)?;
            self.files.nodes[node].path = Some(new.into());
        }
        Ok(0)
    }

    /// The only link is that to the program itself.
    pub(super) fn read_link(&mut self, folder: u64, address: u64, buffer: u64, size: u64) -> Answer {
        if self.path(folder, address)? != b"/proc/self/exe" {
            return self.existing(folder, address).and(Err(Errno::EINVAL));
        }
        let target = self.manifest.arguments[0];
        let bytes = &target[..target.len().min(size as usize)];
        self.space.write(buffer, bytes).and(Ok(bytes.len() as u64))
    }

    pub(super) fn working_folder(&mut self, buffer: u64, size: u64) -> Answer {
        let folder = &self.files.working_folder;
        let text = [if folder.is_empty() { b"/" } else { &folder[..] }, b"\0"].concat();
        if size < text.len() as u64 {
            return Err(Errno::ERANGE);
        }
        self.space.write(buffer, &text).and(Ok(text.len() as u64))
    }

    pub(super) fn change_folder(&mut self, address: u64) -> Answer {
        let (path, Content::Folder) = self.existing(AT_FDCWD, address)? else { return Err(Errno::ENOTDIR) };
        self.files.working_folder = path;
        Ok(0)
    }

    /// `getdents64`. The descriptor's offset is the next node to look at.
    pub(super) fn list_folder(&mut self, number: u64, buffer: u64, size: u64) -> Answer {
        let descriptor = self.files.descriptor(number)?;
        let nodes = &self.files.nodes;
        let own = &nodes[descriptor.node];
        let folder = own.path.as_deref().filter(|_| own.content == Content::Folder).ok_or(Errno::ENOTDIR)?;
        let name_of = |node: usize| name_in(folder, nodes[node].path.as_deref()?);
        let mut written = 0;
        for node in descriptor.offset.get() as usize..nodes.len() {
            // Several paths may lead through one folder, and the first of them stands for it.
            let is_first = |name: &&[u8]| !(0..node).any(|earlier| name_of(earlier) == Some(name));
            let Some(name) = name_of(node).filter(is_first) else { continue };
            let is_folder = self.files.content_at(&[folder, b"/", name].concat()) == Some(Content::Folder);
            let next = node as u64 + 1;
            let length = (20 + name.len()).next_multiple_of(8);
            let kind = [if is_folder { DT_DIR } else { DT_REG }];
            let mut entry =
                [&next.to_le_bytes()[..], &next.to_le_bytes(), &(length as u16).to_le_bytes(), &kind, name]
                    .concat();
            entry.resize(length, 0);
            if written + length as u64 > size {
                return if written == 0 { Err(Errno::EINVAL) } else { Ok(written) };
            }
            self.space.write(buffer.wrapping_add(written), &entry)?;
            written += length as u64;
            descriptor.offset.set(next);
        }
        Ok(written)
    }
}
