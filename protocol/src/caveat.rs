//! Instructions whose effects the model leaves out. It notes each kind that a core executes; the
//! firmware asks for them after each sample, and marks the counts that they may have changed.

use crate::event::ignores_memory;
use baremeter_pmu::event::*;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Caveats: u64 {
        const PREFETCH = 1 << 0;
        const MEMORY_TAGS = 1 << 1;
        const ADDRESS_TRANSLATION = 1 << 2;
        const HIDDEN_ACCESSES = 1 << 3;
        /// No instruction: the cores of a group have given up taking turns.
        const OUT_OF_STEP = 1 << 4;
        /// See [`reads_clock`].
        const CLOCK = 1 << 5;
    }
}

const NOTES: [(Caveats, &str); 6] = [
    (
        Caveats::PREFETCH,
        "executed PRFM or another prefetch that the model ignores; it has those for data only, from QEMU 9.0",
    ),
    (Caveats::MEMORY_TAGS, "read or wrote memory tags, which the model does not have"),
    (Caveats::ADDRESS_TRANSLATION, "executed AT, whose table walk the model leaves out"),
    (Caveats::HIDDEN_ACCESSES, "executed an instruction whose accesses the model is not shown"),
    (
        Caveats::OUT_OF_STEP,
        "the cores could not keep taking turns, as after a broadcast TLBI or a long sleep, so the counts may vary from run to run",
    ),
    (Caveats::CLOCK, "read the timer or a random number, so the counts may vary from run to run"),
];

/// Whether the instruction reads the system counter or a random number. An emulator takes both from its
/// host, so they differ in every run.
pub fn reads_clock(instruction: u32) -> bool {
    const MRS_X0: [u32; 8] = [
        0xd53b_e020, // CNTPCT_EL0
        0xd53b_e040, // CNTVCT_EL0
        0xd53b_e0a0, // CNTPCTSS_EL0
        0xd53b_e0c0, // CNTVCTSS_EL0
        0xd53b_e200, // CNTP_TVAL_EL0
        0xd53b_e300, // CNTV_TVAL_EL0
        0xd53b_2400, // RNDR
        0xd53b_2420, // RNDRRS
    ];
    MRS_X0.contains(&(instruction & !0x1f))
}

impl Caveats {
    /// Those that make any count vary from run to run.
    pub const UNREPEATABLE: Self = Self::OUT_OF_STEP.union(Self::CLOCK);

    /// A sentence for each, whose subject is the kernel.
    pub fn notes(self) -> impl Iterator<Item = &'static str> {
        NOTES.into_iter().filter(move |&(caveat, _)| self.contains(caveat)).map(|(_, note)| note)
    }

    /// Whether the event's count might be another if the model did not leave these out.
    pub fn affect(self, event: Event) -> bool {
        match event {
            _ if self.intersects(Self::UNREPEATABLE) => true,
            _ if ignores_memory(event) => false,
            L1I_CACHE | L1I_TLB | L1I_TLB_REFILL => false,
            MEM_ACCESS | MEM_ACCESS_RD | MEM_ACCESS_WR | L1D_CACHE | L1D_CACHE_RD | L1D_CACHE_WR => {
                self.intersects(Self::MEMORY_TAGS | Self::HIDDEN_ACCESSES)
            }
            _ => !self.is_empty(),
        }
    }
}
