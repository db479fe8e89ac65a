//! What the window may call. Code at EL1 can do anything, so each way to get a [`Callee`] has a
//! reason why that code leaves the harness's memory alone.

use super::{
    generated::{self, INLINE_ENTRY},
    kernel_space::{KernelSpace, built_in_code},
};
use alloc::vec::Vec;
use baremeter_kernels::{
    self, Kernel,
    layout::{self, LINE, MAX_RANKS, REGION, Span},
    ring::Ring,
};
use baremeter_pmu::driver::Counter;
use baremeter_protocol::program::Arguments;

/// Stands for the promise that uploaded code is as much a part of this program as our own.
#[derive(Clone, Copy)]
pub struct TrustInUploads(());

impl TrustInUploads {
    /// # Safety
    /// Whoever can upload a kernel answers for what it does to the machine.
    pub(super) unsafe fn new() -> Self {
        Self(())
    }
}

/// A function in the kernels' half, with its arguments.
#[derive(Clone, Copy)]
pub struct Callee {
    pub(super) entry: u64,
    pub(super) arguments: Arguments,
    pub(super) inline: Option<u32>,
}

/// Where kernels see a function of the `.kernels` section.
fn in_kernel_space(address: usize) -> u64 {
    address as u64 - symbol!("__kernels_start") + layout::BUILT_IN
}

impl Callee {
    /// The kernel that only returns.
    pub fn empty() -> Self {
        Self {
            entry: in_kernel_space(baremeter_kernels::empty::code as *const () as usize),
            arguments: Arguments::default(),
            inline: None,
        }
    }

    /// One `mrs` of this counter.
    pub fn reading(counter: Counter) -> Self {
        Self { entry: INLINE_ENTRY, inline: Some(counter.read_instruction()), ..Self::empty() }
    }

    /// A built-in kernel and the lines that it touches, unless those would leave the test regions.
    pub fn built_in(name: &str, given: Arguments) -> Option<(Self, Vec<Span>)> {
        let arguments = given.general;
        let is_valid = |kernel: &&Kernel| {
            kernel.parameters.iter().zip(&arguments[1..]).all(|(own, &value)| own.check(value).is_ok())
        };
        let kernel = Kernel::find(name).filter(is_valid).filter(|_| arguments[3] < MAX_RANKS as u64)?;
        let footprint = (kernel.footprint)(arguments[1], arguments[2]);
        let stays = arguments[0] == REGION && footprint.iter().all(|span| span.is_in_a_region());
        stays.then(|| {
            (Self { entry: in_kernel_space(kernel.address()), arguments: given, inline: None }, footprint)
        })
    }

    /// The kernel that follows a ring. It only loads, so a wrong pointer would at worst be a fault.
    pub fn ring(ring: &Ring) -> Self {
        let entry = in_kernel_space(baremeter_kernels::ring::code as *const () as usize);
        Self { entry, arguments: Arguments::starting_with(&[ring.start(), ring.steps()]), inline: None }
    }

    /// The function at `offset` in the upload, if there is an instruction there.
    pub fn uploaded(
        _: TrustInUploads,
        space: &KernelSpace,
        offset: u32,
        arguments: Arguments,
    ) -> Option<Self> {
        let entry = layout::CODE + u64::from(offset);
        (offset.is_multiple_of(4) && space.code().contains(&entry)).then_some(Self {
            entry,
            arguments,
            inline: None,
        })
    }

    pub fn entry(&self) -> u64 {
        self.entry
    }

    /// The lines that every call uses: the top of the stack, and our own code in the kernels' half.
    /// `rank` is the core's, if it runs together with others.
    pub fn common_lines(rank: Option<usize>) -> [Span; 3] {
        let top = layout::stack_of(rank.unwrap_or(0)).end;
        let generated_end = rank.map_or(INLINE_ENTRY + LINE, |rank| generated::copy_for(rank).end);
        [top - LINE..top, built_in_code(), layout::GENERATED..generated_end].map(Span::covering)
    }
}
