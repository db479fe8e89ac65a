//! One kernel, set up on one core: how memory and caches are prepared for each call, and the checks
//! around it. Of cores that run together, the first prepares the memory for all.

mod pages;

use super::resources::SharedResources;
use crate::hw::{
    callee::Callee,
    cpu,
    group::{GroupMember, Stopped},
    kernel_space::{self, KernelSpace, Pages},
    keys::CancelWatch,
    model,
    overflow::OverflowHandler,
    registers,
    snapshot::{Snapshot, with_snapshot},
    window::{self, Call, Returned},
};
use alloc::{format, vec::Vec};
use baremeter_firmware::measure::{
    cleaning::{Cleaning, Footprint, with_rest_of_page},
    failure::Failure,
    retake::Disturbances,
};
use baremeter_kernels::layout::{self, Span};
use baremeter_protocol::{
    caveat::Caveats,
    fault::Fault,
    geometry::Cache,
    plan::{CacheState, Plan},
    program::{Arguments, Program},
};
use pages::Tracking;

/// Addresses this far apart share a set in any L1, also in one whose shape is hidden from us.
const LARGEST_L1_WAY: u64 = 64 << 10;

/// Which call a sample counts.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Kernel,
    /// What the kernel's counts are net of.
    Baseline,
    /// A snippet's function with no copy in it.
    Bare,
    /// The kernel with no warm-up before it.
    FirstCall,
    /// The kernel after one call of it, with the caches cold again.
    SecondCall,
}

/// How the counters are set during a call.
#[derive(Clone, Copy)]
pub struct Counting {
    /// PMCR_EL0.
    pub control: u64,
    /// The counters that a kernel at EL0 may read.
    pub readable: u64,
}

/// What is known of a call besides its counts.
pub struct Called {
    pub returned: Returned,
    pub disturbances: Disturbances,
    pub has_failed_to_allocate: bool,
    /// The model could not tell all that the kernel did, so the call must be rehearsed and made again.
    pub needs_rehearsal: bool,
    /// The model has seen it use a page that no earlier call had.
    pub used_a_new_page: bool,
    /// What the model left out.
    pub caveats: Caveats,
}

pub struct KernelRunner<'a, 'b> {
    pub plan: &'a Plan,
    shared: &'a SharedResources<'b>,
    /// Its place among the cores that run together, if there are any.
    pub member: Option<GroupMember<'a>>,
    kernel: Callee,
    baseline: Callee,
    bare: Callee,
    /// On all but the first core of a group, it only finds that core's thread-local variables.
    constructors: Option<Callee>,
    setup: Option<Callee>,
    /// The lines of the test regions that a built-in uses.
    footprint: Vec<Span>,
    cleaning: Cleaning,
    /// Without one, Ctrl-C waits for the prompt like any key.
    keys: Option<CancelWatch>,
    caches: &'a [Cache],
    /// TPIDR_EL0 at the start of a sample.
    thread_pointer: u64,
    /// The type that the test regions should have.
    attribute: u8,
    tracking: Tracking,
}

/// Does `work` while no other core of the group does its own.
pub fn in_turn<T>(member: Option<GroupMember>, work: impl FnOnce() -> T) -> T {
    match member {
        Some(member) => member.in_turn(work),
        None => work(),
    }
}

