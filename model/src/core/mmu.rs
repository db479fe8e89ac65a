//! Translation through the TLBs and the page tables. Like the caches, it returns what happened.

use super::{
    Purpose,
    tlb::{Invalidation, Level1, Level2},
    walk::Regime,
};
use crate::{memory::Ram, profile::Profile};

/// Where a translation was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    /// Or it needed none, with the MMU off.
    InL1Tlb,
    InL2Tlb,
    ByWalk,
}

impl Found {
    pub const COUNT: usize = Self::ByWalk as usize + 1;
}

pub struct Mmu<'a> {
    ram: &'a dyn Ram,
    regime: Regime,
    asid: u32,
    data: Level1,
    instructions: Level1,
    shared: Level2,
}

impl<'a> Mmu<'a> {
    pub fn new(profile: &Profile, ram: &'a dyn Ram) -> Self {
        let data = Level1::new(profile.dtlb.entries as usize);
        let instructions = Level1::new(profile.itlb.entries as usize);
        Self {
            ram,
            regime: Regime::default(),
            asid: 0,
            data,
            instructions,
            shared: Level2::new(profile.l2_tlb.entries as usize, profile.l2_tlb.ways as usize),
        }
    }

    pub fn regime(&self) -> Regime {
        self.regime
    }

    pub fn set_regime(&mut self, regime: Regime) {
        // Entries hold the memory type, which all but the TTBRs can change.
        if (Regime { ttbr: regime.ttbr, ..self.regime }) != regime {
            self.invalidate(Invalidation::All);
        }
        self.data.switch_space();
        self.instructions.switch_space();
        self.regime = regime;
        self.asid = regime.asid();
    }

    /// The physical address, if `address` is cacheable and the L1 TLB finds it at once.
    #[inline(always)]
    pub fn hit(&mut self, address: u64, purpose: Purpose) -> Option<u64> {
        if purpose == Purpose::Fetch { &mut self.instructions } else { &mut self.data }
            .hit(address, self.asid)
    }

    /// The physical address, if the memory is cacheable. A walk calls `read` for each descriptor.
    #[inline(always)]
    pub fn translate(
        &mut self,
        address: u64,
        purpose: Purpose,
        read: impl FnMut(u64),
    ) -> (Option<u64>, Found) {
        let mut found = Found::InL1Tlb;
        if !self.regime.is_on() {
            // Without the MMU, data is Device memory and instructions are still cached.
            return ((purpose == Purpose::Fetch).then_some(address), found);
        }
        let tlb = if purpose == Purpose::Fetch { &mut self.instructions } else { &mut self.data };
        let page = tlb.find(address, self.asid, || {
            found = Found::InL2Tlb;
            self.shared.find(address, self.asid, || {
                found = Found::ByWalk;
                self.regime.walk(self.ram, address, read)
            })
        });
        (page.and_then(|page| page.cached(address)), found)
    }

    /// The physical address for maintenance, which reaches any memory type and counts nothing.
    pub fn locate(&self, address: u64) -> Option<u64> {
        if !self.regime.is_on() {
            return Some(address);
        }
        self.regime.walk(self.ram, address, |_| {}).map(|page| page.physical(address))
    }

    pub fn invalidate(&mut self, what: Invalidation) {
        self.data.invalidate(what);
        self.instructions.invalidate(what);
        self.shared.invalidate(what);
    }
}
