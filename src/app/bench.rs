//! One kernel, set up on one core: how memory and caches are prepared for each call, and the checks
//! around it. Of cores that run together, the first prepares the memory for all.

use super::{failure::Failure, resources::Stage};
use crate::hw::{
    callee::Callee,
    cpu,
    group::{Seat, Stopped},
    kernel_space::{self, KernelSpace, Pages},
    keys::Watch,
    registers, shortcut,
    snapshot::{Snapshot, with_snapshot},
    window::{self, Call, Returned},
};
use alloc::{format, string::String, vec::Vec};
use baremeter_firmware::{
    measure::{caveat::Caveat, label::Label, outcome::ALLOCATION_NOTE},
    platform::{
        fault::Fault,
        geometry::Cache,
        layout::{self, Span},
    },
    protocol::{
        plan::Plan,
        request::{Arguments, CacheState, Program},
    },
};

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
    /// No other core ran during it.
    pub ran_alone: bool,
    /// It wrote a page that no earlier call had, and the fault on that was counted too.
    pub wrote_a_new_page: bool,
    /// A key was typed during it, and taking that in was counted too.
    pub took_a_key: bool,
    pub has_failed_to_allocate: bool,
    /// The `Caveat::bit`s of what the model left out.
    pub caveats: u64,
}

pub struct Bench<'a, 'b> {
    pub plan: &'a Plan,
    stage: &'a Stage<'b>,
    /// Its place among the cores that run together, if there are any.
    pub seat: Option<Seat<'a>>,
    kernel: Callee,
    baseline: Callee,
    bare: Callee,
    /// On all but the first core of a group, it only finds that core's thread-local variables.
    constructors: Option<Callee>,
    setup: Option<Callee>,
    /// The lines of the test regions that a built-in uses.
    footprint: Vec<Span>,
    /// The lines that we know it to use, and the descriptors that map them. The snapshot finds the rest.
    spans: Vec<Span>,
    /// Without one, Ctrl-C waits for the prompt like any key.
    keys: Option<Watch>,
    /// The caches that are emptied by set and way before and after the measurement, and how many of
    /// them before each sample too.
    caches: &'a [Cache],
    levels_to_sweep: usize,
    /// TPIDR_EL0 at the start of a sample.
    thread_pointer: u64,
    /// The type that the test regions should have.
    attribute: u8,
}

/// Does `work` while no other core of the group does its own.
pub fn in_turn<T>(seat: Option<Seat>, work: impl FnOnce() -> T) -> T {
    match seat {
        Some(seat) => seat.in_turn(work),
        None => work(),
    }
}

/// A prefetcher runs on past a stream's last line, as far as the end of its page.
fn reach_end_of_page(span: &mut Span) {
    if span.stride < layout::PAGE && span.count > 0 {
        let last = span.start + (span.count - 1) * span.stride;
        *span = Span::covering(span.start..(last + 1).next_multiple_of(layout::PAGE));
    }
}

/// The most lines that the spans may put in one set of a cache.
fn most_in_one_set(spans: &[Span], cache: Cache) -> u64 {
    let way = cache.way_size();
    spans.iter().map(|span| (span.count * span.stride.min(way)).div_ceil(way)).sum()
}

impl<'a, 'b> Bench<'a, 'b> {
    pub fn new(
        plan: &'a Plan,
        stage: &'a Stage<'b>,
        caches: &'a [Cache],
        keys: Option<Watch>,
        seat: Option<Seat<'a>>,
    ) -> Result<Self, Failure> {
        cpu::restore_translation();
        let mut memory = stage.memory.lock();
        let (request, space) = (&plan.request, &mut *memory.space);
        let attribute =
            space.set_region_type(request.memory, plan.ring.as_ref().is_some_and(|ring| !ring.in_pages));
        let (rank, ranks) = seat.map_or((0, 1), |seat| (seat.rank, seat.ranks()));
        let mut arguments = request.arguments(caches.first().map_or(LARGEST_L1_WAY, |l1| l1.way_size()));
        if let Program::BuiltIn(_) = request.program {
            arguments.general[3] = rank as u64;
            arguments.general[4] = ranks as u64;
        }
        let given = |offset, arguments| {
            let callee = Callee::uploaded(stage.trust, space, offset, arguments);
            callee.ok_or_else(|| Failure::Other(format!("the upload has no instruction at offset {offset}")))
        };
        let uploaded = |offset| given(offset, arguments);
        let (kernel, baseline, mut spans) = match request.program {
            _ if let Some(ring) = &plan.ring => (Callee::ring(ring), Callee::empty(), Vec::new()),
            Program::BuiltIn(kernel) => {
                let leaves =
                    || Failure::Other(format!("{} would leave its region on this core", kernel.name));
                let (callee, footprint) = Callee::built_in(kernel.name, arguments).ok_or_else(leaves)?;
                (callee, Callee::empty(), footprint)
            }
            Program::Uploaded { entry, baseline, .. } => (uploaded(entry)?, uploaded(baseline)?, Vec::new()),
        };
        let bare = plan.bare.map_or(Ok(baseline), uploaded)?;
        let constructors = plan
            .constructors
            .map(|offset| given(offset, Arguments::starting_with(&[rank as u64, cpu::hwcap()])))
            .transpose()?;
        let setup = plan.setup.as_ref().filter(|_| rank == 0).map(|setup| uploaded(setup.1)).transpose()?;
        spans.iter_mut().for_each(reach_end_of_page);
        let overfills_a_set = caches.iter().skip(1).any(|&cache| most_in_one_set(&spans, cache) > cache.ways);
        // A built-in's lines are cleaned by address. Other lines matter only once they compete with those.
        let needs_every_level = plan.has_upload() || overfills_a_set || seat.is_some();
        let footprint = spans.clone();
        spans.extend(Callee::common_lines(seat.map(|seat| seat.rank)));
        let mut tables = Vec::new();
        for descriptor in spans.iter().flat_map(|span| span.pages()).flat_map(|page| space.descriptors(page))
        {
            layout::add_line(&mut tables, descriptor);
        }
        spans.extend(tables);
        // A ring is measured once its laps have pushed out all else, so it needs no cache emptied.
        let caches = if plan.ring.is_some() { &[] } else { caches };
        Ok(Self {
            plan,
            stage,
            seat,
            kernel,
            baseline,
            bare,
            constructors,
            setup,
            spans,
            keys,
            footprint,
            caches,
            levels_to_sweep: if needs_every_level { caches.len() } else { caches.len().min(1) },
            thread_pointer: 0,
            attribute,
        })
    }

