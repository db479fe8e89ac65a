//! Keeps the cores' private caches coherent: it knows which of them hold each line, and which may write it.
//!
//! A core's caches belong to its own thread. So a core that needs a line changes the directory at once, and
//! leaves a [`Snoop`] for each other holder, which obeys it before its next access.

use super::{LINE, Line};
use baremeter_monitor::MAX_CORES;
use std::sync::{
    Mutex, OnceLock,
    atomic::{AtomicBool, AtomicU16, Ordering},
};

/// A line's state has a bit for each core that holds it, and two more.
const HOLDERS: u16 = (1 << MAX_CORES) - 1;
/// Its one holder may write it.
const OWNED: u16 = 1 << MAX_CORES;
/// It has been owned since it came from memory, so its holders supply it.
const WRITTEN: u16 = OWNED << 1;

/// The states are kept in pieces of this many, each made when it is first needed.
const PIECE: usize = 1 << 15;
/// A core that sleeps through more lines of new code than this empties its whole L1I.
const MAX_CODE_SNOOPS: usize = 1024;

/// What another core has asked of this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Snoop {
    /// Write the line back if it is dirty, and drop it too if `invalidate`.
    Data { line: Line, invalidate: bool },
    /// Drop a line of L1I, or all of it.
    Code(Option<Line>),
}

#[derive(Default)]
#[repr(align(64))]
pub struct Inbox {
    /// Spares the core the lock, as it looks before each access.
    is_any: AtomicBool,
    snoops: Mutex<Vec<Snoop>>,
}

impl Inbox {
    fn add(&self, snoop: Snoop) {
        let mut snoops = self.snoops.lock().expect("no panic is survived");
        match snoop {
            Snoop::Code(_) if snoops.len() < MAX_CODE_SNOOPS => snoops.push(snoop),
            Snoop::Code(_) if snoops[MAX_CODE_SNOOPS..].contains(&Snoop::Code(None)) => {}
            Snoop::Code(_) => snoops.push(Snoop::Code(None)),
            Snoop::Data { .. } => snoops.push(snoop),
        }
        self.is_any.store(true, Ordering::Release);
    }

    #[inline(always)]
    pub fn is_any(&self) -> bool {
        self.is_any.load(Ordering::Relaxed)
    }

    pub fn take(&self) -> Vec<Snoop> {
        let mut snoops = self.snoops.lock().expect("no panic is survived");
        self.is_any.store(false, Ordering::Relaxed);
        std::mem::take(&mut snoops)
    }
}

/// What the other cores had of a line, before one core asked for it.
#[derive(Clone, Copy, Default)]
pub struct Sharers(u16);

impl Sharers {
    pub fn held_it(self) -> bool {
        self.0 & HOLDERS != 0
    }

    pub fn supply_it(self) -> bool {
        self.held_it() && self.0 & WRITTEN != 0
    }

    pub fn owned_it(self) -> bool {
        self.held_it() && self.0 & OWNED != 0
    }
}

pub struct Directory {
    states: Vec<OnceLock<Box<[AtomicU16]>>>,
    pub inboxes: Vec<Inbox>,
}

impl Directory {
    /// For the addresses below `end`. No other line is ever written.
    pub fn new(cores: usize, end: u64) -> Self {
        Self {
            states: (0..(end / LINE).div_ceil(PIECE as u64)).map(|_| OnceLock::new()).collect(),
            inboxes: (0..cores).map(|_| Inbox::default()).collect(),
        }
    }

    /// Gives a line a new state, and snoops each other core that has lost its copy or its leave to write.
    #[inline(always)]
    fn change(&self, core: usize, line: Line, next: impl Fn(u16) -> u16) -> Sharers {
        let Some(piece) = self.states.get(line as usize / PIECE) else { return Sharers::default() };
        let state =
            &piece.get_or_init(|| (0..PIECE).map(|_| AtomicU16::new(0)).collect())[line as usize % PIECE];
        let if_new = |old| Some(next(old)).filter(|&new| new != old);
        let (Ok(old) | Err(old)) = state.fetch_update(Ordering::AcqRel, Ordering::Acquire, if_new);
        let sharers = Sharers(old & !(1 << core));
        let new = next(old);
        if sharers.held_it() {
            for (other, inbox) in
                self.inboxes.iter().enumerate().filter(|(other, _)| sharers.0 >> other & 1 == 1)
            {
                let invalidate = new >> other & 1 == 0;
                if invalidate || old & !new & OWNED != 0 {
                    inbox.add(Snoop::Data { line, invalidate });
                }
            }
        }
        sharers
    }

    pub fn is_in_others(&self, core: usize, line: Line) -> bool {
        self.change(core, line, |old| old).held_it()
    }

    /// The core gets a copy to read.
    pub fn share(&self, core: usize, line: Line) -> Sharers {
        self.change(core, line, |old| if old >> core & 1 == 1 { old } else { old & !OWNED | 1 << core })
    }

    /// The core gets the only copy, to write.
    #[inline(always)]
    pub fn upgrade(&self, core: usize, line: Line) -> Sharers {
        self.change(core, line, |_| 1 << core | OWNED | WRITTEN)
    }

    /// The core holds the line no longer.
    pub fn release(&self, core: usize, line: Line) {
        self.change(core, line, |old| if old & HOLDERS & !(1 << core) == 0 { 0 } else { old & !(1 << core) });
    }

    /// Every other core writes the line back, and drops it if `invalidate`. The core has done so itself.
    pub fn clean(&self, core: usize, line: Line, invalidate: bool) -> Sharers {
        self.change(core, line, |old| if invalidate { 0 } else { old & HOLDERS })
    }

    /// Another core that owns the line writes it back.
    pub fn clean_in_others(&self, core: usize, line: Line) -> Sharers {
        self.change(core, line, |old| if old >> core & 1 == 1 { old } else { old & !OWNED })
    }

    /// Every other core drops a line of its L1I, or all of it.
    pub fn invalidate_code(&self, core: usize, line: Option<Line>) {
        for (other, inbox) in self.inboxes.iter().enumerate() {
            if other != core {
                inbox.add(Snoop::Code(line));
            }
        }
    }
}
