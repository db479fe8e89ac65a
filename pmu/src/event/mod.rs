//! Events by number and name.

mod table;

use core::fmt;
pub use table::*;

/// An event number, as written to PMEVTYPER.evtCount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Event(pub u16);

impl Event {
    /// Arm's name and a short description, if it is a common event.
    pub fn info(self) -> Option<&'static EventInfo> {
        TABLE.binary_search_by_key(&self, |info| info.event).ok().map(|index| &TABLE[index])
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.info() {
            Some(info) if info.shown == Shown::ByName => f.write_str(info.name),
            _ => write!(f, "{:#04x}", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_sorted_for_binary_search() {
        assert!(TABLE.windows(2).all(|pair| pair[0].event < pair[1].event));
    }
}
