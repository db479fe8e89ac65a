//! Turns QEMU's callbacks into what really happened. Everything that the model infers about QEMU is in this layer.
//!
//! QEMU says when a [`Segment`] of instructions starts, and when an access has completed. It does not
//! say that an instruction faulted, that an exception was taken, or at which level code runs. So a
//! segment is held until the next one shows how it ended, and only then is the core told what retired.

mod accesses;
mod attributing;
mod block;
mod call_stack;
mod call_tree;
mod finding;
mod follower;
mod gather;
mod harness;
mod instruction;
mod objects;
mod overflow;
mod prefetch;
pub mod qemu;
mod reservation;
mod together;
mod traps;
mod turns;
mod undecided;

use crate::{
    attribution::Attribution,
    config::Config,
    core::{CoreModel, Exit, PendingInvalidations, Retired, Transfers},
    isa::InstructionEvent,
    memory::{LINE, Ram, SharedSide},
};
use attributing::{Following, Sample};
use baremeter_kernels::layout::PAGE;
use baremeter_monitor::MAX_CORES;
use baremeter_protocol::{caveat::Caveats, plan::El};
use block::VECTOR_SIZE;
pub use block::{Access, Ending, Hooks, Segment, Signal, decode_block, signal};
pub use finding::Finding;
pub use follower::{Follower, may_follow_late};
use harness::HarnessState;
pub use instruction::{Direction, Hidden};
use objects::Blocks;
use overflow::Overflow;
use reservation::Reservation;
use std::sync::{
    Mutex,
    atomic::{AtomicU64, Ordering::Relaxed},
};
use together::Membership;
use turns::Turns;
use undecided::Undecided;

/// The vector table has a group of four vectors for each origin, with the synchronous one first.
const TABLE_SIZE: u64 = 16 * VECTOR_SIZE;
const GROUP_SIZE: u64 = 4 * VECTOR_SIZE;
const FROM_EL0: u64 = 2 * GROUP_SIZE;
const FROM_AARCH32: u64 = 3 * GROUP_SIZE;

static NOTHING: Segment = Segment::nothing();
/// No instruction's address.
const NOWHERE: u64 = 1;

/// What the model asks of the emulator that it runs in.
pub trait Emulator: Sync {
    fn report(&self, finding: Finding);
    /// Sets the level of a core's overflow interrupt, before that core's next block.
    fn set_interrupt(&self, core: usize, level: bool);
    /// Passes an attribution on to the host.
    fn keep(&self, attribution: Attribution);
    /// Sends bytes to where the guest's UART leads.
    fn print(&self, bytes: &[u8]);
}

/// Some registers of a core that is about to run an instruction.
pub trait GeneralRegisters {
    /// x0 to x30, and sp for 31.
    fn general(&self, number: u32) -> u64;
}

/// All of them, which older QEMUs do not show.
pub trait GuestRegisters: GeneralRegisters {
    /// The bytes of an SVE vector, lowest first.
    fn vector(&self, number: u32) -> Vec<u8>;
    /// The bytes of an SVE predicate, lowest first.
    fn predicate(&self, number: u32) -> Vec<u8>;
}

/// What the traces of all cores share.
pub struct Machine {
    config: Config,
    shared: SharedSide<'static>,
    pending: [PendingInvalidations; MAX_CORES],
    /// What each core had retired when it was last asked.
    retired: [AtomicU64; MAX_CORES],
    turns: Turns,
    transfers: Transfers,
    blocks: Mutex<Blocks>,
    emulator: &'static dyn Emulator,
}

impl Machine {
    pub fn new(config: Config, ram: &'static dyn Ram, emulator: &'static dyn Emulator) -> Self {
        Self {
            shared: SharedSide::new(&config, ram),
            config,
            pending: Default::default(),
            retired: Default::default(),
            turns: Turns::default(),
            transfers: Transfers::default(),
            blocks: Mutex::default(),
            emulator,
        }
    }

    /// The instructions of all cores, as of the last call. Asking changes no count.
    pub fn instructions_so_far(&self) -> u64 {
        for pending in &self.pending {
            pending.ask_to_look();
        }
        self.retired.iter().map(|retired| retired.load(Relaxed)).sum()
    }
}