impl<'a, 'b> KernelRunner<'a, 'b> {
    pub fn new(
        plan: &'a Plan,
        shared: &'a SharedResources<'b>,
        caches: &'a [Cache],
        keys: Option<CancelWatch>,
        member: Option<GroupMember<'a>>,
    ) -> Result<Self, Failure> {
        cpu::restore_translation();
        let mut memory = shared.memory.lock();
        let space = &mut *memory.space;
        let ring = plan.ring();
        let attribute = space.set_region_type(plan.memory, ring.as_ref().is_some_and(|ring| !ring.in_pages));
        let (rank, ranks) = member.map_or((0, 1), |member| (member.rank, member.ranks()));
        let mut arguments = plan.kernel.arguments(caches.first().map_or(LARGEST_L1_WAY, |l1| l1.way_size()));
        if let Program::BuiltIn(_) = plan.kernel.program {
            arguments.general[3] = rank as u64;
            arguments.general[4] = ranks as u64;
        }
        let given = |offset, arguments| {
            let callee = Callee::uploaded(shared.trust, space, offset, arguments);
            callee.ok_or_else(|| Failure::Other(format!("the upload has no instruction at offset {offset}")))
        };
        let uploaded = |offset| given(offset, arguments);
        let (kernel, baseline, spans) = match plan.kernel.program {
            _ if let Some(ring) = &ring => (Callee::ring(ring), Callee::empty(), Vec::new()),
            Program::BuiltIn(kernel) => {
                let leaves =
                    || Failure::Other(format!("{} would leave its region on this core", kernel.name));
                let (callee, footprint) = Callee::built_in(kernel.name, arguments).ok_or_else(leaves)?;
                (callee, Callee::empty(), footprint)
            }
            Program::Uploaded { entry, baseline, .. } => (uploaded(entry)?, uploaded(baseline)?, Vec::new()),
            Program::Linux { .. } => return Err(Failure::Other("a Linux program is for run".into())),
        };
        let bare = plan.bare.map_or(Ok(baseline), uploaded)?;
        let constructors = plan
            .constructors
            .map(|offset| given(offset, Arguments::starting_with(&[rank as u64, cpu::hwcap()])))
            .transpose()?;
        let setup =
            plan.setup.as_ref().filter(|_| rank == 0).map(|setup| uploaded(setup.offset)).transpose()?;
        let footprint = match plan.kernel.program {
            _ if ring.is_some() => Footprint::SelfEvicting,
            Program::BuiltIn(_) => Footprint::Known(&spans),
            Program::Uploaded { .. } | Program::Linux { .. } => Footprint::Unknown,
        };
        let every_call = Callee::common_lines(member.map(|member| member.rank));
        let cleaning = Cleaning::new(
            footprint,
            &every_call,
            |page| space.descriptors(page).into_iter(),
            caches,
            member.is_some(),
        );
        Ok(Self {
            plan,
            shared,
            member,
            kernel,
            baseline,
            bare,
            constructors,
            setup,
            cleaning,
            keys,
            footprint: spans.into_iter().map(with_rest_of_page).collect(),
            caches,
            thread_pointer: 0,
            attribute,
            tracking: Tracking::Off,
        })
    }

    pub fn is_uploaded(&self) -> bool {
        self.shared.memory.lock().snapshot.is_some()
    }

    /// It runs by itself, or is the first of its group.
    pub fn is_first(&self) -> bool {
        self.member.is_none_or(|member| member.rank == 0)
    }

    fn snapshot<T>(&self, work: impl FnOnce(&mut Snapshot, &mut KernelSpace) -> T) -> Option<T> {
        with_snapshot(&self.shared.memory, work)
    }

    /// What is done to the snapshot once for a whole group.
    fn snapshot_once(&self, work: impl FnOnce(&mut Snapshot, &mut KernelSpace)) {
        if self.is_first() {
            self.snapshot(work);
        }
    }

    /// Waits for the rest of its group, and returns whether any of them has said `yes`.
    pub fn agree(&self, yes: bool) -> Result<bool, Failure> {
        self.member.map_or(Ok(yes), |member| member.agree(yes).map_err(|Stopped| Failure::Aborted))
    }

    fn wait_for_others(&self) -> Result<(), Failure> {
        self.agree(false).map(drop)
    }

    /// Lets the kernel write where it likes, at the price of restoring all of its memory for each sample.
    pub fn stop_watching_memory(&mut self) {
        self.snapshot_once(Snapshot::stop_watching);
    }

