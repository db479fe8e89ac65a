//! Carries a user's kernel over the console: one `load`, then `put` until every byte is there.

use crate::{
    input::BadInput,
    layout::{MAX_KERNEL, MAX_UPLOAD},
    wire::CRC32,
};
use alloc::{format, string::String, vec::Vec};
use base64::{Engine, prelude::BASE64_STANDARD};

/// The bytes in one `put`; their Base64 fits a console line.
const PIECE: usize = 720;

/// The sizes of a kernel's code, data and zeroed data, and the CRC-32 of the first two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Manifest {
    pub code: usize,
    pub data: usize,
    pub zeros: usize,
    pub crc: u32,
}

/// The commands that upload a kernel.
pub fn commands(code: &[u8], data: &[u8], zeros: usize) -> Vec<String> {
    let bytes = [code, data].concat();
    let load = format!("load {} {} {zeros} {:#x}", code.len(), data.len(), CRC32.checksum(&bytes));
    let puts = bytes.chunks(PIECE).map(|piece| format!("put {}", BASE64_STANDARD.encode(piece)));
    [load].into_iter().chain(puts).collect()
}

/// A kernel that has arrived whole.
#[derive(Clone, Copy)]
pub struct Uploaded<'a> {
    pub code: &'a [u8],
    pub data: &'a [u8],
    pub zeros: usize,
}

/// The firmware's side, which keeps the upload as it came.
pub struct Receiver<'a> {
    buffer: &'a mut [u8],
    manifest: Option<Manifest>,
    received: usize,
}

impl<'a> Receiver<'a> {
    /// `buffer` holds at least [`MAX_UPLOAD`] bytes.
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, manifest: None, received: 0 }
    }

    pub fn load(&mut self, manifest: Manifest) -> Result<(), BadInput> {
        let total = manifest.code.saturating_add(manifest.data).saturating_add(manifest.zeros);
        if manifest.code == 0 || total as u64 > MAX_UPLOAD {
            return Err(bad!("a kernel needs some code, and may take {MAX_KERNEL} bytes with its data"));
        }
        (self.manifest, self.received) = (Some(manifest), 0);
        Ok(())
    }

    pub fn put(&mut self, text: &str) -> Result<(), BadInput> {
        let manifest = self.manifest.ok_or_else(|| bad!("put needs a load before it"))?;
        let piece = BASE64_STANDARD.decode(text).map_err(|_| bad!("put takes Base64"))?;
        let whole = &mut self.buffer[..manifest.code + manifest.data];
        let place = whole[self.received..].get_mut(..piece.len());
        place.ok_or_else(|| bad!("more bytes than load announced"))?.copy_from_slice(&piece);
        self.received += piece.len();
        if self.received == whole.len() && CRC32.checksum(whole) != manifest.crc {
            self.manifest = None;
            return Err(bad!("the upload was damaged on its way: its checksum is wrong"));
        }
        Ok(())
    }

    pub fn kernel(&self) -> Result<Uploaded<'_>, BadInput> {
        let whole = self.manifest.filter(|manifest| manifest.code + manifest.data == self.received);
        let manifest = whole.ok_or_else(|| bad!("no kernel has been uploaded whole"))?;
        let (code, data) = self.buffer[..self.received].split_at(manifest.code);
        Ok(Uploaded { code, data, zeros: manifest.zeros })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::Command;

    fn send(lines: &[String]) -> Result<(Vec<u8>, Vec<u8>), BadInput> {
        let mut buffer = vec![0; MAX_UPLOAD as usize];
        let mut receiver = Receiver::new(&mut buffer);
        for line in lines {
            match Command::parse(line)? {
                Command::Load(manifest) => receiver.load(manifest)?,
                Command::Put(text) => receiver.put(&text)?,
                _ => panic!("not an upload command: {line}"),
            }
        }
        receiver.kernel().map(|kernel| (kernel.code.to_vec(), kernel.data.to_vec()))
    }

    #[test]
    fn only_a_whole_and_unchanged_upload_is_a_kernel() {
        let code: Vec<u8> = (0..2000).map(|i| i as u8).collect();
        let mut lines = commands(&code, b"data", 8);
        assert_eq!(send(&lines), Ok((code, b"data".to_vec())));
        assert_eq!(send(&lines[..2]), Err(bad!("no kernel has been uploaded whole")));
        lines.swap(1, 2);
        assert!(send(&lines).is_err_and(|error| error.0.contains("checksum")));
    }
}
