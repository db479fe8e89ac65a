//! The values of Arm's metrics in a result. A test holds the formulas to Arm's telemetry files.

use crate::{expression::Expression, log::Measurement};
use baremeter_pmu::{cpu::Midr, event::Event};
use baremeter_protocol::{
    event::{TopDown, number_of},
    metric::{Kind, METRICS, Metric},
    reading::Status,
};
use std::cell::RefCell;

/// One of the four shares. `width` is that of a modelled core from a file, which has no erratum.
fn top_down(key: &str, method: TopDown, width: Option<u8>) -> String {
    // The slots in a cycle, and the cycles of bad speculation that each side's stalls include.
    let (slots, in_front, in_back) = match method {
        TopDown::EarlyN2 => (5, "BR_MIS_PRED", "3 * BR_MIS_PRED"),
        TopDown::N2AndV2 { slots } => (slots, "BR_MIS_PRED", "3 * BR_MIS_PRED"),
        TopDown::V1 => (8, "4 * BR_MIS_PRED", "0"),
        TopDown::N3AndV3 { slots } => (slots, "STALL_FRONTEND_FLUSH", "0"),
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
    format!("100 * ({share})")
}

pub struct Value {
    pub value: f64,
    /// One of its events is.
    pub is_estimated: bool,
}

fn formula_on(metric: &Metric, core: Midr, width: Option<u8>) -> Option<String> {
    let is_n3 = core.known().is_some_and(|cpu| cpu.name == "neoverse-n3");
    match metric.key {
        _ if metric.formula.is_empty() => Some(top_down(metric.key, TopDown::of(core)?, width)),
        "branch_percentage" if is_n3 => Some("100 * PC_WRITE_SPEC / INST_SPEC".into()),
        "integer_dp_percentage" if is_n3 => Some("100 * (DP_SPEC - DSB_SPEC) / INST_SPEC".into()),
        _ => Some(metric.formula.into()),
    }
}

/// What has to be counted for it on any core, as words for `-e`.
pub fn events(metric: &Metric) -> Vec<String> {
    if metric.formula.is_empty() {
        return vec![TopDown::GROUP.into()];
    }
    let mut words: Vec<String> = parse(metric.formula).names().iter().map(ToString::to_string).collect();
    if metric.kind == Kind::Mix {
        words.push("@mix".into()); // It has what Neoverse N3's own formulas need.
    }
    words
}

/// Its value in a result, or why it has none.
pub fn value(metric: &Metric, result: &Measurement) -> Result<Value, String> {
    let formula = formula_on(metric, result.midr, result.modelled_width);
    let formula = formula.ok_or_else(|| format!("Arm gives no formula for it on {}", result.midr))?;
    let used = RefCell::new(Vec::new());
    let count = |&event: &Event| {
        used.borrow_mut().extend(result.reading(event));
        result.count(event)
    };
    let value = parse(&formula).evaluate(&count).map_err(|undefined| undefined.explain(&formula))?;
    let used = used.into_inner();
    let passes: Vec<_> = used.iter().filter_map(|reading| Some(reading.summary().ok()?.pass)).collect();
    if let Some([numerator, denominator]) = metric.in_one_pass
        && (passes[0] != passes[1] || result.count(denominator)? < 0.0)
    {
        return Err(format!("it needs {numerator} and {denominator} counted in one pass"));
    }
    Ok(Value { value, is_estimated: used.iter().any(|reading| reading.status() == Status::Estimated) })
}

fn parse(formula: &str) -> Expression<Event> {
    Expression::parse(formula, number_of).expect("the formulas are valid")
}

/// The metrics that a result has.
pub fn of(result: &Measurement) -> impl Iterator<Item = (&'static Metric, Value)> {
    // Most results have few of the events, and a log may have many results.
    let has = |name: &str| {
        result
            .readings
            .iter()
            .any(|(key, _)| key.on(result.midr).and_then(Event::info).is_some_and(|info| info.name == name))
    };
    let may_have = move |metric: &&Metric| {
        has(metric.formula.rsplit(' ').next().filter(|divisor| !divisor.is_empty()).unwrap_or("CPU_CYCLES"))
    };
    METRICS.iter().filter(may_have).filter_map(|metric| Some((metric, value(metric, result).ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::Value as Json;

    #[test]
    #[ignore = "needs BAREMETER_DATA"]
    fn every_metric_has_arms_formula_on_every_core_with_data() {
        let folder = std::path::PathBuf::from(std::env::var("BAREMETER_DATA").unwrap()).join("arm-pmu-data");
        let mut checked = std::collections::BTreeSet::new();
        let mut random = fastrand::Rng::with_seed(1);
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
                let ours = formula_on(metric, core, None);
                let arms = file["metrics"][metric.key]["formula"].as_str();
                assert!(
                    metric.kind != Kind::TopDown || ours.is_some() == arms.is_some(),
                    "{} on {name}",
                    metric.key
                );
                let Some(arms) = arms else { continue };
                // Two formulas that agree on random counts are the same.
                let seed = random.u64(..);
                let ours = ours.unwrap();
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
