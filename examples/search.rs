//! A binary search over 1 MiB of the test region. The file is a module of a `no_std` crate.

/// Takes the left half each time, whatever it finds, so it makes 17 loads.
///
/// # Safety
/// `region` is the test region, which baremeter passes to every kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn search(region: *const u64) -> u64 {
    let (mut length, mut seen) = (1 << 17, 0);
    while length > 1 {
        length /= 2;
        // SAFETY: the region has 64 MiB.
        seen ^= unsafe { region.add(length).read_volatile() };
    }
    seen
}
