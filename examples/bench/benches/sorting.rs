//! `baremeter run examples/bench --bench sorting`

use baremeter_bench::measure;

fn main() {
    for count in [100, 10_000] {
        // The set-up is outside `measure`, so it is not counted.
        let shuffled: Vec<u32> = (0..count).map(|index: u32| index.wrapping_mul(2_654_435_761)).collect();

        let mut numbers = shuffled.clone();
        measure(&format!("stable/{count}"), || numbers.sort());

        let mut numbers = shuffled.clone();
        measure(&format!("unstable/{count}"), || numbers.sort_unstable());
    }
}
