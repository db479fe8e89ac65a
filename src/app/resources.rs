//! What the boot core lends to whichever cores run a kernel.

use crate::hw::{
    callee::TrustInUploads,
    kernel_space::KernelSpace,
    snapshot::{KernelMemory, SharedMemory, Snapshot},
};
use baremeter_protocol::{plan::Plan, process::Report};

pub struct Resources {
    pub space: KernelSpace,
    pub trust: TrustInUploads,
    pub is_under_kvm: bool,
    /// Of the last Linux program.
    pub report: Report,
}

/// The same for the length of one measurement, in a form that its cores can share.
pub struct SharedResources<'a> {
    pub memory: SharedMemory<'a>,
    pub trust: TrustInUploads,
}

impl Resources {
    pub fn share<'a>(&mut self, plans: impl IntoIterator<Item = &'a Plan>) -> SharedResources<'_> {
        let snapshot = plans.into_iter().any(Plan::has_upload).then(Snapshot::default);
        let memory = SharedMemory::new(KernelMemory { space: &mut self.space, snapshot });
        SharedResources { memory, trust: self.trust }
    }
}
