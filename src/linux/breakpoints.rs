//! Finds out when one function is running, by putting `SVC` instructions into the program's code.
//!
//! Outside the function there is a breakpoint at its entry. Inside there is one at each place for which it
//! may be left: its return address, the return address of each `setjmp` that was called before it, and the
//! landing pad that an unwinder has last chosen. It has been left once the stack is as high there as it was
//! at the entry, so a recursive call or a `catch` inside it does not end it.
//!
//! A breakpoint is taken out when it is hit, so that the real instruction can run. If it is still needed, it
//! comes back at the next instruction.

use super::{AddressSpace, Ram, Registers};
use alloc::vec::Vec;
use baremeter_protocol::process::{FilePlace, Manifest, svc};

const BREAKPOINT: u32 = svc::instruction(svc::BREAKPOINT);
/// Of the places to which a `longjmp` could go, so many of the latest are remembered.
const MAX_JUMP_TARGETS: usize = 256;
/// Breakpoints that are no longer needed stay until they are hit, or until there are so many.
const MAX_SET: usize = 4096;

/// What a breakpoint has shown.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Change {
    pub has_left: bool,
    /// It may have been left at the same instruction.
    pub has_entered: bool,
}

/// The outermost call that is running.
#[derive(Clone, Copy)]
struct Call {
    return_address: u64,
    stack: u64,
}

/// The addresses of the manifest's places, as far as their files are mapped.
#[derive(Default)]
struct Addresses {
    entries: Vec<u64>,
    setjmp: Vec<u64>,
    set_landing_pad: Vec<u64>,
}

pub struct FunctionWatch<'a> {
    manifest: &'a Manifest<'a>,
    entries: &'a [FilePlace],
    addresses: Addresses,
    /// That of the address space, when the addresses were last worked out.
    code_version: Option<u64>,
    call: Option<Call>,
    jump_targets: Vec<u64>,
    landing_pad: Option<u64>,
    /// Each breakpoint's address, and the instruction that belongs there.
    set: Vec<(u64, u32)>,
}

/// Where execution may be after the instruction at `registers.pc`.
fn successors(instruction: u32, registers: &Registers) -> [u64; 2] {
    let pc = registers.pc;
    let relative = |position: u32, bits: u32| {
        let words = (instruction << (32 - position - bits)) as i32 >> (32 - bits);
        pc.wrapping_add_signed(4 * i64::from(words))
    };
    let is = |mask: u32, value: u32| instruction & mask == value;
    let target = if is(0x7c00_0000, 0x1400_0000) {
        relative(0, 26) // B, BL
    } else if is(0x7e00_0000, 0x3400_0000) || is(0xff00_0000, 0x5400_0000) {
        relative(5, 19) // CBZ, CBNZ, B.cond
    } else if is(0x7e00_0000, 0x3600_0000) {
        relative(5, 14) // TBZ, TBNZ
    } else if is(0xfe00_0000, 0xd600_0000) {
        // BR, BLR, RET. RETAA has 31 in the field, and uses x30.
        registers.x[(instruction as usize >> 5 & 31).min(30)]
    } else {
        pc + 4
    };
    [pc + 4, target]
}

impl<'a> FunctionWatch<'a> {
    pub fn new(manifest: &'a Manifest<'a>, entries: &'a [FilePlace]) -> Self {
        Self {
            manifest,
            entries,
            addresses: Addresses::default(),
            code_version: None,
            call: None,
            jump_targets: Vec::new(),
            landing_pad: None,
            set: Vec::new(),
        }
    }

    /// Call it before the program starts and after each system call, since those may map a library.
    pub fn follow_mappings(&mut self, space: &mut AddressSpace<impl Ram>) {
        if self.code_version.replace(space.code_version) == Some(space.code_version) {
            return;
        }
        let find =
            |places: &[FilePlace]| places.iter().filter_map(|&place| space.address_of(place)).collect();
        self.addresses = Addresses {
            entries: find(self.entries),
            setjmp: find(&self.manifest.setjmp),
            set_landing_pad: find(&self.manifest.set_landing_pad),
        };
        self.set.retain(|&(address, _)| space.instruction_at(address) == Some(BREAKPOINT));
        self.set_all(self.needed(), space);
    }

    fn needed(&self) -> Vec<u64> {
        let Addresses { entries, setjmp, set_landing_pad } = &self.addresses;
        match self.call {
            None => [&entries[..], setjmp].concat(),
            Some(call) => {
                [&[call.return_address], &self.jump_targets[..], set_landing_pad, self.landing_pad.as_slice()]
                    .concat()
            }
        }
    }

    fn set_all(&mut self, addresses: Vec<u64>, space: &mut AddressSpace<impl Ram>) {
        for address in addresses {
            if let Some(instruction) = space.instruction_at(address).filter(|&found| found != BREAKPOINT) {
                self.set.push((address, instruction));
                space.patch(address, BREAKPOINT);
            }
        }
    }

    /// Notes what it means that the program is about to run the instruction at `registers.pc`.
    fn arrive(&mut self, registers: &Registers) -> Change {
        let Registers { pc, sp, x, .. } = *registers;
        let mut change = Change::default();
        if let Some(call) = self.call {
            let is_landing = self.landing_pad.take_if(|pad| *pad == pc).is_some();
            let is_way_out = pc == call.return_address || is_landing || self.jump_targets.contains(&pc);
            if is_way_out && sp >= call.stack {
                self.call = None;
                change.has_left = true;
            } else if self.addresses.set_landing_pad.contains(&pc) {
                self.landing_pad = Some(x[1]);
            }
        }
        if self.call.is_some() {
            return change;
        }
        if self.addresses.entries.contains(&pc) {
            self.call = Some(Call { return_address: x[30], stack: sp });
            change.has_entered = true;
        } else if self.addresses.setjmp.contains(&pc) && !self.jump_targets.contains(&x[30]) {
            self.jump_targets.truncate(MAX_JUMP_TARGETS - 1);
            self.jump_targets.insert(0, x[30]);
        }
        change
    }

    /// The program has executed a breakpoint's `SVC`. This sends it back to the real instruction.
    /// `None` if the `SVC` is the program's own.
    pub fn hit(&mut self, registers: &mut Registers, space: &mut AddressSpace<impl Ram>) -> Option<Change> {
        let pc = registers.pc.wrapping_sub(4);
        let (_, instruction) = self.set.swap_remove(self.set.iter().position(|set| set.0 == pc)?);
        space.patch(pc, instruction);
        registers.pc = pc;
        let change = self.arrive(registers);
        if self.set.len() > MAX_SET {
            for (address, instruction) in self.set.drain(..) {
                space.patch(address, instruction);
            }
        }
        let mut needed = self.needed();
        if needed.contains(&pc) {
            needed.extend(successors(instruction, registers));
            needed.retain(|&address| address != pc);
        }
        self.set_all(needed, space);
        Some(change)
    }
}
