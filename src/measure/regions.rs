//! Adds up a program's counts: for its whole run, for each region that it marks, or for one function.
//!
//! The counters are read whenever a region starts or stops, and what they show goes to each region that was
//! open. The instructions that cause those readings are counted too, so each region notes how many it has had.

use alloc::{format, string::String, vec, vec::Vec};
use baremeter_protocol::{
    caveat::Caveats,
    name::free_form_label,
    process::{MAX_REGIONS, Regions},
    wire::CRC32,
};

/// So many regions may be open at once, counting each level of a recursion.
const MAX_DEPTH: usize = 16 << 10;
/// So much of a region's name tells it from others.
pub const MAX_REGION_NAME: usize = 256;

/// What the counters have shown for a part of a run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts {
    /// For each counter of the pass; `None` if it has wrapped.
    pub values: Vec<Option<u64>>,
    pub caveats: Caveats,
}

impl Counts {
    fn add(&mut self, more: &Self) {
        for (sum, &value) in self.values.iter_mut().zip(&more.values) {
            *sum = sum.zip(value).and_then(|(sum, value)| sum.checked_add(value));
        }
        self.caveats |= more.caveats;
    }
}

/// The ways in which counting interrupts a program.
#[derive(Clone, Copy, PartialEq)]
pub enum Interruption {
    Breakpoint,
    Mark,
    /// An instruction that the firmware carries out for the program, and which therefore does not retire.
    Emulation,
}

impl Interruption {
    pub const ALL: [Self; 3] = [Self::Breakpoint, Self::Mark, Self::Emulation];
}

#[derive(Clone, Debug, PartialEq)]
pub struct Region {
    pub name: Vec<u8>,
    /// How often it was started while it was not open already.
    pub calls: u64,
    pub counts: Counts,
    /// By [`Interruption`], how many are in its counts.
    pub interruptions: [u64; 3],
}

impl Region {
    fn new(name: &[u8], counters: usize) -> Self {
        let counts = Counts { values: vec![Some(0); counters], caveats: Caveats::empty() };
        Self { name: name.into(), calls: 0, counts, interruptions: [0; 3] }
    }
}

pub struct RegionCounter {
    /// It stands for the program until a region starts.
    whole: Region,
    all: Vec<Region>,
    /// The indices of those that have started and not stopped, from the outermost.
    nesting: Vec<u8>,
    open: Regions,
}

impl RegionCounter {
    pub fn new(counters: usize) -> Self {
        Self { whole: Region::new(b"", counters), all: Vec::new(), nesting: Vec::new(), open: 0 }
    }

    pub fn open(&self) -> Regions {
        self.open
    }

    fn open_regions(&mut self) -> impl Iterator<Item = &mut Region> {
        let open = self.open;
        let marked = self.all.iter_mut().enumerate().filter(move |(index, _)| open >> index & 1 == 1);
        marked.map(|(_, region)| region).chain([&mut self.whole])
    }

    /// What the counters have shown since a region last started or stopped.
    pub fn add(&mut self, counts: &Counts) {
        for region in self.open_regions() {
            region.counts.add(counts);
        }
    }

    pub fn note(&mut self, interruption: Interruption) {
        for region in self.open_regions() {
            region.interruptions[interruption as usize] += 1;
        }
    }

    /// An error continues a sentence that starts with the program's name.
    pub fn start(&mut self, name: &[u8]) -> Result<(), String> {
        let index = self.all.iter().position(|region| region.name == name).unwrap_or(self.all.len());
        if index == MAX_REGIONS {
            return Err(format!("it marks more than {MAX_REGIONS} regions"));
        }
        if self.nesting.len() == MAX_DEPTH {
            return Err(format!("it has started {MAX_DEPTH} regions without stopping one"));
        }
        if index == self.all.len() {
            self.all.push(Region::new(name, self.whole.counts.values.len()));
        }
        self.all[index].calls += u64::from(self.open >> index & 1 == 0);
        self.nesting.push(index as u8);
        self.open |= 1 << index;
        Ok(())
    }

    /// Stops the region that started last.
    pub fn stop(&mut self) -> Result<(), String> {
        let index = self.nesting.pop().ok_or("it stops a region, and none has started")?;
        if !self.nesting.contains(&index) {
            self.open &= !(1 << index);
        }
        Ok(())
    }

    pub fn has_regions(&self) -> bool {
        !self.all.is_empty()
    }

    /// The regions in the order in which they first started, or else the whole run.
    pub fn finish(self) -> Vec<Region> {
        if self.all.is_empty() { vec![self.whole] } else { self.all }
    }
}

/// The name of each region's result, after `prefix`. Those that would be the same end in a checksum.
pub fn result_names(prefix: &str, regions: &[Region]) -> Vec<String> {
    let whole = |region: &Region| format!("{prefix}{}", String::from_utf8_lossy(&region.name));
    let labels: Vec<String> = regions.iter().map(|region| free_form_label(&whole(region), "")).collect();
    let name = |(region, label): (&Region, &String)| {
        let is_shared = labels.iter().filter(|other| *other == label).count() > 1;
        if is_shared && *label != whole(region) {
            free_form_label(label, &format!(".{:08x}", CRC32.checksum(&region.name)))
        } else {
            label.clone()
        }
    };
    regions.iter().zip(&labels).map(name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counted(counter: &mut RegionCounter, value: Option<u64>) {
        counter.add(&Counts { values: vec![value], caveats: Caveats::empty() });
    }

    #[test]
    fn a_region_has_what_is_nested_in_it_and_its_own_recursion_once() {
        let mut counter = RegionCounter::new(1);
        // A counter that wraps outside every region spoils none.
        counted(&mut counter, None);
        for (name, value) in [("outer", 1), ("inner", 10), ("outer", 100)] {
            counter.start(name.as_bytes()).unwrap();
            counted(&mut counter, Some(value));
        }
        for value in [1000, 10_000, 100_000] {
            counter.stop().unwrap();
            counted(&mut counter, Some(value));
        }
        assert!(counter.stop().is_err());
        let found: Vec<_> =
            counter.finish().iter().map(|region| (region.calls, region.counts.values[0])).collect();
        assert_eq!(found, [(1, Some(11_111)), (1, Some(1110))]);
    }

    #[test]
    fn names_that_a_log_cannot_hold_stay_apart() {
        let regions = ["sort/1000", "a b", "a_b", "=1+1"].map(|name| Region::new(name.as_bytes(), 0));
        let names = result_names("", &regions);
        assert_eq!([&names[0], &names[2], &names[3]], ["sort/1000", "a_b", "_1_1"]);
        assert!(names[1].starts_with("a_b."));
    }
}
