//! Moves a kernel of any size to the firmware: its [`UploadHeader`] first, then its bytes.
//!
//! Over a UART the bytes are deflated, and go in binary [`frame`]s or, more slowly, in console lines.
//! Each says where in the deflated stream it belongs, so sending one twice does no harm.

use super::{
    input::{BadInput, Size},
    wire::CRC32,
};
use alloc::{boxed::Box, string::String, vec::Vec};
use baremeter_kernels::layout::{CHUNK, CODE, STACK, STACK_GUARD};
use base64::{Engine, prelude::BASE64_STANDARD};
use miniz_oxide::inflate::{
    TINFLStatus,
    core::{DecompressorOxide, decompress, inflate_flags},
};

/// The most that a kernel's code and data may take together, and the largest heap. Its page tables can map both.
pub const MAX_STATIC: u64 = 768 << 20;
pub const MAX_HEAP: u64 = 1 << 30;
/// Code ends here at the latest, which leaves a gap below the stack.
const CODE_END: u64 = STACK.end - CHUNK;
/// Data that follows the code ends here at the latest.
pub const LOW_END: u64 = STACK.end - CHUNK - STACK_GUARD;
/// Where data goes that does not fit below [`LOW_END`]: behind the first test region.
pub const HIGH_DATA: u64 = (1 << 30) + 2 * CHUNK;
/// The bytes in one console line; their Base64 fits it.
pub const PIECE: usize = 720;

/// The sizes of a kernel's parts, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UploadHeader {
    /// Instructions and constants, which go to [`CODE`].
    pub code: u64,
    /// Variables, then variables that start as 0, in a row from `data_address`.
    pub data: u64,
    pub zeros: u64,
    /// It starts at [`HEAP`](baremeter_kernels::layout::HEAP).
    pub heap: u64,
    pub data_address: u64,
    /// The CRC-32 of the bytes that are sent: the code and the data.
    pub crc: u32,
}

impl UploadHeader {
    /// The bytes that are sent.
    pub fn sent(&self) -> u64 {
        self.code + self.data
    }

    pub fn variables(&self) -> u64 {
        self.data + self.zeros
    }

    /// Refuses a header whose parts would lie on each other, or on anything else.
    pub fn check(self) -> Result<Self, BadInput> {
        let total = self.code.saturating_add(self.data).saturating_add(self.zeros);
        if self.code == 0 || total > MAX_STATIC || self.heap > MAX_HEAP {
            let limits = format_args!("{} with its data, and {} of heap", Size(MAX_STATIC), Size(MAX_HEAP));
            return Err(bad!("a kernel needs some code, and may take {limits}"));
        }
        let code_end = CODE + self.code;
        let is_low = (code_end..LOW_END).contains(&self.data_address)
            && self.data_address + self.variables() <= LOW_END;
        if code_end > CODE_END
            || !self.data_address.is_multiple_of(CHUNK)
            || !(is_low || self.data_address == HIGH_DATA)
        {
            return Err(bad!(
                "the kernel's code and data do not fit at {CODE:#x} and {:#x}",
                self.data_address
            ));
        }
        Ok(self)
    }
}

pub fn deflate(bytes: &[u8]) -> Vec<u8> {
    miniz_oxide::deflate::compress_to_vec(bytes, 6)
}

pub fn encode(piece: &[u8]) -> String {
    BASE64_STANDARD.encode(piece)
}

pub fn decode(text: &str) -> Result<Vec<u8>, BadInput> {
    BASE64_STANDARD.decode(text).map_err(|_| bad!("an upload's bytes must be in Base64"))
}

#[derive(Default)]
enum State {
    #[default]
    Empty,
    Arriving {
        header: UploadHeader,
        inflater: Box<DecompressorOxide>,
        written: usize,
    },
    Whole(UploadHeader),
}

/// The firmware's side of an upload. Each call is lent the same buffer, of at least [`UploadHeader::sent`] bytes.
#[derive(Default)]
pub struct UploadReceiver {
    state: State,
    taken: u32,
}

impl UploadReceiver {
    pub fn start(header: UploadHeader) -> Self {
        Self { state: State::Arriving { header, inflater: Box::default(), written: 0 }, taken: 0 }
    }

    /// How many deflated bytes have arrived, which is the offset of the next piece.
    pub fn taken(&self) -> u32 {
        self.taken
    }

    /// Takes a piece of the deflated stream, unless it has arrived already.
    pub fn add(&mut self, offset: u32, piece: &[u8], buffer: &mut [u8]) -> Result<(), BadInput> {
        const FLAGS: u32 = inflate_flags::TINFL_FLAG_HAS_MORE_INPUT
            | inflate_flags::TINFL_FLAG_USING_NON_WRAPPING_OUTPUT_BUF;
        let known = self
            .taken
            .checked_sub(offset)
            .ok_or_else(|| bad!("the upload goes on at {}, not {offset}", self.taken))?;
        let piece = match piece.get(known as usize..) {
            Some([]) | None if known > 0 => return Ok(()),
            new => new.unwrap_or_default(),
        };
        let State::Arriving { header, inflater, written } = &mut self.state else {
            return Err(bad!("an upload's bytes need a reserve before them"));
        };
        let (status, _, added) = decompress(inflater, piece, buffer, *written, FLAGS);
        *written += added;
        self.taken = self.taken.saturating_add(piece.len() as u32);
        match status {
            TINFLStatus::NeedsMoreInput => Ok(()),
            TINFLStatus::Done
                if *written as u64 == header.sent() && CRC32.checksum(&buffer[..*written]) == header.crc =>
            {
                self.state = State::Whole(*header);
                Ok(())
            }
            _ => {
                *self = Self::default();
                Err(bad!("the upload was damaged on its way: its size or its checksum is wrong"))
            }
        }
    }

