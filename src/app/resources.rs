//! What the boot core lends to whichever cores run a kernel.

use crate::hw::{
    callee::TrustInUploads,
    kernel_space::KernelSpace,
    snapshot::{KernelMemory, SharedMemory, Snapshot},
};
use baremeter_firmware::protocol::{plan::Plan, wire::entry::ModelSetup};

pub struct Resources {
    pub space: KernelSpace,
    pub trust: TrustInUploads,
    pub is_modelled: bool,
    pub is_under_kvm: bool,
    pub model: Option<ModelSetup>,
}

/// The same for the length of one measurement, in a form that its cores can share.
pub struct Stage<'a> {
    pub memory: SharedMemory<'a>,
    pub trust: TrustInUploads,
    pub model: Option<&'a ModelSetup>,
}

impl Resources {
    pub fn stage<'a>(&mut self, plans: impl IntoIterator<Item = &'a Plan>) -> Stage<'_> {
        let snapshot = plans.into_iter().any(Plan::has_upload).then(Snapshot::default);
        let memory = SharedMemory::new(KernelMemory { space: &mut self.space, snapshot });
        Stage { memory, trust: self.trust, model: self.model.as_ref() }
    }
}
