//! The L1D's replacement policy: visits one set's lines in orders on which the policies disagree, and
//! keeps the policy that predicts every count.

use super::{Prober, with_laps};
use anyhow::Result;
use baremeter_kernels::ring::{MAX_VISITS, Ring};
use baremeter_model::{OneSet, profile::Replacement};
use baremeter_pmu::event::L1D_CACHE_REFILL;
use fastrand::Rng;
use std::ops::RangeInclusive;

const ORDERS_TO_TRY: usize = 120;
/// How far a measured share of misses may be from the predicted one.
const TOLERANCE: f64 = 0.02;

/// The share of the visits that miss. It may depend on what the set held before, so this is a range.
fn predict(policy: Replacement, ways: u8, order: &[u8], random: &mut Rng) -> RangeInclusive<f64> {
    // Enough for a cycle of several laps to average out; for random replacement, a long run.
    let (starts, laps) = if policy == Replacement::Random { (1, 8192 / order.len()) } else { (12, 60) };
    let mut share = |_| {
        let mut set = OneSet::new(ways.into(), policy);
        for _ in 0..4 * ways {
            set.visit(random.u8(..3 * ways));
        }
        let mut lap = || order.iter().filter(|&&line| !set.visit(line)).count();
        for _ in 0..2 * ways {
            lap();
        }
        (0..laps).map(|_| lap()).sum::<usize>() as f64 / (laps * order.len()) as f64
    };
    let shares: Vec<f64> = (0..starts).map(&mut share).collect();
    shares.iter().copied().fold(1.0, f64::min)..=shares.iter().copied().fold(0.0, f64::max)
}

/// One line more than the set holds, with some of them again soon after, which is what sets the policies
/// apart. Then other lines, which always miss, so that each lap starts from much the same state.
fn random_order(ways: u8, random: &mut Rng) -> Vec<u8> {
    let mut order: Vec<u8> = (0..=ways).collect();
    random.shuffle(&mut order);
    for _ in 0..random.usize(1..=2 * order.len()) {
        let line = *random.choice(&order).expect("there are lines");
        if order.iter().filter(|&&other| other == line).count() < MAX_VISITS {
            order.insert(random.usize(..order.len()), line);
        }
    }
    order.extend(ways + 1..2 * ways);
    order
}

struct Experiment {
    order: Vec<u8>,
    /// For each policy.
    predictions: Vec<RangeInclusive<f64>>,
}

impl Experiment {
    /// How well it tells two policies apart. A range counts against it, as it may be wider than we saw.
    fn merit(&self, one: usize, other: usize) -> f64 {
        let one = &self.predictions[one];
        let other = &self.predictions[other];
        let spread: f64 = self.predictions.iter().map(|range| range.end() - range.start()).sum();
        (one.start() - other.end()).max(other.start() - one.end()) - 4.0 * spread
    }
}

impl Prober<'_> {
    pub(super) fn find_policy(&mut self) -> Result<()> {
        const WHAT: &str = "the L1D's replacement";
        self.meter.announce("L1D replacement");
        let Some((size, ways)) = self.found.levels[0].size.zip(self.found.levels[0].ways) else {
            self.cannot_tell(WHAT, "that needs its ways");
            return Ok(());
        };
        // With one way all policies are the same, and with two a tree is LRU. Only a power of two has a tree.
        let mut policies = vec![Replacement::Lru];
        policies.extend([Replacement::Fifo, Replacement::Random].into_iter().filter(|_| ways > 1));
        policies.extend((ways > 2 && ways.is_power_of_two()).then_some(Replacement::PseudoLru));
        let mut random = Rng::with_seed(1);
        let ways = ways as u8;
        let invent = |_| {
            let order = random_order(ways, &mut random);
            let predictions =
                policies.iter().map(|&policy| predict(policy, ways, &order, &mut random)).collect();
            Experiment { order, predictions }
        };
        let experiments: Vec<Experiment> = (0..ORDERS_TO_TRY).map(invent).collect();
        let mut is_possible = vec![true; policies.len()];
        for (one, other) in (0..policies.len()).flat_map(|one| (0..one).map(move |other| (one, other))) {
            let best = experiments.iter().max_by(|a, b| a.merit(one, other).total_cmp(&b.merit(one, other)));
            let Experiment { order, predictions } = best.expect("there are experiments");
            let slots = (2 * ways).into();
            let stride = size / u64::from(ways);
            let ring = with_laps(Ring { slots, stride, order: order.clone(), ..Ring::default() });
            let share = self.meter.rates(&ring, 1, &[L1D_CACHE_REFILL])?[0].unwrap_or(f64::NAN);
            for (is_possible, predicted) in is_possible.iter_mut().zip(predictions) {
                *is_possible &=
                    (predicted.start() - TOLERANCE..=predicted.end() + TOLERANCE).contains(&share);
            }
        }
        let mut left = policies.iter().zip(is_possible).filter(|(_, is_possible)| *is_possible);
        match (left.next(), left.next()) {
            (Some((&policy, _)), None) => self.found.levels[0].replacement = Some(policy),
            _ => self.cannot_tell(WHAT, "its counts do not single out one of lru, plru, fifo and random"),
        }
        Ok(())
    }
}