    /// Takes all of the bytes from RAM, where [`parcel`] put them. RAM changes no byte, so the CRC
    /// only has to show that they are the right ones.
    pub fn copy(&mut self, parcel: &[u8], buffer: &mut [u8]) -> Result<(), BadInput> {
        let State::Arriving { header, .. } = self.state else {
            return Err(bad!("fetch needs a reserve before it"));
        };
        let bytes = parcel
            .strip_prefix(&u64::from(header.crc).to_le_bytes())
            .and_then(|rest| rest.get(..header.sent() as usize));
        let bytes = bytes.ok_or_else(|| bad!("the initrd does not hold this kernel there"))?;
        buffer[..bytes.len()].copy_from_slice(bytes);
        self.state = State::Whole(header);
        Ok(())
    }

    /// The kernel's header, once all of it has arrived.
    pub fn whole(&self) -> Result<UploadHeader, BadInput> {
        if let State::Whole(header) = self.state {
            Ok(header)
        } else {
            Err(bad!("no kernel has been uploaded whole"))
        }
    }
}

/// A kernel's bytes as they lie in an initrd: behind their CRC, and padded to keep the next aligned.
pub fn parcel(header: &UploadHeader, bytes: &[u8]) -> Vec<u8> {
    let mut parcel = [&u64::from(header.crc).to_le_bytes(), bytes].concat();
    parcel.resize(parcel_size(header) as usize, 0);
    parcel
}

pub fn parcel_size(header: &UploadHeader) -> u64 {
    8 + header.sent().next_multiple_of(8)
}

/// Binary frames: a header, up to [`frame::MAX_PAYLOAD`] bytes, and the CRC-32 of both.
/// The firmware answers each with an empty frame, whose offset is the one that it wants next.
pub mod frame {
    use super::*;

    pub const MAX_PAYLOAD: usize = 32 << 10;
    /// The offset in four bytes and the payload's length in two, both little-endian.
    pub const HEADER: usize = 6;
    /// The length of an empty frame.
    pub const OVERHEAD: usize = HEADER + 4;
    /// A frame that pauses for this long has lost bytes.
    pub const GAP_MILLISECONDS: u64 = 100;

    pub fn write(offset: u32, payload: &[u8]) -> Vec<u8> {
        let mut frame = [&offset.to_le_bytes()[..], &(payload.len() as u16).to_le_bytes(), payload].concat();
        frame.extend(CRC32.checksum(&frame).to_le_bytes());
        frame
    }

    /// The length of the frame that starts with `bytes`, once its header is there.
    pub fn length(bytes: &[u8]) -> Option<usize> {
        Some(OVERHEAD + usize::from(u16::from_le_bytes(*bytes.get(4..)?.first_chunk()?)))
    }

    /// The offset and the payload of an intact frame.
    pub fn read(bytes: &[u8]) -> Option<(u32, &[u8])> {
        let (covered, crc) = bytes.split_last_chunk().filter(|_| length(bytes) == Some(bytes.len()))?;
        let offset = u32::from_le_bytes(*covered.first_chunk()?);
        (CRC32.checksum(covered).to_le_bytes() == *crc).then(|| (offset, &covered[HEADER..]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use baremeter_kernels::layout::DATA;
    use proptest::{prelude::*, sample::Index};

    fn header(bytes: &[u8]) -> UploadHeader {
        UploadHeader {
            code: bytes.len() as u64,
            data: 0,
            zeros: 0,
            heap: 0,
            data_address: DATA,
            crc: CRC32.checksum(bytes),
        }
    }

    #[test]
    fn parts_may_not_lie_on_each_other_or_on_the_stack() {
        let fits = |code, zeros, data_address| {
            UploadHeader { code, zeros, data_address, ..header(b"") }.check().is_ok()
        };
        assert!(fits(2 << 20, 124 << 20, DATA) && fits(4, 700 << 20, HIGH_DATA));
        assert!(!fits((2 << 20) + 4, 0, DATA) && !fits(4, 125 << 20, DATA) && !fits(4, u64::MAX, DATA));
        assert!(!fits(4, 0, DATA + 4096) && !fits(4, 0, 1 << 30) && !fits(4, 0, u64::MAX << 21));
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn pieces_may_repeat_and_overlap(bytes in prop::collection::vec(any::<u8>(), 1..900), back in 0..40usize) {
            let mut receiver = UploadReceiver::start(header(&bytes));
            let mut buffer = vec![0; bytes.len()];
            let stream = deflate(&bytes);
            while (receiver.taken() as usize) < stream.len() {
                let from = (receiver.taken() as usize).saturating_sub(back);
                let piece = &stream[from..stream.len().min(from + 50)];
                for _ in 0..2 {
                    receiver.add(from as u32, piece, &mut buffer)?;
                }
            }
            prop_assert_eq!((receiver.whole(), &buffer[..bytes.len()]), (Ok(header(&bytes)), &bytes[..]));
        }

        #[test]
        fn a_frame_with_a_changed_or_a_lost_byte_is_no_frame(payload: Vec<u8>, at: Index, flip in 1..=255u8) {
            let whole = frame::write(7, &payload);
            let mut changed = whole.clone();
            let mut short = whole.clone();
            changed[at.index(whole.len())] ^= flip;
            short.remove(at.index(whole.len()));
            prop_assert_eq!([&whole, &changed, &short].map(|bytes| frame::read(bytes)), [Some((7, &payload[..])), None, None]);
        }
    }
}
