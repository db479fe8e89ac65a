//! Arm's metrics, under the names that its telemetry files give them. The firmware keeps the events of some
//! in one pass, and the host works out their values.

use baremeter_pmu::event::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Ratio,
    /// For each instruction, or each cycle.
    Rate,
    PerThousand,
    /// These two are percentages.
    TopDown,
    Mix,
}

pub struct Metric {
    pub key: &'static str,
    pub title: &'static str,
    pub kind: Kind,
    /// Empty where it depends on the core.
    pub formula: &'static str,
    /// Its numerator and denominator, if it has a value only where both are counted in one pass.
    pub in_one_pass: Option<[Event; 2]>,
}

macro_rules! metrics {
    (@pair) => { None };
    (@pair $numerator:ident $denominator:ident) => { Some([$numerator, $denominator]) };
    ($($key:ident $kind:ident $title:literal $formula:literal $([$numerator:ident $denominator:ident])?)+) => {
        &[$(Metric { key: stringify!($key), title: $title, kind: Kind::$kind, formula: $formula, in_one_pass: metrics!(@pair $($numerator $denominator)?) }),+]
    };
}

pub const METRICS: &[Metric] = metrics! {
    l1d_cache_miss_ratio Ratio "L1D miss ratio" "L1D_CACHE_REFILL / L1D_CACHE" [L1D_CACHE_REFILL L1D_CACHE]
    l1d_cache_mpki PerThousand "L1D MPKI" "1000 * L1D_CACHE_REFILL / INST_RETIRED" [L1D_CACHE_REFILL INST_RETIRED]
    l2_cache_miss_ratio Ratio "L2 miss ratio" "L2D_CACHE_REFILL / L2D_CACHE" [L2D_CACHE_REFILL L2D_CACHE]
    l1d_tlb_miss_ratio Ratio "L1D TLB miss ratio" "L1D_TLB_REFILL / L1D_TLB" [L1D_TLB_REFILL L1D_TLB]
    l2_cache_mpki PerThousand "L2 MPKI" "1000 * L2D_CACHE_REFILL / INST_RETIRED"
    ll_cache_read_miss_ratio Ratio "LL read miss ratio" "LL_CACHE_MISS_RD / LL_CACHE_RD"
    ll_cache_read_hit_ratio Ratio "LL read hit ratio" "1 - LL_CACHE_MISS_RD / LL_CACHE_RD"
    ll_cache_read_mpki PerThousand "LL read MPKI" "1000 * LL_CACHE_MISS_RD / INST_RETIRED"
    l1i_cache_miss_ratio Ratio "L1I miss ratio" "L1I_CACHE_REFILL / L1I_CACHE"
    l1i_cache_mpki PerThousand "L1I MPKI" "1000 * L1I_CACHE_REFILL / INST_RETIRED"
    l1d_tlb_mpki PerThousand "L1D TLB MPKI" "1000 * L1D_TLB_REFILL / INST_RETIRED"
    l1i_tlb_miss_ratio Ratio "L1I TLB miss ratio" "L1I_TLB_REFILL / L1I_TLB"
    l1i_tlb_mpki PerThousand "L1I TLB MPKI" "1000 * L1I_TLB_REFILL / INST_RETIRED"
    l2_tlb_miss_ratio Ratio "L2 TLB miss ratio" "L2D_TLB_REFILL / L2D_TLB"
    l2_tlb_mpki PerThousand "L2 TLB MPKI" "1000 * L2D_TLB_REFILL / INST_RETIRED"
    dtlb_walk_ratio Ratio "data walk ratio" "DTLB_WALK / L1D_TLB"
    dtlb_mpki PerThousand "data walk MPKI" "1000 * DTLB_WALK / INST_RETIRED"
    itlb_walk_ratio Ratio "instruction walk ratio" "ITLB_WALK / L1I_TLB"
    itlb_mpki PerThousand "instruction walk MPKI" "1000 * ITLB_WALK / INST_RETIRED"
    branch_misprediction_ratio Ratio "mispredict ratio" "BR_MIS_PRED_RETIRED / BR_RETIRED"
    branch_mpki PerThousand "branch MPKI" "1000 * BR_MIS_PRED_RETIRED / INST_RETIRED"
    ipc Rate "IPC" "INST_RETIRED / CPU_CYCLES"
    retiring TopDown "retiring" ""
    frontend_bound TopDown "front-end bound" ""
    backend_bound TopDown "back-end bound" ""
    bad_speculation TopDown "bad speculation" ""
    frontend_stalled_cycles TopDown "front end stalled" "100 * STALL_FRONTEND / CPU_CYCLES"
    backend_stalled_cycles TopDown "back end stalled" "100 * STALL_BACKEND / CPU_CYCLES"
    load_percentage Mix "loads" "100 * LD_SPEC / INST_SPEC"
    store_percentage Mix "stores" "100 * ST_SPEC / INST_SPEC"
    integer_dp_percentage Mix "integer" "100 * DP_SPEC / INST_SPEC"
    scalar_fp_percentage Mix "floating point" "100 * VFP_SPEC / INST_SPEC"
    simd_percentage Mix "NEON" "100 * ASE_SPEC / INST_SPEC"
    sve_all_percentage Mix "SVE" "100 * SVE_INST_SPEC / INST_SPEC"
    crypto_percentage Mix "crypto" "100 * CRYPTO_SPEC / INST_SPEC"
    branch_percentage Mix "branches" "100 * (BR_IMMED_SPEC + BR_INDIRECT_SPEC) / INST_SPEC"
    barrier_percentage Mix "barriers" "100 * (ISB_SPEC + DSB_SPEC + DMB_SPEC) / INST_SPEC"
};
