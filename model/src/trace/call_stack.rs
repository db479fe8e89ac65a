//! Follows a core's calls and returns by its instructions alone, since QEMU may not show its registers.

use super::{
    Ending, Segment,
    call_tree::{CallTree, ROOT},
    objects::Allocation,
};
use crate::attribution::Call;

/// Code that calls and never returns would otherwise fill our memory. An 8 MiB stack holds half as many.
const MAX_DEPTH: usize = 1 << 20;
/// The same for exceptions that never return.
const MAX_NESTED_EXCEPTIONS: usize = 8;

/// How an instruction passes control on.
#[derive(Clone, Copy, Default, PartialEq)]
enum Transfer {
    /// To the next instruction, or by a branch to this address.
    Direct(Option<u64>),
    Indirect,
    Call,
    Return,
    /// An indirect branch that has set the stack pointer, as `longjmp` and the unwinders of exceptions do.
    Unwind,
    ExceptionReturn,
    /// Nothing has run on this stack.
    #[default]
    Start,
}

/// Whether it is `mov sp, xN`, but not from the frame pointer, or `add sp, sp, xN`.
fn replaces_stack_pointer(opcode: u32) -> bool {
    let is_move = opcode & 0xffff_fc1f == 0x9100_001f && opcode >> 5 & 31 != 29;
    is_move || opcode & 0xffe0_ffff == 0x8b20_63ff
}

impl Transfer {
    /// That of a whole segment's last instruction.
    fn of(segment: &Segment) -> Self {
        let opcodes = &segment.opcodes[..];
        let last = opcodes[opcodes.len() - 1];
        match segment.ending {
            Ending::Branch(_) if last >> 26 == 0b10_0101 => Self::Call,
            Ending::Branch(target) => Self::Direct(Some(target)),
            Ending::Eret => Self::ExceptionReturn,
            // These bits tell BR, BLR and RET apart, also in their forms that authenticate.
            Ending::Indirect => match last >> 21 & 3 {
                1 => Self::Call,
                2 => Self::Return,
                _ if last >> 5 & 31 == 30 => Self::Return,
                _ if opcodes.iter().copied().any(replaces_stack_pointer) => Self::Unwind,
                _ => Self::Indirect,
            },
            Ending::Plain | Ending::Call | Ending::SetsVectors => Self::Direct(None),
        }
    }
}

/// A call that has not returned.
#[derive(Clone, Copy)]
pub struct Frame {
    /// The address of its branch, and the node that made it.
    pub from: u64,
    pub caller: u32,
    /// The stack pointer at the call; 0 where registers are not read.
    pub stack_pointer: u64,
}

/// One line of execution, which an exception interrupts.
#[derive(Default)]
struct Thread {
    node: u32,
    frames: Vec<Frame>,
    /// The last instruction that retired.
    pc: u64,
    transfer: Transfer,
    /// The last segment was the first of its node. With the second, other regions have been opened since.
    has_just_entered: bool,
    has_uncounted_entry: bool,
    allocation: Option<Allocation>,
}

impl Thread {
    /// Whether it can go on at `pc`. A handler may have its instruction run again, or skip one.
    fn may_resume_at(&self, pc: u64) -> bool {
        match self.transfer {
            Transfer::Direct(target) => target == Some(pc) || pc.wrapping_sub(self.pc) <= 8,
            Transfer::Start => false,
            _ => true,
        }
    }
}

/// What the start of a segment has turned out to be.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Within,
    Call,
    Jump,
    /// Counting has begun at a breakpoint on a function's first instruction, so that call counts too.
    Resumed,
    Return,
}

#[derive(Default)]
pub struct CallStack {
    pub tree: CallTree,
    thread: Thread,
    interrupted: Vec<Thread>,
}

impl CallStack {
    /// The node of the code that is running.
    pub fn node(&self) -> u32 {
        self.thread.node
    }

    /// Outermost first.
    pub fn frames(&self) -> &[Frame] {
        &self.thread.frames
    }

    pub fn set_stack_pointer_of_last_call(&mut self, stack_pointer: u64) {
        if let Some(frame) = self.thread.frames.last_mut() {
            frame.stack_pointer = stack_pointer;
        }
    }

