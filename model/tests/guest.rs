//! Plays the part of the emulator and the monitor for one core.

use baremeter_model::{
    Ram,
    attribution::Attribution,
    config::Config,
    profile::Profile,
    trace::{Direction, Emulator, Finding, Machine, Trace, decode_block},
};
use baremeter_monitor::{Action, Mailbox, Question, class};
use baremeter_pmu::{
    Pmu, Registers,
    cpu::Midr,
    driver::{Counter, Register},
};
use std::{cell::RefCell, rc::Rc, sync::Mutex};

pub const NOP: u32 = 0xd503_201f;
pub const LDR: u32 = 0xf940_0001;
pub const STR: u32 = 0xf900_0001;
pub const BR: u32 = 0xd61f_0020;
pub const ERET: u32 = 0xd69f_03e0;

pub const PMCR_EL0: [u8; 5] = [3, 3, 9, 12, 0];
pub const VECTORS: u64 = 0x4000_8000;
/// Where the instructions of [`Guest::trap`] are.
const TRAPPING_CODE: u64 = 0x4000_f004;

/// A table at address 0 that maps each GiB onto itself, of which only the first is not cacheable.
/// The fourth has another table, of 2 MiB blocks.
struct Tables;

impl Ram for Tables {
    fn word(&self, address: u64) -> Option<u64> {
        const BLOCK: u64 = 0b01;
        const WRITE_BACK: u64 = 1 << 2;
        Some(match address / 8 {
            0 => BLOCK,
            3 => 0x1000 | 0b11,
            index @ ..512 => index << 30 | WRITE_BACK | BLOCK,
            index => 3 << 30 | (index - 512) << 21 | WRITE_BACK | BLOCK,
        })
    }
}

/// What the model has asked of its emulator.
#[derive(Default)]
pub struct Requests {
    pub findings: Mutex<Vec<Finding>>,
    /// Each level to which it has set an interrupt.
    pub interrupts: Mutex<Vec<bool>>,
}

impl Emulator for Requests {
    fn report(&self, finding: Finding) {
        self.findings.lock().unwrap().push(finding);
    }

    fn set_interrupt(&self, _: usize, level: bool) {
        self.interrupts.lock().unwrap().push(level);
    }

    fn keep(&self, _: Attribution) {
        unreachable!("these guests label no sample");
    }

    fn print(&self, _: &[u8]) {
        unreachable!("these guests have no console");
    }
}

struct State {
    trace: Trace,
    el: u64,
    is_interrupting: bool,
}

#[derive(Clone)]
pub struct Guest {
    state: Rc<RefCell<State>>,
    machine: &'static Machine,
    midr: Midr,
    pub requests: &'static Requests,
}

impl Guest {
    /// Core 0 of a new machine, at EL1 with its MMU on and no prefetcher.
    pub fn new(cpu: &str) -> Self {
        Self::with(Config::new(Profile::named(cpu).unwrap()))
    }

    pub fn with(config: Config) -> Self {
        let config = Config { prefetch: false, cores: 2, ram: 3 << 30, ..config };
        let midr = config.profile.midr();
        let requests = &*Box::leak(Box::<Requests>::default());
        Self::start(Box::leak(Box::new(Machine::new(config, &Tables, requests))), 0, midr, requests)
    }

    pub fn other_core(&self, number: usize) -> Self {
        Self::start(self.machine, number, self.midr, self.requests)
    }

    fn start(machine: &'static Machine, number: usize, midr: Midr, requests: &'static Requests) -> Self {
        let state = Rc::new(RefCell::new(State {
            trace: Trace::new(machine, number),
            el: 1,
            is_interrupting: false,
        }));
        let guest = Self { state, machine, midr, requests };
        // MAIR_EL1, TCR_EL1 for 39 bits, and SCTLR_EL1.M and C.
        for (register, value) in [([3, 0, 10, 2, 0], 0xff00), ([3, 0, 2, 0, 2], 25), ([3, 0, 1, 0, 0], 5)] {
            guest.system(register, Some(value));
        }
        guest
    }

