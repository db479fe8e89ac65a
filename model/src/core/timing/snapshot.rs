//! What the pipeline holds between two rounds, written as distances from its clock. Two pipelines with the same
//! snapshot time the same instructions alike, whenever they run, as long as memory gives the same answers.
//!
//! What is over is left out. So is all that only [`super::Pipeline::explain`] reads.

use super::{Costs, Pipeline};

pub struct Writer<'a> {
    pub now: u64,
    words: &'a mut Vec<u16>,
    /// The bits that any number has had.
    bits: u64,
}

impl Writer<'_> {
    #[inline(always)]
    pub fn number(&mut self, number: u64) {
        self.bits |= number;
        self.words.push(number as u16);
    }

    /// Cycles in ascending order, as far as they lie ahead.
    #[inline(always)]
    pub fn cycles(&mut self, ascending: &[u64]) {
        let now = self.now;
        let ahead = &ascending[ascending.partition_point(|&cycle| cycle <= now)..];
        self.bits |= ahead.last().map_or(0, |last| last - now);
        self.words.extend(ahead.iter().map(|cycle| (cycle - now) as u16));
    }

    /// Writes how many words `write` adds, and then those.
    #[inline(always)]
    pub fn list(&mut self, write: impl FnOnce(&mut Self)) {
        let place = self.words.len();
        self.words.push(0);
        write(self);
        let length = self.words.len() - place - 1;
        self.bits |= length as u64;
        self.words[place] = length as u16;
    }
}

pub struct Reader<'a> {
    pub now: u64,
    words: &'a [u16],
}

impl<'a> Reader<'a> {
    #[inline(always)]
    pub fn number(&mut self) -> u64 {
        u64::from(*self.words.split_off_first().expect("it is read as it was written"))
    }

    #[inline(always)]
    pub fn list(&mut self) -> &'a [u16] {
        let length = self.number() as usize;
        self.words.split_off(..length).expect("it is read as it was written")
    }

    /// Puts a list of cycles at the end of `ascending`, and 0 before it.
    #[inline(always)]
    pub fn cycles(&mut self, ascending: &mut [u64]) {
        let distances = self.list();
        let (over, ahead) = ascending.split_at_mut(ascending.len() - distances.len());
        over.fill(0);
        for (cycle, &distance) in ahead.iter_mut().zip(distances) {
            *cycle = self.now + u64::from(distance);
        }
    }
}

impl Pipeline {
    /// Replaces `words` by a snapshot. Returns `false` if something is too far from the clock to be written.
    pub(super) fn save(&mut self, costs: &Costs, words: &mut Vec<u16>) -> bool {
        words.clear();
        let now = self.cycle;
        if now <= costs.hindsight {
            return false;
        }
        let mut writer = Writer { now, words, bits: 0 };
        writer.number(self.slots);
        for cycle in [self.blocked, self.last_end, self.finished] {
            writer.number(cycle.saturating_sub(now));
        }
        self.front_end.save(&mut writer);
        self.registers.save(&mut writer, costs.hindsight);
        writer.list(|writer| {
            writer.cycles(&self.reorder_buffer[self.oldest..]);
            writer.cycles(&self.reorder_buffer[..self.oldest]);
        });
        for queue in &self.issue_queues {
            queue.save(&mut writer);
        }
        self.pipes.save(&mut writer);
        writer.bits <= u64::from(u16::MAX)
    }

    /// Goes on from a snapshot, with the clock at `now`.
    pub(super) fn restore(&mut self, costs: &Costs, words: &[u16], now: u64) {
        let mut reader = Reader { now, words };
        self.cycle = now;
        self.slots = reader.number();
        for cycle in [&mut self.blocked, &mut self.last_end, &mut self.finished] {
            *cycle = now + reader.number();
        }
        self.front_end.restore(&mut reader);
        self.registers.restore(&mut reader, costs.hindsight);
        self.oldest = 0;
        reader.cycles(&mut self.reorder_buffer);
        for queue in &mut self.issue_queues {
            queue.restore(&mut reader);
        }
        self.pipes.restore(&mut reader);
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::{Accessed, Producer, Time},
        *,
    };
    use crate::{
        core::Purpose,
        isa::{Form, Operation},
        memory::{CacheEvents, Served, line_of},
        profile::{Profile, built_in_names},
    };

    const NOW: u64 = 100;
    /// Longer than any instruction of a built-in core looks back.
    const MOST_AGE: u64 = 16;

    /// The clock, the instruction's end and its store's end, if its operands have been ready for `age` cycles.
    fn timing(core: &'static Profile, costs: &Costs, opcode: u32, age: u64, is_restored: bool) -> [u64; 3] {
        let operation = Operation::decode(opcode);
        let mut pipeline = Pipeline::new(core, costs);
        pipeline.cycle = NOW;
        pipeline.front_end.delay(NOW, 0);
        for registers in [&operation.sources[..], &operation.late_sources] {
            pipeline.registers.write(registers, NOW - age, Producer::Computation);
        }
        if is_restored {
            let mut snapshot = Vec::new();
            assert!(pipeline.save(costs, &mut snapshot));
            pipeline.restore(costs, &snapshot, NOW);
        }
        let store = operation.form.is_store().then_some(Accessed {
            pc: 0,
            purpose: Purpose::Store,
            address: 0x8000,
            size: 8,
            line: line_of(0x8000),
            served: Served::L1,
            events: CacheEvents::NONE,
            translation: 0,
            prefetched: [None; 2],
            is_plain: false,
        });
        pipeline.run::<false>(costs, &operation, store.as_slice(), &mut Time::default());
        [pipeline.cycle, pipeline.last_end, pipeline.memory.stores_done]
    }

    #[test]
    fn no_register_is_left_out_that_could_still_hold_an_instruction_up() {
        for name in built_in_names() {
            let core = Box::leak(Box::new(Profile::named(name).unwrap()));
            let costs = Costs::new(core);
            for example in Form::ALL.iter().filter_map(|form| form.example()) {
                for age in 0..=MOST_AGE {
                    let [restored, plain] = [true, false]
                        .map(|is_restored| timing(core, &costs, example.opcode, age, is_restored));
                    assert_eq!(restored, plain, "{name}: {:08x} after {age} cycles", example.opcode);
                }
            }
        }
    }
}