    /// Fills in the kernel's data, with no cache holding what ran before.
    pub fn prepare(&mut self) -> Result<(), Failure> {
        let memory = &self.shared.memory;
        // A built-in reads nothing that it has not written, so it need not wait for this.
        self.snapshot_once(|_, space| space.reset());
        match self.plan.kernel.program {
            _ if let Some(ring) = self.plan.ring() => memory.lock().space.link(&ring),
            Program::BuiltIn(kernel) => {
                self.flush(self.cleaning.levels_at_first);
                if let Some(prepare) = kernel.prepare {
                    prepare(self.plan.kernel.arguments(0).general[1], memory.lock().space.big_region());
                }
            }
            Program::Uploaded { .. } | Program::Linux { .. } => {}
        }
        let is_follower = !self.is_first();
        if let Some(callee) = self.constructors.take_if(|_| is_follower) {
            registers::reset_for_sample(0);
            self.enter(Call::plain(callee))?;
            self.thread_pointer = registers::thread_pointer();
        }
        Ok(())
    }

    fn flush(&self, levels: usize) {
        let call = Call {
            spans: &self.cleaning.spans,
            sweeps: &self.caches[..levels],
            ..Call::plain(Callee::empty())
        };
        assert!(window::call(call, &self.shared.memory, None).is_ok(), "the empty kernel cannot fault");
    }

