//! Which RAM the firmware may take.

use baremeter_kernels::layout::CHUNK;
use core::ops::Range;

/// The chunks of `ram` that touch nothing `reserved`: first those of the image's own bank from
/// the image upwards, which is where a carve-out that the tree forgot is least likely.
pub fn free_chunks<'a>(
    ram: &'a [Range<u64>],
    reserved: &'a [Range<u64>],
    image: u64,
) -> impl Iterator<Item = u64> + 'a {
    let home = ram.iter().filter(move |bank| bank.contains(&image));
    let others = ram.iter().filter(move |bank| !bank.contains(&image));
    let above = home.clone().map(move |bank| image..bank.end);
    let below = home.map(move |bank| bank.start..image);
    above
        .chain(below)
        .chain(others.cloned())
        .flat_map(|part| (part.start.div_ceil(CHUNK)..part.end / CHUNK).map(|index| index * CHUNK))
        .filter(|&chunk| !reserved.iter().any(|taken| taken.start < chunk + CHUNK && chunk < taken.end))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn chunks_start_above_the_image_and_avoid_every_reservation() {
        let ram = [101 * MIB..105 * MIB, 0..13 * MIB];
        let reserved = [0..4096, 4 * MIB..5 * MIB, 10 * MIB - 1..10 * MIB];
        let chunks: Vec<u64> = free_chunks(&ram, &reserved, 4 * MIB).map(|chunk| chunk / MIB).collect();
        assert_eq!(chunks, [6, 10, 2, 102]);
    }
}
