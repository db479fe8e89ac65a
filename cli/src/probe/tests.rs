//! `probe` on a simulated core whose samples are noisy. The simulation shares no code with the model.

use super::*;
use baremeter_kernels::layout::REGION;
use baremeter_pmu::event::*;
use fastrand::Rng;

#[derive(Clone, Copy, Debug)]
struct Figures {
    size: u64,
    ways: u64,
    replacement: Replacement,
    latency: u64,
}

/// For each way of each set: its line, and when it was filled and when last used.
struct Cache {
    figures: Figures,
    line: u64,
    is_hashed: bool,
    ways: Vec<(u64, u64, u64)>,
}

impl Cache {
    fn new(figures: Figures, line: u64) -> Self {
        Self { figures, line, is_hashed: false, ways: vec![(0, 0, 0); (figures.size / line) as usize] }
    }

    fn hits(&mut self, address: u64, now: u64, random: &mut Rng) -> bool {
        let line = address / self.line;
        let ways = self.figures.ways as usize;
        let sets = (self.ways.len() / ways) as u64;
        let index = if self.is_hashed { line ^ (line / sets) ^ (line / sets / 3 * 41) } else { line } % sets;
        let set = &mut self.ways[index as usize * ways..][..ways];
        if let Some(way) = set.iter_mut().find(|way| way.0 == line) {
            way.2 = now;
            return true;
        }
        let oldest =
            |time: fn(&(u64, u64, u64)) -> u64| (0..ways).min_by_key(|&way| time(&set[way])).unwrap();
        let victim = match self.figures.replacement {
            Replacement::Lru => oldest(|way| way.2),
            Replacement::Fifo => oldest(|way| way.1),
            Replacement::Random => random.usize(..ways),
            // Into the half that does not hold the latest use, again and again.
            Replacement::PseudoLru => (0..ways.ilog2()).rev().fold(0, |first, bits| {
                let latest = |start: usize| set[start..][..1 << bits].iter().map(|way| way.2).max();
                if latest(first) > latest(first + (1 << bits)) { first + (1 << bits) } else { first }
            }),
        };
        set[victim] = (line, now, now);
        false
    }
}

const MEMORY_LATENCY: u64 = 250;

struct Noisy {
    caches: Vec<Cache>,
    tlb: Cache,
    random: Rng,
    now: u64,
    counts_l3: bool,
}

impl Noisy {
    fn new(levels: &[Figures], line: u64, tlb_entries: u64) -> Self {
        let tlb = Figures {
            size: tlb_entries * PAGE,
            ways: tlb_entries,
            replacement: Replacement::Lru,
            latency: 0,
        };
        let caches = levels.iter().map(|&figures| Cache::new(figures, line)).collect();
        Self {
            caches,
            tlb: Cache::new(tlb, PAGE),
            random: Rng::with_seed(7),
            now: 0,
            counts_l3: levels.len() > 2,
        }
    }
}

impl Meter for Noisy {
    fn rates(&mut self, ring: &Ring, warmups: u16, events: &[Event]) -> Result<Vec<Option<f64>>> {
        ring.check()?;
        let mut region = vec![0; ring.extent() as usize / 8];
        ring.link(&mut region);
        let mut refills = [0; 3];
        let mut tlb_refills = 0;
        let mut cycles = 0;
        let mut at = ring.start();
        for _call in 0..=warmups {
            refills = [0; 3];
            tlb_refills = 0;
            cycles = 0;
            for _ in 0..ring.steps() {
                self.now += 1;
                tlb_refills += u64::from(ring.in_pages && !self.tlb.hits(at, self.now, &mut self.random));
                let level =
                    self.caches.iter_mut().position(|cache| cache.hits(at, self.now, &mut self.random));
                for count in refills[..level.unwrap_or(3)].iter_mut() {
                    *count += 1;
                }
                cycles += level.map_or(MEMORY_LATENCY, |level| self.caches[level].figures.latency);
                at = region[(at - REGION) as usize / 8];
            }
        }
        let mut rate = |event: &Event| {
            let (count, stray) = match *event {
                L1D_CACHE_REFILL => (refills[0], 20.0),
                L2D_CACHE_REFILL => (refills[1], 20.0),
                L3D_CACHE_REFILL => (Some(refills[2]).filter(|_| self.counts_l3)?, 20.0),
                L1D_TLB_REFILL => (tlb_refills, 20.0),
                _ => (cycles, 3000.0),
            };
            // Each sample is off by up to half a percent and has strays. One in five is far too high.
            let mut noise = || self.random.f64();
            let mut samples = [1.0, 1.0, 1.0, 1.0, 3.0].map(|outlier| {
                (count as f64 * (0.995 + 0.01 * noise()) + stray * (1.25 * noise() - 0.25)) * outlier
            });
            samples.sort_by(f64::total_cmp);
            Some(samples[2] / ring.steps() as f64)
        };
        Ok(events.iter().map(&mut rate).collect())
    }
}

