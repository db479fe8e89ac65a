//! Holds the coherent caches to the textbook MSI protocol, written a second time in the plainest way:
//! each core looks straight into the others' caches, and there is no directory.

use super::*;
use crate::profile::Profile;
use proptest::prelude::*;

#[derive(Clone, Copy, Debug)]
enum Step {
    Load,
    Store,
    Clean,
    CleanAndInvalidate,
}

/// A core's refills, its write-backs to make room, its other write-backs, and its lines invalidated.
type Counts = [u64; 4];

/// One set for each core, from the oldest line to the newest, with whether each is modified.
struct Reference {
    caches: Vec<Vec<(Line, bool)>>,
    counts: Vec<Counts>,
}

const WAYS: usize = 4;

impl Reference {
    fn snoop(&mut self, core: usize, line: Line, invalidate: bool) {
        let Some(at) = self.caches[core].iter().position(|held| held.0 == line) else { return };
        self.counts[core][2] += u64::from(std::mem::take(&mut self.caches[core][at].1));
        if invalidate {
            self.caches[core].remove(at);
            self.counts[core][3] += 1;
        }
    }

    fn take(&mut self, core: usize, step: Step, line: Line) {
        let is_maintenance = matches!(step, Step::Clean | Step::CleanAndInvalidate);
        for other in (0..self.caches.len()).filter(|&other| is_maintenance || other != core) {
            self.snoop(other, line, matches!(step, Step::Store | Step::CleanAndInvalidate));
        }
        if is_maintenance {
            return;
        }
        let cache = &mut self.caches[core];
        let counts = &mut self.counts[core];
        let old = cache.iter().position(|held| held.0 == line).map(|at| cache.remove(at));
        counts[0] += u64::from(old.is_none());
        cache.push((line, matches!(step, Step::Store) || old.is_some_and(|old| old.1)));
        if cache.len() > WAYS {
            counts[1] += u64::from(cache.remove(0).1);
        }
    }
}

fn add(counts: &mut Counts, events: CacheEvents) {
    let kinds = [CacheEvent::L1dVictim, CacheEvent::L1dCleaned, CacheEvent::L1dInvalidated];
    for (count, kind) in counts[1..].iter_mut().zip(kinds) {
        *count += events.indices().filter(|&index| index == kind as usize).count() as u64;
    }
}

/// Plays the steps on the model, and calls `after_each` with its caches. A core obeys its snoops only when it must.
fn play(
    file: &str,
    cores: usize,
    steps: &[(usize, Step, Line)],
    mut after_each: impl FnMut(&mut [PrivateCaches]),
) -> Vec<Counts> {
    const NO_RAM: &[(u64, u64)] = &[];
    let config = Config { cores, ..Config::new(Profile::from_file("test", file).unwrap()) };
    let shared = SharedSide::new(&config, &NO_RAM);
    let mut all: Vec<_> = (0..cores).map(|core| PrivateCaches::new(&config, &shared, core)).collect();
    let mut counts = vec![Counts::default(); cores];
    for &(core, step, line) in steps {
        let caches = &mut all[core % cores];
        let counts = &mut counts[core % cores];
        let address = u64::from(line) * LINE;
        caches.obey_snoops(|events| add(counts, events));
        let mut clean = |invalidate| AccessResult {
            served: Served::L1,
            events: caches.maintain_line(line, Maintenance { invalidate, to_memory: true }),
        };
        let result = match step {
            Step::Clean => clean(false),
            Step::CleanAndInvalidate => clean(true),
            Step::Load => caches.access::<false>(address, 8),
            Step::Store => caches.access::<true>(address, 8),
        };
        counts[0] += u64::from(result.served != Served::L1);
        add(counts, result.events);
        after_each(&mut all);
    }
    for (caches, counts) in all.iter_mut().zip(&mut counts) {
        caches.obey_snoops(|events| add(counts, events));
    }
    counts
}

fn steps(lines: Line) -> impl Strategy<Value = Vec<(usize, Step, Line)>> {
    let step = prop_oneof![5 => Just(Step::Load), 4 => Just(Step::Store), 1 => Just(Step::Clean), 1 => Just(Step::CleanAndInvalidate)];
    prop::collection::vec((0..8usize, step, 0..lines), 0..600)
}

proptest! {
    #![proptest_config(crate::seeded(150))]

    #[test]
    fn every_core_counts_as_the_reference_does(cores in 2..=8usize, steps in steps(9), inclusion in "inclusive|victim") {
        let mut reference = Reference { caches: vec![Vec::new(); cores], counts: vec![Counts::default(); cores] };
        for &(core, step, line) in &steps {
            reference.take(core % cores, step, line);
        }
        let file = format!(
            "l1d = {{ size = 256, ways = {WAYS}, replacement = 'lru' }}\nl2 = {{ size = '4K', inclusion = '{inclusion}' }}\n\
             prefetcher = {{ loads = 'none', stores = 'none' }}"
        );
        prop_assert_eq!(play(&file, cores, &steps, |_| {}), reference.counts);
    }

    #[test]
    fn a_dirty_line_is_in_no_other_cores_caches(
        cores in 2..=8usize, steps in steps(24), inclusion in "inclusive|victim", fills in "none|l1|l2", l3 in "0|'1K'",
    ) {
        let file = format!(
            "l1d = {{ size = 256, ways = 2 }}\nl2 = {{ size = 512, ways = 2, inclusion = '{inclusion}' }}\n\
             l3 = {{ size = {l3}, ways = 4 }}\nprefetcher = {{ loads = '{fills}', stores = '{fills}', training = 2 }}"
        );
        play(&file, cores, &steps, |all| {
            for caches in all.iter_mut() {
                caches.obey_snoops(drop);
            }
            for line in 0..24 {
                let copies = |caches: &PrivateCaches| [&caches.l1d, &caches.l2.own].map(|cache| cache.is_dirty(line));
                let holders: Vec<_> = all.iter().map(copies).filter(|copies| *copies != [None; 2]).collect();
                assert!(holders.len() == 1 || !holders.as_flattened().contains(&Some(true)), "line {line}: {holders:?}");
            }
        });
    }
}
