//! What is typed while a command is being obeyed. Ctrl-C stops the command, and the rest waits
//! for the prompt.
//!
//! Between calls of a kernel the UART is polled. Within one, only the UART's interrupt can get
//! the core back. Nothing ticks, so a call during which nothing is typed is not touched at all.

use super::{gic, uart};
use baremeter_protocol::editor::CANCEL;
use spin::mutex::SpinMutex;

const CAPACITY: usize = 256;
/// After so many interrupts in one measurement the line is taken to be noisy, and is only polled.
const MAX_INTERRUPTS: u32 = 32;

/// A ring, outside the heap since every sample must find that alike.
struct TypedAhead {
    bytes: [u8; CAPACITY],
    first: usize,
    count: usize,
}

impl TypedAhead {
    fn place(&self, index: usize) -> usize {
        (self.first + index) % CAPACITY
    }
}

static TYPED: SpinMutex<TypedAhead> = SpinMutex::new(TypedAhead { bytes: [0; CAPACITY], first: 0, count: 0 });

/// The next byte for the prompt, if there is one.
pub fn next() -> Option<u8> {
    let typed = &mut *TYPED.lock();
    if typed.count == 0 {
        return uart::receive();
    }
    let byte = typed.bytes[typed.first];
    typed.first = typed.place(1);
    typed.count -= 1;
    Some(byte)
}

/// Watches for Ctrl-C during one measurement, on the core that takes it.
pub struct CancelWatch {
    uses_interrupt: bool,
    /// Each has disturbed the counts of the call in which it came.
    pub interrupts: u32,
    pub is_cancelled: bool,
}

impl CancelWatch {
    /// The caller has asked [`gic::reaches_this_core`] whether the interrupt can be used.
    pub fn new(uses_interrupt: bool) -> Self {
        if uses_interrupt {
            gic::route_to_this_core();
        }
        Self { uses_interrupt, interrupts: 0, is_cancelled: false }
    }

    /// Gives the interrupt up if the next command has begun to arrive, as it does from a script.
    pub fn unless_scripted(mut self) -> Self {
        self.poll();
        let typed = TYPED.lock();
        self.uses_interrupt &=
            !(0..typed.count).any(|index| typed.bytes[typed.place(index)].is_ascii_graphic());
        self
    }

    /// Takes in what has been typed, after an interrupt that was not the PMU's. Returns whether interrupts may
    /// stay unmasked. Sampling needs them, and its counts are not the ones that are shown.
    pub(super) fn answer_interrupt(&mut self, is_sampling: bool) -> bool {
        self.interrupts += u32::from(!is_sampling);
        let wants_more = self.poll();
        if is_sampling && !wants_more {
            gic::silence_console();
        }
        wants_more || is_sampling
    }

    /// Takes in what has been typed. Returns whether a kernel may run with the interrupt unmasked.
    pub(super) fn poll(&mut self) -> bool {
        let typed = &mut *TYPED.lock();
        // With no room, the rest stays in the UART, and its interrupt stays raised.
        while typed.count < CAPACITY {
            uart::lower_interrupt();
            match uart::receive() {
                Some(CANCEL) => {
                    typed.count = 0;
                    self.is_cancelled = true;
                }
                Some(byte) => {
                    typed.bytes[typed.place(typed.count)] = byte;
                    typed.count += 1;
                }
                None => return self.uses_interrupt && self.interrupts < MAX_INTERRUPTS,
            }
        }
        false
    }
}
