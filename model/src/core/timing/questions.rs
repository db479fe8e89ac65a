//! What the pipeline asks of memory in one round. To ask changes memory's state, so each question is put only once,
//! even if the round is first taken for a known one and then has to be timed after all.

use super::{Accessed, memory::MemoryWaits};

/// The arguments of [`MemoryWaits::wait_for`], and its answer.
#[derive(Clone, Copy)]
pub struct Question {
    pub start: u64,
    pub data_ready: u64,
    pub end: u64,
}

#[derive(Default)]
pub struct Questions {
    pub asked: Vec<Question>,
    /// While a round is being learnt: the place in `asked` of its next question.
    pub next: Option<usize>,
    /// A barrier has waited for earlier stores, which no question shows.
    pub has_barrier: bool,
}

impl Questions {
    #[inline(always)]
    pub fn ask(
        &mut self,
        memory: &mut MemoryWaits,
        accesses: &[Accessed],
        start: u64,
        data_ready: u64,
    ) -> u64 {
        match self.next {
            None => memory.wait_for(accesses, start, data_ready),
            Some(next) => self.ask_once(next, memory, accesses, start, data_ready),
        }
    }

    #[inline(never)]
    fn ask_once(
        &mut self,
        next: usize,
        memory: &mut MemoryWaits,
        accesses: &[Accessed],
        start: u64,
        data_ready: u64,
    ) -> u64 {
        self.next = Some(next + 1);
        if next == self.asked.len() {
            // Data that is ready before the start makes no difference.
            let data_ready = data_ready.max(start);
            self.asked.push(Question {
                start,
                data_ready,
                end: memory.wait_for(accesses, start, data_ready),
            });
        }
        self.asked[next].end
    }
}