    pub fn is_uploaded(&self) -> bool {
        self.stage.memory.lock().snapshot.is_some()
    }

    /// It runs by itself, or is the first of its group.
    pub fn is_first(&self) -> bool {
        self.seat.is_none_or(|seat| seat.rank == 0)
    }

    fn snapshot<T>(&self, work: impl FnOnce(&mut Snapshot, &mut KernelSpace) -> T) -> Option<T> {
        with_snapshot(&self.stage.memory, work)
    }

    /// What is done to the snapshot once for a whole group.
    fn snapshot_once(&self, work: impl FnOnce(&mut Snapshot, &mut KernelSpace)) {
        self.is_first().then(|| self.snapshot(work));
    }

    /// Waits for the rest of its group, and returns whether any of them has said `yes`.
    pub fn agree(&self, yes: bool) -> Result<bool, Stopped> {
        self.seat.map_or(Ok(yes), |seat| seat.agree(yes))
    }

    fn wait_for_others(&self) -> Result<(), Stopped> {
        self.agree(false).map(drop)
    }

    /// Lets the kernel write where it likes, at the price of restoring all of its memory for each sample.
    pub fn stop_watching_memory(&mut self) {
        self.snapshot_once(Snapshot::stop_watching);
    }

    /// Fills in the kernel's data, with no cache holding what ran before.
    pub fn prepare(&mut self) -> Result<(), Failure> {
        let memory = &self.stage.memory;
        // A built-in reads nothing that it has not written, so it need not wait for this.
        self.snapshot_once(|_, space| space.reset());
        match self.plan.request.program {
            _ if let Some(ring) = &self.plan.ring => memory.lock().space.link(ring),
            Program::BuiltIn(kernel) => {
                self.flush(self.caches);
                if let Some(prepare) = kernel.prepare {
                    prepare(self.plan.request.arguments(0).general[1], memory.lock().space.big_region());
                }
            }
            Program::Uploaded { .. } => {}
        }
        let is_follower = !self.is_first();
        if let Some(callee) = self.constructors.take_if(|_| is_follower) {
            registers::reset_for_sample(0);
            self.enter(Call::plain(callee))?;
            self.thread_pointer = registers::thread_pointer();
        }
        Ok(())
    }

    /// Runs an uploaded kernel as a sample would, to learn which pages it uses. Returns whether it
    /// reached its end. If it did not, a real sample shows whether that was the kernel's own fault.
    pub fn rehearse(&mut self, counting: Counting) -> Result<bool, Failure> {
        self.snapshot_once(Snapshot::begin_rehearsal);
        shortcut::set_rehearsing(true);
        let ending = self.run_first(self.call_for(Subject::Kernel, counting)).and_then(|call| {
            self.wait_for_others()?;
            self.enter(call)
        });
        shortcut::set_rehearsing(false);
        let reached_its_end = match ending {
            // The rest of a group must be stopped, and that is for good.
            Err(stop) if self.seat.is_some() => return Err(stop),
            _ => ending.is_ok(),
        };
        self.snapshot_once(Snapshot::end_rehearsal);
        self.wait_for_others()?;
        // The page tables have been written all over.
        in_turn(self.seat, || self.flush(self.caches));
        match ending {
            Err(stop) if self.keys.as_ref().is_some_and(|keys| keys.is_cancelled) => Err(stop),
            _ => Ok(reached_its_end),
        }
    }

