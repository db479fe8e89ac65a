//! The lines of code that need not be fetched again, since that would change nothing: those that are the
//! newest of their L1I set, in the page that the instruction TLB used last. Most loops stay among them.

use crate::{memory::LINE, profile::Level};
use baremeter_kernels::layout::PAGE;
use std::ops::Range;

pub struct FetchedLines {
    page: u64,
    /// A bit for each line of the page.
    lines: u64,
    /// No two lines of a page share a set.
    has_a_set_for_each: bool,
}

impl FetchedLines {
    pub fn new(l1i: &Level) -> Self {
        Self { page: 0, lines: 0, has_a_set_for_each: l1i.shape().way_size() >= PAGE }
    }

    /// `code` is not empty, and lies in one page.
    #[inline(always)]
    pub fn has_all(&self, code: &Range<u64>) -> bool {
        let first = code.start % PAGE / LINE;
        let last = (code.end - 1) % PAGE / LINE;
        let wanted = u64::MAX << first & u64::MAX >> (63 - last);
        code.start / PAGE == self.page && wanted & !self.lines == 0
    }

    pub fn add(&mut self, address: u64) {
        if address / PAGE != self.page || !self.has_a_set_for_each {
            self.page = address / PAGE;
            self.lines = 0;
        }
        self.lines |= 1 << (address % PAGE / LINE);
    }

    pub fn forget(&mut self) {
        self.lines = 0;
    }
}
