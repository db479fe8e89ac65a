//! The timing model. It works out when each retired instruction would have entered the core, started
//! and finished. It only reads what the caches did, so no other count depends on whether it runs.
//! Cores that run together take turns by its clock, so for them it always runs.
//!
//! An instruction enters when the front end has it, a slot of that cycle is free, and the reorder buffer and its
//! issue queue have room. It starts when its operands and its pipes are ready. The clock is the cycle in which the
//! last one entered, and every slot that went unused is put down to the front end or to the back end.
//!
//! Without `STALLS`, a method only moves the clock, and adds nothing to its `time`. That is much quicker.

mod backlog;
mod batch;
mod channel;
mod costs;
mod front_end;
mod memory;
mod paths;
mod pipes;
mod questions;
mod queue;
mod registers;
mod rounds;
mod snapshot;
mod streams;
mod time;
mod transfers;
mod waits;

use crate::{
    attribution::{Delays, Wait},
    core::Purpose,
    isa::{Branch, Form, InstructionEvent, Operation, Register},
    profile::{Order, Profile},
};
pub use backlog::{Backlog, CaughtUp};
pub use batch::{Resolved, Stretch};
use costs::Cost;
pub use costs::Costs;
use front_end::FrontEnd;
pub use memory::{Accessed, accesses_of, latency_of};
use memory::{MemoryWaits, is_split};
use pipes::{Booking, Pipes};
use questions::Questions;
use queue::IssueQueue;
use registers::{Producer, Scoreboard};
use std::hint::select_unpredictable;
pub use time::{Side, Time};
pub use transfers::Transfers;
use waits::{Passage, Waits};

/// Arm's top-down formulas take it that a mispredict stalls the back end for this many cycles.
const RECOVERY: u64 = 3;

/// When an instruction has its sources, and when its late ones.
struct Operands {
    ready: u64,
    late: u64,
}

pub struct Pipeline {
    core: &'static Profile,
    /// Of its figures, those that every instruction needs. `fusions` has a bit for each.
    width: u64,
    is_in_order: bool,
    fusions: u8,
    pub cycle: u64,
    /// The slots of this cycle that have been used.
    slots: u64,
    front_end: FrontEnd,
    /// Until when the back end takes no instruction, and why.
    blocked: u64,
    blocked_by: Wait,
    registers: Scoreboard,
    /// When each of the last instructions retired, as a ring. The next waits for the `oldest`.
    reorder_buffer: Vec<u64>,
    oldest: usize,
    /// An in-order core has none.
    issue_queues: Vec<IssueQueue>,
    /// When the last instruction finished, and when all so far have.
    last_end: u64,
    pub finished: u64,
    pipes: Pipes,
    pub memory: MemoryWaits,
    questions: Questions,
    waits: Waits,
}

impl Pipeline {
    pub fn new(core: &'static Profile, costs: &Costs) -> Self {
        let queues = if core.timing.order == Order::Out { &costs.queues[..] } else { &[] };
        let entries = |pipes: u32| pipes as usize * core.timing.issue_queue as usize;
        Self {
            core,
            width: core.timing.width,
            is_in_order: core.timing.order == Order::In,
            fusions: core.timing.fusions.iter().fold(0, |bits, &fusion| bits | 1 << fusion as u8),
            cycle: 0,
            slots: 0,
            front_end: FrontEnd::new(core.fetch),
            blocked: 0,
            blocked_by: Wait::Memory,
            waits: Waits::default(),
            registers: Scoreboard::new(),
            reorder_buffer: vec![0; core.timing.reorder_buffer as usize],
            oldest: 0,
            issue_queues: queues.iter().map(|pipes| IssueQueue::new(entries(pipes.count_ones()))).collect(),
            last_end: 0,
            finished: 0,
            pipes: Pipes::new(&costs.sets),
            memory: MemoryWaits::new(core),
            questions: Questions::default(),
        }
    }

    #[inline(always)]
    fn stall<const STALLS: bool>(&mut self, until: u64, side: Side, time: &mut Time) {
        if !STALLS {
            self.slots = select_unpredictable(until > self.cycle, 0, self.slots);
            self.cycle = self.cycle.max(until);
        } else if until > self.cycle {
            let cycles = until - self.cycle;
            let whole = cycles - u64::from(self.slots > 0);
            time.cycles += cycles;
            time.stalled_slots[side as usize] += cycles * self.width - self.slots;
            time.stalled_cycles[side as usize] += whole;
            if side == Side::Back {
                time.memory_cycles += whole.min(self.memory.busy_until.saturating_sub(until - whole));
            }
            self.cycle = until;
            self.slots = 0;
        }
    }

    /// Moves on to the next cycle, if this one is full.
    #[inline(always)]
    fn find_slot<const STALLS: bool>(&mut self, time: &mut Time) {
        if self.slots == self.width {
            self.cycle += 1;
            self.slots = 0;
            time.cycles += u64::from(STALLS);
            self.waits.entry = Wait::Width;
        }
    }

