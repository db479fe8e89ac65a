//! Sends a file with XMODEM-1K. The `xmodem` crate moves on after a NAK, where a block must be sent again.

use crate::targets::Link;
use anyhow::{Result, bail};
use std::time::Duration;

const STX: u8 = 0x02;
const EOT: u8 = 0x04;
const ACK: u8 = 0x06;
const NAK: u8 = 0x15;
const CAN: u8 = 0x18;
/// The receiver's request to start, with CRCs.
pub const START: u8 = b'C';

const BLOCK: usize = 1024;
const ATTEMPTS: usize = 10;
const PATIENCE: Duration = Duration::from_secs(5);

fn packet(number: u8, data: &[u8]) -> Vec<u8> {
    let mut packet = [&[STX, number, !number], data].concat();
    packet.resize(3 + BLOCK, 0);
    packet.extend(crc::Crc::<u16>::new(&crc::CRC_16_XMODEM).checksum(&packet[3..]).to_be_bytes());
    packet
}

fn deliver(link: &mut Link, packet: &[u8]) -> Result<()> {
    for _ in 0..ATTEMPTS {
        link.received.clear();
        link.send(packet)?;
        link.wait(PATIENCE, |reply| reply.iter().any(|byte| [ACK, NAK, CAN].contains(byte)))?;
        match link.received.iter().find(|byte| [ACK, NAK, CAN].contains(byte)) {
            Some(&ACK) => return Ok(()),
            Some(&CAN) => bail!("U-Boot cancelled the upload"),
            _ => {}
        }
    }
    bail!("U-Boot refused one block {ATTEMPTS} times; the line is too noisy, or too fast for it")
}

/// Calls `progress` with the size of each block that has arrived.
pub fn send(link: &mut Link, file: &[u8], progress: impl Fn(u64)) -> Result<()> {
    for (index, data) in file.chunks(BLOCK).enumerate() {
        deliver(link, &packet((index + 1) as u8, data))?;
        progress(data.len() as u64);
    }
    deliver(link, &[EOT])
}
