//! What a kernel needs before its first call: its thread-local variables, and its constructors.

use baremeter_kernels::layout::{CODE, MAX_RANKS};
use baremeter_setup::Section;

pub const RET: u32 = 0xd65f_03c0;
/// Variables this far apart share no line on any core.
const APART: u64 = 128;

/// The thread-local variables. One core uses them where they were linked; several get copies behind that.
pub struct Threads {
    start: u64,
    size: u64,
    alignment: u64,
    copies: u64,
}

impl Threads {
    /// `None` if there are none. The sections are in order.
    pub fn of(sections: &[Section], is_threaded: bool) -> Option<Self> {
        let own: Vec<_> =
            sections.iter().filter(|section| [".tdata", ".tbss"].contains(&section.name)).collect();
        let start = own.first()?.address;
        let last = own.last()?;
        // Anything larger is refused later, for its size.
        let within_reason = |number: u64| number.min(1 << 40);
        Some(Self {
            start: within_reason(start),
            size: within_reason((last.address - start).saturating_add(last.size)),
            alignment: within_reason(own.iter().map(|section| section.alignment).fold(1, u64::max)),
            copies: if is_threaded { MAX_RANKS as u64 } else { 0 },
        })
    }

    /// From one copy to the next.
    fn stride(&self) -> u64 {
        if self.copies == 0 { 0 } else { (self.size + APART).next_multiple_of(self.alignment) }
    }

    /// What the linker must leave free behind the variables.
    pub fn room(&self) -> u64 {
        self.copies * self.stride() + if self.copies == 0 { 0 } else { APART }
    }

    pub fn end(&self) -> u64 {
        self.start + self.size + self.room()
    }

    /// Gives each copy its first values. `data` is the writable memory from `address` on, less its last zeros.
    pub fn fill_in(&self, data: &mut Vec<u8>, address: u64) {
        let start = self.start.saturating_sub(address) as usize;
        let values: Vec<u8> = data.iter().skip(start).take(self.size as usize).copied().collect();
        for copy in (1..=self.copies).filter(|_| !values.is_empty()) {
            let at = start + (copy * self.stride()) as usize;
            data.resize(data.len().max(at + values.len()), 0);
            data[at..][..values.len()].copy_from_slice(&values);
        }
    }

    /// The first core's TPIDR_EL0. The ABI has it aligned as the variables are, and at least 16 bytes before them.
    fn first_pointer(&self) -> u64 {
        self.start.saturating_sub(16) / self.alignment * self.alignment + self.stride()
    }
}

/// A function at `address` that takes a core's rank and its AT_HWCAP. It points TPIDR_EL0 at that core's
/// variables. On the first core it also stores AT_HWCAP at the address `hwcap`, and calls each constructor.
fn function(address: u64, threads: Option<&Threads>, hwcap: Option<u64>, constructors: &[u64]) -> Vec<u32> {
    const MOVZ_HIGH: u32 = 0xd2a0_0000;
    const MOVK_LOW: u32 = 0xf280_0000;
    const MADD_X9_X0_X10_X9: u32 = 0x9b0a_2409;
    const MSR_TPIDR_EL0_X9: u32 = 0xd51b_d049;
    const SKIP_ONE_IF_X0_IS_ZERO: u32 = 0xb400_0040;
    const PUSH_X30: u32 = 0xf81f_0ffe;
    const POP_X30: u32 = 0xf841_07fe;
    const STR_X1_AT_X9: u32 = 0xf900_0121;
    const BL: u32 = 0x9400_0000;
    let load = |register: u32, value: u64| {
        [(MOVZ_HIGH, 16), (MOVK_LOW, 0)]
            .map(|(opcode, shift)| opcode | u32::from((value >> shift) as u16) << 5 | register)
    };
    let mut code = Vec::new();
    if let Some(threads) = threads {
        code.extend(
            [
                load(9, threads.first_pointer()),
                load(10, threads.stride()),
                [MADD_X9_X0_X10_X9, MSR_TPIDR_EL0_X9],
            ]
            .concat(),
        );
    }
    code.extend([SKIP_ONE_IF_X0_IS_ZERO, RET, PUSH_X30]);
    if let Some(hwcap) = hwcap {
        code.extend(load(9, hwcap));
        code.push(STR_X1_AT_X9);
    }
    for target in constructors {
        let distance = target.wrapping_sub(address + 4 * code.len() as u64);
        code.push(BL | (distance >> 2) as u32 & 0x3ff_ffff);
    }
    code.extend([POP_X30, RET]);
    code
}

/// Appends the start-up function to the code if it has anything to do, and returns its offset.
pub fn append(
    code: &mut Vec<u8>,
    sections: &[Section],
    threads: Option<&Threads>,
    hwcap: Option<u64>,
) -> Option<u32> {
    let arrays = sections.iter().filter(|section| section.name == ".init_array");
    let pointers = arrays.flat_map(|section| section.bytes.as_chunks().0);
    let constructors: Vec<u64> = pointers.map(|bytes| u64::from_le_bytes(*bytes)).collect();
    (threads.is_some() || hwcap.is_some() || !constructors.is_empty()).then(|| {
        let offset = code.len() as u32;
        let words = function(CODE + u64::from(offset), threads, hwcap, &constructors);
        code.extend(words.into_iter().flat_map(u32::to_le_bytes));
        offset
    })
}