    /// Takes the slots of an instruction after its first. No other instruction enters in them, so they are stalled.
    #[inline(never)]
    fn take_more_slots<const STALLS: bool>(&mut self, count: u32, time: &mut Time) {
        for _ in 0..count {
            self.find_slot::<STALLS>(time);
            self.slots += 1;
            time.stalled_slots[Side::Back as usize] += u64::from(STALLS);
        }
    }

    /// Waits until the next instruction can enter, if it needs an entry of this issue queue.
    #[inline(always)]
    fn enter<const STALLS: bool>(&mut self, queue: u16, time: &mut Time) {
        let queue = self.issue_queues.get(usize::from(queue));
        let has_room = self.reorder_buffer[self.oldest].max(queue.map_or(0, IssueQueue::has_room_at));
        let fetched = self.front_end.next::<STALLS>();
        self.find_slot::<STALLS>(time);
        if !STALLS {
            let soonest = has_room.max(self.blocked).max(fetched);
            if soonest > self.cycle {
                self.cycle = soonest;
                self.slots = 0;
            }
            return;
        }
        if has_room.max(self.blocked) > self.cycle {
            self.waits.entry = if has_room > self.blocked { self.waits.last } else { self.blocked_by };
            self.stall::<true>(has_room.max(self.blocked), Side::Back, time);
        }
        if fetched > self.cycle {
            self.waits.entry = self.front_end.delayed_by;
            self.stall::<true>(fetched, Side::Front, time);
        }
    }

    /// Finds an instruction its pipes, once its operands are `ready`.
    #[inline(always)]
    fn issue<const STALLS: bool>(&mut self, cost: &Cost, mut ready: u64, time: &mut Time) -> Booking {
        if self.is_in_order {
            ready = ready.max(self.cycle + u64::from(cost.is_first && self.slots > 0));
            // Its operations start together, and nothing passes it until then.
            for demand in cost.demands() {
                ready = self.pipes.first_free(demand.set, ready);
            }
            self.stall::<STALLS>(ready, Side::Back, time);
        }
        let booking = self.pipes.book::<STALLS>(cost, ready);
        if booking.start > self.cycle
            && let Some(queue) = self.issue_queues.get_mut(usize::from(cost.queue))
        {
            queue.hold_until(booking.start);
        }
        booking
    }

    /// When an instruction that has its pipes at `start` is done with memory.
    #[inline(always)]
    fn access(&mut self, cost: &Cost, accesses: &[Accessed], mut start: u64, operands: &Operands) -> u64 {
        let is_store = accesses[0].purpose == Purpose::Store;
        if is_split(accesses, self.core)
            && let Some(first) = cost.demands().first()
        {
            self.pipes.take_once_more(first.set, start);
            start += if is_store { 0 } else { self.core.timing.unaligned };
        }
        if !is_store {
            return self.questions.ask(&mut self.memory, accesses, start, start) + u64::from(cost.latency);
        }
        // A store that can pass others asks for its line without waiting for its data.
        start =
            select_unpredictable(!self.is_in_order && operands.late > operands.ready, operands.ready, start);
        self.questions.ask(&mut self.memory, accesses, start, operands.late + u64::from(cost.late))
    }

    /// Takes an instruction through its pipes, and sets `last_end`.
    #[inline(always)]
    fn execute<const STALLS: bool>(
        &mut self,
        costs: &Costs,
        operation: &Operation,
        accesses: &[Accessed],
        time: &mut Time,
    ) -> Passage {
        let cost = costs.of(operation.form, operation.events.has(InstructionEvent::Sve));
        self.enter::<STALLS>(cost.queue, time);
        let entered = self.cycle;
        let operands = Operands {
            ready: self.registers.latest_source(&operation.sources, cost.early.into()).max(self.cycle),
            late: self.registers.latest::<1>(&operation.late_sources),
        };
        let ready = operands.ready.max(operands.late.saturating_sub(cost.lead.into()));
        let Booking { start, last } = self.issue::<STALLS>(cost, ready, time);
        self.slots += 1;
        let mut end = (start + u64::from(cost.latency)).max(last + u64::from(cost.latency > 0));
        // A load that was waited for counts as memory's even if it hits.
        let soonest_end =
            if accesses.is_empty() || ready > entered { end } else { end + self.core.l1d.latency };
        if !accesses.is_empty() {
            end = end.max(self.access(cost, accesses, start, &operands));
        }
        if operation.updated_base != Register::NONE {
            let update = costs.of(Form::Writeback, false);
            let start = self.pipes.book::<STALLS>(update, operands.ready.max(self.cycle)).start;
            self.registers.write(
                &[operation.updated_base],
                start + u64::from(update.latency),
                Producer::Writeback,
            );
        }
        if cost.slots > 1 {
            self.take_more_slots::<STALLS>(cost.slots - 1, time);
        }
        if matches!(operation.form, Form::Barrier | Form::Restart) {
            end = self.hold_back(operation.form, end);
        }
        self.last_end = end;
        Passage { entered, ready, start, soonest_end }
    }

