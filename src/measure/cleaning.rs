//! What is taken out of the caches before a sample. It is the same on silicon and on the model.
//!
//! Cleaning by address reaches every cache, also those outside the core, so it is how a kernel's own lines
//! go. Sweeping by set and way is slow, and only clears other lines out of their way.

use alloc::vec::Vec;
use baremeter_kernels::layout::{self, PAGE, Span};
use baremeter_protocol::geometry::Cache;

/// What is known of the lines that a kernel uses.
#[derive(Clone, Copy, PartialEq)]
pub enum Footprint<'a> {
    /// A built-in kernel uses just these.
    Known(&'a [Span]),
    /// An uploaded one's are found in its rehearsal, and are cleaned with its snapshot.
    Unknown,
    /// A ring is measured once its laps have pushed out all else.
    SelfEvicting,
}

#[derive(Debug, PartialEq)]
pub struct Cleaning {
    /// Cleaned and invalidated by address.
    pub spans: Vec<Span>,
    /// So many caches, from L1 on, are swept before each sample.
    pub levels_each_sample: usize,
    /// So many are swept before the first sample.
    pub levels_at_first: usize,
}

/// The span, and the rest of its last page, into which a prefetcher runs on.
pub fn with_rest_of_page(span: Span) -> Span {
    if span.stride >= PAGE || span.count == 0 {
        return span;
    }
    let last = span.start + (span.count - 1) * span.stride;
    Span::covering(span.start..(last + 1).next_multiple_of(PAGE))
}

/// The most lines that the spans may put in one set of a cache.
fn most_in_one_set(spans: &[Span], cache: Cache) -> u64 {
    let way = cache.way_size();
    spans.iter().map(|span| (span.count * span.stride.min(way)).div_ceil(way)).sum()
}

impl Cleaning {
    /// `every_call` are the lines that any kernel uses, such as its stack's. `descriptors` gives the addresses
    /// that a walk for a page reads.
    pub fn new<Walk: Iterator<Item = u64>>(
        footprint: Footprint,
        every_call: &[Span],
        descriptors: impl Fn(u64) -> Walk,
        caches: &[Cache],
        has_company: bool,
    ) -> Self {
        let mut spans: Vec<Span> = match footprint {
            Footprint::Known(spans) => spans.iter().copied().map(with_rest_of_page).collect(),
            Footprint::Unknown | Footprint::SelfEvicting => Vec::new(),
        };
        // Other lines in the outer caches matter only once the kernel's own compete with them.
        let overfills_a_set = caches.iter().skip(1).any(|&cache| most_in_one_set(&spans, cache) > cache.ways);
        let needs_every_level = footprint == Footprint::Unknown || overfills_a_set || has_company;
        spans.extend(every_call);
        let mut tables = Vec::new();
        for descriptor in spans.iter().flat_map(|span| span.pages()).flat_map(descriptors) {
            layout::add_line(&mut tables, descriptor);
        }
        spans.extend(tables);
        let levels_at_first = if footprint == Footprint::SelfEvicting { 0 } else { caches.len() };
        let levels_each_sample = if needs_every_level { levels_at_first } else { levels_at_first.min(1) };
        Self { spans, levels_each_sample, levels_at_first }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use baremeter_kernels::layout::REGION;

    /// L2's ways have 64 KiB.
    const CACHES: [Cache; 2] =
        [Cache { size: 32 << 10, ways: 4, line: 64 }, Cache { size: 512 << 10, ways: 8, line: 64 }];
    const STACK: Span = Span { start: 0x1fff_ffc0, count: 1, stride: 64 };
    const TABLE: u64 = 0xffff_0000_0000_0000;

    /// With one level of page tables, of eight bytes for each page.
    fn cleaning(footprint: Footprint, has_company: bool) -> Cleaning {
        let descriptors = |page: u64| core::iter::once(TABLE + page / PAGE * 8);
        Cleaning::new(footprint, &[STACK], descriptors, &CACHES, has_company)
    }

    #[test]
    fn a_kernels_lines_go_with_the_rest_of_their_page_its_stack_and_their_descriptors() {
        let three_lines = Span { start: REGION, count: 3, stride: 64 };
        let descriptor_line =
            |address: u64| Span { start: TABLE + address / PAGE / 8 * 64, count: 1, stride: 64 };
        assert_eq!(
            cleaning(Footprint::Known(&[three_lines]), false).spans,
            [Span { count: 64, ..three_lines }, STACK, descriptor_line(REGION), descriptor_line(STACK.start)]
        );
    }

    #[test]
    fn l2_is_swept_only_where_other_lines_could_take_a_kernels_place_in_it() {
        let in_one_set = |count| [Span { start: REGION, count, stride: 64 << 10 }];
        let levels = |footprint, has_company| cleaning(footprint, has_company).levels_each_sample;
        let [fitting, overfilling] = [8, 9].map(in_one_set);
        assert_eq!(levels(Footprint::Known(&fitting), false), 1);
        assert_eq!(levels(Footprint::Known(&overfilling), false), 2);
        assert_eq!(levels(Footprint::Known(&fitting), true), 2);
        assert_eq!(levels(Footprint::Unknown, false), 2);
    }

    #[test]
    fn a_ring_needs_no_sweep() {
        let ring = cleaning(Footprint::SelfEvicting, false);
        assert_eq!([ring.levels_at_first, ring.levels_each_sample], [0, 0]);
    }
}
