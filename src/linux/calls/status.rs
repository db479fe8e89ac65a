//! `stat` and `statx`. Every file belongs to the program, and was last changed when the clock began.

use super::{Answer, system::EPOCH};
use crate::linux::{Process, Ram, files::Content, load::USER};
use baremeter_kernels::layout::PAGE;
use baremeter_protocol::wire::CRC32;
use syscalls::Errno;

const PIPE: u64 = 0o01_0000;
const CHARACTER_DEVICE: u64 = 0o02_0000;
const FOLDER: u64 = 0o04_0000;
const REGULAR: u64 = 0o10_0000;
const STATX_BASIC_STATS: u64 = 0x7ff;

struct Status {
    inode: u64,
    mode: u64,
    size: u64,
}

impl<R: Ram> Process<'_, R> {
    /// Of the path at `address`, or of the descriptor itself if that path is missing or empty.
    fn look_up(&mut self, descriptor: u64, address: Option<u64>) -> Result<Status, Errno> {
        let (path, content) = match address {
            Some(address) if self.space.read_string(address, 1).is_err() => {
                self.existing(descriptor, address)?
            }
            _ => {
                let node = &self.files.nodes[self.files.descriptor(descriptor)?.node];
                (node.path.as_deref().unwrap_or_default().into(), node.content)
            }
        };
        let mode = match content {
            Content::Given(..) | Content::Written(_) => REGULAR | 0o644,
            Content::Folder => FOLDER | 0o755,
            Content::Null | Content::Zeros | Content::Random => CHARACTER_DEVICE | 0o666,
            Content::Output(_) => PIPE | 0o600,
        };
        // It must stay the same when a given file is written, and a folder has no node until it is opened.
        let inode = u64::from(CRC32.checksum(&path)) + 1;
        Ok(Status { inode, mode, size: Self::size_of(content) })
    }

    pub(super) fn status(&mut self, descriptor: u64, path: Option<u64>, buffer: u64) -> Answer {
        let Status { inode, mode, size } = self.look_up(descriptor, path)?;
        let mut words = [0; 16];
        words[0] = 1; // st_dev
        words[1] = inode;
        words[2] = mode | 1 << 32; // with st_nlink
        words[3] = USER | USER << 32;
        words[6] = size;
        words[7] = PAGE; // st_blksize
        words[8] = size.div_ceil(512);
        for time in [9, 11, 13] {
            words[time] = EPOCH;
        }
        self.space.write_words(buffer, words).and(Ok(0))
    }

    pub(super) fn extended_status(&mut self, descriptor: u64, path: u64, buffer: u64) -> Answer {
        let Status { inode, mode, size } = self.look_up(descriptor, Some(path))?;
        let mut words = [0; 32];
        words[0] = STATX_BASIC_STATS | PAGE << 32; // with stx_blksize
        words[2] = 1 | USER << 32; // stx_nlink and stx_uid
        words[3] = USER | mode << 32;
        words[4] = inode;
        words[5] = size;
        words[6] = size.div_ceil(512);
        for time in [8, 12, 14] {
            words[time] = EPOCH;
        }
        words[17] = 1 << 32; // stx_dev_minor
        self.space.write_words(buffer, words).and(Ok(0))
    }
}
