//! Finds the callers of interrupted code, by the link register and the chain of frame records.
//!
//! Code without frame pointers may hold anything in `x29` and `x30`. So a value is taken for a return address only
//! if a call stands before it, and the records must lie ever higher on the stack.

use baremeter_protocol::sampling::{MAX_CALLERS, Stack};

#[derive(Clone, Copy)]
pub struct Interrupted {
    pub pc: u64,
    /// `x29`.
    pub frame: u64,
    /// `x30`.
    pub link: u64,
}

/// BL, or BLR with or without pointer authentication.
fn is_call(opcode: u32) -> bool {
    opcode >> 26 == 0b10_0101 || opcode & 0xfeff_f000 == 0xd63f_0000
}

/// Fills in where `stack` is. `peek` reads a word of the interrupted code's memory, if there is one.
pub fn unwind(
    Interrupted { pc, mut frame, link }: Interrupted,
    peek: impl Fn(u64) -> Option<u32>,
    stack: &mut Stack,
) {
    let doubleword =
        |address: u64| Some(u64::from(peek(address)?) | u64::from(peek(address.checked_add(4)?)?) << 32);
    let call_before = |address: u64| address.checked_sub(4).filter(|&call| peek(call).is_some_and(is_call));
    stack.address = pc;
    stack.opcode = peek(pc).unwrap_or(0);
    stack.callers.clear();
    while stack.callers.len() < MAX_CALLERS
        && let Some(outer) = doubleword(frame)
        && let Some(call) = doubleword(frame + 8).and_then(call_before)
    {
        stack.callers.push(call);
        if outer <= frame {
            break;
        }
        frame = outer;
    }
    stack.link = call_before(link).filter(|call| stack.callers.first() != Some(call));
    stack.callers.reverse();
}

#[cfg(test)]
mod tests {
    use super::*;

    const BL: u32 = 0x9400_0010;
    const BLR: u32 = 0xd63f_0200;
    const NOP: u32 = 0xd503_201f;
    /// Calls at 0x10, 0x20 and 0x30, and two frame records: that at 0x800 leads to that at 0x900, which leads to itself.
    const MEMORY: [(u64, u32); 8] = [
        (0x10, BL),
        (0x20, BLR),
        (0x30, BL),
        (0x40, NOP),
        (0x800, 0x900),
        (0x808, 0x24),
        (0x900, 0x900),
        (0x908, 0x14),
    ];

    fn unwound(frame: u64, link: u64) -> Stack {
        let word = |address| MEMORY.iter().find(|word| word.0 == address).map_or(0, |word| word.1);
        let mut stack = Stack::default();
        unwind(
            Interrupted { pc: 0x40, frame, link },
            |address| (address < 0x1000).then(|| word(address)),
            &mut stack,
        );
        stack
    }

    #[test]
    fn the_link_register_adds_a_call_only_if_no_record_has_it() {
        let with_record = unwound(0x800, 0x24);
        assert_eq!(
            (with_record.callers, with_record.link, with_record.opcode),
            (vec![0x10, 0x20], None, NOP)
        );
        assert_eq!(unwound(0x800, 0x34).link, Some(0x30));
    }

    #[test]
    fn registers_that_hold_other_things_give_no_callers() {
        for (frame, link) in [(0, 0), (0x700, 0x44), (u64::MAX, u64::MAX)] {
            let stack = unwound(frame, link);
            assert_eq!((stack.callers, stack.link), (vec![], None));
        }
    }
}