    /// The call of an allocator that has not returned. A system call inside it must not end it.
    pub fn allocation(&mut self) -> &mut Option<Allocation> {
        &mut self.thread.allocation
    }

    /// A handler has opened other regions. If it is that of a breakpoint on a function, the call is theirs.
    pub fn open_regions(&mut self) {
        if let Some(thread) = self.interrupted.last_mut() {
            thread.has_uncounted_entry = thread.has_just_entered;
        }
    }

    /// So many instructions of a segment have retired.
    #[inline(always)]
    pub fn retire(&mut self, segment: &Segment, instructions: u64) {
        if instructions > 0 {
            let is_whole = instructions == segment.length();
            self.thread.pc = segment.start + 4 * (instructions - 1);
            self.thread.transfer = if is_whole { Transfer::of(segment) } else { Transfer::Direct(None) };
        }
    }

    /// A handler gets a stack of its own, so that it adds to the counts of no function that it interrupts.
    pub fn take_exception(&mut self) {
        if self.interrupted.len() == MAX_NESTED_EXCEPTIONS {
            self.interrupted.remove(0);
        }
        self.interrupted.push(std::mem::take(&mut self.thread));
    }

    /// The core starts on the segment at `pc`. `is_entry` says that a function may start there.
    #[inline(always)]
    pub fn enter(&mut self, pc: u64, is_entry: bool) -> Step {
        let is_resumed = self.thread.transfer == Transfer::ExceptionReturn;
        if is_resumed {
            self.thread =
                self.interrupted.pop().filter(|thread| thread.may_resume_at(pc)).unwrap_or_default();
        }
        let is_at_own_start = self.tree.function(self.thread.node) == pc;
        let step = match self.thread.transfer {
            Transfer::Call => self.call(pc),
            Transfer::Return => self.return_to(pc),
            _ if is_resumed && is_at_own_start && self.thread.has_uncounted_entry => Step::Resumed,
            // A branch to the start of its own function is a loop.
            _ if is_entry && !is_at_own_start => self.go_to(pc, Step::Jump),
            Transfer::Unwind => self.unwind_to(pc),
            _ => Step::Within,
        };
        self.thread.has_just_entered = matches!(step, Step::Call | Step::Jump);
        self.thread.has_uncounted_entry = false;
        self.thread.pc = pc.wrapping_sub(4);
        self.thread.transfer = Transfer::Direct(None);
        step
    }

    fn go_to(&mut self, pc: u64, step: Step) -> Step {
        let Thread { node, pc: from, .. } = self.thread;
        self.thread.node = self.tree.follow(Call { parent: node, from, to: pc, is_jump: step == Step::Jump });
        step
    }

    fn call(&mut self, pc: u64) -> Step {
        let Thread { node, pc: from, frames, .. } = &mut self.thread;
        if frames.len() == MAX_DEPTH {
            frames.drain(..MAX_DEPTH / 2);
        }
        frames.push(Frame { from: *from, caller: *node, stack_pointer: 0 });
        self.go_to(pc, Step::Call)
    }

    fn return_to(&mut self, pc: u64) -> Step {
        match self.thread.frames.iter().rposition(|frame| frame.from.wrapping_add(4) == pc) {
            Some(depth) => self.leave_frames_from(depth),
            None => self.unwind_to(pc),
        }
    }

    /// Goes back to the caller whose own call is nearest to `pc`, within one function. If there is none, the core
    /// has changed to another stack, of which we know nothing.
    #[cold]
    fn unwind_to(&mut self, pc: u64) -> Step {
        let frames = self.thread.frames.iter().enumerate().rev();
        let possible = frames.filter(|(_, frame)| self.tree.may_share_a_function(frame.from, pc));
        match possible.min_by_key(|(_, frame)| frame.from.abs_diff(pc)) {
            Some((depth, _)) => self.leave_frames_from(depth),
            None => {
                self.thread = Thread { node: ROOT, ..Thread::default() };
                Step::Return
            }
        }
    }

    fn leave_frames_from(&mut self, depth: usize) -> Step {
        self.thread.node = self.thread.frames[depth].caller;
        self.thread.frames.truncate(depth);
        Step::Return
    }
}
