//! Arm's metrics, under the names that its telemetry files give them. A test holds the formulas to those files.

use crate::{expression::Expression, log::Measurement};
use baremeter_firmware::{measure::metric::METRICS as IN_ONE_PASS, protocol::reading::Status};
use baremeter_pmu::{
    cpu::Midr,
    event::{Event, TopDown},
};
use std::cell::RefCell;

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
    formula: &'static str,
}

macro_rules! metrics {
    ($($key:ident $kind:ident $title:literal $formula:literal)+) => {
        &[$(Metric { key: stringify!($key), title: $title, kind: Kind::$kind, formula: $formula }),+]
    };
}

pub const METRICS: &[Metric] = metrics! {
    l1d_cache_miss_ratio Ratio "L1D miss ratio" "L1D_CACHE_REFILL / L1D_CACHE"
    l1d_cache_mpki PerThousand "L1D MPKI" "1000 * L1D_CACHE_REFILL / INST_RETIRED"
    l2_cache_miss_ratio Ratio "L2 miss ratio" "L2D_CACHE_REFILL / L2D_CACHE"
    l1d_tlb_miss_ratio Ratio "L1D TLB miss ratio" "L1D_TLB_REFILL / L1D_TLB"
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

/// One of the four shares. `width` is that of a modelled core from a file, which has no erratum.
fn top_down(key: &str, method: TopDown, width: Option<u8>) -> Option<String> {
    // The slots in a cycle, and the cycles of bad speculation that each side's stalls include.
    let (slots, in_front, in_back) = match method {
        TopDown::EarlyN2 => (5, "BR_MIS_PRED", "3 * BR_MIS_PRED"),
        TopDown::N2AndV2 { slots } => (slots, "BR_MIS_PRED", "3 * BR_MIS_PRED"),
        TopDown::V1 => (8, "4 * BR_MIS_PRED", "0"),
        TopDown::N3AndV3 { slots } => (slots, "STALL_FRONTEND_FLUSH", "0"),
        _ => return None,
    };
    let too_many = if method == TopDown::EarlyN2 && width.is_none() { "CPU_CYCLES" } else { "0" };
    let all = format!("({} * CPU_CYCLES)", width.unwrap_or(slots));
    let used = format!("(1 - (STALL_SLOT - {too_many}) / {all})");
    let share = match key {
        "retiring" => format!("{used} * OP_RETIRED / OP_SPEC"),
        "frontend_bound" => format!("(STALL_SLOT_FRONTEND - {too_many}) / {all} - {in_front} / CPU_CYCLES"),
        "backend_bound" => format!("STALL_SLOT_BACKEND / {all} - {in_back} / CPU_CYCLES"),
        _ => format!("{used} * (1 - OP_RETIRED / OP_SPEC) + ({in_front} + {in_back}) / CPU_CYCLES"),
    };
    Some(format!("100 * ({share})"))
}

pub struct Value {
    pub value: f64,
    /// One of its events is.
    pub is_estimated: bool,
}

impl Metric {
    fn formula(&self, core: Midr, width: Option<u8>) -> Option<String> {
        let is_n3 = core.known().is_some_and(|cpu| cpu.name == "neoverse-n3");
        match self.key {
            _ if self.formula.is_empty() => top_down(self.key, TopDown::of(core)?, width),
            "branch_percentage" if is_n3 => Some("100 * PC_WRITE_SPEC / INST_SPEC".into()),
            "integer_dp_percentage" if is_n3 => Some("100 * (DP_SPEC - DSB_SPEC) / INST_SPEC".into()),
            _ => Some(self.formula.into()),
        }
    }

    /// What has to be counted for it on any core, as words for `-e`.
    pub fn events(&self) -> Vec<String> {
        if self.formula.is_empty() {
            return vec![TopDown::GROUP.into()];
        }
        let mut words: Vec<String> = parse(self.formula).names().iter().map(ToString::to_string).collect();
        if self.kind == Kind::Mix {
            words.push("@mix".into()); // It has what Neoverse N3's own formulas need.
        }
        words
    }

    /// Its value in a result, or why it has none.
    pub fn of(&self, result: &Measurement) -> Result<Value, String> {
        let formula = self.formula(result.midr, result.modelled_width);
        let formula = formula.ok_or_else(|| format!("Arm gives no formula for it on {}", result.midr))?;
        let used = RefCell::new(Vec::new());
        let count = |&event: &Event| {
            used.borrow_mut().extend(result.reading(event));
            result.count(event)
        };
        let value = parse(&formula).evaluate(&count).map_err(|undefined| undefined.explain(&formula))?;
        let used = used.into_inner();
        let passes: Vec<_> = used.iter().filter_map(|reading| Some(reading.summary().ok()?.pass)).collect();
        if let Some(pair) = IN_ONE_PASS.iter().find(|pair| pair.key == self.key)
            && (passes[0] != passes[1] || result.count(pair.denominator)? < 0.0)
        {
            return Err(format!("it needs {} and {} counted in one pass", pair.numerator, pair.denominator));
        }
        Ok(Value { value, is_estimated: used.iter().any(|reading| reading.status() == Status::Estimated) })
    }
}

fn parse(formula: &str) -> Expression<Event> {
    Expression::parse(formula, str::parse).expect("the formulas are valid")
}

/// The metrics that a result has.
pub fn of(result: &Measurement) -> impl Iterator<Item = (&'static Metric, Value)> {
    // Most results have few of the events, and a log may have many results.
    let has = |name: &str| {
        result.readings.iter().any(|(key, _)| {
            key.on(result.midr).and_then(Event::common_info).is_some_and(|info| info.name == name)
        })
    };
    let may_have = move |metric: &&Metric| {
        has(metric.formula.rsplit(' ').next().filter(|divisor| !divisor.is_empty()).unwrap_or("CPU_CYCLES"))
    };
    METRICS.iter().filter(may_have).filter_map(|metric| Some((metric, metric.of(result).ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::Value as Json;

    #[test]
    #[ignore = "needs BAREMETER_DATA"]
    fn every_metric_has_arms_formula_on_every_core_with_data() {
        let folder = std::path::PathBuf::from(std::env::var("BAREMETER_DATA").unwrap()).join("arm-pmu-data");
        let (mut checked, mut random) = (std::collections::BTreeSet::new(), fastrand::Rng::with_seed(1));
        for name in ["n1", "n2-r0p0", "n2", "n3", "v1", "v2", "v3"] {
            let file = std::fs::read(folder.join(format!("telemetry-neoverse-{name}.json"))).unwrap();
            let file: Json = serde_json::from_slice(&file).unwrap();
            let field = |key: &str| {
                let text = file["product_configuration"][key].as_str().unwrap();
                u32::from_str_radix(text.trim_start_matches("0x"), 16).unwrap()
            };
            let core = Midr(
                field("implementer") << 24
                    | field("major_revision") << 20
                    | field("part_num") << 4
                    | field("minor_revision"),
            );
            for metric in METRICS {
                let (ours, arms) =
                    (metric.formula(core, None), file["metrics"][metric.key]["formula"].as_str());
                assert!(
                    metric.kind != Kind::TopDown || ours.is_some() == arms.is_some(),
                    "{} on {name}",
                    metric.key
                );
                let Some(arms) = arms else { continue };
                // Two formulas that agree on random counts are the same.
                let (seed, ours) = (random.u64(..), ours.unwrap());
                let count = |event: &Event| {
                    let is_in_group = !metric.formula.is_empty() || TopDown::events(core).contains(event);
                    assert!(is_in_group, "@topdown lacks {event} on {name}");
                    Ok(fastrand::Rng::with_seed(seed ^ u64::from(event.0)).f64() * 1000.0 + 1.0)
                };
                let [ours, arms] = [&*ours, arms].map(|formula| parse(formula).evaluate(&count).unwrap());
                assert!(
                    (ours - arms).abs() < 1e-9 * arms.abs(),
                    "{} on {name}: {ours}, not {arms}",
                    metric.key
                );
                checked.insert(metric.key);
            }
        }
        assert_eq!(checked.len(), METRICS.len());
    }
}