    fn call_for(&self, subject: Subject, Counting { control, readable }: Counting) -> Call<'a> {
        let is_warm = self.plan.cache == CacheState::Warm
            && !matches!(subject, Subject::FirstCall | Subject::SecondCall);
        let (callee, is_baseline) = match subject {
            Subject::Baseline => (self.baseline, true),
            Subject::Bare => (self.bare, true),
            Subject::Kernel | Subject::FirstCall | Subject::SecondCall => (self.kernel, false),
        };
        Call {
            // A warm sample's set-up runs inside the window, after the cleaning.
            setup: self.setup.filter(|_| is_warm),
            warmups: if is_warm { self.plan.warmup } else { 0 },
            el: self.plan.el,
            is_baseline,
            control,
            readable,
            member: self.member,
            ..Call::plain(callee)
        }
    }

    /// Runs what comes before the cleaning: the constructors, and a cold sample's set-up.
    fn run_first(&mut self, call: Call<'a>) -> Result<Call<'a>, Failure> {
        registers::reset_for_sample(self.thread_pointer);
        for callee in self.constructors.into_iter().chain(self.setup.filter(|_| call.setup.is_none())) {
            self.call_alone(callee, &call)?;
        }
        Ok(call)
    }

    /// Calls `callee` at the level of `like`, uncounted and with no other core.
    fn call_alone(&mut self, callee: Callee, like: &Call) -> Result<Returned, Failure> {
        self.enter(Call { el: like.el, readable: like.readable, ..Call::plain(callee) })
    }

    fn enter(&mut self, call: Call) -> Result<Returned, Failure> {
        window::call(call, &self.shared.memory, self.keys.as_mut()).map_err(|fault| self.blame(fault))
    }

    /// Takes one sample, from the same memory and the same caches as every other.
    pub fn call(&mut self, subject: Subject, counting: Counting) -> Result<Called, Failure> {
        self.call_sampled(subject, counting, None)
    }

    /// The same, with a handler for the PMU's interrupt.
    pub fn call_sampled(
        &mut self,
        subject: Subject,
        counting: Counting,
        on_overflow: Option<&mut OverflowHandler>,
    ) -> Result<Called, Failure> {
        self.snapshot_once(Snapshot::restore);
        if self.tracking == Tracking::UpToDate {
            self.tracking = Tracking::Behind;
        }
        if self.constructors.or(self.setup).is_some() {
            model::take_caveats();
        }
        let call = self.run_first(self.call_for(subject, counting))?;
        // Of all that the model leaves out of a set-up, only the time that it has read outlasts the cleaning.
        let earlier = match self.constructors.or(self.setup) {
            Some(_) => model::take_caveats() & Caveats::CLOCK,
            None => Caveats::empty(),
        };
        if subject == Subject::SecondCall {
            self.wait_for_others()?;
            self.enter(Call { control: 0, ..call })?;
            if let Some(setup) = self.setup {
                self.call_alone(setup, &call)?;
            }
        }
        self.check_memory_type()?;
        self.snapshot_once(Snapshot::clean);
        self.wait_for_others()?;
        let faults = self.faults();
        let interrupts = self.interrupts();
        model::take_caveats();
        let call = Call {
            spans: &self.cleaning.spans,
            sweeps: &self.caches[..self.cleaning.levels_each_sample],
            ..call
        };
        let (returned, ran_alone) = cpu::watch_other_cores(|| {
            window::call_sampled(call, &self.shared.memory, self.keys.as_mut(), on_overflow)
        });
        let caveats = model::take_caveats() | earlier;
        let returned = returned.map_err(|fault| self.blame(fault))?;
        self.check_memory_type()?;
        let used_a_new_page = self.take_tracked_pages();
        let needs_rehearsal = self.tracking == Tracking::Behind;
        // What disturbs one core of a group disturbs them all.
        let wrote_a_new_page = self.agree(self.faults() != faults)?;
        let has_failed_to_allocate = self.has_failed_to_allocate();
        let took_a_key = self.agree(self.interrupts() != interrupts)?;
        let disturbances = Disturbances { took_a_key, wrote_a_new_page, had_company: !ran_alone };
        Ok(Called {
            returned,
            disturbances,
            has_failed_to_allocate,
            needs_rehearsal,
            used_a_new_page,
            caveats,
        })
    }

    fn interrupts(&self) -> u32 {
        self.keys.as_ref().map_or(0, |keys| keys.interrupts)
    }

    fn faults(&self) -> u64 {
        self.snapshot(|snapshot, _| snapshot.faults).unwrap_or(0)
    }

    fn blame(&self, fault: Fault) -> Failure {
        let name = self.plan.kernel.program.name();
        let offset = fault.pc().checked_sub(self.kernel.entry());
        let place = match offset.filter(|_| fault.pc() < layout::STACK.start) {
            Some(offset) => format!("{name}+{offset:#x}"),
            None => name.into(),
        };
        Failure::Fault { fault, place, has_failed_to_allocate: self.has_failed_to_allocate() }
    }

    fn has_failed_to_allocate(&self) -> bool {
        self.snapshot(|_, space| space.has_failed_to_allocate()).unwrap_or(false)
    }

    /// With the MMU off or the wrong type nothing is cached, and 0 refills would look like a result.
    fn check_memory_type(&self) -> Result<(), Failure> {
        let wrong =
            layout::regions().find(|region| cpu::memory_attribute(region.start) != Some(self.attribute));
        wrong.map_or(Ok(()), |region| {
            let start = region.start;
            let wanted = self.plan.memory;
            Err(Failure::Other(format!("{start:#x} is not {wanted} Normal memory, by PAR_EL1 and SCTLR_EL1")))
        })
    }
}

impl Drop for KernelRunner<'_, '_> {
    /// Leaves no dirty line for another core, or another memory type, to meet.
    fn drop(&mut self) {
        cpu::restore_translation();
        kernel_space::enter();
        self.snapshot_once(Snapshot::clean);
        if self.stop_tracking() {
            self.stop_watching_memory();
        }
        self.snapshot_once(Snapshot::finish);
        if matches!(self.plan.kernel.program, Program::BuiltIn(_)) {
            let mut written = Pages::default();
            let top_of_stack = layout::stack_of(self.member.map_or(0, |member| member.rank)).end - 1;
            for address in self.footprint.iter().flat_map(|span| span.pages()).chain([top_of_stack]) {
                written.insert(address);
            }
            self.shared.memory.lock().space.note_written(written);
        }
        self.flush(self.cleaning.levels_each_sample);
    }
}