/// Follows one core, and drives its model.
pub struct Trace {
    machine: &'static Machine,
    core: CoreModel,
    /// The segment that is running, and what it adds up to if it runs to its end.
    segment: &'static Segment,
    whole: Retired,
    /// How many of its instructions have already gone through the pipeline.
    followed: usize,
    /// Where execution goes on if it does not branch.
    next_pc: u64,
    /// The last instruction of this segment that has accessed memory, and the lines that it has
    /// touched, with their physical addresses if they are cacheable.
    accessing: u32,
    touched: Vec<(u64, Option<u64>)>,
    reservation: Reservation,
    membership: Membership,
    overflow: Overflow,
    sample: Option<Sample>,
    following: Option<Box<Following>>,
    harness: HarnessState,
    /// VBAR_EL1; `None` from a write of it to the next trap or sure exception.
    vectors: Option<u64>,
    /// There has been an ERET since the core was last known to be at EL1.
    may_be_at_el0: bool,
    undecided: Option<Box<Undecided>>,
    /// The caveats since the guest last asked for them, and those that have been reported.
    caveats: Caveats,
    reported_caveats: Caveats,
}

impl Trace {
    /// A core fresh from reset.
    pub fn new(machine: &'static Machine, number: usize) -> Self {
        let mut trace = Self {
            harness: HarnessState::default(),
            machine,
            core: CoreModel::new(&machine.config, &machine.shared, &machine.pending, number),
            segment: &NOTHING,
            whole: Retired::default(),
            followed: 0,
            next_pc: NOWHERE,
            accessing: NOWHERE as u32,
            touched: Vec::new(),
            reservation: Reservation::default(),
            membership: Membership::default(),
            overflow: Overflow::default(),
            sample: None,
            following: None,
            vectors: None,
            may_be_at_el0: false,
            undecided: None,
            caveats: Caveats::empty(),
            reported_caveats: Caveats::empty(),
        };
        trace.choose_bypass();
        trace.attribute_from_reset();
        trace
    }

    /// The core starts on a segment, which shows how the last one ended.
    #[inline(always)]
    pub fn enter(&mut self, segment: &'static Segment) {
        let is_busy = self.core.has_pending_invalidations() | self.core.is_watched;
        if std::ptr::eq(segment, self.segment) && segment.is_tight_loop && !is_busy {
            self.core.ledger.add_retired(self.whole);
            self.whole.lines_entered = 1;
            self.accessing = NOWHERE as u32;
            return;
        }
        if self.may_be_unusual(segment) | is_busy {
            return self.enter_slowly(segment);
        }
        self.core.ledger.add_retired(self.whole);
        self.begin(segment);
    }

    /// Whether the way from the last segment to this one may have been more than a plain branch.
    #[inline(always)]
    fn may_be_unusual(&self, segment: &Segment) -> bool {
        (segment.needs_checks && (!segment.caveats.is_empty() || !self.may_lead_to(segment.start)))
            | matches!(self.segment.ending, Ending::Eret | Ending::SetsVectors)
    }

    /// Whether the running segment goes on to `pc`, or names it as its branch's target.
    #[inline(always)]
    fn may_lead_to(&self, pc: u64) -> bool {
        pc == self.next_pc || self.segment.ending == Ending::Branch(pc)
    }

    #[inline(never)]
    fn enter_slowly(&mut self, segment: &'static Segment) {
        if self.may_be_unusual(segment) || self.core.has_pending_invalidations() {
            self.leave_with_checks(segment);
        } else if self.core.may_lag && self.followed == 0 {
            // What `retire_up_to` comes to with the default events.
            let exit = self.exit(Some(segment.start));
            self.core.retire_into_backlog(self.segment.operations(), self.segment.start, exit);
            self.core.forget_fetched();
            self.core.ledger.add_retired(self.whole);
            return self.begin(segment);
        } else {
            self.retire_up_to(self.segment.end, Some(segment.start));
        }
        self.follow_into(segment);
        self.begin(segment);
        self.look_for_overflow();
    }

