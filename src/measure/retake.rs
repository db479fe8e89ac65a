//! When a sample is taken again, because the harness itself has added to its counts.

/// Tries at a sample with no other core in it. QEMU's turns get ever shorter as one of its timers
/// comes due, so several in a row may fail.
const TRIES_TO_RUN_ALONE: usize = 12;
/// Tries at a sample that writes no page for the first time.
const TRIES_TO_FIND_PAGES: usize = 3;

/// What happened during a sample besides its kernel.
#[derive(Clone, Copy, Default)]
pub struct Disturbances {
    /// A key was typed, and taking that in was counted too.
    pub took_a_key: bool,
    /// The kernel wrote a page that no earlier call had, and the fault on that was counted too.
    pub wrote_a_new_page: bool,
    /// Another core ran, on an emulator that counts its instructions with ours.
    pub had_company: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Keep,
    /// It will not get to run alone, so its counts are in doubt.
    KeepWithCompany,
    Retake,
    /// It writes other pages each time, so it must be allowed to write all of them without a fault.
    RetakeUnwatched,
}

/// The tries at one sample so far.
#[derive(Default)]
pub struct Tries {
    with_new_pages: usize,
    with_company: usize,
}

impl Tries {
    pub fn after(&mut self, sample: Disturbances) -> Next {
        // The console takes only so many keys during a command, so this ends by itself.
        if sample.took_a_key {
            return Next::Retake;
        }
        self.with_new_pages += usize::from(sample.wrote_a_new_page);
        self.with_company += usize::from(sample.had_company);
        match (sample.wrote_a_new_page, sample.had_company) {
            (true, _) if self.with_new_pages == TRIES_TO_FIND_PAGES => Next::RetakeUnwatched,
            (false, true) if self.with_company >= TRIES_TO_RUN_ALONE => Next::KeepWithCompany,
            (false, false) => Next::Keep,
            _ => Next::Retake,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUIET: Disturbances =
        Disturbances { took_a_key: false, wrote_a_new_page: false, had_company: false };
    const KEY: Disturbances = Disturbances { took_a_key: true, ..QUIET };
    const NEW_PAGE: Disturbances = Disturbances { wrote_a_new_page: true, ..QUIET };
    const COMPANY: Disturbances = Disturbances { had_company: true, ..QUIET };

    fn decisions<const N: usize>(samples: [Disturbances; N]) -> [Next; N] {
        let mut tries = Tries::default();
        samples.map(|sample| tries.after(sample))
    }

    #[test]
    fn only_a_sample_that_nothing_disturbed_is_kept() {
        assert_eq!(
            decisions([KEY, NEW_PAGE, COMPANY, QUIET]),
            [Next::Retake, Next::Retake, Next::Retake, Next::Keep]
        );
    }

    #[test]
    fn a_kernel_that_keeps_finding_new_pages_is_no_longer_watched() {
        assert_eq!(decisions([NEW_PAGE; 3]), [Next::Retake, Next::Retake, Next::RetakeUnwatched]);
    }

    #[test]
    fn a_sample_that_never_runs_alone_is_kept_in_doubt_unless_it_also_faulted() {
        let mut samples = [COMPANY; 13];
        assert_eq!(decisions(samples)[10..12], [Next::Retake, Next::KeepWithCompany]);
        samples[11].wrote_a_new_page = true;
        assert_eq!(decisions(samples)[11..], [Next::Retake, Next::KeepWithCompany]);
    }

    #[test]
    fn a_key_uses_up_no_try() {
        let typed_too = Disturbances { took_a_key: true, ..NEW_PAGE };
        assert_eq!(decisions([typed_too, typed_too, NEW_PAGE]), [Next::Retake; 3]);
    }
}
