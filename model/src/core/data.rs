//! Counts for each piece of data that has been accessed.

use super::tally::Tally;
use crate::{
    attribution::{Datum, MAX_DATA, Object},
    memory::LINE,
    profile::Profile,
};
use baremeter_pmu::event::Event;
use foldhash::HashMap;

struct Row {
    object: Object,
    line: u64,
    read: u64,
    written: u64,
    tally: Tally,
}

#[derive(Default)]
pub struct DataCounts {
    rows: Vec<Row>,
    index: HashMap<(Object, u64), usize>,
    /// The row that is being accessed.
    current: Option<usize>,
    pub is_full: bool,
}

impl DataCounts {
    /// What follows is caused by an access to `object`. `line` is 0 unless lines are told apart.
    pub fn blame(&mut self, object: Object, line: u64) {
        self.current = self.index.get(&(object, line)).copied();
        self.is_full |= self.current.is_none() && self.rows.len() == MAX_DATA;
        if self.current.is_none() && !self.is_full {
            self.current = Some(self.rows.len());
            self.index.insert((object, line), self.rows.len());
            self.rows.push(Row { object, line, read: 0, written: 0, tally: Tally::default() });
        }
    }

    /// That access has these bytes, which lie in one line.
    pub fn mark_bytes(&mut self, address: u64, size: u64, is_store: bool) {
        let Some(row) = self.current.map(|current| &mut self.rows[current]) else { return };
        let bytes = (u64::MAX >> (LINE - size)) << (address % LINE);
        if is_store {
            row.written |= bytes;
        } else {
            row.read |= bytes;
        }
    }

    pub fn end_access(&mut self) {
        self.current = None;
    }

    #[inline(always)]
    pub fn current(&mut self) -> Option<&mut Tally> {
        Some(&mut self.rows[self.current?].tally)
    }

    pub fn all(&self, events: &[Event], core: &Profile) -> Vec<Datum> {
        let datum = |&Row { object, line, read, written, ref tally }| Datum {
            object,
            line,
            read,
            written,
            counts: tally.counts(&[], events, core),
            causes: tally.causes(),
        };
        self.rows.iter().map(datum).collect()
    }
}