    /// A line counts as entered when execution runs or branches into it, wherever QEMU cuts its blocks.
    #[inline(always)]
    fn begin(&mut self, segment: &'static Segment) {
        let enters_first_line = segment.start != self.next_pc || segment.start.is_multiple_of(LINE);
        let lines_entered = segment.later_lines + u64::from(enters_first_line);
        self.whole = Retired { instructions: segment.length(), lines_entered };
        self.segment = segment;
        self.next_pc = segment.end;
        self.accessing = NOWHERE as u32;
        self.followed = 0;
        let first_line = (segment.start / LINE + u64::from(!enters_first_line)).wrapping_mul(LINE);
        self.core.fetch(first_line..segment.end);
    }

    /// Works out how the last segment has led to this one.
    #[inline(never)]
    fn leave_with_checks(&mut self, segment: &'static Segment) {
        if self.core.has_pending_invalidations() {
            self.machine.retired[self.core.number].store(self.core.retired(), Relaxed);
        }
        self.core.obey_pending_invalidations();
        let pc = segment.start;
        let ending = self.segment.ending;
        let base = pc - pc % TABLE_SIZE;
        let vector = pc % TABLE_SIZE;
        let is_exception = self.is_exception(pc);
        let stopped_early = is_exception == Some(true) && vector.is_multiple_of(GROUP_SIZE);
        let end = if stopped_early { self.faulting_instruction() } else { self.segment.end };
        let exception = (is_exception == Some(true)).then(|| self.cause_of_exception(vector));
        self.retire_up_to(end, exception.is_none().then_some(pc));
        self.core.ledger.blame(end as u32);
        if let Some(cause) = exception {
            self.core.take_exception(cause);
            if let Some(following) = &mut self.following {
                following.stack.take_exception();
            }
        }
        match (is_exception, ending) {
            (Some(true), _) => {
                // An exception straight after an ERET comes from a level that has run nothing.
                let from = if vector >= FROM_EL0 && ending != Ending::Eret { El::User } else { El::Os };
                self.learn_level(Some(base), from);
                self.overflow.took_exception(from, self.core.pmu.interrupt());
                self.may_be_at_el0 = false;
                if vector >= FROM_AARCH32 {
                    self.machine.emulator.report(Finding::AArch32);
                }
            }
            (_, Ending::Eret) => {
                match &mut self.undecided {
                    Some(undecided) => undecided.executed_eret(self.core.take_raw_counts()),
                    None => self.core.count_at(El::Os),
                }
                self.may_be_at_el0 = true;
                self.overflow.executed_eret();
            }
            (_, Ending::SetsVectors) => {
                if self.undecided.is_some() {
                    self.machine.emulator.report(Finding::UnknownLevel);
                }
                self.learn_level(None, El::Os);
            }
            _ => {}
        }
        if is_exception.is_none() && vector >= FROM_EL0 && self.core.pmu.is_running() {
            self.undecided.get_or_insert_default().may_have_left_el0(base, self.core.take_raw_counts());
        }
        self.note_what_is_left_out(segment);
    }

    /// Whether `pc` is a vector that the last segment could not have reached by itself. `None` if
    /// that depends on where the vectors are, and we do not know.
    fn is_exception(&self, pc: u64) -> Option<bool> {
        let ending = self.segment.ending;
        let is_unexpected = pc.is_multiple_of(VECTOR_SIZE) && !self.may_lead_to(pc);
        let is_possible = pc % TABLE_SIZE < FROM_EL0 || self.may_be_at_el0 || ending == Ending::Eret;
        match self.vectors {
            _ if !is_unexpected || !is_possible => Some(false),
            Some(base) => Some(pc - pc % TABLE_SIZE == base),
            None if matches!(ending, Ending::Indirect | Ending::Eret)
                && self.unfinished_access().is_none() =>
            {
                None
            }
            None => Some(true),
        }
    }

    /// Why the core has come to this vector, where that has an event.
    fn cause_of_exception(&self, vector: u64) -> Option<InstructionEvent> {
        match vector % GROUP_SIZE / VECTOR_SIZE {
            0 if self.unfinished_access().is_some() => Some(InstructionEvent::DataAbort),
            0 => (self.segment.ending == Ending::Call).then_some(InstructionEvent::SupervisorCall),
            1 => Some(InstructionEvent::Irq),
            2 => Some(InstructionEvent::Fiq),
            _ => None,
        }
    }