/// Each level at least doubles.
fn random_levels(random: &mut Rng) -> Vec<Figures> {
    let mut levels: Vec<Figures> = Vec::new();
    for latencies in [2..6, 8..25, 30..80].into_iter().take(random.usize(2..=3)) {
        let ways = *random.choice(&[1, 2, 3, 4, 4, 5, 6, 8, 8, 12, 16]).unwrap();
        let least = levels.last().map_or(4 << 10, |inner| 2 * inner.size);
        let size = (0..).map(|bits| (ways * LINE) << bits).find(|&size| size >= least).unwrap();
        let replacement = match random.u8(..4) {
            0 => Replacement::Fifo,
            1 => Replacement::Random,
            2 if ways.is_power_of_two() && ways > 2 => Replacement::PseudoLru,
            _ => Replacement::Lru,
        };
        levels.push(Figures { size, ways, replacement, latency: random.u64(latencies) });
    }
    levels
}

#[test]
fn a_random_core_is_recovered_through_noise() {
    recover_random_cores(0..1);
}

#[test]
#[ignore = "takes a minute"]
fn twenty_random_cores_are_recovered_through_noise_at_length() {
    recover_random_cores(1..21);
}

fn recover_random_cores(seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let mut random = Rng::with_seed(seed);
        let levels = random_levels(&mut random);
        let tlb_entries = random.u64(4..=64);
        let found = probe(&mut Noisy::new(&levels, LINE, tlb_entries)).unwrap();
        let context = format!("seed {seed}: {levels:?}\n{found:#?}");
        assert_eq!((found.line, found.tlb_entries), (Some(LINE), Some(tlb_entries)), "{context}");
        assert_eq!(found.has_l3, Some(levels.len() == 3), "{context}");
        assert!(
            levels[0].ways == 1 || found.levels[0].replacement == Some(levels[0].replacement),
            "{context}"
        );
        for (real, found) in levels.iter().zip(found.levels) {
            assert_eq!((found.size, found.ways), (Some(real.size), Some(real.ways)), "{context}");
            assert!((found.latency.unwrap() - real.latency as f64).abs() <= 1.0, "{context}");
        }
    }
}

const fn lru(kib: u64, ways: u64, latency: u64) -> Figures {
    Figures { size: kib << 10, ways, replacement: Replacement::Lru, latency }
}

#[test]
fn other_line_sizes_are_found() {
    for line in [32, 128] {
        let found = probe(&mut Noisy::new(&[lru(8, 4, 3), lru(64, 8, 12)], line, 8)).unwrap();
        assert_eq!(
            (found.line, found.levels[0].size, found.levels[0].ways),
            (Some(line), Some(8 << 10), Some(4))
        );
    }
}

#[test]
fn a_hashed_index_and_an_l3_with_no_events_are_not_guessed_at() {
    let mut core = Noisy::new(&[lru(8, 4, 3), lru(64, 8, 12), lru(512, 16, 40)], LINE, 8);
    core.caches[1].is_hashed = true;
    core.counts_l3 = false;
    let found = probe(&mut core).unwrap();
    assert!(found.levels[1].ways.is_none_or(|ways| ways == 8), "{found:#?}");
    assert_eq!((found.has_l3, found.levels[2]), (Some(true), Level::default()));
    assert!(found.notes.iter().any(|note| note.starts_with("could not tell the L3's figures")));
}
