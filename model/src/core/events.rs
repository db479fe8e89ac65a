//! Which events a [`RawCounts`] adds up to, and how sure each is.

use super::{Purpose, RawCounts, mmu::Found, raw_counts::Item, timing::Side};
use crate::{
    isa::InstructionEvent,
    memory::{CacheEvent, Served},
    profile::Profile,
};
use baremeter_pmu::event::*;
use baremeter_protocol::event::{is_of_l3, is_speculative};
use std::sync::LazyLock;

/// A line crosses a 256-bit bus in two beats.
const BEATS: u64 = 2;

/// For asking whether an event has a rule.
static NOTHING: LazyLock<RawCounts> = LazyLock::new(RawCounts::default);

const DATA: &[Purpose] = &[Purpose::Load, Purpose::Store];
const DATA_SIDE: &[Purpose] = &[Purpose::Load, Purpose::Store, Purpose::Prefetch];
const READS: &[Purpose] = &[Purpose::Load, Purpose::Prefetch, Purpose::Fetch];
const ALL: &[Purpose] = &[Purpose::Load, Purpose::Store, Purpose::Prefetch, Purpose::Fetch];
const PAST_L1: &[Served] = &[Served::L2, Served::L3, Served::OtherCore, Served::Memory];
const CACHED: &[Served] =
    &[Served::L1, Served::L2, Served::L3, Served::OtherCore, Served::Memory, Served::NotFetched];
const PAST_L1_TLB: &[Found] = &[Found::InL2Tlb, Found::ByWalk];

/// Where the cores share their L2, a line from another core has not left it.
fn past_l2(core: &Profile) -> &'static [Served] {
    if core.has_shared_l2 {
        &[Served::L3, Served::Memory]
    } else {
        &[Served::L3, Served::OtherCore, Served::Memory]
    }
}

/// Whether a real core would count otherwise, however right the core file is: the model has no wrong
/// path, guesses how its predictor and its pipeline work, and infers why an exception was taken.
pub fn is_estimated(event: Event) -> bool {
    is_speculative(event) || matches!(event, BR_MIS_PRED_RETIRED | EXC_DABORT) || is_of_time(event)
}

/// Whether it counts cycles or stalls.
pub fn is_of_time(event: Event) -> bool {
    NOTHING.of_time(event).is_some()
}

/// Whether it is counted only while each instruction is followed.
pub fn needs_pipeline(event: Event) -> bool {
    NOTHING.of_instructions(event).is_some() || is_of_time(event)
}

/// Whether it also needs to know what kind each instruction is, and not only what branches did.
pub fn needs_kinds(event: Event) -> bool {
    NOTHING.of_instructions(event).is_some() && !matches!(event, BR_MIS_PRED | BR_MIS_PRED_RETIRED)
}

impl RawCounts {
    fn accessed(&self, purposes: &[Purpose], places: &[Served]) -> u64 {
        purposes
            .iter()
            .flat_map(|&purpose| places.iter().map(move |&place| self[Item::access(purpose, place)]))
            .sum()
    }

    /// The same, with the descriptors that their walks read.
    fn requested(&self, purposes: &[Purpose], places: &[Served]) -> u64 {
        let walked = |&purpose: &Purpose| {
            places.iter().map(|&place| self[Item::descriptor(purpose, place)]).sum::<u64>()
        };
        self.accessed(purposes, places) + purposes.iter().map(walked).sum::<u64>()
    }

    fn translated(&self, purposes: &[Purpose], places: &[Found]) -> u64 {
        purposes
            .iter()
            .flat_map(|&purpose| places.iter().map(move |&place| self[Item::translation(purpose, place)]))
            .sum()
    }

    /// How often `event` has happened; `None` if the model does not count it.
    pub fn count(&self, event: Event, core: &Profile) -> Option<u64> {
        match event {
            // The PMU itself counts these two.
            SW_INCR | CHAIN => Some(0),
            // An instruction is one operation, and none is started that does not retire.
            INST_RETIRED | INST_SPEC | OP_RETIRED | OP_SPEC => Some(self[Item::INSTRUCTION]),
            _ => self
                .of_memory(event, core)
                .or_else(|| self.of_instructions(event))
                .or_else(|| self.of_system(event))
                .or_else(|| self.of_time(event)),
        }
    }

    fn sum(&self, events: &[InstructionEvent]) -> Option<u64> {
        Some(events.iter().map(|&event| self[Item::instruction_event(event as usize)]).sum())
    }

