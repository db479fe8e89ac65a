//! Instructions whose effects the model leaves out. It notes each kind that a core executes; the
//! firmware asks for them after each sample, and marks the counts that they may have changed.

use baremeter_pmu::event::*;

/// The HVC that returns the [`Caveat::bit`]s since the last one. By Arm's calling convention it is
/// a 64-bit call to a vendor's hypervisor. Only a model that announces its revision answers it.
pub const TAKE_CAVEATS: u64 = 0xc600_b001;

/// Whether the model's count of the event is the same whatever the caches do, and whatever they are shown.
pub fn ignores_memory(event: Event) -> bool {
    let is_by_class = matches!(event.0, 0x06..=0x0e | 0x70..=0x91)
        || matches!(event, LDREX_SPEC | STREX_SPEC | further::SVE_INST_SPEC);
    let of_branches = [BR_MIS_PRED, BR_PRED, BR_RETIRED, BR_MIS_PRED_RETIRED];
    is_by_class
        || of_branches.contains(&event)
        || matches!(event, SW_INCR | CHAIN | INST_SPEC | OP_RETIRED | OP_SPEC | TTBR_WRITE_RETIRED)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Caveat {
    Prefetch,
    MemoryTags,
    AddressTranslation,
    HiddenAccesses,
    /// No instruction: the cores of a group have given up taking turns.
    OutOfStep,
    /// See [`reads_clock`].
    Clock,
    /// No instruction: the cores of a group would share their L2.
    SharedL2,
}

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

impl Caveat {
    pub const ALL: [Self; 7] = [
        Self::Prefetch,
        Self::MemoryTags,
        Self::AddressTranslation,
        Self::HiddenAccesses,
        Self::OutOfStep,
        Self::Clock,
        Self::SharedL2,
    ];

    pub fn bit(self) -> u64 {
        1 << self as u32
    }

    pub fn among(bits: u64) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(move |caveat| bits & caveat.bit() != 0)
    }

    pub fn note(self) -> &'static str {
        match self {
            Self::Prefetch => {
                "executed PRFM or another prefetch that the model ignores; it has those for data only, from QEMU 9.0"
            }
            Self::MemoryTags => "read or wrote memory tags, which the model does not have",
            Self::AddressTranslation => "executed AT, whose table walk the model leaves out",
            Self::HiddenAccesses => "executed an instruction whose accesses the model is not shown",
            Self::OutOfStep => {
                "the cores could not keep taking turns, as after a broadcast TLBI or a long sleep, so the counts may vary from run to run"
            }
            Self::Clock => "read the timer or a random number, so the counts may vary from run to run",
            Self::SharedL2 => "the real cores share one L2, and the model gives each its own",
        }
    }

    /// Whether the event's count might be another if the model did not leave this out.
    pub fn affects(self, event: Event) -> bool {
        match event {
            _ if matches!(self, Self::OutOfStep | Self::Clock) => true,
            _ if ignores_memory(event) => false,
            L1I_CACHE | L1I_TLB | L1I_TLB_REFILL => false,
            MEM_ACCESS | MEM_ACCESS_RD | MEM_ACCESS_WR | L1D_CACHE | L1D_CACHE_RD | L1D_CACHE_WR => {
                matches!(self, Self::MemoryTags | Self::HiddenAccesses)
            }
            _ => true,
        }
    }
}
