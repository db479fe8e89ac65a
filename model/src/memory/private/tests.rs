//! Cases of one core's caches, worked out by hand.

use super::*;
use crate::profile::Profile;

/// The caches of the core that a file describes.
fn caches(file: &str) -> PrivateCaches<'static> {
    const NO_RAM: &[(u64, u64)] = &[];
    let config = Config { prefetch: false, ..Config::new(Profile::from_file("test", file).unwrap()) };
    PrivateCaches::new(&config, Box::leak(Box::new(SharedSide::new(&config, &NO_RAM))), 0)
}

fn access<const IS_STORE: bool>(caches: &mut PrivateCaches, address: u64) -> AccessResult {
    caches.access::<IS_STORE>(address, 8)
}

#[test]
fn whole_lines_start_streaming_and_single_words_never_do() {
    let refills_and_l2_writes = |step| {
        let mut caches = caches("base = 'cortex-a53'");
        let addresses = (0x10000..0x10000 + 10 * LINE).step_by(step);
        let results: Vec<_> = addresses.map(|address| access::<true>(&mut caches, address)).collect();
        let written = CacheEvents::from(CacheEvent::L2Write) + CacheEvent::L2Allocation;
        let refills = results.iter().filter(|result| result.served == Served::Memory).count();
        [refills, results.iter().filter(|result| result.events == written).count()]
    };
    assert_eq!([8, 64].map(refills_and_l2_writes), [[4, 6], [10, 0]]);
}

#[test]
fn an_inclusive_l2_that_must_evict_takes_the_line_from_l1d_too() {
    let mut caches = caches("l1d = { size = 128, ways = 2 }\nl2 = { size = 128, ways = 1 }");
    let events = [1, 2, 3].map(|line| access::<true>(&mut caches, line * LINE).events);
    assert_eq!(
        events,
        [
            CacheEvents::NONE,
            CacheEvents::NONE,
            CacheEvents::from(CacheEvent::L1dCleaned) + CacheEvent::L2Victim
        ]
    );
}

#[test]
fn an_l3_serves_what_l2_has_lost_and_writes_back_what_it_loses_itself() {
    let mut caches =
        caches("l1d = { size = 64, ways = 1 }\nl2 = { size = 64, ways = 1 }\nl3 = { size = 128, ways = 2 }");
    assert_eq!(access::<true>(&mut caches, LINE).served, Served::Memory);
    let written = CacheEvents::from(CacheEvent::L1dCleaned) + CacheEvent::L2Victim + CacheEvent::L3Write;
    assert_eq!(
        access::<false>(&mut caches, 2 * LINE),
        AccessResult { served: Served::Memory, events: written }
    );
    let results = [1, 3, 4].map(|line| access::<false>(&mut caches, line * LINE));
    let evicts_line_1 = AccessResult { served: Served::Memory, events: CacheEvent::L3WriteBack.into() };
    assert_eq!(results, [Served::L3.into(), Served::Memory.into(), evicts_line_1]);
}

#[test]
fn a_victim_l2_gets_a_line_only_when_l1d_drops_it() {
    let mut caches = caches("base = 'cortex-a53'");
    assert_eq!(access::<false>(&mut caches, 5 * LINE).served, Served::Memory);
    assert!(!caches.l2.contains(caches.design.l2, 5));
    assert!((1..64).all(|way| access::<false>(&mut caches, (5 + 128 * way) * LINE).served == Served::Memory));
    assert_eq!(access::<false>(&mut caches, 5 * LINE).served, Served::L2);
}