    fn of_instructions(&self, event: Event) -> Option<u64> {
        use InstructionEvent::*;
        self.sum(match event {
            LD_RETIRED | LD_SPEC => &[Load],
            ST_RETIRED | ST_SPEC => &[Store],
            LDST_SPEC => &[LoadOrStore],
            DP_SPEC => &[Integer],
            ASE_SPEC => &[Simd],
            VFP_SPEC => &[Float],
            CRYPTO_SPEC => &[Crypto],
            SVE_INST_SPEC | SVE_INST_RETIRED => &[Sve],
            RC_LD_SPEC => &[Acquire],
            RC_ST_SPEC => &[Release],
            LDREX_SPEC => &[LoadExclusive],
            STREX_SPEC => &[StoreExclusive],
            STREX_PASS_SPEC => &[ExclusivePassed],
            STREX_FAIL_SPEC => {
                return Some(self.sum(&[StoreExclusive])?.saturating_sub(self.sum(&[ExclusivePassed])?));
            }
            UNALIGNED_LD_SPEC => &[UnalignedLoad],
            UNALIGNED_ST_SPEC => &[UnalignedStore],
            UNALIGNED_LDST_SPEC | UNALIGNED_LDST_RETIRED => &[Unaligned],
            BR_RETIRED | BR_PRED => &[DirectBranch, IndirectBranch],
            BR_IMMED_RETIRED | BR_IMMED_SPEC => &[DirectBranch],
            BR_INDIRECT_SPEC | BR_IND_RETIRED => &[IndirectBranch],
            BR_RETURN_RETIRED | BR_RETURN_SPEC => &[Return],
            PC_WRITE_RETIRED | PC_WRITE_SPEC => &[Taken],
            BR_MIS_PRED | BR_MIS_PRED_RETIRED => &[Mispredicted],
            ISB_SPEC => &[Isb],
            DSB_SPEC => &[Dsb],
            DMB_SPEC => &[Dmb],
            EXC_RETURN => &[ExceptionReturn],
            _ => return None,
        })
    }

    fn of_system(&self, event: Event) -> Option<u64> {
        use InstructionEvent::*;
        self.sum(match event {
            EXC_TAKEN => &[Exception],
            EXC_SVC => &[SupervisorCall],
            EXC_DABORT => &[DataAbort],
            EXC_IRQ => &[Irq],
            EXC_FIQ => &[Fiq],
            CID_WRITE_RETIRED => &[ContextIdWrite],
            TTBR_WRITE_RETIRED => &[TableBaseWrite],
            _ => return None,
        })
    }

    fn of_time(&self, event: Event) -> Option<u64> {
        let cycles = self.time.stalled_cycles;
        let slots = self.time.stalled_slots;
        Some(match event {
            CPU_CYCLES => self.time.cycles,
            STALL_FRONTEND => cycles[Side::Front as usize],
            STALL_BACKEND => cycles[Side::Back as usize],
            STALL => cycles.iter().sum(),
            STALL_BACKEND_MEM => self.time.memory_cycles,
            STALL_SLOT_FRONTEND => slots[Side::Front as usize],
            STALL_SLOT_BACKEND => slots[Side::Back as usize],
            STALL_SLOT => slots.iter().sum(),
            _ => return None,
        })
    }