    fn flush(&self, sweeps: &[Cache]) {
        let call = Call { spans: &self.spans, sweeps, ..Call::plain(Callee::empty()) };
        assert!(window::call(call, &self.stage.memory, None).is_ok(), "the empty kernel cannot fault");
    }

    fn call_for(&self, subject: Subject, Counting { control, readable }: Counting) -> Call<'a> {
        let is_warm = self.plan.request.cache == CacheState::Warm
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
            el: self.plan.request.el,
            is_baseline,
            control,
            readable,
            seat: self.seat,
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
        window::call(call, &self.stage.memory, self.keys.as_mut()).map_err(|fault| self.blame(fault))
    }

    /// Takes one sample, from the same memory and the same caches as every other.
    pub fn call(&mut self, subject: Subject, counting: Counting) -> Result<Called, Failure> {
        self.snapshot_once(Snapshot::restore);
        if self.constructors.or(self.setup).is_some() {
            self.take_caveats();
        }
        let call = self.run_first(self.call_for(subject, counting))?;
        // Of all that the model leaves out of a set-up, only the time that it has read outlasts the cleaning.
        let earlier = match self.constructors.or(self.setup) {
            Some(_) => self.take_caveats() & Caveat::Clock.bit(),
            None => 0,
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
        let (faults, interrupts) = (self.faults(), self.interrupts());
        self.take_caveats();
        let call = Call { spans: &self.spans, sweeps: &self.caches[..self.levels_to_sweep], ..call };
        let (returned, ran_alone) =
            cpu::watch_other_cores(|| window::call(call, &self.stage.memory, self.keys.as_mut()));
        let (caveats, returned) =
            (self.take_caveats() | earlier, returned.map_err(|fault| self.blame(fault))?);
        self.check_memory_type()?;
        // What disturbs one core of a group disturbs them all.
        let wrote_a_new_page = self.agree(self.faults() != faults)?;
        let has_failed_to_allocate = self.has_failed_to_allocate();
        let took_a_key = self.agree(self.interrupts() != interrupts)?;
        Ok(Called { returned, ran_alone, wrote_a_new_page, took_a_key, has_failed_to_allocate, caveats })
    }

    /// Does `work`, which takes a sample, so that the model can say where its events came from.
    pub fn labelled<T>(&mut self, label: Option<Label>, work: impl FnOnce(&mut Self) -> T) -> T {
        let model = self.stage.model.filter(|_| label.is_some());
        model.inspect(|model| cpu::label_sample(model, label));
        let result = work(self);
        model.inspect(|model| cpu::label_sample(model, None));
        result
    }

    fn take_caveats(&self) -> u64 {
        self.stage.model.map_or(0, cpu::take_caveats)
    }

    fn interrupts(&self) -> u32 {
        self.keys.as_ref().map_or(0, |keys| keys.interrupts)
    }

    fn faults(&self) -> u64 {
        self.snapshot(|snapshot, _| snapshot.faults).unwrap_or(0)
    }

    fn blame(&self, fault: Fault) -> Failure {
        let name = self.plan.request.program.name();
        let offset = fault.pc().checked_sub(self.kernel.entry());
        let place = match offset.filter(|_| fault.pc() < layout::STACK.start) {
            Some(offset) => format!("{name}+{offset:#x}"),
            None => name.into(),
        };
        let cause =
            if self.has_failed_to_allocate() { format!("; {ALLOCATION_NOTE}") } else { String::new() };
        Failure::Fault { fault, place, cause }
    }

    fn has_failed_to_allocate(&self) -> bool {
        self.snapshot(|_, space| space.has_failed_to_allocate()).unwrap_or(false)
    }

    /// With the MMU off or the wrong type nothing is cached, and 0 refills would look like a result.
    fn check_memory_type(&self) -> Result<(), Failure> {
        let wrong =
            layout::regions().find(|region| cpu::memory_attribute(region.start) != Some(self.attribute));
        wrong.map_or(Ok(()), |region| {
            let (start, wanted) = (region.start, self.plan.request.memory);
            Err(Failure::Other(format!("{start:#x} is not {wanted} Normal memory, by PAR_EL1 and SCTLR_EL1")))
        })
    }
}

impl Drop for Bench<'_, '_> {
    /// Leaves no dirty line for another core, or another memory type, to meet.
    fn drop(&mut self) {
        cpu::restore_translation();
        kernel_space::enter();
        self.snapshot_once(Snapshot::clean);
        self.snapshot_once(Snapshot::finish);
        if matches!(self.plan.request.program, Program::BuiltIn(_)) {
            let mut written = Pages::default();
            let top_of_stack = layout::stack_of(self.seat.map_or(0, |seat| seat.rank)).end - 1;
            for address in self.footprint.iter().flat_map(|span| span.pages()).chain([top_of_stack]) {
                written.insert(address);
            }
            self.stage.memory.lock().space.note_written(written);
        }
        self.flush(&self.caches[..self.levels_to_sweep]);
    }
}