    /// The vectors are at `base`, and what has not been counted yet happened at `el`.
    fn learn_level(&mut self, base: Option<u64>, el: El) {
        if let Some(undecided) = self.undecided.take() {
            for (raw_counts, el) in undecided.decide(base, el == El::User).iter().zip([El::User, El::Os]) {
                self.core.pmu.count(raw_counts, el);
            }
        }
        self.core.count_at(el);
        self.vectors = base;
        self.may_be_at_el0 = el == El::User;
    }

    fn note_what_is_left_out(&mut self, segment: &Segment) {
        self.caveats |= segment.caveats;
        if segment.caveats.intersects(Caveats::HIDDEN_ACCESSES | Caveats::MEMORY_TAGS) {
            self.give_up_tracking();
        }
        // Any operating system reads the timer, and that leaves nothing out.
        let new = segment.caveats & !self.reported_caveats & !Caveats::CLOCK;
        if (!new.is_empty() || segment.hidden.is_some())
            && self.core.pmu.is_running()
            && self.core.pmu.watches_data()
        {
            let pc = segment.start;
            match segment.hidden {
                Some(kind) => self.machine.emulator.report(Finding::HiddenAccesses { pc, kind }),
                None => {
                    self.reported_caveats |= new;
                    for caveat in new {
                        self.machine.emulator.report(Finding::LeftOut { pc, caveat });
                    }
                }
            }
        }
    }

    /// The first instruction after the last completed access that should have made one.
    fn unfinished_access(&self) -> Option<u64> {
        let done = self.accessing_pc().map_or(self.segment.start, |pc| pc + 4);
        self.segment
            .accesses
            .iter()
            .map(|&index| self.segment.start + 4 * u64::from(index))
            .find(|&pc| pc >= done)
    }

    /// After a synchronous exception: the first instruction of the segment that did not retire.
    fn faulting_instruction(&self) -> u64 {
        let Segment { start, end, ending, .. } = *self.segment;
        let done = self.accessing_pc().map_or(start, |pc| pc + 4);
        // A block that ends with its page may have faulted on fetching the next one.
        let last_trapped =
            matches!(ending, Ending::Plain | Ending::SetsVectors) && done < end && !end.is_multiple_of(PAGE);
        self.unfinished_access().unwrap_or(if last_trapped { end - 4 } else { end })
    }

    fn accessing_pc(&self) -> Option<u64> {
        let pc = self.segment.start & !0xffff_ffff | u64::from(self.accessing);
        (pc.is_multiple_of(4) && (self.segment.start..self.segment.end).contains(&pc)).then_some(pc)
    }

    /// The current segment has run up to `pc`, or to its end if `pc` is not in it. `next` is where it has
    /// led, if that is known.
    #[inline(always)]
    fn retire_up_to(&mut self, pc: u64, next: Option<u64>) {
        let Segment { start, end, .. } = *self.segment;
        let mut retired = std::mem::take(&mut self.whole);
        if (start..end).contains(&pc) {
            retired.instructions = (pc - start) / 4;
            retired.lines_entered -= end.div_ceil(LINE) - pc.max(start + 4).div_ceil(LINE);
            self.next_pc = pc;
        }
        if self.core.models_pipeline {
            let ending = self.segment.ending;
            self.follow(retired.instructions as usize, self.exit(next));
            self.core.forget_fetched();
            if self.is_in_step() && next.is_some() && matches!(ending, Ending::Branch(_) | Ending::Indirect) {
                self.wait_for_turn();
            }
        }
        if let Some(following) = &mut self.following {
            following.stack.retire(self.segment, retired.instructions);
        }
        self.segment = &NOTHING;
        self.core.ledger.add_retired(retired);
        if let Some(places) = &mut self.core.ledger.places {
            places.retire(retired);
        }
    }

    #[inline(always)]
    fn exit(&self, next: Option<u64>) -> Exit {
        Exit {
            next,
            is_backward: matches!(self.segment.ending, Ending::Branch(target) if target < self.segment.end),
        }
    }

    /// Takes the segment through the pipeline, as far as this many instructions from its start.
    #[inline(always)]
    fn follow(&mut self, instructions: usize, exit: Exit) {
        let first = std::mem::replace(&mut self.followed, instructions).min(instructions);
        let operations = &self.segment.operations()[first..instructions];
        self.core.retire_through_pipeline(operations, self.segment.start + 4 * first as u64, exit);
    }
}
