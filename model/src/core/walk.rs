//! Walks the guest's stage 1 tables, for the physical address and memory type of an access.
//! It checks no permissions: the emulator has already let the access through.

use crate::memory::Ram;

/// The `asid` of a mapping that every address space shares.
pub const GLOBAL: u32 = u32::MAX;
/// The bits of a virtual address that take part in translation; the top byte may be a tag.
pub const UNTAGGED: u64 = (1 << 56) - 1;
const OUTPUT: u64 = (1 << 48) - 1;

tock_registers::register_bitfields! {u64,
    SCTLR_EL1 [M OFFSET(0) NUMBITS(1) [], C OFFSET(2) NUMBITS(1) []],
    TCR_EL1 [
        T0SZ OFFSET(0) NUMBITS(6) [],
        TG0 OFFSET(14) NUMBITS(2) [],
        T1SZ OFFSET(16) NUMBITS(6) [],
        A1 OFFSET(22) NUMBITS(1) [],
        TG1 OFFSET(30) NUMBITS(2) [],
        AS OFFSET(36) NUMBITS(1) [],
    ],
    DESCRIPTOR [AttrIndx OFFSET(2) NUMBITS(3) [], nG OFFSET(11) NUMBITS(1) []],
}

/// A page or block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Page {
    /// It holds the addresses with `address & mask == start`.
    pub start: u64,
    pub mask: u64,
    pub physical: u64,
    pub asid: u32,
    pub cacheable: bool,
}

impl Page {
    /// Holds no address.
    pub const NONE: Self = Self { start: 1, mask: 0, physical: 0, asid: GLOBAL, cacheable: false };

    #[inline(always)]
    pub fn holds(&self, address: u64, asid: u32) -> bool {
        address & self.mask == self.start && (self.asid == GLOBAL || self.asid == asid)
    }

    /// It has 4 KiB.
    pub fn is_smallest(&self) -> bool {
        self.mask & 1 << 12 != 0
    }

    #[inline(always)]
    pub fn physical(&self, address: u64) -> u64 {
        self.physical | address & !self.mask & UNTAGGED
    }

    /// The physical address, if the memory is cacheable.
    #[inline(always)]
    pub fn cached(&self, address: u64) -> Option<u64> {
        self.cacheable.then_some(self.physical(address))
    }
}

/// The registers that control translation at EL1 and EL0.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Regime {
    pub sctlr: u64,
    pub tcr: u64,
    pub mair: u64,
    pub ttbr: [u64; 2],
}

impl Regime {
    pub fn is_on(&self) -> bool {
        SCTLR_EL1::M.is_set(self.sctlr)
    }

    pub fn asid(&self) -> u32 {
        let width = if TCR_EL1::AS.is_set(self.tcr) { 0xffff } else { 0xff };
        (self.ttbr[TCR_EL1::A1.read(self.tcr) as usize] >> 48) as u32 & width
    }

    /// Only memory that is write-back both inner and outer is cached, and only with SCTLR_EL1.C.
    fn is_cacheable(&self, descriptor: u64) -> bool {
        let attribute = self.mair >> (8 * DESCRIPTOR::AttrIndx.read(descriptor));
        let write_back = |half: u64| half & 4 != 0 && half & 0xf != 4;
        SCTLR_EL1::C.is_set(self.sctlr) && write_back(attribute) && write_back(attribute >> 4)
    }

    /// Calls `read` with the address of each descriptor on the way.
    pub fn walk(&self, ram: &dyn Ram, address: u64, mut read: impl FnMut(u64)) -> Option<Page> {
        let upper = address as usize >> 55 & 1;
        // The bits of a page's offset for each value of TGn, and the bits that TnSZ leaves out.
        let (granule, unused) = match upper {
            0 => ([12, 16, 14, 12][TCR_EL1::TG0.read(self.tcr) as usize], TCR_EL1::T0SZ.read(self.tcr)),
            _ => ([12, 14, 12, 16][TCR_EL1::TG1.read(self.tcr) as usize], TCR_EL1::T1SZ.read(self.tcr)),
        };
        let stride = granule - 3;
        let mut top = (64 - unused).clamp(granule + 1, 52);
        let mut table = self.ttbr[upper] & OUTPUT & !1;
        loop {
            let shift = granule + (top - granule - 1) / stride * stride;
            let at = table + 8 * ((address & ((1 << top) - 1)) >> shift);
            let descriptor = ram.word(at)?;
            read(at);
            match descriptor & 3 {
                3 if shift > granule => {
                    table = descriptor & OUTPUT & !0 << granule;
                    top = shift;
                }
                1 | 3 => {
                    let mask = !0 << shift & UNTAGGED;
                    let asid = if DESCRIPTOR::nG.is_set(descriptor) { self.asid() } else { GLOBAL };
                    let start = address & mask;
                    let physical = descriptor & OUTPUT & mask;
                    return Some(Page {
                        start,
                        mask,
                        physical,
                        asid,
                        cacheable: self.is_cacheable(descriptor),
                    });
                }
                _ => return None,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Ram for &[(u64, u64)] {
        fn word(&self, address: u64) -> Option<u64> {
            Some(self.iter().find(|word| word.0 == address).map_or(0, |word| word.1))
        }
    }

    fn translate(tcr: u64, words: &[(u64, u64)], address: u64) -> Option<Option<u64>> {
        let regime = Regime { sctlr: 5, tcr, mair: 0xbb_44_ff, ttbr: [0x1_0000, 0x2_0000] };
        regime.walk(&words, address, |_| {}).map(|page| page.cached(address))
    }

    #[test]
    fn a_39_bit_space_starts_at_level_1_and_takes_blocks() {
        let words = [(0x1_0008, 0x8000_0001), (0x1_0010, 0x8000_0005), (0x1_0018, 0x8000_0009)];
        assert_eq!(translate(25, &words, 0x4012_3456), Some(Some(0x8012_3456)));
        assert_eq!(translate(25, &words, 0x8000_0000), Some(None), "non-cacheable");
        assert_eq!(translate(25, &words, 0xc000_0000), Some(None), "write-through");
        assert_eq!(translate(25, &words, 0), None);
    }

    #[test]
    fn the_upper_half_has_its_own_granule() {
        // 42 bits of 64 KiB pages: index 0x1fff at level 2, then index 2 at level 3.
        let words = [(0x2_0000 + 8 * 0x1fff, 0x3_0003), (0x3_0010, 0x5555_0003)];
        assert_eq!(translate(3 << 30 | 22 << 16, &words, 0xffff_ffff_e002_1234), Some(Some(0x5555_1234)));
    }
}
