//! Finds each core's redistributor in a GICv3.

use super::{Memory, PATIENCE, change, read};
use alloc::{vec, vec::Vec};
use baremeter_firmware::platform::board::Cpu;
use baremeter_kernels::layout::PAGE;
use core::ops::Range;

/// A redistributor has two frames: its controls, and its core's own interrupts. A GICv4's has two more.
const FRAME: u64 = 64 << 10;
/// The halves of GICR_TYPER.
const GICR_FEATURES: u64 = 0x8;
const GICR_AFFINITY: u64 = 0xc;
const VLPIS: u32 = 1 << 1;
const LAST: u32 = 1 << 4;
const GICR_WAKER: u64 = 0x14;
const PROCESSOR_SLEEP: u32 = 1 << 1;
const CHILDREN_ASLEEP: u32 = 1 << 2;
/// Each that is looked at takes a page of the addresses for devices.
const MOST_SEARCHED: usize = 320;

/// MPIDR_EL1's four affinity fields, as GICR_TYPER packs them.
fn packed(mpidr: u64) -> u32 {
    (mpidr >> 32 << 24 | mpidr & 0xff_ffff) as u32
}

/// Secure firmware does this where there is any, and then the register ignores us.
fn wake(controls: u64) {
    change(controls + GICR_WAKER, PROCESSOR_SLEEP, 0);
    (0..PATIENCE).find(|_| read(controls + GICR_WAKER) & CHILDREN_ASLEEP == 0);
}

/// For each of the cores, the virtual address of the registers of its own interrupts.
pub fn find(
    regions: &[Range<u64>],
    stride: Option<u64>,
    cpus: &[Cpu],
    memory: &mut Memory,
) -> Vec<Option<u64>> {
    let mut found = vec![None; cpus.len()];
    let mut searched = 0;
    for region in regions {
        let mut base = region.start;
        while base.saturating_add(2 * FRAME) <= region.end
            && searched < MOST_SEARCHED
            && found.contains(&None)
        {
            searched += 1;
            let controls = memory.map_device(base, PAGE);
            let affinity = read(controls + GICR_AFFINITY);
            let core = cpus.iter().position(|cpu| packed(cpu.mpidr) == affinity);
            if let Some(core) = core.filter(|&core| found[core].is_none()) {
                wake(controls);
                found[core] = Some(memory.map_device(base + FRAME, PAGE));
            }
            let features = read(controls + GICR_FEATURES);
            if features & LAST != 0 {
                break;
            }
            let frames = if features & VLPIS == 0 { 2 } else { 4 };
            base = base.saturating_add(stride.unwrap_or(frames * FRAME));
        }
    }
    found
}