    pub fn pmu(&self) -> Pmu<Self> {
        Pmu::new(self.clone()).unwrap()
    }

    /// The level of the next traps.
    pub fn set_level(&self, el: u64) {
        self.state.borrow_mut().el = el;
    }

    /// Runs a block. Its loads and stores take `addresses` in turn, and the first that has none faults.
    pub fn run(&self, pc: u64, ops: &[u32], addresses: &[u64]) {
        let trace = &mut self.state.borrow_mut().trace;
        let mut addresses = addresses.iter();
        for hooks in decode_block(pc, ops, true) {
            if let Some(segment) = hooks.segment {
                trace.enter(Box::leak(Box::new(segment)));
            }
            let Some(access) = hooks.access else { continue };
            match (addresses.next(), access.size(), access.direction()) {
                (None, ..) => return,
                (Some(&address), 0, _) => trace.access(access, address, 16),
                (Some(&address), _, Direction::Store) => trace.plain_access::<true>(access, address),
                (Some(&address), ..) => trace.plain_access::<false>(access, address),
            }
        }
    }

    /// One instruction that traps with this syndrome.
    pub fn trap(&self, esr: u64, value: u64) -> Mailbox {
        self.run(TRAPPING_CODE, &[0xd53b_9c00], &[]);
        let state = &mut *self.state.borrow_mut();
        let spsr = state.el << 2;
        let interrupt = state.is_interrupting;
        let mut mailbox = Mailbox {
            question: Question::Trap,
            esr,
            pc: TRAPPING_CODE,
            spsr,
            vbar: VECTORS,
            value,
            interrupt,
            ..Mailbox::default()
        };
        state.trace.trap(&mut mailbox);
        state.is_interrupting = mailbox.interrupt;
        mailbox
    }

    /// An MSR or SYS of `written`, or else an MRS.
    pub fn system(&self, encoding: [u8; 5], written: Option<u64>) -> Mailbox {
        let [op0, op1, crn, crm, op2] = encoding.map(u64::from);
        let fields = op0 << 20 | op2 << 17 | op1 << 14 | crn << 10 | crm << 1 | u64::from(written.is_none());
        self.trap(class::SYSTEM << class::SHIFT | fields, written.unwrap_or(0))
    }

    fn access(&self, register: Register, written: Option<u64>) -> u64 {
        let numbered = |crm: u8, counter: Counter| [3, 3, 14, crm + counter.index() / 8, counter.index() % 8];
        let encoding = match register {
            Register::DebugFeatures => [3, 0, 0, 5, 0],
            Register::Control => PMCR_EL0,
            Register::EnableSet => [3, 3, 9, 12, 1],
            Register::EnableClear => [3, 3, 9, 12, 2],
            Register::OverflowClear => [3, 3, 9, 12, 3],
            Register::SoftwareIncrement => [3, 3, 9, 12, 4],
            Register::CommonEvents0 => [3, 3, 9, 12, 6],
            Register::CommonEvents1 => [3, 3, 9, 12, 7],
            Register::UserEnable => [3, 3, 9, 14, 0],
            Register::InterruptClear => [3, 0, 9, 14, 2],
            Register::Count(Counter::CYCLES) => [3, 3, 9, 13, 0],
            Register::Count(counter) => numbered(8, counter),
            Register::Type(counter) => numbered(12, counter),
        };
        let answer = self.system(encoding, written);
        assert_eq!(
            answer.action,
            if written.is_some() { Action::Perform } else { Action::Return },
            "{register:?}"
        );
        answer.value
    }
}

impl Registers for Guest {
    fn read(&mut self, register: Register) -> u64 {
        self.access(register, None)
    }

    fn write(&mut self, register: Register, value: u64) {
        self.access(register, Some(value));
    }

    fn midr(&mut self) -> Option<Midr> {
        Some(self.midr)
    }
}
