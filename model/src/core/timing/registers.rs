//! When each register has its value, and what kind of work gave it.

use super::snapshot::{Reader, Writer};
use crate::isa::Register;
use strum::VariantArray;

#[derive(Clone, Copy, PartialEq, VariantArray)]
pub enum Producer {
    Computation,
    Load,
    /// The update of an access's base register.
    Writeback,
}

pub struct Scoreboard {
    ready: [u64; 256],
    producers: [Producer; 256],
}

/// The places of a list that hold a register.
#[inline(always)]
fn named(registers: &[Register]) -> impl Iterator<Item = usize> {
    registers.iter().take_while(|&&register| register != Register::NONE).map(|register| register.0.into())
}

impl Scoreboard {
    pub fn new() -> Self {
        Self { ready: [0; 256], producers: [Producer::Computation; 256] }
    }

    /// Most lists have no more than the `USUAL` registers. Those places are read whether they hold one or not,
    /// which spares the host a branch that it would often mispredict.
    #[inline(always)]
    pub fn latest<const USUAL: usize>(&self, registers: &[Register]) -> u64 {
        let (usual, rest) = registers.split_at(USUAL);
        let all = usual.iter().map(|register| usize::from(register.0)).chain(named(rest));
        all.fold(0, |latest, register| latest.max(self.ready[register]))
    }

    /// The same, for an instruction that needs what has been computed so many cycles `early`.
    #[inline(always)]
    pub fn latest_source(&self, registers: &[Register], early: u64) -> u64 {
        if early == 0 {
            return self.latest::<3>(registers);
        }
        let ready = |register: usize| {
            self.ready[register] + if self.producers[register] == Producer::Computation { early } else { 0 }
        };
        named(registers).map(ready).max().unwrap_or(0)
    }

    /// Whether the last of these registers to have its value has it from a load.
    pub fn is_latest_loaded(&self, lists: [&[Register]; 2]) -> bool {
        let latest = lists.into_iter().flat_map(named).max_by_key(|&register| self.ready[register]);
        latest.is_some_and(|register| self.producers[register] == Producer::Load)
    }

    #[inline(always)]
    pub fn write(&mut self, registers: &[Register], ready: u64, producer: Producer) {
        // As in `latest`, the first place is written whatever it holds.
        let mut write = |register: usize| {
            self.ready[register] = ready;
            self.producers[register] = producer;
        };
        write(registers[0].0.into());
        for register in named(&registers[1..]) {
            write(register);
        }
        self.ready[usize::from(Register::NONE.0)] = 0;
    }

    /// Leaves out the registers that have been ready for `hindsight` cycles.
    pub fn save(&self, writer: &mut Writer, hindsight: u64) {
        let since = writer.now - hindsight;
        writer.list(|writer| {
            for (register, &ready) in self.ready[..Register::NONE.0.into()].iter().enumerate() {
                if ready > since {
                    writer.number(register as u64);
                    writer.number(self.producers[register] as u64);
                    writer.number(ready - since);
                }
            }
        });
    }

    pub fn restore(&mut self, reader: &mut Reader, hindsight: u64) {
        self.ready[..Register::NONE.0.into()].fill(0);
        for &[register, producer, distance] in reader.list().as_chunks().0 {
            self.ready[usize::from(register)] = reader.now - hindsight + u64::from(distance);
            self.producers[usize::from(register)] = Producer::VARIANTS[usize::from(producer)];
        }
    }
}
