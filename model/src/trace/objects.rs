//! Finds what an address belongs to: a variable, a block of the heap, or a function's frame.

use super::{
    GeneralRegisters, Segment, Trace,
    call_stack::{CallStack, Step},
};
use crate::{
    attribution::Object,
    hints::{DataDetail, EntryKey, Signature},
    memory::LINE,
};
use baremeter_kernels::layout::PAGE;
use foldhash::HashMap;
use std::{collections::BTreeMap, sync::MutexGuard};

/// Enough calls to lead out of a container's own code.
const ORIGIN_DEPTH: usize = 16;
/// No stack that we hand out is larger.
const LARGEST_FRAME: u64 = 8 << 20;
const STACK_POINTER: u32 = 31;

/// What allocators have handed out, on any core. A block stays until another takes its place.
#[derive(Default)]
pub struct Blocks {
    /// The end and the origin of each, by its start.
    by_start: BTreeMap<u64, (u64, u32)>,
    pub origins: Vec<Vec<u64>>,
    origin_numbers: HashMap<Vec<u64>, u32>,
}

impl Blocks {
    fn add(&mut self, start: u64, size: u64, origin: Vec<u64>) {
        let end = start.saturating_add(size);
        while let Some((&old, _)) = self.by_start.range(..end).next_back().filter(|old| old.1.0 > start) {
            self.by_start.remove(&old);
        }
        let number = *self.origin_numbers.entry(origin).or_insert_with_key(|origin| {
            self.origins.push(origin.clone());
            self.origins.len() as u32 - 1
        });
        self.by_start.insert(start, (end, number));
    }

    fn origin_at(&self, address: u64) -> Option<u32> {
        let (_, &(end, origin)) = self.by_start.range(..=address).next_back()?;
        (address < end).then_some(origin)
    }
}

/// A call of an allocator that has not returned.
pub struct Allocation {
    depth: usize,
    size: u64,
    /// Where it will store the block's address, unless it returns that.
    result: Option<u64>,
    origin: Vec<u64>,
}

/// The start of the function whose frame has this address.
fn frame_at(stack: &CallStack, address: u64) -> Option<u64> {
    let frames = stack.frames();
    let above = frames.partition_point(|frame| frame.stack_pointer > address);
    let top = frames[..above].last()?.stack_pointer;
    let node = frames.get(above).map_or(stack.node(), |next| next.caller);
    (top.wrapping_sub(address) <= LARGEST_FRAME).then(|| stack.tree.function(node))
}

impl Trace {
    pub(super) fn blocks(&self) -> MutexGuard<'_, Blocks> {
        self.machine.blocks.lock().expect("no panic is survived")
    }

    /// The core has just entered `segment`, and these are its registers.
    pub fn look_at_registers(&mut self, segment: &Segment, registers: &dyn GeneralRegisters) {
        let Some(following) = &mut self.following else { return };
        following.has_seen_registers = true;
        if following.step == Step::Call {
            following.stack.set_stack_pointer_of_last_call(registers.general(STACK_POINTER));
        }
        let depth = following.stack.frames().len();
        if let Some(done) = following.stack.allocation().take_if(|allocation| depth < allocation.depth) {
            return self.add_block(done, registers.general(0));
        }
        // One allocator may call another, and the outer one knows what the program has asked for.
        if following.stack.allocation().is_some() || !matches!(following.step, Step::Call | Step::Jump) {
            return;
        }
        let opcodes = &segment.opcodes;
        let key = EntryKey::new(segment.start, opcodes[0]);
        let allocator = self.machine.config.hints.allocators.iter().find(|allocator| {
            allocator.key == key && allocator.opcodes.iter().zip(opcodes).all(|(its, ours)| its == ours)
        });
        let Some(allocator) = allocator else { return };
        let [x0, x1, x2] = [0, 1, 2].map(|number| registers.general(number));
        let (size, result) = match allocator.signature {
            Signature::SizeFirst => (x0, None),
            Signature::SizeSecond => (x1, None),
            Signature::Product => (x0.saturating_mul(x1), None),
            Signature::ThroughPointer => (x2, Some(x0)),
        };
        let frames = following.stack.frames();
        let jump = (following.step == Step::Jump)
            .then(|| following.stack.tree.calls[following.stack.node() as usize].from);
        let origin =
            jump.into_iter().chain(frames.iter().rev().map(|frame| frame.from)).take(ORIGIN_DEPTH).collect();
        *following.stack.allocation() = Some(Allocation { depth, size, result, origin });
    }

    fn add_block(&self, Allocation { size, result, origin, .. }: Allocation, returned: u64) {
        let stored =
            |at| self.machine.shared.ram.word(self.core.locate(at)?).filter(|_| returned as u32 == 0);
        if let Some(start) = result.map_or(Some(returned), stored).filter(|&start| start != 0 && size > 0) {
            self.blocks().add(start, size, origin);
        }
    }

    fn object_at(&self, address: u64) -> Object {
        let frame = || frame_at(&self.following.as_ref()?.stack, address);
        (self.machine.config.hints.first_alike(address).map(Object::Variable))
            .or_else(|| self.blocks().origin_at(address).map(Object::Block))
            .or_else(|| frame().map(Object::Frame))
            .unwrap_or(Object::Page(address - address % PAGE))
    }

    /// Until [`Self::end_blame_of_data`], what happens is caused by an access to these bytes of one line.
    #[inline(never)]
    pub(super) fn blame_data(&mut self, address: u64, size: u64, is_store: bool) {
        let Some(detail) = self.machine.config.hints.data.filter(|_| self.core.ledger.places.is_some())
        else {
            return;
        };
        // What other cores have asked for concerns other lines.
        self.core.obey_snoops();
        let object = self.object_at(address);
        let line = if detail == DataDetail::Lines { address - address % LINE } else { 0 };
        if let Some(places) = &mut self.core.ledger.places {
            places.data.blame(object, line);
            places.data.mark_bytes(address, size, is_store);
        }
    }

    #[inline(always)]
    pub(super) fn end_blame_of_data(&mut self) {
        if let Some(places) = &mut self.core.ledger.places {
            places.data.end_access();
        }
    }
}