    /// Takes the next instruction, with the accesses that it made.
    #[inline(always)]
    pub fn run<const STALLS: bool>(
        &mut self,
        costs: &Costs,
        operation: &Operation,
        accesses: &[Accessed],
        time: &mut Time,
    ) {
        let cycle = self.cycle;
        // The second of a fused pair takes a slot, and is done when the first is.
        let passage = if operation.fusion.is_some_and(|fusion| self.fusions >> fusion as u8 & 1 == 1) {
            self.enter::<STALLS>(Cost::NO_QUEUE, time);
            self.slots += 1;
            self.last_end = self.last_end.max(self.cycle + 1);
            Passage { entered: self.cycle, ready: self.cycle, start: self.cycle, soonest_end: self.last_end }
        } else {
            self.execute::<STALLS>(costs, operation, accesses, time)
        };
        if STALLS && self.pipes.log.is_some() {
            self.explain(operation, passage, cycle);
        }
        let producer = if accesses.is_empty() { Producer::Computation } else { Producer::Load };
        self.registers.write(&operation.results, self.last_end, producer);
        self.finished = self.finished.max(self.last_end);
        self.reorder_buffer[self.oldest] = self.finished;
        self.oldest = select_unpredictable(self.oldest + 1 == self.reorder_buffer.len(), 0, self.oldest + 1);
    }

    /// Puts the cycles that an instruction has added down to its waits. The clock was at `cycle` before it.
    #[inline(never)]
    fn explain(&mut self, operation: &Operation, passage: Passage, cycle: u64) {
        let sources = [&operation.sources[..], &operation.late_sources];
        let operand = if self.registers.is_latest_loaded(sources) { Wait::Memory } else { Wait::Register };
        if self.is_in_order {
            self.waits.in_order(passage, cycle, self.cycle, operand);
        } else if self.last_end > self.finished {
            self.waits.out_of_order(passage, self.finished, self.last_end, operand);
        }
    }

    /// Says whether [`Self::take_delays`] will be called after each instruction from now on.
    #[inline(always)]
    pub fn set_explaining(&mut self, is_on: bool) {
        if is_on != self.pipes.log.is_some() {
            self.pipes.log = is_on.then(Vec::new);
        }
    }

    /// Adds what the last instruction waited for, and the pipes that it took.
    pub fn take_delays(&mut self, delays: &mut Delays) {
        for (sum, cycles) in delays.waits.iter_mut().zip(std::mem::take(&mut self.waits.cycles)) {
            *sum += cycles;
        }
        for pipe in self.pipes.log.iter_mut().flat_map(|log| log.drain(..)) {
            delays.add_pipe(pipe, 1);
        }
    }

    #[cold]
    fn hold_back(&mut self, form: Form, end: u64) -> u64 {
        self.blocked = end.max(self.finished);
        self.blocked_by = if form == Form::Barrier { Wait::Memory } else { Wait::Fetch };
        match form {
            Form::Barrier => {
                self.blocked = self.blocked.max(self.memory.stores_done);
                self.questions.has_barrier = true;
            }
            _ => self.front_end.restart_at(self.blocked + self.core.timing.mispredict, Wait::Fetch),
        }
        self.blocked
    }

    /// The last instruction was the branch at `pc`.
    #[inline(always)]
    pub fn after_branch(&mut self, branch: Branch, pc: u64, resolved: Resolved) {
        let is_near = resolved.is_taken && self.front_end.look_up_target(branch, pc);
        self.redirect(resolved, is_near);
    }

    /// The same, once the front end has looked its target up.
    #[inline(always)]
    fn redirect(&mut self, Resolved { is_taken, is_predicted }: Resolved, is_near: bool) {
        if is_taken {
            self.front_end.follow(is_near, self.cycle);
        }
        if !is_predicted {
            self.blocked = self.last_end.max(self.cycle + 1 + RECOVERY);
            self.blocked_by = Wait::Mispredict;
            let refetched = self.last_end.saturating_sub(1) + self.core.timing.mispredict;
            self.front_end.restart_at(refetched, Wait::Mispredict);
        }
    }

    /// The next instructions take this much longer to arrive.
    pub fn delay_fetch(&mut self, cycles: u64) {
        self.front_end.delay(self.cycle, cycles);
    }

    /// Lets everything finish, so that the time so far is all accounted for.
    pub fn drain(&mut self, time: &mut Time) {
        self.stall::<true>(self.finished.max(self.cycle + u64::from(self.slots > 0)), Side::Back, time);
    }
}
