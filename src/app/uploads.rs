//! Receives a user's kernel, in each of the ways that the host can send it.

use crate::hw::{cpu::Clock, kernel_space::KernelSpace, uart, watchdog};
use baremeter_protocol::{
    bad,
    editor::CANCEL,
    input::BadInput,
    transfer::{UploadHeader, UploadReceiver, decode, frame},
};

/// With no frame for this long, the host has gone and the prompt comes back.
const STREAM_PATIENCE_MILLISECONDS: u64 = 10_000;

#[derive(Default)]
pub struct Uploads(UploadReceiver);

/// Reads bytes until they are a whole frame or the line falls quiet, and returns how many came.
fn receive_frame(buffer: &mut [u8], clock: Clock) -> usize {
    let mut count = 0;
    let mut patience = STREAM_PATIENCE_MILLISECONDS;
    let mut arrived = None;
    while clock.poll_for(patience, || {
        arrived = uart::receive();
        arrived.is_some()
    }) {
        if let Some(place) = buffer.get_mut(count) {
            *place = arrived.unwrap_or_default();
            count += 1;
        }
        patience = frame::GAP_MILLISECONDS;
        // After a damaged frame we read on, or its rest would be taken for the next one's start.
        if frame::length(&buffer[..count]) == Some(count) && frame::read(&buffer[..count]).is_some() {
            break;
        }
    }
    count
}

impl Uploads {
    pub fn ensure_whole(&self) -> Result<(), BadInput> {
        self.0.whole().map(drop)
    }

    pub fn reserve(&mut self, space: &mut KernelSpace, header: UploadHeader) -> Result<(), BadInput> {
        space.reserve(header.check()?).map_err(|error| bad!("{error}"))?;
        self.0 = UploadReceiver::start(header);
        Ok(())
    }

    fn publish_if_whole(&self, space: &mut KernelSpace) {
        if self.0.whole().is_ok() {
            space.publish_upload();
        }
    }

    /// Takes the bytes that `text` has in Base64.
    pub fn piece(&mut self, space: &mut KernelSpace, offset: u32, text: &str) -> Result<(), BadInput> {
        self.0.add(offset, &decode(text)?, space.upload_buffers().1)?;
        self.publish_if_whole(space);
        Ok(())
    }

    pub fn fetch(&mut self, space: &mut KernelSpace, offset: u64) -> Result<(), BadInput> {
        let parcel = space.memory.initrd().get(offset as usize..).unwrap_or_default();
        self.0.copy(parcel, space.upload_buffers().1)?;
        self.publish_if_whole(space);
        Ok(())
    }

    /// Takes frames until an empty one, a Ctrl-C on its own, or silence.
    pub fn stream(&mut self, space: &mut KernelSpace, clock: Clock) -> Result<(), BadInput> {
        let (buffer, kernel) = space.upload_buffers();
        uart::use_fifo();
        loop {
            watchdog::feed();
            uart::send(&frame::write(self.0.taken(), &[]));
            let count = receive_frame(buffer, clock);
            match (frame::read(&buffer[..count]), &buffer[..count]) {
                (Some((_, [])), _) | (_, [] | [CANCEL]) => break,
                (Some((offset, payload)), _) => self.0.add(offset, payload, kernel)?,
                (None, _) => {}
            }
        }
        self.publish_if_whole(space);
        Ok(())
    }
}
