//! Just enough of Linux for one program with one thread: its memory, its files and its system calls.
//!
//! Nothing here touches hardware; RAM and page tables are behind [`Ram`]. Nothing depends on the time or on
//! chance either, so every run of a program does the same work.

mod address_space;
pub mod breakpoints;
mod calls;
pub mod features;
mod files;
mod load;
mod store;
#[cfg(test)]
mod tests;

pub use address_space::AddressSpace;
use alloc::{collections::BTreeSet, format, string::String, vec::Vec};
use baremeter_protocol::{input::Size, process::Manifest};
use features::{Features, SystemRead};
use files::Files;
pub use files::Output;
pub use store::{Chunk, Ram};
use syscalls::aarch64::Sysno;

const NANOSECONDS: u64 = 1_000_000_000;
/// The most return addresses in a backtrace.
const MAX_FRAMES: usize = 24;

/// A program's general registers, while it is stopped.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Registers {
    pub x: [u64; 31],
    pub sp: u64,
    pub pc: u64,
    pub pstate: u64,
}

/// Why a program does not go on.
#[derive(Clone, Debug, PartialEq)]
pub enum End {
    Exited(u8),
    /// With the cause, as it continues a sentence that starts with the program's name.
    Failed(String),
}

/// What a program has asked for and not got.
#[derive(Clone, Default)]
pub struct Refusals {
    calls: BTreeSet<u16>,
    /// The first file of its own that it looked for in vain.
    file: Option<String>,
    memory: Option<u64>,
    shared_mapping: bool,
}

impl Refusals {
    pub fn notes(&self) -> Vec<String> {
        const MOST_NAMED: usize = 12;
        let mut notes = Vec::new();
        if !self.calls.is_empty() {
            let name = |&number: &u16| {
                Sysno::new(number.into()).map_or(format!("{number}"), |call| call.name().into())
            };
            let names: Vec<String> = self.calls.iter().take(MOST_NAMED).map(name).collect();
            notes.push(format!(
                "these system calls are not provided, and returned ENOSYS: {}",
                names.join(", ")
            ));
        }
        if let Some(path) = &self.file {
            notes.push(format!("it looked for {path}, which it was not given; see --file"));
        }
        if let Some(used) = self.memory {
            notes.push(format!("it was refused memory with {} in use; see --heap", Size(used)));
        }
        if self.shared_mapping {
            notes.push("it was refused a shared mapping of a file for writing".into());
        }
        notes
    }
}

pub struct Process<'a, R> {
    pub space: AddressSpace<R>,
    pub refusals: Refusals,
    pub has_read_system_counter: bool,
    manifest: &'a Manifest<'a>,
    features: &'a Features,
    files: Files<'a>,
    /// Where the heap of `brk` ends now.
    program_break: u64,
    /// The time, in nanoseconds since the program started.
    clock: u64,
    /// The state of the generator behind `getrandom`.
    random: u64,
}

impl<'a, R: Ram> Process<'a, R> {
    /// A program with no memory yet. `contents` are the bytes that follow the manifest in its bundle.
    pub fn new(
        manifest: &'a Manifest<'a>,
        contents: &'a [u8],
        features: &'a Features,
        ram: R,
        output: [Output<'a>; 2],
    ) -> Self {
        Self {
            space: AddressSpace::new(ram, manifest.memory),
            refusals: Refusals::default(),
            has_read_system_counter: false,
            manifest,
            features,
            files: Files::new(manifest, contents, output),
            program_break: manifest.start_up.program_break,
            clock: 0,
            random: 0,
        }
    }

    /// Leaves all RAM as zeros, as it was found.
    pub fn wipe(self) {
        self.space.wipe();
    }

    /// How many bytes it has written to standard output, and to standard error.
    pub fn written(&self) -> [u64; 2] {
        self.files.output.each_ref().map(|output| output.written)
    }

    /// Each reading is a second after the last, so that a loop which times itself ends at once.
    fn read_clock(&mut self) -> u64 {
        self.clock = self.clock.saturating_add(NANOSECONDS);
        self.clock
    }

    /// The same bytes in every run, by SplitMix64.
    fn fill_with_random(&mut self, bytes: &mut [u8]) {
        for word in bytes.chunks_mut(8) {
            self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
            let mixed = (self.random ^ self.random >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            word.copy_from_slice(&(mixed ^ mixed >> 31).to_le_bytes()[..word.len()]);
        }
    }

    /// Carries out the instruction that has trapped, if it reads a register that Linux would let it read.
    pub fn emulate_instruction(&mut self, registers: &mut Registers) -> bool {
        let Some(instruction) = self.space.instruction_at(registers.pc) else { return false };
        let value = match self.features.read_by(instruction) {
            Some(SystemRead::Value(value)) => value,
            Some(SystemRead::Counter) => {
                self.has_read_system_counter = true;
                self.read_clock()
            }
            None => return false,
        };
        // Register 31 is the zero register.
        if let Some(register) = registers.x.get_mut(instruction as usize & 31) {
            *register = value;
        }
        registers.pc += 4;
        true
    }

    /// `pc`, and the calls that led to it, by the link register and the chain of frame records.
    pub fn backtrace(&mut self, pc: u64, registers: &Registers) -> Vec<u64> {
        let mut addresses = Vec::from([pc, registers.x[30].wrapping_sub(4)]);
        let mut frame = registers.x[29];
        while addresses.len() < MAX_FRAMES
            && let Ok([outer_frame, return_address]) = self.space.read_words(frame)
        {
            addresses.push(return_address.wrapping_sub(4));
            frame = outer_frame;
        }
        addresses.dedup();
        addresses
    }
}
