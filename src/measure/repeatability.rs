//! Decides whether a kernel did the same work in each of its samples, from what they retired.
//!
//! Restoring its memory is not always enough. It may read the time, or a warm-up call may leave it
//! less to do, as with a sort. Its passes then do not belong together, and its values are estimates.

use alloc::{format, string::String};

/// How far the instruction counts of equal work may lie apart.
#[derive(Clone, Copy, PartialEq)]
pub enum Noise {
    None,
    /// On silicon: a thousandth. Assumed: it allows for a hypervisor's interrupts.
    Interrupts,
    /// On silicon, for cores that may wait for each other: a half. Assumed.
    Spinning,
}

pub struct Repeatability {
    noise: Noise,
    /// The fewest and the most instructions of a counted call.
    range: Option<(u64, u64)>,
    samples: usize,
    first_call: Option<u64>,
    second_call: Option<u64>,
}

impl Repeatability {
    pub fn new(noise: Noise) -> Self {
        Self { noise, range: None, samples: 0, first_call: None, second_call: None }
    }

    /// A counted call retired this many instructions.
    pub fn add_sample(&mut self, retired: u64) {
        let (fewest, most) = self.range.unwrap_or((retired, retired));
        self.range = Some((fewest.min(retired), most.max(retired)));
        self.samples += 1;
    }

    /// The call that is a warm sample's first warm-up retired this many.
    pub fn add_first_call(&mut self, retired: u64) {
        self.first_call = Some(retired);
    }

    /// The call after it retired this many, from caches as cold. Cores that wait for each other need that,
    /// since they also retire less in a warm call when their work is the same.
    pub fn add_second_call(&mut self, retired: u64) {
        self.second_call = Some(retired);
    }

    pub fn samples(&self) -> usize {
        self.samples
    }

    fn differ(&self, a: u64, b: u64) -> bool {
        let allowed = match self.noise {
            Noise::None => 0,
            Noise::Interrupts => a.max(b) / 1000,
            Noise::Spinning => a.max(b) / 2,
        };
        a.abs_diff(b) > allowed
    }

    /// Why the kernel's values are only estimates, if they are.
    pub fn doubt(&self) -> Option<String> {
        let (fewest, most) = self.range?;
        if self.noise != Noise::Spinning && self.differ(fewest, most) {
            let spread = most - fewest;
            return Some(format!(
                "the samples did different work from the same memory: some retired {spread} instructions more than others"
            ));
        }
        let later = self.second_call.unwrap_or(most);
        let first = self.first_call.filter(|&first| self.differ(first, later))?;
        let gap = first.abs_diff(later);
        let side = if first > later { "more" } else { "fewer" };
        Some(format!(
            "the first warm-up call retired {gap} instructions {side} than a later call, so the kernel changes its own work; renew its input with --setup, or use --cache cold"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn doubt(is_noisy: bool, first_call: u64, samples: &[u64]) -> Option<String> {
        let mut seen = Repeatability::new(if is_noisy { Noise::Interrupts } else { Noise::None });
        seen.add_first_call(first_call);
        for &retired in samples.iter() {
            seen.add_sample(retired);
        }
        seen.doubt()
    }

    #[test]
    fn one_instruction_is_a_difference_but_on_silicon_only_a_thousandth_is() {
        assert_eq!(doubt(false, 50_000, &[50_000; 3]), None);
        assert!(doubt(false, 50_000, &[50_000, 50_001]).is_some_and(|why| why.contains("different work")));
        assert_eq!(doubt(true, 50_010, &[50_000, 50_040]), None);
        assert!(doubt(true, 90_000, &[50_000]).is_some_and(|why| why.contains("40000 instructions more")));
    }

    #[test]
    fn cores_that_spin_on_silicon_are_doubted_only_if_a_call_has_used_half_of_its_work_up() {
        let doubt = |second_call| {
            let mut seen = Repeatability::new(Noise::Spinning);
            seen.add_first_call(9000);
            seen.add_second_call(second_call);
            seen.add_sample(10);
            seen.add_sample(5000);
            seen.doubt()
        };
        assert_eq!(doubt(6000), None);
        assert!(doubt(10).is_some_and(|why| why.contains("8990 instructions more")));
    }
}