    fn of_memory(&self, event: Event, core: &Profile) -> Option<u64> {
        use Purpose::*;
        let count = |event| self.of_memory(event, core);
        let both = |first, second| Some(count(first)? + count(second)?);
        let cache_event = |event: CacheEvent| self[Item::cache_event(event as usize)];
        let if_counted = |prefetches| if core.prefetcher.is_counted { prefetches } else { 0 };
        let prefetches_past_l2 =
            cache_event(CacheEvent::PrefetchFromNearby) + cache_event(CacheEvent::PrefetchFromMemory);
        let uncached = |purpose| self.accessed(&[purpose], &[Served::Uncached]);
        Some(match event {
            MEM_ACCESS_RD | L1D_TLB_RD => self.accessed(&[Load], CACHED) + uncached(Load),
            MEM_ACCESS_WR | L1D_TLB_WR => self.accessed(&[Store], CACHED) + uncached(Store),
            MEM_ACCESS => both(MEM_ACCESS_RD, MEM_ACCESS_WR)?,
            L1D_TLB => count(MEM_ACCESS)? + self.accessed(&[Prefetch], CACHED),
            L1D_CACHE_RD => self.accessed(&[Load], CACHED),
            L1D_CACHE_WR => self.accessed(&[Store], CACHED),
            L1D_CACHE => self.accessed(DATA, CACHED),
            L1D_CACHE_REFILL_RD | L1D_CACHE_LMISS_RD => self.accessed(&[Load], PAST_L1),
            L1D_CACHE_REFILL_WR => self.accessed(&[Store], PAST_L1),
            L1D_CACHE_REFILL => self.accessed(DATA, PAST_L1),
            L1D_CACHE_REFILL_INNER => self.accessed(DATA, &[Served::L2, Served::L3, Served::OtherCore]),
            L1D_CACHE_REFILL_OUTER => self.accessed(DATA, &[Served::Memory]),
            L1D_CACHE_WB_VICTIM => cache_event(CacheEvent::L1dVictim),
            L1D_CACHE_WB_CLEAN => cache_event(CacheEvent::L1dCleaned),
            L1D_CACHE_WB => both(L1D_CACHE_WB_VICTIM, L1D_CACHE_WB_CLEAN)?,
            L1D_CACHE_INVAL => cache_event(CacheEvent::L1dInvalidated),
            L1I_CACHE | L1I_TLB => self[Item::LINE_ENTERED],
            L1I_CACHE_REFILL | L1I_CACHE_LMISS => self.accessed(&[Fetch], PAST_L1),

            L2D_CACHE_RD => {
                self.requested(ALL, PAST_L1)
                    + if_counted(cache_event(CacheEvent::PrefetchFromL2) + prefetches_past_l2)
            }
            L2D_CACHE_WR => cache_event(CacheEvent::L2Write),
            L2D_CACHE => both(L2D_CACHE_RD, L2D_CACHE_WR)?,
            L2D_CACHE_LMISS_RD => self.requested(ALL, past_l2(core)),
            L2D_CACHE_REFILL | L2D_CACHE_REFILL_RD => {
                self.requested(ALL, past_l2(core)) + if_counted(prefetches_past_l2)
            }
            // A store that misses reads its line, and a write to L2 is always of a whole one.
            L2D_CACHE_REFILL_WR => 0,
            L2D_CACHE_ALLOCATE => cache_event(CacheEvent::L2Allocation),
            L2D_CACHE_WB_VICTIM => cache_event(CacheEvent::L2Victim),
            L2D_CACHE_WB_CLEAN => cache_event(CacheEvent::L2Cleaned),
            L2D_CACHE_WB => both(L2D_CACHE_WB_VICTIM, L2D_CACHE_WB_CLEAN)?,
            L2D_CACHE_INVAL => cache_event(CacheEvent::L2Invalidated),
            BUS_ACCESS_RD => {
                BEATS * (self.requested(ALL, past_l2(core)) + prefetches_past_l2) + uncached(Load)
            }
            BUS_ACCESS_WR => BEATS * count(L2D_CACHE_WB)? + uncached(Store),
            BUS_ACCESS => both(BUS_ACCESS_RD, BUS_ACCESS_WR)?,

            // With no L3, the last level is L2.
            LL_CACHE_RD if core.l3().is_none() => count(L2D_CACHE_RD)?,
            LL_CACHE if core.l3().is_none() => count(L2D_CACHE)?,
            LL_CACHE_MISS | LL_CACHE_MISS_RD if core.l3().is_none() => count(L2D_CACHE_REFILL_RD)?,
            LL_CACHE_MISS | LL_CACHE_MISS_RD => {
                self.requested(ALL, &[Served::Memory])
                    + if_counted(cache_event(CacheEvent::PrefetchFromMemory))
            }
            _ if is_of_l3(event) && core.l3().is_none() => return None,
            L3D_CACHE_RD | LL_CACHE_RD => count(L2D_CACHE_REFILL_RD)?,
            L3D_CACHE | LL_CACHE => count(L3D_CACHE_RD)? + cache_event(CacheEvent::L3Write),
            L3D_CACHE_REFILL | L3D_CACHE_REFILL_RD | L3D_CACHE_LMISS_RD => count(LL_CACHE_MISS_RD)?,
            L3D_CACHE_ALLOCATE => cache_event(CacheEvent::L3Allocation),
            L3D_CACHE_WB => cache_event(CacheEvent::L3WriteBack),

            L1D_TLB_REFILL_RD => self.translated(&[Load], PAST_L1_TLB),
            L1D_TLB_REFILL_WR | L2D_TLB_WR => self.translated(&[Store], PAST_L1_TLB),
            L1D_TLB_REFILL => self.translated(DATA_SIDE, PAST_L1_TLB),
            L1I_TLB_REFILL => self.translated(&[Fetch], PAST_L1_TLB),
            L2D_TLB_RD => self.translated(READS, PAST_L1_TLB),
            L2D_TLB => self.translated(ALL, PAST_L1_TLB),
            L2D_TLB_REFILL_RD => self.translated(READS, &[Found::ByWalk]),
            L2D_TLB_REFILL_WR => self.translated(&[Store], &[Found::ByWalk]),
            L2D_TLB_REFILL => self.translated(ALL, &[Found::ByWalk]),
            DTLB_WALK => self.translated(DATA_SIDE, &[Found::ByWalk]),
            ITLB_WALK => self.translated(&[Fetch], &[Found::ByWalk]),
            _ => return None,
        })
    }
}
